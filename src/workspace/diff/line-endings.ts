import { encodeLineEndings, hasLines, readWithLineEndings } from "../../git/line-endings.ts";
import { toGitPath } from "../../lib/git-paths.ts";
import { readFileInChunks } from "../../lib/open-file.ts";
import { type PatchedFile, setLineEndings } from "../../patch/parse.ts";
import type { ChangedFile } from "../../transcript/events.ts";
import type { Workspace } from "../workspace.ts";
import { toLayerPath } from "./select-files.ts";

/** Annotates `part` with the file's line endings in the workspace, which git may have normalized in the patch. */
export function annotateLineEndings(workspace: Workspace, part: PatchedFile): PatchedFile {
  if (!hasLines(part.file)) return part;
  return setLineEndings(part, readFileInChunks(toLayerPath(workspace, toGitPath(part.file.path)), encodeLineEndings));
}

/** Restores the recorded line endings of `files` after a patch was applied to `workspace`. */
export async function restoreLineEndings(workspace: Workspace, files: ChangedFile[]): Promise<void> {
  for (const { path, line_endings } of files.filter(hasLines)) {
    const input = readWithLineEndings(toLayerPath(workspace, toGitPath(path)), line_endings);
    if (input) await workspace.runScript('cat >"./$1"', { args: [path], input });
  }
}
