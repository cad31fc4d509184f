// Removes user edits that a command copied into the upper layer by writing to a file before the edit was detected.

import fs from "node:fs";
import path from "node:path";
import { mergeText } from "../git/merge-text.ts";
import type { Env } from "../lib/env.ts";
import { ignoreError, runIgnoringErrors } from "../lib/errors.ts";
import { tryLstat } from "../lib/fs.ts";
import { type GitPath, toGitPath, toHostPath } from "../lib/git-paths.ts";
import { isWithin } from "../lib/paths.ts";
import type { CheckoutSnapshot } from "./snapshot/checkout.ts";
import { createReadOnlyGit } from "./snapshot/repository.ts";
import { hasNoSymlinkAncestor, toPathBuffer, toStartLayerPath } from "./snapshot/start-layer.ts";
import { type CheckoutChange, MAX_MERGED_BYTES } from "./snapshot/watch.ts";

export interface OverlayContext {
  checkout: CheckoutSnapshot;
  env: Env;
  /** The overlay's upper directory for the working tree. */
  upperDirectory: string;
}

/** The writes of one command that the agent can repeat. */
export interface CommandWrites {
  /** The paths that the upper layer had before the command. They hid the user's versions from it. */
  previousPaths: Set<GitPath>;
  /** Receives the files whose new content was discarded, because it could not be separated from a user edit. */
  discardedFiles: GitPath[];
}

/** The overlay's sandbox must be stopped. Without `command`, a file that cannot be merged is left unchanged. */
export async function removeUserEdits(
  context: OverlayContext,
  changes: CheckoutChange[],
  command?: CommandWrites,
): Promise<void> {
  const { checkout, upperDirectory: upper } = context;
  const root = toGitPath(checkout.root);
  for (const change of changes.filter(({ kind }) => kind === "restored" || kind === "added")) {
    if (!isWithin(change.file, root)) continue;
    const file = path.relative(root, change.file);
    if (file.split("/").includes(".git") || checkout.encrypted.includes(file)) continue;
    const stats = hasNoSymlinkAncestor(upper, file) ? tryLstat(toHostPath(upper, file)) : undefined;
    if (stats?.isDirectory() && change.kind === "added") await removeEditsInNewDirectory(context, file, command);
    if (!stats?.isFile() || command?.previousPaths.has(file)) continue;

    const { version } = change;
    const versions = [
      { path: toPathBuffer(change.file), ctimeMs: tryLstat(toPathBuffer(change.file))?.ctimeMs ?? Infinity },
      // The user has saved again since this version, so the command may have read a later one.
      ...(version && !command ? [{ path: toHostPath(checkout.folder, version.name), ctimeMs: version.ctimeMs }] : []),
    ];
    // A file copied up before the user saved cannot contain that edit, even if it has an identical change.
    const includedVersion = versions.find(({ ctimeMs }) => ctimeMs <= (stats.birthtimeMs || stats.ctimeMs));
    const startingFile = change.kind === "restored" ? toStartLayerPath(checkout.folder, change.file) : undefined;
    const isRemoved =
      includedVersion &&
      stats.size <= MAX_MERGED_BYTES &&
      (await removeEdit(context, startingFile, includedVersion.path, toHostPath(upper, file)).catch(ignoreError));
    if (isRemoved || !command) continue;
    fs.rmSync(toHostPath(upper, file));
    command.discardedFiles.push(file);
  }
}

function removeEditsInNewDirectory(
  context: OverlayContext,
  directory: GitPath,
  command: CommandWrites | undefined,
): Promise<void> {
  const checkoutPath = path.join(toGitPath(context.checkout.root), directory);
  const names = tryLstat(toPathBuffer(checkoutPath))
    ? (runIgnoringErrors(() => fs.readdirSync(toHostPath(context.upperDirectory, directory), "latin1")) ?? [])
    : [];
  const files = names.map((name) => path.join(checkoutPath, name)).filter((file) => tryLstat(toPathBuffer(file)));
  return removeUserEdits(
    context,
    files.map((file) => ({ file, kind: "added" })),
    command,
  );
}

/** Resolves to whether `agentFile` no longer contains the edit. */
async function removeEdit(
  context: OverlayContext,
  startingFile: Buffer | undefined,
  userFile: Buffer,
  agentFile: Buffer,
): Promise<boolean> {
  const userStats = fs.lstatSync(userFile);
  if (!userStats.isFile() || userStats.size > MAX_MERGED_BYTES) return false;
  const equalsUserVersion = fs.readFileSync(userFile).equals(fs.readFileSync(agentFile));
  if (!startingFile) {
    if (equalsUserVersion) fs.rmSync(agentFile);
    return equalsUserVersion;
  }
  const startStats = fs.lstatSync(startingFile);
  if (!startStats.isFile()) return false;
  if (fs.statSync(agentFile).mode === userStats.mode) fs.chmodSync(agentFile, startStats.mode);
  if (equalsUserVersion) {
    fs.copyFileSync(startingFile, agentFile);
    return true;
  }

  // With the user's version as the base, the starting version is a revert of the user's edit.
  const versions = {
    base: fs.readFileSync(userFile),
    ours: fs.readFileSync(agentFile),
    theirs: fs.readFileSync(startingFile),
  };
  const { root, store } = context.checkout;
  const git = await createReadOnlyGit({ root, gitDir: store, commonDir: store }, context.env);
  const merged = await mergeText(git, versions, { allowAdjacentEdits: true });
  if (merged) fs.writeFileSync(agentFile, merged);
  return !!merged;
}
