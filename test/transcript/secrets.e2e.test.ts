import fs from "node:fs";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import {
  createMaskingStream,
  createSecrets,
  findSecretsInVariable,
  maskJson,
  maskLikelyTokens,
  maskTokens,
} from "../../src/lib/secrets.ts";
import { runAgentCommand } from "../support/agent-commands.ts";
import { API_KEY, readText, useProjects } from "../support/project.ts";

const createProject = useProjects();
const TOKEN = 'tok/en+"0123456789\\abcdef';
const INSTALLATION_TOKEN = "ghs_12345_eyJhbGciOiJFUzI1NiJ9.eyJtYWRlIjoi-dXAifQ.c2ln_bmF0dXJl-MDEy";

test.each([
  [`token ${INSTALLATION_TOKEN}.`, "token ***."],
  [`https://x-access-token:${INSTALLATION_TOKEN}@example.com/a`, "https://x-access-token:***@example.com/a"],
  [`ghs_${"a1".repeat(18)}.txt`, "***.txt"],
  ["Authorization: Bearer abc", "Authorization: Bearer ***"],
])("maskTokens masks the whole token in %s", (text, expected) => expect(maskTokens(text)).toBe(expected));

const FORMATTED_TOKEN = `ghp_${"aB3".repeat(12)}`;

test.each([
  [`{"log":"a\\n${FORMATTED_TOKEN}"}`, '{"log":"a\\n***"}'],
  ["origin https://me:correct-horse@example.com/a.git", "origin https://me:***@example.com/a.git"],
  ['curl -H "Authorization: Bearer 0123456789abcdef" url', 'curl -H "Authorization: Bearer ***" url'],
  ["glpat-x7Kp2-Qm9Zr4_Tb6Wn1c", "***"],
])("maskLikelyTokens masks the credential in %s", (text, expected) => expect(maskLikelyTokens(text)).toBe(expected));

test.each([
  "docs/pypi-release-checklist-v2-final.md",
  "npm_package_devDependencies_typescript=5",
  "postgres://postgres:postgres@localhost postgres://app:$DB_PASSWORD@localhost",
  '{"url":"http://localhost:3000","email":"a@example.com"}',
  "The Authorization: Bearer header is missing.",
])("maskLikelyTokens preserves %s", (text) => expect(maskLikelyTokens(text)).toBe(text));

test.each([
  ["NPM_TOKEN", "value", ["value"]],
  ["PGPASSWORD", "value", ["value"]],
  ["AWS_SECRET_ACCESS_KEY", "value", ["value"]],
  ["DATABASE_URL", "postgres://me:hunter22@db/app", ["hunter22"]],
  ["SSH_AUTH_SOCK", "/run/agent", []],
  ["GIT_AUTHOR_NAME", "Name", []],
  ["PWD", "/work", []],
  ["MIRROR", "https://0123456789abcdef@example.com ssh://git@example.com", ["0123456789abcdef"]],
  ["SLACK_WEBHOOK_URL", "https://example.com/services/T0/B0/abcdefghijklMNOPQRSTUVWX", ["abcdefghijklMNOPQRSTUVWX"]],
  ["NOTIFY", "https://hooks.example.com/in?key=0123456789abcdef", ["0123456789abcdef"]],
  ["PING_TOKEN", "https://example.com/0123456789abcdef", ["https://example.com/0123456789abcdef", "0123456789abcdef"]],
  ["PIP_INDEX_URL", "https://example.com/aB3dE5gH7jK9mN1p/acme/simple/", ["aB3dE5gH7jK9mN1p"]],
  ["WEBHOOK_URL", "http://a-long-name-of-service-2/api/payment-notifications", []],
  ["FEED", `https://example.com/Net6PackagesInternal/MyTeamNpmFeed2024/${"0a".repeat(20)}`, []],
  ["RPC_URL", "https://example.com/v3/9aa3d95b3bc440fa88ea12eaa4456161", ["9aa3d95b3bc440fa88ea12eaa4456161"]],
  ["BOT_URL", "https://example.com/bot12:AAHdq-Tcv1vGW_Jxf7SeoSAs0K5/send", ["AAHdq-Tcv1vGW_Jxf7SeoSAs0K5"]],
  ["FEED_URL", "https://example.com/k3j9x0q2m7z1w8r4t6.json", ["k3j9x0q2m7z1w8r4t6"]],
  ["PROXY_URL", `https://example.com/${INSTALLATION_TOKEN}/x`, expect.arrayContaining([INSTALLATION_TOKEN])],
  ["TOOL_URL", "https://example.com/v1-2-3-linux-x64/x86_64-unknown-linux-gnu?v=2024-10-21-preview", []],
  ["GITHUB_HEAD_REF", "sk-learn-upgrade-to-version-2", []],
])("finds the secrets in %s", (name, value, expected) => expect(findSecretsInVariable(name, value)).toEqual(expected));

test("a secret is masked in JSON, in a URL and inside base64", () => {
  const { mask } = createSecrets([TOKEN]);
  const forms = [
    JSON.stringify(TOKEN),
    encodeURIComponent(TOKEN),
    ...["", "u:", "user"].map((prefix) => btoa(prefix + TOKEN)),
  ];
  for (const form of forms) expect(mask(form)).toMatch(/^.{0,8}\*\*\*.{0,4}$/);
});

test.each(["postgres", "abc", "unused", "placeholder", "not-needed"])("the placeholder %s is not a secret", (word) =>
  expect(createSecrets([word]).mask(word)).toBe(word),
);

test("masking a stream equals masking its complete text, for any chunk size", async () => {
  const secrets = createSecrets([TOKEN]);
  await fc.assert(
    fc.property(
      fc.array(fc.oneof(fc.constant(TOKEN), fc.string())),
      fc.integer({ min: 1, max: 20 }),
      (chunks, size) => {
        const text = chunks.join("");
        let written = "";
        const stream = createMaskingStream(secrets, (part) => (written += part));
        for (let offset = 0; offset < text.length; offset += size) stream.push(text.slice(offset, offset + size));
        stream.flush();
        expect(written).toBe(secrets.mask(text));
      },
    ),
    { seed: 1 },
  );
});

test("masked JSON stays JSON, with no secret in any key or value", async () => {
  await fc.assert(
    fc.property(fc.jsonValue(), fc.string(), (value, text) => {
      const line = JSON.stringify(maskJson({ value, [TOKEN]: [text + TOKEN] }, createSecrets([TOKEN]).mask));
      expect(JSON.parse(line)).toEqual(JSON.parse(JSON.stringify({ value, "***": [`${text}***`] })));
    }),
    { seed: 1 },
  );
});

test("masks environment secrets in requests and outputs, even when split into lines or chunks", async () => {
  const env = {
    SIGNING_KEY: "-----BEGIN KEY-----\nfirst-line-of-canary-key\nsecond-line-of-canary-key\n",
    DB_PASSWORD: "canary99",
  };
  const command = 'echo "$SIGNING_KEY" | tac; printf %s "${DB_PASSWORD:0:4}"; sleep 0.1; echo "${DB_PASSWORD:4}"';
  const task = {
    prompt: `Use ${API_KEY}.`,
    sandbox: { env: Object.keys(env) },
    checks: "echo $DB_PASSWORD; false",
    repair_rounds: 1,
  };
  const run = await runAgentCommand(createProject(), command, { env, task, args: ["--json"] });
  expect(run.toolOutput).toContain("***\n***\n-----BEGIN KEY-----\n***\n");
  const outputs = [
    run.requests.at(-1)!.raw,
    run.stdout,
    run.stderr,
    run.readFile("transcript.jsonl"),
    run.readFile("result.json"),
    readText(run.out, "junit.xml"),
  ];
  for (const text of outputs) expect(text).not.toMatch(new RegExp(`canary|${API_KEY}`));
});

test("a patch that adds a secret fails the task, and keeps the rest of the work without it", async () => {
  const command =
    "echo two > a.txt; printf 'a\\nkey=%s\\n' $MY_TOKEN > text; printf '\\0%s' $MY_TOKEN > binary; touch $MY_TOKEN";
  const run = await runAgentCommand(createProject(), command, {
    env: { MY_TOKEN: "canary-token" },
    task: { sandbox: { env: "MY_TOKEN" } },
  });
  expect(run.readResult()).toMatchObject({
    exit_code: 1,
    reason: "secret_in_patch",
    detail: expect.stringContaining("binary, ***, text"),
  });
  expect(run.readPatch()).not.toMatch(/canary|binary/);
  const clone = run.cloneWithPatch();
  expect([readText(clone, "a.txt"), readText(clone, "text")]).toEqual(["two\n", "a\nkey=***\n"]);
});

test("a token in a command's output reaches the model, but no output file or log", async () => {
  const project = createProject({ "a.txt": "one\n", "token.txt": `${FORMATTED_TOKEN}\n` });
  const run = await project.runBatch({
    task: { checks: "cat token.txt; false", repair_rounds: 1 },
    script: ({ outputs }) =>
      outputs.length ? { outputText: `It is ${FORMATTED_TOKEN}.` } : { shell: "cat token.txt; echo two > a.txt" },
    args: ["--json"],
  });
  expect(run.requests[1]!.outputs[0]).toContain(FORMATTED_TOKEN);
  expect(run.readResult()).toMatchObject({ message: "It is ***.", checks: [{ output: "***\n" }] });
  const files = fs.readdirSync(run.out, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  for (const text of [run.stdout, run.stderr, ...files.map(({ parentPath, name }) => readText(parentPath, name))])
    expect(text).not.toContain(FORMATTED_TOKEN);
});

test("a fixture's token survives in the patch and a replay, and a prompt's token in a resumed thread", async () => {
  const project = createProject();
  const promptToken = `ghp_${"cD4".repeat(12)}`;
  const task = { prompt: `Replace ${promptToken}.` };
  const run = await project.runBatch({
    task,
    script: [{ shell: `echo ${FORMATTED_TOKEN} > a.txt` }, { outputText: "Done." }],
  });
  expect(run.readPatch()).toContain(`+${FORMATTED_TOKEN}`);

  const replay = await project.runBatch({ task, args: ["--replay", run.out], out: `${project.root}/replay` });
  expect(replay.readPatch()).toBe(run.readPatch());

  const resumed = await project.runCli(["resume", run.out, "Continue."], { script: [{ outputText: "Done." }] });
  expect(resumed.code).toBe(0);
  expect(resumed.requests[0]!.raw).toContain(promptToken);
});
