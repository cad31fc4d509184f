// Identifies what is on disk at a path, so that a transaction can detect a concurrent edit.

import { createHash } from "node:crypto";
import fs from "node:fs";
import { getErrorCode } from "../../lib/errors.ts";
import { type GitPath, toHostPath } from "../../lib/git-paths.ts";
import { listParentDirectories } from "../../lib/paths.ts";

/** A file's type, permissions and content hash. Undefined for a directory or a missing file. */
export type FileVersion = string | undefined;

/** Unlike `tryLstat` in lib/fs.ts, it throws if it cannot determine whether `file` exists. */
export function lstatIfExists(file: fs.PathLike): fs.Stats | undefined {
  try {
    return fs.lstatSync(file, { throwIfNoEntry: false });
  } catch (error) {
    if (getErrorCode(error) === "ENOTDIR") return undefined;
    throw error;
  }
}

export function readFileVersion(file: fs.PathLike): FileVersion {
  const stats = lstatIfExists(file);
  if (!stats || stats.isDirectory()) return undefined;
  const hash = createHash("sha256");
  if (stats.isSymbolicLink()) hash.update(fs.readlinkSync(file, "buffer"));
  else if (stats.isFile()) hash.update(fs.readFileSync(file));
  return `${stats.mode.toString(8)} ${hash.digest("hex")}`;
}

/** False if a parent of `file` is missing, a file or a symlink. A symlink could lead out of `root`. */
export const hasParentDirectories = (root: string, file: GitPath): boolean =>
  listParentDirectories(file).every((parent) => lstatIfExists(toHostPath(root, parent))?.isDirectory());

export const readCheckoutVersions = (root: string, files: GitPath[]): Map<GitPath, FileVersion> =>
  new Map(
    [...new Set(files)].map((file) => [
      file,
      hasParentDirectories(root, file) ? readFileVersion(toHostPath(root, file)) : undefined,
    ]),
  );
