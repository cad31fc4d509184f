// Resolves a check such as `make test` through a Makefile or a justfile.

import { appendToList } from "../../lib/maps.ts";

/** A line that compiles the code. A fix may need to change it, so it is not part of the check, */
const COMPILE_COMMAND = /(^|[\s@])(\$[({](CC|CXX|LD|AR|LINK\.\w+)[)}]|cc|c\+\+|gcc|g\+\+|clang(\+\+)?)\s/;
/** unless it also runs another command. */
const COMMAND_SEPARATOR = /&&|\|\||;/;
const ASSIGNMENT = /^(?:(?:export|override|set)\s+)*([\w.-]+)\s*(?::{1,3}|[?+!])?=/;
const RULE = /^([^\s#=:][^=:]*):/;

/** These change how every recipe runs. */
const MAKE_SPECIAL_NAMES = [
  "SHELL",
  "shell",
  "PATH",
  "MAKEFLAGS",
  ".SHELLFLAGS",
  ".IGNORE",
  ".ONESHELL",
  ".DEFAULT_GOAL",
];
/** Automake and test runners read these, although no recipe refers to them. */
const TEST_VARIABLES = ["TESTS", "XFAIL_TESTS", "PYTEST_ADDOPTS", "ASAN_OPTIONS", "UBSAN_OPTIONS"];

export const isMakefile = (file: string): boolean =>
  /(^|\/)((GNUm|M|m)akefile(\.am|\.in)?|[Jj]ustfile|[^/]+\.mk)$/.test(file);

export const isCompileCommand = (line: string): boolean => COMPILE_COMMAND.test(line);

export const splitWords = (text: string): string[] => text.match(/[\w.*:/@+-]+/g) ?? [];

/** A rule with its recipe, or an assignment. `lineIndexes` are 0-based. */
interface MakeDefinition {
  names: string[];
  lineIndexes: number[];
}

function parseDefinitions(lines: string[]): MakeDefinition[] {
  const definitions: MakeDefinition[] = [];
  for (const [index, line] of lines.entries()) {
    const isContinuation = /^[ \t]+\S/.test(line) || /\\\r?\n$/.test(lines[index - 1] ?? "");
    const names = isContinuation ? undefined : (ASSIGNMENT.exec(line) ?? RULE.exec(line))?.[1];
    if (isContinuation) definitions.at(-1)?.lineIndexes.push(index);
    else if (names) definitions.push({ names: names.trim().split(/\s+/), lineIndexes: [index] });
  }
  return definitions;
}

/** Returns the indexes of the lines reachable from `initialNames` (targets and variables), except compile commands. */
export function findReachableLines(lines: string[], initialNames: Iterable<string>): number[] {
  const definitions = parseDefinitions(lines);
  const byName = new Map<string, MakeDefinition[]>();
  for (const definition of definitions) {
    for (const name of definition.names) appendToList(byName, name, definition);
  }
  const reached = new Set<number>();
  // A set iterator also yields elements that are added during iteration.
  const names = new Set(
    [...MAKE_SPECIAL_NAMES, ...TEST_VARIABLES, ...initialNames].map((word) => word.replace(/:$/, "")),
  );
  const getFirstLine = (definition?: MakeDefinition) => lines[definition?.lineIndexes[0] ?? -1] ?? "";
  // Plain `make` runs the first rule, which counts as the build unless it refers to tests.
  const defaultRule = definitions.find(
    (definition) => !/^[.%]/.test(getFirstLine(definition)) && !ASSIGNMENT.test(getFirstLine(definition)),
  );
  if (names.has("make") && /test|check|lint/.test(getFirstLine(defaultRule))) names.add(defaultRule?.names[0] ?? "");
  const listsFiles = (variable: string) => /[./$]/.test(getFirstLine(byName.get(variable)?.[0]));
  for (const name of names) {
    for (const { lineIndexes } of byName.get(name) ?? []) {
      for (const index of excludeCompileLines(lines, lineIndexes)) {
        const line = lines[index] ?? "";
        reached.add(index);
        // Prerequisites that are files are build inputs, not checks.
        const isHeader = index === lineIndexes[0] && !ASSIGNMENT.test(line);
        const text = isHeader
          ? line.replace(/\$[({](\w+)/g, (match, variable) => (listsFiles(variable) ? "" : match))
          : line;
        for (const word of isCompileCommand(line) ? [] : splitWords(text)) names.add(word);
      }
    }
  }
  return [...reached];
}

/** Removes compile commands from `lineIndexes`, and then also the rule's header, whose prerequisites are sources. */
function excludeCompileLines(lines: string[], lineIndexes: number[]): number[] {
  let isInCompileCommand = false;
  const keptIndexes = lineIndexes.filter((index) => {
    const line = lines[index] ?? "";
    isInCompileCommand = (isInCompileCommand && /\\\r?\n$/.test(lines[index - 1] ?? "")) || isCompileCommand(line);
    return !isInCompileCommand || COMMAND_SEPARATOR.test(line);
  });
  return keptIndexes.length < lineIndexes.length
    ? keptIndexes.filter((index) => index !== lineIndexes[0])
    : keptIndexes;
}
