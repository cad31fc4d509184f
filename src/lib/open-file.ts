// Reads files that a command may replace at any moment.

import fs from "node:fs";
import { runIgnoringErrors } from "./errors.ts";
import { tryLstat } from "./fs.ts";

const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants;

export function runWithOpenFile<Result>(file: Buffer, callback: (descriptor: number) => Result): Result {
  // A command may replace the file with a symlink or a FIFO.
  const descriptor = fs.openSync(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  try {
    return callback(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
}

function* iterateChunks(descriptor: number): Generator<string> {
  if (!fs.fstatSync(descriptor).isFile()) return;
  const buffer = Buffer.allocUnsafe(1 << 16);
  for (let size = fs.readSync(descriptor, buffer); size > 0; size = fs.readSync(descriptor, buffer))
    yield buffer.toString("latin1", 0, size);
}

/** Passes the content to `callback` in latin1 chunks. Returns undefined unless `file` is a readable regular file. */
export const readFileInChunks = <Result>(
  file: Buffer,
  callback: (chunks: Iterable<string>) => Result,
): Result | undefined =>
  tryLstat(file)?.isFile()
    ? runIgnoringErrors(() => runWithOpenFile(file, (descriptor) => callback(iterateChunks(descriptor))))
    : undefined;
