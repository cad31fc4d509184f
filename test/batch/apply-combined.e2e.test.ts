import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { createUniqueSleep, isRunning } from "../support/agent-commands.ts";
import { getStatuses } from "../support/batches.ts";
import type { ModelRequest } from "../support/model-server.ts";
import { git, readText, useProjects, waitUntil, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const args = ["--apply"];
const createCheckedTasks = (checks: string, ...ids: string[]) =>
  Object.fromEntries(ids.map((id) => [id, { prompt: `THREAD-${id}`, setup: "true", checks }]));
const selectStep = ({ thread }: ModelRequest, index: number) =>
  index ? { outputText: "Done." } : { shell: `echo x > ${thread}` };

test("a patch that fails in combination with a previous patch is rejected, and the error names that patch", async () => {
  const project = createProject();
  const run = await project.runBatch({
    args,
    script: selectStep,
    tasks: createCheckedTasks("test ! -e a -o ! -e c", "a", "b", "c", "d"),
  });
  expect(getStatuses(run)).toEqual({ a: "passed", b: "passed", c: "error", d: "passed" });
  expect(run.readResult("c").detail).toMatch(/with the patch of a,.*\n`test ! -e a/);
  expect(git(project.repo, "status", "--porcelain")).toBe("?? a\n?? b\n?? d");
});

test("a patch is rechecked if the checkout changed after its verification", async () => {
  const project = createProject();
  const run = await project.runBatch({
    args,
    tasks: { ...createCheckedTasks("test ! -e a -o ! -e mine", "a"), later: { prompt: "THREAD-later" } },
    async script(request, index) {
      if (request.thread === "a") return selectStep(request, index);
      await waitUntil(() => fs.existsSync(`${project.out}/a/result.json`));
      writeFiles(project.repo, { mine: "" });
      return { outputText: "Done." };
    },
  });
  expect(run.readResult("a")).toMatchObject({
    reason: "apply_failed",
    detail: expect.stringContaining("fails on the checkout"),
  });
  expect(git(project.repo, "status", "--porcelain")).toBe("?? mine");
});

test("a signal during the checks leaves the checkout and the results unchanged", async () => {
  const project = createProject();
  const sleepCommand = createUniqueSleep();
  const run = await project.runBatch({
    args,
    script: selectStep,
    tasks: createCheckedTasks(`test ! -e a -o ! -e b || ${sleepCommand}`, "a", "b"),
    whileRunning: (child) => waitUntil(() => isRunning(sleepCommand)).then(() => child.kill("SIGTERM")),
  });
  expect(run.code).toBe(143);
  expect(getStatuses(run)).toEqual({ a: "passed", b: "passed" });
  expect(git(project.repo, "status", "--porcelain")).toBe("");
});

test("a resumed batch keeps its applied patches and continues the unfinished tasks", async () => {
  const project = createProject();
  const options = {
    tasks: createCheckedTasks("true", "a", "b"),
    script: ({ thread, outputs }: ModelRequest) =>
      outputs.length < (thread === "a" ? 1 : 3)
        ? { shell: `echo ${outputs.length} >> ${thread}`, callId: `c${outputs.length}` }
        : { outputText: "Done." },
  };
  await project.runBatch({ ...options, args: [...args, "--concurrency", "1", "--max-steps", "4"] });
  const run = await project.runBatch({ ...options, args: [...args, "--resume"] });
  expect(run.code).toBe(0);
  expect(run.requests.map(({ thread }) => thread)).toEqual(["b", "b"]);
  expect(readText(project.repo, "a")).toBe("0\n");
  expect(readText(project.repo, "b")).toBe("0\n1\n2\n");
});

test("exec does not apply a patch that violates a change rule after give_up", async () => {
  const project = createProject({ "a.txt": "one\n", "runner.yaml": { defaults: { changes: { deny: ["a.txt"] } } } });
  const run = await project.runCli(["exec", "Go"], {
    script: [{ shell: "echo two > a.txt" }, { call: "give_up", args: { reason: "No." } }],
  });
  expect(run.code).toBe(1);
  expect(run.stderr).toContain("changes.deny protects");
  expect(readText(project.repo, "a.txt")).toBe("one\n");
});

test.each([
  ["git status", 2],
  ["echo '***'", 0],
])("with the secret value 'status', resuming a task with the check %s exits with %d", async (checks, code) => {
  const project = createProject();
  const env = { DB_PASSWORD: "status" };
  await project.runBatch({ env, task: { checks, sandbox: { env: "DB_PASSWORD" } } });
  expect((await project.runCli(["resume", `${project.out}/job`, "Go on."], { env })).code).toBe(code);
});

test("resume refuses a task whose MCP server has a masked secret", async () => {
  const project = createProject();
  const server = { command: "false", env: { API_TOKEN: "literal-token-0123456789" } };
  await project.runBatch({ task: { mcp_servers: { docs: server } } });
  expect(await project.runCli(["resume", `${project.out}/job`, "Go on."])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("*** instead of a literal secret in mcp_servers.docs"),
  });
});
