import { asString, type JsonObject } from "../lib/json.ts";
import {
  getCallInput,
  type HistoryItem,
  isToolCall,
  MAX_TOOL_NAME_LENGTH,
  sanitizeToolName,
  type ToolCall,
} from "../transcript/items.ts";

/** Some servers reject tool parameters that have no `type` or `properties`. */
export const toObjectSchema = (parameters: JsonObject): JsonObject => ({
  type: "object",
  properties: {},
  ...parameters,
});

/** Makes a reply's tool calls valid to run and to resend: removes duplicates, and makes each id unique in `history`. */
export function normalizeToolCalls(items: HistoryItem[], history: readonly HistoryItem[]): HistoryItem[] {
  const seenCalls = new Set<string>();
  const previousCalls = history.filter(isToolCall);
  const assignedIds = new Set<string>();
  // Long ids are preserved: LiteLLM embeds Gemini's signature in them.
  const isIdAvailable = (id: string) =>
    id && !assignedIds.has(id) && !previousCalls.some((call) => call.call_id === id);

  return items.flatMap((item): HistoryItem[] => {
    if (!isToolCall(item)) return [item];
    const call = sanitizeToolCall(item);
    const identity = JSON.stringify([call.call_id, call.name, getCallInput(call)]);
    if (seenCalls.has(identity)) return [];
    seenCalls.add(identity);

    let id = call.call_id;
    for (let serial = previousCalls.length; !isIdAvailable(id); serial++) id = `call_${serial}`;
    assignedIds.add(id);
    if (id === call.call_id) return [call];
    // A server that repeats a call's id repeats the item's too.
    const { id: _repeated, ...renamed } = call;
    return [{ ...renamed, call_id: id }];
  });
}

/** A server may omit any field or send the wrong type. It also validates the name when the call is resent. */
function sanitizeToolCall(call: ToolCall): ToolCall {
  const name = sanitizeToolName(asString(call.name)) || "unnamed";
  const sanitized = { ...call, name: name.slice(0, MAX_TOOL_NAME_LENGTH), call_id: asString(call.call_id) };
  if (sanitized.type === "custom_tool_call") return { ...sanitized, input: asString(sanitized.input) };
  return { ...sanitized, arguments: asString(sanitized.arguments) || JSON.stringify(sanitized.arguments || {}) };
}
