// Runs a task's setup and checks once on the current checkout, for `init`. There is no agent and no output directory.

import { fromGitPath } from "../lib/git-paths.ts";
import type { Task } from "../task/task.ts";
import type { CheckResult, EmitEvent } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { runCheckRound } from "./run-checks.ts";
import { type CheckRun, hasPassed } from "./run-command.ts";
import type { CheckSession } from "./session.ts";
import { runInStandaloneSession, type StandaloneOptions } from "./standalone-session.ts";

export interface TrialRun extends CheckRun {
  /** The tracked files that this check changed first. */
  changedFiles: string[];
  /** The files that this check added and that git does not ignore. */
  addedFiles: string[];
  /** Whether it passes only with files that setup or a previous check wrote, which no patch would contain. */
  needsUncommittedFiles: boolean;
}

export interface TaskTrialResult {
  /** One for each check. */
  runs: TrialRun[];
  /** The setup commands that ran. After a failure, no check runs. */
  setup: CheckResult[];
  /** The hosts that the proxy allowed. */
  allowedHosts: string[];
  refusedHosts: string[];
}

/** With no allowed host there is no proxy to record refused hosts. No name under .invalid resolves. */
const PLACEHOLDER_HOST = "none.invalid";

/** Throws a `TaskTermination` if the commands cannot finish, as when the sandbox cannot start. */
export async function runTaskTrial(inputTask: Task, options: StandaloneOptions): Promise<TaskTrialResult> {
  const task = {
    ...inputTask,
    setup: { ...inputTask.setup, network: [...inputTask.setup.network, PLACEHOLDER_HOST] },
    // A round lists the changes before each check, so one more check reveals those of the last.
    checks: inputTask.checks.length > 0 ? [...inputTask.checks, "true"] : [],
  };
  const result: TaskTrialResult = { setup: [], runs: [], allowedHosts: [], refusedHosts: [] };
  const emit: EmitEvent = (event) => {
    if (event.type === "setup.completed") result.setup = event.commands;
    if (event.type !== "network.decision") return;
    const hosts = event.allowed ? result.allowedHosts : result.refusedHosts;
    if (!hosts.includes(event.host)) hosts.push(event.host);
  };

  try {
    const standaloneOptions = { ...options, checkout: task.repo, emit };
    const runs = await runInStandaloneSession(task, standaloneOptions, runTrialChecks);
    return { ...result, runs };
  } catch (error) {
    if (error instanceof TaskTermination && error.reason === "setup_failed") return result;
    throw error;
  }
}

async function runTrialChecks({ context, workspaceConfig, setup }: CheckSession): Promise<TrialRun[]> {
  if (context.task.checks.length === 0) return [];
  const options = { workspaceConfig, setup, changes: undefined, isTrial: true };
  const { runs, changedBySetup, changedByChecks } = await runCheckRound(context, options);
  const checkRuns = runs.slice(0, -1);
  const hasUncommittedFiles = changedBySetup.length > 0 || !!changedByChecks.at(-2)?.added.length;
  const reverted = hasUncommittedFiles ? await runCheckRound(context, { ...options, reverts: "all" }) : undefined;
  return checkRuns.map((run, index) => {
    const listNewChanges = (kind: "tracked" | "added") =>
      [...new Set(changedByChecks[index + 1]?.[kind]).difference(new Set(changedByChecks[index]?.[kind]))].map(
        fromGitPath,
      );
    return {
      ...run,
      changedFiles: listNewChanges("tracked"),
      addedFiles: listNewChanges("added"),
      needsUncommittedFiles: hasPassed(run.check) && !hasPassed(reverted?.runs[index]?.check ?? run.check),
    };
  });
}
