import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { afterAll, expect, test } from "@jest/globals";
import { ContextOverflowError } from "../../src/model/model.ts";
import { createReplayProvider } from "../../src/model/replay.ts";
import { NO_USAGE } from "../../src/transcript/usage.ts";
import { writeFiles } from "../support/project.ts";
import { appendReply, createAssistantMessage, createSettings, INITIAL_HISTORY, neverAborted } from "./support.ts";

const directory = fs.mkdtempSync(path.join(os.tmpdir(), "replay-"));
afterAll(() => fs.rmSync(directory, { recursive: true }));

const usage = { ...NO_USAGE, input_tokens: 7 };
const call = { type: "function_call", call_id: "c1", name: "shell", arguments: "{}" };
const createResponseEvent = (item: object) => ({ type: "model.response", items: [item], usage, cost: 3 });
const createReplacedEvent = (cause: string) => ({
  type: "context.replaced",
  cause,
  items: [createAssistantMessage("Notes.")],
  usage,
  cost: 3,
});

function createReplayModelFactory(...events: object[]) {
  writeFiles(directory, { "job/transcript.jsonl": events.map((event) => JSON.stringify(event)).join("\n") });
  const provider = createReplayProvider(directory);
  return (settings = {}) => provider.open(createSettings(settings));
}

test("replies and compactions are replayed in order, across models, at no cost", async () => {
  const openModel = createReplayModelFactory(
    createResponseEvent(call),
    createReplacedEvent("summary"),
    createResponseEvent(createAssistantMessage("One")),
    createReplacedEvent("model_change"),
    createResponseEvent(createAssistantMessage("Two")),
  );
  const first = openModel();
  expect(await first.respond(INITIAL_HISTORY, neverAborted)).toMatchObject({ items: [call], usage, cost: 0 });
  await expect(first.respond(INITIAL_HISTORY, neverAborted)).rejects.toBeInstanceOf(ContextOverflowError);
  expect(await first.compact(INITIAL_HISTORY, neverAborted)).toMatchObject({
    items: [createAssistantMessage("Notes.")],
    cost: 0,
  });
  expect((await first.respond(INITIAL_HISTORY, neverAborted)).items).toEqual([createAssistantMessage("One")]);

  const second = openModel({ model: "next" });
  expect((await second.respond(INITIAL_HISTORY, neverAborted)).items).toEqual([createAssistantMessage("Two")]);
  await expect(second.respond(INITIAL_HISTORY, neverAborted)).rejects.toMatchObject({ reason: "replay_exhausted" });
});

test("skips tool calls that a resumed thread has already run", async () => {
  const model = createReplayModelFactory(
    createResponseEvent(call),
    createResponseEvent(createAssistantMessage("Done")),
  )();
  expect((await model.respond(appendReply(INITIAL_HISTORY, { items: [call] }), neverAborted)).items).toEqual([
    createAssistantMessage("Done"),
  ]);
});

test("reports the expected path of a missing recording", async () => {
  const message = expect.stringContaining(path.join(directory, "other", "transcript.jsonl"));
  await expect(
    createReplayModelFactory()({ taskId: "other" }).respond(INITIAL_HISTORY, neverAborted),
  ).rejects.toMatchObject({
    reason: "replay_exhausted",
    message,
  });
});
