import * as z from "zod";
import type { TaskResult } from "./events.ts";

/** In increasing order of severity. */
export const SEVERITIES = ["low", "medium", "high", "critical"] as const;

const createFindingSchema = () =>
  z.object({
    path: z.string().describe("The file, relative to the repository's root."),
    line: z.int().min(1).describe("The first line at fault, numbered as in the file after the change."),
    end_line: z.int().min(1).nullable().describe("The last line at fault, or null for one line."),
    severity: z.enum(SEVERITIES),
    title: z.string().describe("The fault, in one short line."),
    body: z.string().describe("When it goes wrong and what follows, in a short paragraph of Markdown."),
    suggestion: z
      .string()
      .nullable()
      .describe(
        "Code that replaces exactly those lines, with its indentation and no fence; null unless that is the fix.",
      ),
  });

/** The schema of the `output` of a review task's result. */
export const createReviewSchema = () =>
  z.object({
    summary: z.string().describe("What the change does and whether it is ready, in two or three sentences."),
    findings: z.array(createFindingSchema()),
    withdrawn: z
      .array(z.object({ id: z.int(), reason: z.string().describe("Why it no longer holds, in a sentence.") }))
      .optional(),
  });

export type Finding = z.infer<ReturnType<typeof createFindingSchema>>;
export type Review = z.infer<ReturnType<typeof createReviewSchema>>;

export const getSeverityRank = (severity: Finding["severity"]): number => SEVERITIES.indexOf(severity);

export const compareSeverityDescending = (a: Pick<Finding, "severity">, b: Pick<Finding, "severity">): number =>
  getSeverityRank(b.severity) - getSeverityRank(a.severity);

/** Parses a review's `output`, most severe finding first. Undefined for any other task, whatever its `output`. */
export function parseReview(result: Pick<TaskResult, "review" | "output">): Review | undefined {
  const review = result.review && createReviewSchema().safeParse(result.output).data;
  if (!review) return undefined;
  const findings = review.findings.map((finding) => ({
    ...finding,
    path: finding.path.replace(/^(\.\/)+/, ""),
    end_line: finding.end_line !== null && finding.end_line > finding.line ? finding.end_line : null,
  }));
  return { ...review, findings: findings.sort(compareSeverityDescending) };
}

const normalizeTitle = (title: string) =>
  title
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "")
    .slice(0, 100);

/** Ignores markup and punctuation, since a title is parsed back from a comment. */
const isSameTitle = (a: string, b: string): boolean => normalizeTitle(a) === normalizeTitle(b);

type MatchableFinding = Pick<Finding, "path" | "title" | "severity"> & { line: number | null; state?: string };

/** The tolerance, in lines, when a finding is matched to a dismissed one. */
const LINE_TOLERANCE = 10;

/** Pairs `findings` with previous ones by title or by line, since models reword titles and authors move lines. */
export function matchFindings<CurrentFinding extends MatchableFinding, PriorFinding extends MatchableFinding>(
  findings: CurrentFinding[],
  previousFindings: PriorFinding[],
): Map<CurrentFinding, PriorFinding> {
  // A dismissed finding must not suppress one with the same title at another location or of a higher severity.
  const isCovered = (previous: MatchableFinding, finding: MatchableFinding) =>
    previous.state !== "dismissed" ||
    (compareSeverityDescending(previous, finding) <= 0 &&
      (previous.line === null || Math.abs(previous.line - (finding.line ?? 0)) <= LINE_TOLERANCE));
  const isTitleMatch = (a: MatchableFinding, b: MatchableFinding) => isSameTitle(a.title, b.title) && isCovered(a, b);
  // A finding with a different title and severity is more likely a second defect on the same line.
  const isLineMatch = (a: MatchableFinding, b: MatchableFinding) => a.line === b.line && a.severity === b.severity;
  const isExactMatch = (a: MatchableFinding, b: MatchableFinding) => a.line === b.line && isTitleMatch(a, b);
  const matches = new Map<CurrentFinding, PriorFinding>();
  const unmatched = new Set(previousFindings);
  for (const isSame of [isExactMatch, isTitleMatch, isLineMatch]) {
    for (const finding of findings.filter((candidate) => !matches.has(candidate))) {
      const match = [...unmatched].find((previous) => previous.path === finding.path && isSame(previous, finding));
      if (match && unmatched.delete(match)) matches.set(finding, match);
    }
  }
  return matches;
}

export const formatFindingLocation = ({ path, line, end_line }: Finding): string =>
  `${path}:${line}${end_line ? `-${end_line}` : ""}`;

/** Formats a review so that it is readable both as plain text and as Markdown. */
export function formatReview({ summary, findings }: Review): string {
  const entries = findings.map((finding, index) => {
    const suggestion = finding.suggestion ? `\n\nSuggestion:\n\n${finding.suggestion.replace(/^/gm, "    ")}` : "";
    const heading = `${index + 1}. [${finding.severity}] ${formatFindingLocation(finding)}: ${finding.title}`;
    return `${heading}\n\n${`${finding.body}${suggestion}`.replace(/^(?=.)/gm, "    ")}`;
  });
  return [summary, ...(entries.length > 0 ? entries : ["No findings."])].join("\n\n");
}
