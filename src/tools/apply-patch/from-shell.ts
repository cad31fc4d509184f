import { type Command, parse, type SyntaxNode } from "unbash";
import { isLiteralWord } from "../../lib/shell-syntax.ts";

/**
 * Recognizes a shell command that is only `[cd dir &&] apply_patch`, with a here-document or one quoted argument.
 * The patch is returned unexpanded: `$` and backticks in it are file content, not shell syntax.
 */
export function extractPatchFromCommand(command: string): { dir: string | null; patch: string } | undefined {
  if (!command.includes("apply")) return undefined;
  const { commands: statements, errors } = parse(normalizeLineEndings(command.trim()));
  const [statement] = statements;
  if (!statement || statements.length > 1 || statement.background || errors?.length) return undefined;

  const node = statement.command;
  const [cd, apply] = node.type === "AndOr" && node.operators.join() === "&&" ? node.commands : [undefined, node];
  const dir = cd ? getCdTarget(cd) : null;
  const patch = isCallTo(apply, ["apply_patch", "applypatch"]) ? getPatchText(apply) : undefined;
  return dir === undefined || patch === undefined ? undefined : { dir, patch };
}

/** In a command with CRLF line endings, bash would parse the first CR as part of the here-document's delimiter. */
const normalizeLineEndings = (command: string) =>
  /^.*\r\n/.test(command) ? command.replaceAll("\r\n", "\n") : command;

const isCallTo = (node: SyntaxNode | undefined, programs: string[]): node is Command =>
  node?.type === "Command" && node.prefix.length === 0 && programs.includes(node.name?.text ?? "");

function getCdTarget(node: SyntaxNode): string | undefined {
  if (!isCallTo(node, ["cd"]) || node.suffix.length !== 1) return undefined;
  const [target] = node.suffix;
  return target?.type === "Word" && isLiteralWord(target) && /^[^-~]/.test(target.value) ? target.value : undefined;
}

function getPatchText({ suffix }: Command): string | undefined {
  const [input] = suffix;
  if (suffix.length !== 1) return undefined;
  if (input?.type === "Word") return input.value.trimStart().startsWith("*** Begin Patch") ? input.value : undefined;
  if (input?.type !== "HereDoc" || !input.closing) return undefined;
  const body = input.operator === "<<-" ? input.body.text.replace(/^\t+/gm, "") : input.body.text;
  return body.replace(/\n$/, "");
}
