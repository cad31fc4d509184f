import vm from "node:vm";
import type { ErrorObject } from "ajv";
import { getErrorMessage } from "../lib/errors.ts";
import { extractJson, unwrapAnswer } from "../model/answer.ts";
import { createSchemaCompiler } from "../task/json-schema.ts";
import type { JsonSchema } from "../task/task.ts";

export type OutputValidator = (text: string) => { output: unknown } | { error: string };

const VALIDATION_TIMEOUT_MS = 2000;
const MAX_ERRORS = 10;
const MAX_ERROR_LENGTH = 300;

/** Throws `InvalidInputError` if `schema` is invalid. */
export async function compileOutputValidator(schema: JsonSchema): Promise<OutputValidator> {
  const validate = createSchemaCompiler()(schema);
  return (text) => {
    let output: unknown;
    try {
      output = JSON.parse(extractJson(text) ?? unwrapAnswer(text));
    } catch (error) {
      return { error: `The answer is not valid JSON: ${getErrorMessage(error)}` };
    }
    try {
      // vm is used only for its timeout: a `pattern` can backtrack for hours, which would block the whole batch.
      if (vm.runInNewContext("validate(output)", { validate, output }, { timeout: VALIDATION_TIMEOUT_MS }))
        return { output };
    } catch {
      return { error: "The answer is too deep or too slow to check against the output schema. Make it simpler." };
    }
    const errors = [...new Set(validate.errors?.map(formatSchemaError))];
    const overflowLine = errors.length > MAX_ERRORS ? [`- and ${errors.length - MAX_ERRORS} more`] : [];
    const lines = ["The answer does not match the output schema:", ...errors.slice(0, MAX_ERRORS), ...overflowLine];
    return { error: lines.join("\n") };
  };
}

function formatSchemaError({ instancePath, message, params }: ErrorObject): string {
  const subject =
    params.additionalProperty ?? params.unevaluatedProperty ?? params.allowedValues ?? params.allowedValue;
  const line = `- ${instancePath || "the answer"} ${message}${subject === undefined ? "" : `: ${JSON.stringify(subject)}`}`;
  return line.slice(0, MAX_ERROR_LENGTH);
}
