// How a later run recovers the changes that a killed run left in the scratch directory.
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { createUniqueSleep, isRunning } from "../support/agent-commands.ts";
import { type Project, readText, useProjects, waitUntil } from "../support/project.ts";

const createProject = useProjects();
const DAY_SECONDS = 24 * 3600;
const getScratchEnv = (project: Project) => ({ RUNNER_SCRATCH: `${project.root}/scratch` });
const runNextBatch = (project: Project) =>
  project.runBatch({ env: getScratchEnv(project), out: `${project.root}/later` });

/** Kills a run during a command whose edit is not yet in a checkpoint. Returns the path of its recovery record. */
async function runAndKill(project: Project, command = "echo work > a.txt"): Promise<string> {
  const sleepCommand = createUniqueSleep();
  await project.runBatch({
    env: getScratchEnv(project),
    script: [{ shell: `${command}; ${sleepCommand}` }],
    whileRunning: (child) => waitUntil(() => isRunning(sleepCommand)).then(() => child.kill("SIGKILL")),
  });
  const scratch = `${project.root}/scratch/runner-${process.getuid!()}`;
  const runDirectory = path.join(scratch, fs.readdirSync(scratch)[0]!);
  const records = fs.readdirSync(runDirectory).map((name) => path.join(runDirectory, name, "recovery.json"));
  return records.find((file) => fs.existsSync(file))!;
}

/** Renames the output directory instead of deleting it, so that its transcript's inode cannot be reused. */
const moveOutput = (project: Project) => fs.renameSync(project.out, `${project.root}/elsewhere`);

test("changes whose output directory is missing are recovered to the state directory", async () => {
  const project = createProject();
  await runAndKill(project);
  moveOutput(project);
  await runNextBatch(project);
  const directory = `${project.home}/.local/state/runner/recovered/job`;
  expect(fs.readdirSync(directory).map((name) => readText(directory, name))).toEqual([
    expect.stringContaining("+work"),
  ]);
});

test("a stash that conflicts with those changes is recovered as a separate patch", async () => {
  const project = createProject();
  await runAndKill(project, "echo stashed > a.txt; git stash -q; echo work > a.txt");
  moveOutput(project);
  await runNextBatch(project);
  const directory = `${project.home}/.local/state/runner/recovered/job`;
  const patches = fs.readdirSync(directory).map((name) => readText(directory, name));
  expect(patches).toEqual([expect.stringContaining("+work"), expect.stringContaining("+stashed")]);
});

test("changes are recovered although a package cache was added to the host", async () => {
  const project = createProject();
  await runAndKill(project);
  fs.mkdirSync(`${project.home}/.cache/pip`);
  await runNextBatch(project);
  expect(project.openOutput().readPatch()).toContain("+work");
});

test.each([
  { days: 8, output: "missing", isKept: false },
  { days: 6, output: "missing", isKept: true },
  { days: 8, output: "present", isKept: true },
])("unrecoverable changes, $days days old, output directory $output: isKept is $isKept", async (row) => {
  const project = createProject();
  const record = await runAndKill(project);
  // A record without `viewName` is unrecoverable.
  fs.writeFileSync(record, JSON.stringify({ ...JSON.parse(readText(record)), viewName: undefined }));
  const time = Date.now() / 1000 - row.days * DAY_SECONDS;
  fs.utimesSync(record, time, time);
  if (row.output === "missing") moveOutput(project);
  await runNextBatch(project);
  expect(fs.existsSync(record)).toBe(row.isKept);
  expect(fs.existsSync(`${project.home}/.local/state/runner/recovered`)).toBe(false);
});
