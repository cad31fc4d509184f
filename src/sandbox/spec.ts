// Describes a sandbox to start. `workspace/` builds it, and the sandbox has no other information about the task.

import type { Env } from "../lib/env.ts";
import type { SandboxMode, TaskLimits } from "../task/task.ts";
import type { TaskTermination } from "../transcript/termination.ts";

export interface SandboxSpec {
  /** A host directory private to this sandbox. Its `io` subdirectory contains the pipes, input and logs of commands. */
  directory: string;
  /** The initial working directory, as a path inside the sandbox. */
  cwd: string;
  permissions: SandboxPermissions;
  /** The host's environment. Commands get only an allowlist of it, and what `permissions.env` names. */
  hostEnv: Env;
  /** The PATH on which to find `bwrap`, `unshare` and `mount`. */
  searchPath: string;
  /** Host paths. In a confined sandbox, each is mounted at /run/runner/<key>. */
  runnerDirectories: RunnerDirectories;
  /** This and the following fields are ignored in `danger-full-access` mode. */
  fileSystem: FileSystemSpec;
  limits: ResourceLimits;
  /** Called when commands exceed a resource limit. The sandbox then stops itself. */
  onLimitExceeded(termination: TaskTermination): void;
  onNetworkDecision(decision: NetworkDecision): void;
}

/** What the commands of one phase may do: setup, a turn, the checks or an MCP server. */
export interface SandboxPermissions {
  mode: SandboxMode;
  /** The hosts that the proxy allows, or null for no proxy at all. A host may be added while commands run. */
  network: string[] | null;
  /** The ports of the host's loopback that commands may reach. */
  services: number[];
  /** `NAME` inherits the host's variable. `NAME=value` sets one, overriding the runner's defaults. */
  env: string[];
  /** Whether the sandbox is for one long-lived program, started with `serve`. */
  isServer?: boolean;
}

/** The runner's directories that commands need. All are read-only except `patching`. */
export interface RunnerDirectories {
  /** The `io` subdirectory of `SandboxSpec.directory`. */
  io: string;
  /** Contains the `apply_patch` program. */
  bundle: string;
  /** Git's index and new objects, while a patch is made or applied. */
  patching: string;
  [name: string]: string;
}

/** All the files that commands see, besides /proc, /dev and the runner's directories. */
export interface FileSystemSpec {
  /** Mounted before bubblewrap starts, so that `mounts` can use them as sources. */
  overlays: Overlay[];
  /** Paths in the overlays' upper directories, to mark as deleted before they are mounted. */
  whiteouts: string[];
  /** If two mounts have the same target, the later one takes precedence. */
  mounts: Mount[];
  /** Paths inside `mounts` that appear as an empty file or directory. */
  hiddenPaths: string[];
  /** Symbolic links to make, each with its target. */
  symlinks: [link: string, target: string][];
}

interface Overlay {
  /** The upper layer, inside `SandboxSpec.directory`. It is also the overlay's mount point. */
  upper: string;
  /** The lower layers, topmost first. */
  lower: string[];
}

export interface Mount {
  source: string;
  target: string;
  writable: boolean;
  /** Its backing host directories that previous commands wrote to. Symlinks on mount point paths are removed there. */
  writtenDirectories?: string[];
}

export interface ResourceLimits extends Pick<TaskLimits, "processes" | "memoryBytes" | "diskBytes"> {
  /** The host directory whose size counts towards `diskBytes`. */
  diskDirectory: string;
}

export interface NetworkDecision {
  host: string;
  port: number;
  allowed: boolean;
  reason: string;
}
