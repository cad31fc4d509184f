import { describe, expect, test } from "@jest/globals";
import { classifyError } from "../../src/model/errors.ts";
import { ContextOverflowError } from "../../src/model/model.ts";
import { createMessage, isToolCall } from "../../src/transcript/items.ts";
import { applyEvent, createEmptyResult } from "../../src/transcript/result.ts";
import type { Step } from "../support/model-server.ts";
import { appendReply, INITIAL_HISTORY, neverAborted, useProviders } from "./support.ts";

const { connectScripted, connectModel, startServer } = useProviders();
const discardedCall = { shell: "lost" };

test.each<Step>([
  { status: 408 },
  { status: 429 },
  { status: 500 },
  { status: 502, body: "<html>Bad gateway</html>" },
  { status: 400, headers: { "x-should-retry": "true" } },
  { failed: "server_is_overloaded" },
  { failed: "a_code_of_the_future" },
  { failed: "rate_limit_exceeded", message: "Please try again in 5ms." },
  { fault: "reset" },
  { ...discardedCall, fault: "cut" },
  { ...discardedCall, incomplete: "a_reason_of_the_future" },
])("%j is discarded and retried with the same request", async (failure) => {
  const { requestReply, requests, events } = await connectScripted([failure, { shell: "kept" }]);
  const { items } = await requestReply();
  expect(items.filter(isToolCall).map((call) => call.arguments)).toEqual(['{"command":"kept"}']);
  expect(requests.map((request) => request.raw)).toEqual([requests[0]!.raw, requests[0]!.raw]);
  expect(events.filter(({ code }) => code !== "billed")).toEqual([
    expect.objectContaining({ type: "error", message: expect.stringContaining("Retrying in") }),
  ]);
});

test.each<[Step, string]>([
  [{ status: 401, code: "invalid_api_key" }, "provider_auth"],
  [{ status: 403 }, "provider_auth"],
  [{ status: 403, code: "model_not_found" }, "provider_error"],
  [{ status: 402 }, "provider_quota"],
  [{ status: 429, code: "insufficient_quota" }, "provider_quota"],
  [{ status: 429, code: "project_spend_limit_exceeded" }, "provider_quota"],
  [{ status: 429, body: '{"error":{"type":"budget_exceeded","code":"429","message":"Spent."}}' }, "provider_quota"],
  [
    { status: 403, message: 'm requires moderation on OpenAI. Your input was flagged for "violence".' },
    "model_refused",
  ],
  [{ failed: "credit_balance_exhausted" }, "provider_quota"],
  [{ status: 400 }, "provider_error"],
  [{ failed: "data_residency_mismatch" }, "provider_error"],
  [{ status: 400, code: "unsupported_value", param: "reasoning.effort" }, "provider_error"],
  [{ status: 503, headers: { "x-should-retry": "false" } }, "provider_error"],
  [{ status: 429, headers: { "retry-after": "86400" } }, "provider_error"],
  [{ status: 429, code: "rate_limit_exceeded", message: "Request too large for this model." }, "provider_error"],
  [{ status: 400, code: "invalid_prompt" }, "model_refused"],
  [{ failed: "cyber_policy" }, "model_refused"],
  [{ refuse: "I will not." }, "model_refused"],
  [{ outputText: "Half", incomplete: "content_filter" }, "model_refused"],
])("%j ends the task without a retry, with %s", async (failure, reason) => {
  const { requestReply, requests } = await connectScripted(() => failure);
  await expect(requestReply()).rejects.toMatchObject({ reason, message: expect.stringContaining("request req_1") });
  expect(requests).toHaveLength(1);
});

test.each<Step>([
  { status: 400, code: "context_length_exceeded" },
  { failed: "context_length_exceeded" },
  { status: 413, body: "<html>Too large</html>" },
  { status: 400, body: '{"error":{"code":400,"type":"exceed_context_size_error","message":"Too long"}}' },
  { status: 400, message: "This model's maximum context length is 4096 tokens." },
  { ...discardedCall, incomplete: "max_output_tokens", tokens: 900_000 },
  { tokens: 900_000 },
  ...[
    // vLLM
    "The engine prompt length 40000 exceeds the max_model_len 32768. Please reduce prompt.",
    "Prompt length of 5016 is longer than the maximum model length of 4096.",
    // llama.cpp
    "request (8293 tokens) exceeds the available context size (8192 tokens), try increasing it",
    // LM Studio
    "However, the model is loaded with context length of only 32768 tokens, which is not enough.",
    "The number of tokens to keep from the initial prompt is greater than the context length.",
    "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)",
    "Reached context length of 4096 tokens with model (arch: qwen3vlmoe)",
    "Context size has been exceeded",
    // Ollama
    "prompt too long; exceeded max context length by 1539 tokens",
    // Anthropic, Bedrock, Gemini and xAI behind a gateway
    "prompt is too long: 213462 tokens > 200000 maximum",
    "Input is too long for requested model.",
    "The input token count (1196265) exceeds the maximum number of tokens allowed",
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
  ].map((message) => ({ status: 400, message })),
])("%j is an overflow", async (failure) => {
  await expect((await connectScripted([failure])).requestReply()).rejects.toBeInstanceOf(ContextOverflowError);
});

test.each<[Step, number]>([
  [{ status: 503, message: "Down for repairs" }, 9],
  [{ status: 429, message: "Down for repairs" }, 11],
  [{ failed: "server_error", message: "Down for repairs" }, 9],
])("a persistent %j fails after %d requests, with the provider's message", async (failure, count) => {
  const { requestReply, requests } = await connectScripted(() => failure);
  const message = expect.stringMatching(new RegExp(`Down for repairs .*request req_${count}`));
  await expect(requestReply()).rejects.toMatchObject({ reason: "provider_error", message });
  expect(requests).toHaveLength(count);
});

test.each([
  ["vLLM", 400, "m is not a multimodal model"],
  ["llama.cpp", 500, "image input is not supported - hint: you may need to provide the mmproj"],
  ["OpenRouter", 404, "No endpoints found that support image input"],
  ["Ollama", 400, "this model does not support image input"],
  ["Ollama", 400, "Multimodal data provided, but model does not support multimodal requests."],
  ["Ollama", 500, "this model is missing data required for image input"],
])("omits images when %s returns %d %j", async (_, status, message) => {
  const { requestReply, events } = await connectScripted([{ status, message }]);
  await requestReply([...INITIAL_HISTORY, createMessage("user", "Look.", ["data:image/png;base64,AAAA"])]);
  expect(events.at(-1)).toEqual({ type: "cache.broken", cause: "The server refused images." });
});

test("a refused connection fails with a hint", async () => {
  const { server, url } = await startServer(() => {});
  server.close();
  const { requestReply, events } = connectModel(url);
  await expect(requestReply()).rejects.toThrow(/cannot be reached.*ECONNREFUSED.*base_url/);
  expect(events).toHaveLength(6);
});

test("retries a stalled stream twice, doubling the idle timeout each time", async () => {
  const { requestReply, events } = await connectScripted(() => ({ fault: "stall" }), {
    provider: { idleTimeoutMs: 20 },
  });
  await expect(requestReply()).rejects.toThrow(/nothing for 0.08s.*idle_timeout/);
  expect(events.filter(({ code }) => code === "stalled")).toHaveLength(2);
});

describe("the signal's reason is thrown", () => {
  const reason = new Error("Out of time.");
  test.each<[string, Step]>([
    ["from a stream", { fault: "stall" }],
    ["from a retry delay", { status: 429, headers: { "retry-after": "300" } }],
  ])("%s", async (_, step) => {
    const controller = new AbortController();
    const { model } = await connectScripted(() => {
      setTimeout(() => controller.abort(reason), 30);
      return step;
    });
    await expect(model.respond(INITIAL_HISTORY, controller.signal)).rejects.toBe(reason);
  });
});

test("a rate limit pauses the provider's other threads", async () => {
  const { openModel, requests } = await connectScripted([{ status: 429, headers: { "retry-after": "300" } }]);
  const controller = new AbortController();
  let first: Promise<unknown> | undefined;
  await new Promise((emit) => {
    first = openModel({ emit }).respond(INITIAL_HISTORY, controller.signal);
  });
  await expect(openModel().respond(INITIAL_HISTORY, AbortSignal.timeout(100))).rejects.toMatchObject({
    name: "TimeoutError",
  });
  controller.abort();
  await expect(first).rejects.toMatchObject({ name: "AbortError" });
  expect(requests).toHaveLength(1);
});

test("retries a rate limit indefinitely while other threads succeed", async () => {
  const other = JSON.parse(JSON.stringify(INITIAL_HISTORY).replace("the work", "THREAD-other"));
  const { requestReply, openModel } = await connectScripted(async (request, index) => {
    if (request.thread || index === 15) return { outputText: "Through." };
    await openModel().respond(other, neverAborted);
    return { status: 429 };
  });
  expect((await requestReply()).requestId).toBe("req_31");
});

test.each<[Record<string, string>, string, number]>([
  [{ "retry-after-ms": "1500", "retry-after": "9" }, "", 1500],
  [{ "retry-after": "2" }, "try again in 9s", 2000],
  [{ "retry-after": "Thu, 01 Jan 2015 00:00:00 GMT" }, "", 0],
  [{ "retry-after": "soon" }, "", 0],
  [{}, "Please try again in 1.5s. Visit", 1500],
  [{}, "Please try again in 28ms.", 28],
  [{}, "Please try again in 1m12s.", 72_000],
  [{}, "Please retry after 6 seconds.", 6000],
])("the retry delay for %j and %j is %d ms", (headers, message, expectedMs) => {
  expect(classifyError({ error: { message } }, 429, headers).retryAfterMs).toBe(expectedMs);
});

test("parses a date in retry-after", () => {
  const inAnHour = new Date(Date.now() + 3_600_000).toUTCString();
  expect(classifyError({}, 429, { "retry-after": inAnHour }).retryAfterMs / 3_600_000).toBeCloseTo(1, 1);
});

describe("spending", () => {
  test("on discarded attempts is recorded separately from the reply's", async () => {
    const { requestReply, events } = await connectScripted([
      { incomplete: "steered", tokens: 1000 },
      { ...discardedCall, incomplete: "steered", tokens: 1000 },
      { outputText: "Hi", tokens: 1000 },
    ]);
    const reply = await requestReply();
    expect(reply).toMatchObject({ usage: { input_tokens: 1000, output_tokens: 20 }, contextTokens: 1020 });
    expect(events.reduce(applyEvent, createEmptyResult("job")).cost).toBeCloseTo(2 * (0.002 + 0.0002), 9);
  });

  test("is included in the result when every attempt fails", async () => {
    const { requestReply, events } = await connectScripted(() => ({ incomplete: "steered", tokens: 1000 }));
    await expect(requestReply()).rejects.toThrow("incomplete");
    expect(events.reduce(applyEvent, createEmptyResult("job"))).toMatchObject({
      steps: 0,
      usage: { input_tokens: 5000 },
    });
  });

  test.each([null, {}, { input_tokens: 0, output_tokens: 0 }])("is unknown with a usage of %j", async (usage) => {
    const { requestReply } = await connectScripted([{ outputText: "Hi", usage }]);
    expect(await requestReply()).toMatchObject({ usage: null, cost: null, contextTokens: null });
  });
});

describe("call ids", () => {
  const listCallIds = ({ items }: any) => items.filter(isToolCall).map((call: any) => call.call_id);

  test("that a server reuses or omits are replaced", async () => {
    const ids = ["call_1", "call_1", "", ""];
    const step = { calls: ids.map((callId, index) => ({ shell: `echo ${index}`, callId })) };
    const { requestReply, validationErrors } = await connectScripted([step, step]);
    const first = await requestReply();
    const second = await requestReply(appendReply(INITIAL_HISTORY, first));
    await requestReply(appendReply(appendReply(INITIAL_HISTORY, first), second));
    expect(new Set([...listCallIds(first), ...listCallIds(second)]).size).toBe(8);
    expect([...listCallIds(first), ...listCallIds(second)]).toEqual(Array(8).fill(expect.stringMatching(/^call_\d+$/)));
    expect(validationErrors).toEqual([]);
  });

  test("identify a duplicate call, which is removed", async () => {
    const call = { shell: "echo x >> count", callId: "same" };
    expect(listCallIds(await (await connectScripted([{ calls: [call, call] }])).requestReply())).toEqual(["same"]);
  });
});

test("normalizes a malformed tool call", async () => {
  const item = { type: "function_call", call_id: "c", name: "functions.shell", arguments: { a: 1 }, created_by: "x" };
  const { items } = await (await connectScripted([{ item }])).requestReply();
  expect(items.at(-1)).toEqual({ type: "function_call", call_id: "c", name: "functions_shell", arguments: '{"a":1}' });
});
