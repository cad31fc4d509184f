// Preserves the starting commit, index and objects when the user commits, switches branches or prunes during a run.

import fs from "node:fs";
import path from "node:path";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import type { RepositoryLocation } from "../../git/location.ts";
import type { Env } from "../../lib/env.ts";
import { getErrorCode, ignoreError } from "../../lib/errors.ts";
import { listDirectory, tryLstat, tryReadFile } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, toGitPath } from "../../lib/git-paths.ts";
import type { CheckoutSnapshot, LocalRepository } from "./checkout.ts";
import { iterateEntriesUnder } from "./listing.ts";
import { createReadOnlyGit } from "./repository.ts";
import { copyEntry, ensureParentDirectory, getStartLayer, toPathBuffer, toStartLayerPath } from "./start-layer.ts";

const OPERATION_STATE_FILES = [
  "MERGE_HEAD",
  "CHERRY_PICK_HEAD",
  "REVERT_HEAD",
  "rebase-merge",
  "rebase-apply",
  "sequencer",
];
const STASH_FILES = ["refs/stash", "logs/refs/stash"];

/** Git replaces these files and never modifies them in place, so a hard link is equivalent to a copy. */
function linkOrCopy(from: string, to: string): void {
  try {
    fs.linkSync(from, to);
  } catch (error) {
    if (getErrorCode(error) !== "ENOENT") copyEntry(Buffer.from(from), Buffer.from(to));
  }
}

/** Saves HEAD, the index, the branch and the stash in the start layer. */
export function saveGitState(snapshotDirectory: string, { gitDir, commonDir, head, branch }: LocalRepository): void {
  const prepareLayerPath = (file: string) =>
    ensureParentDirectory(toStartLayerPath(snapshotDirectory, toGitPath(file)));
  const names = fs.readdirSync(gitDir);
  fs.mkdirSync(getStartLayer(snapshotDirectory, gitDir), { recursive: true });
  for (const name of names.filter((entry) => /^(index|sharedindex\.\w+)$/.test(entry))) {
    linkOrCopy(path.join(gitDir, name), getStartLayer(snapshotDirectory, path.join(gitDir, name)));
  }
  const tables = [...new Set([gitDir, commonDir])].flatMap((directory) =>
    listDirectory(path.join(directory, "reftable")).map(({ name }) => path.join(directory, "reftable", name)),
  );
  for (const file of [...tables, ...STASH_FILES.map((name) => path.join(commonDir, name))]) {
    if (tryLstat(file)) copyEntry(Buffer.from(file), prepareLayerPath(file));
  }
  if (tables.length > 0) return;
  const ref = `refs/heads/${fromGitPath(branch ?? "")}`;
  fs.writeFileSync(getStartLayer(snapshotDirectory, path.join(gitDir, "HEAD")), branch ? `ref: ${ref}\n` : `${head}\n`);
  if (branch && head) fs.writeFileSync(prepareLayerPath(path.join(commonDir, ref)), `${head}\n`);
}

/** Lists the git state files that do not exist yet, and must be hidden from workspaces if they appear later. */
export function listAbsentGitState({ gitDir, commonDir, head, branch }: LocalRepository): GitPath[] {
  const unborn = branch && !head ? [`refs/heads/${fromGitPath(branch)}`] : [];
  const files = [
    ...["index", "config.worktree", "modules", ...OPERATION_STATE_FILES].map((name) => path.join(gitDir, name)),
    ...[...STASH_FILES, ...unborn].map((name) => path.join(commonDir, name)),
  ];
  return [...files.filter((file) => !tryLstat(file)), path.join(gitDir, "index.lock")].map(toGitPath);
}

/** Stored credentials, copies of the configuration, and the keys of git-crypt and transcrypt. */
export function listCredentialsInGitDirectory({ gitDir, commonDir }: RepositoryLocation): string[] {
  return [...new Set([gitDir, commonDir])].flatMap((directory) =>
    listDirectory(directory).flatMap(({ name }) =>
      /cred|token|crypt|^config\.(?!worktree$)/i.test(name) ? [path.join(directory, name)] : [],
    ),
  );
}

/** Whether the user has moved HEAD or run `git gc`, after which the starting tree's objects may be pruned. */
export function mayLoseObjects({ gitDir, commonDir, branch }: LocalRepository, sinceMs: number): boolean {
  const commonDirEntries = ["objects/pack", "reftable", ...(branch ? [`refs/heads/${fromGitPath(branch)}`] : [])];
  const files = [path.join(gitDir, "HEAD"), ...commonDirEntries.map((name) => path.join(commonDir, name))];
  return files.some((file) => (tryLstat(file)?.ctimeMs ?? 0) >= sinceMs);
}

export const getAlternatesPath = ({ commonDir }: LocalRepository): string =>
  path.join(commonDir, "objects/info/alternates");

/** Writes an alternates file to `destination` that adds `objectDirectory` to the repository's alternates. */
export function writeAlternates(repository: LocalRepository, destination: string, objectDirectory: string): void {
  const text = `${objectDirectory}\n${tryReadFile(getAlternatesPath(repository)) ?? ""}`;
  fs.writeFileSync(ensureParentDirectory(toPathBuffer(toGitPath(destination))), text);
}

/** With more directories of loose objects than this, linking them would slow the start of a task. */
const MAX_EAGER_DIRECTORIES = 48;
const LINK_DELAY_MS = 1000;

/** Retains the starting tree's objects in the store, so that `git gc` in the checkout cannot delete them. */
export async function retainObjects(checkout: CheckoutSnapshot, env: Env, signal: AbortSignal): Promise<void> {
  const { objectDirs, store } = checkout;
  // Yield until the first sandbox is starting and the event loop is idle.
  await setImmediate();
  const looseDirectories = objectDirs.flatMap((objects) =>
    fs.readdirSync(objects).flatMap((name) => (name.length === 2 ? [path.join(objects, name)] : [])),
  );
  const linkDirectory = (directory: string) =>
    linkObjects(directory, path.join(store, "objects", path.basename(directory)));
  let isLinked = objectDirs.every((objects) => linkDirectory(path.join(objects, "pack")));
  const isEager = looseDirectories.length <= MAX_EAGER_DIRECTORIES;
  if (!isEager) await sleep(LINK_DELAY_MS, undefined, { ref: false });
  for (const directory of looseDirectories) {
    if (!isEager) await setImmediate();
    if (signal.aborted || !tryLstat(store)) return;
    isLinked &&= linkDirectory(directory);
  }
  // A repack during the delay may have moved loose objects into a new pack.
  if (isLinked && objectDirs.every((objects) => linkDirectory(path.join(objects, "pack")))) return;
  for (const repository of checkout.repositories)
    await packStartingObjects(checkout, repository, env, signal).catch(ignoreError);
}

/** Returns false if the file system rejects the hard links. */
function linkObjects(from: string, to: string): boolean {
  const names = listDirectory(from).flatMap(({ name }) => (/^[\da-f]+$|\.(pack|idx)$/.test(name) ? [name] : []));
  if (names.length > 0) fs.mkdirSync(to, { recursive: true });
  return names.every((name) => {
    try {
      fs.linkSync(path.join(from, name), path.join(to, name));
      return true;
    } catch (error) {
      return getErrorCode(error) === "EEXIST" || getErrorCode(error) === "ENOENT";
    }
  });
}

/** Packs the HEAD commit with its tree, and the starting tree's files. History is omitted for speed. */
async function packStartingObjects(
  checkout: CheckoutSnapshot,
  repository: LocalRepository,
  env: Env,
  signal: AbortSignal,
) {
  const git = await createStoreGit(checkout, repository, env, signal);
  const listArgs = ["rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=allow-any"];
  const ids = repository.head ? (await git.run([...listArgs, repository.head])).split("\n") : [];
  for (const [file, entry] of iterateEntriesUnder(checkout.files, repository.prefix.slice(0, -1))) {
    if (entry.kind === "stored" && findRepository(checkout, file) === repository) ids.push(entry.objectId);
  }
  const packArgs = ["pack-objects", "--quiet", "--window=0", "--compression=1", `${checkout.store}/objects/pack/pack`];
  if (ids.length > 0) await git.runBinary(packArgs, `${ids.join("\n")}\n`);
}

export const findRepository = ({ repositories }: CheckoutSnapshot, file: GitPath): LocalRepository | undefined =>
  repositories.findLast(({ prefix }) => file.startsWith(prefix));

/** Returns a git client with the user's filters that also reads objects from the store, and writes them only there. */
export async function createStoreGit(
  checkout: CheckoutSnapshot,
  location: RepositoryLocation,
  env: Env,
  signal: AbortSignal,
) {
  const variables = {
    GIT_OBJECT_DIRECTORY: path.join(checkout.store, "objects"),
    GIT_ALTERNATE_OBJECT_DIRECTORIES: checkout.objectDirs.map((entry) => JSON.stringify(entry)).join(path.delimiter),
  };
  return (await createReadOnlyGit(location, env, signal)).with({ variables });
}
