import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { ensureWritableDirectory } from "../../lib/directories.ts";
import type { Env } from "../../lib/env.ts";
import { tryLstat } from "../../lib/fs.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { createUnwritableScratchError } from "./unwritable-scratch.ts";

/** Returns the directory for all runs' layers. /var/tmp is on disk and survives a reboot, so work can be recovered. */
export function ensureScratchRoot(env: Env): string {
  const parent = env.RUNNER_SCRATCH || (fs.existsSync("/var/tmp") ? "/var/tmp" : os.tmpdir());
  const uid = process.getuid?.();
  const root = path.resolve(parent, `runner-${uid ?? "scratch"}`);
  try {
    // Skip the write check for an existing root: even on a full disk, leftovers of killed runs must be removable.
    if (!tryLstat(root)) ensureWritableDirectory(root, 0o700);
  } catch (error) {
    throw createUnwritableScratchError(root, error);
  }
  const stats = tryLstat(root);
  if (!stats?.isDirectory() || (uid !== undefined && (stats.uid !== uid || stats.mode & 0o077))) {
    const hint = "Set RUNNER_SCRATCH to a directory that this user can write to.";
    throw new TaskTermination("sandbox_error", `${root} is not private to this user. ${hint}`);
  }
  return fs.realpathSync.native(root);
}
