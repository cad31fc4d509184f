import fs from "node:fs";
import path from "node:path";
import { listDirectory, tryLstat, tryReadFile, tryStat } from "../../lib/fs.ts";
import { createUnwritableScratchError } from "../../sandbox/host/unwritable-scratch.ts";

export { ensureScratchRoot } from "../../sandbox/host/scratch-root.ts";

const getProcessStartTime = (pid: number) =>
  tryReadFile(`/proc/${pid}/stat`)?.split(") ").at(-1)?.split(" ")[19] ?? "0";
const getPidNamespace = () => `${tryStat("/proc/self/ns/pid")?.ino ?? 0}`;

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** Creates a directory whose name identifies this process, so that a later run can test whether it has exited. */
export function createRunDirectory(root: string, label = ""): string {
  try {
    return fs.mkdtempSync(
      path.join(root, `${getPidNamespace()}-${process.pid}-${getProcessStartTime(process.pid)}-${label}`),
    );
  } catch (error) {
    throw createUnwritableScratchError(root, error);
  }
}

/** A worker keeps this file in its run directory for as long as tasks may run there. */
export const getInUseMarkerPath = (runDirectory: string): string => path.join(runDirectory, "in-use");

const RETENTION_MS = 7 * 24 * 3600_000;
export const isExpired = (file: string): boolean => Date.now() - (tryLstat(file)?.mtimeMs ?? 0) > RETENTION_MS;

/** Lists the directories of runs that were killed. */
export function listAbandonedDirectories(root: string): string[] {
  const isAbandoned = (name: string) => {
    const [namespace, pid, startTime] = name.split("-");
    // Processes in another PID namespace are not visible.
    if (namespace !== getPidNamespace()) return isExpired(path.join(root, name));
    return !isRunning(Number(pid)) || getProcessStartTime(Number(pid)) !== startTime;
  };
  return listDirectory(root)
    .filter(({ name }) => isAbandoned(name))
    .map(({ name }) => path.join(root, name));
}
