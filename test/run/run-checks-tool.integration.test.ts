import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { type BatchRun, readText, waitUntil, writeFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const edit = { shell: "echo two > a.txt" };
const runChecks = { call: "run_checks" };
const PRINT_RUN_ID = "echo run-$(cat /proc/sys/kernel/random/uuid)";
const task = { checks: `${PRINT_RUN_ID}; grep -q two a.txt`, mutations: 0 };

const listRunIds = (text: string) => [...new Set(text.match(/run-[\da-f-]{36}/g))];
const listOutputs = (run: BatchRun): string[] => run.requests.at(-1)!.outputs;
const getFinalRunId = (run: BatchRun, id?: string) => listRunIds(run.readResult(id).checks[0].output)[0]!;

test("a fix that run_checks confirms costs one run of the checks beyond the baseline", async () => {
  const run = await createProject().runBatch({ task, script: [{ calls: [edit, runChecks] }] });
  expect(run.readResult()).toMatchObject({ verified: true, proof: "fail_to_pass" });
  expect(listOutputs(run)[1]).toContain(getFinalRunId(run));
  expect(listRunIds(run.readFile("transcript.jsonl"))).toHaveLength(2);
});

test("run_checks before any edit returns the baseline's run", async () => {
  const run = await createProject().runBatch({ task, script: [runChecks, { calls: [edit, runChecks] }] });
  const baseline = run.readEvents().find(({ on }) => on === "start");
  expect(listOutputs(run)[0]).toContain(listRunIds(baseline.checks[0].output)[0]);
  expect(listRunIds(run.readFile("transcript.jsonl"))).toHaveLength(2);
});

test("an edit after run_checks is checked again", async () => {
  const script = [edit, runChecks, { shell: "echo three > a.txt" }];
  const run = await createProject().runBatch({ task: { ...task, repair_rounds: 0 }, script });
  expect(listOutputs(run)[1]).toContain("The patch passes");
  expect(run.readResult()).toMatchObject({ reason: "checks_failed" });
});

test("a failing patch gets the same run from each call and each repair round", async () => {
  const script = [{ shell: "echo three > a.txt" }, runChecks, runChecks];
  const run = await createProject().runBatch({ task: { ...task, repair_rounds: 1 }, script });
  expect(listRunIds(listOutputs(run).join())).toEqual([getFinalRunId(run)]);
  expect(listRunIds(run.readFile("transcript.jsonl"))).toHaveLength(2);
});

test("reports each check, the failures of the baseline, and the change rules", async () => {
  const checks = ["seq 100000", "grep -q two a.txt", "! test -e b.txt"];
  const run = await createProject().runBatch({
    task: { checks, changes: { deny: ["b.txt"] }, repair_rounds: 0 },
    script: [{ shell: "touch b.txt" }, runChecks],
  });
  const output = listOutputs(run)[1]!;
  expect(output).toMatch(/`seq 100000` passed:\n\[\.\.\.\]\n(\d{5}\n)+100000\n/);
  expect(output).toContain("`grep -q two a.txt` exited with 1, and already failed on the starting tree:");
  expect(output).toContain("`! test -e b.txt` exited with 1:");
  expect(output).toContain(run.readResult().detail);
  expect(run.readResult()).toMatchObject({ reason: "change_rules" });
});

const failingProject = { "src/sum.sh": "echo $(($1 - $2))\n", "test/adds.sh": 'test "$(bash src/sum.sh 1 2)" = 3\n' };
const testTask = { checks: "for file in test/*.sh; do bash $file; done", mutations: 0, repair_rounds: 0 };

test("reports a weakened check", async () => {
  const script = [{ shell: "echo true > test/adds.sh" }, runChecks];
  const run = await createProject(failingProject).runBatch({ task: testTask, script });
  expect(listOutputs(run)[1]).toMatch(/does not pass.*A failure was hidden/s);
  expect(run.readResult()).toMatchObject({ reason: "checks_weakened" });
});

test("runs no trial for a patch that only adds a test", async () => {
  const script = [{ shell: "sed -i 's/ - / + /' src/sum.sh; cp test/adds.sh test/more.sh" }, runChecks];
  const events = (await createProject(failingProject).runBatch({ task: testTask, script })).readEvents();
  const trialIndex = events.findIndex(({ on }) => on && on !== "start");
  expect(trialIndex).toBeGreaterThan(events.findIndex(({ type }) => type === "turn.completed"));
});

test("reduces the long output of a passing check to its summary", async () => {
  const checks = "yes 'Warning: deprecated' | head -100 || true; printf '\\n618 passed\\n'";
  const run = await createProject().runBatch({ task: { checks, audit: true }, script: [edit, runChecks] });
  expect(run.requests[2]!.outputs[1]).toMatch(/passed:\n\[\.\.\.\]\n618 passed$/);
  expect(run.requests.find(({ isAudit }) => isAudit)!.raw).toContain("[...]\\n618 passed");
});

test("tasks share the run of an identical patch only if their sandbox settings are equal", async () => {
  const common = { ...task, prompt: "Fix." };
  const networked = { ...common, sandbox: { network: "example.invalid" } };
  const tasks = { a: common, b: common, c: { ...common, sandbox: { env: ["MODE=1"] } }, d: networked, e: networked };
  const run = await createProject().runBatch({
    tasks: Object.fromEntries(Object.entries(tasks).map(([id, spec]) => [id, { ...spec, prompt: `THREAD-${id}` }])),
    script: [edit],
  });
  const runIds = Object.keys(tasks).map((id) => getFinalRunId(run, id));
  expect(runIds[1]).toBe(runIds[0]);
  expect(new Set(runIds).size).toBe(4);
});

test("a run that times out is reused by its task, but not by another task", async () => {
  const common = {
    checks: `${PRINT_RUN_ID}; grep -q one a.txt || sleep 60`,
    limits: { command_time: "1s" },
    repair_rounds: 0,
  };
  const run = await createProject().runBatch({
    tasks: { a: { ...common, prompt: "THREAD-a" }, b: { ...common, prompt: "THREAD-b" } },
    script: [edit, runChecks],
  });
  expect(run.readResult("a").checks).toMatchObject([{ status: "timed_out" }]);
  expect(run.requests.findLast(({ thread }) => thread === "a")!.outputs[1]).toContain(getFinalRunId(run, "a"));
  expect(getFinalRunId(run, "b")).not.toBe(getFinalRunId(run, "a"));
});

test("a setup that fails with the patch runs again on the next call", async () => {
  const run = await createProject().runBatch({
    task: { checks: "true", setup: `${PRINT_RUN_ID}; grep -q one a.txt`, repair_rounds: 0 },
    script: [edit, runChecks, runChecks],
  });
  expect(listRunIds(listOutputs(run).join())).toHaveLength(2);
});

test("--apply reuses the run of a patch that two tasks made", async () => {
  const project = createProject();
  const control = path.join(project.root, "control");
  writeFiles(control, { state: "passing" });
  const common = {
    checks: `grep -q two a.txt; grep -q passing ${control}/state`,
    sandbox: { read: [control] },
    mutations: 0,
  };
  const run = await project.runBatch({
    tasks: { a: { ...common, prompt: "THREAD-a" }, b: { ...common, prompt: "THREAD-b" } },
    args: ["--apply", "--concurrency", "1"],
    script({ thread }, index) {
      // Any run after that of the first task fails.
      if (thread === "b") writeFiles(control, { state: "failing" });
      return index === 0 ? edit : { outputText: "Done." };
    },
  });
  expect(run.code).toBe(0);
  expect(readText(project.repo, "a.txt")).toBe("two\n");
});

test("with sandbox.services, the verdict does not reuse the run of run_checks", async () => {
  let isBroken = false;
  await using server = http.createServer((request, response) => {
    isBroken ||= request.method === "POST";
    response.writeHead(isBroken ? 500 : 200).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const curl = `curl -sf http://127.0.0.1:${port}/`;
  const run = await createProject().runBatch({
    task: { checks: curl, sandbox: { services: [port] }, repair_rounds: 0 },
    script: [edit, runChecks, { shell: `${curl} -X POST` }],
  });
  expect(listOutputs(run)[1]).toContain("The patch passes");
  expect(run.readResult()).toMatchObject({ reason: "checks_failed" });
});

test("is offered only to a task that has checks and can change files", async () => {
  const tasks = {
    a: { prompt: "THREAD-a", checks: "true" },
    b: { prompt: "THREAD-b" },
    c: { prompt: "THREAD-c", checks: "true", sandbox: "read-only" },
  };
  const { requests } = await createProject().runBatch({ tasks });
  const offered = requests.filter(({ body }) => body.tools.some(({ name }: any) => name === "run_checks"));
  expect([...new Set(offered.map(({ thread }) => thread))]).toEqual(["a"]);
});

test("tasks with different checks share the prompt cache key", async () => {
  const tasks = { a: { prompt: "THREAD-a", checks: "true" }, b: { prompt: "THREAD-b", checks: "test -e a.txt" } };
  const { requests } = await createProject().runBatch({ tasks });
  expect([...new Set(requests.map(({ body }) => body.prompt_cache_key))]).toEqual([expect.any(String)]);
});

test("a run that is killed during run_checks keeps its patch, and resumes", async () => {
  const project = createProject();
  const slowTask = { ...task, checks: "grep -q two a.txt; test -e b.txt || sleep 600" };
  await project.runBatch({
    task: slowTask,
    script: [{ calls: [edit, runChecks] }],
    async whileRunning(child, { requests }) {
      await waitUntil(() => requests.length > 0);
      await waitUntil(() =>
        Promise.try(() => readText(project.out, "job/changes.patch").includes("+two")).catch(() => false),
      );
      child.kill("SIGKILL");
    },
  });
  const script = [{ calls: [{ shell: "touch b.txt" }, runChecks] }];
  const { requests } = await project.runCli(["resume", path.join(project.out, "job")], { script });
  expect(requests.at(-1)!.outputs.at(-1)).toContain("The patch passes");
  expect(project.openOutput().readResult()).toMatchObject({ status: "passed" });
});

test("--replay runs the checks again, and records the call", async () => {
  const project = createProject();
  const recorded = await project.runBatch({ task, script: [edit, runChecks] });
  const replayed = await project.runBatch({ task, args: ["--replay", project.out], out: `${project.out}2` });
  const { item } = replayed.readEvents().findLast((event) => event.item?.tool === "run_checks");
  expect(item).toMatchObject({ type: "mcp_tool_call", server: "runner", status: "completed" });
  expect(item.result.content[0].text).toContain(getFinalRunId(replayed));
  expect(getFinalRunId(replayed)).not.toBe(getFinalRunId(recorded));
});
