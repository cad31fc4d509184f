// Ends a task with no model call if its transform or its previous patch passes, or if it keeps failing. New feedback on
// its pull request overrides that.

import { isPassingRun } from "../checks/confirmed-runs.ts";
import type { ParsedPatch } from "../checks/run-checks.ts";
import type { CheckSession } from "../checks/session.ts";
import { MergeConflict } from "../git/merge-patch.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { computeSha256 } from "../lib/hash.ts";
import { formatCount } from "../lib/text.ts";
import { computeEditsKey, containsChanges } from "../patch/contains-changes.ts";
import { parseGitPatch } from "../patch/parse.ts";
import type { SandboxPermissions } from "../sandbox/launch.ts";
import type { PreviousPull, TaskContext } from "../task/context.ts";
import {
  computeTaskFingerprint,
  type FailureRecord,
  isDeterminedByTree,
  isNoChangeRecord,
  MAX_FAILURES,
} from "../task/failures.ts";
import { hasPrompt } from "../task/task.ts";
import type { EmitEvent, TaskResult } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { PatchVerdict } from "../verify/verdict.ts";
import { verifyPatch } from "../verify/verify-patch.ts";
import { readChanges, type WorkspaceChanges, writeChanges } from "../workspace/diff/changes.ts";
import { rebaseOntoStartingTree } from "../workspace/diff/rebase.ts";
import type { PreviousRuns } from "./job.ts";
import { createOutcome, createVerdictOutcome, endTask, type StageResult, type TaskOutcome } from "./outcome.ts";
import { applyPullFeedback, type OpenPull } from "./previous-pull.ts";
import { openWorkspaceAfterSetup, type PreparedTree } from "./setup.ts";
import { acceptIfUnchanged, canBeQuestion } from "./verify-work.ts";

interface VerificationOptions {
  /** For the workspace in which a patch is read back. */
  permissions: SandboxPermissions;
  github: TaskContext | undefined;
  skipsUndetectedSearch?: boolean | undefined;
}

interface ModelInput {
  /** Describes how the checks fail with the transform's patch. */
  transformFeedback?: string | undefined;
  /** Set if the task's open pull request has feedback. */
  pull?: OpenPull | undefined;
}

export async function tryWithoutModel(
  tree: PreparedTree,
  { failures, pullLoader }: PreviousRuns,
  options: VerificationOptions & { followUp: string | undefined },
): Promise<StageResult<ModelInput>> {
  const { session, transformPatch } = tree;
  const { task, signal } = session.context;
  if (task.transform.length === 0 && !failures && !pullLoader) return { kind: "continue" };
  const last = findLastFailure(tree, failures);

  // Only the model can answer a follow-up prompt.
  if (options.followUp) return { kind: "continue" };

  // A termination only prevents a model call, so it is thrown after the results that need none.
  const loaded = task.review ? undefined : await pullLoader?.load(signal).catch(returnTermination);
  signal.throwIfAborted();
  const previous = loaded instanceof TaskTermination ? undefined : loaded;
  if (previous?.head) session.context.emit({ type: "pull_request.read", head: previous.head });
  const changes = await readPreviousPatch(tree, previous, options);
  const pull = recordFeedback(tree, previous, changes);
  const followUp = pull?.feedback.follow_up;
  // The pull request counts the follow-ups. This count applies only if their records were not published.
  if (followUp) return endIfStillFailing(findLastFailure(tree, failures, followUp.keys), failures, { pull });

  if (
    isNoChangeRecord(last) &&
    !failures?.retry &&
    !pull?.feedback.blocking &&
    (await isUnaffectedByEnvironment(session))
  ) {
    const detail = "The last run found nothing to change on this tree, so no model was called.";
    return endTask(createOutcome(new TaskTermination("nothing_new", detail)));
  }

  const endWith = (outcome: TaskOutcome) => endTask(applyPullFeedback(outcome, pull));
  const verifiesTransform = !hasPrompt(task) || (transformPatch && task.runIf === "checks_fail");
  const verdict = verifiesTransform
    ? await verifyWithoutModel(tree, await normalizePatch(tree, transformPatch, options.permissions), options)
    : undefined;
  // The transform's patch alone would undo the work of a follow-up.
  if (verdict && !verdict.failure && !(previous?.amendment && transformPatch))
    return endWith(createTransformOutcome(verdict));
  if (loaded instanceof TaskTermination) throw loaded;

  // An unchanged pull request keeps its list of undetected changes. Only auto-merge would read a new one.
  const skipsUndetectedSearch = previous?.isOnSameBase && !task.publish.pullRequest?.autoMerge;
  const previousVerdict = changes && (await verifyPreviousPatch(tree, changes, { ...options, skipsUndetectedSearch }));
  if (previousVerdict) return endWith(createPatchOutcome(previousVerdict, "earlier_patch"));
  if (verdict && (!hasPrompt(task) || !verdict.failure || verdict.failure.isFinal))
    return endWith(createTransformOutcome(verdict));
  if (pull?.feedback.reason === "follow_up_limit")
    return endTask(createOutcome(new TaskTermination("pull_request_blocked", pull.feedback.detail)));
  const transformFeedback = session.getBaseline() && verdict?.failure?.feedback;
  return endIfStillFailing(last, failures, { transformFeedback, pull });
}

const returnTermination = (error: unknown) => (error instanceof TaskTermination ? error : Promise.reject(error));

/** Returns the last record if it has this run's fingerprint, which includes the `feedbackKeys` of a follow-up. */
function findLastFailure(
  { workspace, session, transformPatch }: PreparedTree,
  failures: PreviousRuns["failures"],
  feedbackKeys?: string[],
): FailureRecord | undefined {
  if (!failures) return undefined;
  const { task, emit } = session.context;
  const taskFingerprint = computeTaskFingerprint(task, workspace.config.checkout.tree, transformPatch?.patch);
  const fingerprint = feedbackKeys ? computeSha256(`${taskFingerprint} ${feedbackKeys}`, 32) : taskFingerprint;
  const last = failures.last?.fingerprint === fingerprint ? failures.last : undefined;
  emit({ type: "failures.counted", fingerprint, count: last && !isNoChangeRecord(last) ? last.count : 0 });
  return last;
}

function endIfStillFailing(
  last: FailureRecord | undefined,
  failures: PreviousRuns["failures"],
  input: ModelInput,
): StageResult<ModelInput> {
  if (!last || last.count < MAX_FAILURES || failures?.retry) return { kind: "continue", ...input };
  const detail =
    `It has failed ${formatCount(last.count, "time")} on this tree, last as ${last.reason}, so no model was called. ` +
    `Change the code or the task, or pass --retry (in the Action, \`retry: true\`). The last run ended with:\n${last.note}`;
  return endTask(createOutcome(new TaskTermination("still_failing", detail)));
}

function recordFeedback(
  { session, transformPatch }: PreparedTree,
  previous: PreviousPull | undefined,
  changes: WorkspaceChanges | undefined,
): OpenPull | undefined {
  if (!previous?.feedback) return undefined;
  const { follow_up } = previous.feedback;
  const transform = transformPatch && computeEditsKey(transformPatch.patch);
  const feedback = { ...previous.feedback, ...(follow_up && transform && { follow_up: { ...follow_up, transform } }) };
  session.context.emit({ type: "pull_feedback.read", feedback });
  return { feedback, changes, loadContext: previous.loadContext };
}

/** The fingerprint omits downloads, git-ignored files and toolchains, any of which can break a check. */
async function isUnaffectedByEnvironment(session: CheckSession): Promise<boolean> {
  const { task, signal } = session.context;
  const baseline = session.getBaseline();
  return isDeterminedByTree(task) && (!baseline || (await baseline.waitForResult(signal)).runs.every(isPassingRun));
}

/** Verifies a transform's patch or a published patch. There is no audit, since that needs a model. */
async function verifyWithoutModel(
  tree: PreparedTree,
  changes: WorkspaceChanges,
  { github, skipsUndetectedSearch }: VerificationOptions,
  emit?: EmitEvent,
): Promise<PatchVerdict> {
  const accepted = canBeQuestion(github) ? acceptIfUnchanged(changes) : undefined;
  const { session, transformPatch } = tree;
  const options = { emit, merge: github?.merge, isSetupFresh: true, transformPatch, allowsEmptyPatch: true };
  return accepted ?? verifyPatch(session, changes, { ...options, skipsUndetectedSearch });
}

/** Applies `patch` and reads it back, so that it is masked and filtered like the agent's work. */
async function normalizePatch(
  tree: PreparedTree,
  patch: ParsedPatch | undefined,
  permissions: SandboxPermissions,
): Promise<WorkspaceChanges> {
  const { workspaces, signal } = tree.session.context;
  const workspace = openWorkspaceAfterSetup(tree, permissions);
  try {
    if (patch) await writeChanges(workspace, patch);
    return await readChanges(workspace, tree.setup, { wasInterrupted: signal.aborted });
  } finally {
    workspaces.discard(workspace);
  }
}

/** Returns the patch of the task's previous pull request on the starting tree, if this run can build on it. */
async function readPreviousPatch(
  tree: PreparedTree,
  previous: PreviousPull | undefined,
  { permissions }: VerificationOptions,
): Promise<WorkspaceChanges | undefined> {
  if (!previous?.patch?.length || !(previous.isReusable || previous.feedback?.follow_up)) return undefined;
  const { workspace, transformPatch } = tree;
  try {
    // It was made on HEAD, and the starting tree may have uncommitted changes.
    const patch = await rebaseOntoStartingTree(workspace, previous.patch);
    if (patch instanceof MergeConflict) throw patch;
    // A follow-up may have edited the lines that the transform wrote.
    const buildsOn = (transform: Buffer) =>
      containsChanges(patch, transform) || computeEditsKey(transform) === previous.amendment?.transformKey;
    if (transformPatch && !buildsOn(transformPatch.patch))
      throw new Error("The transform now makes changes that the patch does not contain.");
    const changes = await normalizePatch(tree, { patch, parts: parseGitPatch(patch) }, permissions);
    if (changes.parts.length === 0) throw new Error("It changes no file that a patch may contain.");
    return changes;
  } catch (error) {
    return rejectPreviousPatch(tree, error);
  }
}

/** Returns the verdict on the patch of the task's previous pull request if it passes. */
async function verifyPreviousPatch(
  tree: PreparedTree,
  changes: WorkspaceChanges,
  options: VerificationOptions,
): Promise<PatchVerdict | undefined> {
  // The check events are emitted only if the patch is accepted.
  const events: Parameters<EmitEvent>[0][] = [];
  try {
    const verdict = await verifyWithoutModel(tree, changes, options, (event) => void events.push(event));
    if (verdict.failure) throw verdict.failure.termination;
    for (const event of events) tree.session.context.emit(event);
    return verdict;
  } catch (error) {
    return rejectPreviousPatch(tree, error);
  }
}

function rejectPreviousPatch({ session }: PreparedTree, error: unknown): undefined {
  const { emit, signal } = session.context;
  signal.throwIfAborted();
  // An infrastructure error does not invalidate the patch, so it must not lead to a model call.
  if (error instanceof TaskTermination && error.status === "error" && error.reason !== "check_not_runnable")
    throw error;
  emit({ type: "earlier_patch.rejected", detail: getErrorMessage(error) });
}

function createTransformOutcome(verdict: PatchVerdict): TaskOutcome {
  if (verdict.failure || verdict.changes.parts.length > 0) return createPatchOutcome(verdict, "transform");
  const termination = new TaskTermination("nothing_to_change", "The transform changed nothing.");
  return { termination, verified: false, message: null, output: null, changes: verdict.changes };
}

const PATCH_ORIGINS = { transform: "the transform's", earlier_patch: "that of the task's earlier pull request" };

function createPatchOutcome(verdict: PatchVerdict, origin: NonNullable<TaskResult["patch_from"]>): TaskOutcome {
  const { termination, ...outcome } = createVerdictOutcome({ ...verdict, output: null }, null);
  const detail = `${termination.message} The patch is ${PATCH_ORIGINS[origin]}, and no model was called.`;
  return { ...outcome, patch_from: origin, termination: new TaskTermination(termination.reason, detail) };
}
