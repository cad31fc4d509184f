// Reconstructs a thread's state from its transcript.

import fs from "node:fs";
import { TaskPrompts } from "../agent/task-prompts.ts";
import type { PlanItems } from "../tools/plan.ts";
import type { TaskResult } from "../transcript/events.ts";
import { getTaskFiles } from "../transcript/files.ts";
import type { HistoryItem } from "../transcript/items.ts";
import { readTranscript } from "../transcript/read.ts";

/** The state that is reset for each attempt. */
interface AttemptState {
  history: HistoryItem[];
  /** The prompts so far. `startedTurnCount` of them are the task's turns. */
  prompts: TaskPrompts;
  startedTurnCount: number;
  plan: PlanItems;
}

/** A thread's saved state, with the `AttemptState` of its current attempt. */
export interface ResumeState extends AttemptState {
  threadId: string | undefined;
  /** The start time of its latest run. */
  lastRunAt: string | undefined;
  result: TaskResult;
  startedAttemptCount: number;
  /** The prompts that resumed runs added. */
  followUps: string[];
  itemCount: number;
  patch: Buffer;
}

const createAttemptState = (): AttemptState => ({
  history: [],
  prompts: new TaskPrompts(),
  startedTurnCount: 0,
  plan: [],
});

export function readResumeState(directory: string): ResumeState {
  const thread: Pick<ResumeState, "threadId" | "lastRunAt" | "followUps" | "itemCount"> = {
    threadId: undefined,
    lastRunAt: undefined,
    followUps: [],
    itemCount: 0,
  };
  let state = createAttemptState();
  const attempts = [state];
  /** Set while the last event was the start of a turn, whose first input is its prompt. */
  let turnCause: string | undefined;

  const { result } = readTranscript(directory, (event) => {
    if (event.type === "thread.started") [thread.threadId, thread.lastRunAt] = [event.thread_id, event.ts];
    if (event.type === "attempt.started") attempts.push(createAttemptState());
    if (event.type === "attempt.started" || event.type === "attempt.kept") state = attempts[event.attempt - 1] ?? state;
    if (event.type === "context.replaced") state.history = [...event.items];
    if (event.type === "context.appended" || event.type === "model.response") state.history.push(...event.items);
    if (event.type === "context.appended" && (turnCause === "prompt" || turnCause === "resume")) {
      for (const item of event.items) state.prompts.add(item);
      if (turnCause === "prompt") state.startedTurnCount++;
      if (event.follow_up) thread.followUps.push(event.follow_up);
    }
    if (event.type === "turn.completed") state.prompts.markAnswered();
    turnCause = event.type === "turn.started" ? event.cause : undefined;
    if ("item" in event) {
      thread.itemCount = Math.max(thread.itemCount, Number(event.item.id.replace("item_", "")) + 1);
      if (event.item.type === "todo_list") state.plan = event.item.items;
    }
  });
  const patchFile = getTaskFiles(directory).patch;
  const patch = fs.existsSync(patchFile) ? fs.readFileSync(patchFile) : Buffer.alloc(0);
  return { ...thread, ...state, startedAttemptCount: attempts.length, result, patch };
}
