import fs from "node:fs";
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "@jest/globals";
import { CpuQueue } from "../../src/lib/cpu-queue.ts";
import { createTaskBudget } from "../../src/model/budget.ts";
import { type BatchRun, CLI, readText, useProjects, waitUntil } from "../support/project.ts";

const createProject = useProjects();
/** Prints and stores a random number that identifies each setup run. */
const setup = "echo $RANDOM$RANDOM | tee /tmp/run";
const createSetupTasks = (keysById: Record<string, object>) =>
  Object.fromEntries(Object.entries(keysById).map(([id, keys]) => [id, { prompt: `THREAD-${id}`, setup, ...keys }]));
const getSetupOutput = (run: BatchRun, id: string) =>
  run.readEvents(id).find(({ type }: any) => type === "setup.completed").commands[0].output;
const getToolOutputs = (run: BatchRun, id: string) => run.requests.findLast(({ thread }: any) => thread === id).outputs;

test.each(["auto", "copy"])(
  "tasks share one setup but are isolated from each other (workspace: %s)",
  async (workspace) => {
    const keys = { sandbox: { workspace }, checks: "test $(ls *.new | wc -l) = 1 && test ! -e /tmp/agent" };
    const run = await createProject().runBatch({
      tasks: createSetupTasks({ a: keys, b: { ...keys, limits: { steps: 9 } } }),
      args: ["--concurrency", "1"],
      script: ({ thread }, step) =>
        step ? { outputText: "Done." } : { shell: `ls . /tmp; touch ${thread}.new /tmp/agent` },
    });
    expect(getSetupOutput(run, "a")).toBe(getSetupOutput(run, "b"));
    expect(getToolOutputs(run, "b")[0]).toMatch(/^(?!.*(a\.new|agent)).*run/s);
    expect(run.readSummary().totals.verified).toBe(2);
  },
);

test("tasks that differ in environment, hosts or services run separate setups", async () => {
  const others = {
    b: { sandbox: { env: "A=1" } },
    c: { sandbox: { network: "example.test" } },
    d: { sandbox: { services: [5999] } },
  };
  const run = await createProject().runBatch({ tasks: createSetupTasks({ a: {}, ...others }) });
  expect(new Set(["a", "b", "c", "d"].map((id) => getSetupOutput(run, id))).size).toBe(4);
});

test("a task that starts after the checkout changed runs a separate setup", async () => {
  const { runBatch, repo } = createProject();
  const run = await runBatch({
    tasks: createSetupTasks({ a: {}, b: {} }),
    args: ["--concurrency", "1"],
    script({ thread }) {
      fs.writeFileSync(`${repo}/a.txt`, "two\n");
      // Tasks that start within two seconds of each other share one checkout scan.
      return { outputText: "Done.", delay: thread === "a" ? 2200 : 0 };
    },
  });
  expect(getSetupOutput(run, "a")).not.toBe(getSetupOutput(run, "b"));
});

test("a failed shared setup is reported once and fails all its tasks", async () => {
  const keys = { setup: `${setup}; false` };
  const run = await createProject().runBatch({
    tasks: createSetupTasks({ a: keys, b: keys, c: keys }),
    args: ["--concurrency", "2"],
  });
  expect(run.readSummary().tasks.map(({ reason }: any) => reason)).toEqual(Array(3).fill("setup_failed"));
  expect((run.stdout + run.stderr).match(/Setup failed/g)).toHaveLength(1);
});

test("a task that terminates during a shared setup does not cancel it for the others", async () => {
  const slow = { setup: `sleep 1.5; ${setup}` };
  const run = await createProject().runBatch({
    tasks: createSetupTasks({ a: { ...slow, limits: { time: "500ms" } }, b: slow }),
  });
  expect(run.readResult("a").reason).toBe("time_limit");
  expect(run.readResult("b").reason).toBe("completed");
});

test("the changes of killed tasks are recovered without their shared setup's output", async () => {
  const { runBatch, out } = createProject();
  const tasks = createSetupTasks({ a: { setup: "echo built > built" }, b: { setup: "echo built > built" } });
  await runBatch({
    tasks,
    script: ({ thread }, step) => ({ shell: step ? "sleep 60" : `echo ${thread} > mine` }),
    async whileRunning(child, model) {
      await waitUntil(() => model.requests.length === 4);
      await waitUntil(() => ["a", "b"].every((id) => readText(out, id, "transcript.jsonl").includes("sleep 60")));
      child.kill("SIGKILL");
    },
  });
  const run = await runBatch({ tasks, args: ["--resume"] });
  expect(["a", "b"].map((id) => readText(run.cloneWithPatch(id), "mine"))).toEqual(["a\n", "b\n"]);
  expect(run.readPatch("a")).not.toContain("built");
});

test("the CPU queue limits concurrency and never runs a job that is cancelled while queued", async () => {
  const coreCount = os.availableParallelism();
  const cancelled = new AbortController();
  let [runningCount, maxRunningCount, completedCount] = [0, 0, 0];
  async function runJob() {
    maxRunningCount = Math.max(maxRunningCount, ++runningCount);
    await sleep(10);
    runningCount--;
    completedCount++;
  }
  const cpuQueue = new CpuQueue();
  const enqueueJob = (signal: AbortSignal) => cpuQueue.runWithSlot({ signal, budget: createTaskBudget({}) }, runJob);
  const jobs = Array.from({ length: 20 * coreCount }, () => enqueueJob(new AbortController().signal));
  const lastJob = enqueueJob(cancelled.signal);
  cancelled.abort(new Error("Cancelled."));
  await expect(lastJob).rejects.toThrow("Cancelled.");
  await Promise.all(jobs);
  expect(completedCount).toBe(20 * coreCount);
  expect(maxRunningCount).toBeLessThanOrEqual(4 * Math.max(2, coreCount));
});

test("a batch with too few file descriptors for its concurrency runs fewer tasks at once", async () => {
  const { runBatch, root } = createProject();
  const wrapperSource = `require("node:child_process").spawn("sh", ["-c", 'ulimit -n 200; exec "$@"', "sh", process.execPath, ${JSON.stringify(CLI)}, ...process.argv.slice(2)], { stdio: "inherit" }).on("exit", process.exit);`;
  fs.writeFileSync(`${root}/limited.cjs`, wrapperSource);
  const tasks = createSetupTasks(Object.fromEntries(Array.from({ length: 30 }, (_, id) => [`t${id}`, {}])));
  const run = await runBatch({ tasks, program: `${root}/limited.cjs`, script: [{ shell: "true", delay: 100 }] });
  expect(run.code).toBe(0);
  expect(run.stdout + run.stderr).toContain("ulimit -n");
});
