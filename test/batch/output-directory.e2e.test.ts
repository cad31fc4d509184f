import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { createTasks, getStatuses, NEVER } from "../support/batches.ts";
import { git, readText, useProjects, waitUntil, writeFiles } from "../support/project.ts";

const createProject = useProjects();

test("the default output directory is unique to each run and outside the repository", async () => {
  const project = createProject({ "task.yaml": "prompt: Work." });
  const runs = await Promise.all([1, 2].map(() => project.runCli(["batch", "task.yaml"])));
  const directories = runs.map((run) => path.dirname(/^Report: (.*)$/m.exec(run.stdout)![1]!));
  expect(directories[0]).not.toBe(directories[1]);
  for (const directory of directories) expect(getStatuses(project.openOutput(directory))).toEqual({ task: "passed" });
  expect(git(project.repo, "status", "--porcelain", "--ignored")).toBe("");
});

test("an output directory created in the repository is excluded from git status", async () => {
  const project = createProject();
  const run = await project.runBatch({ out: path.join(project.repo, "build/results") });
  expect(run.code).toBe(0);
  expect(git(project.repo, "status", "--porcelain")).toBe("");
});

test("previous results are archived, and the user's files are neither moved nor ignored", async () => {
  const project = createProject();
  const out = path.join(project.repo, "logs");
  writeFiles(out, { "notes.txt": "mine" });
  await project.runBatch({ out, tasks: createTasks("job", "old"), script: [{ outputText: "First." }] });
  const run = await project.runBatch({ out, script: [{ outputText: "Second." }] });
  const [archiveName] = fs.readdirSync(path.join(out, ".earlier"));
  const archived = project.openOutput(path.join(out, ".earlier", archiveName!));
  expect(archived.readResult().message).toBe("First.");
  expect(run.readResult().message).toBe("Second.");
  expect(getStatuses(archived)).toEqual({ job: "passed", old: "passed" });
  expect(getStatuses(run)).toEqual({ job: "passed" });
  expect(git(project.repo, "status", "--porcelain", "-uall")).toContain("logs/notes.txt");
});

test("the agent can change tracked files in the output directory", async () => {
  const project = createProject({ "docs/a.txt": "one\n" });
  const out = path.join(project.repo, "docs");
  await project.runBatch({ out });
  const run = await project.runBatch({ out, script: [{ shell: "echo two >> docs/a.txt" }] });
  expect(run.readResult().changes.files).toEqual([expect.objectContaining({ path: "docs/a.txt", kind: "update" })]);
  expect(readText(run.cloneWithPatch(), "docs/a.txt")).toBe("one\ntwo\n");
});

test.each([
  ["the repository itself", "repo", {}],
  ["a directory that contains the user's job/", "out", { "out/job/main.c": "mine" }],
  ["a directory with another tool's junit.xml", "out", { "out/junit.xml": "mine" }],
  ["a file", "out", { out: "mine" }],
])("--out cannot be %s", async (_, directory, files) => {
  const project = createProject();
  writeFiles(project.root, files);
  const run = await project.runBatch({ out: path.join(project.root, directory) });
  expect(run.code).toBe(2);
  expect(run.requests).toHaveLength(0);
  expect(run.stderr).toContain("--out");
  for (const name of Object.keys(files)) expect(readText(project.root, name)).toBe("mine");
});

test("an output directory is locked until its run is killed", async () => {
  const project = createProject();
  await project.runBatch({
    script: [{ delay: NEVER }],
    async whileRunning(child, model) {
      await waitUntil(() => model.requests.length);
      const overlapping = await project.runBatch();
      expect(overlapping).toMatchObject({ code: 2, stderr: expect.stringContaining("Another run is using") });
      expect(overlapping.readEvents()[0].type).toBe("thread.started");
      child.kill("SIGKILL");
    },
  });
  expect((await project.runBatch()).code).toBe(0);
});

test("output files in the task directory are not loaded as tasks", async () => {
  const project = createProject({ "tasks/job.json": { prompt: "Do the work." } });
  const run = await project.runCli(["batch", "tasks", "--out", "tasks"]);
  expect(run.code).toBe(0);
  expect(fs.existsSync(path.join(project.repo, "tasks/summary.json"))).toBe(true);
  for (const patterns of [["tasks"], ["tasks/**/*.json"], ["tasks/job.json", "tasks/summary.json"]]) {
    expect((await project.runCli(["validate", ...patterns])).stdout).toBe("ok  job\n1 valid task.\n");
  }
  expect(await project.runCli(["validate", "tasks/summary.json"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("no task file"),
  });
});

test("unwritable reports exit with 4 and a hint, and the task's result is preserved", async () => {
  const project = createProject();
  const run = await project.runBatch({
    script() {
      fs.mkdirSync(path.join(project.out, "junit.xml"));
      return { outputText: "Done." };
    },
  });
  expect(run.code).toBe(4);
  expect(run.readResult().status).toBe("passed");
  expect(run.stderr).toContain(`runner report ${project.out}`);
});
