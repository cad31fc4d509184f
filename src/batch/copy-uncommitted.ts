// Copies the modified, untracked and ignored files of the user's checkout to a clone.

import fs from "node:fs";
import path from "node:path";
import type { Git, GitOptions } from "../git/client.ts";
import type { RepositoryLocation } from "../git/location.ts";
import { ignoreError } from "../lib/errors.ts";
import { tryLstat, tryReadFile } from "../lib/fs.ts";
import { fromGitPath, type GitPath, joinNul, splitNul, toGitPath, toHostPath } from "../lib/git-paths.ts";
import { isWithin, listParentDirectories } from "../lib/paths.ts";
import { runProcess } from "../lib/process.ts";
import { removeTree } from "../lib/remove-tree.ts";
import { findCredentialFiles } from "../sandbox/host/credential-files.ts";
import { findPrivatePaths } from "../sandbox/host/ignored-files.ts";
import { listFilesUnder } from "../workspace/snapshot/listing.ts";
import { createReadOnlyGit, type RepositoryState, readRepositoryState } from "../workspace/snapshot/repository.ts";

interface CopyOptions extends GitOptions {
  /** The output directory, which is not copied. */
  out: string;
}

/** Stages all but the ignored files in `clone`. `uncommitted` is whether its index then differs from HEAD. */
export async function copyUncommittedFiles(source: RepositoryLocation, clone: Git, options: CopyOptions) {
  const sourceCheckout = await readSourceCheckout(source, options);
  const tree = await writeWorkTree(sourceCheckout, clone, await clone.run(["rev-parse", "HEAD"]));
  await clone.run(["read-tree", "--reset", "-u", tree]);
  const privatePaths = await copyIgnoredFiles(sourceCheckout, clone);
  return { uncommitted: tree !== (await clone.run(["rev-parse", "HEAD^{tree}"])), privatePaths };
}

/** The user's checkout and its status. */
interface SourceCheckout extends RepositoryState {
  source: RepositoryLocation;
  git: Git;
  /** The output directory relative to the checkout's root, with a trailing slash. */
  outPrefix: GitPath;
}

export async function readSourceCheckout(
  source: RepositoryLocation,
  { env, signal, out }: CopyOptions,
): Promise<SourceCheckout> {
  const git = await createReadOnlyGit(source, env, signal);
  const outPrefix = `${toGitPath(path.relative(source.root, out))}/`;
  return { ...(await readRepositoryState(git)), source, git, outPrefix };
}

/** Writes the tree of commit `head` plus the checkout's modified and untracked files to `clone`, and returns its id. */
export async function writeWorkTree(sourceCheckout: SourceCheckout, clone: Git, head: string): Promise<string> {
  const { source, git, index, dirty, untracked, outPrefix } = sourceCheckout;
  const changed = await git.runBinary(["diff-index", "--name-only", "-z", "--ignore-submodules", head]);
  const added = untracked.filter((file) => !file.startsWith(outPrefix) && !file.endsWith("/"));
  // `diff-index` does not read assume-unchanged and skip-worktree files, which `dirty` lists. A skip-worktree file
  // that is absent is outside a sparse checkout, and not deleted.
  const skipWorktree = new Set(Array.from(`\0${index}`.matchAll(/\0[Ss] [^\t]*\t([^\0]*)/g), ([, file]) => file));
  const dirtyFiles = dirty.filter((file) => !skipWorktree.has(file) || tryLstat(toHostPath(source.root, file)));

  // The files go through git's object store, so that clean and smudge filters run as they do for a clone.
  const gitDir = path.join(clone.directory, ".git");
  const variables = { GIT_INDEX_FILE: `${gitDir}/source-index`, GIT_OBJECT_DIRECTORY: `${gitDir}/objects` };
  const stagingGit = git.with({ settings: ["core.sparseCheckout=false"], variables });
  await stagingGit.run(["read-tree", head]);
  await stagingGit.run(
    ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"],
    joinNul([...new Set([...splitNul(changed), ...dirtyFiles, ...added])]),
  );
  return stagingGit.run(["write-tree"]);
}

/** Copies the checkout's git-ignored files to `clone`. Returns the private paths among them. */
async function copyIgnoredFiles({ source, index, ignored, outPrefix }: SourceCheckout, clone: Git): Promise<string[]> {
  const gitDir = path.join(clone.directory, ".git");
  fs.mkdirSync(`${gitDir}/info`, { recursive: true });
  fs.writeFileSync(`${gitDir}/info/exclude`, tryReadFile(`${source.commonDir}/info/exclude`) ?? "");
  const containsClone = (file: GitPath) => isWithin(clone.directory, path.resolve(source.root, fromGitPath(file)));
  await linkIgnoredFiles(
    source.root,
    ignored.filter((file) => !file.startsWith(outPrefix) && !containsClone(file)),
    clone.directory,
    clone.signal,
  );
  if (ignored.some((file) => file.endsWith("/") && outPrefix.startsWith(file)))
    await removeCopy(path.resolve(clone.directory, fromGitPath(outPrefix)));
  const listTrackedFiles = () => listFilesUnder(index, "").map(fromGitPath);
  return findPrivatePaths(source.root, ignored.map(fromGitPath), listTrackedFiles);
}

/** A workspace hides only ignored files, so this removes the `privatePaths` that a patch has unignored. */
export async function removeUnignoredPrivateFiles(clone: Git, privatePaths: string[]): Promise<void> {
  if (privatePaths.length === 0) return;
  const privateSet = new Set(privatePaths.map(toGitPath));
  for (const file of splitNul(await clone.runBinary(["ls-files", "--others", "--exclude-standard", "-z"]))) {
    if ([file, ...listParentDirectories(file)].some((ancestor) => privateSet.has(ancestor)))
      await removeCopy(path.resolve(clone.directory, fromGitPath(file)));
  }
}

/** The copied directories keep their modes, so the parent of `file` may be read-only. */
async function removeCopy(file: string): Promise<void> {
  const parent = path.dirname(file);
  if (!tryLstat(file)) return;
  const { mode } = fs.statSync(parent);
  fs.chmodSync(parent, mode | 0o200);
  await removeTree(file);
  fs.chmodSync(parent, mode);
  if (tryLstat(file)) throw new Error(`Cannot remove ${file}.`);
}

/** The checks may need ignored files, such as installed packages. Hard links are safe: no workspace writes to them. */
async function linkIgnoredFiles(root: string, ignored: GitPath[], target: string, signal: AbortSignal | undefined) {
  if (ignored.length === 0) return;
  const input = joinNul(ignored.map((file) => file.replace(/\/$/, "")));
  const copyFiles = (flags: string) =>
    runProcess("xargs", ["-0", "cp", flags, "--parents", "-t", target, "--"], { cwd: root, input, signal });
  // Hard links do not cross file systems. An unreadable file is missing from a workspace too.
  await copyFiles("-al")
    .catch(() => copyFiles("-an"))
    .catch(ignoreError);
  // A patch could stop git from ignoring one, and it would then be visible.
  for (const file of findCredentialFiles(root, ignored.map(fromGitPath))) await removeCopy(path.resolve(target, file));
}

export const hasIgnoredDirectories = ({ ignored, outPrefix }: SourceCheckout): boolean =>
  ignored.some((file) => file.endsWith("/") && !file.startsWith(outPrefix));

/** Like `copyIgnoredFiles`, but keeps the copies out of the starting tree if only another commit ignores them. */
export async function copyIgnoredFilesAcrossCommits(sourceCheckout: SourceCheckout, clone: Git): Promise<void> {
  const privatePaths = await copyIgnoredFiles(sourceCheckout, clone);
  const untracked = splitNul(
    await clone.runBinary(["ls-files", "--others", "--exclude-standard", "--directory", "-z"]),
  );
  const patterns = untracked.map((file) => `\n/${file.replace(/[\\*?[ ]/g, "\\$&").replaceAll("\n", "?")}`);
  fs.appendFileSync(path.join(clone.directory, ".git/info/exclude"), patterns.join(""), "latin1");
  await removeUnignoredPrivateFiles(clone, privatePaths);
}
