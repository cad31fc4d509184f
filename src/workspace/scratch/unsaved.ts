// Finds work in scratch space that is not in an output directory yet. Nothing that it depends on may be removed.

import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { listDirectory, tryLstat } from "../../lib/fs.ts";
import { getRecoveryRecordPath, readRecoveryRecord } from "./recovery-record.ts";

export const listSubdirectories = (directory: string): string[] =>
  listDirectory(directory).flatMap((entry) => (entry.isDirectory() ? [path.join(directory, entry.name)] : []));

/** `directory` is a task's scratch directory. */
export const isUnsaved = (directory: string): boolean => tryLstat(getRecoveryRecordPath(directory)) !== undefined;

/** Lists the tasks' scratch directories in `runDirectory` that contain unsaved work. */
export const listUnsavedTasks = (runDirectory: string): string[] => listSubdirectories(runDirectory).filter(isUnsaved);

/** Lists the unsaved tasks of every run under `root`, including active runs. */
export function listAllUnsavedTasks(root: string) {
  for (;;) {
    const runs = listSubdirectories(root);
    const unsavedTasks = runs.flatMap(listUnsavedTasks).flatMap((directory) => {
      const recovery = runIgnoringErrors(() => readRecoveryRecord(directory));
      return recovery ? [{ directory, ...recovery }] : [];
    });
    // A recovery renames a run directory, so this iteration may have missed it.
    if (listSubdirectories(root).every((run) => runs.includes(run))) return unsavedTasks;
  }
}
