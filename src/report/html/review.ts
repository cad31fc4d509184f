// Pairs a review's findings with code excerpts from the reviewed diff.

import { formatCount } from "../../lib/text.ts";
import type { TaskResult } from "../../transcript/events.ts";
import { type Finding, formatFindingLocation, parseReview } from "../../transcript/findings.ts";
import { type DiffLine, isInLineRange, parseDiffLines, splitPatchByFile } from "./patch.ts";

export interface FindingData extends Finding {
  location: string;
  /** The finding's lines with surrounding context. Empty if they are not in the recorded diff. */
  code: DiffLine[];
  /** The number of the finding's lines that `code` lacks. */
  omittedLineCount: number;
}

export interface ReviewData {
  summary: string;
  findings: FindingData[];
  withdrawn: string[];
}

const CONTEXT_LINE_COUNT = 3;
const MAX_LINES = 40;
const MAX_LINE_LENGTH = 500;

/** A review has no patch, so excerpts come from `reviewedDiff`. */
export function buildReviewData(result: TaskResult, reviewedDiff: string): ReviewData | undefined {
  const review = parseReview(result);
  if (!review) return undefined;
  const diffsByPath = splitPatchByFile(reviewedDiff);
  const paths = new Set(review.findings.map(({ path }) => path));
  const linesByPath = new Map([...paths].map((path) => [path, parseDiffLines(diffsByPath.get(path) ?? "")]));
  const findings = review.findings.map((finding): FindingData => {
    const code = extractExcerpt(linesByPath.get(finding.path) ?? [], finding);
    const lineCount = (finding.end_line ?? finding.line) - finding.line + 1;
    const omittedLineCount = lineCount - code.filter((line) => isInLineRange(line, finding)).length;
    return { ...finding, location: formatFindingLocation(finding), code, omittedLineCount };
  });
  return { summary: review.summary, findings, withdrawn: review.withdrawn?.map(({ reason }) => reason) ?? [] };
}

function extractExcerpt(lines: DiffLine[], finding: Finding): DiffLine[] {
  const isFlagged = (line: DiffLine) => isInLineRange(line, finding);
  const firstIndex = lines.findIndex(isFlagged);
  if (firstIndex < 0) return [];
  return lines
    .slice(Math.max(0, firstIndex - CONTEXT_LINE_COUNT), lines.findLastIndex(isFlagged) + CONTEXT_LINE_COUNT + 1)
    .slice(0, MAX_LINES)
    .map((line) => ({ ...line, text: truncateLine(line.text) }));
}

/** A bare ellipsis could be read as part of the code. */
const truncateLine = (text: string) =>
  text.length > MAX_LINE_LENGTH
    ? `${text.slice(0, MAX_LINE_LENGTH)} [… ${formatCount(text.length - MAX_LINE_LENGTH, "more character")}]`
    : text;
