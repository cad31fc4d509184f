import type { IncomingMessage } from "node:http";
import { createParser } from "eventsource-parser";
import { asArray, asJsonObject, asString, type JsonObject, parseJsonObject } from "../../lib/json.ts";
import { isNonStreaming, readChunks, readResponseText } from "../endpoint.ts";
import { classifyError, createUnexpectedBodyError, RequestError } from "../errors.ts";
import type { RequestAttempt } from "../protocol.ts";
import { createTruncatedReplyError } from "../validate-reply.ts";

const MAX_EVENT_MIB = 16;

/**
 * Reads a reply up to its last event, and returns the API's response object with its complete `output`. If events are
 * missing, sets the runner-specific field `lostEvents`, so that the reply is rejected after its usage is counted.
 */
export function readResponse(reply: IncomingMessage, onOutput?: RequestAttempt["onOutput"]): Promise<JsonObject> {
  return isNonStreaming(reply) ? readNonStreaming(reply) : readEvents(reply, onOutput);
}

/** Some gateways ignore `stream`, or report an error with status 200. */
async function readNonStreaming(reply: IncomingMessage): Promise<JsonObject> {
  const body = parseJsonObject(await readResponseText(reply));
  if (Array.isArray(body?.output)) return body;
  throw createUnexpectedBodyError(body, "a Responses API response");
}

function readEvents(reply: IncomingMessage, onOutput?: RequestAttempt["onOutput"]): Promise<JsonObject> {
  return new Promise((resolve, reject) => {
    const doneEvents: JsonObject[] = [];
    let addedItemCount = 0;
    let hasMalformedEvent = false;
    let hasFinished = false;

    /** Gateways omit either the item events or the last event's `output`, so use whichever is complete. */
    function finishResponse(response: JsonObject, status: string) {
      const finalItems = asArray(response.output).map(asJsonObject);
      const getOutputIndex = (event: JsonObject) => Number(event.output_index) || 0;
      const streamedItems = doneEvents
        .sort((a, b) => getOutputIndex(a) - getOutputIndex(b))
        .map((event) => asJsonObject(event.item));
      const mayHaveGaps = hasMalformedEvent || addedItemCount > doneEvents.length;
      const output = (mayHaveGaps || finalItems.length >= doneEvents.length ? finalItems : streamedItems).map((item) =>
        mergeItemCopies(item, finalItems, streamedItems),
      );
      hasFinished = true;
      resolve({ status, ...response, output, lostEvents: mayHaveGaps && !finalItems.length });
    }

    function handleEvent(type: string, event: JsonObject) {
      switch (type) {
        case "response.output_text.delta":
        case "response.reasoning_text.delta":
        case "response.reasoning_summary_text.delta":
          return onOutput?.(asString(event.delta));
        case "response.function_call_arguments.delta":
        case "response.custom_tool_call_input.delta":
          return onOutput?.(asString(event.delta), "tool_input");
        case "response.output_item.added":
          addedItemCount++;
          return onOutput?.();
        case "response.output_item.done":
          return doneEvents.push(event);
        case "response.completed":
        case "response.incomplete":
        case "response.failed":
          return finishResponse(asJsonObject(event.response), type.slice("response.".length));
        case "error":
          throw classifyError(event);
      }
    }

    const parser = createParser({
      maxBufferSize: MAX_EVENT_MIB * 2 ** 20,
      onError({ type }) {
        if (type !== "max-buffer-size-exceeded") return;
        throw new RequestError("rejected", `A reply event exceeds ${MAX_EVENT_MIB} MiB`);
      },
      onEvent({ event: name = "", data }) {
        const event = parseJsonObject(data);
        if (event) handleEvent(asString(event.type) || (event.error ? "error" : name), event);
        else if (data.trim() && data !== "[DONE]") hasMalformedEvent = true;
      },
    });
    readChunks(reply, parser.feed)
      .then(() => {
        // Flushes a last event that has no terminating blank line.
        parser.feed("\n\n");
        if (!hasFinished) throw createTruncatedReplyError();
      })
      .catch(reject);
  });
}

/** Items arrive twice. OpenAI's item event is authoritative, but LiteLLM signs reasoning only in the last event. */
function mergeItemCopies(item: JsonObject, finalItems: JsonObject[], streamedItems: JsonObject[]): JsonObject {
  const findCopy = (items: JsonObject[]) => {
    const matches = items.filter(({ id, type }) => id && id === item.id && type === item.type);
    return matches.length === 1 ? matches[0] : undefined;
  };
  const listNonEmptyEntries = (copy: JsonObject = {}) =>
    Object.entries(copy).filter(
      ([, value]) => value !== null && value !== "" && !(Array.isArray(value) && !value.length),
    );
  return {
    ...item,
    ...Object.fromEntries([
      ...listNonEmptyEntries(findCopy(finalItems)),
      ...listNonEmptyEntries(findCopy(streamedItems)),
    ]),
  };
}
