// Merges commits without a working tree, so that the publishing job can repeat a merge and get the same tree.

import { ignoreError } from "../lib/errors.ts";
import type { Git } from "./client.ts";

export interface AutomaticMerge {
  /** With conflict markers, where git could not merge. */
  tree: string;
  conflicts: string[];
  /** Git's `CONFLICT` messages. */
  messages: string;
}

/** The user's settings must not change the result. */
const SETTINGS = ["merge.conflictStyle=merge", "merge.renames=true", "merge.renormalize=false"];

/** Merges two commit ids. Requires git 2.38, and their history down to the merge base. */
export async function mergeTrees(git: Git, ours: string, theirs: string): Promise<AutomaticMerge> {
  const args = ["merge-tree", "--write-tree", "--name-only", "-z", ours, theirs];
  const [files = "", messageSection = ""] = (await git.with({ settings: SETTINGS }).runWithExitCodes([1], args)).split(
    /\0\0(.*)/s,
  );
  const [tree = "", ...conflicts] = files.split("\0").filter(Boolean);
  if (!tree) throw new Error(`Git could not merge ${theirs} into ${ours}.`);
  const messages = messageSection.split("\0").filter((field) => /^CONFLICT.*\n$/s.test(field));
  return { tree, conflicts, messages: messages.join("").trim() };
}

/** Finds the conflict markers in the `conflicts` files of `tree` that no parent has, as `path:line`. */
export async function findConflictMarkers(git: Git, tree: string, parents: string[], conflicts: string[]) {
  if (conflicts.length === 0) return [];
  const unquotedGit = git.with({ settings: ["core.quotePath=false"] });
  const findAddedMarkers = async (parent: string) => {
    const report = await unquotedGit.runWithExitCodes(
      [2],
      ["diff", "--check", "--text", parent, tree, "--", ...conflicts],
    );
    return new Set(report.match(/^[^\n]+:\d+(?=: leftover conflict marker$)/gm));
  };
  const [first = [], ...others] = await Promise.all(parents.map(findAddedMarkers));
  return [...first].filter((line) => others.every((other) => other.has(line)));
}

/** Returns the merged tree, or undefined if the commits conflict or git cannot merge them. */
export async function tryCleanMerge(git: Git, ours: string, theirs: string): Promise<string | undefined> {
  const merge = await mergeTrees(git, ours, theirs).catch(ignoreError);
  return merge?.conflicts.length === 0 ? merge.tree : undefined;
}
