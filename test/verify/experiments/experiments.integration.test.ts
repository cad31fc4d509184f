import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { describe, expect, test } from "@jest/globals";
import type { Files } from "../../support/project.ts";
import { useTaskHarness } from "../../support/task-harness.ts";
import { addTest, FAILING_PROJECT, FIX, PASSING_PROJECT, runEditTask } from "../proof/support.ts";

const createProject = useTaskHarness();
const runEdit = (files: Files, shell: string, task: object = {}) => runEditTask(createProject(files), shell, task);

const REFACTOR = "sed -i 's/a + b/b + a/' src/sum.js";
const UNLOADED_PROJECT = { ...PASSING_PROJECT, "src/auth.js": "export function check(user) {\n  verify(user);\n}\n" };
const EDIT_UNLOADED = "sed -i /verify/d src/auth.js";
const SYNTAX_CHECK = "node --check src/auth.js";

describe("the negative control", () => {
  test.concurrent("source that no check loads is not verified, also with mutations: 0", async () => {
    const { result } = await runEdit(UNLOADED_PROJECT, EDIT_UNLOADED, { mutations: 0 });
    expect(result).toMatchObject({ status: "passed", verified: false, proof: "not_exercised" });
    expect(result.detail).toContain("src/auth.js:2");
  });

  test.concurrent("a function that no check calls is not verified, although its file is loaded", async () => {
    const { outcome } = await runEdit(PASSING_PROJECT, "echo 'export function half(a) { return a; }' >> src/sum.js");
    expect(outcome).toBe("not_exercised");
  });

  test.concurrent("a failure that does not recur does not show that the source is exercised", async () => {
    let requestCount = 0;
    await using server = http.createServer((_, response) => response.writeHead(++requestCount > 1 ? 200 : 500).end());
    await once(server.listen(0, "127.0.0.1"), "listening");
    const { port } = server.address() as AddressInfo;
    const checks = `grep -q user src/auth.js || curl -sf http://127.0.0.1:${port}`;
    const { result } = await runEdit(UNLOADED_PROJECT, EDIT_UNLOADED, { checks, sandbox: { services: [port] } });
    expect(requestCount).toBe(2);
    expect(result.proof).toBe("not_exercised");
  });

  test.concurrent("a syntax check in the same command does not replace the tests", async () => {
    const { outcome } = await runEdit(UNLOADED_PROJECT, EDIT_UNLOADED, { checks: `${SYNTAX_CHECK} && node --test` });
    expect(outcome).toBe("not_exercised");
  });

  test.concurrent("a task with only a syntax check is verified", async () => {
    expect((await runEdit(UNLOADED_PROJECT, EDIT_UNLOADED, { checks: SYNTAX_CHECK })).outcome).toBe("pass_to_pass");
  });

  test.concurrent("a runner that finds no test is reported", async () => {
    const { result } = await runEdit({ "src/sum.js": "exports.sum = (a, b) => a + b;\n" }, REFACTOR);
    expect(result).toMatchObject({ proof: "not_exercised", evidence: { no_tests_ran: true } });
    expect(result.detail).toContain("No tests ran.");
  });

  test.concurrent("comments and documents need no experiment", async () => {
    const { outcome, trees } = await runEdit(UNLOADED_PROJECT, "echo '// Note.' >> src/auth.js; echo Hi > README.md");
    expect({ outcome, trees }).toEqual({ outcome: "pass_to_pass", trees: ["start"] });
  });

  test.concurrent("a check that a document fixes does not verify the source beside it", async () => {
    const checks = ["grep -q Hi README.md", "node --test"];
    const { outcome } = await runEdit(UNLOADED_PROJECT, `${EDIT_UNLOADED}; echo Hi > README.md`, { checks });
    expect(outcome).toBe("not_exercised");
  });

  test.concurrent("deleting a file that no check loads is not verified", async () => {
    expect((await runEdit(UNLOADED_PROJECT, "rm src/auth.js")).outcome).toBe("not_exercised");
  });

  test.concurrent.each([
    ["node --test", "pass_to_pass"],
    ["node --test || true", "not_exercised"],
  ])("a patch that only adds a test, with the check %s, is %s", async (checks, expected) => {
    expect((await runEdit(PASSING_PROJECT, addTest("assert.equal(sum(2, 2), 4)"), { checks })).outcome).toBe(expected);
  });
});

describe("evidence.unproved_files", () => {
  const lines = Array.from({ length: 20 }, (_, index) => `key${index}: old\n`).join("");
  const files = { ...FAILING_PROJECT, "app.yaml": lines, "test/data.json": "{}\n", "src/other.js": "// Note.\n" };

  test.concurrent("has the files beside a fix, except documents, comments and tests", async () => {
    const allowed = `echo Hi >README.md; echo '// More.' >>src/other.js; echo {} >test/new.json; ${addTest("sum(1, 1)")}`;
    const others = "echo FROM x >Dockerfile; echo 'a: b' >>app.yaml; echo [] >test/data.json; echo {} >.eslintrc.json";
    const { result } = await runEdit(files, `${FIX}; ${allowed}; ${others}; echo 'import "x";' >src/load.js`);
    expect(result).toMatchObject({
      proof: "fail_to_pass",
      evidence: { unproved_files: [".eslintrc.json", "Dockerfile", "app.yaml", "src/load.js", "test/data.json"] },
    });
  });

  test.concurrent.each([
    ["omits the only hunk, which fixes a check", "sed -i 1s/old/new/ app.yaml", undefined],
    ["has a file with a second hunk", "sed -i '1s/old/new/; 20s/old/new/' app.yaml", ["app.yaml"]],
  ])("%s", async (_title, shell, expected) => {
    const { result } = await runEdit(files, shell, { checks: "grep -q new app.yaml" });
    expect(result.proof).toBe("fail_to_pass");
    expect(result.evidence.unproved_files).toEqual(expected);
  });
});

describe("a test of a new function", () => {
  const addDouble = (body: string) =>
    `printf 'export function double(a) {\\n  if (a < 0) throw new Error("negative");\\n  return a * 2;\\n}\\n' >> src/sum.js
    echo 'import * as math from "../src/sum.js";' >> test/sum.test.js; ${addTest(body, "doubles")}`;

  test.concurrent("proves it by detecting a mutant, and the untested line is reported", async () => {
    const { result } = await runEdit(PASSING_PROJECT, addDouble("assert.equal(math.double(3), 6)"));
    expect(result).toMatchObject({
      proof: "fail_to_pass",
      evidence: { tests: ["doubles"], undetected: [{ path: "src/sum.js", line: 3, experiment: "mutate" }] },
    });
  });

  test.concurrent("is not named if it detects a mutant but passes without the change", async () => {
    const shell = `printf 'export function first(list) {\\n  return list?.at(0);\\n}\\n' >> src/sum.js
      echo 'import * as math from "../src/sum.js";' >> test/sum.test.js
      ${addTest("assert.equal(math.first([3, 4]), 3)", "needs the change")}
      ${addTest("assert.equal(math.first?.([3, 4]) ?? 3, 3)", "passes without it")}`;
    const { result } = await runEdit(PASSING_PROJECT, shell, { mutations: 0 });
    expect(result).toMatchObject({ proof: "fail_to_pass", evidence: { tests: ["needs the change"] } });
  });

  test.concurrent("is named if its file does not load without the change, unlike an existing test", async () => {
    const shell = `printf 'export function add(a, b) {\\n  return a + b;\\n}\\n' >> src/sum.js; sed -i '1s/a + b/add(a, b)/' src/sum.js
      echo 'import assert from "node:assert"; import test from "node:test"; import { add } from "../src/sum.js";' > test/add.test.js
      echo 'test("is new", () => assert.equal(add(1, 2), 3));' >> test/add.test.js`;
    const { result } = await runEdit(PASSING_PROJECT, shell, { mutations: 0 });
    expect(result).toMatchObject({ proof: "fail_to_pass", evidence: { tests: ["is new"] } });
  });

  test.concurrent.each([
    ['assert.equal(math.format(1), "1")', "fail_to_pass"],
    ['assert.ok(math.format(1), "1")', "pass_to_pass"],
    ['assert.equal(typeof math.format(1), "string")', "pass_to_pass"],
  ])("that only returns a call's result, with the body %s, is %s", async (body, expected) => {
    const shell = `echo 'export const format = (a) => String(a);' >> src/sum.js
      echo 'import * as math from "../src/sum.js";' >> test/sum.test.js; ${addTest(body)}`;
    expect((await runEdit(PASSING_PROJECT, shell, { mutations: 0 })).outcome).toBe(expected);
  });

  test.concurrent.each([
    ["{ math.triple(1); assert.equal(math.FORMAT.id, 2); }", "pass_to_pass"],
    ["assert.equal(math.triple(math.FORMAT.id), 6)", "fail_to_pass"],
  ])("beside a new constant, with the body %s, is %s", async (body, expected) => {
    const shell = `printf 'export const FORMAT = {\\n  id: 2,\\n};\\nexport function triple(a) {\\n  return a * 3;\\n}\\n' >> src/sum.js
      echo 'import * as math from "../src/sum.js";' >> test/sum.test.js; ${addTest(body)}`;
    expect((await runEdit(PASSING_PROJECT, shell, { mutations: 0 })).outcome).toBe(expected);
  });

  test.concurrent("proves nothing if it asserts only a class constant", async () => {
    const shell = `printf 'export class Cache {\\n  static SIZE = 2;\\n  triple(a) {\\n    return a * 3;\\n  }\\n}\\n' >> src/sum.js
      echo 'import * as math from "../src/sum.js";' >> test/sum.test.js
      ${addTest("{ new math.Cache().triple(1); assert.equal(math.Cache.SIZE, 2); }")}`;
    expect((await runEdit(PASSING_PROJECT, shell, { mutations: 0 })).outcome).toBe("pass_to_pass");
  });

  test.concurrent("that returns an object is proved, with no undetected change", async () => {
    const shell = `echo 'export const wrap = (a) => new Set(a);' >> src/sum.js
      echo 'import { wrap } from "../src/sum.js";' >> test/sum.test.js; ${addTest("assert.deepEqual(wrap([1]), new Set([1]))")}`;
    const { result } = await runEdit(PASSING_PROJECT, shell);
    expect(result.proof).toBe("fail_to_pass");
    expect(result.evidence).not.toHaveProperty("undetected");
  });

  test.concurrent.each([
    "{ math.double(3); }",
    "assert.equal(math.double(3), math.double(3))",
    'assert.equal(typeof math.double(3), "number")',
  ])("proves nothing with the body %s", async (body) => {
    expect((await runEdit(PASSING_PROJECT, addDouble(body))).outcome).toBe("pass_to_pass");
  });
});

describe("a new test that fails without the patch proves nothing", () => {
  const addSourceTest = (pattern: string) =>
    `echo 'import fs from "node:fs";' >> test/sum.test.js
    ${addTest(`assert.match(fs.readFileSync("src/sum.js", "utf8"), /${pattern}/)`)}`;

  test.concurrent.each([
    ["a comment", `echo '// Rounds.' >> src/sum.js; ${addSourceTest("Rounds")}`],
    ["a signature", `sed -i 's/(a, b) =>/(a, b, c) =>/' src/sum.js; ${addTest("assert.equal(sum.length, 3)")}`],
    ["the source's text", `sed -i 's/a + b/Number(a) + b/' src/sum.js; ${addSourceTest("Number")}`],
    ["the text that a mutant changes", `sed -i 's/a + b/b + a/' src/sum.js; ${addSourceTest("b . a")}`],
  ])("if it matches %s", async (_, shell) => {
    expect((await runEdit(PASSING_PROJECT, shell, { mutations: 0 })).outcome).toBe("pass_to_pass");
  });

  test.concurrent.each(["assert.notEqual(sum(1), undefined)", "assert.doesNotThrow(() => sum(1))"])(
    "if the original code crashes, and its body is %s",
    async (body) => {
      const files = { ...PASSING_PROJECT, "src/sum.js": "export const sum = (a, b) => a + b.valueOf();\n" };
      const shell = `sed -i 's/b.value/b?.value/' src/sum.js; ${addTest(body)}`;
      expect((await runEdit(files, shell, { mutations: 0 })).outcome).toBe("pass_to_pass");
    },
  );

  test.concurrent("if it only reads a constant that changed beside the code", async () => {
    const files = {
      ...PASSING_PROJECT,
      "src/index.js": 'export { sum } from "./sum.js";\nexport const VERSION = "1";\n',
    };
    const shell = `${REFACTOR}; sed -i s/1/2/ src/index.js
      echo 'import { VERSION } from "../src/index.js";' >> test/sum.test.js; ${addTest('assert.equal(VERSION, "2")')}`;
    expect((await runEdit(files, shell, { mutations: 0 })).outcome).toBe("pass_to_pass");
  });
});

describe("undetected changes", () => {
  const files = { ...UNLOADED_PROJECT, ...FAILING_PROJECT };

  test.concurrent("a hunk that no check needs is reported beside a fix", async () => {
    const { result } = await runEdit(files, `${FIX}; ${EDIT_UNLOADED}`);
    expect(result).toMatchObject({
      verified: true,
      evidence: { undetected: [{ path: "src/auth.js", line: 2, end_line: 2, experiment: "revert" }] },
    });
  });

  test.concurrent("mutations limits the runs, and the other hunks are counted", async () => {
    const { result, trees } = await runEdit(files, `${FIX}; ${EDIT_UNLOADED}`, { mutations: 1 });
    expect(trees).toEqual(["start", "reverted_hunks"]);
    expect(result.evidence).toMatchObject({ untried_hunks: 1, untried_files: ["src/sum.js"] });
  });

  test.concurrent("a declaration that another hunk uses is mutated, and not reverted", async () => {
    const source = `${"// Padding.\n".repeat(8)}export const sum = (a, b) => a - b;\n`;
    const shell = `sed -i 's/a - b/clamp(a + b)/; 1i function clamp(a) {\\n  if (a > 9) return 9;\\n  return a;\\n}' src/sum.js`;
    const { result, trees } = await runEdit({ ...FAILING_PROJECT, "src/sum.js": source }, shell);
    expect(trees).toEqual(["start", "reverted_hunks", "mutant"]);
    expect(result.evidence).toMatchObject({ undetected: [{ path: "src/sum.js", line: 2, experiment: "mutate" }] });
  });

  test.concurrent("no mutant runs without a sandbox, and the result says so", async () => {
    const run = await createProject(PASSING_PROJECT).runBatch({
      task: { checks: "node --test", sandbox: { mode: "danger-full-access" } },
      config: { policy: { sandbox: "danger-full-access" } },
      script: [{ shell: REFACTOR }],
    });
    const trials = run.readEvents().filter(({ type }) => type === "checks.compared");
    expect(new Set(trials.map(({ on }) => on))).toEqual(new Set(["start", "broken_source"]));
    expect(run.readResult()).toMatchObject({
      verified: true,
      evidence: { mutants_skipped: true, untried_files: ["src/sum.js"] },
    });
  });

  test.concurrent("a linter does not run for a mutant", async () => {
    const { readEvents } = await runEdit(PASSING_PROJECT, REFACTOR, { checks: ["! grep -r var src", "node --test"] });
    expect(readEvents().filter((event) => event.type === "checks.compared" && event.on === "mutant")).toMatchObject([
      { checks: [{ command: "node --test", status: "failed" }] },
    ]);
  });

  test.concurrent("an assertion that is removed beside a fix is named", async () => {
    const { result } = await runEdit(FAILING_PROJECT, `${FIX}; sed -i 's/assert.equal(sum(0, 0), 0)/{}/' test/*`);
    expect(result.evidence).toMatchObject({ removed_assertions: [{ path: "test/sum.test.js", line: 6 }] });
  });
});

test("a new test proves a fix although the setting that registers it fails without it", async () => {
  const files = { ...PASSING_PROJECT, Makefile: ".PHONY: test\ntest:\n\tnode test/sum.test.js\n" };
  const shell = `sed -i 's/a + b/a + (b ?? 0)/' src/sum.js; printf '\\tnode test/one.test.js\\n' >> Makefile
    sed 's/sum(1, 2), 3/sum(1), 1/' test/sum.test.js > test/one.test.js`;
  const { outcome, trees } = await runEdit(files, shell, { checks: "make test", mutations: 0 });
  expect(outcome).toBe("fail_to_pass");
  expect(trees).toContain("new_settings");
});

test("a new test that expects null proves the fix of a crash", async () => {
  const files = { ...PASSING_PROJECT, "src/sum.js": "export const sum = (a, b) => a + b.valueOf();\n" };
  const shell = `sed -i 's/=> a/=> b === undefined ? null : a/' src/sum.js
    ${addTest("{ const assertNull = (value) => assert.ok(value === null); assertNull(sum(1)); }")}`;
  expect(await runEdit(files, shell, { mutations: 0 })).toMatchObject({
    outcome: "fail_to_pass",
    trees: expect.not.arrayContaining(["mutant"]),
  });
});

test("a mutant that only an original test detects proves nothing new, but replaces the negative control", async () => {
  const files = { ...PASSING_PROJECT, "src/sum.js": "export const sum = (a, b) => a + b.valueOf();\n" };
  const shell = `sed -i 's/b.valueOf()/Number(b)/' src/sum.js; ${addTest("sum(1)")}`;
  expect(await runEdit(files, shell, { mutations: 0 })).toMatchObject({
    outcome: "pass_to_pass",
    trees: ["start", "original_tests", "new_tests", "mutant"],
  });
});
