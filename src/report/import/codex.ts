// Reads the output of `codex exec --json`, whose events are a subset of the runner's, with fewer fields.

import { asJsonObject, isJsonObject, type JsonObject } from "../../lib/json.ts";
import type { Event, TaskResult, Usage } from "../../transcript/events.ts";
import { createEmptyResult } from "../../transcript/result.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { addUsage, computeCacheHitRate, NO_USAGE } from "../../transcript/usage.ts";

/** Adds defaults for fields that current or older Codex versions omit. An empty `ts` means an unknown time. */
export function addCodexDefaults(event: JsonObject, id: string): JsonObject {
  const item = asJsonObject(event.item);
  const itemDefaults =
    item.type === "mcp_tool_call" ? { arguments: null, result: null, error: null } : { exit_code: null };
  return {
    ts: "",
    version: 1,
    task: { id },
    replayed: false,
    ...event,
    usage: isJsonObject(event.usage) ? { ...NO_USAGE, ...event.usage } : event.usage,
    item: { ...itemDefaults, ...item },
  };
}

/** Codex records no status, steps or cost, so the result is derived from the thread's last turn. */
export function computeCodexResult(id: string, events: readonly Event[]): TaskResult {
  const interruption = new TaskTermination(
    "interrupted",
    "This `codex exec` run was interrupted before its turn completed.",
  );
  const usageByThread = new Map<string, Usage>();
  let threadId = "";
  let termination = interruption;
  let message: string | null = null;
  for (const event of events) {
    if (event.type === "thread.started") threadId = event.thread_id;
    if (event.type === "thread.started" || event.type === "turn.started") termination = interruption;
    if (event.type === "turn.failed") termination = new TaskTermination("provider_error", event.error.message);
    if (event.type === "item.completed" && event.item.type === "agent_message") message = event.item.text;
    if (event.type === "turn.completed") {
      termination = new TaskTermination(
        "completed",
        "`codex exec` finished its turn. It records no checks, diff, times or cost.",
      );
      usageByThread.set(threadId, event.usage);
    }
  }
  const usage = usageByThread.size > 0 ? [...usageByThread.values()].reduce(addUsage, NO_USAGE) : null;
  return {
    ...createEmptyResult(id),
    ...termination.resultFields,
    message,
    usage,
    cache_hit_rate: computeCacheHitRate(usage),
    steps: null,
    cost: null,
  };
}
