// Isolates workspaces from the user's changes to the checkout during a run. This is the only interface to scanning
// (`watch.ts`, `scan.ts`), restoring (`restore.ts`) and removing copied-up edits (`../user-edits.ts`).

import fs from "node:fs";
import path from "node:path";
import type { Env } from "../../lib/env.ts";
import { tryLstat, tryReadFile } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, toGitPath, toHostPath } from "../../lib/git-paths.ts";
import { isWithin } from "../../lib/paths.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { type CommandWrites, type OverlayContext, removeUserEdits } from "../user-edits.ts";
import type { CheckoutSnapshot } from "./checkout.ts";
import { getAlternatesPath, writeAlternates } from "./git-state.ts";
import { addLayerToCopy, getStartLayer, hasNoSymlinkAncestor } from "./start-layer.ts";
import { CheckoutWatch } from "./watch.ts";

const MAX_LISTED_FILES = 10;

/** One per snapshot, shared by all of its workspaces. */
export class SnapshotIsolation {
  readonly #checkout: CheckoutSnapshot;
  readonly #env: Env;
  readonly #watch: CheckoutWatch;

  constructor(checkout: CheckoutSnapshot, env: Env) {
    this.#checkout = checkout;
    this.#env = env;
    this.#watch = new CheckoutWatch(checkout, env);
  }

  /** Returns the lower layer to mount above `hostDirectory`, which is the working tree or its git directory. */
  getLayerDirectory(hostDirectory = ""): string {
    return getStartLayer(this.#checkout.folder, hostDirectory);
  }

  /** Lists the files that the user has changed and that overlays get from the start layer, relative to the root. */
  listRestoredFiles(): GitPath[] {
    const root = toGitPath(this.#checkout.root);
    return this.#watch.changes.flatMap(({ kind, file }) => (kind === "restored" ? [path.relative(root, file)] : []));
  }

  /** Throws a `TaskTermination` if the user changed a file whose recorded version cannot be restored. */
  assertRestorable(): void {
    const lost = this.#watch.changes.filter(({ kind }) => kind === "lost").slice(0, MAX_LISTED_FILES);
    if (lost.length === 0) return;
    const names = lost.map(({ file }) => path.relative(this.#checkout.root, fromGitPath(file))).join(", ");
    const message = `The checks cannot run on the starting tree: ${names} changed in the checkout during the run, and git cannot restore the original content.`;
    throw new TaskTermination(
      "git_error",
      `${message} Commit or git-ignore such files, or do not edit them while a task runs.`,
    );
  }

  /** Reverts the user's changes in a new copy of `source`. It scans after the copying, so it misses none of them. */
  async revertChangesInCopy(source: string, copy: string, { unconfined }: { unconfined: boolean }): Promise<void> {
    await this.#watch.scanAll();
    const sourcePath = toGitPath(source);
    const added = this.#watch.changes.filter(({ kind, file }) => kind === "added" && isWithin(file, sourcePath));
    addLayerToCopy(this.getLayerDirectory(source), copy, "over");
    for (const file of added.map((change) => path.relative(sourcePath, change.file))) {
      // Through a symlink, the path would lead out of the copy.
      if (hasNoSymlinkAncestor(copy, file)) fs.rmSync(toHostPath(copy, file), { recursive: true, force: true });
    }
    // The layer refers to the retained objects by their path inside a sandbox.
    const { repositories, store } = this.#checkout;
    for (const repository of unconfined ? repositories : []) {
      const file = getAlternatesPath(repository);
      if (!isWithin(file, source) || !tryLstat(this.getLayerDirectory(file))) continue;
      writeAlternates(repository, path.join(copy, path.relative(source, file)), path.join(store, "objects"));
    }
  }

  /** Tracks the overlay in `workspaceDirectory`, whose writes to the working tree go to `upperDirectory`. */
  trackOverlay(workspaceDirectory: string, upperDirectory: string): OverlayIsolation {
    const context = { checkout: this.#checkout, env: this.#env, upperDirectory };
    return new OverlayIsolation(this.#watch, workspaceDirectory, context);
  }
}

/** Overlayfs caches its lower layers, so a mounted overlay is stale once the start layer has gained a path. */
export class OverlayIsolation {
  readonly #watch: CheckoutWatch;
  readonly #context: OverlayContext;
  /** Persists `#mountedChangeCount` for the run that recovers this workspace. */
  readonly #countFile: string;
  #mountedChangeCount: number;
  /** The number of known changes and touched directories when the first command started. */
  #initialEventCount: number | undefined;
  /** Set from the start of an agent's command until the user's edits have been removed from its writes. */
  commandWrites: CommandWrites | undefined;

  constructor(watch: CheckoutWatch, workspaceDirectory: string, context: OverlayContext) {
    this.#watch = watch;
    this.#context = context;
    this.#countFile = path.join(workspaceDirectory, "covered");
    this.#mountedChangeCount = Number(tryReadFile(this.#countFile) ?? 0);
  }

  /** How many of the user's changes the start layer covered when it was last mounted. */
  get mountedChangeCount(): number {
    return this.#mountedChangeCount;
  }

  isStale(): boolean {
    return this.#mountedChangeCount < this.#watch.changes.length;
  }

  /** Whether a credential file that the user has added is visible in the mounted overlay. */
  exposesCredential(): boolean {
    return this.#watch.changes.slice(this.#mountedChangeCount).some(({ isCredential }) => isCredential);
  }

  /** With "all", scans the whole checkout. Otherwise the scan is rate-limited, unless one of `files` has changed. */
  scanCheckout(files: GitPath[] | "all" = []): Promise<void> {
    return files === "all" ? this.#watch.scanAll() : this.#watch.scanIfDue(files);
  }

  /** Polls the checkout until disposed, for the duration of a command. */
  pollDuringCommand(): Disposable {
    this.#initialEventCount ??= this.#mountedChangeCount + this.#watch.touchedDirectories.size;
    return { [Symbol.dispose]: this.#watch.startPolling() };
  }

  /** Whether the scans so far found a change that a command may have seen. */
  hasChangedSinceFirstCommand(): boolean {
    const { changes, touchedDirectories } = this.#watch;
    return changes.length + touchedDirectories.size > (this.#initialEventCount ?? Infinity);
  }

  /** Brings the start layer up to date, and removes user edits that commands copied up. The sandbox must be stopped. */
  async prepareMount({ isNewLayer, requiresFullScan }: { isNewLayer: boolean; requiresFullScan: boolean }) {
    await this.scanCheckout(requiresFullScan ? "all" : []);
    const changeCount = await this.#watch.prepareOverlay();
    if (changeCount === this.#mountedChangeCount) return;
    const changes = this.#watch.changes.slice(this.#mountedChangeCount, changeCount);
    if (!isNewLayer) await removeUserEdits(this.#context, changes, this.commandWrites);
    fs.writeFileSync(this.#countFile, `${changeCount}`);
    this.#mountedChangeCount = changeCount;
  }
}
