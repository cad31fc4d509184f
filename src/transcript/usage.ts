import type { Usage } from "./events.ts";

export const NO_USAGE: Readonly<Usage> = {
  input_tokens: 0,
  cached_input_tokens: 0,
  cache_write_input_tokens: 0,
  output_tokens: 0,
  reasoning_output_tokens: 0,
};

/** Null means unknown, and propagates to the sum. */
export const addCost = (a: number | null, b: number | null): number | null => (a === null || b === null ? null : a + b);

export const addUsage = (a: Usage | null, b: Usage | null): Usage | null =>
  a &&
  b && {
    input_tokens: a.input_tokens + b.input_tokens,
    cached_input_tokens: a.cached_input_tokens + b.cached_input_tokens,
    cache_write_input_tokens: a.cache_write_input_tokens + b.cache_write_input_tokens,
    output_tokens: a.output_tokens + b.output_tokens,
    reasoning_output_tokens: a.reasoning_output_tokens + b.reasoning_output_tokens,
  };

export const computeCacheHitRate = (usage: Usage | null): number | null =>
  usage?.input_tokens ? usage.cached_input_tokens / usage.input_tokens : null;

/** Normalizes a server's token `counts`, which may be missing or mistyped. Null if the server reports no usage. */
export function parseReportedUsage(counts: Record<keyof Usage, unknown>): Usage | null {
  const toCount = (value: unknown) => (typeof value === "number" && value > 0 ? Math.round(value) : 0);
  // No request is empty, so zero input tokens means that the server does not report usage.
  if (!toCount(counts.input_tokens) || typeof counts.output_tokens !== "number") return null;
  return Object.fromEntries(Object.entries(counts).map(([name, value]) => [name, toCount(value)])) as Usage;
}

const BYTES_PER_TOKEN = 4;
const TOKENS_PER_IMAGE = 1500;

/** Estimates the token count of `value` from the length of its JSON. */
export function estimateTokens(value: unknown): number {
  const json = JSON.stringify(value, (key, field) =>
    key === "image_url" ? " ".repeat(TOKENS_PER_IMAGE * BYTES_PER_TOKEN) : field,
  );
  return Math.ceil(json.length / BYTES_PER_TOKEN);
}
