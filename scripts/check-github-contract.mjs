// Validates the fake GitHub's requests and responses against GitHub's published OpenAPI and GraphQL schemas.
// The schemas are 400 MB, so they are installed into a temporary directory instead of being a dependency.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import Ajv from "ajv";

const PACKAGES = ["@octokit/openapi@24.0.0", "@octokit/graphql-schema@16.0.0", "graphql@16"];

const directory = fs.mkdtempSync(path.join(os.tmpdir(), "github-contract-"));
process.on("exit", () => fs.rmSync(directory, { recursive: true }));
const trafficFile = path.join(directory, "traffic.jsonl");
const runNpm = (...args) =>
  execFileSync("npm", args, { stdio: "inherit", env: { ...process.env, GITHUB_TRAFFIC: trafficFile } });
runNpm("install", "--silent", "--ignore-scripts", "--prefix", directory, ...PACKAGES);
runNpm("test", "--", "test/action", "test/publish", "test/cli/publish");

const require = createRequire(`${directory}/`);
const readOctokitJson = (file) =>
  JSON.parse(fs.readFileSync(path.join(directory, "node_modules/@octokit", file), "utf8"));
const graphql = require("graphql");
const graphqlSchema = graphql.buildClientSchema(readOctokitJson("graphql-schema/schema.json"));
const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false });
const coercingAjv = new Ajv({ strict: false, validateFormats: false, validateSchema: false, coerceTypes: true });

/** Rejects unknown fields. With `partial`, required fields are optional, because the fake returns only a subset. */
function toStrictSchema(schema, partial) {
  const { properties, items, required, nullable, type, allOf, anyOf, oneOf, ...rest } = schema;
  const convertChild = (child) => toStrictSchema(child, partial);
  const strict = {
    ...rest,
    ...(type && { type }),
    ...(!partial && required && { required }),
    ...(items && { items: convertChild(items) }),
    ...((anyOf ?? oneOf ?? allOf) && { anyOf: (anyOf ?? oneOf ?? allOf).map(convertChild) }),
    ...(properties && {
      properties: Object.fromEntries(Object.entries(properties).map(([name, child]) => [name, convertChild(child)])),
      additionalProperties: false,
    }),
  };
  return nullable ? { anyOf: [{ type: "null" }, strict] } : strict;
}

function* findViolations(api, { route, params, query, body, status, response }) {
  if (route === "POST /graphql") return yield* graphql.validate(graphqlSchema, graphql.parse(body.query)).map(String);
  const [method, template] = route.split(" ");
  const operation = api.paths[template]?.[method.toLowerCase()];
  if (!operation) return yield "unknown route";
  const validateValue = (label, validator, schema, value) =>
    validator.validate(schema, value) ? [] : [`${label}: ${JSON.stringify(validator.errors.at(0))}`];
  const getJsonSchema = (part) => part?.content?.["application/json"].schema;
  for (const [name, value] of Object.entries({ ...params, ...query })) {
    const parameter = operation.parameters?.find((candidate) => candidate.name === name);
    yield* parameter ? validateValue(name, coercingAjv, parameter.schema, value) : [`unknown parameter ${name}`];
  }
  if (body) yield* validateValue("request", ajv, toStrictSchema(getJsonSchema(operation.requestBody), false), body);
  if (status >= 400) return;
  if (!operation.responses[status]) return yield `undocumented status ${status}`;
  if (response)
    yield* validateValue("response", ajv, toStrictSchema(getJsonSchema(operation.responses[status]), true), response);
}

const calls = fs.readFileSync(trafficFile, "utf8").trimEnd().split("\n").map(JSON.parse);
for (const name of ["api.github.com", "ghes-3.17"]) {
  const api = readOctokitJson(`openapi/generated/${name}.deref.json`);
  const violations = new Set(
    calls.flatMap((call) => [...findViolations(api, call)].map((violation) => `${call.route}: ${violation}`)),
  );
  const routes = new Set(calls.map((call) => call.route));
  console.log(
    [`${name}: ${calls.length} calls to ${routes.size} routes, ${violations.size} violations`, ...violations].join(
      "\n  ",
    ),
  );
  if (violations.size > 0) process.exitCode = 1;
}
