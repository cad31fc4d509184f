import { parseJsonObject } from "../../lib/json.ts";
import { readResponseText } from "../endpoint.ts";
import type { ModelProtocol } from "../protocol.ts";
import { createBodyBuilders } from "./request-body.ts";
import { toServerReply } from "./response.ts";
import { readResponse } from "./stream.ts";

export const createResponsesProtocol: ModelProtocol = (input) => {
  const bodies = createBodyBuilders(input);
  return {
    async respond(attempt) {
      const body = bodies.respond(attempt);
      const response = await attempt.send({
        path: "/responses",
        body,
        read: (reply) => readResponse(reply, attempt.onOutput),
      });
      return toServerReply(response);
    },
    async compact(attempt) {
      const text = await attempt.send({
        path: "/responses/compact",
        body: bodies.compact(attempt),
        read: readResponseText,
      });
      return toServerReply(parseJsonObject(text) ?? {});
    },
  };
};
