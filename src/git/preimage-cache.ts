// Keeps the blobs that saved patches were made on and that no commit has, such as a user's uncommitted files.
// They may contain secrets, so they are in the user's private cache and never in an output directory.

import fs from "node:fs";
import path from "node:path";
import { type Env, getRunnerCacheDirectory } from "../lib/env.ts";
import { listDirectory, tryLstat } from "../lib/fs.ts";
import type { Git } from "./client.ts";

const DAY_MS = 24 * 3_600_000;
const RETENTION_MS = 30 * DAY_MS;

/** A git object directory that contains only loose objects. */
const getCacheDirectory = (env: Env) => path.join(getRunnerCacheDirectory(env), "preimages");

/** Returns `git` with read access to `objectDirectories` and the preimage cache. */
export function addPreimageSources(git: Git, env: Env, objectDirectories: string[] = []): Git {
  const alternates = [...objectDirectories, getCacheDirectory(env)]
    .filter((directory) => fs.existsSync(directory))
    .map((directory) => JSON.stringify(directory));
  return git.with({ variables: { GIT_ALTERNATE_OBJECT_DIRECTORIES: alternates.join(path.delimiter) } });
}

/** Copies the blobs `ids` from `git` to the cache. It renews the retention period of those that are already there. */
export async function storePreimages(git: Git, env: Env, ids: string[]): Promise<void> {
  const directory = getCacheDirectory(env);
  fs.mkdirSync(directory, { recursive: true, mode: 0o700 });
  const toFile = (id: string) => path.join(directory, id.slice(0, 2), id.slice(2));
  const { cached = [], missing = [] } = Object.groupBy(ids, (id) => (tryLstat(toFile(id)) ? "cached" : "missing"));
  for (const id of cached) fs.utimesSync(toFile(id), new Date(), new Date());
  pruneCache(directory);
  if (missing.length === 0) return;
  const pack = await git.runBinary(["pack-objects", "--stdout", "--window=0", "-q"], `${missing.join("\n")}\n`);
  const variables = { GIT_OBJECT_DIRECTORY: directory, GIT_ALTERNATE_OBJECT_DIRECTORIES: undefined };
  await git.with({ variables }).run(["unpack-objects", "-q"], pack);
}

/** Deletes the blobs that are older than `RETENTION_MS`, at most once a day. */
function pruneCache(directory: string): void {
  const getAgeMs = (file: string) => Date.now() - (tryLstat(file)?.mtimeMs ?? 0);
  const timestampFile = path.join(directory, "pruned");
  if (getAgeMs(timestampFile) < DAY_MS) return;
  fs.writeFileSync(timestampFile, "");
  for (const { name: prefix } of listDirectory(directory).filter((entry) => entry.isDirectory())) {
    for (const { name } of listDirectory(path.join(directory, prefix))) {
      const file = path.join(directory, prefix, name);
      if (getAgeMs(file) > RETENTION_MS) fs.rmSync(file, { force: true });
    }
  }
}
