// The log that RUNNER_DEBUG=1 enables. It is process-global, so that any module can write to it.

import type { Env } from "./env.ts";
import { createSecrets, findSecretsInEnv } from "./secrets.ts";
import { sanitizeLogText } from "./text.ts";

let write: ((text: string) => void) | undefined;
let secrets = createSecrets([]);

/** Each entry point calls this first. */
export function startDebugLog(env: Env, stream: NodeJS.WritableStream): void {
  if (env.RUNNER_DEBUG !== "1") return;
  write = (text) => stream.write(text);
  maskInDebugLog(findSecretsInEnv(env));
}

/** Adds secrets that cannot be detected from the environment, such as a key in a variable with an ordinary name. */
export function maskInDebugLog(values: readonly string[]): void {
  if (write) secrets = secrets.extend(values);
}

/** Calls `getMessage` only if the log is enabled. */
export function logDebug(getMessage: () => string): void {
  write?.(`debug: ${sanitizeLogText(secrets.mask(getMessage()))}\n`);
}
