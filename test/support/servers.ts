import { once } from "node:events";
import http from "node:http";
import type net from "node:net";
import { afterEach } from "@jest/globals";

/** Returns functions that start loopback servers, which are closed after each test. */
export function useServers() {
  const disposers: (() => void)[] = [];
  afterEach(() => {
    for (const close of disposers.splice(0)) close();
  });

  async function listen(server: net.Server): Promise<number> {
    server.on("connection", (socket) => disposers.push(() => socket.destroy()));
    disposers.push(() => server.close());
    await once(server.listen(0, "127.0.0.1"), "listening");
    return (server.address() as net.AddressInfo).port;
  }

  /** Responds with REACHED to every request, including CONNECT. It opens no outbound connection. */
  async function startHttpServer() {
    const requests: http.IncomingMessage[] = [];
    const server = http.createServer((request, response) => requests.push(request) && response.end("REACHED"));
    server.on("connect", (request, socket) => requests.push(request) && socket.end("HTTP/1.1 200 OK\r\n\r\nREACHED"));
    return { requests, port: await listen(server) };
  }

  return { listen, startHttpServer };
}
