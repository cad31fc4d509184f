// Selects the artifacts of registry and git packages from Cargo's build directory. Their sources are immutable, whereas
// a local package's build script or procedural macro can read any file without declaring it.

import type { GitPath } from "../lib/git-paths.ts";

/** The build directory's two layouts. With any other layout, nothing is selected. */
const FINGERPRINT_PATHS = [
  /\/build\/(?<name>[^/]+)\/(?<hash>[0-9a-f]{16})\/fingerprint\//,
  /\/\.fingerprint\/(?<name>[^/]+)-(?<hash>[0-9a-f]{16})\//,
];
const UNIT_HASH = /\/(?:build|deps|\.fingerprint)\/[^/]+[-/]([0-9a-f]{16})(?:[./]|$)/;
const LOCKED_PACKAGE = /^name = "(?<name>.+)"\r?\nversion = ".+"\r?\n(?<source>source = )?/gm;

/** `lockFiles` is the concatenated text of the project's Cargo.lock files. */
export function selectDependencyArtifacts(files: GitPath[], lockFiles: string): Set<GitPath> {
  const packages = Array.from(lockFiles.matchAll(LOCKED_PACKAGE), ({ groups }) => groups);
  const listNames = (isExternal: boolean) =>
    new Set(packages.filter((entry) => !!entry?.source === isExternal).map((entry) => entry?.name));
  const externalNames = listNames(true).difference(listNames(false));
  const units = files.flatMap((file) => FINGERPRINT_PATHS.map((pattern) => pattern.exec(file)?.groups));
  const hashes = new Set(units.flatMap((unit) => (unit && externalNames.has(unit.name) ? [unit.hash] : [])));
  return new Set(files.filter((file) => hashes.has(UNIT_HASH.exec(file)?.[1])));
}
