// Produces the files that a transaction writes: the merged content, and the records in the output directory.

import fs from "node:fs";
import path from "node:path";
import { hasLines, readWithLineEndings } from "../../git/line-endings.ts";
import { addIndexEntries, isSameEntry, openTemporaryIndex } from "../../git/trees.ts";
import { fromGitPath, type GitPath, joinNul, toGitPath, toHostPath } from "../../lib/git-paths.ts";
import { GITLINK_MODE } from "../../patch/modes.ts";
import type { PatchPart } from "../../patch/parse.ts";
import { formatAppliedRecord, formatRecordLinks, getAppliedRecordFile, readAppliedRecord } from "./applied-records.ts";
import { type Combination, indexChangedFiles, listPatchPaths, type PatchCombiner } from "./combine-patches.ts";
import { type FileVersion, hasParentDirectories, lstatIfExists, readFileVersion } from "./file-version.ts";
import type { FileUpdate } from "./plan-transaction.ts";
import type { Candidate } from "./select-patches.ts";

interface ExportOptions {
  root: string;
  combiner: PatchCombiner;
  /** The patches that a previous run of the batch applied. */
  applied: Candidate[];
  /** The version of every path in the patches, read before the combiner read the files. */
  versions: ReadonlyMap<GitPath, FileVersion>;
}

/** Throws if a directory that the patch changes is read-only. That patch would fail the transaction for all others. */
export function requireWritableParents(root: string, parts: PatchPart[]): void {
  const isDirectory = (file: GitPath) => hasParentDirectories(root, `${file}/`);
  const findExistingAncestor = (directory: GitPath): GitPath =>
    directory === "." || isDirectory(directory) ? directory : findExistingAncestor(path.dirname(directory));
  for (const parent of new Set(parts.flatMap(({ paths }) => paths.map((file) => path.dirname(file)))))
    fs.accessSync(toHostPath(root, findExistingAncestor(parent)), fs.constants.W_OK);
}

/** The sources of the updates are in a temporary directory, which disposal deletes. */
export async function exportCombination(
  combination: Combination<Candidate>,
  options: ExportOptions,
): Promise<Disposable & { updates: FileUpdate[] }> {
  const { root, combiner, applied, versions } = options;
  const { merged, entries } = combination;
  const changedPaths = [...new Set([...combiner.baseEntries.keys(), ...entries.keys()])].filter((file) => {
    const entry = entries.get(file);
    return !isSameEntry(entry, combiner.baseEntries.get(file)) && entry?.mode !== GITLINK_MODE;
  });

  // Git converts the blobs with the checkout's filters and attributes.
  using resources = new DisposableStack();
  const index = resources.use(openTemporaryIndex(combiner.store.git));
  const exportDirectory = path.join(index.directory, "files");
  const writtenPaths = changedPaths.filter((file) => entries.has(file));
  await addIndexEntries(index.git, entries);
  await index.git.runBinary(["checkout-index", `--prefix=${exportDirectory}/`, "-z", "--stdin"], joinNul(writtenPaths));

  const changedFiles = indexChangedFiles(merged);
  const newVersions = new Map(versions);
  const updates = changedPaths.map((file): FileUpdate => {
    const before = versions.get(file);
    newVersions.set(file, undefined);
    if (!entries.has(file)) return { path: file, before, source: undefined };
    const exported = toHostPath(exportDirectory, file);
    const changedFile = changedFiles.get(fromGitPath(file));
    const restored = changedFile && hasLines(changedFile) && readWithLineEndings(exported, changedFile.line_endings);
    if (restored) fs.writeFileSync(exported, restored);
    const originalPath = before ? file : toGitPath(changedFile?.old_path ?? "");
    if (versions.get(originalPath)) copyPermissions(toHostPath(root, originalPath), exported);
    const version = readFileVersion(exported);
    newVersions.set(file, version);
    return { path: file, before, source: { file: exported, version } };
  });

  const links = formatPatchLinks(applied, merged);
  const recordContents = new Map<Candidate, string>([
    ...applied.filter((patch) => links.get(patch)).map((patch) => [patch, readAppliedRecord(patch.directory)] as const),
    ...merged.map((patch) => [patch, formatAppliedRecord(root, patch.parts, newVersions)] as const),
  ]);
  const records = [...recordContents].map(([candidate, content], recordIndex): FileUpdate => {
    const draft = Buffer.from(path.join(index.directory, `record-${recordIndex}`));
    fs.writeFileSync(draft, `${content}${links.get(candidate)}`);
    const record = getAppliedRecordFile(candidate.directory);
    const source = { file: draft, version: readFileVersion(draft) };
    return { path: toGitPath(record), before: readFileVersion(record), source };
  });
  return Object.assign(resources.move(), { updates: [...updates, ...records] });
}

/** Links each patch, for each of its files, to the last new patch made on it, and to the first that it was made on. */
function formatPatchLinks(applied: Candidate[], merged: Candidate[]): Map<Candidate, string> {
  const appliedSet = new Set(applied);
  const isMadeOn = (successor: Candidate, predecessor: Candidate) =>
    !appliedSet.has(successor) &&
    (appliedSet.has(predecessor) || successor.result.needs?.some(({ id }) => id === predecessor.task.id));
  const candidates = [...applied, ...merged];
  const changesByPath = Map.groupBy(
    candidates.flatMap((candidate) => listPatchPaths(candidate.parts).map((file) => ({ file, candidate }))),
    ({ file }) => file,
  );
  return new Map(
    candidates.map((current) => {
      const groups = listPatchPaths(current.parts).map((file) => changesByPath.get(file) ?? []);
      const successors = groups.map((group) => group.findLast(({ candidate }) => isMadeOn(candidate, current)));
      const predecessors = groups.map((group) => group.find(({ candidate }) => isMadeOn(current, candidate)));
      const toIds = (changes: typeof successors) => changes.flatMap((change) => change?.candidate.task.id ?? []);
      const lines =
        formatRecordLinks("successor", toIds(successors)) + formatRecordLinks("predecessor", toIds(predecessors));
      return [current, lines];
    }),
  );
}

/** Git records only the executable bit. The other permissions are the original's, so a private file stays private. */
function copyPermissions(original: Buffer, replacement: Buffer): void {
  const [oldStats, newStats] = [lstatIfExists(original), fs.lstatSync(replacement)];
  if (!oldStats?.isFile() || !newStats.isFile()) return;
  const permissions = oldStats.mode & 0o777;
  const executeBits = newStats.mode & 0o100 ? (permissions & 0o444) >> 2 : 0;
  const changesExecutable = (oldStats.mode ^ newStats.mode) & 0o100;
  fs.chmodSync(replacement, changesExecutable ? (permissions & 0o666) | executeBits : permissions);
}
