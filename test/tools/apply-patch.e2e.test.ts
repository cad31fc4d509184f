import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { afterEach, beforeEach, describe, expect, test } from "@jest/globals";
import { MAX_FILE_BYTES } from "../../src/tools/apply-patch/apply.ts";
import { createApplyPatchTool } from "../../src/tools/apply-patch/tool.ts";
import { formatPatch } from "../support/model-steps.ts";
import { CLI, writeFiles } from "../support/project.ts";
import { createToolContext } from "../support/tool-context.ts";

let root: string;
beforeEach(() => {
  root = fs.mkdtempSync("/var/tmp/runner-test-");
});
afterEach(() => fs.rmSync(root, { recursive: true }));

const resolvePath = (name: string) => path.join(root, name);
const runShell = (script: string) => execFileSync("sh", ["-ec", script], { cwd: root });
const readText = (name: string) => fs.readFileSync(resolvePath(name), "latin1");
const createUpdate = (name: string, from = "a", to = "A") => [`*** Update File: ${name}`, `-${from}`, `+${to}`];
const createMove = (name: string, to: string) => [`*** Update File: ${name}`, `*** Move to: ${to}`, "-a", "+A"];

/** Lists every path with its mode and content. */
const takeSnapshot = () =>
  (fs.readdirSync(root, { recursive: true }) as string[]).sort().map((name) => {
    const stat = fs.lstatSync(resolvePath(name));
    return [
      name,
      stat.mode,
      stat.isFile() ? readText(name) : stat.isSymbolicLink() && fs.readlinkSync(resolvePath(name)),
    ];
  });

async function applyPatch(lines: string[]) {
  const { context, items } = createToolContext(root);
  const output = await createApplyPatchTool().call({ input: formatPatch(lines.join("\n")) }, context);
  expect(items).toHaveLength(1);
  return { output, item: items[0] };
}

test("the description and the grammar stay small", () => {
  const { description, grammar } = createApplyPatchTool().spec;
  expect(Buffer.byteLength(description + grammar)).toBeLessThan(1300);
});

test("the description's own example applies", async () => {
  writeFiles(root, { "old.py": "", "app.py": "def greet():\ncontext line\nremoved line\n" });
  const example = /Begin Patch\n(.*)\n\*\*\* End Patch/s.exec(createApplyPatchTool().spec.description)![1]!;

  const { output, item } = await applyPatch([example]);

  expect(output).toBe("Success. Updated the following files:\nA new.py\nD old.py\nM app.py -> main.py");
  expect(fs.readdirSync(root)).toEqual(["main.py", "new.py"]);
  expect(readText("main.py")).toBe("def greet():\ncontext line\nadded line\n");
  expect(item).toEqual({
    type: "file_change",
    status: "completed",
    patch: formatPatch(example),
    changes: [
      { path: resolvePath("new.py"), kind: "add" },
      { path: resolvePath("old.py"), kind: "delete" },
      { path: resolvePath("app.py"), kind: "delete" },
      { path: resolvePath("main.py"), kind: "add" },
    ],
  });
});

test("a move needs no chunk, and preserves the file's bytes and mode", async () => {
  runShell("printf '\\377\\376a' > old; chmod 750 old");
  const { output } = await applyPatch(["*** Update File: old", "*** Move to: sub/new"]);
  expect(output).toContain("M old -> sub/new");
  expect(takeSnapshot().at(-1)).toEqual(["sub/new", 0o100750, "\xff\xfea"]);
  expect(fs.existsSync(resolvePath("old"))).toBe(false);
});

test.each([
  ["static int parse(", "y\nstatic int parse(char *s)\nX\n"],
  ["static int pars", "y\nstatic int parse(char *s)\nx\n"],
])("the anchor %j matches as a prefix only at a word boundary", async (anchor, after) => {
  writeFiles(root, { file: "y\nstatic int parse(char *s)\nx\n" });
  await applyPatch(["*** Update File: file", `@@ ${anchor}`, "-x", "+X"]);
  expect(readText("file")).toBe(after);
});

test("shell metacharacters in names and contents are not interpreted", async () => {
  const name = "-n $(touch ran) 'é'\\ *";
  const line = "%s \\n `touch ran` '\"\x01\x7f";
  await applyPatch([`*** Add File: ${name}/${name}`, `+${line}`, `*** Add File: ${resolvePath("empty")}`]);
  await applyPatch([`*** Update File: ${name}/${name}`, `*** Move to: ${name}/b`, ` ${line}`, "+\0"]);
  expect(fs.readdirSync(root).sort()).toEqual([name, "empty"]);
  expect([readText(`${name}/b`), readText("empty")]).toEqual([`${line}\n\0\n`, ""]);
});

test("preserves modes, symlinks and hard links", async () => {
  runShell("for f in moved replaced real over kept; do echo a > $f; done; chmod 750 moved over; ln -s real link");
  runShell("ln -s kept doomed; ln -s nowhere dangling; ln real hard");
  const deletions = ["*** Delete File: doomed", "*** Delete File: dangling"];

  await applyPatch([
    ...createMove("moved", "replaced"),
    ...createUpdate("link"),
    "*** Add File: over",
    ...deletions,
    ...createUpdate("kept"),
  ]);

  expect(fs.readdirSync(root)).toEqual(["hard", "kept", "link", "over", "real", "replaced"]);
  expect(["replaced", "over"].map((name) => fs.statSync(resolvePath(name)).mode & 0o777)).toEqual([0o750, 0o750]);
  expect(fs.readlinkSync(resolvePath("link"))).toBe("real");
  expect(["replaced", "real", "hard", "kept", "over"].map(readText)).toEqual(["A\n", "A\n", "A\n", "A\n", ""]);
});

test("a file can move onto itself, or be replaced by a directory", async () => {
  writeFiles(root, { same: "a\n", module: "a\n" });
  await applyPatch([...createMove("same", "./same"), "*** Add File: module/index", "+x", "*** Delete File: module"]);
  expect([readText("same"), readText("module/index")]).toEqual(["A\n", "x\n"]);
});

describe("a patch that fails changes nothing", () => {
  const precedingOperations = [
    ...createUpdate("first"),
    ...createUpdate("binary"),
    ...createMove("mover", "new/deep/mover"),
    ...createMove("other", "victim"),
    ...["*** Delete File: gone", "*** Delete File: dead-link", "*** Add File: new/file", "+x"],
  ];

  test.each<[string, string[], RegExp]>([
    ["a mismatch", createUpdate("f", "z"), /Chunk 1 does not match f/],
    ["a missing file", createUpdate("none"), /no file at \/.*none/],
    ["a directory", ["*** Delete File: dir"], /is a directory/],
    ["a move onto a directory", createMove("f", "dir"), /exists and is not a file/],
    ["a pipe", createUpdate("pipe"), /pipe, socket or device/],
    ["a symlink to a device", ["*** Add File: device", "+x"], /pipe, socket or device/],
    ["a dangling symlink", ["*** Add File: dangling", "+x"], /dangling symlink/],
    ["moving a symlink", createMove("link", "b"), /it is a symlink/],
    ["one path twice", [...createUpdate("f"), ...createUpdate("./f")], /same file/],
    ["a file and its link", [...createUpdate("f"), ...createUpdate("link")], /same file/],
    ["two hard links", [...createUpdate("f"), ...createUpdate("hard")], /same file/],
    ["deleting what is updated", [...createUpdate("link"), "*** Delete File: f"], /same file/],
    ["a move onto an alias", createMove("dir/g", "alias/g"), /same file/],
    [
      "one new file by two paths",
      ["*** Add File: dir/n", "+1", "*** Add File: alias/n", "+2"],
      /Cannot write.*alias\/n/,
    ],
    [
      "two moves to one destination",
      [...createMove("f", "dir/n"), ...createMove("dir/g", "alias/n")],
      /Cannot write.*File exists/,
    ],
    ["deleting a symlinked parent", ["*** Delete File: alias/g", "*** Delete File: alias"], /go through the link/],
    ["one deletion by two paths", ["*** Delete File: alias/g", "*** Delete File: dir/g"], /Cannot write.*File exists/],
    ["a file under a file", ["*** Add File: f/under", "+x"], /Cannot write.*\/f.*File exists/],
    ["a name that is too long", [`*** Add File: ${"n".repeat(300)}`], /Cannot write.*too long/],
    ["bad syntax", ["*** Rename File: f"], /Line \d+ of the patch/],
  ])("%s", async (_, lines, message) => {
    runShell("mkdir dir; for f in f first mover other victim gone dir/g; do echo a > $f; done; chmod 700 gone victim");
    runShell("printf 'a\\n\\0\\377' > binary; mkfifo pipe; ln -s nowhere dead-link; ln f hard");
    runShell("ln -s f link; ln -s dir alias; ln -s /dev/null device; ln -s nowhere dangling");
    const before = takeSnapshot();

    const { output, item } = await applyPatch([...precedingOperations, ...lines]);

    expect(output).toMatch(/^The patch was not applied/);
    expect(output).toMatch(message);
    expect(item).toMatchObject({ status: "failed", error: output });
    expect(takeSnapshot()).toEqual(before);
  });
});

test("a file over MAX_FILE_BYTES can be deleted, but not updated", async () => {
  writeFiles(root, { huge: "" });
  fs.truncateSync(resolvePath("huge"), MAX_FILE_BYTES + 1);
  expect((await applyPatch(createUpdate("huge"))).output).toMatch(/larger than 64 MiB/);
  await applyPatch(["*** Delete File: huge"]);
  expect(fs.readdirSync(root)).toEqual([]);
});

test("patches a large file and thousands of small ones", async () => {
  const names = Array.from({ length: 2000 }, (_, n) => `directory-${n % 50}/${"long-name-".repeat(5)}${n}`);
  const filler = "some line of text\n".repeat(200_000);
  writeFiles(root, { large: `${filler}a\n${filler}` });
  await applyPatch(names.flatMap((name) => [`*** Add File: ${name}`, `+${name}`]));
  await applyPatch([...names.flatMap((name) => createUpdate(name, name, `${name}!`)), ...createUpdate("large")]);
  expect(names.filter((name) => readText(name) !== `${name}!\n`)).toEqual([]);
  expect(readText("large") === `${filler}A\n${filler}`).toBe(true);
  const { output } = await applyPatch(names.map((name) => `*** Delete File: ${name}`));
  expect(output).toMatch(/^Success.{3000,5000}$/s);
  expect(takeSnapshot()).toHaveLength(51);
});

test("the apply_patch command takes stdin or an argument, and reports failure in its exit code", () => {
  const runCommand = (args: string[], input = "") =>
    spawnSync(process.execPath, [path.join(CLI, "../apply-patch.js"), ...args], { cwd: root, input, encoding: "utf8" });

  expect(runCommand([], formatPatch("*** Add File: f", "+a"))).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/A f/),
  });
  expect(runCommand([formatPatch(...createUpdate("f"))]).status).toBe(0);
  expect(runCommand([formatPatch(...createUpdate("f"))])).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/1: A/),
  });
  expect(runCommand([])).toMatchObject({ status: 2, stderr: expect.stringMatching(/Usage/) });
  expect(readText("f")).toBe("A\n");
});
