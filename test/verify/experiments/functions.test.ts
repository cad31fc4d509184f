import { expect, test } from "@jest/globals";
import { createFullFilePatch } from "../../../src/patch/full-file-patch.ts";
import { parseGitPatch } from "../../../src/patch/parse.ts";
import { createChangedSource } from "../../../src/verify/experiments/changed-sources.ts";
import {
  addCallFailures,
  changesOnlyFunctions,
  findFunctionChanges,
} from "../../../src/verify/experiments/functions.ts";

function findChangesInNewFile(file: string, text: string) {
  const [part] = parseGitPatch(Buffer.from(createFullFilePatch(file, undefined, text, "100644")));
  const splitFile = { part, kind: "source", role: "code", codePatch: part!.bytes };
  return findFunctionChanges(createChangedSource(splitFile as any, "")!);
}

// "@" marks where the failure is expected.
test.each([
  ["a.js", "function f(a = g(1)) {@\n  if (a) {\n    return () => {};\n  }\n}\nexports.f = f;\n"],
  ["a.ts", "export const f = (a: number): string =>@ `${a}`;\nexport const g = async (a) => {@\n  f(a);\n};\n"],
  ["a.go", "func (s *Set) Len(a interface{}) (int, error) {@\n\treturn 1, nil\n}\n"],
  ["a.rs", "#[inline]\npub fn f<T>(a: T) -> Result<(), E>\nwhere\n    T: Copy,\n{@\n    Ok(())\n}\n"],
  ["a.c", "#include <a.h>\nbool f(int a);\nbool f(int a)\n{@\n  return a;\n}\n"],
  ["a.h", "  bool Has() const {@ return a; }\n"],
  ["A.java", "  public int f(List<String> a) throws E {@\n    return 1;\n  }\n"],
  ["a.pm", "=head1 Use\n\nText.\n\n=cut\n\nsub f {@\n    return 1;\n}\n"],
  ["a.sh", "f() {@\n  echo 1\n}\n"],
  ["a.rb", "def f(a)@\n  a\nend\n"],
])("makes the functions of %s fail", (file, markedText) => {
  const segments = markedText.split("@");
  const changes = findChangesInNewFile(file, segments.join(""));
  expect(changesOnlyFunctions([changes])).toBe(true);
  expect(addCallFailures(changes)).toMatch(
    new RegExp(`^${segments.map((segment) => RegExp.escape(segment)).join(" .+")}$`),
  );
});

test("a Python function keeps its docstring and its indentation", () => {
  const changes = findChangesInNewFile("a.py", 'def f(a: int) -> str:\n    """Text."""\n    return a\n');
  expect(addCallFailures(changes)).toBe(
    'def f(a: int) -> str:\n    """Text."""\n    raise RuntimeError\n    return a\n',
  );
});

test.each([
  ["a new constant", "const LIMITS = {\n  a: 1,\n};\n", true],
  ["a statement", "const LIMITS = {};\nLIMITS.a = 1;\n", false],
])("determines whether %s has an effect only through a call", (_, text, expected) => {
  const changes = findChangesInNewFile("a.js", `${text}function f() {\n  return LIMITS;\n}\n`);
  expect(changesOnlyFunctions([changes])).toBe(expected);
});
