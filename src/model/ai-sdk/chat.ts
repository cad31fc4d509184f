// The Chat Completions API, as implemented by OpenAI, Gemini, DeepSeek, gateways and local servers.

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import type { JSONObject, LanguageModelV4Usage } from "@ai-sdk/provider";
import { asArray, asJsonObject, asString, type JsonObject } from "../../lib/json.ts";
import { RequestError } from "../errors.ts";
import type { ModelProtocol, ProtocolInput } from "../protocol.ts";
import { CACHE_CONTROL, computeCacheKey, getReasoningEffort } from "../request-fields.ts";
import { attachReasoningBlocks } from "./chat-reasoning.ts";
import { getPreambleEndIndex, type SignatureReader, selectCacheBreakpoints, toPrompt } from "./prompt.ts";
import { filterPartsByType, type SignatureWriter, toServerReply } from "./reply.ts";
import { type ProviderSettings, sendSdkRequest } from "./request.ts";

interface ChatMessage {
  role: string;
  content: string | JsonObject[];
}

export const createChatProtocol: ModelProtocol = (input) => ({
  async respond(attempt) {
    const createModel = (providerSettings: ProviderSettings) =>
      createOpenAICompatible({
        ...providerSettings,
        name: "chat",
        includeUsage: !input.omissions.has("a count of tokens"),
        transformRequestBody: (body) => ({
          ...body,
          ...buildExtraFields(input),
          service_tier: attempt.tier,
          messages: addCacheBreakpoints(input, body.messages),
        }),
        convertUsage,
      }).chatModel(input.settings.model);
    const parts = await sendSdkRequest(attempt, createModel, toPrompt(input, attempt.history, getSignatureOptions));
    const chunks = filterPartsByType(parts, "raw").map(({ rawValue }) => asJsonObject(rawValue));
    const deltas = chunks.map(({ choices }) => asJsonObject(asJsonObject(asArray(choices)[0]).delta));
    const reply = toServerReply(parts, attachSignature);
    const tier = asString(chunks.findLast((chunk) => chunk.service_tier)?.service_tier);
    const refusal = deltas.map((delta) => asString(delta.refusal)).join("");
    const error = refusal ? new RequestError("refusal", refusal) : reply.error;
    return { ...reply, items: attachReasoningBlocks(reply.items, deltas), tier, error };
  },
});

function buildExtraFields(input: ProtocolInput): JsonObject {
  const { dialect, settings, traits, omissions } = input;
  const isOpenAi = dialect === "openai";
  const canReason = !traits.chatTools || settings.tools.length === 0;
  const effort = isOpenAi && canReason ? getReasoningEffort(input) : settings.effort;
  return {
    reasoning_effort: effort && !omissions.has("reasoning settings") ? effort : undefined,
    [isOpenAi ? "max_completion_tokens" : "max_tokens"]: traits.maxOutput,
    ...(isOpenAi && { store: false, prompt_cache_key: computeCacheKey(input) }),
  };
}

/** Claude behind a gateway caches only up to a breakpoint. OpenAI needs one only at the end of the shared prefix. */
function addCacheBreakpoints(input: ProtocolInput, messages: ChatMessage[]): ChatMessage[] {
  const { dialect, traits, omissions } = input;
  const markMessages = (marked: (ChatMessage | undefined)[], field: JsonObject) =>
    messages.map((message) => {
      if (!marked.includes(message) || !message.content) return message;
      // A breakpoint on a content part would be nested in Claude's `tool_result`, where it is invalid.
      if (message.role === "tool") return { ...message, ...field };
      const parts = typeof message.content === "string" ? [{ type: "text", text: message.content }] : message.content;
      return { ...message, content: parts.with(-1, { ...parts.at(-1), ...field }) };
    });
  if (traits.cacheControl)
    return markMessages(selectCacheBreakpoints(input, messages), { cache_control: CACHE_CONTROL });
  if (dialect !== "openai" || !traits.cacheBreakpoints || omissions.has("the cache breakpoint")) return messages;
  return markMessages([messages[getPreambleEndIndex(input)]], { prompt_cache_breakpoint: { mode: "explicit" } });
}

/** The library's converter omits cache writes, and the reasoning tokens that Gemini reports only in the total. */
function convertUsage(reported: unknown): LanguageModelV4Usage {
  const asNumber = (value: unknown) => (typeof value === "number" ? value : undefined);
  const usage = asJsonObject(reported);
  const details = asJsonObject(usage.prompt_tokens_details);
  const [input, output, total] = [usage.prompt_tokens, usage.completion_tokens, usage.total_tokens].map(asNumber);
  return {
    inputTokens: {
      total: input,
      noCache: undefined,
      cacheRead: asNumber(details.cached_tokens ?? usage.prompt_cache_hit_tokens),
      cacheWrite: asNumber(details.cache_write_tokens ?? usage.cache_creation_input_tokens),
    },
    outputTokens: {
      total: input && total ? Math.max(output ?? 0, total - input) : output,
      text: undefined,
      reasoning: asNumber(asJsonObject(usage.completion_tokens_details).reasoning_tokens),
    },
  };
}

/** Gemini attaches a thought signature to its tool calls. */
const attachSignature: SignatureWriter = (item, { chat }) =>
  chat?.thoughtSignature
    ? { ...item, chat_fields: { extra_content: { google: { thought_signature: chat.thoughtSignature } } } }
    : item;

/** A tool call's fields are resent on the call, and a reasoning item's on the assistant message. */
const getSignatureOptions: SignatureReader = ({ type, chat_fields }) =>
  chat_fields ? { [type === "reasoning" ? "message" : "part"]: { openaiCompatible: chat_fields as JSONObject } } : {};
