// Rebases a saved patch onto a workspace's files by three-way merge, and saves the preimages that a later merge requires.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { APPLY_ARGS } from "../../git/apply.ts";
import type { Git } from "../../git/client.ts";
import { MergeConflict, mergePatch } from "../../git/merge-patch.ts";
import { storePreimages } from "../../git/preimage-cache.ts";
import { diffTrees, readBlobs, writeTree } from "../../git/trees.ts";
import { fromGitPath, type GitPath, joinNul } from "../../lib/git-paths.ts";
import { listParentDirectories } from "../../lib/paths.ts";
import { listPreimageIds } from "../../patch/file-changes.ts";
import { MAX_PATCH_BYTES } from "../../patch/limits.ts";
import { type PatchPart, parseGitPatch } from "../../patch/parse.ts";
import { findEntry, listFilesUnder } from "../snapshot/listing.ts";
import type { Workspace } from "../workspace.ts";
import { createIndex, getStartingEntries } from "./patch.ts";
import { createPrivateGit } from "./private-git.ts";
import PACK_BLOBS from "./scripts/pack-blobs.sh";
import PACK_FILES from "./scripts/pack-files.sh";
import { openStartingObjects } from "./starting-files.ts";

const listPaths = (parts: readonly PatchPart[]) => [...new Set(parts.flatMap(({ paths }) => paths))];

/** Git on the host that reads the starting tree's objects, and writes to a temporary directory. */
async function openMergeGit(workspace: Workspace) {
  const git = await openStartingObjects(workspace);
  const objects = fs.mkdtempDisposableSync(path.join(os.tmpdir(), "runner-merge-"));
  return { git: git.with({ variables: { GIT_OBJECT_DIRECTORY: objects.path } }), [Symbol.dispose]: objects.remove };
}

async function rebaseOntoTree(git: Git, tree: string, parts: readonly PatchPart[]): Promise<Buffer | MergeConflict> {
  const merged = await mergePatch(git, tree, parts);
  return merged instanceof MergeConflict ? merged : diffTrees(git, tree, merged.tree);
}

/** Returns `patch` as a patch on the starting tree. It is empty if that tree already contains the change. */
export async function rebaseOntoStartingTree(workspace: Workspace, patch: Buffer): Promise<Buffer | MergeConflict> {
  const parts = parseGitPatch(patch);
  const { files } = workspace.config.checkout;
  const listCollidingPaths = (file: GitPath) => [file, ...listParentDirectories(file), ...listFilesUnder(files, file)];
  const entries = await getStartingEntries(workspace, [...new Set(listPaths(parts).flatMap(listCollidingPaths))]);
  using store = await openMergeGit(workspace);
  return await rebaseOntoTree(store.git, await writeTree(store.git, entries), parts);
}

/**
 * Returns `patch` as a patch on the workspace's current files. It is empty if they already contain the change.
 * `repository` is the directory of the repository in the workspace that may have the preimages.
 */
export async function rebaseOntoWorkspace(workspace: Workspace, patch: Buffer, repository: GitPath) {
  const parts = parseGitPatch(patch);
  const paths = listPaths(parts);
  const sandboxGit = await createPrivateGit(workspace);
  await createIndex(sandboxGit, await getStartingEntries(workspace, paths), false);
  const output = await sandboxGit(PACK_FILES, { input: joinNul(paths), maxBytes: MAX_PATCH_BYTES });
  const tree = /^[0-9a-f]+/.exec(output.toString("latin1", 0, 64))?.[0] ?? "";
  const preimages = await workspace.runScript(PACK_BLOBS, {
    args: [fromGitPath(repository)],
    input: Buffer.from([...listPreimageIds(parts), ""].join("\n")),
    maxBytes: MAX_PATCH_BYTES,
  });
  using store = await openMergeGit(workspace);
  for (const pack of [output.subarray(tree.length + 1), preimages])
    if (pack.length > 0) await store.git.run(["unpack-objects", "-q"], pack);
  return await rebaseOntoTree(store.git, tree, parts);
}

/** Writes the result of `rebaseOntoWorkspace` to the workspace. It rejects if another file is in the way. */
export async function applyRebasedPatch(workspace: Workspace, patch: Buffer): Promise<void> {
  await (await createPrivateGit(workspace))(`exec git ${APPLY_ARGS.join(" ")}`, { input: patch });
}

/** Saves the starting versions of the patched files that the repository's commits may lack, unless they have a secret. */
export async function savePreimages(workspace: Workspace, parts: readonly PatchPart[]): Promise<void> {
  const { checkout, task, env, secrets } = workspace.config;
  // A task with `needs` starts from commits that are deleted with its checkout.
  const isTransient = (file: GitPath) =>
    task.needs.length > 0 ||
    checkout.uncommittedStats.has(file) ||
    findEntry(checkout.files, file)?.kind === "deferred";
  const entries = await getStartingEntries(workspace, listPaths(parts).filter(isTransient));
  if (entries.size === 0) return;
  const git = await openStartingObjects(workspace);
  const blobs = await readBlobs(
    git,
    [...entries.values()].map(({ objectId }) => objectId),
  );
  const ids = [...blobs].flatMap(([id, content]) => (secrets.isFoundIn(content) ? [] : id));
  await storePreimages(git, env, ids);
}
