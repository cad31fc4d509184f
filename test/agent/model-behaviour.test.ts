// How the loop handles common malformed or repetitive model behaviour.
import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { type Agent, runTurn } from "../../src/agent/loop.ts";
import { DUPLICATE_CALL_OUTPUT } from "../../src/agent/prompt/messages.ts";
import { createStallDetector } from "../../src/agent/stall-detector.ts";
import { extractJson } from "../../src/model/answer.ts";
import { formatPatch } from "../support/model-steps.ts";
import {
  createCallItems,
  createMessageItems,
  createScriptedModel,
  type ScriptedStep,
} from "../support/scripted-model.ts";
import { createShellCall, createTestAgent, listToolOutputs } from "./support.ts";

const CALL = '{"name": "shell", "arguments": {"command": "ls"}}';
const PATCH = formatPatch("*** Add File: a", "+b");
const DIFF = "Here it is:\n```diff\n-one\n+two\n```";
const createPlanCall = (...statuses: string[]) =>
  createCallItems("update_plan", { plan: statuses.map((status) => ({ step: "Edit", status })) });
const generateArray = <Value>(count: number, createValue: (index: number) => Value) =>
  Array.from({ length: count }, (_, index) => createValue(index));
const changed = { hasChanges: async () => true };

/** Runs a turn that replays `steps` and then "Done.", with stub tools. */
const runTurnAfter = (steps: ScriptedStep[], overrides: Partial<Agent> = {}, options = {}) =>
  runTurn(
    createTestAgent(createScriptedModel([...steps, createMessageItems("Done.")], options), {
      callTool: async () => "ok",
      ...overrides,
    }).agent,
  );

describe("a message that is not an answer", () => {
  test.each([
    CALL,
    `I will look.\n\`\`\`json\n${CALL}\n\`\`\`\nTell me what it prints.`,
    `\`${CALL}\``,
    '{"name":"shell","parameters":{"command":"grep "a" b"}}',
    '{"arguments": {"command": "ls"}, "name": "shell"}',
    "<tool_call>\n<function=shell>\n<parameter=command>ls",
    '[TOOL_CALLS]shell[ARGS]{"command": "ls"}',
    'shell(command="ls")',
    PATCH,
    DIFF,
    "<think>I should edit the file.</think>",
  ])("%j triggers a nudge", async (text) => {
    expect(await runTurnAfter([createMessageItems(text)])).toBe("Done.");
  });

  test.each<[string, Partial<Agent>]>([
    ["The parser now reads `<tool_call>` tags.", {}],
    ['{"name": "left-pad", "arguments": 2}', {}],
    [DIFF, changed],
    [PATCH, { canWrite: () => false }],
    [CALL, { hasOutputSchema: true }],
  ])("%j is accepted as the answer (%#)", async (text, overrides) => {
    expect(await runTurnAfter([createMessageItems(text)], overrides)).toBe(text);
  });

  test.each([CALL, PATCH, "<think>Hm.</think>"])(
    "%j three times, with no file changed, ends with no_progress",
    async (text) => {
      await expect(runTurnAfter(generateArray(3, () => createMessageItems(text)))).rejects.toMatchObject({
        reason: "no_progress",
      });
    },
  );

  test.each<[string, Partial<Agent>]>([
    [`${CALL}\nThat is how a call looks.`, {}],
    [CALL, changed],
  ])("%j is accepted the third time (%#)", async (text, overrides) => {
    expect(
      await runTurnAfter(
        generateArray(3, () => createMessageItems(text)),
        overrides,
      ),
    ).toBe(text);
  });

  test.each<[string, ScriptedStep[], string]>([
    [
      "triggers a nudge if steps are open",
      [createPlanCall("completed", "in_progress"), createMessageItems("Next I edit."), createShellCall("true")],
      "Done.",
    ],
    [
      "is accepted the third time",
      [createPlanCall("pending"), ...generateArray(3, () => createMessageItems("The plan."))],
      "The plan.",
    ],
    ["is accepted if every step is completed", [createPlanCall("completed"), createMessageItems("Edited.")], "Edited."],
    [
      "is accepted if a tool call follows the plan",
      [createPlanCall("pending"), createShellCall("true"), createMessageItems("Edited.")],
      "Edited.",
    ],
  ])("a message after a plan %s", async (_, steps, answer) => {
    expect(await runTurnAfter(steps)).toBe(answer);
  });

  test("replies with endsTurn false continue the turn until it stalls", async () => {
    const createContinuingReply = () => ({ items: createMessageItems("There is more."), endsTurn: false });
    expect(await runTurnAfter([createContinuingReply()])).toBe("Done.");
    await expect(runTurnAfter(generateArray(20, createContinuingReply))).rejects.toMatchObject({
      reason: "no_progress",
    });
  });
});

test.each(["<think>\nHm.\n</think>\n\nFixed.", "Hm.\n</think>\nFixed."])(
  "strips the reasoning from %j",
  async (text) => {
    expect(await runTurnAfter([createMessageItems(text)])).toBe("Fixed.");
  },
);

describe("JSON in an answer", () => {
  test("is found after reasoning or prose, with or without a code fence", async () => {
    const value = fc.oneof(
      fc.array(fc.jsonValue()),
      fc.dictionary(fc.constantFrom("a", "</think>", "```", "}"), fc.jsonValue()),
    );
    const prefixes = fc.constantFrom(
      "",
      "Sure: ",
      "See [1] and {x}.\n\n",
      '<think>\n{"n": 2? No.\n</think>\n',
      '{"n": 1}\nOr rather:\n',
    );
    const property = fc.property(
      value,
      prefixes,
      fc.boolean(),
      fc.constantFrom(0, 2),
      (answer, prefix, isFenced, indent) => {
        const json = JSON.stringify(answer, null, indent);
        expect(extractJson(prefix + (isFenced ? `\`\`\`json\n${json}\n\`\`\`\n` : json))).toBe(json);
      },
    );
    await fc.assert(property, { seed: 1 });
  });

  test.each([
    '{"outer": {"n": 1}',
    '[{"n": 1}, {"n": 2}',
    '{"n": 1} is wrong.',
    '<think>{"n": 1}</think>',
    '<think>Perhaps {"n": 1}',
    "It is 3",
  ])("is not found in %j", (text) => {
    expect(extractJson(text)).toBeUndefined();
  });
});

test("runs consecutive identical calls in a reply once", async () => {
  const model = createScriptedModel([
    ["a", "a", "a", "b", "a"].flatMap((word) => createShellCall(`echo ${word}`)),
    createMessageItems("Done."),
  ]);
  await runTurn(createTestAgent(model).agent);
  const formatOutput = (word: string) => `Exit code: 0\n${word}\n`;
  expect(listToolOutputs(model.requests[1]!)).toEqual([
    formatOutput("a"),
    DUPLICATE_CALL_OUTPUT,
    DUPLICATE_CALL_OUTPUT,
    formatOutput("b"),
    formatOutput("a"),
  ]);
});

test.each([
  ["sleep 5; cat log", true, "Done."],
  ["cd x\nsleep 5", true, "Done."],
  ["sleep 5; cat log", false, "no_progress"],
  ["curl localhost", true, "no_progress"],
])("repeating %j, with a background job %s, ends in %s", async (command, hasJob, expected) => {
  const stallDetector = createStallDetector(
    async () => "no change",
    async () => hasJob,
  );
  expect(
    await runTurnAfter(
      generateArray(15, () => createShellCall(command)),
      { stallDetector },
    ).catch(({ reason }) => reason),
  ).toBe(expected);
});

test.each([
  ["the same reads", (index: number) => index % 2, () => "same", "no_progress"],
  ["new reads", (index: number) => index, () => "same", "Done."],
  ["the same reads and new changes", (index: number) => index % 2, () => `${Math.random()}`, "Done."],
])("detects a stall only if compaction cycles repeat without changes: %s", async (_, file, changes, expected) => {
  const steps = generateArray(12, (index) => ({
    items: createShellCall(`cat ${file(index)}`),
    contextTokens: index % 2 ? 20_000 : 100,
  }));
  const options = {
    compactAt: 10_000,
    compactions: generateArray(6, () => [{ type: "compaction", encrypted_content: "" }]),
  };
  const stallDetector = createStallDetector(
    async () => changes(),
    async () => false,
  );
  expect(await runTurnAfter(steps, { stallDetector }, options).catch(({ reason }) => reason)).toBe(expected);
});

test("a search is recorded with all of its queries", async () => {
  const search = { type: "web_search_call" as const, action: { queries: ["jest", "vitest"] } };
  const { agent, recorded } = createTestAgent(createScriptedModel([[search, ...createMessageItems("Done.")]]));
  await runTurn(agent);
  expect(recorded[0]).toMatchObject({ query: "jest; vitest" });
});
