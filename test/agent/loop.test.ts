import { describe, expect, test } from "@jest/globals";
import { createMissingOutputs } from "../../src/agent/history.ts";
import { runTurn } from "../../src/agent/loop.ts";
import { INTERRUPTED_CALL_OUTPUT } from "../../src/agent/prompt/messages.ts";
import { createStallDetector } from "../../src/agent/stall-detector.ts";
import { createMessage, type HistoryItem } from "../../src/transcript/items.ts";
import { TaskTermination } from "../../src/transcript/termination.ts";
import { createCallItems, createMessageItems, createScriptedModel } from "../support/scripted-model.ts";
import { createPermissionsItem, createShellCall, createTestAgent, listToolOutputs } from "./support.ts";

test("returns a failed command's output to the model and continues the turn", async () => {
  const model = createScriptedModel([createShellCall("echo broken; exit 3"), createMessageItems("Stuck.")]);
  expect(await runTurn(createTestAgent(model).agent)).toBe("Stuck.");
  expect(listToolOutputs(model.requests[1]!)).toEqual(["Exit code: 3\nbroken\n"]);
});

test("returns an error to the model for an unknown tool", async () => {
  const model = createScriptedModel([createCallItems("browse", {}), createMessageItems("Done.")]);
  await runTurn(createTestAgent(model).agent);
  expect(listToolOutputs(model.requests[1]!)).toEqual([
    "There is no tool called browse. The tools are: shell, give_up.",
  ]);
});

test("appends the outputs of a reply's calls to the previous request, in order", async () => {
  const model = createScriptedModel([
    [...createShellCall("echo 1"), ...createShellCall("echo 2")],
    createMessageItems("Done."),
  ]);
  await runTurn(createTestAgent(model).agent);
  const [first, second] = model.requests as [HistoryItem[], HistoryItem[]];
  expect(second.slice(0, first.length)).toEqual(first);
  expect(listToolOutputs(second)).toEqual(["Exit code: 0\n1\n", "Exit code: 0\n2\n"]);
});

test.each([
  ["commentary", createMessageItems("I will look.", "commentary")],
  ["a message with a tool call", [...createMessageItems("I will look."), ...createShellCall("true")]],
])("%s is not an answer", async (_, reply) => {
  const model = createScriptedModel([reply, createMessageItems("Done.", "final_answer")]);
  expect(await runTurn(createTestAgent(model).agent)).toBe("Done.");
});

test("sends unknown fields and items back unchanged without recording them", async () => {
  const reply: any[] = [
    { type: "future_call", id: "f1", payload: { a: [1] } },
    { type: "reasoning", summary: [{ text: "Hmm." }], signature: "abc" },
    { type: "web_search_call", id: "ws1", action: { query: "jest" } },
    { ...createShellCall("true")[0], namespace: "new" },
  ];
  const model = createScriptedModel([structuredClone(reply), createMessageItems("Done.")]);
  const { agent, recorded } = createTestAgent(model);
  await runTurn(agent);
  expect(model.requests[1]!.slice(-5, -1)).toEqual(reply);
  expect(recorded).toEqual([
    { type: "reasoning", text: "Hmm." },
    { type: "web_search", query: "jest", call_id: "ws1", action: { query: "jest" } },
    { type: "agent_message", text: "Done." },
  ]);
});

test("sends a changed permissions message once", async () => {
  const granted = createPermissionsItem("You can reach example.com.");
  const model = createScriptedModel([
    createShellCall("echo 1"),
    createShellCall("echo 2"),
    createMessageItems("Done."),
  ]);
  await runTurn(createTestAgent(model, { getPermissionsMessage: () => ({ ...granted }) }).agent);
  expect(model.requests[1]!.at(-1)).toEqual(granted);
  expect(model.requests[2]!.slice(model.requests[1]!.length)).not.toContainEqual(granted);
});

test("give_up ends the turn, and the calls after it do not run", async () => {
  const { agent, history } = createTestAgent(
    createScriptedModel([[...createCallItems("give_up", { reason: "No key." }), ...createShellCall("true")]]),
  );
  await expect(runTurn(agent)).rejects.toMatchObject({ reason: "gave_up", message: "No key." });
  expect(listToolOutputs(createMissingOutputs(history.items))).toEqual([
    INTERRUPTED_CALL_OUTPUT,
    INTERRUPTED_CALL_OUTPUT,
  ]);
});

test("once the signal aborts, no further call runs", async () => {
  const controller = new AbortController();
  const callTool = async () => controller.abort(new Error("Cancelled")) ?? "ran";
  const model = createScriptedModel([[...createShellCall("one"), ...createShellCall("two")]]);
  const { agent, history } = createTestAgent(model, { signal: controller.signal, callTool });
  await expect(runTurn(agent)).rejects.toThrow("Cancelled");
  expect(listToolOutputs(history.items)).toEqual(["ran"]);
});

describe("the budget", () => {
  test("is charged for every reply", async () => {
    const model = createScriptedModel([
      { items: createShellCall("true"), cost: 1 },
      { items: createMessageItems("Done."), cost: 2 },
    ]);
    const { agent, costs } = createTestAgent(model);
    await runTurn(agent);
    expect(costs).toEqual([1, 2]);
  });

  test("warns the model in the next request", async () => {
    const model = createScriptedModel([createShellCall("true"), createMessageItems("Done.")]);
    const beginStep = () => (model.requests.length === 1 ? ["One step is left."] : []);
    await runTurn(createTestAgent(model, { beginStep }).agent);
    expect(model.requests[1]!.at(-1)).toEqual(createMessage("developer", "One step is left."));
  });

  test("ends the turn before the next request, with every call answered", async () => {
    const model = createScriptedModel([
      createShellCall("echo 1"),
      createShellCall("echo 2"),
      createMessageItems("Never sent."),
    ]);
    function beginStep() {
      if (model.requests.length === 2) throw new TaskTermination("step_limit", "Two steps.");
      return [];
    }
    const { agent, history } = createTestAgent(model, { beginStep });
    await expect(runTurn(agent)).rejects.toMatchObject({ reason: "step_limit" });
    expect(model.requests).toHaveLength(2);
    expect(createMissingOutputs(history.items)).toEqual([]);
  });
});

describe("the stall detector", () => {
  const repeatShellCall = (count: number, command = "echo same") =>
    Array.from({ length: count }, () => createShellCall(command));
  const isNudged = (request: HistoryItem[]) => JSON.stringify(request).includes("You are repeating calls");

  test.each([
    ["the same output", "echo same"],
    ["an output that differs only in a timing", "echo took $RANDOM ms"],
  ])("nudges after six calls with %s, and ends the turn after ten", async (_, command) => {
    const model = createScriptedModel(repeatShellCall(20, command));
    await expect(runTurn(createTestAgent(model).agent)).rejects.toMatchObject({ reason: "no_progress" });
    expect(model.requests.findIndex(isNudged)).toBe(6);
    expect(model.requests).toHaveLength(10);
  });

  test("ends a turn that contains only commentary", async () => {
    const model = createScriptedModel(Array.from({ length: 20 }, () => createMessageItems("Thinking.", "commentary")));
    await expect(runTurn(createTestAgent(model).agent)).rejects.toMatchObject({ reason: "no_progress" });
  });

  test("ignores repeated calls while files keep changing", async () => {
    const model = createScriptedModel([...repeatShellCall(15), createMessageItems("Done.")]);
    const stallDetector = createStallDetector(
      async () => `edit ${model.requests.length}`,
      async () => false,
    );
    expect(await runTurn(createTestAgent(model, { stallDetector }).agent)).toBe("Done.");
    expect(model.requests.some(isNudged)).toBe(false);
  });

  test("resets its counts for each turn", async () => {
    const { agent } = createTestAgent(
      createScriptedModel([
        ...repeatShellCall(8),
        createMessageItems("One."),
        ...repeatShellCall(8),
        createMessageItems("Two."),
      ]),
    );
    await runTurn(agent);
    expect(await runTurn(agent)).toBe("Two.");
  });
});
