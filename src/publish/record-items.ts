// Records the GitHub items whose results were published.

import { getErrorMessage } from "../lib/errors.ts";
import { getGitHubItem, getGitHubSource, getItemKind } from "../task/github-items.ts";
import {
  computeDoneKey,
  DONE_FIELD,
  getRecordOwner,
  hashItemText,
  type ItemRecord,
  parseItemRecords,
  serializeItemRecords,
} from "../task/item-records.ts";
import { createItemTasks } from "../task/items.ts";
import { type StateOwner, type StateStore, updateState } from "../task/state.ts";
import type { TaskResult } from "../transcript/events.ts";
import { getTerminationRules } from "../transcript/termination.ts";
import { createWarning, hasError, isChangePostponed, type PublishNote } from "./notes.ts";
import type { Publisher, TaskPlan } from "./plan-types.ts";
import { resolveFinalId } from "./push.ts";

/** `tasks` were published without an error. Returns a warning for each list whose records could not be written. */
export async function recordPublishedItems(
  { secrets }: Publisher,
  tasks: TaskPlan[],
  store: StateStore,
): Promise<PublishNote[]> {
  const warnings: PublishNote[] = [];
  for (const listTasks of Map.groupBy(tasks, (plan) => findRecordOwner(plan)?.id).values()) {
    const owner = listTasks[0] && findRecordOwner(listTasks[0]);
    if (!owner) continue;
    try {
      await updateState(store, owner, (stored, write) => updateRecords(stored, write, listTasks));
    } catch (error) {
      const consequence =
        "so the next run pays again for any that has no comment. In the Action, this requires `contents: write`.";
      const cause = secrets.mask(getErrorMessage(error));
      warnings.push(createWarning(`Could not record the finished items of ${owner.id}, ${consequence} ${cause}`));
    }
  }
  return warnings;
}

function findRecordOwner({ taskOutput: { task } }: TaskPlan): StateOwner | undefined {
  if (getGitHubSource(task)) return task;
  return task.item?.github && getRecordOwner(task.item.list, task.item.github);
}

/** The pull request of an unlisted alert or repository is closed, so the item must run again if it returns. */
function listObsoleteIds(records: Map<string, ItemRecord>, { taskOutput: { task, result } }: TaskPlan): string[] {
  const source = getGitHubSource(task);
  const items = source && ["alert", "repository"].includes(getItemKind(source)) && createItemTasks(task, result);
  return items ? [...new Set(records.keys()).difference(new Set(items.map(({ id }) => id)))] : [];
}

async function updateRecords(stored: unknown, write: (value: unknown) => Promise<void>, tasks: TaskPlan[]) {
  const records = parseItemRecords(stored);
  const obsoleteIds = tasks.flatMap((task) => listObsoleteIds(records, task));
  for (const id of obsoleteIds) records.delete(id);
  let isChanged = obsoleteIds.length > 0;
  for (const task of tasks) {
    const { id } = task.taskOutput.task;
    const previous = records.get(id);
    const next = await computeNextRecord(previous, task);
    if (!next || JSON.stringify(next) === JSON.stringify(previous)) continue;
    records.delete(id);
    records.set(id, next);
    isChanged = true;
  }
  if (isChanged) await write(serializeItemRecords(records));
}

async function computeNextRecord(previous: ItemRecord | undefined, plan: TaskPlan): Promise<ItemRecord | undefined> {
  const { task, result } = plan.taskOutput;
  const [item, revision, at] = [getGitHubItem(task), result.item?.revision, result.started_at ?? ""];
  if (!item || !task.item?.github || !result.item || (previous && previous.at > at)) return undefined;
  const line = hashItemText(result.item.line);
  if (result.reason === "item_unchanged") return previous && { ...previous, line };
  if (!revision || !isItemDone(result) || isChangePostponed(plan.notes)) return undefined;
  const heads = new Set(previous?.at === at ? previous.heads : []);
  if (item.kind === "pull_request") {
    heads.add(item.head);
    const { branch, tip, push } = plan.plannedBranch ?? {};
    // If the parent is another commit, a person has pushed during the run.
    const isRunnerPush = branch === item.branch && push?.isComplete && tip?.parents[0] === item.head;
    if (isRunnerPush) heads.add(await resolveFinalId(tip));
  }
  return { id: task.id, template: task.item.github.template, revision, line, heads: [...heads], at };
}

/** Returns the fields that mark the comment of an item as that of a finished run. `plan.notes` has the outcomes so far. */
export async function listDoneFields(plan: TaskPlan): Promise<string[]> {
  const record = hasError(plan.notes) ? undefined : await computeNextRecord(undefined, plan);
  if (!record) return [];
  const { id, template, revision, heads } = record;
  const keys = (heads.length > 0 ? heads : [undefined]).map((head) => computeDoneKey(id, template, revision, head));
  return [DONE_FIELD + keys.join()];
}

/** Whether the task worked on its item and ended for a reason of its own. */
export function isItemDone({ status, reason, steps, patch_from, verify, replayed }: TaskResult): boolean {
  const isConclusive = ["passed", "failed", "limit"].includes(status) && !getTerminationRules(reason).resumable;
  return isConclusive && Boolean(steps || patch_from || verify) && !replayed;
}
