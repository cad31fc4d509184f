import { expect, test } from "@jest/globals";
import { useProjects } from "../support/project.ts";

const createProject = useProjects();

/** Git cannot parse .gitmodules, so the runner continues without submodules. */
const runWithBrokenSubmodules = (env: Record<string, string>) =>
  createProject({ ".gitmodules": "[broken\n" }).runBatch({ task: { ref: "main" }, env });

test("RUNNER_DEBUG=1 logs an ignored error", async () => {
  const run = await runWithBrokenSubmodules({ RUNNER_DEBUG: "1" });
  expect(run.code).toBe(0);
  expect(run.stderr).toMatch(/^debug: Ignored: .*bad config line/m);
});

test("secrets are masked in the debug log", async () => {
  const run = await runWithBrokenSubmodules({ RUNNER_DEBUG: "1", DEPLOY_TOKEN: "bad config" });
  expect(run.stderr).toMatch(/^debug: Ignored: .*\*\*\* line/m);
});

test("logs nothing without RUNNER_DEBUG", async () => {
  expect((await runWithBrokenSubmodules({})).stderr).not.toContain("debug:");
});

test("RUNNER_DEBUG=1 logs nothing for a run without errors", async () => {
  const options = { task: { checks: "true" }, script: [{ shell: "echo two > a.txt" }], env: { RUNNER_DEBUG: "1" } };
  expect((await createProject().runBatch(options)).stderr).not.toContain("debug:");
});
