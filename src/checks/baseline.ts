// The baseline: the results of a task's checks on the starting tree.

import { raceWithSignal } from "../lib/abort.ts";
import { ignoreError } from "../lib/errors.ts";
import { isReadOnly, type Task } from "../task/task.ts";
import type { EmitEvent } from "../transcript/events.ts";
import { emitFlakyChecks } from "./confirmed-runs.ts";
import type { CheckContext } from "./context.ts";
import type { BaselineResult, SharedSetup } from "./shared-setup.ts";

export interface Baseline {
  /** Undefined until the checks have finished. */
  readonly result: BaselineResult | undefined;
  waitForResult(signal: AbortSignal): Promise<BaselineResult>;
  /** Like `result`, but it may be set sooner, with failures that are not confirmed yet. */
  readonly firstRound: BaselineResult | undefined;
  waitForFirstRound(signal: AbortSignal): Promise<BaselineResult>;
  /** Resolves to `firstRound`. Unlike the `wait` methods, it does not pause the task's time limit. */
  readonly firstCompletion: Promise<BaselineResult>;
}

export interface BaselineOptions {
  /** Aborts when the result is no longer needed. No event is emitted afterwards. Defaults to the context's signal. */
  signal?: AbortSignal;
  /** Whether to emit `checks.compared` and `check.flaky` for the result. Defaults to true. */
  emitsResult?: boolean;
}

/** Whether `task` can produce a patch, which the proof compares with the baseline. */
export const needsBaseline = (task: Task): boolean => !!task.verify || task.transform.length > 0 || !isReadOnly(task);

/** Starts the checks in the background, or joins the run that another task with `shared` has started. */
export function startBaseline(context: CheckContext, shared: SharedSetup, options: BaselineOptions): Baseline {
  const { signal = context.signal, emitsResult = true } = options;
  const { work, unconfirmed } = shared.joinBaseline(context);
  const emit: EmitEvent = (event) => signal.aborted || context.emit(event);
  let result: BaselineResult | undefined;
  const completion = work.waitForResult({ signal, emit }).then((completed) => {
    result = completed;
    if (emitsResult && !signal.aborted) {
      emit({ type: "checks.compared", on: "start", checks: result.runs.map(({ check }) => check) });
      emitFlakyChecks(context, result.runs);
    }
    return result;
  });
  let firstRound: BaselineResult | undefined;
  const firstCompletion = (work.isSettled ? completion : Promise.race([completion, unconfirmed])).then((completed) => {
    firstRound = completed;
    return completed;
  });
  // An error is reported only to the callers that wait.
  firstCompletion.catch(ignoreError);
  const waitFor = (pending: Promise<BaselineResult>, waitSignal: AbortSignal) =>
    context.budget.pauseDuring(raceWithSignal(pending, waitSignal), work.budget);
  return {
    get result() {
      return result;
    },
    get firstRound() {
      return result ?? firstRound;
    },
    firstCompletion,
    waitForResult: (waitSignal) => waitFor(completion, waitSignal),
    waitForFirstRound: (waitSignal) => waitFor(result ? completion : firstCompletion, waitSignal),
  };
}

export function omitBuildOutput(baseline: Baseline): Baseline {
  const keepRuns = ({ runs }: BaselineResult) => ({ runs, buildOutput: undefined });
  return {
    get result() {
      return baseline.result && keepRuns(baseline.result);
    },
    get firstRound() {
      return baseline.firstRound && keepRuns(baseline.firstRound);
    },
    get firstCompletion() {
      return baseline.firstCompletion.then(keepRuns);
    },
    waitForResult: (signal) => baseline.waitForResult(signal).then(keepRuns),
    waitForFirstRound: (signal) => baseline.waitForFirstRound(signal).then(keepRuns),
  };
}
