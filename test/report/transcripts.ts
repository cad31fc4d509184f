// Event builders for transcripts that would be slow to produce with a real run.
import fs from "node:fs";
import path from "node:path";

const USAGE = {
  input_tokens: 1000,
  cached_input_tokens: 500,
  cache_write_input_tokens: 0,
  output_tokens: 20,
  reasoning_output_tokens: 0,
};

export const createStartEvent = (id: string, fields = {}) => ({
  type: "thread.started",
  thread_id: `thread-${id}`,
  version: 1,
  task: { id },
  replayed: false,
  ...fields,
});

export const createResponseEvent = (fields = {}) => ({
  type: "model.response",
  model: "a-model",
  items: [],
  usage: USAGE,
  cost: 0.25,
  duration_ms: 5,
  request_id: null,
  ...fields,
});

export const createMessageEvent = (text: string) => ({
  type: "item.completed",
  item: { id: "said", type: "agent_message", text },
});

/** Returns the events of one step that runs `command`. */
export function createCommandStep(command: string, output = "", exit_code = 0) {
  const item = { id: command, type: "command_execution", command, aggregated_output: "", exit_code: null };
  const status = exit_code ? "failed" : "completed";
  return [
    createResponseEvent(),
    { type: "item.started", item: { ...item, status: "in_progress" } },
    { type: "item.completed", item: { ...item, aggregated_output: output, exit_code, status } },
    { type: "context.appended", items: [{ type: "function_call_output", call_id: "call", output }] },
  ];
}

export const createCheck = (command: string, status = "passed", output = "") => ({
  command,
  status,
  exit_code: status === "passed" ? 0 : 1,
  output,
  duration_ms: 5,
});

export const createChecksEvent = (round: number, ...checks: object[]) => ({
  type: "checks.completed",
  round,
  checks,
  problems: [],
});

/** Returns a `changes.recorded` event that adds the files in `texts`, which maps paths to contents. */
export function createChangesEvent(texts: Record<string, string>) {
  const files = Object.entries(texts).map(([path, text]) => ({ path, lines: text.trimEnd().split("\n") }));
  const fileDiffs = files.map(
    ({ path, lines }) => `diff --git a/${path} b/${path}\n@@ -0,0 +1,${lines.length} @@\n+${lines.join("\n+")}\n`,
  );
  return {
    type: "changes.recorded",
    files: files.map(({ path, lines }) => ({
      path,
      kind: "add",
      old_path: null,
      additions: lines.length,
      deletions: 0,
    })),
    patch: fileDiffs.join(""),
    truncated: false,
  };
}

export const createCompletionEvent = (fields = {}) => ({
  type: "task.completed",
  status: "passed",
  reason: "completed",
  detail: "Finished.",
  exit_code: 0,
  verified: false,
  message: "Done.",
  output: null,
  duration_ms: 1500,
  ...fields,
});

export const FAILED_FIELDS = { status: "failed", reason: "checks_failed", detail: "A check failed.", exit_code: 1 };

export const addTimestamps = (events: object[]): any[] =>
  events.map((event, index) => ({ ...event, ts: new Date(Date.UTC(2027, 0, 1, 0, 0, index)).toISOString() }));

export const toJsonLines = (events: object[]) =>
  addTimestamps(events)
    .map((event) => `${JSON.stringify(event)}\n`)
    .join("");

/** Writes a task's directory. `events` follow the `thread.started` event. */
export function saveTask(outputDirectory: string, id: string, events: object[], startFields = {}) {
  fs.mkdirSync(path.join(outputDirectory, id), { recursive: true });
  fs.writeFileSync(
    path.join(outputDirectory, id, "transcript.jsonl"),
    toJsonLines([createStartEvent(id, startFields), ...events]),
  );
  fs.writeFileSync(path.join(outputDirectory, id, "changes.patch"), `the patch of ${id}\n`);
}
