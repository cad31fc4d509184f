// Plans a task's single issue. It contains the latest report or failure, and is closed when there is neither.

import { hashKey, MAX_BODY_LENGTH, parseMarker, readBlock, stripMarker, upsertBlock } from "../github/comments.ts";
import {
  closeIssue,
  editMarkerFields,
  listRunnerIssues,
  postClosingComment,
  type RunnerIssue,
  upsertIssue,
} from "../github/issues.ts";
import { getRunUrl } from "../github/target.ts";
import { getFirstLine, joinParagraphs, stripControlCharacters } from "../lib/text.ts";
import { renderComment } from "../report/markdown/comment.ts";
import { renderFooter } from "../report/markdown/fragments.ts";
import { createItemTasks } from "../task/items.ts";
import { isMessageReport, type Task } from "../task/task.ts";
import { getTerminationRules, isDeferred } from "../transcript/termination.ts";
import { getDefaultBranch } from "./branch.ts";
import { formatNameLists } from "./change-text.ts";
import { decideListing, isEmptyOrHasPassedItem } from "./decide-closing.ts";
import { createLogNotice, createNotice } from "./notes.ts";
import { addFixedAssignees } from "./plan-assignees.ts";
import { renderProposal } from "./plan-proposals.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { computeListKey } from "./pull-state.ts";
import type { PublishReason } from "./reasons.ts";
import { getStartTime } from "./task-output.ts";

const MAX_FAILURE_BYTES = 10_000;

/** Termination reasons that do not show whether the task would pass, or what it would report. */
const INCONCLUSIVE_REASONS = ["pull_request_edited", "nothing_new"];

/** A task that runs on several branches has an issue for each. */
async function createIssueKeyFunction(context: PlanContext) {
  const { branch, number } = context.target;
  const isNonDefaultBranch = !context.isOffline && !number && branch && branch !== (await getDefaultBranch(context));
  return ({ id }: Task) => hashKey("issue", id, isNonDefaultBranch ? branch : "");
}

export interface IssueFacts {
  /** The Markdown for the run's failure and for its report. Either may be empty. */
  failure: string;
  report: string;
  /** Whether the agent proposed the issue's text, even an empty one. */
  hasProposal: boolean;
  /** Whether the run was for one issue or pull request. */
  hasSubject: boolean;
  wasModelCalled: boolean;
  /** The task's open issue. An offline dry run cannot tell whether there is one. */
  open: { body: string } | undefined;
}

export type IssueDecision =
  | { action: "write"; reason: "not_passed" | "proposed"; text: string }
  | { action: "close"; reason: "nothing_to_report" }
  | { action: "skip"; reason: "inconclusive" };

export function decideIssue({ failure, report, open, ...run }: IssueFacts): IssueDecision {
  const body = stripMarker(open?.body ?? "");
  if (failure) return { action: "write", reason: "not_passed", text: upsertBlock(body, "failure", failure) };
  if (report) return { action: "write", reason: "proposed", text: report };
  // A run for one issue or pull request examined only that, and a run that called no model could not report.
  const hasOnlyReport = open && !readBlock(body, "failure");
  const isConclusive = run.hasProposal || (!run.hasSubject && (run.wasModelCalled || !hasOnlyReport));
  return isConclusive ? { action: "close", reason: "nothing_to_report" } : { action: "skip", reason: "inconclusive" };
}

export async function planIssue(context: PlanContext): Promise<PlanPart> {
  const { api, taskOutput, target, isOffline } = context;
  const { task, result } = taskOutput;
  const settings = task.publish.issue;
  if (!settings) return {};
  const failure = formatFailure(context);
  if (!failure && (result.exit_code !== 0 || isDeferred(result) || INCONCLUSIVE_REASONS.includes(result.reason)))
    return {};
  const computeIssueKey = await createIssueKeyFunction(context);
  const runnerIssues = isOffline ? [] : await listRunnerIssues(api, target.repository);
  const key = computeIssueKey(task);
  const open = runnerIssues.find((issue) => parseMarker(issue)[0] === key);
  const decision = decideIssue({
    failure,
    report: formatReport(context),
    hasProposal: result.proposals?.issue !== undefined,
    hasSubject: Boolean(target.number),
    wasModelCalled: !result.patch_from,
    open: open && { body: open.body ?? "" },
  });
  if (decision.action === "skip") return {};
  if (decision.action === "close") {
    const closeWrites = open ? [createCloseWrite(context, open.number, decision.reason)] : [];
    return { writes: [...closeWrites, ...planUnlistedIssues(context, runnerIssues, computeIssueKey)] };
  }

  const { text, reason } = decision;
  const { labels, assignees } = settings;
  const title = getFirstLine(stripControlCharacters((!task.forEach && settings.title) || task.id));
  const issue = { key, markerFields: task.item ? [computeListKey(task.item.list)] : [], title, labels, text };
  const write: PlannedWrite = {
    action: isOffline ? "open or update its issue" : open ? `update issue #${open.number}` : "open an issue",
    reason,
    details: open ? [text] : [title, ...formatNameLists({ labels, assignees }), text],
    async execute() {
      const { html_url, number } = await upsertIssue(api, target.repository, open?.number, issue);
      const extraNotes = open ? [] : await addFixedAssignees(context, number, assignees);
      return { note: createNotice(`${open ? "Updated" : "Opened"} ${html_url}`), extraNotes };
    },
  };
  return { writes: [write] };
}

function planUnlistedIssues(
  context: PlanContext,
  issues: RunnerIssue[],
  computeIssueKey: (task: Task) => string,
): PlannedWrite[] {
  const { taskOutput } = context;
  const items = createItemTasks(taskOutput.task, taskOutput.result);
  if (!items) return [];
  const listedKeys = new Set(items.map(computeIssueKey));
  const isListReliable = isEmptyOrHasPassedItem(items, context.allOutputs);
  const startedAt = getStartTime(taskOutput);
  return issues.flatMap((issue) => {
    const [key = "", listKey, unlistedAt] = parseMarker(issue);
    if (listKey !== computeListKey(taskOutput.task.id)) return [];
    const { action, reason } = decideListing({ isListed: listedKeys.has(key), isListReliable, unlistedAt, startedAt });
    if (action === "skip") return [];
    if (action === "close") return createCloseWrite(context, issue.number, reason);
    return createListingWrite(context, issue.number, reason === "unlisted" ? startedAt : undefined);
  });
}

const createListingWrite = (
  { api, target }: PlanContext,
  number: number,
  unlistedAt: string | undefined,
): PlannedWrite => ({
  action: `record this run in issue #${number}`,
  reason: unlistedAt ? "unlisted" : "relisted",
  details: [
    unlistedAt ? "Its item is not listed. It is closed if the next run also omits it." : "Its item is listed again.",
  ],
  async execute() {
    await editMarkerFields(api, target.repository, number, (fields) => [
      ...fields.slice(0, 1),
      ...(unlistedAt ? [unlistedAt] : []),
    ]);
    return {
      note: createLogNotice(`Recorded in #${number} that its item is ${unlistedAt ? "not listed" : "listed again"}`),
    };
  },
});

/** Returns "" if a comment reports the failure, if the run was interrupted, or if a review failed on its findings. */
function formatFailure({ taskOutput: { result }, target, links }: PlanContext): string {
  const { exit_code, status, reason } = result;
  const isInterrupted =
    status === "not_run" || status === "cancelled" || (status === "limit" && getTerminationRules(reason).resumable);
  if (exit_code === 0 || isInterrupted || reason === "findings" || target.number || target.discussion) return "";
  return joinParagraphs(
    "The last run of this task failed. This issue is updated until one passes.",
    renderComment([{ result }], links, MAX_FAILURE_BYTES),
  );
}

function formatReport(context: PlanContext): string {
  const { taskOutput, links, auth, target } = context;
  const { task, result } = taskOutput;
  const proposed = result.proposals?.issue;
  if (result.status !== "passed" || (proposed === undefined && !isMessageReport(task))) return "";
  const text = renderProposal(proposed, context, MAX_BODY_LENGTH - MAX_FAILURE_BYTES);
  const runLink = target.run && `[The run that this is about](${getRunUrl(auth, target.repository, target.run.id)})`;
  return text && joinParagraphs(text, renderFooter([runLink], links));
}

const createCloseWrite = (
  { api, target, links }: PlanContext,
  number: number,
  reason: PublishReason,
): PlannedWrite => ({
  action: `close issue #${number}`,
  reason,
  details: [],
  async execute() {
    await closeIssue(api, target.repository, number);
    const text = joinParagraphs("There is nothing to report any more.", renderFooter([], links));
    await postClosingComment(api, target.repository, number, text);
    return { note: createNotice(`Closed #${number}.`) };
  },
});
