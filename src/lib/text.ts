// biome-ignore-start lint/suspicious/noControlCharactersInRegex: these patterns remove them
const ESCAPE_SEQUENCES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])/g;
const CONTROL_CHARACTERS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: see above

/** Removes terminal escapes, control characters and bidirectional overrides. Keeps tabs and line breaks. */
export const stripControlCharacters = (untrusted: string): string =>
  untrusted
    .replace(ESCAPE_SEQUENCES, "")
    .replace(/\r\n?|[\u2028\u2029]/g, "\n")
    .replace(CONTROL_CHARACTERS, "");

/**
 * Also neutralizes CI workflow commands. GitHub executes `::x` at the start of a line and `##[x]` anywhere, and Azure
 * `##vso[x]`. The patterns skip non-ASCII characters, since a culture-aware string comparison may ignore some.
 */
export const sanitizeLogText = (untrusted: string): string =>
  stripControlCharacters(untrusted)
    .replace(/^([^\n!-~]*):(?=[^\n -~]*:)/gm, "$1: ")
    .replace(/#(?=[^\n -~]*#[^\n -~]*(?:\[|vso))/g, "# ");

export const formatCount = (count: number, noun: string): string =>
  `${String(count).replace(/\B(?=(\d{3})+$)/g, ",")} ${noun}${count === 1 ? "" : "s"}`;

export const wrapInBackticks = (text: string): string => `\`${text}\``;

export const getFirstLine = (text: string): string => /^.*/.exec(text.trim())?.[0] ?? "";

/** Escapes the Unicode line separators that JSON allows unescaped, since some readers split lines at them. */
export const escapeLineSeparators = (json: string): string =>
  json.replace(/[\u0085\u2028\u2029]/g, (separator) => `\\u${separator.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Joins the truthy `parts` with blank lines. */
export const joinParagraphs = (...parts: unknown[]): string => parts.filter(Boolean).join("\n\n");

/** Removes control characters, and replaces each run of whitespace with one space. */
export const toSingleLine = (untrusted: string): string =>
  stripControlCharacters(untrusted).replace(/\s+/g, " ").trim();

/** GitHub compares logins, labels and repository names this way. */
export const equalsIgnoringCase = (a: string, b: string): boolean => a.toLowerCase() === b.toLowerCase();

export const includesIgnoringCase = (texts: readonly string[], text: string): boolean =>
  texts.some((candidate) => equalsIgnoringCase(candidate, text));
