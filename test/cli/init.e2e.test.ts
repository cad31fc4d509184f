import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { parse } from "yaml";
import { type Files, git, readText, useProjects, writeFiles } from "../support/project.ts";
import { useServers } from "../support/servers.ts";

const createProject = useProjects();
const { startHttpServer } = useServers();
const TASK = "tasks/fix-tests.yaml";
const readDefaults = (repo: string) => parse(readText(repo, "runner.yaml")).defaults;

/** Creates a project in which `npm` runs `script` and every host is served by one loopback server. */
async function createProjectWithNpm(script: string, files: Files = {}) {
  const project = createProject({ "package.json": { scripts: { test: "x" }, dependencies: { a: "1" } }, ...files });
  writeFiles(project.root, { "bin/npm.sh": `#!/bin/bash\n${script}\n` });
  fs.symlinkSync("npm.sh", `${project.root}/bin/npm`);
  const { port, requests } = await startHttpServer();
  return {
    ...project,
    seen: requests,
    env: { PATH: `${project.root}/bin:${process.env.PATH}`, http_proxy: `http://127.0.0.1:${port}` },
  };
}

test("init writes a working task with the hosts that the tool requests and no credential", async () => {
  const { repo, home, runCli, env } = await createProjectWithNpm(
    `case $1 in
      config) curl -sf http://files.example/ >/dev/null; echo "$npm_config_registry" ;;
      install) curl -sf http://files.example/ > installed && curl -sf "$npm_config_registry" ;;
      test) grep REACHED installed ;;
    esac`,
    { "sub/a": "" },
  );
  const mirror = "http://user:hunter2hunter2@mirror.example/";
  writeFiles(home, { ".npmrc": `registry=${mirror}\n` });
  const run = await runCli(["init"], { env, cwd: path.join(repo, "sub") });
  expect(run).toMatchObject({ code: 0, requests: [], stdout: expect.stringContaining("The checks pass.") });
  expect(readDefaults(repo).setup).toMatchObject({
    run: ["npm install --no-package-lock"],
    network: ["mirror.example", "files.example"],
    env: ["npm_config_registry"],
  });
  expect(git(repo, "status", "--short")).toBe("?? .github/\n?? runner.yaml\n?? tasks/");
  const written = [TASK, "runner.yaml", ".github/workflows/runner.yml"].map((name) => readText(repo, name));
  expect([...written, run.stdout, run.stderr].join()).not.toContain("hunter2");
  const batch = await runCli(["batch", TASK], { env: { ...env, npm_config_registry: mirror } });
  expect(batch).toMatchObject({ code: 0, requests: [] });
});

test("a host that only the project's code requests is blocked until --allow-host lists it", async () => {
  const { repo, runCli, env, seen } = await createProjectWithNpm(
    '[ "$1" != install ] || curl -sf http://other.example/',
  );
  const refused = await runCli(["init"], { env });
  expect(refused.code).toBe(4);
  expect(seen).toEqual([]);
  expect(git(repo, "status", "--short")).toBe("");
  expect(refused.stdout).toContain("runner init --allow-host other.example\n");
  expect((await runCli(["init", "--allow-host", "other.example"], { env })).code).toBe(0);
  expect(parse(readText(repo, "runner.yaml")).policy.network).toEqual(["other.example"]);
});

test.each([
  ["exit 1", 1, "the task will try to fix it"],
  ["exec sh -c no-such-runner", 4, "`no-such-runner` is not installed"],
])("if the check runs `%s`, init writes the task and exits with %d and a hint", async (script, code, text) => {
  const { repo, runCli, env } = await createProjectWithNpm(script, { "package.json": { scripts: { test: "x" } } });
  expect(await runCli(["init"], { env })).toMatchObject({ code, stdout: expect.stringContaining(text) });
  expect(readDefaults(repo).checks).toEqual(["npm test"]);
});

test("the trial keeps the CI steps that work in the sandbox, and names the others", async () => {
  const steps = [
    "sh test.sh",
    "no-such-linter",
    "grep -q absent a.txt",
    "sed -i s/a/b/ a.txt",
    "sh build.sh",
    "grep -q built out.txt",
  ];
  const { repo, runCli } = createProject({
    "a.txt": "a\n",
    "test.sh": "",
    "build.sh": "echo built > out.txt",
    ".github/workflows/ci.yml": { on: "push", jobs: { all: { steps: steps.map((run) => ({ run })) } } },
  });
  expect(await runCli(["init"])).toMatchObject({ code: 1, stdout: expect.stringContaining("The checks pass.") });
  expect(readDefaults(repo).checks).toEqual(["sh test.sh", "sh build.sh && grep -q built out.txt"]);
  const config = readText(repo, "runner.yaml");
  expect(config).toMatch(/# +`no-such-linter`.*\n +# +- no-such-linter/);
  expect(config).toMatch(/# +It fails before any change.*\n +# +- grep -q absent a.txt/);
  expect(config).toMatch(/# +It modifies a.txt.*\n +# +- sed/);
});

test("one trial finds every failing setup command, and a second run restores their checks", async () => {
  const jobs = {
    unit: { steps: [{ run: "sh test.sh" }] },
    a: { steps: [{ run: "cp a.in a.out" }, { run: "sh test.sh a" }] },
    b: { steps: [{ run: "cp b.in b.out" }, { run: "sh test.sh b" }] },
  };
  const { repo, runCli } = createProject({ "test.sh": "", ".github/workflows/ci.yml": { on: "push", jobs } });
  const { stderr } = await runCli(["init"]);
  expect(stderr.match(/\d checks?(?= in the sandbox)/g)).toEqual(["3 checks", "1 check"]);
  writeFiles(repo, { "a.in": "", "b.in": "" });
  // The policy from the first run does not list this host.
  expect((await runCli(["init", "--allow-host", "a.example"])).code).toBe(0);
  expect(readDefaults(repo).checks).toHaveLength(3);
});

test("a check whose service is not listening is kept, and passes once the service runs", async () => {
  const server = net.createServer((socket) => socket.end("ready\n")).listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as net.AddressInfo;
  await server[Symbol.asyncDispose]();
  const job = { services: { cache: { image: "redis:8", ports: [`${port}:6379`] } }, steps: [{ run: "bash test.sh" }] };
  const { runCli } = createProject({
    "test.sh": `grep ready < /dev/tcp/127.0.0.1/${port}`,
    ".github/workflows/ci.yml": { on: "push", jobs: { job } },
  });
  const stdout = expect.stringContaining(`docker run --rm -d -p 127.0.0.1:${port}:6379 redis:8`);
  expect(await runCli(["init"])).toMatchObject({ code: 0, stdout });
  await using restarted = server.listen(port, "127.0.0.1");
  await once(restarted, "listening");
  expect(await runCli(["batch", TASK])).toMatchObject({ code: 0, requests: [] });
});

test("with no test command, the files still validate", async () => {
  const { runCli } = createProject();
  expect(await runCli(["init"])).toMatchObject({ code: 0, stdout: expect.stringContaining("No test command") });
  expect(await runCli(["validate", "tasks"])).toMatchObject({ code: 0, stdout: "ok  fix-tests\n1 valid task.\n" });
});

test("init keeps existing files, and prints the defaults to add", async () => {
  const { repo, runCli } = createProject({ "runner.yml": "# mine", [TASK]: "# mine", Makefile: "test:\n\ttrue\n" });
  const { code, stdout } = await runCli(["init"]);
  expect(code).toBe(0);
  expect(stdout.match(/^(kept|wrote) +\S+/gm)).toEqual([
    "kept   runner.yml",
    "kept   tasks/fix-tests.yaml",
    "wrote  .github/workflows/runner.yml",
  ]);
  expect([readText(repo, "runner.yml"), readText(repo, TASK)]).toEqual(["# mine", "# mine"]);
  expect(stdout).toMatch(/^defaults:\n.*\n {4}- make test\n/ms);
});

test("validate needs no key or event, and exits with 2 for an invalid task", async () => {
  const { repo, runCli } = createProject({ "tasks/a.yaml": "prompt: '{{ event.comment }}'" });
  const env = { OPENAI_API_KEY: undefined };
  expect(await runCli(["validate", "tasks"], { env })).toMatchObject({ code: 0, requests: [] });
  writeFiles(repo, { "tasks/b.yaml": "prompt: x\nchekcs: ls" });
  const stderr = 'tasks/b.yaml:2:1: chekcs: unknown key. Did you mean "checks"?\n';
  expect(await runCli(["validate", "tasks"], { env })).toMatchObject({ code: 2, stdout: "", stderr });
});
