// The steps of a model server script, and their conversion to output items.

/** One output item, or several in `calls`. */
export interface StepOutput {
  /** Calls `shell`. `args` adds to its arguments. */
  shell?: string | string[];
  /** Calls `apply_patch`, as a function or a custom tool according to the request's tool list. */
  patch?: string;
  /** Calls the named function. A string `args` is sent verbatim. */
  call?: string;
  args?: unknown;
  callId?: string;
  outputText?: string;
  phase?: "commentary" | "final_answer";
  refuse?: string;
  /** A raw output item. */
  item?: Record<string, unknown>;
  calls?: StepOutput[];
}

/** The response to one request. `{}` is an empty reply. */
export interface Step extends StepOutput {
  /** An HTTP error, with this `code`, `param` and `message`; or with `body` in place of the JSON. */
  status?: number;
  code?: string;
  param?: string;
  message?: string;
  body?: string;
  headers?: Record<string, string>;
  /** Ends the stream with `response.failed` and this code. */
  failed?: string;
  /** Ends the stream with `response.incomplete` and this reason. */
  incomplete?: string;
  /**
   * reset: drops the connection immediately. stall: stops sending. cut: closes before the last event.
   * garble: corrupts the JSON of the item events. no-item-events, no-final-output: omits those, as some gateways do.
   */
  fault?: "reset" | "stall" | "cut" | "garble" | "no-item-events" | "no-final-output";
  /** Milliseconds before the reply, or a promise to wait for. */
  delay?: number | Promise<unknown>;
  /** Reported input tokens (default: a quarter of the request's bytes), or a complete `usage`; null omits it. */
  tokens?: number;
  usage?: Record<string, unknown> | null;
  /** Additional response fields, such as `model` or `service_tier`. */
  fields?: Record<string, unknown>;
}

export const formatPatch = (...lines: string[]) => `*** Begin Patch\n${lines.join("\n")}\n*** End Patch\n`;

/** Creates an audit reply with one objection for each message. */
export const createAuditReply = (...messages: string[]): Step => ({
  outputText: JSON.stringify({ objections: messages.map((problem) => ({ path: "a.txt", problem })) }),
});

export function toOutputItems(action: StepOutput, tools: any[], id: string): any[] {
  if (action.calls) return action.calls.flatMap((child, index) => toOutputItems(child, tools, `${id}_${index}`));
  if (action.item) return [action.item];

  const call_id = action.callId ?? `call_${id}`;
  const createFunctionCall = (name: string, args: unknown) => {
    const text = typeof args === "string" ? args : JSON.stringify(args);
    return [{ type: "function_call", id: `fc_${id}`, status: "completed", call_id, name, arguments: text }];
  };
  const createMessage = (part: object) => [
    { type: "message", id: `msg_${id}`, status: "completed", role: "assistant", phase: action.phase, content: [part] },
  ];

  if (action.shell !== undefined)
    return createFunctionCall("shell", { command: action.shell, ...(action.args as object) });
  if (action.call !== undefined) return createFunctionCall(action.call, action.args ?? {});
  if (action.outputText !== undefined)
    return createMessage({ type: "output_text", text: action.outputText, annotations: [] });
  if (action.refuse !== undefined) return createMessage({ type: "refusal", refusal: action.refuse });
  if (action.patch === undefined) return [];
  const call = { id: `ctc_${id}`, status: "completed", call_id, name: "apply_patch", input: action.patch };
  return tools.some((tool) => tool.name === "apply_patch" && tool.type === "function")
    ? createFunctionCall("apply_patch", { input: action.patch })
    : [{ type: "custom_tool_call", ...call }];
}
