// Compares files that a command may replace at any moment.

import fs from "node:fs";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { runWithOpenFile } from "../../lib/open-file.ts";

const CHUNK_BYTES = 1 << 20;

function haveSameBytes(first: number, second: number, size: number): boolean {
  const createReader =
    (descriptor: number, buffer = Buffer.allocUnsafe(Math.min(size, CHUNK_BYTES))) =>
    () =>
      buffer.subarray(0, fs.readSync(descriptor, buffer));
  const [readFirst, readSecond] = [createReader(first), createReader(second)];
  for (let remainingBytes = size; remainingBytes > 0; remainingBytes -= CHUNK_BYTES)
    if (!readFirst().equals(readSecond())) return false;
  return true;
}

/** Whether two files have the same bytes, or two symlinks the same target. */
export function haveSameContent(first: Buffer, second: Buffer): boolean {
  const [firstStats, secondStats] = [tryLstat(first), tryLstat(second)];
  if (!firstStats || firstStats.size !== secondStats?.size) return false;
  if (firstStats.isSymbolicLink() && secondStats.isSymbolicLink())
    return !!runIgnoringErrors(() => fs.readlinkSync(first, "buffer").equals(fs.readlinkSync(second, "buffer")));
  if (!firstStats.isFile() || !secondStats.isFile()) return false;
  return !!runIgnoringErrors(() =>
    runWithOpenFile(first, (a) => runWithOpenFile(second, (b) => haveSameBytes(a, b, firstStats.size))),
  );
}
