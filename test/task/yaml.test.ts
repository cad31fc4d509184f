import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import * as yaml from "yaml";
import { Diagnostics } from "../../src/task/diagnostics.ts";
import { getQuotingHint } from "../../src/task/yaml/hints.ts";
import { parseDocuments } from "../../src/task/yaml/read.ts";
import { useTaskRepositories } from "./support.ts";

const { loadTask, loadFileTasks, loadErrors } = useTaskRepositories();

test.each([
  ["a byte-order mark and CRLF", "\ufeffprompt: |\r\n  One\r\n  Two\r\nchecks: npm test\r\n"],
  ["CR alone", "prompt: |\r  One\r  Two\rchecks: npm test\r"],
  [
    "JSON with tabs",
    '{\n\t"$schema": "x",\n\t"prompt": "One\\nTwo",\n\t"checks": [\n\t\t"npm test"\n\t],\n\t"ref": null\n}',
  ],
  [
    "empty keys and items",
    'prompt: "One\\nTwo"\nsetup:\nsandbox:\n  network:\nlimits: ~\nchecks:\n  - npm test\n  -\n',
  ],
  ["document markers", '%YAML 1.2\n---\nprompt: "One\\nTwo"\nchecks: [npm test] # why\n...\n---\n'],
  [
    "anchors and merge keys",
    'x-a: &a {checks: npm test, prompt: "{{ event.body }}"}\nx-b: &b {checks: lost}\nprompt: "One\\nTwo"\n<<: [*a, *b]',
  ],
])("reads %s", async (_name, text) => {
  expect(await loadTask(text)).toMatchObject({ turns: [{ prompt: "One\nTwo" }], checks: ["npm test"] });
});

test.each(["true", "False", "007", "1.10", "1e3", "! grep TODO src", "echo {{ x }} ${A} {b}"])(
  "keeps the command %s verbatim",
  async (command) => {
    expect((await loadTask(`prompt: x\nchecks:\n  - ${command}\n  - next`)).checks).toEqual([command, "next"]);
  },
);

/** Returns the corrected line that the file's only error suggests. */
async function getSuggestedLine(text: string) {
  const lines = await loadErrors(text);
  expect(lines).toHaveLength(1);
  return lines[0]!.split("write the line as: ")[1];
}

test.each([
  ["prompt: Fix this: now", 'prompt: "Fix this: now"'],
  ["prompt: Fix this: now # why", 'prompt: "Fix this: now" # why'],
  ["prompt: Fix issue #12", 'prompt: "Fix issue #12"'],
  ["prompt: [WIP] Fix it", 'prompt: "[WIP] Fix it"'],
  ["prompt: `make` fails", 'prompt: "`make` fails"'],
  ['prompt: "Save" isn\'t shown', `prompt: '"Save" isn''t shown'`],
  ["turns:\n  - Note: be brief", '- "Note: be brief"'],
  ["turns:\n  - prompt: Fix this: now", '- prompt: "Fix this: now"'],
  ["changes:\n  deny: *.lock", 'deny: "*.lock"'],
  ["changes:\n  deny: [**/*.ts, docs, src/*.{js,ts}]", 'deny: ["**/*.ts", docs, "src/*.{js,ts}"]'],
  ["changes: {allow: [src, !src/gen], max_files: 3}", 'changes: {allow: [src, "!src/gen"], max_files: 3}'],
  ["checks: {{ matrix.x }}", 'checks: "{{ matrix.x }}"'],
  ["checks: [tox -e {{ matrix.py }}]", 'checks: ["tox -e {{ matrix.py }}"]'],
  ["limits: {cost: {{ matrix.cost }}}", 'limits: {cost: "{{ matrix.cost }}"}'],
  ['checks:\n  - grep "a: b" log', `- 'grep "a: b" log'`],
  ['checks:\n  - ! grep "a: b" log', `- '! grep "a: b" log'`],
  ["checks:\n  - echo done:", '- "echo done:"'],
  ["checks:\n  - [ -f a ] && [ -f b ]", '- "[ -f a ] && [ -f b ]"'],
])("rejects %j with a quoting hint", async (text, expected) => {
  expect(await getSuggestedLine(text)).toBe(expected);
});

test.each(["prompt: x\nchanges:\n  deny: test max_files: 3", "turns:\n  - Plan the work: {sandbox: read-only}"])(
  "rejects the ambiguous %j with both interpretations",
  async (text) => {
    expect(await loadErrors(text)).toEqual([expect.stringMatching(/If it contains several keys.*If it is all text/)]);
  },
);

test.each([
  ["an unclosed list", "changes:\n  deny: [test, docs"],
  ["two keys in braces", "changes: {deny: test max_files: 3}"],
  ["an over-indented key", "prompt: Fix it\n  checks: npm test"],
  ["a bad escape", 'checks: "grep \\d log"'],
  ["a line with a password", "prompt: Clone this: https://me:hunter22@example.com/a.git"],
])("suggests no line for %s", async (_name, text) => {
  expect(await getSuggestedLine(text)).toBeUndefined();
});

test("does not echo a line of a schema file", async () => {
  const lines = await loadErrors("prompt: x\noutput_schema: keys.yaml", { "tasks/keys.yaml": "key: hunter22: x" });
  expect(lines).toEqual([expect.not.stringContaining("hunter22")]);
});

test("each document is a task", async () => {
  const result = await loadFileTasks("prompt: a\n---\nprompt: b\nname: own\n---\nprompt: c\n");
  expect(result.map(({ id }) => id)).toEqual(["job-1", "own", "job-3"]);
});

const exponentialAliases = Array.from(
  { length: 12 },
  (_, n) => `x-${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`)}]`,
).join("\n");

test.each<[string, string | Buffer, RegExp]>([
  ["tabs", "prompt: |\n\tOne\nchecks:\n\t- npm test", /:2:1: .*Indent with spaces/],
  ["tabs among spaces", "prompt: x\nlimits:\n\tcost: 1\nchecks:\n  - a", /:3:1: .*Indent with spaces/],
  ["a Markdown fence", "```yaml\nprompt: x\n```", /:1:1: .*Markdown fence/],
  ["a no-break space", "prompt:\u00a0x\nchecks: a", /:1:1: .*no-break space/],
  ["a // comment", '// mine\n{"prompt": "x"}', /:1:1: .*not with \/\//],
  ["a duplicate key", "prompt: a\nprompt: b", /:2:1: duplicate key "prompt"/],
  ["an over-indented key", "prompt: Fix it\n  checks: npm test", /:1:9: not valid YAML/],
  ["a number that YAML would drop", "prompt: Fix issue #12", /:1:9: .*comment/],
  ["a glob that YAML parses as a tag", "prompt: x\nchanges:\n  allow:\n    - !test/**", /:4:\d+: .*quotes/],
  ["a list of tasks", "- prompt: a\n- prompt: b", /:1:1: .*---/],
  ["a tag of YAML 1.1", "prompt: x\nchecks: !!omap [a: b]", /:2:17: checks: expected a command/],
  ["an unknown alias", "prompt: *other", /:1:9: .*no such anchor/],
  ["UTF-16", Buffer.from("\ufeffprompt: x", "utf16le"), /Save it as UTF-8/],
  ["Latin-1", Buffer.from("prompt: café", "latin1"), /Save it as UTF-8/],
  ["a file over 1 MiB", `prompt: ${"x".repeat(2 ** 20)}`, /limit of 1 MiB/],
  ["exponential alias expansion", `x-0: &a0 ${"x".repeat(99)}\n${exponentialAliases}`, /aliases expand/],
  ["a recursive alias", "prompt: &a [*a]", /nested more than 64/],
  ["deep nesting", `prompt: ${"[".repeat(100_000)}`, /nested/],
])("rejects %s", async (_name, text, message) => {
  expect(await loadErrors(text)).toEqual([expect.stringMatching(message)]);
});

const parseData = (text: string) => parseDocuments(text, { name: "f" }, new Diagnostics())?.map(({ data }) => data);
const specialTokens = fc.constantFrom(..."ab1 :#-[]{}*&!|>'\",?\n\t", ": ", "\n  ", "{{ matrix.a }}", "<<", "---");
const text = fc.string({ unit: specialTokens, maxLength: 30, size: "max" });

test("parses correctly quoted strings like a standard YAML or JSON parser", async () => {
  await fc.assert(
    fc.property(text, fc.array(text), (prompt, checks) => {
      const data = { prompt, checks };
      const serialized = yaml.stringify(data);
      expect(parseData(serialized)).toEqual([yaml.parse(serialized)]);
      expect(parseData(JSON.stringify(data))).toEqual([data]);
    }),
    { seed: 1, numRuns: 200 },
  );
});

test("returns documents or an error with a location for arbitrary input", async () => {
  await fc.assert(
    fc.property(text, (rawText) => {
      const result = new Diagnostics();
      const documents = parseDocuments(`a: ${rawText}`, { name: "f" }, result);
      expect(result.toError().message).toMatch(documents ? /^$/ : /^f:\d+:\d+: .+$/);
    }),
    { seed: 1, numRuns: 800 },
  );
});

test("a suggested line parses to the original text", async () => {
  const unit = fc.constantFrom(..."aB1 :*!|>@`'\"\\,é", ": ", " #1", "{{ matrix.a }}", "x [y]");
  const rawTextArbitrary = fc.string({ unit, minLength: 1, maxLength: 12 }).map((rawText) => rawText.trim());
  let suggestionCount = 0;
  await fc.assert(
    fc.property(fc.constantFrom("key: ", "- ", "- key: "), rawTextArbitrary, (start, rawText) => {
      // After a dash, `a: b` is a key and its value.
      fc.pre(start !== "- " || !/^a\w*:( |$)/.test(rawText));
      const suggestedLine = getQuotingHint(start + rawText)?.split("write the line as: ")[1];
      if (!suggestedLine) return;
      suggestionCount++;
      const value = start.includes("key") ? { key: rawText } : rawText;
      expect(parseData(`top:\n  ${suggestedLine}`)).toEqual([{ top: start.startsWith("-") ? [value] : value }]);
    }),
    { seed: 1, numRuns: 600 },
  );
  expect(suggestionCount).toBeGreaterThan(200);
});

test("a suggested list parses to the original items", async () => {
  const item = fc.constantFrom("**/*.ts", "*.{js,ts}", "!gen", "src", "a b", "{{ matrix.a }}", "-e {{ matrix.a }} x");
  await fc.assert(
    fc.property(fc.array(item), fc.constantFrom(",", ", "), (others, comma) => {
      const items = [...others, "*.md"];
      const result = new Diagnostics();
      parseDocuments(`deny: [${items.join(comma)}]`, { name: "f" }, result);
      expect(parseData(result.toError().message.split("write the line as: ")[1]!)).toEqual([{ deny: items }]);
    }),
    { seed: 1, numRuns: 100 },
  );
});
