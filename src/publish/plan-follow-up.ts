// Reports a follow-up in the task's pull request: replies in its review threads, and one comment that records it.

import fs from "node:fs";
import { findRunnerComment, hashKey, upsertComment } from "../github/comments.ts";
import type { ListedPull } from "../github/pulls.ts";
import { joinParagraphs } from "../lib/text.ts";
import { truncateMiddleForDisplay } from "../lib/truncate.ts";
import { computeEditsKey } from "../patch/contains-changes.ts";
import { sanitizeMarkdown } from "../report/markdown/escape.ts";
import { renderFooter } from "../report/markdown/fragments.ts";
import type { PullFeedback, TaskResult } from "../transcript/events.ts";
import { getTerminationRules } from "../transcript/termination.ts";
import type { PlannedBranch } from "./branch.ts";
import { MAX_FOLLOW_UPS, MAX_TOTAL_FOLLOW_UPS } from "./decide-follow-up.ts";
import { type FollowUpRecord, formatRecordFields, listFollowUpRecords } from "./follow-up-records.ts";
import { createNotice, createWarning } from "./notes.ts";
import { planThreadReplies, renderProposal } from "./plan-proposals.ts";
import type { PlanContext, PlannedWrite, PlanPart, TaskPlan } from "./plan-types.ts";
import { resolveFinalId } from "./push.ts";
import type { TaskOutput } from "./task-output.ts";
import { findTaskPull } from "./task-pull.ts";

type Outcome = FollowUpRecord["outcome"];

const MAX_MESSAGE_BYTES = 20_000;
const MAX_DETAIL_LENGTH = 2000;

/** `plan` is what the preceding planners have planned for the task. */
export async function planFollowUp(context: PlanContext, plan: TaskPlan): Promise<PlanPart> {
  const { task, result } = context.taskOutput;
  const { pull_feedback: feedback } = result;
  const settings = task.publish.pullRequest;
  if (!feedback || !settings) return {};
  const { reason, detail, follow_up } = feedback;
  if (context.isOffline || !(follow_up || reason === "follow_up_limit")) {
    const isWarning = feedback.blocking || reason === "unreadable" || reason === "base_failing";
    return { notes: [{ ...(isWarning ? createWarning : createNotice)(detail), reason }] };
  }
  // The result is untrusted, so it cannot choose the pull request.
  const { open } = await findTaskPull(context, task, settings);
  if (open?.number !== feedback.number) return {};
  if (!follow_up) return planLimitComment(context, open, feedback);
  // A run that ended before its first model response cost nothing.
  if (!result.steps) return {};

  const outcome = decideOutcome(result, feedback, plan.plannedBranch, context.taskOutput.patchBytes);
  // A repeated publication may find a later commit on the branch, which must not undo the record of its push.
  const { api, target, taskOutput } = context;
  const key = computeRecordKey(taskOutput);
  if (outcome === "interrupted" && (await findRunnerComment(api, target.repository, open.number, key))) return {};
  const replies =
    outcome === "pushed" || outcome === "unchanged"
      ? await planThreadReplies({ ...context, pullNumber: open.number }, false)
      : {};
  const comment = createRecordWrite(context, { feedback, ...follow_up }, outcome, plan.plannedBranch);
  const warnings = feedback.blocking && outcome !== "pushed" ? [{ ...createWarning(detail), reason }] : [];
  return { writes: [comment, ...(replies.writes ?? [])], notes: [...warnings, ...(replies.notes ?? [])] };
}

const computeRecordKey = ({ task, result }: TaskOutput) => hashKey("follow-up", task.id, result.started_at);

/** Returns the outcome if the planned push succeeds. `branch` is undefined if the patch is not published. */
function decideOutcome(
  { status, reason }: TaskResult,
  { head }: PullFeedback,
  branch: PlannedBranch | undefined,
  patchBytes: number,
): Outcome {
  if (branch) return branch.tip.commit === head ? "unchanged" : "pushed";
  if (reason === "pull_request_blocked" && patchBytes > 0) return "unchanged";
  const isTaskFailure = (status === "failed" || status === "limit") && !getTerminationRules(reason).resumable;
  return isTaskFailure ? "failed" : "interrupted";
}

const HEADINGS: Record<Outcome, string> = {
  pushed: "Updated this pull request",
  unchanged: "Made no change",
  failed: "Could not make a change that passes",
  interrupted: "Could not finish or push a change",
};

function formatComment(context: PlanContext, feedback: PullFeedback, outcome: Outcome) {
  const { taskOutput, links } = context;
  const { task, result } = taskOutput;
  const cause = feedback.reason === "ci_failed" ? "the CI failure" : "the requested changes";
  const showsDetail = result.status !== "passed" && outcome !== "unchanged";
  const showsMessage = task.publish.comment && (outcome === "pushed" || outcome === "unchanged");
  return joinParagraphs(
    `**${HEADINGS[outcome]} in response to ${cause}.**`,
    showsDetail && sanitizeMarkdown(truncateMiddleForDisplay(result.detail, MAX_DETAIL_LENGTH)),
    showsMessage && renderProposal(undefined, context, MAX_MESSAGE_BYTES),
    (outcome === "unchanged" || outcome === "failed") &&
      "The runner tries again only if another check fails, or a new review requests changes.",
    renderFooter([], links),
  );
}

function createRecordWrite(
  context: PlanContext,
  { feedback, number, keys, transform }: { feedback: PullFeedback } & NonNullable<PullFeedback["follow_up"]>,
  plannedOutcome: Outcome,
  branch: PlannedBranch | undefined,
): PlannedWrite {
  const { api, target, taskOutput } = context;
  return {
    action: `report the follow-up in pull request #${feedback.number}`,
    reason: feedback.reason,
    details: [formatComment(context, feedback, plannedOutcome)],
    async execute() {
      const outcome = branch?.push?.isComplete === false ? "interrupted" : plannedOutcome;
      const record: FollowUpRecord = { follow_up: number, outcome, feedback: keys, commit: feedback.head };
      if (branch && outcome === "pushed") {
        const patch = computeEditsKey(fs.readFileSync(taskOutput.patchFile));
        Object.assign(record, { commit: await resolveFinalId(branch.tip), patch, transform });
      }
      const url = await upsertComment(api, target.repository, feedback.number, {
        key: computeRecordKey(taskOutput),
        markerFields: formatRecordFields(record),
        text: formatComment(context, feedback, outcome),
      });
      return { note: createNotice(`Reported the follow-up: ${url}`) };
    },
  };
}

/** The key has the number of follow-ups, so the limit is reported once each time that it is reached. */
async function planLimitComment(context: PlanContext, pull: ListedPull, feedback: PullFeedback): Promise<PlanPart> {
  const { api, target, links } = context;
  const { reason, detail } = feedback;
  const notes = [{ ...createWarning(detail), reason }];
  const { length: recordCount } = await listFollowUpRecords(api, target.repository, pull);
  const key = hashKey("follow-up-limit", recordCount);
  if (await findRunnerComment(api, target.repository, pull.number, key)) return { notes };
  const text = joinParagraphs(
    recordCount >= MAX_TOTAL_FOLLOW_UPS
      ? `**This pull request has had ${recordCount} follow-ups, so the runner has stopped working on it.**`
      : `**${MAX_FOLLOW_UPS} follow-ups in a row did not help, so the runner has stopped working on this pull request.** ` +
          "A new review that requests changes restarts it.",
    "You can also push a commit, close the pull request, or run the task with `--retry`.",
    renderFooter([], links),
  );
  const write: PlannedWrite = {
    action: `report in pull request #${pull.number} that follow-ups have stopped`,
    reason,
    details: [text],
    async execute() {
      const url = await upsertComment(api, target.repository, pull.number, { key, text });
      return { note: createNotice(`Reported that follow-ups have stopped: ${url}`) };
    },
  };
  return { writes: [write], notes };
}
