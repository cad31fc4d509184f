import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { useProviders } from "../model/support.ts";
import { formatPatch, type ModelRequest, type Step } from "../support/model-server.ts";
import { API_KEY, type CliOptions, git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const { connectBackEnds } = useProviders();

const READ_STEP = { shell: "cat code.txt" };
const PATCH = formatPatch("*** Add File: copy.txt", "+code");
const STEPS: Step[] = [READ_STEP, { patch: PATCH }, { outputText: "DONE" }];

async function runLiveDoctor(config: object, options: CliOptions = {}, args: string[] = []) {
  const project = createProject();
  writeFiles(project.root, { "runner.yaml": { provider: { dialect: "openai" }, ...config }, "tmp/.keep": "" });
  const run = await project.runCli(["doctor", "--live", "--config", `${project.root}/runner.yaml`, ...args], {
    ...options,
    env: { TMPDIR: `${project.root}/tmp`, ...options.env },
  });
  const lines = [...run.stdout.matchAll(/^(\w+) +(\w+) +(.*)$/gm)];
  const report = Object.fromEntries(lines.map(([, mark, subject, text]) => [subject, `${mark}: ${text}`]));
  return { ...run, project, report };
}

test("reports each feature of a working model, and leaves the user's repository and defaults alone", async () => {
  let code = "";
  function createStep({ outputs }: ModelRequest, index: number): Step {
    code ||= /\b\d{6}\b/.exec(outputs[0] ?? "")?.[0] ?? "";
    return { ...(STEPS[index] ?? { outputText: code }), fields: { model: "gpt-6-luna" } };
  }
  const defaults = { model: "my-deployment", setup: "exit 1", checks: "exit 1" };
  const run = await runLiveDoctor({ defaults, policy: { sandbox: "read-only" } }, { script: createStep });
  expect(run.report).toMatchObject({
    model: expect.stringMatching(/^ok: my-deployment .* as gpt-6-luna/),
    tools: expect.stringMatching(/^ok/),
    patch: expect.stringMatching(/^ok/),
    reasoning: expect.stringMatching(/^ok/),
    cache: expect.stringMatching(/^ok/),
    compact: expect.stringMatching(/^ok.*the server's compaction/),
    price: expect.stringMatching(/^ok: \$0.1 input.*the runner's table/),
  });
  expect(run.code).toBe(0);
  expect(run.requests[0]?.body.max_output_tokens).toBe(2048);
  expect(JSON.stringify(run.requests)).not.toContain(run.project.repo);
  expect(git(run.project.repo, "status", "--short", "--ignored")).toBe("");
  expect(fs.globSync("runner-doctor-*", { cwd: `${run.project.root}/tmp` })).toEqual([]);
});

test("checks every configured model, and passes those that have no cache or price", async () => {
  const { url, protocolErrors } = await connectBackEnds([READ_STEP, { call: "apply_patch", args: { input: PATCH } }]);
  const run = await runLiveDoctor({
    provider: { api: "anthropic", base_url: url },
    providers: { local: { api: "chat", base_url: url } },
    defaults: { model: "claude-opus-5-5" },
    models: { "my-model": { provider: "local" } },
  });
  expect(run.stdout).toMatch(/ok +model +claude-opus-5-5.*ok +cache.*genai-prices.*ok +model +my-model/s);
  expect(run.report).toMatchObject({
    reasoning: expect.stringMatching(/^ok/),
    cache: expect.stringMatching(/^note/),
    compact: expect.stringContaining("its summary"),
    price: expect.stringMatching(/^note.*models.my-model.price/),
  });
  expect(run.code).toBe(0);
  expect(protocolErrors).toEqual([]);
});

const REFUSED_REASONING = { status: 400, code: "invalid_encrypted_content" };

test.each<[string, string, RegExp, Step[]]>([
  ["a refused key", "model", /OPENAI_API_KEY/, [{ status: 401, message: `Bad key ${API_KEY}` }]],
  ["a model that calls no tool", "tools", /--jinja/, [{ outputText: "Hello" }]],
  ["a patch that never applies", "patch", /provider.dialect/, [READ_STEP, { patch: "not a patch" }]],
  ["refused reasoning", "reasoning", /provider.base_url/, STEPS.toSpliced(1, 0, REFUSED_REASONING)],
  ["a refused request after compaction", "compact", /provider.api/, [...STEPS, { status: 400 }]],
])("fails with the setting to change for %s", async (_, subject, expected, script) => {
  const { code, report, stdout } = await runLiveDoctor({}, { script });
  expect(report[subject]).toMatch(new RegExp(`^FAIL.*${expected.source}`));
  expect(stdout).not.toContain(API_KEY);
  expect(code).toBe(4);
});

test("sends no request after the cost limit", async () => {
  const run = await runLiveDoctor({}, { script: () => ({ ...READ_STEP, tokens: 60_000 }) });
  expect(run).toMatchObject({ code: 4, report: { model: expect.stringMatching(/^FAIL.*--max-cost/) } });
  expect(run.requests).toHaveLength(1);
});

test("stops a stalled model at the time limit", async () => {
  const run = await runLiveDoctor({}, { script: () => ({ fault: "stall" }) }, ["--max-time", "1s"]);
  expect(run).toMatchObject({ code: 4, report: { model: expect.stringMatching(/^FAIL.*--max-time/) } });
});

test("fails without a request if the model cannot work with the provider", async () => {
  const run = await runLiveDoctor({ provider: { api: "chat", dialect: "openai" } });
  expect(run).toMatchObject({ code: 4, requests: [], report: { model: expect.stringMatching(/^FAIL.*provider.api/) } });
});

test("checks no further model after SIGINT", async () => {
  const { promise: requested, resolve } = Promise.withResolvers<void>();
  const selectStep = (): Step => {
    resolve();
    return { fault: "stall" };
  };
  const interruptOnRequest: CliOptions["whileRunning"] = (child) => requested.then(() => child.kill("SIGINT"));
  const run = await runLiveDoctor(
    { defaults: { model: ["first", "second"] } },
    { script: selectStep, whileRunning: interruptOnRequest },
  );
  expect(run.code).toBe(130);
  expect(run.requests).toHaveLength(1);
});
