// Reads from a patch's headers which blobs it was made on (its preimages) and which it produces.

import type { GitPath } from "../lib/git-paths.ts";
import { getSectionHeader, type PatchPart } from "./parse.ts";

/** A preimage or postimage. Git omits the id if the content is unchanged, and the mode too for a pure rename. */
export interface FileImage {
  path: GitPath;
  mode: string | undefined;
  /** May be abbreviated. */
  id: string | undefined;
}

export interface FileChange {
  /** Undefined for an added file. */
  before: FileImage | undefined;
  /** Undefined for a deleted file. */
  after: FileImage | undefined;
  /** False for a pure rename or mode change. */
  changesContent: boolean;
  sections: Buffer[];
}

function parseFileChange(part: PatchPart): FileChange {
  const { paths, bytes } = part;
  const header = getSectionHeader(part);
  const findMode = (name: string) => new RegExp(`\n${name} mode (\\d{6})`).exec(header)?.[1];
  const [, oldId, newId, mode] = /\nindex ([0-9a-f]{7,})\.\.([0-9a-f]{7,})(?: (\d{6}))?/.exec(header) ?? [];
  const [addedMode, deletedMode] = [findMode("new file"), findMode("deleted file")];
  const [oldPath = "", newPath = oldPath] = paths;
  return {
    before: addedMode ? undefined : { path: oldPath, mode: deletedMode ?? findMode("old") ?? mode, id: oldId },
    after: deletedMode ? undefined : { path: newPath, mode: addedMode ?? findMode("new") ?? mode, id: newId },
    changesContent: header.length < bytes.length || !!addedMode || !!deletedMode,
    sections: [bytes],
  };
}

/** Git writes a type change, such as file to symlink, as a deletion and an addition. Those become one change. */
export function parseFileChanges(parts: readonly PatchPart[]): FileChange[] {
  const changes: FileChange[] = [];
  const deletions = new Map<GitPath, FileChange>();
  for (const change of parts.map(parseFileChange)) {
    const { before, after, sections } = change;
    const deletion = !before && after ? deletions.get(after.path) : undefined;
    if (deletion) Object.assign(deletion, { after, sections: [...deletion.sections, ...sections] });
    else changes.push(change);
    if (before && !after) deletions.set(before.path, change);
  }
  return changes;
}

export const listPreimageIds = (parts: readonly PatchPart[]): string[] =>
  parseFileChanges(parts).flatMap(({ before }) => before?.id ?? []);
