// Reads remote branches, and explains rejected pushes.

import type { Git } from "../git/client.ts";
import { addPreimageSources } from "../git/preimage-cache.ts";
import { deepenUntil, fetchCommit, hasRemoteBranch, readRemoteHead } from "../git/remote.ts";
import { createScratchRepository, type GitHubApi, type GitHubAuth } from "../github/client.ts";
import { readDefaultBranch } from "../github/repository.ts";
import { type GitHubTarget, getFullName, type Repository } from "../github/target.ts";
import { ignoreError } from "../lib/errors.ts";
import { createTemporaryDirectory } from "../lib/temporary-directory.ts";
import { type Commit, type CommitRef, readCommit } from "./build-commit.ts";

export type BranchTip = Commit & CommitRef;

export interface PlannedPush {
  /** Resolves to the id of the pushed commit. */
  execute(): Promise<string>;
  /** True once `execute` has succeeded. */
  isComplete: boolean;
}

/** The branch that has a task's changes once the plan is executed. */
export interface PlannedBranch {
  taskId: string;
  repository: Repository;
  branch: string;
  tip: BranchTip;
  /** Undefined if the branch is already at `tip`. */
  push?: PlannedPush;
}

/** The context for reading a repository's branches and pull requests. */
export interface RepositoryAccess {
  api: GitHubApi;
  target: GitHubTarget;
  /** Returns the scratch repository, which is created on the first call. */
  getScratchGit(): Promise<Git>;
  /** The branches of the preceding tasks in the plan. */
  plannedBranches: readonly PlannedBranch[];
}

/** The repository reads objects from `checkout` and the preimage cache, and exists until `resources` is disposed. */
export function createLazyScratchGit(
  auth: GitHubAuth,
  checkout: string | undefined,
  resources: AsyncDisposableStack,
): () => Promise<Git> {
  let git: Promise<Git> | undefined;
  return () =>
    (git ??= createScratchRepository(createTemporaryDirectory("publish", resources), auth, checkout).then((created) =>
      addPreimageSources(created, auth.env),
    ));
}

/** Returns the tip that `branch` will have once the preceding tasks in the plan are published. */
export async function getExpectedTip({ target, getScratchGit, plannedBranches }: RepositoryAccess, branch: string) {
  const update = plannedBranches.findLast(
    (planned) =>
      planned.push && planned.branch === branch && getFullName(planned.repository) === getFullName(target.repository),
  );
  return update?.tip ?? readTip(await getScratchGit(), target.repository.url, branch);
}

export async function readTip(git: Git, url: string, branch: string): Promise<BranchTip | undefined> {
  if (!(await hasRemoteBranch(git, url, branch))) return undefined;
  const commit = await fetchCommit(git, url, `refs/heads/${branch}`);
  return { ...(await readCommit(git, commit)), commit };
}

export async function getDefaultBranch({ api, target, getScratchGit }: RepositoryAccess): Promise<string> {
  try {
    return target.defaultBranch ?? (await readDefaultBranch(api, target.repository));
  } catch (error) {
    const head = await readRemoteHead(await getScratchGit(), target.repository.url).catch(ignoreError);
    if (!head?.branch) throw error;
    return head.branch;
  }
}

export async function isOnBranch(git: Git, url: string, commit: string, branch: string): Promise<boolean> {
  const isAncestor = await deepenUntil(async (depth) => {
    const tip = await fetchCommit(git, url, `refs/heads/${branch}`, depth);
    return tip === commit || (await git.tryRun(["merge-base", commit, tip])) === commit;
  });
  return isAncestor ?? false;
}

/** If `start` is not on `branch`, a push would include commits that were not validated against the change rules. */
export async function requireOnBranch(git: Git, url: string, start: string, branch: string): Promise<void> {
  if (await isOnBranch(git, url, start, branch)) return;
  throw new Error(
    `The task started from ${start.slice(0, 7)}, which is not on the branch ${branch}. ` +
      "Push that commit first, or set `publish.pull_request.base` to the branch that has it.",
  );
}

/** Converts git's error `message` into one that says how to fix the failure. */
export function formatPushError(message: string, branch: string): string {
  if (/refusing to allow .* workflow/.test(message)) {
    return (
      "GitHub refused the push because it changes `.github/workflows`, which GITHUB_TOKEN cannot do. Pass a token " +
      "with the `workflows` permission, or add `.github/workflows/**` to the task's `changes.deny`."
    );
  }
  if (/stale info/.test(message))
    return `Somebody pushed to ${branch} just now, so it was left alone. Run the task again.`;
  if (/error: 403|Permission to .* denied|Write access .* not granted/.test(message)) {
    return `The token may not push to ${branch}. Grant it \`contents: write\` (in a workflow, under \`permissions:\`).`;
  }
  return `The push to ${branch} failed: ${message}`;
}
