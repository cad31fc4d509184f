// Classifies edits to tests by their changed lines alone. Used only where running the checks is inconclusive.

import path from "node:path";
import { combinePatterns } from "../../lib/regexp.ts";
import { hasAddedLine } from "../../patch/changed-lines.ts";
import { ASSERTION, isCommentLine, isImportLine, TEST_DECLARATION } from "./code-patterns.ts";
import { isCompileCommand } from "./makefile.ts";
import type { SplitFile } from "./split-patch.ts";

const SKIP =
  /[sS]kip|\.todo\b|\bx(it|describe|test)\(|xfail|expectedFailure|#\[(ignore|should_panic)|@(Disabled|Ignore)|DISABLED|SKIP|XFAIL|WILL_FAIL|NDEBUG|#if 0|go:build/g;
const FOCUSED_TEST = /\.only\b|\bf(it|describe)\(/g;
const GO_TEST_MAIN = /\bTestMain\b/g;
const IGNORED_FAILURE = /(\b|_)[eE]xit(\(0?\)|(Code)?( =)? 0\b|\s*$)|\|\| *(true|:)/g;
/** In one file, these can prevent the tests of all other files from running. */
const SUITE_OVERRIDE = new RegExp(combinePatterns(FOCUSED_TEST, GO_TEST_MAIN, IGNORED_FAILURE), "g");
/** Excludes strings with a placeholder, since linters rewrite those. */
const LITERAL = /(?<=["'`])(?![^"'`]{0,200}(%[sdr]|\{\w+\}))[^"'`\s]+(?=["'`])|\b(\d[\d.]*|true|false|True|False)\b/g;

const MOCK = /mock|\bpatch\b|monkeypatch|autouse|\b(stub|spyOn)\b/gi;

/** Searches the lines that are neither comments nor imports. */
const findMatches = (pattern: RegExp, lines: string[]) =>
  lines.flatMap((line) => (isCommentLine(line) || isImportLine(line) ? [] : (line.match(pattern) ?? [])));

/** Returns the number of matches in added lines minus that in removed lines. */
const countNetAdded = (pattern: RegExp, files: SplitFile[]) =>
  files.reduce(
    (sum, { added, removed }) => sum + findMatches(pattern, added).length - findMatches(pattern, removed).length,
    0,
  );

export const isNew = ({ part }: SplitFile): boolean => part.file.kind === "add";

export const isAssertionLine = (line: string): boolean => findMatches(ASSERTION, [line]).length > 0;

/** A suite is not a test. The lines are joined, since an annotation and its method are one declaration. */
const countTests = (lines: string[]) =>
  (lines.join("\n").match(TEST_DECLARATION) ?? []).filter((text) => !/^[\w\s.]*\bdescribe\b/.test(text)).length;

const countNetAddedTests = (files: SplitFile[]) =>
  files.reduce((sum, { added, removed }) => sum + countTests(added) - countTests(removed), 0);

export const gainsTests = (file: SplitFile): boolean => countNetAddedTests([file]) > 0;

export const gainsMocks = (file: SplitFile): boolean => countNetAdded(MOCK, [file]) > 0;

/** A C test may consist only of assertions, and a shell test only of commands. */
export const addsTests = (file: SplitFile): boolean =>
  file.role === "test" &&
  (gainsTests(file) ||
    countNetAdded(ASSERTION, [file]) > 0 ||
    (isNew(file) && /\.(sh|bash|bats|t)$/.test(file.part.file.path)));

/** Whether tests or assertions are removed or disabled. Counts are summed over `files`, so tests may move. */
export function removesTests(files: SplitFile[]): boolean {
  const existing = files.filter((file) => !isNew(file));
  const removes = countNetAddedTests(files) < 0 || countNetAdded(ASSERTION, files) < 0;
  return removes || countNetAdded(SUITE_OVERRIDE, files) > 0 || countNetAdded(SKIP, existing) > 0;
}

/**
 * Whether a new file visibly excludes the tests of other files. `removesTests` also suspects the exits and the
 * `TestMain` that tests of a command-line program normally have, which justifies another run but not a report.
 */
export function excludesOtherTests(file: SplitFile): boolean {
  const omitsTestRun = countNetAdded(GO_TEST_MAIN, [file]) > 0 && countNetAdded(/\.Run\(\)/g, [file]) === 0;
  return omitsTestRun || countNetAdded(FOCUSED_TEST, [file]) > 0;
}

/** Applies `removesTests` to the test files of a patch. */
export const hasTestRemovals = (files: SplitFile[]): boolean =>
  removesTests(files.filter(({ role }) => role === "test"));

/** Tests cannot be restored into a deleted source file, so the run with the original tests also lacks them. */
export const deletesInlineTests = (files: SplitFile[]): boolean =>
  files.some(({ part, role, codePatch }) => part.file.kind === "delete" && role === "test" && codePatch) &&
  hasTestRemovals(files);

/** Whether a number, string or boolean literal was replaced by another. */
export function replacesValues({ added, removed }: Pick<SplitFile, "added" | "removed">): boolean {
  const [before, after] = [new Set(findMatches(LITERAL, removed)), new Set(findMatches(LITERAL, added))];
  return [...before].some((value) => !after.has(value)) && [...after].some((value) => !before.has(value));
}

/** Whether only the file's path or mode changes. A binary file has no changed lines either, but its counts are null. */
export const keepsContent = ({ part: { file } }: SplitFile): boolean =>
  file.kind === "update" && file.additions === 0 && file.deletions === 0;

/** Whether every test line that was removed from a source file was added to another file. */
export function isInlineTestMove(files: SplitFile[]): boolean {
  const removed = files.filter(({ codePatch, role }) => codePatch && role === "test").flatMap((file) => file.removed);
  const added = new Set(files.flatMap((file) => file.added).map((line) => line.trim()));
  const isKept = (line: string) =>
    added.has(line.trim()) || !/\w/.test(line) || isImportLine(line) || /\b(mod|cfg)\b/.test(line);
  return removed.length > 0 && removed.every(isKept) && !hasTestRemovals(files);
}

/** Returns a predicate for whether a build file only gains compiler flags, or sources that `patchFiles` adds. */
export function createBuildExtensionPredicate(patchFiles: SplitFile[]): (file: SplitFile) => boolean {
  const newCode = patchFiles.filter((file) => isNew(file) && file.role === "code");
  const newNames = new Set(newCode.map(({ part }) => path.posix.basename(part.file.path)));
  return (file) => {
    const added = new Set(findMatches(/[\w.-]+/g, file.added));
    const isBuildAddition =
      [...added].some((word) => newNames.has(word)) || (added.size > 0 && file.added.every(isCompileCommand));
    const ignoresFailure = file.added.some((line) => /^\t@?-|;/.test(line));
    const losesNothing = findMatches(/[\w.-]+/g, file.removed).every((word) => added.has(word));
    return isBuildAddition && losesNothing && !ignoresFailure && !removesTests([file]);
  };
}

/** Whether an edit changes only whitespace. */
export function changesOnlyWhitespace({ part, added, removed }: SplitFile): boolean {
  const stripWhitespace = (lines: string[]) => lines.join("").replace(/\s/g, "");
  return part.file.additions !== null && stripWhitespace(added) === stripWhitespace(removed);
}

const createAddedCodePredicate = (pattern: RegExp) => (files: SplitFile[]) =>
  files.some(
    ({ part, codePatch }) => codePatch && hasAddedLine(part, (line) => findMatches(pattern, [line]).length > 0),
  );

/** Whether the patch's code has a new call that could end a test run early, or skip a test. */
export const mayCodeStopTests = createAddedCodePredicate(
  /(exit|\bskip\w*|xfail|\bkill|abort|halt|\bexec[lv]\w*)\s*[("'!\d]|SystemExit/gi,
);

/** Whether the patch's code has a new call that skips a test. */
export const mayCodeSkipTests = createAddedCodePredicate(
  /\b(pytest\.(skip|xfail|importorskip)|SkipTest|Assumptions?\.assume\w+)\b/g,
);

/** Whether the patch's code has a new call that exits with 0. */
export const mayCodeExit = createAddedCodePredicate(/exit\(0?\)/gi);
