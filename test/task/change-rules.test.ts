import { expect, test } from "@jest/globals";
import { findRuleViolations } from "../../src/task/change-rules.ts";

const NO_RULES = { required: false, allow: null, deny: [], maxFiles: null };
const toChangedFiles = (...paths: string[]) => paths.map((path) => ({ path, old_path: null }));

test.each<[string[], string, boolean]>([
  [["test/**"], "test/a/.hidden", true],
  [["test"], "test/a/b.ts", true],
  [["./test/"], "test/a.ts", true],
  [["/test"], "test/a.ts", true],
  [["test"], "tests/a.ts", false],
  [["."], "a/b", true],
  [["*.md"], "docs/a.md", false],
  [["**/*.{md,txt}"], "a.md", true],
  [["test/**"], "test/line\nbreak", true],
  [["app/[id]/page.tsx"], "app/[id]/page.tsx", true],
  [["app/(shop)"], "app/(shop)/page.tsx", true],
  [["test", "!test/fixtures"], "test/fixtures/a", false],
  [["test", "!test/fixtures"], "src/a", false],
  [["!docs"], "src/a", true],
])("%j matches %j: %s", async (globs, path, isMatch) => {
  expect(await findRuleViolations({ ...NO_RULES, deny: globs }, toChangedFiles(path))).toHaveLength(isMatch ? 1 : 0);
  expect(await findRuleViolations({ ...NO_RULES, allow: globs }, toChangedFiles(path))).toHaveLength(isMatch ? 0 : 1);
});

test("renaming a denied file violates changes.deny", async () => {
  const violations = await findRuleViolations({ ...NO_RULES, deny: ["test"] }, [
    { path: "old/a.ts", old_path: "test/a.ts" },
  ]);
  expect(violations).toEqual(['changes.deny protects "test". Restore "test/a.ts".']);
});

test("changes.required is violated only by an empty diff", async () => {
  expect(await findRuleViolations({ ...NO_RULES, required: true }, [])).toEqual([
    expect.stringContaining("requires a change"),
  ]);
  expect(await findRuleViolations({ ...NO_RULES, required: true, maxFiles: 2 }, toChangedFiles("a", "b"))).toEqual([]);
});

test("reports violations of both an empty changes.allow and changes.max_files", async () => {
  const files = toChangedFiles(...Array.from({ length: 25 }, (_, index) => `f${index}`));
  expect(await findRuleViolations({ ...NO_RULES, allow: [], maxFiles: 2 }, files)).toEqual([
    expect.stringMatching(/no change.*and 5 more/),
    expect.stringContaining("max_files is 2, but 25"),
  ]);
});
