/** Returns a pattern that matches any of `patterns`. Their flags are dropped. */
export const combinePatterns = (...patterns: RegExp[]): RegExp =>
  new RegExp(patterns.map(({ source }) => source).join("|"));

/** Returns the first non-empty group of each match of the global `pattern`. */
export const listCaptures = (text: string, pattern: RegExp): string[] =>
  Array.from(text.matchAll(pattern), (match) => match.slice(1).find(Boolean) ?? "");
