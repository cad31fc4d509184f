import { execFileSync } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import { expect, test } from "@jest/globals";
import { useProviders } from "../model/support.ts";
import { readText, writeFiles } from "../support/project.ts";
import { useServers } from "../support/servers.ts";
import { createTokenServices, SUBJECT } from "../support/token-services.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const { listen } = useServers();
const { connectBackEnds } = useProviders();

const OPENAI = { workload_identity: { identity_provider_id: "idp_1", service_account_id: "svc_1" } };
const ANTHROPIC = { api: "anthropic", workload_identity: { federation_rule_id: "fdrl_1", organization_id: "org-1" } };
const INPUTS = { prompt: "Look.", "openai-api-key": "" };
const REQUEST_TOKEN = "made-up-request-token-0123456789";

/** The token services' URLs are constants, so the fake is a proxy that terminates each tunnel itself. */
async function startTokenServices(root: string, getResponse?: Parameters<typeof createTokenServices>[0]) {
  const services = createTokenServices(getResponse);
  const key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout -";
  const names = "-subj /CN=tokens.test -addext subjectAltName=DNS:auth.openai.com,DNS:api.anthropic.com";
  const pem = execFileSync("openssl", `req -x509 ${key} ${names}`.split(" "), { stdio: "pipe" });
  writeFiles(root, { "tokens.pem": pem });
  const tlsServer = https.createServer({ key: pem, cert: pem }, services.handleRequest);
  const server = http.createServer(services.handleRequest).on("connect", (_, socket) => {
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    tlsServer.emit("connection", socket);
  });
  const url = `http://127.0.0.1:${await listen(server)}`;
  const env = {
    HTTPS_PROXY: url,
    NODE_EXTRA_CA_CERTS: `${root}/tokens.pem`,
    ACTIONS_ID_TOKEN_REQUEST_URL: `${url}/idtoken?api-version=2.0`,
    ACTIONS_ID_TOKEN_REQUEST_TOKEN: REQUEST_TOKEN,
  };
  return { ...services, env };
}

test("runs with no API key, replaces a revoked token, and leaks no token", async () => {
  const { project, createScheduleEvent, runAction } = await createHostedProject({
    "runner.yaml": { provider: OPENAI },
  });
  const { env, exchanges, accessTokens, identityTokens } = await startTokenServices(project.root);
  const listTokens = () => [...accessTokens, ...identityTokens, REQUEST_TOKEN];
  const createSteps = () => [
    { shell: "env; cat /proc/*/environ" },
    { status: 401 },
    { outputText: `Tokens: ${listTokens().join(" ")}` },
  ];
  const run = await runAction(
    createScheduleEvent(),
    { ...INPUTS, out: project.out },
    { env: { ...env, RUNNER_DEBUG: "1" }, script: (_, index) => createSteps()[index] ?? { outputText: "Done." } },
  );
  expect(run).toMatchObject({ code: 0, outputs: { status: "passed" } });
  expect(exchanges.map(({ url }) => url)).toEqual(Array(2).fill("https://auth.openai.com/oauth/token"));
  expect(run.requests.at(-1)?.headers.authorization).toBe(`Bearer ${accessTokens[1]}`);
  expect(run.requests[1]?.outputs[0]).toContain("PATH=");
  expect(run.requests[1]?.outputs[0]).not.toContain("ACTIONS_ID_TOKEN");
  expect(run.log).toContain(`::add-mask::${accessTokens[1]}`);

  const files = fs.readdirSync(project.out, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const published = [
    run.log.replace(/^::add-mask::.*$/gm, ""),
    run.summary,
    JSON.stringify(run.outputs),
    ...files.map((file) => readText(file.parentPath, file.name)),
  ].join("\n");
  expect(published).toContain("Tokens: *** ***");
  expect(listTokens().filter((token) => published.includes(token))).toEqual([]);
});

test("exchanges with Anthropic for an additional provider, whatever its base_url", async () => {
  const { url, requests } = await connectBackEnds([]);
  const { project, createScheduleEvent, runAction } = await createHostedProject({
    "runner.yaml": {
      providers: { claude: { ...ANTHROPIC, base_url: url } },
      models: { "claude-opus-5-5": { provider: "claude" } },
    },
  });
  const { env, exchanges, accessTokens } = await startTokenServices(project.root);
  const run = await runAction(createScheduleEvent(), { ...INPUTS, model: "claude-opus-5-5" }, { env });
  expect(run.outputs.status).toBe("passed");
  expect(exchanges).toMatchObject([{ url: "https://api.anthropic.com/v1/oauth/token" }]);
  expect(requests).toMatchObject([{ headers: { authorization: `Bearer ${accessTokens[0]}` } }]);
});

test("uses the base branch's identity, and reports the claims if no rule matches", async () => {
  const { project, pushPullRequest, runAction } = await createHostedProject({ "runner.yaml": { provider: OPENAI } });
  const { env, exchanges } = await startTokenServices(project.root, () => ({ status: 401 }));
  const provider = { workload_identity: { identity_provider_id: "idp_other", service_account_id: "svc_other" } };
  const run = await runAction(pushPullRequest({ "runner.yaml": { provider } }), INPUTS, { env });
  expect(run).toMatchObject({ outputs: { status: "error" }, requests: [], log: expect.stringContaining(SUBJECT) });
  expect(exchanges).toMatchObject([{ body: OPENAI.workload_identity }]);
});

test("requests no token for a task that calls no model", async () => {
  const { project, createScheduleEvent, runAction } = await createHostedProject({
    "runner.yaml": { provider: OPENAI },
    "fix.yaml": { prompt: "Fix.", checks: "true", run_if: "checks_fail" },
  });
  const { env, identityTokens } = await startTokenServices(project.root);
  const run = await runAction(createScheduleEvent(), { tasks: "fix.yaml", "openai-api-key": "" }, { env });
  expect(run).toMatchObject({ code: 0, requests: [] });
  expect(identityTokens).toEqual([]);
});

test("names the missing permission if the job has no OIDC token", async () => {
  const { createScheduleEvent, runAction } = await createHostedProject({ "runner.yaml": { provider: OPENAI } });
  const run = await runAction(createScheduleEvent(), INPUTS);
  expect(run).toMatchObject({ code: 2, log: expect.stringContaining("id-token: write") });
});

test("skips a fork's pull request, which has no OIDC token", async () => {
  const { pushPullRequest, runAction } = await createHostedProject({ "runner.yaml": { provider: OPENAI } });
  const run = await runAction(pushPullRequest({ "a.txt": "two\n" }, { fork: true }), INPUTS);
  expect(run).toMatchObject({ outputs: { status: "skipped" }, log: expect.stringContaining("no OIDC token") });
});
