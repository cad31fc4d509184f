import { execFileSync } from "node:child_process";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { addFailurePropagation } from "../../src/checks/strict.ts";
import { createGlobMatcher } from "../../src/task/change-rules.ts";
import { toSafeId } from "../../src/task/ids.ts";
import { createItemTasks, parseItems } from "../../src/task/items.ts";
import { restoreTask } from "../../src/task/restore.ts";
import type { Task } from "../../src/task/task.ts";
import { createEmptyResult } from "../../src/transcript/result.ts";
import { useTaskRepositories } from "./support.ts";

const { createRepository, loadTask, loadErrors, createRepositoryWithTask } = useTaskRepositories();
const loadTemplate = (keys: object = {}) => loadTask({ prompt: "Fix {{ item }}.", for_each: "ls", ...keys });
const expandItems = (list: Task, items: string[]) =>
  createItemTasks(list, { ...createEmptyResult(list.id), exit_code: 0, items })!;
const specialStrings = fc.string({
  unit: fc.constantFrom(..."a é'\"`$()\\;|&*?[]{}!#<>~=-\n\t", "{{ item }}"),
  minLength: 1,
});

test.each([
  ["a\r\n\r\n b \na\nb", ["a", "b"]],
  ['[\n "a",\n {"name": "b"}\n]\n', ['"a"', '{"name":"b"}']],
  ["[]\n", []],
  ["[a]\n12\n", ["[a]", "12"]],
])("the output %j has the items %j", (output, items) => expect(parseItems(output)).toEqual(items));

test("rejects multi-line JSON objects with a hint", () => {
  expect(() => parseItems('{\n "a": 1\n}\n{\n "a": 2\n}\n')).toThrow("jq -c");
});

test("any item expands to one shell word in every accepted position", async () => {
  const command = 'v={{ item }}; printf "%s\\0" {{ item }} "$v" "$(printf %s. {{ item }})" "<"{{item}} | cat';
  const list = await loadTemplate({ checks: command });
  const values = await fc.sample(specialStrings, { seed: 1, numRuns: 60 });
  const script = values.map((value) =>
    addFailurePropagation(expandItems(list, [JSON.stringify(value)])[0]!.checks[0]!),
  );
  const printed = execFileSync("bash", ["-c", script.join("\n")], { encoding: "utf8" });
  expect(printed).toBe(values.map((value) => `${value}\0${value}\0${value}.\0<${value}\0`).join(""));
});

test.each([
  'echo "{{ item }}"',
  "sh -c 'echo {{ item }}'",
  "echo $'{{ item }}'",
  "echo ${{ item }}",
  "echo \\{{ item }}",
  "echo `cat {{ item }}`",
  "echo $(( {{ item }} ))",
  "echo ${a:-{{ item }}}",
  "true # {{ item }}",
  "cat <<E\n{{ item }}\nE",
  "cat <<E\n$(cat {{ item }})\nE",
])("rejects %j, in which the item would not be one shell word", async (checks) => {
  expect(await loadErrors({ prompt: "x", for_each: "ls", checks })).toEqual([
    expect.stringContaining("outside quotes"),
  ]);
});

test("rejects a placeholder in an unsupported field", async () => {
  const [errorLine] = await loadErrors({ prompt: "x", for_each: "ls", sandbox: { read: "/srv/{{ item }}" } });
  expect(errorLine).toMatch(/sandbox\.read: .* is supported only in/);
});

test("leaves a placeholder unexpanded in a task without for_each", async () => {
  expect((await loadTask({ prompt: "Use {{ item }}." })).turns[0]!.prompt).toBe("Use {{ item }}.");
});

test("escapes and validates item values according to the target field", async () => {
  const list = await loadTemplate({
    name: "lint-{{ item.name }}",
    prompt: "Fix {{ item.name }}.",
    cwd: "packages/{{ item.at.dir }}",
    changes: { allow: "{{ item.at.dir }}" },
    publish: { pull_request: { title: "Fix {{ item.name }}", branch: "bot/lint" } },
  });
  const [itemTask] = expandItems(list, ['{"name":"a\\nb","at":{"dir":"[id]"}}']);
  expect(itemTask!.id).toMatch(/^lint-a-b-[0-9a-f]{8}$/);
  expect(itemTask!.turns[0]).toMatchObject({
    cwd: "packages/[id]",
    prompt: expect.stringMatching(/<untrusted_item_\w+>\na\nb\n/),
  });
  expect(itemTask!.publish.pullRequest).toMatchObject({ title: "Fix a b", branch: `bot/${itemTask!.id}` });
  expect(["[id]/x.js", "i/x.js"].map(await createGlobMatcher(itemTask!.changes.allow!))).toEqual([true, false]);
  expect(() => expandItems(list, ['{"name":"a","at":{"dir":"../../x"}}'])).toThrow("outside the repository");
  expect(() => expandItems(list, ["plain"])).toThrow("no value for {{ item.name }}");
});

test("does not expand a placeholder in event text", async () => {
  const tag = "untrusted_body_0123456789abcdef";
  const event = { title: "", comment: "", body: `<${tag} note="x">\n{{ item.none }}\n</${tag}>` };
  const [list] = await createRepositoryWithTask({ prompt: "{{ event.body }}", for_each: "ls" }).load(["tasks"], {
    event,
  });
  expect(expandItems(list!, ["a"])[0]!.turns[0]!.prompt).toBe(event.body);
});

test("any item produces a restorable task with a safe, unique and stable id", async () => {
  const list = await loadTemplate({ publish: { pull_request: true } });
  const config = createRepository().readConfig();
  const lines = fc.uniqueArray(
    fc.oneof(specialStrings, fc.string({ unit: "grapheme", minLength: 1, maxLength: 200 })),
    {
      maxLength: 6,
    },
  );
  const property = fc.property(lines, (values) => {
    const items = values.map((value) => JSON.stringify(value.replaceAll("\0", "0")));
    const tasks = expandItems(list, items);
    expect(new Set(tasks.map(({ id }) => id.toLowerCase())).size).toBe(items.length);
    for (const [index, itemTask] of tasks.entries()) {
      expect(toSafeId(itemTask.id)).toBe(itemTask.id);
      expect(expandItems(list, [items[index]!])[0]!.id).toBe(itemTask.id);
      expect(restoreTask(itemTask, config)).toEqual(itemTask);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test("an object's name determines its id, so duplicate names are rejected", async () => {
  const list = await loadTemplate();
  const [first, second] = ['{"name":"a","count":1}', '{"name":"a","count":2}'];
  expect(expandItems(list, [first])[0]!.id).toBe(expandItems(list, [second])[0]!.id);
  expect(() => expandItems(list, [first, second])).toThrow('a unique "id"');
});

test("returns undefined, not an empty list, if the for_each command failed", async () => {
  expect(createItemTasks(await loadTemplate(), { ...createEmptyResult("job"), items: [] })).toBeUndefined();
});

test("rejects more than 500 items", async () => {
  const list = await loadTemplate();
  expect(() =>
    expandItems(
      list,
      Array.from({ length: 501 }, (_, index) => `${index}`),
    ),
  ).toThrow("the limit is 500");
});
