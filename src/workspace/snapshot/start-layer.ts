// The start layer is between the live checkout and the layers that commands write. It contains the recorded version of
// each path that the user has changed since the snapshot, and a whiteout for each new path. It mirrors the host's
// absolute paths, so one directory serves the working tree and every git directory.

import fs from "node:fs";
import path from "node:path";
import { tryLstat } from "../../lib/fs.ts";
import { type GitPath, toGitPath, toHostPath } from "../../lib/git-paths.ts";
import { runProcess } from "../../lib/process.ts";

export const getStartLayer = (snapshotDirectory: string, hostDirectory = ""): string =>
  path.join(snapshotDirectory, "start", hostDirectory);

/** `file` is absolute. */
export const toStartLayerPath = (snapshotDirectory: string, file: GitPath): Buffer =>
  toHostPath(getStartLayer(snapshotDirectory), file.slice(1));

export const toAbsoluteGitPath = (root: string, file: GitPath): GitPath => path.join(toGitPath(root), file);
export const toPathBuffer = (file: GitPath): Buffer => Buffer.from(file, "latin1");

/** Creates the parent directory of `file`, and returns `file`. */
export function ensureParentDirectory(file: Buffer): Buffer {
  fs.mkdirSync(file.subarray(0, file.lastIndexOf("/")), { recursive: true });
  return file;
}

/** Copies a file or symlink with its mode and timestamps. Skips other types, since reading a FIFO would block. */
export function copyEntry(from: Buffer, to: Buffer): void {
  const stats = fs.lstatSync(from);
  if (stats.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(from, "buffer"), to);
  else if (stats.isFile()) fs.copyFileSync(from, to, fs.constants.COPYFILE_FICLONE);
  else return;
  fs.lutimesSync(to, stats.atimeMs / 1000, stats.mtimeMs / 1000);
}

/** Far below any file system's limit on hard links per inode. */
const LINKS_PER_WHITEOUT = 1000;

export const writeWhiteouts = (snapshotDirectory: string, files: GitPath[]): Promise<void> =>
  linkWhiteouts(
    snapshotDirectory,
    files.map((file) => ensureParentDirectory(toStartLayerPath(snapshotDirectory, file))),
  );

/** Node cannot create a whiteout, so `mknod` creates one in `scratchDirectory`, and `targets` are hard links to it. */
export async function linkWhiteouts(scratchDirectory: string, targets: fs.PathLike[]): Promise<void> {
  const whiteout = path.join(scratchDirectory, "whiteout");
  for (const [index, target] of targets.entries()) {
    if (index % LINKS_PER_WHITEOUT === 0) {
      fs.rmSync(whiteout, { force: true });
      await runProcess("mknod", [whiteout, "c", "0", "0"]);
    }
    if (!tryLstat(target)) fs.linkSync(whiteout, target);
  }
}

/**
 * Applies `layer` to `copy` as an overlay would, and returns the files written. No process may be using `copy`.
 * With "under", existing files are not overwritten.
 */
export function addLayerToCopy(layer: string, copy: string, position: "over" | "under"): GitPath[] {
  const written: GitPath[] = [];
  const copyChildren = (directory: GitPath) => {
    for (const name of fs.readdirSync(toHostPath(layer, directory), "latin1")) {
      const file = path.join(directory, name);
      const [from, to] = [toHostPath(layer, file), toHostPath(copy, file)];
      const stats = fs.lstatSync(from);
      const existingStats = tryLstat(to);
      if (existingStats && !(stats.isDirectory() && existingStats.isDirectory())) {
        if (position === "under") continue;
        fs.rmSync(to, { recursive: true });
      }
      if (stats.isDirectory()) {
        fs.mkdirSync(to, { recursive: true });
        copyChildren(file);
      } else {
        copyEntry(from, to);
        written.push(file);
      }
    }
  };
  copyChildren("");
  return written;
}

export function hasNoSymlinkAncestor(root: string, file: GitPath): boolean {
  const parts = file.split("/");
  return parts.every((_, end) => tryLstat(toHostPath(root, parts.slice(0, end).join("/")))?.isDirectory());
}
