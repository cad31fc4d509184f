// Builds the input of a `verify` task: a new clone at the merge base, and the change since then as a patch.

import { Git, type GitOptions } from "../git/client.ts";
import { diffCheckedOutFiles } from "../git/diff-checked-out.ts";
import { findRepositoryRoot, isGitUrl, type RepositoryLocation } from "../git/location.ts";
import { listBaseCandidates } from "../git/range.ts";
import { ignoreError } from "../lib/errors.ts";
import type { ExistingChange } from "../run/job.ts";
import type { Task } from "../task/task.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { Checkout, CloneCache } from "./clone-cache.ts";
import {
  copyIgnoredFilesAcrossCommits,
  hasIgnoredDirectories,
  readSourceCheckout,
  writeWorkTree,
} from "./copy-uncommitted.ts";

interface MergeBaseOptions extends GitOptions {
  /** The user's checkout, unless the task has a `ref` or a URL. It is only read. */
  source: RepositoryLocation | undefined;
  /** The output directory, which is not part of the change. */
  out: string;
}

/** The change includes uncommitted and untracked files, unless the task has a `ref` or its base is `BASE...HEAD`. */
export async function checkOutMergeBase(
  task: Task,
  cache: CloneCache,
  options: MergeBaseOptions,
): Promise<Checkout & { change: ExistingChange }> {
  const commits = await resolveCommits(task, cache);
  const { merge_base: mergeBase, head } = commits;
  const checkout = await cache.checkOut(task.repo, { sha: mergeBase, branch: null });
  try {
    const clone = new Git(checkout.path, options);
    const sourceCheckout = options.source && (await readSourceCheckout(options.source, options));
    const includesWorkTree = !task.verify?.base || task.verify.base === commits.base;
    const headTree = await clone.run(["rev-parse", `${head}^{tree}`]);
    const tree = sourceCheckout && includesWorkTree ? await writeWorkTree(sourceCheckout, clone, head) : headTree;
    const patch = await diffCheckedOutFiles(clone, [mergeBase, tree], findLocalRoot(task));
    if (sourceCheckout) await copyIgnoredFilesAcrossCommits(sourceCheckout, clone);
    const borrows_ignored = task.setup.run.length === 0 && !!sourceCheckout && hasIgnoredDirectories(sourceCheckout);
    return { ...checkout, change: { range: { ...commits, uncommitted: tree !== headTree, borrows_ignored }, patch } };
  } catch (error) {
    await checkout.remove();
    throw error;
  }
}

const findLocalRoot = ({ repo }: Task) => (isGitUrl(repo) ? undefined : findRepositoryRoot(repo));

async function resolveCommits({ repo, ref, verify }: Task, cache: CloneCache) {
  const { sha: head } = await cache.resolve(repo, ref);
  const candidates = listBaseCandidates(verify?.base);
  for (const base of candidates) {
    const baseCommit = await cache.resolve(repo, base).catch(ignoreError);
    if (!baseCommit) continue;
    const mergeBase = await cache.findMergeBase(repo, [baseCommit.sha, head]);
    if (mergeBase) return { base, merge_base: mergeBase, head };
    throw new TaskTermination(
      "git_error",
      `${base} and ${ref ?? "HEAD"} have no merge base. In a shallow clone, run \`git fetch --unshallow\`.`,
    );
  }
  throw new TaskTermination(
    "git_error",
    `The repository has no branch, tag or commit named ${candidates.join(", or ")}. Set --base (\`verify.base\` in a task) ` +
      "to one that it has, or fetch the base: `git fetch origin BASE:refs/remotes/origin/BASE`.",
  );
}
