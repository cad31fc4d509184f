// A sandbox's processes may exit at any moment. The resulting errors are expected, so they are not logged.

import { getErrorCode, ignoreError } from "../lib/errors.ts";

/** Like `ignoreError`, but does not log errors that only mean that the process exited or closed its stream. */
export function ignoreExitedProcessError(error: unknown): undefined {
  if (!/^(ESRCH|ENOENT|EPIPE|ECONNRESET)$/.test(getErrorCode(error) ?? "")) ignoreError(error);
}

/** Returns the result of `work`, or undefined if it throws, as it does when the process has exited. */
export function runIgnoringProcessExit<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch (error) {
    return ignoreExitedProcessError(error);
  }
}

/** Returns whether the signal was sent. A negative `pid` selects a process group. */
export const sendSignal = (pid: number, signal: NodeJS.Signals | 0): boolean =>
  runIgnoringProcessExit(() => process.kill(pid, signal)) ?? false;
