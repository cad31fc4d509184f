import { once } from "node:events";
import http from "node:http";
import { afterEach, expect, test } from "@jest/globals";
import { readText, useProjects, waitUntil } from "../../support/project.ts";

const createProject = useProjects();
const edit = { shell: "echo two > a.txt" };
const servers: http.Server[] = [];
afterEach(() => {
  for (const server of servers.splice(0)) server.close();
});

/** Creates a check that fails on the calls with the 0-based `failingIndexes`. */
async function createCountingCheck(...failingIndexes: number[]) {
  const state = { calls: 0 };
  const server = http.createServer((_, response) =>
    response.writeHead(failingIndexes.includes(state.calls++) ? 500 : 200).end(),
  );
  servers.push(server);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as any;
  return { state, task: { checks: `curl -sf http://127.0.0.1:${port}/`, sandbox: { services: [port] } } };
}

test("the baseline checks run concurrently with the agent, which is notified once of the failures", async () => {
  const { runBatch, out } = createProject();
  const run = await runBatch({
    task: { checks: ["true", "grep -q two a.txt"] },
    async script(_, index) {
      await waitUntil(() => readText(out, "job/transcript.jsonl").includes("checks.compared"));
      return [{ shell: "ls" }, edit][index] ?? { outputText: "Done." };
    },
  });
  expect(run.requests.at(-1)!.raw.match(/failed before you began[^"]*/g)).toEqual([
    "failed before you began, and must pass when you finish: `grep -q two a.txt`.",
  ]);
  expect(run.readResult()).toMatchObject({ failed_before: ["grep -q two a.txt"], proof: "fail_to_pass" });
});

test("the tasks of a batch share one baseline run", async () => {
  const { state, task } = await createCountingCheck();
  const tasks = Object.fromEntries(
    ["a", "b", "c"].map((id) => [id, { prompt: "Fix.", run_if: "checks_fail", ...task }]),
  );
  const run = await createProject().runBatch({ tasks });
  expect(run.readSummary().tasks.map(({ reason }: any) => reason)).toEqual(Array(3).fill("checks_already_pass"));
  expect(state.calls).toBe(1);
});

test("another task completes the baseline checks if the first task exits early", async () => {
  const task = { checks: "sleep 1; grep -q one a.txt" };
  const run = await createProject().runBatch({
    tasks: { first: { prompt: "THREAD-first", ...task }, second: { prompt: "THREAD-second", ...task } },
    args: ["--concurrency", "1"],
    script: ({ thread }, index) =>
      thread === "first"
        ? { call: "give_up", args: { reason: "No." } }
        : index
          ? { outputText: "Done." }
          : { shell: "touch b" },
  });
  expect(run.readResult("first")).toMatchObject({ reason: "gave_up", checks: [] });
  expect(run.readResult("second")).toMatchObject({ failed_before: [], proof: "pass_to_pass" });
});

test("with run_if, a flaky check ends the task with no request", async () => {
  const { task } = await createCountingCheck(0);
  const run = await createProject().runBatch({ task: { ...task, run_if: "checks_fail" } });
  expect(run).toMatchObject({ code: 0, requests: [] });
  expect(run.readResult()).toMatchObject({ reason: "checks_flaky", verified: false, flaky: [task.checks] });
});

test("a flaky check proves no fix, and its next failure is not blamed on the agent", async () => {
  const { task } = await createCountingCheck(0, 3);
  const run = await createProject().runBatch({ task, script: [edit] });
  expect(run.readResult()).toMatchObject({ proof: "pass_to_pass", flaky: [task.checks], steps: 2 });
});

test("a check that fails and then passes with the same patch is flaky", async () => {
  const { task } = await createCountingCheck(0, 1, 2);
  const run = await createProject().runBatch({ task, script: [edit] });
  expect(run.readResult()).toMatchObject({ proof: "pass_to_pass", flaky: [task.checks] });
});

test("a check that fixes the files as it fails, as a formatter does, is not flaky", async () => {
  const task = { checks: "grep -q two a.txt || { echo two > a.txt; false; }", run_if: "checks_fail" };
  const run = await createProject().runBatch({ task, script: [edit] });
  expect(run.readResult().proof).toBe("fail_to_pass");
  expect(run.readResult().flaky).toBeUndefined();
});

test("a check that exceeds a resource limit on the starting tree counts as failed, and the task continues", async () => {
  const checks = "grep -q two a.txt || { for n in $(seq 60); do sleep 30 & done; wait; }";
  const run = await createProject().runBatch({ task: { checks, limits: { processes: 40 } }, script: [edit] });
  expect(run.readResult()).toMatchObject({ status: "passed", proof: "fail_to_pass" });
});
