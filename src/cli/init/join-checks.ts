// Joins the checks of a job that only work as a sequence.

import { formatCommand } from "./command.ts";
import type { PlannedCheck } from "./translate.ts";

const CONFIGURE_COMMAND =
  /^(\w+=\S* )*(cmake (?!--build|--install|-E )|meson setup|autoreconf|\S*\/(configure|autogen\.sh)( |$)|perl (Makefile|Build)\.PL)/m;

/** Joins each configure step with the steps up to its tests: on their own, they check nothing and cannot be deduplicated. */
export function joinBuildSequences(checks: PlannedCheck[]): PlannedCheck[] {
  const groups: PlannedCheck[][] = [];
  let isConfiguring = false;
  for (const check of checks) {
    groups.push([...((isConfiguring && groups.pop()) || []), check]);
    isConfiguring = (isConfiguring || CONFIGURE_COMMAND.test(check.command.lines.join("\n"))) && !check.isTest;
  }
  return groups.flatMap(joinChecks);
}

/** Returns a list with one check that runs all of a job's `checks`. */
export function joinChecks(checks: PlannedCheck[]): PlannedCheck[] {
  const last = checks.at(-1);
  if (!last || checks.length === 1) return checks;
  const env = Object.fromEntries(
    Object.entries(last.command.env).filter(([name, value]) =>
      checks.every(({ command }) => command.env[name] === value),
    ),
  );
  const lines = checks.map(({ command }) => {
    const text = formatCommand({ ...command, activation: [] }, env);
    return /\b(cd|pushd|export|exit) /.test(text) ? `(${text}${/#|<</.test(text) ? "\n" : ""})` : text;
  });
  const activation = [...new Set(checks.flatMap(({ command }) => command.activation))];
  const command = { lines, directory: ".", env, activation };
  return [
    { ...last, command, isTest: checks.some(({ isTest }) => isTest), setup: checks.flatMap(({ setup }) => setup) },
  ];
}
