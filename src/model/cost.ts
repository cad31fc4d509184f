// Reply costs, in US dollars.

import type { Usage } from "../transcript/events.ts";
import type { HistoryItem } from "../transcript/items.ts";
import { estimateTokens, NO_USAGE } from "../transcript/usage.ts";
import { getModelTraits, type ModelTraits } from "./catalog.ts";
import type { ReplyCost } from "./model.ts";
import type { ServerReply } from "./protocol.ts";

/** The default model. A model whose provider has no known prices counts toward cost limits at this model's price. */
export const FALLBACK_PRICE_MODEL = "gpt-6.2-sol";

const FLEX_MULTIPLIER = 0.5;
const DEFAULT_PRIORITY_MULTIPLIER = 2;
const SEARCH_PRICE_USD = 0.01;

/** Cache reads and writes are part of `input_tokens`, and reasoning is part of `output_tokens`. */
export function computeTokenCost(usage: Usage | null, traits: ModelTraits, tier = ""): number | null {
  const { price, longContext, priorityMultiplier = DEFAULT_PRIORITY_MULTIPLIER } = traits;
  if (!usage || !price) return null;
  const { input_tokens, cached_input_tokens: cacheReadTokens, cache_write_input_tokens: cacheWriteTokens } = usage;
  const uncachedTokens = Math.max(0, input_tokens - cacheReadTokens - cacheWriteTokens);
  const input =
    uncachedTokens * price.input +
    cacheReadTokens * (price.cached ?? price.input) +
    cacheWriteTokens * (price.write ?? price.input);
  const output = usage.output_tokens * price.output;
  const isLong = longContext && input_tokens > longContext.thresholdTokens;
  const standard = (isLong ? input * longContext.input + output * longContext.output : input + output) / 1e6;
  if (tier === "flex") return standard * FLEX_MULTIPLIER;
  return /priority|fast/.test(tier) ? standard * priorityMultiplier : standard;
}

/** Opening a page or searching within one is not billed as a search. */
const isSearch = (item: HistoryItem) => item.type === "web_search_call" && (item.action?.type ?? "search") === "search";

/** `request` is the full request content, from which tokens are estimated if the reply has no usage. */
export function computeReplyCost(
  model: string,
  reply: ServerReply,
  traits: ModelTraits,
  request: unknown,
  loopback: boolean,
): ReplyCost {
  const { usage, items, tier } = reply;
  const searchCost = items.filter(isSearch).length * SEARCH_PRICE_USD;
  const tokenCost = computeTokenCost(usage, traits, tier);
  if (tokenCost !== null) return { usage, cost: tokenCost + searchCost };

  const effectiveUsage = usage ?? {
    ...NO_USAGE,
    input_tokens: estimateTokens(request),
    output_tokens: estimateTokens(items),
  };
  const price = traits.price ?? traits.priceCeiling ?? getModelTraits(FALLBACK_PRICE_MODEL, {}).price;
  const estimateWarning = traits.price
    ? `${model} reported no usage, so its requests count toward the cost limit at an estimate from their size.`
    : `${model} has no known price, so it counts toward the cost limit at $${price?.input} input and $${price?.output} output ` +
      `per million tokens, which may be many times its real price. Set that in runner.yaml, in US dollars per million ` +
      `tokens: models: {${JSON.stringify(model)}: {price: {input: ..., cached: ..., output: ...}}}`;
  const cost = (computeTokenCost(effectiveUsage, { ...traits, price }, tier) ?? 0) + searchCost;
  return {
    usage,
    cost: null,
    estimate: { tokens: effectiveUsage.input_tokens + effectiveUsage.output_tokens, cost, loopback },
    estimateWarning,
  };
}

/** Estimates the usage of a request whose reply ended before it reported any. `previous` is the last reported usage. */
export function estimateUsage(request: unknown, output: unknown, previous: Usage | null): Usage {
  const input_tokens = estimateTokens(request);
  // A server that caches prompts has cached the previous request, which is a prefix of this one.
  const usesCache = previous && previous.cached_input_tokens + previous.cache_write_input_tokens > 0;
  const cached_input_tokens = usesCache ? Math.min(previous.input_tokens, input_tokens) : 0;
  return { ...NO_USAGE, input_tokens, cached_input_tokens, output_tokens: estimateTokens(output) };
}
