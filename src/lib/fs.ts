import fs from "node:fs";
import path from "node:path";
import { getErrorCode, ignoreError, runIgnoringErrors } from "./errors.ts";

/** Resolves symlinks. Returns `file` unchanged if it does not exist. */
export const resolveRealPath = (file: string): string => (fs.existsSync(file) ? fs.realpathSync.native(file) : file);

// The following functions treat an inaccessible path as missing.

export const isExistingPath = (file: string | undefined): file is string =>
  !!file && path.isAbsolute(file) && fs.existsSync(file);

export const tryStat = (file: fs.PathLike) => tryStatWith(fs.statSync, file);

export const tryLstat = (file: fs.PathLike) => tryStatWith(fs.lstatSync, file);

function tryStatWith(statSync: typeof fs.statSync, file: fs.PathLike): fs.Stats | undefined {
  try {
    return statSync(file, { throwIfNoEntry: false });
  } catch (error) {
    // ENOTDIR is an ordinary missing path, so it is not logged.
    return getErrorCode(error) === "ENOTDIR" ? undefined : ignoreError(error);
  }
}

export const isReadable = (file: fs.PathLike): boolean =>
  runIgnoringErrors(() => fs.accessSync(file, fs.constants.R_OK) ?? true) ?? false;

export const listDirectory = (directory: string): fs.Dirent[] =>
  (fs.existsSync(directory) && runIgnoringErrors(() => fs.readdirSync(directory, { withFileTypes: true }))) || [];

export const tryReadFile = (file: string): string | undefined =>
  fs.existsSync(file) ? runIgnoringErrors(() => fs.readFileSync(file, "utf8")) : undefined;

/** Reads at most the first `maxBytes` of `file`. */
export function readFirstBytes(file: string, maxBytes: number): Buffer {
  const descriptor = fs.openSync(file, "r");
  try {
    const bytes = Buffer.alloc(maxBytes);
    return bytes.subarray(0, fs.readSync(descriptor, bytes));
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Unlinks `file` before writing. Overwriting in place would affect its readers, and make ext4 flush to disk. */
export function recreateFile(file: string, content: string | Uint8Array): void {
  if (tryLstat(file)) fs.unlinkSync(file);
  fs.writeFileSync(file, content);
}

/** Readers see either the old or the new content. Pass an iterable of chunks for content too large for memory. */
export function writeFileAtomically(file: string, content: string | Uint8Array | Iterable<string | Uint8Array>): void {
  const parts = typeof content === "string" || ArrayBuffer.isView(content) ? [content] : content;
  const temporaryFile = `${file}.${process.pid}.tmp`;
  const descriptor = fs.openSync(temporaryFile, "w");
  try {
    for (const part of parts) fs.writeFileSync(descriptor, part);
    fs.renameSync(temporaryFile, file);
  } catch (error) {
    fs.rmSync(temporaryFile, { force: true });
    throw error;
  } finally {
    fs.closeSync(descriptor);
  }
}
