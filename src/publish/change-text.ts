// Formats a change's commit message, and its pull request's title and body.

import { MAX_BODY_LENGTH, readBlock, upsertBlock } from "../github/comments.ts";
import { getSubjectNumber, splitRequestSentences } from "../github/target.ts";
import { getFirstLine, joinParagraphs, stripControlCharacters } from "../lib/text.ts";
import { truncateMiddleForDisplay, truncateWithEllipsis } from "../lib/truncate.ts";
import { formatAnswer, renderVerificationStatus } from "../report/markdown/comment.ts";
import { renderCodeBlock } from "../report/markdown/escape.ts";
import { removeAttributions, sanitizeCommitText } from "./commit-text.ts";
import { fillTemplate, restoreCheckedBoxes } from "./fill-template.ts";
import { type PublishNote, renderNote } from "./notes.ts";
import { renderProposal } from "./plan-proposals.ts";
import type { PlanContext } from "./plan-types.ts";
import { appendTrailers, listTaskTrailers } from "./trailers.ts";

const MAX_TITLE_LENGTH = 200;
const MAX_COMMIT_BODY_LENGTH = 5000;
const MAX_DESCRIPTION_BYTES = 30_000;
/** A line that imitates the heading of the verdict block. */
const VERDICT_IMITATION = /^[^\p{L}\p{N}\n]*verified(:\W*the checks pass.*|[^\p{L}\p{N}\n]*)$/gimu;

type ChangeContext = Pick<PlanContext, "taskOutput" | "target" | "mentions">;

/** Truncates before it sanitizes, since truncation could turn a package's name into a mention. */
export function sanitizeTitle(text: string | undefined, { target }: ChangeContext): string {
  const line = getFirstLine(stripControlCharacters(text ?? ""));
  for (let maxLength = MAX_TITLE_LENGTH; ; maxLength -= 10) {
    const title = sanitizeCommitText(truncateWithEllipsis(line, maxLength), target.repository.name.owner);
    if (title.length <= MAX_TITLE_LENGTH + 1) return title;
  }
}

/** Uses the task's configured title, else the agent's proposal, else the first sentence of the command. */
export function formatChangeTitle(context: ChangeContext): string {
  const { task, result } = context.taskOutput;
  const { command } = context.target;
  const configured = task.publish.pullRequest?.title;
  if (configured) return truncateWithEllipsis(getFirstLine(stripControlCharacters(configured)), MAX_TITLE_LENGTH);
  return (
    sanitizeTitle(result.proposals?.change?.title, context) ||
    sanitizeTitle(command && splitRequestSentences(command)[0], context) ||
    truncateWithEllipsis(`Apply ${task.id}`, MAX_TITLE_LENGTH)
  );
}

export function formatCommitMessage(context: ChangeContext): string {
  const { task } = context.taskOutput;
  const configured = task.publish.pullRequest?.commitMessage;
  const message = configured ? stripControlCharacters(configured) : formatProposedMessage(context);
  return appendTrailers(message, listTaskTrailers(task));
}

function formatProposedMessage(context: ChangeContext): string {
  const { title, body = "" } = context.taskOutput.result.proposals?.change ?? {};
  const subject = sanitizeTitle(title, context) || formatChangeTitle(context);
  // The subject may be the task's own, so it is not sanitized again. Its last word may be a closing keyword.
  const lastWord = /[a-z]*[^a-z\d]*$/i.exec(subject)?.[0].replace(/[^a-z]/gi, "");
  const text = `${lastWord}.\n${truncateWithEllipsis(body, MAX_COMMIT_BODY_LENGTH)}`;
  const [, ...lines] = sanitizeCommitText(text, context.target.repository.name.owner, true).split("\n");
  return joinParagraphs(subject, lines.join("\n").trim());
}

/** Describes the change in the form of the repository's template, if any, and references its issue. */
function formatDescription(context: ChangeContext, templates: readonly string[]): string {
  const { taskOutput, target } = context;
  const { task, result, secrets } = taskOutput;
  const { change } = result.proposals ?? {};
  const answer = stripControlCharacters(change?.pull_request_body || change?.body || formatAnswer(result));
  const proposed = truncateMiddleForDisplay(answer, MAX_BODY_LENGTH);
  const filled = removeAttributions(fillTemplate(templates, proposed)).replace(VERDICT_IMITATION, "");
  const commands =
    task.transform.length > 0 &&
    `The change starts from what this did:\n\n${renderCodeBlock(truncateWithEllipsis(secrets.mask(task.transform.join("\n")), MAX_COMMIT_BODY_LENGTH), "sh")}`;
  const text =
    task.publish.pullRequest?.body ?? joinParagraphs(renderProposal(filled, context, MAX_DESCRIPTION_BYTES), commands);
  const number = getSubjectNumber(target);
  const closesIssue = target.isIssue && result.status === "passed" && !change?.leaves_issue_open;
  return joinParagraphs(text, number && `${closesIssue ? "Closes" : "For"} #${number}.`);
}

/**
 * Updates the description and verdict blocks in `previousBody`, and preserves the text outside them. With
 * `keepsDescription`, the description block is also preserved.
 */
export function formatPullRequestBody(
  context: PlanContext,
  { warnings, templates }: { warnings: PublishNote[]; templates: readonly string[] },
  previousBody = "",
  keepsDescription = false,
): string {
  // Without a template, a checked box may be the model's own.
  const previousDescription = templates.length > 0 ? readBlock(previousBody, "description") : "";
  const description = restoreCheckedBoxes(formatDescription(context, templates), previousDescription);
  const body = keepsDescription ? previousBody : upsertBlock(previousBody, "description", description);
  const task = { result: context.taskOutput.result, notes: warnings.map(renderNote) };
  // Each command's commit has its own verdict block, which a later command must not overwrite.
  const key = keepsDescription && context.target.command ? `verdict-${context.target.command.id}` : "verdict";
  const maxLength = MAX_BODY_LENGTH - upsertBlock(body, key, "").length;
  return upsertBlock(body, key, renderVerificationStatus(task, context.links, Math.max(0, maxLength)));
}

/** Returns the lines of a write's `details` for the lists that are not empty. */
export const formatNameLists = (lists: Partial<Record<"labels" | "reviewers" | "assignees", string[]>>): string[] =>
  Object.entries({ Labels: lists.labels, Reviewers: lists.reviewers, Assignees: lists.assignees }).flatMap(
    ([heading, names]) => (names?.length ? `${heading}: ${names.join(", ")}` : []),
  );
