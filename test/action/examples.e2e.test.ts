// Runs the Action step of each example workflow with its declared inputs and permissions, on a triggering event.

import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { parse } from "yaml";
import { addFailedRun } from "../support/ci-runs.ts";
import { addSearchRoutes } from "../support/github-search.ts";
import { APP_TOKEN } from "../support/github-server.ts";
import { commitFiles, git, readText } from "../support/project.ts";
import { type GitHubEvent, type HostedRepository, useHostedRepositories } from "../support/workflow.ts";
import { EXAMPLES, FILES } from "./example-repository.ts";

const createHostedProject = useHostedRepositories();
const WITH_CONFIG = { ...FILES, "runner.yaml": readText(EXAMPLES, "runner.yaml") };
const createProposeCall = (args: object) => ({ call: "propose", args });
/** The scopes that the fake also requires for reading. */
const READ_SCOPES = ["actions", "vulnerability-alerts"];
const covered = new Set<string>();

function testExample(name: string, check: (run: typeof runJobs) => Promise<void>) {
  covered.add(name);
  test(name, () =>
    check((hostedProject, event, script, matrix) => runJobs(hostedProject, event, script, matrix, name)),
  );
}

async function runJobs(
  { github, runAction }: HostedRepository,
  event: GitHubEvent,
  script: any,
  matrix = {},
  name = "",
) {
  const workflow = parse(readText(EXAMPLES, name));
  expect(Object.keys(typeof workflow.on === "string" ? { [workflow.on]: 1 } : workflow.on)).toContain(event.name);
  const values = { steps: { app: { outputs: { token: APP_TOKEN } } }, matrix, github: { event: event.payload } };
  const expandExpressions = (text: unknown) =>
    `${text}`.replace(/\$\{\{ (\S+) \}\}/g, (_, name) =>
      name.split(".").reduce((parent: any, key: string) => parent[key], values),
    );
  const runs = [];
  for (const job of Object.values<any>(workflow.jobs)) {
    const findStep = (action: string) => job.steps.find(({ uses }: any) => uses?.startsWith(action));
    const appInputs = findStep("actions/create-github-app-token")?.with;
    github.scopes = Object.entries(appInputs ?? job.permissions ?? workflow.permissions).flatMap(([key, level]) => {
      const scope = key.replace(/^permission-/, "");
      return level === "write" || READ_SCOPES.includes(scope) ? scope : [];
    });
    const { "openai-api-key": key, ...declaredInputs } = findStep("OWNER/runner").with;
    const inputs = Object.fromEntries(
      Object.entries(declaredInputs).map(([input, value]) => [input, expandExpressions(value)]),
    );
    const checkout = findStep("actions/checkout")
      ? expandExpressions(findStep("actions/checkout").with.ref ?? event.ref)
      : false;
    const extraInputs = {
      "github-token": APP_TOKEN,
      "upload-artifact": `${Boolean(inputs.mode)}`,
      ...(!key && { "openai-api-key": "" }),
    };
    runs.push(await runAction(event, { ...inputs, ...extraInputs }, { script, checkout, run: 1, env: event.env }));
  }
  return runs.at(-1)!;
}

const createReviewScript = (severity: string) => {
  const findings = [{ path: "a.txt", line: 1, end_line: null, severity, title: "T", body: "B", suggestion: "right" }];
  return [{ outputText: JSON.stringify({ summary: "S", findings }) }];
};

testExample("verify.yml", async (run) => {
  const hostedProject = await createHostedProject(WITH_CONFIG);
  const { code } = await run(hostedProject, hostedProject.pushPullRequest({ "a.txt": "wrong\n" }), []);
  expect(code).toBe(1);
  expect(hostedProject.github.comments).toMatchObject([{ body: expect.stringContaining("The checks fail") }]);
});

testExample("review.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  const changes = { "a.txt": "wrong\n", "package-lock.json": "LOCKED\n".repeat(50_000) };
  const event = hostedProject.pushPullRequest(changes, { body: "AUTHOR-SAYS" });
  const { code, requestBodies } = await run(
    hostedProject,
    { ...event, env: { GITHUB_ACTOR: "github-actions[bot]" } },
    createReviewScript("high"),
  );
  expect(code).toBe(1);
  expect(hostedProject.github.reviewComments).toHaveLength(1);
  expect(requestBodies).toMatch(/AUTHOR-SAYS.*\+wrong.*are left out.*package-lock\.json/);
  expect(requestBodies).not.toContain("LOCKED");
});

testExample("forks.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  hostedProject.pushPullRequest({ "a.txt": "wrong\n" }, { fork: true });
  const { code } = await run(hostedProject, hostedProject.createCommentEvent(7, "/review"), createReviewScript("low"));
  expect(code).toBe(0);
  expect(hostedProject.github.reviewComments).toMatchObject([{ path: "a.txt", line: 1 }]);
});

testExample("triage.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  const { github } = hostedProject;
  const addIssue = (number: number, title: string, repo = "acme/app") =>
    github.issues.push({ repo, number, title, state: "open" });
  addIssue(1, "It crashes at start <T>");
  addIssue(2, "PRIVATE crashes", "acme/secret");
  addIssue(3, "EDITED-SINCE crashes");
  hostedProject.addPost(github.comments, "OLD-COMMENT", { number: 1 });
  hostedProject.addPost(github.comments, "HIDDEN-COMMENT", { number: 1, isMinimized: true });
  const event = hostedProject.createEvent("issues", "opened", {
    issue: { number: 3, title: "It crashes", body: "REPORT" },
  });
  const calls = [
    { call: "search_tracker", args: { query: "crashes repo:acme/secret" } },
    ...[1, 2, 3].map((number) => ({ call: "read_tracker", args: { number } })),
    createProposeCall({ labels: ["wontfix"] }),
    createProposeCall({ labels: ["bug", "duplicate"] }),
  ];
  const script = [{ calls }, { outputText: "This looks like #1." }];
  const { code, requestBodies } = await run(hostedProject, { ...event, env: { GITHUB_ACTOR: "stranger" } }, script);

  expect(code).toBe(0);
  expect(github.issues[2].labels).toEqual(["bug", "duplicate"]);
  expect(requestBodies).toMatch(/REPORT.*#1 \(open issue.*It crashes at start <T>.*OLD-COMMENT/);
  expect(requestBodies).not.toMatch(/PRIVATE|EDITED-SINCE|HIDDEN-COMMENT/);
  expect(github.comments.at(-1).body).toMatch(/^<!--.*-->\nThis looks like #1\.\n\n<sub>\[Run\]\S+$/);
});

testExample("diagnose-ci.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  const { github } = hostedProject;
  const event = addFailedRun(hostedProject, "main", ["Error: connection reset by THE-PEER"]);
  const { code, requestBodies } = await run(hostedProject, event, [
    createProposeCall({ rerun: true }),
    { outputText: "FIRST" },
  ]);
  expect(code).toBe(0);
  expect(github.reruns).toEqual([9]);
  expect(requestBodies).toMatch(/ci \/ test \/ Test.*THE-PEER/);
  event.payload.workflow_run.run_attempt = 2;
  await run(hostedProject, event, [createProposeCall({ rerun: true, issue: "SECOND" })]);
  expect(github.reruns).toEqual([9]);
  expect(github.issues).toMatchObject([
    { title: "CI fails on main", labels: ["ci"], body: expect.stringContaining("SECOND") },
  ]);
});

testExample("fix-ci.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  hostedProject.pushPullRequest({ "a.txt": "wrong\n" });
  const change = { title: "Say right, closes #5 [skip ci]", body: "Why.\n\nSigned-off-by: @someone" };
  const shell = "cat /run/runner/context/ci/*.log; echo right >a.txt";
  const log = ["token ghp_0123456789abcdefghijABCDEFGHIJ", ...Array(99).fill("fine"), "FAIL a.txt is wrong"];
  const { code, requestBodies } = await run(hostedProject, addFailedRun(hostedProject, "topic", log, [7]), [
    { calls: [{ shell }, createProposeCall({ change })] },
  ]);
  expect(code).toBe(0);
  expect(hostedProject.showObject("topic:a.txt")).toBe("right");
  expect(requestBodies).toMatch(/FAIL a\.txt is wrong.*token \*\*\*/);
  expect(requestBodies).not.toMatch(/ghp_|OTHER-STEP/);
  expect(git(hostedProject.remote, "log", "-1", "--format=%cn: %B", "topic")).toBe(
    "GitHub: Say right, closes issue #5 (skip ci)\n\nWhy.",
  );
  expect(git(hostedProject.remote, "for-each-ref", "refs/runner/signing")).toBe("");
});

testExample("command.yml", async (run) => {
  const hostedProject = await createHostedProject(WITH_CONFIG);
  const { github } = hostedProject;
  const { pull_request } = hostedProject.pushPullRequest({ "a.txt": "wrong\n" }).payload;
  const thread = hostedProject.addPost(github.reviewComments, "Is this right?");
  const comment = hostedProject.addPost(github.reviewComments, "Hm. /runner, why does it fail?", {
    in_reply_to_id: thread.id,
    user: { login: "someone" },
  });
  const event = hostedProject.createEvent(
    "pull_request_review_comment",
    "created",
    { pull_request, comment },
    "refs/pull/7/merge",
  );
  const head = hostedProject.resolveRef("topic");
  const { code, requests, requestBodies } = await run(hostedProject, event, [
    { outputText: "THE-ANSWER\n```diff\n-wrong\n+right\n```" },
  ]);

  expect(code).toBe(0);
  // The second request confirms the answer.
  expect(requests).toHaveLength(2);
  expect(hostedProject.resolveRef("topic")).toBe(head);
  expect(github.reactions).toEqual([comment.id]);
  expect(requestBodies).toMatch(/why does it fail.*on these lines.*a\.txt:1.*\+two.*Is this right/);
  expect(requestBodies).not.toContain("must pass when you finish");
  expect(github.reviewComments.at(-1)).toMatchObject({
    in_reply_to_id: thread.id,
    body: expect.stringContaining("THE-ANSWER"),
  });
  expect(github.comments).toEqual([]);
});

testExample("conflicts.yml", async (run) => {
  const hostedProject = await createHostedProject({ ...WITH_CONFIG, "b.txt": "one\n" });
  hostedProject.pushPullRequest({ "b.txt": "ours\n", "notes.rst": "Notes\n=======\n" });
  const parents = [
    hostedProject.resolveRef("topic"),
    hostedProject.pushBranch("main", { "b.txt": "theirs\n", "c.txt": "new\n" }),
  ];
  const script = [
    { calls: [{ shell: "sed -i '/^[<>]/d' b.txt" }, createProposeCall({ change: { title: "STALE", body: "" } })] },
    { outputText: "Done." },
    { shell: "sed -i '/^=/d' b.txt" },
  ];
  const { code, requestBodies, outputs } = await run(
    hostedProject,
    hostedProject.createCommentEvent(7, "/conflicts"),
    script,
  );

  expect(requestBodies).toMatch(/Merge conflict in b\.txt.*markers are left at \\"b\.txt:2/);
  expect(requestBodies).toContain("Call propose again");
  expect(JSON.parse(readText(outputs["out-dir"], "conflicts/result.json")).proposals).toBeUndefined();
  expect(code).toBe(0);
  expect([hostedProject.resolveRef("topic^1"), hostedProject.resolveRef("topic^2")]).toEqual(parents);
  expect([hostedProject.showObject("topic:b.txt"), hostedProject.showObject("topic:c.txt")]).toEqual([
    "ours\ntheirs",
    "new",
  ]);
});

testExample("nightly.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  await run(hostedProject, hostedProject.createScheduleEvent(), [{ shell: "echo new >README.md" }], { shard: 2 });
  expect(hostedProject.github.pulls).toMatchObject([{ head: "runner/docs-web", title: "Correct the README of web" }]);
});

testExample("backlog.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  const { github } = hostedProject;
  addSearchRoutes(github);
  github.issues.push({ repo: "acme/app", number: 1, state: "open", title: "It crashes", labels: ["needs-triage"] });
  const script = [createProposeCall({ labels: ["bug"], remove_labels: ["needs-triage"] }), { outputText: "TRIAGED" }];
  expect(await run(hostedProject, hostedProject.createScheduleEvent(), script)).toMatchObject({ code: 0 });
  expect(github.issues[0].labels).toEqual(["bug"]);
  expect(github.comments).toMatchObject([{ number: 1, body: expect.stringContaining("TRIAGED") }]);
});

testExample("alerts.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  addSearchRoutes(hostedProject.github).addDependabotAlert("@shop/cart");
  const { code, requestBodies } = await run(hostedProject, hostedProject.createScheduleEvent(), [
    { shell: "echo 2.0.1 >version.txt" },
  ]);
  expect(code).toBe(0);
  expect(requestBodies).toContain("First patched version: 2.0.1");
  expect(hostedProject.github.pulls).toMatchObject([{ title: "Upgrade @shop/cart for GHSA-abcd" }]);
});

testExample("migration.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  const { github, project } = hostedProject;
  commitFiles(`${project.root}/lib`, FILES);
  github.hostRepository(`${project.root}/lib`, "acme/lib");
  addSearchRoutes(github).repositories.push({ name: "acme/lib", topics: ["node"] });
  const event = hostedProject.createEvent("workflow_dispatch", undefined as never, {});
  expect(await run(hostedProject, event, [{ shell: "echo 26 >.nvmrc" }])).toMatchObject({ code: 0 });
  expect(github.pulls).toMatchObject([{ repo: "acme/lib", title: "Require Node 26" }]);
});

testExample("split.yml", async (run) => {
  const hostedProject = await createHostedProject(FILES);
  const event = hostedProject.pushPullRequest({ "a.txt": "wrong\n" });
  const thread = hostedProject.addPost(hostedProject.github.reviewComments, "Wrong.");
  const calls = [
    { shell: "echo right >a.txt" },
    createProposeCall({ replies: [{ thread: thread.id, body: "MENDED" }] }),
  ];
  const { code } = await run(hostedProject, event, [{ calls }]);
  expect(code).toBe(0);
  expect(hostedProject.showObject("topic:a.txt")).toBe("right");
  expect(hostedProject.github.comments).toHaveLength(1);
  expect(hostedProject.github.reviewComments[1]).toMatchObject({
    in_reply_to_id: thread.id,
    body: expect.stringContaining("MENDED"),
  });
});

test("no example needs `pull_request_target`, which public repositories block by default", () => {
  const triggers = [...covered].map((name) => JSON.stringify(parse(readText(EXAMPLES, name)).on));
  expect(triggers.join()).not.toContain("pull_request_target");
});

test("every example workflow has a test", () => {
  expect(fs.readdirSync(EXAMPLES).filter((name) => name.endsWith(".yml"))).toEqual([...covered].sort());
});
