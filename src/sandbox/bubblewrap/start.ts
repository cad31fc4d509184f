// Starts bubblewrap, and sends jobs to the executor inside it. It is spawned without execa, because it needs a raw
// IPC channel and additional duplex descriptors.
// biome-ignore lint/style/noRestrictedImports: the launcher needs nine descriptors and an IPC channel, for its lifetime
import { type ChildProcess, spawn } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import type { Duplex } from "node:stream";
import { onAbort } from "../../lib/abort.ts";
import { recreateFile, tryReadFile } from "../../lib/fs.ts";
import { startProcess } from "../../lib/process.ts";
import { ignoreExitedProcessError, sendSignal } from "../processes.ts";
import type { Shell } from "../sandbox.ts";
import { diagnoseOverlayFailure, type SandboxDiagnosis } from "./diagnose.ts";
import executorScript from "./executor.sh";
import launcherScript from "./launcher.sh";
import { createOutputPipes } from "./output-pipes.ts";

/** The mount point of the runner's directories in the sandbox. */
export const RUNNER_DIRECTORY = "/run/runner";
/** The descriptor on which a sandboxed process passes listening sockets to the runner. */
export const IPC_FD = 5;
const OVERLAY_FAILED_EXIT_CODE = 97;
const START_TIMEOUT_MS = 60_000;
const MAX_STDERR_LENGTH = 1 << 16;

/** An overlay mount failed. A sandbox without overlays may still start. The message has the cause and a hint. */
export class OverlayMountError extends Error {
  readonly diagnosis: SandboxDiagnosis;

  constructor(diagnosis: SandboxDiagnosis) {
    super(`${diagnosis.cause} ${diagnosis.hint}`);
    this.diagnosis = diagnosis;
  }
}

export interface StartOptions {
  /** The sandbox's directory on the host, which contains `io`. */
  directory: string;
  /** Overlays to mount first, as an fstab whose paths are relative to `directory`. */
  fstab: string;
  whiteouts: string[];
  /** Bubblewrap's arguments for the file system and the environment. */
  args: string[];
  searchPath: string;
  maxProcesses: number;
  /** Whether to open `IPC_FD`. */
  withIpc: boolean;
  /** Whether to open descriptors 6 to 8, for `serve`. */
  withStreams: boolean;
}

export interface ConfinedShell extends Shell {
  /** The executor's process id on the host. */
  pid: number;
  child: ChildProcess;
}

const NAMESPACES = ["user", "pid", "net", "ipc", "uts", "cgroup-try"].map((name) => `--unshare-${name}`);
const ISOLATION = "--hostname localhost --cap-drop ALL --new-session --die-with-parent --as-pid-1".split(" ");

/** Real root can mount without a user namespace. Inside one, it could not read other users' files. */
function getUnshareCommand(): string[] {
  const capabilities = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(tryReadFile("/proc/self/status") ?? "")?.[1] ?? 0}`);
  const CAP_SYS_ADMIN = 1n << 21n;
  return ["unshare", capabilities & CAP_SYS_ADMIN ? "-m" : "-Urm"];
}

type MountOptions = Pick<StartOptions, "directory" | "fstab" | "whiteouts" | "searchPath">;

/** Writes the fstab, and returns the launcher's command line. */
function prepareLauncher({ directory, fstab, whiteouts }: MountOptions, executorBytes: number): string[] {
  fs.writeFileSync(path.join(directory, "fstab"), fstab);
  const command = ["sh", "-c", launcherScript, "launcher", `${executorBytes}`, ...whiteouts];
  return fstab ? [...getUnshareCommand(), ...command] : command;
}

function createLaunchError(exitCode: number | null | undefined, stderr: string): Error {
  const isOverlayFailure = exitCode === OVERLAY_FAILED_EXIT_CODE || /^(spawn )?unshare\b/.test(stderr);
  const message = stderr.trim() || "the launcher exited with an empty stderr";
  return isOverlayFailure ? new OverlayMountError(diagnoseOverlayFailure(message)) : new Error(message);
}

/** Runs only the launcher's mounts, which are released when it exits. Throws `OverlayMountError` if they fail. */
export async function testOverlayMounts(options: MountOptions): Promise<void> {
  const [program = "", ...args] = prepareLauncher(options, 0);
  const { failed, exitCode, stderr, originalMessage } = await startProcess(program, args, {
    cwd: options.directory,
    env: { PATH: options.searchPath },
    stdio: ["ignore", "ignore", "pipe"],
    timeout: START_TIMEOUT_MS,
    reject: false,
  });
  if (failed) throw createLaunchError(exitCode, stderr || originalMessage || "");
}

function spawnLauncher(options: StartOptions): ChildProcess {
  const executor = `set -- ${options.maxProcesses}\n${executorScript}`;
  const [program = "", ...args] = prepareLauncher(options, Buffer.byteLength(executor));
  const stream = options.withStreams ? "pipe" : "ignore";
  const child = spawn(program, args, {
    cwd: options.directory,
    env: { PATH: options.searchPath },
    // Ctrl-C must reach only the runner, which still needs the sandbox to save the work.
    detached: true,
    stdio: ["pipe", "pipe", "pipe", "pipe", "pipe", options.withIpc ? "ipc" : "ignore", stream, stream, stream],
  });
  for (const pipe of child.stdio) pipe?.on("error", ignoreExitedProcessError);
  const identity = ["--uid", `${process.getuid?.()}`, "--gid", `${process.getgid?.()}`];
  const bwrapArgs = [...NAMESPACES, ...ISOLATION, ...identity, "--info-fd", "4", ...options.args];
  // Passed on a descriptor, because they include the environment and argv is visible to every user.
  getChildStream(child, 3).end(`${bwrapArgs.join("\0")}\0`);
  child.stdin?.write(executor);
  return child;
}

const getChildStream = (child: ChildProcess, fd: number) => (child.stdio as unknown[])[fd] as Duplex;

export async function startConfinedShell(options: StartOptions): Promise<ConfinedShell> {
  const child = spawnLauncher(options);
  let stderr = "";
  let isRunning = true;
  child.stderr?.on("data", (chunk) => (stderr = (stderr + chunk).slice(-MAX_STDERR_LENGTH)));
  const exited = new Promise<void>((resolve) => {
    const onExit = (error?: unknown) => {
      if (error instanceof Error) stderr += error.message;
      isRunning = false;
      resolve();
    };
    child.on("error", onExit).on("exit", onExit);
  });
  const readNextReply = createReplyReader(getChildStream(child, 1), exited);
  const pidPromise = readPid(getChildStream(child, 4));

  const startTimer = setTimeout(() => child.kill("SIGKILL"), START_TIMEOUT_MS);
  const { code } = await readNextReply();
  clearTimeout(startTimer);
  if (code === null) {
    await child.stderr?.toArray().catch(ignoreExitedProcessError);
    throw createLaunchError(child.exitCode, stderr);
  }

  const pid = await pidPromise;
  const pipes = createOutputPipes(path.join(options.directory, "io"));
  const signalExecutor = (signal: NodeJS.Signals) => isRunning && sendSignal(pid, signal);
  const sendRequest = (script: string) => {
    const text = script.replaceAll("\0", "");
    child.stdin?.write(`${Buffer.byteLength(text)}`.padStart(10, "0") + text);
    return readNextReply();
  };
  return {
    pid,
    child,
    isAlive: () => isRunning,
    async exec({ script, input, onOutput, signal }) {
      const pipe = await pipes.open(onOutput);
      if (input !== undefined) recreateFile(path.join(options.directory, "io/input"), input);
      const redirect = `exec >${RUNNER_DIRECTORY}/io/${pipe.name}${input === undefined ? " </dev/null" : ` <${RUNNER_DIRECTORY}/io/input`}`;
      const reply = sendRequest(`${redirect}; ${script}`);
      let timer: NodeJS.Timeout | undefined;
      // The job may not have started yet, so repeat the signal. If the executor never replies, kill the sandbox.
      const interruptJob = (attempt = 0) => {
        signalExecutor(attempt < 20 ? "SIGUSR1" : "SIGKILL");
        timer = setTimeout(interruptJob, 50, attempt + 1);
      };
      const removeListener = onAbort(signal, () => interruptJob());
      const result = await reply;
      clearTimeout(timer);
      removeListener();
      pipe.finish();
      return result;
    },
    serve: (script) => ({
      stdin: getChildStream(child, 6),
      stdout: getChildStream(child, 7),
      stderr: getChildStream(child, 8),
      exited: sendRequest(`exec <&6 >&7 2>&8 6>&- 7>&- 8>&-\n${script}`),
    }),
    async stop() {
      signalExecutor("SIGKILL");
      await exited;
      pipes.close();
      for (const pipe of child.stdio) pipe?.destroy();
    },
  };
}

function readPid(info: Duplex): Promise<number> {
  let text = "";
  return new Promise((resolve) =>
    info.on("data", (chunk) => {
      text += chunk;
      const pid = /"child-pid": (\d+)\D/.exec(text)?.[1];
      if (pid) resolve(Number(pid));
    }),
  );
}

/** Returns the function that waits for the executor's next reply. */
function createReplyReader(stream: Duplex, exited: Promise<void>) {
  type ExecutorReply = Awaited<ReturnType<Shell["exec"]>>;
  let text = "";
  let resolvePending: ((reply: ExecutorReply) => void) | undefined;
  let hasExited = false;
  stream.setEncoding("utf8").on("data", (chunk) => {
    text = (text + chunk).slice(-MAX_STDERR_LENGTH);
    const end = text.endsWith("\0") && /\0(\d+)\0$/.exec(text);
    if (!end) return;
    resolvePending?.({ code: Number(end[1]), stderr: text.slice(0, end.index) });
    text = "";
  });
  const EXITED_REPLY = { code: null, stderr: "The sandbox ended." };
  void exited.then(() => {
    hasExited = true;
    resolvePending?.(EXITED_REPLY);
  });
  return () =>
    new Promise<ExecutorReply>((resolve) => {
      resolvePending = resolve;
      if (hasExited) resolve(EXITED_REPLY);
    });
}
