import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { runIgnoringErrors } from "../lib/errors.ts";
import type { Config } from "./config/config.ts";
import { Diagnostics, getValueAt } from "./diagnostics.ts";
import type { ObjectSchemaFactory } from "./keys.ts";
import { enforcePolicy } from "./policy.ts";
import { completeTask, createSavedTaskSchema } from "./schema.ts";
import type { Task } from "./task.ts";

/**
 * Validates an untrusted task from a transcript or a queue, and removes the settings that the current policy disallows.
 * `sandbox.write`, the list of writable host directories, is never restored.
 */
export function restoreTask(saved: unknown, config: Config): Task {
  const parsed = strictSchema.safeParse(saved);
  if (parsed.success) return enforcePolicy(completeTask(parsed.data), config, () => {});
  const diagnostics = new Diagnostics();
  for (const { path, message } of parsed.error.issues) {
    diagnostics.add({ source: ["saved task", ...path].join(".") }, `${message}.`);
  }
  const hint = "it is corrupt, or from an incompatible version of the runner. Run it again from its task file.";
  diagnostics.add({ source: "saved task" }, hint);
  throw diagnostics.toError();
}

/** Whether two serialized tasks are equal after defaults are applied. */
export function isSameTask(saved: unknown, current: unknown): boolean {
  if (isDeepStrictEqual(saved, current)) return true;
  return runIgnoringErrors(() => isDeepStrictEqual(applyDefaults(saved), applyDefaults(current))) ?? false;
}

/** An item has no revision until it starts. */
const omitRevision = (task: Task) => ({ ...task, item: task.item && { ...task.item, revision: undefined } });

const applyDefaults = (task: unknown) => ({
  // Older output lacks these fields, which do not change what the task does.
  task: {
    ...omitRevision(completeTask(lenientSchema.parse(task))),
    matrixName: undefined,
    dependentBranches: undefined,
  },
  write: getValueAt(task, ["sandbox", "write"]) ?? [],
});

/** Applies defaults, and keeps unknown fields and invalid values: a masked secret (`***`) is an invalid host or URL. */
const createLenientObjectSchema: ObjectSchemaFactory = (shape) => {
  const fields = Object.entries(shape).map(([field, schema]) => [field, z.catch(schema, ({ value }) => value)]);
  return z.looseObject(Object.fromEntries(fields)) as never;
};

const strictSchema = z.lazy(() => createSavedTaskSchema(z.object));
const lenientSchema = z.lazy(() => createSavedTaskSchema(createLenientObjectSchema));
