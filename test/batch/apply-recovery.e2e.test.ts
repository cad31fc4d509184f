// `--apply` through the CLI, with real kills, full disks and concurrent runs.

import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { tryLock } from "../../src/batch/lock.ts";
import { getStatuses } from "../support/batches.ts";
import { createPrivateMount } from "../support/private-mount.ts";
import { commitFiles, git, type Project, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const args = ["--apply"];

/** Returns the environment in which the CLI evaluates `code` once, before it creates a path that ends in `suffix`. */
function injectBeforeCreating({ root }: Project, suffix: string, code: string) {
  writeFiles(root, {
    "inject.cjs": `const fs = require("fs");
      let callCount = 0;
      for (const name of ["linkSync", "renameSync"]) {
        const original = fs[name];
        fs[name] = (source, destination) => {
          if (String(destination).endsWith(${JSON.stringify(suffix)}) && callCount++ === 0) ${code};
          original(source, destination);
        };
      }`,
  });
  return { NODE_OPTIONS: `--require ${root}/inject.cjs` };
}

const killBeforeCreating = (project: Project, suffix: string) =>
  injectBeforeCreating(project, suffix, 'process.kill(process.pid, "SIGKILL")');

test.each(["/b.txt", "/committed.json"])("--resume after SIGKILL before %s applies the change once", async (suffix) => {
  const project = createProject({ "a.txt": "one\n", "b.txt": "one\n" });
  writeFiles(project.repo, { "b.txt": "uncommitted\n" });
  const tasks = { job: { transform: "echo entry | tee -a a.txt b.txt" } };
  const killed = await project.runBatch({ tasks, args, env: killBeforeCreating(project, suffix) });
  expect(killed.signal).toBe("SIGKILL");
  const resumed = await project.runBatch({ tasks, args: [...args, "--resume"] });
  expect(resumed).toMatchObject({ code: 0, stderr: expect.stringContaining("Rolled back an interrupted write") });
  expect(readText(project.repo, "a.txt") + readText(project.repo, "b.txt")).toBe("one\nentry\nuncommitted\nentry\n");
});

test("a run in the superproject rolls back a killed write to a submodule before its snapshot", async () => {
  const project = createProject();
  commitFiles(path.join(project.root, "library"), { "a.txt": "one\n", "b.txt": "one\n" });
  git(
    project.repo,
    "-c",
    "protocol.file.allow=always",
    "submodule",
    "add",
    "-q",
    path.join(project.root, "library"),
    "lib",
  );
  commitFiles(project.repo);
  const tasks = { job: { transform: "echo two | tee a.txt b.txt" } };
  await project.runBatch({
    tasks,
    args,
    cwd: path.join(project.repo, "lib"),
    env: killBeforeCreating(project, "/b.txt"),
  });
  expect(readText(project.repo, "lib/a.txt")).toBe("two\n");
  const run = await project.runBatch({ tasks: { job: { transform: "cat lib/*.txt > seen" } }, out: `${project.out}2` });
  expect(run.readPatch()).toContain("+one\n+one\n");
});

test("patches that fill the disk together leave the checkout unchanged", async () => {
  const project = createProject();
  const { disk, program } = createPrivateMount(
    project,
    "size=1m",
    'git clone -q --template= . "$0"; echo uncommitted >> "$0/a.txt"',
  );
  const tasks = {
    a: { repo: disk, transform: "sed -i s/one/two/ a.txt; seq 90000 > first" },
    b: { repo: disk, transform: "seq 90000 > second" },
  };
  // The disk exists only in the CLI's mount namespace.
  const script = `cd ${disk}; { ls -A . .git; cat a.txt; } > ${project.root}/listing`;
  writeFiles(project.root, {
    "list.cjs": `process.on("exit", () => require("child_process").execSync(${JSON.stringify(script)}));`,
  });
  writeFiles(project.root, {
    "main.cjs": `process.env.NODE_OPTIONS = "--require ${project.root}/list.cjs"; require("${program}");`,
  });
  const run = await project.runBatch({ tasks, args, program: `${project.root}/main.cjs` });
  expect(getStatuses(run)).toEqual({ a: "error", b: "error" });
  expect(run.readResult("a").detail).toContain(`The disk that holds ${disk} is full`);
  expect(readText(project.root, "listing")).toMatch(/^\.:\n\.git\na\.txt\n\n.*\none\nuncommitted\n$/s);
  expect(readText(project.root, "listing")).not.toContain("runner-apply");
});

test("a patch is written to a directory on a different mount from the git directory", async () => {
  const project = createProject({ "data/a.txt": "one\n" });
  const { program } = createPrivateMount(project, "size=1m", "mount --bind data data");
  const tasks = { job: { transform: "echo two > data/a.txt", sandbox: { workspace: "copy" } } };
  const run = await project.runBatch({ tasks, args, program });
  expect(run.code).toBe(0);
  expect(readDirectory(`${project.repo}/data`)).toEqual({ "a.txt": "two\n" });
});

const readDirectory = (directory: string) =>
  Object.fromEntries(fs.readdirSync(directory).map((name) => [name, readText(directory, name)]));

test("an ignored file in a directory that becomes a symlink rejects only that patch", async () => {
  const project = createProject({ ".gitignore": "*.pyc\n", "lib/a.py": "a\n" });
  writeFiles(project.repo, { "lib/a.pyc": "compiled" });
  const tasks = { link: { transform: "rm -r lib; ln -s shared lib" }, other: { transform: "echo b > b.txt" } };
  const run = await project.runBatch({ tasks, args });
  expect(getStatuses(run)).toEqual({ link: "error", other: "passed" });
  expect(readDirectory(`${project.repo}/lib`)).toEqual({ "a.py": "a\n", "a.pyc": "compiled" });
});

test("a replaced or renamed file keeps its permissions", async () => {
  const project = createProject({ "a.txt": "one\n", "old.txt": "private\n" });
  for (const name of ["a.txt", "old.txt"]) fs.chmodSync(`${project.repo}/${name}`, 0o600);
  await project.runBatch({
    tasks: { job: { transform: "echo two > a.txt; chmod +x a.txt; mv old.txt new.txt" } },
    args,
  });
  expect(fs.statSync(`${project.repo}/a.txt`).mode & 0o777).toBe(0o700);
  expect(fs.statSync(`${project.repo}/new.txt`).mode & 0o777).toBe(0o600);
});

test("only one of two concurrent batches writes if their combined patches fail the checks", async () => {
  const project = createProject();
  const unlock = await tryLock(`${project.repo}/.git`);
  let waitingCount = 0;
  const runTask = (id: string) =>
    project.runBatch({
      args,
      out: `${project.out}-${id}`,
      tasks: { [id]: { transform: `echo x > ${id}`, checks: "test ! -e a -o ! -e b" } },
      whileRunning: (child) =>
        child.stderr?.on(
          "data",
          (text) => text.includes("Waiting for another run") && ++waitingCount === 2 && unlock?.(),
        ),
    });
  const runs = await Promise.all(["a", "b"].map(runTask));
  expect(runs.map(({ code }) => code).sort()).toEqual([0, 4]);
  expect(git(project.repo, "status", "--porcelain")).toMatch(/^\?\? [ab]$/);
});

test("SIGTERM aborts the wait for the checkout lock", async () => {
  const project = createProject();
  using _lock = { [Symbol.dispose]: (await tryLock(`${project.repo}/.git`))! };
  const run = await project.runBatch({
    args,
    tasks: { job: { transform: "echo two > a.txt" } },
    whileRunning: (child) =>
      child.stderr?.on("data", (text) => text.includes("Waiting for another run") && child.kill()),
  });
  expect(run).toMatchObject({ code: 143, stderr: expect.stringContaining("No patch was written") });
});

test("--resume does not reapply a patch whose .applied record has two lines", async () => {
  const project = createProject();
  const tasks = { job: { transform: "echo entry >> a.txt" } };
  await project.runBatch({ tasks, args });
  writeFiles(project.out, { "job/.applied": readText(project.out, "job/.applied").replace(/\w+\n$/, "") });
  const run = await project.runBatch({ tasks, args: [...args, "--resume"] });
  expect(run.code).toBe(0);
  expect(readText(project.repo, "a.txt")).toBe("one\nentry\n");
});

test("the written files pass through the checkout's smudge filter", async () => {
  const project = createProject({ ".gitattributes": "*.txt filter=case\n" });
  git(project.repo, "config", "filter.case.clean", "tr A-Z a-z");
  git(project.repo, "config", "filter.case.smudge", "tr a-z A-Z");
  await project.runBatch({ tasks: { job: { transform: "echo new > b.txt" } }, args });
  expect(readText(project.repo, "b.txt")).toBe("NEW\n");
});

test("a user edit between the merge and the write is merged and rechecked", async () => {
  const project = createProject({ "a.txt": "1\n2\n3\n" });
  const env = injectBeforeCreating(project, "/active.json", 'fs.appendFileSync("a.txt", "saved\\n")');
  const run = await project.runBatch({
    tasks: { job: { transform: "sed -i s/1/one/ a.txt", checks: "ls" } },
    args,
    env,
  });
  expect(run).toMatchObject({ code: 0, stderr: expect.stringContaining("Running the checks on the checkout") });
  expect(readText(project.repo, "a.txt")).toBe("one\n2\n3\nsaved\n");
});

test("a running batch rolls back another run's killed write before its next task starts", async () => {
  const project = createProject({ "a.txt": "one\n", "b.txt": "one\n" });
  const run = await project.runBatch({
    args: ["--concurrency", "1"],
    tasks: { first: { prompt: "Wait." }, second: { needs: "first", transform: "cat a.txt b.txt > seen" } },
    async script() {
      const tasks = { job: { transform: "echo two | tee a.txt b.txt" } };
      await project.runBatch({ tasks, args, out: `${project.out}2`, env: killBeforeCreating(project, "/b.txt") });
      return { outputText: "Done." };
    },
  });
  expect(run.stderr).toContain("Rolled back an interrupted write");
  expect(run.readPatch("second")).toContain("+one\n+one\n");
});

test("--resume does not write a hunk again that the user has reverted", async () => {
  const project = createProject({ "a.txt": "1\n2\n3\n4\n5\n" });
  const tasks = { job: { transform: "sed -i 's/1/one/; s/5/five/' a.txt" } };
  await project.runBatch({ tasks, args });
  writeFiles(project.repo, { "a.txt": "one\n2\n3\n4\n5\n" });
  await project.runBatch({ tasks, args: [...args, "--resume"] });
  expect(readText(project.repo, "a.txt")).toBe("one\n2\n3\n4\n5\n");
});

const createThenRename = { a: { transform: "seq 9 > draft" }, b: { needs: "a", transform: "mv draft final" } };

test("--resume does not create a file again that a dependent task has renamed", async () => {
  const project = createProject();
  await project.runBatch({ tasks: { a: createThenRename.a }, args });
  await project.runBatch({ tasks: createThenRename, args: [...args, "--resume"] });
  await project.runBatch({ tasks: createThenRename, args: [...args, "--resume"] });
  expect(git(project.repo, "status", "--porcelain")).toBe("?? final");
});

test("--resume applies a prerequisite again after the user has reverted it and its dependent task", async () => {
  const project = createProject();
  await project.runBatch({ tasks: createThenRename, args });
  git(project.repo, "clean", "--force");
  await project.runBatch({ tasks: createThenRename, args: [...args, "--resume"] });
  expect(git(project.repo, "status", "--porcelain")).toBe("?? final");
});

test("--resume applies a chain of edits to one line again after the user has reverted all of them", async () => {
  const project = createProject();
  const tasks = { a: { transform: "echo two > a.txt" }, b: { needs: "a", transform: "echo three > a.txt" } };
  await project.runBatch({ tasks, args });
  git(project.repo, "checkout", ".");
  await project.runBatch({ tasks, args: [...args, "--resume"] });
  expect(readText(project.repo, "a.txt")).toBe("three\n");
});

test("a chain of tasks that change one LFS file is applied", async () => {
  const project = createProject();
  git(project.repo, "config", "--file", `${project.home}/.gitconfig`, "filter.lfs.process", "git-lfs filter-process");
  git(project.repo, "lfs", "install", "--local");
  commitFiles(project.repo, { ".gitattributes": "*.bin filter=lfs -text\n", "data.bin": "0\n" });
  const tasks = {
    a: { transform: "echo a >> data.bin" },
    b: { needs: "a", transform: "echo b >> data.bin" },
    c: { needs: "b", transform: "echo c >> data.bin" },
  };
  await project.runBatch({ tasks, args });
  expect(readText(project.repo, "data.bin")).toBe("0\na\nb\nc\n");
});

test.each([
  { outcome: "is rejected if it breaks the other's check", userFiles: {}, code: 4, status: "?? a" },
  { outcome: "ignores a check that fails without it", userFiles: { c: "" }, code: 0, status: "?? a\n?? b\n?? c" },
])("a patch that overlaps another batch's write $outcome", async ({ userFiles, code, status }) => {
  const project = createProject();
  const run = await project.runBatch({
    args,
    tasks: { b: { prompt: "Go." } },
    async script(_request, index) {
      if (index > 0) return { outputText: "Done." };
      const tasks = { a: { transform: "echo x > a", checks: "test ! -e b -a ! -e c" } };
      await project.runBatch({ tasks, args, out: `${project.out}2` });
      writeFiles(project.repo, userFiles);
      return { shell: "echo x > b" };
    },
  });
  expect(run.code).toBe(code);
  expect(git(project.repo, "status", "--porcelain")).toBe(status);
});

test("the wait for the checkout's lock ends after limits.time", async () => {
  const project = createProject();
  const tasks = { job: { transform: "echo two > a.txt", limits: { time: "5s" } } };
  using _lock = { [Symbol.dispose]: (await tryLock(`${project.repo}/.git`))! };
  const run = await project.runBatch({ tasks, args });
  expect(run).toMatchObject({ code: 3, stderr: expect.stringContaining("Another run held the lock") });
  expect(readText(project.repo, "a.txt")).toBe("one\n");
});

test("a file system without hard links is written to by renames", async () => {
  const project = createProject();
  writeFiles(project.root, {
    "no-links.cjs": `require("fs").linkSync = () => { throw Object.assign(new Error("link"), { code: "EPERM" }); };`,
  });
  const env = { NODE_OPTIONS: `--require ${project.root}/no-links.cjs` };
  await project.runBatch({ tasks: { job: { transform: "echo two | tee a.txt b.txt" } }, args, env });
  expect(git(project.repo, "status", "--porcelain")).toMatch(/^ ?M a.txt\n\?\? b.txt$/);
});

test("the patch of a task with needs keeps the CRLF line endings of core.autocrlf", async () => {
  const project = createProject();
  git(project.repo, "config", "core.autocrlf", "true");
  fs.rmSync(`${project.repo}/a.txt`);
  git(project.repo, "checkout", ".");
  const tasks = { a: { transform: "echo x > b.txt" }, b: { needs: "a", transform: "sed -i s/one/two/ a.txt" } };
  await project.runBatch({ tasks, args });
  expect(readText(project.repo, "a.txt")).toBe("two\r\n");
});

test("an uncommitted file that has a secret is not saved in the preimage cache", async () => {
  const project = createProject();
  const env = { DEPLOY_TOKEN: "made-up-deploy-token" };
  writeFiles(project.repo, { "a.txt": `${env.DEPLOY_TOKEN}\n1\n2\n3\n4\n`, "b.txt": "one\n" });
  const ids = ["a.txt", "b.txt"].map((file) => git(project.repo, "hash-object", file));
  await project.runBatch({ tasks: { job: { transform: "echo two | tee -a a.txt b.txt" } }, env });
  const isCached = (id: string) =>
    fs.existsSync(`${project.home}/.cache/runner/preimages/${id.slice(0, 2)}/${id.slice(2)}`);
  expect(ids.filter(isCached)).toEqual([ids[1]]);
});
