// The lines that one file's diff adds or removes, without their signs and decoded as latin1.

import { type ChangeSign, iterateChangedLines } from "./hunks.ts";
import { iterateLines, type PatchedFile } from "./parse.ts";

function* iterateFileChanges({ file, bytes }: PatchedFile, sign: ChangeSign): Generator<string> {
  if (sign === "+" ? file.additions : file.deletions) yield* iterateChangedLines(iterateLines(bytes), sign);
}

export const listChangedLines = (part: PatchedFile, sign: ChangeSign): string[] => [...iterateFileChanges(part, sign)];

/** Tests one line at a time, since a file may be very large. */
export const hasAddedLine = (part: PatchedFile, predicate: (line: string) => boolean): boolean =>
  iterateFileChanges(part, "+").some((line) => predicate(line));
