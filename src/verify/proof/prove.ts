// Determines why a patch's checks pass: analyzes the patch, compares it with the baseline, and runs the experiments.

import { type ConfirmedRun, isPassingRun } from "../../checks/confirmed-runs.ts";
import type { CheckContext } from "../../checks/context.ts";
import { type Failure, findCheckFailure } from "../../checks/failure.ts";
import type { ParsedPatch } from "../../checks/run-checks.ts";
import type { CheckRun } from "../../checks/run-command.ts";
import { wrapInBackticks } from "../../lib/text.ts";
import { describeChangedTests } from "../../transcript/proof.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { Experimenter } from "../experiments/experimenter.ts";
import { PatchExperiments } from "../experiments/patch-experiments.ts";
import type { AnalysisInput, PatchAnalysis } from "./analyze-patch.ts";
import { evaluateProof, type ProofEvaluation } from "./evaluate-proof.ts";
import { classifyPath, isManifest } from "./file-roles.ts";
import { findSuppressionScope } from "./linters.ts";
import type { ProofContext } from "./original-tests.ts";
import type { SplitFile } from "./split-patch.ts";
import { gainsTests, hasTestRemovals, isNew, mayCodeStopTests } from "./test-edits.ts";
import type { TrialRunner } from "./trials.ts";

/**
 * Set if the patch changes the dependencies, but both trees run with one installed copy of them. It names the tree
 * that the copy was installed for.
 */
export type SharedDependencies = "patch" | "unknown";

/** How far a proof goes. Each depth includes the runs of the previous ones, and only the first gives no valid `proof`. */
export type ProofDepth = "original_tests" | "proof" | "undetected_changes";

interface PassingRound extends Omit<AnalysisInput, "parts"> {
  analysis: PatchAnalysis;
  depth: ProofDepth;
  baselineRuns: ConfirmedRun[];
  patchedRuns: CheckRun[];
  /** The duration of the checks with the patch, including setup. */
  roundMs: number;
  transformPatch: ParsedPatch | undefined;
  sharedDependencies: SharedDependencies | undefined;
}

interface PatchProof extends Pick<ProofEvaluation, "proof" | "evidence"> {
  /** Set if the patch hides a failure. */
  failure: Failure | undefined;
  addsTests: boolean;
}

/** A test may hang with a part of the patch. The trial timeout is this multiple of the longest check duration. */
const TRIAL_TIMEOUT_MULTIPLIER = 10;
const MIN_TRIAL_TIMEOUT_MS = 60_000;

export const RESTORE_TESTS_PROMPT =
  "If an existing test asserts the behaviour that the task changes, or is wrong, keep your work and call give_up: name the test, and say that the task needs `changes.tests`. " +
  "Otherwise restore the tests, their data and their settings, and fix the source. You may add tests.";
export const CHANGE_TESTS_HINT = "If the existing tests must change, set changes.tests (--change-tests).";

/** Whether the patch does more to the checks than add tests. */
export const mayWeakenChecks = (files: SplitFile[]): boolean =>
  hasTestRemovals(files) ||
  mayCodeStopTests(files) ||
  files.some((file) => {
    const editsTests = file.role === "test" && !isNew(file) && (file.removed.length > 0 || !gainsTests(file));
    return editsTests || file.role === "setting" || file.disablesTests || findSuppressionScope(file);
  });

/** Resolves to undefined if the proof would rely on a tree that may have run with the wrong dependencies. */
export async function provePatch(
  context: CheckContext,
  trials: TrialRunner,
  round: PassingRound,
): Promise<PatchProof | undefined> {
  const { task } = context;
  const { baselineRuns, patchedRuns, roundMs, transformPatch, sharedDependencies, depth } = round;
  if (sharedDependencies && !baselineRuns.every(isPassingRun)) return undefined;
  const { mask } = round.workspaceConfig.secrets;
  const { commands, usage, files, sources, suspicious } = round.analysis;

  const checks = commands.checks.map((command) => ({
    command,
    start: getRun(baselineRuns, command.index),
    patched: getRun(patchedRuns, command.index),
  }));
  const timeoutMs = Math.min(task.limits.commandTimeMs, computeTrialTimeoutMs(round));
  let mayDependOnTests = task.changes.tests && files.some(({ role }) => role !== "code");
  const runTrial: ProofContext["runTrial"] = async ({ command }, kind, patch) => {
    mayDependOnTests ||= kind === "harmless_changes";
    return getRun(await trials.runTrial(kind, patch, { timeoutMs }), command.index);
  };
  const experimenter = new Experimenter(context, trials, { files, checks, roundMs });
  const experiments = new PatchExperiments(experimenter, {
    sources,
    maxRuns: task.mutations,
    searchesUndetected: depth === "undetected_changes",
    mask,
  });
  const runsExperiments = depth !== "original_tests";
  const [, comparison] = await Promise.all([
    runsExperiments && experiments.runEarlyTrial(),
    evaluateProof({
      checks,
      files,
      commands,
      usage,
      transformPatch,
      runTrial,
      mayChangeTests: task.changes.tests,
      flaky: trials.flaky,
      // The original code may fail a new test only because it has the patch's dependencies.
      proveNewTests: async () => (sharedDependencies || !runsExperiments ? [] : experiments.proveNewTests()),
      mask,
    }),
  ]);
  if (sharedDependencies === "unknown" && comparison.proof !== "changed_tests") return undefined;
  const evaluation = runsExperiments ? await experiments.extendEvaluation(comparison, mayDependOnTests) : comparison;
  return {
    proof: evaluation.proof,
    evidence: { ...evaluation.evidence, ...(suspicious.length > 0 && { suspicious }) },
    failure: findWeakenedFailure(evaluation, round.conflicts),
    addsTests: experiments.newTests.exist,
  };
}

function getRun<Run extends CheckRun>(runs: Run[], index: number): Run {
  const run = runs[index];
  if (!run) throw new Error(`Missing check result at index ${index}.`);
  return run;
}

function computeTrialTimeoutMs({ baselineRuns, roundMs }: PassingRound): number {
  const durations = baselineRuns.flatMap(({ check }) => (check.status === "timed_out" ? [] : check.duration_ms));
  return Math.max(MIN_TRIAL_TIMEOUT_MS, TRIAL_TIMEOUT_MULTIPLIER * Math.max(roundMs, ...durations));
}

function findWeakenedFailure({ evidence, weakened }: ProofEvaluation, conflicts: string[]): Failure | undefined {
  // A test or a manifest with conflict markers must be changed. The patch then passes, but is not verified.
  const mustChangeTests = conflicts.some((file) => classifyPath(file) !== "code" || isManifest(file));
  if (weakened.length === 0 || mustChangeTests) return undefined;

  const message = `A failure was hidden, not fixed. ${describeChangedTests(evidence, wrapInBackticks)}`;
  const output = findCheckFailure(weakened.map(({ run }) => run.check))?.feedback;
  const feedback = [
    message,
    RESTORE_TESTS_PROMPT,
    ...(output ? [`With your code and the original tests:\n${output}`] : []),
  ];
  const termination = new TaskTermination("checks_weakened", `${message} ${CHANGE_TESTS_HINT}`);
  return { termination, feedback: feedback.join("\n") };
}
