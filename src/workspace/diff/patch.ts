// Creates and applies patches. Git runs in the sandbox with an index of only the affected paths, so the cost is
// proportional to the size of the change.

import path from "node:path";
import type { RepositoryLocation } from "../../git/location.ts";
import { formatIndexInfo, isSameEntry, parseTreeEntries, type TreeEntries } from "../../git/trees.ts";
import type { Env } from "../../lib/env.ts";
import { getHostSearchPath } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { type GitPath, joinNul, splitNul, toHostPath } from "../../lib/git-paths.ts";
import { MAX_PATCH_BYTES } from "../../patch/limits.ts";
import { parseGitPatch, removesPath } from "../../patch/parse.ts";
import type { RunScript } from "../../sandbox/sandbox.ts";
import { getCiphertextPath } from "../snapshot/encrypted.ts";
import { findEntry } from "../snapshot/listing.ts";
import { createReadOnlyGit } from "../snapshot/repository.ts";
import { toAbsoluteGitPath, toStartLayerPath } from "../snapshot/start-layer.ts";
import { computeStatSignature, storeFiles } from "../snapshot/starting-tree.ts";
import type { Workspace } from "../workspace.ts";
import { type ChangedPaths, findChangedPaths } from "./changed-paths.ts";
import { createPrivateGit, ensureObjectDirectory } from "./private-git.ts";
import { adoptReusedOutput } from "./reused-output.ts";
import ADD_UNFILTERED from "./scripts/add-unfiltered.sh";
import APPLY from "./scripts/apply.sh";
import LIST_MISSING from "./scripts/list-missing.sh";
import START_INDEX from "./scripts/start-index.sh";
import SUBTRACT_SETUP from "./scripts/subtract-setup.sh";
import { createExclusion, type Exclusions, findEncryptedFiles, selectFiles } from "./select-files.ts";

export interface WorkspaceDiff extends Exclusions {
  patch: Buffer;
}

/** Stores `files` from a host directory that commands can no longer write to. */
async function storeFromHost(
  workspace: Workspace,
  location: RepositoryLocation,
  env: Env,
  files: GitPath[],
): Promise<TreeEntries> {
  if (files.length === 0) return new Map();
  const git = await createReadOnlyGit(location, env);
  return storeFiles(git, files, ensureObjectDirectory(workspace));
}

/** Returns the starting tree's entries for `files`. */
export async function getStartingEntries(workspace: Workspace, files: GitPath[]): Promise<TreeEntries> {
  const { checkout, env } = workspace.config;
  const entries: TreeEntries = new Map();
  const deferred: GitPath[] = [];
  for (const file of files) {
    const entry = findEntry(checkout.files, file);
    if (!entry) continue;
    const isDeferred = entry.kind === "deferred";
    const statRestoredFile = () => tryLstat(toStartLayerPath(checkout.folder, toAbsoluteGitPath(checkout.root, file)));
    const stats =
      isDeferred || !checkout.tracksModes
        ? (statRestoredFile() ?? tryLstat(toHostPath(checkout.root, file)))
        : undefined;
    const modeOnDisk = stats?.isFile() ? (stats.mode & 0o100 ? "100755" : "100644") : undefined;
    if (!isDeferred) entries.set(file, { mode: modeOnDisk ?? entry.mode, objectId: entry.objectId });
    // A deferred file that the user has edited counts as new, so the patch fails to apply instead of reverting it.
    else if (stats && computeStatSignature(stats) === entry.statSignature) deferred.push(file);
  }
  return new Map([...entries, ...(await storeFromHost(workspace, checkout, env, deferred))]);
}

/** Creates a new index with `entries`. Returns its tree id, or "" if `needsTree` is false. */
export async function createIndex(git: RunScript, entries: TreeEntries, needsTree = true): Promise<string> {
  return `${await git(START_INDEX, { args: needsTree ? ["tree"] : [], input: formatIndexInfo(entries) })}`.trim();
}

/** Adds `files` to the index. If git rejects them, bisects the list to isolate the failing files. */
async function addToIndex(git: RunScript, files: GitPath[]): Promise<void> {
  const input = joinNul(files);
  const addFiles = () => git("exec git update-index --add --remove --replace -z --stdin", { input });
  const addReadable = () => git("xargs -0 chmod u+r -- || true", { input }).then(addFiles);
  try {
    await addFiles().catch(addReadable);
  } catch (error) {
    ignoreError(error);
    if (files.length <= 1) return void (await git(ADD_UNFILTERED, { input }));
    await addToIndex(git, files.slice(0, files.length >> 1));
    await addToIndex(git, files.slice(files.length >> 1));
  }
}

/** Limits the retries while the user keeps changing the checkout. */
const MAX_READ_ATTEMPTS = 5;

/** Returns the paths that commands changed, excluding the user's changes to the checkout. */
async function findCommandChanges(workspace: Workspace): Promise<ChangedPaths> {
  let changeCount = await workspace.isolateUserEdits([]);
  for (let attempt = 1; ; attempt++) {
    const changed = await findChangedPaths(workspace);
    changed.removed = [...new Set([...changed.removed, ...(await findFilesRemovedByBoth(workspace))])];
    // A file that the user removed temporarily appears deleted, which only a full scan detects.
    const latestChangeCount = await workspace.isolateUserEdits(changed.removed.length > 0 ? "all" : changed.present);
    if (latestChangeCount === changeCount || attempt === MAX_READ_ATTEMPTS) return changed;
    changeCount = latestChangeCount;
  }
}

/** `findChangedPaths` skips files that the live checkout lacks, although a workspace gets them from the start layer. */
async function findFilesRemovedByBoth({
  config: { checkout, isolation, kind },
  runScript,
}: Workspace): Promise<GitPath[]> {
  const files = (kind === "overlay" ? isolation.listRestoredFiles() : []).filter(
    (file) => !tryLstat(toHostPath(checkout.root, file)),
  );
  return files.length ? splitNul(await runScript(LIST_MISSING, { input: joinNul(files) })) : [];
}

/** Excludes the files that a filter encrypts. The private git runs no filters, so it would emit their plaintext. */
async function excludeEncrypted(workspace: Workspace, changed: ChangedPaths): Promise<ChangedPaths & Exclusions> {
  const { checkout } = workspace.config;
  const encryptedPaths = await findEncryptedFiles(workspace, changed.present);
  // The initial ciphertext is in the upper layer, with the mtime of the saved copy.
  const isInitialCiphertext = (file: GitPath) => {
    const [initialStats, currentStats] = [
      tryLstat(getCiphertextPath(checkout, file)),
      tryLstat(toHostPath(path.join(workspace.layer, "root"), file)),
    ];
    return !!initialStats && !!currentStats && Math.abs(initialStats.mtimeMs - currentStats.mtimeMs) < 1;
  };
  return {
    present: changed.present.filter((file) => !encryptedPaths.has(file)),
    removed: changed.removed.filter((file) => !encryptedPaths.has(file)),
    excluded: [...changed.present, ...changed.removed]
      .filter((file) => encryptedPaths.has(file) && !isInitialCiphertext(file))
      .map((file) => createExclusion("encrypted", file)),
  };
}

/** Returns the patch from the starting tree to the workspace's files, excluding `setupChanges`. */
export async function diffWorkspace(
  workspace: Workspace,
  setupChanges: ChangedPaths | undefined,
): Promise<WorkspaceDiff> {
  let written = await findCommandChanges(workspace);
  if (await adoptReusedOutput(workspace, written)) written = await findCommandChanges(workspace);
  const { excluded: encrypted, ...changed } = await excludeEncrypted(workspace, written);
  const { present, removed, excluded: unselected } = await selectFiles(workspace, changed, setupChanges);
  const excluded = [...encrypted, ...unselected];
  if (present.length + removed.length === 0) return { patch: Buffer.alloc(0), excluded };

  const git = await createPrivateGit(workspace);
  const startingEntries = await getStartingEntries(workspace, [...present, ...removed]);
  const tree = await createIndex(git, startingEntries);
  if (removed.length) await git("exec git update-index --force-remove -z --stdin", { input: joinNul(removed) });
  await addToIndex(git, present);
  const setupFiles = new Set(setupChanges?.present);
  const overlappingFiles = present.filter((file) => setupFiles.has(file));
  await subtractSetup(workspace, git, startingEntries, overlappingFiles);
  const script = 'exec git diff-index --cached --patch --binary --full-index --find-renames "$1"';
  const patch = await git(script, { args: [tree], maxBytes: MAX_PATCH_BYTES });
  return { patch: addRenameIndexLines(patch, startingEntries), excluded };
}

/** Git omits the blob id of a pure rename. A merge requires it, to identify the renamed file at the new path. */
function addRenameIndexLines(patch: Buffer, startingEntries: TreeEntries): Buffer {
  if (!patch.includes("\nsimilarity index 100%\n")) return patch;
  const sections = parseGitPatch(patch).flatMap(({ file, paths: [oldPath = ""], bytes }) => {
    const { mode, objectId: id } = startingEntries.get(oldPath) ?? {};
    if (!file.old_path || !id || bytes.includes("\nindex ")) return [bytes];
    return [bytes, Buffer.from(`index ${id}..${id}${bytes.includes("\nold mode ") ? "" : ` ${mode}`}\n`)];
  });
  return Buffer.concat(sections);
}

/** For `files` that both setup and the agent modified, keeps only the agent's changes if they do not conflict. */
async function subtractSetup(
  workspace: Workspace,
  git: RunScript,
  startingEntries: TreeEntries,
  files: GitPath[],
): Promise<void> {
  if (files.length === 0) return;
  const { store, root: checkoutRoot } = workspace.config.checkout;
  const root = path.join(workspace.config.setupLayer, "root");
  // Setup may have written a .gitattributes that names a filter, so git must not see the user's settings.
  const env = { PATH: getHostSearchPath(workspace.config.env, checkoutRoot), GIT_CONFIG_NOSYSTEM: "1" };
  const setupEntries = await storeFromHost(workspace, { root, gitDir: store, commonDir: store }, env, files);
  const finalEntries = parseTreeEntries(await git("exec git ls-files -z -s"));
  const agentEntries: TreeEntries = new Map();
  for (const file of files) {
    const [startingEntry, setupEntry, finalEntry] = [
      startingEntries.get(file),
      setupEntries.get(file),
      finalEntries.get(file),
    ];
    if (!setupEntry || !finalEntry) continue;
    if (isSameEntry(setupEntry, finalEntry)) agentEntries.set(file, startingEntry ?? { ...finalEntry, mode: "0" });
    else if (startingEntry) {
      const merged = await git(SUBTRACT_SETUP, {
        args: [startingEntry.objectId, setupEntry.objectId, finalEntry.objectId],
      });
      agentEntries.set(file, { mode: finalEntry.mode, objectId: merged.toString().trim() });
    }
  }
  await git("exec git update-index -z --index-info", { input: formatIndexInfo(agentEntries) });
}

/**
 * Writes the patched versions of a patch's files to `workspace`, regardless of their current content. `patch` must
 * be based on the starting tree: pass a saved patch through `rebaseOntoStartingTree`.
 */
export async function applyToWorkspace(workspace: Workspace, patch: Buffer): Promise<void> {
  if (patch.length === 0) return;
  const git = await createPrivateGit(workspace);
  const parts = parseGitPatch(patch);
  const files = parts.flatMap(({ paths }) => paths);
  const tree = await createIndex(git, await getStartingEntries(workspace, files), parts.some(removesPath));
  await git(APPLY, { args: [tree], input: patch });
}
