// Maps line numbers through one file's diff.

import { parseDiffLineNumbers, parseHunkHeader } from "./hunks.ts";

/** An inclusive range of 1-based line numbers. `end_line` is null for a single line. */
interface LineRange {
  line: number;
  end_line: number | null;
}

/** Indexes the new file's lines that `diff` contains by line number. GitHub accepts review comments only on those. */
export function indexNewLines(diff: string): Map<number, { hunk: number; text: string }> {
  const lines = new Map<number, { hunk: number; text: string }>();
  let hunk = 0;
  for (const { kind, line, new: lineNumber } of parseDiffLineNumbers(diff)) {
    if (kind === "hunk") hunk++;
    else if (lineNumber !== undefined) lines.set(lineNumber, { hunk, text: line.slice(1) });
  }
  return lines;
}

/** Returns `range` renumbered for the new file, or undefined if `diff` changes it. `diff` must have no context lines. */
export function shiftLineRange<Range extends LineRange>(diff: string, range: Range): Range | undefined {
  const { line, end_line } = range;
  let shift = 0;
  for (const header of diff.split("\n").map(parseHunkHeader)) {
    if (!header) continue;
    const { oldStart, oldCount, newCount } = header;
    // A pure insertion is numbered by the line before it.
    const firstLine = oldCount === 0 ? oldStart + 1 : oldStart;
    if (firstLine + oldCount <= line) shift += newCount - oldCount;
    else if (firstLine <= (end_line ?? line)) return undefined;
  }
  return { ...range, line: line + shift, end_line: end_line && end_line + shift };
}
