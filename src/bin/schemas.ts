// The JSON Schemas in schemas/. Only the build uses this file.
import * as z from "zod";
import { summarySchema } from "../report/summary-schema.ts";
import { configFileSchema } from "../task/config/config.ts";
import { IGNORED_KEYS } from "../task/keys.ts";
import { taskFileSchema } from "../task/schema.ts";
import { eventSchema, resultSchema } from "../transcript/events.ts";

const ignoredKeys = { patternProperties: { [IGNORED_KEYS.source]: {} } };

const MATRIX_VALUE = { type: "string", pattern: "\\{\\{ *matrix\\." } as const;

/** For editors, which validate the raw file: matrix placeholders are unexpanded, and numbers may be like `50M`. */
const toInputJsonSchema = (title: string, schema: z.ZodType) =>
  z.toJSONSchema(schema.meta({ ...schema.meta(), title }), {
    target: "draft-7",
    io: "input",
    override({ jsonSchema }) {
      const { description, ...constraints } = jsonSchema;
      const isNumber = constraints.type === "integer" || constraints.type === "number";
      const isConstrained =
        constraints.enum || constraints.type === "boolean" || (constraints.pattern && constraints.pattern !== "\\S");
      if (!isNumber && !isConstrained) return;
      const suffixedNumbers = isNumber ? [{ type: "string", pattern: "^\\$?[\\d._]+[kKmM]?$" }] : [];
      for (const key of Object.keys(constraints)) delete jsonSchema[key];
      Object.assign(jsonSchema, { anyOf: [constraints, ...suffixedNumbers, MATRIX_VALUE] });
    },
  });

/** `io: "input"` allows additional properties, so a consumer's copy of the schema accepts fields of later versions. */
const toOutputJsonSchema = (title: string, schema: z.ZodType) =>
  z.toJSONSchema(schema.meta({ title }), { target: "draft-7", io: "input" });

export function buildJsonSchemas() {
  const task = taskFileSchema.in.meta(ignoredKeys);
  const defaults = task.optional().describe("Default values for the keys that a task omits.");
  return {
    task: toInputJsonSchema("A runner task", task),
    config: toInputJsonSchema("runner.yaml", configFileSchema.in.extend({ defaults }).meta(ignoredKeys)),
    result: toOutputJsonSchema("result.json", resultSchema),
    summary: toOutputJsonSchema("summary.json", summarySchema),
    event: toOutputJsonSchema("A line of transcript.jsonl", eventSchema),
  };
}
