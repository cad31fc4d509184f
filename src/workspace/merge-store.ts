// A temporary object store for merging patches into the files of a checkout. The checkout is only read.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import type { Git, GitOptions } from "../git/client.ts";
import { findRepositoryAtRoot, locateRepository } from "../git/location.ts";
import { computeMergeUpdates, MergeConflict } from "../git/merge-patch.ts";
import { addPreimageSources } from "../git/preimage-cache.ts";
import { addIndexEntries, openTemporaryIndex, readBlobs, resolveBlobIds, type TreeEntries } from "../git/trees.ts";
import { tryLstat } from "../lib/fs.ts";
import { fromGitPath, type GitPath, joinNul, splitNul, toHostPath } from "../lib/git-paths.ts";
import { listParentDirectories } from "../lib/paths.ts";
import { parseFileChanges } from "../patch/file-changes.ts";
import type { PatchPart } from "../patch/parse.ts";
import { createReadOnlyGit } from "./snapshot/repository.ts";

export interface MergeStore extends AsyncDisposable {
  /** Has the checkout's settings and filters, with a temporary index and object directory. */
  git: Git;
  /** The current content of the paths that the patches touch, and of any file that collides with one. */
  tree: string;
}

interface MergeStoreOptions extends GitOptions {
  /** Receives new objects, and outlives the store. Default: a temporary directory. */
  objectDirectory?: string;
}

/** `root` is the top-level directory of a repository, or a directory outside any. */
export async function openMergeStore(
  root: string,
  patches: readonly (readonly PatchPart[])[],
  { env, signal, objectDirectory }: MergeStoreOptions,
): Promise<MergeStore> {
  await using resources = new AsyncDisposableStack();
  const temporary = resources.use(fs.mkdtempDisposableSync(path.join(os.tmpdir(), "runner-merge-"))).path;
  // Outside a repository, this directory is also the git directory.
  for (const name of ["objects", "refs"]) fs.mkdirSync(path.join(temporary, name));
  fs.writeFileSync(path.join(temporary, "HEAD"), "ref: refs/heads/main\n");
  const repository = locateRepository(root);
  const paths = new Set(patches.flat().flatMap((part) => part.paths));
  const submodules = [...new Set([...paths].flatMap(listParentDirectories))].map((directory) =>
    findRepositoryAtRoot(path.join(root, fromGitPath(directory))),
  );
  const alternates = [repository, ...submodules].flatMap((found) => (found ? `${found.commonDir}/objects` : []));
  const checkoutGit = await createReadOnlyGit(
    repository ?? { root, gitDir: temporary, commonDir: temporary },
    env,
    signal,
  );
  const git = addPreimageSources(checkoutGit, env, alternates).with({
    // A patch has the modes on disk, whatever `core.fileMode` is.
    settings: ["core.sparseCheckout=false", "core.fileMode=true"],
    variables: {
      GIT_INDEX_FILE: `${temporary}/index`,
      GIT_OBJECT_DIRECTORY: objectDirectory ?? `${temporary}/objects`,
    },
  });
  const tree = await snapshotFiles(git, listFilesOnDisk(root, paths), patches);
  const owned = resources.move();
  return { git, tree, [Symbol.asyncDispose]: () => owned.disposeAsync() };
}

/**
 * `computeMergeUpdates` for `entries` that earlier patches have changed. For a file with a clean filter, such as LFS, a
 * patch's postimage is the unfiltered content, but the next patch's preimage is the filter's output for that content.
 */
export async function mergeIntoEntries({ git }: MergeStore, entries: TreeEntries, parts: readonly PatchPart[]) {
  const updates = await computeMergeUpdates(git, entries, parts);
  if (!(updates instanceof MergeConflict)) return updates;
  const conflictPaths = updates.conflicts.map((conflict) => conflict.path);
  const attributes = await git.runBinary(["check-attr", "-z", "--stdin", "filter"], joinNul(conflictPaths));
  const fields = splitNul(attributes);
  const filteredPaths = new Set(conflictPaths.filter((_file, index) => fields[index * 3 + 2] !== "unspecified"));

  const preimages: TreeEntries = new Map();
  for (const { before } of parseFileChanges(parts)) {
    const entry = before && filteredPaths.has(before.path) && entries.get(before.path);
    if (!entry || !before.id) continue;
    const [content] = (await readBlobs(git, [entry.objectId])).values();
    const id = await git.run(["hash-object", "-w", "--stdin", `--path=${fromGitPath(before.path)}`], content ?? "");
    if (id.startsWith(before.id)) preimages.set(before.path, { ...entry, objectId: id });
  }
  return preimages.size === 0 ? updates : computeMergeUpdates(git, new Map([...entries, ...preimages]), parts);
}

/** Lists those of `paths` that are files or symlinks, and for each other path one file that collides with it. */
function listFilesOnDisk(root: string, paths: Set<GitPath>): Set<GitPath> {
  const isDirectory = (file: GitPath) => tryLstat(toHostPath(root, file))?.isDirectory();
  function findUnlistedFile(directory: GitPath): GitPath | undefined {
    for (const name of fs.readdirSync(toHostPath(root, directory), "latin1").filter((entry) => entry !== ".git")) {
      const child = `${directory}/${name}`;
      const found = isDirectory(child) ? findUnlistedFile(child) : paths.has(child) ? undefined : child;
      if (found) return found;
    }
    return undefined;
  }
  const files = new Set<GitPath>();
  for (const file of paths) {
    const outermost = [...listParentDirectories(file), file].find((prefix) => !isDirectory(prefix));
    const found = outermost ?? findUnlistedFile(file);
    if (found && tryLstat(toHostPath(root, found))) files.add(found);
  }
  return files;
}

async function snapshotFiles(git: Git, files: Set<GitPath>, patches: readonly (readonly PatchPart[])[]) {
  // Git does not normalize the line endings of a file whose index entry has CRLF. So the index starts with the
  // preimages, as it did when the patches were made.
  const preimages = patches
    .flatMap(parseFileChanges)
    .flatMap(({ before }) => (before?.id && files.has(before.path) ? [{ path: before.path, id: before.id }] : []));
  const fullIds = await resolveBlobIds(git, [...new Set(preimages.map(({ id }) => id))]);
  const initialEntries: TreeEntries = new Map();
  for (const { path: file, id } of preimages.toReversed()) {
    const objectId = fullIds.get(id);
    if (objectId) initialEntries.set(file, { mode: "100644", objectId });
  }

  using index = openTemporaryIndex(git);
  await addIndexEntries(index.git, initialEntries);
  await index.git.runBinary(["update-index", "--add", "--remove", "-z", "--stdin"], joinNul([...files]));
  return await index.git.run(["write-tree"]);
}
