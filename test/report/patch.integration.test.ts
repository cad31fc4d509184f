import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { getLineEndingsLabel, parseDiffLines, splitPatchByFile } from "../../src/report/html/patch.ts";
import { git, useProjects, writeFiles } from "../support/project.ts";

const createTestProject = useProjects();

test.each(["true", "false"])("splits a real diff by file path (core.quotePath=%s)", (quote) => {
  const unusualPaths = ["a b/c b/d.txt", "日本語.md", 'quote"s\\', "tab\tand\nline é"];
  const { repo } = createTestProject({ old: "same\n".repeat(9), "becomes-link": "text\n" });
  writeFiles(repo, Object.fromEntries(unusualPaths.map((name) => [name, `diff --git a/x b/x\n${name}`])));
  git(repo, "mv", "old", "new é");
  fs.rmSync(path.join(repo, "becomes-link"));
  fs.symlinkSync("old", path.join(repo, "becomes-link"));
  git(repo, "add", "-A");
  const diffsByPath = splitPatchByFile(git(repo, "-c", `core.quotePath=${quote}`, "diff", "--cached", "-M"));
  expect([...diffsByPath.keys()].sort()).toEqual([...unusualPaths, "new é", "becomes-link"].sort());
  expect(parseDiffLines(diffsByPath.get("becomes-link")!).map(({ text }) => text)).toEqual(
    expect.arrayContaining(["text", "old"]),
  );
});

test("assigns old and new line numbers, including to lines that resemble headers", () => {
  const part = "a/x b/x\nold mode 100644\n--- a/x\n+++ b/x\n@@ -7,2 +9,2 @@\n same\n--- gone\n+++ here\n";
  expect(parseDiffLines(part)).toEqual([
    { kind: "note", text: "old mode 100644" },
    { kind: "note", text: "@@ -7,2 +9,2 @@" },
    { kind: "same", text: "same", old: 7, new: 9 },
    { kind: "removed", text: "-- gone", old: 8 },
    { kind: "added", text: "++ here", new: 10 },
  ]);
});

test.each([
  ["-a\n-b\n+a\r\n+b\r\n", "2 crlf", "only line endings: LF → CRLF"],
  ["-a\r\n+b\n", undefined, "line endings: CRLF → LF"],
  [" a\r\n+b\n", "1 crlf,1 lf", "mixed line endings"],
  ["-a\r\n+b\r\n c\n\\ No newline at end of file\n", "1 crlf", "CRLF"],
  // With `core.autocrlf`, the patch contains no carriage returns.
  ["-a\n+b\n", "1 crlf", "CRLF"],
  ["-a\n+b\n", undefined, undefined],
])("labels the line endings of %j", (hunk, recorded, label) => {
  expect(getLineEndingsLabel(parseDiffLines(`@@ -1 +1 @@\n${hunk}`), recorded)).toBe(label);
});
