// Runs a `for_each` over GitHub, and applies an event's trust rules to its pull requests.

import { raceWithSignal } from "../lib/abort.ts";
import { getOrCreate } from "../lib/maps.ts";
import { type GitHubSource, getGitHubItem, type ItemList } from "../task/github-items.ts";
import { findExposedAccess } from "../task/secrets.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { ItemReader } from "./item-reader.ts";
import type { HostOptions } from "./options.ts";
import type { TaskHooks } from "./scheduler.ts";
import type { BatchSession } from "./session.ts";

const cachedReaders = new WeakMap<HostOptions, Promise<ItemReader>>();

export function getItemReader(host: HostOptions): Promise<ItemReader> {
  return getOrCreate(cachedReaders, host, () =>
    import("./item-reader.ts").then(({ createItemReader }) => createItemReader(host)),
  );
}

/** `numbers` are those that the command of `for_each.numbers` printed. */
export async function findItems(
  host: HostOptions,
  template: Task,
  source: GitHubSource,
  numbers?: number[],
): Promise<ItemList> {
  const itemList = await (await getItemReader(host)).listItems(template, source, numbers);
  if (!itemList.isComplete)
    host.progress.write(`Warning: GitHub returned only a part of the list of ${template.id}. Narrow its search.\n`);
  return itemList;
}

/** Lists the items of `template`. It needs no checkout and no setup. */
export async function runSearch(
  { host, out, runner }: BatchSession,
  template: Task,
  source: GitHubSource,
  hooks: TaskHooks,
): Promise<TaskResult> {
  const itemList = await raceWithSignal(findItems(host, template, source), hooks.signal);
  return runner.run({ ...hooks, task: template, itemList, checkout: template.repo, out: out.path, onPatch() {} });
}

/** For a pull request item, passes `run` a checkout of its base, which supplies the instructions and the skills. */
export async function runWithTrustedBase(
  { checkouts, env }: BatchSession,
  task: Task,
  signal: AbortSignal,
  run: (trustedCheckout: string | undefined) => Promise<TaskResult>,
): Promise<TaskResult> {
  const item = getGitHubItem(task);
  if (item?.kind !== "pull_request") return run(undefined);
  const exposed = item.fork && findExposedAccess(task, env);
  if (exposed) {
    const detail = `${item.url} is from a fork, and the task would give ${exposed} to its code. Use a task without that access for forks.`;
    throw new TaskTermination("fork_refused", detail);
  }
  const baseTask = { ...task, id: `${task.id}/base`, ref: `refs/heads/${item.base}`, verify: null };
  return checkouts.runInCheckout({ task: baseTask }, signal, run);
}
