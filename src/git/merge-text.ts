// Three-way merge of one file's content.

import fs from "node:fs";
import path from "node:path";
import { ProcessError } from "../lib/process.ts";
import { splitLinesKeepingEnds } from "../patch/full-file-patch.ts";
import { parseHunkHeader } from "../patch/hunks.ts";
import type { Git } from "./client.ts";
import { openTemporaryIndex } from "./trees.ts";

type TextVersions = Record<"base" | "ours" | "theirs", Buffer>;

export interface MergeOptions {
  /** Also merges edits of adjacent lines, which git reports as a conflict. */
  allowAdjacentEdits?: boolean;
}

/** Replaces the base's lines from index `start` to index `end`, exclusive. */
interface LineEdit {
  start: number;
  end: number;
  lines: string[];
}

/** Git treats a file as binary if this many leading bytes contain a NUL. */
const BINARY_PROBE_BYTES = 8000;

const DIFF_ARGS = [
  "diff",
  "--no-index",
  "--no-ext-diff",
  "--no-textconv",
  "--no-color",
  "-U0",
  "--inter-hunk-context=0",
];

/** Returns the merged content, or undefined for a conflict or a binary file. */
export async function mergeText(git: Git, versions: TextVersions, options: MergeOptions): Promise<Buffer | undefined> {
  if (Object.values(versions).some((content) => content.subarray(0, BINARY_PROBE_BYTES).includes(0))) return undefined;
  using temporary = openTemporaryIndex(git);
  const toFile = (name: string) => path.join(temporary.directory, name);
  for (const [name, content] of Object.entries(versions)) fs.writeFileSync(toFile(name), content);
  try {
    return await git.runBinary(["merge-file", "--stdout", ...["ours", "base", "theirs"].map(toFile)]);
  } catch (error) {
    // Exit codes up to 127 count conflicts. Any other failure says nothing about the content.
    const isConflict = error instanceof ProcessError && error.status !== undefined && error.status <= 127;
    if (!isConflict) throw error;
  }
  if (!options.allowAdjacentEdits || Object.values(versions).some((content) => content.includes(0))) return undefined;

  const edits: LineEdit[][] = [];
  for (const side of ["ours", "theirs"] as const) {
    const diff = await git.runWithExitCodes([1], [...DIFF_ARGS, "--text", toFile("base"), toFile(side)]);
    edits.push(parseLineEdits(diff, splitLines(versions[side])));
  }
  return applyLineEdits(splitLines(versions.base), edits.flat());
}

const splitLines = (content: Buffer) => splitLinesKeepingEnds(content.toString("latin1"));

function parseLineEdits(diff: string, newLines: string[]): LineEdit[] {
  return diff.split("\n").flatMap((line) => {
    const hunk = parseHunkHeader(line);
    if (!hunk) return [];
    // An empty range is given by the line before it.
    const start = hunk.oldCount === 0 ? hunk.oldStart : hunk.oldStart - 1;
    const lines = hunk.newCount === 0 ? [] : newLines.slice(hunk.newStart - 1, hunk.newStart - 1 + hunk.newCount);
    return { start, end: start + hunk.oldCount, lines };
  });
}

/** Returns undefined if two different edits overlap, or insert at the same index. */
function applyLineEdits(base: string[], edits: LineEdit[]): Buffer | undefined {
  const chunks: string[][] = [];
  let previous: LineEdit | undefined;
  for (const edit of edits.toSorted((a, b) => a.start - b.start || a.end - b.end)) {
    const hasSameRange = edit.start === previous?.start && edit.end === previous.end;
    if (hasSameRange && edit.lines.join("") === previous?.lines.join("")) continue;
    if (hasSameRange || edit.start < (previous?.end ?? 0)) return undefined;
    chunks.push(base.slice(previous?.end, edit.start), edit.lines);
    previous = edit;
  }
  const lines = [...chunks, base.slice(previous?.end)].flat();
  // One side may have removed the final newline, where the other appends lines.
  return lines.slice(0, -1).every((line) => line.endsWith("\n")) ? Buffer.from(lines.join(""), "latin1") : undefined;
}
