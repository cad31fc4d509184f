// Builds the starting tree of a task with `needs` in a new clone: uncommitted files, then the prerequisite patches.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { Git, type GitOptions } from "../git/client.ts";
import { type CommitUpdates, createCommits } from "../git/create-commits.ts";
import { RUNNER_IDENTITY } from "../git/identity.ts";
import type { RepositoryLocation } from "../git/location.ts";
import { MergeConflict } from "../git/merge-patch.ts";
import { applyUpdates, listTree, type TreeUpdates, writeTree } from "../git/trees.ts";
import type { GitPath } from "../lib/git-paths.ts";
import { computeSha256 } from "../lib/hash.ts";
import { getOrCreate } from "../lib/maps.ts";
import { listParentDirectories } from "../lib/paths.ts";
import { GITLINK_MODE } from "../patch/modes.ts";
import { parseGitPatch } from "../patch/parse.ts";
import type { NeededPatch, NeedsStack } from "../run/job.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { mergeIntoEntries, openMergeStore } from "../workspace/merge-store.ts";
import { copyUncommittedFiles, removeUnignoredPrivateFiles } from "./copy-uncommitted.ts";

interface StackOptions {
  /** The user's checkout, if the task starts from its work tree and not from a commit. */
  source: RepositoryLocation | undefined;
  /** The output directory, which is not copied from `source`. */
  out: string;
  /** The branch that the clone has checked out. */
  branch: string | null;
}

/** Builds the stacks of one batch. Tasks share its merge results, so each costs a bounded number of git commands. */
export class StackBuilder implements Disposable {
  readonly #options: GitOptions;
  /** Contains the blobs that `#merges` refers to. */
  readonly #objects = fs.mkdtempDisposableSync(path.join(os.tmpdir(), "runner-needs-"));
  /** Keyed by a hash of the starting tree and of the patches up to the merged one. */
  readonly #merges = new Map<string, Promise<TreeUpdates | MergeConflict>>();

  constructor(options: GitOptions) {
    this.#options = options;
  }

  /** Each patch becomes a commit in the clone at `root`, so that `git diff` shows the agent only its own work. */
  async stackPatches(root: string, needs: NeededPatch[], { source, out, branch }: StackOptions): Promise<NeedsStack> {
    const clone = new Git(root, this.#options, RUNNER_IDENTITY);
    const head = await clone.run(["rev-parse", "HEAD"]);
    if (branch) {
      // `branch` stays at `head`, so that a check which compares with it sees these commits, as it would in CI.
      await clone.run(["branch", "--copy", "--force", "--", branch, `${branch}-runner-needs`]);
      await clone.run(["symbolic-ref", "HEAD", `refs/heads/${branch}-runner-needs`]);
    }
    const copy = source && (await copyUncommittedFiles(source, clone, { ...this.#options, out }));
    const { uncommitted = false, privatePaths = [] } = copy ?? {};
    if (uncommitted) await clone.run(["commit", "--quiet", "--message", "Changes that were not committed"]);
    await this.#commitPatches(clone, needs);
    await removeUnignoredPrivateFiles(clone, privatePaths);
    return { needs, head, branch, uncommitted };
  }

  async #commitPatches(clone: Git, needs: NeededPatch[]): Promise<void> {
    const [parent = "", parentTree = ""] = (await clone.run(["rev-parse", "HEAD", "HEAD^{tree}"])).split("\n");
    const committed = await listTree(clone, parentTree);
    // The clone's commits cannot contain a submodule's files, so those change only on disk.
    const isInSubmodule = (file: GitPath) =>
      listParentDirectories(file).some((directory) => committed.get(directory)?.mode === GITLINK_MODE);
    const patches = needs.map((need) => ({ ...need, parts: parseGitPatch(need.patch) }));
    await using store = await openMergeStore(
      clone.directory,
      patches.map(({ parts }) => parts),
      { ...this.#options, objectDirectory: this.#objects.path },
    );
    const entries = await listTree(store.git, store.tree);

    const commits: CommitUpdates[] = [];
    let key = parentTree;
    for (const [index, { id, patch, parts }] of patches.entries()) {
      // The entries are in the key because `parentTree` does not cover ignored files.
      const patchedEntries = parts.flatMap(({ paths }) => paths.map((file) => entries.get(file)));
      key = computeSha256(JSON.stringify([key, computeSha256(patch), patchedEntries]));
      const merge = getOrCreate(this.#merges, key, () => mergeIntoEntries(store, entries, parts));
      const updates = await merge;
      if (updates instanceof MergeConflict) throw createConflictTermination(id, needs.slice(0, index), updates);
      applyUpdates(entries, updates);
      commits.push({
        message: `The changes of ${id}`,
        updates: new Map([...updates].filter(([file]) => !isInSubmodule(file))),
      });
    }

    const tip = await createCommits(store.git, parent, commits);
    const pack = await store.git.runBinary(["pack-objects", "--revs", "--stdout", "-q"], `${tip}\n^${parent}\n`);
    await clone.run(["index-pack", "--stdin"], pack);
    await store.git.run(["read-tree", store.tree]);
    await store.git.run(["read-tree", "--reset", "-u", await writeTree(store.git, entries)]);
    await clone.run(["reset", "--quiet", tip, "--"]);
  }

  [Symbol.dispose](): void {
    this.#objects.remove();
  }
}

function createConflictTermination(id: string, previous: NeededPatch[], conflict: MergeConflict): TaskTermination {
  const previousIds = previous.map((need) => need.id).join(", ");
  const summary = previousIds
    ? `The patch of ${id} does not apply after that of ${previousIds}. Have one of those tasks need the other.`
    : `The patch of ${id} no longer applies to the checkout. Run that task again.`;
  return new TaskTermination("apply_failed", `${summary}\n${conflict.message}`);
}
