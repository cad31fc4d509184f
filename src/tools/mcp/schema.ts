// Rewrites an MCP tool's input schema as the subset of JSON Schema 2020-12 that every model protocol accepts.
// Only valid keywords are copied, so the result is valid for any input. The MCP server still validates the original.

import { isDeepStrictEqual } from "node:util";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { isJsonObject, type JsonObject } from "../../lib/json.ts";
import { appendToList, getOrCreate } from "../../lib/maps.ts";

const MAX_DEPTH = 24;
const TYPE_NAMES = ["string", "number", "integer", "boolean", "null", "array", "object"];
const COMBINATORS = ["anyOf", "oneOf", "allOf"];
/** Anthropic's limit on the name of a top-level property. */
const MAX_NAME_LENGTH = 64;

const isString = (value: unknown) => typeof value === "string";
const isCount = (value: unknown) => Number.isSafeInteger(value) && Number(value) >= 0;
const toArray = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
const listEntries = (value: unknown) => (isJsonObject(value) ? Object.entries(value) : []);

/** The keywords that contain no subschema, each with the test of a valid value. */
const VALUE_KEYWORDS: [keywords: string[], isValid: (value: unknown) => boolean][] = [
  [["title", "description", "format"], isString],
  [["const", "default"], (value) => value !== undefined],
  [["enum", "examples"], (value) => toArray(value).length > 0],
  [["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], Number.isFinite],
  [["multipleOf"], (value) => Number.isFinite(value) && Number(value) > 0],
  [["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"], isCount],
  [["uniqueItems", "deprecated", "nullable"], (value) => typeof value === "boolean"],
  [["pattern"], isPortablePattern],
];

/** `originalNames` maps each top-level property of `parameters` to its name in `inputSchema`. */
export function convertInputSchema(inputSchema: unknown) {
  const definitionNames = new Map<JsonObject, string>();
  const usedDefinitionNames = new Set<string>();

  /** A reference's target moves to `$defs`, so unused definitions and unresolvable references are dropped. */
  function convertReference(reference: unknown): JsonObject {
    const target = resolveReference(inputSchema, reference);
    if (!target) return {};
    const name = getOrCreate(definitionNames, target, () =>
      reserveName(`${reference}`.replace(/.*\//, ""), usedDefinitionNames),
    );
    return { $ref: `#/$defs/${name}` };
  }

  function convertSchema(schema: unknown, depth: number): JsonObject {
    if (!isJsonObject(schema) || depth > MAX_DEPTH) return {};
    const convertChild = (child: unknown) => convertSchema(child, depth + 1);
    const converted = { ...convertReference(schema.$ref), ...copyValueKeywords(schema) };
    const types = [...new Set([schema.type].flat())].filter((type) => isString(type) && TYPE_NAMES.includes(type));
    if (types.length > 0) converted.type = types.length === 1 ? types[0] : types;
    for (const keyword of COMBINATORS) {
      if (toArray(schema[keyword]).length > 0) converted[keyword] = toArray(schema[keyword]).map(convertChild);
    }
    if (isJsonObject(schema.properties)) {
      const properties = new Map(Object.entries(schema.properties).filter(([, child]) => child !== false));
      converted.properties = Object.fromEntries([...properties].map(([name, child]) => [name, convertChild(child)]));
      const required = [...new Set(toArray(schema.required))].filter((name) => isString(name) && properties.has(name));
      if (required.length > 0) converted.required = required;
    }
    // `patternProperties` is dropped, so the keys that it allows become additional properties.
    const additional = schema.patternProperties ? true : schema.additionalProperties;
    if (additional !== undefined)
      converted.additionalProperties = typeof additional === "boolean" ? additional : convertChild(additional);
    // OpenAI requires exactly one schema for an array's items.
    const itemSchemas = [schema.prefixItems, schema.items].flat().filter(isJsonObject).map(convertChild);
    if (types.includes("array") || itemSchemas.length > 0)
      converted.items = itemSchemas.length > 0 ? combineAlternatives(itemSchemas) : {};
    return converted;
  }

  const root = convertSchema(flattenRoot(inputSchema), 0);
  const properties = listEntries(root.properties);
  // Valid names are reserved first, so that only invalid ones change.
  const validNames = new Set(properties.map(([name]) => name).filter((name) => name === sanitizeName(name)));
  const usedNames = new Set(validNames);
  const newNames = new Map(
    properties.map(([name]) => [name, validNames.has(name) ? name : reserveName(name, usedNames)]),
  );
  // Converting a definition may add entries, which the iterator then visits.
  const definitions = Array.from(definitionNames, ([target, name]) => [name, convertSchema(target, 0)]);
  const parameters: JsonObject = {
    ...root,
    properties: Object.fromEntries(properties.map(([name, child]) => [newNames.get(name), child])),
    ...(Array.isArray(root.required) && { required: root.required.map((name) => newNames.get(name)) }),
    ...(definitions.length > 0 && { $defs: Object.fromEntries(definitions) }),
  };
  return { parameters, originalNames: new Map([...newNames].map(([original, name]) => [name, original])) };
}

function copyValueKeywords(schema: JsonObject): JsonObject {
  const keywords = VALUE_KEYWORDS.flatMap(([names, isValid]) => names.filter((name) => isValid(schema[name])));
  const copied = Object.fromEntries(keywords.map((keyword) => [keyword, schema[keyword]]));
  if (isString(schema.pattern) && !copied.pattern)
    copied.description = `${copied.description ?? ""} Must match the regular expression ${schema.pattern}`.trim();
  return copied;
}

/** Model servers compile patterns with various engines. Some require anchors, or lack lookarounds and `\p`. */
function isPortablePattern(pattern: unknown): boolean {
  if (!isString(pattern) || !/^\^.*\$$/.test(pattern) || /\(\?(?!:)|\\(?![dDsSwWnt])\w/.test(pattern)) return false;
  return runIgnoringErrors(() => new RegExp(pattern, "u")) !== undefined;
}

/** The root must be an object with no combinator or reference, so it gets the properties of all its branches. */
function flattenRoot(inputSchema: unknown): JsonObject {
  const alternatives = new Map<string, unknown[]>();
  const requiredNames = new Map<JsonObject, unknown[]>();

  /** Collects the properties of `schema` and its branches. Returns the names that are required in every branch. */
  function visitSchema(schema: unknown, depth: number): unknown[] {
    if (!isJsonObject(schema) || depth > MAX_DEPTH) return [];
    const cachedNames = requiredNames.get(schema);
    if (cachedNames) return cachedNames;
    requiredNames.set(schema, []);
    for (const [name, child] of listEntries(schema.properties)) appendToList(alternatives, name, child);
    const visitBranch = (branch: unknown) => visitSchema(branch, depth + 1);
    const conjuncts = [resolveReference(inputSchema, schema.$ref), ...toArray(schema.allOf)].flatMap(visitBranch);
    const [first = [], ...others] = [...toArray(schema.anyOf), ...toArray(schema.oneOf)].map(visitBranch);
    const common = first.filter((name) => others.every((names) => names.includes(name)));
    const required = [...new Set([...toArray(schema.required), ...conjuncts, ...common])];
    requiredNames.set(schema, required);
    return required;
  }

  const required = visitSchema(inputSchema, 0);
  const properties = Object.fromEntries([...alternatives].map(([name, list]) => [name, combineAlternatives(list)]));
  const { description, additionalProperties, patternProperties } = isJsonObject(inputSchema) ? inputSchema : {};
  return { type: "object", description, properties, required, additionalProperties, patternProperties };
}

function combineAlternatives(schemas: unknown[]): unknown {
  return schemas.every((schema) => isDeepStrictEqual(schema, schemas[0])) ? schemas[0] : { anyOf: schemas };
}

/** Resolves a JSON Pointer fragment such as `#/$defs/name`. Any other `reference` gives undefined. */
function resolveReference(root: unknown, reference: unknown): JsonObject | undefined {
  if (!isString(reference) || !/^#(\/|$)/.test(reference)) return undefined;
  let target = root;
  for (const token of (runIgnoringErrors(() => decodeURIComponent(reference)) ?? reference).split("/").slice(1)) {
    const key = token.replaceAll("~1", "/").replaceAll("~0", "~");
    target = typeof target === "object" && target && Object.hasOwn(target, key) ? Reflect.get(target, key) : undefined;
  }
  return isJsonObject(target) ? target : undefined;
}

const sanitizeName = (name: string) => name.replace(/[^\w.-]/g, "_").slice(0, MAX_NAME_LENGTH) || "_";

/** Returns a valid form of `name` that is not in `usedNames`, and adds it. */
function reserveName(name: string, usedNames: Set<string>): string {
  let candidate = sanitizeName(name);
  for (let index = usedNames.size; usedNames.has(candidate); index++)
    candidate = `${sanitizeName(name).slice(0, MAX_NAME_LENGTH - `_${index}`.length)}_${index}`;
  usedNames.add(candidate);
  return candidate;
}
