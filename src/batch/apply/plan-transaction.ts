// Turns file updates into the ordered operations of a journal. It writes nothing.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { getErrorCode, runIgnoringErrors } from "../../lib/errors.ts";
import { type GitPath, toGitPath, toHostPath } from "../../lib/git-paths.ts";
import { listParentDirectories } from "../../lib/paths.ts";
import { type FileVersion, hasParentDirectories, lstatIfExists } from "./file-version.ts";
import {
  type FileOperation,
  findTransactionRoot,
  type Journal,
  type JournalOperation,
  listJournalDirectories,
  WORK_TREE_STAGING,
} from "./journal.ts";

export interface FileUpdate {
  /** Relative to the checkout, or absolute for a file in an existing directory outside it. */
  path: GitPath;
  /** The version that the new content was computed from. Any other version on disk fails the transaction. */
  before: FileVersion;
  /** The file or symlink to copy to `path`. Undefined deletes `path`. */
  source: { file: Buffer; version: FileVersion } | undefined;
}

export interface TransactionPlan {
  journal: Journal;
  sources: Map<FileOperation, Buffer>;
}

export function planTransaction(checkout: string, updates: FileUpdate[]): TransactionPlan {
  const root = findTransactionRoot(checkout);
  const submodulePath = toGitPath(path.relative(root, fs.realpathSync.native(checkout)));
  const directory = selectJournalDirectory(root);
  const transactionId = randomUUID().slice(0, 8);
  const sources = new Map<FileOperation, Buffer>();
  const fileOperations = updates.map(({ path: updatePath, before, source }, index) => {
    const isExternal = path.isAbsolute(updatePath);
    const file = isExternal ? updatePath : path.join(submodulePath, updatePath);
    const prefix = isExternal ? `${file}.` : `${selectStagingDirectory(root, directory, file)}/`;
    const name = `${prefix}${transactionId}-${index}`;
    const operation: FileOperation = {
      type: "file",
      path: file,
      before,
      after: source?.version,
      staged: `${name}.new`,
      backup: `${name}.old`,
    };
    if (source) sources.set(operation, source.file);
    return operation;
  });

  // Deletions come first, because a deleted file may be where a directory goes, and the reverse.
  const writes = fileOperations.filter(({ after }) => after);
  const additions = writes
    .filter((operation) => !operation.before && !path.isAbsolute(operation.path))
    .map((operation) => operation.path);
  const newDirectories = [...new Set(additions.flatMap(listParentDirectories))].filter(
    (parent) => !isDirectory(root, parent),
  );
  const operations: JournalOperation[] = [
    ...fileOperations.filter(({ after }) => !after),
    ...additions.filter((file) => isDirectory(root, file)).flatMap((file) => planDirectoryRemoval(root, file)),
    ...newDirectories.map((parent) => ({ type: "mkdir" as const, path: parent })),
    ...writes,
  ];
  return { journal: { root, directory, state: "inactive", operations }, sources };
}

const isDirectory = (root: string, file: GitPath) =>
  hasParentDirectories(root, file) && !!lstatIfExists(toHostPath(root, file))?.isDirectory();

/** Innermost first. It removes no file, so an untracked file in `directory` fails the transaction with ENOTEMPTY. */
function planDirectoryRemoval(root: string, directory: GitPath): JournalOperation[] {
  const stats = fs.lstatSync(toHostPath(root, directory));
  if (!stats.isDirectory()) return [];
  const children = fs.readdirSync(toHostPath(root, directory), "latin1");
  return [
    ...children.flatMap((name) => planDirectoryRemoval(root, `${directory}/${name}`)),
    { type: "rmdir", path: directory, mode: stats.mode },
  ];
}

function selectJournalDirectory(root: string): string {
  const isCreatable = (directory: string) =>
    runIgnoringErrors(() => fs.accessSync(path.dirname(directory), fs.constants.W_OK) ?? true);
  return listJournalDirectories(root).find(isCreatable) ?? path.join(root, WORK_TREE_STAGING);
}

/** Returns a directory, relative to `root`, from which a rename to `file` is possible. */
function selectStagingDirectory(root: string, journalDirectory: string, file: GitPath): GitPath {
  const parents = [".", ...listParentDirectories(file).filter((parent) => isDirectory(root, parent))];
  const destination = parents.at(-1) ?? ".";
  const preferred = toGitPath(path.relative(root, journalDirectory));
  if (preferred !== WORK_TREE_STAGING && isSameMount(root, path.dirname(preferred), destination)) return preferred;
  return path.join(parents.find((parent) => isSameMount(root, parent, destination)) ?? destination, WORK_TREE_STAGING);
}

/** Bind mounts can have equal device numbers. Linux reports EXDEV for a rename before it looks for the source file. */
function isSameMount(root: string, first: GitPath, second: GitPath): boolean {
  const missingName = randomUUID();
  try {
    fs.renameSync(toHostPath(root, `${first}/${missingName}`), toHostPath(root, `${second}/${missingName}`));
  } catch (error) {
    return getErrorCode(error) !== "EXDEV";
  }
  return true;
}
