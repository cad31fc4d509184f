// Makes a model's text safe as a commit message or a title. Linters parse both, so every change is visible text.

import { equalsIgnoringCase, stripControlCharacters } from "../lib/text.ts";
import { labelClosingReferences } from "../report/markdown/escape.ts";

/** The joiners and variation selectors inside an emoji or a non-Latin word are not matched. */
const INVISIBLE = /(?!(?<=\P{ASCII})(?:\p{Join_Control}|\ufe0e|\ufe0f))\p{Default_Ignorable_Code_Point}/gu;
/** Trailers that skip checks, attribute the commit to a user or an organization, or name its owner task. */
const RESERVED_TRAILER = /^[ \t]*(skip-checks|[\w-]+-by|on-behalf-of|runner-[\w-]+)\s*:.*$/gim;
/** Some DCO checks search the whole message, and not only its trailers. */
const INLINE_SIGN_OFF = /signed-off-by\s*:[^<\n]*<[^>\n]*>/gi;
const SKIP_CI = /\[(?=\s*(?:skip[ -]|no ci|ci[ -]skip|actions skip))([^[\]\n]*)\]?/gi;
const CONVENTIONAL_SCOPE = /^\w+\([^()`\n]*\)(?=!?:)/;
const CODE_SPAN_OR_MENTION = /(?<!`)`[^`]+`(?!`)|`+|(?<!\w)@(\w[\w-]*)(\/[\w.-]*\w)?(?:@\w+)*/g;
const WRAP_COLUMNS = 72;

/** Removes every sign-off and attribution. A squash merge can copy a pull request's body into the commit. */
export const removeAttributions = (text: string): string =>
  // The replacement keeps the text around a match from joining into another sign-off.
  text.replace(RESERVED_TRAILER, "").replace(INLINE_SIGN_OFF, "…");

/**
 * Returns text that cannot close an issue, skip CI, mention anybody or add an attribution. `owner` owns the repository.
 * With `wrapsBody`, the prose after the first line is wrapped.
 */
export function sanitizeCommitText(untrusted: string, owner: string, wrapsBody = false): string {
  const visible = removeAttributions(stripControlCharacters(untrusted).replace(INVISIBLE, ""));
  // Wrapping can move a reserved trailer to the start of a line.
  const text = (wrapsBody ? removeAttributions(wrapBody(visible)) : visible)
    .replace(SKIP_CI, "($1)")
    .replace(/(?<=\*\*\*NO)_(?=CI)/gi, " ");
  const lines = labelClosingReferences(text).split("\n");
  return lines
    .map((line) => quoteMentions(line, owner))
    .join("\n")
    .replace(/\n{3,}/g, "\n\n")
    .trim();
}

/** Wraps mentions in backticks. `@scope/name` is a package, unless it could be a team of `owner` outside a scope. */
function quoteMentions(line: string, owner: string): string {
  const scopeLength = CONVENTIONAL_SCOPE.exec(line)?.[0].length ?? 0;
  const isMention = (login: string | undefined, team: string | undefined, offset: number) =>
    login !== undefined && (!team || (equalsIgnoringCase(login, owner) && offset >= scopeLength));
  if (!line.matchAll(CODE_SPAN_OR_MENTION).some((match) => isMention(match[1], match[2], match.index))) return line;
  return line.replace(CODE_SPAN_OR_MENTION, (match, login, team, offset) => {
    // An unpaired backtick, or an adjacent one, would pair with the added ones.
    if (/^`+$/.test(match)) return "'";
    if (!isMention(login, team, offset)) return match;
    const padBefore = offset > 0 && /[`\\]/.test(line.charAt(offset - 1)) ? " " : "";
    return `${padBefore}\`${match}\`${/[`@]/.test(line.charAt(offset + match.length)) ? " " : ""}`;
  });
}

/** Leaves the subject, tables and indented or fenced code unchanged. */
function wrapBody(message: string): string {
  const breakPoint = new RegExp(`(?=.{${WRAP_COLUMNS + 1}})(.{1,${WRAP_COLUMNS}}|\\S+) +`, "gy");
  let isInFence = false;
  return message
    .split("\n")
    .map((line, index) => {
      if (/^\s*(```|~~~)/.test(line)) isInFence = !isInFence;
      return index === 0 || isInFence || /^( {4}|\t|\|)/.test(line) ? line : line.replace(breakPoint, "$1\n");
    })
    .join("\n");
}
