// Persists failure records. The `run` job reads them, and the `publish` job writes them.

import { getErrorMessage, ignoreError } from "../lib/errors.ts";
import type { TaskOutput } from "../publish/task-output.ts";
import { computeNextFailureRecord, type FailureStore, parseFailureRecord } from "../task/failures.ts";
import type { StateStore } from "../task/state.ts";
import type { ActionInvocation } from "./invocation.ts";
import { writeLog } from "./log.ts";
import type { RunPlan } from "./run-plan.ts";
import { createBranchStateStore } from "./state.ts";

let cachedStore: StateStore | undefined;

/** The tasks and the publisher share one fetch. */
const getStore = (invocation: ActionInvocation, runPlan: RunPlan) =>
  (cachedStore ??= createBranchStateStore(invocation, "failures", runPlan));

/** Returns undefined for a run on an issue or a pull request, because a user is waiting for its result. */
export function createFailureStore(invocation: ActionInvocation, runPlan: RunPlan): FailureStore | undefined {
  if (runPlan.trigger.subject) return undefined;
  const store = getStore(invocation, runPlan);
  // Starts the fetch, so that it runs concurrently with the preparation of the tasks.
  for (const task of runPlan.tasks.slice(0, 1)) void store.read(task).catch(ignoreError);
  return { read: async (task) => parseFailureRecord(await store.read(task)) };
}

export async function saveFailureRecords(
  invocation: ActionInvocation,
  runPlan: RunPlan,
  taskOutputs: TaskOutput[],
): Promise<void> {
  if (runPlan.trigger.subject) return;
  const store = getStore(invocation, runPlan);
  try {
    for (const { task, result } of taskOutputs) {
      const previous = parseFailureRecord(await store.read(task));
      const next = computeNextFailureRecord(previous, result, task);
      if (next !== previous) await store.write(task, next);
    }
  } catch (error) {
    const consequence = "(requires `contents: write`), so a task that fails repeatedly calls the model on every run.";
    writeLog(
      "notice",
      `Could not save the failure records ${consequence} ${invocation.secrets.mask(getErrorMessage(error))}`,
    );
  }
}
