// Git trailers: the `Token: value` lines in the last paragraph of a commit message.

import { joinParagraphs } from "../lib/text.ts";
import type { Task } from "../task/task.ts";

const TRAILER = /^[A-Za-z\d][A-Za-z\d-]*:[ \t]+\S/;
const ATTRIBUTION = /^[A-Za-z\d-]+-by:[ \t]+\S/i;
const SIGN_OFF = /^Signed-off-by:[ \t]+([^<>\n]*[^<>\s])[ \t]*<([^<>\s]+)>$/i;
/** Git ignores everything after a line that starts a patch, or after the scissors line of `commit --verbose`. */
const MESSAGE_TERMINATOR = /^(?=---(\s|$)|\W -+ >8 -+$)/;

/** An attribution is a trailer on any line after the subject, even where git would not parse it. */
function splitTrailers(message: string): { text: string; trailers: string[] } {
  // An indented line continues the trailer above it.
  const [subject = "", ...lines] = message.trim().split(/\n(?![ \t]+\S)|(?<=^.*|\n)\n/);
  const blockIndex = lines.findLastIndex((line) => !TRAILER.test(line)) + 1;
  const isBlock = !lines[blockIndex - 1]?.trim() || lines.slice(blockIndex).some((line) => ATTRIBUTION.test(line));
  const isTrailer = (line: string, index: number) => ATTRIBUTION.test(line) || (isBlock && index >= blockIndex);
  const body = lines.filter((line, index) => !isTrailer(line, index));
  return {
    text: [subject, ...body.map((line) => line.replace(MESSAGE_TERMINATOR, " "))].join("\n").trimEnd(),
    trailers: lines.filter(isTrailer).map((line) => line.trimEnd()),
  };
}

/** Returns `message` with one trailer block, which has its existing trailers and then `added`, without duplicates. */
export function appendTrailers(message: string, added: readonly string[]): string {
  const { text, trailers } = splitTrailers(message);
  return joinParagraphs(text, [...new Set([...trailers, ...added])].join("\n"));
}

/** Lists the trailers of every commit that `task` publishes, including those of its needs. */
export const listTaskTrailers = ({ publish }: Task): string[] => [
  ...splitTrailers(publish.pullRequest?.commitMessage ?? "").trailers.filter((line) => SIGN_OFF.test(line)),
  ...publish.trailers,
];

/** Returns the first signer in the last paragraph. A DCO check requires the author to match a `Signed-off-by`. */
export function findSigner(message: string): { name: string; email: string } | undefined {
  const lines = message.trimEnd().split("\n\n").slice(1).at(-1)?.split("\n") ?? [];
  const [, name, email] = lines.map((line) => SIGN_OFF.exec(line)).find(Boolean) ?? [];
  return name && email ? { name, email } : undefined;
}

/** Whether the commit with `message` predates the sign-off that `task` now has. */
export const isSignOffMissing = (message: string, task: Task): boolean =>
  !findSigner(message) && listTaskTrailers(task).some((line) => SIGN_OFF.test(line));
