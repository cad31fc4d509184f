// Overlayfs fails with EXDEV when renaming a lower-layer directory. Copying it to the upper layer makes it renamable.
// A local `git clone` needs a copy-up too: it rejects a hard link whose inode number changed when it was copied up.

import path from "node:path";
import copyUpScript from "./copy-up.sh";
import type { RunScript } from "./sandbox.ts";

const MAX_PATH_CANDIDATES = 200;

/** Excludes hard link warnings, which uv and others print with the same text before falling back to a copy. */
const RENAME_ERROR = /^(?!.*hard ?link).*(\bEXDEV\b|cross-device link|CrossesDevices)/im;
const CLONE_ERROR = /hardlink different from source/;
/** Any chmod(2) copies a file to the upper layer. */
const COPY_UP_GIT_OBJECTS = "find . -path '*/.git/*objects/*' -type f -exec chmod u+r {} + 2>/dev/null || true";

/** Whether `output` reports an error that copying to the upper layer prevents. */
export const isRenameError = (output: string): boolean => RENAME_ERROR.test(output) || CLONE_ERROR.test(output);

/** Copies every directory in the checkout, so use it only after a command has failed to rename one. */
export async function copyUpAllDirectories({ runScript }: { runScript: RunScript }): Promise<void> {
  await runScript(copyUpScript, { args: ["*", ".[!.]*"] });
  await runScript(COPY_UP_GIT_OBJECTS);
}

/** Copies up the directories named in `text`, resolving each name against each of `cwds`. */
export async function copyUpDirectories(
  { runScript }: { runScript: RunScript },
  text: string,
  cwds: string[],
): Promise<void> {
  if (CLONE_ERROR.test(text)) await runScript(COPY_UP_GIT_OBJECTS);
  const quoted = [...text.matchAll(/(["'])(.+?)\1/g)].map((match) => match[2] ?? "");
  const candidates = [...new Set([...quoted, ...text.split(/[\s"'`,:;&|()<>]+/)])]
    .filter(Boolean)
    .slice(0, MAX_PATH_CANDIDATES);
  await runScript(copyUpScript, { args: cwds.flatMap((cwd) => candidates.map((word) => path.resolve(cwd, word))) });
}
