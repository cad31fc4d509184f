// Writes a set of files to a checkout atomically. The caller holds the checkout's lock.
// No operation overwrites a file: each original is moved to a backup, and each new file goes to a vacant path.

import fs from "node:fs";
import path from "node:path";
import { getErrorCode, getErrorMessage, runIgnoringErrors } from "../../lib/errors.ts";
import { collectAncestorDirectories, fromGitPath, type GitPath } from "../../lib/git-paths.ts";
import { hasParentDirectories, lstatIfExists, readFileVersion } from "./file-version.ts";
import {
  deleteFile,
  deleteJournal,
  type FileOperation,
  type Journal,
  type JournalOperation,
  listJournalDirectories,
  readJournal,
  resolveJournalPath,
  setJournalState,
  syncPath,
  WORK_TREE_STAGING,
  writeJournal,
} from "./journal.ts";
import { type FileUpdate, planTransaction } from "./plan-transaction.ts";

/** Another process changed a file after the transaction's content was computed. */
export class ConcurrentEditError extends Error {
  constructor(file: GitPath) {
    super(`${fromGitPath(file)} was modified by another process.`);
  }
}

/** The checkout is partly written. The journal remains, so the next run repeats the rollback. */
export class RollbackError extends Error {}

type Log = (message: string) => void;

/** Throws after restoring the checkout, except for a `RollbackError`. It is synchronous, so no signal handler runs. */
export function runTransaction(checkout: string, updates: FileUpdate[], log: Log): void {
  const { journal, sources } = planTransaction(checkout, updates);
  const fileOperations = listFileOperations(journal);
  try {
    writeJournal(journal);
    for (const directory of listStagingDirectories(journal))
      fs.mkdirSync(resolveJournalPath(journal, directory), { recursive: true });
    for (const [operation, source] of sources) stageFile(journal, operation, source);
    syncDirectories(journal, listStagingDirectories(journal));
    setJournalState(journal, "active");
    for (const operation of journal.operations) executeOperation(journal, operation);
    // A save that raced with the rename, or went to an open descriptor, is in the backup.
    for (const operation of fileOperations)
      if (readFileVersion(resolveJournalPath(journal, operation.backup)) !== operation.before)
        throw new ConcurrentEditError(operation.path);
    syncDirectories(journal, listModifiedDirectories(journal));
    setJournalState(journal, "committed");
  } catch (error) {
    // If only the last sync failed, the backups stay until the next run.
    if (journal.state === "committed") return;
    try {
      if (journal.state === "active") rollBack(journal, log);
    } catch (rollbackError) {
      throw new RollbackError(`${getErrorMessage(error)}\nThe rollback failed too: ${getErrorMessage(rollbackError)}`);
    }
    runIgnoringErrors(() => cleanUp(journal));
    throw error;
  }
  runIgnoringErrors(() => cleanUp(journal));
}

/** Rolls back the transaction of a killed process, or cleans up after it if it had committed. It is idempotent. */
export function recoverTransaction(root: string, log: Log): void {
  for (const directory of listJournalDirectories(root)) {
    const journal = readJournal(root, directory);
    if (journal?.state === "active") {
      rollBack(journal, log);
      log(`Rolled back an interrupted write to ${root}. Its patches are still in their output directory.`);
    }
    if (journal) cleanUp(journal);
    // The process was killed before it wrote the journal, or after it deleted it.
    else runIgnoringErrors(() => cleanUp({ root, directory, state: "inactive", operations: [] }));
  }
}

const listFileOperations = ({ operations }: Journal) => operations.filter((operation) => operation.type === "file");

const listStagingDirectories = (journal: Journal) =>
  new Set(listFileOperations(journal).map(({ staged }) => path.dirname(staged)));

const listModifiedDirectories = (journal: Journal) =>
  listStagingDirectories(journal).union(new Set(journal.operations.map((operation) => path.dirname(operation.path))));

function syncDirectories(journal: Journal, directories: Set<GitPath>): void {
  for (const directory of [...directories].map((name) => resolveJournalPath(journal, name)))
    if (lstatIfExists(directory)?.isDirectory()) syncPath(directory);
}

/** False if a parent directory of `file` is missing, or was replaced by a file or a symlink. */
const isReachable = ({ root }: Journal, file: GitPath) => path.isAbsolute(file) || hasParentDirectories(root, file);

function stageFile(journal: Journal, operation: FileOperation, source: Buffer): void {
  const staged = resolveJournalPath(journal, operation.staged);
  if (fs.lstatSync(source).isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(source, "buffer"), staged);
  else {
    fs.copyFileSync(source, staged, fs.constants.COPYFILE_EXCL);
    const original = operation.before ? lstatIfExists(resolveJournalPath(journal, operation.path)) : undefined;
    // Only root can set an arbitrary owner, so this may fail.
    if (original) runIgnoringErrors(() => fs.chownSync(staged, original.uid, original.gid));
    syncPath(staged);
  }
}

function executeOperation(journal: Journal, operation: JournalOperation): void {
  const target = resolveJournalPath(journal, operation.path);
  if (!isReachable(journal, operation.path)) throw new ConcurrentEditError(operation.path);
  if (operation.type === "mkdir") fs.mkdirSync(target);
  else if (operation.type === "rmdir") fs.rmdirSync(target);
  else {
    if (readFileVersion(target) !== operation.before) throw new ConcurrentEditError(operation.path);
    if (operation.before) fs.renameSync(target, resolveJournalPath(journal, operation.backup));
    if (operation.after && !moveIfVacant(resolveJournalPath(journal, operation.staged), target))
      throw new ConcurrentEditError(operation.path);
  }
}

/** Returns false if `destination` exists. Unlike rename(2), link(2) never replaces it. */
function moveIfVacant(source: Buffer, destination: Buffer): boolean {
  try {
    fs.linkSync(source, destination);
  } catch (error) {
    if (getErrorCode(error) === "EEXIST") return false;
    // The file system has no hard links, or `source` belongs to another user.
    if (!["EPERM", "ENOTSUP", "ENOSYS"].includes(getErrorCode(error) ?? "")) throw error;
    if (lstatIfExists(destination)) return false;
    fs.renameSync(source, destination);
    return true;
  }
  fs.unlinkSync(source);
  return true;
}

function rollBack(journal: Journal, log: Log): void {
  for (const operation of journal.operations.toReversed())
    if (isReachable(journal, operation.path)) undoOperation(journal, operation);
  for (const operation of listFileOperations(journal)) {
    const backup = resolveJournalPath(journal, operation.backup);
    if (!lstatIfExists(backup)) continue;
    const [file, original] = [fromGitPath(operation.path), path.resolve(`${backup}`)];
    log(`${file} was modified during or after an incomplete write, and is kept. Its earlier version is ${original}.`);
  }
  syncDirectories(journal, listModifiedDirectories(journal));
  setJournalState(journal, "inactive");
}

/** Has no effect if `operation` did not run, or was already undone. */
function undoOperation(journal: Journal, operation: JournalOperation): void {
  const target = resolveJournalPath(journal, operation.path);
  const stats = lstatIfExists(target);
  if (operation.type === "file") undoFileOperation(journal, operation);
  else if (operation.type === "mkdir") {
    if (stats?.isDirectory() && fs.readdirSync(target).length === 0) fs.rmdirSync(target);
  } else if (!stats || stats.isDirectory()) {
    if (!stats) fs.mkdirSync(target);
    if (stats?.mode !== operation.mode) fs.chmodSync(target, operation.mode);
  }
}

function undoFileOperation(journal: Journal, operation: FileOperation): void {
  const target = resolveJournalPath(journal, operation.path);
  const staged = resolveJournalPath(journal, operation.staged);
  const backup = resolveJournalPath(journal, operation.backup);
  // Completes a `moveIfVacant` that was interrupted between its link and its unlink.
  for (const file of [staged, backup]) if (isSameInode(file, target)) fs.unlinkSync(file);

  const hasBackup = !!lstatIfExists(backup);
  const isInstalled = operation.after && !lstatIfExists(staged) && (hasBackup || !operation.before);
  if (isInstalled && readFileVersion(target) === operation.after) {
    fs.renameSync(target, staged);
    // Restores an edit that raced with the rename.
    if (readFileVersion(staged) !== operation.after) moveIfVacant(staged, target);
  }
  if (hasBackup && !moveIfVacant(backup, target) && readFileVersion(target) === readFileVersion(backup))
    deleteFile(backup);
}

function isSameInode(first: Buffer, second: Buffer): boolean {
  const [left, right] = [first, second].map((file) => lstatIfExists(file) && fs.lstatSync(file, { bigint: true }));
  return !!left && !!right && left.ino === right.ino && left.dev === right.dev;
}

/** After a rollback, a backup that could not be restored is kept. */
function cleanUp(journal: Journal): void {
  const removeIfEmpty = (directory: GitPath) =>
    runIgnoringErrors(() => fs.rmdirSync(resolveJournalPath(journal, directory)));
  const fileOperations = listFileOperations(journal);
  for (const operation of fileOperations) deleteFile(resolveJournalPath(journal, operation.staged));
  if (journal.state === "committed") {
    for (const operation of fileOperations) deleteFile(resolveJournalPath(journal, operation.backup));
    // As git does, remove the directories that the deletions emptied.
    const parents = collectAncestorDirectories(
      fileOperations.filter(({ after }) => !after).map((operation) => operation.path),
    );
    for (const parent of [...parents].sort().reverse())
      if (parent !== "." && isReachable(journal, parent)) removeIfEmpty(parent);
  }
  for (const directory of listStagingDirectories(journal))
    if (directory.endsWith(WORK_TREE_STAGING)) [directory, path.dirname(directory)].forEach(removeIfEmpty);
  deleteJournal(journal.directory);
  runIgnoringErrors(() => fs.rmdirSync(journal.directory));
  if (journal.directory.endsWith(WORK_TREE_STAGING)) removeIfEmpty(path.dirname(WORK_TREE_STAGING));
}
