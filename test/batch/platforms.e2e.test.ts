// These run on Linux with a fake `process.platform`: they verify the calls made, not the real system's behaviour.
import { expect, test } from "@jest/globals";
import { type Project, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const task = { sandbox: "danger-full-access", checks: "grep two a.txt" };
const config = { policy: { sandbox: "danger-full-access" } };
const script = [{ shell: "echo two > a.txt" }];

/** Simulates macOS, without flock or timeout. `isLockedSource` is the source of a `(directory) => boolean` function. */
function simulateMacOs(project: Project, isLockedSource: string) {
  writeFiles(project.root, {
    "macos.cjs": `Object.defineProperty(process, "platform", { value: "darwin" });
      const [fs, processes] = [require("node:fs"), require("node:child_process")];
      const [{ openSync }, { spawn }] = [fs, processes];
      const busy = ${isLockedSource};
      processes.spawn = (name, ...rest) => spawn(/^(flock|timeout)$/.test(name) ? "absent" : name, ...rest);
      fs.openSync = (file, flags, mode) => {
        if (flags & 0x20 && busy(file)) throw Object.assign(new Error("busy"), { code: "EAGAIN" });
        return openSync(file, flags, mode);
      };`,
  });
  return { NODE_OPTIONS: `--require ${project.root}/macos.cjs` };
}

test("on macOS a task with full access is checked and applied", async () => {
  const project = createProject();
  const run = await project.runBatch({
    task,
    config,
    script,
    args: ["--apply"],
    env: simulateMacOs(project, "() => false"),
  });
  expect(run.code).toBe(0);
  expect(run.readResult().verified).toBe(true);
  expect(readText(project.repo, "a.txt")).toBe("two\n");
});

test("on macOS a locked output directory is rejected", async () => {
  const project = createProject();
  const rejected = await project.runBatch({ task, config, env: simulateMacOs(project, "() => true") });
  expect(rejected).toMatchObject({ code: 2, stderr: expect.stringContaining("Another run is using") });
});

test("on macOS the run waits for a locked clone cache", async () => {
  const project = createProject();

  const env = simulateMacOs(project, '((left) => (file) => file.includes("repositories") && left-- > 0)(2)');
  const run = await project.runBatch({ task: { ...task, repo: `file://${project.repo}` }, config, script, env });
  expect(run.code).toBe(0);
  expect(run.readResult().verified).toBe(true);
});
