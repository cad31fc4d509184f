import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { getStatuses, listThreads } from "../support/batches.ts";
import { git, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const createAppendTask = (word: string, keys: object = {}) => ({ transform: `echo ${word} >> a.txt`, ...keys });
const listNeedIds = (result: any) => result.needs?.map(({ id }: any) => id);

test("a task starts from the working tree plus its prerequisites' patches, and its patch contains neither", async () => {
  const project = createProject({ "a.txt": "one\n", gone: "x\n", ".gitignore": "installed\n.env\n" });
  writeFiles(project.repo, { "a.txt": "mine\n", "new file": "x\n", "installed/package": "x\n", ".env": "KEY=1\n" });
  fs.rmSync(path.join(project.repo, "gone"));
  git(project.repo, "add", "new file");
  const baselineCheck = "test ! -e installed/out -a -f 'new file' -a -f installed/package -a ! -e gone -a ! -e .env";
  const run = await project.runBatch({
    tasks: {
      last: createAppendTask("last", { needs: ["items", "idle"], checks: baselineCheck }),
      items: { needs: "first", for_each: "cat a.txt", transform: "echo x > {{ item }}.md" },
      first: createAppendTask("first"),
      idle: { transform: "true" },
      rival: createAppendTask("rival"),
      both: createAppendTask("both", { needs: ["first", "rival"] }),
      blocked: createAppendTask("blocked", { needs: "both" }),
    },
    args: ["--apply"],
    out: path.join(project.repo, "installed/out"),
  });
  expect(getStatuses(run)).toMatchObject({
    last: "passed",
    first: "passed",
    rival: "error",
    both: "error",
    blocked: "not_run",
  });
  expect(listNeedIds(run.readResult("last"))).toEqual([
    "first",
    expect.stringMatching(/^items-mine-/),
    expect.stringMatching(/^items-first-/),
  ]);
  expect(run.readResult("last").start).toMatchObject({
    head: git(project.repo, "rev-parse", "HEAD"),
    uncommitted: true,
  });
  expect(run.readPatch("last").match(/^[+-]\w+/gm)).toEqual(["+last"]);
  expect(run.readResult("both").detail).toContain("The patch of rival does not apply after that of first");
  expect(run.readResult("rival").detail).toContain("give it `needs: first`");
  expect(readText(project.repo, "a.txt")).toBe("mine\nfirst\nlast\n");
  expect(readText(project.repo, "first.md")).toBe("x\n");
  expect(fs.readdirSync(path.join(project.home, ".cache/runner/checkouts"))).toEqual([]);
  expect(await project.runCli(["resume", path.join(run.out, "blocked")])).toMatchObject({ code: 2, requests: [] });
});

test("a task resumes on its original prerequisite patches, and is never applied without them", async () => {
  const project = createProject();
  const tasks = { base: { prompt: "THREAD-base" }, top: { prompt: "THREAD-top", needs: "base" } };
  const selectStep = ({ thread }: any, index: number) =>
    index ? { outputText: "Done." } : { shell: `echo ${thread} >> a.txt` };
  const run = await project.runBatch({ tasks, script: selectStep });
  const resumeTask = (id: string, ...args: string[]) =>
    project.runCli(["resume", path.join(project.out, id), "More.", ...args], { script: selectStep });

  expect((await resumeTask("top", "--apply")).code).toBe(4);
  expect(run.readResult("top").detail).toContain("patch of base");
  expect(readText(project.repo, "a.txt")).toBe("one\n");
  expect(run.readPatch("top")).toContain(" base\n+top\n+top\n");
  await resumeTask("base");
  expect(await resumeTask("top")).toMatchObject({ code: 2, stderr: expect.stringContaining("the patch of base") });

  const resumed = await project.runBatch({ tasks, script: selectStep, args: ["--resume", "--apply"] });
  expect(resumed.code).toBe(0);
  expect(listThreads(resumed)).toEqual(["top"]);
  expect(readText(project.repo, "a.txt")).toBe("one\nbase\nbase\ntop\n");
  const unchangedRun = await project.runBatch({ tasks, args: ["--resume", "--apply"] });
  expect(unchangedRun).toMatchObject({ code: 0, requests: [] });
  expect(readText(project.repo, "a.txt")).toBe("one\nbase\nbase\ntop\n");
});

test("setup secrets are withheld from code that a model wrote in a prerequisite", async () => {
  const setup = { run: 'test "$PACKAGES_TOKEN"', env: "PACKAGES_TOKEN" };
  const run = await createProject().runBatch({
    env: { PACKAGES_TOKEN: "registry-token-0123456789" },
    script: [{ shell: "echo two > a.txt" }],
    tasks: {
      model: { prompt: "x" },
      script: createAppendTask("script"),
      unknown: createAppendTask("x", { needs: "model", setup }),
      declared: {
        needs: "model",
        setup: { ...setup, inputs: "package.json" },
        transform: 'echo "[$PACKAGES_TOKEN]" > b',
      },
      scripted: createAppendTask("x", { needs: "script", setup }),
    },
  });
  expect(getStatuses(run)).toMatchObject({ unknown: "error", declared: "passed", scripted: "passed" });
  expect(run.readResult("unknown").detail).toContain(
    "without PACKAGES_TOKEN, since it may read what a model wrote for model",
  );
  expect(run.readPatch("declared")).toContain("+[]");
});

test("ignored data stays hidden after a prerequisite stops ignoring it", async () => {
  const project = createProject({ ".gitignore": "data\nsample.csv\n" });
  writeFiles(project.repo, { "data/users.csv": "name,email\n", "sample.csv": "a,b\n" });
  const dependent = {
    needs: "first",
    sandbox: { read: "sample.csv" },
    transform: "test ! -e data/users.csv; cat sample.csv",
  };
  const run = await project.runBatch({ tasks: { first: { transform: "echo sample.csv > .gitignore" }, dependent } });
  expect(run.code).toBe(0);
});

test("a virtualenv's absolute paths refer to the workspace of a task with needs", async () => {
  const project = createProject({ "a.txt": "one\n", ".gitignore": ".venv\n.env\n" });
  const tool = `#!/bin/sh\ncat ${project.repo}/a.txt\ntest ! -e ${project.repo}/.env\n`;
  writeFiles(project.repo, { ".venv/pyvenv.cfg": "", ".venv/bin/tool.sh": tool, ".env": "PASSWORD=private\n" });
  const run = await project.runBatch({
    tasks: { first: createAppendTask("first"), last: createAppendTask("last", { needs: "first", checks: "tool.sh" }) },
    env: { PATH: `${project.repo}/.venv/bin:${process.env.PATH}` },
  });
  expect(run.readResult("last").checks).toMatchObject([{ status: "passed", output: "one\nfirst\nlast\n" }]);
  expect(readText(project.repo, "a.txt")).toBe("one\n");
});
