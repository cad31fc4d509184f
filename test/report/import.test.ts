import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { createTaskCollector } from "../../src/report/html/task-data.ts";
import { readImportedTranscript } from "../../src/report/import/parse.ts";
import { createColorizer } from "../../src/report/terminal/color.ts";
import { createEventFormatter } from "../../src/report/terminal/transcript.ts";
import { resultSchema } from "../../src/transcript/events.ts";
import {
  addTimestamps,
  createCommandStep,
  createCompletionEvent,
  createMessageEvent,
  createStartEvent,
} from "./transcripts.ts";

function importEvents(values: unknown[]) {
  const collector = createTaskCollector();
  const formatEvent = createEventFormatter(createColorizer(false), 1000);
  let text = "";
  const lines = values.map((value, index) => ({ number: index + 1, value }));
  const result = readImportedTranscript({ id: "job", readLines: () => lines }, (event) => {
    collector.addEvent(event);
    text += formatEvent(event);
  });
  return { result, text, block: collector.buildTaskData(result, "") };
}

test("ignores unknown event and item types", () => {
  const unknown = [
    { type: "from.the.future" },
    { type: "item.completed", item: { id: "1", type: "collab_tool_call" } },
  ];
  expect(importEvents(addTimestamps([createStartEvent("job"), ...unknown])).text).toBe("");
});

test("reports a malformed event with its line number", () => {
  const events = [createStartEvent("job"), { type: "from.the.future" }, createCompletionEvent({ exit_code: "none" })];
  const { result, text } = importEvents(addTimestamps(events));
  expect(text).toBe("! Line 3 is truncated or malformed.\n");
  expect(result).toMatchObject({ status: "error", reason: "interrupted" });
});

test("derives a Codex thread's result from its last turn", () => {
  const turn = [{ type: "thread.started", thread_id: "t" }, { type: "turn.started" }];
  const createTurnCompletedEvent = (input_tokens: number) => ({
    type: "turn.completed",
    usage: { input_tokens, output_tokens: 1 },
  });
  const failed = { type: "turn.failed", error: { message: "No quota." } };
  expect(
    importEvents([...turn, createTurnCompletedEvent(5), ...turn, createTurnCompletedEvent(8)]).result,
  ).toMatchObject({ exit_code: 0, usage: { input_tokens: 8 } });
  expect(importEvents([...turn, createTurnCompletedEvent(5), ...turn]).result).toMatchObject({
    reason: "interrupted",
    exit_code: 4,
  });
  expect(importEvents([...turn, failed]).result).toMatchObject({ exit_code: 4, detail: "No quota.", usage: null });
});

test("returns a valid result for arbitrarily corrupted events", async () => {
  const events = addTimestamps([
    createStartEvent("job"),
    ...createCommandStep("ls", "a"),
    createMessageEvent("Hello."),
    createCompletionEvent(),
  ]);
  const mutation = fc.tuple(fc.nat(events.length - 1), fc.nat(), fc.nat(2), fc.jsonValue({ maxDepth: 2 }));
  await fc.assert(
    fc.property(fc.array(mutation, { maxLength: 4 }), (mutations) => {
      const values = structuredClone(events);
      for (const [index, key, depth, replacement] of mutations) {
        const target = (depth === 2 && values[index]?.item) || values[index];
        if (depth === 0 || !target || typeof target !== "object") values[index] = replacement;
        else target[Object.keys(target).at(key % Object.keys(target).length)!] = replacement;
      }
      expect(resultSchema.safeParse(importEvents(values).result).error).toBeUndefined();
    }),
    { seed: 1, numRuns: 500 },
  );
});
