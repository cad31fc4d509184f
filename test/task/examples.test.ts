// A YAML block in the manual is validated if its first line is a file name: `# tasks/x.yaml` or `# runner.yaml`.
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "@jest/globals";
import { Ajv } from "ajv";
import { parse, parseAllDocuments } from "yaml";
import { configFileSchema } from "../../src/task/config/config.ts";
import { loadConfigAndTasks } from "../../src/task/load-tasks.ts";
import { taskFileSchema } from "../../src/task/schema.ts";
import { createEmptyResult } from "../../src/transcript/result.ts";
import { readText } from "../support/project.ts";
import { useTaskRepositories } from "./support.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const { createRepository } = useTaskRepositories();
const event = { title: "title", body: "body", comment: "comment" };

const listFiles = (name: string, suffix: string) =>
  fs.readdirSync(path.join(ROOT, name)).flatMap((file) => (file.endsWith(suffix) ? path.join(name, file) : []));
const blocks = [...listFiles(".", "README.md"), ...listFiles("docs", ".md")].flatMap((page) =>
  [...readText(ROOT, page).matchAll(/^```ya?ml\n(.*?)^```/gms)].map(([, text]) => ({
    page,
    text: text!,
    file: /^# (tasks\/\S+|runner\.yaml)/.exec(text!)?.[1],
  })),
);

const ajv = new Ajv({ allowUnionTypes: true });
const readSchema = (name: string) => JSON.parse(readText(ROOT, `schemas/${name}.schema.json`));
const schemas = Object.fromEntries(["task", "config", "result"].map((name) => [name, ajv.compile(readSchema(name))]));
const getSchemaErrors = (name: string, data: unknown) => (schemas[name]!(data) ? [] : schemas[name]!.errors);

test.each(blocks.filter(({ file }) => file))(
  "$page: $file loads and matches the JSON Schema",
  async ({ file, text }) => {
    const isConfig = file === "runner.yaml";
    const { readConfig, load } = createRepository({ [file!]: text });
    if (isConfig) expect(readConfig).not.toThrow();
    else expect(await load([file!], { event })).not.toHaveLength(0);
    for (const document of parseAllDocuments(text))
      expect(getSchemaErrors(isConfig ? "config" : "task", document.toJS())).toEqual([]);
  },
);

test("every task or config in the manual starts with a file name comment", () => {
  const runnerKeyPattern = /^(prompt|prompt_file|turns|review|provider|policy|defaults|models|mcp_servers):/m;
  expect(blocks.filter(({ file, text }) => !file && runnerKeyPattern.test(text))).toEqual([]);
});

test("the manual documents every key", () => {
  const findUndocumentedKeys = (table: object, page: string) =>
    Object.keys(table).filter((key) => !readText(ROOT, page).includes(`\`${key}\``));
  expect([
    ...findUndocumentedKeys(taskFileSchema.in.shape, "docs/tasks.md"),
    ...findUndocumentedKeys(configFileSchema.in.shape, "docs/config.md"),
  ]).toEqual([]);
});

test("this repository's tasks are valid", async () => {
  const files = listFiles("tasks", ".yaml");
  const { tasks } = await loadConfigAndTasks(files, { cwd: ROOT, env: {} });
  expect(tasks.map(({ id }) => id)).toContain("fix-lint");
  for (const file of files) expect(getSchemaErrors("task", parse(readText(ROOT, file)))).toEqual([]);
});

test("the example tasks are valid", async () => {
  const files = listFiles("examples/tasks", ".yaml");
  const { tasks } = await loadConfigAndTasks(files, { cwd: ROOT, env: {} });
  expect(tasks.map(({ id }) => id)).toEqual(expect.arrayContaining(["lint-rule", "upgrade-dependencies"]));
});

test("the JSON Schemas accept shorthands and an empty result", () => {
  const task = {
    prompt: "x",
    checks: true,
    setup: ["a"],
    sandbox: "read-only",
    limits: { tokens: "5M", cost: "{{ matrix.c }}" },
    "x-a": 1,
  };
  expect(getSchemaErrors("task", task)).toEqual([]);
  expect(getSchemaErrors("result", createEmptyResult("job"))).toEqual([]);
});

test("the JSON Schemas reject invalid keys and values", () => {
  for (const invalidTask of [{ chekcs: "x" }, { sandbox: { mode: "open" } }, { limits: { time: 30 } }]) {
    expect(getSchemaErrors("task", invalidTask)).not.toEqual([]);
    expect(getSchemaErrors("config", { defaults: invalidTask })).not.toEqual([]);
  }
});
