import { execFileSync } from "node:child_process";
import fs from "node:fs/promises";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { isPatchWithheld } from "../../src/transcript/termination.ts";
import type { Step } from "../support/model-steps.ts";
import { readText, waitUntil } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const edit = { shell: "echo two > a.txt" };

/**
 * Creates a task whose check passes after `edit`. Without that edit, it is too slow to be repeated before the agent
 * starts, and exits with the code that `sendExitCode` writes to a FIFO. The first run fails.
 */
async function createSlowCheck() {
  const project = createProject();
  const fifo = path.join(project.root, "control/fifo");
  await fs.mkdir(path.dirname(fifo));
  execFileSync("mkfifo", [fifo]);
  const sendExitCode = (code: number) => fs.writeFile(fifo, `${code}`);
  void sendExitCode(1);
  const checks = `grep -q two a.txt || { sleep 1.1; exit $(cat ${fifo}); }`;
  const task = { checks, run_if: "checks_fail", mutations: 0, sandbox: { read: [path.dirname(fifo)] } };
  return { project, task, sendExitCode };
}

test("the agent and run_checks do not wait for the run that confirms a failure", async () => {
  const { project, task, sendExitCode } = await createSlowCheck();
  const run = await project.runBatch({
    task,
    async script(_, index) {
      if (index === 0) return { calls: [edit, { call: "run_checks" }] };
      await sendExitCode(1);
      return { outputText: "Done." };
    },
  });
  expect(run.requests[1]!.outputs[1]).toContain("The patch passes");
  expect(run.readResult()).toMatchObject({ verified: true, proof: "fail_to_pass", failed_before: [task.checks] });
});

test.each<[string, Step]>([
  ["is waiting for a reply", { delay: new Promise(() => {}) }],
  ["has finished", { outputText: "Done." }],
  ["has given up", { call: "give_up", args: { reason: "No." } }],
])("a failure that proves flaky skips the task and withholds its patch, if the agent %s", async (_state, lastStep) => {
  const { project, task, sendExitCode } = await createSlowCheck();
  const hasReplied = () => readText(project.out, "job/transcript.jsonl").includes('"agent_message"');
  const run = await project.runBatch({
    task,
    script(_, index) {
      if (index === 0) return edit;
      void waitUntil(() => "delay" in lastStep || hasReplied()).then(() => sendExitCode(0));
      return lastStep;
    },
  });
  expect(run.readResult()).toMatchObject({
    exit_code: 0,
    reason: "checks_flaky",
    verified: false,
    proof: null,
    flaky: [task.checks],
    failed_before: [],
    checks: [{ status: "passed" }],
  });
  expect(run.readResult().cost).toBeGreaterThan(0);
  expect(run.readPatch()).toContain("+two");
  expect(isPatchWithheld(run.readResult())).toBe(true);
});
