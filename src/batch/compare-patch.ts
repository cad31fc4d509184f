import type { GitOptions } from "../git/client.ts";
import { findRepositoryRoot } from "../git/location.ts";
import { computeMergeUpdates, MergeConflict } from "../git/merge-patch.ts";
import { openPatchCombiner, readPatchParts } from "./apply/combine-patches.ts";

/** Merges the patch in `patchFile` into the current files of `checkout`, without writing to it. */
export async function comparePatchWithCheckout(
  checkout: string,
  patchFile: string,
  options: GitOptions,
): Promise<"contained" | "mergeable" | "conflicting"> {
  const parts = readPatchParts(patchFile);
  await using combiner = await openPatchCombiner(findRepositoryRoot(checkout) ?? checkout, [parts], options);
  const updates = await computeMergeUpdates(combiner.store.git, combiner.baseEntries, parts);
  if (updates instanceof MergeConflict) return "conflicting";
  return updates.size === 0 ? "contained" : "mergeable";
}
