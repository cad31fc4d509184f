// Finds shelved work: the agent's changes that are in a stash or on another branch, and not in the working tree.

import fs from "node:fs";
import path from "node:path";
import { findRepositoryAtRoot } from "../../git/location.ts";
import { ignoreError } from "../../lib/errors.ts";
import { tryLstat, writeFileAtomically } from "../../lib/fs.ts";
import { fromGitPath, type GitPath, toGitPath } from "../../lib/git-paths.ts";
import { isWithin } from "../../lib/paths.ts";
import { MAX_PATCH_BYTES } from "../../patch/limits.ts";
import { getSectionHeader, type PatchedFile, parseGitPatch } from "../../patch/parse.ts";
import { isCredentialName } from "../../sandbox/host/credential-files.ts";
import { listExtraPatches } from "../../transcript/files.ts";
import { findEntry } from "../snapshot/listing.ts";
import type { Workspace } from "../workspace.ts";
import { createCacheFinder } from "./caches.ts";
import { filterIgnored } from "./ignored.ts";
import { readIntent, recordIntent } from "./intent.ts";
import { isUserObject } from "./private-git.ts";
import { applyRebasedPatch, rebaseOntoWorkspace } from "./rebase.ts";
import DIFF_COMMITS from "./scripts/diff-commits.sh";
import LIST_SHELVED from "./scripts/list-shelved.sh";
import { findEncryptedFiles } from "./select-files.ts";

export interface ShelvedWork {
  kind: "stash" | "branch";
  /** The stash's message, or the branch's name. */
  name: string;
  /** The name for its patch in the task's output directory. */
  file: string;
  /** Undefined if git could not create the patch. */
  patch: Buffer | undefined;
  /** The git-ignored files that the agent added with `git add -f`. */
  forced: GitPath[];
  /** The files in which the user had uncommitted changes. */
  userModifiedFiles: GitPath[];
}

/** Git writes to one of these when it stashes, commits or changes branch. */
const REF_FILES = ["refs/stash", "refs/heads", "logs/HEAD", "packed-refs", "reftable"];

/** Compares timestamps, which avoids starting git in the common case that no ref has moved. */
function hasMovedRefs({ layer, config: { checkout } }: Workspace, directory: GitPath): boolean {
  const location = directory ? findRepositoryAtRoot(path.join(checkout.root, fromGitPath(directory))) : checkout;
  const toLayerPath = (gitDir: string) =>
    isWithin(gitDir, checkout.root)
      ? path.join(layer, "root", path.relative(checkout.root, gitDir))
      : path.join(layer, "git", path.relative(checkout.commonDir, gitDir));
  return [...new Set(location ? [location.gitDir, location.commonDir] : [])]
    .map(toLayerPath)
    .some((gitDir) => REF_FILES.some((name) => (tryLstat(`${gitDir}/${name}`)?.mtimeMs ?? 0) > checkout.takenAt));
}

/** Returns the patch sections of a stash or branch, and its force-added files. */
async function readShelvedChanges(
  workspace: Workspace,
  directory: GitPath,
  kind: ShelvedWork["kind"],
  base: string,
  id: string,
) {
  const { checkout, hiddenCredentials } = workspace.config;
  const diffCommits = async (from: string, to: string) =>
    parseGitPatch(
      await workspace.runScript(DIFF_COMMITS, { args: [fromGitPath(directory), from, to], maxBytes: MAX_PATCH_BYTES }),
    );
  const getPath = ({ paths }: PatchedFile) => paths[0] ?? "";
  const tracked = await diffCommits(base, id);
  // A stash's third parent contains its untracked files, and with `--all` also the ignored ones.
  const untracked = kind === "stash" ? await diffCommits("", `${id}^3`) : [];
  const added = new Set([...tracked, ...untracked].filter(({ file }) => file.kind === "add").map(getPath));
  const ignored = await filterIgnored(workspace, [...added]);
  const findCache = createCacheFinder(workspace, (file) => added.has(file));
  const { typed: authoredFiles } = readIntent(workspace);
  const isWork = (file: GitPath) => !ignored.has(file) && (!findCache(file) || authoredFiles.has(file));
  const hidden = hiddenCredentials.map((file) => `${toGitPath(path.relative(checkout.root, file))}/`);
  const encrypted = await findEncryptedFiles(workspace, [...added]);
  const isCredential = (file: GitPath) =>
    encrypted.has(file) ||
    hidden.some((prefix) => `${file}/`.startsWith(prefix)) ||
    (ignored.has(file) && isCredentialName(path.posix.basename(file)));
  const parts = [...tracked, ...untracked.filter((part) => isWork(getPath(part)))].filter(
    (part) => !isCredential(getPath(part)),
  );
  return { parts, forced: parts.map(getPath).filter((file) => ignored.has(file)) };
}

async function findInRepository(workspace: Workspace, directory: GitPath): Promise<ShelvedWork[]> {
  const { takenAt, head, files, uncommitted } = workspace.config.checkout;
  const output = await workspace.runScript(LIST_SHELVED, {
    args: [fromGitPath(directory), `${Math.floor(takenAt / 1000)}`],
  });
  const differsFromHead = (part: PatchedFile) => {
    const [file, header] = [part.paths[0] ?? "", getSectionHeader(part)];
    const [, headBlobId = ""] = /^index (?!0+\.)(\w+)\.\./m.exec(header) ?? [];
    const entry = findEntry(files, file);
    const isUncommitted = entry?.kind === "deferred" || (entry?.objectId ?? "") !== headBlobId;
    return isUncommitted && /^index /m.test(header);
  };
  const workByCommit = new Map<string, ShelvedWork>();
  for (const [, rawKind, id = "", base = "", name = ""] of `${output}`.matchAll(
    /^(stash|branch) (\w+) (\w+) (.*)$/gm,
  )) {
    if (workByCommit.has(id) || (await isUserObject(workspace, id))) continue;
    const kind = rawKind === "stash" ? "stash" : "branch";
    // An unreadable stash is reported without a patch, and does not fail the diff.
    const { parts, forced = [] } =
      (await readShelvedChanges(workspace, directory, kind, base, id).catch(ignoreError)) ?? {};
    if (parts?.length === 0) continue;
    workByCommit.set(id, {
      kind,
      name,
      forced,
      file: `${kind}-${id.slice(0, 12)}.patch`,
      patch: parts && Buffer.concat(parts.map(({ bytes }) => bytes)),
      userModifiedFiles:
        (uncommitted && base === head && parts?.filter(differsFromHead).flatMap(({ paths }) => paths)) || [],
    });
  }
  return [...workByCommit.values()];
}

/** Contains the inherited patches, and an empty file for each patch that this workspace created. */
const getPatchDirectory = (workspace: Workspace) => path.join(workspace.directory, "set-aside");

function recordOwnedPatch(workspace: Workspace, name: string, content: Buffer | "" = ""): void {
  fs.mkdirSync(getPatchDirectory(workspace), { recursive: true });
  writeFileAtomically(path.join(getPatchDirectory(workspace), name), content);
}

/** Lists the patches in the task's output directory that this workspace owns and may therefore remove. */
export const listOwnedPatches = (workspace: Workspace): string[] => listExtraPatches(getPatchDirectory(workspace));

/** Inherits the patches that a previous run wrote next to changes.patch. Resolves to their sandbox paths. */
export async function inheritShelvedWork(workspace: Workspace, taskDirectory: string): Promise<string[]> {
  const names = listExtraPatches(taskDirectory).filter((name) => !name.startsWith("attempt-"));
  for (const name of names) {
    const patch = fs.readFileSync(path.join(taskDirectory, name));
    recordOwnedPatch(workspace, name, patch);
    writeFileAtomically(path.join(workspace.directory, "io", name), patch);
  }
  const { io } = await workspace.start();
  return names.map((name) => `${io}/${name}`);
}

const listInheritedWork = (workspace: Workspace): ShelvedWork[] =>
  listOwnedPatches(workspace).flatMap((file) => {
    const patch = fs.readFileSync(path.join(getPatchDirectory(workspace), file));
    const kind = file.startsWith("stash") ? "stash" : "branch";
    return patch.length ? [{ kind, name: "from an earlier run", file, patch, forced: [], userModifiedFiles: [] }] : [];
  });

/** Returns the shelved work that the working tree lacks. With `restore`, first applies whatever merges cleanly. */
export async function findShelvedWork(workspace: Workspace, { restore }: { restore: boolean }): Promise<ShelvedWork[]> {
  const missing: ShelvedWork[] = [];
  /** Returns the changes that the working tree lacks, or undefined if they conflict with it. */
  async function findUnmergedPatch({ patch }: ShelvedWork, repository: GitPath): Promise<Buffer | undefined> {
    const rebased = patch && (await rebaseOntoWorkspace(workspace, patch, repository).catch(ignoreError));
    return Buffer.isBuffer(rebased) ? rebased : undefined;
  }
  const restorePatch = (patch: Buffer) => applyRebasedPatch(workspace, patch).then(() => true, ignoreError);
  for (const work of listInheritedWork(workspace))
    if ((await findUnmergedPatch(work, ""))?.length !== 0) missing.push(work);
  for (const repository of workspace.config.checkout.repositoryFolders.filter((prefix) =>
    hasMovedRefs(workspace, prefix),
  )) {
    for (const work of await findInRepository(workspace, repository)) {
      const unmerged = await findUnmergedPatch(work, repository);
      if (unmerged?.length === 0) continue;
      if (restore && unmerged && (await restorePatch(unmerged))) recordIntent(workspace, "kept", work.forced);
      else {
        recordOwnedPatch(workspace, work.file);
        missing.push(work);
      }
    }
  }
  return missing;
}
