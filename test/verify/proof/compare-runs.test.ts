import { expect, test } from "@jest/globals";
import { listFixedTests } from "../../../src/verify/proof/compare-runs.ts";

const createReports = (failed: string[], skipped: string[] = []) => [
  { failedTests: new Set(failed), skippedTests: new Set(skipped) },
];
const createRun = (fields: object): any => ({ reports: createReports([]), ...fields });

test("a test that fails in only one of the two runs is not listed as fixed", () => {
  const run = createRun({ reports: createReports(["adds", "slow"]), confirmingReports: createReports(["adds"]) });
  expect(listFixedTests(run, createRun({}))).toEqual(["adds"]);
});

test("a test that the patched run skips or still fails is not listed as fixed", () => {
  const run = createRun({ reports: createReports(["adds", "failing", "skipped"]) });
  expect(listFixedTests(run, createRun({ reports: createReports(["failing"], ["skipped"]) }))).toEqual(["adds"]);
});
