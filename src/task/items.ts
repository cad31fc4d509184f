// Converts the list of a `for_each` task into one task per item.

import { getErrorMessage, InvalidInputError } from "../lib/errors.ts";
import { computeSha256 } from "../lib/hash.ts";
import { isJsonObject, parseJson } from "../lib/json.ts";
import { formatCount } from "../lib/text.ts";
import { truncateToFirstBytes } from "../lib/truncate.ts";
import type { TaskResult } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { getValueAt, quoteValue } from "./diagnostics.ts";
import {
  FREE_TEXT_FIELDS,
  type GitHubSource,
  getGitHubSource,
  parseGitHubItem,
  usesItemClone,
} from "./github-items.ts";
import { toSafeId } from "./ids.ts";
import { findItemField, mapItemTexts, replaceItemPlaceholders } from "./item-fields.ts";
import { computeTemplateHash } from "./item-records.ts";
import { expandRepoPattern } from "./item-repo.ts";
import type { Task } from "./task.ts";

const MAX_ITEMS = 500;
const MAX_ITEM_LENGTH = 8000;
const MAX_LABEL_BYTES = 40;

/** Parses `output` into unique items: its lines, or the elements of a single JSON array. */
export function parseItems(output: string): string[] {
  const parsedOutput = parseJson(output.trim());
  const rawLines = Array.isArray(parsedOutput) ? parsedOutput.map((item) => JSON.stringify(item)) : output.split("\n");
  const lines = [...new Set(rawLines.map((line) => line.trim()))].filter((line) => !["", '""', "{}"].includes(line));
  if (lines.includes("{") || lines.includes("[")) {
    throw new InvalidInputError(
      "The output contains multi-line JSON objects. Print one array, or one item per line, as `jq -c` does.",
    );
  }
  return lines;
}

/** Parses an item of the command of `for_each.numbers`. */
export function parseItemNumber(line: string): number {
  const [, digits] = /^#?([1-9]\d{0,9})$/.exec(toText(parseItem(line))) ?? [];
  if (!digits) throw new InvalidInputError(`${quoteValue(line)} is not the number of an issue or a pull request.`);
  return Number(digits);
}

/** An item is a JSON object, a JSON string, or otherwise the raw line. */
function parseItem(line: string) {
  const parsed = parseJson(line);
  return isJsonObject(parsed) || typeof parsed === "string" ? parsed : line;
}

const toText = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));

/** Depends only on `line`, so that an id is stable when other items change. */
function computeIdSuffix(line: string): string {
  const item = parseItem(line);
  const key = isJsonObject(item) ? (item.id ?? item.name) : item;
  const label = truncateToFirstBytes(toText(key ?? Object.values(item)[0] ?? ""), MAX_LABEL_BYTES);
  return toSafeId(`${label}-${computeSha256(toText(key ?? item), 8)}`);
}

export const getItemBranch = (listBranch: string, line: string): string => `${listBranch}-${computeIdSuffix(line)}`;

/** Returns the `publish.pull_request.branch` of a `for_each` task, given that task or one of its items. */
export const getListBranch = ({ item, publish }: Task): string | undefined =>
  item ? publish.pullRequest?.branch.slice(0, -getItemBranch("", item.line).length) : publish.pullRequest?.branch;

function createItemTask(template: Task, line: string): Task {
  const item = parseItem(line);
  const source = getGitHubSource(template);
  const { itemRepo, ...settings } = template;
  function resolveItemValue(fields: string[], placeholder: string): string {
    // The other fields change over time, which would make a published patch look like that of another prompt.
    const value = getValueAt(item, source && fields.length === 0 ? ["url"] : fields);
    if (value === undefined || value === null) throw new InvalidInputError(`no value for ${placeholder}.`);
    if (toText(value).includes("\0")) throw new InvalidInputError("it contains a NUL byte. Print one item per line.");
    return toText(value);
  }
  try {
    if (!source && line.length > MAX_ITEM_LENGTH)
      throw new InvalidInputError(`it exceeds ${formatCount(MAX_ITEM_LENGTH, "character")}.`);
    const task = mapItemTexts(settings, (text, keyPath) => {
      const field = findItemField(keyPath);
      const expanded = field
        ? replaceItemPlaceholders(text, (fields, placeholder) => {
            const isFreeText = source && FREE_TEXT_FIELDS.includes(fields[0] ?? "");
            return ((isFreeText && field.escapeFreeText) || field.escapeValue)(resolveItemValue(fields, placeholder));
          })
        : text;
      return field?.normalizeText?.(expanded) ?? expanded;
    });
    const suffix = computeIdSuffix(line);
    const { pullRequest } = task.publish;
    const chosenRepo = itemRepo && { repo: expandRepoPattern(itemRepo.pattern, resolveItemValue), ref: itemRepo.ref };
    const itemTask: Task = {
      ...task,
      ...chosenRepo,
      id: toSafeId(`${template.id}-${suffix}`),
      forEach: null,
      item: { list: template.id, line, ...(itemRepo && { repoPattern: itemRepo.pattern }) },
      publish: {
        ...task.publish,
        pullRequest: pullRequest && { ...pullRequest, branch: getItemBranch(pullRequest.branch, line) },
      },
    };
    return source ? bindGitHubItem(itemTask, template, source, line) : itemTask;
  } catch (error) {
    throw new InvalidInputError(`Cannot create a task for the item ${quoteValue(line)}: ${getErrorMessage(error)}`);
  }
}

/** Makes `task` run in its item's repository, and for a pull request on its head. */
function bindGitHubItem(task: Task, template: Task, source: GitHubSource, line: string): Task {
  const item = parseGitHubItem(source, line);
  const { repo, ref, review, verify } = template;
  const [chosenName] = /[^/:]+\/[^/]+?(?=(\.git)?$)/.exec(task.repo) ?? [];
  if (template.itemRepo && chosenName?.toLowerCase() !== item.repository.toLowerCase())
    throw new InvalidInputError(`repo expands to ${quoteValue(task.repo)}, which is not the item's repository.`);
  const getBase = (comparison: { base: string | null }) =>
    comparison.base ?? (item.kind === "pull_request" ? `origin/${item.base}...HEAD` : null);
  return {
    ...task,
    repo: usesItemClone(source) ? item.clone_url : repo,
    ref: item.kind === "pull_request" ? item.head : task.ref,
    review: review && { ...review, base: getBase(review) },
    verify: verify && { base: getBase(verify) },
    item: { list: template.id, line, github: { source, repo, ref, template: computeTemplateHash(template) } },
  };
}

/**
 * Creates a task for each item in the result of the `for_each` task `template`. Returns undefined if the command did
 * not succeed, which differs from an empty list. Throws `InvalidInputError` for an invalid list.
 */
export function createItemTasks(template: Task, { exit_code, items }: TaskResult): Task[] | undefined {
  if (!template.forEach || exit_code !== 0 || !items) return undefined;
  if (!getGitHubSource(template)) assertItemCount(items);
  const tasks = new Map<string, Task>();
  for (const line of items) {
    const task = createItemTask(template, line);
    const duplicateLine = tasks.get(task.id)?.item?.line;
    if (duplicateLine !== undefined) {
      throw new InvalidInputError(
        `The items ${quoteValue(duplicateLine)} and ${quoteValue(line)} have the same id. Add a unique "id" to each.`,
      );
    }
    tasks.set(task.id, task);
  }
  return [...tasks.values()];
}

export const createInvalidListError = (cause: unknown): TaskTermination =>
  new TaskTermination("for_each_failed", `The output of the for_each command is invalid. ${getErrorMessage(cause)}`);

export function assertItemCount({ length }: string[]): void {
  if (length <= MAX_ITEMS) return;
  const hint = "Narrow the command, or end it with `| head -n 20` to process a subset per run.";
  throw new InvalidInputError(`It contains ${formatCount(length, "item")}, and the limit is ${MAX_ITEMS}. ${hint}`);
}
