// Copied workspaces are isolated from each other.
import { execSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { copyDirectory } from "../../src/workspace/copy-directory.ts";
import { runAgentCommand } from "../support/agent-commands.ts";
import { commitFiles, readText, useProjects, writeFiles } from "../support/project.ts";
import { createRestrictedHost } from "../support/restricted-host.ts";

const createProject = useProjects();
const sandbox = { workspace: "copy" };
const FILES = {
  "a.txt": "one\n",
  "same.txt": "one\n",
  "run.sh": "true\n",
  "d/e/f": "f\n",
  "g/h": "h\n",
  "one/x": "1\n",
  "two/x": "2\n",
};
const PRINT_STATE =
  "find . -path ./.git -prune -o -printf '%p %y %m\\n' | sort; cat same.txt d/e/f one/x; git status -s";
const MUTATE_FILES =
  "cp -p same.txt /tmp/was; echo two > same.txt; touch -r /tmp/was same.txt; rm -r d; ln -s /etc d; chmod -x run.sh; " +
  "mv one three; mv two one; mv three two; mkdir -p x/y; git rm -q --cached g/h; chmod 0 x g";

test.each([[[]], [["echo made > made"]]])(
  "changes by the baseline checks do not affect the next copy (setup: %j)",
  async (setup) => {
    const run = await createProject(FILES).runBatch({ task: { setup, sandbox, checks: [PRINT_STATE, MUTATE_FILES] } });
    const before = run.readEvents().find(({ on }) => on === "start").checks[0];
    expect(run.readResult().checks[0]).toMatchObject({ status: "passed", output: before.output });
  },
);

/** Runs two tasks sequentially, and returns the state of each copy before the task modified it. */
async function runTasksSequentially(project: ReturnType<typeof createProject>, onBetweenTasks = () => {}, delayMs = 0) {
  const run = await project.runBatch({
    tasks: { a: { prompt: "THREAD-a", sandbox }, b: { prompt: "THREAD-b", sandbox } },
    args: ["--concurrency", "1"],
    script({ thread }, step) {
      if (step === 1 && thread === "a") onBetweenTasks();
      return step
        ? { outputText: "Done.", delay: thread === "a" ? delayMs : 0 }
        : { shell: `${PRINT_STATE}; ${MUTATE_FILES}` };
    },
  });
  return run.requests.flatMap(({ outputs }) => outputs);
}

test("changes to one task's copy do not affect the next task", async () => {
  const [first, second] = await runTasksSequentially(createProject(FILES));
  expect(first).toContain("one\nf\n1\n");
  expect(second).toBe(first);
});

test("a write through mmap in one task's copy does not reach the next task", async () => {
  // Once a page is dirty, further writes to it change no timestamp.
  const write = `python3 -c 'import mmap; f = open("same.txt", "r+b"); m = mmap.mmap(f.fileno(), 0); m[0]; m[:3] = b"two"'`;
  const run = await createProject(FILES).runBatch({
    tasks: { a: { prompt: "THREAD-a", sandbox }, b: { prompt: "THREAD-b", sandbox } },
    args: ["--concurrency", "1"],
    script: (_, step) => (step ? { outputText: "Done." } : { shell: `cat same.txt; ${write}; cat same.txt` }),
  });
  expect(run.requests.flatMap(({ outputs }) => outputs)).toEqual(Array(2).fill("Exit code: 0\none\ntwo\n"));
});

test("a task that starts after the checkout has changed has those changes in its copy", async () => {
  const project = createProject({ ...FILES, ".gitignore": "deps\n" });
  writeFiles(project.repo, { "deps/old": "" });
  function changeCheckout() {
    fs.renameSync(`${project.repo}/deps/old`, `${project.repo}/deps/new`);
    fs.rmSync(`${project.repo}/a.txt`);
    commitFiles(project.repo, { "d/e/f": "g\n" });
  }
  // Tasks that start within two seconds of each other share a snapshot.
  const [first = "", second] = await runTasksSequentially(project, changeCheckout, 2100);
  const expected = first
    .replace(/^\.\/a\.txt.*\n/m, "")
    .replace("deps/old", "deps/new")
    .replace("\nf\n", "\ng\n");
  expect(second).toBe(expected);
});

test.each([
  [
    "unusual file names",
    String.raw`mkdir -- -t $'\xff' 'a b/empty'; ln -s 'a b' link; touch $'\xff'/{1..3} $'a b/\xfe\n'`,
  ],
  ["hard links", "ln 'a b/deep/1' linked"],
])("a directory with %s is copied exactly", async (_, extraCommand) => {
  const { root } = createProject();
  const runBash = (command: string, cwd: string) => execSync(command, { cwd, shell: "bash", encoding: "latin1" });
  runBash(`mkdir -p 'from/a b/deep'; cd from; touch 'a b/deep/'{1..3}; ${extraCommand}; chmod 750 . 'a b'`, root);
  const [from, to] = [`${root}/from`, `${root}/to`];
  expect(await copyDirectory(from, to, new AbortController().signal)).toEqual([]);
  const list = "find . -printf '%p %y %m %n %l %TF %TH:%TM\\n' | LC_ALL=C sort";
  expect(runBash(list, to)).toBe(runBash(list, from));
});

test("warns once, with the cause, when it falls back to copies", async () => {
  const project = createProject();
  const tasks = { a: { prompt: "Work." }, b: { prompt: "Work." } };
  const run = await project.runBatch({ tasks, env: createRestrictedHost(project.root).env });
  expect((run.stdout + run.stderr).match(/Warning: each workspace is a copy.*/g)).toEqual([
    expect.stringContaining("AppArmor"),
  ]);
  const requestedRun = await project.runBatch({ task: { sandbox } });
  expect({ fallback: run.code, requested: requestedRun.code }).toEqual({ fallback: 0, requested: 0 });
  expect(requestedRun.stdout + requestedRun.stderr).not.toContain("Warning");
});

test("without overlays, a task with setup gets a private copy of each small cache", async () => {
  const project = createProject();
  writeFiles(project.home, {
    ".cache/pip/entry": "warm\n",
    ".cache/uv/large": "",
    ".cache/deno/location_data/site": "canary",
  });
  fs.truncateSync(`${project.home}/.cache/uv/large`, 600 << 20);
  const task = { setup: "echo setup >> ~/.cache/pip/entry", checks: "cat ~/.cache/pip/entry" };
  const command = "cd ~/.cache; echo agent >> pip/entry; cat pip/entry; ls; grep -r canary .";
  const run = await runAgentCommand(project, command, { task, env: createRestrictedHost(project.root).env });
  expect(run.toolOutput).toBe("Exit code: 0\nwarm\nsetup\nagent\ndeno\npip\nEND2\n");
  expect(run.readResult().checks[0].output).toBe("warm\nsetup\n");
  expect(readText(project.home, ".cache/pip/entry")).toBe("warm\n");
});
