// A runner.yaml in the current directory may be someone else's. A task inherits the host variables and ports in its
// `defaults` only if the user has consented, or if the task file is equally trusted.

import fs from "node:fs";
import path from "node:path";
import { Git } from "../../git/client.ts";
import { findRepositoryRoot } from "../../git/location.ts";
import { UnwritableDirectoryError } from "../../lib/directories.ts";
import { type Env, getRunnerStateDirectory } from "../../lib/env.ts";
import { resolveRealPath } from "../../lib/fs.ts";
import { computeSha256 } from "../../lib/hash.ts";
import { getValueAt } from "../diagnostics.ts";
import type { Config, ConfigDefaults } from "./config.ts";

export const HOST_ACCESS_KEY_PATHS = [
  ["setup", "env"],
  ["sandbox", "env"],
  ["sandbox", "services"],
];
const NETWORK_KEY_PATHS = [
  ["setup", "network"],
  ["sandbox", "network"],
];

/** Lists the entries at `keyPath`, except `NAME=value`, which does not read the host's environment. */
export const listAccessEntries = (keys: unknown, keyPath: string[]): string[] =>
  [getValueAt(keys, keyPath) ?? []]
    .flat()
    .map(String)
    .filter((entry) => !entry.includes("="));

/** Lists the host variables and ports in `keys`, and the hosts that could receive their data, as `key: entry`. */
export const listAccess = (keys: unknown): string[] =>
  [...HOST_ACCESS_KEY_PATHS, ...NETWORK_KEY_PATHS].flatMap((keyPath) =>
    listAccessEntries(keys, keyPath).map((entry) => `${keyPath.join(".")}: ${entry}`),
  );

type TrustSubject = Pick<Config, "policy"> & { defaults?: Pick<ConfigDefaults, "directory" | "data"> | undefined };

/** Lists what the user consents to. With `on-request` approval, the agent may reach the policy's hosts. */
export const listConfigAccess = ({ defaults, policy }: TrustSubject): string[] => [
  ...listAccess(defaults?.data),
  ...(policy.approval === "on-request" ? (policy.network ?? []) : []).map((host) => `policy.network: ${host}`),
];

function getRecordFile(config: TrustSubject, env: Env): string {
  const key = JSON.stringify([resolveRealPath(config.defaults?.directory ?? ""), listConfigAccess(config).sort()]);
  return path.join(getRunnerStateDirectory(env), "trusted", computeSha256(key));
}

export const hasTrustRecord = (config: TrustSubject, env: Env): boolean => fs.existsSync(getRecordFile(config, env));

/** Records the user's consent to `listConfigAccess(config)`, for the config's directory. */
export function trustConfig(config: Config, env: Env): void {
  if (!config.defaults) return;
  const file = getRecordFile(config, env);
  try {
    fs.mkdirSync(path.dirname(file), { recursive: true, mode: 0o700 });
    fs.writeFileSync(file, `${[config.defaults.directory, ...listConfigAccess(config)].join("\n")}\n`);
  } catch (error) {
    throw new UnwritableDirectoryError(path.dirname(file), error, "XDG_STATE_HOME");
  }
}

/**
 * Returns the `taskFiles` that git tracks in the config's repository, and that could therefore request the same access
 * themselves. Runs git only if the result matters.
 */
export async function findEquallyTrustedFiles(taskFiles: string[], { defaults }: Config, env: Env) {
  const needsConsent =
    defaults?.hasConsent === false &&
    HOST_ACCESS_KEY_PATHS.some((keyPath) => listAccessEntries(defaults.data, keyPath).length > 0);
  const root = needsConsent && findRepositoryRoot(resolveRealPath(defaults.directory));
  if (!root) return new Set<string>();
  const trackedFiles = new Set((await new Git(root, { env }).tryRun(["ls-files", "-z"]))?.split("\0"));
  return new Set(taskFiles.filter((file) => trackedFiles.has(path.relative(root, resolveRealPath(file)))));
}
