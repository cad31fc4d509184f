// Recognizes the commands of a pipeline that write until their reader exits, and so have no exit code to wait for.

import path from "node:path";
import type { SyntaxNode } from "unbash";
import { listChildren } from "../lib/shell-syntax.ts";

/** Programs that run the rest of their arguments as a command. */
const WRAPPERS = new Set(["timeout", "stdbuf", "env", "nice", "command", "exec"]);
/** Programs that only transform a stream, and end when it does. */
const FILTERS = new Set("cat tee tr grep sed awk cut fold uniq nl jq base64 od xxd hexdump strings".split(" "));
const ENDLESS_DEVICE = /^\/dev\/(zero|u?random)$/;
const ENDLESS_LOOP = /^(while\s+(true|:|sleep\s+[\d.]+)|until\s+false|for\s*\(\(\s*;\s*;\s*\)\))[\s;]+do\b/;

/** Returns, for each command of a pipeline in `source`, whether it is known to write without end. */
export function findEndlessWriters(commands: readonly SyntaxNode[], source: string): boolean[] {
  let isInputEndless = false;
  return commands.map((command) => (isInputEndless = isEndless(command, isInputEndless, source)));
}

function isEndless(node: SyntaxNode, isInputEndless: boolean, source: string): boolean {
  if (node.type === "Command") return isEndlessCommand(node, isInputEndless);
  if (node.type === "Pipeline") return findEndlessWriters(node.commands, source).at(-1) ?? false;
  if (node.type === "While" || node.type === "ArithmeticFor") {
    const text = source.slice(node.pos, node.end);
    const copiesInput = isInputEndless && /^while\s+(IFS=\s+)?read\b/.test(text);
    return (copiesInput || ENDLESS_LOOP.test(text)) && !/\b(break|exit|return)\b/.test(text);
  }
  if (node.type === "Redirected") return isEndless(node.command, isInputEndless, source);
  if (!["BraceGroup", "Subshell", "CompoundList", "Statement"].includes(node.type)) return false;
  const last = listChildren(node).at(-1);
  return !!last && isEndless(last, isInputEndless, source);
}

function isEndlessCommand(command: Extract<SyntaxNode, { type: "Command" }>, isInputEndless: boolean): boolean {
  const tokens = [command.name, ...command.args].flatMap((token) => (token?.type === "Word" ? token.value : []));
  const start = tokens.findIndex((token) => !WRAPPERS.has(token) && !/^[-\d]|=/.test(token));
  const [name = "", ...args] = tokens.slice(start);
  const program = path.posix.basename(name);
  if (program === "yes") return true;
  // As in `docker compose logs -f` and `kubectl logs -f`.
  const options = ["tail", "journalctl"].includes(program) ? args : args.slice(args.indexOf("logs") + 1 || args.length);
  if (options.some((option) => /^(--follow(=|$)|-\w*[fF]\w*$)/.test(option))) return true;
  const redirected = command.redirects.flatMap(
    (redirect) => (redirect.type === "Redirect" && redirect.target?.value) || [],
  );
  return FILTERS.has(program) && (isInputEndless || [...args, ...redirected].some((file) => ENDLESS_DEVICE.test(file)));
}
