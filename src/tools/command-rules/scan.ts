import path from "node:path";
import { type Command, type CommandArgument, parse, type SyntaxNode } from "unbash";
import { isLiteralWord, walkSyntax } from "../../lib/shell-syntax.ts";
import { type CommandWord, listInnerCommands } from "./wrappers.ts";

/** One program with its arguments. */
export interface CommandCall {
  /** The `NAME=value` words before it. */
  assignments: CommandWord[];
  words: CommandWord[];
}

export interface CommandScan {
  /** Every call, at any nesting depth. A wrapper precedes the call that it runs. */
  calls: CommandCall[];
  /** The first construct whose effect `calls` does not capture: an expansion, a loop, a redirection to a file. */
  opaque?: string;
  parseError?: string;
}

/** Limits the text that is scanned again inside wrappers such as `bash -c`, since it can double at each level. */
const getRescanLimit = (command: string) => 8 * command.length + 100_000;

/** Node types that only group calls or form their words, with no other effect. */
const TRANSPARENT_NODE_TYPES = new Set<SyntaxNode["type"]>([
  ...(["Script", "Statement", "AndOr", "Pipeline", "Negation", "Time", "CompoundList", "Subshell"] as const),
  ...(["BraceGroup", "If", "Elif", "Redirected", "Command", "Assignment", "Word", "Literal", "Glob"] as const),
  ...(["SingleQuoted", "DoubleQuoted", "AnsiCQuoted", "BraceExpansion", "FileDescriptor", "HereString"] as const),
  ...(["HereDoc", "HereDocDelimiter", "HereDocBody"] as const),
]);

/** Finds what a bash command would run, without running it. */
export function scanCommand(command: string): CommandScan {
  const scan: CommandScan = { calls: [] };
  let remainingRescanLength = getRescanLimit(command);

  function addScript(script: string) {
    for (const node of walkSyntax(parse(script))) {
      if (node.type === "Script") scan.parseError ??= node.errors?.[0]?.message;
      if (!isTransparentNode(node)) scan.opaque ??= "text" in node ? node.text : script.slice(node.pos, node.end);
      if (node.type === "Command") addCall(toCall(node), getStdinText(node));
    }
  }

  function addCall(call: CommandCall, stdin: string | undefined) {
    if (call.assignments.length + call.words.length > 0) scan.calls.push(call);
    for (const inner of listInnerCommands(call.words, stdin)) {
      remainingRescanLength -= "script" in inner ? inner.script.length : inner.words.length;
      if (remainingRescanLength < 0) scan.parseError ??= "its commands are wrapped too deeply";
      else if ("script" in inner) addScript(inner.script);
      else addCall(splitAssignments(inner.words), stdin);
    }
  }

  addScript(command);
  return scan;
}

const MAX_CD_CALLS = 5;

/** Returns `cwd`, followed by the directory after each of the first `MAX_CD_CALLS` calls to `cd` in `command`. */
export function listWorkingDirectories(command: string, cwd: string): string[] {
  const directories = [cwd];
  const cdCalls = scanCommand(command).calls.filter(({ words }) => words[0]?.text === "cd");
  for (const { words } of cdCalls.slice(0, MAX_CD_CALLS)) {
    const target = words.slice(1).find(({ text }) => !text.startsWith("-"));
    if (target) directories.push(path.resolve(directories.at(-1) ?? cwd, target.text));
  }
  return directories;
}

function isTransparentNode(node: SyntaxNode): boolean {
  // An index is arithmetic, which can run commands.
  if (node.type === "Assignment") return node.index === undefined;
  if (node.type !== "Redirect") return TRANSPARENT_NODE_TYPES.has(node.type);
  const target = node.target?.value ?? "";
  return node.operator === "<" || target === "/dev/null" || (node.operator.endsWith("&") && /^(\d+|-)$/.test(target));
}

function toCall({ prefix, name, args }: Command): CommandCall {
  const assignments = prefix.filter((node) => node.type === "Assignment");
  return { assignments: assignments.map(toWord), words: (name ? [name, ...args] : []).map(toWord) };
}

function toWord(node: CommandArgument): CommandWord {
  if (node.type === "Word") return { text: node.value, isLiteral: isLiteralWord(node) };
  const value = node.value.type === "Word" ? toWord(node.value) : { text: node.text, isLiteral: false };
  return { text: `${node.name}${node.append ? "+" : ""}=${value.text}`, isLiteral: value.isLiteral };
}

function getStdinText({ redirects }: Command): string | undefined {
  const last = redirects.findLast((node) => node.type !== "Redirect");
  return last?.type === "HereDoc" ? last.body.text : last?.target?.value;
}

/** `env` and `sudo` take assignments before the program, as the shell does. */
function splitAssignments(words: CommandWord[]): CommandCall {
  const programIndex = words.findIndex(({ text }) => !/^\w+=/.test(text));
  const assignmentCount = programIndex === -1 ? words.length : programIndex;
  return { assignments: words.slice(0, assignmentCount), words: words.slice(assignmentCount) };
}
