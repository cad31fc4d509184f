import { once } from "node:events";
import https from "node:https";
import type net from "node:net";
import { describe, expect, jest, test } from "@jest/globals";
import { InvalidInputError } from "../../src/lib/errors.ts";
import { buildRequestHeaders } from "../../src/model/credentials.ts";
import { probeEndpoint } from "../../src/model/probe.ts";
import {
  createAssistantMessage,
  createCompletedEvent,
  createConfig,
  createSelfSignedPem,
  formatSse,
  TEST_API_KEY,
  useProviders,
} from "./support.ts";

const { connectScripted, connectModel, startServer } = useProviders();
const hello = formatSse(createCompletedEvent(createAssistantMessage("Hi")));

test.each(["/v1", "/v1/", "/v1/responses"])(
  "the base URL %s keeps its query and gets the configured query parameters",
  async (path) => {
    const { url, requests } = await connectScripted();
    await connectModel(`${new URL(url).origin}${path}?api-version=1`, {
      provider: { query: { team: "a b" } },
    }).requestReply();
    expect(requests[0]!.url).toBe("/v1/responses?api-version=1&team=a+b");
  },
);

test("trims the API key and header variables, sends them, and lists them as secrets", async () => {
  const options = {
    apiKey: ` ${TEST_API_KEY}\r\n`,
    env: { TEAM: "t0ken\n" },
    provider: { headers: { "X-Team": "Key ${TEAM}" } },
  };
  const { requestReply, requests, provider } = await connectScripted([], options);
  await requestReply();
  expect(requests[0]!.headers).toMatchObject({ authorization: `Bearer ${TEST_API_KEY}`, "x-team": "Key t0ken" });
  expect(provider.secrets).toEqual([TEST_API_KEY, "t0ken"]);
});

test("with no key none is sent, and a 401 names the variable to set", async () => {
  const { requestReply, requests } = await connectScripted([{ status: 401 }], { apiKey: undefined });
  await expect(requestReply()).rejects.toThrow("Set MY_KEY");
  expect(requests[0]!.headers.authorization).toBeUndefined();
});

test.each([
  [{ apiKey: "sk-one\nsk-two" }, /^MY_KEY contains a line break(?!.*sk-)/],
  [{ provider: { headers: { a: "${ABSENT}" } } }, /headers\.a needs ABSENT/],
  [{ provider: { headers: { "a b": "c" } } }, /not a valid header/],
])("%j is rejected before any request", (options, message) => {
  expect(() => connectModel("http://127.0.0.1", options)).toThrow(InvalidInputError);
  expect(() => connectModel("http://127.0.0.1", options)).toThrow(message);
});

test("Azure gets a key as api-key, and an Entra token as a bearer", () => {
  const url = new URL("https://mine.openai.azure.com/openai/v1");
  const buildHeaders = (apiKey: string) =>
    buildRequestHeaders(createConfig(url.href).provider, url, { apiKey, env: {} }).headers;
  expect(buildHeaders("abc")).toEqual({ "api-key": "abc" });
  expect(buildHeaders("eyJ0.e30.c2ln")).toEqual({ authorization: "Bearer eyJ0.e30.c2ln" });
});

test("a redirect is not followed", async () => {
  const redirectTarget = await connectScripted();
  const { requestReply } = await connectScripted([
    { status: 307, headers: { location: `${redirectTarget.url}/responses` } },
  ]);
  await expect(requestReply()).rejects.toThrow("redirects to");
  expect(redirectTarget.requests).toEqual([]);
});

test("reuses one connection until the provider is closed", async () => {
  const { server, url } = await startServer((_, response) => response.end(hello));
  const sockets: net.Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket));
  server.keepAliveTimeout = 0;
  const { requestReply, provider } = connectModel(url);
  for (let turn = 0; turn < 5; turn++) await requestReply().then(() => new Promise(setImmediate));
  expect(sockets).toHaveLength(1);
  provider.close();
  await once(sockets[0]!, "close");
});

test("replaces a stale pooled connection without reporting an error", async () => {
  const used = new Set<net.Socket>();
  const { url } = await startServer(({ socket }, response) =>
    used.has(socket) ? socket.destroy() : used.add(socket) && response.end(hello),
  );
  jest.spyOn(performance, "now").mockReturnValue(0);
  const { requestReply, events } = connectModel(url);
  await requestReply().then(() => new Promise(setImmediate));
  await requestReply();
  expect({ connectionCount: used.size, events }).toEqual({ connectionCount: 2, events: [] });
});

describe("a proxy", () => {
  test("receives HTTP requests with an absolute URL and the body", async () => {
    const seen: unknown[] = [];
    const { url } = await startServer(async (request, response) => {
      seen.push(request.url, JSON.parse(Buffer.concat(await request.toArray()).toString()).store);
      response.end(hello);
    });
    await connectModel("http://model.test/v1", { env: { http_proxy: url } }).requestReply();
    expect(seen).toEqual(["http://model.test/v1/responses", false]);
  });

  test("is not used for loopback", async () => {
    const proxy = await connectScripted();
    await (await connectScripted([], { env: { HTTP_PROXY: proxy.url } })).requestReply();
    expect(proxy.requests).toEqual([]);
  });

  test("that rejects CONNECT causes a proxy error, not an authentication error", async () => {
    const { server, url } = await startServer(() => {});
    server.on("connect", (_, socket) => socket.end("HTTP/1.1 403 Forbidden\r\n\r\n"));
    const pendingReply = connectModel("https://model.test/v1", { env: { HTTPS_PROXY: url } }).requestReply();
    await expect(pendingReply).rejects.toMatchObject({
      reason: "provider_error",
      message: expect.stringContaining("proxy"),
    });
  });

  test.each(["http://", "HTTP://", ""])("is read from ALL_PROXY with the scheme %j", async (scheme) => {
    const authorizations: unknown[] = [];
    const { url, server } = await startServer(() => {});
    server.on("connect", (request, socket) => {
      authorizations.push(request.headers["proxy-authorization"]);
      socket.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    });
    const env = { ALL_PROXY: `${scheme}me:hunter%402@${new URL(url).host}`, NO_PROXY: "other.test" };
    await expect(connectModel("https://model.test/v1", { env }).requestReply()).rejects.toThrow(
      /^(?!.*hunter).*open a tunnel/,
    );
    expect(authorizations).toEqual([`Basic ${btoa("me:hunter@2")}`]);
  });

  test("with an unsupported scheme is rejected without revealing its password", async () => {
    const { requestReply } = connectModel("https://model.test/v1", {
      env: { ALL_PROXY: "socks5://me:hunter2@127.0.0.1" },
    });
    await expect(requestReply()).rejects.toThrow(/^The proxy for model.test is not an http(?!.*hunter2)/);
  });

  test("tunnels TLS without seeing the key, and an unknown certificate ends the task with a hint", async () => {
    const pem = createSelfSignedPem();
    const secure = https.createServer({ key: pem, cert: pem });
    const { server, url } = await startServer(() => {});
    const tunnels: string[] = [];
    server.on("connect", (request, socket) => {
      tunnels.push(`${request.url} ${request.headers.authorization}`);
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      secure.emit("connection", socket);
    });
    await expect(connectModel("https://model.test/v1", { env: { HTTPS_PROXY: url } }).requestReply()).rejects.toThrow(
      "NODE_EXTRA_CA_CERTS",
    );
    expect(tunnels).toEqual(["model.test:443 undefined"]);
  });
});

test.each([
  [200, true, /is reachable\.$/],
  [404, true, /untested/],
  [401, false, /Bad key \*\*\* .*MY_KEY/],
])("the probe reads status %d from the list of models", async (status, ok, detail) => {
  const seen: string[] = [];
  const { url } = await startServer((request, response) => {
    seen.push(`${request.method} ${request.url}`);
    response.writeHead(status).end(`Bad key ${TEST_API_KEY}`);
  });
  expect(await probeEndpoint(createConfig(url).provider, { apiKey: TEST_API_KEY, env: {} })).toEqual({
    ok,
    detail: expect.stringMatching(detail),
  });
  expect(seen).toEqual(["GET /models"]);
});

test("the probe masks a key that the server echoes URL-encoded", async () => {
  const apiKey = "made/up+key=1";
  const { url } = await startServer((_, response) =>
    response.writeHead(401).end(`Bad key ${encodeURIComponent(apiKey)}`),
  );
  expect((await probeEndpoint(createConfig(url).provider, { apiKey, env: {} })).detail).toContain("Bad key ***");
});
