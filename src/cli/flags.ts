// Flags shared by several commands, with the validation that yargs lacks.

import type * as z from "zod";
import { createIntegerSchema, parseDuration } from "../task/values.ts";

/** A single-valued flag. If repeated, the last value wins, so that a wrapper script's default can be overridden. */
export const createStringFlag = (describe: string) =>
  ({ describe, type: "string", requiresArg: true, coerce: (value: string | string[]) => getLastValue(value) }) as const;

/** A flag that may be repeated. */
export const createListFlag = (describe: string) =>
  ({ describe, type: "string", array: true, requiresArg: true }) as const;

export const createBooleanFlag = (describe: string) => ({ describe, type: "boolean" }) as const;

export const createNumberFlag = (name: string, describe: string, { isInteger }: { isInteger: boolean }) => ({
  ...createStringFlag(describe),
  coerce(value: string | string[]): number {
    const number = Number(getLastValue(value));
    if (number > 0 && (!isInteger || Number.isInteger(number))) return number;
    throw new Error(`--${name} must be a positive ${isInteger ? "integer" : "number"}, not "${value}".`);
  },
});

/** A flag whose value has the same syntax as in a task file. */
export const createSchemaFlag = (name: string, describe: string, createSchema: () => z.ZodType<number>) => ({
  ...createStringFlag(describe),
  coerce(value: string | string[]): number {
    const { data, error } = createSchema().safeParse(getLastValue(value));
    if (error) throw new Error(`--${name} "${value}": ${error.issues[0]?.message}.`);
    return data;
  },
});

function getLastValue(value: string | string[]): string {
  const text = [value].flat().at(-1);
  if (typeof text === "string" && text.trim()) return text;
  throw new Error("A flag has an empty value. Check for an unset shell variable.");
}

export const tasksArgument = {
  describe: "Task files, directories or globs; - reads stdin",
  type: "string",
  array: true,
  demandOption: true,
} as const;
export const configFlag = createStringFlag("The config file (default: ./runner.yaml, if it exists)");
export const outFlag = createStringFlag(
  "The output directory (default: a new directory in ~/.local/state/runner/runs)",
);
export const jsonFlag = createBooleanFlag("Print every event on stdout, as JSON lines");
export const addDirectoryFlag = createListFlag("An additional writable directory; its changes are not in the patch");
export const proofFlags = {
  require: { ...createStringFlag("Fail if the proof is weaker than this"), choices: ["verified", "fail_to_pass"] },
  mutations: createSchemaFlag(
    "mutations",
    "The most extra check runs for finding undetected changes (default: 6)",
    () => createIntegerSchema(0),
  ),
} as const;
export const createConcurrencyFlag = (defaultValue: string | number) =>
  createNumberFlag("concurrency", `The maximum number of concurrent tasks (default: ${defaultValue})`, {
    isInteger: true,
  });

/** Its value is a time in milliseconds since the epoch. */
export const sinceFlag = {
  ...createStringFlag("The start of the period: a duration such as 30d, or a UTC date such as 2027-01-31"),
  coerce(value: string | string[]): number {
    const text = getLastValue(value).trim();
    const durationMs = parseDuration(text);
    const timeMs = durationMs === undefined ? parseIsoTime(text) : Math.max(0, Date.now() - durationMs);
    if (timeMs <= Date.now()) return timeMs;
    throw new Error(`--since must be a duration such as 30d or 12h, or a past date such as 2027-01-31, not "${text}".`);
  },
};

/** Returns NaN unless `text` is an ISO 8601 date, with an optional time. The default offset is UTC. */
function parseIsoTime(text: string): number {
  const [, date, time = "T00:00", offset = "Z"] =
    /^(\d{4}-\d\d-\d\d)(?:(T[\d:.]+)(Z|[+-]\d\d:\d\d)?)?$/.exec(text) ?? [];
  // `Date` rolls a day such as February 30 over to the next month.
  return date && new Date(date).toJSON()?.startsWith(date) ? Date.parse(`${date}${time}${offset}`) : NaN;
}

export const repoFlag = {
  ...createStringFlag("The GitHub repository, as OWNER/NAME (default: each task's repository)"),
  coerce(value: string | string[]): string {
    if (/^[\w.-]+\/[\w.-]+$/.test(getLastValue(value))) return getLastValue(value);
    throw new Error("--repo must have the form OWNER/NAME.");
  },
};
