import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { attachReasoningBlocks } from "../../src/model/ai-sdk/chat-reasoning.ts";
import { ContextOverflowError } from "../../src/model/model.ts";
import { createMessage, getContentText } from "../../src/transcript/items.ts";
import { CHAT_DONE, CLAUDE_DONE, createChatChunk, createClaudeStream, TEXT } from "./streams.ts";
import {
  appendReply,
  type ConnectOptions,
  createAssistantMessage,
  formatSse,
  INITIAL_HISTORY,
  neverAborted,
  TEST_API_KEY,
  useProviders,
} from "./support.ts";

const { connectBackEnds, connectWithResponses } = useProviders();
const createOptions = (
  api: "chat" | "anthropic",
  model: string,
  { settings, provider, ...rest }: ConnectOptions = {},
): ConnectOptions => ({
  provider: { api, dialect: "portable", ...provider },
  settings: { model, ...settings },
  ...rest,
});
const createClaudeOptions = (options?: ConnectOptions) => createOptions("anthropic", "claude-opus-5-5", options);
const createChatOptions = (options?: ConnectOptions) => createOptions("chat", "mine", options);
const MODEL_CASES = [
  createClaudeOptions(),
  createOptions("chat", "gemini-3.5-flash"),
  createOptions("chat", "deepseek-reasoner"),
].map((options) => [options.settings!.model, options] as const);
const IMAGE = { type: "input_image", image_url: "data:image/png;base64,AAAA" };

describe.each(MODEL_CASES)("%s", (_, options) => {
  test("resends reasoning for any sequence of steps, including from a saved history", async () => {
    const text = fc.string({ unit: "binary" }).map((value) => `x${value}`);
    const step = fc.oneof(...["shell", "outputText"].map((kind) => text.map((value) => ({ [kind]: value }))));
    const turn = fc.record({ step, output: fc.oneof(text, fc.constant([IMAGE])), note: fc.option(text) });
    const property = fc.property(fc.array(turn, { minLength: 1, maxLength: 4 }), async (turns) => {
      const { requestReply, openModel, protocolErrors } = await connectBackEnds(
        turns.map(({ step }) => step),
        options,
      );
      let history = INITIAL_HISTORY;
      for (const { step, output, note } of turns) {
        const reply = await requestReply(history);
        const last: any = reply.items.at(-1);
        expect(step.shell ? JSON.parse(last.arguments).command : getContentText(last.content)).toBe(
          step.shell ?? step.outputText,
        );
        history = appendReply(history, reply, output);
        if (note || step.outputText) history.push(createMessage("developer", note ?? "Go on."));
      }
      await openModel().respond(JSON.parse(JSON.stringify(history)), neverAborted);
      expect(protocolErrors).toEqual([]);
    });
    await fc.assert(property, { seed: 1, numRuns: 6 });
  });

  test("has no compaction, and accepts a summary request without tools", async () => {
    const { requestReply, model, openModel, requests, protocolErrors } = await connectBackEnds(
      [{ shell: "ls" }],
      options,
    );
    const history = appendReply(INITIAL_HISTORY, await requestReply(), "a.txt");
    expect(await model.compact(history, neverAborted)).toBeUndefined();
    const reply = await openModel({ ...options.settings, tools: [] }).respond(
      [...history, createMessage("user", "Sum up.")],
      neverAborted,
    );
    expect(protocolErrors).toEqual([]);
    expect(requests).toHaveLength(2);
    expect(reply.usage).toMatchObject({ output_tokens: 20 });
    expect(requests[1].raw).toMatch(/^(?!.*cache_control).*You called shell.*a\.txt/);
  });
});

describe("the anthropic API", () => {
  test("receives the key in x-api-key, and streams deltas", async () => {
    const deltas: string[] = [];
    const { requestReply, requests } = await connectBackEnds(
      [],
      createClaudeOptions({ settings: { onDelta: (text) => deltas.push(text) } }),
    );
    expect((await requestReply()).requestId).toBe("req_1");
    expect(requests[0]).toMatchObject({
      url: "/v1/messages",
      headers: { "x-api-key": TEST_API_KEY, "anthropic-version": "2023-06-01" },
    });
    expect(requests[0].headers).not.toHaveProperty("authorization");
    expect(deltas.join("")).toBe("I should take the next step.Done.");
  });

  test("hits the prompt cache in the next step and in another task, at the listed price", async () => {
    const { requestReply, openModel } = await connectBackEnds([{ shell: "ls", tokens: 5000 }], createClaudeOptions());
    const first = await requestReply();
    expect(first.usage).toMatchObject({ input_tokens: 5000, cache_write_input_tokens: 5000 });
    expect(first.cost).toBeCloseTo((5000 * 5 + 20 * 20) / 1e6, 9);
    expect((await requestReply(appendReply(INITIAL_HISTORY, first))).usage!.cached_input_tokens).toBeGreaterThan(0);
    const other = await openModel().respond(
      INITIAL_HISTORY.with(-1, createMessage("user", "Other work.")),
      neverAborted,
    );
    expect(other.usage!.cached_input_tokens).toBeGreaterThan(0);
  });

  test.each([
    ["claude-opus-5-5", null, { thinking: { type: "adaptive", display: "summarized" }, max_tokens: 128_000 }],
    ["claude-opus-5-5", "minimal", { output_config: { effort: "low" } }],
    ["claude-sonnet-4-6", "none", { thinking: { type: "disabled" } }],
    ["claude-opus-5-6", "none", { output_config: { effort: "low" } }],
    ["claude-haiku-4-5-20251001", "low", { thinking: { type: "enabled", budget_tokens: 2048 }, max_tokens: 64_000 }],
    ["my-deployment", null, { max_tokens: 32_000 }],
  ] as const)("requests %s at effort %s with %j", async (model, effort, fields) => {
    const { requestReply, bodies } = await connectWithResponses(
      [CLAUDE_DONE],
      createOptions("anthropic", model, { settings: { effort, tier: "flex" } }),
    );
    await requestReply();
    expect(bodies[0]).toMatchObject(fields);
    expect(bodies[0]).not.toHaveProperty("service_tier");
  });

  test.each(["claude-opus-5-6", "claude-sonnet-5-6"])("does not disable the thinking of %s", async (model) => {
    const options = createOptions("anthropic", model, { settings: { effort: "none" } });
    const { requestReply, bodies } = await connectWithResponses([CLAUDE_DONE], options);
    await requestReply();
    expect(bodies[0].thinking?.type).not.toBe("disabled");
  });

  test("uses a thinking budget for a model that rejects adaptive thinking", async () => {
    const { requestReply, bodies } = await connectWithResponses(
      [[400, { message: "adaptive thinking is not supported on this model" }], CLAUDE_DONE],
      createOptions("anthropic", "alias"),
    );
    await requestReply();
    expect(bodies.map(({ thinking }) => thinking.type)).toEqual(["adaptive", "enabled"]);
  });

  test("resends redacted thinking", async () => {
    const redacted = { type: "redacted_thinking", data: "sealed" };
    const { requestReply, bodies } = await connectWithResponses(
      [createClaudeStream([redacted, TEXT])],
      createClaudeOptions(),
    );
    await requestReply([...appendReply(INITIAL_HISTORY, await requestReply()), createMessage("user", "More.")]);
    expect(bodies[1].messages[1].content).toEqual([redacted, { type: "text", text: "Done." }]);
  });

  test("omits only the thinking that precedes a change to the history", async () => {
    const { requestReply, openModel, requests } = await connectBackEnds(
      [{ shell: "one" }, { shell: "two" }],
      createClaudeOptions(),
    );
    const masked = appendReply(INITIAL_HISTORY, await requestReply()).with(2, createMessage("user", "Do the ***."));
    const resumed = openModel();
    await resumed.respond(appendReply(masked, await resumed.respond(masked, neverAborted)), neverAborted);
    const signatureCounts = requests.map(({ raw }: any) => raw.split('"signature"').length - 1);
    expect(signatureCounts).toEqual([0, 1, 0, 1]);
  });
});

describe("the chat API", () => {
  test("sends only standard fields in the portable dialect", async () => {
    const { requestReply, bodies } = await connectWithResponses([CHAT_DONE], createChatOptions({ unattended: true }));
    expect(await requestReply()).toMatchObject({ items: [createAssistantMessage("Done.")], usage: null });
    expect(Object.keys(bodies[0]).sort()).toEqual(["messages", "model", "stream", "stream_options", "tools"]);
  });

  test("sends OpenAI its effort, cache key, breakpoint and tier, and is priced by the tier", async () => {
    const usage = {
      prompt_tokens: 1000,
      completion_tokens: 100,
      prompt_tokens_details: { cached_tokens: 500, cache_write_tokens: 400 },
    };
    const options = createOptions("chat", "gpt-6.1-terra", {
      provider: { dialect: "openai" },
      settings: { effort: "none" },
      unattended: true,
    });
    const { requestReply, bodies } = await connectWithResponses(
      [CHAT_DONE + formatSse({ choices: [], usage, service_tier: "flex" })],
      options,
    );
    expect((await requestReply()).cost).toBeCloseTo((100 + 500 * 0.05 + 400 * 1.25 + 100 * 5) / 2e6, 9);
    expect(bodies[0]).toMatchObject({
      store: false,
      reasoning_effort: "none",
      service_tier: "flex",
      prompt_cache_key: expect.any(String),
    });
    expect(bodies[0].messages[1].content).toEqual([
      { type: "text", text: "Project rules.", prompt_cache_breakpoint: { mode: "explicit" } },
    ]);
  });

  test("sends GPT-5.4 no default effort, with which it would reject tools", async () => {
    const options = createOptions("chat", "gpt-5.4", { provider: { dialect: "openai" } });
    const { requestReply, bodies } = await connectWithResponses([CHAT_DONE], options);
    await requestReply();
    expect(bodies[0]).not.toHaveProperty("reasoning_effort");
  });

  test("adds cache breakpoints and resends signed thinking for Claude behind a gateway", async () => {
    const fragments = [{ thinking: "Hm" }, { thinking: "m." }, { thinking: "", signature: "sig" }];
    const call = { index: 0, id: "c1", function: { name: "shell", arguments: "{}" } };
    const reply = formatSse(
      ...fragments.map((fragment) => createChatChunk({ thinking_blocks: [{ type: "thinking", ...fragment }] })),
      createChatChunk({ tool_calls: [call] }, "tool_calls"),
    );
    const { requestReply, bodies } = await connectWithResponses(
      [reply, CHAT_DONE],
      createOptions("chat", "anthropic/claude-opus-5-5"),
    );
    await requestReply(appendReply(INITIAL_HISTORY, await requestReply()));
    const { messages } = bodies[1];
    expect(messages[4]).toMatchObject({ content: "ok", cache_control: { type: "ephemeral" } });
    expect(messages[3].thinking_blocks).toEqual([{ type: "thinking", thinking: "Hmm.", signature: "sig" }]);
    expect(messages.map((entry: object) => JSON.stringify(entry).includes("cache_control"))).toEqual([
      false,
      true,
      true,
      false,
      true,
    ]);
  });

  test("merges OpenRouter's reasoning blocks for any chunking", async () => {
    const block = fc.record({
      fragments: fc.array(fc.string(), { minLength: 1 }),
      signature: fc.base64String({ minLength: 4 }),
      isSealed: fc.boolean(),
    });
    const property = fc.property(fc.array(block, { minLength: 1 }), (blocks) => {
      const type = "reasoning.text";
      const expectedBlocks = blocks.map(({ fragments, signature, isSealed }) =>
        isSealed ? { type: "reasoning.encrypted", data: signature } : { type, text: fragments.join(""), signature },
      );
      const streamed = blocks.flatMap(({ fragments, signature, isSealed }, index): object[] =>
        isSealed
          ? [expectedBlocks[index]!]
          : [...fragments.map((text) => ({ type, text, signature: null })), { type, signature }],
      );
      const [first] = attachReasoningBlocks(
        [],
        streamed.map((fragment) => ({ reasoning_details: [fragment] })),
      );
      expect(first?.chat_fields).toEqual({ reasoning_details: expectedBlocks });
    });
    await fc.assert(property, { seed: 1 });
  });

  test.each([
    ["property 'reasoning_content' is unsupported", "reasoning_content"],
    ["Unrecognized request argument supplied: stream_options", "stream_options"],
    ["openai does not support parameters: ['reasoning_effort']", "reasoning_effort"],
  ])("omits the field after the error %j", async (errorMessage, field) => {
    const { requestReply, bodies } = await connectWithResponses(
      [[400, { message: errorMessage }], CHAT_DONE],
      createChatOptions({ settings: { effort: "low" } }),
    );
    await requestReply([
      ...INITIAL_HISTORY,
      { type: "reasoning", content: [{ text: "Hm." }] },
      createAssistantMessage("So.") as any,
      createMessage("user", "More."),
    ]);
    expect(bodies.map((body) => JSON.stringify(body).includes(field))).toEqual([true, false]);
  });
});

describe("errors", () => {
  const overloaded = { type: "error", error: { type: "overloaded_error", message: "Overloaded" } };
  const started = { type: "message_start", message: { usage: { input_tokens: 1 } } };
  test.each<[string, string, any]>([
    ["anthropic", "rate_limit", [429, { type: "rate_limit_error" }]],
    ["anthropic", "unavailable", [529, overloaded.error]],
    ["anthropic", "unavailable", formatSse(overloaded)],
    ["anthropic", "unavailable", formatSse(started, overloaded)],
    [
      "anthropic",
      "rate_limit",
      formatSse(started, { type: "error", error: { type: "rate_limit_error", message: "Wait" } }),
    ],
    ["anthropic", "bad_reply", CLAUDE_DONE.replace(/data: {"type":"message_stop.*/, "")],
    ["anthropic", "bad_reply", `${formatSse(started)}data: {"type":"content_bl\n\n`],
    [
      "chat",
      "bad_reply",
      formatSse(createChatChunk({ tool_calls: [{ index: 0, id: "c", function: { name: "shell", arguments: "{}" } }] })),
    ],
    ["chat", "bad_reply", formatSse(createChatChunk({ content: "Calling" }, "MALFORMED_FUNCTION_CALL"))],
    ["chat", "bad_reply", ""],
    [
      "chat",
      "unavailable",
      formatSse({ ...createChatChunk({ content: "" }, "error"), error: { code: 502, message: "Gone" } }),
    ],
  ])("%s retries after the error %s (%#)", async (api, code, failure) => {
    const { requestReply, events } = await (api === "chat"
      ? connectWithResponses([failure, CHAT_DONE], createChatOptions())
      : connectWithResponses([failure, CLAUDE_DONE], createClaudeOptions()));
    expect((await requestReply()).items).toEqual([createAssistantMessage("Done.")]);
    expect(events.map((event) => event.code).filter((entry) => entry !== "billed")).toEqual([code]);
  });

  test.each<[string, string, any]>([
    ["anthropic", "provider_auth", [401, { type: "authentication_error" }]],
    [
      "anthropic",
      "provider_quota",
      [400, { type: "invalid_request_error", message: "Your credit balance is too low" }],
    ],
    ["anthropic", "model_refused", createClaudeStream([], "refusal")],
    ["chat", "model_refused", formatSse(createChatChunk({ refusal: "No." }, "stop"))],
    ["chat", "provider_auth", [400, [{ error: { code: 400, message: "Please pass a valid API key" } }]]],
    ["chat", "provider_quota", [200, { code: "insufficient_quota" }]],
    ["chat", "provider_error", [200, "Unexpected endpoint"]],
  ])("%s ends with %s without a retry (%#)", async (api, reason, failure) => {
    const { requestReply, bodies } = await connectWithResponses(
      [failure],
      api === "chat" ? createChatOptions() : createClaudeOptions(),
    );
    await expect(requestReply()).rejects.toMatchObject({ reason });
    expect(bodies).toHaveLength(1);
  });

  test.each<any>([
    [[400, { message: "prompt is too long: 210000 tokens > 200000 maximum" }]],
    [createClaudeStream([TEXT], "model_context_window_exceeded")],
  ])("an exceeded context window is an overflow (%#)", async (failure) => {
    await expect((await connectWithResponses([failure], createClaudeOptions())).requestReply()).rejects.toBeInstanceOf(
      ContextOverflowError,
    );
  });

  test("retries a stalled stream, and accepts one that stays open after its last event", async () => {
    const writeUnterminated = (text: string) => (response: any) => response.write(text);
    const { requestReply, events } = await connectWithResponses(
      [writeUnterminated(formatSse(started)), writeUnterminated(CLAUDE_DONE)],
      createClaudeOptions({ provider: { idleTimeoutMs: 300 } }),
    );
    expect((await requestReply()).items).toEqual([createAssistantMessage("Done.")]);
    expect(events.map(({ code }) => code)).toEqual(["billed", "stalled"]);
  });

  test("an aborted request rejects with the signal's reason", async () => {
    const controller = new AbortController();
    const { model } = await connectWithResponses([() => controller.abort(new Error("Cancelled"))], createChatOptions());
    await expect(model.respond(INITIAL_HISTORY, controller.signal)).rejects.toThrow("Cancelled");
  });
});
