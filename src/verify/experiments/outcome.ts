// Interprets a check's run on a variant of the patch, given its passing run on the patch.

import { isPassingRun } from "../../checks/confirmed-runs.ts";
import type { CheckRun } from "../../checks/run-command.ts";
import { combinePatterns } from "../../lib/regexp.ts";
import { countFailures, hasLoadError, hasRunTests } from "../proof/compare-runs.ts";

/**
 * "assertion": a test compared a value and failed. "crash": a test failed with an unexpected error. "invalid": the
 * variant did not build or load, or only a linter or a coverage threshold failed.
 */
export type Outcome = "passed" | "assertion" | "crash" | "timeout" | "invalid";

const BUILD_ERROR = combinePatterns(
  /\b(Syntax|Indentation|Import|ModuleNotFound|Load|Parse|Compile) ?[eE]rror\b|\bsyntax error\b|ERR_MODULE_NOT_FOUND/,
  /:\d+(:\d+)?: (fatal )?error\b|\berror(\[E\d+\]| [A-Z]+\d+):|undefined reference|COMPILATION ERROR|Cannot find module/,
);
/** None of these occurs in the source of a test, which runners also print. */
const ASSERTION_FAILURE = combinePatterns(
  /Assertion(Error|Failed)|ERR_ASSERTION|ComparisonFailure|ExpectationNotMet|ExpectationFailed|\b[aA]ssertion\b.*\bfailed/,
  /^E +assert | - assert |^\s*(Error: )?expect\((received|jest)|DID NOT RAISE|did not panic|^\s*Error Trace:/,
  // TAP's diagnostics of a comparison.
  /^[#\s]+(expected: |operator: (?!error|fail))/,
);
const CRASH =
  /\b[A-Z]\w*(Error|Exception)( \[\w+\])?(:|$)|^\s*Error: |\bpanic(:|ked at)|Segmentation fault|SIGSEGV|SEGFAULT/;
/** An assertion that nothing is thrown compares no value. */
const WRAPPED_CRASH = /\b(unwanted|unexpected) (exception|rejection)|\bto not throw\b|\.not\.toThrow\(\)$/i;
const MISSING_CODE = combinePatterns(
  /is not (a function|a constructor|defined)|(module|type object) '\S+' has no attribute|NameError|undefined (method|function)/,
  /'(?!NoneType)\w+' object has no attribute|Can't locate object method|Undefined subroutine|^error\[E\d+\]/,
  /unexpected keyword argument|positional arguments? but|wrong number of arguments|command not found|[nN]ot ?(yet )?[iI]mplemented/,
);

/** Tests may log errors also when they pass, so only the lines that `passingRun` lacks are searched. */
function hasNewLine(run: CheckRun, passingRun: CheckRun, pattern: RegExp): boolean {
  const passingLines = new Set(passingRun.check.output.split("\n"));
  return run.check.output.split("\n").some((line) => !passingLines.has(line) && pattern.test(line));
}

export function classifyRun(run: CheckRun, passingRun: CheckRun): Outcome {
  if (isPassingRun(run)) return "passed";
  if (run.check.status === "timed_out") return "timeout";
  if (countFailures(run) === 0) {
    if (hasNewLine(run, passingRun, BUILD_ERROR)) return "invalid";
    // A failed assertion outside a test function is reported as a load error.
    if (hasNewLine(run, passingRun, ASSERTION_FAILURE)) return "assertion";
    if (!hasLoadError(run) && run.reports.some(({ ran }) => ran === null)) return "crash";
    if (hasLoadError(run) || hasRunTests(passingRun) || run.check.status === "not_runnable") return "invalid";
  }
  if (hasNewLine(run, passingRun, WRAPPED_CRASH) && countFailures(run) <= 1) return "crash";
  const isCrash = hasNewLine(run, passingRun, CRASH) && !hasNewLine(run, passingRun, ASSERTION_FAILURE);
  return isCrash ? "crash" : "assertion";
}

/** Whether `run` failed because a function or a parameter does not exist. */
export const reportsMissingCode = (run: CheckRun, passingRun: CheckRun): boolean =>
  hasNewLine(run, passingRun, MISSING_CODE);

/** Whether no check noticed the variant. */
export const hasSurvived = (runs: { outcome: Outcome }[]): boolean => runs.every(({ outcome }) => outcome === "passed");

export const isDetection = (outcome: Outcome): boolean => outcome !== "passed" && outcome !== "invalid";
