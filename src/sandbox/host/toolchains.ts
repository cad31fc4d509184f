// Where the host's compilers, interpreters and their version managers are installed.

import fs from "node:fs";
import path from "node:path";
import type { Env } from "../../lib/env.ts";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { isExistingPath, listDirectory, resolveRealPath, tryLstat, tryStat } from "../../lib/fs.ts";
import { isWithin } from "../../lib/paths.ts";
import { getHomeDirectory, listToolchainVariables } from "./environment.ts";

/** A project's virtualenv or version file may refer to these even if nothing on PATH does. */
const HOME_TOOLCHAINS = [
  ...[".nvm", ".pyenv", ".rustup", ".rbenv", ".rvm", ".asdf", ".volta", ".fnm", ".sdkman/candidates", ".ghcup"],
  ...["miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda/envs", ".local/lib", ".local/pipx"],
  ...[".tool-versions", ".m2/toolchains.xml"],
];
const DATA_HOME_TOOLCHAINS = ["pipx", "mise", "fnm", "uv/python", "uv/tools"];
const GLOBAL_TOOLCHAINS = ["/opt/hostedtoolcache", "/opt/conda", "/home/linuxbrew/.linuxbrew"];
/** /usr/bin has too many symlinks to resolve at every start. These are the ones that commonly point outside it. */
const SYMLINKED_PROGRAMS = ["java", "mvn", "gradle", "node", "python", "python3", "go", "cargo", "ruby", "dotnet"];
const SYSTEM_BIN_DIRECTORY = /^(\/usr)?\/s?bin$/;
const MAX_SYMLINK_HOPS = 8;

const containsAny = (directory: string, names: string[]) => names.some((name) => fs.existsSync(`${directory}/${name}`));
export const hasLibraries = (directory: string): boolean => containsAny(directory, ["lib", "libexec", "pyvenv.cfg"]);

/** Mise refuses a project's config unless this directory has a symlink to the project, which `mise trust` creates. */
function getMiseTrustStore(env: Env): string {
  const stateHome = env.XDG_STATE_HOME || `${getHomeDirectory(env)}/.local/state`;
  return `${env.MISE_STATE_DIR || `${stateHome}/mise`}/trusted-configs`;
}

/** Mise trusts by path. Returns `env` with the trust in the checkout `source` extended to its clone or copy at `root`. */
export function relocateMiseTrust(env: Env, source: string, root: string): Env {
  if (source === root) return env;
  const store = getMiseTrustStore(env);
  const configured = env.MISE_TRUSTED_CONFIG_PATHS?.split(path.delimiter).filter(Boolean) ?? [];
  const relocated = [...listDirectory(store).map(({ name }) => resolveRealPath(`${store}/${name}`)), ...configured]
    .filter((trusted) => isWithin(trusted, source))
    .map((trusted) => path.join(root, path.relative(source, trusted)));
  if (configured.some((trusted) => isWithin(source, trusted))) relocated.push(root);
  if (relocated.length === 0) return env;
  return { ...env, MISE_TRUSTED_CONFIG_PATHS: [...configured, ...relocated].join(path.delimiter) };
}

/** Finds the directories and individual programs to mount. A symlinked one is listed under both paths. */
export function findToolchains(env: Env): string[] {
  const home = getHomeDirectory(env);
  const onPath = [...new Set(env.PATH?.split(":"))].filter(isExistingPath).map((directory) => path.resolve(directory));
  const links = onPath.flatMap((directory) =>
    SYSTEM_BIN_DIRECTORY.test(directory)
      ? SYMLINKED_PROGRAMS.map((name) => `${directory}/${name}`).filter((file) => tryLstat(file)?.isSymbolicLink())
      : listDirectory(directory).flatMap((entry) => (entry.isSymbolicLink() ? [`${directory}/${entry.name}`] : [])),
  );
  const programs = [process.execPath, ...links.flatMap((link) => listSymlinkTargets(link))];
  const installations = new Map<string, string | undefined>();
  const getInstallation = (directory: string) => {
    if (!installations.has(directory)) installations.set(directory, findInstallation(directory, home));
    return installations.get(directory);
  };
  const found = new Set([
    ...onPath
      .filter((directory) => !SYSTEM_BIN_DIRECTORY.test(directory))
      .map((directory) => getInstallation(directory) ?? directory),
    ...programs.map((file) => getInstallation(path.dirname(file)) ?? file),
    ...HOME_TOOLCHAINS.map((name) => `${home}/${name}`),
    ...DATA_HOME_TOOLCHAINS.map((name) => `${env.XDG_DATA_HOME || `${home}/.local/share`}/${name}`),
    getMiseTrustStore(env),
    ...GLOBAL_TOOLCHAINS,
    ...listToolchainVariables(env).map((name) => env[name]),
  ]);
  const realHome = resolveRealPath(home);
  const paths = [...found].filter(isExistingPath).flatMap((file) => {
    const real = fs.realpathSync.native(file);
    return isWithin(realHome, real) ? [] : [path.resolve(file), real];
  });
  return [...new Set(paths)];
}

/** Every intermediate symlink to a program must be in the sandbox, not only the final target. */
function listSymlinkTargets(link: string, remainingHops = MAX_SYMLINK_HOPS): string[] {
  const text = runIgnoringErrors(() => fs.readlinkSync(link));
  // A symlink to a file in the same directory needs no additional mount.
  if (!text || remainingHops === 0 || (remainingHops === MAX_SYMLINK_HOPS && !text.includes("/"))) return [];
  if (!tryStat(link)?.isFile()) return [];
  const target = path.resolve(path.dirname(link), text);
  return tryLstat(target)?.isSymbolicLink() ? [target, ...listSymlinkTargets(target, remainingHops - 1)] : [target];
}

/** Returns the installation prefix of `binDirectory`, unless that is a home or a project directory. */
function findInstallation(binDirectory: string, home: string): string | undefined {
  const name = path.basename(binDirectory);
  const prefix = ["bin", ".bin", "shims", "condabin"].includes(name) ? path.dirname(binDirectory) : binDirectory;
  if (isWithin(`${home}/.local`, prefix) || /^\/(root|opt|home|home\/[^/]+)?(\/\.local)?$/.test(prefix))
    return undefined;
  if (["node_modules", "vendor"].includes(path.basename(prefix))) return prefix;
  if (!hasLibraries(prefix) || containsAny(prefix, [".ssh", ".profile", ".bashrc"])) return undefined;
  // Version managers are installed by cloning them.
  return name === "shims" || !containsAny(prefix, [".git"]) ? prefix : undefined;
}

/** The system's own npm would install programs into /usr, which is read-only. Like pip, it can use ~/.local. */
export function getNpmPrefixVariables(env: Env): Record<string, string> {
  const directory = env.PATH?.split(":").find((entry) => isExistingPath(`${entry}/npm`));
  return SYSTEM_BIN_DIRECTORY.test(directory ?? "") ? { npm_config_prefix: `${getHomeDirectory(env)}/.local` } : {};
}
