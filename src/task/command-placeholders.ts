// Placeholders in shell commands: how bash reads the position of each, and how a value is escaped there.

import { parse, type SyntaxNode } from "unbash";
import { listChildren } from "../lib/shell-syntax.ts";

/** `command` is a placeholder that is a whole simple command. `other` includes comments, backticks and `${...}`. */
export type QuotingContext = "command" | "unquoted" | "single_quoted" | "double_quoted" | "here_document" | "other";

const MARKER = "runner_placeholder_mark";

/**
 * Returns the context of each placeholder in a command, in source order. `replacePlaceholders` returns the command with
 * `marker` substituted for each placeholder.
 */
export function listQuotingContexts(replacePlaceholders: (marker: string) => string): QuotingContext[] {
  const source = replacePlaceholders(MARKER);
  const listOffsets = (pos = 0, end = source.length) =>
    Array.from(source.slice(pos, end).matchAll(new RegExp(MARKER, "g")), ({ index }) => pos + index);
  const contextsByOffset = new Map<number, QuotingContext>();

  function recordContexts(node: SyntaxNode, outer: QuotingContext): void {
    const text = source.slice(node.pos, node.end);
    if (node.type === "CommandExpansion" && text.startsWith("`")) return;
    // Quotes do not protect a value from a here-document's delimiter, even inside `$(...)`.
    if (node.type === "HereDocBody" && text.includes("$(")) return;
    const context = getInnerContext(node, outer);
    const children = listChildren(node);
    for (const child of children) recordContexts(child, context);
    if (node.type === "Command" && text === MARKER) contextsByOffset.set(node.pos, "command");
    else if (children.length === 0 && /^(Word|Literal|SingleQuoted|HereDocBody)$/.test(node.type))
      for (const offset of listOffsets(node.pos, node.end)) contextsByOffset.set(offset, context);
  }

  recordContexts(parse(source), "unquoted");
  return listOffsets().map((offset) => {
    const context = contextsByOffset.get(offset) ?? "other";
    return context !== "single_quoted" && /[$\\]/.test(source[offset - 1] ?? "") ? "other" : context;
  });
}

function getInnerContext({ type }: SyntaxNode, outer: QuotingContext): QuotingContext {
  // `$(...)` starts a new quoting context.
  if (type === "Script") return "unquoted";
  if (outer === "other" || /AnsiC|Locale|Parameter|Arithmetic/.test(type)) return "other";
  if (type === "SingleQuoted") return "single_quoted";
  if (type === "DoubleQuoted") return "double_quoted";
  return type === "HereDocBody" ? "here_document" : outer;
}

/** Spaces and globs are absent: outside quotes, they have the same effect as in a shell variable. */
const SHELL_SYNTAX = /[;&|<>(){}$`\\"'\n]|(?<!\S)[#~]/;

/** Text that the author may mean either literally or as shell code. */
const AMBIGUOUS_SYNTAX: Partial<Record<QuotingContext, RegExp>> = {
  unquoted: SHELL_SYNTAX,
  single_quoted: /'\\''|'"'"'/,
  double_quoted: /\$[\w{([@*#?$!-]|`|\\[$`"\\\n]/,
  here_document: /[$`\\\n]/,
  other: SHELL_SYNTAX,
};

/** Returns the first part of `value` that cannot be substituted in `context`, if any. */
export const findAmbiguousSyntax = (value: string, context: QuotingContext): string | undefined =>
  AMBIGUOUS_SYNTAX[context]?.exec(value)?.[0];

/** Escapes `value` for the quotes that enclose it. `findAmbiguousSyntax` must have accepted it. */
export function escapeInQuotes(value: string, context: QuotingContext): string {
  if (context === "single_quoted") return value.replaceAll("'", `'\\''`);
  return context === "double_quoted" ? value.replace(/["$\\]/g, "\\$&") : value;
}
