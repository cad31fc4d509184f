// Commands, checks and the patch use the starting tree, regardless of the user's changes to the checkout during a run.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { renderResults } from "../../src/report/markdown/results.ts";
import { snapshotCheckout } from "../../src/workspace/snapshot/create-snapshot.ts";
import { createUniqueSleep, isRunning, runAgentCommand } from "../support/agent-commands.ts";
import {
  type BatchOptions,
  type BatchRun,
  commitFiles,
  git,
  type Project,
  readText,
  waitUntil,
  writeFiles,
} from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const GIT = "git -c user.name=U -c user.email=u@example.com -c protocol.file.allow=always";
const LIST_FILES = "find . -name .git -prune -o ! -type d -printf '%p %y %m %l ' -exec cksum {} \\; | LC_ALL=C sort";
const PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now";
const listChangedPaths = (run: BatchRun) => run.readResult().changes.files.map(({ path }: any) => path);

const runAsUser = (project: Project, command: string, cwd = project.repo) =>
  execFileSync("bash", ["-ec", `git() { command ${GIT} "$@"; }; ${command}`], {
    cwd,
    env: project.env,
    encoding: "utf8",
  });

/** Each step is a user command that runs during the model request, followed by the agent's command. */
async function runInterleaved(project: Project, steps: [user: string, agent?: string][], options: BatchOptions = {}) {
  const selectStep = (_: unknown, index: number) => {
    const [userCommand = "", shell] = steps[index] ?? [];
    runAsUser(project, userCommand, options.cwd);
    return shell ? { shell } : { outputText: "Done." };
  };
  const run = await project.runBatch({ script: selectStep, ...options });
  return { ...run, seen: run.requests.at(-1)?.outputs.at(-1) };
}

/** Runs `userCommand` after the agent's shell has started, and before it runs `agentCommand`. */
async function runDuringCommand(
  project: Project,
  userCommand: string,
  agentCommand: string,
  createOptions = (shell: string): BatchOptions => ({ script: [{ shell }] }),
) {
  const signals = `${project.root}/signals`;
  fs.mkdirSync(signals);
  const markerCommand = createUniqueSleep();
  const shell = `${markerCommand} & until [ -e ${signals}/done ]; do sleep 0.01; done; ${agentCommand}`;
  const editCheckout = async () => {
    await waitUntil(() => isRunning(markerCommand));
    runAsUser(project, `${userCommand}; touch ${signals}/done`);
  };
  const { task, ...options } = createOptions(shell);
  return project.runBatch({ task: { sandbox: { read: [signals] }, ...task }, ...options, whileRunning: editCheckout });
}

describe.each(["auto", "copy"])("workspace: %s", (workspace) => {
  const createTaskOptions = (overrides = {}) => ({ task: { sandbox: { workspace }, repair_rounds: 0, ...overrides } });

  test.concurrent("the user's edits, additions, removals, renames and type changes affect neither the agent nor the checks", async () => {
    const names = [
      "saved",
      "renamed-over",
      "gone",
      "to-directory",
      "dir/a",
      "moved/a",
      "one/a",
      "two/a",
      "run.sh",
      "é",
    ];
    const project = createProject(Object.fromEntries(names.map((name) => [name, `${name}\n`])));
    runAsUser(project, "echo dirty >> saved; echo x > untracked; chmod 600 untracked; ln -s saved link; mkdir empty");
    const before = runAsUser(project, LIST_FILES);
    const userCommand = `echo x >> saved; echo x > t; mv t renamed-over; rm gone to-directory untracked; mkdir to-directory; chmod -x run.sh
      touch to-directory/x dir/new empty/new; mv moved there; mv one three; mv two one; ln -sf é link; echo x > é`;
    const run = await runInterleaved(
      project,
      [
        ["", LIST_FILES],
        [userCommand, "true"],
        ["rm -r dir; ln -s one dir", `${LIST_FILES}`],
      ],
      createTaskOptions({ checks: LIST_FILES }),
    );
    expect(run.seen).toContain(`Exit code: 0\n${before}`);
    expect(run.readResult().checks[0].output).toBe(before);
    expect(run.readPatch()).toBe("");
  });

  test.concurrent("git in the workspace reports the starting state after the user stashes, switches and commits", async () => {
    const project = createProject({ "a.txt": "one\n", "b.txt": "one\n" });
    const head = git(project.repo, "rev-parse", "HEAD");
    const userCommand =
      "echo u > a.txt; git stash -q; git checkout -qb other; echo u > b.txt; touch c; git add .; git commit -qm U";
    const agentCommand =
      "echo x > a.txt; git stash -q; git checkout -- .; git stash pop -q; git status -sb; git stash list";
    const run = await runInterleaved(
      project,
      [[userCommand, `${agentCommand}; git rev-parse HEAD`]],
      createTaskOptions({ checks: "grep one b.txt" }),
    );
    expect(run.seen).toContain(`## main\n M a.txt\n${head}\n`);
    expect(listChangedPaths(run)).toEqual(["a.txt"]);
    expect(run.code).toBe(0);
  });

  test.each(["repository", "linked worktree", "other file system"])(
    "the starting commit survives an amend and a prune: %s",
    async (location) => {
      const project = createProject();
      const cwd = location === "linked worktree" ? `${project.root}/linked` : project.repo;
      if (cwd !== project.repo) git(project.repo, "worktree", "add", "-q", cwd);
      const head = commitFiles(cwd, { "a.txt": "start\n" });
      const scratch = location === "other file system" ? fs.mkdtempSync("/dev/shm/runner-test-") : undefined;
      const packed = `timeout 20 sh -c 'until ls ${scratch}/*/*/*/git/objects/pack/*.idx >/dev/null 2>&1; do sleep 0.02; done'`;
      const userCommand = `${scratch ? packed : ":"}; echo amended > a.txt; git commit -qa --amend -m Amended; ${PRUNE}`;
      const options = {
        cwd,
        env: { RUNNER_SCRATCH: scratch },
        ...createTaskOptions({ checks: `git show ${head}:a.txt | grep start` }),
      };
      const run = await runInterleaved(
        project,
        [
          ["", "git log"],
          [userCommand, "echo agent >> a.txt; git diff"],
        ],
        options,
      );
      if (scratch) execFileSync("sh", ["-c", 'chmod -R u+rwX "$0"; rm -rf "$0"; true', scratch], { stdio: "ignore" });
      expect(run.seen).toContain(" start\n+agent\n");
      expect(run.readPatch()).toContain(" start\n+agent\n");
      expect(run.code).toBe(0);
    },
  );

  test.concurrent("the user's commit in a submodule affects neither the agent nor the checks", async () => {
    const project = createProject();
    commitFiles(`${project.root}/lib`, { f: "lib\n" });
    runAsUser(project, `git submodule -q add ${project.root}/lib lib; git commit -qm Lib`);
    const userCommand = "cd lib; echo user > f; touch new; git add .; git commit -qm U";
    const run = await runInterleaved(
      project,
      [[userCommand, "cd lib; echo agent >> f; git status -s"]],
      createTaskOptions({ checks: "test ! -e lib/new" }),
    );
    expect(run.seen).toMatch(/^Exit code: 0\n M f\n(?!\?)/);
    expect(run.readPatch()).toContain(" lib\n+agent\n");
    expect(run.code).toBe(0);
  });

  test.concurrent("restored files have their line endings and their filter's output", async () => {
    const project = createProject();
    runAsUser(project, "git config filter.big.clean 'base64'; git config filter.big.smudge 'base64 -d'");
    const attributes = "*.big filter=big\n*.bat text eol=crlf\n*.txt text\n";
    commitFiles(project.repo, {
      ".gitattributes": attributes,
      "a.big": "real\n",
      "a.bat": "a\r\n",
      "dos.txt": "a\r\n",
    });
    const before = runAsUser(project, LIST_FILES);
    const run = await runInterleaved(
      project,
      [["rm .gitattributes a.big a.bat dos.txt"]],
      createTaskOptions({ checks: LIST_FILES }),
    );
    expect(run.readResult().checks[0].output).toBe(before);
  });

  test.concurrent("a change to a file that was too large to record fails the task, and the patch is kept", async () => {
    const project = createProject();
    writeFiles(project.repo, { "big.dat": Buffer.alloc(33 << 20) });
    const run = await runInterleaved(
      project,
      [["", "echo two > a.txt"], ["echo x >> big.dat"]],
      createTaskOptions({ checks: "true" }),
    );
    expect(run.readResult()).toMatchObject({ reason: "git_error", detail: expect.stringContaining("big.dat changed") });
    expect(listChangedPaths(run)).toEqual(["a.txt"]);
  });

  test.concurrent("a new credential file reaches neither a command nor a check", async () => {
    const project = createProject({ ".gitignore": ".env\n", "app/a": "" });
    const search = "grep -rs CANARY . /run/runner/git || true";
    const run = await runInterleaved(
      project,
      [["echo CANARY=4711 | tee .env .git/credentials > app/.env", search]],
      createTaskOptions({ checks: search }),
    );
    expect(run.readFile("transcript.jsonl")).not.toContain("CANARY=4711");
    expect(run.code).toBe(0);
  });

  describe("files that a filter encrypts", () => {
    function createEncryptedProject() {
      const project = createProject();
      runAsUser(project, "git config filter.git-crypt.clean base64; git config filter.git-crypt.smudge 'base64 -d'");
      commitFiles(project.repo, { ".gitattributes": "*.conf filter=git-crypt\n", "db.conf": "CANARY\n" });
      writeFiles(project.repo, { ".git/git-crypt/keys/default": "CANARY\n", "new.conf": "CANARY\n" });
      return project;
    }

    test.concurrent("are mounted as ciphertext, and listed as hidden", async () => {
      const run = await runAgentCommand(
        createEncryptedProject(),
        "git status -s; cat db.conf; grep -rs CANARY . /run/runner/git",
        createTaskOptions(),
      );
      expect(run.toolOutput).toBe(`Exit code: 0\n?? new.conf\n${btoa("CANARY\n")}\nEND2\n`);
      expect(run.readEvents().find(({ type }) => type === "workspace.ready").hidden).toEqual([
        ".git/git-crypt",
        "db.conf",
        "new.conf",
      ]);
      expect(run.readPatch()).toBe("");
      expect(run.readResult().left_out).toBeUndefined();
    });

    test("are reported to the model and in the result, the summary and the comment if they are changed", async () => {
      const script = [{ shell: "echo x > db.conf" }, { shell: "echo x > more.conf; rm new.conf" }];
      const run = await createEncryptedProject().runBatch({
        ...createTaskOptions({ setup: "true", checks: "true" }),
        script,
      });
      const { outputs } = run.requests.at(-1)!;
      expect(outputs[0]).toMatch(/keeps these files encrypted.*db\.conf/);
      expect(outputs[1]).toMatch(/keeps these files encrypted.*more\.conf/);
      expect(run.readResult().left_out).toEqual(
        ["db.conf", "more.conf", "new.conf"].map((name) => ({ reason: "encrypted", name })),
      );
      expect(run.stdout + run.stderr).toContain("db.conf (git keeps it encrypted)");
      expect(renderResults([{ result: run.readResult() }], {}, 60_000)).toContain("`db.conf` (git keeps it encrypted)");
    });

    test.concurrent("are plaintext if sandbox.read lists them, but never in the patch", async () => {
      const run = await runAgentCommand(
        createEncryptedProject(),
        "cat db.conf; echo x | tee -a db.conf a.txt; cp db.conf copy.conf",
        createTaskOptions({ sandbox: { workspace, read: ["db.conf"] } }),
      );
      expect(run.toolOutput).toContain("CANARY");
      expect(listChangedPaths(run)).toEqual(["a.txt"]);
    });

    test.concurrent("are not in the patch of a stash", async () => {
      const command = "echo x >> a.txt; cp db.conf copy.conf; git stash -qu";
      const run = await runAgentCommand(
        createEncryptedProject(),
        command,
        createTaskOptions({ sandbox: { workspace, read: ["db.conf"] } }),
      );
      const saved = run.readFile(run.readResult().left_out.find(({ patch }: any) => patch).patch);
      expect(saved).toContain("a.txt");
      expect(saved).not.toContain("CANARY");
    });
  });

  test.concurrent("the patch does not depend on any interleaved user actions", async () => {
    const file = fc.constantFrom("a", "d/b", "d/e/c", "d/new");
    const buildCommandArbitrary = (...commands: string[]) =>
      fc.tuple(fc.constantFrom(...commands), file).map(([command, name]) => command.replaceAll("FILE", name));
    const listEdits = (author: string) => [
      `echo ${author} >> FILE`,
      `sed -i 1i${author} FILE`,
      "rm FILE",
      "chmod +x FILE",
      "mv FILE FILE.2",
      "rm -r d; mkdir d; touch d/x",
    ];
    const inGit = [
      "git checkout -f other",
      "git checkout -f main",
      "git stash -u",
      `git commit -a --amend -m A; ${PRUNE}`,
    ];
    const step = fc.tuple(
      buildCommandArbitrary(...listEdits("user"), ...inGit),
      buildCommandArbitrary(...listEdits("agent"), "git checkout -- .", "git stash"),
    );
    async function compareRuns(steps: [user: string, agent: string][]) {
      const project = createProject({ a: "other\n", "d/new": "other\n" });
      runAsUser(project, "git branch other; rm d/new");
      commitFiles(project.repo, { a: "a\n", "d/b": "b\n", "d/e/c": "c\n" });
      const controlRun = await runInterleaved(
        project,
        steps.map(([, agentCommand]) => ["", agentCommand]),
        { ...createTaskOptions({ checks: LIST_FILES }), out: `${project.root}/calm` },
      );
      const run = await runInterleaved(
        project,
        steps.map(([userCommand, agentCommand]) => [`(${userCommand}) >/dev/null 2>&1 || true`, agentCommand]),
        createTaskOptions({ checks: LIST_FILES }),
      );
      const getOutcome = (taskRun: typeof run) => ({
        steps,
        patch: taskRun.readPatch(),
        files: taskRun.readResult().checks[0].output,
      });
      expect(getOutcome(run)).toEqual(getOutcome(controlRun));
    }
    const numRuns = Number(process.env.STARTING_TREE_RUNS ?? 3);
    await Promise.all(
      (await fc.sample(fc.array(step, { minLength: 6, maxLength: 8 }), { seed: 1, numRuns })).map(compareRuns),
    );
  }, 300_000);
});

describe("a change while a command runs", () => {
  test.each([
    ["far from the agent's", "sed -i 1iuser f"],
    ["next to the agent's", "echo user >> f"],
    ["to the mode", "chmod +x f"],
    ["that adds files", "mkdir dir; echo user | tee new > dir/new"],
  ])("an edit %s is excluded from the patch", async (_, userCommand) => {
    const project = createProject({ f: "1\n2\n3\n" });
    const run = await runDuringCommand(project, userCommand, "echo agent >> f; touch -c new dir/new");
    expect(run.readPatch()).toMatch(/^diff --git a\/f b\/f\nindex .*\n.*\n.*\n.*\n 1\n 2\n 3\n\+agent\n$/);
  });

  test.each([
    ["to the same line", "sed -i s/2/user/ f", "sed -i 's/^[2u].*/& agent/' f", "f"],
    ["to a binary file", String.raw`printf 'user\0' >> f`, "echo agent >> f", "f"],
    ["that adds the same file", "mkdir dir; echo user > dir/new", "echo agent >> dir/new", "dir/new"],
  ])("after an edit %s, the command's write is reverted and reported", async (_, userCommand, agentCommand, file) => {
    const project = createProject({ f: "1\n2\n3\n" });
    const run = await runDuringCommand(project, userCommand, `${agentCommand}; mkdir -p dir; echo agent > dir/own`);
    expect(listChangedPaths(run)).toEqual(["dir/own"]);
    expect(run.requests.at(-1)?.outputs[0]).toContain(`Make those changes again: ${file}]`);
  });

  test("a previous command's change is kept if the user makes the same one", async () => {
    const run = await runDuringCommand(createProject(), "echo two > a.txt", "sed -i s/x/y/ a.txt", (shell) => ({
      script: [{ shell: "echo two > a.txt" }, { shell }],
    }));
    expect(run.readPatch()).toContain("+two\n");
  });

  test("a transform that may have read an edit is repeated", async () => {
    const project = createProject({ f: "start\n" });
    const run = await runDuringCommand(project, "echo user > f", "cp f copy", (transform) => ({ task: { transform } }));
    expect(readText(run.cloneWithPatch(), "copy")).toBe("start\n");
  });

  test("the output is withheld if a credential file appeared", async () => {
    const run = await runDuringCommand(createProject(), "echo CANARY=4711 > .env", "cat .env");
    expect(run.requests.at(-1)?.outputs[0]).toContain("The output is withheld");
    expect(run.readFile("transcript.jsonl")).not.toContain("CANARY=4711");
  });
});

test.concurrent("the agent's edit stays in the patch when the user then makes the same one", async () => {
  const run = await runInterleaved(createProject(), [["", "echo two > a.txt"], ["sleep 0.02; echo two > a.txt"]]);
  expect(readText(run.cloneWithPatch(), "a.txt")).toBe("two\n");
});

test.concurrent("the patch excludes the user's changes when scans of a large repository are rate-limited", async () => {
  const project = createProject(
    Object.fromEntries(Array.from({ length: 2000 }, (_, index) => [`src/${index}`, `${index}\n`])),
  );
  const userCommand = "echo user >> src/1; rm src/0 src/10; touch src/new";
  const run = await runInterleaved(project, [
    ["", "cat src/*"],
    [userCommand, "echo agent >> src/1; rm src/2"],
  ]);
  expect(listChangedPaths(run)).toEqual(["src/1", "src/2"]);
  expect(readText(run.cloneWithPatch(), "src/1")).toBe("1\nagent\n");
});

test.concurrent("a directory is unchanged in the workspace when the user adds to it, removes it and recreates it", async () => {
  const project = createProject({ "dir/a": "" });
  const list = "ls dir 2>&1";
  const run = await runInterleaved(project, [
    ["touch dir/new", list],
    ["rm -r dir", list],
    ["mkdir dir; touch dir/new", list],
  ]);
  expect(run.requests.at(-1)?.outputs.map((output) => output.split("\n[")[0])).toEqual(
    Array(3).fill("Exit code: 0\na\n"),
  );
});

test("without a sandbox, the checks can read the starting commit after an amend and a prune", async () => {
  const project = createProject();
  const task = { sandbox: { mode: "danger-full-access" }, checks: "git log -p | grep +one", repair_rounds: 0 };
  const userCommand = `echo amended > a.txt; git commit -qa --amend -m Amended; ${PRUNE}`;
  const run = await runInterleaved(project, [[userCommand, "echo agent >> a.txt"]], {
    task,
    config: { policy: { sandbox: "danger-full-access" } },
  });
  expect(run.readPatch()).toContain(" one\n+agent\n");
  expect(run.code).toBe(0);
});

test("a killed run's work is recovered after the user has amended and pruned", async () => {
  const project = createProject({ "a.txt": "start\n", "dir/a": "a\n", "dir/b": "b\n" });
  const env = { RUNNER_SCRATCH: `${project.root}/scratch` };
  const sleep = createUniqueSleep();
  await project.runBatch({
    env,
    script: [{ shell: `echo agent | tee -a a.txt dir/b; ${sleep}` }],
    whileRunning: (child) => waitUntil(() => isRunning(sleep)).then(() => child.kill("SIGKILL")),
  });
  runAsUser(project, `echo amended > a.txt; rm -r dir; git commit -qa --amend -m Amended; ${PRUNE}`);
  await project.runBatch({ env, out: `${project.root}/later` });
  expect(listChangedPaths(project.openOutput())).toEqual(["a.txt", "dir/b"]);
  expect(project.openOutput().readPatch()).toContain(" start\n+agent\n");
});

/** Root may assign any group, and another user only a supplementary one. */
const foreignGroup = process.getuid!() === 0 ? 4711 : process.getgroups!().find((id) => id !== process.getgid!());

(foreignGroup === undefined ? test.skip : test).each(["src/a", "src", "build"])(
  "a task runs in a copy if %s belongs to another group",
  async (file) => {
    const project = createProject({ "src/a": "one\n", ".gitignore": "build/\n" });
    writeFiles(project.repo, { "build/a.o": "object" });
    fs.chownSync(`${project.repo}/${file}`, process.getuid!(), foreignGroup!);
    const run = await runInterleaved(project, [["", "echo two > src/a && touch src/b build/b.o && echo written"]]);
    expect(run.seen).toContain("written");
    expect(run.readFile("transcript.jsonl")).toContain(`${file} belongs to another user or group`);
  },
);

(foreignGroup === undefined ? test.skip : test).each(["committed", "untracked"])(
  "a snapshot of a large checkout finds the %s file that belongs to another group",
  async (file) => {
    const files = Array.from({ length: 600 }, (_, index) => [`src/${`${index}`.padEnd(250, "x")}`, ""]);
    const project = createProject({ ...Object.fromEntries(files), committed: "one\n" });
    writeFiles(project.repo, { untracked: "two\n" });
    fs.chownSync(`${project.repo}/${file}`, process.getuid!(), foreignGroup!);
    git(project.repo, "add", "committed");
    const { ownershipError } = await snapshotCheckout(project.repo, {
      env: project.env,
      directory: `${project.root}/snapshot`,
      out: `${project.root}/out`,
      signal: AbortSignal.timeout(60_000),
    });
    expect(ownershipError).toContain(`${file} belongs to another user or group`);
  },
);
