import path from "node:path";
import { raceWithSignal } from "../lib/abort.ts";
import type { CpuQueue } from "../lib/cpu-queue.ts";
import { ignoreError } from "../lib/errors.ts";
import { resolveRealPath } from "../lib/fs.ts";
import type { SandboxPermissions } from "../sandbox/spec.ts";
import { createWorkspaceConfig, type WorkspaceConfig, type WorkspaceConfigOptions } from "./config.ts";
import type { SetupReuse } from "./layers.ts";
import { chooseMountStrategy } from "./mount-strategy.ts";
import { removeRecoveryRecord } from "./scratch/recovery-record.ts";
import type { SharedScratch } from "./scratch/shared-scratch.ts";
import { isUnsaved } from "./scratch/unsaved.ts";
import { Workspace, type WorkspaceOptions } from "./workspace.ts";

type WorkspaceManagerOptions = Pick<
  WorkspaceConfigOptions,
  | "task"
  | "out"
  | "trustedCheckout"
  | "contextDirectory"
  | "conflictedHead"
  | "secrets"
  | "emit"
  | "signal"
  | "onLimitExceeded"
>;

type OpenOptions = Pick<WorkspaceOptions, "warmLayers" | "tracksChanges" | "onLimitExceeded">;

/** Owns one task's workspaces, with their scratch space and connections. */
export class WorkspaceManager {
  /** Disposed by `close`. */
  readonly cleanup = new AsyncDisposableStack();
  readonly cpuQueue: CpuQueue;
  readonly #scratch: SharedScratch;
  readonly #options: WorkspaceManagerOptions;
  readonly #openWorkspaces = new Set<Workspace>();
  #workspaceCount = 0;
  /** The task's scratch directory, which is the first one reserved. */
  #directory: string | undefined;

  constructor(scratch: SharedScratch, options: WorkspaceManagerOptions) {
    this.#scratch = scratch;
    this.cpuQueue = scratch.cpuQueue;
    this.#options = { ...options, out: resolveRealPath(options.out) };
  }

  /** Reserves scratch space for workspaces of the checkout in `checkoutDirectory`. */
  async createConfig(checkoutDirectory: string): Promise<WorkspaceConfig> {
    const { signal, out } = this.#options;
    signal.throwIfAborted();
    const { ready, reservation } = this.#scratch.reserve(checkoutDirectory, out);
    const { directory } = this.cleanup.use(reservation);
    const options = { ...this.#options, directory, ...(await raceWithSignal(ready, signal)) };
    const probe = (directories: string[]) => this.#scratch.probeOverlays(directories, options.checkout.root);
    const workspaceConfig = createWorkspaceConfig(
      options,
      await raceWithSignal(chooseMountStrategy(options, probe), signal),
    );
    this.#directory ??= workspaceConfig.directory;
    return workspaceConfig;
  }

  /** Creates a manager that is closed independently, for work that outlives the task. */
  createIndependentManager(): WorkspaceManager {
    return new WorkspaceManager(this.#scratch, this.#options);
  }

  /** Reserves scratch space for more workspaces on the same starting tree. They must not be used for an agent. */
  createSiblingConfig(workspaceConfig: WorkspaceConfig): WorkspaceConfig {
    const { directory } = this.cleanup.use(this.#scratch.reserveSibling(workspaceConfig.directory));
    return { ...workspaceConfig, directory, contextDirectory: undefined, setupLayer: path.join(directory, "setup") };
  }

  open(
    workspaceConfig: WorkspaceConfig,
    fromSetup: SetupReuse,
    permissions: SandboxPermissions,
    options: OpenOptions = {},
  ): Workspace {
    workspaceConfig.signal.throwIfAborted();
    const isFirst = this.#workspaceCount === 0 && workspaceConfig.directory === this.#directory;
    const workspace = new Workspace(workspaceConfig, {
      ...options,
      name: `view${this.#workspaceCount++}`,
      fromSetup,
      permissions,
      isFirst,
    });
    this.#openWorkspaces.add(workspace);
    this.cleanup.defer(() => workspace.stop());
    return workspace;
  }

  /** Closes and deletes `workspace` in the background. */
  discard(workspace: Workspace): void {
    this.#openWorkspaces.delete(workspace);
    this.#scratch.runInBackground(workspace.close().then(() => this.#scratch.remove(workspace.directory)));
  }

  /** Returns the task's scratch directory if it contains unsaved work of the agent. */
  findUnsavedDirectory(): string | undefined {
    return this.#directory && isUnsaved(this.#directory) ? this.#directory : undefined;
  }

  async killAll(): Promise<void> {
    await Promise.all([...this.#openWorkspaces].map((workspace) => workspace.kill()));
  }

  /** With `keepLayers`, the work stays in scratch space, for a later run to recover. */
  async close({ keepLayers }: { keepLayers: boolean }): Promise<void> {
    if (!keepLayers && this.#directory) removeRecoveryRecord(this.#directory);
    await Promise.all(
      [...this.#openWorkspaces].map((workspace) => (keepLayers ? workspace.kill() : workspace.close())),
    );
    await this.cleanup.disposeAsync().catch(ignoreError);
  }
}
