// Creates and pushes a plan's commits. Planning creates them unsigned. Pushing has GitHub sign them where it can.

import type { Git } from "../git/client.ts";
import { deleteRemoteRef, fetchCommit, fetchRefs, pushWithLease } from "../git/remote.ts";
import { isBot } from "../github/people.ts";
import { createCommit } from "../github/repository.ts";
import { getErrorMessage, ignoreError } from "../lib/errors.ts";
import { type BranchTip, formatPushError, type PlannedBranch, type PlannedPush } from "./branch.ts";
import { type Commit, type CommitRef, type CommitSpec, commitTree, readCommit } from "./build-commit.ts";
import { findNeedTrailer } from "./need-commits.ts";
import type { PlanContext } from "./plan-types.ts";
import { appendTrailers, findSigner, listTaskTrailers } from "./trailers.ts";

/** Plans a commit that no branch points to: the changes of a need, or a merge of several needs. */
export async function planIntermediateCommit(context: PlanContext, spec: CommitSpec): Promise<CommitRef> {
  return { ...(await planCommit(context, spec)), intermediate: spec };
}

/** Plans to move `branch` to a new commit. The push fails unless the branch is still at `oldTip`. */
export async function planBranchUpdate(
  context: PlanContext,
  branch: string,
  oldTip: BranchTip | undefined,
  spec: CommitSpec,
): Promise<PlannedBranch & { push: PlannedPush }> {
  const tip = await planCommit(context, spec);
  const push: PlannedPush = {
    isComplete: false,
    async execute() {
      const git = await context.getScratchGit();
      const commit = await resolveFinalId(tip);
      const expected = oldTip && (await resolveFinalId(oldTip));
      try {
        await pushWithLease(git, context.target.repository.url, `refs/heads/${branch}`, commit, expected);
      } catch (error) {
        throw new Error(formatPushError(getErrorMessage(error), branch), { cause: error });
      }
      push.isComplete = true;
      return commit;
    },
  };
  return { ...keepBranch(context, branch, tip), push };
}

/** Records that `branch` has the task's changes at `tip`, without a push. */
export const keepBranch = ({ taskOutput, target }: PlanContext, branch: string, tip: BranchTip): PlannedBranch => ({
  taskId: taskOutput.task.id,
  repository: target.repository,
  branch,
  tip,
});

/** Whether `existing` has the tree, need trailer and parents of `spec`. An intermediate parent is compared recursively. */
export async function isEquivalentCommit(context: PlanContext, existing: Commit, spec: CommitSpec): Promise<boolean> {
  if (existing.tree !== spec.tree || existing.parents.length !== spec.parents.length) return false;
  if (findNeedTrailer(existing.message) !== findNeedTrailer(spec.message)) return false;
  const git = await context.getScratchGit();
  for (const [index, parentId] of existing.parents.entries()) {
    const expected = spec.parents[index];
    if (parentId === expected?.commit) continue;
    if (!expected?.intermediate) return false;
    const parent = await readCommit(git, await fetchCommit(git, context.target.repository.url, parentId));
    if (!(await isEquivalentCommit(context, parent, expected.intermediate))) return false;
  }
  return true;
}

export const resolveFinalId = async (ref: CommitRef): Promise<string> => (await ref.finalize?.()) ?? ref.commit;

async function planCommit(context: PlanContext, spec: CommitSpec): Promise<BranchTip> {
  const git = await context.getScratchGit();
  const message = appendTrailers(spec.message, listTaskTrailers(context.taskOutput.task));
  const planned = { ...spec, message, parents: spec.parents.map(({ commit }) => commit) };
  const plannedId = await commitTree(git, planned);
  /** Signing changes a commit's id, and so the ids of its descendants. */
  async function createFinalCommit() {
    const parents: string[] = [];
    for (const parent of spec.parents) parents.push(await resolveFinalId(parent));
    const hasSameParents = parents.join() === planned.parents.join();
    const unsignedId = hasSameParents ? plannedId : await commitTree(git, { ...planned, parents });
    return (await signCommit(context, git, unsignedId).catch(ignoreError)) ?? unsignedId;
  }
  let finalId: Promise<string> | undefined;
  return { ...planned, commit: plannedId, finalize: () => (finalId ??= createFinalCommit()) };
}

/**
 * GitHub signs a commit that an app creates through the API, and a job's token is an app token. The objects are uploaded
 * by a push to a ref outside `refs/heads`, which starts no workflow and preserves modes and symlinks.
 * The app is always the author of such a commit, so a commit with anybody else's sign-off stays unsigned.
 */
async function signCommit({ api, auth, target }: PlanContext, git: Git, unsignedId: string) {
  if (!auth.token.startsWith("ghs_")) return undefined;
  const { tree, parents, message } = await readCommit(git, unsignedId);
  const signer = findSigner(message);
  if (signer && !isBot(signer.name)) return undefined;
  const { url } = target.repository;
  const ref = `refs/runner/signing/${unsignedId}`;
  await pushWithLease(git, url, ref, unsignedId);
  try {
    const commit = await createCommit(api, target.repository, { tree, parents, message });
    if (!commit.verification?.verified) return undefined;
    if (signer && (commit.author.name !== signer.name || commit.author.email !== signer.email)) return undefined;
    await fetchRefs(git, url, [commit.sha], ["--no-tags", `--negotiation-tip=${unsignedId}`]);
    return commit.sha;
  } finally {
    await deleteRemoteRef(git, url, ref, unsignedId).catch(ignoreError);
  }
}
