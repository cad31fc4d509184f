// Determines which files are production code or its data, and which belong to the tests, from the references to them.

import path from "node:path";
import type { GitPath } from "../../../lib/git-paths.ts";
import { appendToList } from "../../../lib/maps.ts";
import { listParentDirectories } from "../../../lib/paths.ts";
import type { PatchedFile } from "../../../patch/parse.ts";
import type { ReadFiles } from "../../../workspace/diff/starting-files.ts";
import type { FileListing } from "../../../workspace/snapshot/listing.ts";
import { type CheckCommands, listTestOptionValues } from "../check-commands.ts";
import {
  checksResult,
  declaresTests,
  getStem,
  hasTestTerm,
  IMPORT_STATEMENT,
  listTestTitles,
  listWords,
  normalizeName,
  STARTS_PROCESS,
  usesTestFramework,
} from "../code-patterns.ts";
import { classifyDirectory, classifyPath, isInCodeDirectory } from "../file-roles.ts";
import { buildCodeUnits, type CodeUnit, runsByName } from "./code-units.ts";
import { getSubjectName, readNearbyFiles } from "./nearby-files.ts";
import { isIndexFile } from "./references.ts";
import { findObservedPrograms, findSubjects, groupBySubjectName, Module } from "./subjects.ts";

const { dirname } = path.posix;

/** Entry points by a build tool's convention. */
const ENTRY_POINT = /(^|\/)(src\/(index|main|lib)\.\w+|(lib|main|build)\.rs)$/;
const PROGRAM = /(^|\/)(src\/bin\/.*|main\.go|__main__\.py)$/;
/** Maven and Gradle package all of it. */
const PACKAGED_PATH = /(^|\/)src\/main\//;
const FAILING_EXIT = /[eE]xit(Code)?\b[ (=]*(?![0 (=)])|\bthrow\b|\braise\b|\bset -e/;
const TEST_RESULT = /\b(not ok|FAIL(ED)?|PASS(ED)?)\b/;
const C_MAIN = /^int\s+main ?\(/m;
const PRIVATE_MODULE = /^_[a-z]\w*$/i;
/** Loads a module whose name is computed. */
const DYNAMIC_IMPORT = /\b(import_module|__import__|pkgutil)\b|\b(import|require)\((?!["'][^"']*["']\))/;
const MAX_NAMESAKES = 50;

const isShellScript = ({ file, code }: CodeUnit) => /sh$/.test(file) || /^#!.*sh\b/.test(code);

export class FileUsage {
  /** The starting text of the files that were searched. */
  readonly texts: Map<GitPath, string>;
  readonly #units: CodeUnit[];
  readonly #unitsByFile: Map<GitPath, CodeUnit[]>;
  readonly #referrers = new Map<GitPath, CodeUnit[]>();
  readonly #directoryReferrers = new Map<string, CodeUnit[]>();
  /** The starting version of each source file, or the patched version of a new one. */
  readonly #sources = new Map<GitPath, Module>();
  readonly #commands: CheckCommands;
  readonly #entryPoints = new Set<GitPath>();
  readonly #production = new Set<GitPath>();
  readonly #productionDirectories = new Set<GitPath>();
  /** The source files that declare tests or decide a check's result. */
  readonly #tests = new Set<GitPath>();
  /** The programs whose output a check compares. */
  readonly #observedPrograms: Set<GitPath>;
  #wordCounts: Map<string, number> | undefined;
  #testVocabulary: { words: Set<string>; titles: string } | undefined;

  constructor(texts: Map<GitPath, string>, parts: PatchedFile[], commands: CheckCommands) {
    this.texts = texts;
    this.#commands = commands;
    this.#units = buildCodeUnits(texts, parts, commands);
    this.#unitsByFile = Map.groupBy(this.#units, ({ file }) => file);
    for (const unit of this.#units) {
      if (unit.type === "source" && !this.#sources.has(unit.file)) this.#sources.set(unit.file, new Module(unit));
      for (const target of unit.targets) appendToList(this.#referrers, target, unit);
      for (const name of unit.directoryNames) appendToList(this.#directoryReferrers, name, unit);
    }
    // A symlink or a very large file has no text.
    for (const file of parts.flatMap(({ paths }) => paths).filter((name) => commands.programs.has(name))) {
      const noTargets = { modules: new Set<GitPath>(), paths: new Set<GitPath>(), targets: new Set<GitPath>() };
      if (!this.#sources.has(file) && !texts.has(file))
        this.#sources.set(
          file,
          new Module({ type: "source", file, code: "", directoryNames: new Set(), ...noTargets }),
        );
    }

    const checks = this.#units.filter(({ type }) => type === "check");
    const observed = checks.flatMap((check) => findObservedPrograms(check, this.#listModules(check)));
    this.#observedPrograms = new Set(observed.map(({ unit }) => unit.file));
    for (const { unit } of this.#sources.values()) if (this.#isTestProgram(unit)) this.#tests.add(unit.file);

    this.#addEntryPoints();
    this.#addProduction(
      [...this.#sources.values()].flatMap(({ unit }) =>
        unit.targets.size === 0 && this.#hasInlineTests(unit) ? unit.file : [],
      ),
    );
    this.#addSubjects();
    this.#addShippedModules();
  }

  /** Whether `file` is production source, or data that production source uses. */
  isProduction(file: GitPath): boolean {
    if (this.#production.has(file)) return true;
    if (this.#sources.has(file) || classifyPath(file) !== "code" || this.#listTestReferrers(file).length > 0)
      return false;
    // No code names the file, so the nearest directory that any code names decides.
    for (const users of this.#listDirectoryReferrers(file)) {
      if (users.some((unit) => this.#isTestUnit(unit))) return PACKAGED_PATH.test(file);
      if (users.some((unit) => this.#isProductionUnit(unit))) return true;
    }
    return PACKAGED_PATH.test(file) || this.#isBuildInput(file);
  }

  /** Whether `file` declares tests, or is a test program that the build compiles. */
  isTest(file: GitPath): boolean {
    return this.#tests.has(file) && (!this.isRunByCheck(file) || this.#declaresTests(file));
  }

  /** Whether `file` is certain to belong to the tests. Its path alone does not show that. */
  hasTestEvidence(file: GitPath): boolean {
    const source = this.#sources.get(file)?.unit;
    if (classifyPath(file) === "code") return this.#declaresTests(file) && !this.#hasOtherFunctions(file);
    if (this.#tests.has(file) || (source && usesTestFramework(source.code))) return true;
    if (!source && this.isUsedByTests(file)) return true;
    // The compiler builds these only for tests.
    const isInlineTest = ({ type }: CodeUnit) => type === "inline_tests";
    if (file.endsWith("_test.go") || this.#referrers.get(file)?.some(isInlineTest)) return true;
    // It is in a directory of tests, or is a test's snapshot.
    const testDirectory = listParentDirectories(file).find((directory) => classifyDirectory(directory) === "test");
    const isRelated = (test: GitPath) =>
      (!!testDirectory && test.startsWith(`${testDirectory}/`)) || (!source && getStem(test) === getStem(file));
    return this.#units.some((unit) => (this.#tests.has(unit.file) || isInlineTest(unit)) && isRelated(unit.file));
  }

  /** Whether the starting tree has tests below `directory`. The root never counts. */
  hasTestsBelow(directory: GitPath): boolean {
    return this.#tests.values().some((file) => file.startsWith(`${directory}/`) && this.texts.has(file));
  }

  /** Whether a test, a check or its settings name `file` or a directory that contains it. */
  isUsedByTests(file: GitPath): boolean {
    const isTestUnit = (unit: CodeUnit) => this.#isTestUnit(unit);
    return this.#listTestReferrers(file).length > 0 || this.#listDirectoryReferrers(file).flat().some(isTestUnit);
  }

  /** Returns the words of the tests and helpers that read `file`, except a test that only validates it. */
  collectTestReaderWords(file: GitPath): Set<string> {
    const isValidator = (unit: CodeUnit) => this.#tests.has(unit.file) && this.#listModules(unit).length === 0;
    const readers = (this.#referrers.get(file) ?? []).filter(
      (unit) =>
        unit.type === "inline_tests" || (unit.type === "source" && !this.#isProductionUnit(unit) && !isValidator(unit)),
    );
    const isUsed = (unit: CodeUnit) => this.#isTestUnit(unit) || this.#listTestReferrers(unit.file).length > 0;
    return new Set(readers.filter(isUsed).flatMap(({ code }) => listWords(code)));
  }

  /** Whether a check runs `file` and takes its exit code as the result. */
  isRunByCheck(file: GitPath): boolean {
    const runsFile = (unit: CodeUnit) =>
      unit.type === "check" && (this.#commands.programs.has(file) || runsByName(unit, file));
    return !!this.#referrers.get(file)?.some(runsFile) && !this.#observedPrograms.has(file);
  }

  /** Whether the check at `index` runs any of the repository's code, other than a self-contained validator. */
  runsRepositoryCode(index: number): boolean {
    const check = this.#units[index];
    // In a repository with no other code, a test script can only validate files.
    const hasOtherCode = this.#sources.keys().some((file) => classifyPath(file) === "code");
    const runsOtherCode = ({ unit }: Module) =>
      this.#observedPrograms.has(unit.file) ||
      (this.isRunByCheck(unit.file) &&
        ((hasOtherCode && classifyPath(unit.file) === "test") ||
          this.#listModules(unit).length > 0 ||
          STARTS_PROCESS.test(unit.code)));
    return !!check && (check.modules.size > 0 || this.#listModules(check).some(runsOtherCode));
  }

  /** Returns the number of times that production source has `word`, outside of imports and export lists. */
  countInProduction(word: string): number {
    if (!this.#wordCounts) {
      this.#wordCounts = new Map();
      for (const file of this.#production) {
        const code = this.#sources.get(file)?.unit.code ?? "";
        const body = code.replace(IMPORT_STATEMENT, "").replace(/^(export \{|module\.exports = \{|__all__).*/gm, "");
        for (const name of listWords(body)) this.#wordCounts.set(name, (this.#wordCounts.get(name) ?? 0) + 1);
      }
    }
    return this.#wordCounts.get(word) ?? 0;
  }

  /** Whether tests use `name`, and none is named after it. */
  isHelperName(name: string): boolean {
    if (!this.#testVocabulary) {
      const tests = this.#units.filter((unit) => this.#isTestUnit(unit) && unit.type !== "settings");
      const titles = tests.flatMap(({ code }) => listTestTitles(code)).map(normalizeName);
      this.#testVocabulary = {
        words: new Set(tests.flatMap(({ code }) => listWords(code))),
        titles: `\n${titles.join("\n")}`,
      };
    }
    return this.#testVocabulary.words.has(name) && !this.#testVocabulary.titles.includes(`\n${normalizeName(name)}`);
  }

  #hasOtherFunctions(file: GitPath): boolean {
    return !!this.#sources.get(file)?.functions.some((name) => !hasTestTerm(name));
  }

  /** Whether a module declares tests of its own code, as opposed to another file's. */
  #hasInlineTests({ file, code, targets }: CodeUnit): boolean {
    if (classifyPath(file) !== "code" || !this.#declaresTests(file) || !this.#hasOtherFunctions(file)) return false;
    const isImporter = (unit: CodeUnit) =>
      unit.type === "source" &&
      unit.modules.has(file) &&
      classifyPath(unit.file) === "code" &&
      !this.#declaresTests(unit.file);
    return (targets.size === 0 && !STARTS_PROCESS.test(code)) || !!this.#referrers.get(file)?.some(isImporter);
  }

  #declaresTests(file: GitPath): boolean {
    const code = this.#sources.get(file)?.unit.code ?? "";
    return declaresTests(code) && usesTestFramework(code);
  }

  #listModules({ modules, paths }: CodeUnit): Module[] {
    return [...modules.union(paths)].flatMap((file) => this.#sources.get(file) ?? []);
  }

  #listTestReferrers(file: GitPath): CodeUnit[] {
    return this.#referrers.get(file)?.filter((unit) => this.#isTestUnit(unit)) ?? [];
  }

  /** Lists the units that name each directory above `file`, innermost first. */
  #listDirectoryReferrers(file: GitPath): CodeUnit[][] {
    const names = file.split("/").slice(0, -1).reverse();
    return names.map((name) => this.#directoryReferrers.get(name) ?? []);
  }

  #isProductionUnit({ type, file }: CodeUnit): boolean {
    return type === "source" && this.#production.has(file);
  }

  #isTestUnit({ type, file }: CodeUnit): boolean {
    if (type !== "source") return type !== "entry_points" && type !== "build";
    return !this.#production.has(file) && (this.#tests.has(file) || classifyPath(file) === "test");
  }

  #isBuildInput(file: GitPath): boolean {
    return !!this.#referrers.get(file)?.some(({ type }) => type === "build");
  }

  #isTestProgram(unit: CodeUnit): boolean {
    const { file, code, targets } = unit;
    if (this.#commands.scripts.has(file))
      return !this.#referrers.get(file)?.some(({ type }) => type === "entry_points");
    if (this.#hasInlineTests(unit)) return false;
    const hasTestPath = classifyPath(file) === "test";
    if (declaresTests(code) && (hasTestPath || usesTestFramework(code))) return true;
    const isImported = this.#referrers.get(file)?.some(({ modules }) => modules.has(file));
    // A test program that has no framework.
    if (hasTestPath && !isImported && (checksResult(code) || usesTestFramework(code) || isShellScript(unit)))
      return true;
    const reportsResults = TEST_RESULT.test(code) || (checksResult(code) && !isInCodeDirectory(file));
    if (C_MAIN.test(code) && targets.size > 0 && reportsResults && getStem(file) !== "main") return true;
    if (!this.isRunByCheck(file)) return this.#observedPrograms.has(file) && targets.size > 0 && TEST_RESULT.test(code);
    // A file with assertions that uses no other code tests itself.
    if (checksResult(code)) return targets.size > 0 || STARTS_PROCESS.test(code) || isShellScript(unit);
    return !isInCodeDirectory(file) && (FAILING_EXIT.test(code) || (isShellScript(unit) && targets.size > 0));
  }

  #addEntryPoints(): void {
    const exported = this.#units.flatMap(({ type, targets }) => (type === "entry_points" ? [...targets] : []));
    const conventional = [...this.#sources.keys()].filter(
      (file) => ENTRY_POINT.test(file) && classifyPath(file) === "code",
    );
    // A package in a workspace may exist only for the tests of the others.
    const isSupportPackage = (file: GitPath) =>
      !/^(src\/|lib\/)?[^/]+$/.test(file) && this.#sources.get(file)?.isTestSupport();
    for (const file of [...exported, ...conventional]) if (!isSupportPackage(file)) this.#entryPoints.add(file);
    this.#addProduction([...this.#entryPoints]);
  }

  #addShippedModules(): void {
    const hasNewSource = this.#sources.keys().some((file) => !this.texts.has(file) && !this.#production.has(file));
    const existingUnits = hasNewSource ? this.#units.filter(({ file }) => this.texts.has(file)) : [];
    const existingWords = new Set(existingUnits.flatMap(({ code }) => [...new Set(listWords(code))]));
    const shipped = [...this.#sources.values()].filter((module) => this.#isShipped(module, existingWords));
    // Such a module may be a tool that generates the tests' data.
    const isTestData = (file: GitPath) => !this.#sources.has(file) && this.#listTestReferrers(file).length > 0;
    this.#addProduction(
      shipped.map(({ unit }) => unit.file),
      isTestData,
    );
  }

  /** Adds `files` and all that they refer to. */
  #addProduction(files: GitPath[], isExcluded?: (file: GitPath) => boolean): void {
    const pending = [...files];
    // An array iterator also yields elements that are appended during iteration.
    for (const file of pending) {
      if (this.#production.has(file) || this.#tests.has(file) || isExcluded?.(file)) continue;
      this.#production.add(file);
      if (this.#sources.has(file)) this.#productionDirectories.add(dirname(file));
      for (const { type, targets } of this.#unitsByFile.get(file) ?? [])
        if (type === "source") pending.push(...targets);
    }
  }

  #addSubjects(): void {
    const isModule = ({ unit }: Module) => !this.#tests.has(unit.file);
    const modulesByName = groupBySubjectName(this.#sources.values().filter(isModule));
    const tests = this.#units.filter(
      (unit) => unit.type === "check" || (unit.type === "source" && this.#isTestUnit(unit)),
    );
    for (const test of tests) {
      const hookNames = this.#collectHookNames(test);
      const isHook = ({ unit }: Module) => hookNames.has(getStem(unit.file)) && !this.#observedPrograms.has(unit.file);
      const modules = this.#listModules(test).filter((module) => isModule(module) && !isHook(module));
      const name = this.#tests.has(test.file) ? getSubjectName(test.file) : "";
      const named = modulesByName.get(name) ?? [];
      const namesakes = named.length > MAX_NAMESAKES ? (groupBySubjectName(modules).get(name) ?? []) : named;
      const isPending = ({ unit }: Module) => !this.#production.has(unit.file);
      if (![...modules, ...namesakes].some(isPending)) continue;
      const isWrapper = (file: GitPath) => test.type === "source" && this.#isWrapper(file, namesakes);
      const subjects = findSubjects(test, modules, namesakes, isWrapper);
      const files = subjects.filter((module) => !this.#isOracle(module, modules)).map(({ unit }) => unit.file);
      const isNamesake = (file: GitPath) => namesakes.some(({ unit }) => unit.file === file);
      this.#addProduction(files.filter((file) => test.targets.has(file) || isNamesake(file)));
    }
  }

  /**
   * Whether a test uses `module` only to check others of its `modules`, as it would a reference implementation. Users
   * cannot reach a private module that no other source names.
   */
  #isOracle(module: Module, modules: Module[]): boolean {
    const { file, targets } = module.unit;
    const stem = getStem(file);
    if (!PRIVATE_MODULE.test(stem) || this.#production.has(file)) return false;
    const isIndependent = ({ unit }: Module) =>
      unit.file !== file && !targets.has(unit.file) && classifyPath(unit.file) === "code";
    const mayLoadModule = (unit: CodeUnit) =>
      unit.file !== file &&
      !this.#isTestUnit(unit) &&
      (listWords(unit.code).includes(stem) || DYNAMIC_IMPORT.test(unit.code));
    return modules.some(isIndependent) && !this.#units.some(mayLoadModule);
  }

  /** Returns the names in the options of a check's test commands. Those modules configure the tests. */
  #collectHookNames({ type, code }: CodeUnit): Set<string> {
    const values = type === "check" && !this.#commands.runsDoctests ? listTestOptionValues(code) : [];
    return new Set(values.flatMap((value) => value.split(/[^\w-]+/)));
  }

  /** Whether `file` uses a package from outside, through its entry point, or reaches one of a test's `namesakes`. */
  #isWrapper(file: GitPath, namesakes: Module[]): boolean {
    if (this.#production.has(file)) return false;
    const listTargets = (name: GitPath) => [...(this.#sources.get(name)?.unit.targets ?? [])];
    if (listTargets(file).some((target) => this.#entryPoints.has(target) && this.#sources.has(target))) return true;
    const reached = new Set(namesakes.length > 0 ? listTargets(file) : []);
    for (const name of reached) for (const target of listTargets(name)) reached.add(target);
    return namesakes.some(({ unit }) => reached.has(unit.file));
  }

  /** Whether a module is among production code, and no test uses it. It may be loaded by a computed name. */
  #isShipped(module: Module, existingWords: Set<string>): boolean {
    const { file } = module.unit;
    if (this.#production.has(file) || classifyPath(file) !== "code" || module.isTestSupport()) return false;
    if (PROGRAM.test(file)) return true;
    const directory = dirname(file);
    const hasProductionNeighbor = this.#productionDirectories.has(directory);
    if (isIndexFile(file) && hasProductionNeighbor) return true;
    const isUsed = this.#referrers.get(file)?.some((unit) => unit.type === "source" || this.#isTestUnit(unit));
    if (isUsed) return false;
    const [directoryUsers = []] = this.#listDirectoryReferrers(file);
    if (checksResult(module.unit.code) && directoryUsers.some(({ type }) => type === "check")) return false;
    const isLoadedByDirectory = directoryUsers.some((unit) => this.#isProductionUnit(unit));
    // A new file that nothing calls can act only by being loaded, as a hook does.
    const isCalled =
      this.texts.has(file) || module.functions.some((name) => name !== "init" && existingWords.has(name));
    // The root also has scripts and configuration, except in Go.
    const isInPackage = hasProductionNeighbor && (directory !== "." || file.endsWith(".go"));
    return (isCalled && (isInCodeDirectory(file) || isInPackage)) || isLoadedByDirectory || this.#isBuildInput(file);
  }
}

export async function analyzeFileUsage(
  parts: PatchedFile[],
  commands: CheckCommands,
  listing: FileListing,
  read: ReadFiles,
): Promise<FileUsage> {
  const origins = [...new Set(parts.flatMap(({ paths }) => paths))];
  return new FileUsage(await readNearbyFiles(listing, origins, read), parts, commands);
}
