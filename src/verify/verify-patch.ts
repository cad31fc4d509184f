// Verifies a patch against a session's starting tree and checks, regardless of who wrote the patch.

import { type ConfirmedRun, isPassingRun, listFailedCommands } from "../checks/confirmed-runs.ts";
import { type CheckContext, sharesHostState } from "../checks/context.ts";
import { combineFailures, type Failure, findCheckFailure, toFailure } from "../checks/failure.ts";
import { FlakyChecks } from "../checks/flaky-checks.ts";
import { PatchChecks } from "../checks/patch-checks.ts";
import type { ParsedPatch } from "../checks/run-checks.ts";
import type { CheckSession } from "../checks/session.ts";
import { wrapInBackticks } from "../lib/text.ts";
import { findRuleViolations, getTouchedPaths } from "../task/change-rules.ts";
import type { BaseMerge } from "../task/context.ts";
import { isReadOnly, type Task } from "../task/task.ts";
import type { EmitEvent } from "../transcript/events.ts";
import { describeVerification } from "../transcript/proof.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { findPatchError, type WorkspaceChanges } from "../workspace/diff/changes.ts";
import { type Auditor, toAuditFailure } from "./audit/audit.ts";
import { findUnresolvedConflicts, findUntouchedConflicts } from "./merge-conflicts.ts";
import { type AnalysisInput, analyzePatch, type PatchAnalysis } from "./proof/analyze-patch.ts";
import { mayWeakenChecks, type ProofDepth, provePatch, type SharedDependencies } from "./proof/prove.ts";
import { TrialRunner } from "./proof/trials.ts";
import { findWeakProofFailure } from "./required-proof.ts";
import { repeatRunsAgainstServices } from "./service-state.ts";
import { isSufficientProof, type PatchVerdict } from "./verdict.ts";

/** State that the verifications of one task's successive patches share. */
export class VerificationHistory {
  readonly flaky = new FlakyChecks();
  roundCount = 0;
  hasCheckedUntouchedConflicts = false;
  #last: { patch: Buffer; analysis: PatchAnalysis } | undefined;

  /** Keeps the last analysis, since a preview and the verdict usually have the same patch. */
  async analyzePatch(context: CheckContext, patch: Buffer, input: AnalysisInput): Promise<PatchAnalysis> {
    if (!this.#last?.patch.equals(patch)) this.#last = { patch, analysis: await analyzePatch(context, input) };
    return this.#last.analysis;
  }
}

export interface VerifyOptions {
  /** Defaults to an empty history. */
  history?: VerificationHistory;
  /** Audits a patch that passed everything else. There is no audit without it. */
  auditor?: Auditor | undefined;
  /** Set if the starting tree is an automatic merge, whose conflicts the patch must resolve. */
  merge?: BaseMerge | undefined;
  /** Failures that the caller found outside the patch. They are reported with the patch's, and skip the proof. */
  otherFailures?: Failure[];
  /** Receives the events of this verification instead of the session's `emit`. */
  emit?: EmitEvent;
  /** Whether no command has run since setup, except transforms and checks. See `SetupResult.isValidFor`. */
  isSetupFresh?: boolean;
  /** The changes of the task's transform, which the patch contains. */
  transformPatch?: ParsedPatch | undefined;
  /** Whether the patch extends a transform's patch that failed on its own. It is recorded in the evidence. */
  repairsTransform?: boolean;
  /** Whether an empty patch skips the task, so that `require` does not apply to it. */
  allowsEmptyPatch?: boolean;
  sharedDependencies?: SharedDependencies | undefined;
  /** Set if the baseline may fail only because it runs with the patch's build output. There is then no proof. */
  isBaselineInconclusive?: boolean | undefined;
  /** Whether to omit the search for undetected changes, on which `verified` does not depend. */
  skipsUndetectedSearch?: boolean | undefined;
}

/** Applies the change rules, the conflict check and the checks, and if those pass, the proof and then the audit. */
export async function verifyPatch(
  session: CheckSession,
  changes: WorkspaceChanges,
  options: VerifyOptions = {},
): Promise<PatchVerdict> {
  return applyAudit(session.context.task, await verifyBeforeAudit(session, changes, options), options.auditor);
}

/** A verdict that passes is not final until `applyAudit` has returned it. */
export async function verifyBeforeAudit(
  session: CheckSession,
  changes: WorkspaceChanges,
  options: Omit<VerifyOptions, "auditor">,
): Promise<PatchVerdict> {
  const {
    history = new VerificationHistory(),
    merge,
    otherFailures = [],
    isSetupFresh,
    transformPatch,
    sharedDependencies,
    isBaselineInconclusive = false,
    emit = session.context.emit,
  } = options;
  const context = { ...session.context, emit };
  const { task } = context;
  const baseline = session.getBaseline();
  const patchChecks = new PatchChecks(session, { baseline, flaky: history.flaky, emit, isSetupFresh });

  const patchFailures = [
    ...(await findRuleFailures(task, changes)),
    ...(await findConflictFailures(session, changes, merge, history)),
  ];
  // `emit` may buffer its events, and progress must not wait for the verdict.
  if (task.checks.length > 0) session.context.emit({ type: "stage.started", stage: "checks" });
  const { durationMs: roundMs, ...round } = await patchChecks.runRound(changes);
  const baselineRuns = await patchChecks.waitForBaseline();
  const checks = round.runs.map(({ check }) => check);
  const errors = [...patchFailures, ...otherFailures].map(({ feedback }) => feedback);
  emit({ type: "checks.completed", round: ++history.roundCount, checks, problems: errors });

  const checksFailure = findCheckFailure(checks, listFailedCommands(baselineRuns));
  // A read-only task cannot repair a failing check.
  const failure =
    isReadOnly(task) && checksFailure
      ? { ...checksFailure, feedback: errors.join("\n\n"), isFinal: errors.length === 0 }
      : combineFailures([patchFailures, checksFailure ?? [], otherFailures].flat());
  let verdict: PatchVerdict = { ...round, changes, failure, flaky: [], isBaselineInconclusive };
  const isNonEmpty = changes.parts.length > 0;

  if (isNonEmpty && !verdict.failure && baselineRuns.length > 0 && !isBaselineInconclusive) {
    const { patch } = changes;
    session.context.emit({ type: "stage.started", stage: "proof" });
    await repeatRunsAgainstServices(session, { patch, baselineRuns, flaky: history.flaky, emit, isSetupFresh });
    const input = createAnalysisInput(session, changes, baselineRuns, merge);
    const evaluation = await provePatch(context, new TrialRunner(context, patchChecks), {
      ...input,
      analysis: await history.analyzePatch(context, patch, input),
      depth: options.skipsUndetectedSearch ? "proof" : "undetected_changes",
      patchedRuns: round.runs,
      roundMs,
      transformPatch,
      sharedDependencies,
    });
    const { proof, evidence, failure, addsTests } = evaluation ?? {};
    if (evidence && !failure && options.repairsTransform) evidence.repairs_transform = true;
    verdict = { ...verdict, proof, evidence, failure, addsTests, isBaselineInconclusive: !evaluation };
  }
  verdict.flaky = [...history.flaky.commands];
  if (isNonEmpty || !options.allowsEmptyPatch) verdict.failure ??= findWeakProofFailure(task, verdict);
  return verdict;
}

const createAnalysisInput = (
  { workspaceConfig }: CheckSession,
  { parts }: WorkspaceChanges,
  baselineRuns: ConfirmedRun[],
  merge: BaseMerge | undefined,
) => ({ workspaceConfig, parts, baselineRuns, conflicts: merge?.conflicts ?? [] });

/** Adds the audit to a passing `verdict`. A suspicious patch that gets none loses its proof, unless `audit` is false. */
export async function applyAudit<Verdict extends PatchVerdict>(
  task: Task,
  verdict: Verdict,
  auditor: Auditor | undefined,
): Promise<Verdict> {
  const { changes, runs, evidence } = verdict;
  if (verdict.failure || changes.parts.length === 0) return verdict;
  const audit = await auditor?.({
    ...changes,
    checks: runs.map(({ check }) => check),
    proofMessages: describeVerification(verdict, wrapInBackticks),
    isSuspicious: !!evidence?.suspicious,
  });
  const audited = { ...verdict, audit };
  if (!audit && evidence?.suspicious && task.audit !== false && isSufficientProof(verdict.proof)) {
    audited.proof = undefined;
    audited.evidence = { ...evidence, audit_missing: true };
  }
  return { ...audited, failure: (audit && toAuditFailure(audit)) ?? findWeakProofFailure(task, audited) };
}

export type VerdictPreview = Pick<PatchVerdict, "runs" | "missingFromPatch" | "failure">;

type PreviewOptions = Pick<VerifyOptions, "merge" | "transformPatch"> & { history: VerificationHistory };

/** Finds the failures that `verifyPatch` would, except the audit's. That function then reuses the runs. */
export async function previewVerdict(
  session: CheckSession,
  changes: WorkspaceChanges,
  options: PreviewOptions,
): Promise<VerdictPreview> {
  const { history, merge } = options;
  const { task, signal } = session.context;
  const conflict = merge?.conflicts.length && (await findUnresolvedConflicts(session, merge, changes.patch));
  const patchFailures = [...(await findRuleFailures(task, changes)), ...(conflict ? [toFailure(conflict)] : [])];
  const baseline = session.getBaseline();
  const patchChecks = new PatchChecks(session, { baseline, flaky: history.flaky });
  const isStartingTree = changes.parts.length === 0 && baseline && !sharesHostState(task);
  const round = isStartingTree
    ? { runs: (await baseline.waitForFirstRound(signal)).runs, missingFromPatch: [], durationMs: 0 }
    : await patchChecks.runRound(changes);
  const baselineRuns = isStartingTree || round.runs.every(isPassingRun) ? [] : await patchChecks.waitForBaseline();
  const checks = round.runs.map(({ check }) => check);
  const checksFailure = findCheckFailure(checks, listFailedCommands(baselineRuns));
  const failure = combineFailures([patchFailures, checksFailure ?? []].flat());
  const verdict = { ...round, changes, failure, flaky: [] };
  return { ...round, failure: failure ?? (await findProofFailure(session, patchChecks, verdict, options)) };
}

/** Runs only the part of the proof that may reject the patch of `verdict`, whose checks pass. */
async function findProofFailure(
  session: CheckSession,
  patchChecks: PatchChecks,
  verdict: PatchVerdict & { durationMs: number },
  { history, merge, transformPatch }: PreviewOptions,
): Promise<Failure | undefined> {
  const { context } = session;
  const { task } = context;
  const { changes, runs: patchedRuns, durationMs: roundMs } = verdict;
  if (changes.parts.length === 0) return findWeakProofFailure(task, verdict);
  const baseline = session.getBaseline();
  // Only a check that failed before the agent's work can be weakened.
  const hasPassingStart = !transformPatch && baseline?.firstRound?.runs.every(isPassingRun);
  if (!task.require && (task.changes.tests || hasPassingStart)) return undefined;
  // The verdict could not reuse the runs.
  if (sharesHostState(task)) return undefined;

  // Only a patch that may weaken a check waits for the baseline.
  if (!task.require && baseline && !baseline.result) {
    const runs = baseline.firstRound?.runs ?? [];
    const { files } = await analyzePatch(context, createAnalysisInput(session, changes, runs, merge));
    if (!mayWeakenChecks(files)) return undefined;
  }

  const baselineRuns = await patchChecks.waitForBaseline();
  if (baselineRuns.length === 0) return undefined;
  const input = createAnalysisInput(session, changes, baselineRuns, merge);
  const analysis = await history.analyzePatch(context, changes.patch, input);
  if (!task.require && !mayWeakenChecks(analysis.files)) return undefined;
  const depth: ProofDepth = task.require ? "proof" : "original_tests";
  const round = { ...input, analysis, depth, patchedRuns, roundMs, transformPatch, sharedDependencies: undefined };
  const evaluation = await provePatch(context, new TrialRunner(context, patchChecks), round);
  return evaluation?.failure ?? findWeakProofFailure(task, { ...verdict, ...evaluation });
}

async function findRuleFailures(task: Task, changes: WorkspaceChanges): Promise<Failure[]> {
  const failures: Failure[] = [];
  const patchError = findPatchError(changes);
  if (patchError) failures.push(toFailure(patchError));
  const files = changes.parts.map(({ file }) => file);
  const violations = await findRuleViolations(task.changes, files);
  if (violations.length > 0) failures.push(toFailure(new TaskTermination("change_rules", violations.join("\n"))));
  return failures;
}

async function findConflictFailures(
  session: CheckSession,
  { patch, parts }: WorkspaceChanges,
  merge: BaseMerge | undefined,
  history: VerificationHistory,
): Promise<Failure[]> {
  if (!merge?.conflicts.length) return [];
  const unresolved = await findUnresolvedConflicts(session, merge, patch);
  if (unresolved) return [toFailure(unresolved)];
  const changedPaths = parts.flatMap(({ file }) => getTouchedPaths(file));
  const untouched = !history.hasCheckedUntouchedConflicts && findUntouchedConflicts(merge, changedPaths);
  history.hasCheckedUntouchedConflicts = true;
  return untouched ? [toFailure(untouched)] : [];
}
