// Determines whether a patch's new tests prove it: they must fail without its code, and check what that code does.

import path from "node:path";
import { isPassingRun } from "../../checks/confirmed-runs.ts";
import { maskSource } from "../../lib/languages.ts";
import { combinePatterns } from "../../lib/regexp.ts";
import { isImportLine, listDefinedNames, listWords } from "../proof/code-patterns.ts";
import {
  countFailures,
  hasLoadError,
  listFailingTests,
  listFixedTests,
  type ProvingCheck,
} from "../proof/compare-runs.ts";
import { isManifest } from "../proof/file-roles.ts";
import type { SplitFile } from "../proof/split-patch.ts";
import {
  type ChangedSource,
  createMutantVariant,
  createRevertVariant,
  type Hunk,
  isSearchable,
  iterateLineMutants,
  listCodeLines,
  type Mutant,
} from "./changed-sources.ts";
import type { Experimenter, ExperimentRun } from "./experimenter.ts";
import { type FunctionChanges, findFunctionChanges } from "./functions.ts";
import { hasSurvived, isDetection, reportsMissingCode } from "./outcome.ts";

export interface MutantResult {
  mutant: Mutant;
  runs: ExperimentRun[];
}

export interface NewTestsResult {
  /** Empty if the tests prove nothing. */
  provingChecks: ProvingCheck[];
  mutantResults: MutantResult[];
}

/** The search for a mutant that a new test detects ends after this many survive, or this many run. */
const MAX_SURVIVORS = 4;
const MAX_MUTANTS = 6;
const MAX_CANDIDATE_LINES = 200;
/** Ranks a line with no indentation, which is probably a declaration, after the others. */
const MAX_DEPTH = 1000;

/** An unindented assignment, or a constant, whose value is not a function. */
const CONSTANT =
  /^(?:#define (\w+) |(?:\s+(?=.*\b(?:static final|static const) |(?:static )?[A-Z][A-Z_\d]+\b))?(?:[\w.]+[ .$*]+)*(\w+)(?:: [^=]+)? = (?!.*(?:=>|\bfunction\b|\blambda\b)))/;
const LOCATES_MODULE = /(require|meta)\.resolve|\.__file__|getsource/;
const READS_FILE = /read|open|getsource|include_str|slurp|grep|\bcat\b/i;
/** An expected value or error, as opposed to a test that there is a result. */
const EXPECTED_VALUE = combinePatterns(
  /(?<![nN]ot[\w.]{0,10})([eE]qual|\beq|_eq|_EQ|toBe\(|\bis(_deeply)? ?\(|[rR]aises|[tT]hrows?\(|[cC]ontain|[mM]atch)/,
  /[=!]= (?!nil|null|NULL|None|undefined)/,
  // Null is a value too. In Go, the condition describes the failure.
  /\bif (?!.*[eE]rr\b).* != nil|\bis None|(?<!not\.)(Is|toBe|assert\.?)(None|Null|Nil|Undefined)\b/,
);
const TYPE_TEST = /\btypeof\b|\btype\(/;

const collectWords = (lines: string[]) => new Set(lines.flatMap(listWords));

const changesOnlyComments = ({ file: { part, role }, hunks }: ChangedSource) =>
  role === "code" && hunks.length === 0 && part.file.kind === "update" && !part.file.old_path && !!part.file.additions;

const setsConstant = (code: string, words: Set<string>) =>
  !!CONSTANT.exec(code.slice(0, 200))?.some((name) => words.has(name));

/** Returns the 0-based indexes of the patched lines, outside of changed functions, that set constants named in `words`. */
function collectConstantLines({ source, functions }: FunctionChanges, words: Set<string>): Set<number> {
  const indexes = new Set<number>();
  let isInConstant = false;
  for (const [index, code] of source.after.masked.entries()) {
    if (/^[\w#@]/.test(code)) isInConstant = setsConstant(code, words);
    if (isInConstant || setsConstant(code, words)) indexes.add(index);
  }
  for (const { startIndex, endIndex } of functions)
    for (let index = startIndex; index < endIndex; index++) indexes.delete(index);
  return indexes;
}

/** Whether `hunk` only sets constants whose names are in `words`. */
function setsOnlyConstants(hunk: Hunk, words: Set<string>): boolean {
  const lines = listCodeLines(hunk, "after");
  return lines.length > 0 && lines.every((code) => setsConstant(code, words));
}

/** Whether `testLines` may inspect the text or a signature of `source`, which shows nothing of its behaviour. */
function mayInspectSource(testLines: string[], source: ChangedSource): boolean {
  const text = testLines.filter((line) => !isImportLine(line)).join("\n");
  const namesFile = text.includes(path.posix.basename(source.file.part.file.path)) || LOCATES_MODULE.test(text);
  if (namesFile && READS_FILE.test(text)) return true;
  const code = maskSource(text, source.language);
  const uncalledWords = collectWords([code]).difference(new Set(code.match(/\w+(?= ?\()/g)));
  const hasFunctionObjects = ["javascript", "python"].includes(source.language.name);
  return hasFunctionObjects && findFunctionChanges(source).functions.some(({ name }) => uncalledWords.has(name));
}

const namesFailingTests = ({ run, outcome }: ExperimentRun) =>
  isDetection(outcome) && !hasLoadError(run) && listFailingTests(run).length > 0;

const toProvingCheck = ({ check, run }: ExperimentRun): ProvingCheck => ({
  command: run.check.command,
  tests: listFixedTests(run, check.patched),
});

/** New tests may require a new dependency, or an entry in a build file. */
const getManifestPatch = ({ part }: SplitFile) => (isManifest(part.file.path) ? part.bytes : undefined);

export class NewTests {
  /** The lines that the patch adds to tests. */
  readonly lines: string[];
  readonly #text: string;
  readonly #words: Set<string>;
  readonly #experimenter: Experimenter;
  readonly #sources: ChangedSource[];
  readonly #hunks: Hunk[];
  /** Hunks that set a constant which the tests read, such as a version. They stay, if there are others to prove. */
  readonly #keptHunks: Set<Hunk>;
  readonly #testFiles: SplitFile[];
  /** The hunks that declare a name that the new tests use. Without those, the tests fail whatever they assert. */
  readonly #declaringHunks: Hunk[];
  #runsWithoutCode: Promise<ExperimentRun[] | undefined> | undefined;

  constructor(experimenter: Experimenter, sources: ChangedSource[]) {
    this.#experimenter = experimenter;
    this.#sources = sources.filter(({ file }) => !file.unknownReason);
    this.#testFiles = experimenter.files.filter(({ role, added }) => role === "test" && added.length > 0);
    this.lines = this.#testFiles.flatMap(({ added }) => added);
    this.#text = this.lines.join("\n");
    this.#words = collectWords(this.lines);
    const hunks = this.#sources.flatMap((source) => source.hunks).filter(isSearchable);
    const constantHunks = hunks.filter((hunk) => setsOnlyConstants(hunk, this.#words));
    this.#keptHunks = new Set(constantHunks.length < hunks.length ? constantHunks : []);
    this.#hunks = hunks.filter((hunk) => !this.#keptHunks.has(hunk));
    // A test does not use a name that it mentions in a comment, or defines itself, as for a stub.
    const usedWords = collectWords(
      this.lines.map((line) => line.replace(/\b(def|func|fn|function) \w+|^\s*(#|\/\/) .*/, "")),
    );
    this.#declaringHunks = [...Map.groupBy(this.exist ? this.#hunks : [], ({ source }) => source)].flatMap(
      ([source, group]) => {
        const newWords = usedWords.difference(collectWords(source.before.masked));
        const declaresNewWord = (code: string) =>
          listDefinedNames(code.slice(0, 200)).some((name) => newWords.has(name));
        return group.filter((hunk) => listCodeLines(hunk, "after").some(declaresNewWord));
      },
    );
  }

  get exist(): boolean {
    return this.#testFiles.length > 0;
  }

  /** Runs the new tests on the original code, once. Resolves to undefined if they cannot run there. */
  runWithoutCode(): Promise<ExperimentRun[] | undefined> {
    const keptSources = this.#sources.filter(
      (source) => changesOnlyComments(source) || source.hunks.some((hunk) => this.#keptHunks.has(hunk)),
    );
    // A file that is not known to be production code may be a helper or a golden file of the new tests.
    const isKept = (file: SplitFile) => file.unknownReason || keptSources.some((source) => source.file === file);
    const revertedHunks = keptSources.flatMap(({ hunks }) => hunks).filter((hunk) => !this.#keptHunks.has(hunk));
    const hasCode =
      revertedHunks.length > 0 || this.#experimenter.files.some((file) => file.codePatch && !isKept(file));
    const canRun =
      hasCode && this.#testFiles.some(({ testPatch }) => testPatch) && this.#experimenter.behaviourChecks.length > 0;
    this.#runsWithoutCode ??= canRun
      ? this.#experimenter.run({
          kind: "new_tests",
          variant: createRevertVariant(revertedHunks),
          selectPatch: (file) => (isKept(file) ? file.part.bytes : (getManifestPatch(file) ?? file.testPatch)),
          confirmsFailures: this.#declaringHunks.length === 0,
        })
      : Promise.resolve(undefined);
    return this.#runsWithoutCode;
  }

  /** Requires a baseline in which no check failed. */
  async prove(): Promise<NewTestsResult> {
    const failures = (await this.runWithoutCode())?.filter(({ run }) => !isPassingRun(run)) ?? [];
    const provingRuns = await this.#excludeSettingFailures(failures.filter((failure) => this.#showsBehaviour(failure)));
    const provingChecks = provingRuns.map(toProvingCheck);
    if (provingChecks.length > 0) return { provingChecks, mutantResults: [] };
    // Tests inside a new source file do not exist without it.
    const needsCode = failures.length > 0 || this.#testFiles.some(({ testPatch }) => !testPatch);
    const canRun = needsCode && this.#experimenter.mayMutate && this.#experimenter.behaviourChecks.length > 0;
    return canRun ? this.#findDetectedMutant(failures) : { provingChecks: [], mutantResults: [] };
  }

  /** Whether tests ran on the original code and rejected what it does, which then serves as the mutant. */
  #showsBehaviour({ check, run, outcome }: ExperimentRun): boolean {
    if (!isDetection(outcome) || this.#declaringHunks.length > 0 || reportsMissingCode(run, check.patched))
      return false;
    if (check.command.lints && countFailures(run) === 0 && outcome !== "timeout") return false;
    if (this.#sources.some((source) => source.hunks.length > 0 && mayInspectSource(this.lines, source))) return false;
    const failingTests = listFailingTests(run);
    const isSkipped = (name: string) => check.patched.reports.some(({ skippedTests }) => skippedTests.has(name));
    if (failingTests.length > 0 && failingTests.every(isSkipped)) return false;
    return outcome !== "crash" || this.#expectsValue();
  }

  #expectsValue(): boolean {
    return this.lines.some((line) => EXPECTED_VALUE.test(line) && !TYPE_TEST.test(line));
  }

  /** Without the code, a build file or a setting can fail the checks by itself. */
  async #excludeSettingFailures(failures: ExperimentRun[]): Promise<ExperimentRun[]> {
    const selectPatch = (file: SplitFile) =>
      getManifestPatch(file) ?? (file.role === "setting" ? file.testPatch : undefined);
    let candidates = failures.filter(({ check }) => isPassingRun(check.start));
    if (candidates.length > 0 && this.#experimenter.files.some(selectPatch)) {
      const controls = await this.#experimenter.run({ kind: "new_settings", variant: new Map(), selectPatch });
      // A build file that registers the new tests does not build without them. That explains no failed test.
      const isUnexplained = ({ check, run }: ExperimentRun) => {
        const outcome = controls?.find((control) => control.check === check)?.outcome;
        return outcome === "passed" || (outcome === "invalid" && countFailures(run) > 0);
      };
      candidates = candidates.filter(isUnexplained);
    }
    return candidates;
  }

  async #findDetectedMutant(failuresWithoutCode: ExperimentRun[]): Promise<NewTestsResult> {
    const mutantResults: MutantResult[] = [];
    const expectsValue = this.#expectsValue();
    const candidates = this.#listMutants()
      .filter(({ isCoarse }) => expectsValue || !isCoarse)
      .slice(0, MAX_MUTANTS);
    const countSurvivors = () => mutantResults.filter(({ runs }) => hasSurvived(runs)).length;
    for (const mutant of candidates) {
      // A test that misses a changed value, but notices a missing one, checks only that there is a result.
      if (countSurvivors() >= (mutant.isCoarse ? 1 : MAX_SURVIVORS)) break;
      const variant = createMutantVariant(mutant, mayInspectSource(this.lines, mutant.hunk.source));
      const runs = await this.#experimenter.run({ kind: "mutant", variant, confirmsFailures: true });
      if (!runs) break;
      mutantResults.push({ mutant, runs });
      const failures = runs.filter(({ outcome }) => outcome === "assertion");
      const detections = await this.#selectNewTestFailures(mutant, failures, failuresWithoutCode);
      if (detections.length === 0) continue;
      const runsWithoutCode = await this.runWithoutCode();
      const provingChecks = detections.map((detection) => {
        const { command, tests } = toProvingCheck(detection);
        const withoutCode = runsWithoutCode?.find(({ check }) => check === detection.check);
        return { command, tests: tests.filter((name) => this.#needsCode(name, withoutCode)) };
      });
      return { provingChecks, mutantResults };
    }
    return { provingChecks: [], mutantResults };
  }

  /** Whether the test `name` fails or cannot run without the code. One that passes there may also detect a mutant. */
  #needsCode(name: string, withoutCode: ExperimentRun | undefined): boolean {
    const reports = withoutCode?.run.reports ?? [];
    if (reports.some(({ failedTests }) => failedTests.has(name))) return true;
    if (reports.some(({ passedTests }) => passedTests.has(name)) || !this.#addsTest(name)) return false;
    if (this.#testFiles.every(({ testPatch }) => !testPatch)) return true;
    if (!withoutCode) return false;
    // A runner may not name the tests that pass. Then the test must be in a file that did not load.
    const mayHaveUnnamedPasses = reports.some(({ namesAllPassed, ran }) => !namesAllPassed && ran !== 0);
    return !mayHaveUnnamedPasses || (hasLoadError(withoutCode.run) && this.#testFiles.length === 1);
  }

  /** Whether the added lines declare the test `name`. */
  #addsTest(name: string): boolean {
    const title = name.replace(/^.*(::| > |#)|\[.*\]$/gs, "");
    const isQuoted = ["'", '"', "`"].some((quote) => this.#text.includes(quote + title + quote));
    // Go and JUnit qualify a test function's name, and may append a subtest or parentheses.
    const functionName = /^(?:\S*\.)?(\w+)(?:\/\S*|\(\))?$/.exec(title)?.[1] ?? "";
    const existedBefore = this.#experimenter.checks.some(({ start }) =>
      start.reports.some(({ passedTests }) => passedTests.has(name)),
    );
    return !existedBefore && (isQuoted || this.#words.has(functionName));
  }

  /** Lists the best mutant of each line, then the second best, and so on. */
  #listMutants(): Mutant[] {
    // A test that repeats a constant's value shows nothing about the functions that change with it.
    const changes = this.#sources.map(findFunctionChanges);
    const constantLines = new Map(changes.map((change) => [change.source, collectConstantLines(change, this.#words)]));
    const changesFunctions = changes.some(({ functions }) => functions.length > 0);
    const isCandidate = ({ hunk, lineIndex }: Mutant) =>
      !changesFunctions || !constantLines.get(hunk.source)?.has(lineIndex);
    const listLines = (hunks: Hunk[]) =>
      hunks
        .values()
        .flatMap(iterateLineMutants)
        .filter((mutants) => mutants.every(isCandidate))
        .take(MAX_CANDIDATE_LINES)
        .toArray();
    const declaredLines = listLines(this.#declaringHunks);
    const lines = declaredLines.length > 0 ? declaredLines : listLines(this.#hunks);
    // Every test of a function executes its least indented lines.
    const getDepth = ({ text }: Mutant) => (text.search(/\S/) || MAX_DEPTH) + Number(/\b(els?)?if\b/.test(text));
    return lines
      .flatMap((mutants) => mutants.map((mutant, rank) => ({ mutant, rank })))
      .sort(
        (a, b) =>
          Number(a.mutant.isCoarse) - Number(b.mutant.isCoarse) ||
          a.rank - b.rank ||
          getDepth(a.mutant) - getDepth(b.mutant),
      )
      .map(({ mutant }) => ({ ...mutant, text: mutant.typePreservingText ?? mutant.text }));
  }

  /** Returns the runs among `failures` that are due to a new test, and not only to tests that existed before. */
  async #selectNewTestFailures(mutant: Mutant, failures: ExperimentRun[], failuresWithoutCode: ExperimentRun[]) {
    const failedWithoutCode = new Set(failuresWithoutCode.flatMap(({ run }) => listFailingTests(run)));
    const isNewTest = (name: string) => failedWithoutCode.has(name) || this.#addsTest(name);
    const named = failures.filter(({ run }) => listFailingTests(run).some(isNewTest));
    // If each run names its failing tests, none of the tests that need the code detected the mutant.
    const isConclusive =
      failuresWithoutCode.length > 0 && [...failuresWithoutCode, ...failures].every(namesFailingTests);
    if (named.length > 0 || failures.length === 0 || isConclusive || mutant.hunk.source.file.role !== "code")
      return named;
    const originalRuns = await this.#experimenter.run({
      kind: "mutant",
      variant: createMutantVariant(mutant),
      selectPatch: ({ codePatch }) => codePatch,
    });
    const passesOriginalTests = ({ check }: ExperimentRun) =>
      originalRuns?.some((original) => original.check === check && original.outcome === "passed");
    return failures.filter(passesOriginalTests);
  }
}
