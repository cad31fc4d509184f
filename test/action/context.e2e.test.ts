// The event context that the agent receives, and the replies to commands.
import { execFileSync } from "node:child_process";
import { expect, test } from "@jest/globals";
import { addFailedRun } from "../support/ci-runs.ts";
import { BOT, TOKEN } from "../support/github-server.ts";
import { git, writeFiles } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const FUTURE_TIMESTAMP = "2040-01-01T00:00:00Z";

test("a command receives the discussion as of the trigger time, the git history and read-only context files", async () => {
  const { github, addPost, pushBranch, pushPullRequest, createCommentEvent, runAction } = await createHostedProject();
  pushPullRequest({ "a.txt": "two\n" });
  pushBranch("main", { "b.txt": "ON-MAIN\n" });
  addPost(github.comments, "OF-A-BOT", { user: BOT });
  addPost(github.comments, "EARLIER", { author_association: "MEMBER" });
  addPost(github.comments, "NOT-edited", { updated_at: FUTURE_TIMESTAMP });
  addPost(github.comments, "NOT-hidden", { isMinimized: true });
  addPost(github.reviews, "REVIEWED");
  addPost(github.reviews, "NOT-edited", { lastEditedAt: FUTURE_TIMESTAMP });
  const thread = addPost(github.reviewComments, "OPEN-THREAD");
  addPost(github.reviewComments, "REPLIED", { in_reply_to_id: thread.id });
  addPost(github.reviewComments, "NOT-late", { in_reply_to_id: thread.id, updated_at: FUTURE_TIMESTAMP });
  addPost(github.reviewComments, "NOT-hidden", { in_reply_to_id: thread.id, isMinimized: true });
  addPost(github.reviewComments, "NOT-resolved", { resolvedBy: "someone" });
  const shell = "git diff origin/main...HEAD; cd /run/runner/context; cat *.md steps/*; echo x >>threads.md";
  const temp = { "runner-context/notes.txt": `FROM-A-STEP ${TOKEN}` };
  const script = [{ shell: `${shell}; rev steps/*` }];
  const run = await runAction(createCommentEvent(7, "/runner address the review comments"), {}, { script, temp });

  const [prompt, output] = [JSON.stringify(run.requests[0]!.body), JSON.stringify(run.requests[1]!.body.input.at(-1))];
  expect(prompt).toMatch(
    /address the review.*It is broken.*member of the project\) wrote.*EARLIER.*REVIEWED.*OPEN-THREAD.*REPLIED/,
  );
  expect(prompt).not.toContain("OF-A-BOT");
  expect(output).toMatch(/\+two.*OF-A-BOT.*OPEN-THREAD.*FROM-A-STEP.*Read-only file system/);
  expect(run.requestBodies).not.toMatch(new RegExp(`NOT-|ON-MAIN|${[...TOKEN].reverse().join("")}`));
  expect(run).toMatchObject({ code: 0, outputs: { changed: "false" } });
});

test("replies with a command's error to users but not bots, and ignores the runner's comments", async () => {
  const { github, createCommentEvent, runAction } = await createHostedProject();
  const runs = await Promise.all([
    runAction(createCommentEvent(3, "/runner go", "reader"), {}),
    runAction(createCommentEvent(4, "/runner go"), { tasks: "gone.yaml" }),
    runAction(createCommentEvent(5, "/runner go", "helper[bot]"), {}, { env: { GITHUB_ACTOR: "helper[bot]" } }),
    runAction(createCommentEvent(6, "<!-- runner:abc -->\nSay /runner to go on"), {}),
  ]);
  expect(runs).toMatchObject([2, 2, 2, 0].map((code) => ({ code, requests: [] })));
  const replies = Object.fromEntries(github.comments.map(({ number, body }) => [number, body]));
  expect(replies).toEqual({
    3: expect.stringContaining("reader has no write access"),
    4: expect.stringContaining("gone.yaml"),
  });
});

test("a command in a discussion is answered under the comment that it replied to", async () => {
  const { github, createEvent, runAction } = await createHostedProject();
  github.discussionComments.push({ nodeId: "DC_2", replyTo: "DC_1" });
  const comment = { node_id: "DC_2", body: "/runner how?", user: { login: "someone" } };
  const discussion = { node_id: "D_1", number: 4, body: "ASKED" };
  const run = await runAction(
    createEvent("discussion_comment", "created", { comment, discussion }),
    {},
    { script: [{ outputText: "SO" }] },
  );
  expect(run).toMatchObject({ code: 0, requestBodies: expect.stringContaining("ASKED") });
  expect(github.reactions).toEqual(["DC_2"]);
  expect(github.discussionComments[1]).toEqual({ id: "D_1", replyTo: "DC_1", body: expect.stringContaining("SO") });
});

test("the CLI reads CI logs and the issue tracker, and makes no model request if that fails", async () => {
  const hostedProject = await createHostedProject();
  const { github, project } = hostedProject;
  addFailedRun(hostedProject, "main", ["FAIL THE-TEST"]);
  github.runs.push({ ...github.runs[0], id: 8, jobs: [{ id: 80, name: "SUPERSEDED", conclusion: "failure" }] });
  github.pulls.push({ repo: "acme/app", number: 2, title: "A crash", state: "closed", head: "x" });
  const env = { GITHUB_TOKEN: TOKEN, GITHUB_API_URL: github.apiUrl, GITHUB_SERVER_URL: github.serverUrl };
  const task = { prompt: "Look.", context: ["ci", "tracker"] };
  const run = await project.runBatch({ task, env, script: [{ call: "search_tracker", args: { query: "crash" } }] });
  const sent = JSON.stringify(run.requests[1]!.body);
  expect(sent).toMatch(/THE-TEST.*#2 \(closed pull request/);
  expect(sent).not.toContain("SUPERSEDED");

  github.scopes = [];
  const refused = await project.runBatch({ tasks: { logs: task, merge: { prompt: "Merge.", merge: "base" } }, env });
  expect(refused).toMatchObject({ code: 4, requests: [] });
  expect(refused.readResult("logs").detail).toContain("`actions: read`");
  expect(refused.readResult("merge").detail).toContain("only in the Action");
});

test("a read-only task gets no repair round, and a skipped task only updates an existing comment", async () => {
  const { github, pushPullRequest, runAction } = await createHostedProject({
    "skip.yaml": { prompt: "Fix.", checks: "test -f ok", run_if: "checks_fail", sandbox: "read-only" },
  });
  const inputs = { tasks: "skip.yaml" };
  const failed = await runAction(pushPullRequest({ "a.txt": "two\n" }), inputs, { script: [{ outputText: "FOUND" }] });
  expect(failed.code).toBe(1);
  expect(failed.requests).toHaveLength(1);
  expect(github.comments[0].body).toMatch(/The checks fail.*FOUND/s);
  const event = pushPullRequest({ ok: "" });
  await Promise.all([runAction(event, inputs), runAction(event, { ...inputs, "comment-key": "other" })]);
  expect(github.comments).toMatchObject([{ body: expect.stringContaining("There was nothing to do") }]);
});

test("reviews a merge queue run against its base, for any actor, in a checkout owned by another user", async () => {
  const { pushBranch, resolveRef, runAction, project } = await createHostedProject();
  const base_sha = resolveRef("main");
  pushBranch("queued", { "a.txt": "QUEUED\n" });
  const payload = { merge_group: { base_ref: "refs/heads/main", base_sha }, repository: { default_branch: "main" } };
  // GIT_TEST_ASSUME_DIFFERENT_OWNER makes git treat every repository as owned by another user.
  const realGit = execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim();
  const wrapper = `#!/bin/sh\n[ -d /run/runner ] || case $PWD in */app) export GIT_TEST_ASSUME_DIFFERENT_OWNER=1;; esac\nexec ${realGit} "$@"\n`;
  writeFiles(project.root, { "bin/git.sh": wrapper });
  execFileSync("mv", [`${project.root}/bin/git.sh`, `${project.root}/bin/git`]);
  const env = { GITHUB_ACTOR: "github-merge-queue[bot]", PATH: `${project.root}/bin:${process.env.PATH}` };
  const script = [{ outputText: JSON.stringify({ summary: "", findings: [] }) }];
  const run = await runAction(
    { name: "merge_group", payload, ref: "refs/heads/queued" },
    { review: "true" },
    { env, script },
  );
  expect(run).toMatchObject({
    code: 0,
    log: expect.not.stringContaining("::warning"),
    requestBodies: expect.stringContaining("+QUEUED"),
  });
  expect(git(run.workspace, "status", "--porcelain")).toBe("");
});
