// A check must have the same result in the sandbox as in the CI job.
import fs from "node:fs";
import { describe, expect, test } from "@jest/globals";
import { runAgentCommand } from "../support/agent-commands.ts";
import { CLI, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const edit = { shell: "echo two > a.txt" };

describe("the environment", () => {
  test("inherits allowlisted variables, but not similarly named ones", async () => {
    const passed = { CI: "true", TERM: "xterm", TZ: "Asia/Tokyo", LC_TIME: "C", RUSTFLAGS: "-D warnings" };
    const withheld = { LC_NOTE: "canary", CI_REGISTRY: "canary", JAVA_TOOL_OPTIONS: "canary" };
    const { toolOutput } = await runAgentCommand(createProject(), "env", { env: { ...passed, ...withheld } });
    for (const [name, value] of Object.entries(passed)) expect(toolOutput).toContain(`\n${name}=${value}\n`);
    expect(toolOutput).not.toContain("canary");
  });

  test("defines no variable that is unset in the job", async () => {
    const { toolOutput } = await runAgentCommand(createProject(), "env", { env: { LANG: undefined } });
    expect(toolOutput).not.toMatch(/^(CI|TERM|LANG|GITHUB_\w+)=/m);
  });

  test("of a GitHub job has stubs for its command files", async () => {
    const project = createProject();
    writeFiles(project.root, { "job/output": "" });
    const file = `${project.root}/job/output`;
    const env = { GITHUB_ACTIONS: "true", GITHUB_OUTPUT: file, GITHUB_ENV: file, GITHUB_EVENT_PATH: file };
    const { toolOutput } = await runAgentCommand(project, 'echo a=b >> "$GITHUB_OUTPUT" && env', { env });
    expect(toolOutput).toContain("GITHUB_ACTIONS=true");
    expect(toolOutput).toContain(`GITHUB_WORKSPACE=${project.repo}\n`);
    expect(toolOutput).not.toContain(file);
    expect(readText(file)).toBe("");
  });

  test("with a real TERM is still non-interactive", async () => {
    const command = "git -p log; git commit --amend --allow-empty -q; more a.txt; read -r answer; cat /dev/tty; tty";
    const { toolOutput } = await runAgentCommand(createProject(), command, { env: { TERM: "xterm-256color" } });
    expect(toolOutput).toContain("not a tty");
  });

  test("keeps the job's PATH in a login shell", async () => {
    const project = createProject();
    writeFiles(project.root, { "tools/bin/own.sh": "#!/bin/sh\necho ran-own\n" });
    const env = { PATH: `${project.root}/tools/bin:${process.env.PATH}` };
    const { toolOutput } = await runAgentCommand(project, "bash -lc 'own.sh; command -v apply_patch'; sh -lc own.sh", {
      env,
    });
    expect(toolOutput).toMatch(/ran-own\n.*apply_patch\nran-own\n/);
  });
});

describe("/sys", () => {
  test("describes the CPUs, read-only, and nothing that identifies the host", async () => {
    const online = "/sys/devices/system/cpu/online";
    const command = `cat ${online}; ls /sys /sys/devices; grep ' /sys' /proc/self/mountinfo | cut -d' ' -f6`;
    const { toolOutput } = await runAgentCommand(createProject(), command);
    expect(toolOutput).toContain(`\n${readText(online)}`);
    expect(toolOutput).not.toMatch(/^(class|block|bus|firmware|virtual|pci.*|rw\b.*)$/m);
  });

  const groups = readText("/proc/self/cgroup");
  const v1 = /:memory:(.*)/.exec(groups)?.[1];
  const [tree, group, limit] = v1
    ? ["/sys/fs/cgroup/memory", v1, "memory.limit_in_bytes"]
    : ["/sys/fs/cgroup", /^0::(.*)/m.exec(groups)?.[1], "memory.max"];
  const hasLeafCgroup =
    fs.existsSync(`${tree}${group}/${limit}`) &&
    !fs.readdirSync(`${tree}${group}`, { withFileTypes: true }).some((entry) => entry.isDirectory());
  (hasLeafCgroup ? test : test.skip)("has the runner's memory limit, and no other cgroup", async () => {
    const { toolOutput } = await runAgentCommand(
      createProject(),
      `cat ${tree}/${limit}; find ${tree} -mindepth 1 -type d`,
    );
    expect(toolOutput).toBe(`Exit code: 0\n${readText(`${tree}${group}/${limit}`)}END2\n`);
  });
});

test("tools' caches are warm and privately writable, without the credentials in and beside them", async () => {
  const project = createProject();
  const defaultCaches = ["pre-commit", "ccache", "sccache", "deno", "node-gyp"].map((name) => `home/.cache/${name}`);
  const caches = [...defaultCaches, "moved"];
  writeFiles(project.root, Object.fromEntries(caches.map((directory) => [`${directory}/entry`, "warm\n"])));
  writeFiles(project.home, {
    ".cache/ccache/ccache.conf": "canary",
    ".cache/deno/location_data/site/local_storage": "canary",
    ".config/sccache/config": "canary",
    ".cache/other/token": "canary",
  });
  const commands = caches.map(
    (directory) => `(cd ${project.root}/${directory} && echo more >> entry && paste -sd+ entry)`,
  );
  const env = { GOLANGCI_LINT_CACHE: `${project.root}/moved`, YARN_CACHE_FOLDER: project.home };
  const { toolOutput } = await runAgentCommand(project, `${commands.join("; ")}; grep -rh canary ~`, { env });
  expect(toolOutput.match(/warm\+more/g)).toHaveLength(caches.length);
  expect(toolOutput).not.toContain("canary");
  for (const directory of caches) expect(readText(project.root, directory, "entry")).toBe("warm\n");
});

describe("memory", () => {
  const runWithWorkers = (work: string) => {
    const checks = `perl -e '$x = "a"; $x x= 40e6; for (1..12) { fork or do { ${work}; kill 9, $$ } } 1 while wait > 0'`;
    return createProject().runBatch({ task: { checks, limits: { memory: "200MB" } }, script: [edit] });
  };

  test("that forked workers share counts once", async () => {
    expect((await runWithWorkers("sleep 1")).readResult()).toMatchObject({ status: "passed", verified: true });
  });

  test("that each worker has written to counts per worker", async () => {
    expect((await runWithWorkers("$x =~ tr/a/b/; sleep 30")).readResult().reason).toBe("resource_limit");
  });
});

describe("a full scratch disk", () => {
  /** Runs the CLI with a small tmpfs for scratch space, in a mount namespace of its own. */
  function runOnSmallDisk(task: object, step = edit) {
    const project = createProject();
    const scratch = `${project.root}/scratch`;
    const mount = 'mount -t tmpfs -o size=16m,nr_inodes=2000 small "$RUNNER_SCRATCH" && exec "$@"';
    const unshare = [process.getuid!() === 0 ? "-m" : "-Urm", "sh", "-c", mount, "sh", process.execPath, CLI];
    writeFiles(project.root, {
      "scratch/.keep": "",
      "wrapper.cjs": `const args = [...${JSON.stringify(unshare)}, ...process.argv.slice(2)];
        process.exitCode = require("child_process").spawnSync("unshare", args, { stdio: "inherit" }).status;`,
    });
    const options = { program: `${project.root}/wrapper.cjs`, env: { RUNNER_SCRATCH: scratch }, script: [step] };
    return project.runBatch({ task: { limits: { disk: "1GB" }, ...task }, ...options });
  }
  const fill = "head -c 30000000 /dev/zero > /tmp/big";
  const expectedResult = { reason: "sandbox_error", detail: expect.stringMatching(/\/scratch\/.*RUNNER_SCRATCH/) };

  test.each([
    ["a check", { checks: `${fill} 2>/dev/null` }],
    ["setup", { setup: fill }],
    ["a check that runs out of inodes", { checks: "cd /tmp && touch $(seq 3000) 2>/dev/null" }],
    ["a check that cleans up at once", { checks: `${fill} || { rm /tmp/big; exit 1; }` }],
    ["a silent check that cleans up later", { checks: `${fill} 2>/dev/null || { sleep 1; rm /tmp/big; exit 1; }` }],
  ])("is a sandbox_error in %s", async (_, task) => {
    const run = await runOnSmallDisk(task);
    expect(run.readResult()).toMatchObject(expectedResult);
    expect(run.code).toBe(4);
  });

  test("is a sandbox_error in the agent's command, with the location of the unsaved work", async () => {
    const run = await runOnSmallDisk({}, { shell: `echo two > a.txt; ${fill}` });
    expect(run.readResult()).toMatchObject(expectedResult);
    expect(run.readResult().detail).toMatch(
      /not be saved\. The work is in \S+\/scratch\/.*`runner resume .*` recovers it/,
    );
  });

  test("is not reported for a check that fails on a small disk with free space", async () => {
    expect((await runOnSmallDisk({ checks: "false" })).readResult().reason).toBe("checks_failed");
  });

  test("is not reported for a check that only prints the message", async () => {
    const run = await createProject().runBatch({ task: { checks: "echo x > /dev/full" }, script: [edit] });
    expect(run.readResult().reason).toBe("checks_failed");
  });
});

test.each(["auto", "copy"])("a normal run logs no ignored error (workspace: %s)", async (workspace) => {
  const task = { setup: "true", checks: "sleep 0.3", sandbox: { workspace } };
  const { stderr } = await runAgentCommand(createProject(), "echo two > a.txt; echo x > b", {
    task,
    env: { RUNNER_DEBUG: "1" },
  });
  expect(stderr).not.toContain("debug:");
});
