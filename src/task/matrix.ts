import { asJsonObject, type JsonObject } from "../lib/json.ts";
import type { ErrorReporter } from "./diagnostics.ts";

const MAX_ROWS = 10_000;

/** Counts the combinations without building them. An empty list counts as one value. */
const countRows = (matrix: JsonObject): number =>
  Object.values(matrix).reduce<number>(
    (product, axisValues) => product * ((Array.isArray(axisValues) && axisValues.length) || 1),
    1,
  );

/** Returns an upper bound on the task count of an unvalidated `matrix`. */
export const estimateTaskCount = (matrix: unknown): number => Math.min(MAX_ROWS, countRows(asJsonObject(matrix)));

/** Returns the Cartesian product of `matrix`, with the last key varying fastest. Empty if `matrix` is invalid. */
export function expandMatrix(matrix: JsonObject, reportError: ErrorReporter): JsonObject[] {
  const axes = Object.entries(matrix).map(([name, axisValues]) => ({ name, values: [axisValues].flat() }));
  let isValid = true;
  for (const { name, values } of axes) {
    const errorMessage = validateAxis(name, values);
    if (errorMessage) reportError(["matrix", name], errorMessage);
    isValid &&= !errorMessage;
  }
  if (!isValid) return [];
  if (countRows(matrix) > MAX_ROWS) {
    reportError(["matrix"], `expands to more than ${MAX_ROWS} tasks. Split it over several files.`);
    return [];
  }
  return axes.reduce<JsonObject[]>(
    (rows, { name, values }) => rows.flatMap((row) => values.map((value) => ({ ...row, [name]: value }))),
    [{}],
  );
}

function validateAxis(name: string, values: unknown[]): string | undefined {
  if (name === "include" || name === "exclude") {
    return "is not supported. List the combinations as objects under one key.";
  }
  if (!/^[\w-]+$/.test(name)) return "expected a name of letters, digits, _ and -.";
  if (values.length === 0) return "has no values, so no task would run. Add one.";
  if (values.includes(null)) return 'contains null. Write "" for an empty value.';
  const distinct = new Set(values.map((value) => JSON.stringify(value)));
  return distinct.size < values.length ? "contains a duplicate value. Remove it." : undefined;
}
