// Hints for lines that YAML rejects or misparses. Hints are only displayed: the input is never repaired.
import { type ErrorCode, parseDocument } from "yaml";
import { findSecretsInVariable } from "../../lib/secrets.ts";

const MAX_LINE_LENGTH = 500;

export const SYNTAX_HINTS: Partial<Record<ErrorCode, string>> = {
  TAB_AS_INDENT: "Indent with spaces.",
  BAD_DQ_ESCAPE: "Use single quotes, in which a backslash is literal.",
};

/** Detects copy-and-paste artifacts, for which the YAML parser's error would be misleading. */
export function getPasteHint(line: string): string | undefined {
  if (line.startsWith("```")) return "this is a Markdown fence. Remove the ``` lines.";
  if (/^\s*\/\//.test(line)) return "a comment starts with #, not with //. Change it.";
  return /^[ \w-]*:?\u00a0/.test(line)
    ? "this line contains a no-break space. Replace it with an ASCII space."
    : undefined;
}

/** Matches the indentation plus a list dash, a key, or both. After a dash, `Note:` counts as part of the text. */
const LINE_START = /^ *(?:- +(?:[a-z_][\w-]*:(?: +|$))?|[\w$.-]+:(?: +|$))/;
const COMMENT = / +#(?: [^"']*)?$/;

/** Suggests `line` with its value quoted. Undefined if quoting does not fix it, or it is unsafe to display. */
export function getQuotingHint(line: string): string | undefined {
  const start = LINE_START.exec(line)?.[0];
  if (!start || line.length > MAX_LINE_LENGTH || findSecretsInVariable("", line).length > 0) return undefined;
  const comment = COMMENT.exec(line)?.[0] ?? "";
  const rawValue = line.slice(start.length, line.length - comment.length).trim();
  const quoted = isFlowCollection(rawValue) ? rawValue.replace(FLOW_ITEM, quoteItem) : quoteText(rawValue);
  const suggestedLine = start + quoted + comment;
  if (quoted === rawValue || /\p{Cc}/u.test(suggestedLine) || parseDocument(suggestedLine).errors.length > 0)
    return undefined;
  // Ambiguous: `deny: test max_files: 3` may be one glob or two keys.
  const mayBeKeys = /:( |$)/.test(rawValue) && !isFlowCollection(rawValue);
  const condition = mayBeKeys
    ? "If it contains several keys, put each on its own line. If it is all text"
    : "If it is text";
  return `${condition}, write the line as: ${suggestedLine.trimStart()}`;
}

/** Whether `rawValue` starts a flow sequence or mapping. `[WIP] Fix it` and `{{ matrix.x }}` count as text. */
const isFlowCollection = (rawValue: string): boolean =>
  /^(\[|\{(?!\{))/.test(rawValue) && !/^(\[[^[\]]*\]|\{[^{}]*\}) *[^\s,\]}]/.test(rawValue);

/** Matches a quoted string, a key, or an item. The braces of `{{ matrix.x }}` and `*.{js,ts}` do not end an item. */
const FLOW_ITEM =
  /"(?:[^"\\]|\\.)*"|'[^']*'|[\w-]+:(?= )|(?:\{\{.*?\}\}|[^\s,[\]{}])(?:\{\{.*?\}\}|(?<=\S)\{[^{}]*\}|[^,[\]{}])*/g;

function quoteItem(item: string): string {
  const text = item.trimEnd();
  // An item with a colon may be two keys with a missing comma.
  if (/^["']|: /.test(text)) return item;
  return /^[*!@`%]|\{/.test(text) ? toQuotedScalar(text) + item.slice(text.length) : item;
}

function quoteText(rawValue: string): string {
  // A malformed quoted string, anchor, block scalar or list: quoting would hide the syntax error.
  const isYamlSyntax = /^(["']).*\1$|^"[^"]*$|^'[^']*$|^&|^[|>][\d+-]*$|^- /.test(rawValue);
  const needsQuotes = /^[*!@`%|>,"'[\]{}]|^\? |:( |$)| #/.test(rawValue);
  return needsQuotes && !isYamlSyntax ? toQuotedScalar(rawValue) : rawValue;
}

const toQuotedScalar = (text: string): string => (/["\\]/.test(text) ? `'${text.replaceAll("'", "''")}'` : `"${text}"`);
