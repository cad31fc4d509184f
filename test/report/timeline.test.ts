import { expect, test } from "@jest/globals";
import { createTimeline } from "../../src/report/html/timeline.ts";
import {
  addTimestamps,
  createCheck,
  createChecksEvent,
  createCommandStep,
  createCompletionEvent,
  createMessageEvent,
  createResponseEvent,
  createStartEvent,
  FAILED_FIELDS,
} from "./transcripts.ts";

test("groups retries and compactions with the next response, and continues numbering on resume", () => {
  const timeline = createTimeline();
  const prompt = { type: "context.appended", items: [{ type: "message", role: "user", content: "Go on." }] };
  const events = [
    ...[createStartEvent("job"), ...createCommandStep("ls")],
    { type: "context.replaced", cause: "compaction", items: [] },
    { type: "error", message: "Trying again.", code: "unavailable" },
    ...createCommandStep("sleep 99").slice(0, 2),
    ...[createStartEvent("job"), prompt, createResponseEvent(), createMessageEvent("Done."), createCompletionEvent()],
  ];
  for (const event of addTimestamps(events)) timeline.addEvent(event);
  const outline = timeline
    .listStages()
    .map(({ label, entries }) => [label, ...entries.map(({ title, body, outcome }) => outcome ?? (title || body))]);
  expect(outline).toEqual([
    [1, "ls"],
    [2, "Compacted the history", "unavailable", "unfinished"],
    ["Resumed", "Go on."],
    [3, "Done."],
    ["End", "passed"],
  ]);
});

test("creates separate stages for baseline checks, the audit and each attempt", () => {
  const timeline = createTimeline();
  const audit = { ...createResponseEvent(), type: "audit.response" };
  const events = [
    createChecksEvent(0, createCheck("t", "failed")),
    createResponseEvent(),
    createChecksEvent(1, createCheck("t")),
    audit,
  ];
  for (const event of addTimestamps([...events, { type: "attempt.started", attempt: 2 }])) timeline.addEvent(event);
  expect(timeline.listStages().map(({ label, entries: [first] }) => [label, first?.title, first?.tone])).toEqual([
    ["Checks before the agent", "t (on the starting tree)", "plain"],
    [1, undefined, undefined],
    ["Checks", "t", "good"],
    [2, "Audit by a-model", "plain"],
    ["Attempt 2", "Attempt 2 starts from the starting tree", "plain"],
  ]);
});

test("a step's cost includes its compaction and billed failed requests", () => {
  const timeline = createTimeline();
  const events = [
    { type: "context.replaced", cause: "compaction", items: [], cost: 1 },
    { type: "error", message: "Billed.", cost: 2 },
    ...[4, 8].map((cost) => ({ ...createResponseEvent(), cost })),
  ];
  for (const event of addTimestamps(events)) timeline.addEvent(event);
  expect(timeline.listStages().map((stage) => stage.response?.cost)).toEqual([7, 8]);
});

function listStages(...events: object[]) {
  const timeline = createTimeline();
  for (const event of addTimestamps(events)) timeline.addEvent(event);
  return timeline.listStages();
}

const createAuditEvent = (objections: object[] | null) => createResponseEvent({ type: "audit.response", objections });

test("the audit is one step, which includes the cost of its retries", () => {
  const retry = { type: "error", message: "Billed.", cost: 2 };
  expect(listStages(createResponseEvent(), retry, createAuditEvent([]))).toMatchObject([
    { label: 1 },
    { label: 2, isAudit: true, response: { cost: 2.25 } },
  ]);
});

test("a request with no response does not take a step number", () => {
  const stages = listStages({ type: "error", message: "Unavailable." }, createStartEvent("job"), createResponseEvent());
  expect(stages.map(({ label }) => label)).toEqual(["Unanswered request", 1]);
});

test.each([
  { objections: [], expected: [{ tone: "good", outcome: "no objection" }] },
  { objections: null, expected: [{ tone: "warn", outcome: "unreadable answer" }] },
  {
    objections: [{ path: "a.js", problem: "Hard-coded." }],
    expected: [
      { tone: "bad", outcome: "1 objection" },
      { tone: "bad", title: "`a.js`: Hard-coded." },
    ],
  },
])("the audit's entries have the tone of its answer (%#)", ({ objections, expected }) => {
  expect(listStages(createAuditEvent(objections))[0]?.entries).toMatchObject(expected);
});

test("marks a weakened check in the last round", () => {
  const evidence = { checks: ["t"], tests: [], files: [], dropped: [] };
  const completion = createCompletionEvent({ ...FAILED_FIELDS, reason: "checks_weakened", evidence });
  expect(listStages(createChecksEvent(1, createCheck("t"), createCheck("lint")), completion)[0]?.entries).toMatchObject(
    [
      { title: "t", tone: "bad", outcome: "weakened" },
      { title: "lint", tone: "good", outcome: "passed" },
    ],
  );
});

test.each([
  { fields: { timed_out: true }, outcome: "timed out" },
  { fields: {}, outcome: "killed" },
])("a command with no exit code has the outcome $outcome", ({ fields, outcome }) => {
  const item = { id: "1", type: "command_execution", command: "sleep 9", aggregated_output: "", exit_code: null };
  const [stage] = listStages({ type: "item.completed", item: { ...item, status: "failed", ...fields } });
  expect(stage?.entries).toMatchObject([{ tone: "bad", outcome }]);
});

test.each([
  { event: { type: "turn.started", cause: "repair" }, tone: "warn" },
  { event: { type: "attempt.ended", attempt: 1, reason: "checks_weakened", detail: "" }, tone: "warn" },
  { event: { type: "turn.started", cause: "strengthen" }, tone: "good" },
])("a passing round has the tone $tone before $event", ({ event, tone }) => {
  expect(listStages(createChecksEvent(1, createCheck("t")), event)[0]?.entries[0]).toMatchObject({ title: "t", tone });
});

test.each([
  { verified: true, tone: "good" },
  { verified: false, tone: "plain" },
])("a pass ends with the tone $tone if verified is $verified", ({ verified, tone }) => {
  expect(listStages(createCompletionEvent({ verified }))[0]?.entries).toMatchObject([{ tone }]);
});
