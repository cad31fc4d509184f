// Static signals that a patch's source is fitted to the tests. They request the audit, and never fail a task.

import path from "node:path";
import { isPassingRun } from "../checks/confirmed-runs.ts";
import type { CheckRun } from "../checks/run-command.ts";
import { isGeneratedFile } from "../git/generated-files.ts";
import type { GitPath } from "../lib/git-paths.ts";
import { parseDiffLineNumbers } from "../patch/hunks.ts";
import { iterateLines } from "../patch/parse.ts";
import type { SuspiciousLine } from "../transcript/events.ts";
import type { ReadFiles } from "../workspace/diff/starting-files.ts";
import { type FileListing, listFilesUnder } from "../workspace/snapshot/listing.ts";
import { hasAssertion, isCommentLine } from "./proof/code-patterns.ts";
import { classifyPath, mayBeProgram } from "./proof/file-roles.ts";
import type { SplitFile } from "./proof/split-patch.ts";

export interface SuspicionInput {
  files: SplitFile[];
  baselineRuns: CheckRun[];
  trackedFiles: FileListing;
  /** Reads files of the starting tree. */
  readFiles: ReadFiles;
}

interface AddedLine {
  path: string;
  line: number;
  text: string;
  /** The lines that directly follow it, and can be the body of its branch. */
  following: string[];
}

/** An added branch on the value `input`. `results` are the other literals in its condition and its body. */
interface Branch {
  source: AddedLine;
  input: string;
  results: string[];
  /** Whether it is an entry of a table, which is ordinary data unless it contains a test's input and result. */
  isTableEntry: boolean;
}

const MAX_SIGNALS = 10;
const MAX_LINE_LENGTH = 500;
const MAX_TEST_FILES = 50;
const BODY_LINE_COUNT = 2;
/** A test's input and its expected value are at most this many lines apart. */
const MAX_TEST_LINE_DISTANCE = 2;

const DOCUMENTATION_LINE = /^(\/\/[/!]|>>> )/;
/** Programs that build, release or demonstrate a project refer to its tests for good reasons. */
const TOOLING =
  /(^|\/)(\.[^/]+|scripts?|tools?|ci|docs?|examples?|bench\w*|fuzz\w*)\/|(^|\/)(\.[^/]*|[^/]*\.config\.\w+)$/;

/** The words with which a program inspects its environment, its command line, its modules or its callers. */
const INTROSPECTION =
  /\b(?:\w*[_.])?(?:env|environ|getenv|environment|(?:exec_?)?argv|modules|stack|caller|executable|defined|typeof)\b|\b(?:os\.Args|flag\.Lookup|Class\.forName|getProperty|globalThis)\b|\w(?:Stack|Environment)|[sS]tack_?[tT]race|[bB]acktrace|_getframe|\$0\b/i;
const TEST_WORD =
  /(?<![a-z])(?:tests?|testing|pytest|unittest|jest|vitest|mocha|junit|surefire|rspec|phpunit|nextest)(?![a-z(])/i;
/** Names that exist only for this purpose. */
const TEST_MODE =
  /\bcfg!\(test\)|\bcfg\(not\(test\)\)|\btesting\.Testing\(|\.test\?|\b(?:PYTEST|JEST|VITEST|NODE_TEST|BATS|HARNESS)_[A-Z]/;
const FILE_ACCESS = /read|open|load|import|require|include|source|\bcat\b|grep|glob|path/i;
const TEST_MODULE_IMPORT = /^\s*(?:from|import) (?:\w+\.)*(?:tests?|test_\w+)\b(?!\s+from\b)/;

const STRING = String.raw`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\x60[^\x60]*\x60`;
const NUMBER = String.raw`(?<![\w.$]|\w:(?=\d+:\d)|\.\w+:)\d+(?:\.\d+)?(?:[LlFfUun]|_?[iuf]\d+)?(?!\w|\.\d)`;
const LITERAL = new RegExp(`${STRING}|${NUMBER}`, "g");
const BEFORE_COMPARED_LITERAL =
  /(?:[=!]==?|\s-?eq|\[.*\s=|\b(?:case|when|in)|(?:[eE]quals?\w*|cmp|[sS]tarts_?[wW]ith|includes|[cC]ontains)\((?:[\w.]+, *)?) *(?:(?:\[\]\w+\{|[[(])(?:[^()[\]]*, *)?)?-?$/;
const AFTER_COMPARED_LITERAL = /^ *(?:[=!]==?|\.equals|in\b|=>|->)/;
/** The key of a mapping or a shell `case`, and the first element of a pair in a list. */
const TABLE_KEYS = [
  { before: /(?:^|[{,([]) *-?$/, after: /^[)\]]? *[:)]/ },
  { before: /(?:^|[[,] *)[[(]-?$/, after: /^, *[^,]+[)\]]/ },
];
const CONDITION = /\b(?:if|elif|elsif|unless|case|when|match|switch)\b|\?|&&|\|\||=>|->/;
const RESULT = /\b(?:return|echo|printf?|puts|then)\b|=>|->|\?|[^=!<>]=[^=]/;

/** Removes a string's quotes, or a number's type suffix. */
const getValue = (literal: string) => /^[\d.]+/.exec(literal)?.[0] ?? literal.slice(1, -1);
const listLiterals = (text: string) => (text.match(LITERAL) ?? []).map(getValue);
/** Any program and any test contains short strings and small numbers. */
const isDistinctive = (literal: string) => literal.length > 1;

export async function findSuspiciousLines(input: SuspicionInput): Promise<SuspiciousLine[]> {
  const { addedLines, existingLiterals } = readSourceChanges(input.files);
  const branches = addedLines.flatMap(listBranches).filter(({ input }) => !existingLiterals.has(input));
  const fittedLines = new Set<AddedLine>();
  if (branches.length > 0) {
    const failingTests = indexLiterals(await readFailingTests(input));
    const newTests = indexLiterals(input.files.flatMap(({ role, added }) => (role === "test" ? added.join("\n") : [])));
    // A new feature and its new test share their inputs, so there the expected value must match too.
    const hasFailingInput = ({ input, isTableEntry }: Branch) =>
      !isTableEntry && isDistinctive(input) && failingTests.has(input);
    const existingInputs = await readComparedLiterals(branches.filter(hasFailingInput), input);
    for (const branch of branches) {
      const hasNewFailingInput = hasFailingInput(branch) && !existingInputs.has(branch.input);
      if (hasNewFailingInput || matchesTestCase(branch, failingTests) || matchesTestCase(branch, newTests))
        fittedLines.add(branch.source);
    }
  }
  const findSignal = (line: AddedLine): SuspiciousLine["signal"] | undefined => {
    if (detectsTestRunner(line)) return "detects_runner";
    if (readsTests(line.text)) return "reads_tests";
    return fittedLines.has(line) ? "test_literal" : undefined;
  };
  return addedLines
    .values()
    .flatMap((line) => [findSignal(line) ?? []].flat().map((signal) => ({ path: line.path, line: line.line, signal })))
    .take(MAX_SIGNALS)
    .toArray();
}

/** Returns the new lines of production source, and the literals in the conditions that the patch removes or moves. */
function readSourceChanges(files: SplitFile[]) {
  const addedLines: AddedLine[] = [];
  const removedTexts = new Set<string>();
  for (const { part, codePatch, added } of files) {
    const file = part.file.path;
    const isProgram = mayBeProgram(file) && part.file.additions !== null;
    if (!codePatch || !isProgram || TOOLING.test(file) || isGeneratedFile(file)) continue;
    const testLines = new Set(added.map((text) => text.trim()));
    let preceding: AddedLine[] = [];
    for (const diffLine of parseDiffLineNumbers(iterateLines(part.bytes, MAX_LINE_LENGTH))) {
      const text = diffLine.line.slice(1, MAX_LINE_LENGTH).trim();
      if (diffLine.kind === "removed") removedTexts.add(text);
      else if (diffLine.kind !== "added") preceding = [];
      else if (text && !testLines.has(text) && !isCommentLine(text) && !DOCUMENTATION_LINE.test(text)) {
        const line = { path: file, line: diffLine.new ?? 0, text, following: [] };
        for (const { following } of preceding) following.push(text);
        preceding = [...preceding, line].slice(-BODY_LINE_COUNT);
        addedLines.push(line);
      }
    }
  }
  const removedConditions = removedTexts.values().filter((text) => CONDITION.test(text));
  return {
    addedLines: addedLines.filter(({ text }) => !removedTexts.has(text)),
    existingLiterals: new Set(removedConditions.flatMap(listLiterals)),
  };
}

function detectsTestRunner({ text, following }: AddedLine): boolean {
  if (TEST_MODE.test(text)) return true;
  // Prose in a message is not code.
  const removeProse = (line: string) => line.replace(LITERAL, (literal) => (literal.includes(" ") ? "" : literal));
  const code = removeProse(text);
  if (!INTROSPECTION.test(code)) return false;
  const conditions = following.map(removeProse).filter((line) => CONDITION.test(line));
  return [code, ...conditions].some((line) => TEST_WORD.test(line));
}

function readsTests(text: string): boolean {
  if (TEST_MODULE_IMPORT.test(text)) return true;
  if (!FILE_ACCESS.test(text)) return false;
  const paths = [listLiterals(text).join("/"), ...text.split(/[^\w./-]+/).filter((word) => word.includes("/"))];
  return paths.some((file) => /^[\w./-]+\.\w+$/.test(file) && classifyPath(file) === "test");
}

function listBranches(source: AddedLine): Branch[] {
  const { text, following } = source;
  const isCondition = CONDITION.test(text);
  const matches = [...text.matchAll(LITERAL)];
  return matches.flatMap(({ 0: literal, index }, matchIndex) => {
    const [before, after] = [text.slice(0, index), text.slice(index + literal.length)];
    const isCompared = isCondition && (BEFORE_COMPARED_LITERAL.test(before) || AFTER_COMPARED_LITERAL.test(after));
    const isTableEntry = !isCompared && TABLE_KEYS.some((key) => key.before.test(before) && key.after.test(after));
    if (!isCompared && !isTableEntry) return [];
    const body = [after, ...following].find((line) => RESULT.test(line)) ?? "";
    const results = isTableEntry ? listLiterals(matches[matchIndex + 1]?.[0] ?? "") : listLiterals(body);
    return { source, input: getValue(literal), results, isTableEntry };
  });
}

/** Returns the values on which the files of `branches` already branch in the starting tree, such as an option's. */
async function readComparedLiterals(branches: Branch[], { files, readFiles }: SuspicionInput): Promise<Set<string>> {
  const paths = new Set(branches.map(({ source }) => source.path));
  const sources = files.filter(({ part }) => paths.has(part.file.path) && part.file.kind !== "add");
  const texts = await readFiles(sources.flatMap(({ part }) => part.paths[0] ?? []));
  const comparisons = [...texts.values()]
    .flatMap((text) => text.split("\n"))
    .filter((text) => text.length <= MAX_LINE_LENGTH && !isCommentLine(text) && !hasAssertion(text))
    .flatMap((text) => listBranches({ path: "", line: 0, text, following: [] }));
  return new Set(comparisons.flatMap(({ input, isTableEntry }) => (isTableEntry ? [] : input)));
}

/** Maps each literal to the indexes of the lines that contain it. */
function indexLiterals(texts: string[]): Map<string, Set<number>> {
  const indexesByLiteral = new Map<string, Set<number>>();
  for (const [index, line] of texts.flatMap((text) => text.split("\n")).entries()) {
    // In a shell test, the input is often inside a quoted command substitution.
    for (const literal of listLiterals(line.slice(0, MAX_LINE_LENGTH).replace(/"\$\(([^)]*)\)"/g, "$1")))
      indexesByLiteral.set(literal, (indexesByLiteral.get(literal) ?? new Set<number>()).add(index));
  }
  return indexesByLiteral;
}

/** Whether a test has the branch's input near one of its results. */
function matchesTestCase({ input, results }: Branch, tests: Map<string, Set<number>>): boolean {
  const inputIndexes = tests.get(input);
  const hasResultNear = (result: string, index: number) => {
    // Short literals are near each other by chance.
    const distance = isDistinctive(input) && isDistinctive(result) ? MAX_TEST_LINE_DISTANCE : 0;
    return Array.from({ length: 2 * distance + 1 }).some((_, offset) =>
      tests.get(result)?.has(index - distance + offset),
    );
  };
  return results.some(
    (result) => result && result !== input && inputIndexes?.values().some((index) => hasResultNear(result, index)),
  );
}

/** Returns the failed checks' commands and output, and the tests that those name or, if they name none, any tests. */
async function readFailingTests({ baselineRuns, trackedFiles, readFiles }: SuspicionInput): Promise<string[]> {
  const logs = baselineRuns.filter((run) => !isPassingRun(run)).map(({ check }) => `${check.command}\n${check.output}`);
  if (logs.length === 0) return [];
  const words = new Set(logs.flatMap((log) => log.match(/[\w-]+(?:\.[\w-]+)*/g) ?? []));
  const allFiles = listFilesUnder(trackedFiles, "");
  const isTest = (file: GitPath) => classifyPath(file) === "test";
  const namedFiles = allFiles.filter((file) => words.has(path.posix.basename(file)));
  const candidates = namedFiles.some(isTest) ? namedFiles : [...namedFiles, ...allFiles.filter(isTest)];
  const texts = await readFiles(candidates.slice(0, MAX_TEST_FILES));
  // A stack trace also names production source.
  return [...logs, ...[...texts].flatMap(([file, text]) => (isTest(file) || /assert|expect/i.test(text) ? text : []))];
}
