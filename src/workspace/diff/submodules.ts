// A patch contains files, not submodule commits. This finds the submodules whose change it would misrepresent.

import { parseTreeEntries } from "../../git/trees.ts";
import { collectAncestorDirectories, fromGitPath, type GitPath } from "../../lib/git-paths.ts";
import type { PatchedFile } from "../../patch/parse.ts";
import type { ExcludedWork } from "../../transcript/events.ts";
import type { LocalRepository } from "../snapshot/checkout.ts";
import type { Workspace } from "../workspace.ts";
import { readIntent } from "./intent.ts";
import { isUserObject } from "./private-git.ts";
import READ_SUBMODULE_HEAD from "./scripts/read-submodule-head.sh";
import { createExclusion } from "./select-files.ts";

const LIST_GITLINKS = `cd "./$1" && git -c core.fsmonitor=false ls-files -z --stage | grep -z '^160000' || true`;

/** Returns the submodules that were added, removed, or moved to a commit that the agent did not write. */
export async function findChangedSubmodules(
  workspace: Workspace,
  patch: readonly PatchedFile[],
): Promise<ExcludedWork[]> {
  const { repositories } = workspace.config.checkout;
  const changed: GitPath[] = [];
  for (const { prefix, gitlinks = {} } of repositories) {
    const editsModules = patch.some(({ paths }) => paths.includes(`${prefix}.gitmodules`));
    if (!editsModules && Object.keys(gitlinks).length === 0) continue;
    const staged = parseTreeEntries(await workspace.runScript(LIST_GITLINKS, { args: [fromGitPath(prefix)] }));
    // Without an entry in .gitmodules, a new gitlink is only a nested repository, whose files the patch has.
    if (editsModules)
      changed.push(...[...staged.keys()].filter((name) => !Object.hasOwn(gitlinks, name)).map((name) => prefix + name));
    for (const [name, original] of Object.entries(gitlinks)) {
      const submodule = repositories.find((repository) => repository.prefix === `${prefix}${name}/`);
      const head = submodule ? await readUnmovedHead(workspace, submodule) : original;
      const id = staged.get(name)?.objectId;
      if (!head || (id !== original && id !== head)) changed.push(prefix + name);
    }
  }
  // A resumed workspace has the original commits, and the earlier change only as edits to the submodule's files.
  const patchedDirectories = collectAncestorDirectories(patch.flatMap(({ paths }) => paths));
  const previouslyMoved = readIntent(workspace).movedSubmodules.intersection(patchedDirectories);
  return [...previouslyMoved.union(new Set(changed))].map((name) => createExclusion("submodule", name));
}

/** Returns the HEAD of a submodule if it is the starting one, or is ahead of that by the agent's own commits only. */
async function readUnmovedHead(
  workspace: Workspace,
  { prefix, head: startingCommit }: LocalRepository,
): Promise<string | undefined> {
  const args = [fromGitPath(prefix), startingCommit ?? "", `${Math.floor(workspace.config.checkout.takenAt / 1000)}`];
  const [head, oldestNewCommit] = `${await workspace.runScript(READ_SUBMODULE_HEAD, { args })}`.split("\n");
  return oldestNewCommit && (await isUserObject(workspace, oldestNewCommit)) ? undefined : head;
}
