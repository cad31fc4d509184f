import { expect, test } from "@jest/globals";
import { createPrivateMount } from "../support/private-mount.ts";
import { type Project, useProjects } from "../support/project.ts";

const createProject = useProjects();

const FAULTS = {
  full: { script: 'cat /dev/zero > "$0/fill" 2>&-', cause: "no space left on device (ENOSPC)" },
  "nearly full": { script: 'head -c 1000K /dev/zero > "$0/fill"', cause: "no space left on device (ENOSPC)" },
  "read-only": { script: 'mount -o remount,bind,ro "$0"', cause: "read-only file system (EROFS)" },
};

const createFaultyDisk = (project: Project, fault: keyof typeof FAULTS, fill = ":") =>
  createPrivateMount(project, "size=1m", `${fill}; ${FAULTS[fault].script}`);

test.each<[string, keyof typeof FAULTS, object, number, string]>([
  ["--out", "full", {}, 2, "--out"],
  ["HOME", "read-only", { ref: "main" }, 4, "XDG_CACHE_HOME"],
  ["XDG_CACHE_HOME", "nearly full", { ref: "main" }, 4, "XDG_CACHE_HOME"],
  ["RUNNER_SCRATCH", "full", {}, 4, "RUNNER_SCRATCH"],
])("%s on a %s disk, with %j, exits with %d and names %s", async (setting, fault, task, code, hint) => {
  const project = createProject();
  const { disk, program } = createFaultyDisk(project, fault);
  const run = await project.runBatch({
    task,
    program,
    ...(setting === "--out" ? { out: disk } : { env: { [setting]: disk } }),
  });
  const output = run.stdout + run.stderr;
  expect(run).toMatchObject({ code, requests: [] });
  expect(output).toMatch(new RegExp(`${disk}\\S*: ${RegExp.escape(FAULTS[fault].cause)}\\. .*${hint}`));
  expect(output).not.toMatch(/crashed|`repo`/);
});

test("reports a missing TMPDIR when combining patches, and keeps the patches", async () => {
  const tasks = { a: { transform: "echo a > a", checks: "ls" }, b: { transform: "echo b > b", checks: "ls" } };
  const run = await createProject().runBatch({ tasks, args: ["--apply"], env: { TMPDIR: "/no/such/directory" } });
  expect([run.code, run.stderr]).toEqual([
    4,
    expect.stringContaining("/no/such/directory: no such file or directory (ENOENT). Fix the cause, or set TMPDIR"),
  ]);
  expect(run.readPatch("b")).toContain("+b");
});

test("does not apply a patch on a full disk, where git would truncate the file", async () => {
  const project = createProject();
  const { disk, program } = createFaultyDisk(project, "full", 'git clone -q . "$0"');
  const run = await project.runBatch({
    tasks: { job: { repo: disk, transform: "seq 9000 >> a.txt" } },
    args: ["--apply"],
    program,
  });
  expect([run.code, run.readResult().detail]).toEqual([
    4,
    expect.stringContaining(`The disk that holds ${disk} is full`),
  ]);
});

test("reports disk_full if the output disk fills while the patch is saved", async () => {
  const fixture = createProject();
  const { disk, program } = createPrivateMount(fixture, "size=32k");
  const run = await fixture.runBatch({ tasks: { job: { transform: "seq 9000 > b.txt" } }, program, out: disk });
  expect(run.code).toBe(4);
  expect(run.stdout + run.stderr).toMatch(/error +job +disk full/);
});

test("a cache disk that fills during the checkout of a ref is disk_full", async () => {
  const fixture = createProject({ "large.txt": "x".repeat(2 << 20) });
  const { disk, program } = createPrivateMount(fixture, "size=1m");
  const run = await fixture.runBatch({ task: { ref: "main" }, program, env: { XDG_CACHE_HOME: disk } });
  expect(run.readResult()).toMatchObject({
    reason: "disk_full",
    detail: expect.stringContaining("no space left on device"),
  });
});
