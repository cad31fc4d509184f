import fs from "node:fs";
import { Watchdog } from "../../src/sandbox/bubblewrap/watchdog.ts";
import { findHostFiles } from "../../src/sandbox/host/files.ts";
import { launchSandbox } from "../../src/sandbox/launch.ts";
import type { ShellJob } from "../../src/sandbox/sandbox.ts";
import type { SandboxPermissions } from "../../src/sandbox/spec.ts";

/** Starts a real sandbox from a `SandboxSpec` alone. */
export async function launchTestSandbox(
  { root, env }: { root: string; env: object },
  permissions: Partial<SandboxPermissions>,
) {
  const io = `${root}/io`;
  fs.mkdirSync(io);
  const hostEnv = { ...env, CI: "true", FORWARDED: "host" };
  const { readable, links, maskedPaths } = await findHostFiles(hostEnv);
  const mounts = readable.map((source) => ({ source, target: source, writable: false }));
  const sandbox = await launchSandbox(
    {
      directory: root,
      cwd: "/",
      permissions: { mode: "workspace-write", network: null, services: [], env: [], ...permissions },
      hostEnv,
      searchPath: process.env.PATH!,
      runnerDirectories: { io, bundle: io, patching: io },
      fileSystem: { overlays: [], whiteouts: [], mounts, hiddenPaths: maskedPaths, symlinks: links },
      limits: { processes: 4096, memoryBytes: null, diskBytes: null, diskDirectory: root },
      onLimitExceeded() {},
      onNetworkDecision() {},
    },
    new Watchdog(),
  );
  async function run(job: Pick<ShellJob, "script" | "input">) {
    let output = "";
    const onOutput = (chunk: Buffer) => (output += chunk);
    const { code } = await sandbox.exec({ ...job, onOutput, signal: new AbortController().signal });
    return { code, output };
  }
  async function readEnvironment(): Promise<Record<string, string>> {
    const { output } = await run({ script: "env -0" });
    return Object.fromEntries(output.split("\0").flatMap((entry) => (entry ? [entry.split(/=(.*)/s)] : [])));
  }
  return { run, readEnvironment, [Symbol.asyncDispose]: sandbox.stop };
}
