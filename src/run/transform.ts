// A task's `transform`: commands whose changes become the first part of the patch.

import fs from "node:fs";
import type { CheckContext } from "../checks/context.ts";
import { hasPassed, isRenameFailure } from "../checks/run-command.ts";
import { createCommandTermination, runUntilFailure } from "../checks/setup.ts";
import { MergeConflict } from "../git/merge-patch.ts";
import { runWithCpuSlot } from "../lib/cpu-queue.ts";
import { tryStat, writeFileAtomically } from "../lib/fs.ts";
import { parseGitPatch } from "../patch/parse.ts";
import { copyUpAllDirectories } from "../sandbox/copy-up.ts";
import type { CheckResult } from "../transcript/events.ts";
import { getTaskFiles } from "../transcript/files.ts";
import { findPatchError, NO_CHANGES, readChanges, type WorkspaceChanges } from "../workspace/diff/changes.ts";
import { rebaseOntoStartingTree } from "../workspace/diff/rebase.ts";
import { getFilePermissions, getSetupPermissions } from "../workspace/permissions.ts";
import type { Workspace } from "../workspace/workspace.ts";
import { collectArtifacts } from "./finish.ts";
import type { NeedsStack } from "./job.ts";
import { createOutcome, endTask, type StageResult } from "./outcome.ts";
import { openWorkspaceAfterSetup, runWithSetupSecrets, type WorkspaceAfterSetup } from "./setup.ts";
import type { TaskThread } from "./thread.ts";

/** The transform is repeated after an overlay error, and if it may have read a user's edit to the checkout. */
const MAX_RUN_COUNT = 5;

/** Runs the transform or, with `continuesWork`, reads its saved patch. `transformPatch` is never empty. */
export async function loadTransformPatch(
  context: CheckContext,
  thread: TaskThread,
  initial: WorkspaceAfterSetup,
  { stack, continuesWork }: { stack: NeedsStack | undefined; continuesWork: boolean },
): Promise<StageResult<{ transformPatch?: WorkspaceChanges }>> {
  if (context.task.transform.length === 0) return { kind: "continue" };
  const changes = continuesWork
    ? await readSavedTransform(thread, initial.workspace)
    : await runTransform(context, thread, initial, stack);
  if (!changes) return { kind: "continue" };
  const patchError = findPatchError(changes);
  if (patchError) return endTask({ ...createOutcome(patchError), changes, patch_from: "transform" });
  if (!continuesWork) writeFileAtomically(getTaskFiles(thread.directory).transformPatch, changes.patch);
  return { kind: "continue", transformPatch: changes.parts.length > 0 ? changes : undefined };
}

/** Uses a temporary workspace, so that only the patch reaches the agent. */
function runTransform(
  context: CheckContext,
  thread: TaskThread,
  initial: WorkspaceAfterSetup,
  stack: NeedsStack | undefined,
) {
  return runWithSetupSecrets(context, stack, null, async (setupContext): Promise<WorkspaceChanges> => {
    const { task, emit } = setupContext;
    emit({ type: "stage.started", stage: "transform" });
    const workspace = openWorkspaceAfterSetup(initial, getSetupPermissions(task, task.setup.env));
    try {
      await runWithCpuSlot(setupContext, () => runTransformCommands(setupContext, workspace));
      // A background process must not write while the patch is read.
      await workspace.stop();
      await workspace.setPermissions(getFilePermissions(context.task));
      return await readChanges(workspace, initial.setup);
    } finally {
      await collectArtifacts(thread, workspace.config.secrets, { workspace });
      context.workspaces.discard(workspace);
    }
  });
}

async function runTransformCommands(context: CheckContext, workspace: Workspace): Promise<void> {
  let commands: CheckResult[] = [];
  let needsCopyUp = false;
  for (let runCount = 0; runCount < MAX_RUN_COUNT; runCount++) {
    if (runCount > 0) await workspace.reset();
    await (needsCopyUp ? copyUpAllDirectories(workspace) : workspace.start());
    const editCount = await workspace.isolateUserEdits([]);
    commands = await runUntilFailure(context, workspace, context.task.transform);
    if (!needsCopyUp && commands.some(isRenameFailure)) needsCopyUp = true;
    else if ((await workspace.isolateUserEdits("all")) === editCount) break;
  }
  context.emit({ type: "transform.completed", commands });
  const failed = commands.find((command) => !hasPassed(command));
  if (failed) throw createCommandTermination("transform_failed", "The transform", failed, context.task);
}

/** Returns the transform's patch from the thread's first run, if it still applies. A rerun could produce another. */
async function readSavedTransform(
  { directory, saved }: TaskThread,
  workspace: Workspace,
): Promise<WorkspaceChanges | undefined> {
  const file = getTaskFiles(directory).transformPatch;
  if (!tryStat(file)?.size || !saved?.patch.length) return undefined;
  const patch = await rebaseOntoStartingTree(workspace, fs.readFileSync(file));
  return patch instanceof MergeConflict ? undefined : { ...NO_CHANGES, patch, parts: parseGitPatch(patch) };
}
