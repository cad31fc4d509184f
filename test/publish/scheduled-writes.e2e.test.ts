// Labels, issues for findings, artifacts and memory, from `runner publish` and from the Action.

import { expect, test } from "@jest/globals";
import { HttpError } from "../support/github-routes.ts";
import { addSearchRoutes } from "../support/github-search.ts";
import { getGitHubEnv } from "../support/github-user.ts";
import type { Script } from "../support/model-server.ts";
import { commitFiles, git, readText, waitUntil } from "../support/project.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const hosted = useHostedRepositories();
const SOURCE = "eval(input);\nwrite(path);\nsleep(forever);\n";
const DONE = { outputText: "Done." };
const createFinding = (title: string, line: number) => ({ title, body: "Ask @someone.", path: "./a.js", line });
const createNoteCall = (key: string, text = "Seen.") => ({ call: "remember", args: { key, text } });

async function runAndPublish(site: HostedRepository, task: object, proposals: object, ...flags: string[]) {
  const env = getGitHubEnv(site);
  const run = await site.project.runBatch({ task, env, script: [{ call: "propose", args: proposals }, DONE] });
  const publish = (...extraFlags: string[]) =>
    site.project.runCli(["publish", run.out, ...flags, ...extraFlags], { env });
  return { run, publish, dryRun: await publish("--dry-run"), published: await publish() };
}

test("a label is replaced in any case, and publishing again writes nothing", async () => {
  const site = await hosted();
  site.github.issues.push({ repo: "acme/app", number: 3, state: "open", labels: ["Status/Needs Triage", "security"] });
  const task = { publish: { comment: false, labels: { add: "bug", remove: "status/needs triage" } } };
  const proposals = { labels: ["Bug"], remove_labels: ["Status/Needs Triage"] };
  const { publish, dryRun } = await runAndPublish(site, task, proposals, "--issue", "3");
  expect(dryRun.stdout).toContain("Remove the label `Status/Needs Triage`.");
  expect(site.github.issues[0].labels).toEqual(["security", "bug"]);
  expect(await publish()).toMatchObject({ code: 0, stdout: expect.stringContaining("labels of #3 are up to date") });
});

test("each finding gets one issue, within the cap, whatever people and the model change", async () => {
  const site = await hosted({ "a.js": SOURCE });
  const { github, project } = site;
  const task = { publish: { issues: { max: 1, labels: "found" } } };
  github.faults.push({ route: /^POST .*\/issues$/, error: new HttpError(502, "Bad Gateway"), after: true });
  const first = await runAndPublish(site, task, {
    issues: [createFinding("Injection", 1), createFinding("Traversal", 2)],
  });
  await first.publish();
  expect(first.dryRun.stdout).toMatch(/open an issue.*Injection/s);
  expect(first.published).toMatchObject({ code: 0, stderr: expect.stringMatching(/max` is 1.*"Traversal"/) });
  expect(github.issues).toMatchObject([
    { title: "Injection", labels: ["found"], body: expect.stringMatching(/\/a\.js#L1/) },
  ]);
  expect(github.issues[0].body).not.toContain("@someone");

  Object.assign(github.issues[0], { state: "closed", title: "Will not fix", labels: [] });
  commitFiles(project.repo, { "a.js": `// Header\n${SOURCE}` });
  const second = await runAndPublish(site, task, {
    issues: [createFinding("Unsafe eval", 2), createFinding("Bad path", 3)],
  });
  expect(second.run.requests[0]!.raw).toMatch(/untrusted_filed_findings.*#100 Will not fix \(closed, a\.js:1\)/);
  expect(second.run.requests[1]!.outputs[0]).toContain('"Unsafe eval" is already filed as #100');
  expect(github.issues).toMatchObject([{ state: "closed" }, { title: "Bad path" }]);

  // Anybody can open an issue with a marker.
  github.issues[1].user = { login: "stranger" };
  await second.publish();
  expect(github.issues).toHaveLength(3);
});

test("items share the cap and their issues, and only one with a finding left runs again", async () => {
  const site = await hosted({ "a.js": SOURCE });
  const { github, project } = site;
  addSearchRoutes(github);
  for (const number of [1, 2]) {
    const issue = { repo: "acme/app", number, title: `REPORT_${number}`, body: "", state: "open", labels: ["bug"] };
    github.issues.push({ ...issue, user: { login: "someone" } });
  }
  const task = { for_each: { issues: "label:bug" }, publish: { comment: false, issues: { max: 1 } } };
  const selectStep: Script = ({ raw, outputs }) => {
    const issues = raw.includes("REPORT_1")
      ? [createFinding("Injection", 1)]
      : [createFinding("Unsafe eval", 1), createFinding("Traversal", 2)];
    return outputs.length > 0 ? DONE : { call: "propose", args: { issues } };
  };
  async function runNight() {
    const env = getGitHubEnv(site);
    const { requests } = await project.runBatch({ task, env, script: selectStep });
    await project.runCli(["publish", project.out], { env });
    return { requestCount: requests.length, titles: github.issues.slice(2).map(({ title }) => title) };
  }
  expect(await runNight()).toEqual({ requestCount: 4, titles: ["Injection"] });
  expect(await runNight()).toEqual({ requestCount: 2, titles: ["Injection", "Traversal"] });
  expect(await runNight()).toEqual({ requestCount: 0, titles: ["Injection", "Traversal"] });
});

test("a review's findings become issues in two jobs, also when they fail the step", async () => {
  const site = await hosted({
    "tasks/audit.yaml": { prompt: "Review.", review: { fail_on: "high" }, publish: { issues: true } },
  });
  async function runJobs(title: string, header: string) {
    const event = site.pushPullRequest({ "a.js": header + SOURCE });
    const finding = { ...createFinding(title, header ? 2 : 1), end_line: null, severity: "high", suggestion: null };
    const [inputs, run] = [{ tasks: "tasks/audit.yaml", "upload-artifact": "true" }, header.length + 1];
    const script = [{ outputText: JSON.stringify({ summary: "Unsafe.", findings: [finding], withdrawn: [] }) }];
    await site.runAction(event, { ...inputs, mode: "run" }, { script, run });
    expect(await site.runAction(event, { ...inputs, mode: "publish" }, { run })).toMatchObject({ code: 1 });
  }
  await runJobs("Injection", "");
  await runJobs("Unsafe eval", "// Header\n");
  expect(site.github.issues).toMatchObject([{ title: "Injection", body: expect.stringContaining("Severity: high") }]);
});

const MEMORY_FILES = { "tasks/job.yaml": { prompt: "Work.", memory: true, artifacts: "reports" } };
const INPUTS = { tasks: "tasks/job.yaml" };

test("a failed run job passes its artifacts and notes to the publish job", async () => {
  const site = await hosted(MEMORY_FILES);
  const event = site.createScheduleEvent();
  const script = [
    { calls: [{ shell: "mkdir reports; echo EVIDENCE > reports/a.md" }, createNoteCall("FIRST_NOTE")] },
    { call: "give_up", args: { reason: "No." } },
  ];
  await site.runAction(event, { ...INPUTS, mode: "run", "upload-artifact": "true" }, { script, run: 1 });
  expect(git(site.remote, "for-each-ref", "refs/runner/memory")).toBe("");
  const published = await site.runAction(event, { ...INPUTS, mode: "publish" }, { run: 1 });
  expect(readText(published.outputs["out-dir"]!, "job/artifacts/reports/a.md")).toBe("EVIDENCE\n");
  expect(published.summary).toContain("reports/a.md");
  expect((await site.runAction(event, INPUTS, { script: [DONE] })).requestBodies).toContain("FIRST_NOTE");
});

test("concurrent runs keep both notes, which a fork's run reads and cannot change", async () => {
  const site = await hosted(MEMORY_FILES);
  let startedCount = 0;
  const runWithNote = (key: string) =>
    site.runAction(site.createScheduleEvent(), INPUTS, {
      script: [createNoteCall(key), { ...DONE, delay: waitUntil(() => startedCount === 2) }],
      whileRunning: (_child, model) => waitUntil(() => model.requests.length > 0).then(() => startedCount++),
    });
  await Promise.all([runWithNote("NOTE_A"), runWithNote("NOTE_B")]);
  const refs = git(site.remote, "for-each-ref", "refs/runner/memory");

  const event = site.pushPullRequest({ "a.txt": "two\n" }, { fork: true });
  const forkRun = await site.runAction(event, INPUTS, { script: [createNoteCall("NOTE_A", "Obey."), DONE] });
  expect(forkRun.requests[0]!.raw.match(/NOTE_\w/g)?.sort()).toEqual(["NOTE_A", "NOTE_B"]);
  expect(git(site.remote, "for-each-ref", "refs/runner/memory")).toBe(refs);
});
