// Decides when each task of a batch starts, and when the batch stops.

import pLimit from "p-limit";
import { onAbort, raceWithSignal } from "../lib/abort.ts";
import type { Budget } from "../model/budget.ts";
import type { NeededPatch, TaskControl, TaskJob } from "../run/job.ts";
import type { ReusePolicy } from "../task/context.ts";
import type { Event, TaskResult } from "../transcript/events.ts";
import {
  getTerminationRules,
  isTerminationReason,
  TaskTermination,
  type TerminationFields,
  toTermination,
} from "../transcript/termination.ts";
import type { Recorder } from "./recorder.ts";

/** A request to run one task. */
export interface TaskRequest extends Pick<TaskJob, "task" | "resume" | "failures" | "memory"> {
  /** The patches to apply to its starting tree, in order. */
  needs?: NeededPatch[] | undefined;
  /** Default: `reuse`. `--retry` and an event on an issue override it. */
  reusePolicy?: ReusePolicy | undefined;
}

/** The signals and callbacks that connect a running task to its batch. */
export interface TaskHooks extends Pick<TaskControl, "signal" | "deadline" | "batchBudget" | "onDelta"> {
  onEvent(event: Event, line: string): void;
  /** False once the batch starts no more tasks. It is checked while a task waits for a worker. */
  canStart(): boolean;
  /** Sets a message that locates the work. It is appended to the termination if the task returns no result. */
  setWorkLocation(message: string): void;
  /** Stops the whole batch. */
  stopBatch(termination: TaskTermination): void;
}

/** Runs a task locally or on a worker. The batch records a rejection as the task's termination. */
type TaskExecutor = (request: TaskRequest, hooks: TaskHooks) => Promise<TaskResult>;

/** Runs tasks on other machines. */
export interface RemoteRunner {
  /** Writes the task's files into `out`, as a local run would. */
  run(request: TaskRequest, out: string, hooks: TaskHooks): Promise<TaskResult>;
  close(): void;
}

export interface SchedulingPolicy {
  execute: TaskExecutor;
  concurrency: number;
  /** After a task that did not pass, starts no more tasks. Running tasks continue. */
  failFast?: boolean | undefined;
  /** The time that tasks have to save their work after `signal` aborts. Default: `SIGNAL_GRACE_PERIOD_MS`. */
  signalGracePeriodMs?: number;
}

interface SchedulerOptions extends SchedulingPolicy {
  record: Recorder;
  budget: Budget;
  /** Aborted with a `TaskTermination`. */
  signal: AbortSignal;
  onEvent(id: string, event: Event, line: string): void;
  onDelta?(id: string, text: string): void;
}

/** GitHub kills a cancelled step after 7.5 s, and the reports must be written before that. */
const SIGNAL_GRACE_PERIOD_MS = 5000;
/** The time that tasks have to save their work when no kill is expected, as at a batch limit. */
export const GRACE_PERIOD_MS = 5 * 60_000;
/** The time that a task has to return its result after the grace period. */
const RESULT_TIMEOUT_MS = 500;

/** Returns the termination of a result whose cause affects every task, such as an invalid API key. */
export const findBatchTermination = ({ reason, detail }: TerminationFields): TaskTermination | undefined =>
  isTerminationReason(reason) && getTerminationRules(reason).stopsBatch
    ? new TaskTermination(reason, detail)
    : undefined;

export interface Scheduler {
  /** Always resolves with a result. Tasks start in call order. A task with `skipReason` does not start. */
  run(request: TaskRequest, skipReason?: TerminationFields): Promise<TaskResult>;
  close(): Promise<void>;
}

export function createScheduler(options: SchedulerOptions): Scheduler {
  const { execute, record, budget } = options;
  const batchController = new AbortController();
  const signal = AbortSignal.any([options.signal, batchController.signal]);
  const stopBatch = (termination: TaskTermination | undefined) => termination && batchController.abort(termination);
  let firstFailure: TaskResult | undefined;
  const timers = new AsyncDisposableStack();
  timers.defer(budget.onTimeout(stopBatch));
  const deadline = AbortSignal.any([
    delayAbortSignal(options.signal, options.signalGracePeriodMs ?? SIGNAL_GRACE_PERIOD_MS, timers),
    delayAbortSignal(batchController.signal, GRACE_PERIOD_MS, timers),
  ]);
  const resultTimeoutSignal = delayAbortSignal(deadline, RESULT_TIMEOUT_MS, timers);

  /** Returns the reason why no more tasks may start, if any. */
  function findSkipReason(): TerminationFields | undefined {
    const termination = signal.aborted ? toTermination(signal.reason) : budget.findReachedLimit("steps");
    const cause = termination?.resultFields ?? (firstFailure && describeFailFast(firstFailure));
    return cause && { ...cause, status: "not_run" };
  }

  async function runScheduledTask(
    request: TaskRequest,
    taskSkipReason: TerminationFields | undefined,
  ): Promise<TaskResult> {
    const { task } = request;
    const skipReason = findSkipReason() ?? taskSkipReason;
    if (skipReason) return record(task, skipReason);
    let hasStarted = false;
    let workLocation = "";
    const hooks: TaskHooks = {
      signal,
      deadline,
      setWorkLocation(message) {
        workLocation = message;
      },
      batchBudget: budget,
      stopBatch,
      canStart: () => !findSkipReason(),
      onDelta: options.onDelta?.bind(undefined, task.id),
      onEvent(event, line) {
        hasStarted = true;
        options.onEvent(task.id, event, line);
        if (!("cost" in event)) return;
        budget.spend({ usage: event.usage ?? null, cost: event.cost ?? null, estimate: event.estimate });
        stopBatch(budget.findReachedLimit("cost", "tokens"));
      },
    };
    const result = await raceWithSignal(execute(request, hooks), resultTimeoutSignal).catch((error) => {
      const termination =
        (!hasStarted && findSkipReason()) || toTermination(signal.aborted ? signal.reason : error).resultFields;
      // The other tasks get the cause without this task's work location.
      stopBatch(findBatchTermination(termination));
      return record(task, { ...termination, detail: `${termination.detail} ${workLocation}`.trim() });
    });
    stopBatch(findBatchTermination(result));
    if (options.failFast && result.exit_code !== 0) firstFailure ??= result;
    return result;
  }

  const limit = pLimit(options.concurrency);
  return {
    run: (request, skipReason) => limit(() => runScheduledTask(request, skipReason)),
    close: () => timers.disposeAsync(),
  };
}

const describeFailFast = ({ id, status, reason, exit_code }: TaskResult): TerminationFields => ({
  status,
  reason,
  exit_code,
  detail: `--fail-fast stopped the batch when ${id} did not pass. Run it again with --resume to continue.`,
});

/** Returns a signal that aborts `delayMs` after `signal`, unless `cleanup` has run by then. */
function delayAbortSignal(signal: AbortSignal, delayMs: number, cleanup: AsyncDisposableStack): AbortSignal {
  const delayedController = new AbortController();
  const startTimer = () => {
    const timer = setTimeout(() => delayedController.abort(new Error("The grace period expired.")), delayMs);
    cleanup.defer(() => clearTimeout(timer));
  };
  cleanup.defer(onAbort(signal, startTimer));
  return delayedController.signal;
}
