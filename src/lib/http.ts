// HTTP from the runner itself, to a model or an MCP server, through the host's proxy if it has one.

import http from "node:http";
import type { Env } from "./env.ts";
import { getProxyUrl } from "./proxy.ts";

/** Routers drop a connection that is idle for minutes, as one is while a model generates a reply. */
export const TCP_KEEP_ALIVE_MS = 30_000;

/** Closes a connection whose proxy never answers CONNECT. Neither the request nor `agent.destroy()` can reach it. */
const TUNNEL_TIMEOUT_MS = 60_000;

/** The proxy's URL is unsupported. The message omits it, since it may contain a password. */
export class InvalidProxyError extends Error {}

/** Creates an agent for the origin of `url`. `agent.destroy()` closes its connections. */
export function createAgent(url: URL, env: Env, { keepAlive = false } = {}): http.Agent {
  // Loading TLS slows the start of a run that needs none.
  const { Agent } = url.protocol === "https:" ? process.getBuiltinModule("node:https") : http;
  const options = { keepAlive, keepAliveMsecs: TCP_KEEP_ALIVE_MS };
  // Node's own selection lacks ALL_PROXY, the loopback exemption and subdomain matching in NO_PROXY.
  const proxy = getProxyUrl(url, env);
  if (!proxy) return new Agent(options);

  const proxyUrl = URL.parse(proxy);
  if (!proxyUrl || !/^https?:$/.test(proxyUrl.protocol)) {
    const hint = "Set HTTPS_PROXY or HTTP_PROXY to http://host:port, or add the host to NO_PROXY.";
    throw new InvalidProxyError(`The proxy for ${url.host} is not an http or https URL. ${hint}`);
  }
  const proxyEnv = { HTTP_PROXY: proxyUrl.href, HTTPS_PROXY: proxyUrl.href };
  return new Agent({ ...options, proxyEnv, timeout: TUNNEL_TIMEOUT_MS });
}

/**
 * Returns the status with which a proxy rejected CONNECT, or undefined for any other request error.
 * Report it in place of `error.message`, which can contain the proxy's password.
 */
export function getTunnelStatus(error: NodeJS.ErrnoException & { statusCode?: number }): number | undefined {
  if (error.code !== "ERR_PROXY_TUNNEL" || error.statusCode === undefined) return undefined;
  // The status is NaN if the proxy's response is malformed.
  return error.statusCode || 502;
}
