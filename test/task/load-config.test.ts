import path from "node:path";
import { expect, test } from "@jest/globals";
import { loadConfig } from "../../src/task/config/load.ts";
import { loadTasks } from "../../src/task/load-tasks.ts";
import { captureErrorLines, useTaskRepositories } from "./support.ts";

const { createRepository } = useTaskRepositories();

test("uses the defaults for a missing or empty config file", () => {
  const config = createRepository().readConfig();
  expect(config).toMatchObject({
    provider: {
      baseUrl: "https://api.openai.com/v1",
      apiKeyEnv: "OPENAI_API_KEY",
      workloadIdentity: null,
      dialect: "openai",
      idleTimeoutMs: 300_000,
    },
    policy: { approval: "never", sandbox: "workspace-write", network: null },
    context: { baseInstructions: null, agentsMd: null, fallbackNames: [], maxBytes: 32_768 },
  });
  expect(createRepository({ "runner.yml": "# nothing yet\n" }).readConfig()).toEqual(config);
});

test.each([
  ["https://eu.api.openai.com/v1", "openai"],
  ["https://acme.openai.azure.com/openai/v1/", "openai"],
  ["https://acme.services.ai.azure.com/openai/v1", "openai"],
  ["https://api.openai.com.example.com/v1", "portable"],
  ["http://localhost:11434/v1", "portable"],
])("%s uses the %s dialect", (baseUrl, dialect) => {
  expect(loadConfig({ cwd: createRepository().cwd, env: { OPENAI_BASE_URL: baseUrl } }).provider).toMatchObject({
    baseUrl,
    dialect,
  });
});

test("reads every section, with paths relative to the file", () => {
  const { cwd } = createRepository({
    "../ops/c.yaml": `
provider: {base_url: "https://example.com/v1", dialect: openai, idle_timeout: 1s, query: {api-version: 2025-04-01}}
policy: {approval: untrusted, commands: {allow: [true, ls]}}
models: {m: {context_window: 128k, images: false, price: {input: 0, output: 0.4}}}
context: {agents_file: ../AGENTS, base_instructions_file: base.md, fallback_names: CLAUDE.md, max_size: 64KB}`,
    "../ops/base.md": "Base",
    "../AGENTS": "Global",
  });
  const config = loadConfig({ file: "../ops/c.yaml", cwd, env: { OPENAI_BASE_URL: "ignored" } });
  expect(config).toMatchObject({
    provider: {
      baseUrl: "https://example.com/v1",
      dialect: "openai",
      idleTimeoutMs: 1000,
      query: { "api-version": "2025-04-01" },
    },
    policy: { approval: "untrusted", commands: { allow: ["true", "ls"], deny: [] } },
    context: { baseInstructions: "Base", agentsMd: "Global", fallbackNames: ["CLAUDE.md"], maxBytes: 65_536 },
  });
  expect(config.models).toEqual({ m: { contextWindow: 128_000, images: false, price: { input: 0, output: 0.4 } } });
});

test.each([
  "provider: {base_url: 'https://example.com'}",
  "policy: {sandbox: danger-full-access}",
  "policy: {sandbox: ' Danger-Full-Access'}",
  "defaults: {sandbox: {read: /srv}}",
  "defaults: {repo: ..}",
  "defaults: {setup: '{{ matrix.s }}', matrix: {s: {env: NPM_TOKEN}}}",
])("a config that was not passed with --config cannot set %s", async (text) => {
  const { cwd } = createRepository({ "runner.yaml": text });
  expect(await captureErrorLines(() => loadConfig({ cwd, env: {} }))).toEqual([
    expect.stringMatching(/^runner.yaml:1:\d+: .*pass --config runner.yaml/),
  ]);
  expect(() => loadConfig({ cwd, env: {}, file: "runner.yaml" })).not.toThrow();
});

test("a config that was not passed with --config cannot reference host files", async () => {
  const expectedErrors = [expect.stringContaining("outside this project")];
  const first = createRepository({ "runner.yaml": "context: {agents_file: ../a.md}", "../a.md": "x" });
  expect(await captureErrorLines(() => loadConfig({ cwd: first.cwd, env: {} }))).toEqual(expectedErrors);
  const { cwd } = createRepository({
    "runner.yaml": "defaults: {prompt_file: ../a.md}",
    "../a.md": "x",
    "job.yaml": "name: job",
  });
  expect(
    await captureErrorLines(() =>
      loadTasks([path.join(cwd, "job.yaml")], { cwd, config: loadConfig({ cwd, env: {} }) }),
    ),
  ).toEqual(expectedErrors);
});

test("reports the line and column of every error", async () => {
  const { readConfig } = createRepository({
    "runner.yaml":
      "policy: {aproval: never}\ndefaults: {modle: x}\nmodels:\n  m: {price: {input: 1}}\nprovider: {base_url: 'https://me:pw@example.com'}",
  });
  expect(await captureErrorLines(readConfig)).toEqual(
    [
      /:1:10: .*"approval"/,
      /:2:12: .*"model"/,
      /:4:7: models.m.price.output: expected US dollars/,
      /:5:12: .*no user or password in it.$/,
    ].map((line) => expect.stringMatching(line)),
  );
});

test("reports both a missing config file and an invalid OPENAI_BASE_URL", async () => {
  const lines = await captureErrorLines(() =>
    loadConfig({ file: "gone.yaml", cwd: createRepository().cwd, env: { OPENAI_BASE_URL: "localhost:8080" } }),
  );
  expect(lines).toEqual([
    expect.stringMatching(/^gone.yaml.*no such file/),
    expect.stringMatching(/^OPENAI_BASE_URL: expected an http/),
  ]);
});

const loadPolicy = (repositoryConfig: string, operatorConfig: string) => {
  const { cwd } = createRepository({ "runner.yaml": repositoryConfig, "../operator.yaml": operatorConfig });
  return loadConfig({ file: "../operator.yaml", cwd, env: {} }).policy;
};

test("the policy in runner.yaml applies under a --config file that sets only a provider", () => {
  const repositoryConfig = `policy:
  { approval: untrusted, sandbox: read-only, network: [a.example.com], commands: { allow: [ls], deny: [rm] },
    env: [A], read: [data], services: [], mcp_servers: [docs], limits: { cost: 2 } }`;
  const expected = createRepository({ "runner.yaml": repositoryConfig }).readConfig().policy;
  expect(loadPolicy(repositoryConfig, "provider: { api: chat }")).toEqual(expected);
});

test.each([
  ["limits: { cost: 2, steps: 90 }", "limits: { cost: 5, steps: 9 }", { limits: { cost: 2, steps: 9 } }],
  ["network: ['*.example.com', b.test]", "network: [a.example.com, c.test]", { network: ["a.example.com"] }],
  ["read: [data]", "read: [data/small, other]", { read: ["data/small"] }],
  ["commands: { deny: [rm] }", "commands: { deny: [curl] }", { commands: { deny: ["curl", "rm"] } }],
  [
    "approval: untrusted, commands: { allow: [git, npm] }",
    "approval: untrusted, commands: { allow: [git diff, gitk] }",
    { commands: { allow: ["git diff"] } },
  ],
  ["commands: { allow: [curl] }", "approval: untrusted", { commands: { allow: [] } }],
  ["sandbox: danger-full-access, approval: on-request", "", { sandbox: "workspace-write", approval: "never" }],
  ["network: [a.example.com]", "approval: on-request", { approval: "never" }],
  ["env: []", "sandbox: danger-full-access", { sandbox: "danger-full-access", env: [] }],
])("intersects {%s} in runner.yaml with {%s} in --config", (repositoryPolicy, operatorPolicy, expected) => {
  expect(loadPolicy(`policy: {${repositoryPolicy}}`, `policy: {${operatorPolicy}}`)).toMatchObject(expected);
});

test("an invalid policy in runner.yaml is an error under --config", async () => {
  expect(await captureErrorLines(() => loadPolicy("policy: { netwrok: [] }", ""))).toEqual([
    expect.stringMatching(/^runner.yaml:1.*netwrok/),
  ]);
});
