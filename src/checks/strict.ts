// Makes a check or a setup command fail if any of its commands fails. `set -e` covers simple commands. For the two
// constructs that it ignores, a list with `&&` or `!` and a pipeline, this inserts calls to the functions in strict.sh.

import { parse, type SyntaxNode } from "unbash";
import { listChildren } from "../lib/shell-syntax.ts";
import { findEndlessWriters } from "./endless-writers.ts";
import functions from "./strict.sh";

type Insertion = [offset: number, text: string];

/** Returns bash source that is equivalent to `command` but for its exit code, with the same line numbers. */
export function addFailurePropagation(command: string): string {
  const script = parse(command);
  // Bash will most likely reject it too, with a better error message.
  if (script.errors?.length) return `set -o pipefail; ${command}`;
  const insertions: Insertion[] = [];
  const getSource = (node: SyntaxNode) => command.slice(node.pos, node.end);
  const getLineNumber = (node: SyntaxNode) => command.slice(0, node.pos).split("\n").length;
  const exitingPrograms = new Set(["exit", "return", "break", "continue"]);
  let hasOptedOut = false;

  function visitNode(node: SyntaxNode): void {
    const children = listChildren(node);
    if (node.type === "Script" || node.type === "CompoundList") {
      for (const [index, statement] of children.entries()) {
        if (statement.type === "Statement") visitStatement(statement, children[index + 1], node === script);
      }
    } else if (node.type === "Pipeline") {
      if (isNegated(node)) visitCondition(node);
      else visitPipeline(node);
    } else if (node.type === "Command") {
      const sign = /^set\b.*([-+])\w*o pipefail/.exec(getSource(node))?.[1];
      if (sign) hasOptedOut = sign === "+";
    } else if (!isExpansion(node)) {
      if (node.type === "Function" && /\bexit\b/.test(getSource(node.body))) exitingPrograms.add(node.name.value);
      for (const child of children) ("clause" in node && node.clause === child ? visitCondition : visitNode)(child);
    }
  }

  /** A condition may fail. Only a pipeline such as `a | tee log` is rewritten, since it tests the exit code of `a`. */
  function visitCondition(node: SyntaxNode): void {
    if (node.type !== "Pipeline") {
      if (!isExpansion(node)) listChildren(node).forEach(visitCondition);
    } else if (
      node.commands.slice(1).every((reader) => ["tee", "cat", "tail", "head"].includes(getProgramName(reader)))
    ) {
      visitPipeline(node);
    }
  }

  function visitStatement(
    statement: SyntaxNodeByType<"Statement">,
    next: SyntaxNode | undefined,
    isTopLevel: boolean,
  ): void {
    const body = statement.command;
    if (statement.background) return;
    if (body.type === "AndOr" && isCondition(body, exitingPrograms)) {
      for (const part of body.commands) (part === body.commands.at(-1) ? visitNode : visitCondition)(part);
      return;
    }
    // The next command may inspect the exit codes itself.
    const nextSource = next ? getSource(findFirstCommand(next)).replace(/'[^']*'/g, "") : "";
    if (body.type === "Pipeline" && /\$\{?PIPESTATUS/.test(nextSource)) return;
    visitNode(body);
    const isStatusInspected = (isTopLevel && !next) || nextSource.includes("$?");
    if (!isStatusInspected && (body.type === "AndOr" || isNegated(body))) {
      insertions.push([body.end, `; runner_list ${getLineNumber(body)}`]);
    }
  }

  function visitPipeline(pipeline: SyntaxNodeByType<"Pipeline">): void {
    if (hasOptedOut) return;
    const [first, ...readers] = pipeline.commands;
    if (!first) return;
    if (readers.length > 0) insertions.push([first.pos, "{ "]);
    visitNode(first);
    const endless = findEndlessWriters(pipeline.commands, command);
    for (const [index, reader] of readers.entries()) {
      // A reader that exits or replaces its shell would skip the drain.
      const [open, close] = /\b(exit|exec)\b/.test(getSource(reader)) ? ["{ ( ", " )"] : ["{ ", ""];
      const drains = !endless[index];
      if (drains) insertions.push([reader.pos, open]);
      visitNode(reader);
      if (drains) insertions.push([reader.end, `${close}; runner_drain; }`]);
    }
    const args = `${getLineNumber(pipeline)} ${endless.map(Number).join("")} "\${PIPESTATUS[@]}"`;
    if (readers.length > 0) insertions.push([pipeline.end, `; runner_pipeline ${args}; }`]);
  }

  visitNode(script);
  if (insertions.length === 0) return command;
  // On one line, in bash's $'...' quotes.
  const definitions = functions.replace(/[\\']/g, "\\$&").replaceAll("\n", "\\n");
  return `eval $'${definitions}'; ${insertAll(command, insertions)}`;
}

type SyntaxNodeByType<Type extends SyntaxNode["type"]> = Extract<SyntaxNode, { type: Type }>;

/** Commands inside `$(...)` and other expansions are not rewritten. */
const isExpansion = ({ type }: SyntaxNode) => ["Word", "Assignment", "Command", "HereDocBody"].includes(type);

const isNegated = (node: SyntaxNode) =>
  node.type === "Pipeline" && node.prefixes.some(({ type }) => type === "Negation");

const runsCommand = (node: SyntaxNode): boolean =>
  node.type === "CommandExpansion" || listChildren(node).some(runsCommand);

function findFirstCommand(node: SyntaxNode): SyntaxNode {
  if (node.type === "AndOr" || node.type === "Pipeline")
    return node.commands[0] ? findFirstCommand(node.commands[0]) : node;
  const [first] = ["Statement", "CompoundList", "If", "Case", "Function"].includes(node.type) ? listChildren(node) : [];
  return first ? findFirstCommand(first) : node;
}

/**
 * Returns the program that `node` runs: `test` for `[[ ]]`, `which` and similar, `=` for a plain assignment, and the
 * last command's program for a group.
 */
function getProgramName(node: SyntaxNode | undefined): string {
  if (!node) return "";
  if (node.type === "TestCommand" || node.type === "ArithmeticCommand") return "test";
  if (node.type === "Command") {
    const name = node.name?.value ?? (runsCommand(node) ? "" : "=");
    const isProgramLookup = name === "command" && node.suffix.some((word) => "value" in word && word.value === "-v");
    return isProgramLookup || ["[", "which", "type", "hash"].includes(name) ? "test" : name;
  }
  const isGroup = ["BraceGroup", "Subshell", "CompoundList", "Statement", "Pipeline"].includes(node.type);
  return isGroup ? getProgramName(listChildren(node).at(-1)) : "";
}

/** Whether `a && b` means "if a, then b": `grep -q x f && exit 1`, `... && bad=1`, or `[ -f .env ] && . ./.env`. */
function isCondition(list: SyntaxNodeByType<"AndOr">, exitingPrograms: Set<string>): boolean {
  if (list.operators.at(-1) !== "&&") return false;
  const programs = list.commands.map(getProgramName);
  const [last = ""] = programs.splice(-1);
  if (last === "=" || exitingPrograms.has(last)) return true;
  // `test -f out && echo ok` asserts that the file exists.
  return programs.every((program) => program === "test") && !["test", "echo", "printf", "true"].includes(last);
}

/** Insertions at the same offset keep their order. */
function insertAll(text: string, insertions: Insertion[]): string {
  let [result, copiedOffset] = ["", 0];
  for (const [offset, inserted] of insertions.toSorted(([a], [b]) => a - b)) {
    result += text.slice(copiedOffset, offset) + inserted;
    copiedOffset = offset;
  }
  return result + text.slice(copiedOffset);
}
