// Renders results for the operator, as in a job summary: with statuses, task ids and cost.

import { formatCount, joinParagraphs } from "../../lib/text.ts";
import { truncateMiddleForDisplay } from "../../lib/truncate.ts";
import type { TaskResult } from "../../transcript/events.ts";
import { parseReview } from "../../transcript/findings.ts";
import {
  formatCost,
  formatDuration,
  formatIdentifier,
  getProofLabel,
  getReasonLabel,
  listCaveats,
  STATUSES,
} from "../format.ts";
import { computeTotals } from "../totals.ts";
import { escapeMarkdown, renderCodeBlock, renderWithinLimit, sanitizeMarkdown } from "./escape.ts";
import {
  formatChangeStats,
  getStatusIcon,
  type ReportedTask,
  type RunLinks,
  renderChecksAndDiff,
  renderExclusions,
  renderExplanation,
  renderFooter,
  renderOmittedCount,
  renderReview,
  renderTaskSections,
  renderUndetectedChanges,
  sortBySeverity,
  truncateLabel,
} from "./fragments.ts";

const MAX_ROW_LENGTH = 400;

/** Returns at most `maxBytes` bytes, with the status first and failed tasks before the others. */
export function renderResults(tasks: readonly ReportedTask[], links: RunLinks, maxBytes: number): string {
  const sorted = sortBySeverity(tasks);
  return renderWithinLimit(maxBytes, (maxLength) =>
    joinParagraphs(
      tasks.length > 1 && renderOverview(sorted, maxLength / MAX_ROW_LENGTH),
      ...renderTaskSections(sorted, maxLength, renderSection),
      renderFooter(formatTotals(tasks), links),
    ),
  );
}

function renderOverview(tasks: readonly ReportedTask[], maxRows: number): string {
  const { statuses } = computeTotals(tasks.map((task) => task.result));
  const counts = STATUSES.filter((status) => statuses[status]).map(
    (status) => `${statuses[status]} ${formatIdentifier(status)}`,
  );
  const unpublishedCount = tasks.filter((task) => task.publishFailed).length;
  const tableRows = tasks.slice(0, maxRows).map((task) => {
    const { result } = task;
    const cells = [
      escapeMarkdown(truncateLabel(result.id)),
      formatStatus(task),
      formatChangeStats(result),
      formatCost(result.cost),
    ];
    return `| ${getStatusIcon(task)} ${cells.join(" | ")} |`;
  });
  return joinParagraphs(
    `## ${formatCount(tasks.length, "task")}: ${counts.join(", ")}${unpublishedCount ? `; ${unpublishedCount} not published` : ""}`,
    ["| Task | Result | Changes | Cost |", "|---|---|---|---|", ...tableRows].join("\n"),
    renderOmittedCount(tasks.length - tableRows.length, "task"),
  );
}

function formatStatus({ result, publishFailed }: ReportedTask): string {
  if (publishFailed && result.exit_code === 0) return "could not be published";
  const review = parseReview(result);
  const passLabel = review ? formatCount(review.findings.length, "finding") : getProofLabel(result);
  const cause = result.status === "passed" ? passLabel : escapeMarkdown(truncateLabel(getReasonLabel(result)));
  const notes = [cause, ...listCaveats(result)].filter(Boolean);
  return `${formatIdentifier(result.status)} (${notes.join("; ")})`;
}

function renderSection(task: ReportedTask, maxLength: number): string {
  const { result, notes = [] } = task;
  const review = parseReview(result);
  return joinParagraphs(
    `### ${getStatusIcon(task)} ${escapeMarkdown(truncateLabel(result.id))}: ${formatStatus(task)}`,
    renderExplanation(result, maxLength),
    renderUndetectedChanges(result, maxLength),
    ...notes,
    renderExclusions(result, maxLength),
    review ? renderReview(review, Math.floor(maxLength * 0.8)) : renderMessage(result, Math.floor(maxLength * 0.45)),
    renderChecksAndDiff(task, maxLength),
  );
}

const renderMessage = ({ message, output }: TaskResult, maxLength: number) =>
  output && typeof output === "object"
    ? renderCodeBlock(truncateMiddleForDisplay(JSON.stringify(output, null, 2), maxLength), "json")
    : sanitizeMarkdown(truncateMiddleForDisplay(message ?? "", maxLength));

function formatTotals(tasks: readonly ReportedTask[]): unknown[] {
  const { cost, steps, duration_ms } = computeTotals(tasks.map((task) => task.result));
  const models = [...new Set(tasks.flatMap((task) => task.result.model ?? []))].slice(0, 5);
  const names = models.map((model) => escapeMarkdown(truncateLabel(model)));
  return [formatCost(cost), steps && formatCount(steps, "step"), duration_ms && formatDuration(duration_ms), ...names];
}
