import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { sanitizeLogText, stripControlCharacters } from "../../src/lib/text.ts";
import { truncateMiddleForDisplay, truncateToFirstLines } from "../../src/lib/truncate.ts";
import { formatDollars, formatDuration, formatTokenCount } from "../../src/report/format.ts";

test.each([
  ["\x1b[31mred\x1b[0m", "red"],
  ["\x1b]0;title\x07text", "text"],
  ["\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"],
  ["\x1b]52;c;never closed\nnext", "52;c;never closed\nnext"],
  ["a\r\nb\rc", "a\nb\nc"],
  ["a\0\b\x7f\x9bb\u202ec", "abc"],
  ["tab\there 日本語 👩‍💻", "tab\there 日本語 👩‍💻"],
])("plainText(%j)", (text, expected) => expect(stripControlCharacters(text)).toBe(expected));

test("logText neutralizes CI workflow commands in any text", async () => {
  const fragments = fc.constantFrom(
    ":",
    "::",
    "#",
    "##",
    "[",
    "vso",
    " ",
    "\t",
    "\n",
    "\r",
    "\x1b[m",
    "\0",
    "\u200b",
    "a",
  );
  await fc.assert(
    fc.property(fc.string({ unit: fragments }), (text) => {
      const logged = sanitizeLogText(text).replaceAll("\u200b", "");
      expect(logged).not.toMatch(/^\s*::|##(vso)?\[|\r/m);
    }),
    { seed: 1, numRuns: 3000 },
  );
});

test("logText preserves ordinary code", () => {
  const code = "#[derive(Debug)]\nstd::fs::read(path)\n## Heading\n: > file";
  expect(sanitizeLogText(code)).toBe(code);
});

test("formats durations, costs and token counts correctly at unit boundaries", () => {
  expect([12, 1500, 9990, 59_700, 3_720_000].map(formatDuration)).toEqual(["12ms", "1.5s", "10s", "1m 0s", "1h 2m"]);
  expect([0, 0.00001, 0.0042, 12.345].map(formatDollars)).toEqual(["$0.00", "<$0.0001", "$0.0042", "$12.35"]);
  expect([999, 1500, 999_990].map(formatTokenCount)).toEqual(["999", "1.5k", "1M"]);
});

test("clip keeps both ends and reports the omitted character count", () => {
  expect(truncateMiddleForDisplay(`ab${"-".repeat(2000)}yz`, 4)).toBe(
    "ab\n[… 2,000 characters left out; transcript.jsonl has them]\nyz",
  );
});

test("clip returns only the omission note when the limit is too small", () => {
  expect(truncateMiddleForDisplay("abc", 1)).toBe("\n[… 3 characters left out; transcript.jsonl has them]\n");
});

test("firstLines truncates only at a line boundary", () => {
  expect(truncateToFirstLines("one\ntwo\nthree", 7)).toBe("one\n");
  expect(truncateToFirstLines("one\ntwo\nthree", 8)).toBe("one\ntwo\n");
  expect(truncateToFirstLines("one\ntwo", 7)).toBe("one\ntwo");
});
