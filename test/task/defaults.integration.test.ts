import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "@jest/globals";
import { loadConfig } from "../../src/task/config/load.ts";
import { trustConfig } from "../../src/task/config/trust.ts";
import { loadTasks, loadTasksFromSpec } from "../../src/task/load-tasks.ts";
import { commitFiles, type Files, git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

function createRepository(files: Files) {
  const { repo: cwd, home } = createProject(files);
  const env = { HOME: home, PATH: process.env.PATH };
  const createOptions = (file?: string) => ({ cwd, env, onBaseVersion() {}, config: loadConfig({ cwd, env, file }) });
  return {
    cwd,
    trust: () => trustConfig(createOptions().config, env),
    loadFile: async (file: string) => (await loadTasks([file], createOptions()))[0],
    loadSpec: async (spec: object, configFile?: string) =>
      (await loadTasksFromSpec({ ...spec }, createOptions(configFile)))[0],
  };
}

const PROMPT = { prompt: "Go." };

describe("host access in the defaults of a config that was not passed with --config", () => {
  const defaults = { setup: { env: ["NPM_TOKEN"], network: "registry.example.com" }, sandbox: { services: [6379] } };
  const FILES = { "runner.yaml": { defaults }, "tasks/job.yaml": PROMPT };
  const INHERITED_ACCESS = { setup: { env: ["NPM_TOKEN"] }, sandbox: { services: [6379] } };
  const CONSENT_ERROR = /setup.env: requests your environment variable NPM_TOKEN.*`runner trust`.*port 6379/s;

  test("a literal variable needs no consent", async () => {
    const { loadSpec } = createRepository({ "runner.yaml": { defaults: { sandbox: { env: ["MODE=test"] } } } });
    expect(await loadSpec(PROMPT)).toMatchObject({ sandbox: { env: ["MODE=test"] } });
  });

  test("a task file that is tracked in the same repository inherits it", async () => {
    expect(await createRepository(FILES).loadFile("tasks/job.yaml")).toMatchObject(INHERITED_ACCESS);
  });

  test("a task from flags needs consent", async () => {
    await expect(createRepository(FILES).loadSpec(PROMPT)).rejects.toThrow(CONSENT_ERROR);
  });

  test("an untracked task file needs consent", async () => {
    const { cwd, loadFile } = createRepository(FILES);
    writeFiles(cwd, { "tasks/new.yaml": PROMPT });
    await expect(loadFile("tasks/new.yaml")).rejects.toThrow(CONSENT_ERROR);
  });

  test("a task file of another repository needs consent", async () => {
    const { cwd, loadFile } = createRepository(FILES);
    commitFiles(path.join(cwd, "../other"), { "tasks/job.yaml": PROMPT });
    await expect(loadFile("../other/tasks/job.yaml")).rejects.toThrow(CONSENT_ERROR);
  });

  test("a task that overrides it needs no consent", async () => {
    const access = { setup: { env: ["PIP_INDEX_URL"] }, sandbox: { services: [] } };
    expect(await createRepository(FILES).loadSpec({ ...PROMPT, ...access })).toMatchObject(access);
  });

  test("--config gives consent", async () => {
    expect(await createRepository(FILES).loadSpec(PROMPT, "runner.yaml")).toMatchObject(INHERITED_ACCESS);
  });

  test("recorded consent survives an edit of the checks", async () => {
    const { cwd, trust, loadSpec } = createRepository(FILES);
    trust();
    writeFiles(cwd, { "runner.yaml": { defaults: { ...defaults, checks: "make" } } });
    expect(await loadSpec(PROMPT)).toMatchObject(INHERITED_ACCESS);
  });

  test.each([
    ["variable", { defaults: { ...defaults, sandbox: { services: [6379], env: "AWS_PROFILE" } } }],
    ["host", { defaults: { ...defaults, setup: { env: ["NPM_TOKEN"], network: "other.example.com" } } }],
    ["host for requests", { defaults, policy: { approval: "on-request", network: "*" } }],
  ])("recorded consent does not cover a new %s", async (_kind, config) => {
    const { cwd, trust, loadSpec } = createRepository(FILES);
    trust();
    writeFiles(cwd, { "runner.yaml": config });
    await expect(loadSpec(PROMPT)).rejects.toThrow("`runner trust`");
  });
});

describe("default setup and checks", () => {
  const defaults = { setup: "make deps", checks: "make test", require: "verified" };
  const loadTask = (spec: object) => createRepository({ "runner.yaml": { defaults } }).loadSpec(spec);

  test.each([
    { review: true },
    { ...PROMPT, sandbox: "read-only" },
    { turns: [{ ...PROMPT, sandbox: "read-only" }, "Summarize."] },
  ])("are not inherited by the read-only task %j", async (spec) => {
    expect(await loadTask(spec)).toMatchObject({ setup: { run: [] }, checks: [], require: null });
  });

  test.each([
    PROMPT,
    {
      turns: [
        { ...PROMPT, sandbox: "read-only" },
        { ...PROMPT, sandbox: "workspace-write" },
      ],
    },
    { transform: "make format", sandbox: "read-only" },
    { verify: true },
    { ...PROMPT, sandbox: "read-only", run_if: "checks_fail", require: null },
  ])("are inherited by %j", async (spec) => {
    expect(await loadTask(spec)).toMatchObject({ setup: { run: ["make deps"] }, checks: ["make test"] });
  });

  test.each([{ checks: "make lint" }, { for_each: "make list" }, { setup: {} }])(
    "a review with %j inherits setup",
    async (spec) => {
      expect(await loadTask({ review: true, ...spec })).toMatchObject({ setup: { run: ["make deps"] } });
    },
  );
});

describe("a verify task", () => {
  const STRICT = { "runner.yaml": { defaults: { checks: "make test" } } };
  const WEAK = { "runner.yaml": { defaults: { checks: "true" } } };
  const VERIFY = { verify: { base: "main" } };
  const STRICT_TASK = { checks: ["make test"] };

  function createBranch(baseFiles: Files, changes: Files = {}) {
    const repository = createRepository({ "a.txt": "one\n", ...baseFiles });
    git(repository.cwd, "checkout", "-qb", "topic");
    commitFiles(repository.cwd, { "a.txt": "two\n", ...changes });
    return repository;
  }

  test.each([undefined, "runner.yaml"])("ignores a committed edit of the defaults, with --config %s", async (file) => {
    expect(await createBranch(STRICT, WEAK).loadSpec(VERIFY, file)).toMatchObject(STRICT_TASK);
  });

  test("ignores an uncommitted edit of the defaults", async () => {
    const { cwd, loadSpec } = createBranch(STRICT);
    writeFiles(cwd, WEAK);
    expect(await loadSpec(VERIFY)).toMatchObject(STRICT_TASK);
  });

  test("ignores a runner.yaml that shadows the base's runner.yml", async () => {
    const { loadSpec } = createBranch({ "runner.yml": STRICT["runner.yaml"] }, WEAK);
    expect(await loadSpec(VERIFY)).toMatchObject(STRICT_TASK);
  });

  test("ignores an edit of the config's symlink target", async () => {
    const { cwd, loadSpec } = createRepository({ "ci.yaml": STRICT["runner.yaml"] });
    fs.symlinkSync("ci.yaml", path.join(cwd, "runner.yaml"));
    commitFiles(cwd);
    writeFiles(cwd, { "ci.yaml": WEAK["runner.yaml"] });
    expect(await loadSpec(VERIFY)).toMatchObject(STRICT_TASK);
  });

  test("keeps the defaults of a config that the change deletes", async () => {
    const { cwd, loadSpec } = createBranch({ "runner.yaml": { defaults: { require: "verified" } } });
    fs.rmSync(path.join(cwd, "runner.yaml"));
    expect(await loadSpec({ ...VERIFY, checks: "make" })).toMatchObject({ require: "verified" });
  });

  test("ignores an edit of its task file", async () => {
    const createFiles = (checks: string) => ({ "tasks/gate.yaml": { ...VERIFY, checks } });
    const { loadFile } = createBranch(createFiles("make test"), createFiles("true"));
    expect(await loadFile("tasks/gate.yaml")).toMatchObject(STRICT_TASK);
  });

  test("uses a config that no commit has", async () => {
    const { cwd, loadSpec } = createBranch({});
    writeFiles(cwd, STRICT);
    expect(await loadSpec(VERIFY)).toMatchObject(STRICT_TASK);
  });

  test("uses a config that the change adds only with --config", async () => {
    const { loadSpec } = createBranch({}, STRICT);
    await expect(loadSpec(VERIFY)).rejects.toThrow("pass --config runner.yaml");
    expect(await loadSpec(VERIFY, "runner.yaml")).toMatchObject(STRICT_TASK);
  });

  test("gets no host variable that only the base's config requests", async () => {
    const base = { "runner.yaml": { defaults: { checks: "make test", sandbox: { env: "NPM_TOKEN" } } } };
    const loading = createBranch(base, WEAK).loadSpec(VERIFY, "runner.yaml");
    await expect(loading).rejects.toThrow(/sandbox.env: NPM_TOKEN.*--change-tests/);
  });

  test("does not take its base from the repository's config", async () => {
    const { loadSpec } = createBranch(STRICT, { "runner.yaml": { defaults: { verify: { base: "HEAD~1" } } } });
    await expect(loadSpec({ verify: {} })).rejects.toThrow("defaults.verify: only an explicitly passed config");
  });

  test("does not inherit a default ref", async () => {
    const { loadSpec } = createBranch({ "runner.yaml": { defaults: { checks: "make", ref: "main" } } });
    expect(await loadSpec(VERIFY)).toMatchObject({ ref: null });
  });
});
