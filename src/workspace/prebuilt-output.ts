// Finds stale files in the git-ignored build output of the user's checkout. A file that the baseline checks regenerate
// is their own output. If the checks no longer write it after a patch, a fresh clone would lack it.

import path from "node:path";
import { tryLstat } from "../lib/fs.ts";
import { fromGitPath, type GitPath, joinNul, splitNul, toHostPath } from "../lib/git-paths.ts";
import { isCacheName } from "./diff/caches.ts";
import listNewerFilesScript from "./list-newer-files.sh";
import type { CheckoutSnapshot } from "./snapshot/checkout.ts";
import type { Workspace } from "./workspace.ts";

export const isVirtualenv = (root: string, entry: GitPath): boolean =>
  !!tryLstat(toHostPath(root, `${entry}/pyvenv.cfg`));

/** Returns the git-ignored paths that may be build output, which excludes caches, virtualenvs and hidden files. */
export function listPrebuiltPaths({ root, ignored, credentials }: CheckoutSnapshot): GitPath[] {
  const credentialPaths = new Set(credentials);
  const isHidden = (entry: GitPath) => credentialPaths.has(path.join(root, fromGitPath(entry)));
  return ignored.filter((entry) => !isCacheName(entry) && !isHidden(entry) && !isVirtualenv(root, entry));
}

/** Returns the files of the checkout's build output that setup or the checks have written again in `workspace`. */
export async function listRegeneratedFiles(workspace: Workspace): Promise<Set<GitPath>> {
  const { checkout } = workspace.config;
  const prebuiltPaths = listPrebuiltPaths(checkout).map((file) => `./${file}`);
  if (prebuiltPaths.length === 0) return new Set();
  const args = [`${checkout.takenAt / 1000}`];
  const newerFiles = splitNul(await workspace.runScript(listNewerFilesScript, { args, input: joinNul(prebuiltPaths) }));
  const files = newerFiles.map((file) => file.slice("./".length));
  return new Set(files.filter((file) => tryLstat(toHostPath(checkout.root, file))));
}

/** Returns those of `regeneratedByBaseline` that the checks did not write in `workspace`. */
export async function findStaleFiles(workspace: Workspace, regeneratedByBaseline: Set<GitPath>): Promise<GitPath[]> {
  if (regeneratedByBaseline.size === 0) return [];
  return [...regeneratedByBaseline.difference(await listRegeneratedFiles(workspace))];
}

export async function removeStaleFiles(workspace: Workspace, staleFiles: GitPath[]): Promise<void> {
  if (staleFiles.length > 0) await workspace.runScript("xargs -0 rm -f -- || true", { input: joinNul(staleFiles) });
}
