// A scripted `Model` for in-process tests. model-server.ts is the HTTP equivalent.
//
//   const model = createScriptedModel([calls("shell", { command: "ls" }), new ContextOverflowError("Too long"), says("Done.")]);
//   ... model.requests[1] is the history of the second request ...
import type { Model, ModelReply } from "../../src/model/model.ts";
import type { HistoryItem } from "../../src/transcript/items.ts";

/** A reply's items, a partial `Reply`, or an error to throw. */
export type ScriptedStep = HistoryItem[] | (Partial<ModelReply> & { items: HistoryItem[] }) | Error;

export interface ScriptedModelOptions {
  name?: string;
  compactAt?: number;
  /** The response to each compaction request. Past the end, `compact` returns undefined. */
  compactions?: ScriptedStep[];
}

let callCount = 0;

export const createMessageItems = (text: string, phase?: "commentary" | "final_answer"): HistoryItem[] => [
  { type: "message", role: "assistant", content: [{ type: "output_text", text }], ...(phase && { phase }) },
];

export const createCallItems = (name: string, input: object): HistoryItem[] => [
  { type: "function_call", call_id: `call_${++callCount}`, name, arguments: JSON.stringify(input) },
];

function toReply(step: ScriptedStep): ModelReply {
  if (step instanceof Error) throw step;
  const reply = Array.isArray(step) ? { items: step } : step;
  return { usage: null, cost: null, contextTokens: null, requestId: null, ...reply };
}

/** A request past the end of the script throws. */
export function createScriptedModel(script: ScriptedStep[], options: ScriptedModelOptions = {}) {
  const { name = "scripted", compactAt = Infinity, compactions = [] } = options;
  const requests: HistoryItem[][] = [];
  const compactRequests: HistoryItem[][] = [];
  const model: Model = {
    name,
    compactAt,
    async respond(history, signal) {
      signal.throwIfAborted();
      const step = script[requests.length];
      requests.push([...history]);
      return toReply(step ?? new Error(`The script of ${name} has no step ${requests.length}.`));
    },
    async compact(history) {
      const step = compactions[compactRequests.length];
      compactRequests.push([...history]);
      return step && toReply(step);
    },
  };
  return { ...model, requests, compactRequests };
}
