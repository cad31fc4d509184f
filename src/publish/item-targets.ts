// Gives each item of a `for_each` over GitHub its own target. The item comes from an untrusted directory, so it is
// published only if the task's search, which is repeated here, still lists it.

import { isDeepStrictEqual } from "node:util";
import { computeItemKey } from "../github/comments.ts";
import { type GitHubItemList, listGitHubItems } from "../github/list-items.ts";
import { createOpenPullLister } from "../github/pulls.ts";
import { type Repository, toItemTarget } from "../github/target.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { deduplicateBy, getOrCreate } from "../lib/maps.ts";
import {
  type GitHubItem,
  type GitHubSource,
  getGitHubItem,
  getGitHubSource,
  isUnlisted,
} from "../task/github-items.ts";
import { createItemTasks, getListBranch } from "../task/items.ts";
import type { Task } from "../task/task.ts";
import { createWarning, type PublishNote, prefixTaskId } from "./notes.ts";
import type { PlanRequest, Publisher } from "./plan-types.ts";
import { listUnlistedIssues } from "./unlisted-issues.ts";

type RequestedTask = PlanRequest["tasks"][number];

interface ItemTargetOptions {
  /** Returns the GitHub repository of a `for_each` task's `repo`. */
  findDefaultRepository(repo: string): Promise<Repository | undefined>;
  commentKey: string | undefined;
  /** True for a dry run that cannot read from GitHub. It assumes that every item is listed. */
  isOffline: boolean;
  reportNote(note: PublishNote): void;
}

/** The reasons of an item that was skipped before its checkout, and has nothing to publish. */
const UNSTARTED_REASONS = ["item_unchanged", "item_deferred", "fork_refused"];
/** The fields that may change during a run. None of them affects where a result is written. */
const MUTABLE_FIELDS = ["title", "body", "description", "labels", "comments", "updated_at", "head", "line"];

/** Returns `tasks` without the items that must not be published. */
export async function resolveItemTargets(
  { api, auth, secrets }: Publisher,
  tasks: RequestedTask[],
  { findDefaultRepository, commentKey, isOffline, reportNote }: ItemTargetOptions,
): Promise<RequestedTask[]> {
  const listsByKey = new Map<string, Promise<GitHubItemList>>();
  const listOpenPulls = createOpenPullLister(api);

  function readList(repo: string, source: GitHubSource): Promise<GitHubItemList> {
    const key = JSON.stringify([repo, source]);
    return getOrCreate(listsByKey, key, () =>
      findDefaultRepository(repo).then((defaultRepository) =>
        listGitHubItems({ api, auth, source, defaultRepository, numbers: listNumbers(tasks, source) }),
      ),
    );
  }

  function readUnlistedIssues(task: Task, repo: string, source: GitHubSource): Promise<GitHubItemList> {
    const listBranch = getListBranch(task);
    return getOrCreate(listsByKey, JSON.stringify([repo, source, listBranch]), async () => {
      const request = { api, auth, source, defaultRepository: await findDefaultRepository(repo) };
      return { items: await listUnlistedIssues(request, { listBranch, listOpenPulls }), isComplete: true };
    });
  }

  /** The planners close what belongs to unlisted items, so they receive only a current and complete list. */
  async function resolveTemplate(requested: RequestedTask, source: GitHubSource): Promise<RequestedTask> {
    const { task, result } = requested.taskOutput;
    // A list of numbers, as from `--issue`, says nothing about the items of other runs.
    const mayClose =
      result.items && !Array.isArray(source.numbers) && !isOffline && (task.publish.pullRequest || task.publish.issue);
    const list = mayClose ? await readList(task.repo, source) : undefined;
    // The failure issue of an item that still runs must stay open.
    const unlisted = list && task.publish.issue ? (await readUnlistedIssues(task, task.repo, source)).items : [];
    const items = list?.isComplete
      ? deduplicateBy([...list.items, ...unlisted], ({ id }) => id).map((item) => JSON.stringify(item))
      : undefined;
    return { ...requested, taskOutput: { ...requested.taskOutput, result: { ...result, items } } };
  }

  /** Returns undefined for an item that is no longer listed. */
  async function resolveTask(requested: RequestedTask): Promise<RequestedTask | undefined> {
    const { task, result } = requested.taskOutput;
    const source = getGitHubSource(task);
    if (source) return resolveTemplate(requested, source);
    const [item, origin] = [getGitHubItem(task), task.item?.github];
    if (!item || !origin) return requested;
    const hasSeparateComment = item.kind === "issue" || item.kind === "pull_request";
    const keys = {
      reviewKey: computeItemKey(task.id),
      commentKey: hasSeparateComment ? computeItemKey(task.id, commentKey) : undefined,
    };
    if (UNSTARTED_REASONS.includes(result.reason)) return { ...requested, ...keys, target: undefined };
    if (isOffline)
      return { ...requested, ...keys, target: { ...toItemTarget(item, auth, requested.target), pull: undefined } };
    const list = await (isUnlisted(item)
      ? readUnlistedIssues(task, origin.repo, origin.source)
      : readList(origin.repo, origin.source));
    const listedItem = list.items.find((candidate) => candidate.id === item.id && isSameItem(candidate, item));
    if (listedItem) return { ...requested, ...keys, target: toItemTarget(listedItem, auth, requested.target) };
    if (list.isComplete) return undefined;
    throw new Error("GitHub returned an incomplete list without this item");
  }

  const resolvedTasks: RequestedTask[] = [];
  for (const requested of tasks) {
    const report = (note: PublishNote) => reportNote(prefixTaskId(requested.taskOutput, note));
    try {
      const resolved = await resolveTask(requested);
      if (resolved) resolvedTasks.push(resolved);
      else report(createWarning("Nothing was published, because `for_each` does not list this item now."));
    } catch (error) {
      const cause = secrets.mask(getErrorMessage(error));
      report({ level: "error", text: `Nothing was published, because \`for_each\` could not be repeated: ${cause}.` });
    }
  }
  return resolvedTasks;
}

/** Lists the numbers that, according to the output, the `numbers` command of `source` printed. */
function listNumbers(tasks: RequestedTask[], source: GitHubSource): number[] {
  if (typeof source.numbers !== "string") return [];
  return tasks
    .filter(({ taskOutput: { task } }) => isDeepStrictEqual(getGitHubSource(task) ?? task.item?.github?.source, source))
    .flatMap(({ taskOutput: { task, result } }) => createItemTasks(task, result) ?? task)
    .map(getGitHubItem)
    .flatMap((item) => (item && "number" in item ? item.number : []));
}

const omitMutableFields = (item: GitHubItem) => Object.entries(item).filter(([key]) => !MUTABLE_FIELDS.includes(key));

const isSameItem = (a: GitHubItem, b: GitHubItem) =>
  isDeepStrictEqual(Object.fromEntries(omitMutableFields(a)), Object.fromEntries(omitMutableFields(b)));
