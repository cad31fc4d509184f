// Records the starting tree, so that the patch does not depend on later changes to the checkout.

import fs from "node:fs";
import path from "node:path";
import type { Git } from "../../git/client.ts";
import { findRepositoryAtRoot, type RepositoryLocation } from "../../git/location.ts";
import { parseTreeEntries, type TreeEntries } from "../../git/trees.ts";
import type { Env } from "../../lib/env.ts";
import { isReadable, tryLstat } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, joinNul, toHostPath } from "../../lib/git-paths.ts";
import { type FileListing, iterateEntriesUnder, type ListingEntry, updateEntries } from "./listing.ts";
import { createReadOnlyGit, type RepositoryState, readRepositoryState } from "./repository.ts";

/** Untracked files beyond these limits are not copied until a task changes them, since they may be gigabytes. */
const MAX_EAGER_FILES = 2000;
const MAX_EAGER_BYTES = 32 << 20;

export type FileStats = Pick<fs.Stats, "size" | "mtimeMs"> & { mode?: number };

export interface StartingTree {
  files: FileListing;
  /** For the copied files, which the index does not describe. */
  uncommittedStats: Map<GitPath, FileStats | undefined>;
  ignored: GitPath[];
  /** Whether it contains uncommitted changes. */
  uncommitted: boolean;
  /** The repository, then its submodules and nested repositories. `files` includes the files of all of them. */
  repositories: (RepositoryLocation & { prefix: GitPath } & Pick<
      RepositoryState,
      "head" | "branch" | "settings" | "gitlinks"
    >)[];
}

export const computeStatSignature = (stats: fs.Stats): string =>
  `${stats.ino} ${stats.size} ${stats.mtimeMs} ${stats.ctimeMs}`;

/** Stores `files` of the working tree as git blobs in the object directory `objects`. */
export async function storeFiles(git: Git, files: GitPath[], objects: string): Promise<TreeEntries> {
  if (files.length === 0) return new Map();
  const directory = fs.mkdtempSync(`${objects}-index-`);
  const variables = { GIT_INDEX_FILE: path.join(directory, "index"), GIT_OBJECT_DIRECTORY: objects };
  const storeGit = git.with({ settings: ["core.sparseCheckout=false"], variables });
  await storeGit.runBinary(["update-index", "--add", "--remove", "-z", "--stdin"], joinNul(files));
  return parseTreeEntries(await storeGit.runBinary(["ls-files", "-z", "-s"]));
}

export interface StartingTreeOptions {
  env: Env;
  /** The object directory for the content of uncommitted files. */
  objects: string;
  /** Whether the untracked `file`, relative to the root, is excluded from the starting tree. */
  isExcluded(file: GitPath): boolean;
  signal: AbortSignal;
}

export async function recordStartingTree(
  location: RepositoryLocation,
  options: StartingTreeOptions,
  prefix = "",
): Promise<StartingTree> {
  const git = await createReadOnlyGit(location, options.env, options.signal);
  const { index, dirty, gitlinks, head, branch, settings, ...state } = await readRepositoryState(git);
  const submodules = Object.keys(gitlinks);
  const excluded = state.untracked.filter((file) => options.isExcluded(prefix + file));
  const untracked = state.untracked.filter((file) => !options.isExcluded(prefix + file));
  const statReadableFiles = (files: GitPath[]) =>
    files.flatMap((file) => {
      const filePath = toHostPath(location.root, file);
      const stats = tryLstat(filePath);
      return stats?.isSymbolicLink() || (stats?.isFile() && isReadable(filePath)) ? [{ file, stats }] : [];
    });

  const changes = new Map<GitPath, ListingEntry | undefined>(
    [...dirty, ...submodules].map((file) => [file, undefined]),
  );
  const newFiles = new Set(untracked);
  const isUnderNewFile = (file: GitPath) =>
    file.split("/").some((_, end, parts) => newFiles.has(parts.slice(0, end).join("/")));
  const eager = statReadableFiles(dirty.filter((file) => !isUnderNewFile(file)));
  let totalBytes = 0;
  for (const [fileCount, { file, stats }] of statReadableFiles(untracked)
    .sort((a, b) => a.stats.size - b.stats.size)
    .entries()) {
    totalBytes += stats.size;
    if (fileCount < MAX_EAGER_FILES && totalBytes < MAX_EAGER_BYTES) eager.push({ file, stats });
    else changes.set(file, { kind: "deferred", statSignature: computeStatSignature(stats) });
  }
  const stored = await storeFiles(
    git,
    eager.map(({ file }) => file),
    options.objects,
  );
  for (const [file, entry] of stored) changes.set(file, { kind: "stored", ...entry });
  const uncommittedStats = new Map<GitPath, FileStats | undefined>();
  for (const { file, stats } of eager) {
    // A file such as a log may have changed while git read it.
    const isUnchanged = tryLstat(toHostPath(location.root, file))?.ctimeMs === stats.ctimeMs;
    uncommittedStats.set(
      file,
      isUnchanged ? { size: stats.size, mtimeMs: stats.mtimeMs, mode: stats.mode } : undefined,
    );
  }

  const repositories = [{ ...location, prefix, head, branch, settings, gitlinks }];
  const uncommitted = state.modified || untracked.length > 0;
  const tree = { uncommitted, uncommittedStats, ignored: [...state.ignored, ...excluded], repositories };
  for (const directory of [
    ...submodules.map((file) => `${file}/`),
    ...untracked.filter((file) => file.endsWith("/")),
  ]) {
    const nested = findRepositoryAtRoot(path.resolve(location.root, fromGitPath(directory)));
    if (!nested) continue;
    const nestedTree = await recordStartingTree(nested, options, prefix + directory);
    for (const [file, entry] of iterateEntriesUnder(nestedTree.files, "")) changes.set(directory + file, entry);
    for (const [file, stats] of nestedTree.uncommittedStats) uncommittedStats.set(directory + file, stats);
    tree.ignored = tree.ignored.concat(nestedTree.ignored.map((file) => directory + file));
    repositories.push(...nestedTree.repositories);
  }
  return { ...tree, files: updateEntries(index, changes) };
}
