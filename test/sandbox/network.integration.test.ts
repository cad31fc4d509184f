// Names resolve only through the injected lookup, and every connection ends at a server that the test started.
import { once } from "node:events";
import net from "node:net";
import { describe, expect, test } from "@jest/globals";
import { createProxy } from "../../src/sandbox/network/proxy.ts";
import { useServers } from "../support/servers.ts";

const { listen, startHttpServer } = useServers();

async function startProxy(hosts: string[], addresses = ["127.0.0.1"], env = {}) {
  const decisions: any[] = [];
  const lookedUp: string[] = [];
  const lookup = async (host: string) => {
    lookedUp.push(host);
    if (addresses.length === 0) throw new Error("ENOTFOUND");
    return addresses.map((address) => ({ address, family: net.isIP(address) }));
  };
  const egress = createProxy({ hosts, env, lookup, onDecision: (decision) => decisions.push(decision) });
  const port = await listen(net.createServer(egress.accept));
  return { egress, port, decisions, lookedUp };
}

async function sendRequest(port: number, text: string): Promise<string> {
  let reply = "";
  const socket = net.connect(port, "127.0.0.1").on("data", (data) => (reply += data));
  socket.write(text);
  await once(socket, "close");
  return reply;
}

const formatGet = (url: string) => `GET ${url} HTTP/1.1\r\nHost: site\r\nConnection: close\r\n\r\n`;
const formatHttpRequest = (target: string) => formatGet(`http://${target}/`);
const formatConnect = (target: string) => `CONNECT ${target} HTTP/1.1\r\n\r\n`;

describe.each([
  ["HTTP", formatHttpRequest],
  ["CONNECT", (target: string) => formatConnect(target) + formatGet("/")],
])("%s", (_, request) => {
  test("reaches a host that is named exactly, at the address that was looked up", async () => {
    const [origin, proxy] = [await startHttpServer(), await startProxy(["db.test"])];
    expect(await sendRequest(proxy.port, request(`DB.test:${origin.port}`))).toMatch(/^HTTP\/1.1 200.*REACHED$/s);
    expect(proxy.lookedUp).toEqual(["db.test"]);
    expect(proxy.decisions).toMatchObject([{ host: "db.test", port: origin.port, allowed: true }]);
  });

  test("refuses an unlisted host by name, without looking it up", async () => {
    const [origin, proxy] = [await startHttpServer(), await startProxy(["db.test"])];
    expect(await sendRequest(proxy.port, request(`other.test:${origin.port}`))).toMatch(
      / 403 .*other\.test.*sandbox\.network/s,
    );
    expect([proxy.lookedUp, origin.requests]).toEqual([[], []]);
    expect(proxy.decisions).toMatchObject([{ host: "other.test", allowed: false }]);
  });

  test.each(["a.wild.test", "granted.test", "127.0.0.1", "[::ffff:127.0.0.1]"])(
    "denies loopback to %s when only a wildcard or a grant matches it",
    async (host) => {
      const [origin, proxy] = [
        await startHttpServer(),
        await startProxy([host === "granted.test" ? "*.wild.test" : "*"]),
      ];
      proxy.egress.allow("granted.test");
      expect(await sendRequest(proxy.port, request(`${host}:${origin.port}`))).toMatch(/ 403 .*not public/s);
      expect(origin.requests).toEqual([]);
    },
  );

  test("returns 502 for an allowed name that does not resolve", async () => {
    const proxy = await startProxy(["db.test"], []);
    expect(await sendRequest(proxy.port, request("db.test:81"))).toMatch(/ 502 .*does not resolve/s);
  });
});

describe.each([
  ["HTTP_PROXY", formatHttpRequest, "http://a.wild.test:81/"],
  ["HTTPS_PROXY", formatConnect, "a.wild.test:81"],
])("behind the host's %s", (variable, request, forwarded) => {
  async function startWithUpstream(hosts: string[], addresses: string[], extraEnv = {}) {
    const upstream = await startHttpServer();
    const env = { [variable]: `http://user:pass@127.0.0.1:${upstream.port}`, ...extraEnv };
    return { upstream, ...(await startProxy(hosts, addresses, env)) };
  }

  test("forwards a name that resolves only on the upstream proxy", async () => {
    const { upstream, port } = await startWithUpstream(["*.wild.test"], []);
    expect(await sendRequest(port, request("other.test@a.wild.test:81"))).toMatch(/REACHED$/);
    expect(upstream.requests[0]!.url!.replace("other.test@", "")).toBe(forwarded);
    expect(upstream.requests[0]!.headers["proxy-authorization"]).toBe(`Basic ${btoa("user:pass")}`);
  });

  test("allows a host once it is granted", async () => {
    const { egress, port, decisions } = await startWithUpstream([], []);
    expect(await sendRequest(port, request("a.wild.test:81"))).toMatch(/ 403 /);
    egress.allow("a.wild.test");
    expect(await sendRequest(port, request("a.wild.test:81"))).toMatch(/REACHED$/);
    expect(decisions[1].reason).toBe("granted on request");
  });

  test("a wildcard still cannot reach loopback", async () => {
    const { upstream, port } = await startWithUpstream(["*.wild.test"], ["127.0.0.1"]);
    expect(await sendRequest(port, request("a.wild.test:81"))).toMatch(/ 403 /);
    expect(upstream.requests).toEqual([]);
  });

  test("NO_PROXY bypasses the upstream proxy", async () => {
    const [origin, { upstream, port }] = [
      await startHttpServer(),
      await startWithUpstream(["db.test"], ["127.0.0.1"], { NO_PROXY: "db.test" }),
    ];
    await sendRequest(port, request(`db.test:${origin.port}`) + (request === formatConnect ? formatGet("/") : ""));
    expect({ originRequestCount: origin.requests.length, upstreamRequestCount: upstream.requests.length }).toEqual({
      originRequestCount: 1,
      upstreamRequestCount: 0,
    });
  });
});

test.each([
  [["11.1.1.1", "2a00::1"], true],
  [["11.1.1.1", "10.0.0.1"], false],
])("a wildcard that resolves to %j: allowed is %j", async (addresses, allowed) => {
  const decisions: any[] = [];
  const egress = createProxy({
    hosts: ["*.wild.test"],
    env: { HTTPS_PROXY: `127.0.0.1:${(await startHttpServer()).port}` },
    lookup: async () => addresses.map((address) => ({ address, family: net.isIP(address) })),
    // Closing at the decision keeps the proxy from connecting anywhere.
    onDecision: (decision) => decisions.push(decision) && egress.close(),
  });
  await sendRequest(await listen(net.createServer(egress.accept)), formatConnect("a.wild.test:81"));
  expect(decisions).toMatchObject([{ allowed }]);
});

test.each(["nonsense\r\n\r\n", formatGet("/"), formatConnect("db.test"), formatConnect("a%2fb.test:1")])(
  "%j is a 400",
  async (text) => {
    expect(await sendRequest((await startProxy(["*"])).port, text)).toMatch(/^HTTP\/1.1 400/);
  },
);

test("close terminates a tunnel to a host that never disconnects", async () => {
  const origin = net.createServer({ allowHalfOpen: true });
  const [originPort, { egress, port }] = [await listen(origin), await startProxy(["db.test"])];
  const reply = sendRequest(port, formatConnect(`db.test:${originPort}`));
  const [originSocket] = await once(origin, "connection");
  egress.close();
  await reply;
  // Only a write shows that the other side is closed, and not merely half-closed.
  const writing = setInterval(() => originSocket.write("."), 50);
  const [error] = await once(originSocket, "error");
  clearInterval(writing);
  expect(error.code).toMatch(/EPIPE|ECONNRESET/);
});
