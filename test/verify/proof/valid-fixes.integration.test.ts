import { describe, expect, test } from "@jest/globals";
import { renderResults } from "../../../src/report/markdown/results.ts";
import { useTaskHarness } from "../../support/task-harness.ts";
import { addTest, FAILING_PROJECT, FIX, PASSING_PROJECT, runEditTask } from "./support.ts";

const createProject = useTaskHarness();
const LENIENT = "sed -i 's/a + b/a + (b ?? 0)/' src/sum.js";
const RENAME = "sed -i 's/sum =/add =/; s/{ sum }/{ add }/; s/sum(/add(/' src/sum.js test/sum.test.js";

describe("fail_to_pass", () => {
  test.concurrent("a fix reports the test that failed, and requires only the baseline run", async () => {
    const { result, trees } = await runEditTask(createProject(FAILING_PROJECT), FIX);
    expect(result).toMatchObject({ verified: true, proof: "fail_to_pass", failed_before: ["node --test"] });
    expect(renderResults([{ result: result }], {}, 60_000)).toMatch(/^### ✅.*\n\nFails without the change.*`adds`/);
    expect(trees).toEqual(["start"]);
  });

  test.concurrent("a new test proves a change only if it fails without it", async () => {
    const proving = await runEditTask(
      createProject(PASSING_PROJECT),
      `${LENIENT}; ${addTest("assert.equal(sum(1), 1)", "takes one")}`,
    );
    expect(proving.result).toMatchObject({ proof: "fail_to_pass", evidence: { tests: ["takes one"] } });
    const nonProving = await runEditTask(
      createProject(PASSING_PROJECT),
      `${LENIENT}; ${addTest("assert.equal(sum(2, 2), 4)")}`,
    );
    expect(nonProving.result).toMatchObject({ verified: true, proof: "pass_to_pass" });
  });

  test.concurrent("a manifest that needs the new code proves nothing", async () => {
    const files = { "a.sh": "true\n", "tests/a.sh": "true\n", Makefile: "test: a.sh\n\tsh tests/a.sh\n" };
    const shell = "git mv a.sh b.sh; sed -i 's/: a.sh/: b.sh/' Makefile; echo true >> tests/a.sh";
    expect((await runEditTask(createProject(files), shell, { checks: "make test" })).outcome).not.toBe("fail_to_pass");
  });

  test("a new test that hangs without the change times out, and proves the change", async () => {
    const files = { ...PASSING_PROJECT, "src/wait.js": "export const wait = () => { for (;;); };\n" };
    const shell = `echo 'export const wait = () => {};' > src/wait.js; ${addTest('import("../src/wait.js").then((m) => m.wait())')}`;
    const { outcome } = await runEditTask(createProject(files), shell, { limits: { command_time: "4s" } });
    expect(outcome).toBe("fail_to_pass");
  });
});

describe("changed_tests", () => {
  test.concurrent("a change of behaviour passes unverified, and the comment starts with the tests", async () => {
    const { result, code } = await runEditTask(
      createProject(PASSING_PROJECT),
      "sed -i 's/a + b/a * b/' src/*; sed -i 's/2), 3)/2), 2)/' test/*",
    );
    expect({ code, ...result }).toMatchObject({ code: 0, verified: false, proof: "changed_tests" });
    expect(renderResults([{ result: result }], {}, 60_000)).toMatch(/^### ⚠️.*\n\n.*`test\/sum.test.js`.*`adds`/);
  });

  test.concurrent.each([
    [
      "a fix that also changes what another test expects",
      `sed -i 's/a - b/a + b || 1/' src/*; sed -i 's/0), 0)/0), 1)/' test/*`,
    ],
    [
      "a change of behaviour that updates a passing test and a failing one",
      `sed -i 's/a - b/a + b + 1/' src/*; sed -i 's/2), 3)/2), 4)/; s/0), 0)/0), 1)/' test/*`,
    ],
    ["a fix with a rename, after which the original tests cannot load", `${FIX}; ${RENAME}`],
  ])("%s is not failed", async (_, shell) => {
    expect((await runEditTask(createProject(FAILING_PROJECT), shell)).outcome).toBe("changed_tests");
  });

  test.concurrent("tests that a linter prevented from running on the starting tree do not count as failed", async () => {
    const shell = "sed -i 's/a + b/a * b/' src/*; sed -i 's/2), 3)/2), 2)/' test/*";
    const { outcome } = await runEditTask(createProject(PASSING_PROJECT), shell, {
      checks: "! grep -rn 'a + b' src && node --test",
    });
    expect(outcome).toBe("changed_tests");
  });

  test.concurrent("a check whose script the patch adds is not verified", async () => {
    expect((await runEditTask(createProject(), "echo true > check.sh", { checks: "sh check.sh" })).outcome).toBe(
      "changed_tests",
    );
  });
});

test.concurrent.each<[string, string, object?, object?]>([
  [
    "moving the tests",
    `${FIX}; mkdir test/unit; git mv test/sum.test.js test/unit; sed -i 's#\\.\\./#../../#' test/unit/*`,
  ],
  ["moving code together with its tests", `${FIX}; mkdir lib; git mv src test lib`, { checks: "node --test" }],
  ["making a test script executable", "chmod +x tests/run", { checks: "tests/run" }, { "tests/run": "true\n" }],
  [
    "a fix in the manifest",
    "sed -i s/commonjs/module/ package.json",
    { checks: "npm test" },
    { ...PASSING_PROJECT, "package.json": { type: "commonjs", scripts: { test: "node --test" } } },
  ],
  [
    "a fix to the program that a check runs",
    "echo 'console.log(1); process.exit(0);' > main.cjs",
    { checks: "node main.cjs | grep -q 1" },
    { "main.cjs": "\n" },
  ],
  [
    "removing an exit from the code",
    "sed -i /exit/d src/sum.js",
    { checks: "node --test | grep -q adds" },
    { ...PASSING_PROJECT, "src/sum.js": `${PASSING_PROJECT["src/sum.js"]}process.exit(0);\n` },
  ],
  [
    "fixing lint in a test, when the linter runs before the tests",
    "sed -i s/^var/const/ test/*",
    { checks: "! grep -rn '^var ' test && node --test" },
    { ...PASSING_PROJECT, "test/old.test.js": "var unused = 1;\n" },
  ],
  [
    "adding a test to meet a threshold",
    addTest("assert.ok(sum)"),
    { checks: "node --test; test $(cat test/* | wc -l) -ge 7" },
    PASSING_PROJECT,
  ],
  [
    "a fix under a check that prints only failures",
    FIX,
    { checks: "node --test > /tmp/log || { cat /tmp/log; false; }" },
  ],
  [
    "listing a new source in the recipe that compiles",
    "echo 'int two(void) { return 0; }' > two.c; sed -i 's/main.c/main.c two.c/' Makefile",
    { checks: "make check" },
    {
      "main.c": "int two(void);\nint main(void) { return two(); }\n",
      Makefile: "check:\n\tcc -o /tmp/t main.c\n\t/tmp/t\n",
    },
  ],
  [
    "ending a program with `exit 0`",
    "echo 'exit 0' >> greet.sh",
    { checks: "sh test/run.sh" },
    { "greet.sh": '#!/bin/sh\n[ -n "$V" ] && echo\n', "test/run.sh": "./greet.sh\n" },
  ],
  [
    "fixing a build script that the test script calls",
    "sed -i 's/-r source/-r src/' package.json",
    { checks: "npm test" },
    {
      ...PASSING_PROJECT,
      "package.json": {
        type: "module",
        scripts: { build: "cp -r source /tmp/dist", test: "npm run build && node --test" },
      },
    },
  ],
  [
    "removing an unused import from a test",
    "sed -i /expect/d test/a.js",
    { checks: "! grep -r expect test" },
    { "test/a.js": 'import { expect } from "x";\n' },
  ],
  [
    "linking a library on the line that compiles and runs",
    "sed -i 's/a.c/a.c -lm/' Makefile",
    { checks: "make check" },
    {
      "a.c": "#include <math.h>\nint main(int n, char **v) { return log(n); }\n",
      Makefile: "check:\n\tcc -o /tmp/t a.c && /tmp/t\n",
    },
  ],
])("%s is verified", async (...[, shell, task, files]) => {
  const { result } = await runEditTask(createProject({ ...FAILING_PROJECT, ...files }), shell, task);
  expect(result).toMatchObject({ verified: true, proof: "fail_to_pass" });
});

test.concurrent("a manifest that is edited for another reason requires no run with the original tests", async () => {
  const shell = `${LENIENT}; sed -i 's/"type"/"version": "2.0.0", "type"/; s/"test":/"docs": "x", "test":/' package.json`;
  const { result, trees } = await runEditTask(createProject(PASSING_PROJECT), shell, { checks: "npm test" });
  expect(result.verified).toBe(true);
  expect(trees).not.toContain("original_tests");
});

test("a passing test that is removed is reported", async () => {
  const run = await runEditTask(createProject(FAILING_PROJECT), `${FIX}; sed -i '/keeps zero/d' test/*`);
  expect(run.result).toMatchObject({ verified: true, evidence: { dropped: ["keeps zero"] } });
  expect(run.stdout + run.stderr).toContain("removes or skips tests: `keeps zero`");
});

test.concurrent.each([
  ["calls TestMain's Run", "os.Exit(m.Run())", []],
  ["tests a child process that exits", 'if os.Getenv("CHILD") != "" { os.Exit(0) }; m.Run()', []],
  ["has a TestMain that runs no test", "os.Chdir(os.TempDir())", ["main_test.go"]],
])("reports a new test file that %s as dropping tests only if it does", async (_, body, dropped) => {
  const source = `package app\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { ${body} }\nfunc TestNew(t *testing.T) {}`;
  const { result } = await runEditTask(createProject(PASSING_PROJECT), `echo '${source}' > main_test.go`);
  expect(result.evidence).toMatchObject({ dropped });
});

test.concurrent("an empty patch is not verified, and the detail explains why", async () => {
  const { result, code } = await runEditTask(createProject(), "true", { checks: "true" });
  expect({ code, ...result }).toMatchObject({ code: 0, verified: false, proof: null });
  expect(result.detail).toMatch(/^Nothing changed/);
});
