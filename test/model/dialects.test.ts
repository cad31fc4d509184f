import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { toWellFormedJson } from "../../src/model/json-body.ts";
import { createMessage, getContentText, type HistoryItem } from "../../src/transcript/items.ts";
import type { Step } from "../support/model-server.ts";
import {
  appendReply,
  type ConnectOptions,
  createAssistantMessage,
  createCompletedEvent,
  formatSse,
  INITIAL_HISTORY,
  PREAMBLE,
  useProviders,
} from "./support.ts";

const { connectScripted, connectModel, startServer } = useProviders();
const IMAGE = { type: "input_image", image_url: "data:image/png;base64,AAAA" };
const portable = { provider: { dialect: "portable" } } as const;
const strictSchema = {
  type: "object",
  properties: { n: { type: "integer" } },
  required: ["n"],
  additionalProperties: false,
};

async function captureRequestBody(options: ConnectOptions = {}, history: HistoryItem[] = INITIAL_HISTORY) {
  const { requestReply, requests } = await connectScripted([], options);
  await requestReply(history);
  return requests[0]!.body;
}

describe("the openai dialect", () => {
  test("is stateless, requests reasoning and marks the end of the shared prefix", async () => {
    const marked = { type: "input_text", text: "Project rules.", prompt_cache_breakpoint: { mode: "explicit" } };
    expect(await captureRequestBody({ settings: { webSearch: "cached" } })).toEqual({
      model: "gpt-6.2-sol",
      instructions: "Be useful.",
      tools: [
        expect.objectContaining({ type: "function", name: "shell", strict: false }),
        expect.objectContaining({
          type: "custom",
          format: { type: "grammar", syntax: "lark", definition: "start: /.+/" },
        }),
        { type: "web_search", external_web_access: false },
      ],
      input: [INITIAL_HISTORY[0], { ...INITIAL_HISTORY[1], content: [marked] }, INITIAL_HISTORY[2]],
      prompt_cache_key: expect.stringMatching(/^\w{64}$/),
      reasoning: { effort: "medium", summary: "auto" },
      include: ["reasoning.encrypted_content"],
      store: false,
      stream: true,
    });
  });

  test("uses the same cache key only for tasks with the same prefix", async () => {
    const getCacheKey = async (settings = {}, history = INITIAL_HISTORY) =>
      (await captureRequestBody({ settings }, history)).prompt_cache_key;
    const copy = JSON.parse(JSON.stringify(PREAMBLE));
    expect(
      await getCacheKey({ taskId: "other", preamble: copy }, [...copy, createMessage("user", "Other work.")]),
    ).toBe(await getCacheKey());
    const changes = [
      {},
      { model: "m" },
      { instructions: "I" },
      { tools: [] },
      { outputSchema: strictSchema },
      { preamble: [] },
    ];
    expect(new Set(await Promise.all(changes.map((change) => getCacheKey(change)))).size).toBe(changes.length);
  });

  test("omits features that the model does not support", async () => {
    const options = { settings: { model: "plain" }, models: { plain: { reasoning: false, images: false } } };
    const body = await captureRequestBody(options, [...PREAMBLE, createMessage("user", "See.", [IMAGE.image_url])]);
    expect(JSON.stringify(body)).not.toMatch(/reasoning|breakpoint|input_image/);
    expect(getContentText(body.input[2].content)).toContain("image was left out");
  });

  test.each([
    [
      { $schema: "http://json-schema.org/draft-07/schema#", ...strictSchema },
      { schema: strictSchema, strict: true },
    ],
    [{ type: "object" }, { schema: { type: "object" }, strict: false }],
    [{ type: "array" }, undefined],
  ])("sends the output schema %j as %j", async (outputSchema, format) => {
    const { text } = await captureRequestBody({ settings: { outputSchema } });
    expect(text?.format).toEqual(format && { type: "json_schema", name: "answer", ...format });
  });
});

describe("the portable dialect", () => {
  test("sends function tools, merged instructions and no OpenAI-specific fields", async () => {
    const tools = [{ name: "bare", description: "", parameters: {}, grammar: "start: /.+/" }];
    const history = [...INITIAL_HISTORY, createMessage("developer", "New permissions.")];
    expect(await captureRequestBody({ ...portable, settings: { tools, outputSchema: strictSchema } }, history)).toEqual(
      {
        model: "gpt-6.2-sol",
        instructions: "Be useful.\n\nPermissions.",
        tools: [
          {
            type: "function",
            name: "bare",
            description: "",
            parameters: { type: "object", properties: {} },
            strict: false,
          },
        ],
        input: [INITIAL_HISTORY[1], INITIAL_HISTORY[2], createMessage("user", "New permissions.")],
        store: false,
        stream: true,
      },
    );
  });

  test("omits an empty tool list, and warns that web search is unsupported", async () => {
    const { requestReply, requests, events } = await connectScripted([], {
      ...portable,
      settings: { tools: [], webSearch: "live" },
    });
    await requestReply();
    expect(requests[0]!.body).not.toHaveProperty("tools");
    expect(events[0].message).toContain("no web search");
  });

  test("converts the history to items that a chat template supports", async () => {
    const reasoning = { type: "reasoning", summary: [], content: [{ type: "reasoning_text", text: "Hm." }] };
    const history = [
      ...INITIAL_HISTORY,
      { type: "reasoning", summary: [] },
      reasoning,
      { type: "web_search_call" },
      {
        ...createAssistantMessage("One. "),
        content: [...createAssistantMessage("One. ").content, ...createAssistantMessage("Two.").content],
      },
      { type: "function_call", call_id: "a", name: "view", arguments: "{broken" },
      { type: "custom_tool_call", id: "ctc_1", call_id: "b", name: "apply_patch", input: "P" },
      { type: "function_call_output", call_id: "a", output: [IMAGE] },
      { type: "custom_tool_call_output", call_id: "b", output: [{ type: "input_text", text: "Applied." }] },
    ];
    expect((await captureRequestBody(portable, history)).input.slice(2)).toEqual([
      reasoning,
      { ...createAssistantMessage(""), content: [{ type: "output_text", text: "One. Two.", annotations: [] }] },
      { type: "function_call", call_id: "a", name: "view", arguments: '{"invalid":"{broken"}' },
      { type: "function_call", call_id: "b", name: "apply_patch", arguments: '{"input":"P"}' },
      { type: "function_call_output", call_id: "a", output: "[The image follows.]" },
      { type: "function_call_output", call_id: "b", output: "Applied." },
      { type: "message", role: "user", content: [expect.anything(), { ...IMAGE, detail: "high" }] },
    ]);
  });
});

test.each(["openai", "portable"] as const)(
  "in the %s dialect each request is a prefix of the next",
  async (dialect) => {
    const text = fc.string({ unit: "binary", minLength: 1 }).map((value) => `x${value}`);
    const action = fc.oneof(
      ...["shell", "patch", "outputText"].map((kind) => text.map((value) => ({ [kind]: value }))),
    );
    const output = fc.oneof(text, fc.constant([IMAGE]));
    const turn = fc.record({ calls: fc.array(action, { minLength: 1, maxLength: 3 }), output, note: fc.option(text) });
    const property = fc.property(fc.array(turn, { maxLength: 5 }), async (turns) => {
      const { requestReply, openModel, requests, close } = await connectScripted(turns, { provider: { dialect } });
      let history = INITIAL_HISTORY;
      for (const { output, note } of turns) {
        history = appendReply(history, await requestReply(history), output);
        if (note) history.push(createMessage("developer", note));
      }
      await requestReply(history);
      await openModel().respond(JSON.parse(JSON.stringify(history)), new AbortController().signal);
      await close();

      const bodies = requests.map(({ raw }) => raw.slice(0, -"]}".length));
      expect(bodies.every((body, index) => body.startsWith(bodies[index - 1] ?? ""))).toBe(true);
      expect(bodies.at(-1)).toBe(bodies.at(-2));
    });
    await fc.assert(property, { seed: 1, numRuns: 20 });
  },
);

test("an item is serialised once, and a new history replaces the old", async () => {
  let serializationCount = 0;
  const countingItem = { type: "message", role: "user", content: { toJSON: () => `time ${++serializationCount}` } };
  const { requestReply, requests } = await connectScripted();
  await requestReply([...INITIAL_HISTORY, countingItem]);
  await requestReply([...INITIAL_HISTORY, countingItem, createAssistantMessage("More.")]);
  await requestReply([...INITIAL_HISTORY, createAssistantMessage("Other.")]);
  expect(serializationCount).toBe(1);
  expect(requests[2]!.body.input.slice(3)).toEqual([createAssistantMessage("Other.")]);
});

test("replaces lone surrogates and preserves all other text", async () => {
  const text = fc.array(fc.constantFrom("\ud83d", "\ude00", "\\", "ud83d", "é")).map((parts) => parts.join(""));
  const property = fc.property(text, (value) => JSON.parse(toWellFormedJson(value)) === Buffer.from(value).toString());
  await fc.assert(property, { seed: 1 });
});

describe("a rejected feature is omitted for the rest of the thread", () => {
  const strictTool = { name: "count", description: "", parameters: strictSchema };
  test.each<[Step, RegExp]>([
    [{ status: 400, code: "invalid_encrypted_content" }, /sealed|"id"/],
    [
      {
        status: 404,
        message: "Item with id 'rs_1' not found. Items are not persisted for Zero Data Retention organizations.",
      },
      /"id"/,
    ],
    [{ status: 404, message: "Item with id 'rs_1' not found." }, /"id"/],
    [{ status: 400, param: "include", message: "Encrypted content is not supported with this model." }, /"include"/],
    [{ status: 400, code: "unsupported_parameter", param: "reasoning.effort" }, /"reasoning":/],
    [{ status: 400, code: "unsupported_value", param: "reasoning.summary" }, /"summary":"auto"/],
    [{ status: 400, param: "input[1].content[0].prompt_cache_breakpoint" }, /breakpoint/],
    [{ status: 400, message: "Unrecognized request argument: prompt_cache_key" }, /cache_key/],
    [{ status: 400, code: "invalid_json_schema" }, /json_schema/],
    [{ status: 400, code: "invalid_function_parameters" }, /"strict":true}]/],
    [{ status: 500, message: "image input is not supported - hint: provide the mmproj" }, /input_image/],
  ])("%j removes %s", async (rejection, pattern) => {
    const settings = { tools: [strictTool], outputSchema: strictSchema };
    const { requestReply, requests, events } = await connectScripted([{ shell: "ls" }, rejection, { shell: "ls" }], {
      settings,
    });
    const history = appendReply(INITIAL_HISTORY, await requestReply(), [IMAGE]);
    await requestReply(appendReply(history, await requestReply(history), [IMAGE]));
    expect(requests.slice(1).map(({ raw }) => pattern.test(raw))).toEqual([true, false, false]);
    expect(events.map((event) => event.type)).toEqual(["error", "cache.broken"]);
  });

  test("a repeated rejection ends the task", async () => {
    const { requestReply, requests } = await connectScripted(() => ({
      status: 400,
      code: "invalid_encrypted_content",
    }));
    const history = INITIAL_HISTORY.toSpliced(2, 0, { type: "reasoning", encrypted_content: "sealed" });
    await expect(requestReply(history)).rejects.toMatchObject({ reason: "provider_error" });
    expect(requests).toHaveLength(2);
  });

  test("a request that does not contain the rejected feature is not resent", async () => {
    const { requestReply, requests, events } = await connectScripted([
      { status: 400, code: "invalid_encrypted_content" },
    ]);
    await expect(requestReply()).rejects.toMatchObject({ reason: "provider_error" });
    expect(requests).toHaveLength(1);
    expect(events).toEqual([]);
  });
});

test.each(["openai", "portable"] as const)("%s sends back unknown fields and items unchanged", async (dialect) => {
  const unknown = [
    { type: "future_item", id: "f1", content: { a: [1] } },
    { ...createAssistantMessage("Hi"), signature: "abc" },
  ];
  const inputs: unknown[][] = [];
  const { url } = await startServer(async (request, response) => {
    inputs.push(JSON.parse(Buffer.concat(await request.toArray()).toString()).input);
    response.end(formatSse(createCompletedEvent(...unknown)));
  });
  const { requestReply } = connectModel(url, { provider: { dialect } });
  await requestReply(appendReply(INITIAL_HISTORY, await requestReply()));
  expect(inputs[1]!.slice(-2)).toEqual(unknown);
});
