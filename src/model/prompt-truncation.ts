// Ollama does not reject a prompt that exceeds its context window. It drops the start, including the task and the
// tools, and reports the size of the rest. An implausibly low token count is therefore treated as an overflow.

import { getCallInput, getContentText, type HistoryItem, isToolCall, isToolOutput } from "../transcript/items.ts";
import { estimateTokens } from "../transcript/usage.ts";
import { isProprietary } from "./catalog.ts";
import { RequestError } from "./errors.ts";
import type { ModelSettings } from "./model.ts";
import type { ServerReply } from "./protocol.ts";

/** No context window is this small, so a lower count means that the server does not count tokens. */
const MIN_TRUNCATED_TOKENS = 1000;
/** Chat templates differ slightly in how much of previous turns they keep. */
const MARGIN = { fraction: 0.1, tokens: 256 };

/** Typical of English prose. Code has fewer. */
const MAX_CHARACTERS_PER_TOKEN = 4.5;

/** A truncated prompt is within a few tokens of the context window or half of it, and windows are powers of two. */
const isNearPowerOfTwo = (tokens: number) => Math.abs(tokens - 2 ** Math.round(Math.log2(tokens))) <= 3;

/** A text has at least as many tokens as it has words. */
const countWords = (text: string) => text.match(/[\p{L}\p{N}]+/gu)?.length ?? 0;

function getItemText(item: HistoryItem): string {
  if (isToolCall(item)) return getCallInput(item);
  if (isToolOutput(item)) return getContentText(item.output, " ");
  return item.type === "message" ? getContentText(item.content, " ") : "";
}

/** Returns a function that takes each request's history and reply, and throws if the server truncated the prompt. */
export function createTruncationCheck({ instructions, tools }: ModelSettings) {
  /** `minTokens` is a lower bound for `history`. `reasoningTokens` is the most that a template may drop from it. */
  const initialState = {
    history: [] as readonly HistoryItem[],
    model: "",
    characterCount: 0,
    reasoningTokens: 0,
    minTokens: 0,
  };
  let lastState = initialState;

  return (history: readonly HistoryItem[], { usage, model }: ServerReply): void => {
    if (!usage || isProprietary(model)) return;
    const isSameThread = lastState.model === model && lastState.history.every((item, index) => item === history[index]);
    const previous = isSameThread ? lastState : initialState;
    const added = history.slice(previous.history.length);
    const prefixTexts = previous === initialState ? [instructions, ...tools.map((tool) => tool.description)] : [];
    const text = [...prefixTexts, ...added.map(getItemText)].join(" ");
    const characterCount = previous.characterCount + text.length;
    const minTokens = previous.minTokens + countWords(text);

    // Some gateways exclude cached tokens from the input count.
    const reportedTokens = usage.input_tokens + usage.cached_input_tokens;
    const isTooLow = minTokens - reportedTokens > Math.max(MARGIN.tokens, MARGIN.fraction * minTokens);
    const isLikelyTruncated =
      isNearPowerOfTwo(reportedTokens) && characterCount / MAX_CHARACTERS_PER_TOKEN > reportedTokens;
    if (reportedTokens >= MIN_TRUNCATED_TOKENS && (isTooLow || isLikelyTruncated)) {
      const hint = "Start the server with a larger context window, for example with OLLAMA_CONTEXT_LENGTH";
      throw new RequestError("overflow", `The server truncated the prompt to ${reportedTokens} tokens. ${hint}`);
    }
    const reasoningTokens = added.reduce(
      (sum, item) => sum + (item.type === "reasoning" ? 2 * estimateTokens(item) : 0),
      previous.reasoningTokens,
    );
    lastState = {
      history: [...history],
      model,
      characterCount,
      reasoningTokens,
      minTokens: Math.max(minTokens, usage.input_tokens - reasoningTokens),
    };
  };
}
