// Plans the step's single comment. It is posted last, so that it can report the outcome of the other writes.

import { describeAnswerAction } from "../github/answer.ts";
import type { GitHubApi } from "../github/client.ts";
import { findRunnerComment, MAX_BODY_LENGTH, type NewComment, parseListField } from "../github/comments.ts";
import { MAX_RECORD_LENGTH } from "../github/previous-findings.ts";
import { ignoreError } from "../lib/errors.ts";
import { includesIgnoringCase } from "../lib/text.ts";
import { renderComment } from "../report/markdown/comment.ts";
import type { RunLinks } from "../report/markdown/fragments.ts";
import { isDeferred } from "../transcript/termination.ts";
import { hasError, renderNote } from "./notes.ts";
import type { CommentPlan, PlanRequest, TaskPlan } from "./plan-types.ts";
import { toReportedTask } from "./task-output.ts";

type CommentedTask = Pick<TaskPlan, "taskOutput" | "notes" | "reviewRecord" | "mentions">;

/** More review records would leave too little space for text. Without a record, the next review is a full one. */
const MAX_RECORDS = 2;
/** The marker's field for the names that any version of the comment has mentioned, separated by commas. */
const MENTIONED_FIELD = "mentioned=";
const MAX_MENTIONED_NAMES = 30;

export interface CommentFacts {
  isCommand: boolean;
  hasContent: boolean;
  hasPreviousComment: boolean;
}

export type CommentDecision =
  | { action: "comment"; reason: "requested" | "new_result" | "outdated" }
  | { action: "skip"; reason: "nothing_to_report" };

export function decideComment({ isCommand, hasContent, hasPreviousComment }: CommentFacts): CommentDecision {
  if (isCommand) return { action: "comment", reason: "requested" };
  if (hasContent) return { action: "comment", reason: "new_result" };
  return hasPreviousComment
    ? { action: "comment", reason: "outdated" }
    : { action: "skip", reason: "nothing_to_report" };
}

export async function planComment(
  api: GitHubApi,
  tasks: TaskPlan[],
  request: PlanRequest,
): Promise<CommentPlan | undefined> {
  const { target, key } = request.comment;
  const action = target && describeAnswerAction(target);
  const commentingTasks = tasks.filter(({ taskOutput }) => taskOutput.task.publish.comment);
  if (!action || commentingTasks.length === 0) return undefined;
  const isCommand = Boolean(target.command);
  const hasContent = commentingTasks.some(hasCommentContent);
  const needsPrevious = !(isCommand || hasContent) || commentingTasks.some(({ mentions }) => mentions?.length);
  const number = needsPrevious && !request.offline ? target.number : undefined;
  // A step with nothing to report needs no access to comments. Otherwise, the write lists them again, and reports a failure.
  const previous = number ? await findRunnerComment(api, target.repository, number, key).catch(ignoreError) : undefined;
  const decision = decideComment({ isCommand, hasContent, hasPreviousComment: Boolean(previous) });
  if (decision.action === "skip") return undefined;
  return { action, reason: decision.reason, target, key, previousBody: previous?.body };
}

function hasCommentContent({ taskOutput: { task, result, patchBytes }, notes }: CommentedTask): boolean {
  if (hasError(notes)) return true;
  // No later run picks up an event, so the user must learn that its work was not done.
  if (isDeferred(result)) return !task.item;
  if (result.status !== "passed") return result.status !== "skipped";
  const isInDescription = task.publish.description && result.proposals?.description === undefined;
  return patchBytes > 0 || result.merge !== undefined || (Boolean(result.message?.trim()) && !isInDescription);
}

const hasMention = (text: string, name: string) => includesIgnoringCase(text.match(/(?<=@)[\w./-]*\w/g) ?? [], name);

export function buildComment(
  tasks: CommentedTask[],
  { key, previousBody = "" }: CommentPlan,
  links: RunLinks,
): NewComment {
  const mentionedNames = parseListField({ body: previousBody }, MENTIONED_FIELD);
  // An edit that adds a mention notifies, so one that an earlier edit removed stays disabled.
  const removedNames = mentionedNames.filter((name) => !hasMention(previousBody, name));
  const commentingTasks = tasks.filter(({ taskOutput }) => taskOutput.task.publish.comment);
  const displayedTasks = commentingTasks.some(hasCommentContent)
    ? commentingTasks.filter(hasCommentContent)
    : commentingTasks;
  const reportedTasks = displayedTasks.map(({ taskOutput, notes, mentions }) => ({
    ...toReportedTask(taskOutput, displayedTasks.length),
    notes: notes.filter((note) => !note.isLogOnly).map(renderNote),
    mentions: mentions?.filter((name) => !includesIgnoringCase(removedNames, name)),
    publishFailed: hasError(notes),
  }));
  const markerFields = commentingTasks.flatMap(({ reviewRecord }) => reviewRecord ?? []).slice(0, MAX_RECORDS);
  // Reserve space for every review, because an unfinished one keeps its previous record.
  const reviewCount = Math.min(MAX_RECORDS, commentingTasks.filter(({ taskOutput }) => taskOutput.task.review).length);
  const text = renderComment(reportedTasks, links, MAX_BODY_LENGTH - reviewCount * MAX_RECORD_LENGTH);
  const liveNames = reportedTasks.flatMap(({ mentions = [] }) => mentions.filter((name) => hasMention(text, name)));
  if (liveNames.length > 0)
    markerFields.push(
      MENTIONED_FIELD + [...new Set([...mentionedNames, ...liveNames])].slice(-MAX_MENTIONED_NAMES).join(),
    );
  return { key, markerFields, text: text || "There is nothing to report." };
}
