import fs from "node:fs";
import path from "node:path";
import { getErrorMessage } from "../lib/errors.ts";
import { fromGitPath, type GitPath } from "../lib/git-paths.ts";
import { quoteShellWord } from "../lib/shell.ts";
import { launchSandbox, type RunningSandbox } from "../sandbox/launch.ts";
import type { CommandOptions, CommandResult, RunScript, Sandbox, ServerProcess } from "../sandbox/sandbox.ts";
import type { RunnerDirectories, SandboxPermissions } from "../sandbox/spec.ts";
import { executeCommand, executeScript } from "./commands.ts";
import type { WorkspaceConfig } from "./config.ts";
import { listShadowingPaths } from "./diff/changed-paths.ts";
import { throwIfScratchFull, watchScratchSpace } from "./free-space.ts";
import type { SetupReuse, WritableDirectory } from "./layers.ts";
import { buildSandboxSpec } from "./sandbox-spec.ts";
import { SandboxSupervisor } from "./sandbox-supervisor.ts";
import type { CommandWrites } from "./user-edits.ts";
import { type LayerOptions, WorkspaceLayers } from "./workspace-layers.ts";

export interface WorkspaceOptions extends LayerOptions {
  /** The name of its subdirectory in the task's scratch directory. */
  name: string;
  permissions: SandboxPermissions;
  /** Called when commands exceed a resource limit, after which the sandbox exits. Default: `config.onLimitExceeded`. */
  onLimitExceeded?: WorkspaceConfig["onLimitExceeded"] | undefined;
}

/** A private, writable instance of a task's checkout, with a sandbox that starts on demand. */
export class Workspace implements Sandbox {
  readonly config: WorkspaceConfig;
  /** Its directory in scratch space. */
  readonly directory: string;
  /** The subdirectory that receives what commands write. */
  readonly layer: string;
  /** The checkout's path in the sandbox. */
  readonly root: string;
  readonly #layers: WorkspaceLayers;
  readonly #supervisor: SandboxSupervisor;
  #permissions: SandboxPermissions;
  #logFileCount = 0;
  #remountCountAtLastCommand: number | undefined;

  constructor(workspaceConfig: WorkspaceConfig, options: WorkspaceOptions) {
    this.config = workspaceConfig;
    this.directory = path.join(workspaceConfig.directory, options.name);
    this.#layers = new WorkspaceLayers(workspaceConfig, this.directory, options);
    this.layer = this.#layers.layer;
    this.root = workspaceConfig.pathPerWorkspace ? path.join(this.layer, "root") : workspaceConfig.mountPath;
    this.#permissions = options.permissions;
    const onLimitExceeded = options.onLimitExceeded ?? workspaceConfig.onLimitExceeded;
    this.#supervisor = new SandboxSupervisor(() => this.#launchSandbox(onLimitExceeded), this.#layers.overlay);
    fs.mkdirSync(path.join(this.directory, "io"), { recursive: true });
  }

  get permissions(): SandboxPermissions {
    return this.#permissions;
  }

  get fromSetup(): SetupReuse {
    return this.#layers.fromSetup;
  }

  get warmLayers(): readonly string[] {
    return this.#layers.warmLayers;
  }

  listWritableDirectories = (): WritableDirectory[] => this.#layers.listWritableDirectories();

  /** Starts the sandbox if necessary, and resolves to the sandbox paths of the runner's directories. */
  start = (): Promise<RunnerDirectories> => this.#enqueue(async (sandbox) => sandbox.directories);

  /** Throws a `TaskTermination` if the command fails and the scratch disk was full while it ran. */
  run = (command: string, options: CommandOptions): Promise<CommandResult> =>
    this.#enqueue(async (sandbox) => {
      const { remountCount } = this.#supervisor;
      const wasRestarted = remountCount > (this.#remountCountAtLastCommand ?? remountCount);
      this.#remountCountAtLastCommand = remountCount;
      const context = {
        sandbox,
        overlay: this.#layers.overlay,
        secrets: this.config.secrets,
        logFile: this.#allocateLogFile(),
        wasRestarted,
      };
      const spaceMonitor = watchScratchSpace(this.config.directory);
      const result = await executeCommand(context, command, options).finally(spaceMonitor.stop);
      if (result.exitCode !== 0 && !options.signal.aborted) spaceMonitor.throwIfFull(result.output);
      return result;
    });

  /** Like `run`, but reverts and reports the command's writes that cannot be separated from a concurrent user edit. */
  async runIsolated(command: string, options: CommandOptions): Promise<CommandResult> {
    const { overlay } = this.#layers;
    if (!overlay) return this.run(command, options);
    const previousPaths = listShadowingPaths(this);
    await this.isolateUserEdits(previousPaths);
    const writes: CommandWrites = { previousPaths: new Set(previousPaths), discardedFiles: [] };
    overlay.commandWrites = writes;
    try {
      const result = await this.run(command, options);
      if (!options.signal.aborted) await this.isolateUserEdits(listShadowingPaths(this));
      if (writes.discardedFiles.length === 0) return result;
      const names = this.config.secrets.mask(writes.discardedFiles.map(fromGitPath).join(", "));
      const notice = `[The user edited these files during the command, so its changes to them were reverted. Make those changes again: ${names}]`;
      return { ...result, output: `${result.output}\n${notice}` };
    } finally {
      overlay.commandWrites = undefined;
    }
  }

  saveOutput = (text: string): Promise<string> =>
    this.#enqueue(
      async ({ directories }) => {
        const logFile = this.#allocateLogFile();
        await fs.promises.writeFile(logFile, text);
        return path.join(directories.io, path.basename(logFile));
      },
      { reusesScan: true },
    );

  #allocateLogFile(): string {
    return path.join(this.directory, "io", `output-${++this.#logFileCount}.log`);
  }

  /** Consecutive scripts, such as those that make a patch, share one scan of the checkout. */
  runScript: RunScript = (source, options) =>
    this.#enqueue((sandbox) => executeScript(sandbox, this.root, source, options), { reusesScan: true });

  serve = (command: string, cwd: string): Promise<ServerProcess> =>
    this.#enqueue(async (sandbox) => sandbox.serve(`cd -- ${quoteShellWord(cwd)} && exec ${command}`));

  allowHost(host: string): void {
    this.#supervisor.allowHost(host);
  }

  /** Stops all processes if `permissions` differ from the current ones. Files are kept. */
  async setPermissions(permissions: SandboxPermissions): Promise<void> {
    if (JSON.stringify(permissions) === JSON.stringify(this.#permissions)) return;
    await this.stop();
    this.#permissions = permissions;
  }

  /** Adds layers of build output below the upper layer. Stops all processes. */
  async addWarmLayers(layers: string[]): Promise<void> {
    await this.stop();
    this.#layers.addWarmLayers(layers);
  }

  /** Turns the upper layer into the setup layer, and continues with an empty layer above it. */
  async sealAsSetup(): Promise<void> {
    await this.isolateUserEdits("all");
    await this.stop();
    this.#layers.sealAsSetup();
  }

  /** Discards everything that commands have written. */
  async reset(): Promise<void> {
    await this.stop();
    await this.#layers.removeLayer();
  }

  /**
   * Whether a command may have observed a change to the checkout. Each path counts once, since later workspaces get
   * its recorded version. Throws a `TaskTermination` if that version cannot be restored.
   */
  async hasObservedCheckoutChange(): Promise<boolean> {
    const { overlay } = this.#layers;
    if (!overlay) return false;
    await overlay.scanCheckout("all");
    this.config.isolation.assertRestorable();
    return overlay.hasChangedSinceFirstCommand();
  }

  /**
   * Ensures that the workspace contains no user edit in `files`, or with "all" in any file. Resolves to the number
   * of checkout changes that it is isolated from.
   */
  async isolateUserEdits(files: GitPath[] | "all"): Promise<number> {
    const { overlay } = this.#layers;
    if (!overlay) return 0;
    await overlay.scanCheckout(files);
    if (overlay.isStale()) await this.start();
    return overlay.mountedChangeCount;
  }

  /** Kills all processes immediately. */
  kill = (): Promise<void> => this.#supervisor.kill();

  /** Kills all processes after the queued jobs have finished. */
  stop = (): Promise<void> => this.#supervisor.stop();

  /** Kills all processes, and rejects further jobs. */
  close = (): Promise<void> => this.#supervisor.close();

  #enqueue<Result>(
    job: (sandbox: RunningSandbox) => Promise<Result>,
    options?: { reusesScan: boolean },
  ): Promise<Result> {
    return this.#supervisor.enqueue(job, options).catch((error) => {
      throwIfScratchFull(this.config.directory, getErrorMessage(error));
      throw error;
    });
  }

  #launchSandbox(onLimitExceeded: WorkspaceConfig["onLimitExceeded"]): Promise<RunningSandbox> {
    const { config, directory, layer, root } = this;
    return this.#layers.mount((mounts) =>
      launchSandbox(
        buildSandboxSpec(config, { ...mounts, directory, layer, root, onLimitExceeded }, this.#permissions),
        config.watchdog,
      ),
    );
  }
}
