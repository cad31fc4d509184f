import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { assertWritable, UnwritableDirectoryError } from "./directories.ts";
import { deferIgnoringErrors } from "./dispose.ts";

export const createUnwritableTempError = (cause: unknown) => new UnwritableDirectoryError(os.tmpdir(), cause, "TMPDIR");

/** Creates a private directory, which is removed when `cleanup` is disposed. */
export function createTemporaryDirectory(purpose: string, cleanup: AsyncDisposableStack): string {
  try {
    assertWritable(os.tmpdir());
  } catch (error) {
    throw createUnwritableTempError(error);
  }
  const directory = fs.mkdtempDisposableSync(path.join(os.tmpdir(), `runner-${purpose}-`));
  deferIgnoringErrors(cleanup, directory.remove);
  return directory.path;
}
