import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import {
  formatSafeConfig,
  getSetting,
  isFalseSetting,
  LIST_SETTINGS_ARGS,
  listConfigFiles,
  parseSettings,
} from "../../git/config.ts";
import { locateRepository, type RepositoryLocation } from "../../git/location.ts";
import type { Env } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { resolveRealPath, tryReadFile } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, toGitPath } from "../../lib/git-paths.ts";
import { isWithin } from "../../lib/paths.ts";
import { isCredentialName } from "../../sandbox/host/credential-files.ts";
import { findPrivatePaths } from "../../sandbox/host/ignored-files.ts";
import { type CheckoutSnapshot, getStoreDirectory } from "./checkout.ts";
import { listEncryptingFilters, saveEncryptedFiles } from "./encrypted.ts";
import { listAbsentGitState, listCredentialsInGitDirectory, retainObjects, saveGitState } from "./git-state.ts";
import { type FileListing, findEntry, listFilesUnder } from "./listing.ts";
import { findCheckoutOwnershipError } from "./ownership.ts";
import { createReadOnlyGit } from "./repository.ts";
import { getStartLayer } from "./start-layer.ts";
import { recordStartingTree, type StartingTree } from "./starting-tree.ts";

export interface SnapshotOptions {
  env: Env;
  /** A new directory for the snapshot. */
  directory: string;
  out: string;
  signal: AbortSignal;
}

export async function snapshotCheckout(
  checkoutDirectory: string,
  { env, directory, out, signal }: SnapshotOptions,
): Promise<CheckoutSnapshot> {
  const store = getStoreDirectory(directory);
  const realDirectory = resolveRealPath(checkoutDirectory);
  if (!fs.existsSync(realDirectory)) throw new Error(`${checkoutDirectory} does not exist. Check the task's \`repo\`.`);
  for (const name of ["objects", "refs", "info"]) fs.mkdirSync(path.join(store, name), { recursive: true });
  fs.writeFileSync(path.join(store, "HEAD"), "ref: refs/heads/main\n");
  const repositoryLocation = locateRepository(realDirectory);
  const location = repositoryLocation ?? { root: realDirectory, gitDir: store, commonDir: store };
  const { root } = location;
  const outPrefix = `${toGitPath(path.relative(root, out))}/`;
  // Outside a repository nothing is git-ignored, so every credential file is treated as ignored.
  const isExcluded = (file: GitPath) =>
    file.startsWith(outPrefix) || (!repositoryLocation && file.split("/").some(isCredentialName));
  const takenAt = Date.now();
  const startingTree = await recordStartingTree(location, {
    env,
    objects: path.join(store, "objects"),
    isExcluded,
    signal,
  });
  const repositories = startingTree.repositories.filter(({ gitDir }) => gitDir !== store);
  const { settings = [], head = null, branch = null } = startingTree.repositories[0] ?? {};
  initializeStore(store, location, startingTree, env);
  for (const hostDirectory of [root, location.commonDir])
    fs.mkdirSync(getStartLayer(directory, hostDirectory), { recursive: true });
  for (const repository of repositories) saveGitState(directory, repository);

  const ignored = startingTree.ignored.filter((file) => !file.startsWith(outPrefix));
  const candidates = ignored.map(fromGitPath).map((file) => (repositoryLocation ? file : truncateAtCredential(file)));
  const listTrackedFiles = () => listFilesUnder(startingTree.files, "").map(fromGitPath);
  const checkout: CheckoutSnapshot = {
    ...location,
    folder: directory,
    head,
    branch: repositoryLocation && branch ? fromGitPath(branch) : null,
    tree: createHash("sha1").update(startingTree.files, "latin1").digest("hex"),
    uncommitted: startingTree.uncommitted,
    store,
    objectDirs: [
      ...new Set(repositories.flatMap(({ commonDir }) => listObjectDirectories(path.join(commonDir, "objects")))),
    ],
    files: startingTree.files,
    uncommittedStats: startingTree.uncommittedStats,
    takenAt,
    ignored: ignored.map((file) => file.replace(/\/$/, "")),
    out: outPrefix.slice(0, -1),
    repositories: startingTree.repositories.map(({ settings: _, ...repository }) => repository),
    absentFromGit: repositories.flatMap(listAbsentGitState),
    encrypted: [],
    encryptingFilters: startingTree.repositories.flatMap(({ settings }) => listEncryptingFilters(settings)),
    repositoryFolders: startingTree.repositories.map(({ prefix }) => prefix),
    ignoredFolders: ignored.filter((file) => file.endsWith("/")).map((file) => file.slice(0, -1)),
    credentials: [
      ...findPrivatePaths(root, [...new Set(candidates)], listTrackedFiles).map((file) => path.join(root, file)),
      ...repositories.flatMap((repository) => listGitCredentialFiles(repository, root, startingTree.files)),
    ],
    configs: await readSanitizedConfigs(repositories, env, signal),
    tracksModes: !isFalseSetting(getSetting(settings, "core.filemode")),
  };
  for (const [index, repository] of checkout.repositories.entries()) {
    const filters = listEncryptingFilters(startingTree.repositories[index]?.settings ?? []);
    if (filters.length === 0) continue;
    checkout.encrypted.push(...(await saveEncryptedFiles(checkout, repository, filters, { env, signal })));
  }
  checkout.ownershipError = findCheckoutOwnershipError(checkout);
  retainObjects(checkout, env, signal).catch(ignoreError);
  return checkout;
}

function truncateAtCredential(file: string): string {
  const parts = file.split("/");
  return parts.slice(0, parts.findIndex(isCredentialName) + 1 || undefined).join("/");
}

function listObjectDirectories(objects: string, depth = 0): string[] {
  const lines = depth < 5 ? (tryReadFile(path.join(objects, "info/alternates"))?.match(/^[^#\n].*/gm) ?? []) : [];
  return [objects, ...lines.flatMap((line) => listObjectDirectories(path.resolve(objects, line), depth + 1))].filter(
    fs.existsSync,
  );
}

/** Writes the settings that affect a patch to `store`: line endings, attributes and ignore rules. */
function initializeStore(
  store: string,
  { root, commonDir }: RepositoryLocation,
  { repositories }: StartingTree,
  env: Env,
): void {
  const settings = repositories[0]?.settings ?? [];
  const home = env.HOME ?? "";
  const readUserFile = (key: string, name: string) => {
    const file = getSetting(settings, key) ?? path.join(env.XDG_CONFIG_HOME || `${home}/.config`, "git", name);
    return tryReadFile(path.resolve(root, file.replace(/^~(?=\/)/, home))) ?? "";
  };
  const readInfoFile = (name: string) => tryReadFile(path.join(commonDir, "info", name)) ?? "";
  const retainedKeys = /^core\.(repositoryformatversion|autocrlf|eol|symlinks)$|^extensions\.objectformat$/;
  const files = {
    config: formatSafeConfig(settings.filter(({ key }) => retainedKeys.test(key))),
    attributes: readUserFile("core.attributesfile", "attributes"),
    "info/attributes": readInfoFile("attributes"),
    "info/exclude": `${readUserFile("core.excludesfile", "ignore")}\n${readInfoFile("exclude")}`,
  };
  for (const [name, text] of Object.entries(files)) if (text) fs.writeFileSync(path.join(store, name), text);
}

/** Lists git's untracked credential files: included config files, a credential helper's store and a filter's keys. */
function listGitCredentialFiles(
  repository: StartingTree["repositories"][number],
  root: string,
  tracked: FileListing,
): string[] {
  const { commonDir, settings } = repository;
  const referencedFiles = settings.flatMap(({ key, value, origin }) => {
    const file = key.endsWith(".helper") ? /--file[= ]+["']?([^"']+)/.exec(value)?.[1] : undefined;
    if (file) return [path.resolve(repository.root, file)];
    return /^include(if\..*)?\.path$/.test(key) ? [path.resolve(repository.root, path.dirname(origin), value)] : [];
  });
  const realPaths = referencedFiles.filter(fs.existsSync).map(resolveRealPath);
  return [...new Set([...realPaths, ...listCredentialsInGitDirectory(repository)])].filter(
    (file) =>
      (isWithin(file, root) || isWithin(file, commonDir)) && !findEntry(tracked, toGitPath(path.relative(root, file))),
  );
}

async function readSanitizedConfigs(repositories: StartingTree["repositories"], env: Env, signal: AbortSignal) {
  const configs: Record<string, string> = {};
  for (const { commonDir, settings } of repositories) {
    configs[path.join(commonDir, "config")] = formatSafeConfig(settings.filter(({ scope }) => scope !== "worktree"));
  }
  for (const repository of repositories) {
    for (const file of listConfigFiles(repository.commonDir).filter((configFile) => !(configFile in configs))) {
      const git = await createReadOnlyGit(repository, env, signal);
      configs[file] = formatSafeConfig(parseSettings(await git.runBinary([...LIST_SETTINGS_ARGS, "--file", file])));
    }
  }
  return configs;
}
