import fs from "node:fs";
import path from "node:path";
import { isGeneratedFile } from "../../git/generated-files.ts";
import { annotateIfDiskFull } from "../../lib/directories.ts";
import { getErrorMessage, ignoreError } from "../../lib/errors.ts";
import { writeFileAtomically } from "../../lib/fs.ts";
import { fromGitPath } from "../../lib/git-paths.ts";
import { computeSha256 } from "../../lib/hash.ts";
import { truncateToFirstBytes } from "../../lib/truncate.ts";
import { MAX_CHANGED_BYTES } from "../../patch/limits.ts";
import { type PatchedFile, readSectionText } from "../../patch/parse.ts";
import { maskPatch } from "../../patch/redact.ts";
import type { RunScript } from "../../sandbox/sandbox.ts";
import type { EmitEvent, ExcludedWork, RecordedDiff } from "../../transcript/events.ts";
import { getTaskFiles } from "../../transcript/files.ts";
import { TaskTermination, type TerminationReason, toTermination } from "../../transcript/termination.ts";
import { throwIfScratchFull } from "../free-space.ts";
import { getFilePermissions } from "../permissions.ts";
import type { Workspace } from "../workspace.ts";
import type { ChangedPaths } from "./changed-paths.ts";
import { recordIntent } from "./intent.ts";
import { annotateLineEndings, restoreLineEndings } from "./line-endings.ts";
import { applyToWorkspace, diffWorkspace } from "./patch.ts";
import { createPrivateGit } from "./private-git.ts";
import { savePreimages } from "./rebase.ts";
import { findShelvedWork, listOwnedPatches } from "./shelved-work.ts";
import { findChangedSubmodules } from "./submodules.ts";

const MAX_DISPLAYED_BYTES = 2 << 20;
const MAX_EXCLUDED_ENTRIES = 1000;
/** A request that has been pending this long probably outlasts a checkpoint. */
const IDLE_MS = 250;
/** Reading a large change takes seconds, so checkpoints are limited to this fraction of elapsed time. */
const CHECKPOINT_TIME_FRACTION = 0.1;

export interface WorkspaceChanges {
  patch: Buffer;
  parts: PatchedFile[];
  /** Files to which the agent added a secret. The patch masks the secret, or omits the file. */
  leaking: string[];
  /** Files in which the agent replaced a secret with the mask. */
  overwritten: string[];
  /** Work that is excluded from `patch`. */
  excluded: ExcludedWork[];
  /** The patches of the stashes and branches in `excluded`, by file name. */
  otherPatches: Map<string, Buffer>;
  /** The names of previously written patches whose changes are now in `patch` or were discarded. */
  obsoletePatches: string[];
  /** Files in which `patch` reverts the user's uncommitted changes, because they are on a stash or branch. */
  revertedUserFiles: string[];
}

export const NO_CHANGES: WorkspaceChanges = {
  patch: Buffer.alloc(0),
  parts: [],
  leaking: [],
  overwritten: [],
  excluded: [],
  otherPatches: new Map(),
  obsoletePatches: [],
  revertedUserFiles: [],
};

const readBlob = (runScript: RunScript, id: string) =>
  runScript('exec git cat-file blob "$1"', { args: [id], maxBytes: MAX_CHANGED_BYTES });

/** With `wasInterrupted`, first restores the agent's stashes and branches, since it had no chance to do so. */
export async function readChanges(
  workspace: Workspace,
  setupChanges: ChangedPaths | undefined,
  { wasInterrupted } = { wasInterrupted: true },
): Promise<WorkspaceChanges> {
  const { secrets } = workspace.config;
  try {
    const shelvedWork = await findShelvedWork(workspace, { restore: wasInterrupted });
    const { patch, excluded } = await diffWorkspace(workspace, setupChanges);
    const masked = await maskPatch(patch, secrets, async (id) => readBlob(await createPrivateGit(workspace), id));
    // Without preimages the patch still applies to unchanged files, so a failure to cache them is not fatal.
    await savePreimages(workspace, masked.parts).catch(ignoreError);
    const otherPatches = new Map<string, Buffer>();
    for (const { file, patch } of shelvedWork)
      if (patch)
        otherPatches.set(file, (await maskPatch(patch, secrets, (id) => readBlob(workspace.runScript, id))).patch);
    const userModifiedFiles = new Set(shelvedWork.flatMap((work) => work.userModifiedFiles));
    return {
      ...masked,
      parts: masked.parts.map((part) => annotateLineEndings(workspace, part)),
      excluded: [
        ...shelvedWork.map(({ kind, name, file, patch }) => ({ reason: kind, name, ...(patch && { patch: file }) })),
        ...(await findChangedSubmodules(workspace, masked.parts)),
        ...excluded,
      ],
      otherPatches,
      obsoletePatches: listOwnedPatches(workspace).filter((name) => !shelvedWork.some(({ file }) => file === name)),
      revertedUserFiles: masked.parts
        .flatMap(({ paths }) => paths.filter((file) => userModifiedFiles.has(file)))
        .map(fromGitPath),
    };
  } catch (error) {
    // Part of the diff runs on the host, where a concurrent baseline may have filled scratch space.
    const { directory } = workspace.config;
    if (!(error instanceof TaskTermination))
      throwIfScratchFull(directory, getErrorMessage(annotateIfDiskFull(error, directory)));
    throw toTermination(error, "git_error");
  }
}

/** Applies `patch` to `workspace`, so that later diffs include it. `files` supplies the line endings. */
export async function writeChanges(
  workspace: Workspace,
  { patch, parts }: Pick<WorkspaceChanges, "patch" | "parts">,
  files = parts.map(({ file }) => file),
): Promise<void> {
  await workspace.setPermissions(getFilePermissions(workspace.config.task));
  await applyToWorkspace(workspace, patch);
  await restoreLineEndings(workspace, files);
  recordIntent(
    workspace,
    "kept",
    parts.flatMap(({ paths }) => paths),
  );
}

/** Returns an error if the patch is incomplete or contained a secret. The first error determines the reason code. */
export function findPatchError({
  leaking,
  overwritten,
  excluded,
  revertedUserFiles,
}: WorkspaceChanges): TaskTermination | undefined {
  const listMissing = (...reasons: string[]) =>
    excluded.filter(({ reason, patch }) => reasons.includes(reason) && !patch).map(({ name }) => name);
  const errors: TaskTermination[] = [];
  const addError = (reason: TerminationReason, names: string[], formatMessage: (list: string) => string) =>
    names.length && errors.push(new TaskTermination(reason, formatMessage(names.slice(0, 10).join(", "))));
  addError(
    "secret_in_patch",
    leaking,
    (list) => `A secret was written to ${list}. It must not be in the patch: remove it.`,
  );
  addError(
    "secret_in_patch",
    overwritten,
    (list) =>
      `The mask *** was written over a secret's value in ${list}. Restore those lines from git, and edit around them. To remove the value on purpose, use another placeholder.`,
  );
  addError(
    "patch_too_large",
    listMissing("too_large"),
    (list) =>
      `The changed files are over ${MAX_CHANGED_BYTES >> 20} MiB, so the patch lacks ${list}. Remove or git-ignore what is generated.`,
  );
  addError(
    "patch_incomplete",
    listMissing("path_too_long"),
    (list) => `A patch cannot contain paths as long as ${list}. Move those files, or remove or git-ignore them.`,
  );
  addError(
    "patch_incomplete",
    listMissing("stash", "branch"),
    (list) => `No patch could be made of this stash or branch: ${list}. Apply it to the working tree, or delete it.`,
  );
  addError(
    "patch_incomplete",
    listMissing("submodule"),
    (list) =>
      `A patch cannot add or remove a submodule, or change its commit: ${list}. Restore it, or give up if the task requires that change.`,
  );
  addError(
    "patch_incomplete",
    revertedUserFiles,
    (list) =>
      `The uncommitted changes that ${list} had before the task are in a stash or on another branch, so the patch would undo them. Restore them, as with \`git stash pop\`.`,
  );
  return errors[0] && new TaskTermination(errors[0].reason, errors.map(({ message }) => message).join(" "));
}

/** Changes can move between patches, so obsolete files are removed only after the others are written. */
function writePatches({ patch, otherPatches, obsoletePatches }: WorkspaceChanges, directory: string): void {
  for (const [name, other] of otherPatches) writeFileAtomically(path.join(directory, name), other);
  writeFileAtomically(getTaskFiles(directory).patch, patch);
  for (const name of obsoletePatches) fs.rmSync(path.join(directory, name), { force: true });
}

export function recordChanges(changes: WorkspaceChanges, directory: string, emit: EmitEvent): void {
  const { parts, excluded } = changes;
  writePatches(changes, directory);
  emit({
    type: "changes.recorded",
    ...toRecordedDiff(parts),
    ...(excluded.length > 0 && { left_out: excluded.slice(0, MAX_EXCLUDED_ENTRIES) }),
  });
}

/** Returns the transcript's copy of a patch, which is for display. */
export function toRecordedDiff(parts: PatchedFile[]): RecordedDiff {
  // Four extra bytes allow truncation at a character boundary.
  const maxLength = MAX_DISPLAYED_BYTES + 4;
  const joinParts = (ordered: PatchedFile[]) =>
    ordered.reduce((text, part) => text + readSectionText(part, maxLength - text.length), "");
  const getRank = ({ file }: PatchedFile) => Number(isGeneratedFile(file.path));
  let text = joinParts(parts);
  // If the text is truncated, generated files such as lock files go last.
  if (text.length > MAX_DISPLAYED_BYTES) text = joinParts(parts.toSorted((a, b) => getRank(a) - getRank(b)));
  return {
    files: parts.map(({ file }) => file),
    patch: truncateToFirstBytes(fromGitPath(text), MAX_DISPLAYED_BYTES),
    truncated: text.length > MAX_DISPLAYED_BYTES,
  };
}

/** Keeps `changes.patch` up to date while the agent works, so that its work survives a killed run. */
export class PatchCheckpointer {
  /** Whether a limit or an error, rather than a final answer, ended the last turn. */
  wasInterrupted = false;
  /** The excluded work that the last read found. */
  excluded: ExcludedWork[] = [];
  /** Changes that passed verification. If set, they are saved instead of the agent's later work. */
  passingChanges: WorkspaceChanges | undefined;
  readonly #workspace: Workspace;
  readonly #setupChanges: ChangedPaths | undefined;
  readonly #taskDirectory: string;
  /** The pending or most recent read. It never rejects. */
  #pendingRead: Promise<unknown> = Promise.resolve();
  /** The last read, unless a tool has run since. */
  #checkpoint: Promise<WorkspaceChanges> | undefined;
  /** The last read, unless a tool has run or the model has replied since. A background process may change files. */
  #currentRead: Promise<WorkspaceChanges> | undefined;
  #nextCheckpointMs = 0;

  constructor(workspace: Workspace, setupChanges: ChangedPaths | undefined, taskDirectory: string) {
    this.#workspace = workspace;
    this.#setupChanges = setupChanges;
    this.#taskDirectory = taskDirectory;
  }

  /** Reads the current changes, and writes the patch files. Reads are serialized, since they share git's index. */
  read(): Promise<WorkspaceChanges> {
    const changes = this.#pendingRead.then(async () => {
      const start = performance.now();
      const wasInterrupted = this.wasInterrupted || this.#workspace.config.signal.aborted;
      const changesRead = await readChanges(this.#workspace, this.#setupChanges, { wasInterrupted });
      this.excluded = changesRead.excluded;
      this.#nextCheckpointMs = start + (performance.now() - start) / CHECKPOINT_TIME_FRACTION;
      return changesRead;
    });
    this.#pendingRead = changes
      .then((changesRead) => writePatches(this.passingChanges ?? changesRead, this.#taskDirectory))
      .catch(ignoreError);
    this.#checkpoint = this.#currentRead = changes;
    return changes;
  }

  /** Like `read`, but reuses a read that followed the model's last reply. */
  readCurrent(): Promise<WorkspaceChanges> {
    // After an interruption, a read also restores the agent's stashes.
    return (!this.wasInterrupted && this.#currentRead?.catch(() => this.read())) || this.read();
  }

  async hasChanges(): Promise<boolean> {
    const checkpoint = await this.#checkpoint?.catch(ignoreError);
    return !!checkpoint?.patch.length || (await this.readCurrent()).patch.length > 0;
  }

  async computeDigest(): Promise<string> {
    return computeSha256((await this.read()).patch);
  }

  /** Waits for a pending checkpoint, since the tool may change files. */
  async prepareForTool(): Promise<void> {
    await this.#pendingRead;
    this.#checkpoint = this.#currentRead = undefined;
  }

  /** Takes a checkpoint if the model's `request` stays pending for long enough. */
  checkpointDuring<Result>(request: Promise<Result>): Promise<Result> {
    const delay = Math.max(IDLE_MS, this.#nextCheckpointMs - performance.now());
    const timer = setTimeout(() => this.#checkpoint ?? this.read(), delay);
    return request.finally(() => {
      clearTimeout(timer);
      this.#currentRead = undefined;
    });
  }
}
