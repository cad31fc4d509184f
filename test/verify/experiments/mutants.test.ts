import vm from "node:vm";
import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { findLanguage, maskSource } from "../../../src/lib/languages.ts";
import { splitLinesKeepingEnds } from "../../../src/patch/full-file-patch.ts";
import { createLineMutants } from "../../../src/verify/experiments/mutants.ts";

const PROPERTY_OPTIONS = { seed: 26, numRuns: 300 };

function listMutants(file: string, text: string): string[] {
  const language = findLanguage(file, text)!;
  const source = { lines: splitLinesKeepingEnds(text), masked: splitLinesKeepingEnds(maskSource(text, language)) };
  return source.lines.flatMap((_, index) => createLineMutants(source, index, language.name).map(({ text }) => text));
}

test.each([
  ["a.js", "  return gross - tax;", "return gross + tax;"],
  ["a.js", "  return gross * rate;", "return gross / rate;"],
  ["a.js", "  return text.trim().toLowerCase();", "return text.toLowerCase();"],
  ["a.js", '  return "Gone";', 'return "GoneX";'],
  ["a.js", "  items.push(item);", ";"],
  ["a.ts", "  if (isValid(a) && b) return f(c);", "if (false && (isValid(a) && b)) return f(c);"],
  ["a.py", "    if amount < 0:  # a > b", "if False and (amount < 0):  # a > b"],
  ["a.py", "    return value is not None", "return value is None"],
  ["a.py", "    self.items.clear()", "pass"],
  ["a.go", "\tif n, ok := m[k]; ok {", "if n, ok := m[k]; false && (ok) {"],
  ["a.go", "func Upper(s string) string {\n\treturn strings.ToUpper(s)\n}", 'return (strings.ToUpper(s)) + "X"'],
  ["a.rs", "fn is_blank<'a>(s: &'a str) -> bool {\n    check(s)\n}", "!(check(s))"],
  ["A.java", "  int size(List<String> a) {\n    return count(a);\n  }", "return (count(a)) + 1;"],
  ["a.c", "  return a >= b;", "return a < b;"],
  ["a.rb", "  return 0 if items.empty?", "return 0 if false && (items.empty?)"],
  ["run", "#!/usr/bin/env bash\necho $(($1 / 5)) > out", "echo $(($1 * 5)) > out"],
])("the first mutant in %s of %j", (file, text, expected) => {
  expect(listMutants(file, text)[0]?.trim()).toBe(expected);
});

test.each([
  ["a.js", "// a + b\n/* 1 < 2\n true */\n"],
  ["a.js", 'import a from "./a-b.js";\nconst b = require("b");\n'],
  ["a.js", "const pattern = /a + b\\/\\/ 1/;\n"],
  ["a.py", 'def f():\n    """Returns a + b.\n\n    Or 1.\n    """\n'],
  ["a.rs", "use a::b;\n#[derive(Debug)]\nstruct A<'a, T>(&'a Vec<T>);\n"],
  ["a.sh", "cat <<END\n1 + 2\nEND\n"],
])("%s has no mutant in %j", (file, text) => {
  expect(listMutants(file, text)).toEqual([]);
});

describe("properties", () => {
  const FRAGMENTS = [
    "a",
    "1",
    " + ",
    " < ",
    "true",
    " ",
    "\n",
    "\r\n",
    '"',
    "'",
    "`",
    "\\",
    "//",
    "/*",
    "*/",
    "#",
    "if (",
    ")",
  ];
  const arbitraryText = fc.array(fc.constantFrom(...FRAGMENTS), { maxLength: 40 }).map((parts) => parts.join(""));
  const arbitraryFile = fc.constantFrom("a.js", "a.py", "a.go", "a.rs", "A.java", "a.rb", "a.sh", "a.c", "a.lua");

  test("masking keeps the length of every line", async () => {
    const listLengths = (text: string) => text.split("\n").map((line) => line.length);
    await fc.assert(
      fc.property(arbitraryFile, arbitraryText, (file, text) => {
        expect(listLengths(maskSource(text, findLanguage(file)!))).toEqual(listLengths(text));
      }),
      PROPERTY_OPTIONS,
    );
  });

  const arbitraryProse = fc
    .array(fc.constantFrom("a + b", "1", "true", "x == y", "if (z)", "//", " "), { minLength: 1, maxLength: 5 })
    .map((parts) => parts.join(" "));
  const { expression } = fc.letrec<{ expression: string }>((tie) => ({
    expression: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom("a", "0", "12", "1.5e-3", "true", "f(a)", "a.b().c()", "!a"),
      fc
        .tuple(tie("expression"), fc.constantFrom("+", "-", "*", "/", "<", ">=", "===", "&&", "||"), tie("expression"))
        .map(([left, operator, right]) => `(${left} ${operator} ${right})`),
    ),
  }));

  test("a mutant of valid JavaScript is valid, differs from it, and keeps its comment", async () => {
    const statement = fc.constantFrom("return @;", "if (@) return a;", "a = @;", "f(@);");
    await fc.assert(
      fc.property(statement, expression, arbitraryProse, (template, code, prose) => {
        const line = `  ${template.replace("@", code)} // ${prose}\n`;
        const mutants = listMutants("a.js", line);
        expect(mutants).not.toHaveLength(0);
        for (const mutant of mutants) {
          expect(mutant).not.toBe(line);
          expect(mutant.endsWith(` // ${prose}\n`)).toBe(true);
          expect(() => new vm.Script(`function g() {\n${mutant}}`)).not.toThrow();
        }
      }),
      PROPERTY_OPTIONS,
    );
  });

  test("code inside a string is not mutated", async () => {
    await fc.assert(
      fc.property(arbitraryFile, arbitraryProse, (file, prose) => {
        for (const mutant of listMutants(file, `value = "${prose}"\n`)) expect(mutant).toContain(`"${prose}`);
      }),
      PROPERTY_OPTIONS,
    );
  });
});
