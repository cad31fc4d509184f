// Copies the files that match a task's `artifacts` from a workspace to the task's output directory.

import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import path from "node:path";
import { createArchiveScanner } from "../lib/archives.ts";
import { ignoreError, runIgnoringErrors } from "../lib/errors.ts";
import { tryLstat, writeFileAtomically } from "../lib/fs.ts";
import { fromGitPath, type GitPath, toHostPath } from "../lib/git-paths.ts";
import { runWithOpenFile } from "../lib/open-file.ts";
import type { Secrets } from "../lib/secrets.ts";
import { isCredentialName } from "../sandbox/host/credential-files.ts";
import { MAX_ARTIFACT_BYTES, MAX_ARTIFACT_COUNT, TEMP_ARTIFACTS_NAME } from "../task/artifacts.ts";
import { createGlobMatcher } from "../task/change-rules.ts";
import { findExposedAccess } from "../task/secrets.ts";
import { isReadOnly } from "../task/task.ts";
import type { Artifact, RefusedArtifact } from "../transcript/events.ts";
import { getTaskFiles } from "../transcript/files.ts";
import type { Transcript } from "../transcript/writer.ts";
import { isEncodedPath, toArtifactPath } from "./artifact-paths.ts";
import { listDirectoryFiles, listWrittenFiles } from "./diff/changed-paths.ts";
import { findEncryptedFiles } from "./diff/select-files.ts";
import { getFilePermissions } from "./permissions.ts";
import { findEntry } from "./snapshot/listing.ts";
import type { Workspace } from "./workspace.ts";

/** A file in scratch space that matches the task's `artifacts`. */
export interface ArtifactFile {
  file: GitPath;
  source: Buffer;
  stats: fs.Stats | undefined;
  isEncrypted: boolean;
  /** Whether the task's commands receive a secret. If so, compressed data that cannot be searched is refused. */
  mayContainSecret: boolean;
}

type RefusalReason = RefusedArtifact["reason"];

/**
 * Adds `files` to the artifacts in the task's `directory`, and records the new list. A file replaces an earlier one
 * with its path. A file that cannot be saved is recorded with the reason.
 */
export function saveArtifacts(
  files: ArtifactFile[],
  directory: string,
  transcript: Transcript,
  secrets: Secrets,
): void {
  if (files.length === 0) return;
  const { artifacts = [], refused_artifacts = [] } = transcript.getResult();
  const saved = new Map(artifacts.map((artifact) => [artifact.path, artifact]));
  const refused = new Map(refused_artifacts.map((artifact) => [artifact.path, artifact]));
  let totalBytes = artifacts.reduce((sum, { bytes }) => sum + bytes, 0);
  const scanArchive = createArchiveScanner(secrets);

  function saveFile(
    { file, source, stats, isEncrypted, mayContainSecret }: ArtifactFile,
    artifactPath: string,
  ): RefusalReason | undefined {
    if (stats?.isSymbolicLink()) return "symlink";
    if (isCredentialName(path.posix.basename(file)) || isEncrypted) return "credential";
    if (secrets.isFoundIn(fromGitPath(file))) return "contains_secret";
    const otherBytes = totalBytes - (saved.get(artifactPath)?.bytes ?? 0);
    if (otherBytes + (stats?.size ?? 0) > MAX_ARTIFACT_BYTES) return "too_large";
    if (!saved.has(artifactPath) && saved.size >= MAX_ARTIFACT_COUNT) return "too_many";
    try {
      const original = runWithOpenFile(source, (descriptor) => fs.readFileSync(descriptor));
      const content = maskContent(original, secrets);
      if (!content) return "contains_secret";
      const scanResult = scanArchive(file, content);
      if (scanResult === "contains_secret" || (scanResult === "uninspectable" && mayContainSecret)) return scanResult;
      const destination = path.join(getTaskFiles(directory).artifacts, artifactPath);
      fs.mkdirSync(path.dirname(destination), { recursive: true });
      writeFileAtomically(destination, content);
      const artifact: Artifact = { path: artifactPath, bytes: content.length };
      saved.set(artifactPath, content === original ? artifact : { ...artifact, masked: true });
      totalBytes = otherBytes + content.length;
      return undefined;
    } catch (error) {
      ignoreError(error);
      return "copy_failed";
    }
  }

  for (const artifactFile of files) {
    const artifactPath = toArtifactPath(artifactFile.file);
    const reason = saveFile(artifactFile, artifactPath);
    if (!reason) refused.delete(artifactPath);
    else if (refused.size < MAX_ARTIFACT_COUNT) refused.set(artifactPath, { path: secrets.mask(artifactPath), reason });
  }
  transcript.emit({
    type: "artifacts.saved",
    artifacts: [...saved.values()].sort((a, b) => (a.path < b.path ? -1 : 1)),
    refused_artifacts: [...refused.values()],
  });
}

/**
 * Writes the artifacts in a resumed task's `directory` back to the workspace, so that the agent extends them instead
 * of replacing them. It leaves the workspace with file permissions.
 */
export async function restoreArtifacts(workspace: Workspace, directory: string): Promise<void> {
  const { task, checkout } = workspace.config;
  if (task.artifacts.length === 0) return;
  const isMatch = await createGlobMatcher(task.artifacts);
  const source = getTaskFiles(directory).artifacts;
  const root = isReadOnly(task) ? path.join("/tmp", TEMP_ARTIFACTS_NAME) : workspace.root;
  await workspace.setPermissions(getFilePermissions(task));
  for (const file of listDirectoryFiles(source)) {
    const hostPath = toHostPath(source, file);
    // The saved patch restores a file of the starting tree. An encoded name is not the file's original name.
    const isRestorable = isMatch(fromGitPath(file)) && !findEntry(checkout.files, file) && !isEncodedPath(file);
    if (!isRestorable || !tryLstat(hostPath)?.isFile()) continue;
    const options = { args: [path.join(root, fromGitPath(file))], input: fs.readFileSync(hostPath) };
    await workspace.runScript('mkdir -p -- "$(dirname -- "$1")" && exec cat > "$1"', options).catch(ignoreError);
  }
}

/**
 * Kills the workspace's processes, which could replace a directory with a symlink, and lists the artifacts that were
 * written at or after `sinceMs`. The smallest is first, so that the size limit excludes as few files as possible.
 */
export async function findArtifactFiles(workspace: Workspace, sinceMs = 0): Promise<ArtifactFile[]> {
  const { task, env } = workspace.config;
  const { artifacts } = task;
  if (artifacts.length === 0) return [];
  await workspace.kill();
  const isMatch = await createGlobMatcher(artifacts);
  const locateFiles = (root: string, files: GitPath[]) =>
    files.filter((file) => isMatch(fromGitPath(file))).map((file) => [file, toHostPath(root, file)] as const);
  const tempDirectory = path.join(workspace.layer, "tmp", TEMP_ARTIFACTS_NAME);
  const sources = new Map([
    ...locateFiles(tempDirectory, listDirectoryFiles(tempDirectory)),
    ...locateFiles(path.join(workspace.layer, "root"), listWrittenFiles(workspace)),
  ]);
  if (sources.size === 0) return [];
  const encrypted = await findEncryptedFiles(workspace, [...sources.keys()]);
  const mayContainSecret = findExposedAccess(task, env) !== undefined;
  return Array.from(sources, ([file, source]) => ({
    file,
    source,
    stats: tryLstat(source),
    isEncrypted: encrypted.has(file),
    mayContainSecret,
  }))
    .filter(({ stats }) => !stats || stats.ctimeMs >= sinceMs)
    .sort((a, b) => (a.stats?.size ?? 0) - (b.stats?.size ?? 0));
}

/**
 * Returns a function that lists the artifacts that the workspace's commands write from now on. They are hard links in
 * the task's scratch directory, and so outlive the workspace.
 */
export function trackArtifacts(workspace: Workspace): () => Promise<ArtifactFile[]> {
  const directory = fs.mkdtempSync(path.join(workspace.config.directory, "artifacts-"));
  // The file system's clock lags behind `Date.now()`.
  const sinceMs = fs.statSync(directory).ctimeMs;
  return async () =>
    (await findArtifactFiles(workspace, sinceMs)).map((artifact, index) => {
      const source = toHostPath(directory, `${index}`);
      if (artifact.stats?.isFile()) runIgnoringErrors(() => fs.linkSync(artifact.source, source));
      return { ...artifact, source };
    });
}

/** Returns `content` itself if it has no secret, and undefined if it is binary, which a mask would corrupt. */
function maskContent(content: Buffer, secrets: Secrets): Buffer | undefined {
  if (!secrets.isFoundIn(content)) return content;
  return isUtf8(content) && !content.includes(0) ? Buffer.from(secrets.mask(content.toString())) : undefined;
}
