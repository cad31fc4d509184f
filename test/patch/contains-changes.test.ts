import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { containsChanges } from "../../src/patch/contains-changes.ts";

const createPatch = (lines: string[], start = 1, file = "a") =>
  Buffer.from(
    `diff --git a/${file} b/${file}\nindex ${start}..2\n--- a/${file}\n+++ b/${file}\n@@ -${start} +${start} @@\n${lines.join("\n")}\n`,
  );

test("finds a change at any line number only if every edit is present", async () => {
  const text = fc.stringMatching(/^[-+ a-c]{0,4}$/);
  const edits = fc.array(
    text.map((line) => `+${line}`),
    { minLength: 1 },
  );
  await fc.assert(
    fc.property(edits, text, fc.nat(), (added, other, start) => {
      const change = createPatch(added);
      expect(containsChanges(createPatch([` ${other}`, ...added, "+more"], start), change)).toBe(true);
      expect(containsChanges(change, createPatch([...added, `-${other}`, `+${other}`]))).toBe(true);
      expect(containsChanges(change, createPatch([...added, `+${other}`]))).toBe(false);
      expect(containsChanges(change, createPatch(added, 1, "b"))).toBe(false);
    }),
    { seed: 17 },
  );
});

test("distinguishes moves of different lines", () => {
  expect(containsChanges(createPatch(["-x", " y", "+x"]), createPatch(["-z", " y", "+z"]))).toBe(false);
});
