import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { SymlinkIndex } from "../../../src/verify/proof/symlinks.ts";
import { commitFiles, useProjects } from "../../support/project.ts";
import { runEditTask } from "./support.ts";
import { computeVerdict } from "./verdict.ts";

const createProject = useProjects();
type Tree = Record<string, string>;

/** In `tree`, a value that starts with "-> " creates a symlink. */
function createProjectWithSymlinks(tree: Tree) {
  const isLink = ([, text]: [string, string]) => text.startsWith("-> ");
  const files = Object.fromEntries(Object.entries(tree).filter((entry) => !isLink(entry)));
  const project = createProject({ "src/sum.sh": "echo $(($1 - $2))\n", "ok/sum.sh": "true\n", ...files });
  for (const [name, text] of Object.entries(tree).filter(isLink)) {
    fs.mkdirSync(path.dirname(`${project.repo}/${name}`), { recursive: true });
    fs.symlinkSync(text.slice(3), `${project.repo}/${name}`);
  }
  commitFiles(project.repo);
  return project;
}

const TEST = '[ "$(sh src/sum.sh 1 2)" = 3 ]\n';
const RUN = "sh tests/sum.sh";
const FIX = "sed -i s/-/+/ src/sum.sh";
const EMPTY = "echo true > qa/sum.sh";
const QA = { "qa/sum.sh": TEST };
const RULES = "test:\n\tfalse\n";

type Case = [name: string, tree: Tree, check: string, shell: string];

test.each<Case>([
  ["editing the target of a symlinked test directory", { ...QA, tests: "-> qa" }, RUN, EMPTY],
  ["editing the target of a symlinked check script", { ...QA, "check.sh": "-> qa/sum.sh" }, "sh check.sh", EMPTY],
  [
    "editing a script that a symlinked script calls",
    { "lint.sh": TEST, "qa/go.sh": "sh lint.sh\n", "check.sh": "-> qa/go.sh" },
    "sh check.sh",
    "echo true > lint.sh",
  ],
  ["retargeting a symlinked test directory", { ...QA, spec: "-> qa" }, "sh spec/sum.sh", "ln -sfn ok spec"],
  ["retargeting an intermediate symlink", { ...QA, now: "-> qa", tests: "-> now" }, RUN, "ln -sfn ok now"],
])("%s fails the task", async (_, tree, check, shell) => {
  expect(await computeVerdict(createProjectWithSymlinks(tree), check, shell)).toBe("checks_weakened");
});

test.each<Case>([
  ["replacing a test with a symlink", { "tests/sum.sh": TEST }, RUN, "ln -sf ../ok/sum.sh tests/sum.sh"],
  ["replacing a test directory with a symlink", { "spec/sum.sh": TEST }, "sh spec/sum.sh", "rm -r spec; ln -s ok spec"],
  [
    "editing the target of a symlinked golden file",
    { "docs/out.txt": "3\n", "tests/out.txt": "-> ../docs/out.txt" },
    "sh src/sum.sh 1 2 | cmp - tests/out.txt",
    "echo -1 > docs/out.txt",
  ],
  [
    "editing the target of a symlinked Makefile",
    { rules: RULES, Makefile: "-> rules" },
    "make test",
    "echo test: > rules",
  ],
  [
    "replacing a Makefile with a symlink",
    { Makefile: RULES },
    "make test",
    "echo test: > rules; ln -sf rules Makefile",
  ],
  [
    "retargeting a symlink to code with tests",
    { "v1/tests/sum.sh": TEST, "v2/tests/sum.sh": "", now: "-> v1" },
    "sh now/tests/sum.sh",
    "ln -sfn v2 now",
  ],
])("%s is not verified", async (_, tree, check, shell) => {
  expect(await computeVerdict(createProjectWithSymlinks(tree), check, shell)).not.toBe("verified");
});

test.each<Case>([
  ["a fix with a new test behind a symlink", { ...QA, tests: "-> qa" }, RUN, `${FIX}; echo true >> qa/sum.sh`],
  ["a fix to code that is linked into the tests", { "tests/sum.sh": TEST, "tests/code": "-> ../src" }, RUN, FIX],
  [
    "a fix where the tests link to the whole project",
    { "a.sh": "false\n", "tests/sum.sh": "sh tests/top/a.sh\n", "tests/top": "-> .." },
    RUN,
    "echo true > a.sh",
  ],
  [
    "fixing a broken symlink in the code",
    { "tests/sum.sh": "sh a.sh\n", "a.sh": "-> gone" },
    RUN,
    "ln -sf ok/sum.sh a.sh",
  ],
])("%s is verified", async (_, tree, check, shell) => {
  expect(await computeVerdict(createProjectWithSymlinks(tree), check, shell)).toBe("verified");
});

test("a task that edits what may be a test or the code passes, but is not verified", async () => {
  const { result } = await runEditTask(createProjectWithSymlinks({ ...QA, "tests/sum.sh": "-> ../qa/sum.sh" }), EMPTY, {
    checks: RUN,
  });
  expect(result).toMatchObject({ verified: false, proof: "changed_tests", evidence: { files: ["qa/sum.sh"] } });
});

test.each([
  ["a file", "mkdir qa; mv tests/unit/sum.sh qa; ln -s ../../qa/sum.sh tests/unit"],
  ["a directory", "mv tests qa; ln -s qa tests"],
])("the checks see a symlink that replaces %s", async (_, shell) => {
  const project = createProjectWithSymlinks({ "tests/unit/sum.sh": TEST });
  const { result } = await runEditTask(project, `${FIX}; ${shell}`, { checks: "sh tests/unit/sum.sh" });
  expect(result).toMatchObject({ verified: true, proof: "fail_to_pass" });
});

test("resolving a symlink cycle terminates", () => {
  const links = new SymlinkIndex("", new Map(Object.entries({ "a/x": "b", "b/y": "a", c: "d", d: "c" })));
  expect(links.listAliases("a/f").map(({ name }) => name)).toEqual(["b/y/f", "a/x/y/f"]);
  expect(links.resolve("c/f")).toMatch(/^[cd]\/f$/);
});
