// Build output from the baseline checks is in lower layers of the agent's workspace, where no diff finds it. Without
// reuse the agent's own build would have written those files, so they belong in the patch unless git ignores them.

import path from "node:path";
import { tryLstat } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, joinNul, splitNul, toHostPath } from "../../lib/git-paths.ts";
import { findEntry } from "../snapshot/listing.ts";
import type { Workspace } from "../workspace.ts";
import type { ChangedPaths } from "./changed-paths.ts";

const LIST_FILES = 'cd "./$1" && shift && git -c core.fsmonitor=false ls-files -z --cached "$@" || true';

/** Marks reused files as modified if they are staged or no longer ignored. Resolves to whether there were any. */
export async function adoptReusedOutput(workspace: Workspace, { present, removed }: ChangedPaths): Promise<boolean> {
  if (workspace.warmLayers.length === 0) return false;
  const { files, repositoryFolders: repositoryDirectories } = workspace.config.checkout;
  // Listing untracked files walks the whole tree, and every reused file was ignored under the original rules.
  const hasNewRules = [...present, ...removed].some((file) => path.posix.basename(file) === ".gitignore");
  const flags = hasNewRules ? ["--others", "--exclude-standard"] : [];
  const written = new Set(present);
  const isReused = (file: GitPath) => workspace.warmLayers.some((layer) => tryLstat(toHostPath(`${layer}/root`, file)));
  const adopted: GitPath[] = [];
  for (const repository of repositoryDirectories) {
    for (const name of splitNul(await workspace.runScript(LIST_FILES, { args: [fromGitPath(repository), ...flags] }))) {
      const file = repository + name;
      if (!written.has(file) && !findEntry(files, file) && isReused(file)) adopted.push(file);
    }
  }
  // This copies each file into the upper layer and updates its ctime. Its mtime stays, so nothing is rebuilt.
  if (adopted.length > 0) await workspace.runScript("xargs -0 touch -a -c -h -- || true", { input: joinNul(adopted) });
  return adopted.length > 0;
}
