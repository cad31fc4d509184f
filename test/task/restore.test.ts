import { fileURLToPath } from "node:url";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { isSameTask, restoreTask } from "../../src/task/restore.ts";
import { readText } from "../support/project.ts";
import { useTaskRepositories } from "./support.ts";

const { createRepository, loadTask, loadFileTasks } = useTaskRepositories();
const config = createRepository().readConfig();
const TEST_DIRECTORY = fileURLToPath(new URL(".", import.meta.url));
const readJsonLines = (file: string) =>
  readText(TEST_DIRECTORY, file)
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

/** The tasks that version 0.1.0 loaded from every-key.yaml. Never regenerate this fixture. */
const releasedTasks = readJsonLines("fixtures/every-key.saved.jsonl");
const [everyKey] = releasedTasks;

test.each([0, 1])("restores task %i of version 0.1.0 to the task that the current version loads", async (index) => {
  const current = (await loadFileTasks(readText(TEST_DIRECTORY, "fixtures/every-key.yaml")))[index];
  expect(restoreTask(releasedTasks[index], config)).toMatchObject(releasedTasks[index]);
  expect(restoreTask(releasedTasks[index], config)).toEqual(current);
  expect(isSameTask(releasedTasks[index], current)).toBe(true);
});

test.each(["add-uk-tax", "fix-cart-total", "fix-syntax"])("restores the task of the transcript %s", (name) => {
  const saved = readJsonLines(`../report/fixtures/version-1/${name}/transcript.jsonl`).find((event) => event.task).task;
  expect(restoreTask(saved, config)).toMatchObject(saved);
});

const listKeyPaths = (value: object): string[][] =>
  Object.entries(value).flatMap(([key, child]) => [
    [key],
    ...(child && typeof child === "object" ? listKeyPaths(child).map((keyPath) => [key, ...keyPath]) : []),
  ]);

function copyWithValue(original: object, keyPath: string[], value?: unknown) {
  const copy = structuredClone(original);
  keyPath.slice(0, -1).reduce((child: any, key) => child[key], copy)[keyPath.at(-1)!] = value;
  return JSON.parse(JSON.stringify(copy));
}

test("a saved task may omit any key that has a default", async () => {
  const servers = "{a: {command: x}, b: {url: 'https://example.com'}}";
  const plain = await loadTask("prompt: x");
  const full = await loadTask(`review: true\npublish: {pull_request: true}\nmcp_servers: ${servers}`);
  const required = /^(id|repo|turns(\.0(\.prompt|\.mode)?)?|models\.0)$/;
  const nested = /^(review\.|publish\.pullRequest\.|mcpServers\.\w\.(?!command|url))/;
  const cases = [
    ...listKeyPaths(plain).flatMap((at) => (required.test(at.join(".")) ? [] : { original: plain, at })),
    ...listKeyPaths(full).flatMap((at) => (nested.test(at.join(".")) ? { original: full, at } : [])),
  ];
  expect(cases.length).toBeGreaterThan(50);
  for (const { original, at } of cases) {
    expect(restoreTask(copyWithValue(original, at), config)).toEqual(original);
    expect({ at, isSame: isSameTask(copyWithValue(original, at), original) }).toEqual({ at, isSame: true });
    expect({ at, isSame: isSameTask(original, copyWithValue(original, at)) }).toEqual({ at, isSame: true });
  }
});

test.each<[string, unknown]>([
  ["repairRounds", undefined],
  ["changes.maxFiles", undefined],
  ["publish.pullRequest.branch", undefined],
  ["mcpServers.local_docs.timeoutMs", undefined],
  ["limits.steps", 11],
  ["limits.steps", "many"],
  ["sandbox.write", ["/srv"]],
  ["changes.unknown", true],
  ["mcpServers.remoteCrashes.headers", { A: 1 }],
])("a task with %s set to %j is a different task", (key, value) => {
  expect(isSameTask(copyWithValue(everyKey, key.split("."), value), everyKey)).toBe(false);
});

test.each([undefined, null, "task", {}])("%j is not the same as a task", (saved) => {
  expect(isSameTask(saved, everyKey)).toBe(false);
});

test.each(["repo", "id", "sandbox.env.0", "sandbox.network.0", "mcpServers.remoteCrashes.url"])(
  "a masked secret in %s does not make equal tasks differ",
  (key) => {
    const masked = copyWithValue(everyKey, key.split("."), "***");
    const withOmittedDefaults = copyWithValue(copyWithValue(masked, ["sandbox", "write"]), [
      "mcpServers",
      "remoteCrashes",
      "tools",
    ]);
    expect(isSameTask(withOmittedDefaults, masked)).toBe(true);
    expect(isSameTask(withOmittedDefaults, everyKey)).toBe(false);
  },
);

test("any task survives a JSON round trip", async () => {
  const createPartialArbitrary = (keys: Record<string, fc.Arbitrary<unknown>>) => fc.record(keys, { requiredKeys: [] });
  const createListArbitrary = (item: fc.Arbitrary<unknown>) =>
    fc.oneof(item, fc.array(item, { minLength: 1, maxLength: 3 }));
  const constantFrom = fc.constantFrom;
  const words = fc.stringMatching(/^[a-z][a-z0-9 ]{0,8}$/);
  const time = constantFrom("90s", "1h 30m", "1.5 minutes");
  const hosts = createListArbitrary(constantFrom("Example.com", "*.example.org"));
  const mode = constantFrom("read-only", "Workspace-Write");
  const cwd = constantFrom(".", "./a/", "a/../b");
  const server = fc.oneof(
    fc.record(
      { command: constantFrom("node"), args: createListArbitrary(words), timeout: time },
      { requiredKeys: ["command"] },
    ),
    fc.record(
      { url: constantFrom("https://example.com"), headers: constantFrom({ A: "${KEY}" }) },
      { requiredKeys: ["url"] },
    ),
  );
  const file = fc.tuple(
    createListArbitrary(
      fc.oneof(words, fc.record({ prompt: words, cwd, sandbox: mode }, { requiredKeys: ["prompt"] })),
    ),
    createPartialArbitrary({
      name: words,
      cwd,
      model: createListArbitrary(words),
      instructions: constantFrom("", " Be brief. "),
      setup: fc.oneof(
        createListArbitrary(words),
        createPartialArbitrary({ run: words, network: hosts, env: constantFrom("CI") }),
      ),
      checks: createListArbitrary(words),
      repair_rounds: fc.nat(5),
      changes: createPartialArbitrary({ allow: createListArbitrary(words), deny: words, max_files: fc.nat(5) }),
      review: fc.oneof(
        fc.boolean(),
        createPartialArbitrary({ base: constantFrom("main"), fail_on: constantFrom("low", "HIGH") }),
      ),
      sandbox: fc.oneof(
        mode,
        createPartialArbitrary({
          mode,
          network: hosts,
          services: constantFrom(5432),
          read: constantFrom("~/data", "a/"),
        }),
      ),
      web_search: constantFrom(true, false, "live"),
      mcp_servers: fc.dictionary(constantFrom("my_docs", "myDocs"), server),
      limits: createPartialArbitrary({
        time,
        command_time: time,
        cost: constantFrom("$0.50", 2),
        tokens: constantFrom("1.1M"),
        memory: constantFrom("1.5GB"),
      }),
      publish: createPartialArbitrary({
        comment: fc.boolean(),
        pull_request: fc.oneof(fc.boolean(), createPartialArbitrary({ title: words })),
      }),
    }),
  );
  await fc.assert(
    fc.property(file, async ([turns, keys]) => {
      const loaded = await loadTask(JSON.stringify({ turns, ...keys }));
      expect(restoreTask(JSON.parse(JSON.stringify(loaded)), config)).toStrictEqual(loaded);
    }),
    { seed: 1, numRuns: 100 },
  );
});
