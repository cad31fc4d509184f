import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "@jest/globals";
import {
  type CliOptions,
  commitFiles,
  type Files,
  git,
  type Project,
  useProjects,
  writeFiles,
} from "../support/project.ts";

const createProject = useProjects();

const createTest = (title: string, assertion: string) => `test("${title}", () => assert.equal(${assertion}));\n`;
const SUM_TEST = `import assert from "node:assert";\nimport test from "node:test";\nimport { sum } from "../src/sum.js";\n${createTest("adds", "sum(1, 2), 3")}`;
const SUM_FILES = {
  "package.json": { type: "module" },
  "src/sum.js": "export const sum = (a, b) => a + b;\n",
  "test/sum.test.js": SUM_TEST,
};
const SUM_FIX = {
  "src/sum.js": "export const sum = (a, b) => a + (b ?? 0);\n",
  "test/sum.test.js": SUM_TEST + createTest("defaults to zero", "sum(1), 1"),
};

function createBranch(baseFiles: Files, changes: Files = {}): Project {
  const project = createProject(baseFiles);
  git(project.repo, "checkout", "-qb", "topic");
  commitFiles(project.repo, changes);
  return project;
}

async function runVerify(project: Project, args: string[], options: CliOptions = {}) {
  const env = { OPENAI_API_KEY: undefined, OPENAI_BASE_URL: undefined, ...options.env };
  const run = await project.runCli(["verify", "--out", project.out, ...args], { ...options, env });
  const result = run.code === 2 ? undefined : project.openOutput().readResult("verify");
  return { ...run, result, changedPaths: result?.changes?.files.map((file: any) => file.path) };
}

const listFileVersions = (directory: string) =>
  fs
    .readdirSync(directory, { recursive: true, encoding: "utf8" })
    .map((file) => `${file} ${fs.lstatSync(path.join(directory, file)).mtimeMs}`);

test("proves uncommitted work against the default branch's merge base, and does not write to the checkout", async () => {
  const project = createBranch(SUM_FILES);
  git(project.repo, "checkout", "-q", "main");
  commitFiles(project.repo, { "later.txt": "on main\n" });
  git(project.repo, "checkout", "-q", "topic");
  writeFiles(project.repo, { ...SUM_FIX, "untracked.md": "notes\n" });
  const versionsBefore = listFileVersions(project.repo);

  const run = await runVerify(project, ["--check", "node --test"]);

  expect(run).toMatchObject({
    code: 0,
    changedPaths: ["src/sum.js", "test/sum.test.js", "untracked.md"],
    result: { verified: true, proof: "fail_to_pass", steps: 0, range: { base: "main", uncommitted: true } },
  });
  expect(run.stdout).toMatch(/^Verified.*since main.*with uncommitted changes.*defaults to zero/s);
  expect(listFileVersions(project.repo)).toEqual(versionsBefore);
});

test.each([
  ["--base", "main...HEAD"],
  ["--head", "topic"],
])("%s %s omits uncommitted changes", async (...args) => {
  const project = createBranch({ "a.txt": "one\n" }, { "b.txt": "two\n" });
  writeFiles(project.repo, { "c.txt": "three\n" });
  const run = await runVerify(project, ["--check", "test ! -e c.txt", ...args]);
  expect(run).toMatchObject({ code: 0, changedPaths: ["b.txt"], result: { range: { uncommitted: false } } });
});

test("prints the output of a failed check", async () => {
  const project = createBranch({ "a.txt": "one\n" }, { "a.txt": "WRONG\n" });
  const run = await runVerify(project, ["--check", "cat a.txt; grep -q one a.txt"]);
  expect(run).toMatchObject({ code: 1, result: { reason: "checks_failed" } });
  expect(run.stdout).toMatch(/^The checks fail.*WRONG/s);
});

test("skips an empty change before setup", async () => {
  const run = await runVerify(createBranch({ "a.txt": "one\n" }), ["--check", "false", "--setup", "false"]);
  expect(run).toMatchObject({ code: 0, result: { status: "skipped", reason: "nothing_to_verify", verified: false } });
});

test("fails if the base does not exist", async () => {
  const run = await runVerify(createBranch({ "a.txt": "one\n" }), ["--check", "true", "--base", "develop"]);
  expect(run).toMatchObject({ code: 4, result: { reason: "git_error" } });
  expect(run.stdout).toContain("no branch, tag or commit named develop");
});

test("fails if a shallow clone lacks the merge base", async () => {
  const project = createBranch({ "a.txt": "one\n" }, { "a.txt": "two\n" });
  git(project.root, "clone", "-q", "--depth=1", "--no-single-branch", `file://${project.repo}`, "shallow");
  const run = await runVerify(project, ["--check", "true", "--base", "main"], { cwd: `${project.root}/shallow` });
  expect(run).toMatchObject({ code: 4, result: { detail: expect.stringContaining("git fetch --unshallow") } });
});

test("the checks see ignored dependencies at the checkout's path, from a subdirectory", async () => {
  const project = createBranch({ "app/a.txt": "one\n" }, { "app/a.txt": "two\n", ".gitignore": ".venv\n.env\n" });
  const tool = `#!/bin/sh\ncat ${project.repo}/app/a.txt a.txt\ntest ! -e ../.env\n`;
  writeFiles(project.repo, { ".venv/pyvenv.cfg": "", ".venv/bin/tool.sh": tool, ".env": "PASSWORD=private\n" });
  const env = { PATH: `${project.repo}/.venv/bin:${process.env.PATH}` };

  const run = await runVerify(project, ["--check", "tool.sh"], { cwd: `${project.repo}/app`, env });

  const baseline = project
    .openOutput()
    .readEvents("verify")
    .find((event) => event.on === "start");
  expect(baseline.checks).toMatchObject([{ status: "passed", output: "one\none\n" }]);
  expect(run.result.checks).toMatchObject([{ status: "passed", output: "two\ntwo\n" }]);
});

test("a base that fails with the dependencies of the change is no evidence of a fix", async () => {
  const createFiles = (name: string) => ({
    "package.json": { type: "module", dependencies: { [name]: "1" } },
    "src/sum.js": `export { sum } from "${name}";\n`,
  });
  const baseFiles = { ...SUM_FILES, ...createFiles("old-sum"), ".gitignore": "node_modules\n" };
  const project = createBranch(baseFiles, createFiles("new-sum"));
  writeFiles(project.repo, { "node_modules/new-sum/index.js": "exports.sum = (a, b) => a + b;\n" });

  const run = await runVerify(project, ["--check", "node --test"]);

  expect(run).toMatchObject({ code: 0, result: { verified: false, proof: null } });
  expect(run.stdout).toContain("--setup");
});

describe("a change that upgrades a dependency", () => {
  /** `packages/` stands for a registry. Version 2 renames the function. */
  const createVersion = (version: number, name: string) => ({
    "package.json": { type: "module", dependencies: { numbers: `${version}` } },
    "src/negate.js": `import numbers from "numbers";\nexport const negate = (a) => numbers.${name}(a);\n`,
  });
  const PACKAGES = {
    "packages/1/index.js": "exports.minus = (a) => -a;\n",
    "packages/2/index.js": "exports.negate = (a) => -a;\n",
  };
  const NEGATE_TEST = {
    "test/negate.test.js": `${SUM_TEST.replaceAll("sum", "negate").replace("(1, 2), 3", "(1), -1")}`,
  };
  const INSTALL = `[ -d node_modules ] || { mkdir node_modules; cp -r packages/$(grep -o '[0-9]' package.json) node_modules/numbers; }`;

  function verifyUpgrade(base: Files, change: Files, installed: 1 | 2, args: string[] = [], env = {}) {
    const baseFiles = { ...SUM_FILES, ...PACKAGES, ...createVersion(1, "minus"), ".gitignore": "node_modules\n" };
    const project = createBranch({ ...baseFiles, ...base }, change);
    writeFiles(project.repo, { "node_modules/numbers/index.js": PACKAGES[`packages/${installed}/index.js`] });
    return runVerify(project, ["--check", "node --test", "--mutations", "0", ...args], { env });
  }

  test("is not verified with the base's packages", async () => {
    const run = await verifyUpgrade(NEGATE_TEST, createVersion(2, "minus"), 1);
    expect(run.result).toMatchObject({ verified: false, proof: null, detail: expect.stringContaining("--setup") });
  });

  test("is not proved by a new test that fails on the base only with the change's packages", async () => {
    const change = { ...createVersion(2, "negate"), ...NEGATE_TEST };
    const run = await verifyUpgrade({}, change, 2, [], { GITHUB_ACTIONS: "true" });
    expect(run.result).toMatchObject({ verified: true, proof: "pass_to_pass" });
  });

  test("runs each tree with its own packages, even if setup would keep the checkout's", async () => {
    const run = await verifyUpgrade(NEGATE_TEST, createVersion(2, "negate"), 2, ["--setup", INSTALL]);
    expect(run.result).toMatchObject({ verified: true, proof: "pass_to_pass", failed_before: [] });
  });

  test("is not proved if setup installs nothing", async () => {
    const run = await verifyUpgrade(NEGATE_TEST, createVersion(2, "negate"), 2, ["--setup", "true"]);
    expect(run.result).toMatchObject({ verified: false, proof: null });
  });

  test("is not proved by the base's missing package if it removes the dependency", async () => {
    const change = { "package.json": { type: "module" }, "src/negate.js": "export const negate = (a) => -a;\n" };
    expect((await verifyUpgrade(NEGATE_TEST, change, 1)).result).toMatchObject({ verified: false, proof: null });
  });
});

test("takes setup and checks from the merge base's runner.yaml", async () => {
  const project = createBranch(
    { "a.txt": "one\n", "runner.yaml": { defaults: { setup: "cp a.txt built.txt", checks: "grep one built.txt" } } },
    { "a.txt": "two\n", "runner.yaml": { defaults: { checks: "grep two a.txt" } } },
  );
  expect(await runVerify(project, [])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("The change edits runner.yaml"),
    result: { reason: "checks_failed", checks: [{ command: "grep one built.txt", exit_code: 1 }] },
  });
});

const BUILT_FILES = { ...SUM_FILES, ".gitignore": "dist\n" };

test("a compiled test of the change is no evidence that the base fails", async () => {
  const project = createBranch(BUILT_FILES, { "src/sum.js": "export const sum = (a, b) => b + a;\n" });
  writeFiles(project.repo, {
    "dist/test/order.test.js": `import { sum } from "../../src/sum.js";\nprocess.exitCode = sum("a", "b") === "ba" ? 0 : 1;\n`,
  });
  const check = "mkdir -p dist && cp -r src test dist && cd dist && node --test";

  const run = await runVerify(project, ["--check", check, "--mutations", "0"]);

  expect(run).toMatchObject({ code: 0, result: { proof: "pass_to_pass", failed_before: [] } });
});

test.each([
  ["setup", ["--setup", "test -e dist || cp -r src dist"], { proof: "changed_tests", failed_before: [] }],
  ["nothing", [], { proof: null, detail: expect.stringContaining("--setup") }],
])("the change's build output does not fail an updated test, if %s builds it", async (_builder, args, expected) => {
  const test = SUM_TEST.replace("../src", "../dist");
  const source = "export const sum = (a, b) => a + b + 1;\n";
  const project = createBranch(
    { ...BUILT_FILES, "test/sum.test.js": test },
    { "src/sum.js": source, "test/sum.test.js": test.replace("2), 3", "2), 4") },
  );
  writeFiles(project.repo, { "dist/sum.js": source });

  const run = await runVerify(project, ["--check", "node --test", "--mutations", "0", ...args]);

  expect(run).toMatchObject({ code: 0, result: { verified: false, ...expected } });
});

test("a fix of a failing base is proved although the checkout has build output", async () => {
  const brokenFiles = { ...BUILT_FILES, "src/sum.js": "export const sum = (a, b) => a - b;\n" };
  const project = createBranch(brokenFiles, { "src/sum.js": SUM_FILES["src/sum.js"] });
  writeFiles(project.repo, { "dist/sum.js": SUM_FILES["src/sum.js"] });
  const run = await runVerify(project, ["--check", "node --test"]);
  expect(run).toMatchObject({ code: 0, result: { verified: true, proof: "fail_to_pass" } });
});

test("a change over the size limit is an error that names its largest file", async () => {
  const project = createBranch({ "a.txt": "one\n" }, { "a.txt": "two\n" });
  // Equal files are compressed and stored once, which keeps the test quick.
  const content = new Uint8Array(1 << 20);
  writeFiles(
    project.repo,
    Object.fromEntries(Array.from({ length: 201 }, (_, index) => [`data/${index}.bin`, content])),
  );
  const run = await runVerify(project, ["--check", "true"]);
  expect(run).toMatchObject({ code: 4, result: { detail: expect.stringContaining("the largest is data/0.bin") } });
});

test("setup runs on the base with its secrets, and on the change without them", async () => {
  const project = createBranch({ "a.txt": "one\n", ".gitignore": "vendor\n" }, { "a.txt": "two\n" });
  const setup = 'echo "$(cat a.txt) ${NPM_TOKEN:+with the token}"';
  await runVerify(project, ["--check", "true", "--setup", setup, "--setup-env", "NPM_TOKEN", "--mutations", "0"], {
    env: { NPM_TOKEN: "made-up-0123456789abcdef" },
  });
  const setupEvents = project
    .openOutput()
    .readEvents("verify")
    .filter(({ type }) => type === "setup.completed");
  expect(setupEvents.slice(0, 2).map(({ commands }) => commands[0].output.trim())).toEqual([
    "one with the token",
    "two",
  ]);
});

test("the checks see renames, binary files, symlinks, modes, CRLF, LFS files and a moved submodule", async () => {
  const project = createProject({
    ".gitattributes": "*.bat text eol=crlf\n*.big filter=lfs -text\n",
    "old.txt": "renamed\n",
    "run.bat": "one\r\n",
    "mode.txt": "",
  });
  const { repo, root, home } = project;
  git(repo, "lfs", "install", "--local", "--skip-repo");
  git(root, "config", "--file", `${home}/.gitconfig`, "filter.lfs.process", "git-lfs filter-process");
  commitFiles(`${root}/library`, { "version.txt": "1\n" });
  git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", `${root}/library`);
  commitFiles(repo, { "data.big": "old content\n" });
  git(repo, "checkout", "-qb", "topic");
  git(repo, "mv", "old.txt", "néw name.txt");
  fs.symlinkSync("run.bat", `${repo}/link`);
  fs.chmodSync(`${repo}/mode.txt`, 0o755);
  commitFiles(`${repo}/library`, { "version.txt": "2\n" });
  commitFiles(repo, { "image.png": Uint8Array.of(0, 65), "run.bat": "two\r\n", "data.big": "new content\n" });

  const check = "cat *name.txt link library/version.txt data.big; tail -c1 image.png; test -x mode.txt";
  const run = await runVerify(project, ["--check", `{ ${check}; } | base64 -w0`]);

  const expectedOutput = btoa("renamed\ntwo\r\n2\nnew content\nA");
  expect(run.result.checks).toMatchObject([{ status: "passed", output: expectedOutput }]);
});

test("--apply is refused for a verify task", async () => {
  const run = await createProject().runBatch({ tasks: { job: { verify: true, checks: "true" } }, args: ["--apply"] });
  expect(run).toMatchObject({ code: 2, stderr: expect.stringContaining("no patch to apply") });
});

test("a task that needs a verify task starts from the checkout", async () => {
  const run = await createBranch({ "a.txt": "one\n" }, { "a.txt": "two\n" }).runBatch({
    tasks: { gate: { verify: { base: "main" }, checks: "true" }, job: { needs: "gate", transform: "cp a.txt b.txt" } },
  });
  expect(run.readResult()).not.toHaveProperty("needs");
  expect(run.readPatch()).toContain("+two");
});

test("a manifest change that hides a failure fails, although the base has the dependencies of the change", async () => {
  const createManifest = (script: string) => `{\n  "type": "module",\n  "scripts": { "test": "${script}" }\n}\n`;
  const baseFiles = { ...SUM_FILES, ".gitignore": "node_modules\n", "src/sum.js": "export const sum = () => 0;\n" };
  const project = createBranch(
    { ...baseFiles, "package.json": createManifest("node --test") },
    { "package.json": createManifest("true") },
  );
  writeFiles(project.repo, { "node_modules/a/index.js": "" });
  const { result } = await runVerify(project, ["--base", "main", "--check", "npm test"]);
  expect(result).toMatchObject({ reason: "checks_weakened", range: { borrows_ignored: true } });
});
