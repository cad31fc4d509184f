// Finds, by stat alone, what has changed in a checkout's working tree since its snapshot.

import fs from "node:fs";
import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { type GitPath, toHostPath } from "../../lib/git-paths.ts";
import type { CheckoutSnapshot } from "./checkout.ts";
import { iterateEntriesUnder, type ListingEntry } from "./listing.ts";
import { computeStatSignature } from "./starting-tree.ts";

export interface ScanResult {
  /** Files of the starting tree that were written to, replaced or removed. */
  changed: GitPath[];
  /** New files and directories. Nothing inside a new directory is listed. */
  added: GitPath[];
  /** Directories of the snapshot that were deleted. */
  deleted: Set<GitPath>;
  /** Directories in which an entry was created or deleted, even temporarily. */
  touched: GitPath[];
}

const getParent = (file: GitPath) => file.slice(0, Math.max(0, file.lastIndexOf("/")));

export class TreeScanner {
  readonly #checkout: CheckoutSnapshot;
  readonly #files: Map<GitPath, ListingEntry>;
  /** Each directory of the snapshot, after its parent, with its stats at the last scan. "" is the root. */
  readonly #directories = new Map<GitPath, fs.Stats | undefined>([["", undefined]]);
  /** Paths that existed at the snapshot but are not in the starting tree. Changes to them are not isolated. */
  readonly #unmanagedPaths: Set<GitPath>;

  constructor(checkout: CheckoutSnapshot) {
    this.#checkout = checkout;
    this.#files = new Map(iterateEntriesUnder(checkout.files, ""));
    this.#unmanagedPaths = new Set([
      ...checkout.ignored,
      ...checkout.repositories.map(({ prefix }) => `${prefix}.git`),
    ]);
    const addParents = (file: GitPath) => {
      const parent = getParent(file);
      if (this.#directories.has(parent)) return;
      addParents(parent);
      this.#directories.set(parent, undefined);
    };
    for (const file of [...this.#files.keys(), ...this.#unmanagedPaths]) addParents(file);
  }

  get directoryCount(): number {
    return this.#directories.size;
  }

  /** Compares with the last scan. It misses only files that were modified in place. */
  hasAnyDirectoryChanged(): boolean {
    for (const [directory, previousStats] of this.#directories)
      if (this.#stat(directory)?.ctimeMs !== previousStats?.ctimeMs) return true;
    return false;
  }

  scan(): ScanResult {
    const { takenAt } = this.#checkout;
    const result: ScanResult = { changed: [], added: [], deleted: new Set(), touched: [] };
    // The files in a directory that replaced another by rename keep their old timestamps.
    const replaced = new Set<GitPath>();
    for (const [directory, previousStats] of this.#directories) {
      const stats = this.#stat(directory);
      this.#directories.set(directory, stats);
      if (!stats?.isDirectory() || result.deleted.has(getParent(directory))) {
        result.deleted.add(directory);
        continue;
      }
      const isTouched = stats.ctimeMs >= takenAt;
      if (isTouched) result.touched.push(directory);
      // A rename sets a directory's ctime and leaves its mtime.
      const isReplacedDirectory = previousStats
        ? previousStats.ino !== stats.ino
        : isTouched && stats.ctimeMs !== stats.mtimeMs;
      if (directory && (isReplacedDirectory || replaced.has(getParent(directory)))) replaced.add(directory);
      // The first scan lists every directory, since git does not report empty ones.
      if (isTouched || !previousStats) this.#findNewNames(directory, replaced.has(directory), result.added);
    }
    for (const [file, entry] of this.#files) {
      const directory = getParent(file);
      const stats = result.deleted.has(directory) ? undefined : this.#stat(file);
      const isUnchanged =
        entry.kind === "deferred"
          ? stats && computeStatSignature(stats) === entry.statSignature
          : stats && stats.ctimeMs < takenAt && !stats.isDirectory() && !replaced.has(directory);
      if (!isUnchanged) result.changed.push(file);
    }
    return result;
  }

  #findNewNames(directory: GitPath, isReplaced: boolean, added: GitPath[]): void {
    const { root, takenAt, out } = this.#checkout;
    for (const name of runIgnoringErrors(() => fs.readdirSync(toHostPath(root, directory), "latin1")) ?? []) {
      const file = path.posix.join(directory, name);
      if (this.#files.has(file) || this.#directories.has(file) || this.#unmanagedPaths.has(file)) continue;
      const stats = this.#stat(file);
      if (!stats || file === out) continue;
      const containsOutput = out.startsWith(`${file}/`);
      if ((isReplaced || stats.ctimeMs >= takenAt) && !containsOutput) added.push(file);
      else if (stats.isDirectory() && name !== ".git") this.#directories.set(file, undefined);
      else this.#unmanagedPaths.add(file);
    }
  }

  #stat(file: GitPath): fs.Stats | undefined {
    const { root } = this.#checkout;
    // A buffer for each path would double the time of a scan.
    return tryLstat(/[\x80-\xff]/.test(file) ? toHostPath(root, file) : `${root}/${file}`);
  }
}
