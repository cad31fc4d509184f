// Stores the CLI's state between runs in the user's state directory.

import fs from "node:fs";
import path from "node:path";
import { Git } from "../git/client.ts";
import { isGitUrl } from "../git/location.ts";
import { type Env, getRunnerStateDirectory } from "../lib/env.ts";
import { tryReadFile, writeFileAtomically } from "../lib/fs.ts";
import { computeSha256 } from "../lib/hash.ts";
import { parseJson } from "../lib/json.ts";
import { getOrCreate } from "../lib/maps.ts";
import type { StateKind, StateOwner, StateStore } from "../task/state.ts";

/** One file for each task and repository. Writes are atomic, and the last of two concurrent writes wins. */
export function createLocalStateStore(env: Env, kind: StateKind): StateStore {
  const repositoryIds = new Map<string, Promise<string>>();
  const getTaskDirectory = ({ id }: StateOwner) => path.join(getRunnerStateDirectory(env), kind, id);

  async function getStateFile(owner: StateOwner): Promise<string> {
    const repositoryId = getOrCreate(repositoryIds, owner.repo, () => identifyRepository(owner.repo, env));
    return path.join(getTaskDirectory(owner), `${computeSha256(`${await repositoryId} ${owner.ref}`, 32)}.json`);
  }

  return {
    async read(owner) {
      // Most tasks have no state, and need not wait for git.
      if (!fs.existsSync(getTaskDirectory(owner))) return undefined;
      return parseJson(tryReadFile(await getStateFile(owner)) ?? "");
    },
    async write(owner, value) {
      const file = await getStateFile(owner);
      if (value === undefined) return fs.rmSync(file, { force: true });
      fs.mkdirSync(getTaskDirectory(owner), { recursive: true, mode: 0o700 });
      writeFileAtomically(file, `${JSON.stringify(value)}\n`);
    },
  };
}

/** Returns an identifier that is the same for every clone of a repository. */
async function identifyRepository(repo: string, env: Env): Promise<string> {
  if (isGitUrl(repo)) return repo;
  const git = new Git(repo, { env });
  const origin = await git.tryRun(["config", "--get", "remote.origin.url"]);
  // A credential in the URL may change between runs.
  return origin?.replace(/\/\/[^/]*@/, "//") ?? (await git.tryRun(["rev-list", "--max-parents=0", "HEAD"])) ?? repo;
}
