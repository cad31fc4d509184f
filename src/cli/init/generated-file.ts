// A generated file ends with a checksum, so that a later run can replace it without losing an edit.

import { hash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { getErrorMessage, InvalidInputError } from "../../lib/errors.ts";
import { tryLstat, writeFileAtomically } from "../../lib/fs.ts";
import { readTextOrEmpty } from "./project-files.ts";

const appendChecksum = (text: string) =>
  `${text}# \`runner init\` replaces this file until you edit it. Checksum: ${hash("sha256", text).slice(0, 16)}\n`;

/** Whether `file` exists, and is not exactly as `writeGeneratedFile` wrote it. */
export function isUserFile(file: string): boolean {
  const stats = tryLstat(file);
  if (!stats) return false;
  const text = readTextOrEmpty(file);
  return !stats.isFile() || text !== appendChecksum(text.slice(0, text.lastIndexOf("\n", text.length - 2) + 1));
}

export function writeGeneratedFile(file: string, text: string): void {
  try {
    fs.mkdirSync(path.dirname(file), { recursive: true });
    writeFileAtomically(file, appendChecksum(text));
  } catch (error) {
    throw new InvalidInputError(
      `${file} cannot be written (${getErrorMessage(error)}). Fix that, and run \`runner init\` again.`,
    );
  }
}
