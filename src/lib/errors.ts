import { logDebug } from "./debug.ts";

/** Invalid flags, tasks or config, or a policy violation. Nothing has run, and the message lists every error. */
export class InvalidInputError extends Error {
  readonly exitCode = 2;
}

export const getErrorMessage = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** The code of a system error, such as ENOENT. */
export const getErrorCode = (error: unknown): string | undefined =>
  typeof error === "object" && error && "code" in error ? String(error.code) : undefined;

/** Discards a non-fatal error, as in `.catch(ignoreError)`. `RUNNER_DEBUG=1` logs it. */
export function ignoreError(error: unknown): undefined {
  logDebug(() => `Ignored: ${error instanceof Error ? error.stack : error}`);
}

/** Returns the result of `work`, or undefined if it throws. `RUNNER_DEBUG=1` logs the error. */
export function runIgnoringErrors<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch (error) {
    return ignoreError(error);
  }
}
