import { getErrorMessage } from "../lib/errors.ts";
import type { ToolCall, ToolSpec } from "../transcript/items.ts";
import { InvalidToolCallError, type Tool, type ToolContext, type ToolOutput } from "./tool.ts";

function parseInput(call: ToolCall, { acceptsNull }: ToolSpec): unknown {
  if (call.type === "custom_tool_call") return { input: call.input };
  try {
    // Models send null for an unused optional argument. For an MCP tool, null may be meaningful.
    return JSON.parse(call.arguments || "{}", (_key, value) => (value === null && acceptsNull ? undefined : value));
  } catch (error) {
    throw new InvalidToolCallError(`The arguments for ${call.name} are not JSON: ${getErrorMessage(error)}`);
  }
}

/** Runs one tool call. For an invalid call, returns the error message as output and records it in the transcript. */
export async function callTool(tools: readonly Tool[], call: ToolCall, context: ToolContext): Promise<ToolOutput> {
  try {
    const tool = tools.find(({ spec }) => spec.name === call.name);
    if (!tool) {
      const names = tools.map(({ spec }) => spec.name).join(", ");
      throw new InvalidToolCallError(`There is no tool called ${call.name}. The tools are: ${names}.`);
    }
    return await tool.call(parseInput(call, tool.spec), context);
  } catch (error) {
    if (!(error instanceof InvalidToolCallError)) throw error;
    context.startItem({ type: "error", message: error.message })({});
    return error.message;
  }
}
