// The HTML report also uses this module, so it must not import Node APIs.

export const quoteShellWord = (word: string): string =>
  /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
