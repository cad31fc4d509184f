// Extracts the answer from a model's final message, without the reasoning or prose that some models prepend.

import { parseJson } from "../lib/json.ts";

const OPENING_TAG = /^\s*<(think|thinking|thought)>/;

/** Removes a leading reasoning block, which remains in the message if the server does not parse it. */
export function stripThinking(text: string): string {
  const tagName = OPENING_TAG.exec(text)?.[1];
  // A chat template may have opened the block itself, so that the model writes only the closing tag.
  if (!tagName && text.includes("<think>")) return text;
  const closingTag = (tagName ? new RegExp(`</${tagName}>`) : /^<\/think>$/m).exec(text);
  if (closingTag) return text.slice(closingTag.index + closingTag[0].length).trimStart();
  // A block with no closing tag was truncated.
  return tagName ? "" : text;
}

const isJson = (text: string) => parseJson(text) !== undefined;

/** Removes the reasoning block from `message`, and a code fence at either end. */
export const unwrapAnswer = (message: string): string =>
  stripThinking(message)
    .trim()
    .replace(/^`{3,}\w*\s|(?<!`)`{3,}$/g, "")
    .trim();

const MAX_PARSE_ATTEMPTS = 50;

/** Returns the source of the JSON value at the end of `message`. It may follow reasoning or prose, and be fenced. */
export function extractJson(message: string): string | undefined {
  const text = unwrapAnswer(message);
  if (isJson(text)) return text;

  // Try only at depth 0, or a nested part of malformed JSON would be accepted as the answer.
  let [depth, attemptCount] = [0, 0];
  for (const { 0: bracket, index } of text.matchAll(/[[\]{}]/g)) {
    const isOpening = bracket === "[" || bracket === "{";
    if (isOpening && depth === 0 && attemptCount++ < MAX_PARSE_ATTEMPTS && isJson(text.slice(index)))
      return text.slice(index);
    depth = Math.max(0, depth + (isOpening ? 1 : -1));
  }
  return undefined;
}
