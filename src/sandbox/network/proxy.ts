// The proxy that enforces a task's host allowlist. It does not listen on a port: `bridge.ts` passes it sockets.
import dns from "node:dns";
import http from "node:http";
import type net from "node:net";
import { type PrepareRequestFunctionOpts, RequestError, Server } from "proxy-chain";
import type { Env } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { matchHost } from "../../lib/hosts.ts";
import { getProxyUrl } from "../../lib/proxy.ts";
import type { NetworkDecision } from "../spec.ts";
import { isPublicAddress } from "./addresses.ts";

export interface ProxyOptions {
  /** Host names and `*.wildcards`. Only an exactly matched host may resolve to a non-public address. */
  hosts: string[];
  /** The host's environment, for its own proxy settings. */
  env: Env;
  /** Called for each denial, and the first time that a host and port are allowed. */
  onDecision(decision: NetworkDecision): void;
  lookup?(host: string): Promise<dns.LookupAddress[]>;
}

export interface NetworkProxy {
  accept(socket: net.Socket): void;
  /** Allows a host that was granted on request. */
  allow(host: string): void;
  close(): void;
}

const REASONS = {
  exact: "named in the task's network",
  wildcard: "covered by a wildcard in the task's network",
  request: "granted on request",
};
const LINGER_MS = 1000;

export function createProxy({ hosts, env, onDecision, lookup = lookUpAllAddresses }: ProxyOptions): NetworkProxy {
  const granted: string[] = [];
  const reported = new Set<string>();
  const httpAgent = new http.Agent({ keepAlive: true });

  async function routeRequest({ request, hostname, port, isHttp }: PrepareRequestFunctionOpts) {
    const target = parseTarget(isHttp ? `${request.url}` : `https://${hostname}:${port}`);
    // Forward the URL as parsed here, so that the library and the upstream proxy cannot parse a different host from it.
    request.url = isHttp ? target.href : `${target.hostname}:${port}`;
    const host = target.hostname.replace(/^\[(.*)\]$/, "$1");
    const denyRequest = (reason: string) => {
      onDecision({ host, port, allowed: false, reason });
      return createHttpError(403, `The sandbox refused ${host}: ${reason}.\n`);
    };

    // A DNS lookup would leak the name, so check the list first.
    const matchKind = matchHost(hosts, host) ?? (matchHost(granted, host) && "request");
    if (!matchKind) throw denyRequest("it is not in the task's sandbox.network (or, for setup, setup.network)");
    const upstreamProxyUrl = getProxyUrl(target, env);
    const addresses = upstreamProxyUrl && matchKind === "exact" ? [] : ((await lookup(host).catch(ignoreError)) ?? []);
    const isLocal = /(^|\.)localhost\.?$/.test(host) || addresses.some(({ address }) => !isPublicAddress(address));
    if (isLocal && matchKind !== "exact") {
      throw denyRequest("its address is not public, so sandbox.network must name it exactly");
    }
    if (!reported.has(`${host}:${port}`)) onDecision({ host, port, allowed: true, reason: REASONS[matchKind] });
    reported.add(`${host}:${port}`);

    if (request.socket.destroyed) throw createHttpError(400, "The client disconnected.");
    // External names often resolve only on the upstream proxy.
    if (upstreamProxyUrl) return { upstreamProxyUrl, httpAgent };
    if (addresses.length === 0) throw createHttpError(502, `${host} is allowed, but its name does not resolve.\n`);
    return { dnsLookup: createPinnedLookup(addresses), httpAgent };
  }

  const proxy = new Server({ prepareRequestFunction: routeRequest, authRealm: "runner" });
  return {
    accept(socket) {
      // On client disconnect the library only half-closes the tunnel, which an idle host would keep open indefinitely.
      const dropTunnel = () => socket.emit("error", new Error("The client disconnected."));
      // The empty listener keeps that error, and a client reset, from being thrown.
      socket.on("error", () => {}).once("close", () => setTimeout(dropTunnel, LINGER_MS).unref());
      proxy.server.emit("connection", socket);
    },
    allow: (host) => void granted.push(host),
    close() {
      proxy.closeConnections();
      httpAgent.destroy();
    },
  };
}

/** Sets `name` explicitly: the library identifies this error by name, and the bundler minifies class names. */
const createHttpError = (status: number, text: string) =>
  Object.assign(new RequestError(text, status), { name: "RequestError" });

const lookUpAllAddresses = (host: string) => dns.promises.lookup(host, { all: true });

function parseTarget(url: string): URL {
  if (!URL.canParse(url)) throw createHttpError(400, "The target is not a host.\n");
  return new URL(url);
}

/** Returns a lookup that yields only the validated `addresses`, which prevents DNS rebinding. */
function createPinnedLookup(addresses: dns.LookupAddress[]) {
  const lookup: net.LookupFunction = (_host, { all }, callback) =>
    process.nextTick(() => callback(null, all ? addresses : (addresses[0]?.address ?? ""), addresses[0]?.family));
  return lookup as typeof dns.lookup;
}
