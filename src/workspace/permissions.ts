// The sandbox permissions for each phase of a task.
import type { SandboxPermissions } from "../sandbox/spec.ts";
import type { Policy } from "../task/config/config.ts";
import type { SandboxMode, Task } from "../task/task.ts";

const toHostAllowlist = (hosts: string[]) => (hosts.length ? hosts : null);

/**
 * Disables the cache modes that are documented to miss inputs: ccache's direct mode misses a new header that shadows
 * another, and sccache misses the files that a procedural macro reads.
 */
const COMPILER_CACHE_SETTINGS = ["CCACHE_NODIRECT=1", "SCCACHE_RECACHE=1"];

/** Checks write build output even for a read-only task; their workspace is discarded. */
export const getCheckPermissions = ({ sandbox }: Task): SandboxPermissions => ({
  mode: sandbox.mode === "read-only" ? "workspace-write" : sandbox.mode,
  network: toHostAllowlist(sandbox.network),
  services: sandbox.services,
  env: [...COMPILER_CACHE_SETTINGS, ...sandbox.env],
});

/** For the runner's internal file operations. */
export const getFilePermissions = (task: Task): SandboxPermissions => ({
  ...getCheckPermissions(task),
  network: null,
  services: [],
  env: [],
});

export const getSetupPermissions = (task: Task, env: string[]): SandboxPermissions => ({
  ...getCheckPermissions(task),
  network: toHostAllowlist([...task.sandbox.network, ...task.setup.network]),
  env: [...getCheckPermissions(task).env, ...env],
});

/** With `on-request` approval, the network proxy runs even if no host is allowed yet. */
export const getAgentPermissions = (task: Task, { approval }: Policy, mode: SandboxMode): SandboxPermissions => ({
  ...getCheckPermissions(task),
  mode,
  env: task.sandbox.env,
  network: approval === "on-request" ? task.sandbox.network : toHostAllowlist(task.sandbox.network),
});

export const getServerPermissions = (task: Task, server: { network: string[]; env: string[] }): SandboxPermissions => ({
  ...getCheckPermissions(task),
  network: toHostAllowlist(server.network),
  env: server.env,
  isServer: true,
});
