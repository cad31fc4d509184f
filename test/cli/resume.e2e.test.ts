import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { createTasks, getStatuses } from "../support/batches.ts";
import { commitFiles, git, readText, useProjects } from "../support/project.ts";

const createProject = useProjects();
const firstScript = [{ shell: "echo two >> a.txt" }, { outputText: "First." }];
const secondScript = [{ shell: "echo three >> a.txt", callId: "later" }, { outputText: "Second." }];

test("resume continues a thread, updates the batch's reports and does not modify the checkout", async () => {
  const project = createProject();
  const batch = await project.runBatch({ tasks: createTasks("a", "b"), script: firstScript });
  const run = await project.runCli(["resume", path.join(project.out, "b"), "Go on."], { script: secondScript });
  expect(run).toMatchObject({ code: 0, stdout: "Second.\n" });
  expect(run.requests[0]!.raw).toMatch(/First\..*Go on\./);
  expect(readText(batch.cloneWithPatch("b"), "a.txt")).toBe("one\ntwo\nthree\n");
  expect(
    batch
      .readSummary()
      .tasks.map((task: any) => [task.id, task.message])
      .sort(),
  ).toEqual([
    ["a", "First."],
    ["b", "Second."],
  ]);
  expect(git(project.repo, "status", "--porcelain")).toBe("");
});

test("applies new changes to the checkout if exec applied the previous ones", async () => {
  const project = createProject();
  await project.runCli(["exec", "--out", project.out, "Edit"], { script: firstScript });
  const run = await project.runCli(["resume", project.out, "Go on."], { script: secondScript });
  expect(run.code).toBe(0);
  expect(readText(project.repo, "a.txt")).toBe("one\ntwo\nthree\n");
  commitFiles(project.repo);
  const third = await project.runCli(["resume", project.out, "More."], {
    script: [{ shell: "echo four >> a.txt", callId: "last" }],
  });
  expect(third.code).toBe(0);
  expect(readText(project.repo, "a.txt")).toBe("one\ntwo\nthree\nfour\n");
});

test.each(["downloads/job", "renamed", "clone/artifact"])("resumes in another clone from %s", async (relativePath) => {
  const [project, other] = [createProject(), createProject()];
  await project.runBatch({ script: firstScript });
  git(other.root, "clone", "-q", project.repo, "clone");
  const directory = path.join(other.root, relativePath);
  fs.cpSync(path.join(project.out, "job"), directory, { recursive: true });
  fs.rmSync(project.repo, { recursive: true });
  const run = await other.runCli(["resume", directory, "Go on."], {
    cwd: path.join(other.root, "clone"),
    script: secondScript,
  });
  expect(run.code).toBe(0);
  expect(readText(directory, "changes.patch")).toContain(" one\n+two\n+three\n");
  expect(readText(directory, "changes.patch").match(/^diff/gm)).toHaveLength(1);
});

test("a task with a repository URL resumes from its recorded commit after the branch moves", async () => {
  const project = createProject();
  const batch = await project.runBatch({ task: { repo: `file://${project.repo}` }, script: firstScript });
  commitFiles(project.repo, { "a.txt": "rewritten\n" });
  await project.runCli(["resume", path.join(project.out, "job"), "Go on."], {
    cwd: project.home,
    script: secondScript,
  });
  expect(getStatuses(batch)).toEqual({ job: "passed" });
  expect(batch.readPatch()).toContain(" one\n+two\n+three\n");
  expect(batch.readResult().start.branch).toBe("main");
});

test("a task of another repository resumes there, not in the current one", async () => {
  const project = createProject();
  commitFiles(path.join(project.root, "service"), { "a.txt": "service\n" });
  const batch = await project.runBatch({ task: { repo: "../service" }, script: firstScript });
  const run = await project.runCli(["resume", path.join(project.out, "job"), "Go on."], { script: secondScript });
  expect(run.code).toBe(0);
  expect(batch.readPatch()).toContain(" service\n+two\n+three\n");
});

test("fails and keeps the saved patch if it no longer applies", async () => {
  const project = createProject();
  const batch = await project.runBatch({ script: firstScript });
  commitFiles(project.repo, { "a.txt": "rewritten\n" });
  const run = await project.runCli(["resume", path.join(project.out, "job"), "Go on."]);
  expect(run).toMatchObject({ code: 4, requests: [] });
  expect(batch.readPatch()).toContain("+two");
});

test("exits with 2 for a directory without a transcript", async () => {
  const run = await createProject().runCli(["resume", "."]);
  expect(run).toMatchObject({ code: 2, stderr: expect.stringContaining("no transcript.jsonl") });
});

test.each([
  ["keeps", "true", "patch_incomplete"],
  ["reverts", "git -C lib checkout -q .", "completed"],
])("a resumed task that %s an earlier submodule upgrade with `%s` ends with %s", async (_, shell, reason) => {
  const fixture = createProject();
  for (const version of ["1", "2"]) commitFiles(`${fixture.root}/lib`, { version });
  git(fixture.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", `${fixture.root}/lib`, "lib");
  git(`${fixture.repo}/lib`, "checkout", "-q", "HEAD~");
  commitFiles(fixture.repo);
  const script = [{ shell: "git -C lib checkout -q origin/main" }];
  const batch = await fixture.runBatch({ task: { repair_rounds: 0 }, script });
  await fixture.runCli(["resume", path.join(fixture.out, "job"), "Go on."], { script: [{ shell, callId: "later" }] });
  expect(batch.readResult()).toMatchObject({ reason });
});
