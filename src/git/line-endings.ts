// With `core.autocrlf` or a `text` attribute, git converts line endings when it creates and applies a patch. So each
// changed file's line endings are recorded run-length encoded, as in "2 lf,40 crlf". Text is decoded as latin1.

import { readFileInChunks } from "../lib/open-file.ts";

export const hasLines = ({ kind, additions }: { kind: string; additions: number | null }): boolean =>
  kind !== "delete" && additions !== null;

interface LineEndingRun {
  lineCount: number;
  lineEnding: string;
}

function computeRuns(chunks: Iterable<string>): LineEndingRun[] {
  const runs: LineEndingRun[] = [];
  let previousCharacter: string | undefined;
  for (const text of chunks) {
    for (let offset = text.indexOf("\n"); offset >= 0; offset = text.indexOf("\n", offset + 1)) {
      const lineEnding = (offset > 0 ? text[offset - 1] : previousCharacter) === "\r" ? "\r\n" : "\n";
      const last = runs.at(-1);
      if (last?.lineEnding === lineEnding) last.lineCount++;
      else runs.push({ lineCount: 1, lineEnding });
    }
    previousCharacter = text.at(-1) ?? previousCharacter;
  }
  return runs;
}

const parseRuns = (recorded: string): LineEndingRun[] =>
  recorded
    .split(",")
    .map((run) => ({ lineCount: Number.parseInt(run, 10), lineEnding: run.endsWith("crlf") ? "\r\n" : "\n" }));

const countLines = (runs: LineEndingRun[]) => runs.reduce((sum, { lineCount }) => sum + lineCount, 0);

/** Run-length encodes the line endings of `chunks`, which may be split anywhere. Undefined if there is no CRLF. */
export function encodeLineEndings(chunks: Iterable<string>): string | undefined {
  const runs = computeRuns(chunks);
  if (runs.every(({ lineEnding }) => lineEnding === "\n")) return undefined;
  return runs.map(({ lineCount, lineEnding }) => `${lineCount} ${lineEnding === "\n" ? "lf" : "crlf"}`).join();
}

/** Applies the `recorded` line endings. Returns `text` unchanged if other edits make the line mapping ambiguous. */
export function applyLineEndings(text: string, recorded = "0 lf"): string {
  const [actualRuns, expectedRuns] = [computeRuns([text]), parseRuns(recorded)];
  const isUnambiguous =
    (actualRuns.length === 1 && expectedRuns.length === 1) || countLines(actualRuns) === countLines(expectedRuns);
  if (!isUnambiguous) return text;
  let [runIndex, consumedLineCount] = [0, 0];
  return text.replace(/\r?\n/g, (lineEnding) => {
    if (runIndex < expectedRuns.length - 1 && consumedLineCount === expectedRuns[runIndex]?.lineCount)
      [runIndex, consumedLineCount] = [runIndex + 1, 0];
    consumedLineCount++;
    return expectedRuns[runIndex]?.lineEnding ?? lineEnding;
  });
}

/** Returns the content of `file` with the `recorded` line endings, or undefined if it requires no change. */
export function readWithLineEndings(file: Buffer, recorded: string | undefined): Buffer | undefined {
  if (readFileInChunks(file, encodeLineEndings) === recorded) return undefined;
  const text = readFileInChunks(file, (chunks) => [...chunks].join("")) ?? "";
  const restored = applyLineEndings(text, recorded);
  return restored === text ? undefined : Buffer.from(restored, "latin1");
}
