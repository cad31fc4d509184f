import { expect, test } from "@jest/globals";
import { isStrictCompatible } from "../../src/model/responses/strict-schema.ts";

const text = { type: "string" };
const wrapInObject = (value: unknown) => ({
  type: "object",
  properties: { value },
  required: ["value"],
  additionalProperties: false,
});
const createNestedSchema = (depth: number): any => (depth ? wrapInObject(createNestedSchema(depth - 1)) : text);

test.each([
  wrapInObject({ type: ["string", "null"], enum: ["a", null] }),
  wrapInObject({ type: "array", items: wrapInObject(text) }),
  wrapInObject({ anyOf: [text, { type: "null" }] }),
  { ...wrapInObject({ $ref: "#/$defs/name" }), $defs: { name: text } },
  createNestedSchema(9),
])("strict mode accepts schema %#", (schema) => expect(isStrictCompatible(schema)).toBe(true));

test.each([
  text,
  { ...wrapInObject(text), required: [] },
  { ...wrapInObject(text), additionalProperties: true },
  wrapInObject({}),
  wrapInObject(true),
  wrapInObject({ type: "object" }),
  wrapInObject({ type: "array" }),
  wrapInObject({ type: "array", items: text, uniqueItems: true }),
  wrapInObject({ oneOf: [text] }),
  wrapInObject({ $ref: "other.json" }),
  wrapInObject({ type: "integer", enum: [...Array(1001).keys()] }),
  createNestedSchema(11),
])("strict mode rejects schema %#", (schema) => expect(isStrictCompatible(schema)).toBe(false));
