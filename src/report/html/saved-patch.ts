// Reads a task's changes.patch, which is byte-exact. The transcript's copy is only for display.

import fs from "node:fs";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { computeSha256 } from "../../lib/hash.ts";
import type { EventByType } from "../../transcript/events.ts";
import type { SavedPatch } from "./types.ts";

const MAX_READ_BYTES = 32 << 20;
const BINARY_DATA = /(?<=\nGIT binary patch\n).*?(?=diff --git |$)/gs;

const stripBinaryData = (patch: string) => (patch.includes("GIT binary") ? patch.replace(BINARY_DATA, "") : patch);

/** Does not follow a symlink, since one in a downloaded artifact could point to any file. */
export function readSavedPatch(
  file: string,
  recordedChanges: EventByType<"changes.recorded"> | undefined,
): { patch?: SavedPatch; download?: string } {
  const stats = tryLstat(file);
  if (!stats?.isFile() || stats.size === 0) return {};
  const bytes = stats.size <= MAX_READ_BYTES && runIgnoringErrors(() => fs.readFileSync(file));
  if (!bytes) return { patch: { sha256: null, matchesTranscript: null } };
  const matchesTranscript =
    recordedChanges && !recordedChanges.truncated ? stripBinaryData(bytes.toString()) === recordedChanges.patch : null;
  // Context lines may contain a secret that the transcript masks, so embed the patch only if both copies match.
  return {
    patch: { sha256: computeSha256(bytes), matchesTranscript },
    download: matchesTranscript ? bytes.toString("base64") : undefined,
  };
}
