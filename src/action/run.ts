import path from "node:path";
import { context } from "@actions/github";
import type { BatchOutcome } from "../batch/finish-batch.ts";
import type { BatchOptions, HostOptions } from "../batch/options.ts";
import { DEFAULT_BATCH_COST_LIMIT } from "../batch/options.ts";
import { resumeThread } from "../batch/resume-thread.ts";
import { reverifyPushes } from "../batch/reverify-pushes.ts";
import { runBatch } from "../batch/run-batch.ts";
import { type GitHubTarget, toItemTarget } from "../github/target.ts";
import { ignoreError } from "../lib/errors.ts";
import { createProgressOptions } from "../report/terminal/progress.ts";
import { formatSummary } from "../report/terminal/summary.ts";
import { getGitHubItem } from "../task/github-items.ts";
import { shouldPublishChange, type Task } from "../task/task.ts";
import { readEventContext } from "./context.ts";
import { createFailureStore } from "./failures.ts";
import { findPreviousThread, writeThreadKeys } from "./follow-up.ts";
import { type ActionInvocation, isTaskOnCheckout } from "./invocation.ts";
import { writeLog } from "./log.ts";
import { createMemoryStore } from "./memory.ts";
import { prepareTasks } from "./prepare.ts";
import type { RunOutput, RunPlan } from "./run-plan.ts";
import { runSandboxRepair } from "./sandbox-repair.ts";
import { createBranchStateStore } from "./state.ts";
import { findTaskOutputs } from "./task-outputs.ts";

const MIN_SIGNAL_EXIT_CODE = 128;

export async function runTasks(
  invocation: ActionInvocation,
  runPlan: RunPlan,
  {
    apiKey,
    identityIssuer,
    needsRepair,
  }: Pick<HostOptions, "apiKey" | "identityIssuer"> & { needsRepair: Promise<boolean> },
): Promise<RunOutput> {
  // Restores the job's checkout.
  await using cleanup = new AsyncDisposableStack();
  const { config, trustedCheckout, trigger } = runPlan;
  const { inputs, env } = invocation;
  const outputDirectory = inputs.out ? path.resolve(invocation.cwd, inputs.out) : path.join(invocation.temp, "out");
  const failureStore = createFailureStore(invocation, runPlan);
  const itemStore = createBranchStateStore(invocation, "items", runPlan);
  const [prepared, { readTaskContext, sharedSections }] = await Promise.all([
    prepareTasks(invocation, runPlan, cleanup),
    readEventContext(invocation, runPlan),
    needsRepair.then((isNeeded) => (isNeeded ? runSandboxRepair(invocation) : undefined)),
    trustedCheckout?.checkOutTaskFiles(runPlan.tasks, config),
  ]);
  const { tasks, checkout, merged } = prepared;
  const isOnEventRepository = (task: Task) =>
    isTaskOnCheckout(checkout, task) || (merged !== undefined && isTaskOnCheckout(merged.directory, task));
  const requestText = trigger.target.command?.request;
  const request = requestText && `The request, from someone who may direct you:\n\n${requestText}`;
  const previousOutput = request ? await findPreviousThread(invocation, runPlan, checkout, outputDirectory) : undefined;
  const host: HostOptions = {
    config,
    // The runner needs the token to fetch repositories that tasks specify by URL. It is not passed to tasks.
    env: { ...env, GITHUB_TOKEN: invocation.auth.token },
    apiKey,
    identityIssuer,
    unattended: context.eventName === "schedule",
    secrets: [...invocation.secrets.values],
    progress: createProgressOptions(process.stderr, env, tasks.length === 1),
    eventMemory: { store: createMemoryStore(invocation), isFork: trigger.fork },
    githubEvent: {
      findTrustedCheckout: (task) => (isOnEventRepository(task) ? trustedCheckout?.directory : undefined),
      findTarget: (task) => (isOnEventRepository(task) ? trigger.target : undefined),
      retry: inputs.retry,
      sharedSections,
      readContext: (task, directory) =>
        readTaskContext(task, directory, isOnEventRepository(task) ? prepared : undefined),
    },
  };
  const options: Pick<BatchOptions, "apply" | "limits"> = {
    apply: inputs.apply ? "passed" : undefined,
    limits: {
      cost: inputs.maxCost,
      defaultCost: DEFAULT_BATCH_COST_LIMIT,
      formatHint: () => "To raise the limit, set the input `max-cost`.",
    },
  };
  const [firstTask] = tasks;
  const outcome =
    previousOutput && firstTask
      ? await resumeThread(firstTask, host, {
          ...options,
          directory: path.join(outputDirectory, previousOutput.task.id),
          prompt: request || null,
          start: previousOutput.result.start,
        })
      : await runBatch(
          tasks.map((task) => addToFirstPrompt(task, request)),
          host,
          {
            ...options,
            out: outputDirectory,
            selection: inputs,
            allTasks: runPlan.allTasks,
            failureStore,
            itemStore,
            retry: inputs.retry,
          },
        );
  if (request) writeThreadKeys(runPlan, outcome.out);
  process.stderr.write(formatSummary(outcome.results, outcome.out));
  await reverifyMovedPushes(invocation, tasks, outcome, (task) => {
    const item = getGitHubItem(task);
    return item ? toItemTarget(item, invocation.auth, trigger.target) : host.githubEvent?.findTarget(task);
  });
  return { out: outcome.out, directories: [outcome.out], exitCode: outcome.exitCode };
}

/** Runs in the job that ran the tasks, on their checkout, so that a `publish` job never has to run the checks. */
async function reverifyMovedPushes(
  invocation: ActionInvocation,
  tasks: Task[],
  { out, exitCode }: BatchOutcome,
  findTarget: (task: Task) => GitHubTarget | undefined,
): Promise<void> {
  if (!tasks.some(shouldPublishChange) || exitCode >= MIN_SIGNAL_EXIT_CODE) return;
  const taskOutputs = await findTaskOutputs(invocation, tasks, [out], []);
  const log = (message: string) => writeLog("notice", message);
  // After a signal, the outputs are still set and uploaded.
  await reverifyPushes(
    taskOutputs.map((taskOutput) => ({ taskOutput, target: findTarget(taskOutput.task) })),
    { ...invocation, log },
  ).catch(ignoreError);
}

const addToFirstPrompt = (task: Task, text: string | undefined): Task => ({
  ...task,
  turns: task.turns.map((turn, index) =>
    text && !task.verify && index === 0 ? { ...turn, prompt: `${turn.prompt}\n\n${text}` } : turn,
  ),
});
