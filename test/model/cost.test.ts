import type http from "node:http";
import { expect, test } from "@jest/globals";
import {
  createBatchBudget,
  createRequestBudget,
  createTaskBudget,
  DEFAULT_BATCH_COST_LIMIT,
} from "../../src/model/budget.ts";
import { FALLBACK_PRICE_MODEL } from "../../src/model/cost.ts";
import { taskFileSchema } from "../../src/task/schema.ts";
import { createMessage } from "../../src/transcript/items.ts";
import type { Step } from "../support/model-server.ts";
import {
  createAssistantMessage,
  createBudget,
  createCompletedEvent,
  formatSse,
  INITIAL_HISTORY,
  neverAborted,
  useProviders,
} from "./support.ts";

const { connectScripted, connectWithResponses } = useProviders();
const listBilledEvents = (events: any[]) => events.filter(({ code }) => code === "billed");
const usage = { input_tokens: 100_000, output_tokens: 1000 };
const STANDARD_COST = 0.21;
const requestReply = async (step: Step, model = "gpt-6.2-sol") =>
  (
    await connectScripted([{ outputText: "Done.", usage, ...step }], { unattended: true, settings: { model } })
  ).requestReply();

test.each([
  [undefined, 1],
  ["default", 1],
  ["flex", 0.5],
  ["priority", 2],
  ["fast", 2],
])(
  "a reply that reports the tier %s costs %d times the standard price, regardless of the requested tier",
  async (service_tier, multiplier) => {
    expect((await requestReply({ fields: { service_tier } })).cost).toBeCloseTo(STANDARD_COST * multiplier, 9);
  },
);

test("charges $0.01 per search at any tier, and nothing for opening a page", async () => {
  const calls = ["search", "open_page", "search"].map((type) => ({
    item: { type: "web_search_call", action: { type } },
  }));
  const reply = await requestReply({ calls: [...calls, { outputText: "Found." }], fields: { service_tier: "flex" } });
  expect(reply.cost).toBeCloseTo(STANDARD_COST / 2 + 0.02, 9);
});

test("a deployment uses the traits of the model that its reply reports", async () => {
  const step = { outputText: "Done.", usage, fields: { model: "gpt-6.2-sol-2026-10-01" } };
  const { requestReply, model, openModel, requests, events } = await connectScripted(() => step, {
    settings: { model: "team" },
  });
  expect((await requestReply()).cost).toBeCloseTo(STANDARD_COST, 9);
  await requestReply();
  await openModel().respond(INITIAL_HISTORY, neverAborted);
  expect(requests.map(({ body, raw }) => [body.model, body.reasoning.effort, raw.includes("breakpoint")])).toEqual([
    ["team", undefined, false],
    ["team", "medium", true],
    ["team", "medium", true],
  ]);
  expect([model.compactAt, events.map(({ type }) => type)]).toEqual([231_200, ["cache.broken"]]);
});

test.each([
  ["claude-opus-5-6", 4, 20],
  ["claude-sonnet-5-6", 2, 10],
  ["claude-fable-5-2", 8, 40],
  ["claude-mythos-5-2", 8, 40],
  ["gemini-4-hydrogen", 1.5, 7.5],
  ["gemini-4-neon", 3, 15],
  ["gemini-4-carbon", 4, 20],
])(
  "%s costs $%d for input and $%d for output, and compacts at 170,000 tokens or later",
  async (name, input, output) => {
    const { requestReply, model } = await connectScripted([{ outputText: "Done.", usage }], {
      settings: { model: name },
    });
    expect((await requestReply()).cost).toBeCloseTo(input / 10 + output / 1000, 9);
    expect(model.compactAt).toBeGreaterThanOrEqual(170_000);
  },
);

test.each([
  ["claude-opus-9", "claude-fable-5-1"],
  ["us.anthropic.claude-saga-9-v1:0", "claude-opus-4-1"],
  ["gpt-9-nova", "gpt-6.2-cyber"],
  ["google/gemini-9-xenon", "gemini-4-carbon"],
  ["grok-9", "grok-4.7"],
])("the unlisted %s counts at no less than %s, also behind a local gateway", async (model, listedModel) => {
  const { cost, estimate } = await requestReply({}, model);
  expect({ cost, loopback: estimate?.loopback }).toEqual({ cost: null, loopback: false });
  expect(estimate!.cost).toBeGreaterThanOrEqual((await requestReply({}, listedModel)).cost!);
});

test("an unidentified deployment counts at OpenAI's highest price", async () => {
  expect((await requestReply({}, "team")).estimate!.cost).toBe((await requestReply({}, "gpt-9")).estimate!.cost);
});

test("an unlisted model counts at the price of one listed model, and the warning says how to set its own", async () => {
  const step = { usage: { ...usage, input_tokens_details: { cached_tokens: 90_000 } } };
  const { estimate, estimateWarning } = await requestReply(step, "gpt-9.1");
  expect(estimate!.cost).toBe((await requestReply(step, "gpt-6.2-cyber")).cost);
  expect(estimateWarning).toMatch(/^gpt-9\.1 has no known price.* \$40 input .*models: \{"gpt-9\.1": \{price: /);
});

test("a model of an unknown provider counts at the default model's price", async () => {
  expect(taskFileSchema.parse({}).models).toEqual([FALLBACK_PRICE_MODEL]);
  const estimate = { tokens: 101_000, cost: expect.closeTo(STANDARD_COST, 9), loopback: true };
  const options = { provider: { dialect: "portable" }, settings: { model: "team" } } as const;
  const { requestReply } = await connectScripted([{ outputText: "Done.", usage }], options);
  expect(await requestReply()).toMatchObject({ cost: null, estimate });
});

test("with no usage, the estimate is from the request's size, at the model's own price", async () => {
  const [cheap, fallback] = [await requestReply({ usage: null }, "gpt-6-luna"), await requestReply({ usage: null })];
  expect(fallback).toMatchObject({ usage: null, cost: null });
  expect(fallback.estimate!.tokens).toBeGreaterThan(100);
  expect(cheap.estimate!.cost).toBeCloseTo(fallback.estimate!.cost / 20, 9);
});

test("estimates the cost of a discarded reply, but not of a server error", async () => {
  const spent: any[] = [];
  const budget = createBudget({ spend: (spend) => spent.push(spend) });
  const { requestReply, events } = await connectScripted(
    [{ failed: "server_error" }, { incomplete: "steered", usage: null }],
    {
      settings: { budget },
    },
  );
  await requestReply();
  expect(spent).toMatchObject([{ cost: expect.any(Number) }]);
  expect(listBilledEvents(events)).toMatchObject([{ usage: spent[0].usage, cost: spent[0].cost }]);
});

const LARGE_HISTORY = [createMessage("user", "word".repeat(100_000))];
const TOOL_INPUT_DELTA = { type: "response.function_call_arguments.delta", delta: "word".repeat(1000) };
const openStream = (response: http.ServerResponse) => void response.write(formatSse(TOOL_INPUT_DELTA));
const COMPLETED_STREAM = formatSse(createCompletedEvent(createAssistantMessage("Done.")));

test.each([
  ["disconnected", formatSse(TOOL_INPUT_DELTA)],
  ["stalled", openStream],
])("a %s stream is billed at an estimate from its request and its output", async (_, response) => {
  const options = { provider: { idleTimeoutMs: 300 } };
  const { requestReply, events } = await connectWithResponses([response, COMPLETED_STREAM], options);
  await requestReply(LARGE_HISTORY);
  expect(listBilledEvents(events)).toMatchObject([{ cost: expect.closeTo(STANDARD_COST, 2) }]);
});

test("a cancelled stream is billed", async () => {
  const controller = new AbortController();
  const { model, events } = await connectScripted([{ outputText: "Done." }], {
    settings: { onDelta: () => controller.abort(new Error("Cancelled.")) },
  });
  await expect(model.respond(LARGE_HISTORY, controller.signal)).rejects.toThrow("Cancelled.");
  expect(listBilledEvents(events)).toMatchObject([{ cost: expect.closeTo(0.2, 2) }]);
});

test("the estimate for an interrupted stream counts the previous request as cached", async () => {
  const cachedUsage = { ...usage, input_tokens_details: { cached_tokens: 1 } };
  const { requestReply, events } = await connectScripted([
    { outputText: "One.", usage: cachedUsage },
    { outputText: "Two.", fault: "cut" },
  ]);
  await requestReply(LARGE_HISTORY);
  await requestReply(LARGE_HISTORY);
  expect(listBilledEvents(events)).toMatchObject([{ usage: { cached_input_tokens: usage.input_tokens } }]);
});

test.each<Step>([{ status: 500 }, { fault: "reset" }])("%j is not billed, since no stream opened", async (step) => {
  const { requestReply, events } = await connectScripted([step]);
  await requestReply();
  expect(listBilledEvents(events)).toEqual([]);
});

test.each([
  [5, false, true],
  [5, true, false],
  [4, true, true],
  [6, true, true],
])("a limit of $%d, with loopback %s, counts estimates and warns once: %s", (cost, loopback, isEnforced) => {
  const events: any[] = [];
  const budgets = {
    budget: createTaskBudget({ cost }),
    batchBudget: createBatchBudget({ defaultCost: DEFAULT_BATCH_COST_LIMIT }, () => ""),
  };
  const { spend } = createRequestBudget({ ...budgets, emit: (event) => events.push(event) });
  const request = {
    usage: null,
    cost: null,
    estimate: { tokens: 1, cost: 30, loopback },
    estimateWarning: "Unpriced.",
  };
  for (const recordSpend of [spend, spend, ...Array(2).fill(() => budgets.batchBudget.spend(request))])
    recordSpend(request);
  expect(budgets.budget.findReachedLimit("cost")?.message).toEqual(
    isEnforced ? expect.stringContaining("by an estimate") : undefined,
  );
  expect(budgets.batchBudget.findReachedLimit("cost")?.reason).toBe(loopback ? undefined : "batch_cost_limit");
  expect(events.map(({ code }) => code)).toEqual(isEnforced ? ["estimated_cost"] : []);
});
