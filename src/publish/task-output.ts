import fs from "node:fs";
import { isObjectId } from "../git/trees.ts";
import type { Env } from "../lib/env.ts";
import { getErrorMessage, InvalidInputError } from "../lib/errors.ts";
import { readFirstBytes } from "../lib/fs.ts";
import type { Secrets } from "../lib/secrets.ts";
import { MAX_PATCH_BYTES } from "../patch/limits.ts";
import { PATCH_TRUNCATION_NOTE } from "../report/format.ts";
import type { ReportedTask } from "../report/markdown/fragments.ts";
import type { BaseMerge } from "../task/context.ts";
import { getTaskSecrets } from "../task/secrets.ts";
import type { Task } from "../task/task.ts";
import { type Reverification, resultSchema, type TaskResult } from "../transcript/events.ts";
import { getTaskFiles } from "../transcript/files.ts";
import { maskResult } from "../transcript/mask.ts";

/** A task's saved output. `task` is trusted; the result and the patch are from an untrusted directory. */
export interface TaskOutput {
  task: Task;
  result: TaskResult;
  directory: string;
  patchFile: string;
  patchBytes: number;
  /** The secrets of the task's run. They are masked in all published text and rejected in the patch. */
  secrets: Secrets;
}

const MAX_EXCERPT_BYTES = 400_000;

export function readTaskOutput(directory: string, task: Task, env: Env, hostSecrets: Secrets): TaskOutput {
  const secrets = getTaskSecrets(task, env, hostSecrets);
  const files = getTaskFiles(directory);
  try {
    getRegularFileSize(files.result);
    const parsed = resultSchema.parse(JSON.parse(fs.readFileSync(files.result, "utf8")));
    const fromTask = {
      id: task.id,
      review: task.review ? (true as const) : undefined,
      verify: task.verify ? (true as const) : undefined,
    };
    const result = maskResult({ ...parsed, ...fromTask, merge: task.merge ? parsed.merge : undefined }, secrets);
    if (result.exit_code < 0 || result.exit_code > 255)
      throw new Error(`exit_code must be 0 to 255, but is ${result.exit_code}.`);
    return { task, result, directory, patchFile: files.patch, patchBytes: getRegularFileSize(files.patch), secrets };
  } catch (error) {
    throw new InvalidInputError(
      `${directory} does not contain valid task output. Run the task again. ${getErrorMessage(error)}`,
    );
  }
}

/** A symlink in an artifact could point to any file on the publishing host. */
function getRegularFileSize(file: string): number {
  const stats = fs.lstatSync(file);
  if (!stats.isFile() || stats.size > MAX_PATCH_BYTES)
    throw new Error(`${file} must be a regular file of at most ${MAX_PATCH_BYTES >> 20} MiB.`);
  return stats.size;
}

/** Whether the task passed, or is a review that failed on its findings. */
export const allowsProposals = ({ result }: TaskOutput): boolean =>
  result.status === "passed" || result.reason === "findings";

/** A label or an assignee can take such an item out of its search, after which nothing more is published for it. */
export const isSearchResult = ({ task }: TaskOutput): boolean => Boolean(task.item?.github);

/** Returns the start commit if it is a valid object id, and so safe as a git argument. */
export const getStartCommit = ({ result: { start } }: TaskOutput): string | undefined =>
  start?.head && isObjectId(start.head) ? start.head : undefined;

/** Returns the start time as an ISO string, which orders the runs of a task. */
export const getStartTime = ({ result }: TaskOutput): string =>
  new Date(Date.parse(result.started_at ?? "") || 0).toISOString();

/** Returns the merge that the task started from, if any, provided that its commits are valid object ids. */
export const getMerge = ({ result: { merge } }: TaskOutput): BaseMerge | undefined =>
  isObjectId(merge?.head) && isObjectId(merge?.base) ? merge : undefined;

/** Returns the result's reverification if it passed, provided that its commit is a valid object id. */
export const getReverification = ({ result: { reverification } }: TaskOutput): Reverification | undefined =>
  reverification?.passed && isObjectId(reverification.head) ? reverification : undefined;

export const formatChangedFiles = ({ result }: TaskOutput): string =>
  (result.changes?.files ?? []).map((file) => `  ${file.kind} ${file.path}`).join("\n");

/** Returns the result and a prefix of the patch without binary data, sized for a page with `taskCount` tasks. */
export function toReportedTask(
  { result, patchFile, patchBytes, secrets }: TaskOutput,
  taskCount: number,
): ReportedTask {
  // The change of a `verify` task is already on the page.
  if (result.verify) return { result };
  const bytes = readFirstBytes(patchFile, Math.min(patchBytes, Math.floor(MAX_EXCERPT_BYTES / taskCount) + 5000));
  const text = bytes.toString();
  const excerpt = bytes.length < patchBytes ? text.slice(0, text.lastIndexOf("\n") + 1) + PATCH_TRUNCATION_NOTE : text;
  return { result, patch: secrets.mask(excerpt.replace(/^(literal|delta) \d+\n([A-Za-z]\S*\n)+\n?/gm, "")) };
}
