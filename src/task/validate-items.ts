// Rejects `{{ item }}` in an unsupported field, or where it would not expand to a single shell word.

import { listQuotingContexts } from "./command-placeholders.ts";
import { type ErrorReporter, formatSuggestion } from "./diagnostics.ts";
import {
  type GitHubSource,
  getGitHubSource,
  getSearchText,
  isCrossRepository,
  listItemFields,
} from "./github-items.ts";
import { COMMAND_FIELD, findItemField, mapItemTexts, replaceItemPlaceholders } from "./item-fields.ts";
import { toFileKey } from "./keys.ts";
import type { Task } from "./task.ts";

const UNSUPPORTED_FIELD_MESSAGE =
  "{{ item }} is supported only in prompts, instructions, repo, setup, transform, checks, cwd, env, changes and the text fields of publish.";
const NOT_A_WORD_MESSAGE =
  'the runner quotes {{ item }}, so it must be outside quotes, comments and here-documents, and not after $ or \\. Write "a "{{ item }}, or set a variable first: name={{ item }}.';
const VERIFY_MESSAGE = "can be combined with verify only as a search for pull_requests.";

export function validateItemPlaceholders(template: Task, reportError: ErrorReporter): void {
  const source = getGitHubSource(template);
  if (source) reportSourceConflicts(template, source, reportError);
  else if (template.verify) reportError(["for_each"], VERIFY_MESSAGE);
  mapItemTexts(template, (text, keyPath) => {
    const isRepo = keyPath[0] === "itemRepo" && keyPath[1] === "pattern";
    const fileKeyPath = isRepo ? ["repo"] : keyPath.map((part) => (typeof part === "string" ? toFileKey(part) : part));
    if (source) reportUnknownFields(text, source, (message) => reportError(fileKeyPath, message));
    if (isRepo) return text;
    const field = findItemField(keyPath);
    if (!field) reportError(fileKeyPath, UNSUPPORTED_FIELD_MESSAGE);
    else if (field === COMMAND_FIELD && !hasOnlyUnquotedItems(text)) reportError(fileKeyPath, NOT_A_WORD_MESSAGE);
    return text;
  });
}

function reportSourceConflicts(template: Task, source: GitHubSource, reportError: ErrorReporter): void {
  const isPullSearch = source.pullRequests !== null;
  if (template.verify && !isPullSearch) reportError(["for_each"], VERIFY_MESSAGE);
  if (source.numbers && (source.alerts || isCrossRepository(source)))
    reportError(["for_each", "numbers"], "needs a search for the issues or pull_requests of the task's repository.");
  if (Array.isArray(source.numbers) && getSearchText(source))
    reportError(["for_each", "numbers"], 'is a list, which names the items itself. Write "" as the search.');
  if (template.verify && typeof source.numbers === "string")
    reportError(["for_each", "numbers"], "cannot be a command in a verify task. Remove it.");
  if (template.merge) reportError(["merge"], "needs a pull request's event, so it cannot be combined with a search.");
  if (isPullSearch && (template.ref ?? template.itemRepo?.ref))
    reportError(["ref"], "cannot be combined with pull_requests, whose items run on their heads. Remove it.");
}

function reportUnknownFields(text: string, source: GitHubSource, reportError: (message: string) => void): void {
  const validFields = listItemFields(source);
  replaceItemPlaceholders(text, (fields, placeholder) => {
    const field = fields.join(".");
    if (field && !validFields.includes(field))
      reportError(`${placeholder} is not a field of these items. ${formatSuggestion(field, validFields)}`);
    return placeholder;
  });
}

/** Whether each placeholder is in a position where bash parses a single-quoted string as a literal. */
const hasOnlyUnquotedItems = (command: string): boolean =>
  listQuotingContexts((marker) => replaceItemPlaceholders(command, () => marker)).every(
    (context) => context === "unquoted" || context === "command",
  );
