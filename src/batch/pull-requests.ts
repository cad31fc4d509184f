// Pull request lookups that can save a task's model calls. They are skipped without a GitHub token.

import fs from "node:fs";
import path from "node:path";
import { getGitHubToken } from "../git/github-server.ts";
import { raceWithSignal } from "../lib/abort.ts";
import { getOrCreate } from "../lib/maps.ts";
import type { Secrets } from "../lib/secrets.ts";
import { createTemporaryDirectory } from "../lib/temporary-directory.ts";
import type { TaskJob } from "../run/job.ts";
import type { ReusePolicy } from "../task/context.ts";
import { hasPrompt, type Task } from "../task/task.ts";
import { getTaskFiles } from "../transcript/files.ts";
import { TaskTermination, type TerminationFields } from "../transcript/termination.ts";
import type { CompletedTask } from "./needs.ts";
import type { HostOptions } from "./options.ts";
import type { BatchSession } from "./session.ts";

/** Workers read a task's own pull request with their own tokens, but only the batch can apply `max_open`. */
export function warnIfNoToken(tasks: Task[], { env, progress }: HostOptions, isRemote: boolean): void {
  const isAffected = (task: Task) => hasPrompt(task) && (!isRemote || task.forEach || task.matrixName);
  if (getGitHubToken(env) || !tasks.some((task) => task.publish.pullRequest && isAffected(task))) return;
  const condition = isRemote ? "`max_open` is reached" : "its pull request is already open";
  progress.write(`Warning: GITHUB_TOKEN is not set, so a task calls the model even if ${condition}.\n`);
}

/** Returns undefined unless there is a token, and the task's patch goes into its own or a dependent's pull request. */
export function createLookup(task: Task, { env, githubEvent }: HostOptions) {
  return (task.publish.pullRequest || task.dependentBranches?.length) && getGitHubToken(env)
    ? { task, env, target: githubEvent?.findTarget(task) }
    : undefined;
}

export function createPullLoader(
  task: Task,
  { checkout, stack, githubContext }: Pick<TaskJob, "checkout" | "stack" | "githubContext">,
  host: HostOptions,
  { cleanup, ...options }: { reusePolicy: ReusePolicy; secrets: Secrets; cleanup: AsyncDisposableStack },
): TaskJob["pullLoader"] {
  const lookup = createLookup(task, host);
  if (!lookup) return undefined;
  // The sandbox mounts the directory before the pull request is read.
  const contextDirectory = githubContext?.directory ?? createTemporaryDirectory("context", cleanup);
  return {
    contextDirectory,
    async load(signal) {
      const { findPreviousPull } = await import("../publish/previous-patch.ts");
      return raceWithSignal(findPreviousPull({ ...lookup, ...options, contextDirectory }, checkout, stack), signal);
    },
  };
}

/** Many tasks may share a need, which is looked up once. */
const cachedBlockReasons = new WeakMap<CompletedTask, Promise<string | undefined>>();

/** Returns the termination of a task that cannot be published, because a need's pull request was closed or edited. */
export async function findBlockedNeed(
  { host, out, signal }: BatchSession,
  needs: CompletedTask[],
): Promise<TerminationFields | undefined> {
  for (const need of needs) {
    const pendingReason = getOrCreate(cachedBlockReasons, need, () => findBlockReason(need, out.path, host));
    // A cancelled batch starts no task, so it does not need the result.
    const reason = await raceWithSignal(pendingReason, signal).catch((error) =>
      signal.aborted ? undefined : Promise.reject(error),
    );
    if (!reason) continue;
    return new TaskTermination("need_held_back", `It needs ${need.task.id}, ${reason}, so no model was called.`)
      .resultFields;
  }
  return undefined;
}

async function findBlockReason(need: CompletedTask, out: string, host: HostOptions): Promise<string | undefined> {
  if (need.result.reason === "pull_request_edited") return "whose pull request somebody works on";
  const url = await findTaskRejectionUrl(need, out, host);
  return url && `whose change was closed in ${url}`;
}

/** Returns the URL of a pull request with the task's change that a user closed. */
export async function findTaskRejectionUrl({ task, result }: CompletedTask, out: string, host: HostOptions) {
  const lookup = result.status === "passed" && result.changes?.files.length && createLookup(task, host);
  if (!lookup) return undefined;
  const patch = fs.readFileSync(getTaskFiles(path.join(out, task.id)).patch);
  const { findRejectionUrl } = await import("../publish/previous-patch.ts");
  return findRejectionUrl(lookup, result.start?.branch ?? undefined, patch);
}
