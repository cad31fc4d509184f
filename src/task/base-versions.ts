// Reads the merge base's version of a file that the change of a `verify` task edits.

import path from "node:path";
import { Git } from "../git/client.ts";
import { resolveLocalRef } from "../git/clone.ts";
import { findRepositoryRoot, isGitUrl } from "../git/location.ts";
import { getRangeBase, listBaseCandidates } from "../git/range.ts";
import type { Env } from "../lib/env.ts";
import { ignoreError } from "../lib/errors.ts";
import { resolveRealPath, tryReadFile } from "../lib/fs.ts";
import { isWithin } from "../lib/paths.ts";
import { decodeText } from "./referenced-files.ts";
import type { Task } from "./task.ts";

export interface BaseVersion {
  /** The path from the repository's root. */
  name: string;
  /** Undefined if the change adds the file. */
  text: string | undefined;
}

/**
 * Takes the absolute paths that one file may have, in order of precedence. Resolves to the file's version at the merge
 * base, or to undefined if the change does not edit it. A file that neither commit has is the user's own.
 */
type BaseVersionReader = (candidates: string[]) => Promise<BaseVersion | undefined>;

/** Resolves to undefined if `task` has no local merge base. If it has none at all, its checkout reports that. */
export async function createBaseVersionReader(task: Task, env: Env): Promise<BaseVersionReader | undefined> {
  const root = isGitUrl(task.repo) ? undefined : findRepositoryRoot(resolveRealPath(task.repo));
  const git = root && new Git(root, { env });
  const commits = git && (await resolveRange(git, task));
  if (!commits) return undefined;
  const base = task.verify?.base;
  const includesWorkTree = task.ref === null && (!base || base === getRangeBase(base));

  return async (candidates) => {
    // A symlink inside the repository is resolved in each commit, since the change may have replaced it.
    const names = candidates
      .map((file) => (isWithin(file, root) ? file : resolveRealPath(file)))
      .filter((file) => isWithin(file, root))
      .map((file) => path.relative(root, file));
    async function readFirst(readText: (name: string) => Promise<string | undefined> | string | undefined) {
      const texts = await Promise.all(names.map(readText));
      return names.map((name, index) => ({ name, text: texts[index] })).find(({ text }) => text !== undefined);
    }
    const original = await readFirst((name) => readCommittedText(git, commits.mergeBase, name));
    const committed = await readFirst((name) => readCommittedText(git, commits.head, name));
    if (!original) return committed && { name: committed.name, text: undefined };
    const current = includesWorkTree
      ? await readFirst((name) => tryReadFile(path.join(root, name))?.replace(/\r\n?/g, "\n"))
      : committed;
    return current?.text === original.text ? undefined : original;
  };
}

async function resolveRange(git: Git, { ref, verify }: Task) {
  const resolveCommit = async (name: string) => (await resolveLocalRef(git, name).catch(ignoreError))?.sha;
  const head = await resolveCommit(ref ?? "HEAD");
  if (!head) return undefined;
  for (const name of listBaseCandidates(verify?.base)) {
    const base = await resolveCommit(name);
    if (!base) continue;
    const mergeBase = await git.tryRun(["merge-base", base, head]);
    return mergeBase ? { mergeBase, head } : undefined;
  }
  return undefined;
}

async function readCommittedText(git: Git, commit: string, name: string): Promise<string | undefined> {
  const output = await git.runBinary(["cat-file", "--batch", "--follow-symlinks"], `${commit}:${name}\n`);
  const header = /^[\da-f]+ blob \d+\n/.exec(output.toString("latin1", 0, 100))?.[0];
  return header && decodeText(output.subarray(header.length, -1));
}
