// Aggregates a task's events into the data for its page.

import { isGeneratedFile } from "../../git/generated-files.ts";
import { asJsonObject, asString } from "../../lib/json.ts";
import type { CheckResult, Event, EventByType, RecordedDiff, TaskResult } from "../../transcript/events.ts";
import { isPatchWithheld } from "../../transcript/termination.ts";
import {
  type TranscriptEntry,
  toEventEntries,
  toFinalCheckEntry,
  toPromptEntry,
  toRejectedCheckEntries,
} from "../entries.ts";
import { splitPatchByFile } from "./patch.ts";
import { buildReviewData } from "./review.ts";
import { readSavedPatch } from "./saved-patch.ts";
import { createTimeline } from "./timeline.ts";
import type { BilledRequest, DiscardedAttempt, FileChange, TaskData } from "./types.ts";

const COMMAND_FAILURE_REASONS = ["setup_failed", "transform_failed", "for_each_failed"];
const MUTATING_ITEM_TYPES = ["command_execution", "file_change", "mcp_tool_call"];

export function createTaskCollector() {
  const timeline = createTimeline();
  const billedRequests: BilledRequest[] = [];
  const errorsByAttempt = new Map<number, string[]>();
  const endedAttempts = new Map<number, DiscardedAttempt>();
  let attemptChecks: CheckResult[] = [];
  let attempt = 1;
  let model = "";
  let reviewedDiff = "";
  let task: EventByType<"thread.started">["task"] | undefined;
  let changes: EventByType<"changes.recorded"> | undefined;
  let commandEntries: TranscriptEntry[] = [];
  let checksRanOn: TaskData["checksRanOn"] = "patch";

  function addEvent(event: Event) {
    timeline.addEvent(event);
    switch (event.type) {
      case "thread.started":
        task ??= event.task;
        break;
      case "context.appended":
        reviewedDiff = event.reviewed_diff ?? reviewedDiff;
        break;
      case "setup.completed":
      case "transform.completed":
      case "list.completed":
        commandEntries = toEventEntries(event);
        break;
      case "model.response":
      case "audit.response":
        if (event.type === "model.response") model = event.model;
        billedRequests.push(toBilledRequest(event.model, event.usage, event.cost));
        break;
      case "error":
      case "cache.refreshed":
      case "context.replaced":
        if (event.usage !== undefined) billedRequests.push(toBilledRequest(model, event.usage, event.cost ?? null));
        break;
      case "item.started":
      case "item.completed":
        if (checksRanOn === "patch" && MUTATING_ITEM_TYPES.includes(event.item.type)) checksRanOn = "earlier_work";
        break;
      case "checks.completed":
        checksRanOn = event.round === 0 ? "start" : "patch";
        attemptChecks = event.round === 0 ? [] : event.checks;
        errorsByAttempt.set(attempt, event.problems);
        break;
      case "patch.restored":
        checksRanOn = "patch";
        errorsByAttempt.delete(attempt);
        break;
      case "attempt.ended":
        endedAttempts.set(event.attempt, {
          attempt: event.attempt,
          checks: toRejectedCheckEntries(attemptChecks),
          files: event.diff && toFileChanges(event.diff),
        });
        break;
      case "attempt.started":
      case "attempt.kept":
        attemptChecks = [];
        attempt = event.attempt;
        checksRanOn = "patch";
        break;
      case "changes.recorded":
        changes = event;
    }
  }

  function buildTaskData(fullResult: TaskResult, patchFile: string) {
    const { checks, changes: _changes, output, ...result } = fullResult;
    const stages = timeline.listStages();
    const review = buildReviewData(fullResult, reviewedDiff);
    const { patch, download } = readSavedPatch(patchFile, changes);
    const turns = Array.isArray(task?.turns) ? task.turns : [];
    const data: TaskData = {
      result,
      repository: asString(task?.repo),
      prompts: turns.flatMap((turn) => asString(asJsonObject(turn).prompt) || []).map(toPromptEntry),
      failedCommands: COMMAND_FAILURE_REASONS.includes(result.reason)
        ? commandEntries.filter(({ tone }) => tone === "bad")
        : [],
      checks: checks.map((check) => toFinalCheckEntry(check, result)),
      checksRanOn,
      checkErrors: errorsByAttempt.get(attempt) ?? [],
      outputJson: review || output == null ? undefined : JSON.stringify(output, null, 2),
      review,
      files: changes && toFileChanges(changes),
      discardedAttempts: [...endedAttempts.values()].filter((ended) => ended.attempt !== attempt),
      isWithheld: isPatchWithheld(result),
      download,
      stages,
    };
    // `codex exec` output and unreadable transcripts have no per-request records.
    return {
      data,
      patch,
      billedRequests: result.steps === null ? [toBilledRequest(model, result.usage, null)] : billedRequests,
    };
  }

  return { addEvent, buildTaskData };
}

function toBilledRequest(model: string, usage: TaskResult["usage"], cost: number | null): BilledRequest {
  if (!usage) return { model, tokens: null, cost };
  const {
    input_tokens,
    cache_write_input_tokens: cacheWriteTokens,
    cached_input_tokens: cacheReadTokens,
    output_tokens,
  } = usage;
  return {
    model,
    tokens: [
      Math.max(0, input_tokens - cacheWriteTokens - cacheReadTokens),
      cacheWriteTokens,
      cacheReadTokens,
      output_tokens,
    ],
    cost,
  };
}

function toFileChanges({ files, patch, truncated }: RecordedDiff): FileChange[] {
  const diffsByPath = splitPatchByFile(patch);
  const lastPath = [...diffsByPath.keys()].at(-1);
  return files.map((file) => ({
    ...file,
    diff: diffsByPath.get(file.path) ?? "",
    isGenerated: isGeneratedFile(file.path),
    isTruncated: !diffsByPath.has(file.path) || (truncated && file.path === lastPath),
  }));
}
