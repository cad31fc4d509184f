import { expect, test } from "@jest/globals";
import { extractStepLines } from "../../src/github/context/ci-logs.ts";
import { extractLogExcerpt } from "../../src/github/context/log-excerpt.ts";
import { FAILED_STEP, formatJobLog } from "../support/ci-runs.ts";

const extractFailedStep = (lines: string[]) =>
  extractStepLines(formatJobLog(lines).split("\r\n"), FAILED_STEP, (text) => text.replaceAll("OUR-SECRET", "***"));

test("extracts the failed step without timestamps, color codes or secrets", async () => {
  const lines = [
    "\u001b[31mFAIL\u001b[0m OUR-SECRET",
    "git clone https://u:pass@example.com",
    "Authorization: Bearer abc",
  ];
  expect(await extractFailedStep(lines)).toEqual([
    "##[group]Run npm test",
    "FAIL ***",
    "git clone https://u:***@example.com",
    "Authorization: Bearer ***",
    "##[error]Process completed with exit code 1.",
  ]);
});

test("preserves the start, the end and a mid-log failure of a long step", async () => {
  const lines = Array.from({ length: 50_000 }, (_, index) =>
    index === 45_000 ? "AssertionError: 1 != 2" : `line ${index}`,
  );
  const stepLines = await extractFailedStep(lines);
  expect({ first: stepLines[1], last: stepLines.at(-2) }).toEqual({ first: "line 0", last: "line 49999" });
  expect(stepLines.length).toBeLessThan(22_000);
  expect(extractLogExcerpt(stepLines, 5000)).toMatch(
    /^##\[group\]Run npm test\n\[lines 2-\d+\]\nline 44997\n.*AssertionError.*line 45006\n\[lines .*line 49986/s,
  );
});

test("the excerpt prioritizes the first cause over FAILED status lines", () => {
  const progress = Array.from({ length: 900 }, (_, index) => `test_error[${index}] ${index % 3 ? "PASSED" : "FAILED"}`);
  const causes = Array.from({ length: 300 }, (_, index) => [`>   check(${index})`, `E   assert ${index} == 0`]).flat();
  const text = extractLogExcerpt(["pytest", ...progress, "== FAILURES ==", ...causes, "300 failed"], 2000);
  expect(text).toMatch(/^pytest\n\[lines 2-900\]\n.*> {3}check\(0\)\nE {3}assert 0 == 0.*300 failed$/s);
  expect(text.length).toBeLessThan(2400);
});
