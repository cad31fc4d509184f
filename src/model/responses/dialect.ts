import type { JsonObject } from "../../lib/json.ts";
import type { HistoryItem, ToolSpec } from "../../transcript/items.ts";
import { toObjectSchema } from "../tool-calls.ts";

/** The request format for one kind of server. */
export interface Dialect {
  /** Every field of a request except `input`. */
  respondFields: JsonObject;
  compactFields: JsonObject;
  /** The `input` for a slice of the history that begins at index `start`. */
  toInputItems(items: readonly HistoryItem[], start: number): HistoryItem[];
}

export const toFunctionTool = ({ name, description, parameters }: ToolSpec, strict: boolean) => ({
  type: "function",
  name,
  description,
  parameters: toObjectSchema(parameters),
  strict,
});
