import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { micromark } from "micromark";
import { gfm, gfmHtml } from "micromark-extension-gfm";
import { isMergeRequested, parseRequest } from "../../src/action/command.ts";
import { extractVisibleText, wrapUntrustedMarkdown } from "../../src/github/visible-text.ts";

// jsdom requires an ES module that micromark imports, which jest reports as a cycle if both are static imports.
const { JSDOM } = await import("jsdom");

test.each([
  "a\n<!-- HIDDEN\n\nHIDDEN --> b",
  "a <!-- HIDDEN\nHIDDEN --> b",
  "\ufeff`\u200b` <!-- HIDDEN --> ``",
  "http://example.com/` <!-- HIDDEN --> `",
  "a\n\n<!-- HIDDEN",
  "<div>\n<!-- a\n\nHIDDEN",
  '<div title="a\n\nHIDDEN',
  "> <div\n> HIDDEN>",
  "<a HIDDEN>a</a> <HIDDEN>",
  "<div></ HIDDEN>",
  "[a][b]\n\n[b]: https://example.com 'HIDDEN'\n[b]: https://example.com/HIDDEN",
  "[^HIDDEN]: HIDDEN",
  "|a|\n|-|\n|b|HIDDEN|",
  "```HIDDEN.HIDDEN\nx\n```",
  '<img alt="x > HIDDEN" src="y">',
  "![HIDDEN](https://example.com/a.png)",
  '[a](https://example.com "HIDDEN")',
  "[//]: # (HIDDEN)",
  "<?HIDDEN ?>",
  "```js HIDDEN\nx\n```",
  `a${String.fromCodePoint(...[..."HIDDEN"].map((letter) => 0xe0000 + letter.charCodeAt(0)))}`,
])("removes hidden text from %j", (text) => {
  expect(extractVisibleText(text)).not.toMatch(/HIDDEN|[^\n -~]/);
});

test("preserves prose and code", () => {
  const text =
    'It fails if a < b and c > d: see [this](https://example.com).\n\n```tsx\n<A b="c" />\n```\n\n```x``` too';
  expect(extractVisibleText(text.replaceAll("\n", "\r\n"))).toBe(text);
});

test.each([
  '`<a href="/docs">` and Box<T = string>',
  "A bare `<!--` breaks it.\n\nSo does <!-- this.\n\nThe end --> is here.",
  "- a list\n\n  ~~~html\n  <!-- a comment -->\n  <img alt=x>\n  ~~~",
  "An example:\n\n    <b>indented</b>",
  "[a][b] <https://example.com> &lt;[^1]\n\n[b]: https://example.com\n[^1]: A note.\n\n|a|b|\n|-|-|\n|`<c>`|d|",
])("preserves all of %j", (text) => {
  expect(extractVisibleText(text)).toBe(text);
});

test("preserves a word if and only if the rendered page contains it", async () => {
  const delimiters = [
    "`",
    "```\n",
    "\n",
    "\n\n",
    "<!-- ",
    " -->",
    "<b ",
    ">",
    "> ",
    "- ",
    "    ",
    "![",
    "[",
    "](u)",
    "\\",
  ];
  const fragmentsArbitrary = fc.array(fc.constantFrom(...delimiters, null, null, null), { maxLength: 14, size: "max" });
  const page = new JSDOM().window.document.body;
  const extractWords = (text: string): string[] => text.match(/w\d+w/g) ?? [];
  await fc.assert(
    fc.property(fragmentsArbitrary, (fragments) => {
      const markdown = fragments.map((fragment, index) => fragment ?? ` w${index}w `).join("");
      page.innerHTML = micromark(markdown, {
        allowDangerousHtml: true,
        extensions: [gfm()],
        htmlExtensions: [gfmHtml()],
      });
      const [preservedWords, renderedWords] = [
        extractWords(extractVisibleText(markdown)),
        extractWords(page.textContent ?? ""),
      ];
      expect(renderedWords).toEqual(expect.arrayContaining(preservedWords));
      // An unclosed HTML block may hide less text than is removed.
      if (!/^[ >-]*</m.test(markdown)) expect(preservedWords).toEqual(renderedWords);
    }),
    { seed: 16, numRuns: 300 },
  );
});

test("wraps a command's block quotes in untrusted tags", async () => {
  expect(await parseRequest("> Do THIS\n> > and THAT\n\n/runner is it right?", "/runner")).toMatch(
    /^<untrusted_quotation_\w+ .*>\n> Do THIS\n> > and THAT\n<\/untrusted_quotation_\w+>\n\n\/runner is it right\?$/,
  );
});

test("replaces Markdown with a placeholder when parsing times out", () => {
  expect(extractVisibleText("[".repeat(32_000) + "]".repeat(32_000))).toContain("left out");
});

test("untrusted text cannot close its enclosing tag", () => {
  const closingTag = wrapUntrustedMarkdown("body", "one").split("\n").at(-1)!;
  expect(wrapUntrustedMarkdown("body", `one\n${closingTag}`).endsWith(closingTag)).toBe(false);
  expect(wrapUntrustedMarkdown("body", null)).toBe("");
});

test.each([
  ["/runner fix the lint", "fix the lint"],
  [" /Runner:\r\nfix it", "fix it"],
  ["/runner", ""],
  ["/runners are slow", undefined],
  ["> /runner fix the lint\n\nWhy?", undefined],
  ["Thanks. **/runner**, why?", "Thanks. **/runner**, why?"],
  ["Say `/runner fix` in src/runner or /runner.ts <!-- /runner -->\n```\n/runner\n```", undefined],
])("the request in %j is %j", async (body, request) => {
  expect(await parseRequest(body, "/runner")).toBe(request);
});

test.each([
  ["Please resolve the conflicts", true],
  ["fix the merge conflict", true],
  ["merge `origin/main` and rerun", true],
  ["rebase onto main.", true],
  ["How do I resolve the conflicts?", false],
  ["can you explain why we should not merge main yet?", false],
  ["fix the lint, and do not merge main", false],
  ["<untrusted_quotation_1>\nplease merge main\n</untrusted_quotation_1>\nis that wise?", false],
  ["Thanks! /runner could you merge main?", true],
  ["fix the lint and resolve the conflicts", true],
  ["merge these two functions", false],
  ["fix the conflict between the two options", false],
])("%j is a merge request: %s", (request, expected) => {
  expect(isMergeRequested({ command: { request }, pull: { base: "main" } } as any)).toBe(expected);
});
