// The data embedded in report.html, written by page-data.ts and read by the page.

import type { ChangedFile, TaskResult } from "../../transcript/events.ts";
import type { TranscriptEntry } from "../entries.ts";
import type { BatchTotals } from "../summary-schema.ts";
import type { ReviewData } from "./review.ts";
import type { TimelineStage } from "./timeline.ts";

export interface SavedOverview {
  rows: SavedRow[];
  totals: BatchTotals;
  /** The absolute path of the directory that the page was written to. */
  outputDirectory: string;
}

type StatusField = "id" | "status" | "reason" | "detail" | "verified" | "review" | "replayed";

/** A row of the overview table. */
export interface SavedRow
  extends Pick<TaskResult, StatusField | "patch_from" | "pull_request" | "steps" | "duration_ms"> {
  /** Index of the task's JSON block. */
  index: number;
  /** The task's directory, relative to the page. */
  directory: string;
  reasonLabel: string;
  proofLabel: string | undefined;
  attemptCount: number;
  isUncommitted: boolean;
  changes: { files: number; additions: number; deletions: number } | null;
  /** For the task search: the changed paths, and the findings of a review or of `publish.issues`. */
  paths: string[];
  findings: string[];
  /** Undefined if changes.patch is missing or empty. */
  patch: SavedPatch | undefined;
  hasDownload: boolean;
  billedRequests: BilledRequest[];
}

/** Token usage and cost of one model request. */
export interface BilledRequest {
  model: string;
  tokens: [plain: number, writtenToCache: number, readFromCache: number, output: number] | null;
  cost: number | null;
}

export interface SavedPatch {
  /** Null for a patch that is too large to read. */
  sha256: string | null;
  /** Whether the file equals the transcript's patch. Null if there is no complete copy to compare. */
  matchesTranscript: boolean | null;
}

export interface FileChange extends ChangedFile {
  /** This file's section of the patch. */
  diff: string;
  isGenerated: boolean;
  isTruncated: boolean;
}

/** The work of an attempt that was not kept. */
export interface DiscardedAttempt {
  attempt: number;
  checks: TranscriptEntry[];
  /** Undefined if the transcript has no diff. Its patch file is no substitute, since context lines are not masked. */
  files: FileChange[] | undefined;
}

export interface TaskData {
  result: Omit<TaskResult, "checks" | "changes" | "output">;
  repository: string;
  prompts: TranscriptEntry[];
  /** The failed setup, transform or `for_each` command that terminated the task. */
  failedCommands: TranscriptEntry[];
  checks: TranscriptEntry[];
  /** `earlier_work` means that the agent may have changed files after the checks ran. */
  checksRanOn: "start" | "earlier_work" | "patch";
  /** Change rule violations and output schema errors from the same round as `checks`. */
  checkErrors: string[];
  /** The structured output, as JSON. */
  outputJson: string | undefined;
  review: ReviewData | undefined;
  /** Undefined if the transcript records no changes. */
  files: FileChange[] | undefined;
  discardedAttempts: DiscardedAttempt[];
  isWithheld: boolean;
  /** changes.patch as base64, if it is embedded. */
  download?: string;
  stages: TimelineStage[];
}
