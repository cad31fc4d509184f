import { spawn } from "node:child_process";
import { once } from "node:events";
import net from "node:net";
import { Redis } from "ioredis";
import { waitUntil } from "./project.ts";

async function findFreePort() {
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as net.AddressInfo;
  await once(probe.close(), "close");
  return String(port);
}

/** Starts a single-node cluster that owns all hash slots, with its config file in `directory`. */
export async function startCluster(directory: string) {
  const redis = await startRedis(
    "--cluster-enabled",
    "yes",
    "--cluster-port",
    await findFreePort(),
    "--dir",
    directory,
  );
  await redis.client.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383);
  await waitUntil(async () => (await redis.client.cluster("INFO")).includes("cluster_state:ok"));
  return redis;
}

/** Starts a real redis-server on loopback, with persistence disabled. */
export async function startRedis(...args: string[]) {
  const port = await findFreePort();
  const server = spawn("redis-server", ["--bind", "127.0.0.1", "--port", port, "--save", "", ...args]);
  const closed = once(server, "close");
  let log = "";
  server.stdout.on("data", (text) => (log += text));
  await waitUntil(() => log.includes("Ready to accept"));
  const url = `redis://127.0.0.1:${port}`;
  const client = new Redis(url);
  async function stop() {
    client.disconnect();
    server.kill("SIGKILL");
    await closed;
  }
  return { url, client, stop };
}
