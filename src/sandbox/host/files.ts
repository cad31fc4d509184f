// Selects the host files that commands can see. Any other host path does not exist in the sandbox.

import fs from "node:fs";
import path from "node:path";
import type { Env } from "../../lib/env.ts";
import { isExistingPath, listDirectory, resolveRealPath, tryLstat, tryStat } from "../../lib/fs.ts";
import { isWithin } from "../../lib/paths.ts";
import type { Mount } from "../spec.ts";
import { findCaches, findToolHomes, type HostCache, PRIVATE_IN_CACHE } from "./caches.ts";
import { findToolchainCredentials } from "./credential-files.ts";
import { CERTIFICATE_VARIABLES } from "./environment.ts";
import { listSystemInfoMounts } from "./system-info.ts";
import { findToolchains } from "./toolchains.ts";

export interface HostFiles {
  /** Top-level links such as /bin, with their targets. */
  links: [string, string][];
  /** System directories and toolchains, read-only. */
  readable: string[];
  /** The directories among those that `pip install` or `npm install -g` could write to on the host. */
  installable: string[];
  /** Files and directories inside `readable` and `caches` that are replaced by empty ones. */
  maskedPaths: string[];
  /** Package caches, privately writable. */
  caches: HostCache[];
  /** Directories that, like the home, start empty and are privately writable. */
  toolHomes: string[];
  /** The parts of /sys that describe CPUs, memory and their limits. */
  systemInfo: Mount[];
}

const SYSTEM_DIRECTORIES = [
  "/usr",
  "/etc",
  "/bin",
  "/sbin",
  "/lib",
  "/lib32",
  "/lib64",
  "/nix/store",
  "/var/lib/ca-certificates",
];
/** World-readable config files that often contain a token. */
const SYSTEM_SETTINGS = [
  ...["environment", "npmrc", "gitconfig", "pip.conf", "xdg/pip/pip.conf", "uv/uv.toml", "conda/.condarc"],
  ...["apt/auth.conf", "apt/auth.conf.d", "docker", "kubernetes", "rancher"],
].map((name) => `/etc/${name}`);

const createWithinPredicate = (directories: string[]) => (file: string) =>
  directories.some((directory) => isWithin(file, directory));

export async function findHostFiles(env: Env): Promise<HostFiles> {
  const system = SYSTEM_DIRECTORIES.filter((directory) => tryLstat(directory)?.isDirectory());
  const links = SYSTEM_DIRECTORIES.filter((file) => tryLstat(file)?.isSymbolicLink());
  const isSystem = createWithinPredicate([...system, ...links]);

  const toolchains = findToolchains(env);
  // A toolchain directory is already mounted in full, and bubblewrap cannot create a mount point in a system directory.
  const isMountable = (directory: string) =>
    isWithin(directory, "/usr/local") && isExistingPath(directory) && resolveRealPath(directory) === directory;
  const toolHomes = findToolHomes(env).filter(
    (toolHome) => !toolchains.includes(toolHome) && (!isSystem(toolHome) || isMountable(toolHome)),
  );
  const certificates = CERTIFICATE_VARIABLES.map((name) => env[name]).filter(isExistingPath);
  const extraPaths = [...toolchains, ...certificates.map((file) => path.resolve(file))];
  const inToolHomes = extraPaths.filter(createWithinPredicate(toolHomes));
  const mountedPaths = [
    ...filterOutermostPaths(extraPaths.filter((file) => !isSystem(file))),
    ...filterOutermostPaths(inToolHomes),
  ];

  const readable = [...new Set([...system, ...mountedPaths])];

  const installations = new Set(["/usr", "/usr/local", "/etc/maven", ...toolchains]);
  const settings = [...SYSTEM_SETTINGS, ...[...installations].flatMap(findToolchainCredentials)];
  const hostFiles = {
    links: links.map((link): [string, string] => [link, fs.readlinkSync(link)]),
    readable,
    installable: [...new Set(["/usr/local", ...mountedPaths])].filter(isOwnedDirectory),
    caches: findCaches(env),
    toolHomes,
    systemInfo: listSystemInfoMounts(),
  };
  const caches = hostFiles.caches.map(({ directory }) => directory);
  const inCaches = caches.flatMap((directory) => PRIVATE_IN_CACHE.map((name) => `${directory}/${name}`));
  const exposed = resolveSandboxPaths([...settings, ...inCaches], [...readable, ...caches]);
  // Root owns /etc/shadow and the host's keys, and needs no capability to read them.
  const restricted = findNonWorldReadablePaths("/etc", tryStat("/etc")?.dev);
  return { ...hostFiles, maskedPaths: filterOutermostPaths([...exposed, ...restricted]) };
}

/** Finds the non-empty files and directories under `directory`, on `device`, that are not world-readable. */
function findNonWorldReadablePaths(directory: string, device: number | undefined): string[] {
  return listDirectory(directory).flatMap((entry) => {
    if (entry.isSymbolicLink()) return [];
    const file = `${directory}/${entry.name}`;
    const stats = tryLstat(file);
    if (!stats) return [];
    if (!(stats.mode & fs.constants.S_IROTH)) return stats.size ? [file] : [];
    return stats.isDirectory() && stats.dev === device ? findNonWorldReadablePaths(file, device) : [];
  });
}

/** Returns each path at which `files` appear under `readable`. None is a symlink, which bubblewrap cannot mount on. */
function resolveSandboxPaths(files: string[], readable: string[]): string[] {
  const roots = readable.map((root) => ({ root, real: fs.realpathSync.native(root) }));
  return files
    .filter(fs.existsSync)
    .map(resolveRealPath)
    .flatMap((file) =>
      roots.flatMap(({ root, real }) => (isWithin(file, real) ? [root + file.slice(real.length)] : [])),
    );
}

/** An overlay cannot write under a directory that another user owns. */
function isOwnedDirectory(file: string): boolean {
  const stats = tryStat(file);
  return !!stats?.isDirectory() && stats.uid === process.getuid?.();
}

function filterOutermostPaths(paths: string[]): string[] {
  const pathSet = new Set(paths);
  const isInside = (file: string): boolean =>
    file !== "/" && (pathSet.has(path.dirname(file)) || isInside(path.dirname(file)));
  return [...pathSet].filter((file) => !isInside(file));
}
