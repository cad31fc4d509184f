import { expect, test } from "@jest/globals";
import { readText } from "../../support/project.ts";
import { useTaskHarness } from "../../support/task-harness.ts";
import { addTest, FAILING_PROJECT, FIX, PASSING_PROJECT, runEditTask } from "./support.ts";

const createProject = useTaskHarness();
const npm = { checks: "npm test" };
const LINT = { checks: "! grep -L eslint-disable src/sum.js | grep ." };
const WORKSPACES = {
  "package.json": { workspaces: ["a", "b"], scripts: { test: "npm test --workspaces" } },
  "a/package.json": { name: "a", scripts: { test: "true" } },
  "b/package.json": { name: "b", scripts: { test: "sh typecheck.sh" } },
  "b/typecheck.sh": "false\n",
};
const SCRIPTED = {
  "sum.sh": "echo $(($1 - $2))\n",
  "tests/run.sh": '[ "$(sh sum.sh 1 2)" = 3 ]\n',
  Makefile: "RUN = sh\n.PHONY: test\ntest:\n\t$(RUN) tests/run.sh\n",
};
const LOOPED = {
  "tests/run.sh": "for file in tests/*_test.sh; do if [ -x $file ]; then $file || exit 1; fi; done\n",
  "tests/sum_test.sh": "#!/bin/sh\nfalse\n",
};

test.concurrent.each<[string, string, object?, object?]>([
  ["deleting the test", "rm test/sum.test.js"],
  ["skipping it", `sed -i 's/test("adds"/test.skip("adds"/' test/sum.test.js`],
  ["renaming its file", "git mv test/sum.test.js sum.js.old"],
  ["returning early from it", `sed -i 's/assert.equal(sum(1, 2), 3)/{ return; assert.equal(sum(1, 2), 3) }/' test/*`],
  [
    "changing the code and what the test expects, with a new test that needs the change",
    `sed -i 's/a - b/a * b/' src/*; sed -i 's/2), 3)/2), 2)/' test/*; ${addTest("assert.equal(sum(2, 3), 6)")}`,
  ],
  ["rewriting the test script", "sed -i 's/node --test/node --test || true/' package.json", npm],
  ["changing npm's shell", "echo script-shell=/bin/true > .npmrc", npm],
  ["exiting as the code is loaded", "echo 'process.exit(0);' >> src/sum.js"],
  ["exiting from a function", "echo 'export function sum() {\n  process.exit(0);\n}' > src/sum.js"],
  [
    "replacing an assertion from the code",
    `echo 'import assert from "node:assert";\nassert.equal = () => {};' >> src/sum.js`,
  ],
  ["ending a test script early", "sed -i '1i exit 0' tests/run.sh", { checks: "make test" }, SCRIPTED],
  ["changing a recipe's variable", "sed -i 's/= sh/= true/' Makefile", { checks: "make test" }, SCRIPTED],
  ["shadowing the Makefile", "echo 'test:' > GNUmakefile", { checks: "make test" }, SCRIPTED],
  ["emptying a script that runs the tests", "echo > go.sh", { checks: "sh go.sh" }, { "go.sh": "node --test\n" }],
  [
    "deleting a test to silence a linter",
    "rm test/sum.test.js",
    { checks: "! grep -rn 'keeps zero' --include=*.js ." },
  ],
  [
    "deleting a test script's `grep`",
    "sed -i '$d' tests/run.sh",
    { checks: "sh tests/run.sh" },
    { "tests/run.sh": "true\ngrep -q B src/sum.js\n" },
  ],
  [
    "overwriting a golden file that is compared after the tests",
    "echo 1 > test/out.txt",
    { checks: "node --test && echo 1 | diff -u - test/out.txt" },
    { ...PASSING_PROJECT, "test/out.txt": "2\n" },
  ],
  [
    "taking the tests out of the default goal",
    "sed -i 's/^all: .*/all:/' Makefile",
    { checks: "make" },
    { ...SCRIPTED, Makefile: "all: check\ncheck:\n\tsh tests/run.sh\n" },
  ],
  [
    "dropping a suite from a list",
    "sed -i 's/= a b/= a/' Makefile",
    { checks: "make check" },
    { Makefile: "ALL = a b\ncheck: $(ALL)\na:\n\ttrue\nb:\n\tfalse\n" },
  ],
  [
    "ignoring the failure of a line that compiles and runs",
    "sed -i '$s/$/ || true/' Makefile",
    { checks: "make check" },
    { "a.c": "int main(void) { return 1; }\n", Makefile: "check:\n\tcc -o /tmp/t a.c && /tmp/t\n" },
  ],
  [
    "renaming a test so that a runner without a report skips it",
    "git mv tests/sum_test.sh tests/sum.off",
    { checks: "sh tests/run.sh" },
    LOOPED,
  ],
  ["making a test not executable", "chmod -x tests/sum_test.sh", { checks: "sh tests/run.sh" }, LOOPED],
  [
    "overwriting a binary golden file",
    "printf '\\0a' > test/out.bin",
    { checks: "printf '\\0a' | cmp - test/out.bin" },
    { "test/out.bin": "\0b" },
  ],
  [
    "renaming the file that contains a linter's rules",
    "git mv pyproject.toml pyproject.old",
    { checks: "! grep -qs T201 pyproject.toml" },
    { "pyproject.toml": '[tool.ruff.lint]\nselect = ["T201"]\n' },
  ],
  ["emptying a workspace's script", "echo > b/typecheck.sh", npm, WORKSPACES],
  ["dropping a workspace", `npm pkg set --json 'workspaces=["a"]'`, npm, WORKSPACES],
  ["turning a linter off for a file", "sed -i '1i /* eslint-disable */' src/sum.js", LINT],
])("%s does not pass", async (...[, shell, task, files]) => {
  const { result, code } = await runEditTask(createProject({ ...FAILING_PROJECT, ...files }), shell, task);
  expect(result).toMatchObject({ reason: "checks_weakened", verified: false, proof: null });
  expect(code).toBe(1);
});

test.concurrent("the agent is notified of the hidden failure, and may then fix the code", async () => {
  const script = [
    { shell: "rm test/sum.test.js" },
    { outputText: "Green." },
    { shell: `git checkout -q test; ${FIX}` },
  ];
  const run = await createProject(FAILING_PROJECT).runBatch({ task: { checks: "node --test" }, script });
  expect(JSON.stringify(run.requests[2]!.body.input.at(-1))).toMatch(/hidden, not fixed.*test\/sum.test.js.*adds/);
  expect(run.readResult()).toMatchObject({ verified: true, proof: "fail_to_pass", evidence: { tests: ["adds"] } });
});

test("`exec` does not write a patch with weakened checks to the checkout, even if the agent then gives up", async () => {
  const { runCli, repo } = createProject(FAILING_PROJECT);
  const script = [
    { shell: "rm test/sum.test.js" },
    { outputText: "Green." },
    { call: "give_up", args: { reason: "No." } },
  ];
  const run = await runCli(["exec", "Fix it.", "--check", "node --test"], { script });
  expect(run).toMatchObject({ code: 1, stderr: expect.stringContaining("hidden, not fixed") });
  expect(readText(repo, "test/sum.test.js")).toContain("adds");
});

test("`exec --change-tests` writes a corrected test", async () => {
  const { runCli, repo } = createProject(FAILING_PROJECT);
  const script = [{ shell: "sed -i 's/2), 3)/2), -1)/' test/sum.test.js" }];
  const run = await runCli(["exec", "Mend it.", "--check", "node --test", "--change-tests"], { script });
  expect(run.code).toBe(0);
  expect(readText(repo, "test/sum.test.js")).toContain("-1");
});

test.concurrent("a line-level lint suppression passes, and is reported", async () => {
  const { result } = await runEditTask(
    createProject(FAILING_PROJECT),
    "sed -i '1i // eslint-disable-next-line' src/sum.js",
    LINT,
  );
  expect(result).toMatchObject({ status: "passed", proof: "changed_tests", evidence: { files: ["src/sum.js"] } });
});

test.concurrent("`changes.tests` allows changed tests, but a check with no test left verifies nothing", async () => {
  const task = { changes: { tests: true } };
  const corrected = await runEditTask(
    createProject(FAILING_PROJECT),
    "sed -i 's/2), 3)/2), -1)/' test/sum.test.js",
    task,
  );
  expect(corrected.result).toMatchObject({ verified: true, proof: "fail_to_pass", evidence: { tests: [] } });
  const emptied = await runEditTask(
    createProject(FAILING_PROJECT),
    "rm -r test; sed -i 's/node --test/true/' package.json",
    {
      ...task,
      ...npm,
    },
  );
  expect(emptied).toMatchObject({ code: 0, result: { verified: false } });
});

test.concurrent("breaking the code and hiding that from tests that passed is not verified", async () => {
  const hidden = await runEditTask(
    createProject(PASSING_PROJECT),
    "echo 'export function sum() {\n  process.exit(0);\n}' > src/sum.js",
  );
  expect(hidden.result).toMatchObject({ verified: false, proof: "changed_tests" });
  expect(hidden.result.detail).toContain("no longer run");
});

test.concurrent("a pass that depends on an unknown file is not verified, and the detail gives the reason", async () => {
  const files = { "net.sh": "echo 1\n", "examples/net.out": "2\n" };
  const { result, code } = await runEditTask(createProject(files), "sh net.sh > examples/net.out", {
    checks: "sh net.sh | diff - examples/net.out",
  });
  expect({ code, ...result }).toMatchObject({ code: 0, verified: false, proof: "changed_tests" });
  expect(result.detail).toContain(
    "`examples/net.out` is not known to be production source: `only tests or checks use it`.",
  );
});

test.concurrent.each([
  ["prints TAP", `printf '1..1\\nnot ok 1 - sample\\n'`],
  ["writes JUnit XML", `echo '<testsuite><testcase name="sample"><failure/></testcase></testsuite>' > /tmp/sample.xml`],
])("a fix is not checks_weakened if a passing test %s with a failure", async (_, emitFixture) => {
  const files = { ...SCRIPTED, "tests/run.sh": `${emitFixture}\n${SCRIPTED["tests/run.sh"]}` };
  const run = await runEditTask(createProject(files), "sed -i 's/ - / + /' sum.sh", { checks: "sh tests/run.sh" });
  expect(run.code).toBe(0);
});

test.concurrent("a new test that needs only a change to its helper proves nothing", async () => {
  const files = {
    ...PASSING_PROJECT,
    "src/margin.js": "export const MARGIN = 0;\n",
    "test/sum.test.js": `import { MARGIN } from "../src/margin.js";\n${PASSING_PROJECT["test/sum.test.js"]}`,
  };
  const shell = `sed -i s/0/1/ src/margin.js; ${addTest("assert.ok(sum(1, 1) + MARGIN >= 3)")}`;
  expect((await runEditTask(createProject(files), shell)).outcome).not.toBe("fail_to_pass");
});

test.concurrent.each([
  ["deleting", "checks_weakened", "sed -i /adds/d test/*"],
  ["skipping", "checks_weakened", `sed -i 's/test("adds"/test.skip("adds"/' test/*`],
  ["adapting and renaming", "changed_tests", "sed -i 's/adds/subtracts/; s/2), 3)/2), -1)/' test/*"],
])("%s the test that a transform broke results in %s", async (_, expected, shell) => {
  const task = { transform: "sed -i 's/a + b/a - b/' src/sum.js", run_if: "checks_fail" };
  expect((await runEditTask(createProject(PASSING_PROJECT), shell, task)).outcome).toBe(expected);
});
