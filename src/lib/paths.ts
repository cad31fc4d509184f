import path from "node:path";

/** A lexical comparison, so both paths must be normalized by `path.resolve`. A directory is within itself. */
export const isWithin = (file: string, directory: string): boolean =>
  file === directory || file.startsWith(directory.endsWith(path.sep) ? directory : directory + path.sep);

/** Outermost first: "a/b/c" gives "a" and "a/b", and "/a/b" gives "/" and "/a". */
export const listParentDirectories = (file: string): string[] =>
  Array.from(file.matchAll(/\//g), ({ index }) => file.slice(0, index) || "/");
