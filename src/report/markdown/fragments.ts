// Markdown fragments shared by the job summary, comments and pull request bodies.

import { formatCount, getFirstLine, joinParagraphs } from "../../lib/text.ts";
import { truncateMiddleForDisplay, truncateToFirstLines, truncateWithEllipsis } from "../../lib/truncate.ts";
import type { CheckResult, TaskResult } from "../../transcript/events.ts";
import { type Finding, formatFindingLocation, type Review } from "../../transcript/findings.ts";
import { formatArtifactLines } from "../artifacts.ts";
import {
  formatExclusionLines,
  getCheckLabel,
  isUnverifiedPass,
  PATCH_TRUNCATION_NOTE,
  STATUS_TONES,
  STATUSES,
} from "../format.ts";
import {
  describeProofWithoutUndetected,
  describeUndetectedChange,
  formatUndetectedLocation,
  UNDETECTED_HEADING,
} from "../undetected.ts";
import { renderCodeBlock, renderInlineCode, sanitizeInlineMarkdown, sanitizeMarkdown } from "./escape.ts";

export interface ReportedTask {
  result: TaskResult;
  /** A prefix of the patch. Omitted where the diff is already visible, as in a pull request. */
  patch?: string | undefined;
  /** Trusted Markdown, written by the runner, about the task's outcome. */
  notes?: string[];
  /** The logins and teams whose mentions stay live in the agent's answer. */
  mentions?: string[] | undefined;
  /** Set if a write to GitHub failed. */
  publishFailed?: boolean;
}

export interface RunLinks {
  run?: string;
  artifact?: string;
}

export const TONE_ICONS = { good: "✅", bad: "❌", warn: "⚠️", plain: "⏭️" };
const MIN_FINDING_LENGTH = 600;
const MIN_TASK_LENGTH = 3000;

const renderDetailsElement = (title: string, body: string) =>
  `<details><summary>${title}</summary>\n\n${body}\n\n</details>`;
export const truncateLabel = (text: string) => truncateWithEllipsis(text, 200);
export const renderOmittedCount = (count: number, noun: string) =>
  count > 0 && `… and ${formatCount(count, `more ${noun}`)}, in the output directory.`;

/** A pass that depends on the patch's changes to the tests, or not on the patch at all, gets a warning icon. */
export function getStatusIcon({ result: { status, proof }, publishFailed }: ReportedTask): string {
  if (publishFailed) return TONE_ICONS.bad;
  const needsReview = proof === "changed_tests" || proof === "not_exercised";
  return TONE_ICONS[status === "passed" && needsReview ? "warn" : STATUS_TONES[status]];
}

/** Sorts failed tasks first. */
export function sortBySeverity(tasks: readonly ReportedTask[]): ReportedTask[] {
  const getStatusRank = ({ result, publishFailed }: ReportedTask) =>
    publishFailed ? -1 : STATUSES.indexOf(result.status);
  return tasks.toSorted((a, b) => getStatusRank(a) - getStatusRank(b));
}

/** Renders one section per task, for as many tasks as fit in `maxLength`. */
export function renderTaskSections(
  tasks: readonly ReportedTask[],
  maxLength: number,
  renderSection: (task: ReportedTask, maxLength: number) => string,
) {
  const includedTasks = tasks.slice(0, Math.max(1, maxLength / MIN_TASK_LENGTH));
  return includedTasks.map((task) => renderSection(task, Math.floor(maxLength / includedTasks.length)));
}

export function renderFinding(finding: Finding, maxLength: number): string {
  return joinParagraphs(
    `**${finding.severity}:** ${sanitizeInlineMarkdown(truncateLabel(finding.title))}`,
    sanitizeMarkdown(truncateMiddleForDisplay(finding.body, maxLength)),
  );
}

/** Renders findings that are not inline comments, so each includes its path and line. */
export function renderFindings(findings: readonly Finding[], maxLength: number): string {
  const includedFindings = findings.slice(0, maxLength / MIN_FINDING_LENGTH);
  const maxFieldLength = Math.floor(maxLength / includedFindings.length / 2);
  const entries = includedFindings.map((finding) =>
    joinParagraphs(
      `${renderInlineCode(truncateLabel(formatFindingLocation(finding)))} · ${renderFinding(finding, maxFieldLength)}`,
      finding.suggestion &&
        `Suggestion:\n\n${renderCodeBlock(truncateMiddleForDisplay(finding.suggestion, maxFieldLength))}`,
    ),
  );
  return joinParagraphs(...entries, renderOmittedCount(findings.length - includedFindings.length, "finding"));
}

export const renderReview = ({ summary, findings }: Review, maxLength: number) =>
  joinParagraphs(
    sanitizeMarkdown(truncateMiddleForDisplay(summary, Math.floor(maxLength / 4))),
    findings.length > 0
      ? renderDetailsElement(formatCount(findings.length, "finding"), renderFindings(findings, maxLength))
      : "No findings.",
  );

export const formatChangeStats = ({ changes }: TaskResult) =>
  changes?.files.length
    ? `${formatCount(changes.files.length, "file")} +${changes.additions} −${changes.deletions}`
    : "";

/** Renders the proof of a passed task, or otherwise the result's `detail`. */
export function renderExplanation(result: TaskResult, maxLength: number): string {
  if (result.status === "passed" && result.proof) {
    const sentences = describeProofWithoutUndetected(result, (name) =>
      renderInlineCode(truncateLabel(getFirstLine(name))),
    );
    return truncateToFirstLines(sentences.map((sentence) => `${sentence}\n`).join("\n"), maxLength / 2).trimEnd();
  }
  const shouldShowDetail =
    result.status !== "passed" || result.audit || (isUnverifiedPass(result) && result.checks.length > 0);
  return shouldShowDetail ? sanitizeMarkdown(truncateMiddleForDisplay(result.detail, Math.floor(maxLength / 5))) : "";
}

export function renderUndetectedChanges({ evidence }: TaskResult, maxLength: number): string {
  const lines = (evidence?.undetected ?? []).map((change) => {
    const location = renderInlineCode(truncateLabel(formatUndetectedLocation(change)));
    return `- ${location}: ${describeUndetectedChange(change, renderInlineCode).join("")}\n`;
  });
  return lines.length > 0
    ? truncateToFirstLines(`**${UNDETECTED_HEADING}**\n${lines.join("")}`, Math.floor(maxLength / 5)).trimEnd()
    : "";
}

/** Renders the files that are not in the patch: excluded work and artifacts. */
export function renderExclusions(result: TaskResult, maxLength: number): string {
  const quote = (name: string) => renderInlineCode(truncateLabel(name));
  const renderList = (heading: string, lines: string[]) =>
    lines.length > 0 && `${heading}:\n${lines.map((line) => `- ${line}`).join("\n")}`;
  const text = joinParagraphs(
    renderList("Left out of the patch", formatExclusionLines(result.left_out, quote)),
    renderList("Artifacts", formatArtifactLines(result, quote)),
  );
  return text && truncateToFirstLines(`${text}\n`, Math.floor(maxLength / 5)).trimEnd();
}

/** Renders the checks, refused hosts and diff, using about half of `maxLength`. */
export function renderChecksAndDiff({ result, patch }: ReportedTask, maxLength: number): string {
  const hosts = result.refused_hosts.slice(0, 10).map((host) => renderInlineCode(truncateLabel(host)));
  return joinParagraphs(
    renderChecks(result, Math.floor(maxLength * 0.15)),
    hosts.length > 0 && `Refused hosts: ${hosts.join(", ")}. A task allows one with \`sandbox.network\`.`,
    patch &&
      renderDetailsElement(
        `Diff: ${formatChangeStats(result)}`,
        renderCodeBlock(truncatePatch(patch, Math.floor(maxLength * 0.35)), "diff"),
      ),
  );
}

function renderChecks(result: TaskResult, maxLength: number): string {
  const includedChecks = result.checks.slice(0, maxLength / 100);
  const renderCommand = (check: CheckResult) => renderInlineCode(truncateLabel(getFirstLine(check.command)));
  const failedChecks = includedChecks.filter((check) => check.status !== "passed" && check.output.trim());
  const renderOutput = (check: CheckResult) =>
    renderCodeBlock(truncateMiddleForDisplay(check.output, Math.floor(maxLength / failedChecks.length)));
  function renderListItem(check: CheckResult) {
    const { text, tone } = getCheckLabel(check, result);
    return `- ${TONE_ICONS[tone]} ${renderCommand(check)}${tone === "good" ? "" : `: ${text}`}`;
  }
  return joinParagraphs(
    includedChecks.map(renderListItem).join("\n"),
    ...failedChecks.map((check) =>
      renderDetailsElement(`Output of check ${includedChecks.indexOf(check) + 1}`, renderOutput(check)),
    ),
  );
}

const truncatePatch = (patch: string, maxLength: number) =>
  patch.length > maxLength ? truncateToFirstLines(patch, maxLength) + PATCH_TRUNCATION_NOTE : patch;

export function renderFooter(labels: unknown[], links: RunLinks): string {
  const items = [
    ...labels,
    links.artifact && `[Transcript and patch](${links.artifact})`,
    links.run && `[Run](${links.run})`,
  ];
  return items.some(Boolean) ? `<sub>${items.filter(Boolean).join(" · ")}</sub>` : "";
}
