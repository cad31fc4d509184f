// The patch contains every change and applies to the starting tree, for any state of the checkout.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { describe, expect, test } from "@jest/globals";
import { runAgentCommand } from "../support/agent-commands.ts";
import { type BatchRun, commitFiles, git, type Project, readText, writeFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const listChangedPaths = (run: BatchRun) => run.readResult().changes.files.map(({ path }: any) => path);

const LIST_FILES =
  "find . -name .git -prune -o \\( -type f -o -type l \\) -printf '%p %y %l ' \\( -perm -u+x -printf x -o -true \\) \\( -type f -exec cksum {} \\; -o -printf '\\n' \\) | LC_ALL=C sort | cat -v";

describe.each(["auto", "copy"])("workspace: %s", (workspace) => {
  /** Runs `command` as the agent, applies the patch to the checkout, and expects the two trees to be equal. */
  async function expectRoundTrip(project: Project, command: string, cwd = project.repo) {
    const task = { sandbox: { workspace }, checks: LIST_FILES };
    const run = await runAgentCommand(project, `set -e; { ${command}\n} >/dev/null; ${LIST_FILES}`, { cwd, task });
    const inSandbox = run.toolOutput.replace(/^Exit code: 0\n|END2\n$/g, "");
    expect(run.readResult().checks[0].output).toBe(inSandbox);
    execFileSync("git", ["apply", "--whitespace=nowarn", `${project.out}/job/changes.patch`], {
      cwd,
      env: project.env,
      stdio: "pipe",
    });
    expect(execFileSync("bash", ["-c", LIST_FILES], { cwd, encoding: "utf8" })).toBe(inSandbox);
    return run;
  }

  test.concurrent("round-trips edits, renames, modes, symlinks, binaries, unusual names and type changes", async () => {
    const names = [
      "edit",
      "gone",
      "mode",
      "to-directory",
      "to-link",
      "to-file/f",
      "moved/deep/f",
      "remade/old",
      "remade/deep/old",
      "remade/same",
    ];
    const project = createProject(Object.fromEntries(names.map((name) => [name, `${name}\n`])));
    await expectRoundTrip(
      project,
      `echo -n more >> edit; rm gone; chmod +x mode; : > empty; head -c 3000 /dev/urandom > binary; mv moved there
      rm to-directory; mkdir to-directory; echo x > to-directory/f; rm -r to-file; echo x > to-file; ln -sf edit to-link
      rm -r remade; mkdir -p remade/deep; echo remade/same > remade/same; echo x > remade/deep/new
      for name in 'a b' 'q"uote' $'new\\nline' $'tab\\t' $'\\xff\\xfe' 語 -dash ':(top)x' '*' 'back\\slash'; do echo "$name" > "./$name"; done
      git init -q nested; echo x > nested/f; mkfifo pipe`,
    );
  });

  test.concurrent("round-trips the agent's commits, even if .git is deleted", async () => {
    await expectRoundTrip(
      createProject(),
      "echo two > a.txt; git commit -qam Two; git checkout -qb other; echo x > b; git add b; git commit -qm B; rm -rf .git",
    );
  });

  test.concurrent("round-trips staged, unstaged, untracked, deleted, unmerged and assume-unchanged files", async () => {
    const project = createProject({
      staged: "1\n",
      unstaged: "1\n",
      deleted: "1\n",
      assumed: "1\n",
      both: "1\n",
      idle: "1\n",
    });
    git(project.repo, "checkout", "-qb", "side");
    commitFiles(project.repo, { both: "side\n" });
    git(project.repo, "checkout", "-q", "main");
    commitFiles(project.repo, { both: "main\n" });
    expect(() => git(project.repo, "merge", "side")).toThrow();
    git(project.repo, "update-index", "--assume-unchanged", "assumed");
    writeFiles(project.repo, {
      staged: "2\n",
      unstaged: "2\n",
      assumed: "2\n",
      "new/untracked": "2\n",
      idle: "2\n",
      doomed: "2\n",
    });
    git(project.repo, "add", "staged");
    fs.rmSync(`${project.repo}/deleted`);
    const run = await expectRoundTrip(
      project,
      "for f in staged unstaged assumed new/untracked deleted both; do echo 3 >> $f; done; rm doomed",
    );
    expect(listChangedPaths(run)).not.toContain("idle");
  });

  test.concurrent("round-trips an untracked file that exceeds the snapshot's size limit", async () => {
    const project = createProject();
    writeFiles(project.repo, { "big.dat": Buffer.alloc(33 << 20, "\n".padStart(4096, "line ")) });
    const run = await expectRoundTrip(project, "echo more >> big.dat");
    expect(run.readResult().changes.files).toEqual([expect.objectContaining({ kind: "update", additions: 1 })]);
  });

  test.concurrent("round-trips in shallow, linked, shared and unborn repositories, and outside a repository", async () => {
    const project = createProject();
    commitFiles(project.repo, { b: "b\n" });
    const resolvePath = (name: string) => `${project.root}/${name}`;
    git(project.root, "clone", "-q", "--depth=1", `file://${project.repo}`, resolvePath("odd: 'a', \\b é"));
    git(resolvePath("odd: 'a', \\b é"), "checkout", "-q", "--detach");
    git(project.repo, "worktree", "add", "-q", resolvePath("linked"));
    git(project.root, "clone", "-q", "--shared", project.repo, resolvePath("borrowing"));
    for (const name of ["odd: 'a', \\b é", "linked", "borrowing"])
      await expectRoundTrip(project, "echo two >> a.txt; git commit -qam Two; git log -p", resolvePath(name));
    expect(git(resolvePath("linked"), "log", "-1", "--format=%s")).toBe("Change");
    for (const name of ["unborn", "plain"]) writeFiles(resolvePath(name), { "a.txt": "one\n" });
    git(resolvePath("unborn"), "init", "-q");
    for (const name of ["unborn", "plain"])
      await expectRoundTrip(project, "echo two >> a.txt; echo x > new", resolvePath(name));
  });

  test.concurrent("creates a patch in a read-only checkout", async () => {
    const project = createProject({ "src/a": "1\n" });
    execFileSync("chmod", ["-R", "a-w", project.repo]);
    const run = await runAgentCommand(project, "echo 2 > src/a", {
      task: { sandbox: { workspace }, checks: "grep 2 src/a" },
    });
    expect({ code: run.code, paths: listChangedPaths(run) }).toEqual({ code: 0, paths: ["src/a"] });
  });

  test.concurrent("round-trips files in a submodule", async () => {
    const project = createProject();
    commitFiles(`${project.root}/lib`, { "lib.txt": "lib\n", gone: "gone\n" });
    git(project.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", `${project.root}/lib`, "lib");
    commitFiles(project.repo);
    const run = await expectRoundTrip(
      project,
      "cd lib; echo more >> lib.txt; rm gone; echo x > new; git add -A; git commit -qm In; cd ..",
    );
    expect(listChangedPaths(run)).toEqual(["lib/gone", "lib/lib.txt", "lib/new"]);
  });

  test.concurrent("only a submodule's ignore rules apply to a new file in it", async () => {
    const project = createProject({ ".gitignore": "build/\n" });
    commitFiles(`${project.root}/lib`, { ".gitignore": "*.log\n" });
    git(project.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", `${project.root}/lib`, "lib");
    const command =
      "mkdir build lib/build; touch build/new lib/{build/new,new.log,forced.log}; git -C lib add -f forced.log";
    const run = await runAgentCommand(project, command, { task: { sandbox: { workspace } } });
    expect(listChangedPaths(run)).toEqual(["lib/build/new", "lib/forced.log"]);
  });

  test.concurrent("includes a file that violates its working-tree-encoding", async () => {
    const project = createProject({ ".gitattributes": "*.ps1 text working-tree-encoding=UTF-16\n" });
    const run = await runAgentCommand(project, "for f in a b.ps1 c; do echo x > $f; done", {
      task: { sandbox: { workspace } },
    });
    expect({ code: run.code, paths: listChangedPaths(run) }).toEqual({ code: 0, paths: ["a", "b.ps1", "c"] });
  });

  test("round-trips with the user's git settings, and honors the global ignore file", async () => {
    const project = createProject({
      ".gitattributes": "*.bat text eol=crlf\n",
      "run.bat": "a\r\nb\r\n",
      "dos.txt": "a\r\nb\r\n",
      tool: "x\n",
    });
    const settings =
      "[diff]\nnoprefix = true\nexternal = false\n[color]\nui = always\n[status]\nshowUntrackedFiles = no\n[core]\nquotePath = false\n";
    writeFiles(project.home, { ".gitconfig": settings, ".config/git/ignore": "*.mine\n" });
    git(project.repo, "config", "core.fileMode", "false");
    git(project.repo, "update-index", "--split-index");
    const run = await expectRoundTrip(project, "sed -i s/b/B/ run.bat dos.txt; chmod +x tool");
    expect(run.readResult().changes).toMatchObject({ additions: 2, deletions: 2 });
    expect((await runAgentCommand(project, "touch x.mine", { task: { sandbox: { workspace } } })).readPatch()).toBe("");
  });

  test.concurrent("a filtered file, as with LFS, is in the patch with its working tree content", async () => {
    const project = createProject();
    git(project.repo, "config", "filter.big.clean", "cksum");
    git(project.repo, "config", "filter.big.smudge", "cat");
    commitFiles(project.repo, {
      ".gitattributes": "*.big filter=big -text\n",
      "edited.big": "old\n",
      "idle.big": "idle\n",
    });
    const run = await expectRoundTrip(project, "echo new > edited.big; echo x > added.big; touch idle.big");
    expect(listChangedPaths(run)).toEqual(["added.big", "edited.big"]);
  });

  test.concurrent("git in the sandbox treats a filtered file as unmodified", async () => {
    const project = createProject({ "data.big": "content\n" });
    fs.utimesSync(`${project.repo}/data.big`, 1e9, 1e9);
    git(project.repo, "config", "filter.big.clean", "cksum");
    commitFiles(project.repo, { ".gitattributes": "*.big filter=big\n" });
    const run = await runAgentCommand(project, "git status -s; git reset -q --hard; cat data.big", {
      task: { sandbox: { workspace } },
    });
    expect(run.toolOutput).toBe("Exit code: 0\ncontent\nEND2\n");
  });

  test.concurrent("a sparse checkout stays sparse, also when the agent changes branch", async () => {
    const project = createProject({ "in/a": "1\n", "out/b": "1\n" });
    commitFiles(project.repo, { "in/a": "2\n", "out/b": "2\n" });
    git(project.repo, "config", "core.sparseCheckout", "true");
    writeFiles(project.repo, { ".git/info/sparse-checkout": "/in\n" });
    git(project.repo, "read-tree", "-mu", "HEAD");
    expect(listChangedPaths(await expectRoundTrip(project, "git checkout -q HEAD~"))).toEqual(["in/a"]);
  });

  test.concurrent("ignored files are excluded, unless they are tracked, force-added or no longer ignored", async () => {
    const project = createProject({ "tracked.log": "1\n" });
    commitFiles(project.repo, { ".gitignore": "*.log\nbuild/\nfreed/\n" });
    writeFiles(project.repo, { "build/old": "", "freed/old": "" });
    const command =
      "for f in tracked.log new.log forced.log build/new freed/new; do echo 2 > $f; done; git add -f forced.log; sed -i /freed/d .gitignore";
    expect(listChangedPaths(await runAgentCommand(project, command, { task: { sandbox: { workspace } } }))).toEqual([
      ".gitignore",
      "forced.log",
      "freed/new",
      "tracked.log",
    ]);
  });

  test.concurrent("includes a force-added file from an initially ignored directory", async () => {
    const project = createProject({ ".gitignore": "build/\n" });
    writeFiles(project.repo, { "build/old": "" });
    const run = await runAgentCommand(project, "echo x > build/new; git add -f build", {
      task: { sandbox: { workspace } },
    });
    expect(listChangedPaths(run)).toEqual(["build/new"]);
  });

  test("the user's changes during the run are neither in the patch nor reverted by it", async () => {
    const project = createProject({ "src/agent": "1\n", "src/a-user": "1\n", "src/user": "1\n" });
    const selectStep = (_: unknown, index: number) => {
      if (index === 0) return { shell: "echo 2 > src/agent" };
      writeFiles(project.repo, { "src/user": "mine\n", "src/fresh": "mine\n" });
      fs.rmSync(`${project.repo}/src/a-user`, { force: true });
      return { outputText: "Done." };
    };
    const run = await project.runBatch({ task: { sandbox: { workspace } }, args: ["--apply"], script: selectStep });
    expect(listChangedPaths(run)).toEqual(["src/agent"]);
    expect(readText(project.repo, "src/agent")).toBe("2\n");
    expect(readText(project.repo, "src/user")).toBe("mine\n");
  });

  test.concurrent("a file or directory that the agent made unreadable is still in the patch", async () => {
    const run = await runAgentCommand(
      createProject(),
      "echo x > closed; mkdir shut; echo y > shut/f; chmod 0 closed shut",
      {
        task: { sandbox: { workspace } },
      },
    );
    expect(listChangedPaths(run)).toEqual(["closed", "shut/f"]);
  });
});

test.concurrent("a file over the size limit is reported, and other changes are kept", async () => {
  const run = await runAgentCommand(createProject(), "truncate -s 300M huge; echo two > a.txt", {
    task: { repair_rounds: 0 },
  });
  expect(run.readResult()).toMatchObject({
    reason: "patch_too_large",
    exit_code: 3,
    detail: expect.stringContaining("huge"),
  });
  expect(listChangedPaths(run)).toEqual(["a.txt"]);
});

test.concurrent("a removed file counts towards the size limit, and one that was only touched does not", async () => {
  const project = createProject();
  execFileSync("truncate", ["-s", "201M", "removed", "touched"], { cwd: project.repo });
  const run = await runAgentCommand(project, "rm removed; touch touched; echo two > a.txt", {
    task: { repair_rounds: 0 },
  });
  expect(run.readResult()).toMatchObject({
    reason: "patch_too_large",
    detail: expect.stringContaining("lacks removed."),
  });
  expect(listChangedPaths(run)).toEqual(["a.txt"]);
});

test("rejects a git-ignored working directory, since its changes would be lost", async () => {
  const project = createProject({ ".gitignore": "/scratch\n" });
  writeFiles(project.repo, { "scratch/app/a.txt": "one\n" });
  const run = await project.runCli(["exec", "--out", project.out, "Edit it."], { cwd: `${project.repo}/scratch/app` });
  expect(run).toMatchObject({ code: 4, requests: [] });
  expect(run.stderr).toContain("ignores scratch/app");
});

test.concurrent("an unreadable untracked file does not fail the task", async () => {
  const project = createProject();
  fs.writeFileSync(`${project.repo}/closed`, "x", { mode: 0 });
  expect(listChangedPaths(await runAgentCommand(project, "echo two > a.txt"))).toEqual(["a.txt"]);
});

test.concurrent("a background process that keeps rewriting a file does not fail the task", async () => {
  const command = "(while :; do seq 200000 > log; done) & echo two > a.txt";
  const run = await runAgentCommand(createProject(), command, { task: { checks: "grep two a.txt" } });
  expect(run.code).toBe(0);
});

test("if PATH refers to the checkout through a symlink, commands and checks get the agent's files", async () => {
  const project = createProject({ "bin/tool.sh": "echo old\n", ".gitignore": ".env\n" });
  writeFiles(project.repo, { ".env": "asked for\n", "bin/.env": "CANARY\n" });
  const link = `${project.root}/link`;
  fs.symlinkSync(project.repo, link);
  for (const read of [[`${link}/.env`], [`${link}/.env`, project.root]]) {
    const run = await runAgentCommand(
      project,
      `echo echo new > bin/tool.sh; tool.sh; cat ${link}/.env ${link}/bin/.env 2>/dev/null`,
      {
        cwd: link,
        env: { PATH: `${link}/bin:${process.env.PATH}` },
        task: { setup: "tool.sh", checks: "tool.sh | grep new", sandbox: { read } },
      },
    );
    expect(run.code).toBe(0);
    expect(run.toolOutput).toBe("Exit code: 0\nnew\nasked for\nEND2\n");
  }
});
