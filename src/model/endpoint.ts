import http from "node:http";
import { raceWithSignal } from "../lib/abort.ts";
import { createAgent, getTunnelStatus, InvalidProxyError, TCP_KEEP_ALIVE_MS } from "../lib/http.ts";
import { asString, isJsonObject, parseJson } from "../lib/json.ts";
import { maskMintedSecrets } from "../lib/secrets.ts";
import { USER_AGENT } from "../lib/version.ts";
import type { ProviderConfig } from "../task/config/config.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { type ApiCredentials, buildRequestHeaders, mergeHeaders } from "./credentials.ts";
import { classifyConnectionError, classifyError, RequestError } from "./errors.ts";

const CONNECT_TIMEOUT_MS = 10_000;
const STALE_SOCKET_WINDOW_MS = 1000;
const MAX_REPLY_MIB = 128;
const REQUEST_ID_HEADERS = ["x-request-id", "apim-request-id", "request-id"];

export interface HttpRequest<Result> {
  path: string;
  /** JSON in chunks. Without a body, the request is a GET. */
  body?: Buffer[];
  /** Extra headers. The endpoint's headers take precedence. */
  headers?: Record<string, string>;
  /** Reads a successful response. */
  read(response: http.IncomingMessage): Promise<Result>;
}

interface SendOptions {
  idleTimeoutMs: number;
  signal: AbortSignal;
}

export type Endpoint = ReturnType<typeof createEndpoint>;

/** Redirects are not followed, so the API key is sent only to the configured URL. */
export function createEndpoint(config: ProviderConfig, credentials: ApiCredentials) {
  const base = new URL(config.baseUrl);
  // Users often set the base URL to a route's full URL.
  const basePath = base.pathname.replace(/(\/responses|\/chat\/completions|\/messages)?\/*$/, "");
  // Anthropic's own tools take a base URL without the version.
  const apiRoot = config.api === "anthropic" && !basePath.endsWith("/v1") ? `${basePath}/v1` : basePath;
  for (const [name, value] of Object.entries(config.query)) base.searchParams.set(name, value);
  const { headers, secrets } = buildRequestHeaders(config, base, credentials);
  let agent: http.Agent | undefined;
  let hasEverResponded = false;

  function getAgent(): http.Agent {
    try {
      agent ??= createAgent(base, credentials.env, { keepAlive: true });
      return agent;
    } catch (error) {
      throw error instanceof InvalidProxyError ? new TaskTermination("provider_error", error.message) : error;
    }
  }

  function openRequest({ path, body, headers: extraHeaders }: HttpRequest<unknown>): http.ClientRequest {
    const url = new URL(base);
    url.pathname = apiRoot + path;
    const length = body?.reduce((sum, part) => sum + part.length, 0);
    const contentHeaders = body && { "content-type": "application/json", "content-length": length };
    const mergedHeaders = {
      "user-agent": USER_AGENT,
      accept: "text/event-stream, application/json",
      ...contentHeaders,
      ...mergeHeaders(extraHeaders, headers),
    };
    const request = http.request(url, { agent: getAgent(), method: body ? "POST" : "GET", headers: mergedHeaders });
    // The HTTP agent enables TCP keep-alive on pooled connections, but not on a new connection to a proxy.
    if (!request.reusedSocket) request.setSocketKeepAlive(true, TCP_KEEP_ALIVE_MS);
    for (const part of body ?? []) request.write(part);
    return request.end();
  }

  /** Sends one attempt. Throws a `RequestError`, a `TaskTermination` or the signal's reason. */
  async function send<Result>(
    options: HttpRequest<Result> & SendOptions,
  ): Promise<{ result: Result; requestId: string | null }> {
    const { idleTimeoutMs, signal, read } = options;
    signal.throwIfAborted();
    const request = openRequest(options);
    const sentAt = performance.now();
    let hasResponded = false;
    let requestId: string | null = null;
    let connectTimer: NodeJS.Timeout | undefined;

    const reply = new Promise<Result>((resolve, reject) => {
      const onConnectionError = (error: Error) => reject(classifyConnectionError(error, hasEverResponded));
      connectTimer = setTimeout(
        () => onConnectionError(new Error(`Connection timed out after ${CONNECT_TIMEOUT_MS / 1000}s`)),
        CONNECT_TIMEOUT_MS,
      );
      request.on("error", (error) => {
        const status = getTunnelStatus(error);
        if (status === undefined) return onConnectionError(error);
        const kind = status < 500 ? "rejected" : "unreachable";
        reject(new RequestError(kind, "The proxy in HTTPS_PROXY did not open a tunnel", { status }));
      });
      request.on("socket", (socket) => {
        if (socket.connecting) socket.once("connect", () => clearTimeout(connectTimer));
        else clearTimeout(connectTimer);
      });
      request.setTimeout(idleTimeoutMs, () => {
        reject(new RequestError("stalled", `The server sent nothing for ${idleTimeoutMs / 1000}s`));
        request.destroy();
      });
      request.on("response", (response) => {
        hasEverResponded = hasResponded = true;
        requestId = REQUEST_ID_HEADERS.map((name) => asString(response.headers[name])).find(Boolean) ?? null;
        const succeeded = (response.statusCode ?? 0) < 300;
        (succeeded ? read(response) : throwHttpError(response)).then(resolve, reject);
      });
    });

    try {
      return { result: await raceWithSignal(reply, signal), requestId };
    } catch (error) {
      request.destroy();
      if (!(error instanceof RequestError)) throw error;
      // The server closed a pooled connection as it was being reused, which llama.cpp does after each stream.
      const wasStale = request.reusedSocket && !hasResponded && /ECONNRESET|EPIPE/.test(error.code);
      if (wasStale && performance.now() - sentAt < STALE_SOCKET_WINDOW_MS) return send(options);
      error.requestId = requestId;
      throw error;
    } finally {
      clearTimeout(connectTimer);
    }
  }

  const { apiKeyEnv } = config;
  return {
    name: base.origin + apiRoot,
    config,
    secrets,
    /** What to do if the server refuses access. */
    authHint: secrets.length ? `Check the key in ${apiKeyEnv} and its permissions.` : `Set ${apiKeyEnv} to your key.`,
    send,
    hasResponded: () => hasEverResponded,
    close: () => agent?.destroy(),
  };
}

export const isNonStreaming = ({ headers }: http.IncomingMessage): boolean =>
  /^(application\/json|text\/html)/.test(headers["content-type"] ?? "");

/** Passes each chunk of the body to `onChunk`, which may throw. Resolves to whether the body was complete. */
export function readChunks(response: http.IncomingMessage, onChunk: (text: string) => void): Promise<boolean> {
  return new Promise((resolve, reject) => {
    let size = 0;
    response.setEncoding("utf8");
    response.on("close", () => resolve(response.complete));
    response.on("data", (text: string) => {
      try {
        size += text.length;
        if (size > MAX_REPLY_MIB * 2 ** 20)
          throw new RequestError("rejected", `The reply exceeds ${MAX_REPLY_MIB} MiB`);
        onChunk(text);
      } catch (error) {
        reject(error);
        response.destroy();
      }
    });
  });
}

export async function readResponseText(response: http.IncomingMessage): Promise<string> {
  let text = "";
  const isComplete = await readChunks(response, (chunk) => {
    text += chunk;
  });
  if (!isComplete && response.statusCode === 200) throw new RequestError("bad_reply", "The reply body is truncated");
  return text;
}

async function throwHttpError(response: http.IncomingMessage): Promise<never> {
  const { statusCode: status = 0, statusMessage, headers } = response;
  if (status < 400) {
    const target = headers.location?.split("?")[0];
    throw new RequestError(
      "rejected",
      `The server redirects to ${target}, but redirects are not followed, to protect the API key`,
      {
        status,
      },
    );
  }
  // An echoed token may be longer than an error message, and could not be masked after truncation.
  const text = maskMintedSecrets(await readResponseText(response)).trim();
  const message = text && !text.startsWith("<") ? text : statusMessage;
  // Gemini wraps its error in an array.
  const [body] = [parseJson(text)].flat();
  throw classifyError(isJsonObject(body) ? body : { message }, status, headers);
}
