import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { afterAll, expect, test } from "@jest/globals";
import { MergeConflict, mergePatch } from "../../src/git/merge-patch.ts";
import { listTree, readBlobs } from "../../src/git/trees.ts";
import { toHostPath } from "../../src/lib/git-paths.ts";
import { parseGitPatch } from "../../src/patch/parse.ts";
import { openMergeStore } from "../../src/workspace/merge-store.ts";

/** File contents by path, one character a byte. The prefixes `link:` and `exec:` give the mode. */
type Files = Record<string, string>;

const MODE_PREFIXES: Record<string, string> = { "120000": "link:", "100755": "exec:", "100644": "" };
const sandbox = fs.mkdtempSync(path.join(os.tmpdir(), "merge-patch-"));
const env = { PATH: process.env.PATH, HOME: sandbox };
afterAll(() => fs.rmSync(sandbox, { recursive: true, force: true }));

const runGit = (cwd: string, ...args: string[]) => execFileSync("git", args, { cwd, env, stdio: "pipe" });

function replaceFiles(root: string, files: Files): void {
  for (const name of fs.readdirSync(root, "latin1"))
    if (name !== ".git") fs.rmSync(toHostPath(root, name), { recursive: true });
  for (const [name, content] of Object.entries(files)) {
    const file = toHostPath(root, name);
    fs.mkdirSync(toHostPath(root, path.dirname(name)), { recursive: true });
    const mode = content.startsWith("exec:") ? 0o755 : 0o644;
    if (content.startsWith("link:")) fs.symlinkSync(content.slice(5), file);
    else fs.writeFileSync(file, content.replace(/^exec:/, ""), { encoding: "latin1", mode });
  }
}

/** Creates a repository that has the blobs of `base`, and the patch from there to `theirs`, with abbreviated ids. */
function createPatch(base: Files, theirs: Files) {
  const root = fs.mkdtempSync(path.join(sandbox, "repository-"));
  runGit(root, "init");
  replaceFiles(root, base);
  runGit(root, "add", "-A");
  const tree = `${runGit(root, "write-tree")}`.trim();
  replaceFiles(root, theirs);
  runGit(root, "add", "-A");
  return { root, patch: runGit(root, "diff-index", "--cached", "-p", "--binary", "--find-renames", tree) };
}

async function mergeIntoDirectory(root: string, patch: Buffer) {
  const parts = parseGitPatch(patch);
  await using store = await openMergeStore(root, [parts], { env });
  const merged = await mergePatch(store.git, store.tree, parts);
  if (merged instanceof MergeConflict) return { conflicts: merged.conflicts };
  const entries = await listTree(store.git, merged.tree);
  const blobs = await readBlobs(
    store.git,
    [...entries.values()].map(({ objectId }) => objectId),
  );
  const describeEntry = (entry: string) =>
    `${MODE_PREFIXES[entry.mode]}${blobs.get(entry.objectId)?.toString("latin1")}`;
  const files = Object.fromEntries([...entries].map(([file, entry]) => [file, describeEntry(entry)]));
  return { files, isContained: merged.tree === store.tree };
}

function mergeFiles({ base, ours, theirs }: Record<"base" | "ours" | "theirs", Files>) {
  const { root, patch } = createPatch(base, theirs);
  replaceFiles(root, ours);
  return mergeIntoDirectory(root, patch);
}

const TEXT = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
const FIRST = TEXT.replace("1", "first");
const LAST = TEXT.replace("9", "last");
const BOTH = FIRST.replace("9", "last");
const formatService = (name: string, port: number) => `${name}:\n a\n b\n c\n port: ${port}\n d\n e\n f\n`;
const formatServices = (admin: number, web: number) =>
  `${formatService("admin", admin)}${formatService("web", web)}end\n`;
const HEADER = "# comment\n".repeat(8);

test.each<{ title: string } & Record<"base" | "ours" | "theirs" | "expected", Files>>([
  {
    title: "a deletion of a file whose mode alone has changed",
    base: { "run.sh": "ls\n" },
    ours: { "run.sh": "exec:ls\n" },
    theirs: {},
    expected: {},
  },
  {
    title: "keeps a hunk in its block when an identical block has moved to its line numbers",
    base: { a: formatServices(80, 80) },
    ours: { a: HEADER + formatServices(80, 80) },
    theirs: { a: formatServices(80, 90) },
    expected: { a: HEADER + formatServices(80, 90) },
  },
  {
    title: "moves the target's edit with a pure rename",
    base: { a: TEXT },
    ours: { a: FIRST },
    theirs: { b: TEXT },
    expected: { b: FIRST },
  },
  {
    title: "merges edits when both sides have the same rename",
    base: { a: TEXT },
    ours: { b: FIRST },
    theirs: { b: LAST },
    expected: { b: BOTH },
  },
  {
    title: "merges the target's mode change with an edit",
    base: { a: TEXT },
    ours: { a: `exec:${TEXT}` },
    theirs: { a: LAST },
    expected: { a: `exec:${LAST}` },
  },
  {
    title: "merges the patch's mode change with an edit",
    base: { a: TEXT },
    ours: { a: FIRST },
    theirs: { a: `exec:${TEXT}` },
    expected: { a: `exec:${FIRST}` },
  },
  {
    title: "changes types between file, symlink and directory",
    base: { a: "a\n", b: "link:x", "c/d": "d\n", e: "e\n" },
    ours: { a: "a\n", b: "link:x", "c/d": "d\n", e: "e\n" },
    theirs: { a: "link:y", "b/f": "f\n", c: "c\n", "e/g": "" },
    expected: { a: "link:y", "b/f": "f\n", c: "c\n", "e/g": "" },
  },
  {
    title: "replaces a binary file",
    base: { a: "\0a" },
    ours: { a: "\0a" },
    theirs: { a: "\0b" },
    expected: { a: "\0b" },
  },
  {
    title: "merges a file whose name and content are not UTF-8",
    base: { "caf\xe9\n": `\xff${TEXT}` },
    ours: { "caf\xe9\n": `\xff${FIRST}` },
    theirs: { "caf\xe9\n": `\xff${LAST}` },
    expected: { "caf\xe9\n": `\xff${BOTH}` },
  },
])("$title", async ({ expected, ...sides }) => {
  expect(await mergeFiles(sides)).toEqual({ files: expected, isContained: false });
});

test.each<{ title: string; reason: string; path?: string } & Record<"base" | "ours" | "theirs", Files>>([
  {
    title: "an edit whose result matches a similar block",
    base: { a: formatServices(90, 80) },
    ours: { a: formatServices(90, 70) },
    theirs: { a: formatServices(90, 90) },
    reason: "content",
  },
  { title: "an edit of a deleted file", base: { a: TEXT }, ours: {}, theirs: { a: LAST }, reason: "deleted" },
  { title: "a deletion of an edited file", base: { a: TEXT }, ours: { a: FIRST }, theirs: {}, reason: "content" },
  { title: "two different additions", base: {}, ours: { a: FIRST }, theirs: { a: LAST }, reason: "exists" },
  {
    title: "a rename onto a file",
    base: { b: TEXT },
    ours: { a: "a", b: TEXT },
    theirs: { a: TEXT },
    reason: "exists",
  },
  {
    title: "a file in place of a directory",
    base: {},
    ours: { "a/b/c": "" },
    theirs: { a: "" },
    reason: "file_directory",
  },
  {
    title: "a file below a symlink",
    base: {},
    ours: { a: "link:." },
    theirs: { "a/b": "" },
    reason: "file_directory",
    path: "a/b",
  },
  {
    title: "two symlink targets",
    base: { a: "link:x" },
    ours: { a: "link:y" },
    theirs: { a: "link:z" },
    reason: "content",
  },
  {
    title: "two edits of a binary file",
    base: { a: `\0${TEXT}` },
    ours: { a: `\0${FIRST}` },
    theirs: { a: `\0${LAST}` },
    reason: "content",
  },
])("reports a conflict for $title", async ({ reason, path = "a", ...sides }) => {
  expect(await mergeFiles(sides)).toEqual({ conflicts: [{ path, reason }] });
});

test("returns the same tree if it contains the patch and further edits", async () => {
  const base = { a: TEXT, deleted: "x\n", old: "moved\n" };
  const theirs = { a: LAST, added: "y\n", new: "moved\n" };
  expect(await mergeFiles({ base, ours: { ...theirs, a: BOTH }, theirs })).toMatchObject({ isContained: true });
});

test("keeps CRLF in a file that is committed with CRLF under core.autocrlf", async () => {
  const toCrlf = (text: string) => ({ a: text.replaceAll("\n", "\r\n") });
  const { root, patch } = createPatch(toCrlf(TEXT), toCrlf(LAST));
  runGit(root, "config", "core.autocrlf", "true");
  replaceFiles(root, toCrlf(FIRST));
  expect(await mergeIntoDirectory(root, patch)).toMatchObject({ files: toCrlf(BOTH) });
});

test("merges the output of the clean filter", async () => {
  const { root, patch } = createPatch({ a: TEXT }, { a: LAST });
  runGit(root, "config", "filter.upper.clean", "tr A-Z a-z");
  replaceFiles(root, { a: FIRST.toUpperCase(), ".gitattributes": "a filter=upper\n" });
  expect(await mergeIntoDirectory(root, patch)).toMatchObject({ files: { a: BOTH } });
});

test("finds a preimage in a nested repository", async () => {
  const { root: nested, patch } = createPatch({ "sub/a": TEXT }, { "sub/a": LAST });
  const { root } = createPatch({}, {});
  replaceFiles(nested, { a: FIRST });
  fs.renameSync(nested, path.join(root, "sub"));
  expect(await mergeIntoDirectory(root, patch)).toMatchObject({ files: { "sub/a": BOTH } });
});

test.each([
  { title: "applies to the preimage", content: TEXT, expected: { files: { a: LAST }, isContained: false } },
  { title: "is contained in the postimage", content: LAST, expected: { files: { a: LAST }, isContained: true } },
  {
    title: "conflicts with any other content",
    content: FIRST,
    expected: { conflicts: [{ path: "a", reason: "missing_preimage" }] },
  },
])("outside a repository, with no saved preimage, a patch $title", async ({ content, expected }) => {
  const { root, patch } = createPatch({ a: TEXT }, { a: LAST });
  fs.rmSync(path.join(root, ".git"), { recursive: true });
  replaceFiles(root, { a: content });
  expect(await mergeIntoDirectory(root, patch)).toEqual(expected);
});
