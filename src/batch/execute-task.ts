// Runs one task on this machine. Batches, resumed threads and workers all use it.

import { raceWithSignal } from "../lib/abort.ts";
import type { ReusePolicy, TaskContext } from "../task/context.ts";
import { getGitHubItem, getGitHubSource, getListCommand } from "../task/github-items.ts";
import { requireAllowedItemHost } from "../task/item-repo.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { recoverCheckouts } from "./apply/checkout-lock.ts";
import { type FailureTracking, runWithFailureTracking } from "./failure-store.ts";
import { findItems, getItemReader, runSearch, runWithTrustedBase } from "./github-items.ts";
import { createFiledFindingsLoader, createTemplateLoader } from "./loaders.ts";
import type { HostOptions } from "./options.ts";
import { createPullLoader } from "./pull-requests.ts";
import type { TaskHooks, TaskRequest } from "./scheduler.ts";
import { type BatchSession, openScheduler } from "./session.ts";

/** Checks out the task's starting tree, reads its context from GitHub, and runs it. */
export async function executeTask(
  session: BatchSession,
  request: TaskRequest,
  hooks: TaskHooks,
  tracking?: FailureTracking,
): Promise<TaskResult> {
  const { task } = request;
  const source = getGitHubSource(task);
  if (source && !getListCommand(task)) return runSearch(session, task, source, hooks);
  requireAllowedItemHost(task, session.env, session.host.config.policy);
  return runWithTrustedBase(session, task, hooks.signal, (trustedBase) =>
    runInCheckout(session, request, hooks, { tracking, trustedBase }),
  );
}

/** Runs the only task of `session`. */
export async function runSingleTask(session: BatchSession, request: TaskRequest, signalGracePeriodMs?: number) {
  const execute = (scheduled: TaskRequest, hooks: TaskHooks) => executeTask(session, scheduled, hooks);
  await using scheduler = openScheduler(session, { execute, concurrency: 1, signalGracePeriodMs });
  scheduler.expectTasks(1);
  return await scheduler.run(request);
}

async function runInCheckout(
  { host, out, runner, checkouts, patchStates, log }: BatchSession,
  request: TaskRequest,
  hooks: TaskHooks,
  { tracking, trustedBase }: { tracking: FailureTracking | undefined; trustedBase: string | undefined },
): Promise<TaskResult> {
  const { task } = request;
  const source = getGitHubSource(task);
  // Another run may have been killed during a write since this batch started.
  await recoverCheckouts([task], { out: out.path, signal: hooks.signal, log });
  return checkouts.runInCheckout(request, hooks.signal, async (checkout, { stack, change }) => {
    await using cleanup = new AsyncDisposableStack();
    const githubContext = await raceWithSignal(readContext(task, checkout, host, cleanup), hooks.signal);
    // A failure for one event does not predict a failure on another. `verify` has no model call to save.
    return await runWithFailureTracking(
      (githubContext?.subject && !task.item?.github) || change ? undefined : tracking,
      request,
      (trackedRequest) => {
        const { resume, failures } = trackedRequest;
        const reusePolicy = getReusePolicy(trackedRequest, host, githubContext);
        return runner.run({
          ...hooks,
          task,
          resume,
          failures,
          checkout,
          stack,
          change,
          githubContext,
          out: out.path,
          trustedCheckout: trustedBase ?? host.githubEvent?.findTrustedCheckout(task),
          pullLoader:
            reusePolicy &&
            createPullLoader(task, { checkout, stack, githubContext }, host, {
              reusePolicy,
              secrets: runner.getSecrets(task),
              cleanup,
            }),
          findItems: source && ((numbers) => findItems(host, task, source, numbers)),
          memory: request.memory,
          loadFiledFindings: createFiledFindingsLoader(task, host),
          loadTemplates: createTemplateLoader(task, { checkout, stack }, host),
          onPatch: (state) => patchStates.set(task.id, state),
        });
      },
    );
  });
}

/** Returns undefined if the task's previous pull request is not read. */
function getReusePolicy(
  { task, failures, reusePolicy = "reuse" }: TaskRequest,
  { githubEvent }: HostOptions,
  context: TaskContext | undefined,
): ReusePolicy | undefined {
  // A command adds to its pull request, and does not follow it up.
  if (context?.subject === "issue" && !task.item?.github && !githubEvent?.findTarget(task)?.command)
    return githubEvent?.retry ? "retry" : "if_amended";
  return failures && (failures.retry ? "retry" : reusePolicy);
}

async function readContext(task: Task, checkout: string, host: HostOptions, cleanup: AsyncDisposableStack) {
  const item = host.replay ? undefined : getGitHubItem(task);
  if (item) return (await getItemReader(host)).readContext(task, item, checkout, cleanup);
  if (host.githubEvent) return host.githubEvent.readContext(task, checkout);
  if (host.replay || task.forEach || (task.context.length === 0 && !task.merge)) return undefined;
  const { collectStandaloneContext } = await import("../github/context/standalone-context.ts");
  return collectStandaloneContext(task, checkout, host.env, cleanup);
}
