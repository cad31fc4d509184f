// Starts every host process, except the sandbox launcher and those of simple-git.

import path from "node:path";
// biome-ignore lint/style/noRestrictedImports: only this module may import execa
import { execa, type Options } from "execa";
import { getErrorCode } from "./errors.ts";

/**
 * Execa, for callers that need the streams or the exit code. The process inherits no environment variables. It runs in
 * its own process group, so that Ctrl-C reaches only the runner, which decides what to stop.
 */
export const startProcess = execa({ extendEnv: false, detached: true, cleanup: false });

/** Not the user's PATH, through which a repository could supply the program. */
export const SYSTEM_ENV = { PATH: "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin", LC_ALL: "C" };

export interface ProcessOptions extends Pick<Options, "cwd" | "env" | "timeout" | "detached"> {
  input?: string | Uint8Array | undefined;
  signal?: AbortSignal | undefined;
  /** Exit codes other than 0 that count as success. */
  allowedExitCodes?: number[] | undefined;
}

/** A program exited with a code that is not allowed, or was killed by a signal, in which case `status` is undefined. */
export class ProcessError extends Error {
  readonly status: number | undefined;

  constructor(message: string, status: number | undefined) {
    super(message);
    this.status = status;
  }
}

/** Runs a program and resolves to its stdout. If it fails, the error's message is its stderr. */
export async function runProcess(program: string, args: readonly string[], options: ProcessOptions = {}) {
  const { input, signal, allowedExitCodes, ...rest } = options;
  const subprocess = startProcess(program, args, {
    cwd: "/",
    env: SYSTEM_ENV,
    ...rest,
    ...(input === undefined ? { stdin: "ignore" } : { input }),
    cancelSignal: signal,
    // Execa's own buffering takes nearly twice the CPU time, which shows on the list of a large repository's files.
    buffer: false,
    reject: false,
  });
  const [stdout, stderr]: [Buffer[], Buffer[]] = [[], []];
  subprocess.stdout?.on("data", (chunk) => stdout.push(chunk));
  subprocess.stderr?.on("data", (chunk) => stderr.push(chunk));
  const result = await subprocess;
  if (!result.failed || allowedExitCodes?.includes(result.exitCode ?? 0)) return Buffer.concat(stdout);
  signal?.throwIfAborted();
  const name = path.basename(program);
  // A PATH directory without search permission turns ENOENT into EACCES.
  if (/^E(NOENT|ACCES)$/.test(getErrorCode(result) ?? "")) {
    throw new Error(`${name} could not run (${result.originalMessage}). Try \`runner doctor\`.`);
  }
  if (result.timedOut) throw new Error(`${name} timed out after ${options.timeout} ms.`);
  const exitStatus = result.signal ?? result.code ?? `exit code ${result.exitCode}`;
  const message = Buffer.concat(stderr).toString().trim() || `${name} ended with ${exitStatus}.`;
  throw new ProcessError(message, result.exitCode);
}
