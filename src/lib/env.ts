import os from "node:os";
import path from "node:path";
import { isWithin } from "./paths.ts";

export type Env = Readonly<Record<string, string | undefined>>;

export const filterEnv = (env: Env, shouldKeep: (name: string) => boolean): Env =>
  Object.fromEntries(Object.entries(env).filter(([name]) => shouldKeep(name)));

/** Returns PATH without directories under `root`, so that the repository cannot supply `git` or `bwrap`. */
export const getHostSearchPath = (env: Env, root: string): string =>
  (env.PATH ?? "/usr/bin:/bin")
    .split(path.delimiter)
    .filter((directory) => path.isAbsolute(directory) && !isWithin(path.resolve(directory), path.resolve(root)))
    .join(path.delimiter);

export const getCacheHome = (env: Env, home: string): string => env.XDG_CACHE_HOME || path.join(home, ".cache");

/** The directory for runner data that is safe to delete. */
export const getRunnerCacheDirectory = (env: Env): string =>
  path.join(getCacheHome(env, env.HOME || os.homedir()), "runner");

/** The directory for runner data that must persist. */
export const getRunnerStateDirectory = (env: Env): string =>
  path.join(env.XDG_STATE_HOME || path.join(env.HOME || os.homedir(), ".local/state"), "runner");
