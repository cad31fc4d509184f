import { tryLstat } from "../lib/fs.ts";
import { runProcess, SYSTEM_ENV, startProcess } from "../lib/process.ts";
import { isReadOnly } from "../sandbox/host/overlay-support.ts";

const FLAGS = process.platform === "linux" ? ["-a", "--no-preserve=ownership", "--reflink=auto"] : ["-a"];

/** Makes a writable copy of `source`, and resolves to the error lines of `cp`. On abort, rejects once `cp` has exited. */
export async function copyDirectory(source: string, target: string, signal: AbortSignal): Promise<string[]> {
  const options = { env: SYSTEM_ENV, stdin: "ignore", cancelSignal: signal, reject: false } as const;
  const { failed, stderr, shortMessage = "" } = await startProcess("cp", [...FLAGS, source, target], options);
  signal.throwIfAborted();
  if (tryLstat(target) && isReadOnly(target)) await runProcess("chmod", ["-R", "u+w", target]);
  return failed ? (stderr || shortMessage).split("\n") : [];
}
