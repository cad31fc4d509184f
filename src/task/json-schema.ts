import { Ajv, type ValidateFunction } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import { fullFormats } from "ajv-formats/dist/formats.js";
import { getErrorMessage, InvalidInputError } from "../lib/errors.ts";
import type { JsonSchema } from "./task.ts";

/** Patterns written for other validators contain escapes such as `\-`, which are invalid in Unicode mode. */
function compileRegExp(pattern: string, flags: string): RegExp {
  try {
    return new RegExp(pattern, flags);
  } catch {
    return new RegExp(pattern);
  }
}

/** Returns a function that compiles a user's schema or throws `InvalidInputError`. Its first call is slow. */
export function createSchemaCompiler(): (schema: JsonSchema) => ValidateFunction {
  const validationOptions = { strict: false, allErrors: true, ownProperties: true, logger: false } as const;
  const options = {
    ...validationOptions,
    formats: fullFormats,
    code: { regExp: Object.assign(compileRegExp, { code: "regExp" }) },
  };
  const [draft7, draft2019, draft2020] = [new Ajv(options), new Ajv2019(options), new Ajv2020(options)];

  function selectDrafts(schemaUri: string) {
    if (/draft-0\d/.test(schemaUri)) return [draft7];
    // Without `$schema`, an array in `items` is the legacy tuple syntax, which only draft 2020-12 rejects.
    return schemaUri.includes("2019-09") ? [draft2019] : [draft2020, draft2019];
  }

  // With `$async`, the validator would return a promise, which is always truthy.
  return ({ $schema, $async: _, ...schema }) => {
    let firstError: string | undefined;
    for (const draft of selectDrafts(String($schema))) {
      try {
        // Two tasks' schemas may share an `$id`.
        return draft.removeSchema().compile(schema);
      } catch (error) {
        firstError ??= getErrorMessage(error);
      }
    }
    throw new InvalidInputError(`output_schema is not a valid JSON Schema (${firstError}). Correct it.`);
  };
}
