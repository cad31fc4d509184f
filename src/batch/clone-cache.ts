import fs from "node:fs";
import path from "node:path";
import { Git } from "../git/client.ts";
import {
  checkOutCommit,
  cloneWithoutFiles,
  type ResolvedRef,
  resolveLocalRef,
  resolveRemoteRef,
  updateCache,
} from "../git/clone.ts";
import { findRepositoryRoot, isGitUrl } from "../git/location.ts";
import { ensureWritableDirectory, UnwritableDirectoryError } from "../lib/directories.ts";
import { type Env, getRunnerCacheDirectory } from "../lib/env.ts";
import { ignoreError, runIgnoringErrors } from "../lib/errors.ts";
import { tryReadFile } from "../lib/fs.ts";
import { computeSha256 } from "../lib/hash.ts";
import { getOrCreate } from "../lib/maps.ts";
import { isWithin } from "../lib/paths.ts";
import { removeTree } from "../lib/remove-tree.ts";
import { ensureScratchRoot } from "../workspace/scratch/run-directories.ts";
import { listAllUnsavedTasks } from "../workspace/scratch/unsaved.ts";
import { runWithLock, tryLock } from "./lock.ts";

export interface Checkout {
  path: string;
  remove(): Promise<void>;
}

/** The user's cache of fetched URLs, and the private checkouts of tasks. One run fetches a URL once. */
export interface CloneCache {
  resolve(repo: string, ref: string | null): Promise<ResolvedRef>;
  /** Takes commits that `resolve` returned. Undefined if they have no common ancestor, as in a shallow clone. */
  findMergeBase(repo: string, commitIds: [string, string]): Promise<string | undefined>;
  checkOut(repo: string, commit: ResolvedRef): Promise<Checkout>;
}

/** A newer checkout without a lock may belong to a run that has not locked it yet. */
const STALE_AFTER_MS = 60_000;

export async function openCloneCache(env: Env, signal: AbortSignal): Promise<CloneCache> {
  const options = { env, signal };
  const cacheRoot = getRunnerCacheDirectory(env);
  const checkoutsDirectory = ensurePrivateDirectory(path.join(cacheRoot, "checkouts"));
  const ensureRepositoryCache = (url: string) =>
    ensurePrivateDirectory(path.join(cacheRoot, "repositories", computeSha256(url, 32)));
  const fetches = new Map<string, Promise<void>>();
  const commits = new Map<string, Promise<ResolvedRef>>();
  // Each task reports an unusable scratch directory itself.
  const scratchRoot = runIgnoringErrors(() => ensureScratchRoot(env)) ?? "";
  await removeStaleCheckouts(checkoutsDirectory, scratchRoot);

  const resolve = (repo: string, ref: string | null) =>
    getOrCreate(commits, `${ref} ${repo}`, async () => {
      if (!isGitUrl(repo)) return resolveLocalRef(new Git(repo, options), ref ?? "HEAD");
      const cache = ensureRepositoryCache(repo);
      await getOrCreate(fetches, repo, () =>
        runWithLock(cache, signal, () => updateCache(new Git(cache, options), repo)),
      );
      return runWithLock(cache, signal, () => resolveRemoteRef(new Git(cache, options), repo, ref));
    });

  async function populateCheckout(directory: string, repo: string, commit: ResolvedRef) {
    const git = new Git(directory, options);
    if (!isGitUrl(repo)) {
      await cloneWithoutFiles(new Git(repo, options), git);
      return checkOutCommit(directory, commit, findRepositoryRoot(repo), options);
    }
    await runWithLock(ensureRepositoryCache(repo), signal, () =>
      cloneWithoutFiles(new Git(ensureRepositoryCache(repo), options), git),
    );
    await git.run(["config", "remote.origin.url", repo]);
    return checkOutCommit(directory, commit, undefined, options);
  }

  return {
    resolve,
    findMergeBase: (repo, commitIds) =>
      new Git(isGitUrl(repo) ? ensureRepositoryCache(repo) : repo, options).tryRun(["merge-base", ...commitIds]),
    async checkOut(repo, commit) {
      const parentDirectory = fs.mkdtempSync(`${checkoutsDirectory}/`);
      const unlock = await tryLock(parentDirectory);
      const checkout = {
        path: path.join(parentDirectory, "repo"),
        remove: () => removeTree(parentDirectory).then(unlock),
      };
      try {
        fs.writeFileSync(getScratchRecordFile(parentDirectory), scratchRoot);
        await populateCheckout(ensurePrivateDirectory(checkout.path), repo, commit);
        return checkout;
      } catch (error) {
        await checkout.remove();
        throw error;
      }
    },
  };
}

function ensurePrivateDirectory(directory: string): string {
  try {
    ensureWritableDirectory(directory, 0o700);
    return fs.realpathSync(directory);
  } catch (error) {
    throw new UnwritableDirectoryError(directory, error, "XDG_CACHE_HOME");
  }
}

/** The file names the scratch root of the run that created the checkout. A later run may use a different root. */
const getScratchRecordFile = (parentDirectory: string) => path.join(parentDirectory, "scratch");

/** Removes the checkouts of killed runs, except those required to recover unsaved work. */
async function removeStaleCheckouts(checkoutsDirectory: string, scratchRoot: string): Promise<void> {
  for (const directory of fs.readdirSync(checkoutsDirectory).map((name) => path.join(checkoutsDirectory, name))) {
    const modifiedAtMs = fs.statSync(directory, { throwIfNoEntry: false })?.mtimeMs ?? Date.now();
    const unlock = Date.now() - modifiedAtMs > STALE_AFTER_MS && (await tryLock(directory).catch(ignoreError));
    if (!unlock) continue;
    const unsaved = listAllUnsavedTasks(tryReadFile(getScratchRecordFile(directory)) ?? scratchRoot);
    if (!unsaved.some(({ checkout }) => isWithin(checkout.root, directory))) await removeTree(directory);
    unlock();
  }
}
