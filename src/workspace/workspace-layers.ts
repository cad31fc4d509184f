import fs from "node:fs";
import path from "node:path";
import { runIgnoringErrors } from "../lib/errors.ts";
import { removeTree } from "../lib/remove-tree.ts";
import type { WorkspaceConfig } from "./config.ts";
import { recordCopySignatures, recordWarmSignatures } from "./diff/changed-paths.ts";
import {
  copyWarmLayers,
  createLayer,
  listWritableDirectories,
  reopenLayer,
  type SetupReuse,
  type WritableDirectory,
} from "./layers.ts";
import type { OverlayIsolation } from "./snapshot/isolation.ts";

export interface LayerOptions {
  fromSetup: SetupReuse;
  /** Layers of build output, below the upper layer. */
  warmLayers?: string[];
  /** False if `findChangedPaths` is never called on the workspace, which avoids traversing a copy. */
  tracksChanges?: boolean;
  /** Whether it is the task's first workspace. If the task has no setup, that is the agent's. */
  isFirst?: boolean;
}

export interface PreparedMounts {
  writable: WritableDirectory[];
  whiteouts: string[];
}

/** The layer stack of one workspace. Mutating methods require the sandbox to be stopped. */
export class WorkspaceLayers {
  /** The upper layer, which receives what commands write. */
  readonly layer: string;
  /** Undefined for a copy, which later changes to the checkout do not affect. */
  readonly overlay: OverlayIsolation | undefined;
  readonly config: WorkspaceConfig;
  readonly #options: LayerOptions;
  #fromSetup: SetupReuse;
  #warmLayers: string[];
  #hasLayer: boolean;
  #areWarmLayersCopied = false;

  constructor(workspaceConfig: WorkspaceConfig, workspaceDirectory: string, options: LayerOptions) {
    this.config = workspaceConfig;
    this.layer = path.join(workspaceDirectory, "layer");
    const upperDirectory = path.join(this.layer, "root");
    if (workspaceConfig.kind === "overlay")
      this.overlay = workspaceConfig.isolation.trackOverlay(workspaceDirectory, upperDirectory);
    this.#options = options;
    this.#fromSetup = options.fromSetup;
    this.#warmLayers = options.warmLayers ?? [];
    this.#hasLayer = fs.existsSync(this.layer);
  }

  get fromSetup(): SetupReuse {
    return this.#fromSetup;
  }

  get warmLayers(): string[] {
    return this.#warmLayers;
  }

  listWritableDirectories(): WritableDirectory[] {
    return listWritableDirectories(this);
  }

  addWarmLayers(layers: string[]): void {
    this.#warmLayers = [...layers, ...this.#warmLayers];
    this.#areWarmLayersCopied = false;
  }

  /** Turns the upper layer into the setup layer. The next mount starts an empty layer above it. */
  sealAsSetup(): void {
    fs.renameSync(this.layer, this.config.setupLayer);
    this.#fromSetup = "all";
    this.#hasLayer = false;
  }

  async removeLayer(): Promise<void> {
    await removeTree(this.layer);
    this.#hasLayer = false;
  }

  /** Prepares the layers, and calls `launch` to mount them. A layer that was created for a failed launch is removed. */
  async mount<Result>(launch: (mounts: PreparedMounts) => Promise<Result>): Promise<Result> {
    const writable = this.listWritableDirectories();
    const isNewLayer = !this.#hasLayer;
    try {
      const whiteouts = await (isNewLayer ? this.#createLayer(writable) : this.#reopenLayer(writable));
      this.#areWarmLayersCopied = true;
      const result = await launch({ writable, whiteouts });
      this.#hasLayer = true;
      return result;
    } catch (error) {
      if (isNewLayer) await this.removeLayer();
      throw error;
    }
  }

  async #createLayer(writable: WritableDirectory[]): Promise<string[]> {
    const { task, isolation } = this.config;
    const hasChecks = task.checks.length > 0;
    const whiteouts = await createLayer(this.config, this.layer, writable);
    // Setup and the checks must see exactly the starting tree. The agent may miss a very recent edit.
    const requiresFullScan = task.setup.run.length > 0 || (hasChecks && !this.#options.isFirst);
    await this.overlay?.prepareMount({ isNewLayer: true, requiresFullScan });
    // A copy of the setup layer reads nothing from the checkout.
    if (hasChecks && (this.overlay || this.#fromSetup !== "all")) isolation.assertRestorable();
    copyWarmLayers(writable, "over");
    if (this.#needsStatSignatures()) recordCopySignatures(this);
    return whiteouts;
  }

  async #reopenLayer(writable: WritableDirectory[]): Promise<string[]> {
    reopenLayer(this.layer, writable);
    await this.overlay?.prepareMount({ isNewLayer: false, requiresFullScan: false });
    if (!this.#areWarmLayersCopied) {
      // A command may have made a directory unwritable. Build output is optional, so that is no error.
      const written = runIgnoringErrors(() => copyWarmLayers(writable, "under")) ?? [];
      if (this.#needsStatSignatures() && written.length > 0) recordWarmSignatures(this, written);
    }
    return [];
  }

  #needsStatSignatures(): boolean {
    return !this.overlay && (this.#options.tracksChanges ?? true);
  }
}
