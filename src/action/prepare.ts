// Adapts trusted tasks to the event: selects the checkout that they run on and the base of a review or verification.

import path from "node:path";
import { context } from "@actions/github";
import { getRangeBase } from "../git/range.ts";
import { openGit } from "../github/client.ts";
import { listBranchPulls } from "../github/pulls.ts";
import { type GitHubTarget, getPullRequestBranch, getSubjectNumber, type Pull } from "../github/target.ts";
import { deferIgnoringErrors } from "../lib/dispose.ts";
import { getErrorMessage, InvalidInputError, ignoreError } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import { getGitHubSource } from "../task/github-items.ts";
import { hasItemsElsewhere } from "../task/item-repo.ts";
import { shouldPublishChange, type Task } from "../task/task.ts";
import { createFreshCheckout, createMergedCheckout, fetchMergeBase, switchToHead } from "./checkouts.ts";
import { type ActionInvocation, isTaskOnCheckout } from "./invocation.ts";
import { writeLog } from "./log.ts";
import type { RunPlan } from "./run-plan.ts";
import { assertNoSecretsForFork } from "./trust.ts";

export type MergedCheckout = Awaited<ReturnType<typeof createMergedCheckout>>;

export interface PreparedTasks {
  tasks: Task[];
  /** The checkout of the event's repository that the tasks run on. */
  checkout: string;
  /** The checkout of the tasks with `merge: base`. */
  merged: MergedCheckout;
}

/** Disposing `cleanup` restores the job's checkout. */
export async function prepareTasks(
  invocation: ActionInvocation,
  { trigger, tasks: inputTasks }: RunPlan,
  cleanup: AsyncDisposableStack,
): Promise<PreparedTasks> {
  const { pull } = trigger.target;
  if (trigger.isForkPushedAfterComment)
    throw new InvalidInputError("The fork received a push after this comment. Read its changes, and comment again.");
  const checkoutTasks = inputTasks.filter(
    (task) =>
      isTaskOnCheckout(invocation.root, task) &&
      task.ref === null &&
      !(getGitHubSource(task) && hasItemsElsewhere(task)),
  );
  if (trigger.fork && !trigger.areSecretsWithheld)
    for (const task of checkoutTasks) assertNoSecretsForFork(invocation, task);
  const mergeTasks = checkoutTasks.filter((task) => task.merge);
  if (pull) for (const task of mergeTasks) assertMergeCanBePushed(invocation, task, pull);
  const merged = pull && mergeTasks.length > 0 ? await createMergedCheckout(invocation, pull) : undefined;
  const nonMergeTasks = checkoutTasks.filter((task) => !(merged && task.merge));
  const checkout =
    nonMergeTasks.length > 0 ? await selectCheckout(invocation, trigger.target, inputTasks, cleanup) : invocation.root;

  const mergeBaseCache = new Map<string, Promise<string>>();
  const getMergeBase = (base: string) =>
    getOrCreate(mergeBaseCache, base, () => resolveMergeBase(invocation, checkout, base, base === pull?.base));
  // Fetch the base so that the agent can run `git diff origin/BASE...HEAD`.
  if (pull && nonMergeTasks.length > 0) await getMergeBase(pull.base);

  async function prepareTask(task: Task): Promise<Task> {
    const resolveRepoPath = (directory: string) => path.join(directory, path.relative(invocation.root, task.repo));
    if (merged && task.merge) {
      // The checks may pass with conflict markers in a file that they do not read.
      return {
        ...task,
        repo: resolveRepoPath(merged.directory),
        runIf: merged.merge.conflicts.length > 0 ? "always" : task.runIf,
      };
    }
    const comparison = task.review ?? task.verify;
    const base = comparison && `${await getMergeBase(getRangeBase(comparison.base ?? trigger.reviewBase))}...HEAD`;
    return {
      ...task,
      repo: resolveRepoPath(checkout),
      review: task.review && { ...task.review, base },
      verify: task.verify && { base },
    };
  }

  const tasks: Task[] = [];
  for (const task of inputTasks) tasks.push(checkoutTasks.includes(task) ? await prepareTask(task) : task);
  return { tasks, checkout, merged };
}

function assertMergeCanBePushed({ inputs }: ActionInvocation, { id, publish }: Task, pull: Pull): void {
  const reason = [
    pull.fork && "a fork's branch cannot be pushed to",
    inputs.apply && "`apply` cannot write a merge to the checkout",
    !publish.push && "publishing a merge requires `publish.push`",
  ].find(Boolean);
  if (reason) throw new InvalidInputError(`${id} would merge ${pull.base} into #${pull.number}, but ${reason}.`);
}

/** On a comment or `pull_request_target`, actions/checkout defaults to the default branch, not the pull request. */
async function selectCheckout(
  invocation: ActionInvocation,
  target: GitHubTarget,
  tasks: Task[],
  cleanup: AsyncDisposableStack,
): Promise<string> {
  const { pull } = target;
  const previousPull =
    target.addsToPull && !invocation.inputs.apply && (await findPreviousPull(invocation, target, tasks));
  if (previousPull) {
    writeLog(
      "notice",
      `A previous command opened #${previousPull.number}, so this command runs on a fresh checkout of it.`,
    );
    return createFreshCheckout(invocation, `refs/heads/${previousPull.branch}`);
  }
  const head =
    pull &&
    invocation.repository.checkout &&
    (await openGit(invocation.root, invocation.auth).tryRun(["rev-parse", "HEAD"]));
  if (context.eventName !== "pull_request" && pull && ![pull.head, pull.merge].includes(head ?? "")) {
    if (invocation.inputs.apply)
      throw new InvalidInputError("`apply` requires a checkout of the pull request. Set `ref` in actions/checkout.");
    writeLog("notice", `The job has not checked out #${pull.number}, so tasks run on a fresh checkout of it.`);
    return createFreshCheckout(invocation, pull.head);
  }
  const commitsToPull = pull && !pull.fork && tasks.some(shouldPublishChange);
  if (commitsToPull && head && head === pull.merge && head !== pull.head)
    return checkOutPullHead(invocation, pull, cleanup);
  if (invocation.repository.checkout) return invocation.root;
  throw new InvalidInputError(`There is no checkout in ${invocation.cwd}. Add actions/checkout before this step.`);
}

/** The commit is pushed to the pull request's head, so the checks must run there, not on the test merge commit. */
async function checkOutPullHead(
  invocation: ActionInvocation,
  pull: Pull,
  cleanup: AsyncDisposableStack,
): Promise<string> {
  try {
    const switchBack = await switchToHead(invocation, pull.head);
    if (switchBack)
      writeLog(
        "notice",
        `Tasks run on the head of #${pull.number}, which they commit to, not on its test merge commit.`,
      );
    if (switchBack && !invocation.inputs.apply) deferIgnoringErrors(cleanup, switchBack);
    return invocation.root;
  } catch (error) {
    if (invocation.inputs.apply) throw error;
    writeLog(
      "notice",
      `Tasks run on a fresh checkout of #${pull.number}, because git could not switch to it: ${getErrorMessage(error)}`,
    );
    return createFreshCheckout(invocation, pull.head);
  }
}

/** Finds the open pull request of a single task. If the lookup fails, publishing still does not overwrite it. */
async function findPreviousPull({ api }: ActionInvocation, target: GitHubTarget, [task, secondTask]: Task[]) {
  if (!task?.publish.pullRequest || secondTask) return undefined;
  const branch = getPullRequestBranch(task, task.publish.pullRequest, getSubjectNumber(target));
  const branchPulls = await listBranchPulls(api, target.repository, branch).catch(ignoreError);
  const openPull = branchPulls?.pulls.find(({ state }) => state === "open");
  return openPull && { number: openPull.number, branch: openPull.head.ref };
}

/** Falls back to `base`, which may exist locally although the fetch failed. If it does not, the review reports it. */
const resolveMergeBase = (invocation: ActionInvocation, checkout: string, base: string, isBranch: boolean) =>
  fetchMergeBase(invocation, checkout, base, isBranch).catch((error: unknown) => {
    writeLog(
      "warning",
      `Could not fetch the comparison base ${base}: ${invocation.secrets.mask(getErrorMessage(error))}`,
    );
    return base;
  });
