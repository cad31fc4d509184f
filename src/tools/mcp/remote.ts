import { setMaxListeners } from "node:events";
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import type { Env } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { createAgent, getTunnelStatus } from "../../lib/http.ts";
import { USER_AGENT } from "../../lib/version.ts";
import type { McpConnection } from "./connection.ts";

const CLOSE_TIMEOUT_MS = 1000;
const NO_BODY_STATUSES = [204, 205, 304];

/** HTTP from the runner process, so that the headers never enter the sandbox. */
export function createRemoteConnection(
  { url, headers, type }: { url: string; headers: Record<string, string>; type?: "sse" },
  env: Env,
): McpConnection {
  const closeController = new AbortController();
  setMaxListeners(0, closeController.signal);
  const fetch = createFetch(env, closeController.signal);
  const HttpTransport = type === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  const transport = new HttpTransport(new URL(url), { requestInit: { headers }, fetch });

  return {
    transport,
    async close() {
      const terminated = "terminateSession" in transport && transport.terminateSession().catch(ignoreError);
      await Promise.race([terminated, sleep(CLOSE_TIMEOUT_MS, null, { ref: false })]);
      await transport.close();
      closeController.abort();
    },
  };
}

/**
 * A `fetch` that uses `createAgent`, which Node's own cannot. It sends only text, follows no redirect and has no
 * timeout. Each request gets a new connection, so none is lost on one that the server was closing.
 */
function createFetch(env: Env, closeSignal: AbortSignal) {
  return async (target: string | URL, { method, headers, body, signal }: RequestInit = {}): Promise<Response> => {
    const url = new URL(target);
    const request = http.request(url, {
      agent: createAgent(url, env),
      method,
      headers: { "user-agent": USER_AGENT, ...Object.fromEntries(new Headers(headers)) },
      signal: signal ? AbortSignal.any([signal, closeSignal]) : closeSignal,
    });
    const reply = await new Promise<http.IncomingMessage>((resolve, reject) => {
      request.on("error", (error) => {
        const status = getTunnelStatus(error);
        reject(status ? new Error(`the proxy did not open a tunnel (HTTP ${status})`) : error);
      });
      request.on("response", resolve).end(body);
    });
    const { statusCode: status = 0, statusMessage: statusText } = reply;
    return new Response(NO_BODY_STATUSES.includes(status) ? null : reply, {
      status,
      statusText,
      headers: Object.entries(reply.headers).map(([name, value]) => [name, `${value}`]),
    });
  };
}
