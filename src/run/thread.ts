// A thread is the record of one task in its output directory. It spans the task's attempts and resumed runs.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { createItemLog, type ItemLog } from "../agent/item-log.ts";
import { computeSha256 } from "../lib/hash.ts";
import type { Secrets } from "../lib/secrets.ts";
import { RUNNER_VERSION } from "../lib/version.ts";
import { markUnmaskedCommands } from "../task/masked-commands.ts";
import type { Task } from "../task/task.ts";
import type { EmitEvent } from "../transcript/events.ts";
import { getTaskFiles } from "../transcript/files.ts";
import { TRANSCRIPT_REVISION } from "../transcript/migrate.ts";
import { type TaskTermination, toTermination } from "../transcript/termination.ts";
import { openTranscript, type Transcript } from "../transcript/writer.ts";
import type { SharedScratch } from "../workspace/scratch/shared-scratch.ts";
import type { TaskJob } from "./job.ts";
import { createOutcome, createOutputError, endTask, type StageResult } from "./outcome.ts";
import { type ResumeState, readResumeState } from "./resume-state.ts";

export interface TaskThread {
  /** The task's output directory. */
  readonly directory: string;
  readonly transcript: Transcript;
  readonly items: ItemLog;
  /** The state that previous runs saved, if this run resumes the thread. */
  readonly saved: ResumeState | undefined;
  /** The prompt that this run adds to a resumed thread. */
  readonly followUp: string | undefined;
}

interface OpenThreadOptions {
  scratch: SharedScratch;
  secrets: Secrets;
  isReplay: boolean;
  /** Called if a later write to the transcript fails. */
  onWriteError(termination: TaskTermination): void;
}

/** Creates the task's transcript, or reopens it to resume, and emits the opening events. */
export async function openThread(
  job: TaskJob,
  options: OpenThreadOptions,
): Promise<StageResult<{ thread: TaskThread }>> {
  const { task, out, resume, onEvent } = job;
  const { scratch, secrets, isReplay, onWriteError } = options;
  const directory = path.join(out, task.id);
  let saved: ResumeState | undefined;
  let transcript: Transcript;
  try {
    if (resume) await scratch.waitForRecovery(directory);
    saved = resume && readResumeState(directory);
    transcript = openTranscript(getTaskFiles(directory).transcript, {
      secrets,
      onEvent,
      onWriteError: (error) => onWriteError(createOutputError(directory, error)),
      append: saved?.result,
    });
    if (!saved) markUnmaskedCommands(task, secrets, directory);
  } catch (error) {
    return endTask(createOutcome(resume ? toTermination(error, "cannot_resume") : createOutputError(directory, error)));
  }
  emitOpeningEvents(transcript.emit, job, saved?.threadId ?? randomUUID(), isReplay);
  const items = createItemLog(transcript.emit, saved?.itemCount ?? 0);
  return { kind: "continue", thread: { directory, transcript, items, saved, followUp: resume?.prompt ?? undefined } };
}

export function emitThreadStarted(emit: EmitEvent, task: Task, threadId: string, isReplay: boolean): void {
  emit({
    type: "thread.started",
    thread_id: threadId,
    version: 1,
    revision: TRANSCRIPT_REVISION,
    runner_version: RUNNER_VERSION,
    task: { ...task },
    replayed: isReplay,
  });
}

function emitOpeningEvents(
  emit: EmitEvent,
  { task, githubContext, stack }: TaskJob,
  threadId: string,
  isReplay: boolean,
): void {
  emitThreadStarted(emit, task, threadId, isReplay);
  if (githubContext?.merge) emit({ type: "base.merged", ...githubContext.merge });
  const needs = stack?.needs.map(({ id, patch }) => ({ id, sha256: computeSha256(patch) }));
  if (needs) emit({ type: "needs.applied", needs });
}

/** Whether the run builds on the thread's saved work. A transform is rerun unless a follow-up prompt builds on it. */
export function hasWorkToContinue(task: Task, { saved, followUp, directory }: TaskThread): boolean {
  if (!saved) return false;
  if (saved.startedTurnCount > 0) return true;
  if (task.transform.length === 0) return saved.patch.length > 0 || !!followUp;
  return !!followUp && (saved.patch.length > 0 || fs.existsSync(getTaskFiles(directory).transformPatch));
}
