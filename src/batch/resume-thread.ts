// The entry point of `runner resume`, and of a follow-up command in the Action.

import { InvalidInputError } from "../lib/errors.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { requireLocalCheckouts } from "./apply/apply.ts";
import { runSingleTask } from "./execute-task.ts";
import { type BatchOutcome, finishBatch } from "./finish-batch.ts";
import { readThreadNeeds } from "./needs.ts";
import type { BatchOptions, HostOptions } from "./options.ts";
import { lockTaskDirectory } from "./output-directory.ts";
import { requireApiKeys, validateModelPairings } from "./provider.ts";
import { archivePatchIfApplied, selectUnappliedNeeds } from "./resume.ts";
import { markAsRunning } from "./running-marker.ts";
import { openRunner, openSession, recoverInterruptedWrites } from "./session.ts";
import { watchSignals } from "./signals.ts";

interface ResumeThreadOptions extends Pick<BatchOptions, "apply" | "limits"> {
  /** The task's output directory. */
  directory: string;
  /** The follow-up prompt, or null to continue the interrupted turn. */
  prompt: string | null;
  /** The `start` of the saved result. */
  start: TaskResult["start"];
}

/** Continues the saved thread of `task`, however it ended. Its needs are not run again. */
export async function resumeThread(task: Task, host: HostOptions, options: ResumeThreadOptions): Promise<BatchOutcome> {
  const { directory, prompt, start, apply, limits } = options;
  validateModelPairings([task], host.config);
  requireApiKeys(host, [task]);
  if (task.forEach)
    throw new InvalidInputError(`${task.id} has for_each, and no thread to resume. Name one of its items.`);
  if (apply) requireLocalCheckouts([task]);

  await using cleanup = new AsyncDisposableStack();
  const signal = host.signal ?? watchSignals(cleanup);
  const handle = await openRunner(host, cleanup);
  const out = await lockTaskDirectory(directory);
  const session = openSession(host, { handle, out, signal, limits, pinnedStart: start }, cleanup);
  await markAsRunning(out.reportsPath, cleanup);

  await recoverInterruptedWrites(session, [task]);
  const needs = selectUnappliedNeeds(await readThreadNeeds(task, out.path, session.env));
  await archivePatchIfApplied(session, task, start);
  const result = await runSingleTask(session, { task, needs, resume: { prompt } });
  return await finishBatch(session, [{ task, result }], { apply, keepReportOrder: true });
}
