// The only egress from a sandbox's network namespace: the proxy, and the ports of declared services.
import net from "node:net";
import { formatShellCommand } from "../../lib/shell.ts";
import { type ConfinedShell, IPC_FD } from "../bubblewrap/start.ts";
import { ignoreExitedProcessError } from "../processes.ts";

/** Listens inside the sandbox, passes each server socket to the runner and exits, so no command can kill the bridge. */
const LISTENER_SCRIPT = `(async () => {
  for (const port of process.argv.slice(1)) {
    const server = require("net").createServer();
    await new Promise((listening) => server.listen(Number(port), "127.0.0.1", listening));
    await new Promise((sent) => process.send(port, server, sent));
  }
  process.exit();
})()`;

export type ConnectionHandler = (socket: net.Socket) => void;

/** Connects a socket to the same port on the host's loopback. */
export const createHostPortForwarder =
  (port: number): ConnectionHandler =>
  (socket) => {
    const service = net.connect({ port, host: "localhost", autoSelectFamily: true, allowHalfOpen: true });
    socket.allowHalfOpen = true;
    service.on("error", () => socket.destroy()).pipe(socket);
    socket.on("close", () => service.destroy()).pipe(service);
  };

/** Opens ports on the sandbox's loopback, before any command has run in it. Returns the function that closes them. */
export async function openBridge(
  shell: ConfinedShell,
  ports: Map<number, ConnectionHandler>,
  signal: AbortSignal,
): Promise<() => void> {
  const servers: net.Server[] = [];
  const sockets = new Set<net.Socket>();
  const received = new Promise<void>((resolve) => {
    shell.child.on("message", (port, server) => {
      const accept = ports.get(Number(port));
      if (!accept || !(server instanceof net.Server)) return;
      server.on("connection", (socket) => {
        sockets.add(socket.on("error", ignoreExitedProcessError).on("close", () => sockets.delete(socket)));
        accept(socket);
      });
      if (servers.push(server) === ports.size) resolve();
    });
  });
  const listener = formatShellCommand([process.execPath, "-e", LISTENER_SCRIPT, ...[...ports.keys()].map(String)]);
  const script = `cd / && NODE_OPTIONS= NODE_CHANNEL_FD=${IPC_FD} ${listener}`;
  const { code, stderr } = await shell.exec({ script, onOutput() {}, signal });
  if (code !== 0) throw new Error(`The sandbox's network could not be set up: ${stderr}`);
  await received;
  shell.child.disconnect();
  return () => {
    for (const server of servers) server.close();
    for (const socket of sockets) socket.destroy();
  };
}
