// Finds git-ignored files whose directory was moved or copied to a path that is not ignored.

import fs from "node:fs";
import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { type GitPath, toHostPath } from "../../lib/git-paths.ts";
import { listParentDirectories } from "../../lib/paths.ts";
import { findEntry, iterateChildren, listFilesUnder } from "../snapshot/listing.ts";
import type { Workspace } from "../workspace.ts";
import { haveSameContent } from "./contents.ts";
import { filterIgnored } from "./ignored.ts";
import type { AgentIntent } from "./intent.ts";

const { basename, dirname, join } = path.posix;
/** For "a/b", returns "a" and "a/b". */
const listPathPrefixes = (file: GitPath) => [...listParentDirectories(file), file];

const groupByName = (files: GitPath[]) => Map.groupBy(files, (file) => basename(file));

/** Returns the `newFiles` that match an ignored file in content and in relative path within a moved directory. */
export async function findMovedIgnoredFiles(
  workspace: Workspace,
  newFiles: GitPath[],
  setupFiles: GitPath[],
  { typed: authoredFiles, named, added, kept }: AgentIntent,
): Promise<GitPath[]> {
  const { root, files, ignored, ignoredFolders: ignoredDirectories } = workspace.config.checkout;
  if (newFiles.length === 0 || ignored.length + setupFiles.length === 0) return [];
  const toUpperPath = (file: GitPath) => toHostPath(path.join(workspace.layer, "root"), file);
  const listOriginalPaths = (file: GitPath) =>
    [root, `${workspace.config.setupLayer}/root`].map((layerRoot) => toHostPath(layerRoot, file));
  const listNames = (originalPath: Buffer) =>
    (tryLstat(originalPath)?.isDirectory() && runIgnoringErrors(() => fs.readdirSync(originalPath, "latin1"))) || [];
  const listOriginalEntries = (directory: GitPath) => [...new Set(listOriginalPaths(directory).flatMap(listNames))];
  const listTrackedEntries = (directory: GitPath) =>
    Array.from(iterateChildren(files, directory === "." ? "" : directory), ({ child }) => basename(child));
  const isNewDirectory = (directory: GitPath) => directory !== "." && iterateChildren(files, directory).next().done;

  // A renamed ignored directory can be recognized only by its entry names.
  const mayBeRenamed = newFiles.some((file) => isNewDirectory(dirname(file))) ? ignoredDirectories : [];
  const inIgnoredDirectories = mayBeRenamed.flatMap((directory) =>
    listOriginalEntries(directory).map((name) => join(directory, name)),
  );
  const sourcesByName = groupByName([
    ...ignored,
    ...inIgnoredDirectories,
    ...setupFiles.filter((file) => !findEntry(files, file)),
  ]);
  const newPaths = new Set(newFiles.flatMap(listPathPrefixes));

  /** Whether a sibling of `from` is now a sibling of `to`. With `wasNamed`, most siblings must be. */
  function hasMovedWithDirectory(from: GitPath, to: GitPath, wasNamed: boolean): boolean {
    const names = isNewDirectory(dirname(from))
      ? listOriginalEntries(dirname(from))
      : listTrackedEntries(dirname(from));
    const siblings = names.filter((name) => name !== basename(from));
    const hasMoved = (name: string) => newPaths.has(join(dirname(to), name));
    if (wasNamed) return siblings.filter(hasMoved).length > siblings.length / 2;
    return siblings.length === 0 || siblings.some(hasMoved);
  }

  const matches = newFiles
    .filter((file) => !authoredFiles.has(file))
    .flatMap((file) =>
      listPathPrefixes(file).flatMap((to) =>
        (sourcesByName.get(basename(to)) ?? []).flatMap((from) => {
          const original = from + file.slice(to.length);
          const isSame =
            original !== file &&
            listOriginalPaths(original).some((originalPath) => haveSameContent(originalPath, toUpperPath(file)));
          if (!isSame || !hasMovedWithDirectory(from, to, named.has(file))) return [];
          return [{ file, original, from, group: isNewDirectory(dirname(from)) ? dirname(to) : to }];
        }),
      ),
    );
  if (matches.length === 0) return [];

  const ignoredAtStart = new Set([...ignored, ...inIgnoredDirectories]);
  const uncheckedFiles = matches.filter(({ from }) => !ignoredAtStart.has(from)).map(({ original }) => original);
  const ignoredNow = await filterIgnored(workspace, uncheckedFiles);
  const ignoredMatches = matches.filter(({ from, original }) => ignoredAtStart.has(from) || ignoredNow.has(original));
  // Builds copy tracked files into ignored directories. A file that matches both is attributed to the tracked one.
  const tracked = groupByName(listFilesUnder(files, ""));
  const matchesTrackedFile = (file: GitPath) =>
    tracked
      .get(basename(file))
      ?.some((trackedFile) => haveSameContent(toHostPath(root, trackedFile), toUpperPath(file)));
  // All empty files are equal, so one counts only if a non-empty file in its group also matches.
  const isEmpty = (file: GitPath) => tryLstat(toUpperPath(file))?.size === 0;
  const nonEmptyMatches = ignoredMatches.filter(({ file }) => !isEmpty(file) && !matchesTrackedFile(file));
  const groups = new Set(nonEmptyMatches.map(({ group }) => group));
  const empty = ignoredMatches.filter(({ file, group }) => isEmpty(file) && groups.has(group));
  const moved = new Set([...nonEmptyMatches, ...empty].map(({ file }) => file));
  return [...moved].filter((file) => !added.has(file) && !kept.has(file));
}
