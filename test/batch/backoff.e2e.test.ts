import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { getStatuses, listThreads } from "../support/batches.ts";
import { git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

test("a task receives its last failure, and after three failures runs only on --retry or a change, in any clone", async () => {
  const project = createProject();
  // An external input does not exempt a task from the failure limit.
  const setup = { run: "true", network: "packages.example.com" };
  const tasks = {
    job: { prompt: "THREAD-job", setup, checks: "grep two a.txt", repair_rounds: 0 },
    other: { transform: "true" },
  };
  const runNightlyBatch = (options = {}) =>
    project.runBatch({ tasks, script: [{ outputText: "I looked in the cellar." }], ...options });
  git(project.repo, "remote", "add", "origin", project.repo);
  expect((await runNightlyBatch()).requests[0]!.raw).not.toContain("cellar");
  expect((await runNightlyBatch()).requests[0]!.raw).toMatch(/last run of this task did not pass.*cellar/);
  const selectedRun = await runNightlyBatch({ args: ["--only", "job"] });
  expect(getStatuses(selectedRun)).toEqual({ job: "failed", other: "skipped" });

  git(project.root, "clone", "-q", project.repo, "elsewhere");
  const skippedRun = await runNightlyBatch({ cwd: path.join(project.root, "elsewhere") });
  expect(skippedRun).toMatchObject({ code: 1, requests: [] });
  expect(skippedRun.readResult().reason).toBe("still_failing");
  expect(listThreads(await runNightlyBatch({ args: ["--retry"] }))).toEqual(["job"]);

  writeFiles(project.repo, { "a.txt": "two\n" });
  expect((await runNightlyBatch()).code).toBe(0);
  expect(fs.readdirSync(path.join(project.home, ".local/state/runner/failures/job"))).toEqual([]);
});
