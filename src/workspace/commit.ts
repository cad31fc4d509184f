// Turns the checks' workspace into a clean checkout of a commit, so that `git ls-files` and `git diff` behave as in CI.

import { fromGitPath, type GitPath, joinNul, splitNul } from "../lib/git-paths.ts";
import commitScript from "./commit.sh";
import copyBranchScript from "./copy-branch.sh";
import type { ChangedPaths } from "./diff/changed-paths.ts";
import type { Workspace } from "./workspace.ts";

const LIST_DIRTY = 'cd "./$1" && git ls-files -z --modified --others --exclude-standard';

export const isRepository = ({ config: { checkout } }: Workspace): boolean => checkout.gitDir !== checkout.store;

/**
 * Commits `patchedFiles` and the starting tree's uncommitted changes, with a separate commit in each submodule.
 * `setupChanges` that are already in the workspace stay uncommitted, as they would in CI.
 * No existing ref moves, so `git diff main` shows the patch on a checkout of `main`.
 */
export async function commitInWorkspace(
  workspace: Workspace,
  patchedFiles: GitPath[],
  setupChanges: ChangedPaths | undefined,
) {
  const { repositoryFolders: repositoryDirectories, uncommitted } = workspace.config.checkout;
  if (!isRepository(workspace)) return;
  const setupFiles = new Set([...(setupChanges?.present ?? []), ...(setupChanges?.removed ?? [])]);
  let pendingFiles = patchedFiles;
  for (const directory of repositoryDirectories.toReversed()) {
    const args = [fromGitPath(directory)];
    const mayBeDirty = uncommitted || repositoryDirectories.length > 1;
    const dirty = mayBeDirty
      ? splitNul(await workspace.runScript(LIST_DIRTY, { args })).map((file) => directory + file)
      : [];
    // Git lists a nested repository that is not a submodule with a trailing slash.
    const uncommittedFiles = dirty.filter((file) => !file.endsWith("/") && !setupFiles.has(file));
    const filesToCommit = [
      ...new Set([...pendingFiles.filter((file) => file.startsWith(directory)), ...uncommittedFiles]),
    ];
    // Neither list has a file that is only staged, but it also requires a commit.
    const needsCommit = filesToCommit.length > 0 || (uncommitted && directory === "");
    // The baseline also gets the new branch. Otherwise any patch would appear to fix a check of the branch name.
    if (needsCommit || directory === "") await workspace.runScript(copyBranchScript, { args });
    if (!needsCommit) continue;
    await workspace.runScript(commitScript, {
      args,
      input: joinNul(filesToCommit.map((file) => file.slice(directory.length))),
    });
    pendingFiles = [...pendingFiles.filter((file) => !file.startsWith(directory)), directory.slice(0, -1)];
  }
}
