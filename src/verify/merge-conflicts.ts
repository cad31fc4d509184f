import type { CheckSession } from "../checks/session.ts";
import { Git } from "../git/client.ts";
import { findConflictMarkers } from "../git/merge.ts";
import { MergeConflict, mergePatch } from "../git/merge-patch.ts";
import { addPreimageSources } from "../git/preimage-cache.ts";
import { initRepository } from "../git/remote.ts";
import { createTemporaryDirectory } from "../lib/temporary-directory.ts";
import { parseGitPatch } from "../patch/parse.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import type { BaseMerge } from "../task/context.ts";
import { TaskTermination } from "../transcript/termination.ts";

/** Resolves to a termination if `patch` leaves conflict markers in the automatic merge. It runs git on the host. */
export async function findUnresolvedConflicts(
  { context, workspaceConfig }: CheckSession,
  { head, base, conflicts }: BaseMerge,
  patch: Buffer,
) {
  const checkout = new Git(workspaceConfig.checkout.root, context);
  await using cleanup = new AsyncDisposableStack();
  const git = addPreimageSources(new Git(createTemporaryDirectory("merge", cleanup), context), context.env);
  await initRepository(git, checkout);
  const startingTree = await checkout.run(["rev-parse", "HEAD^{tree}"]);
  const merged = await mergePatch(git, startingTree, parseGitPatch(patch));
  if (merged instanceof MergeConflict) throw merged;
  const markers = await findConflictMarkers(git, merged.tree, [head, base], conflicts);
  return markers.length > 0
    ? new TaskTermination("merge_conflict", `Conflict markers are left at ${formatQuotedList(markers)}.`)
    : undefined;
}

/**
 * Reports the conflicts with no markers that the patch does not change, such as a binary file or one that a side
 * deleted. Keeping git's choice may be correct, so the caller reports them only once.
 */
export function findUntouchedConflicts({ conflicts }: BaseMerge, changedPaths: string[]): TaskTermination | undefined {
  const untouched = conflicts.filter((file) => !changedPaths.includes(file));
  const hint =
    "These conflicts have no markers, and still hold one side alone. Settle them, or say why that side is right";
  return untouched.length > 0
    ? new TaskTermination("merge_conflict", `${hint}: ${formatQuotedList(untouched)}.`)
    : undefined;
}
