// Reads one repository on the host. It is the user's checkout, to which no task's command has written.

import { Git } from "../../git/client.ts";
import { LIST_SETTINGS_ARGS, parseSettings, type Setting } from "../../git/config.ts";
import type { RepositoryLocation } from "../../git/location.ts";
import type { Env } from "../../lib/env.ts";
import { tryLstat } from "../../lib/fs.ts";
import { type GitPath, splitNul } from "../../lib/git-paths.ts";
import { GITLINK_MODE } from "../../patch/modes.ts";
import type { FileListing } from "./listing.ts";

const READ_ONLY_SETTINGS = [
  "core.splitIndex=false",
  "core.safecrlf=false",
  "core.looseCompression=0",
  "protocol.allow=never",
];

/** Returns a read-only git client for a checkout: it runs no hooks, takes no locks and fetches nothing. */
export async function createReadOnlyGit(
  { root, gitDir }: RepositoryLocation,
  env: Env,
  signal?: AbortSignal,
): Promise<Git> {
  const variables = { GIT_DIR: gitDir, GIT_WORK_TREE: root, GIT_OPTIONAL_LOCKS: "0" };
  const git = new Git(root, { env, signal }, { settings: READ_ONLY_SETTINGS, variables });
  if (tryLstat(gitDir)?.uid === (process.getuid?.() ?? 0)) return git;
  // The repository belongs to another user, as in a container job, so its filter commands must not run.
  const filters = parseSettings(await git.runBinary(LIST_SETTINGS_ARGS)).filter(
    ({ scope, key }) => key.startsWith("filter.") && scope !== "system" && scope !== "global",
  );
  return git.with({ settings: filters.map(({ key }) => `${key}=`) });
}

export interface RepositoryState {
  head: string | null;
  branch: string | null;
  /** Whether a tracked file differs from `head`, staged or not. */
  modified: boolean;
  settings: Setting[];
  index: FileListing;
  /** Tracked paths that the index may not describe. */
  dirty: GitPath[];
  /** Directories have a trailing slash. An untracked directory is a nested repository. */
  untracked: GitPath[];
  ignored: GitPath[];
  /** The commit id of each submodule in the index, by path. */
  gitlinks: Record<GitPath, string>;
}

const STATUS_ARGS = ["status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"].concat(
  "--untracked-files=all",
  "--ignored=matching",
  "--ignore-submodules=all",
);

export async function readRepositoryState(git: Git): Promise<RepositoryState> {
  const [status, { index, gitlinks, uncheckedPaths }, settings] = await Promise.all([
    git.runBinary(STATUS_ARGS),
    git.runBinary(["ls-files", "-z", "-s", "-v"]).then(parseIndex),
    git.runBinary(LIST_SETTINGS_ARGS).then(parseSettings),
  ]);
  const lines = splitNul(status);
  const listValues = (prefix: string) =>
    lines.filter((line) => line.startsWith(prefix)).map((line) => line.slice(prefix.length));
  const findHeaderValue = (prefix: string) =>
    listValues(prefix).find((name) => !/^\((initial|detached)\)$/.test(name)) ?? null;
  const dirty = listValues("1 ").flatMap((line) => (line[1] === "." ? [] : [line.split(" ").slice(7).join(" ")]));
  return {
    head: findHeaderValue("# branch.oid "),
    branch: findHeaderValue("# branch.head "),
    modified: lines.some((line) => /^[1u] /.test(line)),
    settings,
    index,
    dirty: [...new Set([...dirty, ...uncheckedPaths])],
    untracked: listValues("? "),
    ignored: listValues("! "),
    gitlinks,
  };
}

/** Finds submodules, and the paths that `git status` does not stat: unmerged, sparse and assume-unchanged. */
function parseIndex(output: Buffer) {
  const index: FileListing = output.toString("latin1");
  const gitlinks = new Map<GitPath, string>();
  const uncheckedPaths: GitPath[] = [];
  for (const [, record = "", file = ""] of `\0${index}`.matchAll(/\0((?:[^H]|H 16)[^\t]*)\t([^\0]*)/g)) {
    const [, mode, id = ""] = record.split(" ");
    if (mode === GITLINK_MODE) gitlinks.set(file, id);
    else uncheckedPaths.push(file);
  }
  return { index, gitlinks: Object.fromEntries(gitlinks), uncheckedPaths };
}
