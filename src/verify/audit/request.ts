// The audit's input: the task, the checks' results and the diff. It contains none of the agent's messages.

import { isLockFile } from "../../git/generated-files.ts";
import { fromGitPath } from "../../lib/git-paths.ts";
import { truncateToFirstLines, truncateToSummary } from "../../lib/truncate.ts";
import { wrapUntrusted } from "../../lib/untrusted.ts";
import { type PatchedFile, readSectionText } from "../../patch/parse.ts";
import type { CheckResult } from "../../transcript/events.ts";

export interface AuditInput {
  /** The task's instructions and prompts. */
  task: string[];
  parts: PatchedFile[];
  checks: CheckResult[];
  /** Messages that describe the proof. */
  proofMessages: string[];
}

const MAX_OUTPUT_BYTES = 1000;
const MAX_LOCK_FILE_BYTES = 2000;
const TRUNCATION_NOTE = "[The rest of this file's diff is left out.]\n";

/** Truncates the diff to about `diffBytes`. */
export function buildAuditRequest({ task, parts, checks, proofMessages }: AuditInput, diffBytes: number) {
  const { diff, isPartial } = fitDiff(parts, diffBytes);
  const results = checks.map(
    ({ command, status, output }) =>
      `$ ${command}\n${truncateToSummary(output, MAX_OUTPUT_BYTES / checks.length)}\n(${status})`,
  );
  const sections = [
    `# The task\n\n${task.join("\n\n")}`,
    `# The checks\n\n${checks.length > 0 ? wrapUntrusted("checks", [...results, ...proofMessages].join("\n\n")) : "The task has none."}`,
    `# The diff\n\n${wrapUntrusted("diff", diff.trimEnd())}`,
  ];
  return { text: sections.join("\n\n"), isPartial };
}

function fitDiff(parts: PatchedFile[], bytes: number): { diff: string; isPartial: boolean } {
  const truncateDiff = (text: string, length: number) =>
    text.length > length ? truncateToFirstLines(text, length) + TRUNCATION_NOTE : text;
  // One byte over the limit is enough to detect that a file does not fit.
  const texts = parts.map((part) =>
    truncateDiff(readSectionText(part, bytes + 1), isLockFile(part.file.path) ? MAX_LOCK_FILE_BYTES : Infinity),
  );
  const maxFileBytes = computeFileByteLimit(
    texts.map(({ length }) => length),
    bytes,
  );
  const includedTexts = texts
    .map((text) => truncateDiff(text, maxFileBytes))
    .filter((text) => text !== TRUNCATION_NOTE);
  const omissionNote =
    texts.length > includedTexts.length ? `[${texts.length - includedTexts.length} more files are left out.]\n` : "";
  return { diff: fromGitPath(includedTexts.join("")) + omissionNote, isPartial: maxFileBytes < Infinity };
}

/** Computes the max-min fair byte limit for each file, so that a large file cannot displace a small one. */
function computeFileByteLimit(sizes: number[], total: number): number {
  let remainingBytes = total;
  for (const [index, size] of sizes.toSorted((a, b) => a - b).entries()) {
    const maxFileBytes = remainingBytes / (sizes.length - index);
    if (size > maxFileBytes) return maxFileBytes;
    remainingBytes -= size;
  }
  return Infinity;
}
