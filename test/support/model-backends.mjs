// Fake Claude, Gemini and DeepSeek APIs on loopback. Like the real APIs, they reject omitted reasoning and invalid
// signatures. A Claude request without `cache_control` is also recorded as an error.
// Written in JavaScript so that scripts/llama/check.mjs can run LiteLLM in front of it.
//
// A script step is { shell }, { call, args } or { outputText }, with optional `tokens`. Each model has its own step index.
import { createHash } from "node:crypto";
import { once } from "node:events";
import http from "node:http";

class InvalidRequestError extends Error {}

function assertRequest(condition, message) {
  if (!condition) throw new InvalidRequestError(message);
}

const computeDigest = (value) => createHash("sha256").update(JSON.stringify(value)).digest("base64");
const splitInHalf = (text) => [text.slice(0, text.length >> 1), text.slice(text.length >> 1)];
const THINKING_TEXT = "I should take the next step.";

function handleMessages(body, { call, outputText, tokens }, { cached }) {
  const toBlocks = (content = []) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
  const blocks = [
    ...(body.tools ?? []),
    ...toBlocks(body.system),
    ...body.messages.flatMap(({ content }) => toBlocks(content)),
  ];
  const unmarkedBlocks = blocks.map(({ cache_control: _, ...block }) => block);
  const hashPrefix = (end) => computeDigest(unmarkedBlocks.slice(0, end));
  const cacheBreakpoints = blocks.flatMap((block, index) => (block.cache_control ? [index + 1] : []));
  if (body.cache_control) cacheBreakpoints.push(blocks.length);

  assertRequest(
    body.max_tokens > (body.thinking?.budget_tokens ?? 0),
    "max_tokens: must be above thinking.budget_tokens",
  );
  assertRequest(body.messages.at(-1).role === "user", "This model does not support assistant message prefill.");
  assertRequest(cacheBreakpoints.length <= 4, "A maximum of 4 blocks may be marked.");
  for (const [index, block] of blocks.entries()) {
    assertRequest(block.type !== "text" || block.text.trim(), "text content blocks must be non-empty");
    assertRequest(block.type !== "tool_use" || body.tools?.length, "tools: must be given with tool_use blocks");
    const hasValidSignature =
      block.type !== "thinking" || (block.thinking === THINKING_TEXT && block.signature === hashPrefix(index));
    assertRequest(
      hasValidSignature,
      "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
    );
  }
  const isMissingThinking = ({ content }) =>
    toBlocks(content).some(({ type }) => type === "tool_use") && content[0].type !== "thinking";
  const losses = [
    body.tools?.length && !cacheBreakpoints.includes(blocks.length) && "The last block has no cache_control.",
    body.messages.some(isMissingThinking) && "A tool_use block was resent without its thinking block.",
  ];

  const estimateTokens = (end) => Math.floor((tokens * end) / blocks.length);
  const cacheReadTokens = estimateTokens(blocks.findLastIndex((_, index) => cached.has(hashPrefix(index + 1))) + 1);
  const cacheWriteTokens = Math.max(0, estimateTokens(cacheBreakpoints.at(-1) ?? 0) - cacheReadTokens);
  for (const breakpoint of cacheBreakpoints) cached.add(hashPrefix(breakpoint));
  const usage = {
    input_tokens: tokens - cacheReadTokens - cacheWriteTokens,
    cache_read_input_tokens: cacheReadTokens,
    cache_creation_input_tokens: cacheWriteTokens,
  };

  const createBlockEvents = (index, content_block, deltas) => [
    { type: "content_block_start", index, content_block },
    ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
    { type: "content_block_stop", index },
  ];
  const message = { id: "msg_1", type: "message", role: "assistant", model: body.model, content: [] };
  const events = [
    { type: "message_start", message: { ...message, usage: { ...usage, output_tokens: 1 } } },
    ...createBlockEvents(0, { type: "thinking", thinking: "" }, [
      ...splitInHalf(THINKING_TEXT).map((thinking) => ({ type: "thinking_delta", thinking })),
      { type: "signature_delta", signature: hashPrefix(blocks.length) },
    ]),
    ...(call
      ? createBlockEvents(
          1,
          { type: "tool_use", id: call.id, name: call.name, input: {} },
          splitInHalf(JSON.stringify(call.args)).map((partial_json) => ({ type: "input_json_delta", partial_json })),
        )
      : createBlockEvents(1, { type: "text", text: "" }, [{ type: "text_delta", text: outputText }])),
    { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage: { output_tokens: 20 } },
    { type: "message_stop" },
  ];
  return { losses, stream: events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join("") };
}

/** Chat Completions: Gemini's variant if the model name starts with "gemini", otherwise DeepSeek's. */
function handleChatCompletions(body, { call, outputText, tokens }) {
  const isGemini = body.model.startsWith("gemini");
  assertRequest(
    body.messages.every(({ role }, index) => role !== "developer" && (role !== "system" || index === 0)),
    "Only the first message may be a system message.",
  );
  for (const { tool_calls: [first] = [], reasoning_content } of body.messages) {
    if (!first) continue;
    const isSigned =
      first.extra_content?.google.thought_signature === computeDigest(JSON.parse(first.function.arguments));
    if (isGemini) assertRequest(isSigned, "Function call is missing a thought_signature in functionCall parts.");
    else
      assertRequest(
        reasoning_content === THINKING_TEXT,
        "The reasoning_content in the thinking mode must be passed back.",
      );
  }

  const toolCall = call && {
    id: call.id,
    type: "function",
    function: { name: call.name, arguments: JSON.stringify(call.args) },
    ...(isGemini ? { extra_content: { google: { thought_signature: computeDigest(call.args) } } } : { index: 0 }),
  };
  const createChunk = (fields) => ({
    id: "chat_1",
    object: "chat.completion.chunk",
    created: 1,
    model: body.model,
    ...fields,
  });
  const createChoice = (delta, finish_reason = null) => createChunk({ choices: [{ index: 0, delta, finish_reason }] });
  // Gemini includes thinking tokens only in total_tokens.
  const usage = { prompt_tokens: tokens, completion_tokens: isGemini ? 15 : 20, total_tokens: tokens + 20 };
  const chunks = [
    ...(isGemini
      ? []
      : splitInHalf(THINKING_TEXT).map((reasoning_content) => createChoice({ role: "assistant", reasoning_content }))),
    createChoice(call ? { tool_calls: [toolCall] } : { content: outputText }),
    createChoice({}, call && !isGemini ? "tool_calls" : "stop"),
    ...(body.stream_options?.include_usage ? [createChunk({ choices: [], usage })] : []),
  ];
  return { stream: `${chunks.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("")}data: [DONE]\n\n` };
}

/** Gemini's native API, which only a gateway calls. */
function handleGenerateContent(body, { call, outputText, tokens }) {
  for (const part of body.contents.flatMap(({ parts }) => parts)) {
    const { args } = part.functionCall ?? part.function_call ?? {};
    assertRequest(
      !args || part.thoughtSignature === computeDigest(args),
      "Function call is missing a thought_signature.",
    );
  }
  const part = call
    ? { functionCall: { name: call.name, args: call.args }, thoughtSignature: computeDigest(call.args) }
    : { text: outputText };
  const usageMetadata = { promptTokenCount: tokens, candidatesTokenCount: 20, totalTokenCount: tokens + 20 };
  const candidates = [{ content: { role: "model", parts: [part] }, finishReason: "STOP", index: 0 }];
  return { stream: `data: ${JSON.stringify({ candidates, usageMetadata, responseId: "reply_1" })}\r\n\r\n` };
}

const ROUTES = [
  [/\/v1\/messages/, handleMessages],
  [/\/chat\/completions/, handleChatCompletions],
  [/:streamGenerateContent/, handleGenerateContent],
];

export async function startBackends(script) {
  const requests = [];
  /** Rejected requests, omitted thinking blocks and missing cache breakpoints. Empty in a correct run. */
  const protocolErrors = [];
  const cached = new Set();
  const stepIndexByModel = new Map();

  function handleRequest({ url, headers }, raw) {
    const body = JSON.parse(raw);
    requests.push({ url, headers, body, raw });
    const handler = ROUTES.find(([route]) => route.test(url))?.[1];
    assertRequest(handler, `There is no route ${url}.`);
    const model = body.model ?? url;
    const index = stepIndexByModel.get(model) ?? 0;
    const {
      shell,
      call,
      args,
      outputText,
      tokens = Math.ceil(raw.length / 4),
    } = script[index] ?? { outputText: "Done." };
    const toolCall = (shell || call) && {
      id: `call_${requests.length}`,
      name: call ?? "shell",
      args: args ?? { command: shell },
    };
    const { stream, losses = [] } = handler(body, { call: toolCall, outputText, tokens }, { cached });
    protocolErrors.push(...losses.filter(Boolean));
    stepIndexByModel.set(model, index + 1);
    return stream;
  }

  const server = http.createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(404).end();
    try {
      const stream = handleRequest(request, Buffer.concat(await request.toArray()).toString());
      response
        .writeHead(200, { "content-type": "text/event-stream", "request-id": `req_${requests.length}` })
        .end(stream);
    } catch (error) {
      protocolErrors.push(error instanceof InvalidRequestError ? error.message : error.stack);
      const body = { type: "error", error: { type: "invalid_request_error", message: error.message } };
      response.writeHead(400, { "content-type": "application/json" }).end(JSON.stringify(body));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    requests,
    protocolErrors,
    /** Resets the script and clears the cache. */
    reset() {
      for (const list of [requests, protocolErrors]) list.length = 0;
      cached.clear();
      stepIndexByModel.clear();
    },
    close: () => server.close().closeAllConnections(),
  };
}
