import fs from "node:fs";
import path from "node:path";
import { expect, jest, test } from "@jest/globals";
import { createScheduler } from "../../src/batch/scheduler.ts";
import { createBatchBudget } from "../../src/model/budget.ts";
import { TaskTermination } from "../../src/transcript/termination.ts";
import { createTasks, getStatuses, listThreads, NEVER } from "../support/batches.ts";
import type { ModelRequest } from "../support/model-server.ts";
import { git, readText, useProjects, waitUntil, writeFiles } from "../support/project.ts";

const createProject = useProjects();

test("tasks run concurrently in separate workspaces and leave the checkout unchanged", async () => {
  const project = createProject();
  const startedThreads = new Set<string>();
  const run = await project.runBatch({
    tasks: createTasks("a", "b", "c"),
    async script({ thread }, index) {
      startedThreads.add(thread);
      await waitUntil(() => startedThreads.size === 3);
      return index ? { outputText: "Done." } : { shell: `echo ${thread} >> a.txt` };
    },
  });
  expect(run.code).toBe(0);
  for (const id of ["a", "b", "c"]) expect(readText(run.cloneWithPatch(id), "a.txt")).toBe(`one\n${id}\n`);
  expect(git(project.repo, "status", "--porcelain")).toBe("");
});

test("an error in one task does not affect the others, and the highest exit code wins", async () => {
  const tasks = { ...createTasks("broken", "fine"), red: { prompt: "Try.", checks: "false", repair_rounds: 0 } };
  const run = await createProject().runBatch({
    tasks,
    script: ({ thread }) => (thread === "broken" ? { status: 400 } : { outputText: "Done." }),
  });
  expect(run.code).toBe(4);
  expect(getStatuses(run)).toEqual({ broken: "error", fine: "passed", red: "failed" });
  expect(run.stdout).toContain(path.join(run.out, "red"));
});

test("--fail-fast records the remaining tasks as not_run, with output files and the failure's exit code", async () => {
  const tasks = { a: { prompt: "Try.", checks: "false", repair_rounds: 0 }, ...createTasks("b") };
  const run = await createProject().runBatch({ tasks, args: ["--fail-fast", "--concurrency", "1"] });
  expect(run.code).toBe(1);
  expect(run.readResult("b")).toMatchObject({ status: "not_run", exit_code: 1, changes: null });
  expect(run.readEvents("b").map((event) => event.type)).toEqual(["thread.started", "task.completed"]);
  expect(run.readPatch("b")).toBe("");
  expect(run.readFile("message.md", "b")).toBe("");
});

test.each([
  [{ status: 401, code: "invalid_api_key" }, "provider_auth"],
  [{ status: 429, code: "insufficient_quota" }, "provider_quota"],
])("%j terminates both the running and the queued tasks", async (errorStep, reason) => {
  const startedThreads = new Set<string>();
  async function selectStep({ thread }: ModelRequest) {
    startedThreads.add(thread);
    await waitUntil(() => startedThreads.size === 2);
    return thread === "a" ? errorStep : { delay: NEVER };
  }
  const run = await createProject().runBatch({
    tasks: createTasks("a", "b", "c"),
    args: ["--concurrency", "2"],
    script: selectStep,
  });
  expect(run.code).toBe(4);
  expect(getStatuses(run)).toEqual({ a: "error", b: "error", c: "not_run" });
  expect(run.readSummary().tasks.map((task: any) => task.reason)).toEqual([reason, reason, reason]);
});

test("--max-cost interrupts a task with its changes saved, from which --resume continues", async () => {
  const project = createProject();
  const config = { defaults: { model: "m" }, models: { m: { context_window: 9e6, price: { input: 1, output: 0 } } } };
  const options = { tasks: createTasks("a", "b"), config };
  const run = await project.runBatch({
    ...options,
    args: ["--max-cost", "0.25", "--concurrency", "1"],
    script: (_, index) => ({ shell: `echo ${index} >> a.txt`, tokens: 100_000 }),
  });
  expect(run.code).toBe(3);
  expect(run.requests).toHaveLength(3);
  expect(run.readResult("a")).toMatchObject({ status: "limit", reason: "batch_cost_limit" });
  expect(run.readResult("b")).toMatchObject({ status: "not_run", exit_code: 3 });
  expect(run.readPatch("a")).toContain("+0\n+1\n");

  const resumed = await project.runBatch({ ...options, args: ["--resume"] });
  expect(getStatuses(resumed)).toEqual({ a: "passed", b: "passed" });
  expect(resumed.readPatch("a")).toContain("+0\n+1\n");
});

test.each([
  ["SIGINT", 130, 2],
  ["SIGTERM", 143, 300],
] as const)("%s saves the patch and the reports without applying the patch", async (signal, code, taskCount) => {
  const project = createProject();
  const run = await project.runBatch({
    tasks: { m: { prompt: "Work.", matrix: { n: Array.from({ length: taskCount }, (_, n) => n) } } },
    args: ["--concurrency", "1", "--apply"],
    script: [{ shell: "echo two > a.txt" }, { delay: NEVER }],
    async whileRunning(child, model) {
      await waitUntil(() => model.requests.length === 2);
      child.kill(signal);
    },
  });
  expect(run.code).toBe(code);
  expect(run.readSummary().totals.statuses).toMatchObject({ cancelled: 1, not_run: taskCount - 1 });
  expect(run.readPatch("m-0")).toContain("+two");
  expect(fs.existsSync(path.join(run.out, "junit.xml"))).toBe(true);
  expect(readText(project.repo, "a.txt")).toBe("one\n");
});

test("a task that ignores cancellation does not block the batch", async () => {
  jest.useFakeTimers();
  const abortController = new AbortController();
  const batch = createScheduler({
    ...{
      concurrency: 1,
      budget: createBatchBudget({}, String),
      failFast: false,
      signal: abortController.signal,
      onEvent() {},
    },
    record: (_task, termination) => termination as any,
    execute(_work, watch) {
      watch.onEvent({ type: "turn.started" } as any, "");
      return NEVER;
    },
  }).run({ task: { id: "stuck" } as any });
  await jest.advanceTimersByTimeAsync(0);
  abortController.abort(new TaskTermination("sigterm", "Cancelled."));
  await jest.advanceTimersByTimeAsync(6000).finally(jest.useRealTimers);
  expect(await batch).toMatchObject({ status: "cancelled", exit_code: 143 });
});

test("an uncaught exception terminates the tasks with their changes saved", async () => {
  const project = createProject();
  writeFiles(project.root, { "crash.cjs": 'process.on("SIGUSR2", () => { throw new Error("Made up."); });' });
  const run = await project.runBatch({
    env: { NODE_OPTIONS: `--require ${project.root}/crash.cjs` },
    script: [{ shell: "echo two > a.txt" }, { delay: NEVER }],
    whileRunning: (child, model) => waitUntil(() => model.requests.length === 2).then(() => child.kill("SIGUSR2")),
  });
  expect(run.code).toBe(4);
  expect(run.readResult().reason).toBe("internal_error");
  expect(run.readPatch()).toContain("+two");
});

test("closed stdout and stderr do not affect the output files", async () => {
  const run = await createProject().runBatch({
    args: ["--json"],
    script: [{ shell: "echo two > a.txt" }],
    whileRunning: (child) => [child.stdout!.destroy(), child.stderr!.destroy()],
  });
  expect(run.code).toBe(0);
  expect(run.readPatch()).toContain("+two");
  expect(getStatuses(run)).toEqual({ job: "passed" });
});

test("--json prints a single task's complete transcript verbatim", async () => {
  const singleTaskRun = await createProject().runBatch({
    args: ["--json"],
    script: [{ outputText: "long ".repeat(50_000) }],
  });
  expect(singleTaskRun.stdout).toBe(singleTaskRun.readFile("transcript.jsonl"));
});

test("--json adds task_id to each event if there are several tasks", async () => {
  const multiTaskRun = await createProject().runBatch({ tasks: createTasks("a", "b"), args: ["--json"] });
  const lines = multiTaskRun.stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines.filter((line) => line.task_id === "b")).toEqual(
    multiTaskRun.readEvents("b").map((event) => ({ ...event, task_id: "b" })),
  );
});

test("--only selects tasks by glob, and a later empty shard passes with an empty report", async () => {
  const project = createProject();
  const tasks = createTasks("fix_a", "fix_b", "lint");
  expect(listThreads(await project.runBatch({ tasks, args: ["--only", "fix*"] }))).toEqual(["fix_a", "fix_b"]);
  const emptyShardRun = await project.runBatch({ tasks, args: ["--shard", "4/4"] });
  expect(emptyShardRun.code).toBe(0);
  expect(emptyShardRun.readSummary().tasks).toEqual([]);
});

test("--dry-run prints the expanded tasks and their permissions, without an API key or output files", async () => {
  const task = {
    prompt: "Fix {{ matrix.pkg }}.",
    matrix: { pkg: ["api", "web"] },
    sandbox: { network: "a.example.com" },
    context: ["ci", "tracker"],
    merge: "base",
    changes: { deny: "*.lock", tests: true },
    publish: { push: true, labels: ["bug", "docs"], description: true, rerun: true, issue: true },
  };
  const env = { OPENAI_API_KEY: undefined, OPENAI_BASE_URL: undefined };
  const run = await createProject().runBatch({ task, args: ["--dry-run"], env });
  expect(run.code).toBe(0);
  expect(run.stdout.split("\n").map((line) => line.trim().replace(/ {2,}/, ": "))).toEqual(
    expect.arrayContaining([
      "context: ci, tracker",
      "merge: base",
      "changes: not *.lock",
      "existing tests may change",
      "publish: comment, push, labels (bug, docs), description, rerun, issue",
    ]),
  );
  expect(run.stdout).toMatch(
    /^job-web\n.*\n +prompt +Fix web\.\n.*\n +sandbox +workspace-write\n +network +a\.example\.com$/m,
  );
  expect(fs.existsSync(run.out)).toBe(false);
});

test("--replay runs without a model or API key, and rejects its recording as --out", async () => {
  const project = createProject();
  const recorded = await project.runBatch({ script: [{ shell: "echo two > a.txt" }] });
  const options = { args: ["--replay", project.out], env: { OPENAI_API_KEY: undefined } };
  const replayed = await project.runBatch({ ...options, out: path.join(project.root, "again") });
  expect(replayed.code).toBe(0);
  expect(replayed.requests).toHaveLength(0);
  expect(replayed.readPatch()).toEqual(recorded.readPatch());
  expect((await project.runBatch(options)).code).toBe(2);
});

test.each([
  ["--max-time", "2s", "batch_time_limit"],
  ["--max-steps", "2", "batch_step_limit"],
  ["--max-tokens", "4k", "batch_token_limit"],
])("%s terminates the batch regardless of the model's price", async (flag, value, reason) => {
  const tasks = { a: { prompt: "THREAD-a", model: "unpriced" }, b: { prompt: "THREAD-b" } };
  const selectStep = (_: unknown, index: number) => ({ shell: `echo ${index} >> count; sleep 0.1` });
  const run = await createProject().runBatch({ tasks, script: selectStep, args: [flag, value, "--concurrency", "1"] });
  expect(run.code).toBe(3);
  expect(run.readResult("a").reason).toEqual(reason);
  expect(run.readResult("b").status).toBe("not_run");
  expect(run.readPatch("a")).toContain("+0");
});
