// `for_each` over GitHub, with `runner batch` and `runner publish`.

import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { HttpError } from "../support/github-routes.ts";
import { addSearchRoutes } from "../support/github-search.ts";
import { createGitHubUser, getGitHubEnv } from "../support/github-user.ts";
import type { ModelRequest, Script, Step } from "../support/model-server.ts";
import { commitFiles, type Files, git } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();

/** Replies with `step` to the first request of each task, and then ends it. */
const replyOnce =
  (step: Step): Script =>
  ({ outputs }: ModelRequest) =>
    outputs.length === 0 ? step : { outputText: "THE-ANSWER" };

async function createCampaign(task: object, files?: Files) {
  const site = await createHostedProject(files);
  const { github, project } = site;
  const env = getGitHubEnv(site);

  function addIssue(fields: object = {}) {
    const number = 1 + github.issues.length;
    github.issues.push({ repo: "acme/app", number, state: "open", title: `TITLE-${number}`, body: "", ...fields });
    return github.issues.at(-1);
  }

  function hostOtherRepository(name: string) {
    const directory = path.join(project.root, name);
    commitFiles(directory, { "a.txt": `${name}\n` });
    github.hostRepository(directory, name);
  }

  async function runBatch(script?: Script, { args = [] as string[], keys = {}, extraEnv = {} } = {}) {
    const options = { task: { audit: false, ...task, ...keys }, script, args, env: { ...env, ...extraEnv } };
    const run = await project.runBatch(options);
    const results: any[] = run.readSummary().tasks;
    return { ...run, results, reasons: results.map(({ reason }) => reason) };
  }

  const publishOutput = (...args: string[]) => project.runCli(["publish", project.out, ...args], { env });

  async function runNight(...args: Parameters<typeof runBatch>) {
    const run = await runBatch(...args);
    expect(await publishOutput()).toMatchObject({ code: 0, stderr: "" });
    return run;
  }
  const search = addSearchRoutes(github);
  return { ...site, search, addIssue, hostOtherRepository, runBatch, publishOutput, runNight };
}

const TRIAGE = { for_each: { issues: "" }, sandbox: "read-only", publish: { labels: ["bug"] } };
const ADD_LABEL = replyOnce({ call: "propose", args: { labels: ["bug"] } });
const EDIT_FILE = replyOnce({ shell: "echo fixed >a.txt" });

test("each issue receives only its own discussion, comment and labels", async () => {
  const { github, addIssue, addPost, runNight } = await createCampaign(TRIAGE);
  addIssue();
  addIssue();
  addPost(github.comments, "DISCUSSION-2", { number: 2 });
  const { requests } = await runNight(({ raw, outputs }) => {
    if (!raw.includes("TITLE-2")) return { outputText: "ANSWER-1" };
    return outputs.length === 0 ? { call: "propose", args: { labels: ["bug"] } } : { outputText: "ANSWER-2" };
  });

  for (const { raw } of requests) expect(raw.includes("DISCUSSION-2")).toBe(!raw.includes("TITLE-1"));
  expect(github.issues.map(({ labels }) => labels)).toEqual([undefined, ["bug"]]);
  const answers = github.comments.slice(1).map(({ number, body }) => `${number} ${body.match(/ANSWER-\d/g)}`);
  expect(answers.sort()).toEqual(["1 ANSWER-1", "2 ANSWER-2"]);
});

test("an issue is paid for again only after a person changes it", async () => {
  const { github, addIssue, addPost, runNight } = await createCampaign(TRIAGE);
  // A personal token's posts and labels have a person as their author.
  github.viewer = { login: "maintainer", type: "User" };
  const issues = Array.from({ length: 5 }, () => addIssue());
  await runNight(ADD_LABEL);

  for (const issue of issues) {
    const events = [{ id: 1, event: "labeled", label: { name: "bug" }, actor: github.viewer }];
    Object.assign(issue, { updated_at: "2020-01-01T00:00:00Z", events });
  }
  addPost(github.comments, "A bot's comment", { number: 1, user: { login: "stale[bot]" } });
  addPost(github.comments, "More details", { number: 2 });
  issues[2].title = "A new title";
  issues[3].events.push({ id: 2, event: "labeled", label: { name: "urgent" }, actor: { login: "other" } });
  expect(await runNight(ADD_LABEL)).toMatchObject({
    reasons: ["item_unchanged", "completed", "completed", "completed", "item_unchanged"],
  });
  expect(github.comments.filter(({ user }) => user === github.viewer)).toHaveLength(5);

  github.calls.length = 0;
  expect(await runNight(ADD_LABEL)).toMatchObject({ code: 0, requests: [] });
  expect(github.calls.map(({ route }) => route)).toEqual(["GET /search/issues"]);
});

test("without its record, an issue's comment shows that it is done", async () => {
  const { project, addIssue, runBatch, runNight } = await createCampaign(TRIAGE);
  const [issue] = [addIssue(), addIssue()];
  await runNight();
  fs.rmSync(path.join(project.home, ".local/state/runner/items"), { recursive: true });
  issue.body = "Edited";
  expect(await runBatch()).toMatchObject({ reasons: ["completed", "item_unchanged"] });
});

test("--retry and a changed task each run an unchanged issue again", async () => {
  const { addIssue, runBatch, runNight } = await createCampaign(TRIAGE);
  addIssue();
  await runNight();
  expect(await runBatch([], { args: ["--retry"] })).toMatchObject({ reasons: ["completed"] });
  expect(await runBatch([], { keys: { prompt: "Other work." } })).toMatchObject({ reasons: ["completed"] });
});

test("an outage, a dry run and a failed write leave an issue to the next run", async () => {
  const { github, addIssue, runBatch, publishOutput, runNight } = await createCampaign(TRIAGE);
  addIssue();
  expect(await runNight([{ status: 401 }])).toMatchObject({ reasons: ["provider_auth"] });
  expect(await runBatch()).toMatchObject({ reasons: ["completed"] });
  expect(await publishOutput("--dry-run")).toMatchObject({ stdout: expect.stringContaining("Comment on #1") });
  github.faults.push({ route: /POST .*comments/, error: new HttpError(403, "Forbidden") });
  expect(await publishOutput()).toMatchObject({ code: 4 });
  expect(github.comments).toEqual([]);
  expect(await runBatch()).toMatchObject({ reasons: ["completed"] });
});

test("an issue that its label takes out of the search keeps its comment if the first attempt fails", async () => {
  const site = await createCampaign({ ...TRIAGE, for_each: { issues: "-label:bug" } });
  const { github } = site;
  const issue = site.addIssue();
  await site.runBatch(ADD_LABEL);
  github.faults.push({ route: /POST .*comments/, error: new HttpError(403, "Forbidden") });
  expect(await site.publishOutput()).toMatchObject({ code: 4 });
  expect(await site.publishOutput()).toMatchObject({ code: 0, stderr: "" });
  expect(issue.labels).toEqual(["bug"]);
  expect(github.comments).toMatchObject([{ body: expect.stringMatching(/done=.*THE-ANSWER/s) }]);
});

test("an issue whose label could not be added is not marked as done", async () => {
  const { github, addIssue, runBatch, publishOutput } = await createCampaign(TRIAGE);
  addIssue();
  await runBatch(ADD_LABEL);
  github.faults.push({ route: /POST .*labels/, error: new HttpError(403, "Forbidden") });
  expect(await publishOutput()).toMatchObject({ code: 4 });
  expect(await runBatch()).toMatchObject({ reasons: ["completed"] });
});

test("max bounds each run, and unchanged items do not count", async () => {
  const { addIssue, runNight } = await createCampaign({ ...TRIAGE, for_each: { issues: "", max: 2 } });
  for (let index = 0; index < 3; index++) addIssue();
  expect(await runNight()).toMatchObject({ reasons: ["completed", "completed", "item_deferred"] });
  expect(await runNight()).toMatchObject({ reasons: ["item_unchanged", "item_unchanged", "completed"] });
});

test("--resume keeps a finished item, and runs one that --only left out", async () => {
  const { addIssue, runBatch } = await createCampaign(TRIAGE);
  addIssue();
  addIssue();
  await runBatch([], { args: ["--only", "job-1-*"] });
  const { requests, reasons } = await runBatch([], { args: ["--resume"] });
  expect(reasons).toEqual(["completed", "completed"]);
  expect(requests.filter(({ raw }) => raw.includes("TITLE-1"))).toEqual([]);
});

test("an issue keeps its pull request when its title changes", async () => {
  const task = { for_each: { issues: "" }, publish: { pull_request: { title: "Fix {{ item.title }}" } } };
  const { github, addIssue, showObject, runNight } = await createCampaign(task);
  const issue = addIssue();
  await runNight(EDIT_FILE);
  const [comment] = structuredClone(github.comments);
  expect(await runNight(EDIT_FILE)).toMatchObject({ requests: [], results: [{ patch_from: "earlier_patch" }] });
  expect(github.comments).toEqual([comment]);

  issue.title = "#5 for @everyone";
  await runNight(replyOnce({ shell: "echo again >a.txt" }));
  expect(github.pulls).toMatchObject([
    { head: expect.stringMatching(/^runner\/job-1-[0-9a-f]{8}$/), body: expect.stringContaining("Closes #1.") },
  ]);
  expect(github.pulls[0].title).not.toMatch(/#5|@everyone/);
  expect(showObject(`${github.pulls[0].head}:a.txt`)).toBe("again");
});

test("an unchanged issue's pull request still gets a follow-up", async () => {
  const site = await createCampaign({ for_each: { issues: "" }, publish: { pull_request: true } });
  const { github, addIssue, addPost, resolveRef, showObject, runNight } = site;
  addIssue();
  await runNight(EDIT_FILE);
  const [{ number, head }] = github.pulls;
  const review = { number, state: "CHANGES_REQUESTED", user: { login: "someone" }, commit_id: resolveRef(head) };
  addPost(github.reviews, "SAY-MORE", {
    ...review,
    author_association: "MEMBER",
    submitted_at: new Date().toISOString(),
  });
  const { requests } = await runNight(replyOnce({ shell: "echo more >>a.txt" }));
  expect(requests[0]!.raw).toContain("SAY-MORE");
  expect(showObject(`${head}:a.txt`)).toBe("fixed\nmore");
});

test("a pull request item is pushed to, and only a person's push changes it", async () => {
  const site = await createCampaign({ for_each: { pull_requests: "" }, publish: { push: true } });
  const { github, pushPullRequest, addPost, showObject, runNight } = site;
  pushPullRequest({ "b.txt": "from the head\n" });
  const thread = addPost(github.reviewComments, "Copy b.txt.");
  const calls = [
    { shell: "cp b.txt a.txt" },
    { call: "propose", args: { replies: [{ thread: thread.id, body: "COPIED" }] } },
  ];
  await runNight(replyOnce({ calls }));
  expect(showObject("topic:a.txt")).toBe("from the head");
  expect(github.reviewComments[1]).toMatchObject({
    in_reply_to_id: thread.id,
    body: expect.stringContaining("COPIED"),
  });

  expect(await runNight()).toMatchObject({ reasons: ["item_unchanged"] });
  createGitHubUser(site).commitFiles("topic", { "c.txt": "new\n" });
  expect(await runNight()).toMatchObject({ reasons: ["completed"] });
});

test("a pull request item is merged with a push that lands before it is published", async () => {
  const task = {
    for_each: { pull_requests: "" },
    checks: "grep -q fixed a.txt",
    mutations: 0,
    publish: { push: true },
  };
  const site = await createCampaign(task);
  site.pushPullRequest({ "b.txt": "from the head\n" });
  await site.runBatch(EDIT_FILE);
  const userCommit = createGitHubUser(site).commitFiles("topic", { "c.txt": "new\n" });
  expect(await site.publishOutput()).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("the checks ran again"),
  });
  expect(site.resolveRef("topic~1")).toBe(userCommit);
  expect(site.showObject("topic:a.txt")).toBe("fixed");
  // The agent has not seen that push.
  expect(await site.runBatch()).toMatchObject({ reasons: ["completed"] });
});

test("a fork's pull request is reviewed with the instructions of its base", async () => {
  const task = { for_each: { pull_requests: "" }, review: true };
  const { github, pushPullRequest, runNight } = await createCampaign(task, {
    "a.txt": "one\n",
    "AGENTS.md": "BASE-RULES",
  });
  pushPullRequest({ "a.txt": "two\n", "AGENTS.override.md": "FORK-RULES" }, { fork: true });
  const findings = [
    { path: "a.txt", line: 1, end_line: null, severity: "low", title: "T", body: "B", suggestion: null },
  ];
  const { requests } = await runNight([{ outputText: JSON.stringify({ summary: "S", findings }) }]);
  expect(requests[0]!.raw).toContain("BASE-RULES");
  expect(requests[0]!.raw).not.toMatch(/(?<!\+)FORK-RULES/);
  expect(github.reviewComments).toMatchObject([{ number: 7, path: "a.txt", line: 1 }]);
});

test("a fork cannot have another repository fetched as its submodule", async () => {
  const site = await createCampaign({
    for_each: { pull_requests: "" },
    prompt: undefined,
    transform: "ls lib >files.txt",
  });
  const { github, project, remote, hostOtherRepository, pushPullRequest, runBatch } = site;
  hostOtherRepository("acme/private");
  pushPullRequest(
    { ".gitmodules": `[submodule "lib"]\npath = lib\nurl = ${github.serverUrl}/acme/private.git\n` },
    { fork: true },
  );
  git(project.repo, "checkout", "-q", "topic");
  git(
    project.repo,
    "update-index",
    "--add",
    "--cacheinfo",
    `160000,${git(github.getBarePath("acme/private"), "rev-parse", "HEAD")},lib`,
  );
  git(project.repo, "commit", "-qm", "Add a submodule");
  git(remote, "fetch", "-q", project.repo, "topic:refs/pull/7/head");
  const { results, readPatch } = await runBatch();
  expect(readPatch(results[0].id)).toContain("files.txt");
  expect(readPatch(results[0].id)).not.toContain("a.txt");
});

test("a task with a secret skips a fork's pull request", async () => {
  const task = { for_each: { pull_requests: "" }, setup: { run: "true", env: ["NPM_TOKEN"] } };
  const { github, pushPullRequest, runNight } = await createCampaign(task);
  pushPullRequest({ "a.txt": "two\n" }, { fork: true });
  const run = await runNight([], { extraEnv: { NPM_TOKEN: "a-made-up-secret-value" } });
  expect(run).toMatchObject({ code: 0, reasons: ["fork_refused"], requests: [] });
  expect(github.comments).toEqual([]);
});

test("verify checks the head of each pull request", async () => {
  const task = { for_each: { pull_requests: "" }, prompt: undefined, verify: true, checks: "grep one a.txt" };
  const { github, pushPullRequest, runNight } = await createCampaign(task);
  pushPullRequest({ "a.txt": "two\n" });
  expect(await runNight()).toMatchObject({ code: 1, reasons: ["checks_failed"] });
  expect(github.comments).toMatchObject([{ number: 7, body: expect.stringContaining("The checks fail") }]);
});

test("an alert's pull request is closed only while current lists omit the alert", async () => {
  const task = { for_each: { alerts: "code_scanning" }, publish: { pull_request: true } };
  const { github, search, runNight, runBatch, publishOutput } = await createCampaign(task);
  github.scopes.push("security-events");
  const alert = search.addCodeScanningAlert("a.txt");
  expect((await runNight(EDIT_FILE)).requests[0]!.raw).toMatch(/untrusted_alert.*js\/zipslip.*a\.txt:1/);
  alert.state = "fixed";
  await runNight();
  await runBatch();
  alert.state = "open";
  await publishOutput();
  expect(github.pulls).toMatchObject([{ state: "open" }]);
  alert.state = "fixed";
  await runNight();
  await runNight();
  expect(github.pulls).toMatchObject([{ state: "closed" }]);
  alert.state = "open";
  await runNight(EDIT_FILE);
  expect(github.pulls).toMatchObject([{ state: "open" }]);
});

test("a search that times out closes no pull request", async () => {
  const task = { for_each: { repositories: "org:acme" }, publish: { pull_request: true } };
  const { github, search, hostOtherRepository, runNight } = await createCampaign(task);
  hostOtherRepository("acme/lib");
  search.repositories.unshift({ name: "acme/lib" });
  await runNight(EDIT_FILE);
  search.timeoutAfter = 1;
  await runNight();
  expect(await runNight()).toMatchObject({ requests: [], stderr: expect.stringContaining("only a part of the list") });
  expect(github.pulls).toMatchObject([{ state: "open" }, { state: "open" }]);
});

const createMigration = async () => {
  const task = { for_each: { repositories: "org:acme" }, publish: { pull_request: { max_open: 1 } } };
  const site = await createCampaign(task);
  site.hostOtherRepository("acme/lib");
  site.search.repositories.unshift({ name: "acme/lib" });
  return site;
};

test("max_open counts across repositories before a task starts", async () => {
  const { github, runNight } = await createMigration();
  for (const requestCount of [2, 0]) {
    const { reasons, requests } = await runNight(EDIT_FILE);
    expect(reasons.filter((reason) => reason === "too_many_pull_requests")).toHaveLength(1);
    expect(requests).toHaveLength(requestCount);
  }
  expect(github.pulls).toHaveLength(1);
});

test("the publisher counts max_open across repositories, also those of items with no output", async () => {
  const { github, project, runBatch, publishOutput } = await createMigration();
  // The batch cannot read the first repository's pull requests, so its item takes no slot.
  github.faults.push({ route: /GET .*pulls$/, error: new HttpError(403, "Forbidden") });
  const { results, reasons } = await runBatch(EDIT_FILE);
  expect(reasons).toEqual(["completed", "completed"]);
  const expected = { code: 0, stdout: expect.stringContaining("reached its `max_open`") };
  expect(await publishOutput()).toMatchObject(expected);
  const { id } = results.find((result) => github.pulls[0].head.endsWith(result.id));
  fs.rmSync(path.join(project.out, id), { recursive: true });
  expect(await publishOutput()).toMatchObject(expected);
  expect(github.pulls).toHaveLength(1);
});

test("an issue in another repository is fixed and closed there", async () => {
  const task = { for_each: { issues: "org:acme" }, publish: { pull_request: true } };
  const { github, addIssue, hostOtherRepository, runNight } = await createCampaign(task);
  hostOtherRepository("acme/lib");
  addIssue({ repo: "acme/lib" });
  await runNight(replyOnce({ shell: "echo fixed >>a.txt" }));
  expect(github.pulls).toMatchObject([{ repo: "acme/lib", body: expect.stringContaining("Closes #1.") }]);
  expect(git(github.getBarePath("acme/lib"), "show", `${github.pulls[0].head}:a.txt`)).toBe("acme/lib\nfixed");
});

test("a command's item chooses a repository only on an allowed host", async () => {
  const task = { repo: "{{ item }}", publish: { pull_request: true } };
  const { github, hostOtherRepository, runNight } = await createCampaign(task);
  hostOtherRepository("acme/lib");
  // The fake serves this host name too, so only the runner can refuse it.
  const otherHostUrl = `http://127.0.0.1:${github.port}/acme/lib.git`;
  const keys = { for_each: `echo ${github.serverUrl}/acme/lib.git; echo ${otherHostUrl}` };
  expect(await runNight(EDIT_FILE, { keys })).toMatchObject({
    results: [{ status: "passed" }, { detail: expect.stringContaining("policy.network") }],
  });
  expect(github.pulls).toMatchObject([{ repo: "acme/lib" }]);
});

test("the publisher does not write to an item that the search does not list", async () => {
  const { github, project, addIssue, runBatch, publishOutput } = await createCampaign(TRIAGE);
  addIssue();
  addIssue({ state: "closed" });
  const { results } = await runBatch(ADD_LABEL);
  const transcript = path.join(project.out, results[0].id, "transcript.jsonl");
  fs.writeFileSync(transcript, fs.readFileSync(transcript, "utf8").replace('\\"number\\":1', '\\"number\\":2'));
  expect(await publishOutput()).toMatchObject({ stderr: expect.stringContaining("does not list this item") });
  expect(github.calls.filter(({ route }) => route.startsWith("POST /repos"))).toEqual([]);
});
