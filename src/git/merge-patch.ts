// Three-way merge of a patch into a tree. The patch is a commit on its preimages, which are the merge base.
// It uses no `merge-tree --write-tree`, which requires git 2.38.

import fs from "node:fs";
import path from "node:path";
import { isDiskFull } from "../lib/directories.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { fromGitPath, type GitPath, splitNul } from "../lib/git-paths.ts";
import { listParentDirectories } from "../lib/paths.ts";
import { type FileChange, type FileImage, parseFileChanges } from "../patch/file-changes.ts";
import type { PatchPart } from "../patch/parse.ts";
import type { Git } from "./client.ts";
import { type MergeOptions, mergeText } from "./merge-text.ts";
import {
  applyPatchToTree,
  isRegularFile,
  isSameEntry,
  listTree,
  openTemporaryIndex,
  readBlobs,
  resolveBlobIds,
  type TreeEntries,
  type TreeEntry,
  type TreeUpdates,
  updateTree,
  writeTree,
} from "./trees.ts";

const CONFLICT_MESSAGES = {
  content: "has changes that conflict with the patch",
  deleted: "is changed by the patch, but does not exist",
  exists: "is created by the patch, but already exists with other content",
  file_directory: "collides with a file or directory of the same name",
  missing_preimage: "differs from the version that the patch was made on, and that version is not available",
  invalid_patch: "has an invalid diff",
};
const MAX_LISTED_CONFLICTS = 20;

type ConflictReason = keyof typeof CONFLICT_MESSAGES;

export interface PathConflict {
  path: GitPath;
  reason: ConflictReason;
}

export class MergeConflict extends Error {
  readonly conflicts: PathConflict[];

  constructor(conflicts: PathConflict[], detail?: string) {
    const lines = conflicts
      .slice(0, MAX_LISTED_CONFLICTS)
      .map((conflict) => `${fromGitPath(conflict.path)} ${CONFLICT_MESSAGES[conflict.reason]}.`);
    if (conflicts.length > lines.length) lines.push(`${conflicts.length - lines.length} more files conflict.`);
    super([...lines, ...(detail ? [detail] : [])].join("\n"));
    this.conflicts = conflicts;
  }
}

/** One file's entries in the merge base, the target and the patched base. `path` is where the result goes. */
interface FileMerge {
  path: GitPath;
  base: TreeEntry;
  ours: TreeEntry;
  theirs: TreeEntry;
}

/** Merges the patch `parts` into `tree`. The tree already contains the patch if the result is the same tree. */
export async function mergePatch(
  git: Git,
  tree: string,
  parts: readonly PatchPart[],
  options: MergeOptions = {},
): Promise<{ tree: string } | MergeConflict> {
  if (parts.length === 0) return { tree };
  const updates = await computeMergeUpdates(git, await listTree(git, tree), parts, options);
  return updates instanceof MergeConflict ? updates : { tree: await updateTree(git, tree, updates) };
}

/** `mergePatch` for a tree in memory. Returns only the entries of `target` that change. */
export async function computeMergeUpdates(
  git: Git,
  target: TreeEntries,
  parts: readonly PatchPart[],
  options: MergeOptions = {},
): Promise<TreeUpdates | MergeConflict> {
  const conflicts: PathConflict[] = [];
  const changes = parseFileChanges(parts).filter((change) => !hasPostimage(target, change));
  const preimages = await findPreimages(git, target, changes);
  const applicable = changes.filter((change) => {
    const conflict = findPathConflict(target, preimages, change);
    if (conflict) conflicts.push(conflict);
    return !conflict;
  });
  conflicts.push(...(await findOccupiedRenameTargets(git, target, preimages, applicable)));
  const postimages = await computePostimages(git, preimages, applicable);
  if (postimages instanceof MergeConflict) return postimages;

  const updates: TreeUpdates = new Map();
  const fileMerges: FileMerge[] = [];
  for (const change of applicable) {
    const { before, after } = change;
    const file = getResultPath(change);
    const base = before && preimages.get(before.path);
    const ours = findTargetEntry(target, change);
    const theirs = after && postimages.get(after.path);
    if (before && before.path !== file) updates.set(before.path, undefined);
    if (after && !theirs) conflicts.push({ path: file, reason: "invalid_patch" });
    else if (isSameEntry(ours, base) || isSameEntry(ours, theirs)) updates.set(file, theirs);
    else if (!after && base && ours && hasSameContent(base, ours)) updates.set(file, undefined);
    else if (base && ours && theirs) fileMerges.push({ path: file, base, ours, theirs });
    else conflicts.push({ path: file, reason: base ? "content" : "exists" });
  }
  for (const [file, entry] of await mergeFiles(git, fileMerges, options)) {
    if (entry) updates.set(file, entry);
    else conflicts.push({ path: file, reason: "content" });
  }
  for (const [file, entry] of updates) if (isSameEntry(target.get(file), entry)) updates.delete(file);
  if (conflicts.length === 0) conflicts.push(...findDirectoryCollisions(target, updates));
  return conflicts.length > 0 ? new MergeConflict(conflicts) : updates;
}

/**
 * Whether a file in `target` has at least one hunk of `parts`: reverting them by three-way merge would change it.
 * Call `computeMergeUpdates` first, which writes the postimages to the object store.
 */
export async function containsAnyHunk(git: Git, target: TreeEntries, parts: readonly PatchPart[]): Promise<boolean> {
  for (const change of parseFileChanges(parts)) {
    const { before, after } = change;
    const entry = findTargetEntry(target, change);
    if (!entry || !before?.id || !after?.id || entry.objectId.startsWith(before.id)) continue;
    const ids = [after.id, entry.objectId, before.id];
    const blobs = await readBlobs(git, ids);
    const [base, ours, theirs] = ids.map((id) => blobs.get(id));
    const reverted = base && ours && theirs && (await mergeText(git, { base, ours, theirs }, {}));
    if (reverted && !reverted.equals(ours)) return true;
  }
  return false;
}

const getResultPath = ({ before, after }: FileChange): GitPath => (after ?? before)?.path ?? "";

/** The target's version of the changed file. It is at the new path if the target has the same rename. */
const findTargetEntry = (target: TreeEntries, { before, after }: FileChange) =>
  (before && target.get(before.path)) ?? (after && target.get(after.path));

/** Ignores the executable bit, which differs between a clone and a checkout with `core.fileMode=false`. */
const hasSameContent = (first: TreeEntry, second: TreeEntry) =>
  first.objectId === second.objectId && isRegularFile(first) === isRegularFile(second);

const hasBlob = (entry: TreeEntry | undefined, { id }: FileImage): entry is TreeEntry =>
  !!entry && !!id && entry.objectId.startsWith(id);

/** Whether `target` has exactly the result of `change`, so that the preimage is not required. */
function hasPostimage(target: TreeEntries, { before, after }: FileChange): boolean {
  if (before && before.path !== after?.path && target.has(before.path)) return false;
  if (!after) return true;
  const entry = target.get(after.path);
  return hasBlob(entry, after) && entry.mode === after.mode;
}

/** The merge base's entries, by old path. A preimage that is neither in `target` nor in the object store is omitted. */
async function findPreimages(git: Git, target: TreeEntries, changes: FileChange[]): Promise<TreeEntries> {
  const preimages: TreeEntries = new Map();
  const unresolved: FileImage[] = [];
  for (const change of changes) {
    const { before, changesContent } = change;
    const ours = findTargetEntry(target, change);
    if (!before || !ours) continue;
    // A pure rename or mode change names no blob, and is valid for any content.
    if (before.id ? hasBlob(ours, before) : !changesContent)
      preimages.set(before.path, { mode: before.mode ?? ours.mode, objectId: ours.objectId });
    else unresolved.push(before);
  }
  const fullIds = await resolveBlobIds(
    git,
    unresolved.flatMap(({ id }) => id ?? []),
  );
  for (const { path: file, mode, id } of unresolved) {
    const fullId = id && fullIds.get(id);
    if (fullId && mode) preimages.set(file, { mode, objectId: fullId });
  }
  return preimages;
}

function findPathConflict(target: TreeEntries, preimages: TreeEntries, change: FileChange): PathConflict | undefined {
  const { before, after } = change;
  if (!before) return undefined;
  if (!findTargetEntry(target, change)) return { path: before.path, reason: "deleted" };
  if (after && after.path !== before.path && target.has(before.path) && target.has(after.path))
    return { path: after.path, reason: "exists" };
  if (preimages.has(before.path)) return undefined;
  return { path: before.path, reason: after ? "missing_preimage" : "content" };
}

/**
 * Checks each rename whose old path `target` lacks. The file at the new path is the same file only if git detects a
 * rename from the preimage to it.
 */
async function findOccupiedRenameTargets(
  git: Git,
  target: TreeEntries,
  preimages: TreeEntries,
  changes: FileChange[],
): Promise<PathConflict[]> {
  const [oldEntries, newEntries]: [TreeEntries, TreeEntries] = [new Map(), new Map()];
  for (const { before, after } of changes) {
    if (!before || !after || target.has(before.path)) continue;
    const [base, ours] = [preimages.get(before.path), target.get(after.path)];
    if (!base || !ours || base.objectId === ours.objectId) continue;
    oldEntries.set(before.path, base);
    newEntries.set(after.path, ours);
  }
  if (newEntries.size === 0) return [];
  const trees = [await writeTree(git, oldEntries), await writeTree(git, newEntries)];
  const listing = await git.runBinary([
    "diff-tree",
    "-r",
    "-z",
    "--name-only",
    "--find-renames",
    "--diff-filter=R",
    ...trees,
  ]);
  const renamedPaths = new Set(splitNul(listing));
  return [...newEntries.keys()]
    .filter((file) => !renamedPaths.has(file))
    .map((file) => ({ path: file, reason: "exists" }));
}

async function computePostimages(git: Git, preimages: TreeEntries, changes: FileChange[]) {
  if (changes.length === 0) return preimages;
  try {
    return await applyPatchToTree(git, preimages, Buffer.concat(changes.flatMap(({ sections }) => sections)));
  } catch (error) {
    git.signal?.throwIfAborted();
    if (isDiskFull(error)) throw error;
    const detail = getErrorMessage(error);
    const paths = changes.map(getResultPath);
    const mentionedPaths = paths.filter((file) => detail.includes(fromGitPath(file)));
    return new MergeConflict(
      (mentionedPaths.length > 0 ? mentionedPaths : paths).map((file) => ({ path: file, reason: "invalid_patch" })),
      detail,
    );
  }
}

/** Returns undefined if both sides changed the value differently. */
function mergeValue({ base, ours, theirs }: FileMerge, field: keyof TreeEntry): string | undefined {
  if (ours[field] === base[field]) return theirs[field];
  return theirs[field] === base[field] || theirs[field] === ours[field] ? ours[field] : undefined;
}

/** Maps the path of each file that both sides changed to its merged entry, or to undefined for a conflict. */
async function mergeFiles(git: Git, merges: FileMerge[], options: MergeOptions): Promise<TreeUpdates> {
  const textMerges = merges.filter(
    (merge) => !mergeValue(merge, "objectId") && [merge.base, merge.ours, merge.theirs].every(isRegularFile),
  );
  const mergedIds = await mergeTextFiles(git, textMerges, options);
  return new Map(
    merges.map((merge) => {
      const mode = mergeValue(merge, "mode");
      const objectId = mergeValue(merge, "objectId") ?? mergedIds.get(merge.path);
      const keepsType = isRegularFile(merge.ours) === isRegularFile(merge.theirs);
      return [merge.path, mode && objectId && keepsType ? { mode, objectId } : undefined];
    }),
  );
}

/** Maps the path of each file that merges cleanly to its new blob id. */
async function mergeTextFiles(git: Git, merges: FileMerge[], options: MergeOptions): Promise<Map<GitPath, string>> {
  if (merges.length === 0) return new Map();
  using temporary = openTemporaryIndex(git);
  const toFile = (name: string) => path.join(temporary.directory, name);
  const ids = merges.flatMap(({ base, ours, theirs }) => [base.objectId, ours.objectId, theirs.objectId]);
  const blobs = await readBlobs(git, [...new Set(ids)]);
  const resultFiles = new Map<GitPath, string>();
  for (const [index, merge] of merges.entries()) {
    const [base, ours, theirs] = [merge.base, merge.ours, merge.theirs].map((entry) => blobs.get(entry.objectId));
    const content = base && ours && theirs && (await mergeText(git, { base, ours, theirs }, options));
    if (!content) continue;
    fs.writeFileSync(toFile(`merged-${index}`), content);
    resultFiles.set(merge.path, toFile(`merged-${index}`));
  }
  if (resultFiles.size === 0) return new Map();
  const input = [...resultFiles.values()].map((file) => `${file}\n`).join("");
  const mergedIds = (await git.run(["hash-object", "-w", "--no-filters", "--stdin-paths"], input)).split("\n");
  return new Map([...resultFiles.keys()].map((file, index) => [file, mergedIds[index] ?? ""]));
}

/** Finds added files that would be below another file, or in place of a directory. */
function findDirectoryCollisions(target: TreeEntries, updates: TreeUpdates): PathConflict[] {
  const added = [...updates.keys()].filter((file) => !target.has(file));
  if (added.length === 0) return [];
  const isFile = (file: GitPath) => (updates.has(file) ? !!updates.get(file) : target.has(file));
  const directories = new Set([...target.keys(), ...added].filter(isFile).flatMap(listParentDirectories));
  return added
    .filter((file) => directories.has(file) || listParentDirectories(file).some(isFile))
    .map((file) => ({ path: file, reason: "file_directory" }));
}
