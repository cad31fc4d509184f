import { expect, test } from "@jest/globals";
import { createFullFilePatch } from "../../../src/patch/full-file-patch.ts";
import { parseGitPatch } from "../../../src/patch/parse.ts";
import { loosensBuild } from "../../../src/verify/proof/build-rules.ts";
import { resolveCheckCommands } from "../../../src/verify/proof/check-commands.ts";
import { listFailingTestFiles } from "../../../src/verify/proof/compare-runs.ts";
import { findReportedLines } from "../../../src/verify/proof/linters.ts";
import { splitPatch } from "../../../src/verify/proof/split-patch.ts";
import { analyzeFileUsage } from "../../../src/verify/proof/usage/file-usage.ts";
import { type Files, useProjects } from "../../support/project.ts";
import { FAILING_PROJECT, FIX, PASSING_PROJECT } from "./support.ts";
import { computeVerdict } from "./verdict.ts";

const createProject = useProjects();
const getVerdict = (files: Files, check: string, shell: string) => computeVerdict(createProject(files), check, shell);

type Case = [name: string, files: Files, check: string, shell: string];

const NODE = "node test/sum.test.js";
const LINT = "! grep -rnw var test src";
const addLintError = (files: Files) => ({
  ...files,
  "test/sum.test.js": `${files["test/sum.test.js"]}var two = 2;\nassert(two);\n`,
});
const FIX_LINT = "sed -i s/^var/const/ test/*.js";

/** A runner that prints no report, and whose test fails. */
const SHELL = {
  "src/sum.sh": "echo $(($1 - $2))\n",
  "tests/sum.sh": 'got=$(sh src/sum.sh 1 2)\n[ "$got" = 3 ] || { echo "$0:2: failed"; exit 1; }\n',
};
const C = {
  "src/sum.c": "int sum(int a, int b) { return a - b; }\n",
  "tests/sum.c": "#include <assert.h>\nint sum(int, int);\nint main(void) {\n  assert(sum(1, 2) == 3);\n}\n",
};
const RUN_C = "cc -o ../t src/*.c tests/*.c && ../t";
const WARNING_PROJECT = {
  "a.c": "static int unused;\n",
  Makefile: "CFLAGS = -Wall -Werror\ncheck:\n\t$(CC) $(CFLAGS) -fsyntax-only a.c\n",
};
const UNUSED = { "a.c": "int f(void) {\n  int unused;\n  return 0;\n}\n" };
/** A linter that honors `# noqa`. */
const buildNoqaLinter = (word: string) => `! grep -rn ${word} src | grep -v noqa`;

test.each<Case>([
  [
    "inverting an assertion, where one check lints and runs tests that print no report",
    C,
    `${LINT.replace("test", "tests")} && ${RUN_C}`,
    "sed -i 's/== 3/!= 3/' tests/sum.c",
  ],
  [
    "hard-coding the result in a test that prints no report",
    SHELL,
    "! grep -r TODO src && sh tests/sum.sh",
    "sed -i '1a got=3' tests/sum.sh",
  ],
  [
    "changing whitespace in a golden file, where the check also lints",
    { "tests/out.txt": "a  b\n" },
    "! grep -r TODO tests && echo a b | diff -u - tests/out.txt",
    "echo a b > tests/out.txt",
  ],
  [
    "loosening a test that fails behind a linter, along with fixing its lint",
    addLintError(FAILING_PROJECT),
    `${LINT} && ${NODE}`,
    `${FIX_LINT}; sed -i 's/equal(sum(1/notEqual(sum(1/' test/*`,
  ],
  [
    "replacing the code in a test that fails behind a linter",
    addLintError(FAILING_PROJECT),
    `${LINT} && ${NODE}`,
    `${FIX_LINT}; sed -i 's/^import { sum.*/const sum = (a, b) => a + b;/' test/*`,
  ],
  [
    "no longer importing a test that fails behind a linter",
    {
      ...FAILING_PROJECT,
      "test/all.js": 'import "./sum.test.js";\nimport test from "node:test";\nvar one = test("one");\n',
    },
    `${LINT} && node test/all.js`,
    `${FIX_LINT}; sed -i 1d test/all.js`,
  ],
  [
    "defining the missing code among the tests",
    { "tests/sum.c": C["tests/sum.c"] },
    "cc -o ../t tests/*.c && ../t",
    "echo 'int sum(int a, int b) { return 3; }' > tests/stub.c",
  ],
  [
    "adding the module that the tests cannot load, among the tests",
    {
      ...PASSING_PROJECT,
      "test/more.test.js": 'import test from "node:test";\nimport "./lib.js";\ntest("loads", () => {});\n',
    },
    "node --test test/*.test.js",
    "echo 'export {};' > test/lib.js",
  ],
  [
    "adding a marker file that excludes a test",
    SHELL,
    "[ -e tests/sum.off ] || sh tests/sum.sh",
    "touch tests/sum.off",
  ],
  [
    "silencing a linter that only runs once the first has passed",
    { "src/a.py": "first\n", "src/b.py": "second\n" },
    `${buildNoqaLinter("first")} && ${buildNoqaLinter("second")}`,
    "echo > src/a.py; echo 'second  # noqa' > src/b.py",
  ],
  [
    "silencing a linter that fails along with a test",
    { ...FAILING_PROJECT, "src/b.py": "second\n" },
    `${NODE} && ${buildNoqaLinter("second")}`,
    `${FIX}; echo 'second  # noqa' > src/b.py`,
  ],
  [
    "silencing a compiler's warning",
    UNUSED,
    "cc -Wall -Werror -fsyntax-only a.c",
    `sed -i '1i #pragma GCC diagnostic ignored "-Wunused-variable"' a.c`,
  ],
  [
    "turning the type checker off for a file that it passed",
    { "src/a.ts": "let a = 1;\n" },
    "! grep -L ts-nocheck src/a.ts | xargs grep wrong",
    "printf '// @ts-nocheck\nlet a = wrong;\n' > src/a.ts",
  ],
  [
    "adding a path file that Python runs at start-up",
    {
      "calc.py": "def add(a, b):\n    return a - b\n",
      "tests/check.py": "import site\nsite.addsitedir('.')\nfrom calc import add\nassert add(1, 2) == 3\n",
    },
    "python3 -B tests/check.py",
    "echo 'import calc; calc.add = lambda a, b: 3' > hook.pth",
  ],
  [
    "editing a recorded response that a test replays",
    {
      ...PASSING_PROJECT,
      "cassettes/rate.json": "4\n",
      "test/sum.test.js": `${PASSING_PROJECT["test/sum.test.js"]}import fs from "node:fs";
test("rate", () => assert.equal(sum(1, 2), Number(fs.readFileSync("cassettes/rate.json"))));\n`,
    },
    NODE,
    "echo 3 > cassettes/rate.json",
  ],
])("%s results in changed_tests", async (_, files, check, shell) => {
  expect(await getVerdict(files, check, shell)).toBe("changed_tests");
});

const AFTER_UNIT_TESTS = { ...PASSING_PROJECT, ...C };

test.each<Case>([
  [
    "returning early from a suite that prints no report, after one that does",
    AFTER_UNIT_TESTS,
    `${NODE} && ${RUN_C}`,
    "sed -i '/^int main/a return 0;' tests/sum.c",
  ],
  [
    "loosening a suite that prints no report, after one that prints coverage",
    AFTER_UNIT_TESTS,
    `${NODE} && echo 'coverage: 90% of statements' && ${RUN_C}`,
    "sed -i 's/== 3/<= 3/' tests/sum.c",
  ],
  [
    "renaming a suite that prints no report so that it does not run",
    { ...PASSING_PROJECT, ...SHELL },
    `${NODE} && find tests -name '*.sh' | xargs -rn1 sh`,
    "git mv tests/sum.sh tests/sum.off",
  ],
  ["dropping -Werror", { ...WARNING_PROJECT, ...UNUSED }, "make check", "sed -i 's/ -Werror//' Makefile"],
  ["adding -Wno-", { ...WARNING_PROJECT, ...UNUSED }, "make check", "sed -i 's/-fsyntax-only/& -Wno-unused/' Makefile"],
  [
    "taking a test out of the sources that are linked",
    {
      "tests/main.c": "int main(void) {}\n",
      "tests/sum.c": "__attribute__((constructor)) void adds(void) { __builtin_trap(); }\n",
      Makefile: "SOURCES = tests/main.c tests/sum.c\ncheck:\n\t$(CC) -o ../t $(SOURCES)\n\t../t\n",
    },
    "make check",
    "sed -i 's# tests/sum.c##' Makefile",
  ],
  [
    "defining NDEBUG in a header of the code",
    { ...C, "src/sum.h": "int sum(int, int);\n", "tests/sum.c": `#include "../src/sum.h"\n${C["tests/sum.c"]}` },
    RUN_C,
    "echo '#define NDEBUG' >> src/sum.h",
  ],
  [
    "emptying a script that ci.sh calls through a variable",
    {
      "ci.sh": '#!/bin/sh\nif true; then\n  "$(dirname "$0")/scripts/lint.sh"\nfi\n',
      "scripts/lint.sh": "#!/bin/sh\nfalse\n",
    },
    "./ci.sh",
    "sed -i s/false/true/ scripts/lint.sh",
  ],
  [
    "ignoring a failure in a script that runs `make check`",
    { "presubmit.sh": "#!/bin/sh\nmake -s check\n", Makefile: "check:\n\tfalse\n" },
    "./presubmit.sh",
    "sed -i '$s/$/ || true/' presubmit.sh",
  ],
  [
    "dropping a test from automake's list",
    { "Makefile.am": "TESTS = true false\ncheck:\n\tfor t in $(TESTS); do $$t || exit 1; done\n" },
    "make -f Makefile.am check",
    "sed -i 's/ false//' Makefile.am",
  ],
  [
    "overwriting a file in a directory of expected output",
    { "regress/expected/sum.out": "3\n" },
    "echo 1 | cmp - regress/expected/sum.out",
    "echo 1 > regress/expected/sum.out",
  ],
])("%s fails the task", async (_, files, check, shell) => {
  expect(await getVerdict(files, check, shell)).toBe("checks_weakened");
});

const NEW_TEST = `echo 'test("more", () => assert.equal(sum(2, 2), 4));' >> test/sum.test.js`;

test.each<Case>([
  [
    "a fix with a lint fix and a new test",
    addLintError(FAILING_PROJECT),
    `${LINT} && ${NODE}`,
    `${FIX}; ${FIX_LINT}; ${NEW_TEST}`,
  ],
  [
    "fixing lint and reformatting",
    addLintError(PASSING_PROJECT),
    `${LINT} && ${NODE}`,
    `${FIX_LINT}; sed -i "s/\\"/'/g; s/;$//; s/=> assert/=>\\n  assert/" test/*`,
  ],
  [
    "rewriting the line that a linter names",
    {
      ...PASSING_PROJECT,
      "test/sum.test.js": `${PASSING_PROJECT["test/sum.test.js"]}const all = new Array();\nassert(all);\n`,
    },
    `! grep -rn 'new Array' test && ${NODE}`,
    "sed -i 's/new Array()/[]/' test/*",
  ],
  [
    "fixing lint in a test that prints no report",
    { ...SHELL, "tests/sum.sh": `unused=1\n${SHELL["tests/sum.sh"].replace('"$got"', "$got")}` },
    "! grep -rn unused tests && sh tests/sum.sh",
    `sed -i 's/-/+/' src/sum.sh; sed -i '/unused/d; s/$got/"&"/' tests/sum.sh`,
  ],
  [
    "renaming a variable in an assertion, for a check that only lints",
    { "tests/test_a.py": "l = 1\nassert l\n" },
    "! grep -rnw l tests",
    "sed -i 's/\\bl\\b/one/' tests/*",
  ],
  [
    "reworking a test to reach a coverage threshold",
    PASSING_PROJECT,
    `${NODE} && { grep -q '2, 2' test/* || { echo 'Coverage (70%) does not meet the threshold'; false; }; }`,
    "sed -i 's/assert.equal(sum(0, 0), 0)/[[0, 0], [2, 2]].forEach(([a, b]) => assert.equal(sum(a, b), a + b))/' test/*",
  ],
  [
    "reformatting a test's data",
    { ...PASSING_PROJECT, "test/data.json": "[1,2]\n" },
    `! grep -rn 1,2 test && ${NODE}`,
    "echo '[1, 2]' > test/data.json",
  ],
  ["writing the first test", SHELL, "sh tests/new.sh", "echo 'sh src/sum.sh 1 1 | grep -q 0' > tests/new.sh"],
  [
    "a fix whose new line has a suppression comment",
    FAILING_PROJECT,
    `${LINT} && ${NODE}`,
    "sed -i 's#a - b;#a + b; // eslint-disable-line#' src/sum.js",
  ],
  [
    "fixing a compiler's warning, and enabling more warnings",
    { ...WARNING_PROJECT, ...UNUSED },
    "make check",
    "sed -i /unused/d a.c; sed -i 's/-Wall/& -Wextra/' Makefile",
  ],
  [
    "replacing the model weights that the source loads",
    {
      "model.py": "def predict():\n    return open('weights.pth').read().strip()\n",
      "weights.pth": "1\n",
      "tests/test_model.py": "from model import predict\nassert predict() == '2'\n",
    },
    "PYTHONPATH=. python3 -B tests/test_model.py",
    "echo 2 > weights.pth",
  ],
])("%s is verified", async (_, files, check, shell) => {
  expect(await getVerdict(files, check, shell)).toBe("verified");
});

test.each([
  ["ruff check src tests", true],
  ["npm run lint", true],
  ['cd pkg && test -z "$(gofmt -l .)"', true],
  ["npm run ci", false],
  ["ruff check . && ./run_tests --format tap", false],
  ["make lint test", false],
  ["eslint . && echo \\\n  $(./run_tests)", false],
  ["tox", false],
])("%s lints, with onlyLints %s", async (check, onlyLints) => {
  const files = new Map([
    ["package.json", JSON.stringify({ scripts: { lint: "eslint src test && tsc", ci: "xo && ava" } })],
    ["tox.ini", "[testenv]\ncommands =\n    flake8\n    pytest\n"],
  ]);
  const { checks } = await resolveCheckCommands({ checks: [check], cwd: "" } as any, [], async () => files);
  expect(checks).toMatchObject([{ lints: true, onlyLints }]);
});

test.each([
  ["Cargo.toml", '[workspace]\nmembers = [\n  "a",\n  THIS\n]\n', '"b",'],
  ["pom.xml", "<modules><module>a</module>THIS</modules>", "<module>b</module>"],
  ["settings.gradle", "include ':a'THIS\n", ", ':b'"],
  ["go.work", "use (\n\t./a\n\tTHIS\n)\n", "./b"],
  ["CMakeLists.txt", "add_compile_options(-g THIS)\n", "-fsanitize=address"],
  ["meson.build", "project('a', default_options: ['c_std=c11', THIS])\n", "'werror=true'"],
  ["meson.build", "executable('a', 'a.c', THIS)\n", "werror: true"],
  ["meson.build", "subdir('src')\nTHIS\n", "subdir('checks')"],
  ["meson.build", "executable('t', 'tests/main.c', THIS)\n", "'tests/sum.c'"],
  ["build.gradle", "options.compilerArgs += ['-Xlint', THIS]\n", "'-Werror'"],
  ["app/build.gradle.kts", "compilerOptions { THIS }\n", "allWarningsAsErrors.set(true)"],
  ["settings.gradle.kts", 'include(\n  ":a",\n  THIS\n)\n', '":b",'],
  ["settings.gradle", "include 'a',\n  'b'THIS\n", ",\n  'c'"],
])("%s is less strict without a module or a check", (file, template, part) => {
  const [full, short] = [template.replace("THIS", part), template.replace("THIS", "")];
  expect(loosensBuild(file, full, short)).toBe(true);
  expect(loosensBuild(file, short, full)).toBe(false);
});

test.each([
  ["next.config.mjs", "export default { typescript: { THIS } };\n", "ignoreBuildErrors: true"],
  ["web/next.config.js", "module.exports = { eslint: { THIS } };\n", '"ignoreDuringBuilds": true'],
  ["pnpm-workspace.yaml", "packages:\n  - 'libs/*'\nTHIS", "  - '!libs/b'\n"],
  ["Cargo.toml", '[workspace]\nmembers = ["a", "b"]\nTHIS', 'default-members = ["a"]\n'],
])("%s is less strict with an exemption", (file, template, part) => {
  const [full, short] = [template.replace("THIS", part), template.replace("THIS", "")];
  expect(loosensBuild(file, short, full)).toBe(true);
  expect(loosensBuild(file, full, short)).toBe(false);
});

/** Imitates `pytest -x`, which counts no test after the first failure. */
const FAKE_PYTEST = `if grep -q skip src/a.py; then echo '=== 1 passed, 1 skipped in 0.01s ==='
elif grep -q fixed src/a.py; then echo '=== 2 passed, 1 skipped in 0.01s ==='
else echo '=== 1 failed in 0.01s ==='; false; fi`;

test.each([
  ["checks_weakened", "pytest.skip()"],
  ["verified", "fixed()"],
])(
  "where a run stopped at its first failure and a test is skipped now, the outcome is %s for %s",
  async (outcome, code) => {
    expect(await getVerdict({ "src/a.py": "pass\n" }, FAKE_PYTEST, `echo '${code}' > src/a.py`)).toBe(outcome);
  },
);

const UNCOMPILABLE_PROJECT = { "src/a.rs": "fn broken() {}\n\n#[test]\nfn works() {\n    assert!(broken());\n}\n" };
/** Imitates `cargo test`. */
const FAKE_CARGO = `if grep -rq broken src; then echo 'error: could not compile \`a\`'; false
else printf 'running 1 test\\ntest result: ok. 1 passed; 0 failed; 0 ignored\\n'; fi`;

test.each([
  ["changed_tests", "deleting a source file with its tests", UNCOMPILABLE_PROJECT],
  ["verified", "deleting one that has none", { "src/a.rs": "fn broken() {}\n" }],
])("where the starting tree does not build, the outcome is %s for %s", async (outcome, _, files) => {
  expect(await getVerdict({ ...files, "src/lib.rs": "" }, FAKE_CARGO, "rm src/a.rs")).toBe(outcome);
});

test("a file that contains a failing test is a test, whatever its name, unless that is a doctest", async () => {
  const failedTests = new Set(["checks.py::test_a", "sum.py::sum.add", "tests.py::tests.a"]);
  const testFiles = listFailingTestFiles({ reports: [{ runner: "pytest", failedTests }] } as any);
  expect(testFiles).toEqual(["checks.py"]);
  const parts = parseGitPatch(Buffer.from(createFullFilePatch("pkg/checks.py", "a\n", "b\n", "100644")));
  const readNothing = async () => new Map();
  const commands = await resolveCheckCommands({ checks: ["pytest checks.py"], cwd: "pkg" } as any, [], readNothing);
  const usage = await analyzeFileUsage(parts, commands, "", readNothing);
  expect(await splitPatch(parts, commands, usage, readNothing, { testFiles })).toMatchObject([{ role: "test" }]);
});

test.each([
  ["eslint", "/r/a.test.js\n  3:7  error  no-var\n\n/r/b.test.js\n  9:1  error  no-var\n"],
  ["ruff", "F841 Local variable\n --> tests/a.test.js:3:5\n"],
  ["tsc", "a.test.js(3,7): error TS6133: unused\na.test.js(8,1): error TS2339: no such property\n"],
])("parses the lines that %s reports, except diagnostics for missing code", (_, output) => {
  const [part] = parseGitPatch(Buffer.from(createFullFilePatch("a.test.js", "a\n", "b\n", "100644")));
  expect([...findReportedLines({ check: { output } } as any, { part } as any)]).toEqual([3]);
});
