import { isJsonObject, type JsonObject } from "../lib/json.ts";
import { escapeInQuotes, findAmbiguousSyntax, listQuotingContexts } from "./command-placeholders.ts";
import { type ErrorReporter, formatSuggestion, getValueAt, type KeyPath } from "./diagnostics.ts";

/** The text of a GitHub event, already sanitized and marked as untrusted. */
export interface EventText {
  title: string;
  body: string;
  comment: string;
}

export interface PlaceholderScope {
  matrix: JsonObject;
  /** If undefined, event placeholders are left unexpanded. */
  event: EventText | undefined;
  /** Adds to the expanded size of the document, and throws when the total exceeds the limit. */
  countSize(characters: number): void;
}

/** Matches event text in a prompt, including its enclosing tags. */
export const EVENT_TEXT = /<(untrusted_(?:title|body|comment)_[0-9a-f]{16})[^>]*>[\s\S]*?<\/\1>/g;

const PLACEHOLDER = /(\$?)\{\{ *(matrix\.[\w.-]+|event\.(?:title|body|comment)) *\}\}/g;

/** A fixed size charged per value, so that a long list of short values also counts toward the limit. */
const PER_VALUE_SIZE = 64;

/** Lists the matrix keys that `text` references. */
export const listReferencedMatrixKeys = (text: string): string[] =>
  [...text.matchAll(PLACEHOLDER)].flatMap((match) => /^matrix\.([^.]+)/.exec(match[2] ?? "")?.[1] ?? []);

type TextKind = "prompt" | "command" | "plain";

function getTextKind(keyPath: KeyPath): TextKind {
  const key = keyPath.join(".");
  if (/^(prompt|turns(\.\d+)?(\.prompt)?)$/.test(key)) return "prompt";
  return /^((setup(\.run)?|transform|checks)(\.\d+)?|for_each(\.numbers)?)$/.test(key) ? "command" : "plain";
}

/** Expands every placeholder in a single pass, so that substituted text is never expanded again. */
export function expandKeys(
  data: JsonObject,
  scope: PlaceholderScope,
  reportError: ErrorReporter,
  keyPath: KeyPath = [],
): JsonObject {
  const expandValue = (value: unknown, valuePath: KeyPath): unknown => {
    scope.countSize(PER_VALUE_SIZE);
    if (Array.isArray(value)) return value.map((item, index) => expandValue(item, [...valuePath, index]));
    if (isJsonObject(value)) return expandKeys(value, scope, reportError, valuePath);
    if (typeof value !== "string") return value;
    // A string that is exactly one placeholder may expand to a list or a mapping.
    const soleReference = /^\{\{ *(matrix\.[\w.-]+) *\}\}$/.exec(value)?.[1];
    const referencedValue = soleReference && getValueAt(scope, soleReference.split("."));
    if (typeof referencedValue !== "object")
      return expandText(value, scope, getTextKind(valuePath), (message) => reportError(valuePath, message));
    scope.countSize(JSON.stringify(referencedValue).length);
    return referencedValue;
  };
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, expandValue(value, [...keyPath, key])]));
}

export function expandText(
  text: string,
  scope: PlaceholderScope,
  kind: TextKind,
  reportError: (message: string) => void,
): string {
  scope.countSize(text.length);
  const isInPrompt = kind === "prompt";
  const isCommandTemplate = kind === "command" && text.search(PLACEHOLDER) >= 0;
  const contexts = isCommandTemplate ? listQuotingContexts((marker) => text.replace(PLACEHOLDER, marker)) : [];
  const expanded = text.replace(PLACEHOLDER, (placeholder, dollar: string, name: string) => {
    const context = contexts.shift();
    const keys = name.split(".");
    const value = getValueAt(scope, keys);
    const errorMessage =
      keys[0] === "event" ? validateEventReference(isInPrompt) : validateMatrixReference(keys, scope, isInPrompt);
    if (dollar && keys[0] === "matrix" && value !== undefined) {
      reportError(
        `${placeholder} is ambiguous. Remove the $ to expand it, or rename the matrix key to keep it literal.`,
      );
    } else if (errorMessage && (!dollar || keys[0] === "event")) reportError(`${placeholder} ${errorMessage}`);
    else if (!dollar && value !== undefined) {
      scope.countSize(String(value).length);
      if (!context) return String(value);
      const syntax = findAmbiguousSyntax(String(value), context);
      if (!syntax) return escapeInQuotes(String(value), context);
      reportError(
        `${placeholder} has a value with the shell syntax ${JSON.stringify(syntax)}. To pass it as text, write ` +
          `'${placeholder}' outside other quotes, with no escapes in the value. To run it, make it a whole command.`,
      );
    }
    return placeholder;
  });
  if (expanded.trim() || !/\{\{ *event\./.test(text)) return expanded;
  reportError("expands to an empty string, as this run has no GitHub event with that field. Add literal text.");
  return text;
}

const validateEventReference = (isInPrompt: boolean) =>
  isInPrompt ? undefined : "is untrusted text, so it expands in prompts only. Move it there.";

function validateMatrixReference(keys: string[], scope: PlaceholderScope, isInPrompt: boolean): string | undefined {
  if (Object.keys(scope.matrix).length === 0) return isInPrompt ? undefined : "needs a matrix. Add one to the task.";
  for (const [index, key] of keys.entries()) {
    const parent = getValueAt(scope, keys.slice(0, index));
    if (getValueAt(parent, [key]) !== undefined) continue;
    return `is not in the matrix. ${isJsonObject(parent) ? formatSuggestion(key, Object.keys(parent)) : `Remove .${key}.`}`;
  }
  return typeof getValueAt(scope, keys) === "object" ? "is not a string. Reference one of its keys." : undefined;
}
