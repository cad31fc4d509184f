import { truncateWithEllipsis } from "../../lib/truncate.ts";

const TAIL_LINE_COUNT = 15;
const MAX_LINE_LENGTH = 300;
const CONTEXT_LINES = { before: 3, after: 6 };
const PASS_PATTERN = /\b(PASS(ED)?|ok)\b(?<!not ok)|[✓✔]/;
/** Matches lines that state the cause of a failure. `FAILURE_PATTERN` matches those that only report one. */
const CAUSE_PATTERN = /(error|exception)(:|\[E\d)|\b(traceback|panic(ked)?|fatal|assert(ion)?)\b|^E {2}|●/i;
const FAILURE_PATTERN = /\b(error|fail(ed|ure|ing)?|not ok)\b|[✗✕]/i;

/**
 * Returns about `maxLength` characters of complete lines. In priority order: the command, the last lines, the first
 * causes with context, then other failures. Each gap is replaced by its range of line numbers.
 */
export function extractLogExcerpt(lines: string[], maxLength: number): string {
  const includedIndexes = new Set<number>();
  const getLine = (index: number) => truncateWithEllipsis(lines[index] ?? "", MAX_LINE_LENGTH);
  let remainingLength = maxLength;
  function includeRange(from: number, to = from) {
    for (let index = Math.max(0, from); index <= Math.min(to, lines.length - 1) && remainingLength > 0; index++) {
      if (!includedIndexes.has(index))
        remainingLength -= getLine(index).length + (includedIndexes.has(index - 1) ? 1 : 20);
      includedIndexes.add(index);
    }
  }
  const findMatchingIndexes = (pattern: RegExp) =>
    [...lines.keys()].filter((index) => pattern.test(getLine(index)) && !PASS_PATTERN.test(getLine(index)));
  includeRange(0);
  includeRange(lines.length - TAIL_LINE_COUNT, lines.length);
  for (const index of findMatchingIndexes(CAUSE_PATTERN))
    includeRange(index - CONTEXT_LINES.before, index + CONTEXT_LINES.after);
  for (const index of findMatchingIndexes(FAILURE_PATTERN)) includeRange(index);
  const sortedIndexes = [...includedIndexes].sort((a, b) => a - b);
  const formatGap = (index: number, previous = -1) =>
    index > previous + 1 ? `[lines ${previous + 2}-${index}]\n` : "";
  return sortedIndexes
    .map((index, position) => formatGap(index, sortedIndexes[position - 1]) + getLine(index))
    .join("\n");
}
