// Checks a task's existing pull requests before a model is called. If GitHub is unavailable, the run continues.

import type { Git } from "../git/client.ts";
import { MergeConflict, mergePatch } from "../git/merge-patch.ts";
import { diffTrees } from "../git/trees.ts";
import { createGitHubApi, type GitHubApi, openGit, readAuthFromEnv } from "../github/client.ts";
import { buildPullContext, type PullContextRequest } from "../github/context/pull-context.ts";
import { writeSections } from "../github/context/task-context.ts";
import type { ListedPull } from "../github/pulls.ts";
import { findRepository, type GitHubTarget, toItemTarget } from "../github/target.ts";
import type { Env } from "../lib/env.ts";
import { getErrorMessage, ignoreError } from "../lib/errors.ts";
import type { Secrets } from "../lib/secrets.ts";
import { computeEditsKey } from "../patch/contains-changes.ts";
import { parseGitPatch } from "../patch/parse.ts";
import type { PreviousPull, ReusePolicy } from "../task/context.ts";
import { getGitHubItem } from "../task/github-items.ts";
import { hasPrompt, type Task } from "../task/task.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { createLazyScratchGit, type RepositoryAccess } from "./branch.ts";
import { findNeedCommit } from "./need-commits.ts";
import { loadPullFeedback } from "./pull-feedback.ts";
import { computeJobKey, readPullState } from "./pull-state.ts";
import {
  findRejection,
  findTaskCommit,
  findTaskPull,
  formatForeignTipError,
  MAX_CANDIDATE_PULLS,
} from "./task-pull.ts";

export interface PullLookup {
  task: Task;
  env: Env;
  /** The target from the event, if any. Default: the origin of the task's repository. */
  target: GitHubTarget | undefined;
}

interface PreviousPullLookup extends PullLookup {
  reusePolicy: ReusePolicy;
  secrets: Secrets;
  /** Receives the files of the pull request's context. */
  contextDirectory: string;
}

/**
 * Reads the task's pull request, and rebases its patch onto `checkout`. Throws a `TaskTermination` if a new patch
 * could not be published. `start` is the commit and branch below the needs' patches, if `checkout` has any.
 */
export async function findPreviousPull(
  lookup: PreviousPullLookup,
  checkout: string,
  start?: { head: string; branch: string | null },
): Promise<PreviousPull | undefined> {
  const local = openGit(checkout, readAuthFromEnv(lookup.env));
  const branch = start ? (start.branch ?? undefined) : await local.tryRun(["symbolic-ref", "--short", "HEAD"]);
  const { task } = lookup;
  const settings = task.publish.pullRequest;
  if (!settings && lookup.reusePolicy !== "reuse") return undefined;
  return runWithAccess(lookup, { branch, checkout }, async (access) => {
    const head = await local.run(["rev-parse", "HEAD"]);
    if (!settings) return readReusablePatch(access, await findNeedCommit(access, task, { head, branch }), head);
    const taskPull = await findTaskPull(access, task, settings);
    const { open, rejected, hasForeignTip, owner } = taskPull;
    const isRequestedRun = lookup.reusePolicy === "retry" || lookup.reusePolicy === "if_amended";
    if (isRequestedRun && (hasForeignTip || !open)) return undefined;
    if (hasForeignTip && !open)
      throw new TaskTermination("github_error", `${formatForeignTipError(taskPull.branch)} No model was called.`);
    if (hasForeignTip)
      throw new TaskTermination("pull_request_edited", `Somebody works on ${open?.html_url}, so no model was called.`);
    if (open) return readOpenPull(access, lookup, { pull: open, owner, head });

    // Without checks, nothing shows that a closed change is still complete on a newer commit.
    const isReusable = (pull: ListedPull) =>
      isCurrentResult(pull, lookup) &&
      (lookup.task.checks.length > 0 || readPullState(pull)?.start === (start?.head ?? head));
    const byLastUse = rejected.toSorted((a, b) => `${readPullState(b)?.at}`.localeCompare(`${readPullState(a)?.at}`));
    for (const pull of byLastUse.filter(isReusable).slice(0, MAX_CANDIDATE_PULLS)) {
      const previous = await readReusablePatch(access, await findTaskCommit(access, pull, owner), head);
      if (previous) return previous;
    }
    return undefined;
  });
}

async function readReusablePatch(
  access: RepositoryAccess,
  commit: string | undefined,
  head: string,
): Promise<PreviousPull | undefined> {
  if (!commit) return undefined;
  const git = await access.getScratchGit();
  const patch = await rebasePatch(git, await diffTrees(git, `${commit}^`, commit), head, true);
  return patch && { patch, isReusable: true };
}

/** Whether `pull` has a change that passed, from the task as it is now. */
function isCurrentResult(pull: ListedPull, { task, reusePolicy }: PreviousPullLookup): boolean {
  const state = readPullState(pull);
  return reusePolicy !== "outdated" && !!state?.passed && state.job === computeJobKey(task);
}

async function readOpenPull(
  access: RepositoryAccess,
  lookup: PreviousPullLookup,
  { pull, owner, head }: { pull: ListedPull; owner: string; head: string },
): Promise<PreviousPull | undefined> {
  const { task, reusePolicy } = lookup;
  const retry = reusePolicy === "retry";
  const commit = await findTaskCommit(access, pull, owner);
  if (!commit) return undefined;
  const git = await access.getScratchGit();
  const parent = await git.run(["rev-parse", `${commit}^`]);
  const publishedPatch = await diffTrees(git, parent, commit);
  const patchKey = computeEditsKey(publishedPatch);
  const isCurrent = isCurrentResult(pull, lookup);
  const previous = {
    head: pull.head.sha,
    patch: await rebasePatch(git, publishedPatch, head, false),
    isReusable: isCurrent && !(retry && hasPrompt(task)),
    isOnSameBase: parent === head,
  };
  try {
    const request = { pull, parent, patchKey, retry, readsCi: isCurrent, hasPrompt: hasPrompt(task) };
    const { feedback, records, contextRequest } = await loadPullFeedback(access, request);
    const lastPush = records.findLast(({ outcome }) => outcome === "pushed");
    return {
      ...previous,
      isReusable: previous.isReusable && !(reusePolicy === "if_amended" && hasPrompt(task) && !lastPush),
      feedback,
      amendment: lastPush && { transformKey: lastPush.patch === patchKey ? lastPush.transform : undefined },
      loadContext: contextRequest && (() => writePullContext(access.api, contextRequest, lookup)),
    };
  } catch (error) {
    // The patch is still reused, in preference to the transform's, since a follow-up may have changed it.
    const detail = `The CI results and reviews of ${pull.html_url} could not be read: ${getErrorMessage(error)}`;
    const feedback = {
      number: pull.number,
      head: pull.head.sha,
      reason: "unreadable",
      detail,
      blocking: false,
    } as const;
    return { ...previous, feedback, amendment: { transformKey: undefined } };
  }
}

async function writePullContext(api: GitHubApi, request: PullContextRequest, lookup: PreviousPullLookup) {
  const { task, secrets, contextDirectory } = lookup;
  try {
    const { sections, threads } = await buildPullContext(api, request, secrets.mask);
    return {
      summary: writeSections(task, sections, contextDirectory, secrets),
      threads,
      hasCiFailures: request.failures.length > 0,
      hasChangeRequests: request.reviews.length + threads.length > 0,
    };
  } catch (error) {
    const message = `The feedback on ${request.pull.html_url} could not be read, so no model was called.`;
    throw new TaskTermination("github_error", `${message} ${getErrorMessage(error)}`);
  }
}

/** Returns the URL of a pull request that contains `patch` and that a user closed without merging. */
export async function findRejectionUrl(
  lookup: PullLookup,
  branch: string | undefined,
  patch: Buffer,
): Promise<string | undefined> {
  const settings = lookup.task.publish.pullRequest;
  if (!settings) return undefined;
  return runWithAccess(lookup, { branch }, async (access) => {
    const taskPull = await findTaskPull(access, lookup.task, settings);
    return (await findRejection(access, taskPull, patch))?.html_url;
  });
}

async function runWithAccess<Result>(
  { task, env, target: eventTarget }: PullLookup,
  { branch, checkout }: { branch: string | undefined; checkout?: string },
  callback: (access: RepositoryAccess) => Promise<Result>,
): Promise<Result | undefined> {
  const auth = readAuthFromEnv(env);
  const repository = eventTarget?.repository ?? (await findRepository(task.repo, auth));
  if (!repository) return undefined;
  await using resources = new AsyncDisposableStack();
  try {
    const getScratchGit = createLazyScratchGit(auth, checkout ?? repository.checkout, resources);
    const runTarget = eventTarget ?? { repository, branch };
    const item = getGitHubItem(task);
    const access = {
      api: createGitHubApi(auth),
      target: item ? toItemTarget(item, auth, runTarget) : runTarget,
      getScratchGit,
      plannedBranches: [],
    };
    return await callback(access);
  } catch (error) {
    if (error instanceof TaskTermination) throw error;
    return ignoreError(error);
  }
}

/** Returns `patch` as a patch on `head`, or undefined if it conflicts or `head` already contains it. */
async function rebasePatch(git: Git, patch: Buffer, head: string, allowAdjacentEdits: boolean) {
  const parts = parseGitPatch(patch);
  const tree = await git.run(["rev-parse", `${head}^{tree}`]);
  const merged = await mergePatch(git, tree, parts, { allowAdjacentEdits });
  return merged instanceof MergeConflict || merged.tree === tree ? undefined : diffTrees(git, tree, merged.tree);
}
