import { Git } from "../git/client.ts";
import { diffTrees } from "../git/trees.ts";
import { runWithCpuSlot } from "../lib/cpu-queue.ts";
import { tryLstat } from "../lib/fs.ts";
import { collectAncestorDirectories, type GitPath, toHostPath } from "../lib/git-paths.ts";
import { findSecretsInVariable } from "../lib/secrets.ts";
import type { PatchedFile } from "../patch/parse.ts";
import { copyUpAllDirectories } from "../sandbox/copy-up.ts";
import { createGlobMatcher, getTouchedPaths } from "../task/change-rules.ts";
import { isUnconfined, type Task } from "../task/task.ts";
import type { CheckResult } from "../transcript/events.ts";
import { TaskTermination, type TerminationReason } from "../transcript/termination.ts";
import type { WorkspaceConfig } from "../workspace/config.ts";
import { type ChangedPaths, findChangedPaths } from "../workspace/diff/changed-paths.ts";
import type { WorkspaceChanges } from "../workspace/diff/changes.ts";
import { applyToWorkspace } from "../workspace/diff/patch.ts";
import { revertPatchInWorkspace } from "../workspace/diff/revert.ts";
import { getSetupPermissions } from "../workspace/permissions.ts";
import { listRemovedDirectories } from "../workspace/stale-state.ts";
import type { Workspace } from "../workspace/workspace.ts";
import type { CheckContext } from "./context.ts";
import { DOCKER_HINT, needsDockerDaemon } from "./docker.ts";
import { NETWORK_ERROR } from "./network-errors.ts";
import { removeSavedSecrets } from "./remove-secrets.ts";
import { describeExit, hasPassed, isRenameFailure, runCommand } from "./run-command.ts";

/** What setup changed in the checkout, which is not the agent's work. */
export interface SetupResult extends ChangedPaths {
  /**
   * Whether setup is known to produce the same result with `patch`. An undefined `patch` implies `isBeforeAgent`,
   * which means that no agent has run yet.
   */
  isValidFor(patch: readonly PatchedFile[] | undefined, isBeforeAgent?: boolean): boolean;
}

/** Runs setup in `workspace`, and seals the result as the setup layer. Undefined if the task has no setup. */
export async function runSetup(
  context: CheckContext,
  workspace: Workspace,
  patch?: TemporaryPatch,
): Promise<SetupResult | undefined> {
  return context.task.setup.run.length > 0
    ? runWithCpuSlot(context, () => executeSetup(context, workspace, patch))
    : undefined;
}

/** A patch that is applied only while setup runs. If setup fails with it, the checks report that failure. */
type TemporaryPatch = Pick<WorkspaceChanges, "patch" | "parts">;

async function executeSetup(
  context: CheckContext,
  workspace: Workspace,
  patch: TemporaryPatch | undefined,
): Promise<SetupResult> {
  const { setup, checks, sandbox } = context.task;
  await workspace.setPermissions(getSetupPermissions(context.task, setup.env));
  const failed = await runSetupWithPatch(context, workspace, patch?.patch);
  if (failed && !patch) {
    const { conflictedHead } = workspace.config;
    const failure = conflictedHead ? await rerunSetupOnCommit(context, workspace, conflictedHead) : failed;
    if (failure) throw createCommandTermination("setup_failed", "Setup", failure, context.task);
  }

  // Setup's build output may contain the path of its workspace.
  const isReusable =
    !failed &&
    !workspace.config.pathPerWorkspace &&
    !(checks.length > 0 && (await workspace.hasObservedCheckoutChange()));
  const { present, removed } = await findChangedPaths(workspace);
  await removeSavedSecrets(context, workspace, present);
  await workspace.sealAsSetup();

  // Only `setup.inputs` can exclude a file: a command can test a file's existence or size and leave no trace.
  const isInput = setup.inputs ? await createGlobMatcher(setup.inputs) : () => true;
  const outputs = new Set([...present, ...removed]).difference(new Set(patch?.parts.flatMap(({ paths }) => paths)));
  function isValidFor(parts: readonly PatchedFile[] | undefined): boolean {
    if (!isReusable || !parts) return isReusable;
    // Setup may reset a service's state.
    if (sandbox.services.length > 0 || parts.some(({ file }) => getTouchedPaths(file).some(isInput))) return false;
    return !overlapsOutputs(workspace.config, parts, outputs);
  }
  return { present, removed, isValidFor };
}

/** Resolves to the command that failed, if any. */
async function runSetupWithPatch(context: CheckContext, workspace: Workspace, patch: Buffer | undefined) {
  const applyPatch = () => patch && applyToWorkspace(workspace, patch);
  await applyPatch();
  let commands = await runSetupCommands(context, workspace);
  if (commands.some(isRenameFailure)) {
    await workspace.reset();
    await applyPatch();
    await copyUpAllDirectories(workspace);
    commands = await runSetupCommands(context, workspace);
  }
  if (patch?.length) await revertPatchInWorkspace(workspace, patch);
  return commands.find((command) => !hasPassed(command));
}

/**
 * Conflict markers can break a manifest, so the agent gets the dependencies of `commit`, which has none. The checks
 * repeat setup on the resolved merge. Resolves to the command that failed, if any.
 */
async function rerunSetupOnCommit(context: CheckContext, workspace: Workspace, commit: string) {
  const patch = await diffTrees(new Git(workspace.config.checkout.root, context), "HEAD", commit);
  await workspace.reset();
  return runSetupWithPatch(context, workspace, patch);
}

/** Whether `patch` changes a file in `outputs`, or removes or replaces a directory that setup wrote to. */
function overlapsOutputs(
  workspaceConfig: WorkspaceConfig,
  patch: readonly PatchedFile[],
  outputs: Set<GitPath>,
): boolean {
  const paths = patch.flatMap((part) => part.paths);
  if ([...paths, ...collectAncestorDirectories(paths)].some((file) => outputs.has(file))) return true;
  // The layer also has the directories that setup left empty. If it is a copy, it has every directory.
  const isInSetupLayer = (name: GitPath) =>
    tryLstat(toHostPath(`${workspaceConfig.setupLayer}/root`, name))?.isDirectory();
  return [...paths, ...listRemovedDirectories(workspaceConfig.checkout, patch)].some(isInSetupLayer);
}

/** Only a trial sets `independentCommands`: for each command, those that still run if it fails. */
export type TrialSetup = Task["setup"] & { independentCommands?: Record<string, string[]> };

export async function runSetupCommands(context: CheckContext, workspace: Workspace): Promise<CheckResult[]> {
  const { run, independentCommands }: TrialSetup = context.task.setup;
  const commands = await runUntilFailure(context, workspace, run, independentCommands);
  context.emit({ type: "setup.completed", commands });
  return commands;
}

/** Runs the commands in order, up to the first that fails. Its `independentCommands` still run. */
export async function runUntilFailure(
  context: CheckContext,
  workspace: Workspace,
  commands: string[],
  independentCommands: Record<string, string[]> = {},
): Promise<CheckResult[]> {
  const results: CheckResult[] = [];
  for (const command of commands)
    if (results.every((result) => hasPassed(result) || independentCommands[result.command]?.includes(command)))
      results.push(await runCommand(context, workspace, command));
  return results;
}

/** Creates the termination for a failed command that ran with setup's network access. `subject` starts the message. */
export function createCommandTermination(
  reason: TerminationReason,
  subject: string,
  failed: CheckResult,
  task: Task,
): TaskTermination {
  const outputTail = failed.output.trim().split("\n").slice(-10).join("\n");
  const summary = `${subject} failed: \`${failed.command}\` ${describeExit(failed)}.`;
  const hint = findNetworkHint(failed, task) ?? (!isUnconfined(task) && needsDockerDaemon(failed) && DOCKER_HINT);
  return new TaskTermination(reason, `${summary}${hint ? ` ${hint}` : ""}\n${outputTail}`);
}

function findNetworkHint({ refused_hosts, output }: CheckResult, task: Task): string | undefined {
  if (refused_hosts) return `The sandbox refused ${refused_hosts.join(", ")}. Hosts that it needs go in setup.network.`;
  const { mode, network } = getSetupPermissions(task, []);
  const isOffline = !network && mode !== "danger-full-access";
  return isOffline && NETWORK_ERROR.test(output)
    ? "It has no network. Hosts that it needs go in setup.network."
    : undefined;
}

/** Lists the environment variables in `setup.env` that contain a secret. */
export const listSecretVariables = ({ task, env }: CheckContext): string[] =>
  task.setup.env.filter((name) => findSecretsInVariable(name, env[name]).length > 0);
