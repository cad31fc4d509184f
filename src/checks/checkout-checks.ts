// Runs several tasks' checks on the current checkout plus a patch. `--apply` does this before it writes.

import { onAbort, raceWithSignal, runWithTimeout } from "../lib/abort.ts";
import { ignoreError } from "../lib/errors.ts";
import { computeSha256 } from "../lib/hash.ts";
import { getOrCreate } from "../lib/maps.ts";
import { maskLikelyTokens } from "../lib/secrets.ts";
import { truncateMiddleBytes } from "../lib/truncate.ts";
import { Budget } from "../model/budget.ts";
import type { Task } from "../task/task.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { WorkspaceChanges } from "../workspace/diff/changes.ts";
import { PatchChecks } from "./patch-checks.ts";
import { describeExit } from "./run-command.ts";
import { type CheckResources, CheckSession } from "./session.ts";
import { computeEnvironmentKey } from "./setup-pool.ts";

const MAX_OUTPUT_BYTES = 2000;

export interface CheckoutChecksOptions {
  checkout: string;
  out: string;
  /** Its abort reason is a `TaskTermination`. */
  signal: AbortSignal;
}

/** `transformed` is the subset of the changes that transforms made. */
type CombinedChanges = WorkspaceChanges & { transformed?: WorkspaceChanges | undefined };

export class CheckoutChecks {
  readonly #resources: CheckResources;
  readonly #options: CheckoutChecksOptions;
  readonly #abortController = new AbortController();
  /** Keyed by `computeEnvironmentKey` and the transform's patch, so that later rounds reuse each setup. */
  readonly #sessions = new Map<string, Promise<CheckSession>>();

  constructor(resources: CheckResources, options: CheckoutChecksOptions) {
    this.#resources = resources;
    this.#options = options;
  }

  /**
   * Describes the first check of `tasks` that fails with `changes`, if any. The checks of `passedTask` are skipped.
   * Throws a `TaskTermination` if the checks cannot finish, as after a signal.
   */
  async findFailure(tasks: Task[], changes: CombinedChanges, passedTask?: Task): Promise<string | undefined> {
    for (const environmentKey of new Set(tasks.map(computeEnvironmentKey))) {
      const equivalentTasks = tasks.filter((task) => computeEnvironmentKey(task) === environmentKey);
      const passedChecks = passedTask && computeEnvironmentKey(passedTask) === environmentKey ? passedTask.checks : [];
      const checks = [...new Set(equivalentTasks.flatMap((task) => task.checks))].filter(
        (check) => !passedChecks.includes(check),
      );
      const [firstTask] = equivalentTasks;
      if (!firstTask || checks.length === 0) continue;
      const failure = await this.#runWithTimeLimit(firstTask, () =>
        this.#runChecks(firstTask, equivalentTasks, checks, changes),
      );
      if (failure) return maskLikelyTokens(this.#resources.getSecrets(firstTask).mask(failure));
    }
    return undefined;
  }

  close(): void {
    for (const sessionPromise of this.#sessions.values())
      this.#resources.scratch.runInBackground(
        sessionPromise.then((session) => session[Symbol.asyncDispose](), ignoreError),
      );
  }

  async #runChecks(
    firstTask: Task,
    equivalentTasks: Task[],
    checks: string[],
    changes: CombinedChanges,
  ): Promise<string | undefined> {
    const key = computeEnvironmentKey(firstTask) + computeSha256(changes.transformed?.patch ?? "");
    const sessionPromise = getOrCreate(this.#sessions, key, () => this.#openSession(firstTask, changes.transformed));
    try {
      const round = await new PatchChecks(await sessionPromise).runRound(changes, checks);
      const failed = round.runs.find(({ check }) => check.status !== "passed")?.check;
      if (!failed) return undefined;
      const { id } = equivalentTasks.find((task) => task.checks.includes(failed.command)) ?? firstTask;
      return `\`${failed.command}\` of ${id} ${describeExit(failed)}.\n${truncateMiddleBytes(failed.output.trim(), MAX_OUTPUT_BYTES)}`.trim();
    } catch (error) {
      if (error instanceof TaskTermination && error.reason === "setup_failed")
        return `In ${firstTask.id}: ${error.message}`;
      throw error;
    }
  }

  #openSession(task: Task, transformPatch: WorkspaceChanges | undefined): Promise<CheckSession> {
    return CheckSession.openStandalone(this.#resources, {
      ...this.#options,
      task,
      transformPatch,
      signal: AbortSignal.any([this.#options.signal, this.#abortController.signal]),
      emit: () => {},
      budget: new Budget({}, () => new TaskTermination("internal_error", "A budget with no limits was exhausted.")),
      onLimitExceeded: (termination) => this.#abortController.abort(termination),
    });
  }

  /** Runs `work` with the task's `limits.time` as its timeout. */
  async #runWithTimeLimit<Result>({ id, limits }: Task, work: () => Promise<Result>): Promise<Result> {
    const reason = new TaskTermination("time_limit", `The checks of ${id} ran past its limits.time.`);
    const signal = AbortSignal.any([this.#options.signal, this.#abortController.signal]);
    return runWithTimeout({ timeoutMs: limits.timeMs, signal, reason }, (timeoutSignal) => {
      const removeListener = onAbort(timeoutSignal, () => this.#abortController.abort(timeoutSignal.reason));
      return raceWithSignal(work(), timeoutSignal).finally(removeListener);
    });
  }
}
