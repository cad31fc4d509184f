// Reads the part of the starting tree in which references to the patched files are searched.

import path from "node:path";
import type { GitPath } from "../../../lib/git-paths.ts";
import { getOrCreate } from "../../../lib/maps.ts";
import type { ReadFiles, ReadLimits } from "../../../workspace/diff/starting-files.ts";
import { type FileListing, listFilesUnder } from "../../../workspace/snapshot/listing.ts";
import { getStem, normalizeName } from "../code-patterns.ts";
import { classifyPath, getFileKind, mayBeProgram } from "../file-roles.ts";

/** In a larger repository, only the files that are nearest to the patch are read. */
const BASE_FILE_COUNT = 2000;
const FILES_PER_PATCHED_FILE = 10;
/** Exceeds the distance between a file and its test in a parallel directory tree. */
const NAMESAKE_PRIORITY = 100;
export const SEARCH_LIMITS: ReadLimits = { maxFileBytes: 1 << 20, maxTotalBytes: 24 << 20 };

/** Returns the name of the module that `file` is or tests: "price" for `price.js`, `test_price.py` and `PriceTest.java`. */
export function getSubjectName(file: GitPath): string {
  const stem = getStem(file);
  const name = /^(index|__init__|mod)$/.test(stem) ? path.posix.basename(path.posix.dirname(file)) : stem;
  return normalizeName(name.replace(/^tests?[_-]|^Test(?=[A-Z])|[_-](tests?|spec)$|(?<=.)(Tests?|IT|Spec)$/, ""));
}

/** Returns a function for the number of directory steps from a file to the nearest of `origins`. */
function createDistanceFunction(origins: GitPath[]): (file: GitPath) => number {
  const distances = new Map<GitPath, number>();
  for (const origin of origins) {
    for (let directory = origin, steps = 0; directory !== "."; steps++) {
      directory = path.posix.dirname(directory);
      distances.set(directory, Math.min(steps, distances.get(directory) ?? steps));
    }
  }
  function getDistance(directory: GitPath): number {
    return getOrCreate(distances, directory, () =>
      directory === "." ? 0 : getDistance(path.posix.dirname(directory)) + 1,
    );
  }
  return (file) => getDistance(path.posix.dirname(file));
}

const mayHaveReferences = (file: GitPath) =>
  mayBeProgram(file) || getFileKind(file) === "manifest" || classifyPath(file) === "setting";

/** Returns the text of `origins`, of the tests that are named after them, and of the code that is nearest to them. */
export function readNearbyFiles(listing: FileListing, origins: GitPath[], read: ReadFiles) {
  const names = new Set(origins.map(getSubjectName));
  const getDistance = createDistanceFunction(origins);
  const nearby = listFilesUnder(listing, "")
    .filter(mayHaveReferences)
    .map((file) => ({ file, distance: getDistance(file) + (names.has(getSubjectName(file)) ? 0 : NAMESAKE_PRIORITY) }))
    .sort((a, b) => a.distance - b.distance)
    .slice(0, BASE_FILE_COUNT + FILES_PER_PATCHED_FILE * origins.length);
  return read([...new Set([...origins, ...nearby.map(({ file }) => file)])]);
}
