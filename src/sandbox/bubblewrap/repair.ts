import type { Env } from "../../lib/env.ts";
import { getErrorMessage } from "../../lib/errors.ts";
import { runProcess, startProcess } from "../../lib/process.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { APPARMOR_SETTING } from "./diagnose.ts";
import { probeSandbox } from "./probe.ts";

const INSTALLERS = {
  "apt-get": ["install", "-y", "--no-install-recommends"],
  dnf: ["install", "-y"],
  zypper: ["--non-interactive", "install"],
  pacman: ["-S", "--noconfirm"],
  apk: ["add"],
};
const TIMEOUT_MS = 300_000;

/** Sudo may prompt for a password only if stdin is a terminal. */
async function runAsRoot(env: Env, command: string[]): Promise<string> {
  const sudo = process.getuid?.() === 0 ? [] : ["sudo", ...(process.stdin.isTTY ? [] : ["-n"])];
  const [program = "", ...args] = [...sudo, ...command];
  const options = {
    env: { ...env, DEBIAN_FRONTEND: "noninteractive" },
    // Sudo prompts on the controlling terminal, which a detached process does not have.
    detached: false,
    timeout: TIMEOUT_MS,
  };
  await runProcess(program, args, options).catch((error) => {
    throw new TaskTermination(
      "sandbox_error",
      `Run \`${command.join(" ")}\` as root, since this failed: ${getErrorMessage(error)}`,
    );
  });
  return `Ran \`${[...sudo.slice(0, 1), ...command].join(" ")}\`.`;
}

/** Installs a package with the system's package manager. Returns a message for each command that it ran. */
export async function installPackage(name: string, env: Env): Promise<string[]> {
  for (const [manager, args] of Object.entries(INSTALLERS)) {
    if ((await startProcess(manager, ["--version"], { env, reject: false })).failed) continue;
    const runInstall = () => runAsRoot(env, [manager, ...args, name]);
    try {
      return [await runInstall()];
    } catch (error) {
      if (manager !== "apt-get") throw error;
      // A new machine has no package lists. Fetching them is slow, so it is done only after a failure.
      return [await runAsRoot(env, [manager, "update"]), await runInstall()];
    }
  }
  throw new TaskTermination("sandbox_error", `No package manager was found. Install ${name} yourself.`);
}

/** Makes the minimal host changes that let the sandbox start on an overlay. Yields a message for each change. */
export async function* repairSandbox(env: Env, checkout: string | undefined): AsyncGenerator<string> {
  let diagnosis = await probeSandbox(env, checkout);
  if (diagnosis?.kind === "missing") {
    yield* await installPackage("bubblewrap", env);
    diagnosis = await probeSandbox(env, checkout);
  }
  if (diagnosis?.kind === "apparmor") yield await runAsRoot(env, ["sysctl", "-w", `${APPARMOR_SETTING}=0`]);
}
