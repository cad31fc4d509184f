// Text truncation. The HTML report also uses this module, so it must not import Node APIs.

import { formatCount } from "./text.ts";

const encodeUtf8 = (text: string) => new TextEncoder().encode(text);
const decodeUtf8 = (bytes: Uint8Array) => new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
const isContinuationByte = (byte: number | undefined) => byte !== undefined && (byte & 0xc0) === 0x80;

/** Keeps at most the first `maxBytes` UTF-8 bytes, without splitting a character. */
export function truncateToFirstBytes(text: string, maxBytes: number): string {
  const bytes = encodeUtf8(text);
  let end = Math.max(0, Math.floor(maxBytes));
  while (isContinuationByte(bytes[end])) end--;
  return decodeUtf8(bytes.subarray(0, end));
}

/** Keeps at most the last `maxBytes` UTF-8 bytes, without splitting a character. */
export function truncateToLastBytes(text: string, maxBytes: number): string {
  const bytes = encodeUtf8(text);
  let start = Math.max(0, bytes.length - Math.floor(maxBytes));
  while (isContinuationByte(bytes[start])) start++;
  return decodeUtf8(bytes.subarray(start));
}

/** For model input: removes the middle of long text, since output starts with the command and ends with its result. */
export function truncateMiddleBytes(text: string, maxBytes: number): string {
  const byteCount = encodeUtf8(text).length;
  if (byteCount <= maxBytes) return text;
  return `${truncateToFirstBytes(text, maxBytes / 2)}\n[... about ${byteCount - maxBytes} bytes left out ...]\n${truncateToLastBytes(text, maxBytes / 2)}`;
}

/** For reports: replaces the middle of long transcript text with a pointer to transcript.jsonl. */
export function truncateMiddleForDisplay(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  const half = Math.floor(maxLength / 2);
  const marker = `[… ${formatCount(text.length - 2 * half, "character")} left out; transcript.jsonl has them]`;
  return `${text.slice(0, half)}\n${marker}\n${text.slice(text.length - half)}`;
}

/** Keeps the first `maxLength` characters, and appends an ellipsis if any were removed. */
export const truncateWithEllipsis = (text: string, maxLength: number): string =>
  text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;

/** Keeps the complete lines that fit in `maxLength` characters. */
export const truncateToFirstLines = (text: string, maxLength: number): string =>
  text.length > maxLength ? text.slice(0, text.slice(0, maxLength).lastIndexOf("\n") + 1) : text;

const MAX_SUMMARY_BYTES = 300;

/** For model input: reduces a passing command's output, if it exceeds `maxBytes`, to the end of its last paragraph. */
export function truncateToSummary(output: string, maxBytes: number): string {
  const text = output.trim();
  if (encodeUtf8(text).length <= maxBytes) return text;
  const tail = truncateToLastBytes(text, Math.min(maxBytes, MAX_SUMMARY_BYTES));
  // The first line of `tail` is incomplete.
  return `[...]\n${tail.replace(/^.*\n\s*\n|^[^\n]*\n/s, "")}`;
}
