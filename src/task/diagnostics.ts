// Validation errors in task and config files, with their source locations.
import { closest, distance } from "fastest-levenshtein";
import { InvalidInputError } from "../lib/errors.ts";
import type { JsonObject } from "../lib/json.ts";
import { formatCount } from "../lib/text.ts";
import { truncateWithEllipsis } from "../lib/truncate.ts";

export type KeyPath = readonly PropertyKey[];

export interface SourceLocation {
  /** A file name, or another origin of the value, such as an environment variable. */
  source: string;
  line?: number;
  column?: number;
}

/** Unvalidated data, with a mapping from keys to source locations. */
export interface ParsedDocument {
  data: JsonObject;
  /** Returns the location of the key at `keyPath`, or of its nearest ancestor. */
  locate(keyPath: KeyPath): SourceLocation;
  /** Suggests how to quote the line at `keyPath` so that YAML parses it as a string, if possible. */
  getQuotingHint?(keyPath: KeyPath): string | undefined;
}

/** Records an error at `keyPath`. `mayBeText` marks a value that YAML may have parsed from unquoted text. */
export type ErrorReporter = (keyPath: KeyPath, message: string, options?: { mayBeText: boolean }) => void;

export const getFileStart = (file: string): SourceLocation => ({ source: file, line: 1, column: 1 });

export const formatLocation = ({ source, line, column }: SourceLocation): string =>
  line ? `${source}:${line}:${column}` : source;

const MAX_DISPLAYED_COUNT = 100;
/** Diagnostics beyond this count are neither stored nor counted. */
const MAX_STORED_COUNT = 1000;
/** A message may echo an input value, which can be as long as its file. */
const MAX_MESSAGE_LENGTH = 2000;

/** Collects diagnostics, so that one run reports many. Duplicates, as from matrix rows, are reported once. */
export class Diagnostics {
  /** Maps each source to its messages and their line numbers. */
  readonly #sources = new Map<string, Map<string, number>>();
  #count = 0;

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  /** Whether further diagnostics are discarded, so that validation can stop. */
  get isFull(): boolean {
    return this.#count >= MAX_STORED_COUNT;
  }

  add(location: SourceLocation, message: string): void {
    if (this.isFull) return;
    const messages = this.#sources.get(location.source) ?? new Map<string, number>();
    const text = escapeControlCharacters(
      truncateWithEllipsis(`${formatLocation(location)}: ${message}`, MAX_MESSAGE_LENGTH),
    );
    if (!messages.has(text)) this.#count++;
    messages.set(text, location.line ?? 0);
    this.#sources.set(location.source, messages);
  }

  /** Runs `action`, and records an `InvalidInputError` instead of throwing it. `subject` prefixes the message. */
  captureErrors<Result>(location: SourceLocation, action: () => Result, subject?: string): Result | undefined {
    try {
      return action();
    } catch (error) {
      if (!(error instanceof InvalidInputError)) throw error;
      this.add(location, subject ? `${subject}: ${error.message}` : error.message);
      return undefined;
    }
  }

  /** Returns a function that reports errors at the keys of `document`. */
  createReporter(document: Omit<ParsedDocument, "data">): ErrorReporter {
    return (keyPath, message, options) => {
      const key = keyPath.filter((part) => typeof part === "string").join(".");
      const hint = options?.mayBeText && document.getQuotingHint?.(keyPath);
      this.add(document.locate(keyPath), [key && `${key}:`, message, hint].filter(Boolean).join(" "));
    };
  }

  toError(): InvalidInputError {
    const sortedMessages = [...this.#sources.values()].flatMap((messages) =>
      [...messages].sort(([, a], [, b]) => a - b),
    );
    const lines = sortedMessages.slice(0, MAX_DISPLAYED_COUNT).map(([text]) => text);
    const remaining = formatCount(this.#count - lines.length, "more error");
    if (this.#count > lines.length)
      lines.push(`And ${this.isFull ? "at least " : ""}${remaining}. Fix those above first.`);
    return new InvalidInputError(lines.join("\n"));
  }

  throwIfAny(): void {
    if (this.#sources.size > 0) throw this.toError();
  }
}

/** Keys and file names are untrusted, and must not inject a newline or a terminal escape sequence. */
const escapeControlCharacters = (text: string): string =>
  text.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);

export const quoteValue = (text: string): string => `"${text.length > 80 ? `${text.slice(0, 80)}...` : text}"`;

/** Suggests the candidate closest to `word`, or lists all `candidates` if none is close. */
export function formatSuggestion(word: string, candidates: readonly string[]): string {
  const normalizedWord = word.slice(0, 80).toLowerCase();
  const nearest = closest(normalizedWord, candidates);
  const isNear = nearest !== undefined && distance(normalizedWord, nearest) <= Math.max(2, normalizedWord.length / 3);
  const suggestion = isNear
    ? nearest
    : candidates.find((key) => key.includes(normalizedWord) || normalizedWord.includes(key));
  return suggestion ? `Did you mean "${suggestion}"?` : `Use one of: ${candidates.join(", ")}.`;
}

/** Returns the value at `keyPath`, or undefined. Follows only own properties. */
export const getValueAt = (data: unknown, keyPath: KeyPath): unknown =>
  keyPath.reduce(
    (value, key) =>
      typeof value === "object" && value !== null && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined,
    data,
  );
