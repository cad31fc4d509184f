// Builds the prompts that start an attempt's turns.

import type { PromptMetadata } from "../agent/history.ts";
import type { ItemLog } from "../agent/item-log.ts";
import { CONTINUE_PROMPT, formatSchemaInstruction, RESUMED } from "../agent/prompt/messages.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { joinParagraphs } from "../lib/text.ts";
import { wrapUntrusted } from "../lib/untrusted.ts";
import { type PreparedReview, prepareReview } from "../review/review.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import type { TaskContext } from "../task/context.ts";
import { type FailureRecord, isNoChangeRecord } from "../task/failures.ts";
import type { FiledFinding } from "../task/filed-findings.ts";
import type { TaskMemory } from "../task/memory.ts";
import type { JsonSchema, Task, Turn } from "../task/task.ts";
import { formatFiledFindings } from "../tools/findings.ts";
import { formatMemory } from "../tools/memory.ts";
import type { EmitEvent, EventByType } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { WorkspaceChanges } from "../workspace/diff/changes.ts";
import type { PreviousRuns } from "./job.ts";
import { createOutcome, endTask, type StageResult } from "./outcome.ts";
import type { ResumeState } from "./resume-state.ts";

export interface TurnPrompt {
  cause: EventByType<"turn.started">["cause"];
  text: string;
  images?: string[];
  metadata?: PromptMetadata;
  /** The task's turn whose sandbox mode and working directory apply from this prompt on. */
  turn?: Turn;
  /** Receives the turn's `writes.proposed` events instead of the transcript. */
  onProposal?: EmitEvent;
  /** Called before each step. It throws to end the turn. */
  onStep?: (() => void) | undefined;
}

/** What the agent is told in addition to the task's prompts. */
export interface AgentInput {
  github: TaskContext | undefined;
  lastFailure: FailureRecord | undefined;
  memory: TaskMemory | undefined;
  filedFindings: FiledFinding[];
  /** Describes the checks that failed for `run_if`, on the starting tree or with the transform's patch. */
  checkFeedback: string | undefined;
  /** Whether `run_if` was evaluated on the baseline, so that the agent needs no separate note about that. */
  hasReportedBaseline: boolean;
  review: PreparedReview | undefined;
  outputSchema: JsonSchema | null;
}

interface PromptOptions {
  saved: ResumeState | undefined;
  followUp: string | undefined;
  transformPatch: WorkspaceChanges | undefined;
  previousAttemptsNote: string | undefined;
}

/** Reads the change that a review task reviews, and ends the task if there is none. */
export async function loadReview(
  task: Task,
  sandbox: Sandbox,
  github: TaskContext | undefined,
): Promise<StageResult<{ review?: PreparedReview }>> {
  if (!task.review) return { kind: "continue" };
  const review = await prepareReview(task.review, sandbox, github);
  if (!review) return endTask(createOutcome(new TaskTermination("nothing_to_review", "There is no change to review.")));
  return { kind: "continue", review };
}

/** An error is only a warning, since the publisher opens no duplicate whatever the agent reports. */
export async function readFiledFindings({ loadFiledFindings }: PreviousRuns, items: ItemLog): Promise<FiledFinding[]> {
  try {
    return (await loadFiledFindings?.()) ?? [];
  } catch (error) {
    const message = `Could not read which findings have an issue (requires \`issues: read\`): ${getErrorMessage(error)}`;
    items.recordItem({ type: "error", message });
    return [];
  }
}

/** Returns the turn in which `saved` stopped, or else the task's first turn. */
export function getCurrentTurn(task: Task, saved: ResumeState | undefined): Turn {
  const turn = task.turns.slice(0, Math.max(1, saved?.startedTurnCount ?? 0)).at(-1);
  if (!turn) throw new Error(`Task ${task.id} has no turns.`);
  return turn;
}

const formatTransformNote = (commands: string[], { parts }: WorkspaceChanges) =>
  `The runner has already run these commands:\n${commands.join("\n")}\n` +
  `They changed ${formatQuotedList(parts.map(({ file }) => file.path))}. That is a part of your patch: keep it, and build on it.`;

const formatLastFailureNote = (note: string) =>
  `The last run of this task did not pass, and its changes are gone. Learn from how it ended:\n${wrapUntrusted("last_run", note)}`;

/** Returns the prompts that the model has not received yet. */
export function listPendingPrompts(task: Task, input: AgentInput, options: PromptOptions): TurnPrompt[] {
  const { github, lastFailure, checkFeedback, review, outputSchema } = input;
  const { saved, followUp, transformPatch, previousAttemptsNote } = options;
  const { turns } = task;
  const startedTurnCount = saved?.startedTurnCount ?? 0;
  const githubText = github?.summary;
  const githubImages = github?.images ?? [];
  const previousFailure = isNoChangeRecord(lastFailure) ? undefined : lastFailure;
  const prompts = turns.map((turn, index): TurnPrompt => {
    const [isFirst, isLast] = [index === 0, index === turns.length - 1];
    const parts = [turn.prompt];
    if (isFirst && githubText) parts.push(githubText);
    if (isFirst) parts.push(formatMemory(input.memory?.notes ?? []), formatFiledFindings(task, input.filedFindings));
    if (isFirst && transformPatch) parts.push(formatTransformNote(task.transform, transformPatch));
    if (isFirst && checkFeedback) parts.push(`The checks fail now.\n${checkFeedback}`);
    if (isFirst && previousFailure) parts.push(formatLastFailureNote(previousFailure.note));
    if (isFirst && previousAttemptsNote) parts.push(previousAttemptsNote);
    if (isFirst && review) parts.push(review.prompt);
    const metadata: PromptMetadata = {
      follow_up: isLast && startedTurnCount === 0 ? followUp : undefined,
      reviewed_diff: isFirst ? review?.diff : undefined,
    };
    if (metadata.follow_up) parts.push(metadata.follow_up);
    if (isLast && outputSchema) parts.push(formatSchemaInstruction(outputSchema));
    return {
      cause: "prompt",
      text: joinParagraphs(...parts),
      images: isFirst ? [...turn.images, ...githubImages] : turn.images,
      turn,
      metadata,
    };
  });
  if (startedTurnCount === 0) return prompts;
  const text = joinParagraphs(RESUMED, followUp ?? CONTINUE_PROMPT, followUp && githubText);
  return [
    {
      cause: "resume",
      text,
      images: followUp ? githubImages : [],
      turn: getCurrentTurn(task, saved),
      metadata: { follow_up: followUp },
    },
    ...prompts.slice(startedTurnCount),
  ];
}
