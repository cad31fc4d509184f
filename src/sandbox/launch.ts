// Starts the sandbox that a `SandboxSpec` describes.

import fs from "node:fs";
import path from "node:path";
import { getErrorMessage } from "../lib/errors.ts";
import { formatShellCommand } from "../lib/shell.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { describeSandboxFailure } from "./bubblewrap/diagnose.ts";
import { buildMountArguments, getSandboxDirectories, prepareOverlays } from "./bubblewrap/mounts.ts";
import { type ConfinedShell, OverlayMountError, startConfinedShell } from "./bubblewrap/start.ts";
import type { Watchdog } from "./bubblewrap/watchdog.ts";
import {
  buildCommandEnvironment,
  buildJavaProxyVariables,
  buildProxyVariables,
  createGitHubStubVariables,
  OFFLINE_VARIABLES,
  parseAssignedVariables,
} from "./host/environment.ts";
import { getNpmPrefixVariables } from "./host/toolchains.ts";
import type { ConnectionHandler } from "./network/bridge.ts";
import { createHostPortForwarder, openBridge } from "./network/bridge.ts";
import type { Shell } from "./sandbox.ts";
import type { RunnerDirectories, SandboxSpec } from "./spec.ts";
import { startUnconfined } from "./unconfined.ts";

export type { SandboxPermissions } from "./spec.ts";

interface NetworkControl {
  allowHost(host: string): void;
  /** The hosts that the proxy has refused since this was last called. */
  takeRefusedHosts(): string[];
}

export interface RunningSandbox extends Shell, NetworkControl {
  /** The runner's own directories, at the paths where commands see them. */
  directories: RunnerDirectories;
}

type Variables = Record<string, string>;

/** Above the ephemeral range, to avoid conflicts with test servers. */
const PROXY_PORT = 61080;
const NETWORK_TIMEOUT_MS = 60_000;
const NO_PROXY: NetworkControl = { allowHost() {}, takeRefusedHosts: () => [] };

/**
 * Lets git commit without the user's config. A copied file keeps only its size and mtime, so git must compare only
 * those. Otherwise it treats every LFS file as modified, and `git stash` replaces each with its pointer.
 */
const GIT_SETTINGS = `[user]
name = runner
email = runner@localhost
[gc]
auto = 0
[core]
checkStat = minimal
trustCtime = false
`;

export async function launchSandbox(spec: SandboxSpec, watchdog: Watchdog): Promise<RunningSandbox> {
  // Bubblewrap's arguments are separated by NUL, so the rest of such a value would be read as options.
  if (spec.permissions.env.some((entry) => entry.includes("\0"))) {
    throw new TaskTermination("sandbox_error", "A value in the task's `env` contains a NUL character. Remove it.");
  }
  const isConfined = spec.permissions.mode !== "danger-full-access";
  const directories = isConfined ? getSandboxDirectories(spec.runnerDirectories) : spec.runnerDirectories;
  writeHelpers(spec.runnerDirectories.io, directories);
  const env = buildEnvironment(spec, directories, isConfined);
  if (isConfined) return { ...(await launchConfined(spec, env, watchdog)), directories };
  return { ...startUnconfined(spec.cwd, directories.io, env), ...NO_PROXY, directories };
}

/** Writes the `apply_patch` command and git's settings into `io`. */
function writeHelpers(io: string, { bundle }: RunnerDirectories): void {
  const applyPatch = `NODE_OPTIONS= exec ${formatShellCommand([process.execPath, `${bundle}/apply-patch.js`])} "$@"`;
  fs.mkdirSync(path.join(io, "bin"), { recursive: true });
  fs.writeFileSync(path.join(io, "bin/apply_patch"), `#!/bin/sh\n${applyPatch}\n`, { mode: 0o755 });
  fs.writeFileSync(path.join(io, "gitconfig"), GIT_SETTINGS);
}

const hasNetwork = ({ permissions }: SandboxSpec) => permissions.network !== null || permissions.services.length > 0;

/** Builds the complete environment for commands. */
function buildEnvironment(spec: SandboxSpec, { io }: RunnerDirectories, isConfined: boolean): Variables {
  const { permissions } = spec;
  const baseEnv = buildCommandEnvironment(spec.hostEnv, permissions.env);
  const hasProxy = isConfined && permissions.network !== null;
  return {
    ...(isConfined && (hasNetwork(spec) ? getNpmPrefixVariables(baseEnv) : OFFLINE_VARIABLES)),
    ...(baseEnv.GITHUB_ACTIONS === "true" && createGitHubStubVariables(spec.cwd)),
    ...baseEnv,
    GIT_CONFIG_SYSTEM: `${io}/gitconfig`,
    ...(hasProxy && buildProxyVariables(PROXY_PORT)),
    ...parseAssignedVariables(permissions.env),
    // These extend the task's value. pip installs programs in ~/.local/bin when system directories are read-only.
    PATH: [baseEnv.PATH, `${baseEnv.HOME}/.local/bin`, `${io}/bin`].join(path.delimiter),
    ...(hasProxy && buildJavaProxyVariables(PROXY_PORT, baseEnv)),
  };
}

async function launchConfined(spec: SandboxSpec, env: Variables, watchdog: Watchdog): Promise<Shell & NetworkControl> {
  const variables = Object.entries(env).flatMap((pair) => ["--setenv", ...pair]);
  const shell = await startConfinedShell({
    directory: spec.directory,
    args: [...buildMountArguments(spec), "--chdir", spec.cwd, "--clearenv", ...variables],
    fstab: prepareOverlays(spec.directory, spec.fileSystem.overlays),
    whiteouts: spec.fileSystem.whiteouts,
    searchPath: spec.searchPath,
    // RLIMIT_NPROC also counts threads. It is only a backstop in case the watchdog is too slow.
    maxProcesses: spec.limits.processes * 4,
    withIpc: hasNetwork(spec),
    withStreams: !!spec.permissions.isServer,
  }).catch((error) => {
    throw new TaskTermination(
      "sandbox_error",
      error instanceof OverlayMountError ? error.message : describeSandboxFailure(getErrorMessage(error)),
    );
  });
  const stopWatchdog = watchdog.watchSandbox(shell.pid, spec.limits, (termination) => {
    spec.onLimitExceeded(termination);
    void shell.stop();
  });
  let network: Awaited<ReturnType<typeof openNetwork>> | undefined;
  const stop = async () => {
    stopWatchdog();
    network?.close();
    await shell.stop();
  };
  try {
    if (hasNetwork(spec)) network = await openNetwork(spec, shell);
    return { ...shell, ...(network ?? NO_PROXY), stop };
  } catch (error) {
    await stop();
    throw new TaskTermination("sandbox_error", getErrorMessage(error));
  }
}

/** Opens the proxy's port and the services' ports on the sandbox's loopback. */
async function openNetwork({ permissions, hostEnv, onNetworkDecision }: SandboxSpec, shell: ConfinedShell) {
  const refusedHosts = new Set<string>();
  const ports = new Map<number, ConnectionHandler>(
    permissions.services.map((port) => [port, createHostPortForwarder(port)]),
  );
  const proxy = permissions.network
    ? (await import("./network/proxy.ts")).createProxy({
        hosts: permissions.network,
        env: hostEnv,
        onDecision(decision) {
          if (!decision.allowed) refusedHosts.add(decision.host);
          onNetworkDecision(decision);
        },
      })
    : undefined;
  if (proxy) ports.set(PROXY_PORT, proxy.accept);
  const closePorts = await openBridge(shell, ports, AbortSignal.timeout(NETWORK_TIMEOUT_MS));
  return {
    allowHost: (host: string) => proxy?.allow(host),
    takeRefusedHosts() {
      const hosts = [...refusedHosts];
      refusedHosts.clear();
      return hosts;
    },
    close() {
      closePorts();
      proxy?.close();
    },
  };
}
