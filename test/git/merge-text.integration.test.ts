import os from "node:os";
import { expect, test } from "@jest/globals";
import { Git } from "../../src/git/client.ts";
import { mergeText } from "../../src/git/merge-text.ts";

const git = new Git(os.tmpdir(), { env: { PATH: process.env.PATH } });

async function mergeStrings(ours: string, theirs: string, allowAdjacentEdits: boolean) {
  const versions = { base: Buffer.from("a\nb\nc\n"), ours: Buffer.from(ours), theirs: Buffer.from(theirs) };
  return (await mergeText(git, versions, { allowAdjacentEdits }))?.toString();
}

test("edits of adjacent lines conflict by default", async () => {
  expect(await mergeStrings("A\nb\nc\n", "a\nB\nc\n", false)).toBeUndefined();
});

test.each([
  { title: "merges two replacements", ours: "A\nb\nc\n", theirs: "a\nB\nc\n", expected: "A\nB\nc\n" },
  { title: "merges an insertion and a deletion", ours: "a\nb\nx\nc\n", theirs: "a\nc\n", expected: "a\nx\nc\n" },
  { title: "rejects two edits of one line", ours: "a\nx\nc\n", theirs: "a\ny\nc\n", expected: undefined },
  { title: "rejects two insertions at one index", ours: "x\na\nb\nc\n", theirs: "y\na\nb\nc\n", expected: undefined },
  { title: "rejects joining two lines", ours: "a\nb\nc", theirs: "a\nb\nc\nd\n", expected: undefined },
])("allowAdjacentEdits $title", async ({ ours, theirs, expected }) => {
  expect(await mergeStrings(ours, theirs, true)).toBe(expected);
});

test("a failure of git is an error and not a conflict", async () => {
  const versions = { base: Buffer.from("a\n"), ours: Buffer.from("b\n"), theirs: Buffer.from("c\n") };
  await expect(mergeText(git.with({ settings: ["=invalid"] }), versions, {})).rejects.toThrow(/config/);
});
