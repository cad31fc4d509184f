// Runs one task. However it ends, its patch is saved and its result is written.

import type { CheckContext } from "../checks/context.ts";
import type { SetupPool } from "../checks/setup-pool.ts";
import { onAbort, raceWithSignal } from "../lib/abort.ts";
import type { Env } from "../lib/env.ts";
import type { Secrets } from "../lib/secrets.ts";
import { createTaskBudget } from "../model/budget.ts";
import type { ModelProvider } from "../model/model.ts";
import type { Config } from "../task/config/config.ts";
import type { TaskResult } from "../transcript/events.ts";
import { createEmptyResult } from "../transcript/result.ts";
import type { TaskTermination } from "../transcript/termination.ts";
import { NO_USAGE } from "../transcript/usage.ts";
import { restoreArtifacts } from "../workspace/artifacts.ts";
import { WorkspaceManager } from "../workspace/manager.ts";
import type { SharedScratch } from "../workspace/scratch/shared-scratch.ts";
import {
  type AgentWorkspace,
  applyStartingPatch,
  getCurrentTurnPermissions,
  startAgentWorkspace,
} from "./agent-workspace.ts";
import { confirmOutcome, requireRunnableChecks, startTaskBaseline } from "./baseline.ts";
import { attributeFailure, requireChecksWithoutDocker } from "./docker-checks.ts";
import { collectArtifacts, savePatch, writeTaskResult } from "./finish.ts";
import type { TaskJob } from "./job.ts";
import { listItems, recordSearch } from "./list-items.ts";
import { createOutcome, getTerminationCause, type TaskOutcome } from "./outcome.ts";
import { addPullContext, applyPullFeedback, type OpenPull } from "./previous-pull.ts";
import { loadReview, readFiledFindings } from "./prompts.ts";
import { runAgent } from "./run-agent.ts";
import { emitWorkspaceReady, rerunSetupAfterTransform, setUpWorkspace } from "./setup.ts";
import { hasWorkToContinue, openThread, type TaskThread } from "./thread.ts";
import { connectExternalTools } from "./tools.ts";
import { loadTransformPatch } from "./transform.ts";
import { verifyChange } from "./verify-change.ts";
import { tryWithoutModel } from "./without-model.ts";

/** What the runner provides to each task. */
export interface TaskResources {
  config: Config;
  provider: ModelProvider;
  env: Env;
  secrets: Secrets;
  scratch: SharedScratch;
  setups: SetupPool;
}

interface TaskScope extends AsyncDisposable {
  /** Its signal also aborts at the time limit, at a resource limit, and if the transcript cannot be written. */
  context: CheckContext;
  /** Aborts with `context.signal` and on disposal. It is for work that runs concurrently with the agent. */
  backgroundSignal: AbortSignal;
  /** Aborts `context.signal`. */
  terminate(termination: TaskTermination): void;
}

/** Never rejects: every termination becomes a result. */
export async function runTask(job: TaskJob, resources: TaskResources): Promise<TaskResult> {
  const { scratch, secrets, provider } = resources;
  const { deadline } = job;
  const controller = new AbortController();
  const onWriteError = (termination: TaskTermination) => controller.abort(termination);
  const opened = await openThread(job, { scratch, secrets, isReplay: provider.replayed, onWriteError });
  if (opened.kind === "ended") return { ...createEmptyResult(job.task.id), ...opened.outcome.termination.resultFields };
  const { thread } = opened;

  const scope = openTaskScope(job, resources, thread, controller);
  const { context } = scope;
  let attempt: AgentWorkspace | undefined;
  const stages = runStages(job, resources, thread, scope, (current) => {
    attempt = current;
  });
  const outcome = await raceWithSignal(stages, deadline).catch((error) =>
    createOutcome(getTerminationCause(error, context.signal)),
  );

  // From here on, neither the time limit nor `job.signal` may interrupt the saving of the work.
  await scope[Symbol.asyncDispose]();
  const { termination, patchState } = await savePatch(context, thread, outcome, {
    checkpointer: attempt?.checkpointer,
    deadline,
  });
  const workspace = outcome.keptWorkspace ?? attempt?.workspace;
  await collectArtifacts(thread, secrets, { workspace, checkArtifacts: outcome.checkArtifacts }, deadline);
  job.onPatch(patchState);
  scratch.runInBackground(context.workspaces.close({ keepLayers: patchState === "unsaved" }));
  return writeTaskResult(thread, { ...outcome, termination }, context.budget);
}

/** `onAttemptStart` receives the workspace of each attempt, from which the caller can save unfinished work. */
async function runStages(
  job: TaskJob,
  { config, provider, secrets, setups }: TaskResources,
  thread: TaskThread,
  { context, backgroundSignal, terminate }: TaskScope,
  onAttemptStart: (attempt: AgentWorkspace) => void,
): Promise<TaskOutcome> {
  const { task, stack } = job;
  let github = job.githubContext;
  if (job.itemList) return recordSearch(context, job.itemList);
  if (task.forEach) return listItems(context, job, { setups, policy: config.policy, secrets });
  if (job.change) return verifyChange(context, job.checkout, job.change, { setups, secrets });

  // 1. Snapshot the starting tree and run setup.
  const permissions = getCurrentTurnPermissions(task, config.policy, thread.saved);
  const continuesWork = hasWorkToContinue(task, thread);
  const hasSavedPatch = !!thread.saved?.patch.length;
  const initial = await setUpWorkspace(context, job, { setups, permissions, hasSavedPatch });
  if (hasSavedPatch && !continuesWork) emitWorkspaceReady(context.emit, initial.workspace.config, stack);

  // 2. Run the transform.
  const transform = await loadTransformPatch(context, thread, initial, { stack, continuesWork });
  if (transform.kind === "ended") return transform.outcome;
  const { transformPatch } = transform;

  // 3. Start the baseline, evaluate `run_if`, and update setup for the transform's patch.
  const baseline = await startTaskBaseline(initial.session, thread, { transformPatch, backgroundSignal, terminate });
  if (baseline.kind === "ended") return baseline.outcome;
  let hasReportedBaseline = !!baseline.runIfFeedback;
  let tree = await rerunSetupAfterTransform(context, initial, transformPatch, stack);

  // 4. End the task if no model call is useful.
  let checkFeedback = baseline.runIfFeedback;
  let pull: OpenPull | undefined;
  let dockerTermination: Promise<TaskTermination | undefined> | undefined;
  if (!continuesWork) {
    // The transform may have changed the checks. A command in a GitHub comment may be a question, which needs none.
    if (!transformPatch && !github?.isCommand) {
      const docker = await requireChecksWithoutDocker(tree.session, { backgroundSignal, terminate });
      if (docker.kind === "ended") return docker.outcome;
      dockerTermination = docker.pendingTermination;
    }
    const runnable = await requireRunnableChecks(tree, github, hasReportedBaseline);
    if (runnable.kind === "ended") return runnable.outcome;
    const decision = await tryWithoutModel(tree, job, { permissions, github, followUp: thread.followUp });
    if (decision.kind === "ended") return confirmOutcome(decision.outcome, baseline.flakyTermination);
    checkFeedback = decision.transformFeedback || checkFeedback;
    pull = decision.pull;
  }
  if (pull?.loadContext)
    github = addPullContext(github, await raceWithSignal(pull.loadContext(), context.signal), pull);
  if (pull?.feedback.follow_up && pull.changes) {
    tree = { ...tree, pullPatch: pull.changes };
    // The checks have not run on the files that the agent starts from.
    [checkFeedback, hasReportedBaseline] = [undefined, false];
  }

  // 5. Prepare the agent's workspace, its input and its tools.
  if (continuesWork) await restoreArtifacts(tree.workspace, thread.directory);
  await applyStartingPatch(tree, continuesWork ? thread.saved : undefined, { permissions, stack });
  const loaded = await loadReview(task, tree.workspace, github);
  if (loaded.kind === "ended") return loaded.outcome;
  const { review } = loaded;
  const { memory } = job;
  const filedFindings = await raceWithSignal(readFiledFindings(job, thread.items), context.signal);
  const externalTools = await connectExternalTools(context, tree.workspace, {
    github,
    templates: job.loadTemplates ? await raceWithSignal(job.loadTemplates(), context.signal) : [],
    filedFindings,
    memory,
    trustedCheckout: job.trustedCheckout,
    secrets,
    policy: config.policy,
  });
  const firstWorkspace = await startAgentWorkspace(tree.workspace, tree.setup, thread.directory);

  // 6. Run the attempts, and verify each. After the deadline, `runTask` no longer waits for this function.
  job.deadline.throwIfAborted();
  const outputSchema = review?.schema ?? task.outputSchema;
  const outcome = await runAgent(tree, thread, {
    access: { config, provider, secrets, batchBudget: job.batchBudget, onDelta: job.onDelta },
    input: {
      github,
      lastFailure: job.failures?.last,
      memory,
      filedFindings,
      checkFeedback,
      hasReportedBaseline,
      review,
      outputSchema,
    },
    externalTools,
    firstWorkspace,
    onAttemptStart,
  });
  const attributed = await attributeFailure(outcome, () => dockerTermination);
  return confirmOutcome(applyPullFeedback(attributed, pull), baseline.flakyTermination);
}

/** Creates the task's budget and workspaces, and enforces its time limit until disposal. */
function openTaskScope(
  { task, out, trustedCheckout, githubContext: github, pullLoader, signal: jobSignal }: TaskJob,
  { env, secrets, scratch }: TaskResources,
  { transcript: { emit }, saved }: TaskThread,
  controller: AbortController,
): TaskScope {
  const signal = AbortSignal.any([jobSignal, controller.signal]);
  const terminate = (termination: TaskTermination) => controller.abort(termination);
  const budget = createTaskBudget(task.limits, task.isCostTyped);
  budget.usage = saved?.result.usage ?? NO_USAGE;
  const contextDirectory = pullLoader?.contextDirectory ?? github?.directory;
  const workspaces = new WorkspaceManager(scratch, {
    task,
    out,
    trustedCheckout,
    contextDirectory,
    conflictedHead: github?.merge?.conflicts.length ? github.merge.head : undefined,
    secrets,
    emit,
    signal,
    onLimitExceeded: terminate,
  });

  const cleanup = new AsyncDisposableStack();
  cleanup.defer(budget.onTimeout(terminate));
  cleanup.defer(onAbort(signal, () => void workspaces.killAll()));
  const disposal = cleanup.adopt(new AbortController(), (disposed) => disposed.abort());
  return {
    context: { task, env, signal, emit, workspaces, budget },
    backgroundSignal: AbortSignal.any([signal, disposal.signal]),
    terminate,
    [Symbol.asyncDispose]: () => cleanup.disposeAsync(),
  };
}
