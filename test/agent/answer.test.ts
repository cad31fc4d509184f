import { expect, test } from "@jest/globals";
import { stripThinking } from "../../src/model/answer.ts";

test.each([
  [" <think>a</think>\nDone.", "Done."],
  ["<thought>a</think>", ""],
  ["a\n</think>\nDone.", "Done."],
  ["Write <think>\n</think>\nfirst.", "Write <think>\n</think>\nfirst."],
  ["Close it with </think>.", "Close it with </think>."],
])("withoutThinking(%j) returns %j", (text, expected) => expect(stripThinking(text)).toBe(expected));

// A quadratic scan of this input would run for hours.
test("withoutThinking keeps a message of two million blank lines", () => {
  expect(stripThinking("\n".repeat(2_000_000))).toHaveLength(2_000_000);
});
