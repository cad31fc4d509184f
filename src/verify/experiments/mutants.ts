// Mutates single lines of source in any language. A mutant need not compile: one that does not is discarded later.

import { type LanguageName, STRING_FILLER } from "../../lib/languages.ts";
import { isImportLine } from "../proof/code-patterns.ts";

/** One version of a file. `masked` has the lines of `maskSource`. */
export interface SourceText {
  lines: string[];
  masked: string[];
}

export interface LineMutant {
  /** The 0-based index of the line, and its replacement. */
  lineIndex: number;
  text: string;
  /** Whether it discards a return value, which even a test that checks only the result's type detects. */
  isCoarse: boolean;
  /** A less readable replacement for a coarse `text`, which keeps the result's type where it can. */
  typePreservingText?: string | undefined;
}

interface LineContext {
  language: LanguageName;
  /** The masked line, without its terminator and trailing comment. */
  code: string;
  /** The masked lines that precede it, nearest first. */
  precedingLines: string[];
}

/** Replaces the range from `start` to `end` of a line. `replace` receives the unmasked text of that range. */
type Edit = { start: number; end: number; replace: (text: string) => string };
type Mutator = (context: LineContext) => Edit | undefined;

const MAX_LINE_LENGTH = 300;
const MAX_PRECEDING_LINES = 60;

/** Annotations, preprocessor lines and type declarations have no behaviour of their own. Tests rarely check messages. */
const UNMUTATED_LINE =
  /^\s*([@#]|\/\/|(export )?(type|interface) |(raise|throw|assert)\b|(console|log(ger|ging)?|warnings)\.)/;

/** Edits the first match of `pattern`, or its group `target` if it has one. */
function editMatch(code: string, pattern: RegExp, replace: Edit["replace"]): Edit | undefined {
  const indices = new RegExp(pattern, "d").exec(code)?.indices;
  const range = indices?.groups?.target ?? indices?.[0];
  return range && { start: range[0], end: range[1], replace };
}

/** Creates a mutator that replaces a match of `pattern` with the other member of its pair. */
function createSwap(pattern: RegExp, pairs: [string, string][]): Mutator {
  const replacements = new Map([...pairs.map(([a, b]): [string, string] => [b, a]), ...pairs]);
  return ({ code }) => editMatch(code, pattern, (text) => replacements.get(text) ?? text);
}

const excludeShell =
  (mutate: Mutator): Mutator =>
  (context) =>
    context.language === "shell" ? undefined : mutate(context);

/** A branch that is never taken rarely makes code crash, so only a test of that branch detects it. */
const disableCondition: Mutator = ({ code, language }) => {
  if (language === "python")
    return editMatch(code, /^\s*(?:el)?if (?<target>.+):$/, (condition) => `False and (${condition})`);
  const disable = (condition: string) => `false && (${condition})`;
  if (language === "go" || language === "rust")
    return editMatch(code, /\bif (?!let )(?:.*; )?(?<target>[^;{]+) \{/, disable);
  if (language === "ruby") return editMatch(code, /\b(?:els)?if (?<target>.+?)(?: then\b| do$|$)/, disable);
  const opening = /\bif ?\((?!\()|\bif \(/.exec(code);
  if (!opening || language === "shell") return undefined;
  const start = opening.index + opening[0].length;
  for (let end = start, depth = 1; end < code.length; end++) {
    depth += Number(code[end] === "(") - Number(code[end] === ")");
    if (depth === 0) return { start, end, replace: disable };
  }
  return undefined;
};

/** Spaces tell a binary operator from a pointer, a sign or a type argument. Next to a quote, `+` concatenates. */
const swapArithmetic = createSwap(/(?<=[\w)\]] )(?:[-+*/%]|[-+*]=)(?= [\w($])/, [
  ["+", "-"],
  ["%", "*"],
  ["*", "/"],

  ["+=", "-="],
  ["*=", "/="],
]);
const swapUnspacedArithmetic = createSwap(/(?<=[\w)\]])(?<!\d[eE])[-+](?=[\w(])/, [["+", "-"]]);
const negateEquality = createSwap(/(?<![<>=!])[=!]==?(?![=>~])|(?<= )(?:is(?: not)?|-eq|-ne|-[lg][te])(?= )/, [
  ["==", "!="],
  ["===", "!=="],
  ["is", "is not"],
  ["-eq", "-ne"],
  ["-lt", "-ge"],
  ["-gt", "-le"],
]);
const negateComparison = createSwap(/(?<=\S )[<>]=?(?= )/, [
  ["<", ">="],
  [">", "<="],
]);
const swapLogical = createSwap(/(?<=\S )(?:&&|\|\||\?\?|and|or)(?= |$)/, [
  ["??", "&&"],
  ["&&", "||"],
  ["and", "or"],
]);
const swapKeyword = createSwap(/\b(?:true|false|True|False)\b|\b(?:min|max)(?=\()/, [
  ["true", "false"],
  ["True", "False"],
  ["min", "max"],
]);

const incrementNumber: Mutator = ({ code }) =>
  editMatch(code, /(?<![\w.$&{-]|\$\{)(?:0|[1-9]\d{0,8})(?![\w>])/, (digits) => `${Number(digits) + 1}`);

/** Skips keys and subscripts, where another string is an error and not another value. */
const STRING_END = new RegExp(
  `(?<!\\[|\\[["']${STRING_FILLER}*)(?<=${STRING_FILLER}{2}|"${STRING_FILLER}?)(?<target>)["'\`](?![:"'${STRING_FILLER}])`,
);
/** A line that builds an error message, or continues a long string. Tests rarely compare those. */
const MESSAGE_LINE = new RegExp(
  String.raw`\b(msg|message|\w*Errorf?|\w*Exception|errors|panic)\b|^\s*\w?["']?${STRING_FILLER}+["']$`,
);
const extendString: Mutator = ({ code }) =>
  MESSAGE_LINE.test(code) ? undefined : editMatch(code, STRING_END, () => "X");

const removeNegation: Mutator = ({ code }) => editMatch(code, /(?<=[\s(])(?:!(?=[\w(])|not (?!in\b))/, () => "");

/** The last call of a chain often converts the type, so an earlier one is preferred by taking the first match. */
const removeChainedCall: Mutator = ({ code }) =>
  editMatch(code, /(?<=[\w)\]])\.\w+\([^()]*\)(?=\.)|(?<=\))\.\w+\([^()]*\)|(?<=\w)\.\w+\(\)/, () => "");

/** A call or an assignment on one line. Deleting a declaration would only break the build. */
const STATEMENT = /^\s+(?<target>(?:await )?[\w$.>:@*[\]-]+(?:\(.*\)|\+\+| [-+*|]?= .*[\w)\]"'`]))(?=;?$)/;

const deleteStatement: Mutator = ({ code, language, precedingLines }) => {
  const isContinuation = /[,([=+&|\\]\s*$/.test(precedingLines.find((line) => line.trim()) ?? "");
  const isBalanced = code.split(/[([{]/).length === code.split(/[)\]}]/).length;
  const bindsName = language === "python" && /^\s*\w+ = /.test(code);
  const isBlockValue = language === "rust" && !code.endsWith(";");
  if (isContinuation || !isBalanced || bindsName || isBlockValue || /^\s*\./.test(code)) return undefined;
  return editMatch(code, STATEMENT, () => (language === "python" ? "pass" : ""));
};

const RETURN_VALUE = /(?:\breturn |^(?:export )?const .* => )(?<target>[^;{]*[\w)\]"'`])(?=;?(?: \})?$)/;
/** In Rust, a line with no terminator is the value of its block. */
const TAIL_EXPRESSION = /^\s+(?:return )?(?<target>[\w&(].*[\w)\]"])(?=$|(?<=return .*);$)/;
const FUNCTION_HEADER = /^(?!\s*(\}|(else|if|for|while|switch|match|try|catch)\b)).*[\w>]\(.*\)/;

/** For statically typed languages, whose return type is read from the nearest function header. */
const alterReturnValue: Mutator = ({ code, language, precedingLines }) => {
  if (!["go", "rust", "java", "c", "other"].includes(language)) return undefined;
  const header =
    precedingLines.find(
      (line) => line.length <= MAX_LINE_LENGTH && line.search(/\S/) < code.search(/\S/) && FUNCTION_HEADER.test(line),
    ) ?? "";
  const returnType = header.replace(/\w+(<[^(]*>)?\(.*\)/, "");
  const pattern = language === "rust" ? TAIL_EXPRESSION : RETURN_VALUE;
  if (/[[<]/.test(returnType)) return undefined;
  if (/\b[bB]ool(ean)?\b/.test(returnType)) return editMatch(code, pattern, (value) => `!(${value})`);
  if (/\b[sS]tring\b/.test(returnType)) return editMatch(code, pattern, (value) => `(${value}) + "X"`);
  const isNumeric = /\b(u?int\w*|Int|long|double|float\d*|[iu](\d+|size)|size_t)\b/.test(returnType);
  return isNumeric ? editMatch(code, pattern, (value) => `(${value}) + 1`) : undefined;
};

/** For dynamically typed languages: functions that return another value of a basic type, and discard any other. */
const VALUE_CHANGERS: Partial<Record<LanguageName, string>> = {
  javascript: "(v => v === !!v ? !v : v?.concat ? v.concat(v[0]) : Number.isFinite(v) ? v + 1 : null)",
  python:
    "(lambda v: not v if type(v) is bool else v + 1 if type(v) in (int, float) else v + v[:1] if type(v) in (str, bytes, list, tuple) else None)",
};

const alterDynamicValue: Mutator = ({ code, language }) =>
  language in VALUE_CHANGERS
    ? editMatch(code, RETURN_VALUE, (value) => `${VALUE_CHANGERS[language]}((${value}))`)
    : undefined;

const EMPTY_VALUES: Partial<Record<LanguageName, string>> = {
  javascript: "null",
  python: "None",
  go: "nil",
  rust: "Default::default()",
  java: "null",
  ruby: "nil",
};

const discardReturnValue: Mutator = ({ code, language }) =>
  editMatch(code, language === "rust" ? TAIL_EXPRESSION : RETURN_VALUE, () => EMPTY_VALUES[language] ?? "0");

/** In order of preference: the earlier ones change a value, and are less likely to crash or to be equivalent. */
const MUTATORS: Mutator[] = [
  swapArithmetic,
  negateEquality,
  excludeShell(negateComparison),
  swapLogical,
  swapKeyword,
  excludeShell(swapUnspacedArithmetic),
  incrementNumber,
  alterReturnValue,
  excludeShell(deleteStatement),
  extendString,
  removeNegation,
  removeChainedCall,
];

/** Returns the mutants of the line at `lineIndex`, best first. */
export function createLineMutants(
  { lines, masked }: SourceText,
  lineIndex: number,
  language: LanguageName,
): LineMutant[] {
  const [line = "", code = ""] = [lines[lineIndex], masked[lineIndex]?.trimEnd()];
  if (line.length > MAX_LINE_LENGTH || isImportLine(code) || UNMUTATED_LINE.test(code)) return [];
  const precedingLines = masked.slice(Math.max(0, lineIndex - MAX_PRECEDING_LINES), lineIndex).reverse();
  const context = { language, code, precedingLines };
  // Inverting a guard raises its error for valid input, which a test with no assertion would also detect.
  const mutators = disableCondition(context) ? [disableCondition] : [...MUTATORS, discardReturnValue];
  function applyMutator(mutate: Mutator): string | undefined {
    const edit = mutate(context);
    return edit && line.slice(0, edit.start) + edit.replace(line.slice(edit.start, edit.end)) + line.slice(edit.end);
  }
  return mutators.flatMap((mutate) => {
    const [text, isCoarse] = [applyMutator(mutate), mutate === discardReturnValue];
    const typePreservingText = isCoarse ? applyMutator(alterDynamicValue) : undefined;
    return text && text !== line ? { lineIndex, text, isCoarse, typePreservingText } : [];
  });
}
