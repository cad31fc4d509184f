// Parses the hunks of a unified diff. The HTML report bundles this module, so it must not use Node APIs.

export interface HunkHeader {
  oldStart: number;
  oldCount: number;
  newStart: number;
  newCount: number;
}

export function parseHunkHeader(line: string): HunkHeader | undefined {
  const match = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(line);
  if (!match) return undefined;
  const [, oldStart, oldCount = 1, newStart, newCount = 1] = match;
  return {
    oldStart: Number(oldStart),
    oldCount: Number(oldCount),
    newStart: Number(newStart),
    newCount: Number(newCount),
  };
}

/** One line of a diff. `other` is a file's header, or a note such as "\ No newline at end of file". */
export interface NumberedLine {
  kind: "hunk" | "added" | "removed" | "same" | "other";
  /** Includes the sign. */
  line: string;
  /** The line number in the old and in the new file. */
  old?: number;
  new?: number;
}

/** Yields each line with its kind and line numbers. `diff` may contain several files and may be truncated. */
export function* parseDiffLineNumbers(diff: string | Iterable<string>): Generator<NumberedLine> {
  let nextLineNumbers: { old: number; new: number } | undefined;
  for (const line of typeof diff === "string" ? diff.split("\n") : diff) {
    const header = parseHunkHeader(line);
    if (header) nextLineNumbers = { old: header.oldStart, new: header.newStart };
    if (line.startsWith("diff ")) nextLineNumbers = undefined;

    if (header) yield { kind: "hunk", line };
    else if (nextLineNumbers && line[0] === "+") yield { kind: "added", line, new: nextLineNumbers.new++ };
    else if (nextLineNumbers && line[0] === "-") yield { kind: "removed", line, old: nextLineNumbers.old++ };
    else if (nextLineNumbers && line[0] === " ")
      yield { kind: "same", line, old: nextLineNumbers.old++, new: nextLineNumbers.new++ };
    else yield { kind: "other", line };
  }
}

export type ChangeSign = "+" | "-";

/** Yields the lines that `diff` adds or removes, without `sign`. File headers such as `+++ b/file` are skipped. */
export function* iterateChangedLines(diff: string | Iterable<string>, sign: ChangeSign): Generator<string> {
  const expectedKind = sign === "+" ? "added" : "removed";
  for (const { kind, line } of parseDiffLineNumbers(diff)) if (kind === expectedKind) yield line.slice(1);
}
