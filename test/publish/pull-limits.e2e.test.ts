// `max_open`, and issues that another pull request closes: before the model is called, and in the publisher.

import { expect, test } from "@jest/globals";
import { createGitHubUser, getGitHubEnv } from "../support/github-user.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const hosted = useHostedRepositories();

const readInputText = (body: any) => JSON.stringify(body.input).replaceAll("\\n", " ");

/** The item `bad` gives up, `idle` changes nothing, and any other adds a file. */
function selectStep({ body, outputs }: any) {
  const item = /ITEM.*?\b(bad|idle|n\d)\b/.exec(readInputText(body))?.[1];
  if (item === "bad") return { call: "give_up", args: { reason: "No." } };
  return outputs.length > 0 || item === "idle" ? { outputText: "Done." } : { shell: `touch ${item}` };
}

const createListTask = (items: string, max_open: number) => ({
  for_each: `printf '%s\\n' ${items}`,
  prompt: "ITEM {{ item }}",
  audit: false,
  publish: { pull_request: { max_open } },
});

const runPublish = (site: HostedRepository, ...flags: string[]) =>
  site.project.runCli(["publish", site.project.out, ...flags], { env: getGitHubEnv(site) });

async function runTasks(site: HostedRepository, tasks: Record<string, object>, args: string[] = []) {
  const run = await site.project.runBatch({
    tasks,
    script: selectStep,
    args,
    env: { ...getGitHubEnv(site), GITHUB_RUN_ID: "1" },
  });
  const results: any[] = run.readSummary().tasks.filter(({ items }: any) => !items);
  const getLabel = (id: string) => id.replace(/^job-|-[0-9a-f]{8}$/g, "");
  return { ...run, reasons: Object.fromEntries(results.map(({ id, reason }) => [getLabel(id), reason])) };
}

test("concurrent items use only the free slots, and one that fails or changes nothing returns its slot", async () => {
  const site = await hosted();
  await runTasks(site, { job: createListTask("n5", 3) });
  await runPublish(site);
  const run = await runTasks(site, { job: createListTask("bad idle n1 n2 n3 n4 n5", 3) }, ["--concurrency", "8"]);
  expect(run.reasons).toEqual({
    bad: "gave_up",
    idle: "completed",
    n1: "completed",
    n2: "completed",
    n3: "too_many_pull_requests",
    n4: "too_many_pull_requests",
    n5: "completed",
  });
  expect(run.requests.map(({ body }) => readInputText(body)).join()).not.toMatch(/\bn[345]\b/);
  expect(await runPublish(site)).toMatchObject({ code: 0, stderr: "" });
  expect(site.github.pulls).toHaveLength(3);
});

test("a change that a user closed does not use a slot", async () => {
  const site = await hosted();
  const tasks = { job: { ...createListTask("n1 n2", 1), prompt: undefined, transform: "touch {{ item }}" } };
  await runTasks(site, tasks);
  await runPublish(site);
  createGitHubUser(site).closePull(site.github.pulls[0]);
  await runTasks(site, tasks);
  await runPublish(site);
  expect(site.github.pulls).toMatchObject([
    { state: "closed" },
    { state: "open", head: expect.stringContaining("n2") },
  ]);
});

test("the shards of a matrix share one limit", async () => {
  const site = await hosted();
  const job = {
    matrix: { n: ["n1", "n2", "n3"] },
    prompt: "ITEM {{ matrix.n }}",
    publish: { pull_request: { max_open: 1 } },
  };
  const reasons = [];
  for (const shard of ["1/2", "2/2"]) {
    const run = await runTasks(site, { job }, ["--shard", shard]);
    expect(run.code).toBe(0);
    reasons.push(...Object.values(run.reasons));
  }
  expect(reasons.sort()).toEqual(["completed", "too_many_pull_requests", "too_many_pull_requests"]);
});

test("a task does not start without the patch of a need that is over the limit", async () => {
  const site = await hosted();
  const run = await runTasks(site, { job: createListTask("n1 n2", 1), top: { needs: ["job"], prompt: "ITEM n3" } });
  expect(run).toMatchObject({ code: 0, reasons: { n2: "too_many_pull_requests", top: "need_held_back" } });
});

test("the publisher applies the limit to a batch that could not read GitHub", async () => {
  const site = await hosted();
  await site.project.runBatch({
    task: { ...createListTask("n1 n2", 1), prompt: undefined, transform: "touch {{ item }}" },
  });
  const { stdout } = await runPublish(site, "--dry-run");
  expect(stdout).toMatch(/^=== job-n1.* \[new_change\]$.*^job-n2.* \[too_many_pull_requests\]$/ms);
  expect(await runPublish(site)).toMatchObject({ code: 0, stderr: "" });
  expect(site.github.pulls).toHaveLength(1);
});

const ISSUE_TASK = { prompt: "ITEM n1", audit: false, publish: { pull_request: true } };

function openClosingPull(site: HostedRepository) {
  site.pushPullRequest({ "a.txt": "two\n" }, { fork: true });
  site.github.pulls[0].body = "Fixes #3";
}

test("an event for an issue that a pull request closes calls no model, and says so", async () => {
  const site = await hosted({ "job.yaml": ISSUE_TASK });
  openClosingPull(site);
  const event = site.createEvent("issues", "labeled", { issue: { number: 3 } });
  expect(await site.runAction(event, { tasks: "job.yaml" }, { script: selectStep })).toMatchObject({
    code: 0,
    requests: [],
  });
  expect(site.github.comments).toMatchObject([
    { number: 3, body: expect.stringContaining("already closes the issue") },
  ]);
});

test("a command opens a pull request for an issue that another one closes", async () => {
  const site = await hosted({ "job.yaml": ISSUE_TASK });
  openClosingPull(site);
  await site.runAction(site.createCommentEvent(3, "/runner Fix it."), { tasks: "job.yaml" }, { script: selectStep });
  expect(site.github.pulls).toMatchObject([{ number: 7 }, { head: "runner/job-3" }]);
});

test("the publisher skips an issue that a pull request began to close during the run", async () => {
  const site = await hosted();
  await runTasks(site, { job: ISSUE_TASK });
  openClosingPull(site);
  const published = await runPublish(site, "--issue", "3");
  expect(published).toMatchObject({ code: 0, stdout: expect.stringContaining("pull/7 already closes the issue") });
  expect(site.github.pulls).toHaveLength(1);
});

/** Fails every GraphQL query for closing pull requests with an error of `type`. */
function failClosingPullLookup({ github: { routes } }: HostedRepository, type: string) {
  const handleGraphql = routes["POST /graphql"]!;
  routes["POST /graphql"] = (call) =>
    call.body.query.includes("closedByPullRequestsReferences")
      ? [200, { errors: [{ type, message: "The query failed." }] }]
      : handleGraphql(call);
}

test("a transient failure of the closing pull request lookup prevents a model call", async () => {
  const site = await hosted({ "job.yaml": ISSUE_TASK });
  failClosingPullLookup(site, "RATE_LIMITED");
  const event = site.createEvent("issues", "labeled", { issue: { number: 3 } });
  const run = await site.runAction(event, { tasks: "job.yaml" }, { script: selectStep });
  expect(run.requests).toEqual([]);
  expect(run.code).not.toBe(0);
  expect(site.github.comments).toMatchObject([{ body: expect.stringContaining("The query failed.") }]);
});

test.each([
  { type: "RATE_LIMITED", code: 4, pullCount: 0 },
  { type: "FORBIDDEN", code: 0, pullCount: 1 },
])("the publisher opens $pullCount pull requests after a $type lookup", async ({ type, code, pullCount }) => {
  const site = await hosted();
  await runTasks(site, { job: ISSUE_TASK });
  failClosingPullLookup(site, type);
  expect(await runPublish(site, "--issue", "3")).toMatchObject({ code });
  expect(site.github.pulls).toHaveLength(pullCount);
});
