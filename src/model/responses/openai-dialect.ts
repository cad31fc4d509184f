import type { JsonObject } from "../../lib/json.ts";
import type { JsonSchema } from "../../task/task.ts";
import { getContentParts, type HistoryItem, type ToolSpec } from "../../transcript/items.ts";
import type { ProtocolInput } from "../protocol.ts";
import { computeCacheKey, getReasoningEffort } from "../request-fields.ts";
import { type Dialect, toFunctionTool } from "./dialect.ts";
import { isStrictCompatible, toStrictSchema } from "./strict-schema.ts";

export function createOpenAiDialect(input: ProtocolInput): Dialect {
  const { settings, traits, omissions } = input;
  const { model, instructions, preamble, webSearch, outputSchema } = settings;
  const tools: JsonObject[] = settings.tools.map((tool) => toRequestTool(tool, !omissions.has("strict tools")));
  if (webSearch) tools.push({ type: "web_search", external_web_access: webSearch === "live" });
  const text = outputSchema && !omissions.has("the output format") ? toTextFormat(outputSchema) : undefined;
  const commonFields = { model, instructions, tools };
  const prompt_cache_key = computeCacheKey(input);
  const usesReasoning = !omissions.has("reasoning settings");
  const reasoning = {
    effort: getReasoningEffort(input),
    summary: omissions.has("reasoning summaries") ? undefined : "auto",
  };
  const breakpointIndex = traits.cacheBreakpoints && !omissions.has("the cache breakpoint") ? preamble.length - 1 : -1;

  return {
    respondFields: {
      ...commonFields,
      text,
      prompt_cache_key,
      reasoning: usesReasoning ? reasoning : undefined,
      include: usesReasoning && !omissions.has("include") ? ["reasoning.encrypted_content"] : undefined,
    },
    compactFields: { ...commonFields, prompt_cache_key, reasoning: usesReasoning ? reasoning : undefined },
    toInputItems: (items, start) =>
      items.map((item, index) => (start + index === breakpointIndex ? addCacheBreakpoint(item) : item)),
  };
}

function toRequestTool(tool: ToolSpec, allowsStrict: boolean): JsonObject {
  const { name, description, grammar } = tool;
  if (grammar)
    return { type: "custom", name, description, format: { type: "grammar", syntax: "lark", definition: grammar } };
  const parameters = tool.acceptsNull ? toStrictSchema(tool.parameters) : tool.parameters;
  return allowsStrict && isStrictCompatible(parameters)
    ? toFunctionTool({ ...tool, parameters }, true)
    : toFunctionTool(tool, false);
}

/** The API accepts only an object schema at the root. The runner validates every answer regardless. */
function toTextFormat({ $schema: _draft, ...schema }: JsonSchema): JsonObject | undefined {
  if (schema.type !== "object") return undefined;
  return { format: { type: "json_schema", name: "answer", schema, strict: isStrictCompatible(schema) } };
}

function addCacheBreakpoint(item: HistoryItem): HistoryItem {
  if (item.type !== "message") return item;
  const parts = getContentParts(item.content);
  const last = parts.at(-1);
  if (!last) return item;
  const marked = { ...last, prompt_cache_breakpoint: { mode: "explicit" } };
  return { ...item, content: parts.with(-1, marked) };
}
