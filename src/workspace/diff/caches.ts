// Finds bytecode, tool caches and installed packages, which are excluded from a patch even if they are not git-ignored.

import path from "node:path";
import { type GitPath, joinNul, splitNul } from "../../lib/git-paths.ts";
import { appendToList } from "../../lib/maps.ts";
import { countFilesUnder, findEntry } from "../snapshot/listing.ts";
import type { Workspace } from "../workspace.ts";
import type { ChangedPaths } from "./changed-paths.ts";
import { filterStaged } from "./ignored.ts";
import type { AgentIntent } from "./intent.ts";
import { createPrivateGit } from "./private-git.ts";
import LIST_COMMITTED from "./scripts/list-committed.sh";

// Only tool-specific names. `build`, `target`, `dist`, `vendor` and `.cache` are ambiguous.
const CACHE_DIRECTORY = new RegExp(
  `^(${[
    String.raw`__pycache__|__pypackages__|.+\.egg-info|\.(pytest|mypy|ruff)_cache|\.(tox|nox|eggs|hypothesis|pytype|pyre)`,
    String.raw`\.ipynb_checkpoints|node_modules|\.(nyc_output|parcel-cache|turbo|next|nuxt|svelte-kit|pnpm-store|sass-cache)`,
    String.raw`\.(gradle|kotlin|bloop|metals|dart_tool|stack-work|terraform|ccache|zig-cache|phpunit\.cache)|CMakeFiles`,
  ].join("|")})$`,
);
const CACHE_FILE =
  /\.(py[co]|tsbuildinfo)$|^\.(coverage(\..+\.(pid)?\d+\.\w+)?|(eslint|stylelint)cache|dmypy\.json|(phpunit\.result|php-cs-fixer)\.cache|DS_Store)$/;
/** A directory that contains one of these files is a cache or a virtualenv, regardless of its name. */
const CACHE_MARKER_FILES = ["CACHEDIR.TAG", "pyvenv.cfg"];
/** A fixture that imitates installed packages has few files. */
const MAX_FIXTURE_FILES = 100;

/** Whether the last component of `entry` is a name that a tool chose for its cache or its installed packages. */
export const isCacheName = (entry: GitPath): boolean =>
  [CACHE_DIRECTORY, CACHE_FILE].some((pattern) => pattern.test(path.posix.basename(entry)));

/**
 * Returns a function that finds the outermost cache directory containing a file, or the file itself if it is a cache.
 * `exists` tests whether the workspace has a file that the starting tree lacks.
 */
export function createCacheFinder(
  workspace: Workspace,
  exists: (file: GitPath) => boolean,
): (file: GitPath) => GitPath | undefined {
  const { files } = workspace.config.checkout;
  const isMarked = (directory: GitPath) =>
    CACHE_MARKER_FILES.some((name) => exists(`${directory}/${name}`) || findEntry(files, `${directory}/${name}`));
  const cacheByDirectory = new Map<GitPath, GitPath | undefined>([[".", undefined]]);
  function findEnclosingCache(directory: GitPath): GitPath | undefined {
    if (cacheByDirectory.has(directory)) return cacheByDirectory.get(directory);
    const outer = findEnclosingCache(path.posix.dirname(directory));
    const cache =
      outer ?? (CACHE_DIRECTORY.test(path.posix.basename(directory)) || isMarked(directory) ? directory : undefined);
    cacheByDirectory.set(directory, cache);
    return cache;
  }
  return (file) =>
    findEnclosingCache(path.posix.dirname(file)) ?? (CACHE_FILE.test(path.posix.basename(file)) ? file : undefined);
}

/** Returns the `caches` that the repository tracks. The starting tree is insufficient: it includes untracked files. */
async function filterTrackedCaches(workspace: Workspace, caches: GitPath[]): Promise<Set<GitPath>> {
  const { files, head, repositoryFolders: repositoryDirectories } = workspace.config.checkout;
  const existingCaches = caches.filter((cache) => findEntry(files, cache) || countFilesUnder(files, cache));
  const inSubmodules = existingCaches.filter((cache) =>
    repositoryDirectories.some((prefix) => prefix && cache.startsWith(prefix)),
  );
  if (existingCaches.length === 0 || !head) return new Set(inSubmodules);
  const git = await createPrivateGit(workspace);
  return new Set([
    ...inSubmodules,
    ...splitNul(await git(LIST_COMMITTED, { args: [head], input: joinNul(existingCaches) })),
  ]);
}

/** Returns the changed files in caches that the repository does not track and the agent did not explicitly add. */
export async function findExcludedCacheFiles(
  workspace: Workspace,
  { present, removed }: ChangedPaths,
  findCache: (file: GitPath) => GitPath | undefined,
  { typed: authoredFiles, kept, added }: AgentIntent,
): Promise<Set<GitPath>> {
  const byCache = new Map<GitPath, GitPath[]>();
  for (const file of [...present, ...removed]) {
    const cache = authoredFiles.has(file) || kept.has(file) ? undefined : findCache(file);
    if (cache) appendToList(byCache, cache, file);
  }
  const tracked = await filterTrackedCaches(workspace, [...byCache.keys()]);
  // A moved tracked fixture is recognized by its path suffix, starting at the cache's name.
  const getPathFromCache = (cache: GitPath, file: GitPath) => file.slice(cache.lastIndexOf("/") + 1);
  const removedSuffixes = new Set(
    removed.flatMap((file) => {
      const cache = findCache(file);
      return cache && tracked.has(cache) ? [getPathFromCache(cache, file)] : [];
    }),
  );
  for (const [cache, files] of byCache)
    if (tracked.has(cache) || files.some((file) => removedSuffixes.has(getPathFromCache(cache, file))))
      byCache.delete(cache);

  // `git add -A` stages every cache, so being staged is not sufficient.
  const candidates = [...byCache].flatMap(([cache, files]) => {
    if ([...added].some((prefix) => `${prefix}/`.startsWith(`${cache}/`))) return files;
    const name = path.posix.basename(cache);
    const isInAddedDirectory = [...added].some((prefix) => cache.startsWith(`${prefix}/`));
    const mayBeFixture = name === "node_modules" || (isInAddedDirectory && !/^\.|^__pycache__$/.test(name));
    return mayBeFixture && files.length <= MAX_FIXTURE_FILES ? files : [];
  });
  const staged = await filterStaged(workspace, candidates);
  return new Set([...byCache.values()].flat().filter((file) => !staged.has(file)));
}
