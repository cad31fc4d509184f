import fs from "node:fs";
import { stripVTControlCharacters } from "node:util";
import { runIgnoringErrors } from "../lib/errors.ts";
import type { Secrets } from "../lib/secrets.ts";
import { truncateToFirstBytes, truncateToLastBytes } from "../lib/truncate.ts";

/** The limit on one command's output sent to the model: about 8,000 tokens. */
const MAX_OUTPUT_BYTES = 32_000;
const MAX_LOG_BYTES = 512 << 20;

// biome-ignore lint/suspicious/noControlCharactersInRegex: the pattern is meant to match them
const CONTROL_CHARACTERS = /[\0-\x08\x0b\x0e-\x1f]/g;

function sanitizeOutput(bytes: Buffer, secrets: Secrets): string {
  const text = bytes.toString();
  return secrets.mask(
    text.search(CONTROL_CHARACTERS) < 0 ? text : stripVTControlCharacters(text).replace(CONTROL_CHARACTERS, "\ufffd"),
  );
}

/** Collects output in constant memory. Long output is saved to `log.file`, which commands see at `log.sandboxPath`. */
export function createOutputCollector(secrets: Secrets, log?: { file: string; sandboxPath: string }) {
  // The head and tail are masked with a margin that is then dropped, so that truncation cannot split a secret.
  const margin = secrets.maxSecretBytes + 4;
  const endBytes = MAX_OUTPUT_BYTES / 2 + margin;
  let head: Buffer | undefined;
  let tail = Buffer.alloc(0);
  let totalBytes = 0;
  let loggedBytes = 0;
  let descriptor: number | undefined;
  const appendToLog = (bytes: Buffer) => {
    if (!log || loggedBytes + bytes.length !== totalBytes || loggedBytes > MAX_LOG_BYTES) return;
    // A full disk loses the log, but does not fail the command.
    descriptor ??= runIgnoringErrors(() => fs.openSync(log.file, "w"));
    loggedBytes += runIgnoringErrors(() => fs.writeSync(descriptor ?? -1, bytes)) ?? 0;
  };
  return {
    add(chunk: Buffer) {
      totalBytes += chunk.length;
      tail = Buffer.concat(head && chunk.length >= endBytes ? [chunk.subarray(-endBytes)] : [tail, chunk]);
      if (head) appendToLog(chunk);
      else if (totalBytes > 2 * endBytes) {
        head = tail.subarray(0, endBytes);
        appendToLog(tail);
      }
      if (head) tail = tail.subarray(-endBytes);
    },
    end(): string {
      if (descriptor !== undefined) fs.closeSync(descriptor);
      if (!head) return sanitizeOutput(tail, secrets);
      const [start, end] = [sanitizeOutput(head, secrets), sanitizeOutput(tail, secrets)];
      const getRetainedBytes = (text: string) =>
        Math.min(MAX_OUTPUT_BYTES / 2, Math.max(0, Buffer.byteLength(text) - margin));
      const part = loggedBytes === totalBytes ? "all" : `the first ${loggedBytes} bytes`;
      const logHint = log ? `; ${part} of it can be searched in ${log.sandboxPath}` : "";
      return `${truncateToFirstBytes(start, getRetainedBytes(start))}\n[... cut: the output is ${totalBytes} bytes${logHint} ...]\n${truncateToLastBytes(end, getRetainedBytes(end))}`;
    },
  };
}
