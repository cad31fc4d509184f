import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { type CliOptions, type Project, useProjects, writeFiles } from "../support/project.ts";
import { createRestrictedHost } from "../support/restricted-host.ts";

const createProject = useProjects();
const SYSCTL_ARGUMENTS = "-w kernel.apparmor_restrict_unprivileged_userns=0";

const runDoctor = (project: Project, args: string[] = [], options: CliOptions = {}) =>
  project.runCli(["doctor", ...args], { ...options, env: { OPENAI_API_KEY: undefined, ...options.env } });

test("reports an overlay workspace without leaving files in the scratch directory or the checkout", async () => {
  const project = createProject();
  const run = await runDoctor(project, [], { env: { RUNNER_SCRATCH: `${project.root}/scratch` } });
  expect(run).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`ok    workspace An overlay on ${project.repo}.`),
  });
  expect(fs.readdirSync(`${project.root}/scratch/runner-${process.getuid!()}`)).toEqual([]);
  expect(fs.readdirSync(project.repo)).toEqual([".git", "a.txt"]);
  expect((await runDoctor(project, [], { cwd: "/" })).stdout).toMatch(/ok +workspace Overlays work here/);
});

test.each<[string, (project: Project) => unknown]>([
  ["is read-only", (project) => fs.chmodSync(project.repo, 0o555)],
  [
    "defaults.sandbox",
    (project) => writeFiles(project.repo, { "runner.yaml": { defaults: { sandbox: { workspace: "copy" } } } }),
  ],
])("predicts that a task uses a copy workspace: %s", async (reason, prepare) => {
  const project = createProject();
  prepare(project);
  const run = await runDoctor(project);
  expect(run).toMatchObject({ code: 0, stdout: expect.stringMatching(`note +workspace A copy.*${reason}`) });
  await project.runCli(["exec", "Look.", "--out", project.out], { script: [{ shell: "true" }] });
  const [transcript] = fs
    .readdirSync(project.out, { recursive: true, encoding: "utf8" })
    .filter((file) => /jsonl$/.test(file));
  expect(fs.readFileSync(`${project.out}/${transcript}`, "utf8")).toContain('"kind":"copy"');
});

test("fails with a hint if the scratch directory cannot be created", async () => {
  const project = createProject();
  const run = await runDoctor(project, [], { env: { RUNNER_SCRATCH: `${project.repo}/a.txt` } });
  expect(run).toMatchObject({ code: 4, stdout: expect.stringMatching(/FAIL +sandbox .*set RUNNER_SCRATCH/) });
});

test.each([
  [false, 0, /ok +sandbox.*\nnote +workspace A copy.*caches.*AppArmor.*unshare.*doctor --fix/],
  [true, 4, /FAIL +sandbox +AppArmor.*bwrap.*doctor --fix/],
])(
  "--fix disables AppArmor's restriction once (bubblewrap blocked: %s)",
  async (refusesBubblewrap, code, expectedOutput) => {
    const project = createProject();
    const { env, listSysctlCalls } = createRestrictedHost(project.root, { deniesBubblewrap: refusesBubblewrap });
    const before = await runDoctor(project, [], { env });
    expect(before).toMatchObject({ code, stdout: expect.stringMatching(expectedOutput) });
    expect(listSysctlCalls()).toEqual([]);
    const fixed = await runDoctor(project, ["--fix"], { env });
    expect(fixed).toMatchObject({ code: 0, stdout: expect.stringMatching(/fixed +sandbox.*An overlay on/s) });
    await runDoctor(project, ["--fix"], { env });
    expect(listSysctlCalls()).toEqual([SYSCTL_ARGUMENTS]);
  },
);

test("in an unprivileged container, --fix changes nothing and suggests another runner", async () => {
  const project = createProject();
  const { env, listSysctlCalls } = createRestrictedHost(project.root, { deniesBubblewrap: true, isContainer: true });
  const run = await runDoctor(project, ["--fix"], { env });
  expect(run).toMatchObject({ code: 4, stdout: expect.stringContaining("runs-on: ubuntu-latest") });
  expect(listSysctlCalls()).toEqual([]);
});
