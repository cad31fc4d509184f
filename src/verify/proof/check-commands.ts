// Resolves check commands through the starting tree's package.json, Makefile, tox.ini and shell scripts.

import path from "node:path";
import { parse } from "unbash";
import { collectAncestorDirectories, type GitPath, toGitPath } from "../../lib/git-paths.ts";
import { stripComments } from "../../lib/languages.ts";
import { combinePatterns, listCaptures } from "../../lib/regexp.ts";
import { listPipelines } from "../../lib/shell-syntax.ts";
import { splitLinesKeepingEnds } from "../../patch/full-file-patch.ts";
import type { Task } from "../../task/task.ts";
import { listWorkingDirectories } from "../../tools/command-rules/scan.ts";
import type { ReadFiles } from "../../workspace/diff/starting-files.ts";
import { classifyPath, getFileKind, isInCodeDirectory } from "./file-roles.ts";
import { findReachableLines, isMakefile, splitWords } from "./makefile.ts";
import { findReachableScripts, isPackageJson } from "./package-json.ts";

export interface CheckCommand {
  /** Its index in the task's `checks`. */
  index: number;
  /** The command, followed by the scripts and recipes that it invokes. */
  text: string;
  /** Whether it runs a static checker. A `grep` in a test script does not count. */
  lints: boolean;
  /** Whether it is known to run only linters, and therefore no tests. */
  onlyLints: boolean;
  /** Whether it runs a test runner, compares output, or runs a program that it builds. */
  runsTests: boolean;
}

export interface CheckCommands {
  /** In the task's order. */
  checks: CheckCommand[];
  /** Every word in the checks' `text`, including the names of scripts, targets and variables. */
  words: Set<string>;
  /** The files that implement the checks, such as `scripts/test.sh`, as opposed to the program under test. */
  scripts: Set<GitPath>;
  /** The files that are executed as programs, as opposed to loaded or sourced. */
  programs: Set<GitPath>;
  runsDoctests: boolean;
}

const TASK_FILES = ["package.json", "Makefile", "GNUmakefile", "makefile", "justfile", "Justfile"];
const PYTEST_FILES = ["pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini"];
const MAX_RESOLUTION_DEPTH = 4;
const MAX_DIRECTORIES = 200;

const PATH_GROUP = String.raw`["']?([\w@./-]+)`;
const INTERPRETER = String.raw`(?:(?:ba|da|z)?sh|source|\.|node|tsx|ts-node|bun|deno run|python[\d.]*|ruby|perl|php)`;
/** Matches an executed file: at the start of a command, or as an interpreter's argument. */
const EXECUTED_FILE = new RegExp(
  String.raw`(?:^|[\s;&|(@])(?:${INTERPRETER} (?:-[\w=-]+ ){0,9}|(?=\.\/)|(?<=(?:^|[;&|]|\b(?:exec|then|do|time)(?= )) ?))${PATH_GROUP}`,
  "gm",
);
/** Matches a computed directory, as in `"$ROOT"/a.sh` or `"$(dirname "$0")/a.sh"`, or a tox substitution. */
const DIRECTORY_VARIABLE = /"?(?:\$(?:\w+|\{[^}\n]*\}|\([^)\n]*\))|\{tox\w+\})"?\//g;
const TOX_COMMANDS = /(?<=^commands\w* *=).*(?:\r?\n[ \t]+.*)*/gm;
const SOURCED_FILE = new RegExp(String.raw`(?:^|[\s;&|(])(?:source|\.) ${PATH_GROUP}`, "gm");
/** Matches a file that a command-line option loads. */
const LOADED_FILE = new RegExp(
  String.raw`\s(?:--(?:require|import|config|config-file|rcfile|setup|file)[ =]|-c (?=\S+\.\w+(?:\s|$)))${PATH_GROUP}`,
  "g",
);

const CHECK_SCRIPT_NAME =
  /(^|[/._-])(run|type|unit|self)?(tests?|checks?|lint|presubmit|verify|validate|smoke|ci)([/._-]|$)/i;
const TEST_RUNNERS = combinePatterns(
  /\b(jest|vitest|mocha|pytest|unittest|tox|nox|ctest|nextest|gotestsum|bats|node --test)\b/,
  /\b(npm|yarn|pnpm|bun|deno|go|cargo|meson)( run| -\S+){0,100} test\b/,
  /\b(g?make|ninja|mvnw?|gradlew?)( [\w=.:/-]+){0,100} (test|check|verify)\b/,
);

/** Matches a comparison of output, or the start of a program whose name shows no source file. */
const TESTS_PROGRAM = combinePatterns(
  /(?<!git )\b(diff|cmp) |\b(go|cargo|dotnet|swift|zig) run\b|\bjava |\b(prove|rspec|phpunit|ava|tape?)\b/,
  /(^|[;&|(])\s*@?(\.{0,2}\/|\$[({]?\w+[)}]?\/|build\/)[\w/-]+(\.out)?(\s|\)|$)/,
  // An interpreter's script may be only a validator, whatever its path.
  new RegExp(String.raw`^(?!${INTERPRETER} test[/.])[\w-]+( run)? test\b`),
);

const OPTION_VALUE = /(?<=[\s"']--?\w[\w-]{0,40}[ =])[^\s-]\S*/g;

const startsTests = (command: string) => TEST_RUNNERS.test(command) || TESTS_PROGRAM.test(command);

/** Lists the values of the options in `text`'s commands that run tests, such as a module to preload or a reporter. */
export function listTestOptionValues(text: string): string[] {
  const namesTest = (command: string) =>
    splitWords(command).some((word) => classifyPath(word) === "test" && getFileKind(word) === "source");
  return text
    .split(/[;&|\n]/)
    .filter((command) => startsTests(command) || namesTest(command))
    .flatMap((command) => command.match(OPTION_VALUE) ?? []);
}

const LINTERS = new RegExp(
  String.raw`\b(\w*lint\w*|\w*fmt|format|prettier|biome|xo|standard|tsc|type-?check|ruff|flake8|black|isort|mypy|pyright|vet|` +
    String.raw`staticcheck|clippy|checkstyle|spotless|clang-tidy|shellcheck|codespell|pre-commit)\b|! ?(git )?(e?grep|rg) `,
);
const GREP_COMMAND = /^(git )?(e?grep|rg) /;
/** Matches lines of a script or Makefile that do not check anything. */
const NON_CHECK_LINE = combinePatterns(
  /^@?(cd|set|echo|printf|export|exit)\b(?!.*(\||\$\())|^(source|\.) \S+activate$/,
  /^[\w. -]+:( |$)|^\w+( [:?+]?=|[:?+]?=\S*$)/,
);
const SINGLE_SCRIPT_CALL = /^((npm|yarn|pnpm)( run)? |make |(ba)?sh |\.\/)[\w./:-]+$/;

/** `parts` is a check command, followed by the scripts and recipes that it invokes. */
const skipScriptCall = (parts: string[]) =>
  parts.length > 1 && SINGLE_SCRIPT_CALL.test(parts[0] ?? "") ? parts.slice(1) : parts;

function runsOnlyLinters(parts: string[]): boolean {
  const isLinter = (command: string) =>
    (LINTERS.test(command) || GREP_COMMAND.test(command)) &&
    !TEST_RUNNERS.test(command) &&
    !/^\S*test(?!\s+-)/.test(command);
  return skipScriptCall(parts).every((part) => {
    const script = parse(part);
    const commands = listPipelines(script).map(({ pos, end }) => part.slice(pos, end).replaceAll("\\\n", ""));
    return !script.errors?.length && commands.every((command) => NON_CHECK_LINE.test(command) || isLinter(command));
  });
}

/** Whether a check may suppress its test runner's report when the tests pass. */
export const mayHideReport = (text: string): boolean =>
  />\s*[^&\s]|[^|]\|[^|]|\$\(|\b(pre-commit|chronic|dot|turbo|nx)\b|\s(-q+|-Q|--quiet|--silent)\b/.test(text);

/** Whether the check selects tests based on the changed files. */
export const selectsTestsByChange = (text: string): boolean =>
  /--(only-?changed|changed|findRelatedTests|testmon|picked|since)|\baffected\b|\bgit diff\b.*--name-only/i.test(text);

/** A check may run the scripts of a package that contains one of `patchedPaths`, through a workspace or `make -C`. */
export async function resolveCheckCommands(
  { checks, cwd }: Task,
  patchedPaths: GitPath[],
  read: ReadFiles,
): Promise<CheckCommands> {
  const workingDirectories = checks.flatMap((check) => listWorkingDirectories(check, `/${cwd}`)).map(toGitPath);
  const ancestors = [...collectAncestorDirectories(patchedPaths)]
    .sort((a, b) => a.length - b.length)
    .slice(0, MAX_DIRECTORIES);
  const directories = [
    ...new Set([...workingDirectories, ...ancestors.map((directory) => path.posix.join("/", directory))]),
  ];
  const expandInDirectories = (names: string[]) =>
    directories.flatMap((directory) => names.map((name) => path.posix.join(directory, name).slice(1)));
  const configFiles = await read(expandInDirectories([...TASK_FILES, ...PYTEST_FILES]));
  const [scripts, programs, testScripts] = [new Set<GitPath>(), new Set<GitPath>(), new Set<string>()];

  function findScriptsByName(text: string): string[] {
    const words = splitWords(text);
    return [...configFiles].flatMap(([file, content]) => {
      if (isPackageJson(file)) return Object.values(findReachableScripts(content, words)).map(String);
      if (file.endsWith("tox.ini")) return words.includes("tox") ? (content.match(TOX_COMMANDS) ?? []) : [];
      const lines = isMakefile(file) && /\b(g?make|MAKE|just)\b/.test(text) ? splitLinesKeepingEnds(content) : [];
      return findReachableLines(lines, words).map((index) => lines[index]?.trim() ?? "");
    });
  }

  async function findScriptsByPath(rawText: string): Promise<string[]> {
    const text = rawText.replace(DIRECTORY_VARIABLE, "./").replace(/^[ \t]+/gm, "");
    const listMatchedPaths = (pattern: RegExp) => expandInDirectories(listCaptures(text, pattern));
    const isOutsideCode = (file: GitPath) => !isInCodeDirectory(file);
    for (const file of listMatchedPaths(LOADED_FILE).filter(isOutsideCode)) scripts.add(file);
    const sourced = new Set(listMatchedPaths(SOURCED_FILE));
    for (const file of listMatchedPaths(EXECUTED_FILE)) if (!sourced.has(file)) programs.add(file);
    const executedFiles = listMatchedPaths(EXECUTED_FILE).filter(isOutsideCode);
    for (const file of executedFiles) if (CHECK_SCRIPT_NAME.test(file)) scripts.add(file);
    return [...(await read(executedFiles))].flatMap(([file, content]) => {
      if (!/^#!.*sh\b/.test(content) && !file.endsWith("sh")) return [];
      const commands = stripComments(file, content).replace(/^#!.*/, "");
      if (runsChecks(commands)) scripts.add(file);
      if (classifyPath(file) === "test") testScripts.add(commands);
      return scripts.has(file) ? [commands] : [];
    });
  }

  async function resolveCheck(check: string): Promise<string[]> {
    const parts = new Set([toGitPath(check)]);
    for (let depth = 0, previousSize = 0; depth < MAX_RESOLUTION_DEPTH && parts.size > previousSize; depth++) {
      previousSize = parts.size;
      const text = [...parts].join("\n");
      for (const part of [...findScriptsByName(text), ...(await findScriptsByPath(text))]) parts.add(part);
    }
    return [...parts];
  }

  function toCheckCommand(parts: string[], index: number): CheckCommand {
    const lints =
      GREP_COMMAND.test(parts[0] ?? "") || parts.some((part) => !testScripts.has(part) && LINTERS.test(part));
    // `npm test` may be only an alias for a validator.
    const runsTests = skipScriptCall(parts).some(startsTests);
    return { index, text: parts.join("\n"), lints, onlyLints: lints && runsOnlyLinters(parts), runsTests };
  }

  const resolved = (await Promise.all(checks.map(resolveCheck))).map(toCheckCommand);
  const texts = resolved.map(({ text }) => text);
  const runsDoctests = [...texts, ...configFiles.values()].some((text) => /doctest/.test(text));
  return { checks: resolved, words: new Set(texts.flatMap(splitWords)), scripts, programs, runsDoctests };
}

/** Stricter than `LINTERS`, because a word such as "format" is too common in ordinary programs. */
const runsChecks = (script: string) =>
  TEST_RUNNERS.test(script) ||
  /\b(eslint|tsc|ruff|flake8|mypy|pyright|clippy|golangci-lint|go vet)\b/.test(script) ||
  splitWords(script).some((word) => word.includes("/") && classifyPath(word) === "test");
