// The two limits on opening a pull request: `max_open`, and an issue that another pull request closes. The batch applies
// them before a task starts, and the publisher again before it writes.

import pMap from "p-map";
import { type GitHubApi, type GitHubAuth, listIfAvailable } from "../github/client.ts";
import { type ClosingPull, listClosingPulls } from "../github/closing-pulls.ts";
import { ignorePermissionError } from "../github/errors.ts";
import { getFirstBranchName, type ListedPull, type OpenPullLister, toPull } from "../github/pulls.ts";
import {
  type GitHubTarget,
  getFullName,
  getPullRequestBranch,
  getSubjectNumber,
  parseRepositoryName,
  type Repository,
  toRepository,
} from "../github/target.ts";
import { deduplicateBy, getOrCreate } from "../lib/maps.ts";
import { createItemTasks } from "../task/items.ts";
import { getGroupName, hasSeveralPulls } from "../task/pull-group.ts";
import type { Task } from "../task/task.ts";
import type { PlanRequest } from "./plan-types.ts";
import { computeGroupKey, computeListKey, readPullState } from "./pull-state.ts";

/** A command is a user's explicit request. */
export const hasOpenLimit = (task: Task, target: GitHubTarget): boolean =>
  !target.command && hasSeveralPulls(task, getSubjectNumber(target));

/** Anybody can copy a state block or a branch name into a pull request from a fork. */
export const selectLocalPulls = (pulls: ListedPull[]): ListedPull[] => pulls.filter((pull) => !toPull(pull).fork);

/** Identifies a branch across repositories. */
export const getBranchKey = (repository: Repository, branch: string): string =>
  `${getFullName(repository).toLowerCase()}:${branch}`;

/** Returns the branch keys of those `openPulls` that count toward the `max_open` of `task`. */
export function listGroupBranches(task: Task, repository: Repository, openPulls: ListedPull[]): string[] {
  const groupKey = computeGroupKey(task);
  const listKey = task.item && computeListKey(task.item.list);
  return selectLocalPulls(openPulls).flatMap((pull) => {
    const state = readPullState(pull);
    const isInGroup = state && (state.group === groupKey || (listKey && state.list === listKey));
    return isInGroup ? getBranchKey(repository, pull.head.ref) : [];
  });
}

/** Lists the repositories of the tasks in a group, and of its items that did not start or are in another shard. */
function listGroupRepositories(auth: GitHubAuth, tasks: PlanRequest["tasks"], groupName: string): Repository[] {
  const repositories = tasks
    .filter(({ taskOutput }) => getGroupName(taskOutput.task) === groupName)
    .flatMap(({ taskOutput: { task, result }, target }) => {
      const names = [task, ...(createItemTasks(task, result) ?? [])].flatMap(
        ({ repo }) => parseRepositoryName(repo, auth.serverUrl) ?? [],
      );
      return [...names.map((name) => toRepository(auth, name)), ...(target ? [target.repository] : [])];
    });
  return deduplicateBy(repositories, getFullName);
}

/** Returns a function that applies `listGroupBranches` to every repository of a task's group, once for each list. */
export function createGroupBranchLister(auth: GitHubAuth, tasks: PlanRequest["tasks"], listOpenPulls: OpenPullLister) {
  const branchesByList = new Map<string, Promise<string[]>>();
  async function loadBranches(task: Task): Promise<string[]> {
    // A repository that the token cannot read must not block the others.
    const readRepository = async (repository: Repository) =>
      listGroupBranches(task, repository, (await listOpenPulls(repository).catch(ignorePermissionError)) ?? []);
    const repositories = listGroupRepositories(auth, tasks, getGroupName(task));
    return (await pMap(repositories, readRepository, { concurrency: 8 })).flat();
  }
  return (task: Task): Promise<string[]> => {
    const key = JSON.stringify([getGroupName(task), task.item?.list]);
    return getOrCreate(branchesByList, key, () => loadBranches(task));
  };
}

/**
 * Returns the URL of another open pull request that closes the target issue, unless `task` has one that does. The pull
 * requests of a stack all close the issue, so those of `needs` are ignored.
 */
export async function findClosingPullUrl(api: GitHubApi, target: GitHubTarget, task: Task, needs: Task[]) {
  const { repository, number, isIssue, command } = target;
  if (!number || !isIssue || command) return undefined;
  const isPullOf = (owner: Task, { branch }: ClosingPull) => {
    const settings = owner.publish.pullRequest;
    return settings && branch && getFirstBranchName(branch) === getPullRequestBranch(owner, settings, number);
  };
  const pulls = await listIfAvailable(listClosingPulls(api, repository, number));
  if (pulls.some((pull) => isPullOf(task, pull))) return undefined;
  return pulls.find((pull) => !needs.some((need) => isPullOf(need, pull)))?.url;
}
