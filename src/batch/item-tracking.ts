// Decides whether an item of a `for_each` over GitHub runs: it must have changed, and `for_each.max` must allow it.

import type { ItemState } from "../github/item-revision.ts";
import { raceWithSignal } from "../lib/abort.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import { formatCount } from "../lib/text.ts";
import { getGitHubItem, isUnlisted } from "../task/github-items.ts";
import {
  computeDoneKey,
  getRecordOwner,
  hashItemText,
  type ItemRecord,
  parseItemRecords,
} from "../task/item-records.ts";
import type { StateOwner, StateStore } from "../task/state.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { getItemReader } from "./github-items.ts";
import type { ItemReader } from "./item-reader.ts";
import type { HostOptions } from "./options.ts";
import type { TaskRequest } from "./scheduler.ts";

type RunRequest = (request: TaskRequest) => Promise<TaskResult>;

interface ItemTrackingOptions {
  /** Without a store, every item counts as changed and gets no revision. */
  store: StateStore | undefined;
  /** Set to run unchanged items too. */
  retry: boolean;
}

/** The use of one task's `for_each.max` in this batch. */
interface ItemQuota {
  usedCount: number;
  running: Set<Promise<unknown>>;
}

/** Returns a function that calls `run`, or throws the `TaskTermination` of an item that is skipped. */
export function createItemTracker(host: HostOptions, { store, retry }: ItemTrackingOptions) {
  const recordsByList = new Map<string, Promise<Map<string, ItemRecord>>>();
  const quotasByList = new Map<string, ItemQuota>();

  const readRecords = (owner: StateOwner) =>
    store && getOrCreate(recordsByList, owner.id, () => store.read(owner).then(parseItemRecords));

  return async function runTrackedItem(request: TaskRequest, signal: AbortSignal, run: RunRequest) {
    const { task } = request;
    const item = getGitHubItem(task);
    if (!item || !task.item?.github) return run(request);
    const { list, line, github } = task.item;
    const head = item.kind === "pull_request" ? item.head : undefined;

    const readFromGitHub = <Value>(read: (reader: ItemReader) => Promise<Value> | undefined) =>
      raceWithSignal(getItemReader(host).then(read), signal).catch((error: unknown) => {
        const detail = `Could not determine whether ${item.url} has changed: ${getErrorMessage(error)}`;
        throw new TaskTermination("github_error", detail);
      });
    let pendingState: Promise<ItemState | undefined> | undefined;
    const readState = () => (pendingState ??= readFromGitHub((reader) => store && reader.readState(task, item)));

    /** The task's open pull request is still checked, updated and followed up. */
    const skipUnlessPullIsOpen = async (revision: string) => {
      if (task.publish.pullRequest && (await readFromGitHub((reader) => reader.hasPassingPull(task, item))))
        return run(addRevision(request, revision));
      const hint = "To run it again, pass --retry (in the Action, `retry: true`).";
      throw new TaskTermination("item_unchanged", `${item.url} has not changed since its last run. ${hint}`);
    };

    // 1. A record decides with few requests, so every item is compared with its own.
    const record = retry
      ? undefined
      : (await readFromGitHub(() => readRecords(getRecordOwner(list, github))))?.get(task.id);
    // Changes to an issue that the search no longer selects must not start new work.
    if (isUnlisted(item)) return skipUnlessPullIsOpen(record?.revision ?? "unlisted");
    // A repository's line does not show a push.
    const hasSameLine = item.kind !== "repository" && record?.line === hashItemText(line);
    const hasSameHead = head === undefined || !!record?.heads.includes(head);
    const hasSameContent =
      !!record && hasSameHead && (hasSameLine || record.revision === (await readState())?.revision);
    if (record?.template === github.template && hasSameContent) return skipUnlessPullIsOpen(record.revision);

    // 2. Only an item that `max` allows is read in full. Its comment may show a run that has no record.
    const quota = getOrCreate(quotasByList, list, () => ({ usedCount: 0, running: new Set<Promise<unknown>>() }));
    return runWithinQuota(quota, github.source.max ?? Infinity, async () => {
      const state = await readState();
      if (!state || retry) return run(addRevision(request, state?.revision));
      const { revision, doneKeys } = state;
      if (doneKeys.includes(computeDoneKey(task.id, github.template, revision, head)))
        return skipUnlessPullIsOpen(revision);
      // A repository's previous patch is still tried on its new commit.
      const isItemChanged = item.kind !== "repository" && !!record && !hasSameContent;
      return run({ ...addRevision(request, revision), reusePolicy: isItemChanged ? "outdated" : "reuse" });
    });
  };
}

function addRevision(request: TaskRequest, revision: string | undefined): TaskRequest {
  const { task } = request;
  const item: Task["item"] = task.item && { ...task.item, revision };
  return { ...request, task: { ...task, item } };
}

/** An item that is skipped or reuses its patch does not count, or it would block the later items in every run. */
async function runWithinQuota(quota: ItemQuota, max: number, run: () => Promise<TaskResult>): Promise<TaskResult> {
  const { running } = quota;
  while (quota.usedCount < max && quota.usedCount + running.size >= max) await Promise.race(running);
  if (quota.usedCount >= max) {
    const detail = `This run has reached its \`for_each.max\` of ${formatCount(max, "item")}. A later run takes this one.`;
    throw new TaskTermination("item_deferred", detail);
  }
  const pendingResult = run();
  const settled = pendingResult
    .then(
      ({ status, patch_from }) => status !== "skipped" && patch_from !== "earlier_patch",
      (error: unknown) => !(error instanceof TaskTermination && error.status === "skipped"),
    )
    .then((isCounted) => {
      if (isCounted) quota.usedCount++;
      running.delete(settled);
    });
  running.add(settled);
  return pendingResult;
}
