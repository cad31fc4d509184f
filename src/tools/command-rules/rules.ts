import path from "node:path";
import type { CommandCall } from "./scan.ts";
import type { CommandWord } from "./wrappers.ts";

const SUBCOMMAND = /^[a-z][\w:-]*$/i;
/** Any other option may take the next word as its value. */
const TAKES_NO_VALUE = /=|^\+|^--no-|^--$/;

const isOption = (text: string) => /^[-+]./.test(text);

/** Rules match by prefix, so a trailing `*` term is redundant. */
const getRuleTerms = (words: CommandWord[]) =>
  words.map(({ text }) => text).filter((text, index) => text !== "*" || index < words.length - 1);

/** A term that ends in `*` matches by prefix. */
const matchesTerm = (term: string, text: string) =>
  term.endsWith("*") ? text.startsWith(term.slice(0, -1)) : term === text;

/** Allow rules match strictly: the call must start with exactly the rule's words. */
export function matchesAllowRule(rule: CommandCall, call: CommandCall): boolean {
  const words = [...call.assignments, ...call.words];
  const terms = getRuleTerms([...rule.assignments, ...rule.words]);
  if (rule.assignments.length !== call.assignments.length) return false;
  return terms.every((term, index) => words[index]?.isLiteral && matchesTerm(term, words[index].text));
}

/** Deny rules match loosely: the program at any path, with its options in any position and order. */
export function matchesDenyRule(rule: CommandCall, { words: [program, ...args] }: CommandCall): boolean {
  const [name = "*", ...terms] = getRuleTerms(rule.words);
  if (!program || rule.words.length === 0) return false;
  const matchesProgram = matchesTerm(path.basename(name), path.basename(program.text));
  // `$GIT push` matches `git push`, but `$A $B` matches no rule.
  if (!matchesProgram && (program.isLiteral || terms.length === 0)) return false;
  const operands = terms.filter((term) => !isOption(term));
  return (
    terms.filter(isOption).every((option) => hasOption(args, option)) &&
    startsWithOperands(args, operands, matchesProgram)
  );
}

function hasOption(args: CommandWord[], option: string): boolean {
  if (args.some(({ text }) => matchesTerm(option, text) || text.startsWith(`${option}=`))) return true;
  const letters = args.flatMap(({ text }) => (/^-[a-z]+$/i.test(text) ? [text] : [])).join("");
  // `-rf` is combined short options, but `-delete` is a single option.
  return /^-[a-z]{1,3}$/i.test(option) && [...option].every((letter) => letters.includes(letter));
}

/** Whether `args` can start with `operands`, for any choice of which options take a value. */
function startsWithOperands(args: CommandWord[], operands: string[], canExpansionMatch: boolean): boolean {
  /** Each count of leading `operands` that the arguments so far can match. */
  let matchCounts = new Set([0]);
  let mayBeValue = false;
  for (const { text, isLiteral } of args) {
    if (matchCounts.has(operands.length)) break;
    if (!isOption(text)) {
      const next = new Set(mayBeValue || !isLiteral ? matchCounts : []);
      for (const count of matchCounts) {
        const term = operands[count] ?? "";
        if (matchesTerm(term, text) || (canExpansionMatch && !isLiteral && !mayBeValue && SUBCOMMAND.test(term)))
          next.add(count + 1);
      }
      matchCounts = next;
    }
    mayBeValue = isOption(text) && !TAKES_NO_VALUE.test(text);
  }
  return matchCounts.has(operands.length);
}
