// Gateways stream signed reasoning in fields that the library ignores, and require it unchanged in later requests:
// LiteLLM in `thinking_blocks`, and OpenRouter in `reasoning_details`.

import { asArray, asString, isJsonObject, type JsonObject } from "../../lib/json.ts";
import type { HistoryItem } from "../../transcript/items.ts";
import { createReasoningItem } from "./reply.ts";

const REASONING_FIELDS = ["thinking_blocks", "reasoning_details"];
/** Keys whose text is streamed in chunks. A block with `data` arrives in a single chunk. */
const TEXT_KEYS = ["thinking", "text", "summary"];

/** Stores the `REASONING_FIELDS` of `deltas` in a reasoning item at the start of `items`. */
export function attachReasoningBlocks(items: HistoryItem[], deltas: JsonObject[]): HistoryItem[] {
  const fields = REASONING_FIELDS.flatMap((field) => {
    const blocks = mergeChunks(deltas.flatMap((delta) => asArray(delta[field])).filter(isJsonObject));
    return blocks.length ? [[field, blocks]] : [];
  });
  if (fields.length === 0) return items;
  const [first, ...rest] = items[0]?.type === "reasoning" ? items : [createReasoningItem(""), ...items];
  return first ? [{ ...first, chat_fields: Object.fromEntries(fields) }, ...rest] : items;
}

/** A block's signature is in its last chunk. */
function mergeChunks(chunks: JsonObject[]): JsonObject[] {
  const blocks: JsonObject[] = [];
  for (const chunk of chunks) {
    const last = blocks.at(-1);
    if (!last || last.signature || last.data || chunk.data || last.type !== chunk.type || last.index !== chunk.index) {
      blocks.push({ ...chunk });
      continue;
    }
    for (const [key, value] of Object.entries(chunk)) {
      last[key] = TEXT_KEYS.includes(key) ? asString(last[key]) + asString(value) : (value ?? last[key]);
    }
  }
  return blocks;
}
