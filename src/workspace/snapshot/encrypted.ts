// Files that a filter such as git-crypt keeps encrypted in the repository, and as plain text in the checkout.

import fs from "node:fs";
import path from "node:path";
import type { Setting } from "../../git/config.ts";
import type { Env } from "../../lib/env.ts";
import { tryLstat } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, joinNul, splitNul, toHostPath } from "../../lib/git-paths.ts";
import { SYMLINK_MODE } from "../../patch/modes.ts";
import type { CheckoutSnapshot, LocalRepository } from "./checkout.ts";
import { createStoreGit, findRepository } from "./git-state.ts";
import { findEntry, listFilesUnder } from "./listing.ts";
import { ensureParentDirectory, getStartLayer } from "./start-layer.ts";

const ENCRYPTION_PATTERN = /crypt|secret|cipher|sops|vault|strongbox|agebox|openssl|gpg|\b(r?age|kms)\b/i;

/** Returns the filters whose name or command suggests encryption. */
export function listEncryptingFilters(settings: Setting[]): string[] {
  return settings.flatMap(({ key, value }) => {
    const name = /^filter\.(.+)\.(clean|smudge|process)$/.exec(key)?.[1];
    return name && name !== "lfs" && ENCRYPTION_PATTERN.test(`${name} ${value}`) ? [name] : [];
  });
}

export const LIST_FILTERS_ARGS = ["check-attr", "-z", "--stdin", "filter"];

/** Parses the output of `LIST_FILTERS_ARGS`, which has three fields per file: its path, "filter", and the value. */
export function parseFilteredFiles(output: Buffer, filters: string[]): GitPath[] {
  const fields = splitNul(output);
  return fields.filter((_, index) => index % 3 === 0 && filters.includes(fromGitPath(fields[index + 2] ?? "")));
}

/** Returns the path of the ciphertext of `file`. It does not exist for a deferred entry. */
export const getCiphertextPath = (checkout: CheckoutSnapshot, file: GitPath): Buffer =>
  toHostPath(path.join(checkout.folder, "encrypted"), file);

/** Returns the files of `repository` that use one of `filters`, and saves their ciphertext. */
export async function saveEncryptedFiles(
  checkout: CheckoutSnapshot,
  repository: LocalRepository,
  filters: string[],
  { env, signal }: { env: Env; signal: AbortSignal },
): Promise<GitPath[]> {
  const { prefix, gitDir } = repository;
  const git = await createStoreGit(checkout, repository, env, signal);
  const repositoryFiles = listFilesUnder(checkout.files, prefix.slice(0, -1))
    .filter((file) => findRepository(checkout, file) === repository)
    .map((file) => file.slice(prefix.length));
  const names = parseFilteredFiles(await git.runBinary(LIST_FILTERS_ARGS, joinNul(repositoryFiles)), filters);
  const encrypted = names.filter((name) => {
    const entry = findEntry(checkout.files, prefix + name);
    return entry?.kind !== "stored" || entry.mode !== SYMLINK_MODE;
  });
  for (const file of encrypted.map((name) => prefix + name)) {
    const entry = findEntry(checkout.files, file);
    if (entry?.kind !== "stored") continue;
    const bytes = await git.runBinary(["cat-file", "blob", entry.objectId]);
    fs.writeFileSync(ensureParentDirectory(getCiphertextPath(checkout, file)), bytes, {
      mode: entry.mode === "100755" ? 0o755 : 0o644,
    });
  }

  // The index has the plaintext's size, so git in a workspace would report each file as modified.
  const index = getStartLayer(checkout.folder, path.join(gitDir, "index"));
  if (encrypted.length > 0 && tryLstat(index)) {
    const startLayerGit = git.with({ variables: { GIT_INDEX_FILE: index } });
    const tracked = new Set(splitNul(await startLayerGit.runBinary(["ls-files", "-z", "-t"])));
    const merged = encrypted.filter((name) => tracked.has(`H ${name}`));
    await startLayerGit.runBinary(["update-index", "--assume-unchanged", "-z", "--stdin"], joinNul(merged));
  }
  return encrypted.map((name) => prefix + name);
}
