import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { gzipSync } from "node:zlib";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { createSecrets } from "../../src/lib/secrets.ts";
import { parseGitPatch, readSectionText } from "../../src/patch/parse.ts";
import { maskPatch } from "../../src/patch/redact.ts";
import { type Files, git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

test("the paths and line counts of a parsed patch match `git diff-tree --numstat`", async () => {
  const { repo } = createProject({});
  const name = fc.string({ unit: fc.constantFrom(...'ab "\\\t\né語-'), minLength: 1, maxLength: 5 });
  const line = fc.constantFrom(
    "x\n",
    "y\n",
    "diff --git a/x b/x\n",
    "-- a/x\n",
    "++ b/x\n",
    "@@ -1 +1 @@\n",
    "\\\n",
    "\r\n",
    "\n",
    "\0",
    "end",
  );
  const tree = fc.dictionary(
    name,
    fc.array(line, { maxLength: 8 }).map((lines) => lines.join("")),
    { maxKeys: 6 },
  );
  const writeTree = (files: Record<string, string>) => {
    for (const file of fs.readdirSync(repo)) if (file !== ".git") fs.rmSync(`${repo}/${file}`);
    writeFiles(repo, files);
    git(repo, "add", "-A");
    return git(repo, "write-tree");
  };
  await fc.assert(
    fc.property(tree, tree, (before, after) => {
      const range = [
        writeTree(before),
        writeTree({ ...after, ...(Object.values(before)[0] && { renamed: Object.values(before)[0] }) }),
      ];
      const patch = execFileSync("git", ["diff-tree", "-p", "--binary", "-M", ...range], { cwd: repo });
      const numstat = execFileSync("git", ["diff-tree", "--numstat", "-z", "-M", ...range], {
        cwd: repo,
        encoding: "utf8",
      });
      const parts = parseGitPatch(patch);
      const actual = parts.map(
        ({ file }) =>
          `${file.additions ?? "-"}\t${file.deletions ?? "-"}\t${file.old_path ? `\0${file.old_path}\0` : ""}${file.path}\0`,
      );
      // Nothing in the patch of a pure rename says that the file is binary.
      const pureRename = /(-\t-|0\t0)\t\0/g;
      expect(actual.join("").replace(pureRename, "")).toBe(numstat.replace(pureRename, ""));
      expect(parts.map(({ text }) => text).join("")).toBe(patch.toString("latin1"));
    }),
    { seed: 1, numRuns: 40 },
  );
});

const EDIT = "diff --git a/ok b/ok\n--- a/ok\n+++ b/ok\n@@ -1 +1 @@\n-a\n+b\n";

test.each([
  ["a different path after the header", EDIT.replace("+++ b/ok", "+++ b/protected")],
  ["a plain diff after the last hunk", `${EDIT}--- a/protected\n+++ b/protected\n@@ -1 +1 @@\n-a\n+b\n`],
  ["text before the first file", `--- a/protected\n+++ b/protected\n${EDIT}`],
  ["a copy", "diff --git a/ok b/ok\ncopy from ok\ncopy to protected\n"],
  ["an overlong file name", EDIT.replaceAll("ok", "o".repeat(70_000))],
  ["a truncated hunk", EDIT.slice(0, -3)],
])("a patch with %s is rejected", (_, patch) => {
  expect(parseGitPatch(Buffer.from(EDIT))).toHaveLength(1);
  expect(() => parseGitPatch(Buffer.from(patch))).toThrow("Malformed patch");
});

test("counts the lines around a very long line", () => {
  const patch = EDIT.replace("-1 +1", "-1 +1,3").replace("+b", `+b\n+${"-".repeat(300_000)}\n+c`);
  expect(parseGitPatch(Buffer.from(patch))[0]!.file).toMatchObject({ additions: 3, deletions: 1 });
});

function createAdditionPatch(files: Files) {
  const { repo } = createProject({});
  writeFiles(repo, files);
  git(repo, "add", "-A");
  return execFileSync("git", ["diff", "--cached", "--binary"], { cwd: repo, maxBuffer: Infinity });
}

test("counts all lines of files larger than a block, and can read a prefix", () => {
  const long = `${"x".repeat(200_000)}\n`;
  const parts = parseGitPatch(
    createAdditionPatch({ binary: Buffer.alloc(9), lines: "a\n\n".repeat(50_000), long: long + long }),
  );
  expect(parts.map(({ file }) => file.additions)).toEqual([null, 100_000, 2]);
  expect(readSectionText(parts[0]!)).toMatch(/\nGIT binary patch\n$/);
  expect(readSectionText(parts[1]!)).toBe(parts[1]!.text);
  expect(readSectionText(parts[2]!, 10)).toBe("diff --git");
});

test("finds a secret at any offset in a large binary file", async () => {
  const secret = "canary-tökén";
  const createRandomBytes = (size: number) => Buffer.concat([Buffer.alloc(1), randomBytes(size - 1)]);
  const offsets = [1, 65_520, 65_530, 65_535, 65_536, 131_070, 300_000];
  const files = offsets.map((offset) => [
    `at-${offset}`,
    Buffer.concat([createRandomBytes(offset), Buffer.from(secret), createRandomBytes(300_001 - offset)]),
  ]);
  const patch = createAdditionPatch({ ...Object.fromEntries(files), clean: createRandomBytes(300_000) });
  const masked = await maskPatch(patch, createSecrets([secret]));
  expect(masked.leaking).toHaveLength(offsets.length);
  expect(parseGitPatch(masked.patch).map(({ file }) => file.path)).toEqual(["clean"]);
});

test("omits a file whose compressed data contains a secret", async () => {
  const compressWithSuffix = (suffix: string) =>
    gzipSync(Buffer.concat([randomBytes(100_000), Buffer.from(suffix.repeat(50))]));
  const patch = createAdditionPatch({
    "clean.gz": compressWithSuffix("other"),
    "leak.gz": compressWithSuffix("canary-4711"),
    "leak.html": `<a href="data:application/gzip;base64,${compressWithSuffix("canary-4711").toString("base64")}">\n`,
  });
  expect(await maskPatch(patch, createSecrets(["canary-4711"]))).toMatchObject({
    leaking: ["leak.gz", "leak.html"],
    parts: [{ file: { path: "clean.gz" } }],
  });
});

test("in a large text file, a secret is masked in every added line and in no other", async () => {
  const secret = "canary-tökén";
  const repeatLine = (line: string) => `${line}\n`.repeat(10_000);
  const createPatch = (added: string) =>
    Buffer.from(
      "diff --git a/big b/big\n--- a/big\n+++ b/big\n@@ -1,20000 +1,40000 @@\n" +
        [`-old ${secret}`, `+${added}`, ` +${secret}`, "+nothing to hide", `+\r+${added}\r`].map(repeatLine).join("") +
        EDIT,
    );
  const masked = await maskPatch(createPatch(secret), createSecrets([secret]));
  expect(masked.leaking).toEqual(["big"]);
  expect(masked.patch.equals(createPatch("***"))).toBe(true);
  expect((await maskPatch(createPatch("other"), createSecrets([secret]))).leaking).toEqual([]);
});
