import path from "node:path";
import { expect, test } from "@jest/globals";
import { HttpError } from "../support/github-routes.ts";
import { getGitHubEnv } from "../support/github-user.ts";
import { commitFiles, git, writeFiles } from "../support/project.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const pullRequestTask = { publish: { pull_request: { title: "Tidy up" } } };
const runPublish = (hostedProject: HostedRepository, ...flags: string[]) =>
  hostedProject.project.runCli(["publish", hostedProject.project.out, ...flags], { env: getGitHubEnv(hostedProject) });

async function runAndPublish(hostedProject: HostedRepository, command: string, task: object = pullRequestTask) {
  await hostedProject.project.runBatch({ task, script: [{ shell: command }] });
  return runPublish(hostedProject);
}

test("updates one pull request across runs, unless it was closed or contains a user's commit", async () => {
  const hostedProject = await createHostedProject();
  const { github, project, resolveRef, showObject } = hostedProject;
  writeFiles(project.repo, { ".git/hooks/pre-push": "#!/bin/sh\nexit 1\n" });
  expect((await runAndPublish(hostedProject, "echo two >a.txt")).stdout).toMatch(/job: Opened .*pull\/100/);
  await runAndPublish(hostedProject, "echo three >a.txt");
  const tip = resolveRef("runner/job");
  expect([showObject("runner/job:a.txt"), resolveRef("runner/job~1")]).toEqual(["three", resolveRef("main")]);
  expect(github.pulls).toMatchObject([{ title: "Tidy up", base: "main", draft: false }]);

  github.pulls[0].state = "closed";
  expect((await runPublish(hostedProject)).stdout).toContain("were closed");
  expect(resolveRef("runner/job")).toBe(tip);
  expect(github.pulls).toHaveLength(1);
  expect(git(project.repo, "status", "--porcelain", "--branch")).toBe("## main");

  github.pulls[0].state = "open";
  const userCommit = hostedProject.pushBranch("runner/job", { "b.txt": "theirs\n" });
  const last = await runPublish(hostedProject);
  expect(last.code).toBe(0);
  expect(resolveRef("runner/job")).toBe(userCommit);
  expect(last.stdout).toContain("left alone");
});

test("reports that an empty patch leaves nothing to publish", async () => {
  expect((await runAndPublish(await createHostedProject(), "true")).stdout).toContain("Nothing to publish");
});

test("a permission error names the required setting", async () => {
  const hostedProject = await createHostedProject();
  const workflow = await runAndPublish(
    hostedProject,
    "mkdir -p .github/workflows; echo 'on: push' >.github/workflows/a.yml",
  );
  expect(workflow).toMatchObject({ code: 4, stderr: expect.stringContaining("`workflows` permission") });
  hostedProject.github.scopes = ["pull-requests"];
  expect((await runAndPublish(hostedProject, "echo two >a.txt")).stderr).toContain("`contents: write`");
  hostedProject.github.scopes.push("contents");
  const refusal = new HttpError(403, "GitHub Actions is not permitted to create or approve pull requests.");
  hostedProject.github.faults.push({ route: /POST.*pulls$/, error: refusal });
  expect((await runPublish(hostedProject)).stderr).toContain("Allow GitHub Actions to create");
  expect((await runPublish(hostedProject)).stdout).toContain("Opened");
});

test("a commit that was never pushed is not published along with the patch", async () => {
  const hostedProject = await createHostedProject();
  commitFiles(hostedProject.project.repo, { "private.txt": "mine\n" });
  expect((await runAndPublish(hostedProject, "echo two >a.txt")).stderr).toContain("Push that commit first");
  expect(git(hostedProject.remote, "branch")).toBe("* main");
});

test("excludes uncommitted files from the commit, and notes that the checks ran with them", async () => {
  const hostedProject = await createHostedProject();
  writeFiles(hostedProject.project.repo, { "mine.txt": "mine\n" });
  await runAndPublish(hostedProject, "echo two >a.txt", { ...pullRequestTask, checks: "test -f mine.txt" });
  expect(git(hostedProject.remote, "diff", "--name-only", "main", "runner/job")).toBe("a.txt");
  expect(hostedProject.github.pulls[0].body).toMatch(/not verified.*ran with uncommitted files/s);
});

test("opens a pull request in each repository of a matrix, except with --dry-run", async () => {
  const hostedProject = await createHostedProject();
  const { github, project } = hostedProject;
  commitFiles(path.join(project.root, "other"), { "a.txt": "one\n" });
  github.hostRepository(path.join(project.root, "other"), "acme/other");
  const matrix = { repo: ["app", "other"].map((name) => `${github.serverUrl}/acme/${name}.git`) };
  const selectStep = ({ body }: any) =>
    JSON.stringify(body).includes("_call_output") ? { outputText: "Done." } : { shell: "echo two >a.txt" };
  await project.runBatch({
    task: { ...pullRequestTask, matrix, repo: "{{ matrix.repo }}" },
    script: selectStep,
    env: getGitHubEnv(hostedProject),
  });

  const dry = await project.runCli(["publish", project.out, "--dry-run"], {
    env: { ...getGitHubEnv(hostedProject), GITHUB_TOKEN: undefined },
  });
  expect(dry.stdout).toMatch(
    /pull request from \S+ in acme\/app \[new_change\]\nTidy up.*update a\.txt.*in acme\/other/s,
  );
  expect(github.pulls).toEqual([]);
  writeFiles(project.out, { "killed/transcript.jsonl": "" });
  expect(await runPublish(hostedProject)).toMatchObject({ code: 4, stderr: expect.stringMatching(/^killed: /) });
  expect(github.pulls.map((pull) => pull.repo)).toEqual(["acme/app", "acme/other"]);
});

test("posts a local review to --pr only once with a user's token", async () => {
  const hostedProject = await createHostedProject();
  hostedProject.pushPullRequest({ "a.txt": "two\n" });
  git(hostedProject.project.repo, "checkout", "-q", "topic");
  hostedProject.github.viewer = { login: "someone", type: "User" };
  const findings = [{ path: "a.txt", line: 1, end_line: null, severity: "low", title: "T", body: "B", suggestion: "" }];
  await hostedProject.project.runBatch({
    task: { review: true },
    script: [{ outputText: JSON.stringify({ summary: "S", findings }) }],
  });
  for (const _time of [1, 2]) expect((await runPublish(hostedProject, "--pr", "7")).code).toBe(0);
  expect(hostedProject.github.comments).toHaveLength(1);
  expect(hostedProject.github.reviews).toHaveLength(1);
  expect(hostedProject.github.reviewComments[0].body).toMatch(/```suggestion\n```$/);
});
