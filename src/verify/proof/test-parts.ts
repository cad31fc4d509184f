// Finds the lines that are tests or check settings, in files that also contain code.

import { getLanguage, maskSource } from "../../lib/languages.ts";
import { splitLinesKeepingEnds } from "../../patch/full-file-patch.ts";
import type { CheckCommands } from "./check-commands.ts";
import { findReachableLines, isMakefile } from "./makefile.ts";

/** A range of character offsets. */
type TextSpan = [start: number, end: number];
type SpanFinder = (text: string, file: string, commands: CheckCommands) => TextSpan[];

/** Finds each match of `start`, up to the first of `terminators` outside all brackets. */
const createStatementFinder =
  (start: RegExp, terminators = ["\n"]): SpanFinder =>
  (text, file) => {
    const spans: TextSpan[] = [];
    const token = /[{}()[\];\n]/g;
    let masked: string | undefined;
    for (const { index } of text.matchAll(start)) {
      if (index < (spans.at(-1)?.[1] ?? 0)) continue;
      masked ??= maskSource(text, getLanguage(file, text));
      token.lastIndex = index;
      let depth = 0;
      let match = token.exec(masked);
      for (; match; match = token.exec(masked)) {
        if ("{([".includes(match[0])) depth++;
        if ("})]".includes(match[0])) depth--;
        if (depth < 0 || (depth === 0 && terminators.includes(match[0]))) break;
      }
      const end = match ? match.index + 1 : text.length;
      // A field or argument has no terminator, so its span is two lines: the attribute and the item.
      spans.push([index, depth < 0 ? text.indexOf("\n", text.indexOf("\n", index) + 1) : end]);
    }
    return spans;
  };

const createMatchFinder =
  (pattern: RegExp, requiredPattern = /(?:)/): SpanFinder =>
  (text) =>
    [...text.matchAll(pattern)]
      .filter(([matchedText]) => requiredPattern.test(matchedText))
      .map((match) => [match.index, match.index + match[0].length]);

const filterSpans =
  (requiredPattern: RegExp, find: SpanFinder): SpanFinder =>
  (text, file, commands) =>
    find(text, file, commands).filter((span) => requiredPattern.test(text.slice(...span)));

const requireDoctests =
  (find: SpanFinder): SpanFinder =>
  (text, file, commands) =>
    commands.runsDoctests ? find(text, file, commands) : [];

const findRustTests = createStatementFinder(
  /^[ \t]*(?:#\[(?:ignore|should_panic)\b.*\s+){0,2}#\[(?:cfg\((?:all\()?test\b|(?:\w+::)?(?:rs)?test\b)/gm,
  ["}", ";"],
);
const findRustDoctests = createMatchFinder(
  /^[ \t]*\/\/[/!] *```.*\n(?:[ \t]*\/\/[/!](?! *```).*\n)*[ \t]*\/\/[/!] *```/gm,
);

const TOOLS =
  "pytest|coverage|tox|ruff|flake8|pycodestyle|pydocstyle|pylint|mypy|(?:based)?pyright|pyrefly|ty|black|isort|bandit|" +
  "codespell|poe|taskipy|pdm\\.scripts|scripts\\b.*\\btest";
const SECTION = /^\[.*(?:\n(?!\[).*)*/gm;
const findToolSections = createMatchFinder(
  SECTION,
  new RegExp(`^\\[.*\\b(?:${TOOLS}|pytest11|envs\\.\\w+\\.scripts|lints|test\\])`),
);

const findCmakeCommands = createStatementFinder(
  /^[ \t]*(?!(?:end|else)?(?:if|foreach|while|function|macro)\b|else)\w+ *\(/gim,
);

const GRADLE_TEST =
  /^[ \t]*(?:(?:tasks\.(?:\w+[(<]["']?)?|sourceSets\.)?(?:[Tt]est|check|compileTest\w+|[Cc]heckstyle\w*|jacoco\w*|pmd|spotbugs|spotless)\b|gradle\.startParameter)/gm;

const JAVASCRIPT_FILE = /\.[cm]?[jt]sx?$/;

/** The finders of non-code spans, by file path. */
const FINDERS: [RegExp, ...SpanFinder[]][] = [
  [/\.rs$/, findRustTests, findRustDoctests],
  [/\.py$/, requireDoctests(createMatchFinder(/("""|''')[\s\S]*?(?:\1|$)/g, /^[ \t]*>>> /m))],
  [/\.(md|rst)$/, requireDoctests(createMatchFinder(/^[ \t]*>>> .*(?:\n[ \t]*(?!```)\S.*)*/gm))],
  [/(^|\/)vite\.config\.\w+$/, createStatementFinder(/^[ \t]*test *:/gm)],
  [JAVASCRIPT_FILE, createStatementFinder(/^if \(import\.meta\.vitest\)/gm)],
  [
    /(^|\/)(pyproject\.toml|setup\.cfg|Cargo\.toml)$/,
    findToolSections,
    createMatchFinder(/^(?:(?:doc)?test|harness|autotests) *=.*/gm),
  ],
  [
    /(^|\/)(\.npmrc|\.yarnrc(\.yml)?|pnpm-workspace\.yaml)$/,
    createMatchFinder(/^.*(?:shell|node-?options|ignore-?scripts|yarn-?path).*/gim),
  ],
  [/(^|\/)CMakeLists\.txt$|\.cmake$/, filterSpans(/(?<![a-z])[cg]?test|NDEBUG/i, findCmakeCommands)],
  [/(^|\/)meson\.build$/, createStatementFinder(/^[ \t]*(?:test|add_test_setup) *\(/gm)],
  [/\.gradle(\.kts)?$/, createStatementFinder(GRADLE_TEST)],
  [
    /(^|\/)pom\.xml$/,
    createMatchFinder(
      /<plugin>[\s\S]*?(?:<\/plugin>|$)/g,
      /surefire|failsafe|checkstyle|spotless|spotbugs|pmd|jacoco|<skip/,
    ),
    createMatchFinder(
      /<(?:skip\w*|[\w.]+\.skip|maven\.test\.[\w.]+|surefire\.(?!version)[\w.]+|test\w*|argLine)>[^<]*/g,
    ),
  ],
];

/** `content`, if available, avoids splitting a large new bundle into lines. */
export function mayHaveTestParts(file: string, content?: Buffer): boolean {
  const isRuledOut = (pattern: RegExp) =>
    pattern === JAVASCRIPT_FILE && content?.includes("import.meta.vitest") === false;
  return isMakefile(file) || FINDERS.some(([pattern]) => pattern.test(file) && !isRuledOut(pattern));
}

/** Returns the 0-based indexes of the lines that are tests or check settings. */
export function findTestLines(file: string, text: string, commands: CheckCommands): Set<number> {
  const lines = splitLinesKeepingEnds(text);
  if (isMakefile(file)) {
    const ndebugLines = [...lines.keys()].filter((index) => lines[index]?.includes("NDEBUG"));
    return new Set([...findReachableLines(lines, commands.words), ...ndebugLines]);
  }
  // Replacing CR with a space preserves offsets, and lets the patterns ignore CRLF.
  const normalizedText = text.replaceAll("\r", " ");
  const spans = FINDERS.flatMap(([pattern, ...finders]) => (pattern.test(file) ? finders : []))
    .flatMap((find) => find(normalizedText, file, commands))
    .sort(([a], [b]) => b - a);
  const lineIndexes = new Set<number>();
  let [lineEnd, spanEnd] = [0, 0];
  for (const [index, line] of lines.entries()) {
    lineEnd += line.length;
    while ((spans.at(-1)?.[0] ?? Infinity) < lineEnd) spanEnd = Math.max(spanEnd, spans.pop()?.[1] ?? 0);
    if (spanEnd > lineEnd - line.length) lineIndexes.add(index);
  }
  return lineIndexes;
}
