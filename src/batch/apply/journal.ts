// The on-disk record of a transaction on a checkout: its location, its format and its state.

import fs from "node:fs";
import path from "node:path";
import { findRepositoryAtRoot, locateRepository } from "../../git/location.ts";
import { getErrorCode } from "../../lib/errors.ts";
import { resolveRealPath, tryLstat } from "../../lib/fs.ts";
import { type GitPath, toHostPath } from "../../lib/git-paths.ts";
import { isWithin } from "../../lib/paths.ts";
import { type FileVersion, lstatIfExists } from "./file-version.ts";

/** Adds, replaces or deletes a file. Paths are relative to the journal's `root`, or absolute outside the checkout. */
export interface FileOperation {
  type: "file";
  path: GitPath;
  before: FileVersion;
  after: FileVersion;
  /** The new file until it is installed. It is on the same mount as `path`, as `backup` is. */
  staged: GitPath;
  /** The original file, from its removal until the commit. */
  backup: GitPath;
}

export type JournalOperation =
  FileOperation | { type: "mkdir"; path: GitPath } | { type: "rmdir"; path: GitPath; mode: number };

/** The state is the journal's file name, so a transition is atomic and requires no free disk space. */
const STATES = [
  // The checkout has its old content. Staged files may be incomplete.
  "inactive",
  // Every file was staged, and any prefix of the operations may have run.
  "active",
  // The checkout has its new content.
  "committed",
] as const;

export type JournalState = (typeof STATES)[number];

export interface Journal {
  root: string;
  directory: string;
  state: JournalState;
  operations: JournalOperation[];
}

/**
 * For a journal or staged files that cannot be in the git directory. Git skips every entry named `.git`, so these are
 * in no starting tree, and neither a commit nor a patch can supply a forged journal.
 */
export const WORK_TREE_STAGING = ".runner-apply/.git";

/** A submodule shares the lock and the journal of its superproject, since both write the same files. */
export function findTransactionRoot(checkout: string): string {
  const root = resolveRealPath(checkout);
  const gitDir = findRepositoryAtRoot(root)?.gitDir;
  const parent = locateRepository(path.dirname(root));
  const isSubmodule = gitDir && parent && isWithin(gitDir, path.join(parent.gitDir, "modules"));
  return isSubmodule ? findTransactionRoot(parent.root) : root;
}

/** In order of preference. A linked worktree has its own git directory. */
export function listJournalDirectories(root: string): string[] {
  const gitDir = findRepositoryAtRoot(root)?.gitDir;
  return [...(gitDir ? [path.join(gitDir, "runner-apply")] : []), path.join(root, WORK_TREE_STAGING)];
}

const getJournalFile = (directory: string, state: JournalState | "draft") => path.join(directory, `${state}.json`);

export const hasJournal = (root: string): boolean =>
  listJournalDirectories(root).some((directory) => STATES.some((state) => tryLstat(getJournalFile(directory, state))));

export function readJournal(root: string, directory: string): Journal | undefined {
  for (const state of STATES) {
    const file = getJournalFile(directory, state);
    const owner = lstatIfExists(file)?.uid;
    if (owner === undefined) continue;
    // A journal names arbitrary paths, which its owner may have no permission to write.
    if (process.getuid?.() === 0 && owner !== 0) throw new Error(`${file} belongs to uid ${owner}. Run as that user`);
    return { root, directory, state, operations: JSON.parse(fs.readFileSync(file, "utf8")).operations };
  }
  return undefined;
}

export function writeJournal({ directory, state, operations }: Journal): void {
  const draft = getJournalFile(directory, "draft");
  fs.mkdirSync(directory, { recursive: true });
  fs.writeFileSync(draft, JSON.stringify({ operations }), { flush: true });
  fs.renameSync(draft, getJournalFile(directory, state));
  syncPath(directory);
  syncPath(path.dirname(directory));
}

export function setJournalState(journal: Journal, state: JournalState): void {
  fs.renameSync(getJournalFile(journal.directory, journal.state), getJournalFile(journal.directory, state));
  journal.state = state;
  syncPath(journal.directory);
}

export function deleteJournal(directory: string): void {
  for (const state of ["draft", ...STATES] as const) deleteFile(getJournalFile(directory, state));
}

export const resolveJournalPath = ({ root }: Pick<Journal, "root">, file: GitPath): Buffer =>
  path.isAbsolute(file) ? Buffer.from(file, "latin1") : toHostPath(root, file);

export function deleteFile(file: fs.PathLike): void {
  if (lstatIfExists(file)) fs.unlinkSync(file);
}

/** Flushes a file's content or a directory's entries to disk. */
export function syncPath(file: fs.PathLike): void {
  const descriptor = fs.openSync(file, "r");
  try {
    fs.fsyncSync(descriptor);
  } catch (error) {
    // Some network file systems cannot sync a directory.
    if (getErrorCode(error) !== "EINVAL") throw error;
  } finally {
    fs.closeSync(descriptor);
  }
}
