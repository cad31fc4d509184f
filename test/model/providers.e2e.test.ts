// Several providers in one config, and the built CLI against them.
import { expect, test } from "@jest/globals";
import { findProviderWithoutKey } from "../../src/batch/provider.ts";
import { loadConfig } from "../../src/task/config/load.ts";
import { loadTasksFromSpec } from "../../src/task/load-tasks.ts";
import { API_KEY, readText, useProjects, writeFiles } from "../support/project.ts";
import { createRestrictedHost } from "../support/restricted-host.ts";
import { useProviders } from "./support.ts";

const project = useProjects();
const { connectBackEnds } = useProviders();

function loadTestConfig(configFile: object, options: object = { file: "runner.yaml" }) {
  const { repo } = project();
  writeFiles(repo, { "runner.yaml": configFile });
  return {
    config: loadConfig({ cwd: repo, env: { ANTHROPIC_BASE_URL: "http://127.0.0.1:9" }, ...options }),
    cwd: repo,
  };
}

test("each provider has its own base URL and key, which only a trusted config can set", async () => {
  const providers = {
    claude: { api: "anthropic" },
    "my-gemini": { api: "chat", base_url: "https://generativelanguage.googleapis.com/v1beta/openai" },
  };
  const configFile = { providers, models: { flash: { provider: "my-gemini" } } };
  const { config, cwd } = loadTestConfig(configFile);
  expect(config.providers).toMatchObject({
    claude: { baseUrl: "http://127.0.0.1:9", apiKeyEnv: "ANTHROPIC_API_KEY" },
    "my-gemini": { apiKeyEnv: "MY_GEMINI_API_KEY", dialect: "portable" },
  });

  const loadTask = (task: object) => loadTasksFromSpec({ prompt: "Go.", ...task }, { config, cwd });
  const findMissingKey = async (task: object, env = {}) =>
    findProviderWithoutKey({ config, env, apiKey: undefined }, await loadTask(task))?.apiKeyEnv;
  const env = { MY_GEMINI_API_KEY: "made-up" };
  expect([
    await findMissingKey({ model: "flash" }),
    await findMissingKey({ model: "flash" }, env),
    await findMissingKey({ model: "flash", audit: "other" }, env),
  ]).toEqual(["MY_GEMINI_API_KEY", undefined, "OPENAI_API_KEY"]);
  await expect(loadTask({ sandbox: { env: "MY_GEMINI_API_KEY" } })).rejects.toThrow("is a runner credential");
  expect(() => loadTestConfig(configFile, {})).toThrow(/providers.*only an explicitly passed config/);
  expect(() => loadTestConfig({ models: configFile.models })).toThrow(/unknown provider "my-gemini"/);
});

test("the Action's inputs change only the main provider", () => {
  const inputs = { trusted: true, provider: { api: "anthropic", baseUrl: "http://127.0.0.1:8" } };
  expect(loadTestConfig({ providers: { openai: {} } }, inputs).config).toMatchObject({
    provider: { api: "anthropic", baseUrl: "http://127.0.0.1:8", apiKeyEnv: "ANTHROPIC_API_KEY" },
    providers: { openai: { baseUrl: "https://api.openai.com/v1", apiKeyEnv: "OPENAI_API_KEY" } },
  });
});

test("escalates across three protocols, and sends each key only to its provider", async () => {
  const keys = { CLAUDE_API_KEY: "made-up-one", GEMINI_API_KEY: "made-up-two" };
  const work = [
    { shell: "env; cat keys; echo x >> a.txt" },
    { shell: "cat a.txt", tokens: 60_000 },
    { outputText: "Notes." },
    { shell: "true" },
  ];
  const { url, requests, protocolErrors } = await connectBackEnds(work);
  const small = { context_window: 100_000, compact_at: 50_000 };
  const run = await project({ "a.txt": "", keys: Object.values(keys).join("\n") }).runBatch({
    env: keys,
    config: {
      providers: { claude: { api: "anthropic", base_url: url }, gemini: { api: "chat", base_url: url } },
      models: {
        "claude-opus-5-5": { provider: "claude", ...small },
        "gemini-3.5-flash": { provider: "gemini", ...small },
      },
    },
    task: {
      model: ["gpt-6.1-terra", "claude-opus-5-5", "gemini-3.5-flash"],
      checks: "test $(wc -l < a.txt) = 2",
      repair_rounds: 0,
    },
  });
  expect(protocolErrors).toEqual([]);
  expect(run.readResult()).toMatchObject({
    status: "passed",
    verified: true,
    model: "gemini-3.5-flash",
    cost: expect.any(Number),
  });
  const causes = run.readEvents().flatMap((event) => (event.type === "context.replaced" ? event.cause : []));
  expect(causes).toEqual(["model_change", "summary", "model_change", "summary"]);

  const findKeys = (sent: unknown) =>
    [API_KEY, ...Object.values(keys)].filter((key) => JSON.stringify(sent).includes(key));
  const listRequestsTo = (route: string) => requests.filter((request: any) => request.url.includes(route));
  expect([run.requests, listRequestsTo("messages"), listRequestsTo("chat"), run.readEvents()].map(findKeys)).toEqual([
    [API_KEY],
    [keys.CLAUDE_API_KEY],
    [keys.GEMINI_API_KEY],
    [],
  ]);
  expect(run.requests[0]!.body.service_tier).toBe("flex");
});

test("exec is not flex, has strict tools, prints only the JSON, and loads neither the library nor the price list", async () => {
  const { runCli, root } = project();
  writeFiles(root, {
    "runner.yaml": { provider: { dialect: "openai" } },
    "schema.json": { type: "object" },
    "loaded.cjs": `const fs = require("fs"), read = fs.readFileSync;
      fs.readFileSync = (file, ...rest) => (fs.appendFileSync(__dirname + "/loaded", file + "\\n"), read(file, ...rest));`,
  });
  const script = [
    { shell: "echo ran", args: { workdir: null, timeout_ms: null } },
    { outputText: '<think>Hm.</think>Here: {"n": 1}' },
  ];
  const flags = ["--config", `${root}/runner.yaml`, "--output-schema", `${root}/schema.json`];
  const run = await runCli(["exec", ...flags, "Go."], {
    script,
    env: { NODE_OPTIONS: `--require ${root}/loaded.cjs` },
  });
  const { body, outputs } = run.requests[1]!;
  expect([run.stdout, outputs, body.service_tier]).toEqual(['{"n": 1}\n', ["Exit code: 0\nran\n"], undefined]);
  expect(body.tools.filter((tool: any) => tool.type === "function" && !tool.strict)).toEqual([]);
  expect(readText(root, "loaded").match(/(main|anthropic|chat|price-list)(?=\.chunk\.js\n)/g)).toEqual(["main"]);
});

test("the batch cost limit applies to a model with no price", async () => {
  const selectStep = (_: unknown, index: number) => ({ shell: `echo ${index} >> a.txt`, tokens: 90_000 });
  const run = await project().runBatch({ task: { model: "team" }, args: ["--max-cost", "10"], script: selectStep });
  expect(run.readResult()).toMatchObject({ reason: "batch_cost_limit", cost: null, steps: 3 });
  expect(run.stderr).toContain("Warning: team has no known price");
});

test("a pairing that cannot work is refused by validate, and by batch before any request", async () => {
  const { runBatch, runCli, root } = project();
  const config = { provider: { api: "chat", dialect: "openai" } };
  writeFiles(root, { "chat.yaml": config, "chat-task.yaml": { prompt: "Go." } });
  const expected = { code: 2, requests: [], stderr: expect.stringContaining("Set provider.api to responses") };
  expect(await runCli(["validate", `${root}/chat-task.yaml`, "--config", `${root}/chat.yaml`])).toMatchObject(expected);
  expect(await runBatch({ config })).toMatchObject(expected);
});

test("a time_limit result reports the time spent on rate limits", async () => {
  const run = await project().runBatch({
    task: { limits: { time: "3s" } },
    script: [{ status: 429, headers: { "retry-after": "60" } }],
  });
  expect(run.readResult()).toMatchObject({
    reason: "time_limit",
    detail: expect.stringContaining("of waiting on the provider's rate limits"),
  });
});

test("sends no request if the sandbox cannot start", async () => {
  const { runBatch, root } = project();
  const run = await runBatch({ env: createRestrictedHost(root, { deniesBubblewrap: true }).env });
  expect([run.readResult().reason, run.requests]).toEqual(["sandbox_error", []]);
});
