import type { CheckResult, Event, EventByType, ThreadItem } from "../../transcript/events.ts";
import { addCost } from "../../transcript/usage.ts";
import {
  type TranscriptEntry,
  toCompletionEntry,
  toEventEntries,
  toFinalCheckEntry,
  toItemEntry,
  toRejectedCheckEntries,
} from "../entries.ts";

/** A step (one model response and its tool calls), or a runner phase between steps. */
export interface TimelineStage {
  /** The step number, or the phase name. */
  label: number | string;
  /** Set for the audit's response, which counts as a step in the result and toward the limits. */
  isAudit?: true;
  /** Identifies the stage in the page's URL. */
  anchor: string;
  /** Milliseconds since the run started. */
  offsetMs: number | undefined;
  entries: TranscriptEntry[];
  /** `cost` includes preceding compactions and billed failed requests. */
  response?: Pick<EventByType<"model.response">, "model" | "usage" | "cost" | "duration_ms">;
}

const BASELINE_CHECKS_LABEL = "Checks before the agent";

/** Groups events into stages. All events of one item become one entry, at the position of the first. */
export function createTimeline() {
  const stages: TimelineStage[] = [];
  const pendingItems = new Map<string, { entry: TranscriptEntry; ts: string }>();
  let currentStage: TimelineStage = { label: "Start", anchor: "start", offsetMs: undefined, entries: [] };
  let startedAt = "";
  let root: string | undefined;
  let stepCount = 0;
  let costBeforeResponse = 0;
  /** Whether the current stage is a step with no model response yet. */
  let isAwaitingResponse = false;
  /** The round of checks that the task's verdict refers to, if it ends now. */
  let lastRound: { checks: CheckResult[]; stage: TimelineStage } | undefined;

  function createStageName(label: TimelineStage["label"]) {
    const name = `${label}`.toLowerCase().replaceAll(" ", "-");
    return { label, anchor: /\d/.test(name) ? name : `${name}-${stages.length}` };
  }

  function beginStage(label: TimelineStage["label"], { ts }: Event) {
    // The result does not count a request with no response as a step.
    if (isAwaitingResponse && ts) {
      Object.assign(currentStage, createStageName("Unanswered request"));
      stepCount--;
    }
    stages.push(currentStage);
    currentStage = { ...createStageName(label), offsetMs: computeElapsedMs(startedAt, ts), entries: [] };
    isAwaitingResponse = typeof label === "number";
    costBeforeResponse = 0;
  }
  const beginStep = (event: Event) => isAwaitingResponse || beginStage(++stepCount, event);

  /** A round's entries are created before the proof and the audit decide on its patch. */
  function relabelLastRound(toEntries: (checks: CheckResult[]) => TranscriptEntry[]) {
    lastRound?.stage.entries.splice(0, lastRound.checks.length, ...toEntries(lastRound.checks));
  }

  function addItem(event: Event & { item: ThreadItem }) {
    const { type, item, ts } = event;
    // A plan gets one entry per update; `item.completed` only repeats the last update.
    if (item.type === "todo_list" && type === "item.completed") return;
    const entry = toItemEntry(item, root);
    const started = pendingItems.get(item.id);
    // `codex exec` records no timestamps or responses, so its steps end when a tool call completes.
    if (!ts && !started) beginStep(event);
    if (!ts && started) isAwaitingResponse = false;
    if (started) Object.assign(started.entry, entry, { durationMs: computeElapsedMs(started.ts, ts) });
    else currentStage.entries.push(entry);
    if (type === "item.completed") pendingItems.delete(item.id);
    else if (!started && item.type !== "todo_list") pendingItems.set(item.id, { entry, ts });
  }

  function addEvent(event: Event) {
    switch (event.type) {
      case "thread.started":
        startedAt = event.ts;
        pendingItems.clear();
        beginStage(stages.length ? "Resumed" : "Start", event);
        break;
      case "workspace.ready":
        root = event.root;
        break;
      case "context.appended":
        if (currentStage.label === BASELINE_CHECKS_LABEL) beginStage("Start", event);
        break;
      case "attempt.ended":
        relabelLastRound(toRejectedCheckEntries);
        lastRound = undefined;
        break;
      case "turn.started":
        if (event.cause === "repair" || event.cause === "handover") relabelLastRound(toRejectedCheckEntries);
        else if (event.cause !== "strengthen") lastRound = undefined;
        if (typeof currentStage.label === "number") beginStage("Next turn", event);
        break;
      case "item.started":
      case "item.updated":
      case "item.completed":
        addItem(event);
        break;
      // These occur during a request, so they belong to the step of the next response.
      case "error":
      case "cache.broken":
      case "context.replaced":
        if (event.ts) beginStep(event);
        if ("cost" in event) costBeforeResponse += event.cost ?? 0;
        break;
      // This occurs during a tool call, so it belongs to the current step.
      case "cache.refreshed":
        if (currentStage.response) currentStage.response.cost = addCost(currentStage.response.cost, event.cost ?? 0);
        break;
      case "audit.response":
      case "model.response": {
        const { model, usage, cost, duration_ms } = event;
        beginStep(event);
        currentStage.response = { model, usage, cost: addCost(cost, costBeforeResponse), duration_ms };
        if (event.type === "audit.response") currentStage.isAudit = true;
        isAwaitingResponse = false;
        break;
      }
      case "checks.completed":
        beginStage(event.round === 0 ? BASELINE_CHECKS_LABEL : "Checks", event);
        lastRound = event.round === 0 ? undefined : { checks: event.checks, stage: currentStage };
        break;
      case "patch.restored":
        lastRound = undefined;
        break;
      case "attempt.started":
        beginStage(`Attempt ${event.attempt}`, event);
        break;
      case "task.completed":
        relabelLastRound((checks) =>
          checks.map((check) => toFinalCheckEntry(check, { ...event, proof: event.proof ?? null })),
        );
        lastRound = undefined;
        beginStage("End", event);
        currentStage.entries.push(toCompletionEntry(event));
    }
    for (const entry of toEventEntries(event)) currentStage.entries.push(entry);
  }

  return {
    addEvent,
    listStages: () => [...stages, currentStage].filter((stage) => stage.response || stage.entries.length > 0),
  };
}

function computeElapsedMs(start: string, end: string): number | undefined {
  const ms = Date.parse(end) - Date.parse(start);
  return ms >= 0 ? ms : undefined;
}
