import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { HttpError } from "../support/github-routes.ts";
import { getGitHubEnv } from "../support/github-user.ts";
import { commitFiles, git, readText, writeFiles } from "../support/project.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const hosted = useHostedRepositories();
const NO_TOKEN = { GITHUB_TOKEN: undefined };

const runPublish = (site: HostedRepository, flags: string[], env = {}) =>
  site.project.runCli(["publish", site.project.out, ...flags], { env: { ...getGitHubEnv(site), ...env } });
const respondWithEdit = ({ body, thread }: any) =>
  JSON.stringify(body).includes("_call_output")
    ? { outputText: "Done." }
    : { shell: `echo ${thread ?? "new"} >>c.txt` };
const runBatch = (site: HostedRepository, task: object) =>
  site.project.runBatch({ task, script: respondWithEdit, env: getGitHubEnv(site) });

function checkOutPull(site: HostedRepository, fields = {}) {
  site.pushPullRequest({ "a.txt": "two\n" }, fields);
  git(site.project.repo, "checkout", "-q", "topic");
}

/** The writes that a dry run lists, each with its base if it has one. */
const parseListedWrites = (stdout: string) =>
  stdout
    .split(/^=== (?:[\w-]+: )?/m)
    .slice(1)
    .map((section) =>
      [/^(.*) \[\w+\]\n/.exec(section)?.[1], /^Base: (.*)/m.exec(section)?.[1]].filter(Boolean).join(" into "),
    );

/** Records the writes that GitHub receives during `operation`, in the format of a dry run. */
async function recordWrites<Result>(site: HostedRepository, operation: () => Promise<Result>) {
  const readTopicRef = () => git(site.remote, "for-each-ref", "refs/heads/topic");
  const [calls, before] = [site.github.calls.length, readTopicRef()];
  const result = await operation();
  const writes = site.github.calls.slice(calls).flatMap(({ route, params, body }) => {
    const location = `in ${params.owner}/${params.repo}`;
    if (/^GET|git\/commits|reviewers/.test(route)) return [];
    if (route.endsWith("labels")) return params.issue_number === "7" ? `label #7 ${location}` : [];
    if (route.endsWith("issues")) return `open an issue ${location}`;
    if (route.endsWith("{issue_number}"))
      return `${body.state ? "close" : "update"} issue #${params.issue_number} ${location}`;
    if (route.includes("replies")) return `reply in review threads on #7 ${location}`;
    if (site.github.issues.some(({ number }) => `${number}` === params.issue_number)) return [];
    if (route.startsWith("PATCH") && params.pull_number === "7") return `describe #7 ${location}`;
    if (route.endsWith("graphql"))
      return body.query.startsWith("mutation") ? "resolve fixed findings on #7 in acme/app" : [];
    if (route.endsWith("reviews")) return `review #${params.pull_number} ${location}`;
    if (route.includes("comments"))
      return `Comment on #${params.issue_number ?? site.github.comments[0].number} ${location}`;
    if (route.startsWith("POST"))
      return `open a ${body.draft ? "draft " : ""}pull request from ${body.head} ${location} into ${body.base}`;
    const { number, head, base } = site.github.pulls.find((pull) => pull.number === Number(params.pull_number));
    return `update pull request #${number} from ${head} ${location} into ${base}`;
  });
  return { ...result, writes: [...(readTopicRef() === before ? [] : ["push to #7 in acme/app"]), ...writes] };
}

/** Runs `publish` with and without `--dry-run`, and asserts that the results match. */
async function compareDryAndRealRuns(site: HostedRepository, flags: string[] = []) {
  const refs = git(site.remote, "for-each-ref");
  const dry = await recordWrites(site, () => runPublish(site, [...flags, "--dry-run"]));
  expect(dry.writes).toEqual([]);
  expect(git(site.remote, "for-each-ref")).toBe(refs);
  const real = await recordWrites(site, () => runPublish(site, flags));
  expect(parseListedWrites(dry.stdout)).toEqual(real.writes);
  expect(dry.stderr.replace(/ \[\w+\]$/gm, "")).toBe(real.stderr);
  expect(dry.code).toBe(real.code);
  return { ...real, dry };
}

const PR = ["--pr", "7"];
const COMMENT = "Comment on #7 in acme/app";
const both = { publish: { push: true, pull_request: true } };
const formatOpenAction = (branch: string, base: string) =>
  `open a pull request from ${branch} in acme/app into ${base}`;

test.each([
  {
    name: "no flag",
    task: both,
    writes: [formatOpenAction("runner/job", "main")],
    offline: /from runner\/job\[-main\] in/,
  },
  {
    name: "--issue",
    task: both,
    flags: ["--issue", "3"],
    writes: [formatOpenAction("runner/job-3", "main"), "Comment on #3 in acme/app"],
    offline: /from runner\/job-3 in.*Base: main.*Comment on #3/s,
  },
  {
    name: "--pr and push",
    before: checkOutPull,
    task: both,
    flags: PR,
    writes: ["push to #7 in acme/app", COMMENT],
    offline: /^=== job: push to #7 in acme\/app.*from a fork/s,
  },
  {
    name: "--pr and pull_request",
    before: checkOutPull,
    task: { publish: { pull_request: true, comment: false } },
    flags: PR,
    writes: [formatOpenAction("runner/job-7", "topic")],
    offline: /from runner\/job-7 in.*Base: the branch of #7/s,
  },
  {
    name: "a fork",
    before: (site: HostedRepository) => checkOutPull(site, { fork: true }),
    task: both,
    flags: PR,
    writes: [COMMENT],
    offline: /Whether #7 is from a fork. If it is, the changes are not published/,
  },
  {
    name: "another base",
    before: (site: HostedRepository) => site.pushBranch("release", { "b.txt": "b\n" }),
    task: both,
    writes: [formatOpenAction("runner/job-release", "release")],
    offline: /runner\/job if release is the default branch, and runner\/job-release if not/,
  },
  {
    name: "a draft on a named branch",
    task: { checks: "false", repair_rounds: 0, publish: { pull_request: { draft: true, branch: "fix" } } },
    writes: ["open a draft pull request from fix in acme/app into main"],
    offline: /draft pull request from fix in/,
  },
])(
  "with $name, a dry run lists what the real run writes",
  async ({ before, task, flags = [], writes, offline }: any) => {
    const site = await hosted();
    before?.(site);
    await runBatch(site, task);
    site.github.calls.length = 0;
    const withoutToken = await runPublish(site, [...flags, "--dry-run"], NO_TOKEN);
    expect(withoutToken).toMatchObject({ code: 0, stdout: expect.stringMatching(offline) });
    expect(site.github.calls).toEqual([]);

    expect(await compareDryAndRealRuns(site, flags)).toMatchObject({ code: 0, writes });
  },
);

test("a dry run reflects the current state of the open pull request", async () => {
  const site = await hosted();
  await runBatch(site, both);
  await runPublish(site, []);
  expect(await compareDryAndRealRuns(site)).toMatchObject({
    writes: [],
    stdout: expect.stringContaining("is up to date"),
  });
  await runBatch(site, { ...both, prompt: "THREAD-other" });
  expect((await compareDryAndRealRuns(site)).writes).toEqual([
    "update pull request #100 from runner/job in acme/app into main",
  ]);
  site.pushBranch("runner/job", { "b.txt": "theirs\n" });
  expect((await compareDryAndRealRuns(site)).dry.stdout).toContain("left alone");
});

test("dry and real runs write only the proposals that the task allows", async () => {
  const site = await hosted();
  const { github, project } = site;
  checkOutPull(site);
  github.pulls[0].body = "THEIRS";
  const thread = site.addPost(github.reviewComments, "Why?");
  const elsewhere = site.addPost(github.reviewComments, "Why?", { number: 8 });
  const task = { publish: { labels: ["bug"], description: true, issue: { title: "Report" } } };
  const args = { labels: ["bug"], description: "OURS", issue: "REPORT" };
  await project.runBatch({ task, script: [{ call: "propose", args }] });
  const result = JSON.parse(readText(project.out, "job/result.json"));
  const propose = (proposals: object) => writeFiles(project.out, { "job/result.json": { ...result, proposals } });
  propose({
    ...result.proposals,
    labels: ["bug", "approved"],
    replies: [thread, elsewhere].map(({ id }) => ({ thread: id, body: "So." })),
  });

  const formatActions = (...actions: string[]) => [...actions.map((action) => `${action} in acme/app`), COMMENT];
  const first = await compareDryAndRealRuns(site, PR);
  expect(first.writes).toEqual(
    formatActions("label #7", "describe #7", "reply in review threads on #7", "open an issue"),
  );
  expect(first.stderr).toMatch(/does not allow "approved".*1 of the replies were not posted/s);
  expect(github.pulls[0]).toMatchObject({
    labels: ["bug"],
    body: expect.stringMatching(/^THEIRS\n\n<!--.*\nOURS\n<!--.*$/),
  });
  expect(github.issues).toMatchObject([{ title: "Report", body: expect.stringContaining("REPORT") }]);

  propose({ description: "CHANGED", issue: "" });
  expect((await compareDryAndRealRuns(site, PR)).writes).toEqual(formatActions("describe #7", "close issue #101"));
  expect(github.pulls[0].body).toMatch(/^THEIRS\n\n<!--.*\nCHANGED\n<!--.*$/);
});

test("applies the pull request settings even if a reviewer is rejected", async () => {
  const site = await hosted();
  const pull_request = {
    body: "BODY",
    commit_message: "chore: tidy",
    labels: ["bot"],
    reviewers: ["someone", "acme/platform"],
  };
  await site.project.runBatch({
    tasks: {
      a: { prompt: "Work.", publish: { pull_request } },
      b: { prompt: "Work.", publish: { pull_request: { reviewers: ["nobody"] } } },
    },
    script: respondWithEdit,
  });
  expect(await runPublish(site, [])).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("b: Could not ask for reviews"),
  });
  expect(site.github.pulls).toMatchObject([
    { labels: ["bot"], reviewers: ["someone", "platform"], body: expect.stringContaining("\nBODY\n") },
    {},
  ]);
  expect(git(site.remote, "log", "-1", "--format=%s", "runner/a")).toBe("chore: tidy");
});

test("dry and real runs reject a second independent push to one pull request", async () => {
  const site = await hosted();
  checkOutPull(site);
  const selectStep = ({ body }: any, index: number) =>
    JSON.stringify(body).includes("_call_output") ? { outputText: "Done." } : { shell: `echo ${index} >c.txt` };
  await site.project.runBatch({ task: { ...both, matrix: { n: ["a", "b"] } }, script: selectStep });
  expect(await compareDryAndRealRuns(site, PR)).toMatchObject({
    code: 4,
    stderr: expect.stringMatching(/^job-b: .*left alone/),
  });
});

test("dry and real runs agree on a matrix of repositories", async () => {
  const site = await hosted();
  const other = path.join(site.project.root, "other");
  commitFiles(other, { "a.txt": "one\n" });
  site.github.hostRepository(other, "acme/other");
  const matrix = { repo: ["app", "other"].map((name) => `${site.github.serverUrl}/acme/${name}.git`) };
  await runBatch(site, { ...both, matrix, repo: "{{ matrix.repo }}" });
  expect((await compareDryAndRealRuns(site, PR)).code).toBe(2);
  expect((await compareDryAndRealRuns(site)).writes).toHaveLength(2);
});

test("a dry run lists only the review writes that are required", async () => {
  const site = await hosted();
  checkOutPull(site);
  const runReview = (...findings: object[]) =>
    site.project.runBatch({
      task: { review: true },
      script: [{ outputText: JSON.stringify({ summary: "S", findings }) }],
    });
  await runReview({ path: "a.txt", line: 1, end_line: null, severity: "low", title: "T", body: "B", suggestion: null });
  expect((await compareDryAndRealRuns(site, PR)).writes).toEqual(["review #7 in acme/app", COMMENT]);
  expect((await compareDryAndRealRuns(site, PR)).writes).toEqual([COMMENT]);
  await runReview();
  expect((await compareDryAndRealRuns(site, PR)).writes).toEqual([COMMENT]);
  site.pushPullRequest({ "a.txt": "three\n" });
  await runReview();
  expect((await compareDryAndRealRuns(site, PR)).writes).toEqual(["resolve fixed findings on #7 in acme/app", COMMENT]);
});

test.each(["result.json", "transcript.jsonl", "changes.patch"])(
  "a corrupt %s exits with 4 in dry and real runs",
  async (file) => {
    const site = await hosted();
    await runBatch(site, both);
    writeFiles(site.project.out, { [`job/${file}`]: "not\nthis\n" });
    expect((await runPublish(site, ["--dry-run"], NO_TOKEN)).code).toBe(4);
    expect(await compareDryAndRealRuns(site)).toMatchObject({ code: 4, writes: [] });
  },
);

test("an offline dry run without the start commit reports that the patch is not validated", async () => {
  const site = await hosted();
  await runBatch(site, both);
  fs.rmSync(path.join(site.project.repo, ".git"), { recursive: true });
  const dry = await runPublish(site, ["--dry-run", "--repo", "acme/app"], NO_TOKEN);
  expect(dry).toMatchObject({ code: 0, stdout: expect.stringContaining("refused if it does not apply") });
});

test("with a token and no network, a dry run is the same as with no token", async () => {
  const site = await hosted();
  checkOutPull(site);
  await runBatch(site, both);
  const server = net.createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const GITHUB_API_URL = `http://127.0.0.1:${(server.address() as net.AddressInfo).port}`;
  await once(server.close(), "close");
  const { stdout } = await runPublish(site, [...PR, "--dry-run"], NO_TOKEN);
  expect(await runPublish(site, [...PR, "--dry-run"], { GITHUB_API_URL })).toMatchObject({ code: 0, stdout });
});

test("does not duplicate a review or pull request that was created despite a 502", async () => {
  const site = await hosted();
  checkOutPull(site);
  const findings = [
    { path: "a.txt", line: 1, end_line: null, severity: "low", title: "T", body: "", suggestion: null },
  ];
  const refusal = new HttpError(502, "Bad Gateway");
  site.github.faults.push(
    { route: /POST.*reviews/, error: refusal, after: true },
    { route: /POST.*pulls$/, error: refusal, after: true },
  );
  await site.project.runBatch({
    task: { review: true },
    script: [{ outputText: JSON.stringify({ summary: "S", findings }) }],
  });
  expect((await runPublish(site, PR)).code).toBe(0);
  expect(site.github.reviews).toHaveLength(1);
  await runBatch(site, both);
  expect((await runPublish(site, [])).stdout).toMatch(/Opened .*pull\/101/);
  expect(site.github.faults).toEqual([]);
});

test("opens a pull request on top of a need that is pushed to the target pull request", async () => {
  const site = await hosted();
  checkOutPull(site);
  const tasks = {
    need: { prompt: undefined, transform: "touch x", publish: { push: true } },
    top: { prompt: undefined, needs: ["need"], transform: "touch y", publish: { pull_request: true } },
  };
  await site.project.runBatch({ tasks });
  expect(await compareDryAndRealRuns(site, PR)).toMatchObject({ code: 0, stderr: "" });
  expect(site.resolveRef("runner/top-7^")).toBe(site.resolveRef("topic"));
});
