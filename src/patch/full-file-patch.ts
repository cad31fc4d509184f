// Creates a patch between two versions of a file. Contents and paths are latin1 strings.

import type { GitPath } from "../lib/git-paths.ts";
import { quotePath } from "./quoted-path.ts";

/** Each line keeps its terminator. */
export const splitLinesKeepingEnds = (text: string): string[] => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

const formatSignedLines = (sign: string, lines: string[]) =>
  lines.map((line) => sign + (line.endsWith("\n") ? line : `${line}\n\\ No newline at end of file\n`)).join("");

const formatRange = (lines: string[]) => `${Math.min(1, lines.length)},${lines.length}`;

/** Returns one hunk with every line. An undefined `before` or `after` adds or deletes the file, with `mode`. */
export function createFullFilePatch(
  file: GitPath,
  before: string | undefined,
  after: string | undefined,
  mode: string,
) {
  if (before === after) return "";
  const [a, b] = [quotePath("a/", file), quotePath("b/", file)];
  const [removed, added] = [splitLinesKeepingEnds(before ?? ""), splitLinesKeepingEnds(after ?? "")];
  const header = [
    `diff --git ${a} ${b}\n`,
    before === undefined ? `new file mode ${mode}\n` : "",
    after === undefined ? `deleted file mode ${mode}\n` : "",
  ].join("");
  if (removed.length + added.length === 0) return header;
  const names = `--- ${before === undefined ? "/dev/null" : a}\n+++ ${after === undefined ? "/dev/null" : b}\n`;
  return `${header}${names}@@ -${formatRange(removed)} +${formatRange(added)} @@\n${formatSignedLines("-", removed)}${formatSignedLines("+", added)}`;
}
