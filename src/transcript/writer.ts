import fs from "node:fs";
import path from "node:path";
import type { Secrets } from "../lib/secrets.ts";
import { escapeLineSeparators } from "../lib/text.ts";
import type { EmitEvent, Event, TaskResult } from "./events.ts";
import { createEventMasker } from "./mask.ts";
import { applyEvent, createEmptyResult } from "./result.ts";

export interface TranscriptOptions {
  secrets?: Secrets;
  /** The result of the events already in the file. If set, the file is appended to instead of overwritten. */
  append?: TaskResult;
  onEvent?: ((event: Event, line: string) => void) | undefined;
  /** Called when a write fails. Later events still update the result and are passed to `onEvent`. */
  onWriteError?(error: unknown): void;
}

export interface Transcript {
  emit: EmitEvent;
  getResult(): TaskResult;
  /** Returns the error that stopped writes to the file, if any. */
  getWriteError(): unknown;
  close(): void;
}

/** Each event is written before `emit` returns, so a killed run loses at most part of one line. */
export function openTranscript(file: string, options: TranscriptOptions = {}): Transcript {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  let sizeBytes = options.append ? removePartialLine(file) : 0;
  let descriptor: number | undefined = fs.openSync(file, options.append ? "a" : "w");
  let result = options.append ?? createEmptyResult(path.basename(path.dirname(file)));
  let writeError: unknown;
  const maskEvent = options.secrets && createEventMasker(options.secrets);

  const closeFile = () => {
    if (descriptor !== undefined) fs.closeSync(descriptor);
    descriptor = undefined;
  };
  const writeBytes = (bytes: Buffer) => {
    if (descriptor === undefined) return;
    try {
      fs.writeFileSync(descriptor, bytes);
      sizeBytes += bytes.length;
    } catch (error) {
      writeError = error;
      fs.ftruncateSync(descriptor, sizeBytes);
      closeFile();
      if (!options.onWriteError) throw error;
      options.onWriteError(error);
    }
  };
  return {
    emit(fields) {
      const original: Event = { ...fields, ts: new Date().toISOString() };
      const json = JSON.stringify(original);
      const event = maskEvent?.(json, original, result.review) ?? original;
      const line = escapeLineSeparators(event === original ? json : JSON.stringify(event));
      writeBytes(Buffer.from(`${line}\n`));
      result = applyEvent(result, event);
      options.onEvent?.(event, line);
    },
    getResult: () => result,
    getWriteError: () => writeError,
    close: closeFile,
  };
}

/** Removes the partial last line of a killed run, and returns the new file size in bytes. */
function removePartialLine(file: string): number {
  const sizeBytes = fs.readFileSync(file).lastIndexOf("\n") + 1;
  fs.truncateSync(file, sizeBytes);
  return sizeBytes;
}
