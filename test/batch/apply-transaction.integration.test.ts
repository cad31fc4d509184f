// Injects a fault before each file system write of a transaction, over generated patches.

import fs from "node:fs";
import path from "node:path";
import { afterAll, beforeAll, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { listPatchPaths, openPatchCombiner, readPatchParts } from "../../src/batch/apply/combine-patches.ts";
import { exportCombination } from "../../src/batch/apply/export-files.ts";
import { readCheckoutVersions } from "../../src/batch/apply/file-version.ts";
import type { Candidate } from "../../src/batch/apply/select-patches.ts";
import { recoverTransaction, runTransaction } from "../../src/batch/apply/transaction.ts";
import { commitFiles, git, openProject } from "../support/project.ts";

/** Maps each path to `<kind>:<content>`. */
type Tree = Record<string, string>;

const MODES: Record<string, number> = { file: 0o644, executable: 0o755 };
const IGNORED_FILES: Tree = { "cache.log": "file:ignored\n", "c/cache.log": "file:ignored\n" };
const USER_EDIT = "saved by the user\n";
const WRITE_FUNCTIONS = [
  ...["chmodSync", "copyFileSync", "fsyncSync", "linkSync", "mkdirSync"],
  ...["renameSync", "rmdirSync", "symlinkSync", "unlinkSync", "writeFileSync"],
];

const treeArbitrary = fc
  .dictionary(
    fc.constantFrom("a", "a/x", "a/y/z", "b", "b/x", "c/d", "é e"),
    fc.constantFrom("file:one\n", "file:two\n", "file:\0\x01", "executable:one\n", "symlink:b", "symlink:c"),
    { minKeys: 1, maxKeys: 4 },
  )
  .map((tree): Tree => {
    const hasFileAsParent = (file: string) => Object.keys(tree).some((parent) => file.startsWith(`${parent}/`));
    return Object.fromEntries(Object.entries(tree).filter(([file]) => !hasFileAsParent(file)));
  });

/** A directory becomes a symlink, a file becomes a directory, a rename and a mode change. */
const EXAMPLE: [Tree, Tree] = [
  { "a/x": "file:one\n", "a/y/z": "file:two\n", b: "file:\0\x01", "c/d": "file:three\n" },
  { a: "symlink:b", "b/x": "file:one\n", "c/d": "executable:three\n" },
];

function writeTree(root: string, tree: Tree) {
  for (const [name, entry] of Object.entries(tree)) {
    const [kind = "", content = ""] = entry.split(":");
    const file = path.join(root, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    if (kind === "symlink") fs.symlinkSync(content, file);
    else fs.writeFileSync(file, content, { mode: MODES[kind] });
  }
}

/** An empty directory is listed too, so that a leftover is detected. */
function readTree(root: string, prefix = ""): Tree {
  const tree: Tree = {};
  const names = fs.readdirSync(path.join(root, prefix)).filter((name) => prefix || name !== ".git");
  if (prefix && names.length === 0) tree[prefix] = "directory:";
  for (const name of names.map((child) => path.join(prefix, child))) {
    const file = path.join(root, name);
    const stats = fs.lstatSync(file);
    if (stats.isDirectory()) Object.assign(tree, readTree(root, name));
    else if (stats.isSymbolicLink()) tree[name] = `symlink:${fs.readlinkSync(file)}`;
    else tree[name] = `${stats.mode & 0o100 ? "executable" : "file"}:${fs.readFileSync(file, "latin1")}`;
  }
  return tree;
}

function replaceTree(root: string, tree: Tree) {
  for (const name of fs.readdirSync(root)) if (name !== ".git") fs.rmSync(path.join(root, name), { recursive: true });
  writeTree(root, tree);
}

/** Runs `work`, and calls `beforeWrite` before each write. Returns the number of writes, and whether `work` threw. */
function interceptWrites(work: () => void, beforeWrite: (writeIndex: number) => void = () => {}) {
  const functions = fs as unknown as Record<string, (...args: unknown[]) => unknown>;
  const originals = Object.fromEntries(WRITE_FUNCTIONS.map((name) => [name, functions[name]!]));
  let writeCount = 0;
  let isNested = false;
  for (const name of WRITE_FUNCTIONS) {
    functions[name] = (...args) => {
      // A flush has no effect that a test can observe, and takes most of the time.
      const original = name === "fsyncSync" ? () => {} : originals[name]!;
      if (isNested) return original(...args);
      isNested = true;
      try {
        beforeWrite(writeCount++);
        return original(...args);
      } finally {
        isNested = false;
      }
    };
  }
  try {
    work();
    return { writeCount, hasFailed: false };
  } catch {
    return { writeCount, hasFailed: true };
  } finally {
    Object.assign(functions, originals);
  }
}

/** Fails the writes from `firstIndex` to `lastIndex`. On disk, failing all the remaining ones is the same as SIGKILL. */
const failWrites =
  (firstIndex: number, lastIndex = Infinity) =>
  (writeIndex: number) => {
    if (writeIndex >= firstIndex && writeIndex <= lastIndex) throw Object.assign(new Error("EIO"), { code: "EIO" });
  };

let project: ReturnType<typeof openProject>;
beforeAll(() => {
  project = openProject({});
});
afterAll(() => project.close());

function createPatch(oldTree: Tree, newTree: Tree) {
  for (const tree of [oldTree, newTree]) {
    replaceTree(project.repo, tree);
    commitFiles(project.repo);
  }
  const patchFile = path.join(project.root, "changes.patch");
  git(project.repo, "diff", "--binary", "--find-renames", `--output=${patchFile}`, "HEAD~1", "HEAD");
  return readPatchParts(patchFile);
}

/** Prepares the transaction for the patch from `oldTree` to `newTree`, on a checkout where no file is committed. */
async function openFixture(oldTree: Tree, newTree: Tree, isRepository: boolean) {
  const parts = createPatch(oldTree, newTree);
  const [root = "", directory = ""] = ["checkout-", "task-"].map((name) => fs.mkdtempSync(`${project.root}/${name}`));
  if (isRepository) commitFiles(root);
  const oldFiles = { ...oldTree, ...IGNORED_FILES };
  writeTree(root, oldFiles);

  const resources = new AsyncDisposableStack();
  const versions = readCheckoutVersions(root, listPatchPaths(parts));
  const combiner = resources.use(await openPatchCombiner(root, [parts], { env: project.env }));
  const candidate = { result: { id: "job" }, parts, directory, missingNeeds: [] } as unknown as Candidate;
  const combination = await combiner.combine([candidate]);
  expect([...combination.conflicts.values()]).toEqual([]);
  const { updates } = resources.use(await exportCombination(combination, { root, combiner, applied: [], versions }));

  const journalDirectory = path.join(root, ".git/runner-apply");
  const messages: string[] = [];
  const log = (message: string) => void messages.push(message);
  const apply = () => runTransaction(root, updates, log);
  return Object.assign(resources, {
    root,
    messages,
    apply,
    recover: () => recoverTransaction(root, log),
    writeCount: interceptWrites(apply).writeCount,
    oldState: { files: oldFiles, records: [], hasJournal: false },
    newState: { files: { ...newTree, ...IGNORED_FILES }, records: [".applied"], hasJournal: false },
    readState: () => ({
      files: readTree(root),
      records: fs.readdirSync(directory),
      hasJournal: fs.existsSync(journalDirectory),
    }),
    reset() {
      messages.length = 0;
      fs.rmSync(journalDirectory, { recursive: true, force: true });
      replaceTree(root, oldFiles);
      replaceTree(directory, {});
    },
  });
}

type Fixture = Awaited<ReturnType<typeof openFixture>>;

/** Calls `verify` for each write of each generated transaction, starting from the old state. */
function verifyEveryWrite(numRuns: number, verify: (fixture: Fixture, writeIndex: number) => void) {
  const property = fc.property(treeArbitrary, treeArbitrary, fc.boolean(), async (oldTree, newTree, isRepository) => {
    await using fixture = await openFixture(oldTree, newTree, isRepository);
    expect(fixture.readState()).toEqual(fixture.newState);
    for (let writeIndex = 0; writeIndex < fixture.writeCount; writeIndex++) {
      fixture.reset();
      verify(fixture, writeIndex);
    }
  });
  const examples = [true, false].map((isRepository): [Tree, Tree, boolean] => [...EXAMPLE, isRepository]);
  return fc.assert(property, { seed: 1, numRuns, examples, endOnFailure: true });
}

test("after a kill at any write, recovery leaves the checkout and the record entirely old or entirely new", () =>
  verifyEveryWrite(8, (fixture, writeIndex) => {
    interceptWrites(fixture.apply, failWrites(writeIndex));
    expect(interceptWrites(fixture.recover)).toMatchObject({ hasFailed: false });
    expect([fixture.oldState, fixture.newState]).toContainEqual(fixture.readState());
  }));

test("an error at any write is reported if and only if the checkout is unchanged", () =>
  verifyEveryWrite(6, (fixture, writeIndex) => {
    const { hasFailed } = interceptWrites(fixture.apply, failWrites(writeIndex, writeIndex));
    // After the commit, an error only leaves backups and empty directories for the next run to delete.
    if (!hasFailed) interceptWrites(fixture.recover);
    const { files, records } = hasFailed ? fixture.oldState : fixture.newState;
    const state = fixture.readState();
    expect(state.records).toEqual(records);
    expect(
      Object.entries(state.files)
        .filter(([, entry]) => hasFailed || entry !== "directory:")
        .sort(),
    ).toEqual(Object.entries(files).sort());
  }));

test("a kill at any write of the recovery is recovered too", () =>
  verifyEveryWrite(2, (fixture, writeIndex) => {
    if (writeIndex % 4 !== 0) return;
    interceptWrites(fixture.apply, failWrites(writeIndex));
    const { writeCount } = interceptWrites(fixture.recover);
    const expectedState = fixture.readState();
    for (let recoveryIndex = 0; recoveryIndex < writeCount; recoveryIndex++) {
      fixture.reset();
      interceptWrites(fixture.apply, failWrites(writeIndex));
      interceptWrites(fixture.recover, failWrites(recoveryIndex));
      interceptWrites(fixture.recover);
      expect(fixture.readState()).toEqual(expectedState);
    }
  }));

/** Saves `c/d` in place, or by rename as many editors do. */
function saveFile(root: string, isInPlace: boolean) {
  const file = path.join(root, "c/d");
  fs.writeFileSync(isInPlace ? file : `${file}~`, USER_EDIT);
  if (!isInPlace) fs.renameSync(`${file}~`, file);
}

test("a save during the transaction is never overwritten", () =>
  verifyEveryWrite(2, (fixture, saveIndex) => {
    const { hasFailed } = interceptWrites(fixture.apply, (writeIndex) => {
      if (writeIndex === saveIndex) saveFile(fixture.root, saveIndex % 2 === 0);
    });
    const { files } = hasFailed ? fixture.oldState : fixture.newState;
    expect(fixture.readState().files).toMatchObject({ ...files, "c/d": expect.stringContaining(USER_EDIT) });
  }));

test("a save between a kill and the recovery is never overwritten", () =>
  verifyEveryWrite(2, (fixture, writeIndex) => {
    interceptWrites(fixture.apply, failWrites(writeIndex));
    saveFile(fixture.root, writeIndex % 2 === 0);
    interceptWrites(fixture.recover);
    const { files, records } = fixture.readState();
    const expected = records.length > 0 ? fixture.newState : fixture.oldState;
    expect(files).toMatchObject({ ...expected.files, "c/d": expect.stringContaining(USER_EDIT) });
    for (const [, backup = ""] of fixture.messages.join("\n").matchAll(/earlier version is (.*)\./g))
      expect(fs.readFileSync(backup, "utf8")).toBe("three\n");
  }));

test("git lists no staged file or journal after a kill at any write", async () => {
  await using fixture = await openFixture(...EXAMPLE, false);
  const gitFlags = ["--git-dir", `${project.repo}/.git`, "--work-tree", "."];
  for (let writeIndex = 0; writeIndex < fixture.writeCount; writeIndex += 5) {
    fixture.reset();
    interceptWrites(fixture.apply, failWrites(writeIndex));
    expect(git(fixture.root, ...gitFlags, "status", "--porcelain", "--ignored", "-uall")).not.toContain("runner-apply");
  }
});
