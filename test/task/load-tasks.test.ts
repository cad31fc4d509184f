import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { loadConfigAndTasks, loadTasksFromSpec } from "../../src/task/load-tasks.ts";
import { captureErrorLines, useTaskRepositories } from "./support.ts";

const { createRepository, createRepositoryWithTask, loadTask, loadErrors } = useTaskRepositories();

test("applies every default to a task with only a prompt", async () => {
  const { cwd, load } = createRepositoryWithTask("prompt: Hello");
  expect(await load()).toEqual([
    {
      id: "job",
      item: null,
      transform: [],
      forEach: null,
      needs: [],
      turns: [{ prompt: "Hello", cwd: "", mode: "workspace-write", images: [] }],
      repo: cwd,
      ref: null,
      cwd: "",
      models: ["gpt-6.2-sol"],
      effort: null,
      instructions: null,
      setup: { run: [], network: [], env: [], inputs: null },
      checks: [],
      runIf: "always",
      repairRounds: 2,
      attempts: 1,
      require: null,
      mutations: 6,
      audit: null,
      changes: { required: false, allow: null, deny: [], maxFiles: null, tests: false },
      outputSchema: null,
      review: null,
      verify: null,
      sandbox: { mode: "workspace-write", workspace: "auto", network: [], services: [], env: [], read: [], write: [] },
      webSearch: false,
      tier: "auto",
      context: [],
      merge: null,
      artifacts: [],
      memory: false,
      mcpServers: {},
      limits: {
        timeMs: 1_800_000,
        steps: 200,
        cost: 5,
        tokens: 50e6,
        commandTimeMs: 600_000,
        processes: 4096,
        memoryBytes: null,
        diskBytes: null,
      },
      publish: {
        comment: true,
        pullRequest: null,
        push: false,
        labels: { add: [], remove: [] },
        description: false,
        rerun: false,
        assignees: [],
        mentions: [],
        close: [],
        trailers: [],
        issue: null,
        issues: null,
      },
    },
  ]);
});

test.each<[string, object]>([
  ["name: Fix the tests", { id: "Fix-the-tests" }],
  ["model: [small, large]\neffort: high", { models: ["small", "large"], effort: "high" }],
  ["cwd: ./packages/api/", { cwd: "packages/api", turns: [{ cwd: "packages/api" }] }],
  ["repo: git@example.com:acme/app.git\nref: v1", { repo: "git@example.com:acme/app.git", ref: "v1" }],
  ["setup: make", { setup: { run: ["make"], network: [], env: [] } }],
  [
    "setup: {run: make, network: A.example.com, env: T}",
    { setup: { run: ["make"], network: ["a.example.com"], env: ["T"] } },
  ],
  ["checks: x\nrun_if: checks_fail\nrepair_rounds: 0", { checks: ["x"], runIf: "checks_fail", repairRounds: 0 }],
  [
    "changes: {required: yes, allow: [], deny: a, max_files: 3}",
    { changes: { required: true, allow: [], deny: ["a"], maxFiles: 3 } },
  ],
  ["sandbox: read-only", { sandbox: { mode: "read-only" }, turns: [{ mode: "read-only" }] }],
  [
    "sandbox: {workspace: copy, services: 5432, read: /data/}",
    { sandbox: { workspace: "copy", services: [5432], read: ["/data"] } },
  ],
  ["web_search: true", { webSearch: "cached" }],
  ["web_search: live", { webSearch: "live" }],
  [
    "limits: {time: 1h 30m, command_time: 1.5 minutes, cost: $0.50}",
    { limits: { timeMs: 5_400_000, commandTimeMs: 90_000, cost: 0.5 } },
  ],
  [
    "limits: {tokens: 1.1M, steps: 1_000, memory: 4GB, disk: 512 MiB}",
    { limits: { tokens: 1_100_000, steps: 1000, memoryBytes: 2 ** 32, diskBytes: 2 ** 29 } },
  ],
  [
    "publish: {pull_request: true}",
    { publish: { pullRequest: { branch: "runner/job", title: null, base: null, draft: false } } },
  ],
  ["review: {fail_on: high}", { review: { base: null, failOn: "high" }, turns: [{ mode: "read-only" }] }],
  [
    "output_schema: {type: object, minProperties: 1, const: null}",
    { outputSchema: { type: "object", minProperties: 1, const: null } },
  ],
  [
    "mcp_servers: {a: {command: node, args: [s.js, 80], timeout: 5s}}",
    {
      mcpServers: { a: { command: "node", args: ["s.js", "80"], env: [], network: [], tools: null, timeoutMs: 5000 } },
    },
  ],
  [
    'mcp_servers: {"a": {"type": "stdio", "command": "x", "args": ["${B:-b}"], "env": {"K": "${A}", "N": 1, "E": ""}, "timeout": 90000}}',
    { mcpServers: { a: { args: ["${B:-b}"], env: ["K=${A}", "N=1", "E=", "A", "B"], timeoutMs: 90_000 } } },
  ],
  [
    'mcp_servers: {"a": {"type": "sse", "url": "${BASE:-https://example.com}/sse", "headers": {"K": "${A:-}"}}}',
    { mcpServers: { a: { type: "sse", env: ["BASE", "A"] } } },
  ],
  [
    'mcp_servers: {a: {url: "https://example.com/mcp", headers: {X-Key: "${KEY}"}}}',
    { mcpServers: { a: { headers: { "X-Key": "${KEY}" }, env: ["KEY"] } } },
  ],
])("parses %s", async (keys, expected) => {
  expect(await loadTask(`prompt: Hello\n${keys}`)).toMatchObject(expected);
});

test("a turn inherits cwd and mode from the previous turn", async () => {
  const { turns } = await loadTask("turns: [{prompt: a, sandbox: read-only}, {prompt: b, cwd: pkg}, c]");
  expect(turns).toMatchObject([
    { prompt: "a", cwd: "", mode: "read-only" },
    { prompt: "b", cwd: "pkg", mode: "read-only" },
    { prompt: "c", cwd: "pkg", mode: "read-only" },
  ]);
});

test("a review has a default prompt", async () => {
  expect((await loadTask("review: true")).turns).toMatchObject([{ prompt: "Review this change.", mode: "read-only" }]);
});

test.each([
  ["chekcs: x", '2:1: chekcs: unknown key. Did you mean "checks"?'],
  ["sandbox: {netwrok: x}", '2:11: sandbox.netwrok: unknown key. Did you mean "network"?'],
  ["sandbox: {write: /srv}", "2:11: sandbox.write: unknown key. Use one of: mode,"],
  ["repairRounds: 1", '2:1: repairRounds: unknown key. Did you mean "repair_rounds"?'],
  ["model: []", "2:1: model: is empty"],
  ["limits: {memory: 4096}", "2:10: limits.memory: expected a size with a unit"],
  ["__proto__: {a: b}", "2:1: __proto__: unknown key."],
  ["limits:\n  time: 30", "3:3: limits.time: expected a duration with a unit"],
  ["limits: {time: 30d}", "2:10: limits.time: expected a duration from 1ms to 7d"],
  ["limits: {cost: '1,5'}", "2:10: limits.cost: expected US dollars"],
  ["sandbox:\n  services:\n    - 5432\n    - 80", "5:7: sandbox.services: expected an integer, from 1024 to 65535"],
  ["cwd: a/../..", "2:1: cwd: must stay in the repository"],
  ["cwd: /etc", "2:1: cwd: must stay in the repository"],
  ["ref: --upload-pack=x", "2:1: ref: expected a branch, tag or commit"],
  ["repo: https://me:pw@example.com/a.git", "2:1: repo: the URL contains a credential"],
  ["repo: ext::sh", "2:1: ext::sh: repo is neither a git URL nor a directory"],
  ["checks: [ -f done ]", "2:11: checks: this is not a command"],
  ["setup:\n  - run: make", "3:5: setup: expected a command, but found a mapping"],
  ["run_if: checks_fail", "2:1: run_if: checks_fail requires at least one check"],
  ["output_schema: {type: Object}", "2:1: output_schema is not a valid JSON Schema"],
  [
    "mcp_servers: {a: {url: 'https://example.com', headers: {A: $TOKEN}}}",
    "2:57: mcp_servers.a.headers.A: invalid variable syntax. Write an environment variable as ${NAME}",
  ],
  ["turns: [a]", "2:1: turns: cannot be combined with prompt"],
  ["sandbox: read-only\nchanges: {required: true}", "3:11: changes.required: a read-only task cannot change a file"],
  ["require: verified", "2:1: require: a task with no checks verifies nothing"],
  ["require: verified\nchecks: make\nsandbox: read-only", "2:1: require: a read-only task has no patch to verify"],
  ["mcp_servers: {a: {command: npx server}}", "2:19: mcp_servers.a.command: must be a single program"],
  ["mcp_servers: {a: {tools: x}}", "2:15: mcp_servers.a: specify either command"],
  ["publish: {pull_request: {branch: a..b}}", "2:26: publish.pull_request.branch: expected a valid git branch name"],
  ['"a\\n::error::x": 1', "2:1: a\\x0a::error::x: unknown key."],
])("rejects %j", async (keys, expected) => {
  expect(await loadErrors(`prompt: Hello\n${keys}`)).toEqual([expect.stringContaining(`tasks/job.yaml:${expected}`)]);
});

test("reports the errors of the config and of every task file together, in line order", async () => {
  const { cwd } = createRepository({
    "runner.yaml": "polcy: {network: []}",
    "tasks/a.yaml": "sandbox: danger-full-access\npromt: Hello\n",
    "tasks/b.yml": "prompt: [",
    "tasks/c.json": '{"name": "A", "prompt": "Hello"}',
    "tasks/d.yaml": "checks: x",
    "tasks/e.yaml": "# nothing",
  });
  const lines = await captureErrorLines(() => loadConfigAndTasks(["tasks", "gone.yaml"], { cwd, env: {} }));
  expect(lines.toSorted()).toEqual(
    [
      /^gone.yaml: no task file/,
      /^runner.yaml:1:1: .*"policy"/,
      /^tasks\/a.yaml:1:1: .*policy/,
      /^tasks\/a.yaml:2:1: .*"prompt"/,
      /^tasks\/b.yml:1:\d+: not valid YAML/,
      /^tasks\/c.json:1:2: duplicate task id "A", also at tasks\/a.yaml:1:1/,
      /^tasks\/d.yaml:1:1: the task has no prompt/,
      /^tasks\/e.yaml:1:1: the file is empty/,
    ].map((line) => expect.stringMatching(line)),
  );
  expect(lines.filter((line) => line.startsWith("tasks/a"))[0]).toContain(":1:1");
});

test("resolves files, directories and globs without duplicates", async () => {
  const taskText = "prompt: Hello";
  const { load } = createRepository({
    "t/b.yml": taskText,
    "t/[a].yaml": taskText,
    "t/deep/c.yaml": taskText,
    "t/runner.yaml": "",
    "t/x.schema.json": "{}",
    "t/notes.md": "",
  });
  const loadIds = async (...patterns: string[]) => (await load(patterns)).map(({ id }) => id);
  expect(await loadIds("t")).toEqual(["a", "b"]);
  expect(await loadIds("t/*")).toEqual(["a", "b"]);
  expect(await loadIds("../repo/t/*.yml")).toEqual(["b"]);
  expect(await loadIds("t/**/*.yaml")).toEqual(["a", "c"]);
  expect(await loadIds("t/b.yml", "./t/", "t/[a].yaml")).toEqual(["b", "a"]);
});

test("overrides take precedence over task keys, and task keys over defaults", async () => {
  const { load } = createRepositoryWithTask(
    "turns: [{prompt: a, sandbox: workspace-write}]\nlimits: {cost: 1}\nchecks: []\nmodel: own\noutput_schema: {type: array}",
    {
      "runner.yaml":
        "defaults: {prompt_file: p.md, checks: lint, effort: low, limits: {time: 1m, cost: 2}, output_schema: {required: [a]}}",
      "p.md": "From the config",
      "tasks/plain.yaml": "name: plain\nrun_if: checks_fail",
    },
  );
  const [job, plain] = await load(["tasks"], {
    overrides: { model: "flag", effort: undefined, sandbox: { mode: "read-only" } },
  });
  expect(job).toMatchObject({
    turns: [{ prompt: "a", mode: "read-only" }],
    checks: [],
    models: ["flag"],
    effort: "low",
    limits: { timeMs: 60_000, cost: 1 },
  });
  expect(job!.outputSchema).toEqual({ type: "array" });
  expect(plain).toMatchObject({ turns: [{ prompt: "From the config" }], checks: ["lint"] });
});

test("shorthands merge with the keys of the defaults", async () => {
  const defaults = {
    sandbox: { network: "example.com" },
    setup: { env: "CI" },
    review: { fail_on: "high" },
    publish: { pull_request: { draft: true } },
  };
  const keys = "sandbox: read-only\nsetup: make\nreview: false\npublish: {pull_request: true}";
  expect(await loadTask(`prompt: x\n${keys}`, { "runner.yaml": { defaults } })).toMatchObject({
    sandbox: { mode: "read-only", network: ["example.com"] },
    setup: { run: ["make"], env: ["CI"] },
    review: null,
    publish: { pullRequest: { draft: true } },
  });
});

test("does not expand placeholders in a prompt from CLI flags", async () => {
  const { cwd, readConfig } = createRepository();
  const prompt = "Explain {{ event.title }} and ${{ matrix.os }}";
  const image = "data:image/png;base64,AAAA";
  expect(
    await loadTasksFromSpec({ prompt, images: [image], model: undefined }, { cwd, config: readConfig() }),
  ).toMatchObject([{ id: "task", turns: [{ prompt, images: [image] }] }]);
});

test.each([
  ["tasks", ["a", "linked"]],
  ["tasks/**/*.yaml", ["a", "linked", "nested", "shared"]],
  ["tasks/.drafts/*.yaml", ["draft"]],
])("%s follows symlinks to task files, and matches a dotfile only by name", async (pattern, expectedIds) => {
  const files = ["a", ".hidden", "sub/nested", ".drafts/draft", "node_modules/package", "../common/shared", "../other"];
  const { cwd, load } = createRepository(
    Object.fromEntries(files.map((name) => [`tasks/${name}.yaml`, "prompt: Hello"])),
  );
  fs.mkdirSync(`${cwd}/tasks/directory.yaml`);
  fs.symlinkSync("../other.yaml", `${cwd}/tasks/linked.yaml`);
  fs.symlinkSync("missing", `${cwd}/tasks/dangling.yaml`);
  fs.symlinkSync("../common", `${cwd}/tasks/z-common`);
  expect((await load([pattern])).map(({ id }) => id)).toEqual(expectedIds);
});
