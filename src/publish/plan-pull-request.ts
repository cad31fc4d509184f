// Loads the facts about a task's pull request, and plans the writes for the decision.

import assert from "node:assert";
import fs from "node:fs";
import { tryCleanMerge } from "../git/merge.ts";
import { fetchCommit } from "../git/remote.ts";
import { isInMergeQueue } from "../github/auto-merge.ts";
import { type ListedPull, toPullRequestRecord } from "../github/pulls.ts";
import type { PullRequestSettings } from "../github/target.ts";
import { getGroupName } from "../task/pull-group.ts";
import { type BranchTip, isOnBranch, requireOnBranch } from "./branch.ts";
import { buildTaskTree, type CommitSpec, fetchTestMerge, getParentCommit, stripOwnerTrailer } from "./build-commit.ts";
import { formatCommitMessage } from "./change-text.ts";
import { decidePullRequest, type PullRequestDecision, type PullRequestFacts } from "./decide-pull-request.ts";
import { isFollowUp, listFollowUpRecords, preservesPullText } from "./follow-up-records.ts";
import { mayAddCommit } from "./moved-branch.ts";
import { type PublishNote, skipWrite } from "./notes.ts";
import type { PlanContext, PlanPart } from "./plan-types.ts";
import { findClosingPullUrl, getBranchKey, hasOpenLimit } from "./pull-limits.ts";
import {
  type PullChange,
  planOpening,
  planRejected,
  planReopening,
  planUnchanged,
  planUpdate,
} from "./pull-request-writes.ts";
import { createPullState, readPullState } from "./pull-state.ts";
import { isEquivalentCommit, keepBranch, planBranchUpdate } from "./push.ts";
import { PublishRefusal } from "./reasons.ts";
import { dependsOn, isInStack, planStackBase, requireParentsPushed, type StackBase } from "./stack.ts";
import { getReverification, getStartTime } from "./task-output.ts";
import { findRejection, findTaskPull, type TaskPull } from "./task-pull.ts";
import { loadTemplates } from "./templates.ts";
import { isSignOffMissing } from "./trailers.ts";

interface LoadedPullRequest extends PullRequestFacts {
  taskPull: TaskPull;
  /** Undefined if there is nothing to commit. */
  change: { stack: StackBase; commit: CommitSpec } | undefined;
}

export async function planPullRequest(
  context: PlanContext,
  settings: PullRequestSettings,
  warnings: PublishNote[],
): Promise<PlanPart> {
  const loaded = await loadPullRequest(context, settings);
  const decision = decidePullRequest(loaded);
  const { open, scope } = loaded.taskPull;
  if (decision.action === "refuse") throw new PublishRefusal(decision.reason, decision.message);
  if (decision.action === "skip") {
    const pull = open && toPullRequestRecord(context.target.repository, open);
    return { ...skipWrite(decision.message, decision.reason), pull };
  }
  if (decision.reason === "rejected") return planRejected(context, decision.pull, scope);
  const { plannedBranch, change } = await planBranch(context, loaded, warnings, decision.action !== "record");
  const publishedPull = { openNumber: open?.number, base: loaded.taskPull.base, start: loaded.start };
  return { ...planWrites(context, decision, change, settings), plannedBranch, publishedPull };
}

async function loadPullRequest(context: PlanContext, settings: PullRequestSettings): Promise<LoadedPullRequest> {
  const { taskOutput, target } = context;
  const { task, result } = taskOutput;
  const taskPull = await findTaskPull(context, task, settings);
  const start = await fetchStartCommit(context, taskPull);
  const stackBase = await planStackBase(context, start);
  const stack = "unpublishedNeed" in stackBase ? undefined : stackBase;
  const commit = stack && (await buildTaskCommit(context, taskPull, stack));
  const isBranchUpToDate = Boolean(commit && (await findUpToDateTip(context, taskPull, commit)));
  const mayBeRejected = commit && !target.command && !(taskPull.open && isBranchUpToDate);
  const updatedPull = commit && !isBranchUpToDate ? taskPull.open : undefined;
  const mayOpen = commit && !taskPull.open;
  const needs = context.allOutputs.filter((need) => dependsOn(taskOutput, need)).map((need) => need.task);
  return {
    taskPull,
    change: commit && { stack, commit },
    base: stack?.parentBranches[0]?.branch ?? taskPull.base,
    start,
    state: createPullState(taskOutput),
    hasPassed: result.status === "passed",
    isItem: Boolean(task.item),
    isPatchReused: result.patch_from === "earlier_patch" || isFollowUp(result),
    addsCommit: Boolean(target.addsToPull),
    unpublishedNeed: "unpublishedNeed" in stackBase ? stackBase.unpublishedNeed : undefined,
    isPatchEmpty: !commit,
    isBranchUpToDate,
    isQueued: !!updatedPull && (await isInMergeQueue(context.api, target.repository, updatedPull.number)),
    hasUnreadFollowUp: !!updatedPull && (await hasUnreadFollowUp(context, updatedPull)),
    rejected: mayBeRejected ? await findRejection(context, taskPull, fs.readFileSync(taskOutput.patchFile)) : undefined,
    closingPullUrl: mayOpen ? await findClosingPullUrl(context.api, target, task, needs) : undefined,
    limit:
      mayOpen && hasOpenLimit(task, target)
        ? { maxOpen: settings.maxOpen, openCount: await countOpenPulls(context) }
        : undefined,
  };
}

async function hasUnreadFollowUp({ api, target, taskOutput }: PlanContext, pull: ListedPull): Promise<boolean> {
  // A resumed thread may replace the commit that it has published.
  const isFromThisThread = readPullState(pull)?.at === getStartTime(taskOutput);
  if (isFromThisThread || taskOutput.result.pull_head === pull.head.sha) return false;
  return (await listFollowUpRecords(api, target.repository, pull)).some(({ outcome }) => outcome === "pushed");
}

/** Counts the pull requests that share the task's `max_open`, once the preceding tasks in the plan are published. */
async function countOpenPulls(context: PlanContext): Promise<number> {
  const { taskOutput, allOutputs, plannedBranches } = context;
  const { task } = taskOutput;
  const groupIds = new Set(
    allOutputs.flatMap((output) => (getGroupName(output.task) === getGroupName(task) ? output.task.id : [])),
  );
  const planned = plannedBranches
    .filter(({ taskId }) => groupIds.has(taskId))
    .map(({ repository, branch }) => getBranchKey(repository, branch));
  return new Set([...(await context.listGroupBranches(task)), ...planned]).size;
}

async function planBranch(
  context: PlanContext,
  loaded: LoadedPullRequest,
  warnings: PublishNote[],
  needsTemplates: boolean,
) {
  const { branch, tip, scope } = loaded.taskPull;
  assert(loaded.change, "A decision to publish requires a commit.");
  const { stack, commit } = loaded.change;
  const plannedBranch =
    loaded.isBranchUpToDate && tip
      ? keepBranch(context, branch, tip)
      : await planBranchUpdate(context, branch, tip, commit);
  const pushBranch = async () => {
    requireParentsPushed(stack);
    await plannedBranch.push?.execute();
  };
  const templates = needsTemplates ? await loadTemplates(context, loaded.start) : [];
  const change = { branch, base: loaded.base, scope, warnings, templates, push: plannedBranch.push && pushBranch };
  return { plannedBranch, change };
}

function planWrites(
  context: PlanContext,
  decision: Exclude<PullRequestDecision, { action: "skip" | "refuse" }>,
  change: PullChange,
  settings: PullRequestSettings,
): PlanPart {
  switch (decision.action) {
    case "open":
      return planOpening(context, change, settings);
    case "reopen":
      return planReopening(context, change, decision.pull, decision.isUpToDate);
    case "update":
      return planUpdate(context, change, decision.pull);
    case "record":
      return planUnchanged(context, change, decision.pull);
  }
}

/** Returns the commit that the checks ran on. Throws unless it is on the base, or on the branch for a command. */
async function fetchStartCommit({ taskOutput, target, getScratchGit }: PlanContext, { tip, branch, base }: TaskPull) {
  const git = await getScratchGit();
  const original = getParentCommit(taskOutput, target.pull);
  const reverification = mayAddCommit(taskOutput, target) ? getReverification(taskOutput) : undefined;
  // The original commit has the preimages of a patch that was merged onto a later one.
  if (reverification) await fetchCommit(git, target.repository.url, original);
  const start = reverification?.head ?? original;
  const startedOnBranch = target.addsToPull && tip && [tip.commit, tip.parents.join()].includes(start);
  await requireOnBranch(git, target.repository.url, start, startedOnBranch ? branch : base);
  await fetchTestMerge(git, target.repository.url, taskOutput, target.pull);
  return start;
}

/** Returns undefined if the patch changes nothing in `parent`. */
async function buildTaskCommit(
  context: PlanContext,
  { open, tip, owner, hasForeignTip }: TaskPull,
  { parent }: StackBase,
): Promise<CommitSpec | undefined> {
  const tree = await buildTaskTree(await context.getScratchGit(), context.taskOutput, parent.commit);
  if (!tree) return undefined;
  const isReused = open && preservesPullText(context.taskOutput.result);
  const message = (isReused && tip && stripOwnerTrailer(tip.message)) || formatCommitMessage(context);
  return { tree, parents: [parent], message, owner: hasForeignTip ? undefined : owner };
}

/**
 * Returns the branch's tip if no push is required. A push starts CI and dismisses approvals, so it is skipped if
 * merging the tip into a moved base yields the verified tree. A stack's commits are interdependent, so it is
 * always rebased.
 */
async function findUpToDateTip(
  context: PlanContext,
  taskPull: TaskPull,
  commit: CommitSpec,
): Promise<BranchTip | undefined> {
  const { tip, open, owner } = taskPull;
  if (!tip || tip.owner !== owner || isSignOffMissing(tip.message, context.taskOutput.task)) return undefined;
  if (await isEquivalentCommit(context, tip, commit)) return tip;
  // Only a push runs CI again on the fixed base.
  if (context.taskOutput.result.pull_feedback?.reason === "base_fixed") return undefined;
  const [parent] = commit.parents;
  if (!open || !parent || isInStack(context) || !readPullState(open)?.passed) return undefined;
  const git = await context.getScratchGit();
  const { url } = context.target.repository;
  // This also fetches the history that the merge requires.
  if (!(await isOnBranch(git, url, tip.parents.join(), open.base.ref))) return undefined;
  await fetchCommit(git, url, tip.commit, 2);
  return (await tryCleanMerge(git, parent.commit, tip.commit)) === commit.tree ? tip : undefined;
}
