// Converts transcript events to display entries, shared by the terminal and the HTML report.

import { formatCount, getFirstLine } from "../lib/text.ts";
import { truncateWithEllipsis } from "../lib/truncate.ts";
import type { CheckResult, Event, EventByType, PullRequestRecord, ThreadItem } from "../transcript/events.ts";
import { getContentText, isMessage } from "../transcript/items.ts";
import { formatArtifactLines } from "./artifacts.ts";
import { formatExclusionLines, formatIdentifier, getCheckLabel, STATUS_TONES, type Tone } from "./format.ts";

export interface TranscriptEntry {
  kind:
    | "prompt"
    | "context"
    | "reasoning"
    | "message"
    | "plan"
    | "command"
    | "edit"
    | "tool"
    | "check"
    | "policy"
    | "notice";
  tone: Tone;
  title: string;
  body: string;
  /** Short status label, such as "exit 1". */
  outcome?: string;
  durationMs?: number;
  /** Set if `title` or `body` was truncated to fit the HTML report. */
  isTruncated?: true;
}

const createEntry = (
  kind: TranscriptEntry["kind"],
  title: string,
  body = "",
  tone: Tone = "plain",
  outcome?: string,
): TranscriptEntry => ({
  kind,
  tone,
  title,
  body,
  outcome,
});

const ITEM_TONES = { in_progress: "warn", completed: "plain", failed: "bad", declined: "warn" } as const;
const ITEM_OUTCOMES = { in_progress: "unfinished", completed: undefined, failed: "failed", declined: "refused" };
const REPLACEMENT_TITLES = {
  compaction: "Compacted the history",
  summary: "Replaced the history with a summary",
  model_change: "Handed over to the next model",
};

function toCheckEntry(check: CheckResult): TranscriptEntry {
  const outcome =
    check.status === "failed" && check.exit_code ? `exit ${check.exit_code}` : formatIdentifier(check.status);
  const tone = check.status === "passed" ? "good" : "bad";
  return { ...createEntry("check", check.command, check.output, tone, outcome), durationMs: check.duration_ms };
}

/** Like `toCheckEntry`, for a check whose pass the proof in `result` may discount. */
export function toFinalCheckEntry(check: CheckResult, result: Parameters<typeof getCheckLabel>[1]): TranscriptEntry {
  const { text: outcome, tone } = getCheckLabel(check, result);
  return { ...toCheckEntry(check), ...(check.status === "passed" && { outcome, tone }) };
}

/** For a round whose patch was rejected. If every check passed, as a weakened one does, none gets the tone `good`. */
export function toRejectedCheckEntries(checks: CheckResult[]): TranscriptEntry[] {
  const entries = checks.map(toCheckEntry);
  if (entries.some(({ tone }) => tone !== "good")) return entries;
  return entries.map((entry) => ({ ...entry, tone: "warn", outcome: "passed, but patch rejected" }));
}

export const toPromptEntry = (text: string): TranscriptEntry => createEntry("prompt", "", text);

const toCommandEntry = (command: CheckResult): TranscriptEntry => ({ ...toCheckEntry(command), kind: "command" });

const TREE_LABELS: Record<EventByType<"checks.compared">["on"], string> = {
  start: "on the starting tree",
  original_tests: "with the patch's code and the original tests",
  production_files: "with only the patch's production changes",
  transform: "with only the transform's changes",
  harmless_changes: "with the patch's code, and those of its changes to the tests that hide nothing",
  new_tests: "with the patch's tests and none of its code",
  new_settings: "with only the patch's manifests and settings",
  broken_source: "with the patch's files broken on purpose",
  reverted_hunks: "with a part of the patch reverted",
  mutant: "with one added line mutated",
  start_again: "on the starting tree again, for the services' state",
  patch_again: "with the patch again, as a control",
};

/** A comparison run is not the patch's result, so its tone is neutral. */
function toComparisonEntry(check: CheckResult, treeLabel: string): TranscriptEntry {
  const body = check.status === "passed" ? "" : check.output;
  return { ...toCheckEntry(check), title: `${check.command} (${treeLabel})`, body, tone: "plain" };
}

function getCommandOutcome({ status, exit_code, timed_out }: Extract<ThreadItem, { type: "command_execution" }>) {
  if (timed_out) return "timed out";
  if (exit_code) return `exit ${exit_code}`;
  return status === "failed" && exit_code === null ? "killed" : ITEM_OUTCOMES[status];
}

/** Paths are made relative to `root`, the workspace root. */
export function toItemEntry(item: ThreadItem, root?: string): TranscriptEntry {
  switch (item.type) {
    case "agent_message":
      return createEntry("message", "", item.text);
    case "reasoning":
      return createEntry("reasoning", "", item.text);
    case "command_execution": {
      const kind = item.status === "declined" ? "policy" : "command";
      return createEntry(kind, item.command, item.aggregated_output, ITEM_TONES[item.status], getCommandOutcome(item));
    }
    case "file_change": {
      const toRelativePath = (path: string) =>
        root && path.startsWith(`${root}/`) ? path.slice(root.length + 1) : path;
      const title =
        item.changes.map(({ kind, path }) => `${kind} ${toRelativePath(path)}`).join(", ") || "apply a patch";
      const body = [item.error, item.patch].filter(Boolean).join("\n\n");
      return createEntry("edit", title, body, ITEM_TONES[item.status], ITEM_OUTCOMES[item.status]);
    }
    case "mcp_tool_call": {
      const input = JSON.stringify(item.arguments) ?? "{}";
      const title = `${item.server}.${item.tool}${input === "{}" ? "" : ` ${input}`}`;
      const body = item.error?.message ?? getContentText(item.result?.content, "\n");
      return createEntry("tool", title, body, ITEM_TONES[item.status], ITEM_OUTCOMES[item.status]);
    }
    case "todo_list": {
      const lines = item.items.map(({ text, completed }) => `[${completed ? "x" : " "}] ${text.replace(/\s+/g, " ")}`);
      const completedCount = item.items.filter(({ completed }) => completed).length;
      return createEntry("plan", `Plan: ${completedCount} of ${lines.length} done`, lines.join("\n"));
    }
    case "web_search":
      return createEntry("tool", `web search: ${item.query}`);
    case "error":
      return createEntry("notice", item.message, "", "warn");
  }
}

const CONTEXT_TITLES = new Map([
  ["permissions", "permissions instructions"],
  ["environment", "environment context"],
]);

/** Entries for messages sent to the model. A message is context if it has a `runner_kind` or is one of several. */
function toInputEntries({ items }: EventByType<"context.appended">): TranscriptEntry[] {
  return items
    .filter((item) => item.type === "message")
    .map((item) => {
      const text = getContentText(item.content, "\n");
      const title = item.runner_kind && CONTEXT_TITLES.get(item.runner_kind);
      if (title) return createEntry("context", title, text);
      if (items.length > 1) return createEntry("context", truncateWithEllipsis(getFirstLine(text), 200), text);
      return item.role === "user" ? toPromptEntry(text) : createEntry("notice", text, "", "warn");
    });
}

/** Each objection is an entry, so that it is visible without expanding the reply. */
function toAuditEntries({ model, items, objections }: EventByType<"audit.response">): TranscriptEntry[] {
  const title = `Audit by ${model}`;
  const reply = getContentText(items.findLast(isMessage)?.content);
  if (objections === undefined) return [createEntry("notice", title, reply)];
  if (objections === null) return [createEntry("notice", title, reply, "warn", "unreadable answer")];
  if (objections.length === 0) return [createEntry("notice", title, "", "good", "no objection")];
  return [
    createEntry("notice", title, "", "bad", formatCount(objections.length, "objection")),
    ...objections.map(({ path, problem }) => createEntry("notice", `${path && `\`${path}\`: `}${problem}`, "", "bad")),
  ];
}

/** Entries for events other than the agent's thread items. */
export function toEventEntries(event: Event): TranscriptEntry[] {
  switch (event.type) {
    case "workspace.ready":
      return event.hidden.length
        ? [createEntry("policy", `Hid ${formatCount(event.hidden.length, "private path")}`, event.hidden.join("\n"))]
        : [];
    case "context.appended":
      return toInputEntries(event);
    case "setup.completed":
    case "transform.completed":
      return event.commands.map(toCommandEntry);
    case "list.completed":
      return [toCommandEntry(event.command)];
    case "base.merged":
      return [
        createEntry(
          "notice",
          `Merged the base, with ${formatCount(event.conflicts.length, "conflict")}`,
          event.conflicts.join("\n"),
        ),
      ];
    case "pull_request.recorded":
      return [
        createEntry("notice", `Pull request ${formatPullRequestLabel(event.pull_request)}`, event.pull_request.url),
      ];
    case "needs.applied":
      return [createEntry("notice", `Starts from the patches of ${event.needs.map(({ id }) => id).join(", ")}`)];
    case "earlier_patch.rejected":
      return [createEntry("notice", "The earlier pull request's patch is not used", event.detail)];
    case "pull_feedback.read":
      return [createEntry("notice", "Feedback on the pull request", event.feedback.detail)];
    case "failures.counted":
      return event.count
        ? [createEntry("notice", `Failed ${formatCount(event.count, "time")} before on this tree`)]
        : [];
    case "checks.completed":
      if (event.round === 0) return event.checks.map((check) => toComparisonEntry(check, TREE_LABELS.start));
      return [
        ...event.checks.map(toCheckEntry),
        ...event.problems.map((message) => createEntry("notice", message, "", "bad")),
      ];
    case "checks.compared":
      return event.checks.map((check) => toComparisonEntry(check, TREE_LABELS[event.on]));
    case "check.flaky":
      return [{ ...toComparisonEntry(event.check, "flaky, as it also passed on this tree"), tone: "warn" }];
    case "audit.response":
      return toAuditEntries(event);
    case "patch.restored":
      return [createEntry("notice", "The patch that passed before this turn is kept", event.detail)];
    case "attempt.ended":
      return [
        createEntry("notice", `Attempt ${event.attempt} did not pass`, event.detail, "warn", event.patch ?? undefined),
      ];
    case "attempt.started":
      return [createEntry("notice", `Attempt ${event.attempt} starts from the starting tree`)];
    case "attempt.kept":
      return [createEntry("notice", `Attempt ${event.attempt} came closest, and is kept`)];
    case "approval":
      // A denied command also has a `command_execution` item, so this entry would be a duplicate.
      return event.kind === "command" && !event.granted
        ? []
        : [toDecisionEntry(event.granted, event.subject, event.reason)];
    case "network.decision":
      return [toDecisionEntry(event.allowed, `${event.host}:${event.port}`, event.reason)];
    case "error":
      return [createEntry("notice", event.message, "", "warn", event.code)];
    case "context.replaced":
      return [createEntry("notice", REPLACEMENT_TITLES[event.cause])];
    case "changes.recorded":
      return event.left_out
        ? [createEntry("notice", "Left out of the patch", formatExclusionLines(event.left_out).join("\n"), "warn")]
        : [];
    case "artifacts.saved": {
      const tone = event.refused_artifacts.length > 0 ? "warn" : "plain";
      return [createEntry("notice", "Artifacts", formatArtifactLines(event).join("\n"), tone)];
    }
    case "memory.updated":
      return [createEntry("notice", `${event.text ? "Saved" : "Deleted"} the note ${event.key}`, event.text)];
    case "cache.refreshed":
      return [createEntry("notice", "Refreshed the prompt cache")];
    case "cache.broken":
      return [createEntry("notice", `The cached prefix broke: ${event.cause}`, "", "warn")];
    default:
      return [];
  }
}

export const formatPullRequestLabel = ({ number, state, ci }: PullRequestRecord): string =>
  `#${number} ${state}${ci && ci !== "none" ? `, CI ${ci}` : ""}`;

export function toCompletionEntry({ status, detail, verified }: EventByType<"task.completed">): TranscriptEntry {
  const tone = status === "passed" && !verified ? "plain" : STATUS_TONES[status];
  return createEntry("notice", detail, "", tone, formatIdentifier(status));
}

const toDecisionEntry = (isGranted: boolean, subject: string, reason: string): TranscriptEntry =>
  createEntry("policy", subject, reason, isGranted ? "plain" : "warn", isGranted ? "allowed" : "refused");
