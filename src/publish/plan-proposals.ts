// Plans the agent's proposals for the event's issue or pull request, within what the trusted task allows.

import { hashKey, MAX_BODY_LENGTH, upsertBlock } from "../github/comments.ts";
import { editPull } from "../github/pulls.ts";
import { rerunFailedJobs } from "../github/repository.ts";
import { listThreads, upsertReply } from "../github/threads.ts";
import { formatCount } from "../lib/text.ts";
import { truncateMiddleForDisplay } from "../lib/truncate.ts";
import { formatAnswer } from "../report/markdown/comment.ts";
import { renderWithinLimit, restoreMentions, sanitizeMarkdown } from "../report/markdown/escape.ts";
import type { Proposals } from "../transcript/events.ts";
import { isFollowUp } from "./follow-up-records.ts";
import {
  createLogNotice,
  createNotice,
  createWarning,
  isChangePostponed,
  type PublishNote,
  skipWrite,
} from "./notes.ts";
import type { PlanContext, PlannedWrite, PlanPart, TaskPlan } from "./plan-types.ts";

const MAX_REPLIES = 50;
const MAX_REPLY_BYTES = 10_000;

/** Formats the proposed `text`, or else the agent's final answer, in at most `maxBytes` bytes. */
export const renderProposal = (
  text: string | undefined,
  { taskOutput, mentions }: Pick<PlanContext, "taskOutput" | "mentions">,
  maxBytes: number,
): string =>
  renderWithinLimit(maxBytes, (maxLength) =>
    restoreMentions(
      sanitizeMarkdown(truncateMiddleForDisplay(text ?? formatAnswer(taskOutput.result), maxLength)),
      mentions,
    ),
  );

export function planDescription(context: PlanContext): PlanPart {
  const { api, taskOutput, target, pullNumber: number } = context;
  const { task, result } = taskOutput;
  const renderBlock = (maxBytes: number) => renderProposal(result.proposals?.description, context, maxBytes);
  if (!task.publish.description || !number || !renderBlock(MAX_BODY_LENGTH)) return {};
  const key = hashKey("description", task.id);
  const write: PlannedWrite = {
    action: `describe #${number}`,
    reason: "proposed",
    details: [renderBlock(MAX_BODY_LENGTH)],
    async execute() {
      await editPull(api, target.repository, number, (currentBody) => {
        const remainingBytes = Math.max(0, MAX_BODY_LENGTH - upsertBlock(currentBody, key, "").length);
        return { body: upsertBlock(currentBody, key, renderBlock(remainingBytes)) };
      });
      return { note: createLogNotice(`Wrote the block in the description of #${number}.`) };
    },
  };
  return { writes: [write] };
}

type Reply = NonNullable<Proposals["replies"]>[number];

export interface RepliesFacts {
  proposed: Reply[];
  /** The task's `publish.comment`. */
  mayComment: boolean;
  pullNumber: number | undefined;
  /** Whether the task has changes that are not pushed to that pull request. */
  hasUnpushedChanges: boolean;
  /** The ids of its review threads. Undefined in an offline dry run. */
  threadIds: number[] | undefined;
}

export type RepliesDecision =
  | { action: "skip"; reason: "no_subject" | "not_allowed" | "changes_unpublished" }
  | { action: "reply"; reason: "proposed"; pullNumber: number; replies: Reply[] };

export function decideReplies(facts: RepliesFacts): RepliesDecision {
  const { proposed, pullNumber, threadIds } = facts;
  if (!pullNumber) return { action: "skip", reason: "no_subject" };
  if (!facts.mayComment) return { action: "skip", reason: "not_allowed" };
  if (facts.hasUnpushedChanges) return { action: "skip", reason: "changes_unpublished" };
  const replies = proposed.filter(({ thread }) => threadIds?.includes(thread) ?? true).slice(0, MAX_REPLIES);
  return { action: "reply", reason: "proposed", pullNumber, replies };
}

/** Replies in the target's pull request. `planFollowUp` replies in the task's own. */
export async function planReplies(context: PlanContext, { notes }: TaskPlan): Promise<PlanPart> {
  const { task, result, patchBytes } = context.taskOutput;
  if (isFollowUp(result)) return {};
  const isPushable = task.publish.push && !context.target.pull?.fork && !isChangePostponed(notes);
  return planThreadReplies(context, patchBytes > 0 && !isPushable);
}

export async function planThreadReplies(context: PlanContext, hasUnpushedChanges: boolean): Promise<PlanPart> {
  const { api, taskOutput, target, isOffline } = context;
  const proposed = taskOutput.result.proposals?.replies?.filter(({ body }) => body.trim()) ?? [];
  if (proposed.length === 0) return {};
  const { pullNumber: number } = context;
  const threads = number && !isOffline ? await listThreads(api, target.repository, number) : undefined;
  const [mayComment, threadIds] = [taskOutput.task.publish.comment, threads?.map(({ id }) => id)];
  const decision = decideReplies({ proposed, mayComment, pullNumber: number, hasUnpushedChanges, threadIds });
  const { reason } = decision;
  if (decision.action === "skip") {
    const cause = reason === "changes_unpublished" ? ", as the changes are not on this pull request" : "";
    return { notes: [{ ...createWarning(`The replies in review threads were not posted${cause}.`), reason }] };
  }

  const { pullNumber } = decision;
  const replies = decision.replies.map(({ thread, body }) => {
    const text = renderProposal(body, context, MAX_REPLY_BYTES);
    return { thread, text, key: hashKey("reply", thread, text) };
  });
  const droppedCount = proposed.length - replies.length;
  const rule = `A task may reply in ${MAX_REPLIES} threads, and only on #${pullNumber}.`;
  const warning = createWarning(`${droppedCount} of the replies were not posted. ${rule}`);
  const notes: PublishNote[] = droppedCount > 0 ? [{ ...warning, reason: "not_allowed" }] : [];
  if (replies.length === 0) return { notes };
  const write: PlannedWrite = {
    action: `reply in review threads on #${pullNumber}`,
    reason,
    requiresPublishedChanges: true,
    details: replies.map(({ thread, text }) => `Thread ${thread}:\n${text}`),
    async execute() {
      for (const reply of replies) await upsertReply(api, target.repository, pullNumber, reply);
      return { note: createLogNotice(`Replied in ${formatCount(replies.length, "review thread")}.`) };
    },
  };
  return { writes: [write], notes };
}

type RerunDecision = { action: "skip"; reason: "already_rerun" } | { action: "rerun"; reason: "proposed" };

/** Only a first attempt is rerun, so that a persistent failure cannot cause a loop. */
const decideRerun = ({ attempt }: { attempt: number }): RerunDecision =>
  attempt > 1 ? { action: "skip", reason: "already_rerun" } : { action: "rerun", reason: "proposed" };

export function planRerun({ api, taskOutput: { task, result }, target: { repository, run } }: PlanContext): PlanPart {
  if (!task.publish.rerun || !result.proposals?.rerun || !run) return {};
  const { action, reason } = decideRerun(run);
  if (action === "skip") return skipWrite("The failed jobs have already been rerun.", reason);
  const write: PlannedWrite = {
    action: `rerun the failed jobs of run ${run.id}`,
    reason,
    details: [],
    async execute() {
      await rerunFailedJobs(api, repository, run.id);
      return { note: createNotice("Rerunning the failed jobs.") };
    },
  };
  return { writes: [write] };
}
