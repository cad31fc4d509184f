// Sends one request through an AI SDK provider. The library only builds the body and parses the stream: the request
// goes through `Endpoint`, so the library never sees the URL or the API key.

import type { IncomingMessage } from "node:http";
import { PassThrough, Readable } from "node:stream";
import {
  APICallError,
  type LanguageModelV4,
  type LanguageModelV4CallOptions,
  type LanguageModelV4StreamPart,
} from "@ai-sdk/provider";
import { getErrorMessage, ignoreError } from "../../lib/errors.ts";
import { asJsonObject, parseJsonObject } from "../../lib/json.ts";
import { isNonStreaming, readChunks, readResponseText } from "../endpoint.ts";
import { classifyError, createUnexpectedBodyError, RequestError } from "../errors.ts";
import { replaceLoneSurrogates } from "../json-body.ts";
import type { RequestAttempt } from "../protocol.ts";
import { createTruncatedReplyError } from "../validate-reply.ts";

/** Options for creating an SDK provider. Without `baseURL`, it would read one from the environment. */
export interface ProviderSettings {
  baseURL: string;
  fetch: typeof fetch;
}

const PLACEHOLDER_BASE_URL = "http://unused.invalid";

/** Resolves to the reply's stream parts. The last one is `finish`. */
export function sendSdkRequest(
  attempt: RequestAttempt,
  createModel: (providerSettings: ProviderSettings) => LanguageModelV4,
  options: LanguageModelV4CallOptions,
): Promise<LanguageModelV4StreamPart[]> {
  return new Promise((resolve, reject) => {
    let isSent = false;
    const parsed = parseStream(createModel({ baseURL: PLACEHOLDER_BASE_URL, fetch }), options, attempt);
    // Once the request is sent, the endpoint propagates any error, with the request id.
    parsed.catch((error) => (isSent ? ignoreError(error) : reject(error)));

    function fetch(url: unknown, init?: RequestInit): Promise<Response> {
      isSent = true;
      const path = `${url}`.slice(PLACEHOLDER_BASE_URL.length);
      const beta = new Headers(init?.headers).get("anthropic-beta");
      const headers = beta ? { "anthropic-beta": beta } : undefined;
      const body = [Buffer.from(replaceLoneSurrogates(`${init?.body}`))];
      return new Promise((respond) => {
        attempt.send({ path, headers, body, read: (reply) => readReply(reply, respond) }).then(resolve, reject);
      });
    }

    async function readReply(reply: IncomingMessage, respond: (response: Response) => void) {
      if (isNonStreaming(reply))
        throw createUnexpectedBodyError(parseJsonObject(await readResponseText(reply)), "a stream of events");
      const body = new PassThrough();
      respond(new Response(Readable.toWeb(body) as ReadableStream));
      // The reply is complete at its last event, even if the connection stays open.
      return Promise.race([parsed, pipeReply(reply, body).then(() => parsed)]).catch((error) => {
        throw toRequestError(error);
      });
    }
  });
}

async function pipeReply(reply: IncomingMessage, body: PassThrough): Promise<void> {
  const isComplete = await readChunks(reply, (text) => body.write(text));
  if (!isComplete) throw createTruncatedReplyError();
  // Flushes a last event that has no terminating blank line.
  body.end("\n\n");
}

async function parseStream(model: LanguageModelV4, options: LanguageModelV4CallOptions, { onOutput }: RequestAttempt) {
  const parts: LanguageModelV4StreamPart[] = [];
  const { stream } = await model.doStream({ ...options, includeRawChunks: true });
  for await (const part of stream.values({ preventCancel: true })) {
    // The library drops error details, and ignores an error that comes with `choices`, as OpenRouter's do.
    if (part.type === "raw" && asJsonObject(part.rawValue).error) throw classifyError(asJsonObject(part.rawValue));
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta" || part.type === "reasoning-delta") onOutput(part.delta);
    if (part.type === "tool-input-start") onOutput();
    if (part.type === "tool-input-delta") onOutput(part.delta, "tool_input");
    parts.push(part);
    if (part.type === "finish") return parts;
  }
  throw createTruncatedReplyError();
}

function toRequestError(error: unknown): RequestError {
  if (error instanceof RequestError) return error;
  // The library throws `APICallError` when the first event of an Anthropic stream is an error.
  const errorBody = APICallError.isInstance(error) && parseJsonObject(error.responseBody ?? "");
  return errorBody
    ? classifyError(errorBody)
    : new RequestError("bad_reply", `The reply is malformed: ${getErrorMessage(error)}`);
}
