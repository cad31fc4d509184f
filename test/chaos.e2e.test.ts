// Random provider faults, command faults and signals. `CHAOS_RUNS=1000 npm test -- chaos` is the long version.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import pMap from "p-map";
import { createUniqueSleep, isRunning } from "./support/agent-commands.ts";
import type { Step } from "./support/model-server.ts";
import { openProject, type Project, readText, useProjects, waitUntil, writeFiles } from "./support/project.ts";
import { startRedis } from "./support/redis.ts";

const RUN_COUNT = Number(process.env.CHAOS_RUNS ?? 12);
const HANG_TIMEOUT_MS = 90_000;
const UNDELIVERED_COMMAND = "echo ghost >> log";

const providerFault = fc.constantFrom<Step>(
  ...[{ status: 429, headers: { "retry-after-ms": "5" } }, { status: 503 }, { failed: "server_error" }, {}],
  ...[{ fault: "reset" as const }, { fault: "stall" as const }, { shell: UNDELIVERED_COMMAND, fault: "cut" as const }],
  ...[
    { shell: UNDELIVERED_COMMAND, failed: "server_error" },
    { shell: UNDELIVERED_COMMAND, incomplete: "max_output_tokens" },
  ],
  ...[
    { status: 400, code: "context_length_exceeded" },
    { call: "shell", args: "{" },
  ],
);
const disruptiveCommand = fc.constantFrom(
  ...["true", "exit 3", "cat", "SLEEP", "SLEEP &", "setsid SLEEP &", "yes", "head -c 99999 /dev/urandom"],
  ...[
    "kill -9 $PPID",
    "kill -9 -1",
    "kill -STOP $$",
    "rm -rf .git /tmp/* ~/.??*",
    "git add -A; git commit -qm x",
    "echo fixed > a.txt",
  ],
);
const scenario = fc.record({
  steps: fc.array(fc.oneof({ weight: 2, arbitrary: disruptiveCommand }, { weight: 1, arbitrary: providerFault }), {
    minLength: 1,
    maxLength: 8,
  }),
  fixes: fc.boolean(),
  last: fc.constantFrom<Step>(
    { outputText: "Done." },
    { outputText: "Done." },
    { outputText: "Done." },
    { status: 401 },
    { call: "give_up", args: { reason: "No." } },
  ),
  signal: fc.constantFrom(undefined, undefined, undefined, "SIGINT" as const, "SIGTERM" as const, "SIGKILL" as const),
  signalAfter: fc.record({ requests: fc.nat(5), ms: fc.nat(60) }),
  workspace: fc.constantFrom("auto", "auto", "copy"),
  callId: fc.constantFrom(undefined, "reused"),
});
type Scenario = typeof scenario extends fc.Arbitrary<infer Value> ? Value : never;

/** Runs one scenario, asserts every invariant, and returns a label for its outcome. */
async function runScenario(project: Project, { steps, fixes, last, signal, signalAfter, workspace, callId }: Scenario) {
  const sleepCommand = createUniqueSleep();
  const script = [...steps, ...(fixes ? ["echo fixed > a.txt"] : [])].map((step, index) =>
    typeof step === "string"
      ? {
          shell: `echo ${index} >> log; echo did-${index}.; ${step.replace("SLEEP", sleepCommand)}`,
          args: { timeout_ms: 300 },
          callId,
        }
      : step,
  );
  const env = { RUNNER_SCRATCH: `${project.root}/scratch` };
  const run = await project.runBatch({
    env,
    task: { checks: "grep -q fixed a.txt", repair_rounds: 1, sandbox: { workspace } },
    config: { provider: { idle_timeout: "1s" } },
    script: (_, index) => script[index] ?? last,
    async whileRunning(child, model) {
      const hangTimer = setTimeout(() => child.kill("SIGABRT"), HANG_TIMEOUT_MS);
      child.on("close", () => clearTimeout(hangTimer));
      if (!signal) return;
      await waitUntil(() => model.requests.length >= signalAfter.requests || child.exitCode !== null);
      await sleep(signalAfter.ms);
      child.kill(signal);
    },
  });
  expect(run.signal).not.toBe("SIGABRT");
  await waitUntil(() => !isRunning(sleepCommand));
  const transcript = `${project.out}/job/transcript.jsonl`;
  if (run.signal && !(fs.existsSync(transcript) && readText(transcript))) {
    expect(run.requests).toEqual([]);
    return "signalled before it began";
  }

  let { code } = run;
  if (run.signal === "SIGKILL")
    ({ code } = await project.runCli(["resume", `${project.out}/job`, "--config", `${project.root}/runner.yaml`], {
      env,
    }));
  const result = run.readResult();
  expect(run.readEvents().at(-1)).toMatchObject({ type: "task.completed", exit_code: result.exit_code });
  // A signal can also arrive after the task has completed.
  expect([result.exit_code, ...(signal ? [130, 143, null] : [])]).toContain(code);
  expect(result.reason).not.toMatch(/internal_error|git_error|sandbox_error|cannot_resume/);

  const clone = run.cloneWithPatch();
  if (result.exit_code === 0) expect(readText(clone, "a.txt")).toBe("fixed\n");
  const loggedSteps = fs.existsSync(`${clone}/log`) ? readText(clone, "log").trim().split("\n") : [];
  const reportedSteps = run.readEvents().flatMap(({ item }) => item?.aggregated_output?.match(/^did-(\d+)/)?.[1] ?? []);
  expect(loggedSteps).toEqual([...new Set(loggedSteps)]);
  expect(loggedSteps).not.toContain("ghost");
  expect(loggedSteps).toEqual(expect.arrayContaining(reportedSteps));
  await waitUntil(() => fs.readdirSync(`${project.root}/scratch/runner-${process.getuid!()}`).length === 0);
  return run.signal === "SIGKILL" ? "killed and resumed" : result.reason;
}

test(
  "random faults cause no hang, false success, repeated call, lost edit or leaked resource",
  async () => {
    const outcomeCounts: Record<string, number> = {};
    const failures: string[] = [];
    const recordScenario = async (sample: Scenario) => {
      const project = openProject();
      const outcome = await runScenario(project, sample).catch(
        (error) => failures.push(`${JSON.stringify(sample)}\n${error.stack}`) && "BROKEN",
      );
      outcomeCounts[outcome] = (outcomeCounts[outcome] ?? 0) + 1;
      await project.close();
    };
    await pMap(await fc.sample(scenario, { seed: 1, numRuns: RUN_COUNT }), recordScenario, { concurrency: 4 });
    if (process.env.CHAOS_RUNS) console.log(outcomeCounts);
    expect(failures).toEqual([]);
  },
  RUN_COUNT * HANG_TIMEOUT_MS,
);

const createProject = useProjects();
const getScratchEnv = (project: Project) => ({ RUNNER_SCRATCH: `${project.root}/scratch` });
const resumeTask = (project: Project, env = {}) =>
  project.runCli(["resume", `${project.out}/job`, "--config", `${project.root}/runner.yaml`], {
    env: { ...getScratchEnv(project), ...env },
  });

/** Sends `signal` to a run during a command whose edit is not yet in a checkpoint. */
function runAndInterrupt(project: Project, signal: NodeJS.Signals, task: object, env = {}) {
  const sleepCommand = createUniqueSleep();
  return project.runBatch({
    task,
    env: { ...getScratchEnv(project), ...env },
    script: [{ shell: `echo work > a.txt; ${sleepCommand}` }],
    async whileRunning(child) {
      await waitUntil(() => isRunning(sleepCommand));
      writeFiles(project.root, { signalled: "" });
      child.kill(signal);
    },
  });
}

/** Returns an environment whose `bwrap` is a wrapper that first runs the shell command `line`. */
function wrapBwrap(project: Project, line: string) {
  writeFiles(project.root, { "bin/bwrap": `#!/bin/sh\n${line}\nPATH='${process.env.PATH}' exec bwrap "$@"\n` });
  fs.chmodSync(`${project.root}/bin/bwrap`, 0o755);
  return { PATH: `${project.root}/bin:${process.env.PATH}` };
}

test("a save that times out after SIGTERM is reported as unsaved, and resume recovers the changes", async () => {
  const project = createProject();
  const slowEnv = wrapBwrap(project, `if [ -e ${project.root}/signalled ]; then sleep 9; exit 1; fi`);
  const run = await runAndInterrupt(project, "SIGTERM", { repo: `file://${project.repo}` }, slowEnv);
  expect(run.code).toBe(143);
  expect(run.readResult().detail).toMatch(/could not be saved.*The work is in .*scratch/);
  expect((await resumeTask(project)).code).toBe(0);
  expect(run.readPatch()).toContain("+work");
});

test("a killed task's changes survive age-based cleanup and a failed recovery", async () => {
  const project = createProject();
  const run = await runAndInterrupt(project, "SIGKILL", { ref: "main" });
  const checkouts = `${project.home}/.cache/runner/checkouts`;
  for (const name of fs.readdirSync(checkouts)) fs.utimesSync(`${checkouts}/${name}`, 0, 0);
  const scratch = `${project.root}/scratch/runner-${process.getuid!()}`;
  for (const entry of fs.readdirSync(scratch))
    for (const task of fs.readdirSync(`${scratch}/${entry}`))
      if (fs.existsSync(`${scratch}/${entry}/${task}/recovery.json`))
        fs.utimesSync(`${scratch}/${entry}/${task}/recovery.json`, 0, 0);

  const failedResume = await resumeTask(project, wrapBwrap(project, "echo 'No space left on device' >&2; exit 1"));
  expect(failedResume.code).toBe(4);
  expect(failedResume.stderr).toContain("could not be recovered");
  expect((await resumeTask(project)).code).toBe(0);
  expect(run.readPatch()).toContain("+work");
});

test("a queued task survives a Redis outage and transfers its patch in chunks", async () => {
  const project = createProject();
  const redis = await startRedis();
  async function simulateOutage() {
    const [lease] = await redis.client.keys("runner:lease:*");
    const [lock] = await redis.client.keys("bull:runner:*:lock");
    // Simulates the state of the lease and the lock after a two-minute outage.
    const remainingMs = (await redis.client.pttl(lock!)) - 120_000;
    await redis.client.multi().del(lease!).pexpire(lock!, remainingMs).client("PAUSE", 2600).exec();
    await sleep(3200);
  }
  const selectStep = (_: unknown, index: number) =>
    index
      ? { outputText: "Done.", delay: simulateOutage() }
      : { shell: "head -c 5000000 /dev/urandom > big; cksum big > sum" };
  void project.runCli(["worker", "--queue", redis.url], { script: selectStep, cwd: project.home });
  const run = await project.runBatch({ task: { repo: `file://${project.repo}` }, args: ["--queue", redis.url] });
  try {
    expect(run.readResult()).toMatchObject({ status: "passed", steps: 2 });
    expect(fs.existsSync(`${project.out}/job/attempt-1.jsonl`)).toBe(false);
    expect(fs.statSync(`${run.cloneWithPatch()}/big`).size).toBe(5_000_000);
    await waitUntil(() => fs.readdirSync(`${project.home}/.local/state/runner/runs`).length === 0);
  } finally {
    await redis.stop();
  }
});
