// A scripted Responses API on loopback.
//
//   const model = await startModelServer([{ shell: "ls" }, { status: 503 }, { outputText: "Done." }]);
//   ... OPENAI_BASE_URL = model.url ...; model.requests[1].outputs; await model.close();
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { createAuditReply, type Step, toOutputItems } from "./model-steps.ts";

export { formatPatch, type Step } from "./model-steps.ts";

export interface ModelRequest {
  url: string;
  headers: http.IncomingHttpHeaders;
  raw: string;
  body: any;
  /** The word after the first `THREAD-` in the request, or "". Each thread has its own index into the script. */
  thread: string;
  isCompaction: boolean;
  isAudit: boolean;
  /** The text of each tool output in the input. */
  outputs: string[];
}

/**
 * `index` counts the thread's requests, excluding compactions. Past the end of an array, the reply is "Done.", or an
 * empty list of objections for an audit.
 */
export type Script = Step[] | ((request: ModelRequest, index: number) => Step | Promise<Step>);

export interface ModelOptions {
  /** The response of `/responses/compact`: true (the default) compacts, false is a 404, a step is that HTTP error. */
  compact?: boolean | Step;
  /** If false, requests are not recorded. For long runs. */
  record?: boolean;
}

export type ModelServer = Awaited<ReturnType<typeof startModelServer>>;

export async function startModelServer(script: Script = [], { compact = true, record = true }: ModelOptions = {}) {
  const requests: ModelRequest[] = [];
  /** The errors of requests that the real service would also reject. Empty in a correct run. */
  const validationErrors: string[] = [];
  const threads = new Map<string, { turns: number; tokens: number }>();
  let requestCount = 0;

  async function handleRequest(incoming: http.IncomingMessage, response: http.ServerResponse) {
    if (incoming.method !== "POST") return sendError(response, { status: 404 });
    const request = await readRequest(incoming);
    const id = String(++requestCount);
    if (record) requests.push(request);
    response.setHeader("x-request-id", `req_${id}`);

    const validationError = validateRequest(request);
    if (validationError) {
      validationErrors.push(validationError);
      return sendError(response, { status: 400, message: validationError });
    }
    if (request.isCompaction) {
      return compact === true ? sendCompaction(response, request, id) : sendError(response, compact || { status: 404 });
    }

    const thread = threads.get(request.thread) ?? { turns: 0, tokens: 0 };
    threads.set(request.thread, thread);
    const index = thread.turns++;
    const defaultStep = request.isAudit ? createAuditReply() : { outputText: "Done." };
    const step: Step = Array.isArray(script) ? (script[index] ?? defaultStep) : await script(request, index);
    if (step.delay) await (typeof step.delay === "number" ? sleep(step.delay) : step.delay);
    if (step.fault === "reset") return response.destroy();
    if (step.status) return sendError(response, step);

    const tokens = step.tokens ?? Math.ceil(request.raw.length / 4);
    const usage = step.usage === undefined ? createUsage(tokens, step.tokens ? 0 : thread.tokens) : step.usage;
    thread.tokens = tokens;
    sendStream(response, step, { id: `resp_${id}`, usage }, toOutputItems(step, request.body.tools ?? [], id));
  }

  const server = http.createServer((incoming, response) => {
    handleRequest(incoming, response).catch((error) => sendError(response, { status: 400, message: String(error) }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    requests,
    validationErrors,
    close: () => new Promise<void>((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
}

async function readRequest(incoming: http.IncomingMessage): Promise<ModelRequest> {
  const raw = Buffer.concat(await incoming.toArray()).toString();
  const body = JSON.parse(raw);
  const url = incoming.url ?? "";
  const outputs = body.input
    .filter((item: any) => item.type.endsWith("_call_output"))
    .map(({ output }: any) => (Array.isArray(output) ? output.map((part) => part.text ?? "").join("") : output));
  const thread = raw.match(/THREAD-(\w+)/)?.[1] ?? "";
  const isAudit = `${body.instructions}`.startsWith("You audit");
  return {
    url,
    headers: incoming.headers,
    raw,
    body,
    thread,
    isCompaction: url.includes("/compact"),
    isAudit,
    outputs,
  };
}

function validateRequest({ body, isCompaction }: ModelRequest): string | undefined {
  if (isCompaction && ["stream", "store", "include"].some((field) => field in body)) return "Unknown parameter.";
  if (!isCompaction && body.store !== false) return "This organisation needs store: false.";
  if (!isCompaction && body.stream !== true) return "This server only streams.";
  if (body.previous_response_id) return "Previous response not found.";
  if (body.prompt_cache_key?.length > 64) return "prompt_cache_key is too long.";
  for (const { name } of body.tools ?? []) {
    if (name !== undefined && !/^[a-zA-Z0-9_-]{1,64}$/.test(name)) return `Invalid tool name: ${name}.`;
  }
  const usedCallIds = new Set<string>();
  const pendingCalls = new Map<string, string>();
  for (const { type, call_id } of body.input) {
    if (type === "function_call" || type === "custom_tool_call") {
      if (usedCallIds.has(call_id)) return `Duplicate call ${call_id}.`;
      usedCallIds.add(call_id);
      pendingCalls.set(call_id, `${type}_output`);
    } else if (type.endsWith("_call_output")) {
      if (pendingCalls.get(call_id) !== type) return `No tool call found for output ${call_id}.`;
      pendingCalls.delete(call_id);
    }
  }
  return pendingCalls.size ? `No tool output found for call ${[...pendingCalls.keys()]}.` : undefined;
}

const createUsage = (input: number, cached: number) => ({
  input_tokens: input,
  input_tokens_details: { cached_tokens: Math.min(cached, input) },
  output_tokens: 20,
  output_tokens_details: { reasoning_tokens: 5 },
  total_tokens: input + 20,
});

function sendError(response: http.ServerResponse, { status = 500, code, param, message, body, headers }: Step) {
  const error = { type: "error", code: code ?? null, param: param ?? null, message: message ?? `Scripted ${status}.` };
  response.writeHead(status, { "content-type": "application/json", ...headers }).end(body ?? JSON.stringify({ error }));
}

function sendCompaction(response: http.ServerResponse, { body }: ModelRequest, id: string) {
  const compactionItem = { type: "compaction", id: `cmp_${id}`, encrypted_content: `compacted-${id}` };
  const output = [...body.input.filter((item: any) => item.role === "user"), compactionItem];
  response.writeHead(200, { "content-type": "application/json" });
  response.end(JSON.stringify({ id: `resp_${id}`, object: "response.compaction", output, usage: createUsage(100, 0) }));
}

function sendStream(
  response: http.ServerResponse,
  step: Step,
  responseFields: { id: string; usage: unknown },
  items: any[],
) {
  const { id } = responseFields;
  const summary = [{ type: "summary_text", text: "Thinking." }];
  const reasoningItem = { type: "reasoning", id: `rs_${id}`, summary, encrypted_content: `sealed-${id}` };
  const output = items.length ? [reasoningItem, ...items] : [];
  const sendEvent = (type: string, fields: object) => {
    const data = JSON.stringify({ type, ...fields });
    const isCorrupt = step.fault === "garble" && type.startsWith("response.output_item");
    response.write(`event: ${type}\ndata: ${isCorrupt ? data.slice(0, -5) : data}\n\n`);
  };

  response.writeHead(200, { "content-type": "text/event-stream", ...step.headers });
  sendEvent("response.created", { response: { id, status: "in_progress", output: [] } });
  if (step.fault === "stall") return;
  for (const [output_index, item] of step.fault === "no-item-events" ? [] : output.entries()) {
    sendEvent("response.output_item.added", { output_index, item: { type: item.type, id: item.id } });
    const delta = item.content?.[0]?.text;
    if (delta) sendEvent("response.output_text.delta", { output_index, item_id: item.id, delta });
    sendEvent("response.output_item.done", { output_index, item });
  }
  const status = step.failed ? "failed" : step.incomplete ? "incomplete" : "completed";
  const finalResponse = {
    ...responseFields,
    ...step.fields,
    status,
    output: step.fault === "no-final-output" ? [] : output,
    error: step.failed ? { code: step.failed, message: step.message ?? `Scripted ${step.failed}.` } : null,
    incomplete_details: step.incomplete ? { reason: step.incomplete } : null,
    ...(step.failed && step.usage === undefined && { usage: null }),
  };
  if (step.fault !== "cut") sendEvent(`response.${status}`, { response: finalResponse });
  response.end();
}
