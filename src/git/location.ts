// Locates repositories without running git.

import fs from "node:fs";
import path from "node:path";
import { tryLstat, tryReadFile } from "../lib/fs.ts";

/** Accepts http(s), ssh, git and file URLs, and `user@host:path`. Other transports may run commands. */
export const isGitUrl = (repo: string): boolean =>
  /^((https?|ssh|git):\/\/[\w[]|file:\/\/\/|\w[\w.-]*@\w[\w.-]*:)\S+$/.test(repo);

export interface RepositoryLocation {
  root: string;
  gitDir: string;
  /** Differs from `gitDir` in a linked worktree. */
  commonDir: string;
}

export function findRepositoryAtRoot(root: string): RepositoryLocation | undefined {
  const dotGit = path.join(root, ".git");
  const gitDirPointer = tryLstat(dotGit)?.isFile()
    ? /^gitdir: (.+?)\r?$/m.exec(tryReadFile(dotGit) ?? "")?.[1]
    : undefined;
  const unresolvedGitDir = path.resolve(root, gitDirPointer ?? ".git");
  if (!tryLstat(path.join(unresolvedGitDir, "HEAD"))) return undefined;
  const gitDir = fs.realpathSync.native(unresolvedGitDir);
  return { root, gitDir, commonDir: path.resolve(gitDir, tryReadFile(path.join(gitDir, "commondir"))?.trim() ?? "") };
}

/** Finds the innermost repository that contains `directory`. */
export function locateRepository(directory: string): RepositoryLocation | undefined {
  const parent = path.dirname(directory);
  return findRepositoryAtRoot(directory) ?? (parent === directory ? undefined : locateRepository(parent));
}

export const findRepositoryRoot = (directory: string): string | undefined => locateRepository(directory)?.root;
