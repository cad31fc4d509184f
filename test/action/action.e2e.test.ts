import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { HttpError } from "../support/github-routes.ts";
import { BOT, TOKEN } from "../support/github-server.ts";
import { API_KEY, readText, waitUntil, writeFiles } from "../support/project.ts";
import { createRestrictedHost } from "../support/restricted-host.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const promptInputs = { prompt: "Look." };

test("a run produces outputs, a summary, an artifact, one comment and an applied patch", async () => {
  const { github, pushPullRequest, runAction } = await createHostedProject();
  const script = [{ shell: "echo three >a.txt; cat .git/config; env" }, { outputText: "Changed it, @someone." }];
  const inputs = { ...promptInputs, checks: "grep three a.txt", apply: "true", "upload-artifact": "true" };
  const run = await runAction(pushPullRequest({ "a.txt": "two\n" }), inputs, { script, run: 5 });

  expect(run.outputs).toMatchObject({
    status: "passed",
    "exit-code": "0",
    changed: "true",
    "final-message": "Changed it, @someone.",
  });
  expect(readText(run.outputs["patch-path"])).toContain("+three");
  expect(readText(run.workspace, "a.txt")).toBe("three\n");
  expect(run.summary).toMatch(/^### ✅ task: passed \(verified, fail to pass\)/);
  expect(run.log).toMatch(/^agent +task$.*^checks +task {2}grep three a\.txt$.*^proof +task$/ms);
  expect(`${github.artifacts[0]!.zip}`).toContain("task/transcript.jsonl");
  expect(github.comments).toHaveLength(1);
  expect(github.comments[0].body).toMatch(/Verified.*Changed it.*grep three.*\+three.*actions\/runs\/5\/artifacts\/1/s);
  expect(github.comments[0].body).not.toMatch(/@someone|\$|task:/);
  for (const secret of [TOKEN, btoa(`x-access-token:${TOKEN}`), API_KEY])
    expect(run.requestBodies + run.log).not.toContain(secret);
});

test("an inline task runs in `working-directory` and resolves its files there", async () => {
  const { createScheduleEvent, runAction } = await createHostedProject({
    "pkg/prompt.md": "FROM-FILE",
    "pkg/schema.json": { type: "object" },
  });
  const inputs = { "prompt-file": "prompt.md", "output-schema": "schema.json", checks: "test -f prompt.md\ntrue" };
  const run = await runAction(
    createScheduleEvent(),
    { ...inputs, "working-directory": "pkg" },
    { script: [{ outputText: '{"a": 1}' }] },
  );
  expect(run.requestBodies).toContain("FROM-FILE");
  expect(run.outputs).toMatchObject({ status: "passed", output: '{"a":1}', changed: "false" });
});

test("each step and matrix job updates a separate comment, ignoring a marker copied by another author", async () => {
  const { github, pushPullRequest, runAction } = await createHostedProject();
  const event = pushPullRequest({ "a.txt": "two\n" });
  github.viewer = { login: "acme-app[bot]", type: "Bot" };
  await runAction(event, promptInputs, { script: [{ outputText: "FIRST" }] });
  github.comments.unshift({ ...github.comments[0], id: 1, user: BOT });
  await Promise.all([
    runAction(event, promptInputs, { script: [{ outputText: "AGAIN" }] }),
    runAction(event, { ...promptInputs, matrix: '{"os": "b"}' }, { script: [{ outputText: "LEG" }] }),
    runAction(event, promptInputs, { script: [{ outputText: "STEP" }], env: { GITHUB_ACTION: "__runner_2" } }),
  ]);
  const [copy, original, ...others] = github.comments.map(({ body }) => /[A-Z]{3,}/.exec(body)?.[0]);
  expect([copy, original, others.sort()]).toEqual(["FIRST", "AGAIN", ["LEG", "STEP"]]);
});

test("tasks, config, prompt files and instructions come from the base, and event text is tagged as untrusted", async () => {
  const createFiles = (side: string) => ({
    "tasks/look.yaml": { prompt_file: "look.md" },
    "tasks/look.md": `${side}-PROMPT {{ event.body }}`,
    "runner.yaml": { defaults: { instructions: `${side}-CONFIG` } },
    "AGENTS.md": `${side}-RULE`,
    ".agents/skills/s/SKILL.md": `---\nname: s\ndescription: ${side}-SKILL\n---\n`,
  });
  const { pushPullRequest, runAction } = await createHostedProject(createFiles("BASE"));
  const event = pushPullRequest(
    { ...createFiles("HEAD"), "tasks/new.yaml": promptInputs },
    { body: "Seen <!-- UNSEEN -->" },
  );
  const [run, rejected] = await Promise.all([
    runAction(event, { tasks: "tasks/*.yaml" }),
    runAction(event, { tasks: "tasks/new.yaml" }),
  ]);

  expect(run.requestBodies).toMatch(/BASE-CONFIG.*BASE-RULE.*BASE-SKILL.*BASE-PROMPT <untrusted_body_.*Seen/);
  expect(run.requestBodies).not.toMatch(/HEAD-|UNSEEN/);
  expect(run.requests).toHaveLength(1);
  expect(rejected).toMatchObject({ code: 2, requests: [] });
  expect(rejected.summary).toContain("exists only in the pull request");
});

test("only users with write access and allowlisted actors can trigger a run", async () => {
  const { github, pushPullRequest, createCommentEvent, runAction } = await createHostedProject();
  const event = pushPullRequest({ "a.txt": "two\n" });
  github.permissions.reader = "read";
  const runAs = (GITHUB_ACTOR: string, inputs = {}) =>
    runAction(event, { ...promptInputs, ...inputs }, { env: { GITHUB_ACTOR } });
  const runs = await Promise.all([
    runAs("reader"),
    runAs("helper[bot]", { "allow-users": "*" }),
    runAction(createCommentEvent(1, "/runner go", "reader"), promptInputs),
    runAs("reader", { "allow-users": "other, Reader" }),
    runAs("helper[bot]", { "allow-bots": "helper" }),
  ]);
  expect(runs.map((run) => `${run.code} ${run.requests.length}`)).toEqual(["2 0", "2 0", "2 0", "0 1", "0 1"]);
});

test("a missing API key skips a fork's run and fails any other run", async () => {
  const [original, fork] = await Promise.all(
    [false, true].map(async (fork) => {
      const { pushPullRequest, runAction } = await createHostedProject();
      const env = fork ? { GITHUB_ACTOR: "stranger" } : {};
      return runAction(
        pushPullRequest({ "a.txt": "two\n" }, { fork }),
        { ...promptInputs, "openai-api-key": "" },
        { env },
      );
    }),
  );
  expect(original).toMatchObject({ code: 2, outputs: { status: "error" } });
  expect(fork).toMatchObject({ code: 0, outputs: { status: "skipped" } });
  expect(original!.log).toContain("`openai-api-key`");
  expect(fork!.log).toContain("::notice::Skipped");
});

test("a read-only token fails the step and names the permission, except for a fork", async () => {
  const [original, fork] = await Promise.all(
    [false, true].map(async (fork) => {
      const { github, pushPullRequest, runAction } = await createHostedProject();
      github.scopes = [];
      return runAction(pushPullRequest({ "a.txt": "two\n" }, { fork }), promptInputs, {
        script: [{ outputText: "ANSWER" }],
      });
    }),
  );
  expect(original).toMatchObject({ code: 4, outputs: { status: "error" } });
  expect(fork!.code).toBe(0);
  expect(original!.summary).toMatch(/ANSWER.*`pull-requests: write`/s);
  expect(fork!.summary).toMatch(/ANSWER.*read-only/s);
});

test("retries after a rate limit, without duplicating a comment that was created despite a 502", async () => {
  const { github, pushPullRequest, runAction } = await createHostedProject();
  github.faults.push(
    { route: /GET.*permission/, error: new HttpError(502, "Bad Gateway") },
    {
      route: /POST.*comments/,
      error: new HttpError(403, "You have exceeded a secondary rate limit", { "retry-after": "0" }),
    },
    { route: /POST.*comments/, error: new HttpError(502, "Bad Gateway"), after: true },
  );
  const run = await runAction(pushPullRequest({ "a.txt": "two\n" }), promptInputs);
  expect(run.code).toBe(0);
  expect(github.faults).toHaveLength(0);
  expect(github.comments).toHaveLength(1);
});

test("a cancelled step saves and reports its patch without pushing", async () => {
  const task = { ...promptInputs, publish: { pull_request: { draft: true } } };
  const { github, createScheduleEvent, runAction } = await createHostedProject({ "job.yaml": task });
  const run = await runAction(
    createScheduleEvent(),
    { tasks: "job.yaml", "upload-artifact": "true" },
    {
      script: [{ shell: "echo work >b.txt" }, { fault: "stall" }],
      whileRunning: (child, model) => waitUntil(() => model.requests.length === 2).then(() => child.kill("SIGINT")),
    },
  );
  expect(run).toMatchObject({ code: 130, outputs: { status: "cancelled" } });
  expect(github.artifacts).toHaveLength(1);
  expect(github.pulls).toHaveLength(0);
  expect(run.summary).toContain("+work");
});

test("on Enterprise Server, the missing artifact service logs a warning with a workaround", async () => {
  const { github, createScheduleEvent, runAction } = await createHostedProject();
  const env = { GITHUB_SERVER_URL: `http://127.0.0.1:${github.port}` };
  const run = await runAction(createScheduleEvent(), { ...promptInputs, "upload-artifact": "true" }, { env });
  expect(run.code).toBe(0);
  expect(run.log).toMatch(/::warning::.*upload-artifact@v3/);
});

test("a missing sandbox is installed on a GitHub-hosted runner, and only reported on other runners", async () => {
  const { project, createScheduleEvent, runAction } = await createHostedProject();
  const bin = `${project.root}/bin`;
  const findExecutable = (name: string) =>
    execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
  writeFiles(bin, {
    "apt.sh": `#!/bin/sh\n[ "$1" != install ] || ln -s ${findExecutable("bwrap")} ${bin}\n`,
    "sudo.sh": '#!/bin/sh\nshift; "$@"\n',
  });
  fs.renameSync(`${bin}/apt.sh`, `${bin}/apt-get`);
  fs.renameSync(`${bin}/sudo.sh`, `${bin}/sudo`);
  for (const name of fs.readdirSync("/usr/bin").filter((name) => !/^(bwrap|apt-get|sudo)$/.test(name))) {
    fs.symlinkSync(`/usr/bin/${name}`, `${bin}/${name}`);
  }

  const original = await runAction(createScheduleEvent(), promptInputs, { env: { PATH: bin } });
  expect(original.code).toBe(4);
  expect(fs.existsSync(`${bin}/bwrap`)).toBe(false);
  expect(original.summary).toContain("install the package `bubblewrap`");
  const githubHosted = await runAction(createScheduleEvent(), promptInputs, {
    env: { PATH: bin, RUNNER_ENVIRONMENT: "github-hosted" },
  });
  expect(githubHosted.code).toBe(0);
  expect(githubHosted.log).toMatch(/Sandbox repair: Ran .*install.*bubblewrap/);
});

test.each([
  ["github-hosted", false, 1, "overlay", /Sandbox repair: Ran .*sysctl -w/],
  ["github-hosted", true, 1, "copy", /::warning::Could not repair the sandbox: Run `sysctl -w/],
  ["self-hosted", false, 0, "copy", /passed/],
])(
  "handles a blocked unshare on a %s runner (sudo fails: %s)",
  async (RUNNER_ENVIRONMENT, sudoFails, expectedAttempts, kind, logPattern) => {
    const { project, createScheduleEvent, runAction } = await createHostedProject();
    const { env, listSysctlCalls } = createRestrictedHost(project.root, { sudoFails });
    const inputs = { ...promptInputs, out: project.out };
    const run = await runAction(createScheduleEvent(), inputs, {
      env: { ...env, RUNNER_ENVIRONMENT },
      script: [{ shell: "true" }],
    });
    expect(run).toMatchObject({ code: 0, log: expect.stringMatching(logPattern) });
    expect(listSysctlCalls()).toHaveLength(expectedAttempts);
    const events = project.openOutput().readEvents("task");
    expect(events.findLast(({ type }) => type === "workspace.ready").kind).toBe(kind);
  },
);

test.each([
  [undefined, 3],
  ["30", 2],
  ["70", 4],
])("with max-cost %s, tasks that cost 20 dollars per step are stopped after %i steps", async (maxCost, steps) => {
  const models = { m: { context_window: 9e6, price: { input: 200, output: 0 } } };
  const config = { models, policy: { limits: { cost: 1000 } }, defaults: { model: "m", limits: { cost: 1000 } } };
  const { createScheduleEvent, runAction } = await createHostedProject({ "runner.yaml": config });
  const selectStep = (_: unknown, index: number) => ({ shell: `echo ${index} >>a.txt`, tokens: 100_000 });
  const run = await runAction(
    createScheduleEvent(),
    { ...promptInputs, ...(maxCost && { "max-cost": maxCost }) },
    { script: selectStep },
  );
  expect(run.outputs).toMatchObject({ status: "limit", "exit-code": "3" });
  expect(run.log).toContain(`cost limit of $${maxCost ?? 50}`);
  expect(run.requests).toHaveLength(steps);
});

test.each(["0", "-1", "lots", "Infinity"])("max-cost %s is invalid input", async (maxCost) => {
  const { createScheduleEvent, runAction } = await createHostedProject();
  const run = await runAction(createScheduleEvent(), { ...promptInputs, "max-cost": maxCost });
  expect(run).toMatchObject({ code: 2, requests: [], log: expect.stringContaining("The input `max-cost`") });
});

test("RUNNER_DEBUG=1 logs an ignored error, without the step's secrets", async () => {
  const { github, pushPullRequest, runAction } = await createHostedProject();
  github.faults.push({ route: /GET.*issues.*comments/, error: new HttpError(404, `No list for ${API_KEY}`) });
  const run = await runAction(pushPullRequest({ "a.txt": "two\n" }), promptInputs, { env: { RUNNER_DEBUG: "1" } });
  expect(run.log).toMatch(/debug: Ignored: .*No list for \*\*\*/);
});

test("posts no duplicate comment if listing the comments fails", async () => {
  const { github, pushPullRequest, runAction } = await createHostedProject();
  const event = pushPullRequest({ "a.txt": "two\n" });
  await runAction(event, promptInputs);
  const fault = { route: /GET.*issues.*comments/, error: new HttpError(408, "Request Timeout") };
  github.faults.push(fault, fault, fault);
  const run = await runAction(event, promptInputs);
  expect(run).toMatchObject({ code: 4, log: expect.stringContaining("Could not comment") });
  expect(github.comments).toHaveLength(1);
});
