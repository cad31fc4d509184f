import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { HttpError } from "../support/github-routes.ts";
import { git, readText, writeFiles } from "../support/project.ts";
import { createPayload, useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const scriptCommand = (command: string) => ({ script: [{ shell: command }, { outputText: "Done." }] });
const createJobFiles = (keys: object) => ({ "a.txt": "one\n", "job.yaml": { prompt: "Work.", ...keys } });
const tasks = { tasks: "job.yaml" };

test("runs the checks and pushes one commit on the pull request's head, not on the test merge commit", async () => {
  const { remote, resolveRef, pushBranch, pushPullRequest, runAction } = await createHostedProject(
    createJobFiles({ checks: "test ! -f later.txt", publish: { push: true } }),
  );
  const head = pushBranch("topic", { "a.txt": "two\n" });
  pushBranch("main", { "later.txt": "later\n" });
  const event = pushPullRequest({});
  const run = await runAction(event, tasks, scriptCommand("echo three >a.txt"));
  expect(run.code).toBe(0);
  expect(resolveRef("topic~2")).toBe(head);
  expect(git(remote, "diff", "--name-only", "topic~1", "topic")).toBe("a.txt");
  expect(git(run.workspace, "status", "--porcelain")).toBe("");
  expect(git(run.workspace, "rev-parse", "HEAD")).toBe(resolveRef(event.ref));

  const userCommit = pushBranch("topic", { "b.txt": "theirs\n" });
  const late = await runAction(event, tasks, scriptCommand("echo four >a.txt"));
  expect(late.code).toBe(4);
  expect(resolveRef("topic")).toBe(userCommit);
  expect(late.summary).toMatch(/^### ❌ job: could not be published.*left alone/s);
});

test("commands on an issue share a thread and a pull request, and other comments are skipped", async () => {
  const { github, showObject, createCommentEvent, runAction } = await createHostedProject();
  const inputs = { "upload-artifact": "true" };
  const first = await runAction(
    createCommentEvent(3, "/runner add b <!-- UNSEEN -->"),
    inputs,
    scriptCommand("echo b >b.txt"),
  );
  expect(first.requestBodies).toMatch(/It is broken.*add b/);
  expect(first.requestBodies).not.toContain("UNSEEN");
  github.artifacts.push({ ...github.artifacts[0]!, id: 2, fork: true, zip: Buffer.from("not ours") });
  const [second, chat] = await Promise.all([
    runAction(createCommentEvent(3, "/runner now c"), inputs, scriptCommand("cp b.txt c.txt")),
    runAction(createCommentEvent(3, "Thanks!"), inputs),
  ]);

  expect(JSON.stringify(second.requests[0]!.body)).toMatch(/add b.*echo b.*now c/);
  expect(github.pulls).toMatchObject([{ head: "runner/command-3", base: "main" }]);
  expect(second.outputs["pull-request-url"]).toMatch(/pull\/100$/);
  expect(showObject("runner/command-3:c.txt")).toBe("b");
  expect(chat).toMatchObject({ outputs: { status: "skipped" }, requests: [] });
  expect(github.comments).toHaveLength(2);
});

test("without an artifact, a follow-up command extends the open pull request and never overwrites it", async () => {
  const { github, remote, resolveRef, createCommentEvent, runAction } = await createHostedProject();
  const change = { title: "Add b", body: "FIRST-BODY" };
  await runAction(
    createCommentEvent(3, "/runner add b"),
    {},
    { script: [{ calls: [{ shell: "echo b >b.txt" }, { call: "propose", args: { change } }] }] },
  );
  github.pulls[0].body += "\nBY-A-PERSON";
  const second = await runAction(createCommentEvent(3, "/runner now c"), {}, scriptCommand("cp b.txt c.txt"));
  expect(second.code).toBe(0);
  expect(github.pulls).toHaveLength(1);
  expect(github.pulls[0]).toMatchObject({
    title: "Add b",
    body: expect.stringMatching(/FIRST-BODY\n\nCloses #3\..*BY-A-PERSON.*⚠️ This change is not verified/s),
  });
  expect(git(remote, "log", "--format=%s", "main..runner/command-3")).toBe("now c\nAdd b");
  expect(git(remote, "diff", "--name-only", "main", "runner/command-3")).toBe("b.txt\nc.txt");

  const tip = resolveRef("runner/command-3");
  const fromMain = await runAction(
    createCommentEvent(3, "/runner now d"),
    { apply: "true" },
    scriptCommand("echo d >d.txt"),
  );
  expect(fromMain.code).toBe(4);
  expect(resolveRef("runner/command-3")).toBe(tip);
  expect(fromMain.summary).toContain("left alone");

  github.pulls[0].state = "closed";
  await runAction(createCommentEvent(3, "/runner only e"), {}, scriptCommand("echo e >e.txt"));
  expect(git(remote, "diff", "--name-only", "main", "runner/command-3")).toBe("e.txt");
});

test("publishes a review, a push and a pull request when every optional API call fails", async () => {
  const { github, showObject, pushPullRequest, createScheduleEvent, runAction } = await createHostedProject(
    createJobFiles({ publish: { push: true, pull_request: true } }),
  );
  const event = pushPullRequest({ "a.txt": "two\n" });
  for (const route of Object.keys(github.routes).filter((candidate) =>
    /^GET(?!.*permission)|graphql/.test(candidate),
  )) {
    github.routes[route] = () => {
      throw new HttpError(404, "Not Found");
    };
  }
  const findings = [
    { path: "a.txt", line: 1, end_line: null, severity: "low", title: "KEPT", body: "", suggestion: null },
  ];
  const runs = [
    await runAction(event, { review: "true" }, { script: [{ outputText: JSON.stringify({ summary: "", findings }) }] }),
    await runAction(event, tasks, scriptCommand("echo three >a.txt")),
    await runAction(createScheduleEvent(), tasks, scriptCommand("echo four >a.txt")),
  ];
  expect(runs.map((run) => run.code)).toEqual([0, 0, 0]);
  expect(github.reviews[0].body).toContain("KEPT");
  expect(showObject("topic:a.txt")).toBe("three");
  expect(github.pulls.at(-1).head).toBe("runner/job");
  expect(github.comments).toHaveLength(2);
});

test("a command on a fork's pull request fails on a read-only token and names the permission", async () => {
  const { github, pushPullRequest, createCommentEvent, runAction } = await createHostedProject();
  pushPullRequest({ "a.txt": "two\n" }, { fork: true });
  github.scopes = [];
  const run = await runAction(createCommentEvent(7, "/runner look"), {});
  expect(run.code).toBe(4);
  expect(run.log).toContain("`pull-requests: write`");
});

test("a follow-up on a pull request resumes from the commit that the previous command pushed", async () => {
  const { remote, pushPullRequest, createCommentEvent, runAction } = await createHostedProject();
  pushPullRequest({ "a.txt": "two\n" });
  const inputs = { "upload-artifact": "true" };
  await runAction(createCommentEvent(7, "/runner add b"), inputs, scriptCommand("cp a.txt b.txt"));
  const second = await runAction(createCommentEvent(7, "/runner now c"), inputs, {
    ...scriptCommand("cp b.txt c.txt"),
    checkout: "topic",
  });
  expect(second.requestBodies).toMatch(/add b.*now c/);
  expect(git(remote, "log", "--format=", "--name-only", "main..topic").split("\n")).toEqual([
    "c.txt",
    "b.txt",
    "a.txt",
  ]);
});

test("opens a pull request against the branch of a failed CI run", async () => {
  const { github, pushBranch, runAction } = await createHostedProject(
    createJobFiles({ publish: { pull_request: true } }),
  );
  pushBranch("release", { "job.yaml": { prompt: "NOT-TRUSTED" } });
  const workflow_run = { head_branch: "release", head_repository: { id: 1 }, pull_requests: [] };
  const event = {
    name: "workflow_run",
    payload: createPayload("workflow_run", "completed", { workflow_run }),
    ref: "refs/heads/main",
  };
  const run = await runAction(event, tasks, { ...scriptCommand("echo two >a.txt"), checkout: "release" });
  expect(run.requestBodies).not.toContain("NOT-TRUSTED");
  expect(github.pulls).toMatchObject([{ head: "runner/job-release", base: "release" }]);
});

test("rejects a task that passes a secret to fork code", async () => {
  const { pushPullRequest, createCommentEvent, runAction } = await createHostedProject(
    createJobFiles({ setup: { run: "true", env: "NPM_TOKEN" } }),
  );
  pushPullRequest({ "a.txt": "two\n" }, { fork: true });
  const run = await runAction(createCommentEvent(7, "/runner"), tasks, { env: { NPM_TOKEN: "made-up-0123456789" } });
  expect(run).toMatchObject({ code: 2, requests: [] });
  expect(run.log).toContain("NPM_TOKEN to a fork's code");
});

test("read-only shards run, and one job without a checkout or a key publishes them", async () => {
  const { github, createScheduleEvent, runAction } = await createHostedProject(
    createJobFiles({ matrix: { n: ["a", "b"] }, publish: { pull_request: true } }),
  );
  github.scopes = [];
  const runShard = (shard: string) =>
    runAction(
      createScheduleEvent(),
      { ...tasks, mode: "run", shard, "upload-artifact": "true" },
      { ...scriptCommand("echo two >a.txt"), run: 1 },
    );
  expect((await Promise.all([runShard("1/2"), runShard("2/2")])).map((run) => run.code)).toEqual([0, 0]);
  github.scopes = ["contents", "pull-requests"];
  const publish = await runAction(
    createScheduleEvent(),
    { ...tasks, mode: "publish", "openai-api-key": "" },
    { run: 1, checkout: false },
  );
  expect(publish).toMatchObject({ code: 0, requests: [] });
  expect(github.pulls.map((pull) => pull.head)).toEqual(["runner/job-a", "runner/job-b"]);
});

test("the publish job rejects forged output", async () => {
  const { github, pushBranch, createScheduleEvent, runAction } = await createHostedProject(
    createJobFiles({ changes: { deny: ["job.yaml"] }, publish: { pull_request: true } }),
  );
  const firstRun = await runAction(createScheduleEvent(), { ...tasks, mode: "run" }, scriptCommand("echo two >a.txt"));
  const result = JSON.parse(fs.readFileSync(`${firstRun.outputs["out-dir"]}/job/result.json`, "utf8"));
  const publish = (name: string, forge: (directory: string) => void) => {
    const out = `${firstRun.workspace}/${name}`;
    fs.cpSync(firstRun.outputs["out-dir"], out, { recursive: true });
    forge(`${out}/job`);
    return runAction(createScheduleEvent(), { ...tasks, mode: "publish", out }, { checkout: false });
  };
  const head = pushBranch("elsewhere", { "job.yaml": "forged" });
  const deletion = "diff --git a/job.yaml b/moved\nrename from job.yaml\nrename to moved\n";
  const runs = await Promise.all([
    publish("rules", (directory) => writeFiles(directory, { "changes.patch": deletion })),
    publish("start", (directory) =>
      writeFiles(directory, { "result.json": { ...result, start: { ...result.start, head } } }),
    ),
    publish("link", (directory) => {
      fs.renameSync(`${directory}/changes.patch`, `${directory}/other`);
      fs.symlinkSync("other", `${directory}/changes.patch`);
    }),
  ]);
  expect(runs.map((run) => [run.code, /changes\.deny|not on the branch|regular file/.exec(run.log)?.[0]])).toEqual([
    [4, "changes.deny"],
    [4, "not on the branch"],
    [4, "regular file"],
  ]);
  expect(github.pulls).toEqual([]);
});

test("a command to resolve conflicts pushes a merge, applying change rules only to the resolution", async () => {
  const config = { defaults: { changes: { deny: ["locked.txt"] } } };
  const { resolveRef, pushBranch, pushPullRequest, createCommentEvent, runAction } = await createHostedProject({
    "a.txt": "one\n",
    "runner.yaml": config,
  });
  pushPullRequest({ "a.txt": "ours\n", "logo.bin": "\0ours" });
  const parents = [
    resolveRef("topic"),
    pushBranch("main", { "a.txt": "theirs\n", "locked.txt": "new\n", "logo.bin": "\0theirs" }),
  ];
  const event = createCommentEvent(7, "/runner resolve the conflicts");
  const idle = await runAction(event, { mode: "run" });
  expect(idle).toMatchObject({ code: 1, summary: expect.stringContaining("merge conflict") });

  const out = idle.outputs["out-dir"];
  writeFiles(out, {
    "command/result.json": { ...JSON.parse(readText(out, "command/result.json")), status: "passed", exit_code: 0 },
  });
  const forged = await runAction(event, { mode: "publish", out }, { checkout: false });
  expect([forged.code, resolveRef("topic"), forged.log]).toEqual([
    4,
    parents[0],
    expect.stringContaining("markers are left"),
  ]);

  const run = await runAction(event, {}, scriptCommand("echo both >a.txt"));
  expect(run.code).toBe(0);
  expect([resolveRef("topic^1"), resolveRef("topic^2")]).toEqual(parents);
  expect([run.requestBodies, run.summary]).toEqual([
    expect.stringMatching(/have no markers.*logo\.bin/),
    expect.stringMatching(/one side that git chose.*logo/),
  ]);
});

/** Creates a pull request whose manifest conflicts with its base, and returns the command to resolve that. */
async function createManifestConflict(defaults: object) {
  const project = await createHostedProject({
    ".gitignore": "installed\n",
    "manifest.sh": "echo one\n",
    "runner.yaml": { defaults, policy: { sandbox: "danger-full-access" } },
  });
  project.pushPullRequest({ "manifest.sh": "echo ours\n" });
  project.pushBranch("main", { "manifest.sh": "echo theirs\n", "added.txt": "new\n" });
  return { ...project, event: project.createCommentEvent(7, "/runner resolve the conflicts") };
}

test.each(["workspace-write", "danger-full-access"])(
  "in %s mode, a setup that fails on conflict markers runs on the head, and again on the resolved merge",
  async (sandbox) => {
    const { event, runAction, showObject } = await createManifestConflict({
      setup: { run: "sh manifest.sh >installed", inputs: "unrelated.txt" },
      checks: "grep -qx both installed",
    });
    const resolution =
      "grep -qx ours installed && grep -q '^<<<' manifest.sh && test -f added.txt && echo 'echo both' >manifest.sh";
    const run = await runAction(event, { sandbox }, scriptCommand(resolution));
    expect(run.outputs).toMatchObject({ status: "passed", "exit-code": "0" });
    expect(showObject("topic:manifest.sh")).toBe("echo both");
    expect(showObject("topic:added.txt")).toBe("new");
  },
);

test("a merge calls no model if setup also fails on the head", async () => {
  const { event, runAction } = await createManifestConflict({ setup: "sh manifest.sh && false" });
  expect(await runAction(event, {})).toMatchObject({ code: 4, requests: [] });
});
