import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { editFile } from "../../../src/tools/apply-patch/edit.ts";
import { parsePatch } from "../../../src/tools/apply-patch/parse.ts";
import { formatPatch } from "../../support/model-steps.ts";

/** `before` and the result are latin1 strings: one character per byte. */
function applyEdit(before: string, body: string): string {
  const [operation] = parsePatch(formatPatch("*** Update File: f", body)) as any;
  return editFile("f", Buffer.from(before, "latin1"), operation.chunks).toString("latin1");
}
const toUtf8Bytes = (text: string) => Buffer.from(text).toString("latin1");

test.each([
  ["the first of two matches", "a\na\n", "-a\n+b", "b\na\n"],
  ["a search starts after the previous chunk", "a\nx\na\n", "-x\n+y\n@@\n-a\n+b", "a\ny\nb\n"],
  ["an anchor", "a\nx\na\n", "@@ x\n-a\n+b", "a\nx\nb\n"],
  ["the start of one line as the anchor", "fn ab(\nx\n  fn a(\nx\n", "@@ fn a\n-x\n+y", "fn ab(\nx\n  fn a(\ny\n"],
  ["nested anchors", "f\na\nB\n  g\n  a\n  f\n  a\n", "@@ B\n@@ f\n-  a\n+  b", "f\na\nB\n  g\n  a\n  f\n  b\n"],
  ["an insertion follows its anchor", "a\nb\n", "@@ a\n+x", "a\nx\nb\n"],
  ["an insertion with no anchor appends", "a\nb\n", "+x\n@@\n-a\n+A", "A\nb\nx\n"],
  ["the end of the file", "a\nb\na\n", "-a\n+x\n*** End of File\n", "a\nb\nx\n"],
  ["an exact match is preferred to an earlier loose one", " a\na \na\n", "-a\n+x", " a\na \nx\n"],
  ["a trailing-space difference is preferred to an indentation difference", " a\na \n", "-a\n+x", " a\nx\n"],
  ["context keeps its own bytes", "\ta \nb\n", " a\n-b\n+  c", "\ta \n  c\n"],
  ["typographic marks", toUtf8Bytes("“a”\u00a0–\u00a0‘b’\n"), "-\"a\" - 'b'\n+é", toUtf8Bytes("é\n")],
  ["an empty line is context", "a\n\nb\n", " a\n\n-b\n+c", "a\n\nc\n"],
  ["an empty last line that the file lacks", "a\nb\n", "-a\n+c\n", "c\nb\n"],
  ["an empty last line on both sides", "a\n", "-a\n-\n+c\n+", "c\n"],
  ["an empty file", "", "+a", "a\n"],
  ["every line removed", "a", "-a", ""],
  ["no final newline", "a\nb", "-b\n+c\n+d", "a\nc\nd"],
  ["appending where there is no final newline", "a\r\nb", "+c", "a\r\nb\r\nc"],
  ["CR endings", "a\rb\r", " a\n+x", "a\rx\rb\r"],
  ["mixed endings", "a\r\nb\nc\rd\n", " b\n+x\n c", "a\r\nb\nx\r\nc\rd\n"],
  ["a BOM", "\xef\xbb\xbfa\n", "+x\n a", "\xef\xbb\xbfx\na\n"],
  ["a BOM that the model copied", "\xef\xbb\xbfa\n", "-\ufeffa\n+\ufeffb", "\xef\xbb\xbfb\n"],
  ["Latin-1, as the model read it", "caf\xe9\nb\n", " caf\ufffd\n-b\n+c", "caf\xe9\nc\n"],
  ["context that looks like a header", "*** Delete File: a\nb\n", " *** Delete File: a\n-b", "*** Delete File: a\n"],
])("%s", (_, before, body, after) => {
  expect(applyEdit(before, body)).toBe(after);
});

const numbered = Array.from({ length: 100 }, (_, n) => `const value${n + 1} = ${n + 1};\n`).join("");

test.each([
  [
    "a changed line",
    " const value50 = 50;\n-const value51 = 0;",
    /line:\nconst value51 = 0;\n.*\n51: const value51 = 51;/s,
  ],
  ["no line in common", "-let value77 = 77", /\n77: const value77 = 77;/],
  ["the start of several lines as the anchor", "@@ const\n+x", /"@@" line of chunk 1/],
  ["part of a line as the anchor", "@@ value90\n+x", /"@@" line of chunk 1.*\n90: const/s],
  ["chunks out of order", "-const value9 = 9;\n@@\n-const value2 = 2;", /Chunk 2.*fits at line 2.*file order/],
  ["a false end of file", "-const value9 = 9;\n*** End of File", /fits at line 9.*only at the end/],
  ["lines past the end", " const value100 = 100;\n-more", /line:\nmore\n.*\n100: const/s],
])("explains a mismatch: %s", (_, body, message) => {
  expect(() => applyEdit(numbered, body)).toThrow(message);
});

test("truncates a long excerpt line at a word boundary", () => {
  expect(() => applyEdit(`${"word ".repeat(38)}key-${"0".repeat(30)}\n`, "-word")).toThrow(/word …$/);
});

test("rejects a UTF-16 file", () => {
  expect(() => applyEdit("\xff\xfea\0\n\0", "+b")).toThrow(/UTF-16/);
});

test("applies thousands of loosely matching chunks to a file of repeated lines", () => {
  const blocks = Array.from({ length: 5000 }, (_, n) => n);
  const createFile = (word: string) => blocks.map((n) => `${"  }\n".repeat(40)}${word}${n}\n`).join("");
  const body = blocks.map((n) => `@@\n }\n }\n-old${n}\n+new${n}`).join("\n");
  expect(applyEdit(createFile("old"), body) === createFile("new")).toBe(true);
});

test("any edit changes its own lines and no other byte", async () => {
  const line = fc.record({
    bytes: fc.string({ unit: fc.constantFrom("a", " ", "\t", "\0", "\xe9", "\xc3", "\xa9", "@", "*") }),
    lineEnding: fc.constantFrom("\n", "\r\n"),
    action: fc.constantFrom("skip", "keep", "remove", "follow"),
  });
  await fc.assert(
    fc.property(fc.array(line, { minLength: 1 }), (lines) => {
      let [before, after, body] = ["", "", "@@"];
      for (const [n, { bytes, lineEnding, action }] of lines.entries()) {
        const content = `${n}:${bytes}`;
        before += content + lineEnding;
        if (action !== "remove") after += content + lineEnding;
        if (action === "follow") after += `new${lines[0]!.lineEnding}`;
        if (action === "skip") body += body.endsWith("\n@@") || body === "@@" ? "" : "\n@@";
        else
          body += `\n${action === "remove" ? "-" : " "}${Buffer.from(content, "latin1")}${action === "follow" ? "\n+new" : ""}`;
      }
      fc.pre(body !== "@@");
      expect(applyEdit(before, body.replace(/\n@@$/, ""))).toBe(after);
    }),
    { seed: 1, numRuns: 300 },
  );
});
