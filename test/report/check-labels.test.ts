// Every report must distinguish a weakened check from a fix, and a timeout from a failure.
import { describe, expect, test } from "@jest/globals";
import { getCheckLabel, getReasonLabel } from "../../src/report/format.ts";
import { renderJunitChunks } from "../../src/report/junit.ts";
import { renderComment } from "../../src/report/markdown/comment.ts";
import { renderResults } from "../../src/report/markdown/results.ts";
import { createColorizer } from "../../src/report/terminal/color.ts";
import { formatResultLine } from "../../src/report/terminal/summary.ts";
import { formatVerdict } from "../../src/report/terminal/verdict.ts";
import { computeTotals } from "../../src/report/totals.ts";
import type { TaskResult } from "../../src/transcript/events.ts";
import { createEmptyResult } from "../../src/transcript/result.ts";
import { createCheck, FAILED_FIELDS } from "./transcripts.ts";

const evidence = { checks: ["npm test"], tests: [], files: ["a.test.js"], dropped: [] };
const createResult = (fields: object): TaskResult => ({
  ...createEmptyResult("job"),
  ...({ status: "passed", reason: "completed", checks: [createCheck("npm test"), createCheck("lint")] } as object),
  ...fields,
});
const renderJunit = (result: TaskResult) =>
  [...renderJunitChunks({ version: 1, tasks: [result], totals: computeTotals([result]) })].join("");
const colorize = createColorizer(false);

test.each([
  { fields: { proof: "fail_to_pass", evidence: { ...evidence, files: [] } }, tone: "good" },
  { fields: { ...FAILED_FIELDS, reason: "audit_failed", evidence: { ...evidence, files: [] } }, tone: "good" },
  { fields: { proof: "changed_tests", evidence }, tone: "warn" },
  { fields: { proof: "not_exercised", evidence }, tone: "warn" },
  { fields: { ...FAILED_FIELDS, reason: "proof_too_weak", evidence }, tone: "warn" },
  { fields: { ...FAILED_FIELDS, reason: "checks_weakened", evidence }, tone: "bad" },
])("a passing check in the evidence has the tone $tone, and other checks are unaffected (%#)", ({ fields, tone }) => {
  const result = createResult(fields);
  expect(result.checks.map((check) => getCheckLabel(check, result).tone)).toEqual([tone, "good"]);
});

describe("a weakened check", () => {
  const result = createResult({ ...FAILED_FIELDS, reason: "checks_weakened", evidence });
  test("has no check mark in a comment", () =>
    expect(renderComment([{ result }], {}, 60_000)).toContain("- ❌ `npm test`: weakened\n- ✅ `lint`"));
  test("is labeled in the terminal", () =>
    expect(formatVerdict(result, colorize)).toMatch(/weakened {2}npm test.*\n *passed {2}lint/));
  test("is labeled in JUnit", () => expect(renderJunit(result)).toContain("$ npm test (weakened)"));
});

describe("a check that timed out", () => {
  const result = createResult({ ...FAILED_FIELDS, checks: [createCheck("npm test", "timed_out")] });
  test("is in a comment's heading", () =>
    expect(renderComment([{ result }], {}, 60_000)).toContain("The checks time out"));
  test("is in the job summary's status", () =>
    expect(renderResults([{ result }], {}, 60_000)).toContain("failed (checks timed out)"));
  test("is in the terminal's result line", () =>
    expect(formatResultLine(result, colorize)).toContain("checks timed out"));
  test("is labeled in JUnit", () => expect(renderJunit(result)).toContain("$ npm test (timed out)"));
  test("does not hide another check's failure", () => {
    const checks = [createCheck("npm test", "timed_out"), createCheck("lint", "failed")];
    expect(getReasonLabel(createResult({ ...FAILED_FIELDS, checks }))).toBe("checks failed");
  });
});
