import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { upsertBlock } from "../../src/github/comments.ts";
import { renderComment } from "../../src/report/markdown/comment.ts";
import { sanitizeMarkdown } from "../../src/report/markdown/escape.ts";
import { renderResults } from "../../src/report/markdown/results.ts";
import { createEmptyResult } from "../../src/transcript/result.ts";

const passed = {
  ...createEmptyResult("task"),
  status: "passed" as const,
  reason: "completed",
  exit_code: 0,
  cost: 0.25,
};
const changes = {
  files: [{ path: "a", kind: "add" as const, old_path: null, additions: 1, deletions: 0 }],
  additions: 1,
  deletions: 0,
};

test("replacing a block preserves the surrounding text for any content", async () => {
  const text = fc
    .array(fc.constantFrom("<!-- runner-block:k -->", "<!-- /runner-block:k -->", "\n", "x", "$&"))
    .map((all) => all.join(""));
  await fc.assert(
    fc.property(text, text, (first, second) => {
      expect(upsertBlock(`${upsertBlock("Before", "k", first)}\r\nAfter`, "k", second)).toBe(
        `${upsertBlock("Before", "k", second)}\r\nAfter`,
      );
    }),
    { seed: 3 },
  );
});

test("renders structured output as a list without status or cost", () => {
  const output = {
    likely_cause: "A typo",
    is_duplicate: false,
    related: [{ number: 3, why: "Same" }],
    steps: ["a", "b"],
  };
  expect(renderComment([{ result: { ...passed, message: JSON.stringify(output), output } }], {}, 60_000)).toBe(
    "**Likely cause:** A typo\n\n**Is duplicate:** no\n\n**Related:**\n- - **Number:** 3\n  - **Why:** Same\n\n**Steps:**\n- a\n- b",
  );
});

test("heads an unpublished change as a failure in comments and summaries", () => {
  const task = { result: { ...passed, verified: true, changes }, publishFailed: true };
  for (const render of [renderComment, renderResults])
    expect(render([task], {}, 60_000)).toMatch(/^### ❌ .*could not be published/);
  expect(renderComment([{ ...task, publishFailed: false }], {}, 60_000)).toMatch(/^### ✅ Verified/);
});

test.each([
  "See #12 and GH-3.",
  "The fix is in #12.",
  "It is fixed. Also, #12.",
  "Like https://example.com/a/b/issues/3",
])("preserves the references in %j", (text) => expect(sanitizeMarkdown(text)).toBe(text));

test.each([
  "Fixes #12",
  "**Resolved:** GH-12",
  "This closes\n#12",
  "closes `.` #12",
  "closes acme/app#12",
  "See acme/other#12",
  "Fixes [this](https://example.com/a/b/issues/12)",
  "It fixes\n\nhttps://example.com/a/b/issues/12",
])("disables closing keywords and cross-references in %j", (text) => {
  expect(sanitizeMarkdown(text)).toContain("\u200b");
});
