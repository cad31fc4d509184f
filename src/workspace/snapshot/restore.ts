// Restores files of the starting tree into the start layer, with their original content and metadata.

import fs from "node:fs";
import path from "node:path";
import type { Git } from "../../git/client.ts";
import type { Env } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { type GitPath, joinNul, toHostPath } from "../../lib/git-paths.ts";
import type { CheckoutSnapshot, LocalRepository } from "./checkout.ts";
import { createStoreGit, findRepository } from "./git-state.ts";
import { findEntry, formatListingEntry } from "./listing.ts";
import { ensureParentDirectory, getStartLayer, toAbsoluteGitPath, toStartLayerPath } from "./start-layer.ts";
import type { FileStats } from "./starting-tree.ts";

/** A filter such as LFS may use the network. */
const RESTORE_TIMEOUT_MS = 120_000;

/** Resolves to the `files` that were restored exactly. For the others, the layer gets git's version, if any. */
export async function restoreFiles(checkout: CheckoutSnapshot, env: Env, files: GitPath[]): Promise<Set<GitPath>> {
  const restored = new Set<GitPath>();
  const stored = files.filter((file) => findEntry(checkout.files, file)?.kind !== "deferred");
  for (const repository of checkout.repositories) {
    const repositoryFiles = stored.filter((file) => findRepository(checkout, file) === repository);
    if (repositoryFiles.length === 0) continue;
    const temporaryDirectory = fs.mkdtempSync(path.join(checkout.folder, "restore-"));
    const names = repositoryFiles.map((file) => file.slice(repository.prefix.length));
    const exactFiles = await restoreFromRepository(checkout, repository, env, names, temporaryDirectory).catch(
      ignoreError,
    );
    for (const file of exactFiles ?? []) restored.add(file);
    fs.rmSync(temporaryDirectory, { recursive: true, force: true });
  }
  return restored;
}

async function restoreFromRepository(
  checkout: CheckoutSnapshot,
  repository: LocalRepository,
  env: Env,
  names: GitPath[],
  temporaryDirectory: string,
) {
  const { prefix } = repository;
  const tree = path.join(temporaryDirectory, "tree");
  fs.mkdirSync(tree);
  // The user may have removed a submodule or a nested repository.
  const { gitDir, commonDir } = tryLstat(repository.gitDir)
    ? repository
    : { gitDir: checkout.store, commonDir: checkout.store };
  const storeGit = await createStoreGit(
    checkout,
    { root: tree, gitDir, commonDir },
    env,
    AbortSignal.timeout(RESTORE_TIMEOUT_MS),
  );
  const createIndexGit = (GIT_INDEX_FILE: string) =>
    storeGit.with({ settings: ["core.sparseCheckout=false"], variables: { GIT_INDEX_FILE } });
  const git = createIndexGit(path.join(temporaryDirectory, "index"));

  const entries = [...new Set([...names, ...names.flatMap(listAttributeFiles)])].flatMap((name) => {
    const entry = findEntry(checkout.files, prefix + name);
    return entry?.kind === "stored" ? [`${formatListingEntry(entry)}\t${name}`] : [];
  });
  await git.runBinary(["update-index", "-z", "--index-info"], joinNul(entries));
  await git.runBinary(["checkout-index", "-z", "--stdin"], joinNul(names)).catch(ignoreError);

  const indexStats = await readIndexStats(
    createIndexGit(getStartLayer(checkout.folder, path.join(repository.gitDir, "index"))),
  );
  const exactFiles: GitPath[] = [];
  for (const name of names) {
    const [file, written] = [prefix + name, toHostPath(tree, name)];
    const stats = tryLstat(written);
    if (!stats) continue;
    const recorded = checkout.uncommittedStats.has(file) ? checkout.uncommittedStats.get(file) : indexStats.get(name);
    const live = toHostPath(checkout.root, file);
    const isExact =
      !stats.isFile() ||
      !recorded ||
      convertLineEndingsToSize(written, recorded.size) ||
      copyIfUnchanged(live, written, recorded);
    if (stats.isFile()) {
      fs.chmodSync(written, recorded?.mode ?? inferMode(checkout, file, stats));
      // Git and build tools detect changes by size and mtime.
      if (recorded) fs.utimesSync(written, recorded.mtimeMs / 1000, recorded.mtimeMs / 1000);
    }
    fs.renameSync(
      written,
      ensureParentDirectory(toStartLayerPath(checkout.folder, toAbsoluteGitPath(checkout.root, file))),
    );
    if (isExact) exactFiles.push(file);
  }
  return exactFiles;
}

/** Lists the .gitattributes paths that can apply to `name`. */
const listAttributeFiles = (name: GitPath): GitPath[] =>
  name.split("/").map((_, end, parts) => [...parts.slice(0, end), ".gitattributes"].join("/"));

/** Git stores a size of zero when the size is unknown. */
async function readIndexStats(git: Git): Promise<Map<GitPath, FileStats>> {
  const output = (await git.runBinary(["ls-files", "-z", "--debug"])).toString("latin1");
  const records = output.matchAll(/([^\0]*)\0.*\n {2}mtime: (\d+):(\d+)\n.*\n.*\n {2}size: (\d+).*\n/g);
  const stats = new Map<GitPath, FileStats>();
  for (const [, name = "", seconds, nanoseconds, size] of records) {
    if (size !== "0")
      stats.set(name, { size: Number(size), mtimeMs: Number(seconds) * 1e3 + Number(nanoseconds) / 1e6 });
  }
  return stats;
}

/** Converts the line endings of `file` until it has `size` bytes. Returns false if neither LF nor CRLF matches. */
function convertLineEndingsToSize(file: Buffer, size: number): boolean {
  const currentSize = fs.statSync(file).size;
  // The index keeps only the low 32 bits.
  if (currentSize % 2 ** 32 === size) return true;
  if (currentSize > 100 << 20) return false;
  const text = fs.readFileSync(file, "latin1");
  const match = ["\n", "\r\n"]
    .map((lineEnding) => text.replace(/\r?\n/g, lineEnding))
    .find(({ length }) => length === size);
  if (match !== undefined) fs.writeFileSync(file, match, "latin1");
  return match !== undefined;
}

/** A file that was renamed and renamed back, or had its mode changed, still has the content that a filter drops. */
function copyIfUnchanged(live: Buffer, to: Buffer, { size, mtimeMs }: FileStats): boolean {
  const isUnchanged = (stats = tryLstat(live)) =>
    !!stats?.isFile() && stats.size === size && Math.abs(stats.mtimeMs - mtimeMs) < 0.01;
  if (isUnchanged()) fs.copyFileSync(live, to);
  return isUnchanged();
}

/** Git records only whether a file is executable. The rest of its mode is taken from the live file. */
function inferMode({ root, tracksModes }: CheckoutSnapshot, file: GitPath, written: fs.Stats): number {
  const live = tryLstat(toHostPath(root, file));
  return live?.isFile() && !(tracksModes && (live.mode ^ written.mode) & 0o100) ? live.mode : written.mode;
}
