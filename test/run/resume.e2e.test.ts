import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { readResumeState } from "../../src/run/resume-state.ts";
import { createUniqueSleep, isRunning } from "../support/agent-commands.ts";
import { commitFiles, git, type Project, readText, useProjects, waitUntil, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const appendStep = { shell: "echo x >> count" };
const getScratchEnv = (project: Project, name = "scratch") => ({ RUNNER_SCRATCH: `${project.root}/${name}` });

/** Runs a batch and sends it `signal` during its second command. */
async function runAndInterrupt(project: Project, signal: NodeJS.Signals, task = {}) {
  const sleepCommand = createUniqueSleep();
  const run = await project.runBatch({
    task,
    env: getScratchEnv(project),
    script: [appendStep, { shell: `echo y >> count; ${sleepCommand}` }],
    whileRunning: (child) => waitUntil(() => isRunning(sleepCommand)).then(() => child.kill(signal)),
  });
  await waitUntil(() => !isRunning(sleepCommand));
  return run;
}

const resumeTask = (project: Project, options: object = {}, ...prompt: string[]) =>
  project.runCli(["resume", `${project.out}/job`, ...prompt, "--config", `${project.root}/runner.yaml`], {
    env: getScratchEnv(project),
    ...options,
  });

test.each([
  ["SIGINT", 130],
  ["SIGTERM", 143],
] as const)("%s completes the transcript and saves the changes", async (signal, code) => {
  const run = await runAndInterrupt(createProject(), signal);
  expect(run.code).toEqual(code);
  expect(run.readEvents().at(-1)).toEqual(expect.objectContaining({ type: "task.completed", status: "cancelled" }));
  expect(readText(run.cloneWithPatch(), "count")).toBe("x\ny\n");
});

test.each(["auto", "copy"])(
  "after SIGKILL, resume recovers the changes and repeats no tool call (%s)",
  async (workspace) => {
    const project = createProject();
    const firstRun = await runAndInterrupt(project, "SIGKILL", { setup: "touch made", sandbox: { workspace } });
    fs.appendFileSync(`${project.out}/job/transcript.jsonl`, '{"type":"item.comp');
    const secondRun = await resumeTask(project, { script: [{ shell: "cat count made" }] });
    expect(secondRun.code).toBe(0);
    expect(secondRun.requests[1]!.outputs.slice(1)).toEqual([
      expect.stringContaining("was stopped"),
      "Exit code: 0\nx\ny\n",
    ]);
    expect(firstRun.readResult().changes.files).toHaveLength(1);
    const ids = firstRun
      .readEvents()
      .filter(({ type }) => type === "item.completed")
      .map(({ item }) => item.id);
    expect(new Set(ids).size).toBe(ids.length);
  },
);

test("a later run recovers a killed run's changes into its archived output, then frees the scratch directory", async () => {
  const project = createProject();
  await runAndInterrupt(project, "SIGKILL");
  await project.runBatch({ env: getScratchEnv(project) });
  const [archiveName] = fs.readdirSync(`${project.out}/.earlier`);
  expect(readText(project.openOutput(`${project.out}/.earlier/${archiveName}`).cloneWithPatch(), "count")).toBe(
    "x\ny\n",
  );
  expect(project.openOutput().readPatch()).toBe("");
  await waitUntil(() => fs.readdirSync(`${project.root}/scratch/runner-${process.getuid!()}`).length === 0);
});

test("resume waits for another run that is recovering its changes", async () => {
  const project = createProject();
  await runAndInterrupt(project, "SIGKILL");
  // The other run's bubblewrap starts slowly, which prolongs its recovery lock.
  const bwrap = execFileSync("sh", ["-c", "command -v bwrap"], { encoding: "utf8" }).trim();
  writeFiles(project.root, { "slow/bwrap": `#!/bin/sh\nsleep 1.5\nexec ${bwrap} "$@"\n` });
  fs.chmodSync(`${project.root}/slow/bwrap`, 0o755);
  const env = { ...getScratchEnv(project), PATH: `${project.root}/slow:${process.env.PATH}` };
  const otherRun = project.runBatch({ env, out: `${project.root}/other` });
  await waitUntil(() =>
    fs.readdirSync(`${project.root}/scratch/runner-${process.getuid!()}`).join().includes("recovering"),
  );
  const [secondRun] = await Promise.all([resumeTask(project, { script: [{ shell: "cat count" }] }), otherRun]);
  expect(secondRun.requests[1]!.outputs.at(-1)).toBe("Exit code: 0\nx\ny\n");
});

test("a checkpoint lets another machine resume a killed run from its output directory alone", async () => {
  const project = createProject();
  const patch = `${project.out}/job/changes.patch`;
  await project.runBatch({
    env: getScratchEnv(project),
    script: [appendStep, { fault: "stall" }],
    whileRunning: (child) => waitUntil(() => fs.existsSync(patch) && readText(patch)).then(() => child.kill("SIGKILL")),
  });
  git(project.root, "clone", "-q", project.repo, "elsewhere");
  fs.rmSync(project.repo, { recursive: true });
  const secondRun = await resumeTask(project, {
    cwd: `${project.root}/elsewhere`,
    env: getScratchEnv(project, "other"),
    script: [{ shell: "cat count" }],
  });
  expect(secondRun.requests[1]!.outputs.at(-1)).toBe("Exit code: 0\nx\n");
});

test("resume keeps the model and the complete history, and runs the remaining turns", async () => {
  const project = createProject();
  const task = {
    prompt: undefined,
    model: "mine",
    tier: "standard",
    turns: [{ prompt: "FIRST" }, { prompt: "SECOND" }],
    limits: { steps: 2 },
  };
  const firstRun = await project.runBatch({ task, script: [appendStep, appendStep] });
  const secondRun = await resumeTask(project, {}, "GO-ON");
  const previousBody = firstRun.requests[1]!.body;
  const { input, ...settings } = secondRun.requests[1]!.body;
  expect({ ...settings, input: input.slice(0, previousBody.input.length) }).toEqual(previousBody);
  expect(secondRun.requests[1]!.raw).toMatch(/FIRST.*GO-ON.*SECOND/);
  expect(firstRun.readResult()).toMatchObject({ status: "passed", steps: 4 });
});

test("resume rejects a patch that no longer applies, and preserves it", async () => {
  const project = createProject();
  const firstRun = await project.runBatch({ script: [{ shell: "echo two > a.txt" }] });
  commitFiles(project.repo, { "a.txt": "moved on\n" });
  const secondRun = await resumeTask(project, {}, "Go on.");
  expect(secondRun.code).toBe(4);
  expect(secondRun.requests).toHaveLength(0);
  expect(firstRun.readResult().reason).toBe("cannot_resume");
  expect(firstRun.readPatch()).toContain("+two");
  expect(firstRun.readResult().start.head).toBe(git(project.repo, "rev-parse", "HEAD~"));
});

test("unwritable output is an error, after which resume recovers the changes", async () => {
  const project = createProject();
  let pid = 0;
  const firstRun = await project.runBatch({
    env: getScratchEnv(project),
    whileRunning: (child) => (pid = child.pid!),
    script(_, index) {
      // From here every file write of the runner fails, as on a full disk.
      if (index === 1) execFileSync("prlimit", ["--pid", `${pid}`, "--fsize=0"]);
      return appendStep;
    },
  });
  expect(firstRun.code).toBe(4);
  expect((await resumeTask(project)).code).toBe(0);
  expect(readText(firstRun.cloneWithPatch(), "count")).toBe("x\n");
});

test("a follow-up prompt that starts like the runner's own text survives the next resume", async () => {
  const project = createProject();
  await project.runBatch({ script: [{ shell: "echo two > a.txt" }] });
  const followUp = "Carry on, and finish the task.\n\nAlso update the docs.";
  const resumed = await resumeTask(project, {}, followUp);
  expect(JSON.stringify(resumed.requests[0]?.body)).not.toContain("runner_kind");
  expect(readResumeState(`${project.out}/job`).followUps).toEqual([followUp]);
});
