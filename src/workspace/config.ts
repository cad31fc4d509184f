import path from "node:path";
import { findRepositoryRoot } from "../git/location.ts";
import type { Env } from "../lib/env.ts";
import { resolveRealPath } from "../lib/fs.ts";
import { fromGitPath, type GitPath, toGitPath } from "../lib/git-paths.ts";
import { isWithin } from "../lib/paths.ts";
import type { Secrets } from "../lib/secrets.ts";
import type { Watchdog } from "../sandbox/bubblewrap/watchdog.ts";
import { replaceAliasesWithSymlinks, resolveAlias } from "../sandbox/host/aliases.ts";
import { getHomeDirectory } from "../sandbox/host/environment.ts";
import type { HostFiles } from "../sandbox/host/files.ts";
import { excludeReadablePaths } from "../sandbox/host/ignored-files.ts";
import type { Task } from "../task/task.ts";
import { isUnconfined } from "../task/task.ts";
import type { EmitEvent } from "../transcript/events.ts";
import type { TaskTermination } from "../transcript/termination.ts";
import type { CheckoutSnapshot } from "./snapshot/checkout.ts";
import type { SnapshotIsolation } from "./snapshot/isolation.ts";
import { countFilesUnder } from "./snapshot/listing.ts";

export interface WorkspaceConfigOptions {
  task: Task;
  checkout: CheckoutSnapshot;
  isolation: SnapshotIsolation;
  /** Reads of the starting tree, keyed by file list. Shared by all tasks that share `checkout`. */
  startingFileCache: Map<string, Promise<Map<GitPath, string>>>;
  host: HostFiles;
  watchdog: Watchdog;
  env: Env;
  /** The task's scratch directory. */
  directory: string;
  /** Host directories that are hidden from commands, even inside a readable directory. */
  hiddenDirectories: string[];
  out: string;
  bundleDir: string;
  /** A checkout of the trusted ref, which commands may read. */
  trustedCheckout?: string | undefined;
  /** Context fetched from GitHub, which commands may read. */
  contextDirectory?: string | undefined;
  /** If the checkout is a merge with conflicts: the pull request's head commit. */
  conflictedHead?: string | undefined;
  secrets: Secrets;
  emit: EmitEvent;
  signal: AbortSignal;
  onLimitExceeded(termination: TaskTermination): void;
}

export interface MountStrategy {
  /** How a workspace provides the checkout. */
  kind: "overlay" | "copy";
  /** The reason for a copy, with a hint, unless the task requested one. */
  copyReason: string | undefined;
  /** Whether overlays can be mounted at all, for example on caches. */
  overlays: boolean;
}

/** The immutable configuration that the workspaces of one task share. */
export type WorkspaceConfig = Readonly<WorkspaceConfigOptions & MountStrategy & DerivedConfig>;

interface DerivedConfig {
  /** Some of the task's commands run on the host, without a sandbox. */
  unconfined: boolean;
  /** Commands access each workspace at its path in scratch space instead of the checkout's path. */
  pathPerWorkspace: boolean;
  /** Where the sandbox mounts the checkout, unless `pathPerWorkspace` is set. */
  mountPath: string;
  /** Absolute paths of the credential files that are hidden from commands. */
  hiddenCredentials: string[];
  /** The hidden files that a workspace contains as ciphertext. */
  ciphertextFiles: GitPath[];
  /** The other hidden files, and the output directory if it is in the checkout. */
  removedPaths: string[];
  /** The task's additional read-only paths, outside the checkout. */
  readablePaths: string[];
  /** The directory of the setup layer. Tasks may share it. */
  setupLayer: string;
}

export function createWorkspaceConfig(options: WorkspaceConfigOptions, strategy: MountStrategy): WorkspaceConfig {
  const { task, checkout } = options;
  const unconfined = isUnconfined(task);
  // These tasks' clones have the ignored files of the user's checkout. A virtualenv among them has absolute paths.
  const hasCopiedFiles = task.verify || (task.needs.length > 0 && task.ref === null);
  const sourceRoot = hasCopiedFiles && path.isAbsolute(task.repo) && findRepositoryRoot(resolveRealPath(task.repo));
  const mountPath = sourceRoot || checkout.root;
  const readPaths = task.sandbox.read
    .map((file) => path.resolve(mountPath, file))
    .map((file) => resolveAlias(file, mountPath) ?? file)
    .map((file) => (isWithin(file, mountPath) ? path.resolve(checkout.root, path.relative(mountPath, file)) : file));
  const readableInCheckout = readPaths.filter((file) => isWithin(file, checkout.root) && file !== checkout.root);
  const isHidden = (file: string) =>
    !readableInCheckout.some((readablePath) => isWithin(file, readablePath) || isWithin(readablePath, file));
  const toCheckoutPath = (file: GitPath) => path.join(checkout.root, fromGitPath(file));
  const imagePaths = task.turns
    .flatMap(({ images = [] }) => images.filter((image) => /\.(png|jpe?g|gif|webp)$/i.test(image)))
    .map((image) => path.resolve(checkout.root, image));
  const removed = excludeReadablePaths(checkout.credentials, [...readableInCheckout, ...imagePaths]);
  const ciphertextFiles = checkout.encrypted.filter((file) => isHidden(toCheckoutPath(file)));
  return {
    ...options,
    ...strategy,
    host: replaceAliasesWithSymlinks(options.host, mountPath, getHomeDirectory(options.env)),
    unconfined,
    // Without a sandbox, nothing can be mounted over the checkout.
    pathPerWorkspace: unconfined,
    mountPath,
    hiddenCredentials: [...removed, ...ciphertextFiles.map(toCheckoutPath)],
    ciphertextFiles,
    removedPaths: [...removed, ...listOutputInCheckout(checkout, options.out, task.id)],
    readablePaths: readPaths.filter((file) => !isWithin(file, checkout.root)),
    setupLayer: path.join(options.directory, "setup"),
  };
}

/** Returns `out` if it is in the checkout, or only the task's subdirectory if `out` also contains repository files. */
function listOutputInCheckout({ root, files }: CheckoutSnapshot, out: string, taskId: string): string[] {
  if (!isWithin(out, root)) return [];
  const isShared = out === root || countFilesUnder(files, toGitPath(path.relative(root, out))) > 0;
  return [isShared ? path.join(out, taskId) : out];
}
