import { execFileSync } from "node:child_process";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { computeMatrixIds, toSafeId } from "../../src/task/ids.ts";
import { git } from "../support/project.ts";
import { useTaskRepositories } from "./support.ts";

const { createRepository, createRepositoryWithTask, loadTask, loadFileTasks, loadErrors } = useTaskRepositories();
const loadIds = async (keys: string) => (await loadFileTasks(`prompt: x\n${keys}`)).map(({ id }) => id);

test("creates one task for each combination, with values verbatim", async () => {
  const loadedTasks = await loadFileTasks(
    "prompt: '{{ matrix.pkg }} on {{matrix.py}}'\ncwd: '{{ matrix.pkg }}'\nchecks: ['tox -e {{ matrix.py }}']\nmatrix: {pkg: [api, web], py: [3.9, 3.10]}",
  );
  expect(loadedTasks.map(({ id }) => id)).toEqual(["job-api-3.9", "job-api-3.10", "job-web-3.9", "job-web-3.10"]);
  expect(loadedTasks[3]).toMatchObject({ turns: [{ prompt: "web on 3.10" }], cwd: "web", checks: ["tox -e 3.10"] });
});

test("expands the fields of an object value in task keys and in a prompt file", async () => {
  const text =
    "prompt_file: p.md\nrepo: '{{ matrix.s.url }}'\nchecks: '{{ matrix.s.checks }}'\nlimits: {cost: '{{ matrix.s.cost }}'}\nmatrix:\n  s: [{url: 'https://me@example.com/acme/api.git', checks: [a, b], cost: 2}]";
  expect(await loadTask(text, { "tasks/p.md": "Spend {{ matrix.s.cost }}" })).toMatchObject({
    id: "job-acme-api",
    checks: ["a", "b"],
    limits: { cost: 2 },
    turns: [{ prompt: "Spend 2" }],
  });
});

const createCommandTask = (command: string, value: string, key = "checks") =>
  `prompt: x\n${key}: ${JSON.stringify(command)}\nmatrix: {v: [${JSON.stringify(value)}]}`;

test.each([
  ["printf '<%s>' '{{ matrix.v }}'", `it's $(echo no) "a"; \\ b`, `<it's $(echo no) "a"; \\ b>`],
  ['printf "<%s>" "a {{ matrix.v }}"', `"; echo no; "it's \\d$`, `<a "; echo no; "it's \\d$>`],
  ['printf "<%s>" "{{ matrix.v }}"', "a\\", "<a\\>"],
  [`printf "<%s>" "$(printf %s '{{ matrix.v }}')" "{{ matrix.v }}"`, `'a' "b"`, `<'a' "b"><'a' "b">`],
  ["printf '<%s>' {{ matrix.v }}", "--tag=größe --bail", "<--tag=größe><--bail>"],
  ["printf '<%s>' a {{ matrix.v }}", "", "<a>"],
  ["{{ matrix.v }} '<%s>' a", "command printf", "<a>"],
  ["{{ matrix.v }}", "printf a && printf 'b'", "ab"],
  ["true && {{ matrix.v }}\n", "printf a | tr a b", "b"],
  ["cat <<EOF\n{{ matrix.v }}\nEOF", `{"a": 'b'}`, `{"a": 'b'}\n`],
])("the command %j with the value %j prints %j", async (command, value, expectedOutput) => {
  const { checks } = await loadTask(createCommandTask(command, value));
  expect(execFileSync("bash", ["-c", checks.join()], { encoding: "utf8" })).toBe(expectedOutput);
});

test.each([
  ["checks", "echo {{ matrix.v }}", "a; true"],
  ["checks", "test -f {{ matrix.v }} && false", "#a"],
  ["setup", "pip install {{ matrix.v }}", "django>=5"],
  ["transform", 'ls "{{ matrix.v }}"', "$HOME/a"],
  ["for_each", "echo `echo '{{ matrix.v }}'`", "`"],
  ["checks", "echo '{{ matrix.v }}'", "it'\\''s"],
  ["checks", "true # {{ matrix.v }}", "a\nfalse"],
  ["checks", "cat <<EOF\n{{ matrix.v }}\nEOF", "EOF\ntrue"],
])("rejects %s: %j with the value %j, which may be text or shell code", async (key, command, value) => {
  expect(await loadErrors(createCommandTask(command, value, key))).toEqual([
    expect.stringContaining("{{ matrix.v }} has a value with the shell syntax"),
  ]);
});

test("an id omits the matrix values that the name already uses", async () => {
  expect(await loadIds("name: up-{{ matrix.a }}\nmatrix: {a: [x], b: [1, 2]}")).toEqual(["up-x-1", "up-x-2"]);
});

test("an id never collides with a batch output file or escapes the output directory", async () => {
  expect(await loadIds("name: '{{ matrix.a }}'\nmatrix: {a: [summary.json, ../../up, .earlier, größe]}")).toEqual([
    "summary-json",
    "up",
    "earlier",
    "größe",
  ]);
});

test("colliding ids get suffixes that do not depend on row order", async () => {
  const [collidingId, other] = await loadIds("matrix: {a: [x/y, x y]}");
  expect(await loadIds("matrix: {a: [new, x y, x/y]}")).toEqual(["job-new", other, collidingId]);
});

test("arbitrary values produce distinct ids that are valid directory names", async () => {
  const word = fc.oneof(
    fc.string({ unit: fc.constantFrom(..."aA./- é", ".json"), maxLength: 6 }),
    fc.string({ unit: "binary", maxLength: 150, size: "max" }),
  );
  await fc.assert(
    fc.property(word, fc.uniqueArray(word), (name, values) => {
      const ids = computeMatrixIds(
        values.map((a) => ({ name, matrix: { a } })),
        [],
      );
      expect(new Set(ids.map((id) => id.toLowerCase())).size).toBe(values.length);
      for (const id of ids) {
        expect(id).toMatch(/^(?![.-])(?!.*\.\.)(?!.*\.json$)[^/\s]+$/);
        expect(Buffer.byteLength(id)).toBeLessThanOrEqual(100);
        expect(toSafeId(id)).toBe(id);
      }
    }),
    { seed: 1, numRuns: 300 },
  );
});

test.each(["a.lock", "a..b", "a b~^:?*[\\", "@{x}", "end.", "!!!"])(
  "the id of %s is valid in a git branch name",
  (name) => {
    expect(git(createRepository().cwd, "check-ref-format", `refs/heads/runner/${toSafeId(name)}`)).toBe("");
  },
);

const createRange = (length: number) => Array.from({ length }, (_, index) => index);

test.each([
  [
    "prompt: '{{ matrix.pgk }}'\nmatrix: {pkg: [a, b]}",
    /:1:1: prompt: {{ matrix.pgk }} is not in the matrix. Did you mean "pkg"/,
  ],
  ["prompt: '{{ matrix.a }}'\nmatrix: {a: [{b: c}]}", /:1:1: prompt: .*found a mapping/],
  ["prompt: In ${{ matrix.a }}\nmatrix: {a: [b]}", /:1:1: .*ambiguous/],
  ["prompt: x\nchecks: echo {{ matrix.a }}", /:2:1: .*needs a matrix/],
  ["prompt: x\nmatrix: {a: []}", /:2:10: .*no values/],
  ["prompt: x\nmatrix: {a: [b, b]}", /:2:10: .*duplicate value/],
  ["prompt: x\nmatrix: {a: [b], include: [{a: c}]}", /:2:18: .*not supported/],
  ["prompt: x\ncwd: '{{ matrix.a }}'\nmatrix: {a: [..]}", /:2:1: cwd: must stay in the repository/],
  [
    "prompt: x\nmatrix: {a: [b, c]}\npublish: {pull_request: {branch: one}}",
    /:3:26: duplicate pull request branch "one"/,
  ],
  [`prompt: x\nmatrix: {${createRange(40).map((axis) => `a${axis}: [1, 2]`)}}`, /:2:1: .*more than 10000 tasks/],
  [
    `prompt: '${"{{ matrix.a }}".repeat(2000)}'\nmatrix: {a: ${"x".repeat(500_000)}}`,
    /:1:1: the task expands to over 128 MiB/,
  ],
  ["prompt: x\nchecks: echo {{ event.title }}", /:2:1: checks: .*prompts only/],
  ["prompt: x\ninstructions: '{{ event.body }}'", /:2:1: instructions: .*prompts only/],
  ["prompt: '{{ event.comment }}'", /:1:1: prompt: expands to an empty string/],
])("rejects an invalid matrix or placeholder (%#)", async (text, message) => {
  expect(await loadErrors(text)).toEqual([expect.stringMatching(message)]);
});

test("does not expand substituted text or unknown placeholders", async () => {
  const prompt = "{{ event.title }} | {{ matrix.a.text }} | {{ user.name }} ${{ matrix.os }} ${{ event.body }} {{{x}}}";
  const event = { title: "{{ event.body }} {{ matrix.a.name }} $&", body: "BODY", comment: "" };
  const { load } = createRepositoryWithTask(
    { turns: [prompt, { prompt_file: "p.md" }], matrix: { a: { name: "n", text: "{{ event.body }}" } } },
    { "tasks/p.md": prompt },
  );
  const expected = `${event.title} | {{ event.body }} | {{ user.name }} \${{ matrix.os }} \${{ event.body }} {{{x}}}`;
  expect((await load(["tasks"], { event }))[0]!.turns.map((turn) => turn.prompt)).toEqual([expected, expected]);
});
