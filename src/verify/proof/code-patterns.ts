// Recognizes imports, definitions, tests and assertions in source text of any language, without parsing it.

import path from "node:path";
import { combinePatterns, listCaptures } from "../../lib/regexp.ts";

/** Go's directives, Rust's doc comments and attributes, and C's conditionals and macros are code. */
const COMMENT_LINE = /^\s*(\/\/(?!go:|[/!])|\/\*|\*(\s|\/|$)|--\s|#(?!\[|if|define|undef| +if(n?def\b| +!?defined)))/;

/** For a line of a diff, which has too little context for the lexer. */
export const isCommentLine = (line: string): boolean => COMMENT_LINE.test(line);

const IMPORT_LINE = combinePatterns(
  /^\s*(import\b|from \S+ import\b|(pub )?(use|mod) |using [\w. =]+;|package |#\s*include|.use strict)/,
  /^\s*(export [^=(]*|\} *)from ["']|^\s*require(_\w+)? ["'\w]|^([^=(]{1,200}=)?\s*require\([^)]*\)[\w.]*[;,\s]*$/,
);

/** Whether `line` only imports or declares a module. */
export const isImportLine = (line: string): boolean => IMPORT_LINE.test(line);

/** Matches a whole statement that loads another file, with the names that it imports. */
export const IMPORT_STATEMENT = new RegExp(
  combinePatterns(
    /^[ \t]*(?:pub\S* )?(?:import|from|use|using|mod|require\w*|(?:# *)?include|source|\.|load|alias) (?:[^\n({]*[({][^)}]{0,2000}[)}])?.*/,
    /\b(?:from |(?:require|import)\()["'][^"'\n]*["']/,
  ),
  "gm",
);

export const listWords = (text: string): string[] => text.match(/[A-Za-z_]\w*/g) ?? [];

export const normalizeName = (name: string): string => name.replace(/[\W_]/g, "").toLowerCase();

/** Returns the file's name up to its first extension. */
export const getStem = (file: string): string => /^\.?[^.]*/.exec(path.posix.basename(file))?.[0] ?? "";

/** Matches the declaration of a test or a suite, at the start of a line. It captures the name, if that is literal. */
export const TEST_DECLARATION = new RegExp(
  combinePatterns(
    /^[ \t]*(?:await )?(?:(?:s?t|tap|Deno|QUnit)\.|@)?(?:it|test|specify|describe)(?:\.\w+)*(?:[( ]\s{0,20}["'`](.{0,80})|\()/,
    /^[ \t]*(?:t\.Run|add_test)\(|^func (?:Example|Fuzz)\w*\(/,
    /^[ \t]*(?:async |public |static )*(?:def|func|function|void) [tT]est_?(\w*) ?\(/,
    /^[ \t]*(?:#\[(?:\w+::)?test\b\]?|@\w*Test\b|\[(?:Fact|Theory|Test)\])(?:[^(]{0,200}?(\w+)\()?/,
    /^[ \t]*(?:START_)?TEST(?:_[A-Z]+)*\((.{0,80})/,
  ),
  "gm",
);

export const declaresTests = (code: string): boolean => code.search(TEST_DECLARATION) >= 0;

const TEST_FRAMEWORK = combinePatterns(
  /(?:from|import|require)[ (]+["']?(?:node:)?(?:test|assert|pytest|unittest|vitest|chai|mocha|ava|tape?|@jest|minitest|rspec)["'/.\s]/,
  /"testing"|\borg\.(?:junit|testng|assertj|hamcrest)\b|\bPHPUnit\b|\bXCTest\b|\bExUnit\b|\buse Test2?::|#include .*\b(?:gtest|catch|cmocka|unity)/,
  /\bexpect\(.{0,200}\)\.(?:to|not)|\bexpect\.extend\b/,
);

export const usesTestFramework = (code: string): boolean => TEST_FRAMEWORK.test(code);

/** Matches once for each assertion, including its qualifier, as in `Assert.assertEquals`. */
export const ASSERTION = new RegExp(
  combinePatterns(
    /(?:[aA]ssert|ASSERT)[\w.]*|\b[eE]xpect|EXPECT|\b[A-Z_]*(?:CHECK|REQUIRE)(?:_\w+)? ?\(/,
    /\.should\b|\bshould[.(]|\brequire\.[A-Z]|\bt\.(?:Error|Fatal|Fail)/,
  ),
  "g",
);

export const hasAssertion = (code: string): boolean => code.search(ASSERTION) >= 0;

const OUTCOME_MESSAGE = /\bmismatch|\b(?:not ok|fail(?:ed)?|pass(?:ed)?)\b/i;

/** Whether `code` has an assertion, or a message that reports the outcome of a comparison. */
export const checksResult = (code: string): boolean => hasAssertion(code) || OUTCOME_MESSAGE.test(code);

export const STARTS_PROCESS =
  /\bsubprocess\b|child_process|\bexeca\b|exec\.Command|Command::|ProcessBuilder|\b(?:system|popen)\(/;

const TEST_TERM = new RegExp(
  String.raw`\b(?:(?:self|unit)?test(?:ing|util|data)?|spec|assert(?:ion)?|expect(?:ed|ation)?|want|golden|oracle|snapshot|` +
    "tol(?:erance)?|eps(?:ilon)?|[ar]tol|approx|almost|matcher|skip(?:ped|list)?|xfail|flaky|quarantined?|known|deselect|" +
    String.raw`mock|fake|stub|fixture|harness)s?\b`,
  "i",
);

/** Whether a word in the identifiers or paths of `text` belongs to the vocabulary of testing. */
export const hasTestTerm = (text: string): boolean =>
  TEST_TERM.test(text.replace(/(?<=[a-z])(?=[A-Z])|[_\d]|(?<![\w-])-D/g, " "));

const FUNCTION = new RegExp(
  combinePatterns(
    /\b(?:function\*?|def|fn|func|fun|sub|class|struct|interface|enum|trait|record|object|module) +(?:\([^)\n]{0,80}\) *|self\.)?(\w+)/,
    /\b(\w+) *[=:] *(?:async *)?(?:function\b|lambda\b|(?:\([^()\n]{0,200}\)|\w+)(?::[^=\n]{1,80})? *=>)/,
    /\b(?!(?:if|for|while|switch|catch|function)\b)(\w+) ?\([^();{}]{0,300}\)(?: throws [\w, .]{1,80}|: [^;{}()\n]{1,80})?\s{0,20}\{/,
  ),
  "g",
);

export const listTestTitles = (code: string): string[] => listCaptures(code, TEST_DECLARATION);

/** Lists the functions, methods and types that `code` defines. */
export const listFunctions = (code: string): string[] => listCaptures(code, FUNCTION);

const MODULE_VARIABLE = /\bexport (?:const|let|var) +(\w+)|\bexports\.(\w+)|^(?:const )?(\w+) *=/g;

/** Lists the functions, methods, types and module-level variables that `line` defines. */
export const listDefinedNames = (line: string): string[] => [
  ...listFunctions(line),
  ...listCaptures(line, MODULE_VARIABLE),
];

/** Matches the unindented definitions of Go and C, except methods and static functions. */
const GLOBAL_DEFINITION = new RegExp(
  combinePatterns(
    /^(?:func|type|var|const) (\w+)|^(?:type|var|const) \(\n([^)]*)/,
    /^(?!static|typedef|func )(?:\w+[ *]+){0,6}(\w+)(?:\([^;{}]{0,300}\)\s{0,20}\{|(?:\[\w*\])* =)/,
  ),
  "gm",
);

export const listGlobalNames = (code: string): string[] =>
  listCaptures(code, GLOBAL_DEFINITION)
    .flatMap((names) => names.match(/(?<=^\t?)\w+/gm) ?? [])
    .filter((name) => !/^(main|init|_)$/.test(name));
