// Divides the page's size budget among the texts of all tasks, so that it opens quickly with minimal truncation.

import { stripControlCharacters } from "../../lib/text.ts";
import { truncateMiddleForDisplay, truncateToFirstLines } from "../../lib/truncate.ts";
import type { TranscriptEntry } from "../entries.ts";
import { truncateAroundFailure } from "./failure.ts";
import type { FileChange, TaskData } from "./types.ts";

/** In characters. Applies separately to timelines, diffs and downloadable patches. */
export const MAX_PAGE_LENGTH = 12_000_000;
/** Fraction of the budget reserved for lower-priority texts, if they need it. */
const LOW_PRIORITY_FRACTION = 0.1;
const MIN_TEXT_LENGTH = 240;
const MAX_ORDINARY_LENGTH = 64_000;

type TextKind = "failure" | "ordinary" | "code" | "generated" | "download";
export type SizeLimits = Record<TextKind, number>;

/** A text that can be truncated in place. */
interface TruncatableText {
  kind: TextKind;
  length: number;
  truncate(limit: number): void;
}

function toEntryText(entry: TranscriptEntry, field: "title" | "body"): TruncatableText {
  const isFailure = entry.tone === "bad";
  return {
    kind: isFailure ? "failure" : "ordinary",
    length: entry[field].length,
    truncate(limit) {
      // ANSI color codes would prevent `findFailure` from matching.
      const text = isFailure ? stripControlCharacters(entry[field]) : entry[field];
      entry[field] = (isFailure ? truncateAroundFailure : truncateMiddleForDisplay)(text, limit);
      if (text.length > limit) entry.isTruncated = true;
    },
  };
}

const toDiffText = (file: FileChange, isLowPriority: boolean): TruncatableText => ({
  kind: isLowPriority ? "generated" : "code",
  length: file.diff.length,
  truncate: (limit) => Object.assign(file, { diff: truncateToFirstLines(file.diff, limit), isTruncated: true }),
});

function* iterateTexts(data: TaskData): Generator<TruncatableText> {
  const entryLists = [
    ...data.stages.map(({ entries }) => entries),
    ...data.discardedAttempts.map(({ checks }) => checks),
  ];
  for (const entries of [data.prompts, data.failedCommands, data.checks, ...entryLists])
    for (const entry of entries) yield* [toEntryText(entry, "title"), toEntryText(entry, "body")];
  for (const file of data.files ?? []) yield toDiffText(file, file.isGenerated);
  for (const { files = [] } of data.discardedAttempts) for (const file of files) yield toDiffText(file, true);
  // A truncated patch cannot be applied, so drop it.
  yield { kind: "download", length: data.download?.length ?? 0, truncate: () => delete data.download };
}

/** Collects the text lengths of all tasks, then computes the maximum length for each kind of text. */
export function createSizeBudget(budget = MAX_PAGE_LENGTH) {
  const lengths: Record<TextKind, number[]> = { failure: [], ordinary: [], code: [], generated: [], download: [] };

  function allocateLimits(highPriorityLengths: number[], lowPriorityLengths: number[]): [number, number] {
    const limit = computeFairLimit(
      highPriorityLengths,
      budget - Math.min(sumLengths(lowPriorityLengths), budget * LOW_PRIORITY_FRACTION),
    );
    return [limit, computeFairLimit(lowPriorityLengths, budget - sumLengths(highPriorityLengths, limit))];
  }

  return {
    /** Records the task's text lengths and returns their sum. */
    measureTask(data: TaskData): number {
      let sum = 0;
      for (const { kind, length } of iterateTexts(data)) {
        lengths[kind].push(kind === "ordinary" ? Math.min(length, MAX_ORDINARY_LENGTH) : length);
        sum += length;
      }
      return sum;
    },
    computeLimits(): SizeLimits {
      const [failure, ordinary] = allocateLimits(lengths.failure, lengths.ordinary);
      const [code, generated] = allocateLimits(lengths.code, lengths.generated);
      const download = computeFairLimit(lengths.download, budget);
      return { failure, ordinary: Math.min(ordinary, MAX_ORDINARY_LENGTH), code, generated, download };
    },
  };
}

export function truncateTaskData(limits: SizeLimits, data: TaskData): void {
  for (const { kind, length, truncate } of iterateTexts(data)) if (length > limits[kind]) truncate(limits[kind]);
}

const sumLengths = (lengths: number[], limit = Infinity) =>
  lengths.reduce((sum, length) => sum + Math.min(length, limit), 0);

/** Returns the highest per-text limit at which all `lengths` fit in `budget` (max-min fair allocation). */
function computeFairLimit(lengths: number[], budget: number): number {
  let remainingLength = budget;
  for (const [index, length] of lengths.toSorted((a, b) => a - b).entries()) {
    const fairLength = Math.floor(remainingLength / (lengths.length - index));
    if (length > fairLength) return Math.max(fairLength, MIN_TEXT_LENGTH);
    remainingLength -= length;
  }
  return Infinity;
}
