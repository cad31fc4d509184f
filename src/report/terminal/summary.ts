import path from "node:path";
import { formatCount } from "../../lib/text.ts";
import type { TaskResult } from "../../transcript/events.ts";
import { getTaskFiles, REPORT_FILES } from "../../transcript/files.ts";
import { formatReview, parseReview } from "../../transcript/findings.ts";
import { isReported } from "../../transcript/result.ts";
import { formatArtifactLines } from "../artifacts.ts";
import {
  describeReplacedRuns,
  formatCost,
  formatDuration,
  formatExclusionLines,
  formatIdentifier,
  formatPercent,
  getProofLabel,
  getReasonLabel,
  isUnverifiedPass,
  listCaveats,
  STATUS_TONES,
  STATUSES,
} from "../format.ts";
import { computeReplacedRuns } from "../ledger/replaced-runs.ts";
import { computeTotals } from "../totals.ts";
import { type Colorizer, createColorizer } from "./color.ts";
import { formatUndetectedSection, formatVerdict } from "./verdict.ts";

/** Formats a task's status, changes, duration and cost as one line. */
export function formatResultLine(result: TaskResult, colorize: Colorizer): string {
  const { status, reason, changes, steps, duration_ms, cost } = result;
  const labels = [
    status === "passed"
      ? !result.review && getProofLabel(result)
      : isReported(result) && reason !== status && getReasonLabel(result),
    result.items?.length && formatCount(result.items.length, "item"),
    result.patch_from && `from the ${formatIdentifier(result.patch_from)}`,
    changes?.files.length && `${formatCount(changes.files.length, "file")} +${changes.additions} -${changes.deletions}`,
    steps && formatCount(steps, "step"),
    duration_ms && formatDuration(duration_ms),
    status !== "not_run" && !result.verify && formatCost(cost),
    ...listCaveats(result),
  ];
  const statusLabel = colorize(STATUS_TONES[status], formatIdentifier(isReported(result) ? status : reason).padEnd(9));
  return `${statusLabel} ${colorize("bold", result.id)}  ${colorize("dim", labels.filter(Boolean).join(" · "))}\n`;
}

/** Formats the final summary: each failure with its cause and directory, then the totals. */
export function formatSummary(results: readonly TaskResult[], outputDirectory: string, color = false): string {
  const colorize = createColorizer(color);
  const otherResults = results.filter(({ verify }) => !verify);
  const replacedRuns = computeReplacedRuns(outputDirectory);
  const formatVerdictSection = (result: TaskResult) =>
    result.verify
      ? `${results.length > 1 ? colorize("bold", `${result.id}: `) : ""}${formatVerdict(result, colorize)}`
      : "";
  return [
    ...results.map(
      (result) => formatVerdictSection(result) + formatUndetectedSection(result, outputDirectory, colorize),
    ),
    ...results.map((result) => formatReviewSection(result, colorize)),
    ...results.map((result) => formatExclusionSection(result, colorize)),
    ...results.map((result) => formatArtifactSection(result, outputDirectory, colorize)),
    ...formatFailureGroups(otherResults, outputDirectory, colorize),
    // The verdict of a sole `verify` task says all that the totals would.
    results.length === 1 && otherResults.length === 0 ? "" : formatTotals(results, colorize),
    replacedRuns ? `${describeReplacedRuns(replacedRuns)}\n` : "",
    colorize("plain", `Report: ${path.join(outputDirectory, REPORT_FILES.html)}\n`),
  ].join("");
}

/** Groups failed tasks with the same `reason` and `detail` into one paragraph. */
function formatFailureGroups(results: readonly TaskResult[], outputDirectory: string, colorize: Colorizer): string[] {
  const groups = new Map<string, { first: TaskResult; directories: string[] }>();
  for (const result of results.filter(
    ({ exit_code, status }) => exit_code !== 0 && status !== "not_run" && status !== "running",
  )) {
    const key = `${result.reason} ${result.detail}`;
    const group = groups.get(key) ?? { first: result, directories: [] };
    group.directories.push(path.join(outputDirectory, result.id));
    groups.set(key, group);
  }
  return [...groups.values()].map(({ first, directories }) => {
    const id = directories.length > 1 ? formatCount(directories.length, "task") : first.id;
    return formatFailure({ ...first, id }, directories.join("\n"), colorize);
  });
}

function formatReviewSection(result: TaskResult, colorize: Colorizer): string {
  const review = parseReview(result);
  return review
    ? `${colorize("bold", `Findings of ${result.id}`)}\n${colorize("plain", formatReview(review))}\n\n`
    : "";
}

function formatArtifactSection(result: TaskResult, outputDirectory: string, colorize: Colorizer): string {
  const lines = formatArtifactLines(result).map((line) => `  ${line}`);
  const heading = `Artifacts in ${getTaskFiles(path.join(outputDirectory, result.id)).artifacts}`;
  const tone = result.refused_artifacts?.length ? "warn" : "plain";
  return lines.length > 0 ? `${colorize(tone, heading)}\n${colorize("plain", lines.join("\n"))}\n\n` : "";
}

function formatExclusionSection({ id, left_out }: TaskResult, colorize: Colorizer): string {
  const lines = formatExclusionLines(left_out).join("\n").replace(/^/gm, "  ");
  return left_out ? `${colorize("warn", `Left out of the patch of ${id}`)}\n${colorize("plain", lines)}\n\n` : "";
}

export function formatFailure(
  { id, status, reason, detail }: TaskResult,
  directory: string,
  colorize: Colorizer,
): string {
  const heading = `${colorize(STATUS_TONES[status], formatIdentifier(status))} ${colorize("bold", id)} ${colorize("dim", `(${reason})`)}`;
  return `${heading}\n${colorize("plain", `${detail.trim()}\n${directory}`.replace(/^/gm, "  "))}\n\n`;
}

/** Whether `detail` reports a flaky check or a gap in the evidence, and no other summary line prints it. */
function hasWarning(result: TaskResult): boolean {
  const { dropped, removed_assertions, untried_hunks, no_tests_ran } = result.evidence ?? {};
  const warnings = [result.flaky, dropped?.length, removed_assertions?.length, untried_hunks, no_tests_ran];
  return result.exit_code === 0 && !isUnverifiedPass(result) && warnings.some(Boolean);
}

export function formatTotals(results: readonly TaskResult[], colorize: Colorizer): string {
  const { tasks, statuses, cost, cache_hit_rate, replayed } = computeTotals(results);
  const counts = STATUSES.filter((status) => statuses[status]).map((status) =>
    colorize(STATUS_TONES[status], `${statuses[status]} ${formatIdentifier(status)}`),
  );
  const costLabels = [
    formatCost(cost),
    ...(cache_hit_rate === null ? [] : [`${formatPercent(cache_hit_rate)} of input cached`]),
  ];
  const unverified = results.filter(isUnverifiedPass);
  // Checks would verify nothing for a task that changed nothing, such as a read-only one.
  const uncheckedCount = unverified.filter(
    ({ checks, changes }) => checks.length === 0 && changes?.files.length !== 0,
  ).length;
  const notRunDetails = new Set(results.filter((result) => result.status === "not_run").map((result) => result.detail));
  const notes = [
    ...[...notRunDetails].map((detail) => `Not run: ${detail}`),
    ...unverified.map(({ id, checks, detail }) => checks.length > 0 && `Not verified: ${id}. ${detail}`),
    ...results.filter(hasWarning).map(({ id, detail }) => `Note: ${id}. ${detail}`),
    uncheckedCount &&
      `Not verified: ${formatCount(uncheckedCount, "task")} passed with no checks. Add \`checks\` to verify the work.`,
    replayed && `Replayed: the model's replies in ${formatCount(replayed, "task")} came from a recording.`,
  ];
  const lines = notes.flatMap((note) => (note ? [`${colorize("plain", note)}\n`] : []));
  return `${formatCount(tasks, "task")}: ${counts.join(", ") || "none ran"} · ${costLabels.join(" · ")}\n${lines.join("")}`;
}
