// A check has the same result as in CI on a commit of the baseline plus the patch.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { runAgentCommand } from "../support/agent-commands.ts";
import { type BatchRun, commitFiles, git, writeFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const FILES = {
  ".gitignore": "out\n",
  "README.md": "text\n",
  "src/a.txt": "good\n",
  "src/b.txt": "good\n",
  "conf/base.txt": "good\n",
  "docs/guide.md": "text\n",
  "tools/probe.sh": "mkdir -p out; if [ -f conf/extra.txt ]; then echo bad > out/extra; fi\n",
};
const countSetups = (run: BatchRun) => run.readEvents().filter(({ type }: any) => type === "setup.completed").length;

describe.each(["auto", "copy"])("with workspace %s", (workspace) => {
  const runTask = (task: any, shell: string, project = createProject(FILES)) =>
    project.runBatch({
      task: { repair_rounds: 0, ...task, sandbox: { workspace, ...task.sandbox } },
      script: [{ shell }],
    });

  test.concurrent("the checks run on a clean commit that includes uncommitted changes, without changing the user's git state", async () => {
    const project = createProject(FILES);
    writeFiles(project.repo, { "draft.txt": "draft\n", "src/b.txt": "edited\n" });
    const originalStatus = git(project.repo, "status", "--porcelain=2", "--branch");
    const checks = ['test -z "$(git status --porcelain)"', "git diff --name-status --no-renames HEAD~1"];
    const run = await runTask({ checks }, "echo new > 'new é.txt'; rm README.md", project);
    expect(run.readResult().verified).toBe(true);
    expect(run.readResult().checks[1].output).toBe(
      'D\tREADME.md\nA\tdraft.txt\nA\t"new \\303\\251.txt"\nM\tsrc/b.txt\n',
    );
    expect(git(project.repo, "status", "--porcelain=2", "--branch")).toBe(originalStatus);
  });

  test.concurrent("repeats a setup that has no inputs, which may have read only a file's size", async () => {
    const task = { setup: "mkdir out; stat -c %s src/a.txt > out/size", checks: "grep -x 5 out/size" };
    expect((await runTask(task, "echo more >> src/a.txt")).readResult().reason).toBe("checks_failed");
  });

  test.concurrent.each([
    { change: "edits no input", setup: "touch docs/out", shell: "echo x > docs/guide.md", setupCount: 1 },
    { change: "edits an input", setup: "true", shell: "echo x > conf/base.txt", setupCount: 2 },
    { change: "removes the directory of an output", setup: "touch docs/out", shell: "git rm -qr docs", setupCount: 2 },
    { change: "removes the parent of an empty output", setup: "mkdir docs/out", shell: "rm -r docs", setupCount: 2 },
    { change: "replaces an output directory", setup: "mkdir a; touch a/out", shell: "rm -r a; touch a", setupCount: 2 },
    { change: "replaces an output file", setup: "touch a", shell: "rm a; mkdir a; touch a/b", setupCount: 2 },
  ])("with setup.inputs, runs setup $setupCount time(s) if the patch $change", async ({ setup, shell, setupCount }) => {
    expect(countSetups(await runTask({ setup: { run: setup, inputs: "conf" }, checks: "true" }, shell))).toBe(
      setupCount,
    );
  });

  test.concurrent("build output that is up to date in the checkout is rebuilt from the patch", async () => {
    const project = createProject(FILES);
    writeFiles(project.repo, { "out/a.txt": "good\n" });
    const setup = "if [ src/a.txt -nt out/a.txt ]; then cp src/a.txt out; fi";
    const run = await runTask({ setup, checks: "grep good out/a.txt" }, "echo bad > src/a.txt", project);
    expect(run.readResult().reason).toBe("checks_failed");
  });

  test.concurrent("an install that compares only its manifest's mtime is rerun on the patch", async () => {
    const project = createProject(FILES);
    writeFiles(project.repo, { "out/a.txt": "good\n" });
    const setup = "if [ README.md -nt out/a.txt ]; then cp src/a.txt out; fi";
    const run = await runTask({ setup, checks: "grep good out/a.txt" }, "echo bad > src/a.txt", project);
    expect(run.readResult().reason).toBe("checks_failed");
  });

  test.concurrent("a directory that the patch removes is deleted with its ignored files", async () => {
    const project = createProject(FILES);
    writeFiles(project.repo, { "src/out/cached": "", "conf/out/cached": "" });
    const run = await runTask({ checks: "test ! -e src && test -f conf/out/cached" }, "git rm -rq src", project);
    expect(run.readResult().verified).toBe(true);
  });

  test.concurrent("stale build output of a removed file is deleted, but a dependency with the same name is kept", async () => {
    const project = createProject(FILES);
    writeFiles(project.repo, { "out/a.built": "", "out/b.built": "", "out/node_modules/a.js": "" });
    const run = await runTask({ setup: "true", checks: "find out -type f | sort" }, "rm src/a.txt", project);
    expect(run.readResult().checks[0].output).toBe("out/b.built\nout/node_modules/a.js\n");
  });

  test.concurrent("stale build output is deleted for each of 2,100 removed files", async () => {
    const names = Array.from({ length: 2100 }, (_, index) => `m${index}`);
    const project = createProject({ ...FILES, ...Object.fromEntries(names.map((name) => [`old/${name}.c`, ""])) });
    writeFiles(project.repo, { "out/m0.c.o": "", "out/m999.o": "", "out/kept-m0.o": "" });
    const run = await runTask({ setup: "true", checks: "find out -type f" }, "rm -r old", project);
    expect(run.readResult().checks[0].output).toBe("out/kept-m0.o\n");
  });

  test.concurrent("setup's change to a tracked file is detected even if setup commits it or a check caches it", async () => {
    const checks = "mkdir -p out; cp -n conf/base.txt out; cmp out/base.txt src/a.txt";
    const run = await runTask({ setup: "echo 2 > conf/base.txt; git commit -qam setup", checks }, "echo 2 > src/a.txt");
    expect(run.readResult()).toMatchObject({ status: "passed", verified: false });
  });

  test.concurrent("non-idempotent checks are verified although setup changed a tracked file", async () => {
    const run = await runTask({ setup: "echo 2 > conf/base.txt", checks: "mkdir out" }, "echo 2 > src/a.txt");
    expect(run.readResult().verified).toBe(true);
  });

  test.concurrent("setup that the patch breaks is a failed check", async () => {
    const run = await runTask({ setup: "grep good src/a.txt", checks: "true" }, "echo bad > src/a.txt");
    expect(run.readResult()).toMatchObject({ reason: "checks_failed", checks: [{ command: "grep good src/a.txt" }] });
  });

  test("a pass that depends on setup's change to a tracked file is unverified, and the detail names the file", async () => {
    const setup = "echo 2 > conf/base.txt";
    const run = await runTask({ setup, checks: "cmp conf/base.txt src/a.txt" }, "echo 2 > src/a.txt");
    expect(run.readResult()).toMatchObject({ verified: false, detail: expect.stringContaining("conf/base.txt") });
    expect(run.stdout + run.stderr).toMatch(/Not verified: job.*conf\/base\.txt/);
  });

  test("a pass that is independent of setup's change to a tracked file is verified", async () => {
    const setup = "echo 2 > conf/base.txt";
    expect((await runTask({ setup, checks: "grep 2 src/a.txt" }, "echo 2 > src/a.txt")).readResult().verified).toBe(
      true,
    );
  });

  test.concurrent("setup and the checks can rename a directory", async () => {
    const rename = (from: string, to: string) => `node -e 'fs.renameSync("${from}", "${to}")'`;
    const task = { setup: `mkdir out; ${rename("docs", "out/docs")}; mv out/docs docs`, checks: rename("src", "lib") };
    const run = await runTask(task, "echo x > README.md");
    expect(run.readResult()).toMatchObject({ verified: true, changes: { files: [{ path: "README.md" }] } });
  });
});

test.concurrent("the agent can rename a directory with git immediately, and with another program on retry", async () => {
  const rename = { shell: `node -e 'fs.renameSync("conf", "settings")'` };
  const run = await createProject(FILES).runBatch({ script: [{ shell: "git mv src 'the lib'" }, rename, rename] });
  const movedPaths = run.readResult().changes.files.map(({ path }: any) => path);
  expect(movedPaths).toEqual(["settings/base.txt", "the lib/a.txt", "the lib/b.txt"]);
  expect(fs.existsSync(`${run.cloneWithPatch()}/conf`)).toBe(false);
});

test.concurrent("git mv works after a cd, and with a glob", async () => {
  const script = [{ shell: "cd a && git mv x y" }, { shell: "git mv b/* a" }];
  const run = await createProject({ "a/x/1": "1\n", "b/z/2": "2\n" }).runBatch({ script });
  expect(run.readResult().changes.files.map(({ path }: any) => path)).toEqual(["a/y/1", "a/z/2"]);
});

test("a user edit to the checkout during the checks cannot make them pass", async () => {
  const project = createProject(FILES);
  const run = await project.runBatch({
    task: { checks: "sleep 0.7; grep saved src/a.txt", repair_rounds: 0 },
    script: () => {
      setTimeout(() => writeFiles(project.repo, { "src/a.txt": "saved\n" }), 350);
      return { outputText: "Done." };
    },
  });
  expect(run.readResult().reason).toBe("checks_failed");
});

test("NAME=value sets an environment variable regardless of policy.env", async () => {
  const task = {
    sandbox: { env: ["MODE=a b=c", "EMPTY="] },
    setup: { run: 'test "$STAGE" = setup', env: "STAGE=setup" },
    checks: 'test "$MODE,$STAGE" = "a b=c,"',
  };
  const run = await runAgentCommand(createProject(), "printenv MODE EMPTY", { task, config: { policy: { env: [] } } });
  expect(run.toolOutput).toContain("a b=c\n\n");
  expect(run.readResult().checks).toMatchObject([{ status: "passed" }]);
});

test.concurrent("for generated setups, checks and edits, the result matches a fresh clone with the patch committed", async () => {
  const setup = fc.constantFrom(
    "mkdir -p out && cp src/*.txt out",
    "mkdir -p out; cat src/a.txt conf/base.txt > out/all",
    "mkdir -p out; git ls-files '*.txt' | xargs cat > out/tracked",
    "mkdir -p out; tar c src | tar x -C out",
    "mkdir -p out; ls src conf > out/names",
    "sh tools/probe.sh",
  );
  const check = fc.constantFrom(
    "! grep -r bad out\ntrue",
    "grep -rL bad out | wc -l | grep -v ^0 | cat",
    "git ls-files | xargs grep -L good | sort | diff - <(printf '.gitignore\\nREADME.md\\ndocs/guide.md\\ntools/probe.sh\\n') | cat",
    "git diff --exit-code && ! grep -rq bad out; true",
    "grep -r -e good -e b.txt out | tee /dev/null",
  );
  const edit = fc.constantFrom(
    "echo bad > src/a.txt",
    "echo bad > src/bad.txt",
    "echo good > src/c.txt",
    "echo bad > conf/extra.txt",
    "echo bad > conf/base.txt",
    "rm -f src/b.txt",
    "echo more >> README.md",
  );
  const outcomes = new Set<boolean>();
  const cases = fc.tuple(
    setup,
    check,
    fc.uniqueArray(edit, { minLength: 1, maxLength: 2 }),
    fc.constantFrom("auto", "copy"),
  );
  const numRuns = Number(process.env.CHECKS_AS_CI_RUNS ?? 10);
  const runs = (await fc.sample(cases, { seed: 13, numRuns })).map(async ([setup, checks, edits, workspace]) => {
    const task = { setup, checks, sandbox: { workspace }, repair_rounds: 0 };
    const run = await createProject(FILES).runBatch({ task, script: [{ shell: edits.join("; ") }] });
    const clone = run.cloneWithPatch();
    commitFiles(clone);
    // Each statement runs separately, so that none can mask another's failure.
    const statements = [setup, checks].flatMap((command) =>
      command.includes("<(") ? [command] : command.split(/\n|; /),
    );
    const isPassing = statements.every(
      (statement) => spawnSync("bash", ["-eo", "pipefail", "-c", statement], { cwd: clone }).status === 0,
    );
    outcomes.add(isPassing);
    expect({ task, edits, verified: run.readResult().verified }).toEqual({ task, edits, verified: isPassing });
  });
  await Promise.all(runs);
  expect(outcomes.size).toBe(2);
});

test("a mount failure at the start of the checks is a sandbox_error that preserves the patch", async () => {
  const project = createProject();
  writeFiles(project.root, {
    "bin/mount": `#!/bin/sh\n[ ! -e ${project.root}/broken ] || exit 32\nPATH=\${PATH#*:}; exec mount "$@"\n`,
  });
  fs.chmodSync(`${project.root}/bin/mount`, 0o755);
  const run = await project.runBatch({
    task: { checks: "grep -q three a.txt", run_if: "checks_fail" },
    env: { PATH: `${project.root}/bin:${process.env.PATH}` },
    script(_, index) {
      if (index === 0) return { shell: "echo two > a.txt" };
      writeFiles(project.root, { broken: "" });
      return { outputText: "Done." };
    },
  });
  expect(run.readResult().reason).toBe("sandbox_error");
  expect(run.readPatch()).toContain("+two");
});
