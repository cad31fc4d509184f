// The output directory's records of the patches that were applied, so that a resumed run applies none twice.

import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { computeMergeUpdates, containsAnyHunk, MergeConflict } from "../../git/merge-patch.ts";
import type { Env } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { tryReadFile, tryStat } from "../../lib/fs.ts";
import type { GitPath } from "../../lib/git-paths.ts";
import { computeSha256 } from "../../lib/hash.ts";
import type { PatchPart } from "../../patch/parse.ts";
import type { Task } from "../../task/task.ts";
import { getTaskFiles } from "../../transcript/files.ts";
import { comparePatchWithCheckout } from "../compare-patch.ts";
import { getCheckoutRoot } from "./checkout-lock.ts";
import { listPatchPaths, openPatchCombiner, readPatchParts } from "./combine-patches.ts";
import { type FileVersion, readCheckoutVersions } from "./file-version.ts";

export const getAppliedRecordFile = (directory: string): string => path.join(directory, ".applied");

export const readAppliedRecord = (directory: string): string => tryReadFile(getAppliedRecordFile(directory)) ?? "";

function formatRecordHeader(root: string, parts: PatchPart[]): string {
  const hash = createHash("sha1");
  for (const { bytes } of parts) hash.update(bytes);
  return `${root}\n${hash.digest("hex")}\n`;
}

/**
 * Three lines: the checkout, the patch's SHA-1, and a hash of its files as written. The third is optional on reading.
 * The lines of `formatRecordLinks` may follow.
 */
export function formatAppliedRecord(
  root: string,
  parts: PatchPart[],
  versions: ReadonlyMap<GitPath, FileVersion>,
): string {
  const filesHash = computeSha256(JSON.stringify(listPatchPaths(parts).map((file) => versions.get(file))));
  return `${formatRecordHeader(root, parts)}${filesHash}\n`;
}

/** A successor was made on this patch and changes one of its files. A predecessor is the reverse. */
type LinkType = "successor" | "predecessor";

export const formatRecordLinks = (type: LinkType, taskIds: string[]): string =>
  [...new Set(taskIds)].map((id) => `${type} ${id}\n`).join("");

/** Returns the output directories of the linked tasks. */
const listRecordLinks = (type: LinkType, directory: string): string[] =>
  Array.from(readAppliedRecord(directory).matchAll(new RegExp(`(?<=\\n${type} ).+`, "g")), ([id]) =>
    path.join(path.dirname(directory), path.basename(id)),
  );

/** Whether the thread's previous changes were written to the checkout that it now runs on. */
export const wasAppliedToCheckout = (task: Task, directory: string): boolean =>
  readAppliedRecord(directory).startsWith(`${getCheckoutRoot(task)}\n`);

/** Returns the task's patch if its record says that this patch was written to `root`. */
function readRecordedPatch(root: string, directory: string): PatchPart[] | undefined {
  const { patch } = getTaskFiles(directory);
  const record = readAppliedRecord(directory);
  if (!record || !tryStat(patch)?.size) return undefined;
  const parts = readPatchParts(patch);
  return record.startsWith(formatRecordHeader(root, parts)) ? parts : undefined;
}

/** `present` includes a patch that the user has partly reverted. `unrecorded` is one that no run wrote to `root`. */
type PatchPresence = "present" | "absent" | "conflicting" | "unrecorded";

async function compareRecordedPatch(
  root: string,
  directory: string,
  { env, useFilesHash }: { env: Env; useFilesHash: boolean },
): Promise<PatchPresence> {
  const parts = readRecordedPatch(root, directory);
  if (!parts) return "unrecorded";
  const record = readAppliedRecord(directory);
  const paths = listPatchPaths(parts);
  if (useFilesHash && record.startsWith(formatAppliedRecord(root, parts, readCheckoutVersions(root, paths))))
    return "present";

  await using combiner = await openPatchCombiner(root, [parts], { env });
  const { store, baseEntries } = combiner;
  const updates = await computeMergeUpdates(store.git, baseEntries, parts);
  if (updates instanceof MergeConflict)
    return updates.conflicts.some(({ reason }) => reason === "exists") ? "present" : "conflicting";
  const isPresent = paths.some((file) => !updates.has(file)) || (await containsAnyHunk(store.git, baseEntries, parts));
  return isPresent ? "present" : "absent";
}

/** A successor may have undone the whole patch, as by renaming its only file. The files alone then prove nothing. */
async function findPatchPresence(root: string, directory: string, env: Env): Promise<PatchPresence> {
  const successors = listRecordLinks("successor", directory);
  for (const successor of successors)
    if ((await compareRecordedPatch(root, successor, { env, useFilesHash: true })) === "present") return "present";
  return compareRecordedPatch(root, directory, { env, useFilesHash: successors.length === 0 });
}

/** Whether a run wrote the task's patch to its checkout, and the user has not reverted all of it. */
export async function isInCheckout(task: Task, directory: string, env: Env): Promise<boolean> {
  const root = getCheckoutRoot(task);
  if (!readRecordedPatch(root, directory)) return false;
  const presence = await findPatchPresence(root, directory, env);
  if (presence !== "conflicting") return presence === "present";
  // The user has either edited the patch's lines, or reverted it together with the patches that it was made on.
  for (const predecessor of listRecordLinks("predecessor", directory))
    if ((await findPatchPresence(root, predecessor, env)) === "absent") return false;
  return true;
}

/** Renames the patch to `applied-<n>.patch` if the checkout contains it, since the next starting tree then does too. */
export async function archiveAppliedPatch(task: Task, directory: string, env: Env): Promise<void> {
  const { patch } = getTaskFiles(directory);
  if (!tryStat(patch)?.size) return;
  // The user may have applied it manually, which leaves no record.
  const isApplied =
    (await isInCheckout(task, directory, env)) ||
    (await comparePatchWithCheckout(task.repo, patch, { env })) === "contained";
  if (!isApplied) return;
  const numbers = fs.readdirSync(directory).map((name) => Number(/^applied-(\d+)\.patch$/.exec(name)?.[1] ?? 0));
  fs.renameSync(patch, path.join(directory, `applied-${Math.max(0, ...numbers) + 1}.patch`));
  fs.writeFileSync(patch, "");
}

/** Each line has a checkout's fingerprints before and after one `--apply`. */
const getTreesFile = (out: string) => path.join(out, ".applied-trees");

/** Errors are ignored: without this record, a resumed batch only reruns more tasks than necessary. */
export const recordTreeTransition = (out: string, before: string, after: Promise<string>): Promise<void> =>
  after.then((tree) => fs.appendFileSync(getTreesFile(out), `${before} ${tree}\n`)).catch(ignoreError);

/** Whether only the batch's `--apply` changed a checkout from `startTree` to `currentTree`. */
export function isChangedOnlyByApply(out: string, startTree: string, currentTree: string): boolean {
  const reached = new Set([startTree]);
  for (const line of tryReadFile(getTreesFile(out))?.split("\n") ?? []) {
    const [before = "", after = ""] = line.split(" ");
    if (reached.has(before)) reached.add(after);
  }
  return reached.has(currentTree);
}
