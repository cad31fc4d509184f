// `danger-full-access`: commands run on the host, in a copy of the checkout, so that the patch and checks still work.
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { onAbort } from "../lib/abort.ts";
import { ignoreError } from "../lib/errors.ts";
import { recreateFile } from "../lib/fs.ts";
import { startProcess } from "../lib/process.ts";
import { sendSignal } from "./processes.ts";
import type { Shell } from "./sandbox.ts";

/** How long to keep reading after a job exits while a background process still has its stdout open. */
const LINGER_MS = 200;

export function startUnconfined(root: string, io: string, env: Record<string, string>): Shell {
  const groups = new Set<number>();
  const startJob = (script: string) => {
    const file = path.join(io, "job.sh");
    recreateFile(file, script);
    const child = startProcess("bash", [file], { cwd: root, env, buffer: false, reject: false });
    if (child.pid) groups.add(child.pid);
    const exited = new Promise<number | null>((resolve) =>
      child.nodeChildProcess
        .on("exit", (code, signal) => resolve(signal ? 128 + os.constants.signals[signal] : code))
        .on("error", () => resolve(null)),
    );
    return { child, exited };
  };
  return {
    isAlive: () => true,
    async exec({ script, input, onOutput, signal }) {
      // Through `cat`, so that the job writes to a real pipe and `> /dev/stdout` works.
      const { child, exited } = startJob(`exec > >(exec cat 2>/dev/null)\n${script}`);
      let stderr = "";
      child.stdin.on("error", ignoreError).end(input);
      child.stdout.on("data", onOutput);
      child.stderr.on("data", (chunk) => (stderr += chunk));
      const removeListener = onAbort(signal, () => child.pid && sendSignal(-child.pid, "SIGKILL"));
      const code = await exited;
      removeListener();
      await Promise.race([child, sleep(LINGER_MS)]);
      child.stdout.off("data", onOutput).resume();
      // Forget an empty process group, since its id may be reused by an unrelated process.
      if (child.pid && !sendSignal(-child.pid, 0)) groups.delete(child.pid);
      return { code, stderr };
    },
    serve(script) {
      const { child, exited } = startJob(script);
      return { stdin: child.stdin, stdout: child.stdout, stderr: child.stderr, exited };
    },
    async stop() {
      for (const pid of groups) sendSignal(-pid, "SIGKILL");
      groups.clear();
    },
  };
}
