// A push to a pull request while a task with `publish.push` runs on it.

import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { createGitHubUser, getGitHubEnv } from "../support/github-user.ts";
import { git, waitUntil, writeFiles } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const CHECKS = 'grep -q right a.txt && test ! -e broken.txt && test -z "$GITHUB_TOKEN"';
const TASK = { prompt: "Fix it.", checks: CHECKS, mutations: 0, audit: false, publish: { push: true } };
const script = [{ shell: "sed -i s/wrong/right/ a.txt" }, { outputText: "Done." }];
const tasks = { tasks: "job.yaml" };
const createText = (first: string, last: string) => `${first}\n2\n3\n4\n5\n${last}\n`;

async function openPullRequest(files = {}) {
  const hosted = await createHostedProject({ "a.txt": "one\n", "job.yaml": TASK, ...files });
  const event = hosted.pushPullRequest({ "a.txt": createText("wrong", "last") });
  const push = (changes: Record<string, string>) => createGitHubUser(hosted).commitFiles("topic", changes);
  return { ...hosted, event, push };
}

test("the Action merges an unrelated push, verifies the combination and pushes on top of it", async () => {
  const { event, push, runAction, resolveRef, showObject, github } = await openPullRequest();
  const userCommit = push({ "a.txt": createText("wrong", "theirs") });
  const run = await runAction(event, tasks, { script });
  expect(run).toMatchObject({ code: 0 });
  expect(resolveRef("topic~1")).toBe(userCommit);
  expect(showObject("topic:a.txt")).toBe(createText("right", "theirs").trim());
  expect(github.comments[0].body).toMatch(/Verified.*merged with \w{7}, and the checks ran again/s);
});

test("the outputs and the reports have the weaker verdict of the combination", async () => {
  const task = { ...TASK, checks: "test -e lenient.txt || grep -q right a.txt" };
  const { event, push, runAction, resolveRef } = await openPullRequest({ "job.yaml": task });
  const userCommit = push({ "lenient.txt": "" });
  const { code, outputs } = await runAction(event, tasks, { script });
  const [result] = JSON.parse(fs.readFileSync(`${outputs["out-dir"]}/summary.json`, "utf8")).tasks;
  expect(code).toBe(0);
  expect(resolveRef("topic~1")).toBe(userCommit);
  expect(result.proof).not.toBe("fail_to_pass");
  expect(result.reverification).toMatchObject({ passed: true, verified: result.verified, proof: result.proof });
  expect(outputs).toMatchObject({ verified: `${result.verified}`, proof: result.proof });
});

test("the `verified` output is false if the commit lacks a file that the checks ran with", async () => {
  const { event, project, checkOut, runAction } = await openPullRequest();
  const workspace = fs.mkdtempSync(`${project.root}/workspace-`);
  checkOut(workspace, event.ref);
  writeFiles(workspace, { "generated.txt": "" });
  const run = await runAction(event, tasks, { script, checkout: false, env: { GITHUB_WORKSPACE: workspace } });
  expect(run).toMatchObject({
    code: 0,
    log: expect.stringContaining("uncommitted files"),
    outputs: { verified: "false", proof: "" },
  });
});

test("the Action pushes nothing if the combination fails the checks", async () => {
  const { event, push, runAction, resolveRef } = await openPullRequest();
  const userCommit = push({ "broken.txt": "" });
  const run = await runAction(event, tasks, { script });
  expect(run).toMatchObject({ code: 4, log: expect.stringMatching(/left alone.*not accepted on \w{7}.*broken\.txt/s) });
  expect(resolveRef("topic")).toBe(userCommit);
});

test("with two jobs, the `run` job verifies the combination, and the `publish` job refuses a later push", async () => {
  const { event, push, runAction, resolveRef, remote } = await openPullRequest();
  const duringRun = push({ "b.txt": "theirs\n" });
  await runAction(event, { ...tasks, mode: "run", "upload-artifact": "true" }, { script, run: 1 });
  const publish = () => runAction(event, { ...tasks, mode: "publish" }, { checkout: false, run: 1 });

  const afterRun = push({ "c.txt": "later\n" });
  expect(await publish()).toMatchObject({ code: 4, log: expect.stringContaining("has moved") });
  expect(resolveRef("topic")).toBe(afterRun);

  git(remote, "update-ref", "refs/heads/topic", duringRun);
  expect(await publish()).toMatchObject({ code: 0 });
  expect(resolveRef("topic~1")).toBe(duringRun);
});

test("a later command on an issue adds its commit on top of a push to its pull request", async () => {
  const hosted = await createHostedProject({ "a.txt": "one\n", "runner.yaml": { defaults: { audit: false } } });
  const { runAction, createCommentEvent, remote } = hosted;
  await runAction(createCommentEvent(3, "/runner add b"), {}, { script: [{ shell: "echo b >b.txt" }] });
  const run = await runAction(
    createCommentEvent(3, "/runner add c"),
    {},
    {
      script: [{ shell: "echo c >c.txt" }],
      // The job has checked out the branch before its first model request.
      async whileRunning(_child, model) {
        await waitUntil(() => model.requests.length > 0);
        createGitHubUser(hosted).commitFiles("runner/command-3", { "d.txt": "theirs\n" });
      },
    },
  );
  expect(run).toMatchObject({ code: 0 });
  expect(git(remote, "log", "--format=%s", "main..runner/command-3")).toBe("add c\nBy hand\nadd b");
});

async function runFromCli(task: object = TASK) {
  const hosted = await openPullRequest({ ".gitignore": "node_modules\n" });
  const { project } = hosted;
  git(project.repo, "checkout", "-q", "topic");
  writeFiles(project.repo, { "node_modules/installed": "" });
  await project.runBatch({ task, script });
  const publish = (...flags: string[]) =>
    project.runCli(["publish", project.out, "--pr", "7", ...flags], { env: getGitHubEnv(hosted) });
  return { ...hosted, publish };
}

test("`runner publish` verifies the combination with the installed packages, and never pushes it twice", async () => {
  const { push, publish, resolveRef } = await runFromCli({ ...TASK, checks: `${CHECKS} && ls node_modules/installed` });
  const userCommit = push({ "b.txt": "theirs\n" });
  expect(await publish("--dry-run")).toMatchObject({ code: 0, stderr: expect.stringContaining("would run again") });
  expect(resolveRef("topic")).toBe(userCommit);

  expect(await publish()).toMatchObject({ code: 0, stdout: expect.stringContaining("the checks ran again") });
  expect(resolveRef("topic~1")).toBe(userCommit);

  const revert = push({ "a.txt": createText("wrong", "last") });
  expect(await publish()).toMatchObject({ code: 0, stdout: expect.stringContaining("has these changes already") });
  expect(resolveRef("topic")).toBe(revert);
});

test.each([
  ["a conflict", { "a.txt": createText("other", "last") }, "a.txt has changes that conflict"],
  ["dependencies that nothing installs", { "package-lock.json": "{}" }, "change package-lock.json"],
])("`runner publish` refuses a push with %s", async (_name, changes, message) => {
  const { push, publish, resolveRef } = await runFromCli();
  const userCommit = push(changes);
  expect(await publish()).toMatchObject({ code: 4, stderr: expect.stringContaining(message) });
  expect(resolveRef("topic")).toBe(userCommit);
});

test("`runner publish` stops after three rounds if the branch keeps moving", async () => {
  const hosted = await runFromCli();
  const { push, resolveRef, project } = hosted;
  let userCommit = push({ "b.txt": "0" });
  let roundCount = 0;
  const run = await project.runCli(["publish", project.out, "--pr", "7"], {
    env: getGitHubEnv(hosted),
    // Each round prints this before its checks start.
    whileRunning: (child) =>
      void child.stderr!.on("data", (text) => {
        if (text.includes("so the patch is merged")) userCommit = push({ "b.txt": `${++roundCount}` });
      }),
  });
  expect(run).toMatchObject({ code: 4, stderr: expect.stringContaining("has moved since") });
  expect(roundCount).toBe(3);
  expect(resolveRef("topic")).toBe(userCommit);
});
