import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { createTasks, getStatuses } from "../support/batches.ts";
import type { ModelRequest } from "../support/model-server.ts";
import { commitFiles, git, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const args = ["--apply"];
const createCommandScript = (commandByThread: Record<string, string>) => (request: ModelRequest, index: number) =>
  index ? { outputText: "Done." } : { shell: commandByThread[request.thread] };

test("--apply writes each passing patch atomically, and keeps a conflicting patch in the output", async () => {
  const project = createProject();
  const run = await project.runBatch({
    args,
    tasks: { ...createTasks("a", "b", "c", "same"), red: { prompt: "THREAD-red", checks: "false", repair_rounds: 0 } },
    script: createCommandScript({
      a: "echo a > a.txt",
      b: "echo b > a.txt; echo b > b.txt",
      c: "echo c > c.txt",
      same: "echo c > c.txt",
      red: "echo red > red.txt",
    }),
  });
  expect(run.code).toBe(4);
  expect(getStatuses(run)).toEqual({ a: "passed", b: "error", c: "passed", same: "passed", red: "failed" });
  expect(git(project.repo, "status", "--porcelain")).toBe(" M a.txt\n?? c.txt");
  expect(run.readResult("b")).toMatchObject({
    reason: "apply_failed",
    message: "Done.",
    detail: expect.stringContaining("a.txt"),
  });
  expect(readText(run.cloneWithPatch("b"), "b.txt")).toBe("b\n");
});

test("an edit made while the task ran is never overwritten", async () => {
  const project = createProject();
  const run = await project.runBatch({
    args,
    script(_, index) {
      if (index === 0) return { shell: "echo agent > a.txt" };
      writeFiles(project.repo, { "a.txt": "user\n" });
      return { outputText: "Done." };
    },
  });
  expect(run.code).toBe(4);
  expect(readText(project.repo, "a.txt")).toBe("user\n");
});

test.each([
  ["apply.whitespace=fix", "one\n", "one \n\n"],
  ["apply.whitespace=error", "one\n", "one \n\n"],
  ["core.autocrlf=true", "one\r\n", "one\r\ntwo\r\n"],
  ["core.autocrlf=true", "one\n", "one\ntwo\n"],
  ["core.autocrlf=input", "one\r\n", "one\r\ntwo\r\n"],
  ["core.autocrlf=false", "one\r\n", "one\ntwo\n"],
])("with %s, %j is replaced by exactly the agent's bytes", async (setting, before, after) => {
  const project = createProject({ "sub/keep": "" });
  git(project.repo, "config", ...setting.split("="));
  commitFiles(project.repo, { "a.txt": before });
  const script = [{ shell: `printf ${JSON.stringify(after)} > "$(git rev-parse --show-toplevel)/a.txt"` }];
  const run = await project.runBatch({ args, cwd: path.join(project.repo, "sub"), script });
  expect(run.code).toBe(0);
  expect(readText(project.repo, "a.txt")).toEqual(after);
});

test.each([
  ["", "false", "auto"],
  ["* text=auto", "false", "auto"],
  ["* text=auto", "false", "copy"],
  ["* text eol=crlf", "false", "auto"],
  ["", "true", "auto"],
  ["", "input", "auto"],
])(
  "with attributes %j and autocrlf=%s, every file has the agent's line endings (%s)",
  async (attributes, autocrlf, workspace) => {
    const [lf, crlf, mixed] = ["1\n2\n", "1\r\n2\r\n", "1\r\n2\n"];
    const project = createProject({
      lf,
      crlf,
      mixed,
      "to-crlf": lf,
      old: "a\nb\n",
      "kept/.gitattributes": "* -text",
      "kept/crlf": crlf,
    });
    git(project.repo, "config", "core.autocrlf", autocrlf);
    writeFiles(project.repo, { ".gitattributes": attributes, untracked: crlf });
    const expectedFiles = {
      ...{ lf: `${lf}3\n`, crlf: `${crlf}3\r\n`, mixed: `${mixed}3\r\n`, "to-crlf": `${crlf}3\r\n` },
      ...{ "kept/crlf": `${crlf}3\r\n`, untracked: `${crlf}3\r\n`, "new-lf": lf, "new-crlf": crlf, "new-mixed": mixed },
      moved: "a\nb\n",
    };
    const writes = Object.entries(expectedFiles).map(([name, text]) => `printf ${JSON.stringify(text)} > ${name}`);
    const script = [{ shell: `rm old; ${writes.join("; ")}` }];
    const run = await project.runBatch({ args, task: { sandbox: { workspace } }, script });
    expect(run.readResult()).toMatchObject({ reason: "completed" });
    expect(Object.fromEntries(Object.keys(expectedFiles).map((name) => [name, readText(project.repo, name)]))).toEqual(
      expectedFiles,
    );
  },
);

test("line endings are preserved across a resume", async () => {
  const project = createProject({ ".gitattributes": "* text=auto\n" });
  await project.runBatch({ script: [{ shell: "printf '1\\r\\n' > new" }] });
  const script = [{ shell: "printf '2\\r\\n' >> new", callId: "later" }];
  const run = await project.runCli(["resume", path.join(project.out, "job"), "Go on.", "--apply"], { script });
  expect(run.code).toBe(0);
  expect(readText(project.repo, "new")).toBe("1\r\n2\r\n");
});

test("renames, modes, binaries and submodule changes are applied to a linked worktree", async () => {
  const project = createProject();
  const worktree = path.join(project.root, "linked");
  commitFiles(path.join(project.root, "library"), { "lib.txt": "lib\n" });
  git(project.repo, "worktree", "add", "-q", worktree);
  git(
    worktree,
    "-c",
    "protocol.file.allow=always",
    "submodule",
    "add",
    "-q",
    path.join(project.root, "library"),
    "lib",
  );
  commitFiles(worktree);
  const shell = "mv a.txt 'é b.sh'; chmod +x *.sh; printf '\\0\\1' > bin; echo more >> lib/lib.txt";
  const run = await project.runBatch({ args, cwd: worktree, script: [{ shell }] });
  expect(run.code).toBe(0);
  expect(readText(worktree, "é b.sh")).toBe("one\n");
  expect(readText(worktree, "bin")).toBe("\0\x01");
  expect(readText(worktree, "lib/lib.txt")).toBe("lib\nmore\n");
  expect(fs.statSync(path.join(worktree, "é b.sh")).mode & 0o100).toBe(0o100);
  expect(git(worktree, "diff", "--cached")).toBe("");
  expect(git(project.repo, "status", "--porcelain")).toBe("");
});

test("no program is executed from a repository that is on PATH", async () => {
  const project = createProject();
  for (const name of ["flock", "timeout", "git"]) {
    fs.writeFileSync(path.join(project.repo, name), `#!/bin/sh\ntouch ${project.root}/ran\n`, { mode: 0o755 });
  }
  const env = { PATH: `.:${project.repo}:${process.env.PATH}` };
  const run = await project.runBatch({ args, env, script: [{ shell: "echo two > a.txt" }] });
  expect(readText(project.repo, "a.txt")).toBe("two\n");
  expect(run.code).toBe(0);
  expect(fs.existsSync(path.join(project.root, "ran"))).toBe(false);
});

// Root ignores directory permissions.
(process.getuid?.() ? test : test.skip)("an unwritable directory leaves every file unchanged", async () => {
  const project = createProject({ "a.txt": "one\n", "locked/b.txt": "one\n", "z.txt": "one\n" });
  const run = await project.runBatch({
    args,
    script(_, index) {
      if (index === 0) return { shell: "echo two | tee a.txt locked/b.txt z.txt" };
      fs.chmodSync(path.join(project.repo, "locked"), 0o555);
      return { outputText: "Done." };
    },
  });
  expect(run.readResult().reason).toBe("apply_failed");
  expect(git(project.repo, "status", "--porcelain")).toBe("");
});

test("--apply is rejected for a repository URL, which has no checkout", async () => {
  const project = createProject();
  const run = await project.runBatch({ args, task: { repo: `file://${project.repo}` } });
  expect(run.code).toBe(2);
  expect(run.requests).toHaveLength(0);
});
