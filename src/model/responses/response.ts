// Reads the API's response object.

import { asArray, asJsonObject, asString, isJsonObject, type JsonObject } from "../../lib/json.ts";
import type { HistoryItem } from "../../transcript/items.ts";
import { parseReportedUsage } from "../../transcript/usage.ts";
import { classifyError, RequestError } from "../errors.ts";
import type { ServerReply } from "../protocol.ts";
import { createIncompleteReplyError } from "../validate-reply.ts";

export function toServerReply(response: JsonObject): ServerReply {
  const usage = asJsonObject(response.usage);
  const inputDetails = asJsonObject(usage.input_tokens_details);
  return {
    // The API rejects `created_by` when an item is resent.
    items: asArray(response.output)
      .filter(isJsonObject)
      .flatMap(({ created_by: _, ...item }) =>
        typeof item.type === "string" ? [item as JsonObject & HistoryItem] : [],
      ),
    usage: parseReportedUsage({
      input_tokens: usage.input_tokens,
      cached_input_tokens: inputDetails.cached_tokens,
      cache_write_input_tokens: inputDetails.cache_write_tokens,
      output_tokens: usage.output_tokens,
      reasoning_output_tokens: asJsonObject(usage.output_tokens_details).reasoning_tokens,
    }),
    model: asString(response.model),
    tier: asString(response.service_tier),
    ...(response.end_turn === false && { endsTurn: false }),
    error: getResponseError(response),
  };
}

function getResponseError({ status, error, incomplete_details, lostEvents }: JsonObject): RequestError | undefined {
  if (status === "failed" || error) return classifyError({ error: error ?? "The reply failed" });
  if (status === "incomplete") return createIncompleteReplyError(asString(asJsonObject(incomplete_details).reason));
  return lostEvents ? new RequestError("bad_reply", "The reply stream has malformed or missing events") : undefined;
}
