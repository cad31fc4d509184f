// Determines the proof of a pass, by comparing check results on the starting tree and with parts of the patch.

import path from "node:path";
import type { CheckRun } from "../../checks/run-command.ts";
import { truncateWithEllipsis } from "../../lib/truncate.ts";
import { getOldPath } from "../../patch/parse.ts";
import type { Evidence, Proof } from "../../transcript/events.ts";
import { mayHideReport } from "./check-commands.ts";
import {
  findMissingTests,
  hasRunTests,
  listFixedChecks,
  listFixedTests,
  type PassingCheck,
  type ProvingCheck,
} from "./compare-runs.ts";
import { findViolation, type ProofContext, type ProofViolation } from "./original-tests.ts";
import type { SplitFile } from "./split-patch.ts";
import { excludesOtherTests, isNew, removesTests } from "./test-edits.ts";

export interface ProofEvaluation {
  proof: Proof;
  evidence: Evidence;
  /** The checks that pass only because they or their tests changed. Any entry fails the task. */
  weakened: ProofViolation[];
}

interface EvaluationOptions extends ProofContext {
  /** `changes.tests`. */
  mayChangeTests: boolean;
  /** Checks that have both failed and passed on one tree. They prove nothing. */
  flaky: ReadonlySet<string>;
  /** Resolves to the checks in which the patch's new tests prove it, if any. */
  proveNewTests(): Promise<ProvingCheck[]>;
  mask(text: string): string;
}

const MAX_NAMES = 50;
const MAX_NAME_LENGTH = 200;

/** Requires a non-empty patch whose checks pass. */
export async function evaluateProof(options: EvaluationOptions): Promise<ProofEvaluation> {
  const { checks, files, mayChangeTests, flaky, mask } = options;
  const formatNames = (rawNames: string[]) =>
    [...new Set(rawNames)].slice(0, MAX_NAMES).map((name) => truncateWithEllipsis(mask(name), MAX_NAME_LENGTH));
  const createEvidence = (commands: string[], tests: string[], overrides?: Partial<Evidence>): Evidence => ({
    checks: commands,
    tests: formatNames(tests),
    files: [],
    dropped: [],
    ...overrides,
  });

  const violations: ProofViolation[] = [];
  for (const check of checks) {
    const violation = mayChangeTests ? findNoTestsViolation(check) : await findViolation(options, check);
    if (violation) violations.push(violation);
  }
  if (violations.length > 0) {
    // Reverting a file that may be the fix does not show that a failure was hidden.
    const weakened = files.some(({ mayBeCode }) => mayBeCode)
      ? []
      : violations.filter((violation) => violation.isWeakened);
    const reported = weakened.length > 0 ? weakened : violations;
    const commands = reported.map(({ run }) => run.check.command);
    const tests = reported.flatMap((violation) => violation.tests);
    const responsible = new Set(
      reported.flatMap((violation) => violation.files ?? listResponsibleFiles(files, violation.run)),
    );
    const unknownFiles = [...responsible].slice(0, MAX_NAMES).flatMap((file) => {
      const reason = file.mayBeCode ? "it may belong to the tests" : file.unknownReason;
      return reason ? { path: mask(getPath(file)), reason: truncateWithEllipsis(mask(reason), MAX_NAME_LENGTH) } : [];
    });
    return {
      proof: "changed_tests",
      evidence: createEvidence(commands, tests, {
        files: formatNames([...responsible].map(getPath)),
        ...(unknownFiles.length > 0 && { unknown_files: unknownFiles }),
      }),
      weakened,
    };
  }

  // With `mayChangeTests`, a previously failing test may have been removed.
  const mayRemoveTests = mayChangeTests && files.some(({ role }) => role !== "code");
  const fixedChecks = listFixedChecks(checks, flaky).map(({ start, patched }) => ({
    command: start.check.command,
    tests: mayRemoveTests ? [] : listFixedTests(start, patched),
  }));
  const provingChecks = fixedChecks.length > 0 ? fixedChecks : await options.proveNewTests();
  const evidence = createEvidence(
    provingChecks.map(({ command }) => command),
    provingChecks.flatMap(({ tests }) => tests),
    { dropped: formatNames(listDroppedTests(options)) },
  );
  return { proof: provingChecks.length > 0 ? "fail_to_pass" : "pass_to_pass", evidence, weakened: [] };
}

/** A check that no longer runs any test verifies nothing, even with `mayChangeTests`. */
function findNoTestsViolation({ command, start, patched }: PassingCheck): ProofViolation | undefined {
  const isReportVisible = patched.reports.length > 0 || !mayHideReport(command.text);
  if (!hasRunTests(start) || !isReportVisible || hasRunTests(patched)) return undefined;
  return { run: patched, tests: findMissingTests(start, patched).names, isWeakened: false };
}

const getPath = ({ part }: SplitFile) => getOldPath(part);

/** Lists the changed tests and settings that the output names; else all existing ones; else the new ones. */
function listResponsibleFiles(files: SplitFile[], { check }: CheckRun): SplitFile[] {
  const changed = files.filter(({ role }) => role !== "code");
  const existing = changed.filter((file) => !isNew(file) || file.role === "setting");
  const isNamed = (file: SplitFile) => check.output.includes(path.posix.basename(getPath(file)));
  const named = existing.some(isNamed) ? existing.filter((file) => isNamed(file) || file.role === "setting") : existing;
  return named.length > 0 ? named : changed;
}

/** Lists the tests that the patch removes although they pass with its code, or their files if no runner names them. */
function listDroppedTests({ checks, files }: ProofContext): string[] {
  const missing = checks.map(({ start, patched }) => findMissingTests(start, patched));
  const tests = files.filter(({ role }) => role === "test");
  const hasFewerTests = missing.some(({ count }) => count > 0);
  if (!hasFewerTests && !removesTests(tests)) return [];
  const named = missing.flatMap(({ names }) => names);
  const isResponsible = (file: SplitFile) =>
    isNew(file) && !hasFewerTests ? excludesOtherTests(file) : removesTests([file]);
  return named.length > 0 ? named : tests.filter(isResponsible).map(({ part }) => part.file.path);
}
