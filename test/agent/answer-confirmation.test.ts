import { expect, test } from "@jest/globals";
import { type Agent, runTurn } from "../../src/agent/loop.ts";
import { TaskTermination } from "../../src/transcript/termination.ts";
import { createMessageItems, createScriptedModel, type ScriptedStep } from "../support/scripted-model.ts";
import { createShellCall, createTestAgent } from "./support.ts";

const ANSWER = "The typo is already fixed.";
const [call, answer] = [createShellCall("ls"), createMessageItems(ANSWER)];

async function runScript(steps: ScriptedStep[], overrides: Partial<Agent> = {}) {
  const model = createScriptedModel(steps);
  const { agent, recorded } = createTestAgent(model, { callTool: async () => "ok", ...overrides });
  return { answer: await runTurn(agent), requestCount: model.requests.length, lastItem: recorded.at(-1) };
}

test.each(["I'll start by reading the tests.", "Je vais corriger le fichier.", "まずファイルを確認します。"])(
  "the turn continues after %j",
  async (text) => {
    expect(await runScript([createMessageItems(text), call, answer])).toMatchObject({ answer: ANSWER });
    expect(await runScript([call, createMessageItems(text), call, answer])).toMatchObject({ answer: ANSWER });
  },
);

test.each<[string, ScriptedStep]>([
  ["confirmed", createMessageItems("DONE")],
  ["confirmed with a remark", createMessageItems("**DONE**. My last message was complete.")],
  ["repeated", answer],
])("an answer with no change that is %s costs one more request, and stays the last message", async (_, reply) => {
  expect(await runScript([call, answer, reply])).toMatchObject({
    answer: ANSWER,
    requestCount: 3,
    lastItem: { text: ANSWER },
  });
});

test.each<[string, ScriptedStep[], Partial<Agent>]>([
  ["follows a change", [call, answer], { hasChanges: async () => true }],
  ["follows a call in a read-only turn", [call, answer], { canWrite: () => false }],
  ["has a schema", [answer], { hasOutputSchema: true }],
  ["verification will reject", [answer], { isDefinitelyUnfinished: async () => true }],
  ["ended a recorded turn", [{ items: answer, endsTurn: true }], {}],
])("an answer that %s needs no confirmation", async (_, steps, overrides) => {
  expect(await runScript(steps, overrides)).toMatchObject({ answer: ANSWER, requestCount: steps.length });
});

test("an empty reply does not confirm an announcement", async () => {
  expect(await runScript([createMessageItems("I will look."), [], call, answer])).toMatchObject({ answer: ANSWER });
});

test("an answer in the last step that the limits allow is accepted", async () => {
  let stepCount = 0;
  const beginStep = () => {
    if (stepCount++ > 0) throw new TaskTermination("step_limit", "No steps remain.");
    return [];
  };
  expect(await runScript([answer], { beginStep })).toMatchObject({ answer: ANSWER });
});
