// Plans a review: which findings are new, which lines they are anchored to, and which previous ones are fixed.

import { fetchCommit } from "../git/remote.ts";
import { formatMarker, hashKey, MAX_BODY_LENGTH, parseMarker, stripMarker } from "../github/comments.ts";
import {
  encodeReviewRecord,
  hashCodeLine,
  listThreadedFindings,
  type ThreadedFinding,
} from "../github/previous-findings.ts";
import { listPullFiles, readPull } from "../github/pulls.ts";
import { listRunnerReviews, postReview } from "../github/reviews.ts";
import type { Pull } from "../github/target.ts";
import { listThreads, resolveThread, upsertReply } from "../github/threads.ts";
import { getErrorMessage, ignoreError } from "../lib/errors.ts";
import { formatCount } from "../lib/text.ts";
import { truncateMiddleForDisplay } from "../lib/truncate.ts";
import { indexNewLines } from "../patch/line-numbers.ts";
import { renderCodeBlock, renderWithinLimit, sanitizeMarkdown } from "../report/markdown/escape.ts";
import { renderFinding, renderFindings } from "../report/markdown/fragments.ts";
import { type Finding, matchFindings, parseReview } from "../transcript/findings.ts";
import { createLogNotice, createWarning } from "./notes.ts";
import { toPreviewWrite } from "./offline-preview.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { renumberFindings } from "./renumber-findings.ts";
import { getStartCommit } from "./task-output.ts";

interface AnchoredFinding {
  finding: Finding;
  /** Identifies the finding in later runs. */
  titleHash: string;
  /** The hash of the finding's first line. Undefined unless its range is within one hunk of the diff. */
  codeHash?: string;
}

const MAX_COMMENTS = 50;
const MAX_HASHES = 300;
const MAX_SUGGESTION_BYTES = 20_000;
const MAX_REASON_LENGTH = 2000;

export interface ReviewFacts {
  /** The review's findings, renumbered for the pull request's head where possible. */
  anchored: AnchoredFinding[];
  /** The findings of previous reviews that have a thread. */
  previousFindings: ThreadedFinding[];
  /** The `titleHash` of each finding in the body of a previous review. */
  postedHashes: Set<string>;
  /** The model's reason for withdrawing a previous finding, by the finding's id. */
  withdrawals: Map<number, string>;
}

type ReviewDecision =
  | { action: "post"; reason: "new_findings"; findings: AnchoredFinding[] }
  | { action: "resolve"; reason: "fixed_findings"; findings: ThreadedFinding[] };

/** `matches` maps each finding that is reported again to its previous thread. */
export function decideReview({ anchored, previousFindings, postedHashes, withdrawals }: ReviewFacts) {
  const matches = matchFindings(
    anchored.map(({ finding }) => finding),
    previousFindings,
  );
  const newFindings = anchored.filter(
    ({ finding, titleHash }) => !matches.has(finding) && !postedHashes.has(titleHash),
  );
  const reported = new Set(matches.values());
  const fixedFindings = previousFindings
    .filter((candidate) => !candidate.thread.isResolved && !reported.has(candidate))
    .filter(({ id, state, isFromThisTask }) => withdrawals.has(id) || (isFromThisTask && state === "outdated"));
  const decisions: ReviewDecision[] = [
    { action: "post", reason: "new_findings", findings: newFindings },
    { action: "resolve", reason: "fixed_findings", findings: fixedFindings },
  ];
  return { matches, decisions: decisions.filter(({ findings }) => findings.length > 0) };
}

/** Plans one review with the findings that no run has posted, and the resolution of fixed findings' threads. */
export async function planReview(context: PlanContext): Promise<PlanPart> {
  const { taskOutput, target, reviewKey: key } = context;
  const { pull } = target;
  const review = parseReview(taskOutput.result);
  if (review && context.isOffline && context.pullNumber) return previewReview(context.pullNumber, review.findings);
  if (!review || !pull) return {};
  const loaded = await loadReview(context, pull, review);
  const { matches, decisions } = decideReview(loaded);
  const writes = decisions.map((decision) =>
    decision.action === "post"
      ? createReviewWrite(context, pull.number, loaded, decision.findings)
      : createResolveWrite(context, pull.number, decision.findings, loaded.withdrawals),
  );
  const findings = loaded.anchored.map(({ finding }) => finding);
  const reviewedCommit = [pull.head, pull.merge].includes(getStartCommit(taskOutput) ?? "") ? pull.head : undefined;
  const reviewRecord = encodeReviewRecord(key, reviewedCommit, findings, (finding) => matches.get(finding)?.id);
  return { writes, findings, reviewRecord };
}

async function loadReview(context: PlanContext, pull: Pull, review: NonNullable<ReturnType<typeof parseReview>>) {
  const { api, taskOutput, reviewKey: key } = context;
  const { repository } = context.target;
  const { number } = pull;
  const { head } = (await readPull(api, repository, number).catch(ignoreError)) ?? pull;
  // Without the diff or the reviewed commit, no line is reliable, so all findings go in the review body.
  const [files = [], reviews, threads, renumbered = []] = await Promise.all([
    listPullFiles(api, repository, number).catch(ignoreError),
    listRunnerReviews(api, repository, number),
    listThreads(api, repository, number),
    renumberFindings(context, review.findings, getStartCommit(taskOutput), head).catch(ignoreError),
  ]);
  const patches = new Map(files.map((file) => [file.filename, file.patch]));
  return {
    head,
    existingIds: reviews.map(({ id }) => id),
    anchored: review.findings.map((original, index) => {
      const finding = renumbered[index] ?? original;
      return anchorFinding(finding, renumbered[index] && patches.get(finding.path));
    }),
    previousFindings: await listThreadedFindings({ api, repository, key }, threads, createCommitLoader(context, head)),
    postedHashes: new Set(reviews.flatMap(parseMarker)),
    withdrawals: new Map(review.withdrawn?.map(({ id, reason }) => [id, reason])),
  };
}

function createReviewWrite(
  { api, target, reviewKey: key }: PlanContext,
  number: number,
  { head, existingIds }: { head: string; existingIds: number[] },
  newFindings: AnchoredFinding[],
): PlannedWrite {
  const inline = newFindings.filter(({ codeHash }) => codeHash).slice(0, MAX_COMMENTS);
  const newReview = {
    key,
    commit: head,
    body: formatReviewBody(key, newFindings, inline),
    comments: inline.map((anchoredFinding) => createInlineComment(key, anchoredFinding)),
    fullBody: formatReviewBody(key, newFindings, []),
    existingIds,
  };
  const commentPreviews = newReview.comments.map(({ path, line, body }) => `${path}:${line}\n${stripMarker(body)}`);
  return {
    action: `review #${number}`,
    reason: "new_findings",
    details: [stripMarker(newReview.body), ...commentPreviews],
    execute: async () => ({
      note: createLogNotice(`Posted the review: ${await postReview(api, target.repository, number, newReview)}`),
    }),
  };
}

function previewReview(pullNumber: number, findings: Finding[]): PlanPart {
  const details = [renderFindings(findings, MAX_BODY_LENGTH)];
  const unknowns = ["Earlier reviews. Only new findings are posted, and fixed ones are resolved."];
  return { writes: [toPreviewWrite({ action: `review #${pullNumber}`, reason: "new_findings", details, unknowns })] };
}

/** Returns a function that fetches `commit` on its first call. */
function createCommitLoader({ target, getScratchGit }: PlanContext, commit: string) {
  let fetched: Promise<string> | undefined;
  return async () => {
    const git = await getScratchGit();
    fetched ??= fetchCommit(git, target.repository.url, commit);
    return { git, commit: await fetched };
  };
}

function createResolveWrite(
  context: PlanContext,
  number: number,
  fixedFindings: ThreadedFinding[],
  reasons: Map<number, string>,
): PlannedWrite {
  const { api, target } = context;
  async function resolveFinding({ id, thread }: ThreadedFinding) {
    const text = sanitizeMarkdown(truncateMiddleForDisplay(reasons.get(id) ?? "", MAX_REASON_LENGTH));
    if (text) await upsertReply(api, target.repository, number, { thread: id, key: hashKey("withdrawn", id), text });
    await resolveThread(api, thread);
  }
  return {
    action: `resolve fixed findings on #${number}`,
    reason: "fixed_findings",
    details: [
      fixedFindings
        .map(({ id, path, line }) => `  ${path}:${line ?? "?"} ${reasons.get(id) ?? ""}`.trimEnd())
        .join("\n"),
    ],
    async execute() {
      try {
        for (const finding of fixedFindings) await resolveFinding(finding);
        return { note: createLogNotice(`Resolved ${formatCount(fixedFindings.length, "earlier finding")}.`) };
      } catch (error) {
        const text = `Fixed findings stay open. Resolving them requires \`contents: write\`. ${getErrorMessage(error)}`;
        return { note: createWarning(text) };
      }
    },
  };
}

function anchorFinding(finding: Finding, patch = ""): AnchoredFinding {
  const lines = indexNewLines(patch);
  const [first, last] = [lines.get(finding.line), lines.get(finding.end_line ?? finding.line)];
  const titleHash = hashKey("title", finding.path, finding.title.trim().toLowerCase());
  const isInSingleHunk = first && first.hunk === last?.hunk;
  return { finding, titleHash, codeHash: isInSingleHunk ? hashCodeLine(finding.path, first.text) : undefined };
}

function formatReviewBody(key: string, newFindings: AnchoredFinding[], inline: AnchoredFinding[]): string {
  const bodyFindings = newFindings.filter((candidate) => !inline.includes(candidate));
  const findings = bodyFindings.map(({ finding }) => finding);
  const heading = `${formatCount(newFindings.length, "new finding")}.`;
  const text = renderWithinLimit(MAX_BODY_LENGTH, (maxLength) =>
    `${heading}\n\n${renderFindings(findings, maxLength)}`.trim(),
  );
  return formatMarker(key, ...bodyFindings.slice(0, MAX_HASHES).map(({ titleHash }) => titleHash)) + text;
}

function createInlineComment(key: string, { finding, codeHash = "" }: AnchoredFinding) {
  const { path, line, end_line, suggestion } = finding;
  const isSuggestionIncluded = suggestion !== null && Buffer.byteLength(suggestion) <= MAX_SUGGESTION_BYTES;
  const suggestionBlock = isSuggestionIncluded ? `\n\n${renderCodeBlock(suggestion, "suggestion")}` : "";
  const body =
    formatMarker(key, codeHash) +
    renderWithinLimit(MAX_BODY_LENGTH, (maxLength) => renderFinding(finding, maxLength) + suggestionBlock);
  const range = end_line ? { start_line: line, start_side: "RIGHT", line: end_line } : { line };
  return { path, side: "RIGHT", ...range, body };
}
