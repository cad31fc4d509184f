// Anthropic's Messages API.

import { type AnthropicLanguageModelOptions, anthropicModelCapabilities, createAnthropic } from "@ai-sdk/anthropic";
import { asJsonObject, asString, type JsonObject, parseJsonObject } from "../../lib/json.ts";
import { parseReportedUsage } from "../../transcript/usage.ts";
import { readResponseText } from "../endpoint.ts";
import {
  captureRequest,
  type ModelProtocol,
  type ProtocolInput,
  type RequestAttempt,
  type ServerReply,
} from "../protocol.ts";
import { CACHE_CONTROL } from "../request-fields.ts";
import { type SignatureReader, selectCacheBreakpoints, toPrompt } from "./prompt.ts";
import { type SignatureWriter, toServerReply } from "./reply.ts";
import { type ProviderSettings, sendSdkRequest } from "./request.ts";

/** The library has the output limit of each Claude model. For any other model name it defaults to 4,096 tokens. */
const DEFAULT_MAX_OUTPUT_TOKENS = 32_000;

/** Maps a task's effort to Claude's effort level, and to a thinking token budget for older models. */
const EFFORTS = {
  minimal: { effort: "low", budgetTokens: 1024 },
  low: { effort: "low", budgetTokens: 2048 },
  medium: { effort: "medium", budgetTokens: 8192 },
  high: { effort: "high", budgetTokens: 16_384 },
  xhigh: { effort: "xhigh", budgetTokens: 24_576 },
  max: { effort: "max", budgetTokens: 30_720 },
} as const;

export const createAnthropicProtocol: ModelProtocol = (input) => {
  const { settings, traits } = input;
  const maxOutputTokens =
    traits.maxOutput ?? (settings.model.includes("claude-") ? undefined : DEFAULT_MAX_OUTPUT_TOKENS);
  // Other servers of this API reject the tool streaming field, and partial tool input is never displayed.
  const anthropic = { ...getThinkingOptions(input), toolStreaming: false } satisfies AnthropicLanguageModelOptions;
  const createModel = (providerSettings: ProviderSettings) =>
    createAnthropic({ ...providerSettings, apiKey: "unused" })(settings.model);

  async function respond(attempt: RequestAttempt) {
    const { prompt, tools } = toPrompt(input, attempt.history, getSignatureOptions);
    for (const message of traits.cacheControl === false ? [] : selectCacheBreakpoints(input, prompt)) {
      message.providerOptions = { anthropic: { cacheControl: CACHE_CONTROL } };
    }
    const options = { prompt, tools, maxOutputTokens, providerOptions: { anthropic } };
    return toServerReply(await sendSdkRequest(attempt, createModel, options), attachSignature);
  }

  /** Resends the request with `max_tokens: 0`, which cannot be streamed. */
  async function refreshCache(attempt: RequestAttempt): Promise<ServerReply> {
    const { body = [], ...request } = await captureRequest(respond, attempt);
    const fields = { ...parseJsonObject(Buffer.concat(body).toString()), max_tokens: 0, stream: undefined };
    const text = await attempt.send({
      ...request,
      body: [Buffer.from(JSON.stringify(fields))],
      read: readResponseText,
    });
    const message = parseJsonObject(text);
    return {
      items: [],
      usage: parseMessageUsage(asJsonObject(message?.usage)),
      model: asString(message?.model),
      tier: "",
    };
  }

  return { respond, refreshCache };
};

/** Anthropic's `input_tokens` excludes cache reads and writes. */
function parseMessageUsage(usage: JsonObject) {
  const counts = [usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens];
  return parseReportedUsage({
    input_tokens: counts.reduce((sum: number, count) => sum + (Number(count) || 0), 0),
    cached_input_tokens: usage.cache_read_input_tokens,
    cache_write_input_tokens: usage.cache_creation_input_tokens,
    output_tokens: usage.output_tokens,
    reasoning_output_tokens: 0,
  });
}

function getThinkingOptions({
  settings: { model, effort },
  omissions,
}: ProtocolInput): Pick<AnthropicLanguageModelOptions, "thinking" | "effort"> {
  if (omissions.has("reasoning settings")) return {};
  if (effort === "none") {
    // For a model that always thinks, the library replaces `disabled`, which would leave the default effort.
    const alwaysThinks =
      anthropicModelCapabilities(model)?.endpoints.messages.capabilities.reasoning.canDisable === false;
    return { thinking: { type: "disabled" }, ...(alwaysThinks && { effort: "low" }) };
  }
  if (omissions.has("adaptive thinking")) {
    return { thinking: { type: "enabled", budgetTokens: EFFORTS[effort ?? "medium"].budgetTokens } };
  }
  return { thinking: { type: "adaptive", display: "summarized" }, ...(effort && { effort: EFFORTS[effort].effort }) };
}

/** A thinking block becomes a reasoning item with `content`. A redacted block has no `content`. */
const attachSignature: SignatureWriter = (item, { anthropic }) => {
  if (item.type !== "reasoning") return item;
  const { signature, redactedData } = anthropic ?? {};
  return redactedData
    ? { type: "reasoning", summary: [], encrypted_content: asString(redactedData) }
    : { ...item, encrypted_content: asString(signature) };
};

const getSignatureOptions: SignatureReader = (item) => {
  if (item.type !== "reasoning" || typeof item.encrypted_content !== "string") return {};
  return { part: { anthropic: { [item.content ? "signature" : "redactedData"]: item.encrypted_content } } };
};
