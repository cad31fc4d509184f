import { asArray, asJsonObject, isJsonObject, type JsonObject } from "../../lib/json.ts";

/** Strict mode supports a subset of JSON Schema. A schema with any other keyword is treated as incompatible. */
const STRICT_KEYWORDS = [
  ...["type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs", "definitions"],
  ...["properties", "required", "additionalProperties", "items", "minItems", "maxItems"],
  ...["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
];
const LIMITS = { depth: 10, properties: 5000, enumValues: 1000, characters: 120_000 };

export function isStrictCompatible(root: JsonObject): boolean {
  let propertyCount = 0;
  let enumValueCount = 0;

  function isCompatible(schema: unknown, depth: number): boolean {
    if (!isJsonObject(schema) || depth > LIMITS.depth) return false;
    const keywords = Object.keys(schema);
    if (!keywords.every((keyword) => STRICT_KEYWORDS.includes(keyword))) return false;
    if (typeof schema.$ref === "string") return schema.$ref.startsWith("#") && keywords.length === 1;
    if (!schema.type && !schema.anyOf) return false;

    const types = [schema.type].flat();
    const names = Object.keys(asJsonObject(schema.properties));
    if (types.includes("object")) {
      const required = new Set(asArray(schema.required));
      const allRequired = required.size === names.length && names.every((name) => required.has(name));
      if (!schema.properties || !allRequired || schema.additionalProperties !== false) return false;
    }
    propertyCount += names.length;
    enumValueCount += asArray(schema.enum).length;
    const children = [
      ...[schema.properties, schema.$defs, schema.definitions].flatMap((group) => Object.values(asJsonObject(group))),
      ...asArray(schema.anyOf),
      ...(types.includes("array") ? [schema.items] : []),
    ];
    return children.every((child) => isCompatible(child, depth + 1));
  }

  return (
    root.type === "object" &&
    !root.anyOf &&
    isCompatible(root, 1) &&
    propertyCount <= LIMITS.properties &&
    enumValueCount <= LIMITS.enumValues &&
    JSON.stringify(root).length <= LIMITS.characters
  );
}

/** Forbids additional properties and makes all properties required. Optional properties become nullable. */
export function toStrictSchema(schema: JsonObject): JsonObject {
  if (isJsonObject(schema.items)) return { ...schema, items: toStrictSchema(schema.items) };
  if (!isJsonObject(schema.properties)) return schema;
  const properties = Object.entries(schema.properties).map(([name, propertySchema]) => {
    const property = toStrictSchema(asJsonObject(propertySchema));
    return [name, asArray(schema.required).includes(name) ? property : { anyOf: [property, { type: "null" }] }];
  });
  const required = Object.keys(schema.properties);
  return { additionalProperties: false, ...schema, properties: Object.fromEntries(properties), required };
}
