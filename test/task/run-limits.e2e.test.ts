import { expect, test } from "@jest/globals";
import { useProjects } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";
import { useTaskRepositories } from "./support.ts";

const { createRepository, loadErrors } = useTaskRepositories();
const createProject = useProjects();
const createHostedProject = useHostedRepositories();

const createRange = (expectedLineCount: number) => [...Array(expectedLineCount).keys()];
const matrix = `{a: [${createRange(100)}], b: [${createRange(100)}]}`;
const joinDocuments = (count: number, text: (index: number) => string) => createRange(count).map(text).join("\n---\n");
// Each document references a missing file, which is reported only if the document is expanded.
const tooMany = joinDocuments(300, () => `prompt_file: missing.md\nmatrix: ${matrix}`);
const TASK_LIMIT_MESSAGE =
  "with this document, the run has over 50,000 tasks, which is the limit. Split the files over several runs.";

test.each(["batch", "validate"])("%s rejects over 50,000 tasks before expanding any", async (command) => {
  const run = await createProject({ "job.yaml": tooMany }).runCli([command, "job.yaml"]);
  expect(run.code).toBe(2);
  expect(run.stderr).toContain(`job.yaml:16:1: ${TASK_LIMIT_MESSAGE}`);
  expect(run.stderr).not.toContain("missing.md");
});

test("the Action rejects over 50,000 tasks", async () => {
  const { createScheduleEvent, runAction } = await createHostedProject({ "job.yaml": tooMany });
  const run = await runAction(createScheduleEvent(), { tasks: "job.yaml" });
  expect(run).toMatchObject({ outputs: { "exit-code": "2" }, log: expect.stringContaining(TASK_LIMIT_MESSAGE) });
});

test("stops reading files once their total task count, with a default matrix, exceeds the limit", async () => {
  const files = Object.fromEntries(createRange(6).map((index) => [`tasks/${index}.yaml`, "prompt: x"]));
  const { loadErrors } = createRepository({
    ...files,
    "tasks/7.yaml": "[",
    "runner.yaml": `defaults: {matrix: ${matrix}}`,
  });
  expect(await loadErrors()).toEqual([`tasks/5.yaml:1:1: ${TASK_LIMIT_MESSAGE}`]);
});

test("rejects documents whose total size exceeds the limit before expanding any", async () => {
  const text = joinDocuments(
    10,
    () => `prompt: ${"x".repeat(24_000)}\nunknown: y\nmatrix: {a: [${createRange(5000)}]}`,
  );
  expect(await loadErrors(text)).toEqual([
    expect.stringMatching(/:33:1: with this document, the run expands to over 1 GiB/),
  ]);
});

test("counts expanded placeholders toward the size limit", async () => {
  const text = joinDocuments(12, () => `prompt: '${"{{matrix.a}}".repeat(3000)}'\nmatrix: {a: ${"x".repeat(45_000)}}`);
  expect((await loadErrors(text)).at(-1)).toMatch(/:22:1: with this document, the run expands to over 1 GiB/);
});

test.each([
  [100, /^tasks\/job.yaml:\d+:1: key99/, 100],
  [101, /^And 1 more error\. /, 101],
  [5000, /^And at least 900 more errors\. /, 101],
])("displays the first 100 of %i errors", async (count, expectedLastLine, expectedLineCount) => {
  const lines = await loadErrors(joinDocuments(count, (index) => `prompt: x\nkey${index}: y`));
  expect(lines[0]).toContain("key0");
  expect(lines.at(-1)).toMatch(expectedLastLine);
  expect(lines).toHaveLength(expectedLineCount);
});

test("truncates an error that echoes a long value", async () => {
  const [line] = await loadErrors(`prompt_file: ${"a".repeat(100_000)}.md`);
  expect(line!.length).toBe(2001);
});
