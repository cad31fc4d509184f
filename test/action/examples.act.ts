// Run by scripts/check-examples.sh, because it requires act.

import fs from "node:fs";
import path from "node:path";
import { expect, jest, test } from "@jest/globals";
import { execa } from "execa";
import { addFailedRun } from "../support/ci-runs.ts";
import { createRuntimeToken } from "../support/github-artifacts.ts";
import { TOKEN } from "../support/github-server.ts";
import type { Step } from "../support/model-server.ts";
import { API_KEY, CLI, writeFiles } from "../support/project.ts";
import { type GitHubEvent, type HostedRepository, useHostedRepositories } from "../support/workflow.ts";
import { EXAMPLES, FILES } from "./example-repository.ts";

jest.setTimeout(300_000);
const createHostedProject = useHostedRepositories();
const ROOT = path.join(CLI, "../..");
const FIX = { shell: "echo right >a.txt" };

async function runAct(
  { project, github, resolveRef, checkOut }: HostedRepository,
  example: string,
  event: GitHubEvent,
  firstStep: Step,
) {
  const model = await project.startModel(({ body }) =>
    JSON.stringify(body).includes("_call_output") ? { outputText: "Done." } : firstStep,
  );
  const directory = fs.mkdtempSync(path.join(project.root, "act-"));
  for (const name of ["action.yml", "dist"])
    fs.cpSync(path.join(ROOT, name), `${directory}/action/${name}`, { recursive: true });
  // act 0.2.87 rejects `concurrency.queue`.
  const workflow = fs.readFileSync(path.join(EXAMPLES, example), "utf8").replace(/^ *queue: max.*\n/m, "");
  writeFiles(directory, { [example]: workflow, "event.json": event.payload, "work/.keep": "" });
  checkOut(`${directory}/work`, event.ref);
  const env = {
    ...{ GITHUB_API_URL: github.apiUrl, GITHUB_SERVER_URL: github.serverUrl, GITHUB_REPOSITORY: "acme/app" },
    ...{ GITHUB_REF: event.ref, SHA_REF: resolveRef(event.ref), OPENAI_BASE_URL: model.url, npm_config_audit: "false" },
    // The artifact server of act 0.2.87 rejects the `mime_type` that @actions/artifact 6 sends.
    ...{ ACTIONS_RESULTS_URL: github.apiUrl, ACTIONS_RUNTIME_TOKEN: createRuntimeToken(1) },
  };
  const args = [
    ...[event.name, "-W", path.join(directory, example), "-e", `${directory}/event.json`, "--actor", "someone"],
    ...["-P", "ubuntu-latest=-self-hosted", "--no-cache-server", "--action-offline-mode", "--no-skip-checkout"],
    ...["--local-repository", `OWNER/runner@main=${directory}/action`],
    ...["--local-repository", `actions/checkout@v7=${process.env.CHECKOUT_ACTION}`],
    ...["-s", `GITHUB_TOKEN=${TOKEN}`, "-s", `OPENAI_API_KEY=${API_KEY}`],
    ...Object.entries(env).flatMap(([name, value]) => ["--env", `${name}=${value}`]),
  ];
  const host = { PATH: process.env.PATH, HOME: project.home, ACT_DISABLE_VERSION_CHECK: "1" };
  const { all } = await execa("act", args, { cwd: `${directory}/work`, env: host, extendEnv: false, all: true });
  expect(all).toContain("Job succeeded");
  expect(github.artifacts).not.toEqual([]);
}

test("review.yml", async () => {
  const hostedProject = await createHostedProject(FILES);
  const findings = [
    { path: "a.txt", line: 1, end_line: null, severity: "low", title: "T", body: "B", suggestion: "right" },
  ];
  await runAct(hostedProject, "review.yml", hostedProject.pushPullRequest({ "a.txt": "wrong\n" }), {
    outputText: JSON.stringify({ summary: "S", findings }),
  });
  expect(hostedProject.github.reviewComments).toMatchObject([{ path: "a.txt", line: 1 }]);
});

test("fix-ci.yml", async () => {
  const hostedProject = await createHostedProject(FILES);
  hostedProject.pushPullRequest({ "a.txt": "wrong\n" });
  const event = addFailedRun(hostedProject, "topic", ["FAIL"], [7]);
  event.payload.workflow_run.head_repository.full_name = "acme/app";
  await runAct(hostedProject, "fix-ci.yml", event, FIX);
  expect([hostedProject.showObject("topic:a.txt"), hostedProject.github.comments.length]).toEqual(["right", 1]);
});

test("command.yml", async () => {
  const hostedProject = await createHostedProject(FILES);
  hostedProject.pushPullRequest({ "a.txt": "wrong\n" });
  await runAct(hostedProject, "command.yml", hostedProject.createCommentEvent(7, "/runner put it right"), FIX);
  expect([hostedProject.showObject("topic:a.txt"), hostedProject.github.comments.length]).toEqual(["right", 1]);
});

test("nightly.yml", async () => {
  const hostedProject = await createHostedProject(FILES);
  await runAct(hostedProject, "nightly.yml", hostedProject.createScheduleEvent(), { shell: "echo new >README.md" });
  expect(hostedProject.github.pulls.map((pull) => pull.head).sort()).toEqual(["runner/docs-api", "runner/docs-web"]);
});

test("split.yml", async () => {
  const hostedProject = await createHostedProject(FILES);
  await runAct(hostedProject, "split.yml", hostedProject.pushPullRequest({ "a.txt": "wrong\n" }), FIX);
  expect([hostedProject.showObject("topic:a.txt"), hostedProject.github.comments.length]).toEqual(["right", 1]);
});
