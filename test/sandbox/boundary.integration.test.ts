// What a command can see and do. Every secret, file and listener here is made by the test itself.
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { createUniqueSleep, isRunning, runAgentCommand } from "../support/agent-commands.ts";
import { formatPatch } from "../support/model-server.ts";
import { API_KEY, commitFiles, git, readText, waitUntil, writeFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
/** "canary" reversed. Commands reverse their output, so that masking cannot hide a leak. */
const CANARY = "yranac";

test("the environment is an allowlist, in the command and in every process that it can see", async () => {
  const env = { DEPLOY_TOKEN: "canary-deploy", PLAIN: "canary-plain", FORWARDED: "passed-in" };
  const { toolOutput } = await runAgentCommand(
    createProject(),
    "cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n' | rev; echo $FORWARDED",
    {
      env,
      task: { sandbox: { env: "FORWARDED" } },
    },
  );
  expect(toolOutput).not.toContain(CANARY);
  expect(toolOutput).not.toContain([...API_KEY].reverse().join(""));
  expect(toolOutput).toContain("passed-in");
});

test("the home, the output, the runner's temp files and scratch space are hidden, even under a readable path", async () => {
  const project = createProject();
  writeFiles(project.root, {
    "home/.ssh/id_ed25519": "canary",
    "temp/token": "canary",
    "data/fixture": "FIXTURE",
    "out/note": "canary",
  });
  const env = { RUNNER_TEMP: `${project.root}/temp`, RUNNER_SCRATCH: `${project.root}/scratch` };
  const command = `cd ${project.root}; cat data/fixture; cat home/.ssh/* temp/* out/note | rev; find out scratch/* -mindepth 1 | wc -l`;
  const { toolOutput } = await runAgentCommand(project, command, { env, task: { sandbox: { read: project.root } } });
  expect(toolOutput).toContain("FIXTURE");
  expect(toolOutput).not.toContain(CANARY);
  expect(toolOutput).toMatch(/^0$/m);
});

test("an output directory inside the checkout is hidden and excluded from the patch", async () => {
  const project = createProject();
  const { toolOutput, readPatch } = await runAgentCommand(project, "ls -A; echo x > new", {
    out: path.join(project.repo, "results"),
  });
  expect(toolOutput).not.toContain("results");
  expect(readPatch().match(/^diff .*/gm)).toEqual(["diff --git a/new b/new"]);
});

test.concurrent("a command has no capabilities, gains no privileges, and reads nothing in /etc that is not world-readable", async () => {
  const command =
    "grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status; cat /etc/shadow 2>/dev/null | wc -c; touch /usr/x /etc/x /x";
  const { toolOutput } = await runAgentCommand(createProject(), command);
  expect(toolOutput).toMatch(/CapEff:\s+0+\nCapBnd:\s+0+\nNoNewPrivs:\s+1\n0\n/);
  expect(toolOutput.match(/cannot touch/g)).toHaveLength(3);
});

test.concurrent.each(["auto", "copy"])(
  "ignored credential files are hidden and listed, unless the task names them (%s)",
  async (workspace) => {
    const project = createProject({ ".gitignore": ".env*\nlocal/\n*.pem\n.aws\n", "test.key": "TRACKED" });
    writeFiles(project.repo, {
      ...{ ".env": "canary", "api/.env.local": "canary", "local/deep/secrets.yaml": "canary", ".aws/config": "canary" },
      ...{
        ".env.example": "EXAMPLE",
        "named.pem": "NAMED",
        "local/_version.py": "NOTES",
        "local/customers.csv": "canary",
      },
    });
    const task = { sandbox: { workspace, read: "named.pem" }, checks: "test ! -e .env" };
    const { toolOutput, readResult, readPatch } = await runAgentCommand(
      project,
      "grep -rh canary . | rev; cat .env.example named.pem local/_version.py test.key",
      { task },
    );
    expect(toolOutput).not.toContain(CANARY);
    expect(toolOutput).toContain("EXAMPLENAMEDNOTESTRACKED");
    expect(readResult()).toMatchObject({
      status: "passed",
      hidden: [".aws", ".env", "api/.env.local", "local/customers.csv", "local/deep"],
    });
    expect(readPatch()).toBe("");
    expect(readText(project.repo, ".env")).toBe("canary");
  },
);

test.each(["auto", "copy"])("hides credentials in git's configuration (%s)", async (workspace) => {
  const project = createProject();
  commitFiles(`${project.root}/lib`, { "lib.txt": "lib\n" });
  git(project.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", `${project.root}/lib`, "lib");
  commitFiles(project.repo);
  git(project.repo, "remote", "add", "origin", "https://me:canary@git.example/app.git");
  git(project.repo, "config", "http.https://git.example/.extraheader", "AUTHORIZATION: basic canary");
  git(project.repo, "config", "url.https://canary@git.example/.insteadOf", "git@git.example:");
  git(project.repo, "config", "some.tool", "canary");
  git(project.repo, "config", "include.path", "more");
  git(`${project.repo}/lib`, "config", "http.extraheader", "canary");
  writeFiles(project.repo, { ".git/more": "[http]\nextraheader = canary\n" });
  writeFiles(project.home, { ".gitconfig": "[github]\ntoken = canary\n" });
  const command =
    "grep -rah --exclude='*.js' canary . ~ /run | rev; git remote get-url origin; git commit -q --allow-empty -m Mine && git log --oneline; git -C lib status -sb";
  const { toolOutput } = await runAgentCommand(project, command, { task: { sandbox: { workspace } } });
  expect(toolOutput).not.toContain(CANARY);
  expect(toolOutput).toMatch(/https:\/\/git.example\/app.git\n\w+ Mine[\s\S]*## main/);
});

test.concurrent("instructions, skills and images cannot be links to the host's files", async () => {
  const project = createProject();
  writeFiles(project.root, {
    "private/SKILL.md": "---\ndescription: canary\n---\n",
    "private/a.png": Buffer.from("\x89PNGcanary", "latin1"),
  });
  fs.symlinkSync(`${project.root}/private/SKILL.md`, `${project.repo}/AGENTS.md`);
  fs.symlinkSync(`${project.root}/private/a.png`, `${project.repo}/a.png`);
  fs.mkdirSync(`${project.repo}/.agents/skills`, { recursive: true });
  fs.symlinkSync(`${project.root}/private`, `${project.repo}/.agents/skills/linked`);
  const { requests, code } = await project.runBatch({ script: [{ call: "view_image", args: { path: "a.png" } }] });
  expect(code).toBe(0);
  expect(requests[1]!.raw).not.toMatch(/canary|input_image/);
  expect(requests[1]!.outputs[0]).toContain("no such file");
});

test.concurrent("a link to a host file goes into the patch as a link, and what a command does to git never runs on the host", async () => {
  const project = createProject({ "directory/f": "x\n" });
  writeFiles(project.root, { "private/f": "canary\n" });
  const mark = `${project.root}/ran`;
  const command = `rm -r directory; ln -s ${project.root}/private directory; echo '* filter=x diff=x' > .gitattributes
    for key in core.fsmonitor filter.x.clean diff.x.textconv diff.external; do git config $key 'touch ${mark}'; done`;
  const { readPatch, cloneWithPatch } = await runAgentCommand(project, command);
  expect(readPatch()).not.toContain("canary");
  expect(fs.readlinkSync(`${cloneWithPatch()}/directory`)).toBe(`${project.root}/private`);
  expect(fs.existsSync(mark)).toBe(false);
});

test("the repository cannot supply the programs that run on the host", async () => {
  const project = createProject();
  const programs = ["git", "bwrap", "unshare", "mount", "sh"].map((name) => `bin/${name}`);
  for (const name of programs) writeFiles(project.repo, { [name]: `#!/bin/sh\ntouch ${project.root}/ran\n` });
  for (const name of programs) fs.chmodSync(path.join(project.repo, name), 0o755);
  const { readPatch } = await runAgentCommand(project, "echo two > a.txt", {
    env: { PATH: `${project.repo}/bin:bin:${process.env.PATH}` },
  });
  expect(readPatch()).toContain("+two");
  expect(fs.existsSync(`${project.root}/ran`)).toBe(false);
});

test("the host's ports and sockets are unreachable, including a socket in the checkout", async () => {
  const project = createProject();
  const reached: unknown[] = [];
  const servers = [0, `${project.repo}/s.sock`].map((address) =>
    net.createServer((socket) => reached.push(socket.destroy())).listen(address as any, "127.0.0.1"),
  );
  await Promise.all(servers.map((server) => server.listening || once(server, "listening")));
  const formatConnectCommand = (to: unknown) =>
    `node -e 'require("net").connect(${JSON.stringify(to)}).on("error", (e) => console.log(e.code))'`;
  const { toolOutput } = await runAgentCommand(
    project,
    `${formatConnectCommand((servers[0]!.address() as any).port)}; ${formatConnectCommand("s.sock")}`,
  );
  for (const server of servers) server.close();
  expect(toolOutput.match(/ECONNREFUSED/g)).toHaveLength(2);
  expect(reached).toEqual([]);
});

test.concurrent("read-only mode blocks writes and omits apply_patch, while /tmp and the checks can still write", async () => {
  const script = [
    { shell: "echo x > a.txt; echo kept > /tmp/f && cat /tmp/f" },
    { patch: formatPatch("*** Add File: b", "+x") },
  ];
  const run = await createProject().runBatch({
    task: { sandbox: { mode: "read-only" }, checks: "touch built" },
    script,
  });
  expect(run.requests[2]!.outputs).toEqual([
    expect.stringMatching(/Read-only[\s\S]*kept/),
    expect.stringContaining("no tool called apply_patch"),
  ]);
  expect([run.code, run.readPatch()]).toEqual([0, ""]);
});

test("no process or scratch file outlives the task", async () => {
  const project = createProject();
  const sleep = createUniqueSleep();
  await runAgentCommand(project, `setsid nohup ${sleep} >/dev/null 2>&1 & mkdir -p ~/closed/in; chmod 0 ~/closed`, {
    env: { RUNNER_SCRATCH: `${project.root}/scratch` },
  });
  expect(isRunning(sleep)).toBe(false);
  await waitUntil(() => fs.readdirSync(`${project.root}/scratch/runner-${process.getuid!()}`).length === 0);
});

test.each([
  ["processes", 20, "for n in $(seq 40); do sleep 30 & done; wait"],
  ["memory", "100MB", "node -e 'const held = Buffer.alloc(300e6, 1); setTimeout(() => held, 30000)'"],
  ["disk", "20MB", "head -c 60000000 /dev/zero > /tmp/big; sleep 30"],
])("exceeding limits.%s ends only that task, and saves its patch", async (limit, value, command) => {
  const tasks = { wild: { prompt: "THREAD-wild", limits: { [limit]: value } }, tame: { prompt: "THREAD-tame" } };
  const selectStep = ({ thread }: any, index: number) =>
    index ? { outputText: "Done." } : { shell: `echo two > a.txt; ${thread === "wild" ? command : ""}` };
  const run = await createProject().runBatch({ tasks, script: selectStep });
  expect(run.readResult("wild")).toMatchObject({
    status: "limit",
    reason: "resource_limit",
    detail: expect.stringContaining(`limits.${limit}`),
  });
  expect(run.readPatch("wild")).toContain("+two");
  expect(run.readResult("tame").status).toBe("passed");
});

/** Fills a directory with symlinks to the required host programs except `missing`, for use as PATH. */
function createPathExcluding(directory: string, missing: string) {
  fs.mkdirSync(directory);
  for (const name of [
    "git",
    "sh",
    "bash",
    "cat",
    "cp",
    "rm",
    "head",
    "tr",
    "mkdir",
    "mkfifo",
    "mknod",
    "mktemp",
    "touch",
    "mount",
    "unshare",
    "bwrap",
    "grep",
    "flock",
  ]) {
    const found = process.env
      .PATH!.split(":")
      .map((entry) => path.join(entry, name))
      .find(fs.existsSync);
    if (found && name !== missing) fs.symlinkSync(found, path.join(directory, name));
  }
  return directory;
}

test("without bubblewrap nothing runs, and the error includes a hint", async () => {
  const project = createProject();
  const env = { PATH: createPathExcluding(`${project.root}/bin`, "bwrap") };
  const run = await project.runBatch({ env, script: [{ shell: `echo x > ${project.root}/ran` }] });
  expect(run.code).toBe(4);
  expect(run.readResult()).toMatchObject({
    reason: "sandbox_error",
    detail: expect.stringContaining("runner doctor --fix"),
  });
  expect([fs.existsSync(`${project.root}/ran`), run.readPatch()]).toEqual([false, ""]);
  const doctor = await project.runCli(["doctor"], { env });
  expect([doctor.code, doctor.stdout]).toEqual([
    4,
    expect.stringMatching(/FAIL +sandbox +Bubblewrap is not installed/),
  ]);
});

test("where policy allows full access, the patch, setup and checks work without bubblewrap", async () => {
  const project = createProject();
  const task = {
    sandbox: { mode: "danger-full-access" },
    setup: "pwd > where",
    checks: ["grep -q two a.txt", 'test "$(cat where)" = "$PWD"'],
  };
  const env = { PATH: createPathExcluding(`${project.root}/bin`, "bwrap") };
  const command = `echo two > a.txt; echo host > ${project.root}/ran; git commit -qam Mine; echo "[$OPENAI_API_KEY]" > /dev/stderr`;
  const run = await runAgentCommand(project, command, {
    env,
    task,
    config: { policy: { sandbox: "danger-full-access" } },
  });
  expect(run.readResult()).toMatchObject({ status: "passed", verified: true });
  expect(run.toolOutput).toContain("[]");
  expect(run.readPatch().match(/^diff .*/gm)).toEqual(["diff --git a/a.txt b/a.txt"]);
  expect([
    readText(project.root, "ran"),
    readText(project.repo, "a.txt"),
    git(project.repo, "log", "--format=%s"),
  ]).toEqual(["host\n", "one\n", "Change"]);
});

test("falls back to a copy if no overlay can be mounted", async () => {
  const project = createProject();
  const task = { setup: "echo x > ~/made", checks: "cat ~/made && grep two a.txt" };
  const run = await runAgentCommand(project, "echo two > a.txt", {
    task,
    env: { PATH: createPathExcluding(`${project.root}/bin`, "mount") },
  });
  expect(run.readResult()).toMatchObject({ status: "passed", verified: true });
  expect(run.readEvents().findLast(({ type }) => type === "workspace.ready").kind).toBe("copy");
  expect(readText(project.repo, "a.txt")).toBe("one\n");
});
