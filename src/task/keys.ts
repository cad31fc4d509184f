// Maps the keys of task and config files to field names, and converts zod issues to diagnostics.
import * as z from "zod";
import type { JsonObject } from "../lib/json.ts";
import { type ErrorReporter, formatSuggestion, type KeyPath, quoteValue } from "./diagnostics.ts";

// zod's JIT compilation of object schemas costs more than it saves for a few small files.
// zod reads this setting when a schema is built, which happens on import.
z.config({ jitless: true });

/** `z.object`, or a function with the same signature. */
export type ObjectSchemaFactory = <Shape extends z.ZodRawShape>(
  shape: Shape,
) => z.ZodType<z.output<z.ZodObject<Shape>>>;

/** `$schema` is for editors, and `x-` keys define YAML anchors. */
export const IGNORED_KEYS = /^(\$schema$|x-)/;

/** Converts a field name to its file key, without the unit suffix: `commandTimeMs` becomes `command_time`. */
export const toFileKey = (field: string): string =>
  field.replace(/(Ms|Bytes)$/, "").replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);

/** A `z.strictObject` that reads each field from its file key. `keyOverrides` takes precedence over `toFileKey`. */
export function createFileObjectSchema<Shape extends z.ZodRawShape>(
  shape: Shape,
  keyOverrides: Record<string, string> = {},
) {
  const getKey = (field: string) => keyOverrides[field] ?? toFileKey(field);
  const fields = new Map(Object.keys(shape).map((field) => [getKey(field), field]));
  const validKeys = [...fields.keys()];
  return z
    .strictObject(Object.fromEntries(Object.entries(shape).map(([field, schema]) => [getKey(field), schema])), {
      error: (issue) =>
        issue.code === "unrecognized_keys"
          ? issue.keys.map((key) => `unknown key. ${formatSuggestion(key, validKeys)}`).join("\n")
          : `expected keys among: ${validKeys.join(", ")}`,
    })
    .transform((data) => {
      const entries = Object.entries(data).map(([key, value]) => [fields.get(key), value]);
      return Object.fromEntries(entries) as z.output<z.ZodObject<Shape>>;
    });
}

export const removeIgnoredKeys = (data: JsonObject): JsonObject =>
  Object.fromEntries(Object.entries(data).filter(([key, value]) => value !== undefined && !IGNORED_KEYS.test(key)));

/** Reports every validation error, and returns the valid top-level keys so that later checks can still run. */
export function filterValidKeys(schema: z.ZodType, data: JsonObject, reportError: ErrorReporter): JsonObject {
  const { error } = schema.safeParse(data, { reportInput: true });
  const keyErrors = toKeyErrors(error?.issues ?? [], []);
  for (const { keyPath, message, mayBeText } of keyErrors) reportError(keyPath, message, { mayBeText });
  const invalidKeys = new Set(keyErrors.map(({ keyPath }) => keyPath[0]));
  return Object.fromEntries(Object.entries(data).filter(([key]) => !invalidKeys.has(key)));
}

interface KeyError {
  keyPath: KeyPath;
  message: string;
  mayBeText: boolean;
  /** How deeply the value matched. For a union, the alternative with the deepest match is reported. */
  depth: number;
}

function toKeyErrors(issues: readonly z.core.$ZodIssue[], parentPath: KeyPath): KeyError[] {
  return issues.flatMap((issue): KeyError[] => {
    const keyPath = [...parentPath, ...issue.path];
    if (issue.code === "unrecognized_keys") {
      // zod reports all unknown keys of an object as one issue, whose message has one line per key.
      const lines = issue.message.split("\n");
      const mayBeText = typeof keyPath.at(-1) === "number";
      return issue.keys.map((key, index) => ({
        keyPath: [...keyPath, key],
        message: lines[index] ?? issue.message,
        mayBeText,
        depth: keyPath.length + 1,
      }));
    }
    if (issue.code === "invalid_key") return toKeyErrors(issue.issues, keyPath);
    if (issue.code === "invalid_union") {
      const getMatchDepth = (keyErrors: KeyError[]) => keyErrors[0]?.depth ?? 0;
      const alternatives = issue.errors.map((alternative) => toKeyErrors(alternative, keyPath));
      return alternatives.reduce(
        (best, alternative) => (getMatchDepth(alternative) > getMatchDepth(best) ? alternative : best),
        [],
      );
    }
    const isWrongType = issue.code === "invalid_type";
    const actualDescription = issue.message.startsWith("expected") ? describeActualValue(issue.input) : "";
    const mayBeText = isWrongType && typeof issue.input === "object";
    return [
      {
        keyPath,
        message: `${issue.message}${actualDescription}.`,
        mayBeText,
        depth: keyPath.length + (isWrongType ? 0 : 0.5),
      },
    ];
  });
}

/** A URL or a `NAME=value` string may contain a secret, so only short plain strings are echoed. */
function describeActualValue(input: unknown): string {
  if (Array.isArray(input)) return ", but found a list";
  if (typeof input === "object") return ", but found a mapping, which is how YAML parses unquoted text with a colon";
  return typeof input === "string" && /^[\w .,*-]{1,30}$/.test(input) ? `, but found ${quoteValue(input)}` : "";
}
