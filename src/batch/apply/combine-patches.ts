// Combines patches on a checkout's current files by three-way merge. The checkout is only read.

import fs from "node:fs";
import type { GitOptions } from "../../git/client.ts";
import { MergeConflict } from "../../git/merge-patch.ts";
import { applyUpdates, diffTrees, listTree, type TreeEntries, type TreeUpdates, writeTree } from "../../git/trees.ts";
import type { GitPath } from "../../lib/git-paths.ts";
import type { PatchPart } from "../../patch/parse.ts";
import { type PatchedFile, parseGitPatch, setLineEndings } from "../../patch/parse.ts";
import type { TaskResult } from "../../transcript/events.ts";
import { NO_CHANGES, type WorkspaceChanges } from "../../workspace/diff/changes.ts";
import { type MergeStore, mergeIntoEntries, openMergeStore } from "../../workspace/merge-store.ts";

export interface TaskPatch {
  result: TaskResult;
  parts: PatchedFile[];
  /** The ids of the tasks whose patches it was made on, and which are not in the checkout. */
  missingNeeds: string[];
}

export interface Combination<Patch extends TaskPatch> {
  merged: Patch[];
  /** The error message of each patch that was skipped. */
  conflicts: Map<Patch, string>;
  entries: TreeEntries;
}

/** A trie of merge results. A node stands for the sequence of patches on the path to it. */
type MergeCache = Map<TaskPatch, MergeConflict | { updates: TreeUpdates; next: MergeCache }>;

export const readPatchParts = (file: string): PatchedFile[] => parseGitPatch(fs.readFileSync(file));

export const listPatchPaths = (parts: PatchPart[]): GitPath[] => parts.flatMap(({ paths }) => paths);

/** `patches` must include every patch that will be combined. */
export async function openPatchCombiner(root: string, patches: PatchPart[][], options: GitOptions) {
  await using resources = new AsyncDisposableStack();
  const store = resources.use(await openMergeStore(root, patches, options));
  const combiner = new PatchCombiner(store, await listTree(store.git, store.tree));
  resources.move();
  return combiner;
}

export class PatchCombiner implements AsyncDisposable {
  readonly store: MergeStore;
  /** The entries of `store.tree`. */
  readonly baseEntries: TreeEntries;
  readonly #cache: MergeCache = new Map();

  constructor(store: MergeStore, baseEntries: TreeEntries) {
    this.store = store;
    this.baseEntries = baseEntries;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.store[Symbol.asyncDispose]();
  }

  /** Merges `patches` in order, and skips each that conflicts. A prefix that was merged before runs no git command. */
  async combine<Patch extends TaskPatch>(patches: Patch[]): Promise<Combination<Patch>> {
    const entries = new Map(this.baseEntries);
    const merged = new Map<string, Patch>();
    const conflicts = new Map<Patch, string>();
    let cache = this.#cache;
    for (const patch of patches) {
      const missingNeed = patch.missingNeeds.find((id) => !merged.has(id));
      if (missingNeed) {
        conflicts.set(patch, `It starts from the patch of ${missingNeed}, which is not in the checkout.`);
        continue;
      }
      if (patch.parts.length > 0) {
        const node = cache.get(patch) ?? (await this.#mergePatch(entries, patch));
        cache.set(patch, node);
        if (node instanceof MergeConflict) {
          conflicts.set(patch, node.message);
          continue;
        }
        applyUpdates(entries, node.updates);
        cache = node.next;
      }
      merged.set(patch.result.id, patch);
    }
    return { merged: [...merged.values()], conflicts, entries };
  }

  /** Returns the combination as one patch on the checkout, with each file's line endings from its last patch. */
  async computeChanges({ merged, entries }: Combination<TaskPatch>): Promise<WorkspaceChanges> {
    const { git, tree } = this.store;
    const patch = await diffTrees(git, tree, await writeTree(git, entries));
    const files = indexChangedFiles(merged);
    const parts = parseGitPatch(patch).map((part) => setLineEndings(part, files.get(part.file.path)?.line_endings));
    return { ...NO_CHANGES, patch, parts };
  }

  async #mergePatch(entries: TreeEntries, { parts }: TaskPatch) {
    const updates = await mergeIntoEntries(this.store, entries, parts);
    return updates instanceof MergeConflict ? updates : { updates, next: new Map() as MergeCache };
  }
}

/** Maps each path to its `ChangedFile` in the last of `patches` that changes it. */
export const indexChangedFiles = (patches: TaskPatch[]) =>
  new Map(patches.flatMap(({ result }) => result.changes?.files ?? []).map((file) => [file.path, file]));
