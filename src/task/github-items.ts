// The items of a `for_each` over GitHub. An item's line is one of these objects as JSON.

import * as z from "zod";
import { InvalidInputError } from "../lib/errors.ts";
import { parseJson } from "../lib/json.ts";
import { parseSearchQuery } from "./search-query.ts";
import type { Task } from "./task.ts";

/** The object form of `for_each`. Exactly one of its searches and `alerts` is set. */
export type GitHubSource = Exclude<NonNullable<Task["forEach"]>, string>;

export interface ItemList {
  lines: string[];
  /** False if GitHub may have more items. */
  isComplete: boolean;
}

function createItemSchemas() {
  const text = z.string();
  const repositoryShape = { id: text, url: text, repository: text.regex(/^[\w.-]+\/[\w.-]+$/), clone_url: text };
  const numberedShape = { ...repositoryShape, number: z.int().positive(), title: text, body: text };
  const issueShape = { ...numberedShape, author: text, labels: z.array(text), comments: z.int(), updated_at: text };
  const pullShape = { branch: text, base: text, head: z.hex(), fork: z.boolean(), closed: z.boolean() };
  const alertShape = { severity: text, rule: text, path: text, line: z.int() };
  const dependencyShape = { package: text, ecosystem: text, vulnerable_versions: text, patched_version: text };
  return {
    // `unlisted`: the search no longer finds the issue, but its task's pull request is open.
    issue: z.object({ kind: z.literal("issue"), ...issueShape, unlisted: z.literal(true).optional() }),
    pull_request: z.object({ kind: z.literal("pull_request"), ...issueShape, ...pullShape }),
    repository: z.object({ kind: z.literal("repository"), ...repositoryShape, name: text, description: text }),
    alert: z.object({ kind: z.literal("alert"), ...numberedShape, ...alertShape, ...dependencyShape }),
  };
}

type ItemSchemas = ReturnType<typeof createItemSchemas>;
export type GitHubItem<Kind extends keyof ItemSchemas = keyof ItemSchemas> = z.output<ItemSchemas[Kind]>;

let cachedSchemas: ItemSchemas | undefined;

function getItemSchema(source: GitHubSource) {
  cachedSchemas ??= createItemSchemas();
  return cachedSchemas[getItemKind(source)];
}

/** The fields whose text anybody may write. */
export const FREE_TEXT_FIELDS = ["title", "body", "description", "labels", "branch"];

export function getItemKind({ issues, pullRequests, repositories }: GitHubSource): GitHubItem["kind"] {
  if (issues !== null) return "issue";
  if (pullRequests !== null) return "pull_request";
  return repositories === null ? "alert" : "repository";
}

/** Returns "" for alerts. */
export const getSearchText = ({ issues, pullRequests, repositories }: GitHubSource): string =>
  issues ?? pullRequests ?? repositories ?? "";

/** Returns the `for_each` of `template` unless it is a command. */
export const getGitHubSource = ({ forEach }: Task): GitHubSource | undefined =>
  typeof forEach === "string" ? undefined : (forEach ?? undefined);

/** Returns the command that prints the items of `template`, or their numbers. */
export function getListCommand({ forEach }: Pick<Task, "forEach">): string | undefined {
  const command = typeof forEach === "string" ? forEach : forEach?.numbers;
  return typeof command === "string" ? command : undefined;
}

/** Whether the items may be in repositories other than the template's. */
export const isCrossRepository = (source: GitHubSource): boolean =>
  source.repositories !== null || parseSearchQuery(getSearchText(source)).scopes.length > 0;

/** Whether the items run in a clone of their repository, and not in the template's `repo`. */
export const usesItemClone = (source: GitHubSource): boolean =>
  source.pullRequests !== null || isCrossRepository(source);

export const listItemFields = (source: GitHubSource): string[] =>
  Object.keys(getItemSchema(source).shape).filter((field) => field !== "unlisted");

export function parseGitHubItem(source: GitHubSource, line: string): GitHubItem {
  const { data } = getItemSchema(source).safeParse(parseJson(line));
  if (!data) throw new InvalidInputError(`it is not a valid item of the kind ${getItemKind(source)}.`);
  return data;
}

export const isUnlisted = (item: GitHubItem): boolean => item.kind === "issue" && !!item.unlisted;

/** Returns undefined unless `task` is an item of a `for_each` over GitHub. */
export const getGitHubItem = ({ item }: Task): GitHubItem | undefined =>
  item?.github && parseGitHubItem(item.github.source, item.line);

/** Formats `source` as its key and value in a task file. */
export function formatGitHubSource(source: GitHubSource): string {
  const keys = { issue: "issues", pull_request: "pull_requests", repository: "repositories", alert: "alerts" };
  const numbers = source.numbers ? `, numbers: ${JSON.stringify(source.numbers)}` : "";
  return `${keys[getItemKind(source)]}: ${source.alerts ?? JSON.stringify(getSearchText(source))}${numbers}`;
}
