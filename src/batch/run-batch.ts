// The entry point of `runner batch`, `runner exec` and the Action: runs tasks in the order of their `needs`.

import path from "node:path";
import { isGitUrl } from "../git/location.ts";
import { deferIgnoringErrors } from "../lib/dispose.ts";
import { InvalidInputError } from "../lib/errors.ts";
import { resolveRealPath, tryStat } from "../lib/fs.ts";
import { hasPrompt, type Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { type TerminationFields, toTermination } from "../transcript/termination.ts";
import { requireLocalCheckouts } from "./apply/apply.ts";
import { computeLocalConcurrency, DEFAULT_REMOTE_CONCURRENCY } from "./concurrency.ts";
import { executeTask } from "./execute-task.ts";
import { runWithFailureTracking } from "./failure-store.ts";
import { type BatchOutcome, finishBatch } from "./finish-batch.ts";
import { createItemTracker } from "./item-tracking.ts";
import { type CompletedTask, resolveNeeds } from "./needs.ts";
import type { BatchOptions, HostOptions } from "./options.ts";
import { createDefaultOutputPath, lockOutputDirectory } from "./output-directory.ts";
import { requireApiKeys, validateModelPairings } from "./provider.ts";
import { PullRequestGate } from "./pull-request-gate.ts";
import { findBlockedNeed, warnIfNoToken } from "./pull-requests.ts";
import { archiveUnlistedItems, type BatchPlan, planFreshStart, planResume } from "./resume.ts";
import { markAsRunning } from "./running-marker.ts";
import type { RemoteRunner, SchedulingPolicy, TaskRequest } from "./scheduler.ts";
import { createItemSelector } from "./select.ts";
import { type BatchSession, openRunner, openScheduler, openSession, recoverInterruptedWrites } from "./session.ts";
import { watchSignals } from "./signals.ts";
import { traverseTaskGraph } from "./task-graph.ts";

/** Throws `InvalidInputError` before anything runs. After that, every task gets a result. */
export async function runBatch(tasks: Task[], host: HostOptions, options: BatchOptions = {}): Promise<BatchOutcome> {
  validateOptions(tasks, host, options);
  await using cleanup = new AsyncDisposableStack();
  const signal = host.signal ?? watchSignals(cleanup);
  const handle = await openRunner(host, cleanup);
  const remote = await options.connectRemote?.(handle.runner.getSecrets);
  deferIgnoringErrors(cleanup, () => remote?.close());
  const out = await lockOutputDirectory(options.out ?? createDefaultOutputPath(host.env), tasks, {
    isResume: !!options.resume,
  });
  const session = openSession(host, { handle, out, signal, limits: options.limits }, cleanup);
  await markAsRunning(out.reportsPath, cleanup);

  await recoverInterruptedWrites(session, tasks);
  const completed = await runTasks(session, tasks, remote, options);
  return await finishBatch(session, completed, { apply: options.apply });
}

/** Rejects options that cannot work for `tasks`, before any model call or change to the output directory. */
function validateOptions(tasks: Task[], host: HostOptions, { apply, out, connectRemote }: BatchOptions): void {
  const { replay } = host;
  if (!replay && !connectRemote) {
    validateModelPairings(tasks, host.config);
    requireApiKeys(host, tasks.filter(hasPrompt));
  }
  const localTask = tasks.find((task) => !isGitUrl(task.repo));
  if (connectRemote && localTask) {
    throw new InvalidInputError(
      `${localTask.id} is in a local directory, which a worker cannot reach. Set \`repo\` to a git URL.`,
    );
  }
  if (apply) requireLocalCheckouts(tasks);
  const verifyTask = apply && tasks.find((task) => task.verify);
  if (verifyTask)
    throw new InvalidInputError(
      `${verifyTask.id} verifies an existing change, so it has no patch to apply. Run it without apply.`,
    );
  if (replay && !tryStat(replay)?.isDirectory()) {
    throw new InvalidInputError(
      `There is no directory ${replay}. Set --replay to the output directory of a previous run.`,
    );
  }
  if (replay && out && resolveRealPath(path.resolve(out)) === resolveRealPath(path.resolve(replay))) {
    throw new InvalidInputError("This run would archive the recording that it replays. Pass another --out.");
  }
}

async function runTasks(
  session: BatchSession,
  tasks: Task[],
  remote: RemoteRunner | undefined,
  options: BatchOptions,
): Promise<CompletedTask[]> {
  const { host, out, checkouts, env } = session;
  const { resume, retry = false, selection = {} } = options;
  const selectItems = await createItemSelector(tasks, selection);
  const keepsOtherResults = resume || selection.only?.length;
  if (!keepsOtherResults) out.archiveResults(out.listTaskIds());

  const checksPullRequests = options.failureStore && !retry && !host.replay;
  if (checksPullRequests) warnIfNoToken(tasks, host, Boolean(remote));
  const gate = new PullRequestGate(session, tasks, selection.shard ? options.allTasks : undefined);
  await using scheduler = openScheduler(session, createSchedulingPolicy(session, tasks, remote, options));

  const skipWith = (reason: TerminationFields) => (request: TaskRequest) => scheduler.run(request, reason);

  function schedulePlan({ kept, requests }: BatchPlan, run: (request: TaskRequest) => Promise<TaskResult>) {
    scheduler.expectTasks(requests.length);
    for (const request of requests) checkouts.reserve(request);
    const started = requests.map((request) => ({ task: request.task, result: run(request) }));
    return new Map([...kept, ...started].map(({ task, result }) => [task, Promise.resolve(result)]));
  }

  async function startGroup(group: Task[], prerequisites: CompletedTask[]) {
    const failed = prerequisites.find(({ result }) => result.exit_code !== 0)?.result;
    try {
      const needs = group[0] && !failed ? await resolveNeeds(group[0], prerequisites, out.path, env) : [];
      const plan = resume
        ? await planResume(session, group, needs, { retry, canContinue: !remote })
        : planFreshStart(group, needs, out);
      if (failed) return schedulePlan(plan, skipWith(describeFailedNeed(failed)));
      const blocked = checksPullRequests && (await findBlockedNeed(session, prerequisites));
      return schedulePlan(
        plan,
        blocked ? skipWith(blocked) : await gate.applyLimits(plan, prerequisites, scheduler.run),
      );
    } catch (error) {
      // Only this group fails, because other tasks may be running.
      return schedulePlan(
        { kept: [], requests: group.map((task) => ({ task })) },
        skipWith(toTermination(error, "output_error").resultFields),
      );
    }
  }

  function onItemsListed(template: Task, items: Task[]): Task[] {
    if (keepsOtherResults) archiveUnlistedItems(template, items, out);
    const selected = selectItems(template, items);
    gate.addItems(items, selected);
    if (selected.length === 0 && items.length > 0) host.progress.write(`No item of ${template.id} is selected.\n`);
    return selected;
  }

  return await traverseTaskGraph(tasks, { startGroup, onItemsListed, record: scheduler.record });
}

function createSchedulingPolicy(
  session: BatchSession,
  tasks: Task[],
  remote: RemoteRunner | undefined,
  { failureStore, itemStore, retry = false, concurrency, failFast }: BatchOptions,
): SchedulingPolicy {
  const { host, out } = session;
  const tracking = failureStore && !host.replay ? { store: failureStore, retry } : undefined;
  const execute: SchedulingPolicy["execute"] = (request, hooks) =>
    remote
      ? runWithFailureTracking(tracking, request, (tracked) => remote.run(tracked, out.path, hooks))
      : executeTask(session, request, hooks, tracking);
  const runTrackedItem = createItemTracker(host, { store: host.replay ? undefined : itemStore, retry });
  return {
    execute: (request, hooks) => runTrackedItem(request, hooks.signal, (tracked) => execute(tracked, hooks)),
    concurrency: remote
      ? (concurrency ?? DEFAULT_REMOTE_CONCURRENCY)
      : computeLocalConcurrency(tasks, concurrency, host.progress.write),
    failFast,
  };
}

const describeFailedNeed = ({ id, reason, exit_code }: TaskResult): TerminationFields => ({
  status: "not_run",
  reason,
  exit_code,
  detail: `It needs ${id}, which did not pass. --resume --retry runs both again.`,
});
