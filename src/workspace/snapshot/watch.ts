// Detects the user's changes to a checkout during a run, and masks them in the start layer.

import fs from "node:fs";
import path from "node:path";
import pLimit from "p-limit";
import type { Env } from "../../lib/env.ts";
import { ignoreError, runIgnoringErrors } from "../../lib/errors.ts";
import { tryLstat, tryReadFile, writeFileAtomically } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, toGitPath, toHostPath } from "../../lib/git-paths.ts";
import { RUNNER_DIRECTORY } from "../../sandbox/bubblewrap/start.ts";
import { findCredentialFiles } from "../../sandbox/host/credential-files.ts";
import type { CheckoutSnapshot } from "./checkout.ts";
import { getAlternatesPath, listCredentialsInGitDirectory, mayLoseObjects, writeAlternates } from "./git-state.ts";
import { restoreFiles } from "./restore.ts";
import { TreeScanner } from "./scan.ts";
import {
  copyEntry,
  getStartLayer,
  toAbsoluteGitPath,
  toPathBuffer,
  toStartLayerPath,
  writeWhiteouts,
} from "./start-layer.ts";

export interface CheckoutChange {
  /** Absolute. */
  file: GitPath;
  /**
   * restored: a file of the starting tree changed. lost: likewise, but its recorded version is unavailable.
   * added: a new path. withdrawn: a new path that was deleted with its directory. git: HEAD moved, or gc ran.
   */
  kind: "restored" | "lost" | "added" | "withdrawn" | "git";
  /** Whether it is a new credential file, or a new directory that contains one. */
  isCredential?: boolean;
  /** The user's version when the change was detected: its file name in the snapshot's directory, and its ctime. */
  version?: { name: string; ctimeMs: number };
}

/** A larger file is not merged. */
export const MAX_MERGED_BYTES = 8 << 20;
const STAT_COST_MS = 0.01;
/** The typical length of a `FileListing` record, for estimating the file count. */
const BYTES_PER_ENTRY = 70;

/** Rate-limits checkout scans to about 1% of elapsed time. */
class ScanRateLimiter {
  #spentMs = 0;
  #lastScanMs: number;
  readonly #startMs: number;

  constructor(startMs: number) {
    this.#startMs = this.#lastScanMs = startMs;
  }

  /** Allows a scan if `pathCount` is small, if it fits in the time budget, or after an idle period. */
  tryAcquire(pathCount: number): boolean {
    const [now, costMs] = [Date.now(), pathCount * STAT_COST_MS];
    const isAfterIdle = now - this.#lastScanMs >= Math.max(1000, costMs * 10);
    const isWithinBudget = this.#spentMs + costMs <= (now - this.#startMs) / 100;
    if (pathCount > 50 && !isAfterIdle && !isWithinBudget) return false;
    if (isWithinBudget) this.#spentMs += costMs;
    this.#lastScanMs = now;
    return true;
  }
}

const POLL_INTERVAL_MS = 250;

export class CheckoutWatch {
  /** In order of detection. The start layer then masks the path, so further changes to it are not recorded. */
  readonly changes: CheckoutChange[];
  /** The directories in which a file was created or deleted. */
  readonly touchedDirectories = new Set<GitPath>();
  readonly #checkout: CheckoutSnapshot;
  readonly #env: Env;
  /** The file that persists `changes` for recovery. */
  readonly #journalFile: string;
  readonly #fileScanLimiter: ScanRateLimiter;
  readonly #directoryScanLimiter: ScanRateLimiter;
  readonly #rootCtimes = new Map<string, number | undefined>();
  #scanner: TreeScanner | undefined;
  readonly #enqueue = pLimit(1);
  #whiteoutsWritten = 0;
  /** The number of running commands in all workspaces of this checkout. They share one timer. */
  #runningCommandCount = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(checkout: CheckoutSnapshot, env: Env) {
    this.#checkout = checkout;
    this.#env = env;
    this.#journalFile = path.join(checkout.folder, "changes.json");
    this.changes = JSON.parse(tryReadFile(this.#journalFile) ?? "[]");
    this.#fileScanLimiter = new ScanRateLimiter(checkout.takenAt);
    this.#directoryScanLimiter = new ScanRateLimiter(checkout.takenAt);
  }

  /** Scans every file and directory. */
  scanAll = (): Promise<void> => this.#enqueue(() => this.#scanAll());

  /** Scans if the rate limit allows it, or if a cheaper test or the ctime of one of `files` indicates a change. */
  scanIfDue = (files: GitPath[] = []): Promise<void> =>
    this.#enqueue(async () => {
      const scanner = this.#scanner;
      const isDue =
        this.#hasRootChanged() ||
        this.#hasUnrecordedChange(files) ||
        this.#fileScanLimiter.tryAcquire(
          this.#checkout.files.length / BYTES_PER_ENTRY + (scanner?.directoryCount ?? 0),
        ) ||
        (scanner && this.#directoryScanLimiter.tryAcquire(scanner.directoryCount) && scanner.hasAnyDirectoryChanged());
      if (isDue) await this.#scanAll();
    });

  /** Polls for changes that are reverted before a command exits. Returns a function that stops polling. */
  startPolling(): () => void {
    if (this.#runningCommandCount++ === 0)
      this.#timer = setInterval(() => this.scanIfDue().catch(ignoreError), POLL_INTERVAL_MS).unref();
    return () => --this.#runningCommandCount === 0 && clearInterval(this.#timer);
  }

  /** Writes pending whiteouts, which only an overlay needs. Resolves to how many `changes` the layer masks. */
  prepareOverlay = (): Promise<number> =>
    this.#enqueue(async () => {
      const added = this.changes.slice(this.#whiteoutsWritten).filter(({ kind }) => kind === "added");
      const files = added.map(({ file }) => file);
      await writeWhiteouts(this.#checkout.folder, files);
      this.#whiteoutsWritten = this.changes.length;
      return this.changes.length;
    });

  /** A new `.env` is usually in the root directory, and every git command that writes touches the git directory. */
  #hasRootChanged(): boolean {
    const { root, gitDir, store, takenAt } = this.#checkout;
    const changed = [root, ...(gitDir === store ? [] : [gitDir])].filter((directory) => {
      const [previousCtimeMs, ctimeMs] = [this.#rootCtimes.get(directory), tryLstat(directory)?.ctimeMs];
      this.#rootCtimes.set(directory, ctimeMs);
      return ctimeMs !== previousCtimeMs && (ctimeMs ?? 0) >= takenAt;
    });
    return changed.length > 0;
  }

  #hasUnrecordedChange(files: GitPath[]): boolean {
    const { root, takenAt } = this.#checkout;
    const changed = files.filter((file) => (tryLstat(toHostPath(root, file))?.ctimeMs ?? 0) >= takenAt);
    const maskedPaths = changed.length > 0 ? this.#listMaskedPaths() : undefined;
    return changed.some((file) => !maskedPaths?.has(toAbsoluteGitPath(root, file)));
  }

  #listMaskedPaths(): Set<GitPath> {
    return new Set(this.changes.flatMap(({ file, kind }) => (kind === "withdrawn" ? [] : [file])));
  }

  async #scanAll(): Promise<void> {
    const checkout = this.#checkout;
    const { root } = checkout;
    if (!tryLstat(root)) return;
    this.#scanner ??= new TreeScanner(checkout);
    const scan = this.#scanner.scan();
    for (const touched of scan.touched) this.touchedDirectories.add(touched);
    this.#removeOrphanedWhiteouts(new Set([...scan.deleted].map((directory) => toAbsoluteGitPath(root, directory))));
    const maskedPaths = this.#listMaskedPaths();
    const isUnrecorded = (file: GitPath) => !maskedPaths.has(toAbsoluteGitPath(root, file));
    const newChanges = this.#findGitChanges().filter(({ file }) => !maskedPaths.has(file));

    for (const file of scan.added.filter(isUnrecorded)) {
      const name = fromGitPath(file) + (tryLstat(toHostPath(root, file))?.isDirectory() ? "/" : "");
      const isCredential = findCredentialFiles(root, [name]).length > 0;
      newChanges.push({ file: toAbsoluteGitPath(root, file), kind: "added", isCredential });
    }
    const changed = scan.changed.filter(isUnrecorded);
    const treeChanges = new Map(
      changed.map((file): [GitPath, CheckoutChange] => [
        file,
        { file: toAbsoluteGitPath(root, file), kind: "restored" },
      ]),
    );
    for (const change of treeChanges.values()) newChanges.push(change);
    if (newChanges.length === 0) return;

    for (const [index, change] of newChanges.entries())
      this.#saveVersion(change, `version-${this.changes.length + index}`);
    const restored = await restoreFiles(checkout, this.#env, changed);
    for (const [file, change] of treeChanges) if (!restored.has(file)) change.kind = "lost";
    for (const change of newChanges) this.changes.push(change);
    writeFileAtomically(this.#journalFile, JSON.stringify(this.changes));
  }

  #findGitChanges(): CheckoutChange[] {
    const { repositories, absentFromGit, credentials, store, folder: snapshotDirectory, takenAt } = this.#checkout;
    const newChanges = absentFromGit.flatMap((file): CheckoutChange[] =>
      tryLstat(toPathBuffer(file)) ? [{ file, kind: "added" }] : [],
    );
    for (const file of repositories.flatMap((repository) =>
      repository.gitDir === store ? [] : listCredentialsInGitDirectory(repository),
    )) {
      const isNew = !credentials.includes(file) && (tryLstat(file)?.ctimeMs ?? 0) >= takenAt;
      if (isNew) newChanges.push({ file: toGitPath(file), kind: "added", isCredential: true });
    }
    for (const repository of repositories.filter(
      (repository) => repository.gitDir !== store && mayLoseObjects(repository, takenAt),
    )) {
      const file = getAlternatesPath(repository);
      const layerPath = getStartLayer(snapshotDirectory, file);
      if (!tryLstat(layerPath)) writeAlternates(repository, layerPath, `${RUNNER_DIRECTORY}/git/objects`);
      newChanges.push({ file: toGitPath(file), kind: "git" });
    }
    return newChanges;
  }

  #saveVersion(change: CheckoutChange, name: string): void {
    const stats = change.kind === "git" ? undefined : tryLstat(toPathBuffer(change.file));
    if (!stats?.isFile() || stats.size > MAX_MERGED_BYTES) return;
    runIgnoringErrors(() => {
      copyEntry(toPathBuffer(change.file), toHostPath(this.#checkout.folder, name));
      change.version = { name, ctimeMs: stats.ctimeMs };
    });
  }

  /** Overlayfs lists the whiteouts in a directory that only one layer has as if they were files. */
  #removeOrphanedWhiteouts(deletedDirectories: Set<GitPath>): void {
    for (const change of this.changes) {
      if (change.kind !== "added" || !deletedDirectories.has(path.dirname(change.file))) continue;
      fs.rmSync(toStartLayerPath(this.#checkout.folder, change.file), { force: true });
      change.kind = "withdrawn";
      writeFileAtomically(this.#journalFile, JSON.stringify(this.changes));
    }
  }
}
