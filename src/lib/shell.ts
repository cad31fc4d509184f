import { quoteShellWord } from "./shell-quote.ts";

export { quoteShellWord };

/** Quotes each word and joins them into a command line. */
export const formatShellCommand = (words: readonly string[]): string => words.map(quoteShellWord).join(" ");
