// Distinguishes a full scratch disk, which is a runner error, from an ordinary command failure.

import { type FreeSpace, getFreeSpace, isFreeSpaceBelow, NO_SPACE_PATTERN } from "../lib/directories.ts";
import { TaskTermination } from "../transcript/termination.ts";

/** A file system rejects writes shortly before its free counts reach zero. */
const FULL_THRESHOLD: FreeSpace = { bytes: 1 << 20, inodes: 8 };
/** The amount that a command can allocate and free between two samples. */
const NEARLY_FULL_THRESHOLD: FreeSpace = { bytes: 256 << 20, inodes: 10_000 };
const SAMPLE_INTERVAL_MS = 100;

function createScratchFullError(directory: string): TaskTermination {
  const hint = "Free disk space, or set RUNNER_SCRATCH to a directory on a larger disk.";
  return new TaskTermination(
    "sandbox_error",
    `The disk that contains ${directory} ran out of space or inodes. ${hint}`,
  );
}

/** Samples free space while a command runs, since the command may delete its files before it exits. */
export function watchScratchSpace(directory: string) {
  let minimum: FreeSpace = { bytes: Infinity, inodes: Infinity };
  const sampleFreeSpace = () => {
    const current = getFreeSpace(directory);
    minimum = { bytes: Math.min(minimum.bytes, current.bytes), inodes: Math.min(minimum.inodes, current.inodes) };
  };
  const timer = setInterval(sampleFreeSpace, SAMPLE_INTERVAL_MS).unref();
  return {
    stop: () => clearInterval(timer),
    /** `output` is that of a failed command. ENOSPC alone is inconclusive: tests print it, and so does inotify. */
    throwIfFull(output: string): void {
      sampleFreeSpace();
      if (
        isFreeSpaceBelow(minimum, FULL_THRESHOLD) ||
        (isFreeSpaceBelow(minimum, NEARLY_FULL_THRESHOLD) && NO_SPACE_PATTERN.test(output))
      )
        throw createScratchFullError(directory);
    },
  };
}

/** `message` is the error from one of the runner's internal operations. */
export function throwIfScratchFull(directory: string, message: string): void {
  if (NO_SPACE_PATTERN.test(message) && isFreeSpaceBelow(getFreeSpace(directory), NEARLY_FULL_THRESHOLD))
    throw createScratchFullError(directory);
}
