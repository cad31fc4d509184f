import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { getErrorCode, ignoreError } from "../../lib/errors.ts";
import { runProcess } from "../../lib/process.ts";

const { O_RDONLY, O_NONBLOCK } = fs.constants;
/** The maximum pipe capacity, which bounds the unread output of a finished job. */
const MAX_PIPE_BYTES = 1 << 20;
/** Most jobs finish sooner, and their output is read synchronously without creating a socket. */
const LISTEN_AFTER_MS = 15;

/**
 * Named pipes for job output. Unlike a socket or a file, a pipe supports `> /dev/stderr`. A pipe is reused until a
 * background process keeps it open. Its output is then read and discarded, so that it neither blocks nor gets SIGPIPE.
 */
export function createOutputPipes(directory: string) {
  const buffer = Buffer.allocUnsafe(1 << 16);
  const backgroundSockets = new Set<net.Socket>();
  let pipeIndex = 0;
  // The launcher creates the first pipe.
  let pipeExists = true;

  async function openPipe(onOutput: (chunk: Buffer) => void) {
    const name = `pipe${pipeIndex}`;
    const file = path.join(directory, name);
    if (!pipeExists && !fs.existsSync(file)) await runProcess("mkfifo", [name], { cwd: directory });
    pipeExists = true;
    const fd = fs.openSync(file, O_RDONLY | O_NONBLOCK);
    let receive = onOutput;
    const onRead = (size: number) => {
      receive(buffer.subarray(0, size));
      return true;
    };
    let socket: net.Socket | undefined;
    const getSocket = () => {
      const options = { fd, writable: false, onread: { buffer, callback: onRead } };
      socket ??= new net.Socket(options).on("error", ignoreError).once("end", () => socket?.destroy());
      return socket;
    };
    const timer = setTimeout(getSocket, LISTEN_AFTER_MS);

    /** Reads the remaining output, and returns whether every writer has closed the pipe. */
    const drainPipe = () => {
      try {
        for (let total = 0, size = 1; total <= MAX_PIPE_BYTES; total += size) {
          size = socket?.destroyed ? 0 : fs.readSync(fd, buffer);
          if (size === 0) return true;
          onRead(size);
        }
      } catch (error) {
        if (getErrorCode(error) !== "EAGAIN") throw error;
      }
      return false;
    };
    const finish = () => {
      clearTimeout(timer);
      if (drainPipe()) return void (socket ? socket.destroy() : fs.closeSync(fd));
      receive = () => {};
      const backgroundSocket = getSocket();
      backgroundSockets.add(backgroundSocket.once("close", () => backgroundSockets.delete(backgroundSocket)));
      pipeIndex++;
      pipeExists = false;
    };
    return { name, finish };
  }

  return {
    open: openPipe,
    close() {
      for (const socket of backgroundSockets) socket.destroy();
    },
  };
}
