import { distance } from "fastest-levenshtein";
import { indexLines, normalizeLoosely } from "./search.ts";

const CONTEXT_LINE_COUNT = 5;
const MAX_LINE_LENGTH = 200;
/** A line that occurs more often than this is too common to locate a chunk. */
const MAX_OCCURRENCES = 1000;

/** Truncates at a word boundary, since a partial secret would not be masked. */
const truncateLine = (line: string) =>
  line.length > MAX_LINE_LENGTH ? `${line.slice(0, MAX_LINE_LENGTH).replace(/[\w+/=.\p{Cs}-]+$/u, "")}…` : line;

/** Explains why `expectedLines` is not in `lines` at or after `startIndex`, with an excerpt of the closest match. */
export function describeMismatch(
  lines: readonly string[],
  expectedLines: readonly string[],
  startIndex: number,
): string {
  if (lines.length === 0) return "The file is empty.";
  const start = findBestAlignment(lines, expectedLines, startIndex) ?? findClosestAlignment(lines, expectedLines);
  const mismatchOffset = expectedLines.findIndex((line, offset) => {
    const actual = lines[start + offset];
    return actual === undefined || normalizeLoosely(actual) !== normalizeLoosely(line);
  });
  const focus = Math.max(0, Math.min(start + Math.max(mismatchOffset, 0), lines.length - 1));
  const first = Math.max(0, focus - CONTEXT_LINE_COUNT);
  const excerpt = lines
    .slice(first, focus + CONTEXT_LINE_COUNT + 1)
    .map((line, lineIndex) => `${first + lineIndex + 1}: ${truncateLine(line)}`);
  const cause =
    mismatchOffset === -1
      ? `It fits at line ${start + 1}, but the search starts at line ${startIndex + 1}: put chunks in file order, without overlap, and use "*** End of File" only at the end.`
      : `Expected the whole line:\n${truncateLine(expectedLines[mismatchOffset] ?? "")}`;
  return `${cause}\nThe nearest lines in the file:\n${excerpt.join("\n")}`;
}

/** Returns the start index at which the most expected lines match. Ties prefer one at or after `startIndex`. */
function findBestAlignment(
  lines: readonly string[],
  expectedLines: readonly string[],
  startIndex: number,
): number | undefined {
  const index = indexLines(lines, expectedLines, normalizeLoosely);
  const votes = new Map<number, number>();
  for (const [offset, line] of expectedLines.entries()) {
    const positions = index.get(normalizeLoosely(line)) ?? [];
    if (!/[\p{L}\p{N}]/u.test(line) || positions.length > MAX_OCCURRENCES) continue;
    for (const position of positions) {
      const start = position - offset;
      votes.set(start, (votes.get(start) ?? (start >= startIndex ? 0.5 : 0)) + 1);
    }
  }
  let best: [start: number, votes: number] | undefined;
  for (const entry of votes) if (!best || entry[1] > best[1]) best = entry;
  return best?.[0];
}

/** Returns the start index that aligns the longest expected line with the line at the smallest edit distance. */
function findClosestAlignment(lines: readonly string[], expectedLines: readonly string[]): number {
  const longest = expectedLines.reduce((longestSoFar, line) =>
    line.trim().length > longestSoFar.trim().length ? line : longestSoFar,
  );
  const target = longest.trim().slice(0, MAX_LINE_LENGTH);
  let best = { lineIndex: 0, edits: Number.POSITIVE_INFINITY };
  for (let lineIndex = 0; lineIndex < lines.length && best.edits > 0; lineIndex++) {
    const line = (lines[lineIndex] ?? "").trim();
    const edits = line.includes(target) ? 0 : distance(target, line.slice(0, MAX_LINE_LENGTH));
    if (edits < best.edits) best = { lineIndex, edits };
  }
  return best.lineIndex - expectedLines.indexOf(longest);
}
