// Turns a `FileSystemSpec` into bubblewrap's arguments, and into the fstab that the launcher mounts first.

import fs from "node:fs";
import path from "node:path";
import { resolveRealPath, tryLstat, tryReadFile } from "../../lib/fs.ts";
import { isWithin } from "../../lib/paths.ts";
import type { FileSystemSpec, Mount, RunnerDirectories, SandboxSpec } from "../spec.ts";
import profileScript from "./profile.sh";
import { RUNNER_DIRECTORY } from "./start.ts";

/** One of bubblewrap's file system options. Its last argument is the path in the sandbox. */
type MountOption = [flag: string, ...paths: string[]];

const getTarget = (option: MountOption) => option.at(-1) ?? "";
const getDepth = (option: MountOption) => getTarget(option).split("/").length;
const toBindOption = ({ source, target, writable }: Mount): MountOption => [
  writable ? "--bind" : "--ro-bind",
  source,
  target,
];

/** Returns the paths of the runner's directories inside a confined sandbox. */
export function getSandboxDirectories(directories: RunnerDirectories): RunnerDirectories {
  return {
    ...directories,
    ...Object.fromEntries(Object.keys(directories).map((name) => [name, `${RUNNER_DIRECTORY}/${name}`])),
  };
}

export function buildMountArguments({ fileSystem, runnerDirectories }: SandboxSpec): string[] {
  const { mounts, hiddenPaths, symlinks } = fileSystem;
  const options: MountOption[] = [
    ...mounts.map(toBindOption),
    ...buildProfileOptions(fileSystem, runnerDirectories.io),
    ...buildHideOptions(hiddenPaths, runnerDirectories.io),
    ...Object.entries(runnerDirectories).map(([name, source]) =>
      toBindOption({ source, target: `${RUNNER_DIRECTORY}/${name}`, writable: name === "patching" }),
    ),
    ...symlinks.map(([link, to]): MountOption => ["--symlink", to, link]),
    ["--proc", "/proc"],
    ["--dev", "/dev"],
  ];
  for (const mount of mounts) removeBlockingSymlinks(mount, options.map(getTarget));
  // A parent directory must be mounted before its children.
  options.sort((a, b) => getDepth(a) - getDepth(b));
  return [...options.flat(), "--remount-ro", "/"];
}

/** Wraps the host's /etc/profile in `profile.sh`, if commands may see it. */
function buildProfileOptions({ mounts, hiddenPaths }: FileSystemSpec, io: string): MountOption[] {
  const profile = resolveRealPath("/etc/profile");
  const isMounted =
    mounts.some(({ source }) => isWithin(profile, source)) &&
    !hiddenPaths.some((hiddenPath) => isWithin(profile, hiddenPath));
  const text = isMounted ? tryReadFile(profile) : undefined;
  if (text === undefined) return [];
  fs.writeFileSync(path.join(io, "host-profile"), text);
  fs.writeFileSync(path.join(io, "profile"), profileScript);
  return [["--ro-bind", path.join(io, "profile"), profile]];
}

/** Mounts an empty directory or file over each path. */
function buildHideOptions(paths: string[], io: string): MountOption[] {
  const empty = path.join(io, "empty");
  fs.writeFileSync(empty, "");
  return paths.flatMap((file): MountOption[] => {
    const stats = tryLstat(file);
    if (!stats) return [];
    if (stats.isDirectory()) return [["--tmpfs", file]];
    if (!file.endsWith("/settings.xml")) return [["--ro-bind", empty, file]];
    // Maven fails to start if its settings file is empty.
    fs.writeFileSync(`${empty}.xml`, "<settings/>\n");
    return [["--ro-bind", `${empty}.xml`, file]];
  });
}

/** Bubblewrap creates mount points in writable directories, and must not follow a symlink that a command left there. */
function removeBlockingSymlinks(mount: Mount, mountPoints: string[]): void {
  const nestedMountPoints = mountPoints.filter((target) => target !== mount.target && isWithin(target, mount.target));
  for (const directory of mount.writtenDirectories ?? []) {
    for (const mountPoint of nestedMountPoints) {
      let file = directory;
      for (const part of path.relative(mount.target, mountPoint).split("/")) {
        file = path.join(file, part);
        const stats = tryLstat(file);
        if (stats?.isSymbolicLink()) fs.unlinkSync(file);
        if (!stats?.isDirectory()) break;
      }
    }
  }
}

/**
 * Creates the overlays' work directories and returns their fstab. Its paths are relative and refer to the lower layers
 * through symlinks, so that no user-controlled name needs escaping.
 */
export function prepareOverlays(directory: string, overlays: FileSystemSpec["overlays"]): string {
  if (overlays.length === 0) return "";
  // `volatile` avoids syncing the entire disk on unmount, but its work directory cannot be reused.
  const work = path.basename(fs.mkdtempSync(path.join(directory, "work-")));
  const lines = overlays.map(({ upper, lower }, index) => {
    const workdir = `${work}/${index}`;
    const upperdir = path.relative(directory, upper);
    fs.mkdirSync(path.join(directory, workdir));
    const links = lower.map((source, level) => {
      fs.symlinkSync(source, path.join(directory, `${workdir}-lower${level}`));
      return `${workdir}-lower${level}`;
    });
    const options = `lowerdir=${links.join(":")},upperdir=${upperdir},workdir=${workdir},userxattr,volatile`;
    return `${path.basename(upper)} ${upperdir} overlay ${options} 0 0\n`;
  });
  return lines.join("");
}
