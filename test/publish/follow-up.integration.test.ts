// Follow-ups on a task's own pull request. decide-follow-up.test.ts has the rules, and nights.integration.test.ts the
// invariants.
import { expect, test } from "@jest/globals";
import { createCampaign } from "../support/campaign.ts";
import { HttpError } from "../support/github-routes.ts";
import { addSearchRoutes } from "../support/github-search.ts";
import { BOT } from "../support/github-server.ts";
import type { Script, Step } from "../support/model-server.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHosted = useHostedRepositories();
const BRANCH = "runner/job";
const TASK = { prompt: "Fix it.", checks: "grep two a.txt", audit: false, mutations: 0, repair_rounds: 0 };
const runCommand = (shell: string, ...steps: Step[]): Step[] => [{ shell }, ...steps, { outputText: "ANSWER" }];
const propose = (input: object): Step => ({ call: "propose", args: input });
const FIRST_RUN = runCommand("echo two > a.txt", propose({ change: { title: "Count to two", body: "Why." } }));

async function openPull(task: object = {}, script: Script = FIRST_RUN) {
  const site = await createHosted();
  const campaign = createCampaign(site, { task: { ...TASK, publish: { pull_request: true }, ...task } });
  await campaign.runNight(script);
  const listComments = () => site.github.comments.map(({ body }) => body);
  return { ...site, ...campaign, pull: site.github.pulls[0], listComments };
}

test("fixes failed CI from the pull request's patch, and keeps its text", async () => {
  const site = await openPull({ run_if: "checks_fail" });
  site.reportCi(BRANCH, { log: "error: LOG-LINE" });
  const run = await site.runBatch(runCommand("cat a.txt /run/runner/context/pull-request/ci/*; echo fix > b.txt"));
  expect(run.requests[0]!.raw).toMatch(/untrusted_log_[^<]*LOG-LINE/);
  expect(run.requests[1]!.outputs[0]).toMatch(/two\n.*LOG-LINE/s);
  expect(run.readResult()).toMatchObject({
    verified: true,
    proof: "fail_to_pass",
    pull_feedback: { reason: "ci_failed" },
  });

  const preview = await site.publishOutput({ isDryRun: true });
  expect(preview.stdout).toMatch(/update pull request.*report the follow-up.*ANSWER/s);
  expect(site.listComments()).toEqual([]);

  // Publishing is idempotent.
  for (const _ of [1, 2]) expect(await site.publishOutput()).toMatchObject({ code: 0, stderr: "" });
  expect(site.listComments()).toEqual([expect.stringMatching(/outcome=pushed.*Updated this pull request.*ANSWER/s)]);
  expect(site.showObject(BRANCH)).toMatch(/Count to two.*\+two.*\+fix/s);
  expect(site.pull).toMatchObject({ title: "Count to two", body: expect.stringContaining("Why.") });
  expect(await site.runNight()).toMatchObject({ code: 0, requests: [] });
});

test("a follow-up for a short CI log mentions neither reviewers nor the context directory", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  const { raw } = (await site.runBatch(runCommand("echo fix > b.txt"))).requests[0]!;
  expect(raw).toContain("Fix the causes of its CI failures");
  expect(raw).not.toMatch(/reviewers requested|runner\/context/);
});

test("a follow-up for a long CI log names the directory that has it", async () => {
  const site = await openPull();
  site.reportCi(BRANCH, { log: "A line.\n".repeat(500) });
  const { raw } = (await site.runBatch(runCommand("echo fix > b.txt"))).requests[0]!;
  expect(raw).toContain("/run/runner/context/pull-request/ci");
});

test.each([
  ["are not sought again on the same base", true, false, { untried_hunks: 2 }],
  ["are sought again on a new base", true, true, { undetected: [{ path: "src/b.sh" }] }],
  ["are sought again for auto-merge", { auto_merge: "verified" }, false, { undetected: [{ path: "src/b.sh" }] }],
])("the undetected changes of a reused patch %s", async (_title, pull_request, movesBase, evidence) => {
  const task = { checks: "bash src/a.sh | grep two", mutations: 6, publish: { pull_request } };
  const site = await openPull(task, runCommand("mkdir src; echo 'echo two' > src/a.sh; echo 'echo 2' > src/b.sh"));
  if (movesBase) site.commitFiles("main", { "c.txt": "new\n" });
  const run = await site.runBatch([]);
  expect(run.readResult()).toMatchObject({ patch_from: "earlier_patch", verified: true, evidence });
});

test("publishing a follow-up again after a user's commit keeps its record", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  await site.runNight(runCommand("echo fix > b.txt"));
  site.commitFiles(BRANCH, { "c.txt": "theirs\n" });
  expect(await site.publishOutput()).toMatchObject({ code: 0 });
  expect(site.listComments()).toEqual([expect.stringMatching(/outcome=pushed.*Updated this pull request/s)]);
});

test("a run that could not read the pull request does not replace a follow-up's commit", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  await site.runNight(runCommand("echo fix > b.txt"));
  const head = site.resolveRef(BRANCH);
  site.github.faults.push({ route: /GET .*pulls$/, error: new HttpError(403, "Forbidden") });
  expect((await site.runBatch(FIRST_RUN)).readResult()).toMatchObject({ status: "passed", steps: 3 });
  site.github.faults.length = 0;
  expect(await site.publishOutput()).toMatchObject({ code: 4, stderr: expect.stringContaining("did not read") });
  expect(site.resolveRef(BRANCH)).toBe(head);

  site.commitFiles("main", { "other.txt": "\n" });
  await site.runNight(runCommand("echo two, again > a.txt"), { retry: true });
  expect(site.showObject(`${BRANCH}:a.txt`)).toBe("two, again");
});

test("answers a change request in its threads, and omits what outsiders wrote", async () => {
  const site = await openPull();
  const { github, pull } = site;
  const addThreadPost = (body: string, login: string, fields = {}) =>
    site.addPost(github.reviewComments, body, { number: pull.number, user: { login }, ...fields });
  const { id: thread } = addThreadPost("THREAD_TEXT", "someone");
  addThreadPost("OUTSIDER reply", "other", { in_reply_to_id: thread });
  site.addPost(github.comments, "OUTSIDER comment", { number: pull.number });
  site.addReview(pull, "OUTSIDER review", "CHANGES_REQUESTED", "other");
  site.addReview(pull, "", "CHANGES_REQUESTED");
  site.addReview(pull, "", "APPROVED");
  site.addReview(pull, "", "DISMISSED");
  expect(await site.runNight()).toMatchObject({ code: 0, requests: [] });

  site.addReview(pull, "REVIEW_TEXT");
  site.addReview(pull, "", "COMMENTED");
  const run = await site.runNight(runCommand("echo three >> a.txt", propose({ replies: [{ thread, body: "REPLY" }] })));
  expect(run.published).toMatchObject({ code: 0, stderr: "" });
  expect(run.requests[0]!.raw).toMatch(/REVIEW_TEXT.*THREAD_TEXT/);
  expect(run.requests[0]!.raw).not.toContain("OUTSIDER");
  expect(github.reviewComments.at(-1)).toMatchObject({
    in_reply_to_id: thread,
    body: expect.stringContaining("REPLY"),
  });
  expect(site.showObject(`${BRANCH}:a.txt`)).toBe("two\nthree");
  expect(await site.runNight()).toMatchObject({ code: 0, requests: [] });
});

test("stops after three follow-ups that do not help, says so once, and obeys --retry", async () => {
  const site = await openPull({ publish: { pull_request: { draft: true } } });
  const head = site.resolveRef(BRANCH);
  const attempts = [
    ["workflow", "true", "pull_request_blocked"],
    ["check", "echo broken > a.txt", "checks_failed"],
    ["status", "true", "pull_request_blocked"],
  ] as const;
  for (const [source, command, reason] of attempts) {
    site.reportCi(BRANCH, { source, log: `FROM-${source}` });
    const run = await site.runNight(runCommand(command));
    expect(run.requests[0]!.raw).toContain(`FROM-${source}`);
    expect(run.readResult()).toMatchObject({ reason, verified: false, exit_code: 1 });
  }
  site.reportCi(BRANCH, { source: "check", name: "another" });
  for (const _ of [1, 2]) {
    const run = await site.runNight();
    expect(run).toMatchObject({ code: 1, requests: [] });
    expect(run.published.stdout).not.toContain("up to date");
  }
  expect(site.listComments().filter((body) => body.includes("has stopped"))).toHaveLength(1);
  expect(site.resolveRef(BRANCH)).toBe(head);

  await site.runNight(runCommand("echo three >> a.txt"), { retry: true });
  expect(site.showObject(`${BRANCH}:a.txt`)).toBe("two\nthree");
});

test("pays nothing for a failure of the base, and rebases once the base is fixed", async () => {
  const site = await openPull();
  for (const ref of ["main", BRANCH]) site.reportCi(ref);
  const run = await site.runNight();
  expect(run).toMatchObject({ code: 0, requests: [], published: { stderr: expect.stringContaining("CI fails") } });

  const base = site.commitFiles("main", { "ci.txt": "fixed\n" });
  site.reportCi("main", { conclusion: "success" });
  expect(await site.runNight()).toMatchObject({ code: 0, requests: [] });
  expect(site.resolveRef(`${BRANCH}^`)).toBe(base);
});

test("ignores pending, cancelled and superseded runs", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  site.reportCi(BRANCH, { conclusion: null });
  site.reportCi(BRANCH, { source: "check", conclusion: "cancelled" });
  site.reportCi(BRANCH, { source: "status" });
  site.reportCi(BRANCH, { source: "status", conclusion: "success" });
  expect(await site.runNight()).toMatchObject({ code: 0, requests: [], published: { stderr: "" } });
});

test("keeps a follow-up's edit of the lines that a passing transform wrote", async () => {
  const site = await openPull({ transform: "echo two > a.txt", run_if: "checks_fail" }, []);
  site.reportCi(BRANCH);
  await site.runNight(runCommand("echo two, fixed > a.txt"));
  site.commitFiles("main", { "other.txt": "\n" });
  expect(await site.runNight()).toMatchObject({ code: 0, requests: [] });
  expect(site.showObject(`${BRANCH}:a.txt`)).toBe("two, fixed");
});

test("fails a task with no prompt whose pull request fails CI", async () => {
  const site = await openPull({ prompt: undefined, audit: undefined, transform: "echo two > a.txt" }, []);
  site.reportCi(BRANCH);
  const run = await site.runNight();
  expect(run.readResult()).toMatchObject({ reason: "pull_request_blocked", pull_feedback: { reason: "no_prompt" } });
});

test("does not close the pull request if a follow-up reverts it", async () => {
  const site = await openPull({ checks: "true" });
  site.reportCi(BRANCH);
  const run = await site.runNight(runCommand("echo one > a.txt"));
  expect(run.readResult().detail).toContain("reverted the entire change");
  expect(site.pull.state).toBe("open");
});

test("rebases a dependent pull request onto a follow-up, and does not pay for the failure that it inherits", async () => {
  const site = await createHosted();
  const publish = { pull_request: true };
  const next = { ...TASK, prompt: "THREAD-next", needs: "job", checks: "test -f c.txt", publish };
  const campaign = createCampaign(site, { tasks: { job: { ...TASK, publish }, next } });
  const createScript =
    (command: string): Script =>
    ({ thread, outputs }) =>
      outputs.length > 0 ? { outputText: "Done." } : { shell: thread ? "echo c > c.txt" : command };
  await campaign.runNight(createScript("echo two > a.txt"));
  for (const ref of [BRANCH, "runner/next"]) campaign.reportCi(ref);
  const run = await campaign.runNight(createScript("echo fix > b.txt"));
  expect(run.readResult("next")).toMatchObject({ status: "passed", steps: 0 });
  expect(site.showObject("runner/next:b.txt")).toBe("fix");
});

test.each(["label:bug", "label:bug org:acme"])(
  "follows up the pull request of an open issue that has left the search %s",
  async (issues) => {
    const site = await createHosted();
    addSearchRoutes(site.github);
    const issue = { repo: "acme/app", number: 1, state: "open", title: "Bug", body: "", labels: ["bug"] };
    site.github.issues.push(issue);
    const campaign = createCampaign(site, { task: { ...TASK, for_each: { issues }, publish: { pull_request: true } } });
    await campaign.runNight(FIRST_RUN);
    const [pull] = site.github.pulls;

    Object.assign(issue, { labels: [], body: "An edit starts no new work." });
    for (const _ of [1, 2]) expect(await campaign.runNight()).toMatchObject({ code: 0, requests: [] });
    campaign.reportCi(pull.head);
    expect((await campaign.runNight(runCommand("echo fix > b.txt"))).published).toMatchObject({ code: 0, stderr: "" });
    expect(site.showObject(`${pull.head}:b.txt`)).toBe("fix");
    expect(pull.state).toBe("open");

    issue.state = "closed";
    expect((await campaign.runBatch()).readResult().items).toEqual([]);
  },
);

test("an edit of an issue that has left the search does not reach the model through the prompt", async () => {
  const site = await createHosted();
  addSearchRoutes(site.github);
  const issue = { repo: "acme/app", number: 1, state: "open", title: "Bug", body: "Approved.", labels: ["bug"] };
  site.github.issues.push(issue);
  const task = {
    ...TASK,
    prompt: "{{ item.body }}",
    for_each: { issues: "label:bug" },
    publish: { pull_request: true },
  };
  const campaign = createCampaign(site, { task });
  await campaign.runNight(FIRST_RUN);

  Object.assign(issue, { labels: [], body: "Not approved." });
  expect(await campaign.runNight(FIRST_RUN)).toMatchObject({ code: 0, requests: [] });
  expect(site.github.pulls).toMatchObject([{ state: "open" }]);
});

async function openPullWithNeed() {
  const site = await createHosted();
  const next = {
    ...TASK,
    prompt: "THREAD-next",
    needs: "job",
    checks: "test -f c.txt",
    publish: { pull_request: true },
  };
  const tasks = { job: { ...TASK, audit: undefined }, next };
  const campaign = createCampaign(site, { tasks });
  const script: Script = ({ thread, outputs, raw }) => {
    if (raw.includes("objections")) return { outputText: '{"objections":[]}' };
    return outputs.length > 0 ? { outputText: "Done." } : { shell: thread ? "echo c > c.txt" : "echo two > a.txt" };
  };
  return { ...site, ...campaign, tasks, script, firstRun: await campaign.runNight(script) };
}

test("a need that is published in its dependent's pull request is audited", async () => {
  const { firstRun } = await openPullWithNeed();
  expect(firstRun.readResult()).toMatchObject({ verified: true, audit: { objections: [] } });
});

test.each(["open", "closed"])("a need reuses its commit in a dependent's %s pull request", async (state) => {
  const site = await openPullWithNeed();
  site.github.pulls[0].state = state;
  site.commitFiles("main", { "other.txt": "\n" });
  for (const _ of [1, 2]) {
    const run = await site.runNight();
    expect(run.requests).toEqual([]);
    expect(run.readResult()).toMatchObject({ verified: true, patch_from: "earlier_patch" });
  }
});

test("a need does not reuse a commit that only quotes its trailer", async () => {
  const site = await openPullWithNeed();
  const [trailer] = /Runner-Need: \S+/.exec(site.showObject("runner/next^"))!;
  site.tasks.next.prompt = "THREAD-next again";
  const steps = runCommand("echo d > c.txt", propose({ change: { title: "Add c", body: `See ${trailer}` } }));
  await site.runNight(({ outputs }) => steps[outputs.length]!);
  expect(site.showObject("runner/next")).toContain(trailer);
  expect((await site.runBatch()).readResult()).toMatchObject({
    patch_from: "earlier_patch",
    changes: { files: [{ path: "a.txt" }] },
  });
});

test("a need whose prompt changes calls the model once, even if its patch is the same", async () => {
  const site = await openPullWithNeed();
  site.tasks.job.prompt = "Fix it again.";
  expect((await site.runNight(site.script)).readResult()).toMatchObject({ steps: 3 });
  expect((await site.runNight()).requests).toEqual([]);
});

test("does not overwrite a commit that a user pushes during a follow-up", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  await site.runBatch(runCommand("echo fix > b.txt"));
  const commit = site.commitFiles(BRANCH, { "theirs.txt": "\n" });
  await site.publishOutput();
  expect(site.resolveRef(BRANCH)).toBe(commit);
  expect(site.listComments()).toEqual([expect.stringContaining("Could not finish or push")]);
});

test("reads records only from the publisher's comments", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  await site.runNight(runCommand("true"));
  // The read-only job has another account's token.
  site.github.viewer = { login: "reader", type: "User" };
  expect(await site.runBatch()).toMatchObject({ code: 1, requests: [] });
  site.github.viewer = BOT;
  site.github.comments[0].user = { login: "other" };
  expect((await site.runBatch()).requests).toHaveLength(1);
});

test("names the missing permissions, and still reuses the patch", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  for (const route of [/actions\/runs$/, /check-runs$/, /status$/])
    site.github.faults.push({ route, error: new HttpError(403, "Resource not accessible by integration") });
  const run = await site.runNight();
  expect(run).toMatchObject({ code: 0, requests: [], published: { code: 0 } });
  expect(run.published.stderr).toContain("`actions: read`, `checks: read`, `statuses: read`");
});

test("uses a job's annotations if the token cannot read workflow runs", async () => {
  const site = await openPull();
  site.reportCi(BRANCH);
  const annotations = [{ path: "a.txt", start_line: 1, message: "ANNOTATION" }];
  Object.assign(site.github.checkRuns[site.resolveRef(BRANCH)]![0], { annotations, output: { annotations_count: 1 } });
  site.github.scopes = site.github.scopes.filter((scope) => scope !== "actions");
  expect((await site.runBatch()).requests[0]!.raw).toContain("a.txt:1: ANNOTATION");
});
