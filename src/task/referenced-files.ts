// Resolves and reads the files that a task or config references. The host reads them and sends their content to the
// model, so without these checks a task author could read any host file.

import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { findRepositoryRoot } from "../git/location.ts";
import { getErrorCode, InvalidInputError } from "../lib/errors.ts";
import { resolveRealPath, tryStat } from "../lib/fs.ts";
import { isWithin } from "../lib/paths.ts";
import type { ParsedDocument } from "./diagnostics.ts";
import { expandHome } from "./values.ts";

export interface FileLocations {
  cwd: string;
  /** For the Action: files are read from `files`, a copy of the trusted ref. Tasks run on the checkout at `repo`. */
  trustedCopy?: { files: string; repo: string } | undefined;
}

/** Task keys from one origin: the config's `defaults`, a task file, or CLI flags. */
export interface TaskSource extends ParsedDocument {
  /** The base of its relative paths. */
  directory: string;
  /** Whether the operator wrote it, in which case it may reference any host file. */
  trusted: boolean;
  /** Whether it is a task file that git tracks in the config's repository. */
  isTrackedWithConfig?: boolean;
}

export const FILE_EXTENSIONS = {
  text: [".md", ".markdown", ".mdx", ".txt", ".rst", ".prompt"],
  schema: [".json", ".yaml", ".yml"],
  image: [".png", ".jpg", ".jpeg", ".gif", ".webp"],
};

const rebasePath = (file: string, from: string, to: string) =>
  isWithin(file, from) ? path.join(to, path.relative(from, file)) : file;

/** Maps a checkout path to the corresponding path in the trusted copy. */
export const toTrustedCopyPath = (file: string, { trustedCopy }: FileLocations): string =>
  trustedCopy && !isWithin(file, trustedCopy.files) ? rebasePath(file, trustedCopy.repo, trustedCopy.files) : file;

/** Resolves `rawPath` against `directory`. A directory in the trusted copy is first mapped to the checkout. */
export function resolveInCheckout(directory: string, rawPath: string, { trustedCopy }: FileLocations): string {
  return path.resolve(
    trustedCopy ? rebasePath(directory, trustedCopy.files, trustedCopy.repo) : directory,
    expandHome(rawPath),
  );
}

export function assertInTrustedCopy(file: string, { trustedCopy }: FileLocations): void {
  if (
    trustedCopy &&
    isWithin(file, trustedCopy.files) &&
    fs.existsSync(file) &&
    !isWithin(resolveRealPath(file), resolveRealPath(trustedCopy.files))
  ) {
    throw new InvalidInputError("this symlink points outside the repository. Commit the file itself.");
  }
}

/** Resolves `rawPath`. For an untrusted `source`, returns the real path and throws if reading it is not allowed. */
export function resolveReferencedFile(
  rawPath: string,
  kind: keyof typeof FILE_EXTENSIONS,
  source: Pick<TaskSource, "directory" | "trusted">,
  locations: FileLocations,
): string {
  const file = toTrustedCopyPath(path.resolve(source.directory, expandHome(rawPath)), locations);
  assertInTrustedCopy(file, locations);
  if (source.trusted) return file;
  const [resolvedFile, directory] = [resolveRealPath(file), resolveRealPath(source.directory)];
  if (!listProjectRoots(directory, locations).some((root) => isWithin(resolvedFile, root))) {
    throw new InvalidInputError("the file is outside this project, so it cannot be read. Move it into the project.");
  }
  if (path.relative(directory, resolvedFile).split(path.sep).some(isHidden)) {
    throw new InvalidInputError(
      "hidden files and directories are not read, as they may contain credentials. Move the file.",
    );
  }
  if (!FILE_EXTENSIONS[kind].includes(path.extname(resolvedFile).toLowerCase())) {
    throw new InvalidInputError(
      `the resolved file name must end in one of: ${FILE_EXTENSIONS[kind].join(", ")}. Rename it.`,
    );
  }
  return resolvedFile;
}

const isHidden = (name: string): boolean =>
  name.startsWith(".") && !["..", ".github", ".agents", ".codex"].includes(name);

function listProjectRoots(directory: string, { cwd, trustedCopy }: FileLocations): string[] {
  if (trustedCopy) return [resolveRealPath(trustedCopy.files)];
  const projects = [directory, resolveRealPath(cwd)].map((start) => findRepositoryRoot(start) ?? start);
  // cron starts in the home directory, which must not count as a project.
  return [directory, ...projects.filter((root) => !isWithin(os.homedir(), root))];
}

export const MIB = 1024 * 1024;

export function readInputBytes(file: string, maxMib: number): Buffer {
  const stats = tryStat(file);
  if (!stats) throw new InvalidInputError("no such file. Check the path.");
  if (!stats.isFile()) throw new InvalidInputError("not a regular file. Check the path.");
  if (stats.size > maxMib * MIB)
    throw new InvalidInputError(`the file exceeds the limit of ${maxMib} MiB. Shorten it.`);
  try {
    return fs.readFileSync(file);
  } catch (error) {
    throw new InvalidInputError(`the file cannot be read (${getErrorCode(error)}). Check its permissions.`);
  }
}

export const readInputText = (file: string): string => decodeText(readInputBytes(file, 1));

export function decodeText(bytes: Buffer): string {
  if (!isUtf8(bytes) || bytes.includes(0)) throw new InvalidInputError("the file is not UTF-8 text. Save it as UTF-8.");
  return new TextDecoder().decode(bytes).replace(/\r\n?/g, "\n");
}
