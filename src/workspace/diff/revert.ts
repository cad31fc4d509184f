import type { Workspace } from "../workspace.ts";
import { applyToWorkspace } from "./patch.ts";
import { createPrivateGit } from "./private-git.ts";
import UNDO from "./scripts/undo.sh";

/** Resets the files of `patch` to their starting versions, regardless of their current content. */
export async function revertPatchInWorkspace(workspace: Workspace, patch: Buffer): Promise<void> {
  // This leaves the patched files in the private index.
  await applyToWorkspace(workspace, patch);
  await (await createPrivateGit(workspace))(UNDO, { input: patch });
}
