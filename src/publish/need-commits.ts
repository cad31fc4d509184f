// A need without a branch is published as a commit in its dependents' pull requests. A trailer on that commit lets a
// later run reuse the patch.

import { hashKey } from "../github/comments.ts";
import { createOpenPullLister, type ListedPull, listBranchPulls, toPull } from "../github/pulls.ts";
import { hasPrompt, type Task } from "../task/task.ts";
import type { RepositoryAccess } from "./branch.ts";
import { parseOwnerTrailer, readCommit } from "./build-commit.ts";
import { computeJobKey, readPullState } from "./pull-state.ts";
import type { TaskOutput } from "./task-output.ts";
import { fetchPullHistory, MAX_CANDIDATE_PULLS } from "./task-pull.ts";

const NEED_TRAILER = "Runner-Need: ";

const formatNeedTrailer = (task: Task) => `${NEED_TRAILER}${hashKey("need", task.id, computeJobKey(task))}`;

/** A patch whose audit had no readable answer is not reused. */
export const listNeedTrailers = ({ task, result }: TaskOutput): string[] =>
  hasPrompt(task) && result.audit?.objections !== null ? [formatNeedTrailer(task)] : [];

export const findNeedTrailer = (message: string): string | undefined =>
  message.split("\n").findLast((line) => line.startsWith(NEED_TRAILER));

/** Finds the commit of `task`, with its current prompt, in a dependent's pull request that started from `branch`. */
export async function findNeedCommit(
  access: RepositoryAccess,
  task: Task,
  { head, branch }: { head: string; branch: string | undefined },
): Promise<string | undefined> {
  const isInScope = (pull: ListedPull) => {
    const state = readPullState(pull);
    return !toPull(pull).fork && !!state && (!branch || state.base === branch);
  };
  for (const pull of (await listDependentPulls(access, task)).filter(isInScope).slice(0, MAX_CANDIDATE_PULLS)) {
    const { git, tip } = await fetchPullHistory(access, pull);
    // A model's text cannot start a line with the trailer, but it can quote it.
    const commit = await git.run([
      "rev-list",
      "-1",
      "--basic-regexp",
      `--grep=^${formatNeedTrailer(task)}$`,
      tip,
      `^${head}`,
    ]);
    // A commit that also has an owner is the need's squashed with its dependent's.
    if (commit && !parseOwnerTrailer((await readCommit(git, commit)).message)) return commit;
  }
  return undefined;
}

/** Lists the open pull requests, or else the unmerged ones. The branch of a dependent's item has a suffix. */
async function listDependentPulls(
  { api, target: { repository } }: RepositoryAccess,
  { dependentBranches = [], checks }: Task,
): Promise<ListedPull[]> {
  const pulls = (await createOpenPullLister(api)(repository)).filter(({ head }) =>
    dependentBranches.some((branch) => head.ref === branch || head.ref.startsWith(`${branch}-`)),
  );
  // Without checks, nothing shows that a closed change is still complete.
  if (pulls.length > 0 || checks.length === 0) return pulls;
  for (const branch of dependentBranches) pulls.push(...(await listBranchPulls(api, repository, branch)).pulls);
  return pulls.filter(({ merged_at }) => !merged_at);
}
