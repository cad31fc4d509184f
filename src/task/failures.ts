// State that persists between runs of a task, to avoid paying repeatedly for an identical failure or for a run that
// finds nothing to change.

import * as z from "zod";
import { computeSha256 } from "../lib/hash.ts";
import { truncateMiddleBytes } from "../lib/truncate.ts";
import type { TaskResult } from "../transcript/events.ts";
import { getTerminationRules, isDeferred } from "../transcript/termination.ts";
import { EVENT_TEXT } from "./placeholders.ts";
import { isUnconfined, type Task } from "./task.ts";

/** After this many consecutive failures with the same fingerprint, the model is not called. */
export const MAX_FAILURES = 3;

const NOTE_PART_BYTES = 1000;
const MAX_LISTED_FILES = 20;

export const failureRecordSchema = z.object({
  version: z.literal(1),
  /** The fingerprint of the last failure. See `computeTaskFingerprint`. */
  fingerprint: z.string().max(64),
  /** Consecutive failures with this fingerprint (`count`), and with any fingerprint (`streak`). */
  count: z.int().positive(),
  streak: z.int().positive(),
  /** The last failure's `started_at` and `reason`. */
  at: z.string().max(64),
  reason: z.string().max(64),
  /** The changed files, the final message and the failed check. Masked and untrusted. */
  note: z.string().max(8 * NOTE_PART_BYTES),
});

export type FailureRecord = z.infer<typeof failureRecordSchema>;

/** Returns undefined for a corrupt record or an unknown version, which is treated as no record. */
export const parseFailureRecord = (stored: unknown): FailureRecord | undefined =>
  failureRecordSchema.safeParse(stored).data;

/** Stores one record per task. If a call fails, the batch continues as if there were no record. */
export interface FailureStore {
  read(task: Task): Promise<FailureRecord | undefined>;
  /** An undefined `record` deletes the task's record. Omitted if a later job writes the records. */
  write?(task: Task, record: FailureRecord | undefined): Promise<void>;
}

/**
 * Hashes the model's input: the task, its baseline tree and the transform's patch. The checkout path, the event text
 * and the `publish` settings are excluded.
 */
export function computeTaskFingerprint(task: Task, tree: string, transformPatch: Buffer | undefined): string {
  const {
    repo: _repo,
    ref: _ref,
    publish: _publish,
    matrixName: _matrixName,
    dependentBranches: _branches,
    turns,
    ...settings
  } = task;
  const prompts = turns.map((turn) => ({ ...turn, prompt: turn.prompt.replace(EVENT_TEXT, "").trim() }));
  // The line of a GitHub item also changes when the runner comments on it.
  const item = settings.item?.revision ?? settings.item;
  return computeSha256(JSON.stringify([{ ...settings, item }, prompts, tree, computeSha256(transformPatch ?? "")]), 32);
}

/** Returns the record after `result`, or `previous` itself if `result` has no effect, as when already counted. */
export function computeNextFailureRecord(
  previous: FailureRecord | undefined,
  result: TaskResult,
  task: Task,
): FailureRecord | undefined {
  const { status, reason, fingerprint, started_at: startedAt } = result;
  if (result.replayed || isDeferred(result) || reason === "nothing_new") return previous;
  if (reason === "pull_request_blocked" && !result.steps) return previous;
  const hasNothingLeft = status === "passed" && result.changes?.files.length === 0 && !mayExceedIssueCap(task, result);
  if (hasNothingLeft && fingerprint && startedAt && isDeterminedByTree(task))
    return { version: 1, fingerprint, count: 1, streak: 1, at: startedAt, reason, note: "" };
  if (status === "passed" || status === "skipped") return undefined;
  // Errors, signals and batch limits are external to the task. Findings are the normal output of a review.
  const isTaskFailure = (status === "failed" || status === "limit") && !getTerminationRules(reason).resumable;
  const shouldCount = isTaskFailure && reason !== "findings" && reason !== "still_failing";
  if (!shouldCount || !fingerprint || !startedAt || startedAt === previous?.at) return previous;
  const previousFailure = isNoChangeRecord(previous) ? undefined : previous;
  const count = previousFailure?.fingerprint === fingerprint ? previousFailure.count + 1 : 1;
  const record = {
    version: 1,
    fingerprint,
    count,
    streak: (previousFailure?.streak ?? 0) + 1,
    at: startedAt,
    reason,
    note: formatFailureNote(result),
  };
  return parseFailureRecord(record) ?? previous;
}

/** A later run must report the findings that `publish.issues.max` excludes. A task's items share that cap. */
const mayExceedIssueCap = ({ item, publish }: Task, { proposals }: TaskResult) =>
  (proposals?.issues?.length ?? 0) > (item ? 0 : (publish.issues?.max ?? 0));

/** Whether `record` is of a run that passed with no changes, rather than of a failure. */
export const isNoChangeRecord = (record: FailureRecord | undefined): boolean => record?.reason === "completed";

/** Whether the task only produces a code change, and has no input other than its tree. */
export function isDeterminedByTree(task: Task): boolean {
  const { publish, sandbox, setup, context, mcpServers, webSearch, outputSchema } = task;
  const sources = [sandbox.network, sandbox.services, sandbox.read, sandbox.env, context, Object.keys(mcpServers)];
  sources.push(setup.network, setup.env);
  const hasOtherSource = webSearch || isUnconfined(task) || sources.some(({ length }) => length > 0);
  return !!(publish.pullRequest || task.dependentBranches?.length) && !outputSchema && !hasOtherSource;
}

function formatFailureNote({ detail, changes, message, checks }: TaskResult): string {
  const files = changes?.files.slice(0, MAX_LISTED_FILES).map(({ path }) => path) ?? [];
  const failedCheck = checks.find(({ status }) => status !== "passed");
  const parts = [
    detail,
    `It changed ${files.join(", ") || "nothing"}.`,
    message && `It said:\n${message}`,
    failedCheck?.output.trim() && `\`${failedCheck.command}\` printed:\n${failedCheck.output.trim()}`,
  ];
  return parts.flatMap((part) => (part ? truncateMiddleBytes(part, NOTE_PART_BYTES) : [])).join("\n");
}
