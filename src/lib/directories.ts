// Checks that a directory is writable, and describes write errors.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { getErrorCode, getErrorMessage, runIgnoringErrors } from "./errors.ts";
import { getFirstLine } from "./text.ts";

const NO_SPACE_MESSAGE = "no space left on device (ENOSPC)";
const NOT_A_DIRECTORY_MESSAGE = "not a directory";
const PERMISSION_DENIED_MESSAGE = "permission denied";
const MESSAGES_BY_CODE: Record<string, string> = {
  ENOSPC: NO_SPACE_MESSAGE,
  EDQUOT: "disk quota exceeded (EDQUOT)",
  EROFS: "read-only file system (EROFS)",
  EACCES: PERMISSION_DENIED_MESSAGE,
  EPERM: PERMISSION_DENIED_MESSAGE,
  ENOTDIR: NOT_A_DIRECTORY_MESSAGE,
  EEXIST: NOT_A_DIRECTORY_MESSAGE,
  ENOENT: "no such file or directory (ENOENT)",
};

/** Matches the disk-full messages of Node, git and other programs. */
export const NO_SPACE_PATTERN = /no space left on device|ENOSPC|not enough space|disk (is )?full|out of diskspace/i;

/** Returns the error message without git's `remote:` lines, which describe the server. */
export const getLocalErrorMessage = (error: unknown): string => getErrorMessage(error).replace(/^remote:.*/gm, "");

/** `git checkout` omits the errno of a failed write(2), and frees the space by removing the partial files. */
const GIT_WRITE_ERROR = /^error: unable to write file /m;

export const isDiskFull = (error: unknown): boolean =>
  [NO_SPACE_PATTERN, GIT_WRITE_ERROR].some((pattern) => pattern.test(getLocalErrorMessage(error)));

export interface FreeSpace {
  bytes: number;
  inodes: number;
}

export function getFreeSpace(directory: string): FreeSpace {
  const stats = runIgnoringErrors(() => fs.statfsSync(directory));
  // A file system with no fixed size or number of inodes, such as btrfs, gives a total of zero.
  return {
    bytes: stats?.blocks ? stats.bavail * stats.bsize : Infinity,
    inodes: stats?.files ? stats.ffree : Infinity,
  };
}

export const isFreeSpaceBelow = (free: FreeSpace, limit: FreeSpace): boolean =>
  free.bytes < limit.bytes || free.inodes < limit.inodes;

/** A program that fails may first delete its partial files, so the counts need not be zero. */
const MIN_FREE_SPACE: FreeSpace = { bytes: 64 << 10, inodes: 8 };

/**
 * If the disk is full, adds that cause to a failed program's error, so that `isDiskFull` recognises it. Git may report
 * only a symptom, such as an empty commit message. Call it before any cleanup frees space.
 */
export function annotateIfDiskFull(error: unknown, directory: string): unknown {
  if (isDiskFull(error) || !isFreeSpaceBelow(getFreeSpace(directory), MIN_FREE_SPACE)) return error;
  return new Error(`No space left on device at ${directory}.\n${getErrorMessage(error)}`, { cause: error });
}

export const describeWriteError = (error: unknown): string =>
  MESSAGES_BY_CODE[getErrorCode(error) ?? ""] ??
  (isDiskFull(error) ? NO_SPACE_MESSAGE : getFirstLine(getErrorMessage(error)));

/** Writes one byte in `directory`, or throws the system error. A permission check would not detect a full disk. */
export function assertWritable(directory: string): void {
  const file = path.join(directory, `.write-test-${randomUUID()}`);
  try {
    fs.writeFileSync(file, "\n");
  } finally {
    if (fs.existsSync(file)) fs.rmSync(file);
  }
}

/** Creates `directory` if it is missing. Throws the system error unless it is writable. */
export function ensureWritableDirectory(directory: string, mode?: number): void {
  try {
    fs.mkdirSync(directory, { recursive: true, mode });
  } catch (error) {
    // Node reports a read-only or full disk as ENOENT. Writing to the nearest existing parent gives the real cause.
    let parent = path.resolve(directory);
    while (!fs.existsSync(parent)) parent = path.dirname(parent);
    assertWritable(parent);
    throw error;
  }
  assertWritable(directory);
}

/** A required directory is not writable. The message includes the cause and the setting that selects the directory. */
export class UnwritableDirectoryError extends Error {
  readonly exitCode = 4;

  constructor(directory: string, cause: unknown, setting: string) {
    const hint = `Fix the cause, or set ${setting} to a writable directory.`;
    super(`Cannot write to ${directory}: ${describeWriteError(cause)}. ${hint}`);
  }
}
