import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { StackBuilder } from "../../src/batch/stack.ts";
import { locateRepository } from "../../src/git/location.ts";
import { removeTree } from "../../src/lib/remove-tree.ts";
import { git, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
type Project = ReturnType<typeof createProject>;
const TEXT = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

function cloneRepository(project: Project): string {
  const root = fs.mkdtempSync(path.join(project.root, "clone-"));
  git(root, "-c", "protocol.file.allow=always", "clone", "-q", "--recurse-submodules", project.repo, ".");
  return root;
}

/** Creates the patch of `script` on the project's commit. `directory` is a submodule path with a trailing slash. */
function createNeed(project: Project, id: string, script: string, directory = "") {
  const diff = `git diff --cached --binary --src-prefix=a/${directory} --dst-prefix=b/${directory}`;
  const cwd = path.join(cloneRepository(project), directory);
  return { id, patch: execFileSync("sh", ["-c", `${script}; git add -A; ${diff}`], { cwd }), isByModel: false };
}

async function stackNeeds(builder: StackBuilder, project: Project, needs: ReturnType<typeof createNeed>[]) {
  const root = cloneRepository(project);
  const branch = git(root, "branch", "--show-current");
  await builder.stackPatches(root, needs, { source: locateRepository(project.repo), out: project.out, branch });
  return { root, branch };
}

test("commits the merge of each patch on a new branch", async () => {
  const project = createProject({ "a.txt": TEXT, "type/file": "x\n" });
  using builder = new StackBuilder({ env: project.env });
  const { root, branch } = await stackNeeds(builder, project, [
    createNeed(project, "edit", String.raw`sed -i s/4/four/ a.txt; echo x >"$(printf 'caf\351 "\n.')"`),
    createNeed(project, "rename", "sed s/6/six/ a.txt >b.txt; rm -r a.txt type; ln -s b.txt type"),
  ]);
  expect(readText(root, "type")).toBe(TEXT.replace("4", "four").replace("6", "six"));
  expect(git(root, "log", "--format=%s", `${branch}..`)).toBe("The changes of rename\nThe changes of edit");
  expect(git(root, "status", "--porcelain")).toBe("");
});

test("merges patches of a file in a submodule", async () => {
  const project = createProject();
  const library = createProject({ "a.txt": TEXT });
  git(project.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library.repo, "library");
  git(project.repo, "commit", "-qm", "Add a submodule");
  using builder = new StackBuilder({ env: project.env });
  const needs = ["4", "6"].map((line) => createNeed(project, line, `sed -i /${line}/d a.txt`, "library/"));
  const { root } = await stackNeeds(builder, project, needs);
  expect(readText(root, "library/a.txt")).toBe("1\n2\n3\n5\n7\n8\n9\n");
  expect(git(root, "ls-tree", "HEAD", "library")).toMatch(/^160000/);
});

test.each(["--assume-unchanged", "--skip-worktree"])("copies an edit to a file marked %s", async (flag) => {
  const project = createProject({ "local.cfg": "old\n" });
  git(project.repo, "update-index", flag, "local.cfg");
  writeFiles(project.repo, { "local.cfg": "new\n" });
  using builder = new StackBuilder({ env: project.env });
  const { root } = await stackNeeds(builder, project, [createNeed(project, "add", "echo x >x")]);
  expect(readText(root, "local.cfg")).toBe("new\n");
});

test("removing a clone with a read-only directory leaves the modes of the user's hard-linked files", async () => {
  const project = createProject({ ".gitignore": "modules\n" });
  writeFiles(project.repo, { "modules/package/file": "x\n" });
  execFileSync("chmod", ["-R", "a-w", path.join(project.repo, "modules")]);
  using builder = new StackBuilder({ env: project.env });
  const { root } = await stackNeeds(builder, project, [createNeed(project, "add", "echo x >x")]);
  await removeTree(root);
  const { mode } = fs.statSync(path.join(project.repo, "modules/package/file"));
  await removeTree(path.join(project.repo, "modules"));
  expect({ cloneExists: fs.existsSync(root), writeBits: mode & 0o222 }).toEqual({ cloneExists: false, writeBits: 0 });
});

test("each task of a chain costs the same number of git commands", async () => {
  const project = createProject();
  const log = path.join(project.root, "trace.log");
  writeFiles(project.home, { ".gitconfig": `[trace2]\nnormalTarget = ${log}\n` });
  using builder = new StackBuilder({ env: { PATH: project.env.PATH, HOME: project.home } });
  const needs = ["w", "x", "y", "z"].map((name) => createNeed(project, name, `echo ${name} >${name}`));
  const commandCounts: number[] = [];
  for (let length = 1; length <= needs.length; length++) {
    fs.writeFileSync(log, "");
    await stackNeeds(builder, project, needs.slice(0, length));
    commandCounts.push(fs.readFileSync(log, "utf8").split(" start ").length - 1);
  }
  expect(commandCounts[0]).toBeGreaterThan(0);
  expect(new Set(commandCounts).size).toBe(1);
});
