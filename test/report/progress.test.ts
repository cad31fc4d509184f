import { afterEach, expect, jest, test } from "@jest/globals";
import { createProgressReporter, startPeriodicLog } from "../../src/report/terminal/progress.ts";
import { formatSummary } from "../../src/report/terminal/summary.ts";
import { createEmptyResult } from "../../src/transcript/result.ts";
import {
  addTimestamps,
  createCommandStep,
  createCompletionEvent,
  createMessageEvent,
  createResponseEvent,
  createStartEvent,
  FAILED_FIELDS,
} from "./transcripts.ts";

afterEach(() => void jest.useRealTimers());

function createProgressHarness(options = {}) {
  const written: string[] = [];
  const write = (text: string) => void written.push(text);
  const progress = createProgressReporter({ write, live: false, window: {}, color: false, verbose: false, ...options });
  const emitEvents = (id: string, events: object[]) => {
    for (const event of addTimestamps([createStartEvent(id), ...events])) progress.onEvent(id, event);
  };
  return { written, progress, emitEvents };
}

test("prints one plain line per completed task when not live", () => {
  const { written, emitEvents } = createProgressHarness();
  emitEvents("a", [...createCommandStep("ls"), createCompletionEvent({ verified: true })]);
  emitEvents("b", [...createCommandStep("ls"), createCompletionEvent(FAILED_FIELDS)]);
  expect(written).toEqual([
    "passed    a  verified · 1 step · 1.5s · $0.25\n",
    "failed    b  checks failed · 1 step · 1.5s · $0.25\n",
  ]);
});

test("verbose prints the transcript with escape codes and workflow commands sanitized", () => {
  const { written, emitEvents } = createProgressHarness({ verbose: true });
  emitEvents("a", [
    ...createCommandStep("make", "\x1b[2J::error::no\nx ##[group]", 2),
    createMessageEvent("One\n::add-mask::two"),
  ]);
  expect(written).toEqual(["$ make\n", "  : :error::no\n  x # #[group]\n  (exit 2)\n", "● One\n  : :add-mask::two\n"]);
});

test("the live table fits the window with 1,000 tasks running, and is erased on close", () => {
  jest.useFakeTimers();
  const { written, progress, emitEvents } = createProgressHarness({
    live: true,
    window: { columns: 60, rows: 10 },
    total: 1000,
  });
  for (let task = 0; task < 1000; task++)
    emitEvents(`task-${task}`, createCommandStep(`echo\n${"x".repeat(200)}`).slice(0, 2));
  jest.advanceTimersByTime(2000);
  const lines = written
    .at(-1)!
    .replaceAll("\x1b", "")
    .replace(/\[\??\d*[CFJKhl]|\r/g, "")
    .trimEnd()
    .split("\n");
  expect(lines).toHaveLength(8);
  expect(lines[0]).toMatch(/^running +task-0 +2\.0s +\$0\.25 +echo x+…$/);
  expect(lines.at(-1)).toBe("0 of 1000 done · 1000 running (7 shown) · $250.00");
  expect(Math.max(...lines.map((line) => line.length))).toBeLessThan(60);
  progress.close();
  expect(written.at(-1)).toBe("\x1b[8F\x1b[K\x1b[C\x1b[J\r");
  expect(jest.getTimerCount()).toBe(0);
});

test("the summary lists each failure's cause and directory, then totals and caveats", () => {
  const results: any[] = [
    { ...createEmptyResult("a"), status: "passed", exit_code: 0, cost: null, replayed: true },
    { ...createEmptyResult("b"), ...FAILED_FIELDS },
    { ...createEmptyResult("e"), ...FAILED_FIELDS, status: "limit", reason: "step_limit", detail: "Too many steps." },
    { ...createEmptyResult("f"), ...FAILED_FIELDS },
    ...["c", "d"].map((id) => ({ ...createEmptyResult(id), status: "not_run", detail: "The key was refused." })),
  ];
  expect(formatSummary(results, "out")).toBe(`failed 2 tasks (checks_failed)
  A check failed.
  out/b
  out/f

limit e (step_limit)
  Too many steps.
  out/e

6 tasks: 2 failed, 1 limit, 2 not run, 1 passed · cost unknown
Not run: The key was refused.
Not verified: 1 task passed with no checks. Add \`checks\` to verify the work.
Replayed: the model's replies in 1 task came from a recording.
Report: out/report.html
`);
});

test("does not suggest adding checks for a task with no changes", () => {
  const answer: any = { ...createEmptyResult("a"), status: "passed", exit_code: 0, changes: { files: [] } };
  expect(formatSummary([answer], "out")).not.toContain("checks");
});

test("the live table follows a resize", () => {
  jest.useFakeTimers();
  const window = { columns: 200 };
  const { written, progress, emitEvents } = createProgressHarness({ live: true, window, total: 1 });
  emitEvents("a", createCommandStep("x".repeat(100)).slice(0, 2));
  jest.advanceTimersByTime(100);
  window.columns = 60;
  jest.advanceTimersByTime(100);
  expect(written.map((text) => text.includes("x…"))).toEqual([false, true]);
  progress.close();
});

test("prints each stage on one line as it starts, with its commands", () => {
  const { written, progress } = createProgressHarness();
  const task = { id: "a", setup: { run: ["npm ci", "make\n::error::x"] }, checks: ["npm test ##[group]"] };
  const [setup, checks, proof] = ["setup", "checks", "proof"].map((stage) => ({ type: "stage.started", stage }));
  const repair = { type: "turn.started", cause: "repair" };
  for (const event of addTimestamps([createStartEvent("a", { task }), setup!, repair, checks!, proof!]))
    progress.onEvent("a", event);
  expect(written).toEqual([
    "setup     a  npm ci; make ::error::x\n",
    "agent     a  repair\n",
    "checks    a  npm test # #[group]\n",
    "proof     a\n",
  ]);
});

test("a log gets a periodic line with the steps, the cost and the running command", () => {
  jest.useFakeTimers();
  const { written, progress, emitEvents } = createProgressHarness({ total: 1 });
  emitEvents("a", createCommandStep("npm test\n::error::x \x1b[2J##[group]").slice(0, 2));
  jest.advanceTimersByTime(60_000);
  progress.close();
  expect(written).toEqual(
    ["30s", "1m 0s"].map((time) => `progress  1 step · $0.25 · a: running npm test ::error::x # #[group] (${time})\n`),
  );
  expect(jest.getTimerCount()).toBe(0);
});

test("the periodic line of 500 tasks names the three that have been in one state the longest", () => {
  jest.useFakeTimers();
  const { written, emitEvents } = createProgressHarness({ total: 501 });
  emitEvents("done", [createResponseEvent({ cost: null }), createCompletionEvent(FAILED_FIELDS)]);
  for (let index = 499; index >= 0; index--) {
    emitEvents(`task-${index}`, createCommandStep("x".repeat(1000)).slice(0, 2));
    jest.advanceTimersByTime(1);
  }
  jest.advanceTimersByTime(30_000);
  const tasks = [499, 498, 497].map((index) => `task-${index}: running ${"x".repeat(80)}… (30s)`);
  expect(written.slice(1)).toEqual([
    `progress  1 of 501 done · 1 did not pass · 500 running · 501 steps · cost unknown · ${tasks.join(" · ")}\n`,
  ]);
});

test("the periodic line shows a task that has no event yet, until it is released", () => {
  jest.useFakeTimers();
  const { written, progress } = createProgressHarness({ total: 1 });
  const tracked = progress.trackTask("a");
  jest.advanceTimersByTime(30_000);
  tracked[Symbol.dispose]();
  jest.advanceTimersByTime(30_000);
  expect(written).toEqual(["progress  a: starting (30s)\n"]);
});

test("work that follows the tasks is logged periodically until it ends", () => {
  jest.useFakeTimers();
  const write = jest.fn();
  const periodicLog = startPeriodicLog({ write, live: false, window: {}, color: false, verbose: false }, "applying");
  jest.advanceTimersByTime(30_000);
  periodicLog[Symbol.dispose]();
  jest.advanceTimersByTime(30_000);
  expect(write.mock.calls).toEqual([["progress  applying (30s)\n"]]);
});

test("the listing of a for_each task is not counted as a task", () => {
  jest.useFakeTimers();
  const { written, progress, emitEvents } = createProgressHarness({ total: 1 });
  emitEvents("list", [createCompletionEvent({ status: "skipped", reason: "listed" })]);
  progress.addExpectedTasks(3);
  emitEvents("a", []);
  jest.advanceTimersByTime(30_000);
  expect(written.at(-1)).toContain("0 of 3 done");
});

test("a tool call with no arguments is shown by its name alone", () => {
  jest.useFakeTimers();
  const { written, emitEvents } = createProgressHarness({ total: 1 });
  const call = { type: "mcp_tool_call", server: "runner", tool: "run_checks", arguments: {}, status: "in_progress" };
  emitEvents("a", [{ type: "item.started", item: { id: "item_0", ...call } }]);
  jest.advanceTimersByTime(30_000);
  expect(written.at(-1)).toBe("progress  a: running runner.run_checks (30s)\n");
});
