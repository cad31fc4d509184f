// `publish.assignees`, `publish.mentions` and `publish.close`, with `runner batch` and `runner publish`.

import { expect, test } from "@jest/globals";
import { HttpError } from "../support/github-routes.ts";
import { getGitHubEnv } from "../support/github-user.ts";
import type { Script } from "../support/model-server.ts";
import type { Files } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();

async function createProject(publish: object, files?: Files) {
  const site = await createHostedProject(files);
  const { github, project } = site;
  const env = getGitHubEnv(site);
  const issue: any = { repo: "acme/app", number: 1, state: "open", user: { login: "reporter" } };
  github.issues.push(issue);
  async function runTask(script: Script) {
    expect(await project.runBatch({ task: { audit: false, publish }, script, env })).toMatchObject({ code: 0 });
  }
  const publishOutput = (...args: string[]) => project.runCli(["publish", project.out, ...args], { env });
  return { ...site, issue, runTask, publishOutput };
}

const listLiveMentions = (body: string) => body.match(/@[\w/-]+/g);

test("only the mentions that the allowlist resolves to stay live", async () => {
  const mentions = ["Ada", "subject.author", "subject.assignees", "repository.codeowners", "repository.assignable"];
  const codeOwners = "# @commented\n@path @acme/core @owner me@example.com\n";
  const { github, issue, runTask, publishOutput } = await createProject({ mentions }, { CODEOWNERS: codeOwners });
  issue.assignees = [{ login: "assigned" }];
  const allowed = ["@ada", "@reporter", "@assigned", "@acme/core", "@owner", "@someone"];
  await runTask([{ outputText: `${allowed.join(", ")}. Not @stranger, @commented, @path, @acme/all or @ada\\-x.` }]);
  expect(await publishOutput("--issue", "1")).toMatchObject({ code: 0 });
  expect(listLiveMentions(github.comments[0].body)).toEqual(allowed);
});

test("an edit does not restore a mention that an earlier edit removed", async () => {
  const { github, runTask, publishOutput } = await createProject({ mentions: ["ada", "bob"] });
  for (const outputText of ["@ada @bob", "@bob", "@ada @bob"]) {
    await runTask([{ outputText }]);
    await publishOutput("--issue", "1");
  }
  expect(github.comments.map(({ body }) => listLiveMentions(body))).toEqual([["@bob"]]);
});

test("the task's pull request and issues get their assignees and mentions", async () => {
  const fixed = { assignees: ["someone", "stranger"] };
  const publish = { pull_request: fixed, issue: fixed, issues: fixed, mentions: "ada" };
  const { github, runTask, publishOutput } = await createProject(publish);
  const body = "Ask @ada or @bob.";
  const args = { change: { title: "Fix", body }, issue: body, issues: [{ title: "A finding", body }] };
  await runTask([{ shell: "echo fixed >a.txt" }, { call: "propose", args }, { outputText: "Done." }]);
  expect(await publishOutput()).toMatchObject({ code: 0, stderr: expect.stringContaining("to stranger") });
  const posts = [...github.pulls, ...github.issues.slice(1)];
  expect(posts.map(({ assignees, body }) => ({ assignees, mentions: listLiveMentions(body) }))).toEqual(
    Array(3).fill({ assignees: [{ login: "someone" }], mentions: ["@ada"] }),
  );
});

test("the agent assigns only an allowed user who was not unassigned", async () => {
  const { github, issue, runTask, publishOutput } = await createProject({ assignees: ["someone", "ada"] });
  Object.assign(github.permissions, { ada: "write", bob: "write" });
  issue.events = [{ event: "unassigned", assignee: { login: "ada" } }];
  await runTask([{ call: "propose", args: { assignees: ["someone", "ada", "bob"] } }, { outputText: "Done." }]);
  expect(await publishOutput("--issue", "1")).toMatchObject({ code: 0, stderr: expect.stringContaining('"bob"') });
  expect(issue.assignees).toEqual([{ login: "someone" }]);
});

const CLOSE_SCRIPT: Script = [{ call: "propose", args: { close: "duplicate" } }, { outputText: "See #2." }];

test("the subject is closed only after its comment is posted", async () => {
  const { github, issue, runTask, publishOutput } = await createProject({ close: "duplicate" });
  await runTask(CLOSE_SCRIPT);
  expect((await publishOutput("--issue", "1", "--dry-run")).stdout).toContain("close #1 in acme/app [proposed]");
  github.faults.push({ route: /^POST .*comments$/, error: new HttpError(422, "Validation Failed") });
  expect(await publishOutput("--issue", "1")).toMatchObject({ code: 4 });
  expect(issue.state).toBe("open");
  expect(await publishOutput("--issue", "1")).toMatchObject({ code: 0 });
  expect(issue).toMatchObject({ state: "closed", state_reason: "duplicate" });
});

test("a pull request is not closed again after a user reopens it", async () => {
  const { github, runTask, publishOutput, pushPullRequest } = await createProject({ close: "duplicate" });
  pushPullRequest({ "a.txt": "two\n" });
  const [pull] = github.pulls;
  await runTask(CLOSE_SCRIPT);
  await publishOutput("--pr", "7");
  expect(pull.state).toBe("closed");
  Object.assign(pull, { state: "open", events: [{ event: "reopened", actor: { login: "someone" } }] });
  expect(await publishOutput("--pr", "7")).toMatchObject({ code: 0 });
  expect(pull.state).toBe("open");
});
