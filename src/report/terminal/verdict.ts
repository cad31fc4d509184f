// Formats the verdict of a `verify` task, and the undetected changes of any task.

import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { readFirstBytes } from "../../lib/fs.ts";
import { formatCount, getFirstLine, joinParagraphs, wrapInBackticks } from "../../lib/text.ts";
import { truncateMiddleForDisplay, truncateWithEllipsis } from "../../lib/truncate.ts";
import { parseDiffLineNumbers } from "../../patch/hunks.ts";
import type { CheckResult, TaskResult, UndetectedChange } from "../../transcript/events.ts";
import { getTaskFiles } from "../../transcript/files.ts";
import {
  formatChangeRange,
  formatDuration,
  getCheckLabel,
  getVerdictHeading,
  isUnverifiedPass,
  STATUS_TONES,
} from "../format.ts";
import { isInLineRange, splitPatchByFile } from "../html/patch.ts";
import {
  describeProofWithoutUndetected,
  describeUndetectedChange,
  formatUndetectedLocation,
  UNDETECTED_HEADING,
} from "../undetected.ts";
import type { Colorizer } from "./color.ts";

const MAX_OUTPUT_LENGTH = 4000;
const MAX_PATCH_BYTES = 10 << 20;
const MAX_SOURCE_LINES = 5;
const MAX_LINE_LENGTH = 160;

const indentLines = (text: string) => text.replace(/^(?=.)/gm, "  ");

/** Formats the verdict, the change that it is about, the checks and the explanation. */
export function formatVerdict(result: TaskResult, colorize: Colorizer): string {
  const { status, range, changes, checks, detail } = result;
  const heading = colorize(isUnverifiedPass(result) ? "warn" : STATUS_TONES[status], getVerdictHeading(result));
  const scope =
    range &&
    changes?.files.length &&
    `${formatCount(changes.files.length, "file")} +${changes.additions} -${changes.deletions} ${formatChangeRange(range)}`;
  const hasProof = status === "passed" && result.proof;
  const sentences = hasProof ? describeProofWithoutUndetected(result, wrapInBackticks) : [detail.trim()];
  const body = joinParagraphs(
    scope && colorize("dim", scope),
    checks.map((check) => formatCheck(check, result, colorize)).join("\n"),
    colorize("plain", sentences.join("\n")),
  );
  return `${heading}\n${indentLines(body)}\n\n`;
}

function formatCheck(check: CheckResult, result: TaskResult, colorize: Colorizer) {
  const { command, status, duration_ms, output } = check;
  const { text, tone } = getCheckLabel(check, result);
  const labels = [
    formatDuration(duration_ms),
    ...(result.failed_before?.includes(command) ? ["fails on the base"] : []),
  ];
  const line = `${colorize(tone, text)}  ${colorize("bold", getFirstLine(command))}  ${colorize("dim", labels.join(" · "))}`;
  if (status === "passed" || !output.trim()) return line;
  return `${line}\n${indentLines(colorize("plain", truncateMiddleForDisplay(output.trim(), MAX_OUTPUT_LENGTH)))}`;
}

/** Lists each undetected change with its added lines, which are read from the task's patch in `outputDirectory`. */
export function formatUndetectedSection(result: TaskResult, outputDirectory: string, colorize: Colorizer): string {
  const { id, verify, evidence } = result;
  if (!evidence?.undetected?.length) return "";
  const patchFile = getTaskFiles(path.join(outputDirectory, id)).patch;
  const diffsByPath = splitPatchByFile(
    runIgnoringErrors(() => readFirstBytes(patchFile, MAX_PATCH_BYTES).toString()) ?? "",
  );
  const entries = evidence.undetected.map((change) => {
    const details = [
      ...listAddedLines(diffsByPath.get(change.path) ?? "", change).map((line) => colorize("dim", line)),
      colorize("plain", describeUndetectedChange(change, wrapInBackticks).join("")),
    ];
    return `${colorize("bold", formatUndetectedLocation(change))}\n${indentLines(details.join("\n"))}`;
  });
  return `${colorize("warn", verify ? UNDETECTED_HEADING : `${UNDETECTED_HEADING} in ${id}`)}\n${indentLines(entries.join("\n"))}\n\n`;
}

/** Context lines are omitted, because the saved patch masks secrets only in added lines. */
function listAddedLines(diff: string, change: UndetectedChange): string[] {
  const lines = parseDiffLineNumbers(diff)
    .filter((diffLine) => diffLine.kind === "added" && isInLineRange(diffLine, change))
    .map(({ line }) => truncateWithEllipsis(`+ ${line.slice(1).trimEnd()}`, MAX_LINE_LENGTH))
    .toArray();
  return lines.length > MAX_SOURCE_LINES ? [...lines.slice(0, MAX_SOURCE_LINES), "…"] : lines;
}
