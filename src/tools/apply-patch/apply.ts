import path from "node:path";
import { listParentDirectories } from "../../lib/paths.ts";
import { truncateMiddleBytes } from "../../lib/truncate.ts";
import { type RunScript, ScriptError } from "../../sandbox/sandbox.ts";
import { editFile } from "./edit.ts";
import { inspectPaths, type PathInfo, readFiles } from "./files.ts";
import { PatchError, type PatchOperation } from "./parse.ts";
import { applyChanges, type FileOperations, PartialApplyError } from "./transaction.ts";

export const MAX_FILE_BYTES = 64 * 2 ** 20;
const MAX_SUMMARY_BYTES = 4000;

/** An operation with its absolute paths. They differ only for a move. */
export type ResolvedOperation = PatchOperation & { from: string; to: string };

export const resolvePaths = (operations: readonly PatchOperation[], cwd: string): ResolvedOperation[] =>
  operations.map((operation) => ({
    ...operation,
    from: path.resolve(cwd, operation.path),
    to: path.resolve(cwd, (operation.kind === "update" && operation.moveTo) || operation.path),
  }));

/** Applies all of the operations or none, and resolves to a summary for the model. */
export async function applyOperations(operations: readonly ResolvedOperation[], runScript: RunScript): Promise<string> {
  const parents = new Set(operations.flatMap(({ kind, to }) => (kind === "delete" ? [] : listParentDirectories(to))));
  const entries = await inspectPaths(
    runScript,
    new Set([...parents, ...operations.flatMap(({ from, to }) => [from, to])]),
  );
  const getPathInfo = (file: string): PathInfo => entries.get(file) ?? { kind: "missing", isLink: false, size: 0 };
  for (const operation of operations) checkOperation(operation, getPathInfo(operation.from), getPathInfo(operation.to));
  checkDistinctFiles(operations, getPathInfo);

  const rewritten = operations.filter(
    (operation) => writesContent(operation) && getPathInfo(operation.from).kind === "file",
  );
  const contents = await readFiles(runScript, new Map(rewritten.map(({ from }) => [from, getPathInfo(from).size])));
  const directories = [...parents].filter((directory) => getPathInfo(directory).kind !== "directory");
  const changes: FileOperations = { removals: [], directories, moves: [], writes: [] };
  for (const operation of operations) {
    const { from, to } = operation;
    const before = contents.get(from) ?? null;
    if (operation.kind === "delete") changes.removals.push(from);
    else if (operation.kind === "add") changes.writes.push({ path: to, before, after: Buffer.from(operation.text) });
    else if (before)
      changes.writes.push({ path: to, before, after: editFile(operation.path, before, operation.chunks) });
    if (from === to) continue;
    if (getPathInfo(to).kind === "file" || getPathInfo(to).isLink) changes.removals.push(to);
    changes.moves.push({ from, to });
  }
  await applyChanges(runScript, changes);
  return `Success. Updated the following files:\n${truncateMiddleBytes(operations.map(formatSummaryLine).join("\n"), MAX_SUMMARY_BYTES)}`;
}

/** Formats a patch failure for the model. Rethrows any other error. */
export function describePatchFailure(error: unknown): string {
  if (error instanceof PartialApplyError)
    return `The patch failed halfway: ${error.message}. Check the files that it names.`;
  if (!(error instanceof PatchError || error instanceof ScriptError)) throw error;
  return `The patch was not applied, and no file changed.\n${error.message}`;
}

/** An update with no chunks only moves its file. */
const writesContent = (operation: ResolvedOperation) =>
  operation.kind === "add" || (operation.kind === "update" && operation.chunks.length > 0);

function checkOperation(operation: ResolvedOperation, source: PathInfo, target: PathInfo): void {
  const createError = (reason: string) => new PatchError(`Cannot ${operation.kind} ${operation.path}: ${reason}.`);
  if (operation.kind === "delete" && source.isLink) return;
  if (source.kind === "directory") throw createError("it is a directory, and a patch takes only files");
  if (source.kind === "special") throw createError("it is a pipe, socket or device, and a patch takes only files");
  if (source.kind === "missing" && source.isLink)
    throw createError("it is a dangling symlink. Delete the symlink first");
  if (source.kind === "missing" && operation.kind !== "add") throw createError(`there is no file at ${operation.from}`);
  if (writesContent(operation) && source.size > MAX_FILE_BYTES) {
    throw createError(`it is larger than ${MAX_FILE_BYTES / 2 ** 20} MiB. Change it with a command`);
  }
  if (operation.from === operation.to) return;
  if (source.isLink) throw createError("it is a symlink. Update it without a move, and run mv");
  if (target.kind === "directory" || target.kind === "special") {
    throw createError(`${operation.to} exists and is not a file. Give the full destination path`);
  }
  if (target.identity === source.identity && !target.isLink) {
    throw createError(`it is the same file as ${operation.to}. Update it without a move`);
  }
}

/** Two operations on one file would both start from its original content, so one would be lost. */
function checkDistinctFiles(operations: readonly ResolvedOperation[], getPathInfo: (file: string) => PathInfo): void {
  const owners = new Map<string, ResolvedOperation>();
  const parentDirectories = new Set(
    operations.flatMap(({ from, to }) => [...listParentDirectories(from), ...listParentDirectories(to)]),
  );
  for (const operation of operations) {
    const { kind, from, to } = operation;
    const [source, target] = [getPathInfo(from), getPathInfo(to)];
    if (source.kind === "directory" && parentDirectories.has(from)) {
      throw new PatchError(`Other paths in the patch go through the link ${operation.path}. Delete it afterwards.`);
    }
    // Deleting or replacing a symlink does not affect its target.
    const identities = [!(kind === "delete" && source.isLink) && source.identity, !target.isLink && target.identity];
    for (const key of new Set([from, to, ...identities])) {
      if (!key) continue;
      const owner = owners.get(key);
      if (owner && !(owner.kind === "delete" && kind === "delete" && owner.from !== from)) {
        throw new PatchError(
          `The operations on ${owner.path} and ${operation.path} touch the same file. Use one for each file: an update takes many chunks, and an add overwrites.`,
        );
      }
      owners.set(key, operation);
    }
  }
}

function formatSummaryLine(operation: ResolvedOperation): string {
  if (operation.kind !== "update") return `${operation.kind === "add" ? "A" : "D"} ${operation.path}`;
  return `M ${operation.path}${operation.from === operation.to ? "" : ` -> ${operation.moveTo}`}`;
}
