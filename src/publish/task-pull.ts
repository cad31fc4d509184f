// Finds a task's branch and pull requests, and the changes that users have made to them.

import { fetchCommit, hasRemoteBranch } from "../git/remote.ts";
import { diffTrees } from "../git/trees.ts";
import { countReopens, type ListedPull, listBranchPulls, wasClosedByBaseDeletion } from "../github/pulls.ts";
import { getPullRequestBranch, getSubjectNumber, type PullRequestSettings } from "../github/target.ts";
import { containsChanges } from "../patch/contains-changes.ts";
import { getGitHubItem } from "../task/github-items.ts";
import type { Task } from "../task/task.ts";
import { type BranchTip, getDefaultBranch, getExpectedTip, type RepositoryAccess } from "./branch.ts";
import { OWNER_TRAILER, parseOwnerTrailer, readCommit } from "./build-commit.ts";
import { type PullScope, readPullState } from "./pull-state.ts";

export interface TaskPull {
  /** The branch that the task started from, or is to be merged into. */
  base: string;
  scope: PullScope;
  branch: string;
  /** The value of the owner trailer in the task's commits. */
  owner: string;
  tip: BranchTip | undefined;
  open: ListedPull | undefined;
  /** The pull requests that a user closed without merging, newest first. */
  rejected: ListedPull[];
  /** The newest pull request, if the runner closed it and its branch is unchanged, so that GitHub can reopen it. */
  reopenable: ListedPull | undefined;
  /** Whether the tip is an unmerged commit that this task did not create, which must not be overwritten. */
  hasForeignTip: boolean;
}

/** The fetch depth for finding the task's commit below a pull request's head. */
const MAX_SEARCH_DEPTH = 50;
/** How many pull requests are searched for a patch to reuse. */
export const MAX_CANDIDATE_PULLS = 10;

export async function findTaskPull(
  access: RepositoryAccess,
  task: Task,
  settings: PullRequestSettings,
): Promise<TaskPull> {
  const { api, target } = access;
  const { defaultBranchName, base, subject, scope } = await resolveBase(access, task, settings);
  const firstBranch = getPullRequestBranch(task, settings, subject);
  const owner = subject ? `${task.id} (${subject})` : task.id;
  rejectReservedBranch(firstBranch, [base, defaultBranchName]);

  const { branch, next, pulls } = await listBranchPulls(api, target.repository, firstBranch);
  const open = pulls.find(({ state }) => state === "open");
  const rejected: ListedPull[] = [];
  const closedByRunner = new Set<ListedPull | undefined>();
  for (const pull of pulls.filter((candidate) => candidate.state === "closed" && !candidate.merged_at)) {
    const { obsolete, reopen_count = 0 } = readPullState(pull) ?? {};
    if (obsolete && (await countReopens(api, target.repository, pull.number)) <= reopen_count) closedByRunner.add(pull);
    else if (pull.base.ref === base || !(await wasClosedByBaseDeletion(api, target.repository, pull.number)))
      rejected.push(pull);
  }
  async function inspectBranch(name: string): Promise<TaskPull> {
    const tip = await getExpectedTip(access, name);
    const isMerged = !open && pulls.some(({ merged_at, head }) => merged_at && head.sha === tip?.commit);
    const [newest] = pulls;
    const isUnchanged = newest?.head.ref === name && newest.head.sha === tip?.commit && tip.owner === owner;
    const reopenable = !open && isUnchanged && closedByRunner.has(newest) ? newest : undefined;
    return {
      base,
      scope,
      branch: name,
      owner,
      tip,
      open,
      rejected,
      reopenable,
      hasForeignTip: !!tip && tip.owner !== owner && !isMerged,
    };
  }
  const taskPull = await inspectBranch(branch);
  // A user's commits remain on the old branch and do not block the next change.
  return taskPull.hasForeignTip && !open && pulls.length > 0 ? inspectBranch(next) : taskPull;
}

/** One task may run for several issues and bases. `subject` distinguishes their branches. */
export async function resolveBase(access: RepositoryAccess, task: Task, settings: PullRequestSettings) {
  const defaultBranchName = await getDefaultBranch(access);
  const base = settings.base ?? (await findStartBranch(access, task)) ?? defaultBranchName;
  const issue = getSubjectNumber(access.target);
  const scope: PullScope = { base, ...(issue && { issue }) };
  return { defaultBranchName, base, scope, subject: issue ?? (base === defaultBranchName ? undefined : base) };
}

export const formatForeignTipError = (branch: string): string =>
  `${branch} has commits that this task did not make, so it was left alone. ` +
  "Delete the branch, or give the task its own `publish.pull_request.branch`.";

/** Fetches the recent commits of `pull` into the scratch repository. */
export async function fetchPullHistory({ target, getScratchGit }: RepositoryAccess, pull: ListedPull) {
  const git = await getScratchGit();
  return { git, tip: await fetchCommit(git, target.repository.url, pull.head.sha, MAX_SEARCH_DEPTH) };
}

/** Finds the task's last commit in `pull`. Users may have rebased it, amended it or added commits. */
export async function findTaskCommit(
  access: RepositoryAccess,
  pull: ListedPull,
  owner: string,
): Promise<string | undefined> {
  const { git, tip } = await fetchPullHistory(access, pull);
  const search = ["--first-parent", "--fixed-strings", `--grep=${OWNER_TRAILER}${owner}`];
  const commit = await git.run(["rev-list", "-1", ...search, tip]);
  return commit && parseOwnerTrailer((await readCommit(git, commit)).message) === owner ? commit : undefined;
}

/** Finds a rejected pull request whose commit contains all the changes of `patch`. */
export async function findRejection(access: RepositoryAccess, { rejected, owner }: TaskPull, patch: Buffer) {
  for (const pull of rejected) {
    const commit = await findTaskCommit(access, pull, owner);
    if (commit && containsChanges(await diffTrees(await access.getScratchGit(), `${commit}^`, commit), patch))
      return pull;
  }
  return undefined;
}

/** The `ref` of a pull request item is the id of its head, whose branch is in the target. */
export const getRefName = (task: Task): string | undefined =>
  getGitHubItem(task)?.kind === "pull_request" ? undefined : task.ref?.replace(/^origin\//, "");

export function rejectReservedBranch(branch: string, reservedBranches: (string | undefined)[]): void {
  if (reservedBranches.includes(branch))
    throw new Error(`Set \`publish.pull_request.branch\` to a branch other than ${branch}.`);
}

/** The branch that the task started from, unless its `ref` is a tag or a commit. */
async function findStartBranch({ target, getScratchGit }: RepositoryAccess, task: Task): Promise<string | undefined> {
  const ref = getRefName(task);
  if (!ref) return target.branch;
  return (await hasRemoteBranch(await getScratchGit(), target.repository.url, ref)) ? ref : undefined;
}
