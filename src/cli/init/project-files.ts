import fs from "node:fs";
import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { listDirectory, resolveRealPath, tryStat } from "../../lib/fs.ts";
import { isWithin } from "../../lib/paths.ts";
import { listCaptures } from "../../lib/regexp.ts";

/** Read access to a repository's files, by paths relative to `directory`. */
export interface ProjectFiles {
  /** Relative to the repository root, which is ".". */
  directory: string;
  has(name: string): boolean;
  /** Returns the file's text, or "" if it does not exist. */
  read(name: string): string;
  listNames(directory: string): string[];
  openDirectory(directory: string): ProjectFiles;
}

/** Returns the text with LF line endings and no byte order mark, or "" if `file` cannot be read. */
export function readTextOrEmpty(file: string): string {
  const bytes = tryStat(file)?.isFile() ? runIgnoringErrors(() => fs.readFileSync(file)) : undefined;
  return new TextDecoder().decode(bytes).replaceAll("\r\n", "\n");
}

export function openProjectFiles(root: string, directory = "."): ProjectFiles {
  const resolvePath = (name: string) => path.join(root, directory, name);
  return {
    directory,
    openDirectory: (name) => openProjectFiles(root, path.posix.join(directory, name)),
    has: (name) => fs.existsSync(resolvePath(name)),
    // A symlink could point to a private file of the user, whose content must not be copied into the repository.
    read: (name) =>
      isWithin(resolveRealPath(resolvePath(name)), resolveRealPath(root)) ? readTextOrEmpty(resolvePath(name)) : "",
    listNames: (name) => listDirectory(resolvePath(name)).map((entry) => entry.name),
  };
}

/** Strips comments that start with `#`. */
export const stripComments = (text: string): string => text.replace(/(^|\s)#.*/gm, "");

/** Returns the `[name]` section of a TOML or INI file. */
export const getSection = (text: string, name: string): string =>
  stripComments(text)
    .split(/^(?=\[)/m)
    .find((part) => part.startsWith(`[${name}]`)) ?? "";

/** Returns the distinct values of `listCaptures`. */
export const findCaptures = (text: string, pattern: RegExp): string[] => [...new Set(listCaptures(text, pattern))];
