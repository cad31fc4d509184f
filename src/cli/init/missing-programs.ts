// Finds the programs that a plan runs and that this machine lacks, without a trial.

import { parse } from "unbash";
import type { Env } from "../../lib/env.ts";
import { runProcess } from "../../lib/process.ts";
import { walkSyntax } from "../../lib/shell-syntax.ts";
import { type Command, formatCommand } from "./command.ts";
import { INSTALL_SCRIPT } from "./script.ts";
import type { PlannedCheck } from "./translate.ts";

/** Lists the programs that `command` always looks up on the machine's PATH. */
function listRequiredPrograms(command: Command): string[] {
  const script = formatCommand(command);
  // These can add to PATH, define a function or tolerate a failure.
  if (/PATH|(^|[\s;&(])(\.|source|eval|function) |\(\)|set \+e/.test(script)) return [];
  const nodes = walkSyntax(parse(script), (node) =>
    node.type === "AndOr" ? !node.operators.includes("||") : ["Script", "Statement", "Pipeline"].includes(node.type),
  );
  return [...nodes].flatMap((node) => {
    const name = node.type === "Command" ? node.name?.text : undefined;
    return name && /^\w[\w.+-]*$/.test(name) ? name : [];
  });
}

/** The project's install script, or a copied file, may provide any program. */
const mayInstallPrograms = ({ lines }: Command) =>
  lines.some((line) => INSTALL_SCRIPT.test(line.replace(/ \|\| true$/, "")) || /\bbin\b/.test(line));

function listCheckPrograms({ setup, command }: PlannedCheck): string[] {
  const commands = [...setup, command];
  const installIndex = commands.findIndex(mayInstallPrograms);
  return commands.slice(0, installIndex < 0 ? undefined : installIndex + 1).flatMap(listRequiredPrograms);
}

/** Maps each of `checks` that cannot run to the first program that it lacks. */
export async function findMissingPrograms(checks: PlannedCheck[], env: Env): Promise<Map<PlannedCheck, string>> {
  const script = 'for name; do command -v "$name" >/dev/null || echo "$name"; done';
  const names = [...new Set(checks.flatMap(listCheckPrograms))];
  const output = await runProcess("bash", ["-c", script, "bash", ...names], { env: { PATH: env.PATH } });
  const missingNames = new Set(String(output).split("\n"));
  return new Map(
    checks.flatMap((check) => {
      const program = listCheckPrograms(check).find((name) => missingNames.has(name));
      return program ? [[check, program]] : [];
    }),
  );
}
