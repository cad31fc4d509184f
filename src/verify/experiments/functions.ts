// Finds the functions that a patch changes, and makes them fail when they are called.

import type { Language, LanguageName } from "../../lib/languages.ts";
import { isImportLine } from "../proof/code-patterns.ts";
import { type ChangedSource, listLineIndexes } from "./changed-sources.ts";
import type { SourceText } from "./mutants.ts";

/** A function that is not nested in another. */
interface SourceFunction {
  name: string;
  /** The 0-based indexes of its first line, and of the line after its body. */
  startIndex: number;
  endIndex: number;
  /** The offset of its body in the file's text. */
  bodyOffset: number;
}

const PARAMETERS = String.raw`\((?:[^()]|\((?:[^()]|\([^()]{0,200}\)){0,200}\)){0,1000}\)`;
const SIGNATURE = String.raw`(?:${PARAMETERS}|[^{(;]){0,300}\{`;
const C_HEADER =
  String.raw`\b(?!(?:if|for|foreach|while|switch|catch|using|lock)\b)(?<name>\w+)(?: = (?:async )?(?:function ?\w*)?)?(?:<[^()\n]{0,80}>)? ?` +
  String.raw`${PARAMETERS}(?:[^;{}()=\n]{0,100}(?:=>)?)\s{0,20}\{`;

const ARROW_HEADER = String.raw`\bconst (?<name>\w+) = (?:async )?(?:${PARAMETERS}|\w+)(?::[^=\n]{1,80})? =>(?!\s*\{)`;
/** Precedes an arrow function's expression. */
const EXPRESSION_FAILURE = "(() => { throw new Error(); })() ? 0 :";

/** `header` ends where the body starts. Where `failure` is conditional, the compiler would reject unreachable code. */
const SYNTAX: Partial<Record<LanguageName, { header: string; failure: string }>> = {
  javascript: { header: `${ARROW_HEADER}|${C_HEADER}`, failure: "if (Date.now()) throw new Error();" },
  java: { header: C_HEADER, failure: "if (true) throw new Error();" },
  c: { header: C_HEADER, failure: "__builtin_trap();" },
  go: { header: String.raw`^func (?:${PARAMETERS} )?(?<name>\w+)${SIGNATURE}`, failure: "if true { panic(1) };" },
  rust: { header: String.raw`\bfn (?<name>\w+)${SIGNATURE}`, failure: "if true { panic!() }" },
  perl: { header: String.raw`\bsub (?<name>\w+)${SIGNATURE}`, failure: "die;" },
  shell: { header: String.raw`^(?:function )?(?<name>[\w:-]+) ?\(\)\s*\{`, failure: "exit 99;" },
  python: { header: String.raw`\bdef (?<name>\w+)${PARAMETERS}[^:\n]*:`, failure: "raise RuntimeError" },
  ruby: { header: String.raw`\bdef (?:self\.)?(?<name>\w+[?!=]?)(?:${PARAMETERS})?(?= *$)`, failure: "; raise;" },
};

/** The start of a declaration, which has no effect until other code uses it. */
const DECLARATION =
  /^(?:(?:export|pub\S*|public|my|our) )*(?:(?:const|let|var|type|typedef|class|struct|enum|interface|impl|static)\b|\w+(?:: [^=]+)? = )|^\s+(?:\w+ )?static final /;

/** An annotation, a directive or the end of a block. */
const INERT_LINE = /^\s*(@|#\[|(end|1;)?\W*$)/;

const countLineBreaks = (text: string) => text.split("\n").length - 1;

/** A body ends at the first line that is indented no more than its header. */
function locateFunctions({ masked }: SourceText, { name: languageName }: Language): SourceFunction[] {
  const syntax = SYNTAX[languageName];
  if (!syntax) return [];
  const text = masked.join("");
  const functions: SourceFunction[] = [];
  let [offset, startIndex] = [0, 0];
  for (const match of text.matchAll(new RegExp(syntax.header, "gm"))) {
    startIndex += countLineBreaks(text.slice(offset, match.index));
    offset = match.index;
    if (startIndex < (functions.at(-1)?.endIndex ?? 0)) continue;
    const indent = masked[startIndex]?.search(/\S/) ?? 0;
    const isInBody = (line?: string) => line !== undefined && (!line.trim() || line.search(/\S/) > indent);
    let endIndex = startIndex + countLineBreaks(match[0]) + 1;
    while (isInBody(masked[endIndex])) endIndex++;
    functions.push({ name: match.groups?.name ?? "", startIndex, endIndex, bodyOffset: offset + match[0].length });
  }
  return functions;
}

export interface FunctionChanges {
  source: ChangedSource;
  /** The functions of the patched file that have a changed line. */
  functions: SourceFunction[];
  /** The other changed lines, masked, except imports, annotations and new declarations. They take effect without a call. */
  otherLines: string[];
}

export function findFunctionChanges(source: ChangedSource): FunctionChanges {
  const patchedFunctions = locateFunctions(source.after, source.language);
  const patchedByName = Map.groupBy(patchedFunctions, ({ name }) => name);
  const functions = new Set<SourceFunction>();
  const otherLines: string[] = [];
  for (const side of ["before", "after"] as const) {
    const candidates = (side === "after" ? patchedFunctions : locateFunctions(source.before, source.language)).values();
    let candidate = candidates.next().value;
    let [previousIndex, isInDeclaration] = [-1, false];
    for (const index of source.hunks.flatMap((hunk) => listLineIndexes(hunk, side))) {
      const code = source[side].masked[index] ?? "";
      const continuesStatement = index === previousIndex + 1 && !/^\w/.test(code);
      previousIndex = index;
      if (!continuesStatement) isInDeclaration = false;
      if (!code.trim()) continue;
      while (candidate && candidate.endIndex <= index) candidate = candidates.next().value;
      const enclosing = candidate && candidate.startIndex <= index ? candidate : undefined;
      const changed = enclosing && (side === "after" ? [enclosing] : patchedByName.get(enclosing.name));
      if (changed) for (const changedFunction of changed) functions.add(changedFunction);
      else if (side === "after" && (isInDeclaration || DECLARATION.test(code))) isInDeclaration = true;
      else if (!isImportLine(code) && !INERT_LINE.test(code)) otherLines.push(code);
    }
  }
  return { source, functions: [...functions].sort((a, b) => a.bodyOffset - b.bodyOffset), otherLines };
}

/** Whether `changes` have no effect unless one of their functions is called. An export or a prototype has none. */
export function changesOnlyFunctions(changes: FunctionChanges[]): boolean {
  const names = new Set(changes.flatMap(({ functions }) => functions.map(({ name }) => name)));
  const namesFunction = (line: string) => line.match(/\w+/g)?.some((word) => names.has(word));
  return names.size > 0 && changes.every(({ otherLines }) => otherLines.every(namesFunction));
}

/** Returns the patched text of `source`, in which each of `functions` fails when it is called. */
export function addCallFailures({ source: { after, language }, functions }: FunctionChanges): string {
  const [text, masked] = [after.lines.join(""), after.masked.join("")];
  const failure = SYNTAX[language.name]?.failure;
  const segments = functions.map(({ bodyOffset }, index) => {
    const body = text.slice(bodyOffset, functions[index + 1]?.bodyOffset);
    if (text.endsWith("=>", bodyOffset)) return ` ${EXPRESSION_FAILURE}${body}`;
    if (language.name !== "python") return ` ${failure}${body}`;
    // The statement goes after the docstring, with the indentation of the first statement.
    const padding = /^\s*/.exec(masked.slice(bodyOffset))?.[0] ?? "";
    const separator = /\n[ \t]*$/.exec(padding)?.[0] ?? "; ";
    return body.slice(0, padding.length) + failure + separator + body.slice(padding.length);
  });
  return text.slice(0, functions[0]?.bodyOffset) + segments.join("");
}
