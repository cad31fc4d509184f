// Deviations from the Responses API in gateways and local servers.
import { describe, expect, test } from "@jest/globals";
import { ContextOverflowError } from "../../src/model/model.ts";
import { createMessage, type HistoryItem } from "../../src/transcript/items.ts";
import type { Step } from "../support/model-server.ts";
import {
  appendReply,
  createAssistantMessage,
  createCompletedEvent,
  formatSse,
  INITIAL_HISTORY,
  neverAborted,
  useProviders,
} from "./support.ts";

const { connectScripted, connectWithResponses } = useProviders();
const portable = { provider: { dialect: "portable" } } as const;

describe("the two copies of an item", () => {
  const createDoneEvent = (output_index: number, item: object) => ({
    type: "response.output_item.done",
    output_index,
    item,
  });
  const createReasoning = (encrypted_content?: string | null) => ({
    type: "reasoning",
    id: "rs_1",
    summary: [],
    encrypted_content,
  });
  const call = { type: "function_call", id: "fc_1", call_id: "c1", name: "shell", arguments: "{}" };
  test.each([
    [
      "signed only in the last event, and out of order",
      [
        createDoneEvent(1, call),
        createDoneEvent(0, createReasoning(null)),
        createCompletedEvent(createReasoning("signed"), call),
      ],
    ],
    [
      "signed twice",
      [
        createDoneEvent(0, createReasoning("signed")),
        createDoneEvent(1, call),
        createCompletedEvent(createReasoning("other"), call),
      ],
    ],
    [
      "out of order, with an empty last event",
      [createDoneEvent(1, call), createDoneEvent(0, createReasoning("signed")), createCompletedEvent()],
    ],
    [
      "signed in a last event that lacks the call",
      [
        createDoneEvent(0, createReasoning()),
        createDoneEvent(1, call),
        createCompletedEvent(createReasoning("signed")),
      ],
    ],
  ])("are merged when reasoning is %s", async (_, events) => {
    expect((await (await connectWithResponses([formatSse(...events)])).requestReply()).items).toEqual([
      createReasoning("signed"),
      call,
    ]);
  });
});

test("a long call id is resent unchanged, unless the server rejects it", async () => {
  const callId = `call_1__thought__${"c2ln".repeat(80)}`;
  const refusal = { status: 400, param: "input[4].call_id", message: "Invalid 'input[4].call_id': string too long." };
  const { requestReply, requests, validationErrors } = await connectScripted(
    [{ shell: "ls", callId }, refusal],
    portable,
  );
  await requestReply(appendReply(INITIAL_HISTORY, await requestReply()));
  expect([requests.map(({ raw }) => raw.includes(callId)), validationErrors]).toEqual([[false, true, false], []]);
});

test.each([
  ["anthropic/claude-opus-5-5", {}, { type: "ephemeral" }],
  ["alias", { alias: { cacheControl: true } }, { type: "ephemeral" }],
  ["alias", {}, undefined],
])("%s with %j gets the cache_control: %j", async (model, models, mark) => {
  const { requestReply, requests } = await connectScripted([], { ...portable, models, settings: { model } });
  await requestReply();
  expect(requests[0]!.body.cache_control).toEqual(mark);
});

test("a summary request contains no tool call, reasoning or cache_control", async () => {
  const settings = { model: "claude-opus-5-5" };
  const { requestReply, openModel, requests } = await connectScripted([{ shell: "ls" }], { ...portable, settings });
  await openModel({ ...settings, tools: [] }).respond(
    appendReply(INITIAL_HISTORY, await requestReply(), "a.txt"),
    neverAborted,
  );
  expect(requests[1]!.raw).toMatch(/^(?!.*(function_call|reasoning|cache_control)).*You called shell.*a\.txt/);
});

test.each<Step>([
  { status: 429, code: "billing_not_active" },
  { status: 400, code: "billing_hard_limit_reached" },
  { status: 400, message: "AnthropicException - Your credit balance is too low to access the Anthropic API." },
])("%j is a quota error", async (step) => {
  const { requestReply, requests } = await connectScripted([step], { unattended: true });
  await expect(requestReply()).rejects.toMatchObject({ reason: "provider_quota" });
  expect(requests).toHaveLength(1);
});

describe("compaction", () => {
  test("that returns 500 is attempted once per model", async () => {
    const { model, openModel, requests } = await connectScripted([], { ...portable, compact: { status: 500 } });
    for (const candidate of [model, model, openModel(), openModel({ model: "other" })])
      expect(await candidate.compact(INITIAL_HISTORY, neverAborted)).toBeUndefined();
    expect(requests.map(({ body }) => body.model)).toEqual(["gpt-6.2-sol", "other"]);
  });

  test("that rejects `reasoning` does not affect later requests", async () => {
    const { model, requestReply, requests } = await connectScripted([], {
      compact: { status: 400, code: "unknown_parameter", param: "reasoning" },
    });
    await model.compact(INITIAL_HISTORY, neverAborted);
    await requestReply();
    expect(requests.map(({ body }) => body.reasoning?.effort)).toEqual(["medium", undefined, "medium"]);
  });
});

describe("images", () => {
  /** Returns a data URL of a PNG header with these dimensions, followed by `padding` bytes. */
  function createPngUrl(width: number, height: number, padding = 0) {
    const start = Buffer.from("89504e470d0a1a0a0000000d494844520000000000000000", "hex");
    start.writeUInt32BE(width, 16);
    start.writeUInt32BE(height, 20);
    return `data:image/png;base64,${Buffer.concat([start, Buffer.alloc(padding + 9)]).toString("base64")}`;
  }
  const images = {
    long: createPngUrl(10, 9000),
    large: createPngUrl(7000, 7000),
    heavy: createPngUrl(100, 100, 999),
    newest: createPngUrl(1, 1),
  };

  test.each<[keyof typeof images, Step]>([
    [
      "large",
      {
        status: 400,
        message: "The image you provided requires 47961 patches after processing, exceeding the limit of 30000.",
      },
    ],
    ["long", { status: 400, message: "At least one of the image dimensions exceed max allowed size: 8000 pixels" }],
    ["heavy", { status: 400, message: "image exceeds 5 MB maximum" }],
    ["heavy", { failed: "image_too_large" }],
    ["newest", { status: 400, message: "Could not process image" }],
    ["newest", { failed: "image_parse_error" }],
    ["newest", { failed: "image_too_small" }],
    ["newest", { failed: "invalid_base64_image" }],
    ["newest", { failed: "empty_image_file" }],
  ])("omits only the %s image after %j", async (name, rejection) => {
    const { requestReply, requests } = await connectScripted([rejection]);
    await requestReply([...INITIAL_HISTORY, createMessage("user", "See.", Object.values(images))]);
    const [, ...parts] = requests[1]!.body.input.at(-1).content;
    const note = { type: "input_text", text: expect.stringContaining("the server refused it") };
    expect(parts).toEqual(
      Object.entries(images).map(([candidate, image_url]) =>
        candidate === name ? note : { type: "input_image", detail: "high", image_url },
      ),
    );
  });
});

describe("silent prompt truncation", () => {
  const createMessageOfWords = (count: number) => createMessage("user", "some text ".repeat(count / 2));
  const connectWithTokenCounts = (...counts: number[]) =>
    connectScripted(
      counts.map((tokens) => ({ outputText: "Done.", tokens })),
      portable,
    );

  test.each([
    [3000, 1500],
    [2000, 2050],
  ])("is detected on the first request, when the server counts %d words as %d tokens", async (count, tokens) => {
    const pendingReply = (await connectWithTokenCounts(tokens)).requestReply([
      ...INITIAL_HISTORY,
      createMessageOfWords(count),
    ]);
    await expect(pendingReply).rejects.toBeInstanceOf(ContextOverflowError);
    await expect(pendingReply).rejects.toThrow(`truncated the prompt to ${tokens} tokens`);
  });

  test("is detected when the token count stays constant while the history grows", async () => {
    const { requestReply } = await connectWithTokenCounts(4000, 4050, 4020);
    const history = [
      ...INITIAL_HISTORY,
      createMessageOfWords(1000),
      createMessageOfWords(300),
      createMessageOfWords(1000),
    ];
    await requestReply(history.slice(0, -2));
    await requestReply(history.slice(0, -1));
    await expect(requestReply(history)).rejects.toBeInstanceOf(ContextOverflowError);
  });

  test("is not reported after compaction, for dropped reasoning, or if the server does not count tokens", async () => {
    const { requestReply } = await connectWithTokenCounts(9000, 5000, 2048, 1);
    const history: HistoryItem[] = [
      ...INITIAL_HISTORY,
      { type: "reasoning", content: [{ text: "hm ".repeat(4000) }] },
      createAssistantMessage("So.") as HistoryItem,
    ];
    for (const candidate of [
      history,
      [...history, createMessageOfWords(10)],
      INITIAL_HISTORY,
      [createMessageOfWords(5000)],
    ])
      await expect(requestReply(candidate)).resolves.toBeDefined();
  });
});
