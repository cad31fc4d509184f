import fs from "node:fs";
import path from "node:path";
import { tryStat } from "../lib/fs.ts";
import { isRunnerJsonFile } from "../transcript/read.ts";
import type { Diagnostics } from "./diagnostics.ts";
import { type FileLocations, toTrustedCopyPath } from "./referenced-files.ts";

/** A task directory may also contain the config file and output schemas. */
const NON_TASK_FILES = /(^|\/)runner\.ya?ml$|\.schema\.(json|ya?ml)$/;

/** Resolves files, directories and globs to absolute task file paths, deduplicated and in a stable order. */
export function findTaskFiles(
  patterns: readonly string[],
  locations: FileLocations,
  diagnostics: Diagnostics,
): string[] {
  const matchesByPattern = new Map(patterns.map((pattern) => [pattern, expandPattern(pattern, locations)]));
  // A shell glob may also match the JSON output of a previous run.
  const files = [...new Set([...matchesByPattern.values()].flat())].filter((file) => !isRunnerJsonFile(file));
  for (const [pattern, matches] of matchesByPattern) {
    if (matches.length > 0 && files.length > 0) continue;
    diagnostics.add({ source: pattern }, "no task file found. Check the path; `runner init` writes a first task.");
  }
  return files;
}

function expandPattern(pattern: string, locations: FileLocations): string[] {
  const cwd = toTrustedCopyPath(locations.cwd, locations);
  const resolvedPath = toTrustedCopyPath(path.resolve(cwd, pattern), locations);
  const stats = tryStat(resolvedPath);
  if (!stats) return findTaskFilesByGlob(cwd, path.relative(cwd, resolvedPath));
  return stats.isDirectory() ? findTaskFilesByGlob(resolvedPath, "*.{yaml,yml,json}") : [resolvedPath];
}

function findTaskFilesByGlob(cwd: string, pattern: string): string[] {
  const isExcluded = (entry: string) => path.basename(entry) === "node_modules";
  return fs
    .globSync(pattern, { cwd, exclude: isExcluded, followSymlinks: true })
    .map((file) => path.resolve(cwd, file))
    .filter((file) => /\.(ya?ml|json)$/i.test(file) && !NON_TASK_FILES.test(file) && tryStat(file)?.isFile())
    .sort();
}
