import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { applyLineEndings, encodeLineEndings } from "../../src/git/line-endings.ts";

test("restores the original line endings after git normalizes them to LF or CRLF", async () => {
  const texts = fc.array(fc.constantFrom("a", "\n", "\r\n")).map((parts) => parts.join(""));
  const property = fc.property(texts, fc.constantFrom("\n", "\r\n"), (text, lineEnding) => {
    const recorded = encodeLineEndings([text]);
    expect(applyLineEndings(text.replace(/\r?\n/g, lineEnding), recorded)).toBe(text);
    expect(encodeLineEndings([...text].flatMap((character) => [character, ""]))).toBe(recorded);
  });
  await fc.assert(property, { seed: 1 });
});

test.each([
  ["1\n2\n3\n", "2 crlf", "1\r\n2\r\n3\r\n"],
  ["1\n2\n3\n", "1 lf,1 crlf", "1\n2\n3\n"],
  ["1\n2\r\n3\n", undefined, "1\n2\r\n3\n"],
])("converts %j with the mismatched record %j to %j", (text, recorded, expected) => {
  expect(applyLineEndings(text, recorded)).toBe(expected);
});
