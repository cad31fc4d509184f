// The entry point of a queue's worker. The caller's batch has already resolved the task's needs and failures.

import { deferIgnoringErrors } from "../lib/dispose.ts";
import type { TaskResult } from "../transcript/events.ts";
import { runSingleTask } from "./execute-task.ts";
import { finishBatch } from "./finish-batch.ts";
import type { HostOptions } from "./options.ts";
import { lockOutputDirectory } from "./output-directory.ts";
import { GRACE_PERIOD_MS, type TaskRequest } from "./scheduler.ts";
import { openSession } from "./session.ts";
import type { SharedRunner } from "./shared-runner.ts";

interface WorkerTaskOptions {
  sharedRunner: SharedRunner;
  /** A new output directory. */
  out: string;
  signal: AbortSignal;
}

export async function runWorkerTask(
  request: TaskRequest,
  host: HostOptions,
  { sharedRunner, out, signal }: WorkerTaskOptions,
): Promise<{ result: TaskResult; hasUnsavedWork: boolean }> {
  const { task } = request;
  await using cleanup = new AsyncDisposableStack();
  let hasUnsavedWork = false;
  const lease = sharedRunner.acquire();
  deferIgnoringErrors(cleanup, () => lease.release(hasUnsavedWork));
  const session = openSession(host, { handle: lease, out: await lockOutputDirectory(out, [task]), signal }, cleanup);

  // No SIGKILL follows a worker's signal.
  const result = await runSingleTask(session, request, GRACE_PERIOD_MS);
  hasUnsavedWork = session.patchStates.get(task.id) === "unsaved";
  await finishBatch(session, [{ task, result }]);
  return { result, hasUnsavedWork };
}
