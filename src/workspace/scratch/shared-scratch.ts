import fs from "node:fs";
import path from "node:path";
import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import { CpuQueue } from "../../lib/cpu-queue.ts";
import { isDiskFull } from "../../lib/directories.ts";
import { type Env, getHostSearchPath } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { resolveRealPath } from "../../lib/fs.ts";
import { removeTree } from "../../lib/remove-tree.ts";
import { type Lease, ResourcePool } from "../../lib/resource-pool.ts";
import type { Secrets } from "../../lib/secrets.ts";
import { probeOverlays } from "../../sandbox/bubblewrap/probe-overlays.ts";
import { Watchdog } from "../../sandbox/bubblewrap/watchdog.ts";
import { findHostFiles, type HostFiles } from "../../sandbox/host/files.ts";
import { createUnwritableScratchError } from "../../sandbox/host/unwritable-scratch.ts";
import type { Task } from "../../task/task.ts";
import { toTermination } from "../../transcript/termination.ts";
import type { WorkspaceConfigOptions } from "../config.ts";
import { snapshotCheckout } from "../snapshot/create-snapshot.ts";
import { SnapshotIsolation } from "../snapshot/isolation.ts";
import { recoverForResume, recoverKilledRuns } from "./recover.ts";
import {
  createRunDirectory,
  ensureScratchRoot,
  getInUseMarkerPath,
  listAbandonedDirectories,
} from "./run-directories.ts";
import { isUnsaved } from "./unsaved.ts";

/** Tasks that start within this interval share a snapshot of the checkout. */
const SNAPSHOT_TTL_MS = 2000;
const REMOVAL_DELAY_MS = 2000;

interface SharedSnapshot {
  recorded: Promise<Pick<WorkspaceConfigOptions, "checkout" | "isolation" | "startingFileCache">>;
  directory: string;
  /** Whether it was completed less than `SNAPSHOT_TTL_MS` ago, or is still being recorded. */
  isFresh(): boolean;
}

/** One task's directory in scratch space. Disposal removes it, unless it contains unsaved work. */
export interface ScratchReservation extends AsyncDisposable {
  directory: string;
}

export interface ScratchOptions {
  env: Env;
  bundleDir: string;
  getSecrets(task: Task): Secrets;
  outlivesBatches?: boolean | undefined;
  cpuQueue?: CpuQueue | undefined;
}

/** What the tasks of one batch share on this machine: scratch space, checkout snapshots, host files and CPUs. */
export class SharedScratch {
  readonly cpuQueue: CpuQueue;
  readonly #options: ScratchOptions;
  readonly #closing = new AbortController();
  readonly #background = new Set<Promise<unknown>>();
  readonly #snapshots = new ResourcePool<SharedSnapshot>({
    isReusable: (snapshot) => snapshot.isFresh(),
    idleTimeoutMs: SNAPSHOT_TTL_MS,
    dispose: ({ recorded, directory }) => this.runInBackground(recorded.finally(() => this.remove(directory))),
  });
  readonly #watchdog = new Watchdog();
  /** By the list of lower directories. */
  readonly #overlayProbes = new Map<string, Promise<string | undefined>>();
  readonly #pendingRemovals: string[] = [];
  /** The checkout and snapshot of each reserved directory. */
  readonly #reserved = new Map<string, { checkoutDirectory: string; snapshot: Lease<SharedSnapshot> }>();
  #directory: string | undefined;
  #directoryCount = 0;
  #hostFiles: Promise<HostFiles> | undefined;
  #recovery: Promise<void> | undefined;
  readonly #serializeRecovery = pLimit(1);

  constructor(options: ScratchOptions) {
    this.#options = options;
    this.cpuQueue = options.cpuQueue ?? new CpuQueue();
  }

  /** Reserves a directory for one task's work on a checkout. `ready` resolves once the checkout is recorded. */
  reserve(checkoutDirectory: string, out: string) {
    const snapshot = this.#acquireSnapshot(checkoutDirectory, out);
    const reservation = this.#createReservation(checkoutDirectory, snapshot);
    this.runInBackground(this.#recoverOnce(out));
    const ready = Promise.all([snapshot.resource.recorded, this.#getHostSettings()]);
    return { reservation, ready: ready.then(([recorded, settings]) => ({ ...settings, ...recorded })) };
  }

  /** Reserves another directory on the same snapshot as the reserved `directory`. */
  reserveSibling(directory: string): ScratchReservation {
    const reserved = this.#reserved.get(directory);
    if (!reserved) throw new Error(`${directory} is not reserved.`);
    return this.#createReservation(reserved.checkoutDirectory, reserved.snapshot.retain());
  }

  /** Resolves to the reason why overlays cannot be mounted on `lowerDirectories`, if any. Each list is tested once. */
  probeOverlays(lowerDirectories: string[], checkoutRoot: string): Promise<string | undefined> {
    const key = lowerDirectories.join("\0");
    const cached = this.#overlayProbes.get(key);
    if (cached) return cached;
    const directory = this.#allocateDirectory();
    const probe = probeOverlays(directory, lowerDirectories, getHostSearchPath(this.#options.env, checkoutRoot));
    this.#overlayProbes.set(key, probe);
    this.runInBackground(probe.finally(() => this.remove(directory)));
    return probe;
  }

  /** Returns the `start.tree` that a task would have if it started from `checkoutDirectory` now. */
  async computeFingerprint(checkoutDirectory: string, out: string): Promise<string> {
    await using snapshot = this.#acquireSnapshot(checkoutDirectory, resolveRealPath(out));
    return (await snapshot.resource.recorded).checkout.tree;
  }

  /** Makes the next task or fingerprint record its checkout again, however recent the last snapshot is. */
  invalidateSnapshots(): void {
    this.runInBackground(this.#snapshots.clear());
  }

  /** Whether unsaved work depends on the checkout in `checkoutDirectory`. */
  needsCheckout(checkoutDirectory: string): boolean {
    return [...this.#reserved].some(
      ([directory, reservation]) => reservation.checkoutDirectory === checkoutDirectory && isUnsaved(directory),
    );
  }

  /** Recovers the task's unsaved work into `taskDirectory`. Throws a `TaskTermination` if that fails. */
  waitForRecovery(taskDirectory: string): Promise<void> {
    const out = path.dirname(taskDirectory);
    // Serialized, since several tasks may have their work in one run's directory.
    return this.#serializeRecovery(async () => {
      await this.#recoverOnce(out);
      await recoverForResume(ensureScratchRoot(this.#options.env), taskDirectory, await this.#getRecoveryOptions(out));
    });
  }

  /** Tracks `work`, which only `close` waits for. */
  runInBackground(work: Promise<unknown>): void {
    const done: Promise<unknown> = work.catch(ignoreError).finally(() => this.#background.delete(done));
    this.#background.add(done);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#snapshots[Symbol.asyncDispose]();
    // Background work can schedule more, as when the last task releases a shared setup.
    while (this.#background.size > 0) await Promise.all(this.#background);
    if (this.#directory && this.#options.outlivesBatches)
      fs.rmSync(getInUseMarkerPath(this.#directory), { force: true });
    const hasUnsavedWork = [...this.#reserved.keys()].some(isUnsaved);
    const removable = hasUnsavedWork || !this.#directory ? this.#pendingRemovals : [this.#directory];
    if (removable.length > 0) void removeTree(...removable);
  }

  #createReservation(checkoutDirectory: string, snapshot: Lease<SharedSnapshot>): ScratchReservation {
    const directory = this.#allocateDirectory();
    this.#reserved.set(directory, { checkoutDirectory, snapshot });
    return {
      directory,
      [Symbol.asyncDispose]: async () => {
        if (isUnsaved(directory)) return;
        this.#reserved.delete(directory);
        this.remove(directory);
        await snapshot[Symbol.asyncDispose]();
      },
    };
  }

  #acquireSnapshot(checkoutDirectory: string, out: string): Lease<SharedSnapshot> {
    return this.#snapshots.acquire(`${checkoutDirectory}\0${out}`, () => {
      const directory = this.#allocateDirectory();
      const options = { env: this.#options.env, directory, out, signal: this.#closing.signal };
      const recorded = snapshotCheckout(checkoutDirectory, options)
        .then((checkout) => ({
          checkout,
          isolation: new SnapshotIsolation(checkout, options.env),
          startingFileCache: new Map(),
        }))
        .catch((error) => {
          throw isDiskFull(error)
            ? createUnwritableScratchError(ensureScratchRoot(options.env), error)
            : toTermination(error, "git_error");
        });
      let expiresAt = Infinity;
      this.runInBackground(recorded.finally(() => (expiresAt = performance.now() + SNAPSHOT_TTL_MS)));
      return { recorded, directory, isFresh: () => performance.now() < expiresAt };
    });
  }

  #allocateDirectory(): string {
    if (!this.#directory) {
      this.#directory = createRunDirectory(ensureScratchRoot(this.#options.env));
      if (this.#options.outlivesBatches) fs.writeFileSync(getInUseMarkerPath(this.#directory), "");
    }
    return path.join(this.#directory, `${this.#directoryCount++}`);
  }

  /** Schedules `directory` for removal. Removals are batched into one process; `close` handles those still pending. */
  remove(directory: string): void {
    if (this.#pendingRemovals.push(directory) > 1) return;
    const removeAll = () => this.#closing.signal.aborted || removeTree(...this.#pendingRemovals.splice(0));
    setTimeout(removeAll, REMOVAL_DELAY_MS).unref();
  }

  async #getHostSettings() {
    const { env, bundleDir } = this.#options;
    // This blocks for 10 ms, so it is deferred until git is already recording the snapshot in parallel.
    this.#hostFiles ??= setImmediate().then(() => findHostFiles(env));
    const hiddenDirectories = [ensureScratchRoot(env), ...(env.RUNNER_TEMP ? [resolveRealPath(env.RUNNER_TEMP)] : [])];
    return { host: await this.#hostFiles, watchdog: this.#watchdog, env, bundleDir, hiddenDirectories };
  }

  #recoverOnce(out: string): Promise<void> {
    this.#recovery ??= this.#recover(out).catch(ignoreError);
    return this.#recovery;
  }

  async #recover(out: string): Promise<void> {
    const abandoned = listAbandonedDirectories(ensureScratchRoot(this.#options.env));
    if (abandoned.length === 0) return;
    await recoverKilledRuns(abandoned, await this.#getRecoveryOptions(out));
  }

  async #getRecoveryOptions(out: string) {
    return { ...(await this.#getHostSettings()), out, getSecrets: this.#options.getSecrets };
  }
}
