import type { Env } from "../../lib/env.ts";
import { asArray, asJsonObject, asString, type JsonObject } from "../../lib/json.ts";
import { formatCount } from "../../lib/text.ts";
import { truncateWithEllipsis } from "../../lib/truncate.ts";
import type { Event } from "../../transcript/events.ts";
import { applyEvent, createEmptyResult, isReported } from "../../transcript/result.ts";
import { toItemEntry } from "../entries.ts";
import { formatDuration } from "../format.ts";
import { createColorizer, supportsColor } from "./color.ts";
import { type BatchCounts, type RunningTask, renderLiveTable } from "./live-table.ts";
import { formatPeriodicLine, formatStageLine } from "./log-lines.ts";
import { formatResultLine } from "./summary.ts";
import { createEventFormatter } from "./transcript.ts";

export interface ProgressOptions {
  write(text: string): void;
  /** Whether `write` goes to a terminal, in which a table can be redrawn. */
  live: boolean;
  /** Read at each redraw, so the table follows a resize. */
  window: { columns?: number; rows?: number };
  color: boolean;
  /** Prints transcript events as they arrive. Intended for a single task. */
  verbose: boolean;
  /** Number of tasks to run, if known. */
  total?: number;
}

/** Selects a live table for an interactive terminal, and plain lines otherwise. */
export const createProgressOptions = (stream: NodeJS.WriteStream, env: Env, verbose: boolean): ProgressOptions => ({
  write: (text) => stream.write(text),
  live: Boolean(stream.isTTY) && env.TERM !== "dumb" && !env.CI,
  window: stream,
  color: supportsColor(stream, env),
  verbose,
});

export interface ProgressReporter {
  /** Adds to the number of tasks that will run. */
  addExpectedTasks(count: number): void;
  /** Shows a task as running until disposal. Its first event comes only after its repository is cloned. */
  trackTask(id: string): Disposable;
  onEvent(id: string, event: Event): void;
  onDelta(id: string, text: string): void;
  close(): void;
}

interface TrackedTask extends RunningTask {
  /** The masked task of `thread.started`. */
  definition: JsonObject;
  /** The number of the current proof's runs that have ended. */
  trialCount: number;
}

const REDRAW_INTERVAL_MS = 100;
const LOG_INTERVAL_MS = 30_000;
const MAX_OUTPUT_LENGTH = 1200;

/** For work that follows the tasks: prints `activity` to a log periodically, until disposal. */
export function startPeriodicLog({ write, live }: ProgressOptions, activity: string): Disposable {
  const startedAtMs = Date.now();
  const printLine = () => live || write(`progress  ${activity} (${formatDuration(Date.now() - startedAtMs)})\n`);
  const timer = setInterval(printLine, LOG_INTERVAL_MS).unref();
  return { [Symbol.dispose]: () => clearInterval(timer) };
}

export function createProgressReporter(options: ProgressOptions): ProgressReporter {
  const { write, live, verbose } = options;
  const colorize = createColorizer(options.color);
  const formatEvent = createEventFormatter(colorize, MAX_OUTPUT_LENGTH);
  const runningTasks = new Map<string, TrackedTask>();
  const counts: BatchCounts = {
    finishedCount: 0,
    failedCount: 0,
    total: options.total,
    cost: 0,
    hasUnknownCost: false,
    stepCount: 0,
  };
  const printedWarnings = new Set<string>();
  let pendingText = "";
  let drawnRowCount = 0;

  function redrawTable(table: string[]) {
    // Wrapping is off for the table, so that a row is one line whatever the width of its characters.
    const rows = table.map((line) => `\x1b[?7l${line}\x1b[?7h\n`).join("");
    // Erase from the second column: erasing from the top left corner makes tmux copy the screen to its scrollback.
    const erase = drawnRowCount ? `\x1b[${drawnRowCount}F\x1b[K\x1b[C\x1b[J\r` : "";
    write(`${erase}${pendingText}${rows}`);
    [pendingText, drawnRowCount] = ["", table.length];
  }
  function refreshTable() {
    const viewport = { columns: options.window.columns || 80, rows: options.window.rows || 24, now: Date.now() };
    redrawTable(renderLiveTable([...runningTasks.values()], counts, viewport, colorize));
  }
  function printPeriodicLine() {
    if (runningTasks.size > 0)
      write(colorize("dim", formatPeriodicLine([...runningTasks.values()], counts, Date.now())));
  }
  const timer = live ? setInterval(refreshTable, REDRAW_INTERVAL_MS) : setInterval(printPeriodicLine, LOG_INTERVAL_MS);
  timer.unref();

  function addTask(id: string): TrackedTask {
    const now = Date.now();
    const task = {
      result: createEmptyResult(id),
      definition: {},
      startedAtMs: now,
      state: "starting",
      activity: "",
      stateSinceMs: now,
      trialCount: 0,
    };
    runningTasks.set(id, task);
    return task;
  }

  function printText(text: string) {
    if (live) pendingText += text;
    else if (text) write(text);
  }

  return {
    addExpectedTasks(count) {
      counts.total = (counts.total ?? 0) + count;
    },
    trackTask(id) {
      addTask(id);
      return { [Symbol.dispose]: () => void runningTasks.delete(id) };
    },
    onEvent(id, event) {
      const task = runningTasks.get(id) ?? addTask(id);
      updateTask(task, event);
      if (event.type === "workspace.ready" && event.why_copied && !printedWarnings.has(event.why_copied)) {
        printedWarnings.add(event.why_copied);
        printText(
          colorize("warn", `Warning: each workspace is a copy of the checkout, which is slow. ${event.why_copied}\n`),
        );
      }
      if (
        event.type === "error" &&
        event.code === "estimated_cost" &&
        !verbose &&
        !printedWarnings.has(event.message)
      ) {
        printedWarnings.add(event.message);
        printText(colorize("warn", `Warning: ${event.message}\n`));
      }
      if (verbose) printText(formatEvent(event));
      else if (event.type === "workspace.ready" && !live) printText(colorize("dim", `started   ${id}\n`));
      const stage = !live && getStage(event, task);
      if (stage) printText(colorize("dim", formatStageLine(stage.state, id, stage.activity)));
      if (event.type !== "task.completed") return;
      runningTasks.delete(id);
      // The items of a `for_each` task replace it.
      if (isReported(task.result)) counts.finishedCount++;
      else if (counts.total) counts.total--;
      counts.failedCount += Math.sign(event.exit_code);
      counts.cost += task.result.cost ?? 0;
      counts.hasUnknownCost ||= task.result.cost === null;
      counts.stepCount += task.result.steps ?? 0;
      if (event.status !== "not_run") printText(formatResultLine(task.result, colorize));
    },
    onDelta(id, text) {
      const task = live && runningTasks.get(id);
      if (!task || task.state === "running") return;
      task.activity = `${task.state === "writing" ? task.activity : ""}${text}`.slice(-40);
      task.state = "writing";
    },
    close() {
      clearInterval(timer);
      if (live) redrawTable([]);
    },
  };
}

function updateTask(task: TrackedTask, event: Event): void {
  task.result = applyEvent(task.result, event);
  if (event.type === "thread.started") task.definition = event.task;
  if (event.type === "stage.started") task.trialCount = 0;
  if (event.type === "checks.compared") task.trialCount++;
  const activity = getActivity(event, task);
  if (activity) Object.assign(task, activity, { stateSinceMs: Date.now() });
}

type Activity = Pick<RunningTask, "state" | "activity">;

/** Returns the stage that `event` starts, if any, with its commands or its cause. */
function getStage(event: Event, { definition }: TrackedTask): Activity | undefined {
  if (event.type === "turn.started")
    return { state: "agent", activity: event.cause === "prompt" ? "" : (event.cause ?? "") };
  if (event.type !== "stage.started") return undefined;
  const { setup, transform, forEach, checks } = definition;
  const commands = {
    setup: asJsonObject(setup).run,
    transform,
    list: [asJsonObject(forEach).numbers ?? forEach],
    baseline: checks,
    checks,
    proof: [],
    audit: [],
  };
  return { state: event.stage, activity: asArray(commands[event.stage]).map(asString).join("; ") };
}

function getActivity(event: Event, task: TrackedTask): Activity | undefined {
  switch (event.type) {
    case "stage.started":
      return getStage(event, task);
    case "turn.started":
    case "context.appended":
    case "item.completed":
      return { state: "thinking", activity: "" };
    case "item.started":
      return { state: "running", activity: truncateWithEllipsis(toItemEntry(event.item).title, 500) };
    case "error":
      return { state: "retrying", activity: event.message };
    case "turn.completed":
      return { state: "checking", activity: "" };
    case "checks.compared":
      return task.state === "proof"
        ? { state: "proof", activity: `after ${formatCount(task.trialCount, "run")}` }
        : undefined;
    default:
      return undefined;
  }
}
