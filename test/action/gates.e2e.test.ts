// What a project's own gates and settings need from the Action.

import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { APP_TOKEN } from "../support/github-server.ts";
import { git, openProject, writeFiles } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const tasks = { tasks: "job.yaml" };
const SIGN_OFF = "Signed-off-by: Ada Lovelace <ada@example.com>";
const TEMPLATE = "## Why\n<!-- TEMPLATE-HINT -->\n\n## Checklist\n- [ ] I have signed the CLA\n";
const createJob = (publish: object) => ({ "a.txt": "one\n", "job.yaml": { prompt: "Work.", audit: false, publish } });
const createScript = (change: object) => [
  { calls: [{ shell: "echo two >a.txt" }, { call: "propose", args: { change } }] },
  { outputText: "Done." },
];

test("opens a pull request with the template, the exact title and the task's sign-off", async () => {
  const files = {
    ...createJob({ pull_request: true, trailers: [SIGN_OFF] }),
    ".github/PULL_REQUEST_TEMPLATE.md": TEMPLATE,
  };
  const { github, remote, runAction, createCommentEvent } = await createHostedProject(files);
  const title = "fix(@acme/cart): round the total";
  const script = createScript({
    title,
    body: "Cents.",
    pull_request_body: "## Why\nIt drifts.\n## Checklist\n- [x] I have signed the CLA",
  });
  const run = await runAction(createCommentEvent(3, "/runner go"), { ...tasks, "github-token": APP_TOKEN }, { script });

  expect(run).toMatchObject({ code: 0, requestBodies: expect.stringContaining("TEMPLATE-HINT") });
  expect(run.requestBodies).toContain("the tool is runner and the model is gpt-");
  expect(run.requests).toHaveLength(2);
  expect(github.pulls).toMatchObject([
    { title, body: expect.stringMatching(/## Why\nIt drifts.*- \[ \] I have signed.*Closes #3.*not verified/s) },
  ]);
  expect(git(remote, "log", "-1", "--format=%an <%ae>%n%s%n%(trailers)", "runner/job-3")).toBe(
    `Ada Lovelace <ada@example.com>\n${title}\n${SIGN_OFF}\nRunner-Task: job (3)`,
  );
});

test.each([
  ["bot@example.com", "GitHub"],
  ["other@example.com", "runner"],
])("with the app's sign-off as %s, the committer is %s", async (email, committer) => {
  const signer = `github-actions[bot] <${email}>`;
  const { remote, runAction, createScheduleEvent } = await createHostedProject(
    createJob({ pull_request: { commit_message: `Tidy\n\nSigned-off-by: ${signer}` } }),
  );
  await runAction(
    createScheduleEvent(),
    { ...tasks, "github-token": APP_TOKEN },
    { script: [{ shell: "echo two >a.txt" }] },
  );
  expect(git(remote, "log", "-1", "--format=%an <%ae>, %cn", "runner/job")).toBe(`${signer}, ${committer}`);
});

test("uses the owner's default template if the repository has none", async () => {
  const { github, runAction, createScheduleEvent } = await createHostedProject(createJob({ pull_request: true }));
  const defaults = openProject({ "pull_request_template.md": TEMPLATE });
  github.hostRepository(defaults.repo, "acme/.github");
  await defaults.close();
  const run = await runAction(createScheduleEvent(), tasks, { script: createScript({ title: "T", body: "Cents." }) });
  expect(run.requestBodies).toContain("TEMPLATE-HINT");
  expect(github.pulls[0].body).toMatch(/Cents\..*## Why.*## Checklist/s);
});

test("reads the template from the base, and not from the pull request", async () => {
  const files = { ...createJob({ pull_request: true }), "pull_request_template.md": TEMPLATE };
  const { github, runAction, pushPullRequest } = await createHostedProject(files);
  const event = pushPullRequest({ "pull_request_template.md": "## UNTRUSTED" });
  const run = await runAction(event, tasks, { script: createScript({ title: "T", body: "B" }) });
  expect(run.requestBodies).toContain("TEMPLATE-HINT");
  expect(github.pulls[1].body).toContain("## Checklist");
  expect(run.requestBodies + github.pulls[1].body).not.toContain("UNTRUSTED");
});

test("attaches a screenshot to the first prompt", async () => {
  const { github, runAction, pushPullRequest, createCommentEvent } = await createHostedProject(createJob({}));
  const png = Buffer.from("\x89PNG screenshot", "latin1");
  pushPullRequest({ "a.txt": "two\n" });
  const event = createCommentEvent(7, `/runner see <img src="${github.attachments.upload(png).url}">`);
  const env = { GITHUB_SERVER_URL: github.attachments.origin };
  const run = await runAction(event, tasks, { env, checkout: false });
  expect(run.code).toBe(0);
  expect(JSON.stringify(run.requests[0]!.body)).toContain(`data:image/png;base64,${png.toString("base64")}`);
});

test("names a deleted base branch, and does not blame the token", async () => {
  const { runAction, pushPullRequest } = await createHostedProject(createJob({}));
  const event = pushPullRequest({ "a.txt": "two\n" });
  event.payload.pull_request.base.ref = "release";
  const { code, log } = await runAction(event, tasks);
  expect(code).toBe(4);
  expect(log).toContain("The branch release does not exist");
  expect(log).not.toContain("contents: read");
});

test("on `pull_request_target`, warns of the files that do not reach the task", async () => {
  const { project, checkOut, runAction, pushPullRequest } = await createHostedProject({
    ...createJob({}),
    ".gitignore": "built\n",
  });
  const { payload } = pushPullRequest({ "a.txt": "two\n" }, { fork: true });
  const workspace = fs.mkdtempSync(`${project.root}/workspace-`);
  checkOut(workspace, "refs/heads/main");
  const event = { name: "pull_request_target", payload, ref: "refs/heads/main" };
  const options = {
    checkout: false as const,
    env: { GITHUB_WORKSPACE: workspace },
    temp: { "runner-context/lint.txt": "" },
  };
  writeFiles(workspace, { "report.txt": "", "built/app": "" });
  const run = await runAction(event, tasks, options);
  expect(run.log).toMatch(/::warning::.*do not reach them: report\.txt, built\//);
  expect(run.requestBodies).toContain("steps/lint.txt");
});

test("refuses a comment on a fork that was pushed to afterwards", async () => {
  const { github, runAction, pushPullRequest, createCommentEvent } = await createHostedProject(createJob({}));
  pushPullRequest({ "a.txt": "two\n" }, { fork: true });
  const route = "GET /repos/{owner}/{repo}/pulls/{pull_number}";
  const readPull = github.routes[route]!;
  github.routes[route] = (call) => {
    const [status, pull] = readPull(call) as [number, any];
    pull.head.repo.pushed_at = new Date().toISOString();
    return [status, pull];
  };
  const run = await runAction(createCommentEvent(7, "/runner go"), tasks, { checkout: false });
  expect(run).toMatchObject({ code: 2, requests: [], log: expect.stringContaining("a push after this comment") });
});
