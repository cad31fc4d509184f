import path from "node:path";
import { getErrorMessage } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import type { EventByType } from "../transcript/events.ts";
import { type HistoryItem, isToolCall } from "../transcript/items.ts";
import { readTranscript } from "../transcript/read.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { ContextOverflowError, type Model, type ModelProvider, type ModelReply, type ModelSettings } from "./model.ts";

type RecordedEvent = EventByType<"model.response" | "audit.response" | "context.replaced"> & { endsTurn?: true };

/** Replays the replies in `<directory>/<task id>/transcript.jsonl`, regardless of tool outputs, at no cost. */
export function createReplayProvider(directory: string): ModelProvider {
  /** The remaining events for each task's agent, and for its audits. All models of a task share one recording. */
  const recordings = new Map<string, RecordedEvent[]>();

  function openModel({ taskId, model, isAudit = false }: Pick<ModelSettings, "taskId" | "model" | "isAudit">): Model {
    const taskDirectory = path.join(directory, taskId);
    const key = `${taskId} ${isAudit}`;

    function getRemainingEvents(history: readonly HistoryItem[]): RecordedEvent[] {
      return getOrCreate(recordings, key, () => skipReplayedEvents(loadRecording(taskDirectory, isAudit), history));
    }

    return {
      name: model,
      compactAt: Infinity,
      async respond(history, signal) {
        signal.throwIfAborted();
        const recording = getRemainingEvents(history);
        if (recording[0]?.type === "context.replaced")
          throw new ContextOverflowError("The recorded run compacted here.");
        const next = recording.shift();
        if (next) return toReply(next);
        const detail = `The recording in ${taskDirectory} has no more replies, so this run has diverged from the recorded one.`;
        throw new TaskTermination("replay_exhausted", `${detail} Run the task without --replay.`);
      },
      async compact(history) {
        const recording = getRemainingEvents(history);
        const next = recording[0]?.type === "context.replaced" && recording.shift();
        return next ? toReply(next) : undefined;
      },
    };
  }

  const isAuditMissing = (taskId: string) => loadRecording(path.join(directory, taskId), true).length === 0;
  return { replayed: true, secrets: [], open: openModel, isAuditMissing, close() {} };
}

function loadRecording(directory: string, isAudit: boolean): RecordedEvent[] {
  const recording: RecordedEvent[] = [];
  try {
    readTranscript(directory, (event) => {
      const isCompaction = event.type === "context.replaced" && event.cause !== "model_change";
      if (isAudit && event.type === "audit.response") recording.push(event);
      if (!isAudit && (event.type === "model.response" || isCompaction)) recording.push(event);
      const lastEvent = recording.at(-1);
      if (event.type === "turn.completed" && lastEvent) lastEvent.endsTurn = true;
    });
  } catch (error) {
    const hint = "Set --replay to the output directory of a previous run of this task.";
    throw new TaskTermination(
      "replay_exhausted",
      `There is no recording to replay (${getErrorMessage(error)}). ${hint}`,
    );
  }
  return recording;
}

/** A resumed thread already contains the first tool calls, which must not run twice. */
function skipReplayedEvents(recording: RecordedEvent[], history: readonly HistoryItem[]): RecordedEvent[] {
  const callIds = new Set(history.filter(isToolCall).map((call) => call.call_id));
  const isReplayed = (item: HistoryItem) => isToolCall(item) && callIds.has(item.call_id);
  return recording.slice(recording.findLastIndex((event) => event.items.some(isReplayed)) + 1);
}

const toReply = (event: RecordedEvent): ModelReply => ({
  items: event.items,
  usage: event.usage ?? null,
  cost: 0,
  contextTokens: null,
  requestId: null,
  ...(event.endsTurn && { endsTurn: true }),
  ...(event.type === "model.response" && event.end_turn === false && { endsTurn: false }),
});
