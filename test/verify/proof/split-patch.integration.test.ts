import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { toGitPath } from "../../../src/lib/git-paths.ts";
import { createFullFilePatch } from "../../../src/patch/full-file-patch.ts";
import { parseGitPatch } from "../../../src/patch/parse.ts";
import { resolveCheckCommands } from "../../../src/verify/proof/check-commands.ts";
import { classifyPath } from "../../../src/verify/proof/file-roles.ts";
import { splitPatch } from "../../../src/verify/proof/split-patch.ts";
import { analyzeFileUsage } from "../../../src/verify/proof/usage/file-usage.ts";
import { git, readText, useProjects, writeFiles } from "../../support/project.ts";

const createProject = useProjects();
type Texts = Record<string, string>;

const createReader = (files: Texts) => async (names: string[]) =>
  new Map(names.filter((name) => name in files).map((name) => [name, toGitPath(files[name]!)]));

/** Applies `patch` with real git, and returns the resulting content of `file`. */
function applyAndRead(repo: string, patch: Buffer | string = "", file: string) {
  git(repo, "reset", "-q", "--hard");
  fs.writeFileSync(`${repo}/../patch`, patch, "latin1");
  if (patch) git(repo, "apply", "--index", "../patch");
  return fs.existsSync(path.join(repo, file)) ? readText(repo, file) : undefined;
}

/** Returns the content of `file` with only the code changes, and with only the test changes. */
async function splitEdit(file: string, before: string, after: string, check = "make test", others: Texts = {}) {
  const files = { ...others, [file]: before };
  const { repo } = createProject(files);
  writeFiles(repo, { [file]: after });
  git(repo, "diff", "--output=../whole");
  const commands = await resolveCheckCommands({ checks: [check], cwd: "" } as any, [], createReader(files));
  const parts = parseGitPatch(fs.readFileSync(`${repo}/../whole`));
  const usage = await analyzeFileUsage(parts, commands, "", createReader(files));
  const [splitFile] = await splitPatch(parts, commands, usage, createReader(files));
  return {
    role: splitFile!.role,
    code: applyAndRead(repo, splitFile!.codePatch, file),
    tests: applyAndRead(repo, splitFile!.testPatch, file),
  };
}

test.each([
  [
    "test",
    "test/a.js src/a.test.ts a_test.go tests.py test_a.py pkg/testdata/in.txt src/test/java/A.java src/tests.rs",
  ],
  ["test", "spec/a_spec.rb src/__snapshots__/a.snap out.golden expected.txt test.js"],
  [
    "setting",
    "conftest.py tests/conftest.py jest.config.base.js .mocharc.yml tests/CMakeLists.txt node_modules/.bin/jest",
  ],
  ["setting", ".isort.cfg .bandit .codespellrc staticcheck.conf revive.toml deny.toml knip.jsonc bunfig.toml"],
  ["setting", "config/checkstyle.xml spotbugs-exclude.xml testng.xml eslint-suppressions.json valgrind.supp"],
  ["setting", "mypy-baseline.txt app/lint-baseline.xml .eslint_baseline"],
  ["code", "src/latest.js src/spec.ts spec/api.yaml contest/a.py src/main/java/test/A.java requirements-test.txt"],
  [
    "code",
    "src/snapshots/a.js expected_delivery.py .github/workflows/test.yml package.json Makefile src/attestation.go",
  ],
])("classifies as %s: %s", (role, files) => {
  expect(files.split(" ").filter((file) => classifyPath(file) !== role)).toEqual([]);
});

describe("splitting a file with both code and tests", () => {
  /** In a template, CODE and TEST are each replaced by the first or the second of their pair. */
  const cases: [string, string, [string, string], [string, string], string?][] = [
    [
      "src/lib.rs",
      'fn f<\'a>() -> u8 { CODE }\n\n#[cfg(test)]\nmod t {\n    const J: &str = r#"\n}\n"#;\n    #[test]\n    fn a() { TEST }\n}\n\nfn g() {}\n',
      ["1", "2"],
      ["b('}')", ""],
    ],
    ["src/lib.rs", "/// Adds.\n/// ```TEST\n/// f();\n/// ```\nfn f() { CODE }", ["1", "2"], ["", "ignore"]],
    ["src/lib.rs", "fn f() { CODE }\r\nTEST", ["1", "2"], ["#[test]\r\nfn a() {\r\n}\r\n", ""]],
    [
      "a.py",
      'def f():\n    """é\n    >>> f()\n    TEST\n    """\n    return CODE\n',
      ["1", "2"],
      ["3", "4"],
      "pytest --doctest-modules",
    ],
    [
      "pyproject.toml",
      '[project]\ndependencies = [CODE]\n\n[tool.pytest.ini_options]\naddopts = "TEST"\n',
      ["", '"a"'],
      ["-q", "-k no"],
    ],
    ["Cargo.toml", "[package]\nTEST\n[dependencies]\nCODE", ["", 'a = "1"\n'], ["", "autotests = false\n"]],
    [
      "CMakeLists.txt",
      "add_library(a CODE)\nif(X)\n  add_test(NAME t\n    COMMAND TEST)\nendif()\n",
      ["a.c", "a.c b.c"],
      ["t", "true"],
    ],
    [
      "build.gradle",
      "dependencies {\n  CODE\n}\ntest {\n  TEST\n}\n",
      ["api 'a:1'", "api 'a:2'"],
      ["useJUnit()", "exclude '**'"],
    ],
    [
      "build.gradle.kts",
      'version = "CODE"\ntasks.withType<Checkstyle> {\n  TEST\n}\n',
      ["1", "2"],
      ["", "enabled = false"],
    ],
    ["build.gradle", "version = 'CODE'\nTEST", ["1", "2"], ["", "gradle.startParameter.excludedTaskNames += 'test'\n"]],
    [
      "meson.build",
      "t = executable('t', CODE)\ntest('sum', t,\n  TEST)\n",
      ["'a.c'", "'a.c', 'b.c'"],
      ["timeout: 5", "should_fail: true"],
    ],
    [
      "pom.xml",
      "<project>\n<version>CODE</version>\n<properties>\nTEST</properties>\n</project>\n",
      ["1", "2"],
      ["", "<skipTests>true</skipTests>\n"],
    ],
    [
      "Makefile",
      "LIBS = CODE\nFLAGS = TEST\ntest: unit\nunit: a.o\n\t$(CC) a.o $(LIBS)\n\t./a.out $(FLAGS)\n",
      ["", "-lm"],
      ["", "--skip"],
    ],
    [
      "package.json",
      '{\n  "version": "CODE",\n  "scripts": {\n    "test": "npm run unit",\n    "unit": "TEST"\n  }\n}\n',
      ["1", "2"],
      ["jest", "true"],
      "npm t",
    ],
  ];
  test.each(cases)("%s", async (file, template, code, tests, check = "make test") => {
    const fillTemplate = (c: number, t: number) => template.replace("CODE", code[c]!).replace("TEST", tests[t]!);
    const actual = await splitEdit(file, fillTemplate(0, 0), fillTemplate(1, 1), check);
    expect(actual.code).toBe(fillTemplate(1, 0));
    if (file !== "package.json") expect(actual.tests).toBe(fillTemplate(0, 1));
    expect((await splitEdit(file, fillTemplate(0, 0), fillTemplate(1, 0), check)).role).toBe("code");
  });

  test("a doctest stays with its function when its body moves to a new function", async () => {
    const body = "    let a = 1;\n    let b = 2;\n    let c = 3;\n    let d = 4;\n}\n";
    const formatDoctest = (name: string) => `/// \`\`\`\n/// ${name}();\n/// \`\`\`\n`;
    const rest = `fn inner() {\n${body}\n${formatDoctest("f")}fn f() {\n    inner();\n}\n`;
    expect(
      (
        await splitEdit(
          "a.rs",
          `${formatDoctest("f")}fn f() {\n${body}`,
          formatDoctest("inner") + rest.replace("/// f()", "/// g()"),
        )
      ).code,
    ).toBe(rest);
  });

  test("an exit in Go's init is rewritten to fail", async () => {
    const formatGoInit = (code: number) => `package a\n\nimport "os"\n\nfunc init() {\n\tos.Exit(${code})\n}\n`;
    expect((await splitEdit("a.go", "package a\n", formatGoInit(0))).code).toBe(formatGoInit(1));
  });
});

test("resolves a check through scripts, recipes and shell scripts, but not into the program under test", async () => {
  const files = {
    "package.json": JSON.stringify({ scripts: { pretest: "eslint .", test: "make unit", other: "rm x" } }),
    Makefile: "unit:\n\t./bin/go.sh && ./hello.sh\n",
    "bin/go.sh": "#!/bin/sh\nmocha --require ./hooks.js\n",
    "hello.sh": "echo hello\n",
  };
  const { checks, scripts } = await resolveCheckCommands(
    { checks: ["npm test"], cwd: "" } as any,
    [],
    createReader(files),
  );
  expect(checks[0]!.text).toMatch(/eslint.*mocha/s);
  expect(checks[0]!.text).not.toContain("rm x");
  expect([...scripts].sort()).toEqual(["bin/go.sh", "hooks.js"]);
});

test("git applies a whole-file patch, whatever the texts and the name", async () => {
  const { repo } = createProject();
  const chunks = fc.array(fc.constantFrom("a", "\n", "\r\n", "é", "-- ", "\\", "diff --git "), { maxLength: 6 });
  const text = fc.option(
    chunks.map((values) => values.join("")),
    { nil: undefined },
  );
  await fc.assert(
    fc.property(text, text, fc.constantFrom("f", 'd/a "é" b\t'), (before, after, file) => {
      const createSectionPatch = (from?: string, to?: string) =>
        createFullFilePatch(toGitPath(file), from && toGitPath(from), to && toGitPath(to), "100644");
      const parts = parseGitPatch(Buffer.from(createSectionPatch(before, after), "latin1"));
      expect(parts.map((part) => part.file.path)).toEqual(before === after ? [] : [file]);
      applyAndRead(repo, createSectionPatch(undefined, before), file);
      git(repo, "commit", "-q", "--allow-empty", "-m", "Before");
      expect(applyAndRead(repo, createSectionPatch(before, after), file)).toBe(after);
      git(repo, "reset", "-q", "--hard", "HEAD~1");
    }),
    { seed: 1, numRuns: 25 },
  );
});

test("for generated Rust files, the code's patch has the new functions and the old tests", async () => {
  const buildItemsArbitrary = (kind: string, attribute: string) =>
    fc
      .subarray([1, 2, 3, 4])
      .chain((names) =>
        fc.tuple(
          ...names.map((name) =>
            fc.nat(1).map((body) => `${attribute}fn ${kind}${name}() {\n    ${kind}${name}(${body});\n}\n`),
          ),
        ),
      );
  const file = fc.record({ code: buildItemsArbitrary("f", ""), tests: buildItemsArbitrary("t", "    #[test]\n") });
  const formatRustFile = ({ code, tests }: any) =>
    `use a;\n\n${code.join("\n")}\n#[cfg(test)]\nmod tests {\n${tests.join("\n")}}\n`;
  await fc.assert(
    fc.property(file, file, async (before, after) => {
      fc.pre(formatRustFile(before) !== formatRustFile(after));
      const { code } = await splitEdit("lib.rs", formatRustFile(before), formatRustFile(after));
      expect(code).toBe(formatRustFile({ code: after.code, tests: before.tests }));
    }),
    { seed: 1, numRuns: 25 },
  );
});
