import path from "node:path";

/** A path's raw bytes, decoded as latin1, since a file name need not be UTF-8. */
export type GitPath = string;

export const toGitPath = (text: string): GitPath => Buffer.from(text).toString("latin1");
export const fromGitPath = (file: GitPath): string => Buffer.from(file, "latin1").toString();
export const toHostPath = (root: string, file: GitPath): Buffer => Buffer.from(`${toGitPath(root)}/${file}`, "latin1");
/** Converts an absolute path for `fs`. An ASCII path stays a string: buffers double the time of a large walk. */
export const toFsPath = (file: GitPath): string | Buffer =>
  /[\x80-\xff]/.test(file) ? Buffer.from(file, "latin1") : file;
export const splitNul = (bytes: Buffer): string[] => bytes.toString("latin1").split("\0").slice(0, -1);
export const joinNul = (records: readonly string[]): Buffer => Buffer.from([...records, ""].join("\0"), "latin1");

/** Returns the directories that contain `files`, at any depth. "." is the root. */
export function collectAncestorDirectories(files: readonly GitPath[]): Set<GitPath> {
  const directories = new Set(["."]);
  for (const file of files) {
    for (let parent = path.posix.dirname(file); !directories.has(parent); parent = path.posix.dirname(parent))
      directories.add(parent);
  }
  return directories;
}
