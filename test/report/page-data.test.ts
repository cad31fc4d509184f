// The page's data: truncation, `checksRanOn`, the embedded patch and the cost breakdown.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { findFailure } from "../../src/report/html/failure.ts";
import { createCostSplitter } from "../../src/report/html/page/cost-split.ts";
import { buildReviewData } from "../../src/report/html/review.ts";
import { createSizeBudget, truncateTaskData } from "../../src/report/html/size-budget.ts";
import { createTaskCollector } from "../../src/report/html/task-data.ts";
import type { BilledRequest } from "../../src/report/html/types.ts";
import { foldEvents } from "../../src/transcript/read.ts";
import { createEmptyResult } from "../../src/transcript/result.ts";
import {
  addTimestamps,
  createChangesEvent,
  createCheck,
  createChecksEvent,
  createCommandStep,
  createCompletionEvent,
  createMessageEvent,
} from "./transcripts.ts";

function collectTaskData(events: object[], patchFile = "") {
  const { addEvent, buildTaskData } = createTaskCollector();
  return buildTaskData(foldEvents("job", addTimestamps(events), addEvent).result, patchFile);
}

function truncateToBudget(maxLength: number, tasks: object[][]) {
  const taskDataList = tasks.map((events) => collectTaskData(events).data);
  const budget = createSizeBudget(maxLength);
  for (const data of taskDataList) budget.measureTask(data);
  for (const data of taskDataList) truncateTaskData(budget.computeLimits(), data);
  return taskDataList;
}

const repeatLines = (count: number, text = "ok") => `${text}\n`.repeat(count);

test("allocates the unused budget of small tasks to a large one", () => {
  const small = Array.from({ length: 59 }, () => createCommandStep("ls", "a"));
  const [large] = truncateToBudget(60_000, [createCommandStep("build", "x".repeat(50_000)), ...small]);
  expect(large?.stages[0]?.entries[0]).toMatchObject({ body: "x".repeat(50_000) });
});

test("truncates failed output last, and preserves its failure line", () => {
  const failing = `${repeatLines(5000)}not ok 7 - adds\n${repeatLines(5000)}`;
  const events = [...createCommandStep("passes", repeatLines(10_000)), ...createCommandStep("fails", failing, 1)];
  const getEntries = (maxLength: number) =>
    truncateToBudget(maxLength, [events])[0]!.stages.flatMap((stage) => stage.entries);
  expect(getEntries(40_000).map(({ isTruncated }) => isTruncated)).toEqual([true, undefined]);
  const [, failure] = getEntries(4000);
  expect(failure).toMatchObject({ isTruncated: true, body: expect.stringContaining("ok\nnot ok 7 - adds\nok") });
  expect(failure!.body.length).toBeLessThan(4000);
});

test("truncates a lock file before source changes", () => {
  const changes = createChangesEvent({ "package-lock.json": repeatLines(5000), "src/a.js": repeatLines(2000) });
  const [lock, code] = truncateToBudget(10_000, [[changes]])[0]!.files!;
  expect({ lock, code }).toMatchObject({ lock: { isTruncated: true }, code: { isTruncated: false } });
  expect(lock!.diff.length).toBeLessThan(2000);
});

test("marks files that are incomplete in a truncated diff", () => {
  const complete = createChangesEvent({ a: "1", b: repeatLines(9), c: "3" });
  const changes = { ...complete, patch: complete.patch.slice(0, 80), truncated: true };
  expect(collectTaskData([changes]).data.files?.map(({ isTruncated }) => isTruncated)).toEqual([false, true, true]);
});

test.each([
  "not ok 2 - adds",
  "  ● cart › adds",
  "--- FAIL: TestAdd (0.00s)",
  "=========== FAILURES ===========",
  "src/a.c:3:1: error: expected ';'",
  "src/a.ts(1,2): error TS2322: Type",
  "error[E0308]: mismatched types",
  "AssertionError [ERR_ASSERTION]: 1 == 2",
])("finds the failure %j after passing tests whose names mention errors", (line) => {
  const before = "ok 1 - reports an error when it fails\n  ✓ throws a TypeError\n";
  expect(findFailure(`${before}${line}\nmore\n`)).toBe(before.length);
});

const [failed, passed] = [createCheck("t", "failed"), createCheck("t")];
const createAttemptEvent = (type: string, number: number) => ({ type, attempt: number, checks: [failed] });

test.each([
  ["start", [createChecksEvent(0, failed), ...createCommandStep("edit")]],
  [
    "patch",
    [
      createChecksEvent(0, failed),
      ...createCommandStep("edit"),
      createChecksEvent(1, passed),
      createMessageEvent("Done."),
    ],
  ],
  ["earlier_work", [createChecksEvent(1, failed), ...createCommandStep("edit")]],
  [
    "patch",
    [
      createChecksEvent(1, failed),
      createAttemptEvent("attempt.started", 2),
      ...createCommandStep("edit"),
      createAttemptEvent("attempt.kept", 1),
    ],
  ],
])("the last checks ran on: %s (%#)", (ranOn, events) => {
  expect(collectTaskData([...events, createCompletionEvent()]).data.checksRanOn).toBe(ranOn);
});

test("truncates a discarded attempt's diff before the kept patch", () => {
  const changes = createChangesEvent({ "a.js": repeatLines(2000) });
  const ended = { type: "attempt.ended", attempt: 1, reason: "checks_failed", detail: "", patch: null, diff: changes };
  const [data] = truncateToBudget(10_000, [[ended, createAttemptEvent("attempt.started", 2), changes]]);
  expect(data).toMatchObject({
    files: [{ isTruncated: false }],
    discardedAttempts: [{ attempt: 1, files: [{ isTruncated: true }] }],
  });
});

function buildFindingData(text: string, line: number, end_line: number) {
  const finding = { path: "a.js", line, end_line, severity: "low", title: "T", body: "B", suggestion: null };
  const result = { ...createEmptyResult("job"), review: true as const, output: { summary: "S", findings: [finding] } };
  return buildReviewData(result, createChangesEvent({ "a.js": text }).patch)?.findings[0];
}

test.each([
  { cause: "nothing is missing", lineCount: 100, endLine: 5, omittedLineCount: 0 },
  { cause: "the excerpt is too long", lineCount: 100, endLine: 70, omittedLineCount: 31 },
  { cause: "the diff ends first", lineCount: 10, endLine: 14, omittedLineCount: 4 },
])("counts the lines that a finding's excerpt omits if $cause", ({ lineCount, endLine, omittedLineCount }) => {
  expect(buildFindingData(repeatLines(lineCount), 2, endLine)).toMatchObject({ omittedLineCount });
});

test("marks a truncated line in a finding's excerpt", () => {
  expect(buildFindingData("x".repeat(700), 1, 1)?.code.at(-1)?.text).toMatch(/x \[… 200 more characters\]$/);
});

test("embeds a patch only if it equals the transcript's complete copy", () => {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), "runner-test-"));
  const [file, link] = [path.join(directory, "changes.patch"), path.join(directory, "link")];
  const changes = createChangesEvent({ ".env": "KEY=a-secret" });
  fs.writeFileSync(file, changes.patch);
  fs.symlinkSync(file, link);
  const getEmbeddedPatch = (recordedChanges: object, from = file) =>
    collectTaskData([recordedChanges], from).data.download;
  const [complete, ...others] = [
    getEmbeddedPatch(changes),
    getEmbeddedPatch(createChangesEvent({ ".env": "KEY=***" })),
    getEmbeddedPatch({ ...changes, truncated: true }),
    getEmbeddedPatch(changes, link),
  ];
  fs.rmSync(directory, { recursive: true });
  expect(atob(complete!)).toBe(changes.patch);
  expect(others).toEqual([undefined, undefined, undefined]);
});

/** Prices per million tokens: 2 uncached, 2.5 cache write, 0.1 cache read and 10 output, times `factor`. */
function createBilledRequest(step: number, { factor = 1, fee = 0 } = {}): BilledRequest {
  const [fresh, cacheWriteTokens, cached, outputTokens] = [
    100 + ((step * step * 37) % 900),
    (step * 53) % 170,
    1024 * step,
    50 + (step ** 3 % 300),
  ];
  const cost = (factor * (fresh * 2 + cacheWriteTokens * 2.5 + cached * 0.1 + outputTokens * 10)) / 1e6 + fee;
  return { model: "m", tokens: [fresh, cacheWriteTokens, cached, outputTokens], cost };
}

const createRange = (count: number) => Array.from({ length: count }, (_, step) => step);

test("splits cost by the inferred prices, except for requests with a fee or an unknown cost", () => {
  const standard = createRange(30).map((step) => createBilledRequest(step, { fee: step % 10 === 1 ? 0.01 : 0 }));
  const flex = createRange(12).map((step) => createBilledRequest(step, { factor: 0.5 }));
  const splitCost = createCostSplitter([...standard, ...flex]);
  for (const [requests, factor] of [
    [standard.slice(2, 9), 1],
    [flex, 0.5],
  ] as const) {
    const { freshCost, cachedCost, outputCost, cachedTokens, outputTokens, recordedCost } = splitCost(requests);
    expect(cachedCost).toBeCloseTo((factor * cachedTokens * 0.1) / 1e6, 10);
    expect(outputCost).toBeCloseTo((factor * outputTokens * 10) / 1e6, 10);
    expect(freshCost + cachedCost + outputCost).toBeCloseTo(recordedCost, 10);
  }
  const unsplit = splitCost([standard[1]!, { ...createBilledRequest(3), cost: null }]);
  expect(unsplit).toMatchObject({ recordedCost: standard[1]!.cost, missingCostCount: 1, freshCost: 0, outputCost: 0 });
});

test("does not split cost with too few distinct samples to confirm the prices", () => {
  const requests = [...createRange(4), ...createRange(4)].map((step) =>
    createBilledRequest(step, { fee: step === 2 ? 0.00001 : 0 }),
  );
  expect(createCostSplitter(requests)(requests)).toMatchObject({ freshCost: 0, cachedCost: 0, outputCost: 0 });
});
