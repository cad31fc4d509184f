// Ends a task whose check needs a Docker daemon. The baseline is the evidence. The repository's text decides only
// whether the first model request waits for it.

import fs from "node:fs";
import { confirmDockerFailure } from "../checks/confirm-docker.ts";
import type { CheckContext } from "../checks/context.ts";
import { DOCKER_HINT } from "../checks/docker.ts";
import type { CheckRun } from "../checks/run-command.ts";
import type { CheckSession } from "../checks/session.ts";
import { raceWithSignal } from "../lib/abort.ts";
import { ignoreError, runIgnoringErrors } from "../lib/errors.ts";
import { tryLstat } from "../lib/fs.ts";
import { type GitPath, toHostPath } from "../lib/git-paths.ts";
import { isSourceFile } from "../lib/languages.ts";
import { getOrCreate } from "../lib/maps.ts";
import { isUnconfined, type Task } from "../task/task.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { resolveCheckCommands } from "../verify/proof/check-commands.ts";
import { classifyPath, isManifest } from "../verify/proof/file-roles.ts";
import type { CheckoutSnapshot } from "../workspace/snapshot/checkout.ts";
import { findEntry, listFilesUnder } from "../workspace/snapshot/listing.ts";
import { createOutcome, endTask, type StageResult, type TaskOutcome } from "./outcome.ts";

const DOCKER_COMMAND = /\bdocker(-compose)?["']?(\s|$)|\$[({]DOCKER/;
const DOCKER_LIBRARY = /testcontainers|dockertest|dockerode|docker-java|pytest-docker|docker\.from_env/i;
/** Matches a string literal that starts with the client's name. */
const DOCKER_SUBPROCESS = /["'`]docker(-compose)?["'` ]/;
const MAX_FILE_BYTES = 256 * 1024;
const MAX_SCANNED_FILES = 500;

/** Shared by the tasks that start from one snapshot. */
const scanResults = new WeakMap<CheckoutSnapshot, boolean>();

interface DockerStageOptions {
  backgroundSignal: AbortSignal;
  /** Aborts the task. */
  terminate(termination: TaskTermination): void;
}

/** `pendingTermination` resolves to the task's termination if the unfinished baseline turns out to need Docker. */
export async function requireChecksWithoutDocker(
  session: CheckSession,
  { backgroundSignal, terminate }: DockerStageOptions,
): Promise<StageResult<{ pendingTermination?: Promise<TaskTermination | undefined> }>> {
  const { context, workspaceConfig } = session;
  const { task, signal } = context;
  if (task.checks.length === 0 || mayRemoveDockerUse(task)) return { kind: "continue" };
  const baseline = session.getBaseline();
  if (baseline?.firstRound || (await mayUseDocker(task, workspaceConfig.checkout))) {
    const { runs } = await (baseline ? baseline.waitForFirstRound(signal) : session.runChecks());
    const termination = await findDockerTermination(session, runs, " No model was called.");
    if (!termination) return { kind: "continue" };
    // With `run_if`, the result already has the baseline's checks.
    if (task.runIf === "always")
      context.emit({ type: "checks.completed", round: 0, checks: runs.map(({ check }) => check), problems: [] });
    return endTask(createOutcome(termination));
  }
  if (!baseline) return { kind: "continue" };
  const pendingTermination = raceWithSignal(baseline.firstCompletion, backgroundSignal).then(async ({ runs }) => {
    const termination = await findDockerTermination(session, runs, "", { ...context, signal: backgroundSignal });
    if (termination) terminate(termination);
    return termination;
  });
  // The verdict reports an error of the baseline.
  return { kind: "continue", pendingTermination: pendingTermination.catch(ignoreError) };
}

/** Replaces the termination of a failed `outcome` if `findTermination` resolves to one. */
export async function attributeFailure(
  outcome: TaskOutcome,
  findTermination: () => Promise<TaskTermination | undefined> | undefined,
): Promise<TaskOutcome> {
  const isUnexplained = ["checks_failed", "check_not_runnable", "gave_up"].includes(outcome.termination.reason);
  const termination = isUnexplained ? await findTermination() : undefined;
  return termination ? { ...outcome, termination } : outcome;
}

/** `runs` are the results of the checks on the starting tree. `detail` follows the first sentence of the message. */
export async function findDockerTermination(
  session: CheckSession,
  runs: CheckRun[],
  detail = "",
  context: CheckContext = session.context,
): Promise<TaskTermination | undefined> {
  // Without a sandbox, the host's daemon is available.
  if (isUnconfined(context.task)) return undefined;
  const options = { workspaceConfig: session.workspaceConfig, setup: session.setup, changes: undefined };
  for (const [index, { check }] of runs.entries()) {
    if (await confirmDockerFailure(context, options, runs, index))
      return new TaskTermination("check_not_runnable", `\`${check.command}\` needs Docker.${detail} ${DOCKER_HINT}`);
  }
  return undefined;
}

/** Whether the task may be to make the tests independent of Docker. */
const mayRemoveDockerUse = ({ changes, turns }: Task) =>
  changes.tests && turns.some(({ prompt }) => /docker|container/i.test(prompt));

/** A false positive costs the wait for the baseline, and a false negative the model requests until it ends. */
async function mayUseDocker(task: Task, checkout: CheckoutSnapshot): Promise<boolean> {
  if (isUnconfined(task)) return false;
  const { checks, programs } = await resolveCheckCommands(task, [], async (files) => readFiles(checkout, files));
  const scripts = [...checks.map(({ text }) => text), ...readFiles(checkout, [...programs]).values()];
  if (scripts.some((text) => DOCKER_COMMAND.test(text.replace(/^\s*(#|\/\/).*/gm, "")))) return true;
  return (
    checks.some(({ onlyLints }) => !onlyLints) && getOrCreate(scanResults, checkout, () => hasDockerTests(checkout))
  );
}

/** Scans the manifests and then the tests. */
function hasDockerTests(checkout: CheckoutSnapshot): boolean {
  const files = listFilesUnder(checkout.files, "");
  const containsMatch = (isCandidate: (file: GitPath) => boolean, patterns: RegExp[]) =>
    readFiles(checkout, files.values().filter(isCandidate).take(MAX_SCANNED_FILES).toArray())
      .values()
      .some((text) => patterns.some((pattern) => pattern.test(text)));
  const isTestSource = (file: GitPath) =>
    /test|spec/i.test(file) && isSourceFile(file) && classifyPath(file) !== "code";
  return (
    containsMatch((file) => isManifest(file) && !/lock|\.sum$/.test(file), [DOCKER_LIBRARY]) ||
    containsMatch(isTestSource, [DOCKER_LIBRARY, DOCKER_SUBPROCESS])
  );
}

/** Reads the starting tree's small regular files from the checkout, which is faster than from git. */
function readFiles({ root, files: listing }: CheckoutSnapshot, files: GitPath[]): Map<GitPath, string> {
  const texts = new Map<GitPath, string>();
  for (const file of files) {
    const stats = findEntry(listing, file) && tryLstat(toHostPath(root, file));
    if (!stats?.isFile() || stats.size > MAX_FILE_BYTES) continue;
    runIgnoringErrors(() => texts.set(file, fs.readFileSync(toHostPath(root, file), "latin1")));
  }
  return texts;
}
