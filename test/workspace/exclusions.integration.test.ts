// The patch contains exactly the agent's work, and anything excluded from it is reported.
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "@jest/globals";
import { renderResults } from "../../src/report/markdown/results.ts";
import { runAgentCommand } from "../support/agent-commands.ts";
import { formatPatch } from "../support/model-steps.ts";
import { type BatchRun, commitFiles, git, readText, waitUntil, writeFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const listChangedPaths = (run: BatchRun) => run.readResult().changes.files.map(({ path }: any) => path);
/** Returns a command that writes `files` as a build tool would, without naming them. */
const buildWriteCommand = (...files: string[]) =>
  `echo ${Buffer.from(files.map((file) => `mkdir -p $(dirname ${file}); echo made > ${file}`).join("\n")).toString("base64")} | base64 -d | sh`;
const buildNestingCommand = (top: string, levels: number, name: string, last = "") =>
  `perl -e 'mkdir "${top}"; chdir "${top}"; for (1..${levels}) { mkdir "${name}"; chdir "${name}" } ${last}'`;
const WRITE_FILE = 'open F, ">f"; print F "x"';

describe.each(["auto", "copy"])("workspace: %s", (workspace) => {
  const task = { sandbox: { workspace }, repair_rounds: 0 };

  test.concurrent("excludes caches even after `git add -A`, but not source directories with common names", async () => {
    const project = createProject();
    writeFiles(project.repo, { "old/__pycache__/a.pyc": "untracked", "old/__pycache__/b.pyc": "untracked" });
    const stagedCaches = buildWriteCommand(
      "src/__pycache__/a.pyc",
      ".pytest_cache/v/x",
      ".coverage",
      "old/__pycache__/a.pyc",
    );
    const others = buildWriteCommand(
      "a.pyc",
      "x.egg-info/PKG-INFO",
      "node_modules/p/i.js",
      "env/pyvenv.cfg",
      "env/bin/x",
    );
    const marked = buildWriteCommand("rust/target/CACHEDIR.TAG", "rust/target/debug/x", "app.tsbuildinfo");
    const work = buildWriteCommand("build/a.py", "src/target/b.rs", ".coveragerc");
    const run = await runAgentCommand(
      project,
      `${stagedCaches}; rm old/*/b.pyc; git add -A; ${others}; ${marked}; ${work}`,
      { task },
    );
    expect(listChangedPaths(run)).toEqual([".coveragerc", "build/a.py", "src/target/b.rs"]);
    expect(run.readResult().left_out).toBeUndefined();
  });

  test.concurrent("includes files in a cache that is tracked, and files that the agent authored or added", async () => {
    const project = createProject({ "vendored/node_modules/p/i.js": "1\n", "data.pyc": "1\n" });
    const writeCommand = buildWriteCommand(
      "vendored/node_modules/q/i.js",
      "data.pyc",
      "added/node_modules/i.js",
      "added/.tox/x",
    );
    const script = [
      { patch: formatPatch("*** Add File: typed/node_modules/i.js", "+x") },
      { shell: `${writeCommand}; git add added/node_modules added/.tox; mkdir .tox; cat > .tox/here <<END\nx\nEND` },
    ];
    expect(listChangedPaths(await project.runBatch({ task, script }))).toEqual([
      ".tox/here",
      "added/.tox/x",
      "added/node_modules/i.js",
      "data.pyc",
      "typed/node_modules/i.js",
      "vendored/node_modules/q/i.js",
    ]);
  });

  test.concurrent("includes a moved tracked fixture, but not a virtualenv staged by `git add -A`", async () => {
    const project = createProject({ "t/node_modules/a.js": "1\n" });
    const writeCommand = buildWriteCommand("env/pyvenv.cfg", "env/bin/x", "x.egg-info/PKG-INFO");
    expect(listChangedPaths(await runAgentCommand(project, `${writeCommand}; git add -A; mv t u`, { task }))).toEqual([
      "u/node_modules/a.js",
    ]);
  });

  test("reports an ignored source file to the model and in the result, but not build output", async () => {
    const project = createProject({ ".gitignore": "lib/\ndist/\n.env\n*.log\n" });
    writeFiles(project.repo, { "api/lib/old.js": "" });
    const script = [
      { patch: formatPatch("*** Add File: web/lib/format.js", "+x", "*** Add File: web/lib/kept.js", "+x") },
      { shell: "cd api && cat > lib/here.js <<END\nx\nEND" },
      { shell: `${buildWriteCommand("dist/a.js", "ui/lib/utils.ts")}; echo > run.log; git add -f web/lib/kept.js` },
      { shell: "echo A=1 > .env; git add -f .env" },
    ];
    const run = await project.runBatch({ task, script });
    const outputs = run.requests.at(-1)!.outputs;
    expect(outputs[0]).toMatch(/git add -f.*web\/lib\/format\.js/);
    expect(outputs[1]).toMatch(/git add -f.*api\/lib\/here\.js/);
    expect(run.requests).toHaveLength(5);
    expect(listChangedPaths(run)).toEqual(["web/lib/kept.js"]);
    expect(
      run
        .readResult()
        .left_out.map(({ reason, name }: any) => `${reason} ${name}`)
        .sort(),
    ).toEqual([
      "credential .env",
      "git_ignored api/lib/here.js",
      "git_ignored ui/lib/utils.ts",
      "git_ignored web/lib/format.js",
    ]);
    expect(run.stdout + run.stderr).toContain("web/lib/format.js (git ignores it)");
  });

  describe("ignored files in a directory that is moved or copied", () => {
    const ignored = { "src/version.js": "CANARY\n", "src/gen/deep/a.js": "made\n", "src/gen/__init__.py": "" };
    const tracked = { ".gitignore": "/src/version.js\n/src/gen/\n/dist/\n", "src/main.js": "main\n" };
    const createProjectWithIgnored = (extra = {}) => {
      const project = createProject(tracked);
      writeFiles(project.repo, { ...ignored, ...extra });
      return project;
    };
    const listExcludedNames = (run: BatchRun) => (run.readResult().left_out ?? []).map(({ name }: any) => name).sort();

    test.concurrent.each(["git mv src lib", "mv src lib; cat lib/version.js; git add lib", "cp -r src lib"])(
      "are excluded and reported after `%s`",
      async (command) => {
        const run = await runAgentCommand(createProjectWithIgnored(), command, { task });
        expect(listChangedPaths(run)).toEqual(["lib/main.js"]);
        expect(listExcludedNames(run)).toEqual(["lib/gen/__init__.py", "lib/gen/deep/a.js", "lib/version.js"]);
      },
    );

    test.concurrent("are excluded if the ignored directory itself is renamed", async () => {
      const run = await runAgentCommand(createProjectWithIgnored(), "mv src/gen made", { task });
      expect(run.readPatch()).toBe("");
      expect(listExcludedNames(run)).toEqual(["made/__init__.py", "made/deep/a.js"]);
    });

    test.concurrent("are excluded if setup created them", async () => {
      const setup = { run: ["mkdir src/gen; echo made > src/gen/a.js; echo CANARY > src/version.js"] };
      const run = await runAgentCommand(createProject(tracked), "git mv src lib", { task: { ...task, setup } });
      expect(listChangedPaths(run)).toEqual(["lib/main.js"]);
      expect(listExcludedNames(run)).toEqual(["lib/gen/a.js", "lib/version.js"]);
    });

    test("are reported to the model, which can add one", async () => {
      const project = createProjectWithIgnored();
      const isSaved = () => fs.existsSync(`${project.out}/job/changes.patch`);
      const steps = [
        () => ({ shell: "git mv src lib" }),
        () => ({ shell: "true", delay: waitUntil(isSaved) }),
        () => ({ shell: "git add lib/gen/deep/a.js" }),
      ];
      const run = await project.runBatch({
        task,
        script: (_: unknown, index: number) => steps[index]?.() ?? { outputText: "Done." },
      });
      expect(run.requests.at(-1)!.outputs[1]).toMatch(/git add -f.*lib\/version\.js/);
      expect(listChangedPaths(run)).toEqual(["lib/gen/deep/a.js", "lib/main.js"]);
    });

    test.concurrent("are not confused with work that has the same content", async () => {
      const project = createProjectWithIgnored({ "dist/main.js": "main\n" });
      const written = "mkdir pkg t; touch pkg/__init__.py; echo CANARY > t/version.js";
      const run = await runAgentCommand(project, `${written}; mkdir app; mv src/main.js app`, { task });
      expect(listChangedPaths(run)).toEqual(["app/main.js", "pkg/__init__.py", "t/version.js"]);
      expect(listExcludedNames(run)).toEqual([]);
    });
  });

  test("a resumed run keeps the ignored file and the fixture that its patch had", async () => {
    const project = createProject({ ".gitignore": "lib/\n" });
    const patch = formatPatch("*** Add File: lib/a.js", "+x", "*** Add File: t/node_modules/i.js", "+x");
    const run = await project.runBatch({ task, script: [{ patch }, { shell: "git add -f lib" }] });
    await project.runCli(["resume", `${project.out}/job`, "Go on."], { script: () => ({ outputText: "Resumed." }) });
    expect(run.readResult().message).toBe("Resumed.");
    expect(listChangedPaths(run)).toEqual(["lib/a.js", "t/node_modules/i.js"]);
  });

  test.concurrent("at a limit, the patch includes the agent's stash but not the user's stash or uncommitted changes", async () => {
    const project = createProject({ "a.txt": "one\n", mine: "1\n", old: "1\n" });
    writeFiles(project.repo, { old: "stashed before\n" });
    git(project.repo, "stash");
    writeFiles(project.repo, { mine: "2\n", untracked: "2\n" });
    const script = [{ shell: "echo two > a.txt; echo x > new; git stash -qu" }];
    const run = await project.runBatch({ task: { ...task, limits: { steps: 1 } }, script });
    expect(run.readResult().reason).toBe("step_limit");
    expect(listChangedPaths(run)).toEqual(["a.txt", "new"]);
    expect(run.readResult().left_out).toBeUndefined();
  });

  test("a conflicting stash is saved as a separate patch that a resumed run can apply", async () => {
    const project = createProject();
    const script = [{ shell: "echo two > a.txt; git stash -q; echo three > a.txt" }];
    const run = await project.runBatch({ task: { ...task, limits: { steps: 1 } }, script });
    const [{ patch }] = run.readResult().left_out;
    expect(run.readFile(patch)).toContain("+two");
    expect(run.readPatch()).toContain("+three");

    const resumeTask = (script: any) => project.runCli(["resume", `${project.out}/job`], { script });
    await resumeTask(() => ({ shell: "true" }));
    expect(run.readResult().left_out).toEqual([expect.objectContaining({ patch })]);
    await resumeTask(({ raw }: any) => ({
      shell: `git checkout a.txt; git apply ${/\/\S+stash-\w+\.patch/.exec(raw)}`,
    }));
    expect(run.readPatch()).toContain("+two");
    expect(run.readResult().left_out).toBeUndefined();
    expect(fs.existsSync(`${project.out}/job/${patch}`)).toBe(false);
  });

  test.each(["SIGTERM", "SIGKILL"] as const)("the agent's stash is in the patch after %s", async (signal) => {
    const project = createProject();
    const env = { RUNNER_SCRATCH: project.root };
    const run = await project.runBatch({
      task,
      env,
      script: [{ shell: "echo two > a.txt; git stash -q" }, { fault: "stall" }],
      whileRunning: (child, model) => waitUntil(() => model.requests.length === 2).then(() => child.kill(signal)),
    });
    if (signal === "SIGKILL")
      await project.runCli(["resume", `${project.out}/job`], { env, script: () => ({ outputText: "Done." }) });
    expect(run.readPatch()).toContain("+two");
  });

  test.concurrent("saves and reports the stash and unmerged commits of an agent that finishes", async () => {
    const project = createProject();
    git(project.repo, "checkout", "-qb", "users");
    commitFiles(project.repo, { theirs: "x\n" });
    git(project.repo, "checkout", "-q", "main");
    const buildAbandonCommand = (checkoutArgs: string, file: string) =>
      `git checkout -q ${checkoutArgs}; echo x > ${file}; git add .; git commit -qm X; git checkout -q main`;
    const command = `${buildAbandonCommand("-b fix", "b")}; ${buildAbandonCommand("--detach", "c")}; echo two > a.txt; git stash -q`;
    const run = await runAgentCommand(project, command, { task });
    expect(run.code).toBe(0);
    expect(run.readPatch()).toBe("");
    expect(run.readResult().left_out.map(({ reason }: any) => reason)).toEqual(["stash", "branch", "branch"]);
    for (const { patch } of run.readResult().left_out) git(project.repo, "apply", `${project.out}/job/${patch}`);
    expect(git(project.repo, "status", "-s")).toBe(" M a.txt\n?? b\n?? c");
  });

  test("does not apply a patch that reverts the user's uncommitted changes through a stash", async () => {
    const project = createProject();
    writeFiles(project.repo, { "a.txt": "mine\n" });
    const run = await runAgentCommand(project, "git stash -q; echo x > new", { task, args: ["--apply"] });
    expect(run.readResult().reason).toBe("patch_incomplete");
    expect(readText(project.repo, "a.txt")).toBe("mine\n");
  });

  test("deeply nested ignored, empty or cache directories do not fail the task, and are cleaned up", async () => {
    const project = createProject({ "a.txt": "one\n", ".gitignore": "junk\n" });
    const deep = [
      buildNestingCommand("junk", 2100, "d", WRITE_FILE),
      buildNestingCommand("empty", 500, "a-directory"),
      buildNestingCommand(".tox", 500, "a-directory", WRITE_FILE),
    ];
    const run = await runAgentCommand(project, `echo two > a.txt; ${deep.join(";")}`, {
      task,
      env: { RUNNER_SCRATCH: project.root },
    });
    expect(run.code).toBe(0);
    expect(listChangedPaths(run)).toEqual(["a.txt"]);
    await waitUntil(() => fs.readdirSync(`${project.root}/runner-${process.getuid!()}`).length === 0);
  });

  test.concurrent("an ignored path longer than PATH_MAX does not fail the task", async () => {
    const project = createProject({ "a.txt": "one\n", ".gitignore": "junk\n" });
    execFileSync("sh", ["-c", buildNestingCommand("junk", 30, "n".repeat(200), WRITE_FILE)], { cwd: project.repo });
    const run = await runAgentCommand(project, "echo two > a.txt", { task: { ...task, checks: "grep two a.txt" } });
    expect(run.readResult()).toMatchObject({ reason: "completed", verified: true });
    expect(listChangedPaths(run)).toEqual(["a.txt"]);
  });

  test.concurrent("a file whose path is too long is reported and fails the task, and other changes are kept", async () => {
    const deep = [
      buildNestingCommand("deep", 2100, "d", WRITE_FILE),
      buildNestingCommand("long", 30, "n".repeat(200), WRITE_FILE),
    ];
    const fits = buildNestingCommand("fits", 15, "n".repeat(200), WRITE_FILE);
    const run = await runAgentCommand(createProject(), `echo two > a.txt; ${fits}; ${deep.join(";")}`, { task });
    expect(run.readResult()).toMatchObject({ reason: "patch_incomplete", exit_code: 1 });
    expect(
      run
        .readResult()
        .left_out.map(({ name }: any) => name.slice(0, 4))
        .sort(),
    ).toEqual(["deep", "long"]);
    expect(listChangedPaths(run)).toEqual(["a.txt", expect.stringMatching(/^fits/)]);
  });
});

test("a tracked path that is too long for a copy fails with sandbox_error", async () => {
  const project = createProject({ [`${`${"n".repeat(200)}/`.repeat(19)}f`]: "x\n" });
  const env = { RUNNER_SCRATCH: `${project.root}/${"s".repeat(250)}` };
  const run = await project.runBatch({ task: { sandbox: { workspace: "copy" } }, env });
  expect(run.readResult()).toMatchObject({
    reason: "sandbox_error",
    detail: expect.stringMatching(/nnn.* is too long/),
  });
});

describe("at a limit", () => {
  const task = { limits: { steps: 1 } };

  test.concurrent("a complete patch is reported as saved", async () => {
    const run = await createProject().runBatch({ task, script: [{ shell: "echo two > a.txt" }] });
    expect(run.readResult().detail).toContain("The work so far is saved.");
    expect(run.readResult().partial_patch).toBeUndefined();
  });

  test("a patch that could not be written is not reported as saved", async () => {
    const project = createProject();
    const selectStep = () => {
      fs.mkdirSync(`${project.out}/job/changes.patch/in-the-way`, { recursive: true });
      return { shell: "echo two > a.txt" };
    };
    const run = await project.runBatch({ task, script: selectStep, env: { RUNNER_SCRATCH: project.root } });
    expect(run.readResult()).toMatchObject({
      partial_patch: true,
      detail: expect.stringMatching(/limit.*not be saved/),
    });
    expect(run.readResult().detail).not.toMatch(/is (kept|saved)/);
  });

  test("an incomplete patch sets partial_patch until a resumed run completes it", async () => {
    const project = createProject();
    const shell = `echo two > a.txt; ${buildNestingCommand("long", 30, "n".repeat(200), WRITE_FILE)}`;
    const run = await project.runBatch({ task, script: [{ shell }] });
    expect(run.readResult()).toMatchObject({ reason: "step_limit", partial_patch: true });
    await project.runCli(["resume", `${project.out}/job`], { script: () => ({ outputText: "Done." }) });
    expect(run.readResult().reason).toBe("completed");
    expect(run.readResult().partial_patch).toBeUndefined();
  });
});

test("`exec` does not apply an incomplete patch after give_up", async () => {
  const project = createProject();
  const shell = `echo two > a.txt; ${buildNestingCommand("long", 30, "n".repeat(200), WRITE_FILE)}`;
  const run = await project.runCli(["exec", "Work."], {
    script: [{ shell }, { call: "give_up", args: { reason: "No." } }],
  });
  expect(run.stderr).toContain("not written to the checkout");
  expect(readText(project.repo, "a.txt")).toBe("one\n");
});

test.concurrent("a stash in a linked worktree or a submodule is kept at a limit", async () => {
  const project = createProject();
  commitFiles(`${project.root}/lib`, { "lib.txt": "lib\n" });
  git(project.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", `${project.root}/lib`, "lib");
  commitFiles(project.repo);
  execFileSync("git", ["worktree", "add", "-q", `${project.root}/linked`], { cwd: project.repo });
  const runUntilLimit = (cwd: string, shell: string) =>
    project.runBatch({ cwd, task: { limits: { steps: 1 } }, script: [{ shell }] });
  expect(listChangedPaths(await runUntilLimit(project.repo, "cd lib; echo x >> lib.txt; git stash -q"))).toEqual([
    "lib/lib.txt",
  ]);
  expect(listChangedPaths(await runUntilLimit(`${project.root}/linked`, "echo x >> a.txt; git stash -q"))).toEqual([
    "a.txt",
  ]);
});

test.concurrent("a stash's patch includes a force-added ignored file, but no credential file", async () => {
  const project = createProject({ "a.txt": "one\n", ".gitignore": "lib/\n.env\n" });
  const stash = "mkdir lib; echo x > lib/a.js; echo CANARY > .env; git add -f lib .env; git stash -q";
  const limited = await project.runBatch({ task: { limits: { steps: 1 } }, script: [{ shell: stash }] });
  expect(listChangedPaths(limited)).toEqual(["lib/a.js"]);
  const finished = await runAgentCommand(project, stash);
  const saved = finished.readFile(finished.readResult().left_out[0].patch);
  expect(saved).toContain("lib/a.js");
  expect(saved).not.toContain("CANARY");
});

test("removes a stash's patch file when the agent pops the stash", async () => {
  const project = createProject();
  const isSaved = () => fs.readdirSync(`${project.out}/job`).some((name) => name.startsWith("stash-"));
  const steps = [
    () => ({ shell: "echo two > a.txt; git stash -q" }),
    () => ({ shell: "git stash pop", delay: waitUntil(isSaved) }),
  ];
  const run = await project.runBatch({
    script: (_: unknown, index: number) => steps[index]?.() ?? { outputText: "Done." },
  });
  expect(listChangedPaths(run)).toEqual(["a.txt"]);
  expect(isSaved()).toBe(false);
});

test.concurrent("a tracked directory that is moved to an ignored path is reported in the comment", async () => {
  const run = await runAgentCommand(createProject({ "src/data.txt": "x\n", ".gitignore": "lib\n" }), "mv src lib");
  expect(renderResults([{ result: run.readResult() }], {}, 60_000)).toContain("- `lib/data.txt` (git ignores it)");
});

describe("a binary file that the patch has as a delta", () => {
  const secret = `canary-${"4711".repeat(40)}`;
  const runShell = (shell: string, content = randomBytes(50_000)) =>
    createProject({ "data.bin": Buffer.concat([Buffer.alloc(1), content]), "data.gz": gzipSync(content) }).runBatch({
      task: { sandbox: { env: "DB_PASSWORD" }, repair_rounds: 0 },
      env: { DB_PASSWORD: secret },
      script: [{ shell }, { outputText: "Done." }],
    });

  test.each([
    ["that spans two insertions", 'echo "$DB_PASSWORD" >> data.bin'],
    ["in compressed data", 'echo "$DB_PASSWORD" | gzip >> data.gz'],
  ])("is omitted if it gains a secret %s", async (_, shell) => {
    expect((await runShell(shell)).readResult()).toMatchObject({ reason: "secret_in_patch", changes: { files: [] } });
  });

  test("is kept if it already had the secret", async () => {
    const run = await runShell("echo more >> data.bin", Buffer.concat([Buffer.from(secret), randomBytes(50_000)]));
    expect(run.code).toBe(0);
    expect(run.readPatch()).toContain("\ndelta ");
  });
});

describe("the secret mask", () => {
  const files = { "app.ini": "name = inventory\nport = 80\n", "notes.md": "The inventory system\n" };
  const createOptions = (extra: object) => ({
    task: { sandbox: { env: "DB_PASSWORD" }, ...extra },
    env: { DB_PASSWORD: "inventory" },
  });

  test.each([
    ["on the same line", "printf 'name = ***\\nport = 81\\n' > app.ini"],
    ["on a line that changed too", "printf 'title=\"***\"\\nport = 80\\n' > app.ini"],
    ["in another file", "rm app.ini; printf 'name = ***\\n' > new.ini"],
  ])("over a secret %s is never applied, even at a limit", async (_, shell) => {
    const project = createProject(files);
    const run = await project.runBatch({
      ...createOptions({ limits: { steps: 1 } }),
      args: ["--apply"],
      script: [{ shell }],
    });
    expect(run.readResult()).toMatchObject({ reason: "secret_in_patch", detail: expect.stringContaining("The mask") });
    expect(git(project.repo, "status", "-s")).toBe("");
  });

  test("is reported to the agent, which can restore the secret", async () => {
    const repair = { shell: "git checkout app.ini; sed -i s/80/81/ app.ini" };
    const script = [{ shell: "printf 'name = ***\\nport = 81\\n' > app.ini" }, { outputText: "Done." }, repair];
    const run = await createProject(files).runBatch({ ...createOptions({}), script });
    expect(run.code).toBe(0);
    expect(readText(run.cloneWithPatch(), "app.ini")).toBe("name = inventory\nport = 81\n");
  });

  test("is not confused with a Markdown rule or emphasis", async () => {
    const run = await runAgentCommand(
      createProject(files),
      "printf 'The ***stock*** list\\n\\n***\\n' > notes.md",
      createOptions({}),
    );
    expect(run.code).toBe(0);
  });
});
