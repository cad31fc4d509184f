// History items, in the format of the Responses API.
//
// The types declare only what the runner reads or writes. A server may send other fields and item types, which must be
// sent back unchanged. So copy an item with a spread, and pass through any type that is not handled.

type ImagePart = { type: "input_image"; image_url: string; detail?: string };

/** A content part of the model's input. */
export type ContentPart = { type: "input_text"; text: string } | ImagePart;

type MessagePart =
  ContentPart | { type: "output_text"; text: string; annotations?: unknown[] } | { type: "refusal"; refusal: string };

export type MessageKind = "permissions" | "environment";

export interface Message {
  type: "message";
  role: "developer" | "user" | "assistant";
  content: string | MessagePart[];
  /** Commentary is an intermediate message, not the final answer. */
  phase?: "commentary" | "final_answer";
}

interface Reasoning {
  type: "reasoning";
  summary?: { text: string }[];
  content?: { type?: string; text: string }[];
  encrypted_content?: string | null;
}

interface WebSearchCall {
  type: "web_search_call";
  action?: { type?: string; queries?: string[]; query?: string; url?: string };
}

/** An opaque summary of the history, which only the server can read. */
interface Compaction {
  type: "compaction";
  encrypted_content: string;
}

interface CommonItemFields {
  /** Assigned by the server to each item that it generates. */
  id?: string;
  /** Runner extension: fields that a Chat Completions server sent and expects back, such as a signature. */
  chat_fields?: Record<string, unknown>;
  /** Runner extension, never sent to a server. Marks a message that a later one of the same kind supersedes. */
  runner_kind?: MessageKind;
}

export type FunctionCall = CommonItemFields & {
  type: "function_call";
  call_id: string;
  name: string;
  arguments: string;
};

export type ToolCall =
  FunctionCall | (CommonItemFields & { type: "custom_tool_call"; call_id: string; name: string; input: string });

interface ToolCallOutput {
  type: "function_call_output" | "custom_tool_call_output";
  call_id: string;
  output: string | ContentPart[];
}

export type HistoryItem = CommonItemFields &
  (Message | Reasoning | ToolCall | ToolCallOutput | WebSearchCall | Compaction);

/** A protocol-independent tool definition. Each protocol converts it to its request format. */
export interface ToolSpec {
  name: string;
  description: string;
  parameters: Record<string, unknown>;
  /** A Lark grammar for the one string parameter, `input`, which the model then writes as raw text. */
  grammar?: string;
  /** Whether null is accepted for an omitted argument, so that a strict schema can require every argument. */
  acceptsNull?: boolean;
}

export const MAX_TOOL_NAME_LENGTH = 64;

/** Replaces the characters that model servers reject in a tool name. */
export const sanitizeToolName = (name: string): string => name.replace(/[^\w-]/g, "_");

export const isMessage = (item: HistoryItem): item is Message => item.type === "message";

export const isToolCall = (item: HistoryItem): item is ToolCall =>
  item.type === "function_call" || item.type === "custom_tool_call";

export const isToolOutput = (item: HistoryItem | undefined): item is ToolCallOutput =>
  item?.type === "function_call_output" || item?.type === "custom_tool_call_output";

export const isImage = (part: MessagePart): part is ImagePart => part?.type === "input_image";

export const createMessage = (role: "developer" | "user", text: string, images: string[] = []): Message => ({
  type: "message",
  role,
  content: [{ type: "input_text", text }, ...images.map((image_url) => ({ type: "input_image" as const, image_url }))],
});

export const createToolOutput = (call: ToolCall, output: string | ContentPart[]): HistoryItem => ({
  type: `${call.type}_output`,
  call_id: call.call_id,
  output,
});

/** Returns the raw input of `call`, as the model generated it. */
export const getCallInput = (call: ToolCall): string => (call.type === "function_call" ? call.arguments : call.input);

/** Returns the parts of a message's `content` or a tool's `output`, or an empty array for a string. */
export const getContentParts = <Part>(content: string | Part[] | undefined): Part[] =>
  Array.isArray(content) ? content : [];

/** The text of a message's `content`, a reasoning item's `summary` or a tool's `output`. */
export function getContentText(parts: unknown, separator = ""): string {
  if (typeof parts === "string") return parts;
  return Array.isArray(parts)
    ? parts.map((part) => (typeof part?.text === "string" ? part.text : "")).join(separator)
    : "";
}
