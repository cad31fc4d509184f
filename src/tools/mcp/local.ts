import type { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { ReadBuffer, serializeMessage, type Transport } from "@modelcontextprotocol/client";
import { ignoreError } from "../../lib/errors.ts";
import type { McpConnection } from "./connection.ts";

/** A server's process, in a sandbox of its own. */
export interface LocalServer {
  stdin: Writable;
  stdout: Readable;
  stderr: Readable;
  exited: Promise<unknown>;
  stop(): Promise<void>;
}

const MAX_MESSAGE_BYTES = 64 * 2 ** 20;
const MAX_STDERR_LENGTH = 100_000;
const DRAIN_TIMEOUT_MS = 200;

/** MCP's stdio transport, over a process that the client did not start itself. */
export function createLocalConnection({ stdin, stdout, stderr, exited, stop }: LocalServer): McpConnection {
  const buffer = new ReadBuffer({ maxBufferSize: MAX_MESSAGE_BYTES });
  let stderrTail = "";
  let stopped: Promise<void> | undefined;
  const close = () => {
    stopped ??= stop().finally(() => transport.onclose?.());
    return stopped;
  };
  stderr.setEncoding("utf8").on("data", (text: string) => {
    stderrTail = (stderrTail + text).slice(-MAX_STDERR_LENGTH);
  });
  // A broken pipe is reported once, as the server's exit.
  for (const stream of [stdin, stdout, stderr]) stream.on("error", ignoreError);

  function receiveChunk(chunk: Buffer) {
    try {
      buffer.append(chunk);
    } catch {
      stderrTail += `\nThe server was stopped: it sent a message of more than ${MAX_MESSAGE_BYTES / 2 ** 20} MiB.`;
      void close();
    }
    for (let hasMore = true; hasMore;) {
      try {
        const message = buffer.readMessage();
        if (message) transport.onmessage?.(message);
        hasMore = message !== null;
      } catch (error) {
        // Servers also log JSON to stdout. The buffer has dropped that line.
        ignoreError(error);
      }
    }
  }

  async function closeAfterExit() {
    await Promise.allSettled([exited]);
    // Output may remain in the pipes, which a child process of the server could keep open.
    await Promise.race([
      Promise.allSettled([stdout, stderr].map((pipe) => finished(pipe))),
      sleep(DRAIN_TIMEOUT_MS, null, { ref: false }),
    ]);
    await close();
  }

  const transport: Transport = {
    async start() {
      stdout.on("data", receiveChunk);
      void closeAfterExit();
    },
    send: async (message) => void stdin.write(serializeMessage(message)),
    close,
  };
  return { transport, close, getStderr: () => (stopped ? stderrTail.trim() : "") };
}
