import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "@jest/globals";
import { summarySchema } from "../../src/report/summary-schema.ts";
import { eventSchema } from "../../src/transcript/events.ts";
import { readEvents } from "../../src/transcript/read.ts";
import {
  createCommandStep,
  createCompletionEvent,
  createStartEvent,
  FAILED_FIELDS,
  saveTask,
  toJsonLines,
} from "../report/transcripts.ts";
import { readText, useProjects, writeFiles } from "../support/project.ts";

const FIXTURES = fileURLToPath(new URL("../report/fixtures", import.meta.url));
const createProject = useProjects();

function createReportFixture() {
  const { root, out, runCli } = createProject();
  const runReport = (...args: string[]) => runCli(["report", ...args], { cwd: root });
  const readSummary = (directory = out) => summarySchema.parse(JSON.parse(readText(directory, "summary.json")));
  const listOutcomes = (directory = out) => readSummary(directory).tasks.map(({ id, status }) => `${id} ${status}`);
  return { root, out, runReport, readSummary, listOutcomes };
}

test("merges downloaded shards into a standard output directory", async () => {
  const { root, out, runReport, readSummary, listOutcomes } = createReportFixture();
  saveTask(`${root}/downloads/shard-1`, "a", [...createCommandStep("ls"), createCompletionEvent()]);
  saveTask(`${root}/downloads/shard-2/nested`, "b", [...createCommandStep("ls"), createCompletionEvent(FAILED_FIELDS)]);
  saveTask(`${root}/downloads/shard-2/.earlier/then`, "old", [createCompletionEvent()]);
  expect((await runReport("downloads")).stdout).toMatch(/1 failed, 1 passed[\s\S]*Add --out/);

  expect(await runReport("downloads", "--out", out)).toMatchObject({ code: 0, stderr: "" });
  expect(listOutcomes()).toEqual(["a passed", "b failed"]);
  expect(readSummary().totals).toMatchObject({
    exit_code: 1,
    tasks: 2,
    cost: 0.5,
    cache_hit_rate: 0.5,
    duration_ms: 3000,
  });
  expect(readText(out, "b/changes.patch")).toBe("the patch of b\n");
  expect(JSON.parse(readText(out, "b/result.json"))).toEqual(readSummary().tasks[1]);
});

test("deduplicates by thread, keeping the most complete transcript of each", async () => {
  const { root, out, runReport, listOutcomes } = createReportFixture();
  saveTask(`${root}/cut`, "job", createCommandStep("ls"));
  saveTask(`${root}/resumed`, "job", [...createCommandStep("ls"), createStartEvent("job"), createCompletionEvent()]);
  saveTask(`${root}/other-leg`, "job", [createCompletionEvent(FAILED_FIELDS)], { thread_id: "another" });
  saveTask(`${root}/other-leg`, "job-2", [createCompletionEvent()]);
  await runReport("cut", "resumed", "cut", "other-leg", "--out", out);
  expect(listOutcomes()).toEqual(["job passed", "job-3 failed", "job-2 passed"]);
  await runReport(out, "resumed", "other-leg", "--out", out);
  expect(listOutcomes()).toEqual(["job passed", "job-2 passed", "job-3 failed"]);
  expect(fs.existsSync(path.join(out, ".earlier"))).toBe(false);
});

test("archives other results in --out, and does not follow symlinks in an artifact", async () => {
  const { root, out, runReport, listOutcomes } = createReportFixture();
  saveTask(out, "job", [createCompletionEvent(FAILED_FIELDS)], { thread_id: "earlier" });
  saveTask(`${root}/new`, "job", [createCompletionEvent()], { task: { id: "../../job" } });
  fs.rmSync(`${root}/new/job/changes.patch`);
  fs.symlinkSync(`${root}/repo/a.txt`, `${root}/new/job/changes.patch`);
  fs.symlinkSync(out, `${root}/new/link`);
  await runReport("new", "--out", out);
  expect(listOutcomes()).toEqual(["job passed"]);
  expect(fs.existsSync(`${out}/job/changes.patch`)).toBe(false);
  expect(readText(out, ".earlier", fs.readdirSync(`${out}/.earlier`)[0]!, "job/transcript.jsonl")).toContain("earlier");
});

test("prints the complete lines of a truncated transcript with a BOM and CRLF line endings", async () => {
  const { root, runReport } = createReportFixture();
  const text = toJsonLines([
    createStartEvent("job"),
    ...createCommandStep("npm test", "1 failing", 1),
    createCompletionEvent(),
  ]);
  writeFiles(root, { "saved.jsonl": `\ufeff${text.replaceAll("\n", "\r\n").slice(0, -30)}` });
  const { code, stdout } = await runReport("saved.jsonl");
  expect(code).toBe(0);
  expect(stdout).toMatch(
    /^\$ npm test\n {2}1 failing\n {2}\(exit 1\)\n! Line 6 is truncated.*\n\nerror +job +interrupted/,
  );
});

test("splits the output of `batch --json` by task", async () => {
  const { root, out, runReport, listOutcomes } = createReportFixture();
  const addTaskId = (task_id: string, event: object) => ({ ...event, task_id });
  const events = [
    addTaskId("a", createStartEvent("a")),
    addTaskId("b", createStartEvent("b")),
    addTaskId("b", createCompletionEvent(FAILED_FIELDS)),
    addTaskId("a", createCompletionEvent()),
  ];
  writeFiles(root, { "stream.jsonl": toJsonLines(events) });
  await runReport("stream.jsonl", "--out", out);
  expect(listOutcomes()).toEqual(["a passed", "b failed"]);
});

test("imports the output of `codex exec --json`, with null for unrecorded fields", async () => {
  const { out, runReport, readSummary } = createReportFixture();
  const file = path.join(FIXTURES, "codex-exec.jsonl");
  expect((await runReport(file)).stdout).toMatch(
    /one\n {2}\(exit 1\)\n[\s\S]*± update \/repo\/a.txt[\s\S]*not verified/,
  );
  await runReport(file, "--out", out);
  const first = readSummary();
  expect(first.tasks).toMatchObject([
    { id: "codex-exec", status: "passed", verified: false, message: "Changed `a.txt`.", usage: { output_tokens: 100 } },
  ]);
  expect(first.tasks).toMatchObject([{ cost: null, steps: null, duration_ms: null, started_at: null, changes: null }]);
  await runReport(out);
  expect(readSummary()).toEqual(first);
});

test("reads an output directory of format version 1 without data loss", async () => {
  const { out, runReport, readSummary } = createReportFixture();
  const saved = path.join(FIXTURES, "version-1");
  await runReport(saved, "--out", out);
  expect(readSummary()).toMatchObject(JSON.parse(readText(saved, "summary.json")));
  for (const { id } of readSummary().tasks) {
    const events = [...readEvents(path.join(saved, id, "transcript.jsonl"))];
    expect(events.map((event) => eventSchema.parse(event))).toEqual(events);
    expect(readText(out, id, "changes.patch")).toBe(readText(saved, id, "changes.patch"));
  }
  expect((await runReport(path.join(saved, "fix-cart-total"))).stdout).toMatch(
    /^> The cart's[\s\S]*HTTP 503[\s\S]*± update src\/cart.js[\s\S]*\(refused\)[\s\S]*\+ {2}const discounted[\s\S]*verified/,
  );
});

test("a run's reports are the same as those rebuilt from its transcripts", async () => {
  const { runBatch, runCli, out } = createProject();
  await runBatch({ task: { checks: "false", repair_rounds: 1 }, script: [{ shell: "echo two > a.txt" }] });
  const readReports = () => [JSON.parse(readText(out, "summary.json")), readText(out, "junit.xml")];
  const originalReports = readReports();
  fs.rmSync(path.join(out, "summary.json"));
  expect((await runCli(["report", out])).code).toBe(0);
  expect(readReports()).toEqual(originalReports);
});

test.each([
  ["newer.jsonl", /format version 2.*Update runner/],
  ["notes.txt", /contains no transcript/],
  ["repo", /contains no transcript/],
  ["missing", /missing cannot be read/],
])("rejects %s with the cause and writes no files", async (name, cause) => {
  const { root, out, runReport } = createReportFixture();
  writeFiles(root, {
    "newer.jsonl": toJsonLines([createStartEvent("job", { version: 2 })]),
    "notes.txt": "hello\nnull\n",
  });
  expect(await runReport(name, "--out", out)).toMatchObject({ code: 2, stderr: expect.stringMatching(cause) });
  expect(fs.existsSync(out)).toBe(false);
});

test("prints the task's prompts without their context messages", async () => {
  const { out, runBatch, runCli } = createProject({ "sub/a.txt": "one\n" });
  const turns = [{ prompt: "FIRST" }, { prompt: "SECOND", cwd: "sub" }];
  await runBatch({ tasks: { job: { turns } }, script: [{ outputText: "One." }, { outputText: "Two." }] });
  const { stdout } = await runCli(["report", `${out}/job`]);
  expect(stdout.match(/^[>!] .*/gm)).toEqual(["> FIRST", "> SECOND"]);
});
