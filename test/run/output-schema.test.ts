import { expect, test } from "@jest/globals";
import { compileOutputValidator } from "../../src/agent/output-schema.ts";
import { InvalidInputError } from "../../src/lib/errors.ts";

const schema = {
  type: "object",
  properties: { n: { type: "integer" }, level: { enum: ["low"] } },
  additionalProperties: false,
};

test.each(['{"n": 1}', ' {"n": 1}\n', '```json\n{"n": 1}\n```\n', '```\r\n{"n": 1}\r\n```'])(
  "%j is a valid answer",
  async (text) => {
    expect((await compileOutputValidator(schema))(text)).toEqual({ output: { n: 1 } });
  },
);

test("prose after the JSON is rejected", async () => {
  expect((await compileOutputValidator(schema))('{"n": 1} is wrong')).toEqual({
    error: expect.stringContaining("not valid JSON"),
  });
});

test("each error reports its location and the expected value", async () => {
  const { error }: any = (await compileOutputValidator(schema))('{"n": "one", "level": "high", "more": 1}');
  expect(error.split("\n").slice(1)).toEqual([
    '- the answer must NOT have additional properties: "more"',
    "- /n must be integer",
    '- /level must be equal to one of the allowed values: ["low"]',
  ]);
});

test("a long error list is truncated", async () => {
  const { error }: any = (await compileOutputValidator({ items: { type: "string" } }))(
    JSON.stringify(Array(500).fill(1)),
  );
  expect(error.split("\n").slice(11)).toEqual(["- and 490 more"]);
});

test.each<[Record<string, unknown>, unknown, unknown]>([
  [{ $schema: "http://json-schema.org/draft-07/schema#", items: [{ type: "string" }] }, ["a", 1], [1]],
  [{ $schema: "https://json-schema.org/draft/2019-09/schema", dependentRequired: { a: ["b"] } }, {}, { a: 1 }],
  [{ $schema: "https://json-schema.org/draft/2020-12/schema", prefixItems: [{ type: "string" }] }, ["a", 1], [1]],
  [{ items: [{ type: "string" }] }, ["a", 1], [1]],
  [{ format: "date", "x-note": "kept" }, "2026-02-28", "2026-02-30"],
  [{ $async: true, type: "null" }, null, 1],
  [{ required: ["constructor"] }, { constructor: 1 }, {}],
  [{ pattern: "^\\d\\-\\d$" }, "1-2", "12"],
  [{ pattern: "^\\p{L}+$" }, "é", "1"],
])("%j accepts %j and rejects %j", async (inputSchema, validAnswer, invalidAnswer) => {
  const validateAnswer = await compileOutputValidator(inputSchema);
  expect(validateAnswer(JSON.stringify(validAnswer))).toEqual({ output: validAnswer });
  expect(validateAnswer(JSON.stringify(invalidAnswer))).toEqual({ error: expect.any(String) });
});

test.each([{ type: "strng" }, { $ref: "other.json" }])("%j is an invalid schema", async (inputSchema) => {
  await expect(compileOutputValidator(inputSchema)).rejects.toBeInstanceOf(InvalidInputError);
});

test("catastrophic backtracking in a pattern is reported as an error", async () => {
  const validateAnswer = await compileOutputValidator({ pattern: "^(a+)+$" });
  expect(validateAnswer(`"${"a".repeat(60)}!"`)).toEqual({ error: expect.stringContaining("too slow") });
});
