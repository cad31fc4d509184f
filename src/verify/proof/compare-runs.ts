// Compares what the test runners reported in the runs of one check.

import { type ConfirmedRun, isConfirmed } from "../../checks/confirmed-runs.ts";
import { isGenericReport } from "../../checks/reporters/report.ts";
import type { CheckRun } from "../../checks/run-command.ts";
import type { CheckCommand } from "./check-commands.ts";

/** One of the task's checks, which passes with the complete patch. */
export interface PassingCheck {
  command: CheckCommand;
  /** Its run on the starting tree. */
  start: ConfirmedRun;
  /** Its run with the complete patch. */
  patched: CheckRun;
}

export interface CheckComparison extends PassingCheck {
  /** Its run with the patch's code, and the starting tree's tests and settings. */
  original: CheckRun;
}

/** Lists the checks that failed on the starting tree, except those whose commands are in `flaky`. */
export const listFixedChecks = (checks: PassingCheck[], flaky: ReadonlySet<string>): PassingCheck[] =>
  checks.filter(({ start }) => isConfirmed(start) && !flaky.has(start.check.command));

export const listFailingTests = ({ reports }: CheckRun): string[] =>
  reports.flatMap((report) => [...report.failedTests]);

/** Lists the tests that failed in `run` and in its confirmation, except those that `patched` skips or still fails. */
export function listFixedTests(run: ConfirmedRun, patched: CheckRun): string[] {
  const { confirmingReports = run.reports } = run;
  return listFailingTests(run).filter(
    (name) =>
      confirmingReports.some(({ failedTests }) => failedTests.has(name)) &&
      !patched.reports.some(({ skippedTests, failedTests }) => skippedTests.has(name) || failedTests.has(name)),
  );
}

/** A check that fails without the change, and those of its tests that are known to. */
export interface ProvingCheck {
  command: string;
  tests: string[];
}

/** Extracts the file from a test name, by runner. Doctests are excluded, because their file is code. */
const FILE_IN_NAME: Record<string, RegExp> = { pytest: /^(\S+\.py)::\w*[tT]est\w*(?![\w.])/, jest: /^(\S+) > / };

export const listFailingTestFiles = ({ reports }: CheckRun): string[] =>
  reports.flatMap(({ runner, failedTests }) =>
    [...failedTests].flatMap((name) => FILE_IN_NAME[runner]?.exec(name)?.[1] ?? []),
  );

export const countFailures = ({ reports }: CheckRun): number => reports.reduce((sum, { failed }) => sum + failed, 0);

export const hasLoadError = ({ reports }: CheckRun): boolean => reports.some((report) => report.couldNotLoad);

export const hasRunTests = ({ reports }: CheckRun): boolean => reports.some(({ ran }) => ran);

/** The tests that ran in the `before` run, but not in the `after` run. */
export interface MissingTests {
  /** The decrease in the number of executed tests. */
  count: number;
  /** Their names, where the output reports them. */
  names: string[];
  /** The subset of `names` that failed before. */
  failed: string[];
  /** Whether the number of skipped tests increased. */
  hasMoreSkipped: boolean;
  /** Whether a runner that executed tests before now reports none. */
  hasNoReport: boolean;
  /** Whether tests that failed to load before still do not run. */
  hasUnloadedTests: boolean;
}

/** The last name component is stable when a test moves to another file, module or class. */
const getShortName = (name: string) => name.replace(/^.*(::| > | › |#)/s, "");

/** With other runners, a build error is indistinguishable from a test file that fails to load. */
const RUNTIME_LOADING_RUNNERS = /node|jest|vitest|mocha|pytest|unittest/;

export function findMissingTests(before: CheckRun, after: CheckRun): MissingTests {
  const missing: MissingTests = {
    count: 0,
    names: [],
    failed: [],
    hasMoreSkipped: false,
    hasNoReport: false,
    hasUnloadedTests: false,
  };
  for (const oldReport of before.reports) {
    const newReport = after.reports.find(({ runner }) => runner === oldReport.runner);
    // A runner's own report supersedes XML files, and its failures may quote TAP.
    const isSuperseded =
      !newReport && isGenericReport(oldReport) && after.reports.some((report) => !isGenericReport(report));
    missing.hasNoReport ||= !newReport?.ran && !!oldReport.ran && !isSuperseded;
    missing.hasUnloadedTests ||=
      RUNTIME_LOADING_RUNNERS.test(oldReport.runner) &&
      oldReport.couldNotLoad &&
      (newReport?.ran ?? 0) <= (oldReport.ran ?? 0);
    if (!newReport) continue;
    missing.hasMoreSkipped ||= newReport.skipped > oldReport.skipped;
    // TAP counts assertions, and a test may report any number of them when it fails.
    const mayCountFailuresOnly = oldReport.runner === "tap" && newReport.skipped <= oldReport.skipped;
    const expectedCount = (oldReport.ran ?? 0) - (mayCountFailuresOnly ? Math.max(0, oldReport.failed - 1) : 0);
    if (newReport.ran !== null) missing.count += Math.max(0, expectedCount - newReport.ran);
    const executedNames = new Set([...newReport.passedTests, ...newReport.failedTests].map(getShortName));
    const isMissing = (name: string) =>
      newReport.skippedTests.has(name) || (newReport.namesAllPassed && !executedNames.has(getShortName(name)));
    missing.failed = missing.failed.concat([...oldReport.failedTests].filter(isMissing));
    missing.names = missing.names.concat([...oldReport.failedTests, ...oldReport.passedTests].filter(isMissing));
  }
  return missing;
}
