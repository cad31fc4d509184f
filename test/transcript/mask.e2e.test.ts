import path from "node:path";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import * as z from "zod";
import { createSecrets } from "../../src/lib/secrets.ts";
import { summarySchema } from "../../src/report/summary-schema.ts";
import { eventSchema, resultSchema } from "../../src/transcript/events.ts";
import { maskEvent, maskResult, maskTask, maskToolOutput } from "../../src/transcript/mask.ts";
import { TOKEN } from "../support/github-server.ts";
import { formatPatch } from "../support/model-steps.ts";
import { git, readText, useProjects, writeFiles } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createProject = useProjects();
const createHostedProject = useHostedRepositories();
const parseJsonLines = (text: string): any[] =>
  text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));

/** Lists every key and enum value in a JSON Schema. */
function listSchemaWords(schema: any): string[] {
  if (!schema || typeof schema !== "object") return [];
  const directWords = [...Object.keys(schema.properties ?? {}), ...(schema.enum ?? []), schema.const];
  return [...directWords.filter((word) => typeof word === "string"), ...Object.values(schema).flatMap(listSchemaWords)];
}

/** String fields whose values the runner or the API server generates. */
const IDS = [
  "id",
  "thread_id",
  "call_id",
  "request_id",
  "ts",
  "started_at",
  "type",
  "head",
  "branch",
  "tree",
  "source_tree",
  "model",
];

/** Generates values that match `schema`, with `text` in every non-id string and in the keys of free-form JSON. */
function createArbitrary(schema: any, text: string, key = ""): fc.Arbitrary<unknown> {
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices) return fc.oneof(...choices.map((choice: any) => createArbitrary(choice, text, key)));
  if (schema.enum || "const" in schema) return fc.constantFrom(...(schema.enum ?? [schema.const]));
  if (Array.isArray(schema.type))
    return fc.oneof(...schema.type.map((type: string) => createArbitrary({ type }, text, key)));
  if (schema.type === "array") return fc.array(createArbitrary(schema.items, text), { minLength: 1, maxLength: 2 });
  if (schema.type === "object") {
    const fields = Object.entries(schema.properties).map(([name, field]) => [name, createArbitrary(field, text, name)]);
    return fc.record(Object.fromEntries(fields), { noNullPrototype: true });
  }
  if (schema.type === "string") return fc.constant(IDS.includes(key) ? "an-id" : `<${text}>`);
  if (schema.type) return fc.constant({ integer: 1, number: 0.5, boolean: true, null: null }[schema.type as string]);
  return fc.constantFrom<unknown>(`<${text}>`, {
    [`<${text}>`]: [{ type: `<${text}>`, id: `<${text}>`, status: `<${text}>` }],
  });
}

test.each([
  ["an event", eventSchema, maskEvent],
  ["a result", resultSchema, maskResult],
] as const)(
  "masks only the free text of %s if a password equals a key or an enum value",
  async (_, schema, mask: any) => {
    const jsonSchema = z.toJSONSchema(schema);
    // Shorter values are not treated as secrets, and "status" is also a key of the free-form JSON above.
    const words = [...new Set(listSchemaWords(jsonSchema))].filter((word) => word.length >= 6 && word !== "status");
    const samples = (await fc.sample(createArbitrary(jsonSchema, "WORD"), { seed: 1, numRuns: 30 })).map((sample) =>
      JSON.stringify(sample),
    );
    for (const word of words) {
      const secrets = createSecrets([word]);
      for (const sample of samples) {
        const masked = mask(JSON.parse(sample.replaceAll("<WORD>", `<${word}>`)), secrets);
        expect(JSON.stringify(masked)).toBe(sample.replaceAll("<WORD>", "<***>"));
      }
    }
  },
);

test.each([
  ["passed", { status: "passed", passed: 1 }, { status: "***", "***": 1 }],
  ["123456", { pin: 123456 }, { pin: "***" }],
  ["123456", 123456, "***"],
])("masks free-form JSON even if %s looks like an enum or a count", (password, value, masked) => {
  const secrets = createSecrets([password]);
  const completedEvent: any = {
    type: "task.completed",
    status: "passed",
    duration_ms: 123456,
    output: value,
    later: [value],
  };
  expect(maskEvent(completedEvent, secrets)).toEqual({ ...completedEvent, output: masked, later: [masked] });
  const createCallEvent = (json: unknown): any => ({
    type: "item.completed",
    item: { type: "mcp_tool_call", arguments: json, result: { content: [json], structured_content: json } },
  });
  expect(maskEvent(createCallEvent(value), secrets)).toEqual(createCallEvent(masked));
});

test("preserves the keys and severities in the output only for a review task", () => {
  const finding = {
    path: "a",
    line: 1,
    end_line: null,
    severity: "medium",
    title: "medium",
    body: "",
    suggestion: null,
  };
  const completedEvent: any = { type: "task.completed", output: { summary: "summary", findings: [finding] } };
  const secrets = createSecrets(["medium", "summary"]);
  expect(maskEvent(completedEvent, secrets, true)).toHaveProperty("output", {
    summary: "***",
    findings: [{ ...finding, title: "***" }],
  });
  expect(JSON.stringify(maskEvent(completedEvent, secrets))).not.toMatch(/medium|summary/);
});

test("masked tool calls and outputs remain valid API input", () => {
  const secrets = createSecrets(["status", "update", "input_text"]);
  const createResponseEvent = (...names: string[]): any => ({
    type: "model.response",
    items: names.map((name) => ({ type: "function_call", status: "completed", name })),
  });
  expect(maskEvent(createResponseEvent("update_plan", "ci__status"), secrets)).toEqual(
    createResponseEvent("update_plan", "ci_____"),
  );
  expect(maskToolOutput([{ type: "input_text", text: "input_text" }], secrets)).toEqual([
    { type: "input_text", text: "***" },
  ]);
});

test("no key of a task is masked", async () => {
  const mcp_servers = { local: { command: "true" } };
  const task = { review: true, mcp_servers, publish: { pull_request: true } };
  const saved = (await createProject().runBatch({ task })).readEvents()[0].task;
  const keys = [...JSON.stringify(saved).matchAll(/"(\w+)":/g)].map((match) => match[1]!);
  for (const key of keys) expect(JSON.stringify(maskTask(saved, createSecrets([key])))).toContain(`"${key}":`);
});

test("a run whose passwords equal schema keywords can be replayed, resumed and published", async () => {
  const passwords = [
    "passed",
    "failed",
    "completed",
    "message",
    "output",
    "function_call",
    "workspace-write",
    "status",
  ];
  const site = await createHostedProject();
  const { root, out, runBatch, runCli } = site.project;
  const env = Object.fromEntries(passwords.map((password, index) => [`DB${index}_PASSWORD`, password]));
  const names = Object.keys(env);
  const wrapInBrackets = (words: string[]) => words.map((word) => `<${word}>`).join(" ");
  const masked = wrapInBrackets(passwords.map(() => "***"));
  const task = { sandbox: { env: names }, checks: "grep -q two a.txt", publish: { pull_request: true } };
  const script = [
    { shell: `echo "${wrapInBrackets(names.map((name) => `$${name}`))}"; false` },
    { patch: formatPatch("*** Update File: a.txt", "@@", "-one", "+two") },
    { outputText: `It is ${wrapInBrackets(passwords)}.` },
  ];
  const run = await runBatch({ task, env, script, args: ["--json"] });
  expect(run.code).toBe(0);
  expect(run.readResult()).toMatchObject({
    status: "passed",
    reason: "completed",
    verified: true,
    message: `It is ${masked}.`,
  });
  expect(resultSchema.parse(run.readResult())).toEqual(run.readResult());
  expect(summarySchema.parse(run.readSummary())).toEqual(run.readSummary());
  for (const event of [...run.readEvents(), ...parseJsonLines(run.stdout)])
    expect(eventSchema.safeParse(event).error).toBeUndefined();
  for (const text of [run.stdout, run.readFile("transcript.jsonl"), run.requests[2]!.raw]) {
    expect(text).toContain(masked);
    for (const password of passwords) expect(text).not.toContain(`<${password}>`);
  }

  const replayed = await runBatch({ task, env, out: path.join(root, "again"), args: ["--replay", out] });
  expect(replayed.readResult()).toMatchObject({ verified: true, replayed: true });

  const resumed = await runCli(["resume", out, "Look again.", "--no-apply", "--config", `${root}/runner.yaml`], {
    env,
    script: [{ outputText: "Fine." }],
  });
  expect(resumed.code).toBe(0);
  expect(resumed.requests[0]!.outputs[0]).toContain(masked);

  const { apiUrl, serverUrl } = site.github;
  const github = { GITHUB_TOKEN: TOKEN, GITHUB_API_URL: apiUrl, GITHUB_SERVER_URL: serverUrl };
  for (const password of passwords) {
    // `publish` treats the model API key as a secret regardless of its length.
    const published = await runCli(["publish", out], { env: { ...github, OPENAI_API_KEY: password } });
    expect({ password, code: published.code }).toEqual({ password, code: 0 });
    expect(site.showObject("runner/job:a.txt")).toBe("two");
    git(site.remote, "branch", "-D", "runner/job");
    site.github.pulls.length = 0;
  }
});

test("preserves the status 'failed' if a password equals it", async () => {
  const task = { sandbox: { env: "DB_PASSWORD" }, checks: "false", repair_rounds: 0 };
  const run = await createProject().runBatch({ task, env: { DB_PASSWORD: "failed" } });
  expect(run.code).toBe(1);
  expect(run.readResult()).toMatchObject({ status: "failed", reason: "checks_failed", checks: [{ status: "failed" }] });
});

test("no JSONL line contains a raw Unicode line separator", async () => {
  const outputText = "a\u2028b\u2029c\u0085d";
  const { root, runBatch, runCli } = createProject();
  const run = await runBatch({ script: [{ outputText }], args: ["--json"] });
  expect(run.readResult().message).toBe(outputText);
  writeFiles(root, { "events.jsonl": run.stdout });
  await runCli(["report", "events.jsonl", "--out", "merged"], { cwd: root });
  for (const text of [run.stdout, run.readFile("transcript.jsonl"), readText(root, "merged/job/transcript.jsonl")]) {
    expect(text).not.toMatch(/[\u0085\u2028\u2029]/);
    expect(parseJsonLines(text).at(-1).message).toBe(outputText);
  }
});

test("batch --resume keeps a finished task whose password equals an enum value of the task", async () => {
  const { runBatch } = createProject();
  const options = { task: { sandbox: { env: "DB_PASSWORD" } }, env: { DB_PASSWORD: "workspace-write" } };
  await runBatch(options);
  expect((await runBatch({ ...options, args: ["--resume"] })).requests).toEqual([]);
});

test("preserves tags and image parts in requests if a password equals their names", async () => {
  const image = Buffer.from("89504e470d0a1a0a0000000d49484452", "hex");
  const env = { A_PASSWORD: "input_image", B_PASSWORD: "branch" };
  const script = [{ call: "view_image", args: { path: "a.png" } }];
  const run = await createProject({ "a.png": image }).runBatch({
    task: { sandbox: { env: Object.keys(env) } },
    env,
    script,
  });
  expect(run.requests[1]!.raw).toContain("<branch>main</branch>");
  expect(run.requests[1]!.raw).toContain('"type":"input_image"');
});
