// Determines the parent of a task's commit: its start commit, or the commits of the tasks that it needs.

import fs from "node:fs";
import { computeSha256 } from "../lib/hash.ts";
import { shouldPublishChange } from "../task/task.ts";
import type { PlannedBranch } from "./branch.ts";
import { buildTaskTree, type CommitRef } from "./build-commit.ts";
import { formatCommitMessage } from "./change-text.ts";
import { listNeedTrailers } from "./need-commits.ts";
import type { PlanContext } from "./plan-types.ts";
import { planIntermediateCommit } from "./push.ts";
import type { TaskOutput } from "./task-output.ts";
import { appendTrailers } from "./trailers.ts";

export interface StackBase {
  parent: CommitRef;
  /** The branches of the needs that `parent` directly includes, last need first. */
  parentBranches: PlannedBranch[];
}

/**
 * Returns the parent of the task's commit, or the id of a need whose changes are not published. A need without a branch
 * of its own becomes an intermediate commit.
 */
export async function planStackBase(
  context: PlanContext,
  start: string,
): Promise<StackBase | { unpublishedNeed: string }> {
  const needs = resolveNeeds(context);
  const findBranch = ({ task }: TaskOutput) => context.plannedBranches.findLast(({ taskId }) => taskId === task.id);
  const needsWithBranch = needs.filter(({ task }) => shouldPublishChange(task));
  const unpublished = needsWithBranch.find((need) => !findBranch(need));
  if (unpublished) return { unpublishedNeed: unpublished.task.id };

  const isAncestorOfBranch = (need: TaskOutput) => needsWithBranch.some((other) => dependsOn(other, need));
  const isOnNeedBranch = (need: TaskOutput) => needsWithBranch.includes(need) || isAncestorOfBranch(need);
  const topNeeds = needsWithBranch.filter((need) => !isAncestorOfBranch(need)).reverse();
  const parentBranches = topNeeds.flatMap((need) => findBranch(need) ?? []);
  const git = await context.getScratchGit();
  let parent: CommitRef = parentBranches[0]?.tip ?? { commit: start };
  if (parentBranches.length > 1) {
    let tree = start;
    for (const need of needs.filter(isOnNeedBranch)) tree = (await buildTaskTree(git, need, tree)) ?? tree;
    const message = `Merge ${parentBranches.map(({ branch }) => branch).join(" and ")}`;
    const parents = parentBranches.map(({ tip }) => tip);
    parent = await planIntermediateCommit(context, { tree, parents, message, owner: undefined });
  }
  for (const need of needs.filter((candidate) => !isOnNeedBranch(candidate))) {
    const tree = await buildTaskTree(git, need, parent.commit);
    const message = appendTrailers(
      formatCommitMessage({ taskOutput: need, target: context.target }),
      listNeedTrailers(need),
    );
    if (tree) parent = await planIntermediateCommit(context, { tree, parents: [parent], message, owner: undefined });
  }
  return { parent, parentBranches };
}

export const formatUnpublishedNeed = (id: string): string =>
  `The changes were not published, as those of ${id}, which they need, were not.`;

/** Throws if the push of any of `parentBranches` has not succeeded. Call it immediately before the task's push. */
export function requireParentsPushed({ parentBranches }: StackBase): void {
  const missing = parentBranches.find(({ push }) => push && !push.isComplete);
  if (missing) throw new Error(`The changes depend on ${missing.branch}, which could not be pushed.`);
}

/** Whether a task ran on top of another's patch. */
export const dependsOn = ({ result }: TaskOutput, need: TaskOutput): boolean =>
  result.needs?.some(({ id }) => id === need.task.id) ?? false;

/** Whether the task has needs, or another task needs it. */
export const isInStack = ({ taskOutput, allOutputs }: Pick<PlanContext, "taskOutput" | "allOutputs">): boolean =>
  Boolean(taskOutput.result.needs?.length) || allOutputs.some((other) => dependsOn(other, taskOutput));

function resolveNeeds({ taskOutput, allOutputs }: PlanContext): TaskOutput[] {
  return (taskOutput.result.needs ?? []).map(({ id, sha256 }) => {
    const need = allOutputs.find(({ task }) => task.id === id);
    const isSame = need?.result.status === "passed" && need.result.start?.head === taskOutput.result.start?.head;
    if (need && isSame && computeSha256(fs.readFileSync(need.patchFile)) === sha256) return need;
    throw new Error(`The changes depend on a patch of ${id} that is not in this output. Publish the whole batch.`);
  });
}
