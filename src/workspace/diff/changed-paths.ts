// Finds the paths that a workspace may have changed, without reading files or following symlinks.
import fs from "node:fs";
import path from "node:path";
import { getErrorCode, ignoreError, runIgnoringErrors } from "../../lib/errors.ts";
import { tryLstat, tryReadFile } from "../../lib/fs.ts";
import { type GitPath, joinNul, splitNul, toFsPath, toGitPath, toHostPath } from "../../lib/git-paths.ts";
import type { RunScript } from "../../sandbox/sandbox.ts";
import type { WorkspaceConfig } from "../config.ts";
import { findEntry, iterateChildren, listFilesUnder } from "../snapshot/listing.ts";
import { computeStatSignature } from "../snapshot/starting-tree.ts";
import LIST_FORCED from "./scripts/list-forced.sh";
import LIST_MISSING from "./scripts/list-missing.sh";

export interface ChangedPaths {
  /** Created or modified files and symlinks. A directory too deep to traverse is listed with a trailing slash. */
  present: GitPath[];
  /** Deleted files of the starting tree. */
  removed: GitPath[];
}

interface LayerFiles {
  config: WorkspaceConfig;
  layer: string;
}

interface WorkspaceFiles extends LayerFiles {
  runScript: RunScript;
}

const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW } = fs.constants;
export const PATH_MAX = process.platform === "linux" ? 4096 : 1024;
/** Allows for a longer root, such as a check's layer, and for a name that git appends, such as `.gitattributes`. */
const PATH_MARGIN = 64;
const isContent = (entry: fs.Dirent) => entry.isFile() || entry.isSymbolicLink();

/** Returns a predicate for whether a file's absolute path may exceed `PATH_MAX`, in the layer or in the checkout. */
export function createTooLongPredicate({ config, layer }: LayerFiles): (file: GitPath) => boolean {
  const longestRoot = Math.max(Buffer.byteLength(`${layer}/root`), Buffer.byteLength(config.checkout.root));
  return (file) => longestRoot + PATH_MARGIN + file.length >= PATH_MAX;
}

type EntryVisitor = (file: GitPath, entry: fs.Dirent, entryPath: GitPath) => boolean;

/** `visit` returns whether to descend into a directory. The path length limit also bounds the depth. */
function walkLayer(workspace: LayerFiles, visit: EntryVisitor): void {
  const isTooLong = createTooLongPredicate(workspace);
  walkDirectory(
    toGitPath(path.join(workspace.layer, "root")),
    (file, entry, entryPath) => visit(file, entry, entryPath) && !isTooLong(file),
  );
}

function openDirectory(directory: string | Buffer): number | undefined {
  try {
    return fs.openSync(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  } catch (error) {
    // Ignoring EMFILE would silently omit files from the patch.
    if (getErrorCode(error) === "EMFILE") throw error;
    return ignoreError(error);
  }
}

/** Reads each directory through an open descriptor, so that a command cannot replace it with a symlink. */
function walkDirectory(directory: GitPath, visit: EntryVisitor, prefix = ""): void {
  const fd = process.platform === "linux" ? openDirectory(toFsPath(directory)) : null;
  if (fd === undefined) return;
  const pinnedPath = fd === null ? directory : `/proc/self/fd/${fd}`;
  const listEntries = () => fs.readdirSync(toFsPath(pinnedPath), { withFileTypes: true, encoding: "latin1" });
  try {
    for (const entry of runIgnoringErrors(listEntries) ?? []) {
      if (entry.name === ".git") continue;
      const entryPath = `${pinnedPath}/${entry.name}`;
      if (visit(prefix + entry.name, entry, entryPath) && entry.isDirectory())
        walkDirectory(entryPath, visit, `${prefix}${entry.name}/`);
    }
  } finally {
    if (fd !== null) fs.closeSync(fd);
  }
}

export async function findChangedPaths(workspace: WorkspaceFiles): Promise<ChangedPaths> {
  await makeDirectoriesReadable(workspace);
  return workspace.config.kind === "overlay" ? findChangesInOverlay(workspace) : findChangesInCopy(workspace);
}

/** Lists the files and symlinks that commands created or modified, including those in git-ignored directories. */
export function listWrittenFiles(workspace: LayerFiles): GitPath[] {
  const { config, layer } = workspace;
  if (config.kind === "overlay") return listDirectoryFiles(path.join(layer, "root"));
  const copiedAt = fs.statSync(getSignaturesPath(layer)).ctimeMs;
  const warmSignatures = new Map<GitPath, string>(JSON.parse(tryReadFile(getWarmSignaturesPath(layer)) ?? "[]"));
  const files: GitPath[] = [];
  statFiles(workspace, new Set(), (file, stats) => {
    const isWritten = stats.ctimeMs > copiedAt && warmSignatures.get(file) !== computeStatSignature(stats);
    if (isWritten && !stats.isDirectory()) files.push(file);
  });
  return files;
}

/** Lists the files and whiteouts in an overlay's upper layer, except in directories that the checkout lacks or ignores. */
export function listShadowingPaths(workspace: LayerFiles): GitPath[] {
  const { root, ignoredFolders } = workspace.config.checkout;
  const ignoredDirectories = new Set(ignoredFolders);
  const paths: GitPath[] = [];
  walkLayer(workspace, (file, entry) => {
    if (!entry.isDirectory()) paths.push(file);
    return entry.isDirectory() && !ignoredDirectories.has(file) && !!tryLstat(toHostPath(root, file));
  });
  return paths;
}

/** Lists the files and symlinks in `directory`. There are none if that is a symlink. */
export function listDirectoryFiles(directory: string): GitPath[] {
  const files: GitPath[] = [];
  walkDirectory(toGitPath(directory), (file, entry) => {
    if (isContent(entry)) files.push(file);
    return file.length < PATH_MAX;
  });
  return files;
}

/** A command may have run `chmod 0` on a directory, whose changes would then be missing from the patch. */
async function makeDirectoriesReadable(workspace: WorkspaceFiles): Promise<void> {
  const { config, runScript } = workspace;
  const ignored = new Set(config.checkout.ignoredFolders);
  const unreadableDirectories: GitPath[] = [];
  walkLayer(workspace, (file, entry, entryPath) => {
    if (!entry.isDirectory() || ignored.has(file)) return false;
    if (~(tryLstat(toFsPath(entryPath))?.mode ?? -1) & 0o500) unreadableDirectories.push(file);
    return true;
  });
  if (unreadableDirectories.length)
    await runScript("xargs -0 chmod -R u+rX -- || true", { input: joinNul(unreadableDirectories) });
}

/** The upper layer lists the changes, except the old files of a directory that was deleted and recreated. */
async function findChangesInOverlay(workspace: WorkspaceFiles): Promise<ChangedPaths> {
  const { config, runScript } = workspace;
  const { root, files } = config.checkout;
  const upper = new Map<GitPath, fs.Dirent>();
  walkLayer(workspace, (file, entry) => !!upper.set(file, entry));
  const filterEntries = (predicate: (entry: fs.Dirent) => boolean) =>
    [...upper].flatMap(([file, entry]) => (predicate(entry) ? [file] : []));
  const tooDeep = filterEntries((entry) => entry.isDirectory()).filter(createTooLongPredicate(workspace));
  const present = [...filterEntries(isContent), ...tooDeep.map((directory) => `${directory}/`)];
  const removed = [
    ...filterEntries((entry) => !isContent(entry)).filter((file) => findEntry(files, file)),
    ...filterEntries((entry) => !entry.isDirectory()).flatMap((file) => listFilesUnder(files, file)),
  ];

  // To detect a recreated directory, test whether one file that it should inherit from the checkout exists.
  const probes = new Map<GitPath, GitPath>();
  for (const directory of filterEntries((entry) => entry.isDirectory())) {
    for (const { child, first } of iterateChildren(files, directory)) {
      if (upper.has(child)) continue;
      probes.set(first, directory);
      break;
    }
  }
  const filterMissing = async (candidates: GitPath[]) =>
    candidates.length ? splitNul(await runScript(LIST_MISSING, { input: joinNul(candidates) })) : [];
  const inherited = (await filterMissing([...probes.keys()]))
    .flatMap((probe) => [...iterateChildren(files, probes.get(probe) ?? probe)])
    .filter(({ child }) => !upper.has(child))
    .flatMap(({ child, first }) => (child === first ? [child] : listFilesUnder(files, child)));
  const missingFiles = await filterMissing(inherited);
  // Files that the user has deleted from the checkout are not the agent's deletions.
  return { present, removed: [...removed, ...missingFiles.filter((file) => tryLstat(toHostPath(root, file)))] };
}

const getSignaturesPath = (layer: string) => path.join(layer, "snapshot.json");

/** Returns a time, in Unix milliseconds, at which the workspace was still unmodified. */
export const getUnmodifiedTimeMs = ({ config, layer }: WorkspaceFiles): number =>
  tryLstat(getSignaturesPath(layer))?.mtimeMs ?? config.checkout.takenAt;

/** Uses a callback, because retaining the stats of all files doubles the run time through garbage collection. */
function statFiles(
  workspace: LayerFiles,
  skipped: Set<GitPath>,
  onFile: (file: GitPath, stats: fs.Stats) => void,
): void {
  const isTooLong = createTooLongPredicate(workspace);
  walkLayer(workspace, (file, entry, entryPath) => {
    const stats =
      isContent(entry) || (entry.isDirectory() && isTooLong(file)) ? tryLstat(toFsPath(entryPath)) : undefined;
    if (stats) onFile(entry.isDirectory() ? `${file}/` : file, stats);
    return entry.isDirectory() && !skipped.has(file);
  });
}

type Signatures = [file: GitPath, signature: string][];

/** Records the stat signatures of a new copy. They are stored on disk, so that a killed run can be recovered. */
export function recordCopySignatures(workspace: LayerFiles): void {
  const { config, layer } = workspace;
  const signatures: Signatures = [];
  statFiles(workspace, new Set(config.checkout.ignoredFolders), (file, stats) =>
    signatures.push([file, computeStatSignature(stats)]),
  );
  fs.writeFileSync(getSignaturesPath(layer), JSON.stringify(signatures));
}

const getWarmSignaturesPath = (layer: string) => path.join(layer, "warm.json");

/** Records build output that was added to a copy after its snapshot, so that it is not reported as a change. */
export function recordWarmSignatures({ layer }: LayerFiles, files: GitPath[]): void {
  const signatures = files.flatMap((file): Signatures => {
    const stats = tryLstat(toHostPath(path.join(layer, "root"), file));
    return stats ? [[file, computeStatSignature(stats)]] : [];
  });
  fs.writeFileSync(getWarmSignaturesPath(layer), JSON.stringify(signatures));
}

async function findChangesInCopy(workspace: WorkspaceFiles): Promise<ChangedPaths> {
  const { config, layer, runScript } = workspace;
  const { ignoredFolders: ignoredDirectories } = config.checkout;
  const records = [
    fs.readFileSync(getSignaturesPath(layer), "utf8"),
    tryReadFile(getWarmSignaturesPath(layer)) ?? "[]",
  ];
  const signatures = new Map<GitPath, string>(records.flatMap((text) => JSON.parse(text)));
  const currentFiles = new Set<GitPath>();
  const present: GitPath[] = [];
  statFiles(workspace, new Set(ignoredDirectories), (file, stats) => {
    currentFiles.add(file);
    if (stats.isDirectory() || signatures.get(file) !== computeStatSignature(stats)) present.push(file);
  });
  const removed = [...signatures.keys()].filter((file) => !currentFiles.has(file));
  if (ignoredDirectories.length === 0) return { present, removed };

  // Ignored directories are large, so they are traversed only if a file in them may no longer be ignored.
  const hasNewRules = [...present, ...removed].some((file) => path.posix.basename(file) === ".gitignore");
  if (hasNewRules || splitNul(await runScript(LIST_FORCED)).some((file) => !currentFiles.has(file))) {
    const copiedAt = fs.statSync(getSignaturesPath(layer)).ctimeMs;
    statFiles(workspace, new Set(), (file, stats) => {
      if (!currentFiles.has(file) && stats.ctimeMs > copiedAt) present.push(file);
    });
  }
  return { present, removed };
}
