// Tells the code that a test exercises, its subjects, from the helpers and values that it uses to do so.

import path from "node:path";
import type { GitPath } from "../../../lib/git-paths.ts";
import {
  getStem,
  hasTestTerm,
  IMPORT_STATEMENT,
  listFunctions,
  listWords,
  normalizeName,
  STARTS_PROCESS,
  TEST_DECLARATION,
  usesTestFramework,
} from "../code-patterns.ts";
import { classifyDirectory, classifyPath } from "../file-roles.ts";
import type { CodeUnit } from "./code-units.ts";
import { getSubjectName } from "./nearby-files.ts";
import { isIndexFile } from "./references.ts";

/** A source file that declares no tests and does not implement a check. */
export class Module {
  readonly unit: CodeUnit;
  #functions: string[] | undefined;

  constructor(unit: CodeUnit) {
    this.unit = unit;
  }

  get functions(): string[] {
    this.#functions ??= listFunctions(this.unit.code);
    return this.#functions;
  }

  /** Whether its name, most of its functions or its imports show that it is written for tests. */
  isTestSupport(): boolean {
    const { file, code } = this.unit;
    const hasTestFunctions = 2 * this.functions.filter(hasTestTerm).length > this.functions.length;
    return hasTestTerm(getStem(file)) || hasTestFunctions || usesTestFramework(code) || code.includes("AssertionError");
  }
}

const { basename } = path.posix;

/** Matches an assertion about the result of a call whose arguments are literals. */
const DIRECT_ASSERTION =
  /^[ \t]*[\w.]*(?:assert|expect|check)[\w.!]*[ (]+[\w.:]+\((?:[^A-Za-z()"\n]|"[^"\n]*")*\).*/gim;

/** A C header and its implementation count as one. */
const isSingleModule = (modules: Module[]) =>
  new Set(modules.map(({ unit: { file } }) => (/\.[ch](pp|c|xx)?$/.test(file) ? getStem(file) : file))).size === 1;

/** Returns the modules that `test` runs as programs, in order to use their output. */
export function findObservedPrograms(test: CodeUnit, modules: Module[]): Module[] {
  const programs = modules.filter(({ unit }) => test.paths.has(unit.file));
  if (programs.length === 0) return [];
  return test.code.split("\n").flatMap((line) => {
    const end = line.search(/ \|(?!\|| *(tee|tail|head|cat)\b)| > (?!\/dev\/null)/);
    const command = /\$\(([^()]*)\)|check_output(.*)/.exec(line)?.[0] ?? line.slice(0, Math.max(end, 0));
    const names = command.split(/[^\w.-]+/);
    return programs.find(({ unit }) => names.includes(basename(unit.file))) ?? [];
  });
}

/** Returns the names by which `test` can use `module`. One import statement may also name others of `moduleStems`. */
function listUsedNames(test: CodeUnit, module: Module, moduleStems: Set<string>): Set<string> {
  const { file } = module.unit;
  const moduleName = isIndexFile(file) ? basename(path.posix.dirname(file)) : getStem(file);
  const imports = test.code.split("\n").filter((line) => /import|require|use /.test(line) && line.includes(moduleName));
  const aliases = imports.flatMap((line) => listWords(line.replace(/["'].*/, "")));
  const keywords = /^(import|from|as|const|let|var|require|use|await|static)$/;
  return new Set([
    ...listWords(moduleName),
    ...module.functions,
    ...aliases.filter((word) => !keywords.test(word) && !moduleStems.has(word)),
  ]);
}

/**
 * A test case must exercise something, so a module is a subject if a case uses no other, or is named after one of its
 * functions. The code before the first case belongs to every case.
 */
function findCaseSubjects(test: CodeUnit, modules: Module[]): Module[] {
  if (isSingleModule(modules)) return modules;
  const code = test.code.replace(/^.*\b(?:from |require\()["'].*/gm, "").replace(IMPORT_STATEMENT, "");
  // A declaration with no literal name, such as a Go subtest, belongs to the case that prepares it.
  const declarations = [...code.matchAll(TEST_DECLARATION)].filter((match) =>
    match.slice(1).some((name) => name !== undefined),
  );
  const moduleStems = new Set(modules.map(({ unit }) => getStem(unit.file)));
  const modulesByName = Map.groupBy(
    modules.flatMap((module) => [...listUsedNames(test, module, moduleStems)].map((name) => ({ name, module }))),
    ({ name }) => name,
  );
  const listUses = (text: string) => [...new Set(listWords(text))].flatMap((word) => modulesByName.get(word) ?? []);
  const sharedModules = new Set(listUses(code.slice(0, declarations[0]?.index)).map(({ module }) => module));
  // Without a test framework, each assertion is a case.
  if (declarations.length === 0) {
    const usedByAssertion = (code.match(DIRECT_ASSERTION) ?? []).map((line) =>
      listUses(line).map(({ module }) => module),
    );
    return usedByAssertion.filter(isSingleModule).flat();
  }
  return declarations.flatMap((declaration, index) => {
    const uses = listUses(
      code.slice(declaration.index + declaration[0].search(/["'`(]|$/), declarations[index + 1]?.index),
    );
    const used = sharedModules.union(new Set(uses.map(({ module }) => module)));
    if (isSingleModule([...used])) return [...used];
    const title = normalizeName(declaration.slice(1).find(Boolean) ?? "");
    return uses
      .filter(({ name }) => name.length > 2 && title.startsWith(normalizeName(name)))
      .map(({ module }) => module);
  });
}

/**
 * `modules` are those that `test` refers to, and `namesakes` all those that it is named after. `isWrapper` returns
 * whether the code under test is behind a module.
 */
export function findSubjects(
  test: CodeUnit,
  modules: Module[],
  namesakes: Module[],
  isWrapper: (file: GitPath) => boolean,
): Module[] {
  const usedNamesakes = namesakes.filter((module) => modules.includes(module));
  const named = usedNamesakes.length > 0 ? usedNamesakes : namesakes;
  // Importing a module shows nothing if the code under test runs in another process, or behind that module.
  const isIndirect = ({ unit }: Module) =>
    (STARTS_PROCESS.test(test.code) && !test.paths.has(unit.file)) || (!isIndexFile(unit.file) && isWrapper(unit.file));
  const hasBehavior = ({ unit, functions }: Module) =>
    functions.length > 0 || isIndexFile(unit.file) || test.paths.has(unit.file);
  const candidates = modules.filter((module) => !module.isTestSupport());
  const subjects = [
    ...findObservedPrograms(test, candidates),
    ...[...new Set(findCaseSubjects(test, candidates.filter(hasBehavior)))].filter((module) => !isIndirect(module)),
  ];
  const isNamedSubject = isSingleModule(named) && !named.some(({ unit }) => usesTestFramework(unit.code));
  return [...new Set(isNamedSubject ? [...named, ...subjects] : subjects)].filter((module) =>
    mayBeSubject(test, module),
  );
}

/** A module with a test-like path must be inside a source directory that does not contain the test. */
function mayBeSubject(test: CodeUnit, { unit: { file } }: Module): boolean {
  if (classifyPath(file) === "code") return true;
  const [root = "", ...components] = file.split("/");
  if (components.length === 0 || classifyDirectory(root) !== "code") return false;
  const prefixes = components.map((_, index) => [root, ...components.slice(0, index + 1)].join("/"));
  const testLikePath = prefixes.find((prefix) => classifyDirectory(prefix) !== "code") ?? path.posix.dirname(file);
  return !test.file.startsWith(`${testLikePath}/`);
}

export const groupBySubjectName = (modules: Iterable<Module>): Map<string, Module[]> =>
  Map.groupBy(modules, ({ unit }) => getSubjectName(unit.file));
