import { expect, test } from "@jest/globals";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const config = { models: { priced: { context_window: 1e6, price: { input: 2, output: 10 } } } };
const createEndlessScript = (extra: object) => (_: unknown, index: number) => ({
  shell: `echo ${index} >> count`,
  ...extra,
});

test.each([
  ["step_limit", { steps: 5 }, {}],
  ["cost_limit", { cost: 0.95 }, { tokens: 100_000 }],
  ["token_limit", { tokens: 5000 }, { tokens: 1000 }],
])("%s warns the model, then terminates the task with its changes saved", async (reason, limits, step) => {
  const run = await createProject().runBatch({
    config,
    task: { model: "priced", limits },
    script: createEndlessScript(step),
  });
  expect(run.readResult()).toMatchObject({ status: "limit", reason, steps: 5 });
  expect(run.requests.map(({ raw }) => raw.includes("budget is nearly spent"))).toEqual([
    false,
    false,
    false,
    false,
    true,
  ]);
  expect(run.readPatch()).toContain("+4\n");
  expect(run.code).toBe(3);
  expect(run.readSummary().tasks).toHaveLength(1);
});

test.each([
  ["a command", [{ shell: "echo two > a.txt; sleep 60" }], {}],
  ["a request", [{ shell: "echo two > a.txt" }, { fault: "stall" as const }], {}],
  ["a check", [{ shell: "echo two > a.txt" }], { checks: "sleep 60" }],
])("the time limit interrupts %s", async (_, script, task) => {
  const run = await createProject().runBatch({ task: { ...task, limits: { time: "3s" } }, script });
  expect(run.readResult()).toMatchObject({ reason: "time_limit", verified: false });
  expect(run.readPatch()).toContain("+two");
});

test.each([
  ["cost_limit", { cost: 0.3 }, []],
  ["token_limit", { tokens: 150_000 }, []],
  ["batch_cost_limit", {}, ["--max-cost", "0.3"]],
])("%s ends the retries of billed empty replies", async (reason, limits, args) => {
  const task = { model: "priced", limits };
  const run = await createProject().runBatch({ config, args, task, script: () => ({ tokens: 100_000 }) });
  expect(run.readResult()).toMatchObject({ reason, steps: 2, usage: { input_tokens: 200_000 } });
  expect(run.requests).toHaveLength(2);
});

test("no request follows a summary that exhausted the budget", async () => {
  const script = [
    { shell: "true", tokens: 900_000 },
    { outputText: "Notes.", tokens: 900_000 },
  ];
  const task = { model: "priced", limits: { cost: 3 } };
  const run = await createProject().runBatch({ config, task, script, modelOptions: { compact: false } });
  expect(run.readResult()).toMatchObject({ reason: "cost_limit", steps: 1 });
});

test.concurrent("without usage data the cost is null and the token limit still applies", async () => {
  const run = await createProject().runBatch({
    task: { limits: { tokens: 3000 } },
    script: createEndlessScript({ usage: null }),
  });
  expect(run.readResult()).toMatchObject({ reason: "token_limit", cost: null, usage: null });
});

test.concurrent.each([
  ["one call", () => "cat missing"],
  ["a cycle of calls", (index: number) => `cat missing${index % 3}`],
  ["an edit and its revert", (index: number) => `echo ${index % 2} > a.txt`],
  ["a test whose timing varies", () => 'echo "failed in $RANDOM ms"'],
])("repeating %s causes a warning, then termination", async (_, command) => {
  const run = await createProject().runBatch({ script: (_, index) => ({ shell: command(index) }) });
  expect(run.readResult()).toMatchObject({ exit_code: 3, reason: "no_progress" });
  expect(run.requests.at(-1)!.raw).toContain("You are repeating");
  expect(run.requests.length).toBeLessThan(20);
});

test.concurrent.each([
  ["edits between runs of a failing test", (index: number) => (index % 2 ? "cat missing" : `echo ${index} > a.txt`)],
  ["one call that changes something each time", () => "echo x >> a.txt"],
])("%s counts as progress", async (_, command) => {
  const run = await createProject().runBatch({
    script: (_, index) => (index < 24 ? { shell: command(index) } : { outputText: "Done." }),
  });
  expect(run.code).toBe(0);
  expect(run.requests.at(-1)!.raw).not.toContain("You are repeating");
});

test.each([
  ["completed", {}, []],
  ["cost_limit", { cost: 5 }, []],
  ["batch_cost_limit", {}, ["--max-cost", "50"]],
])(
  "%s: an estimated cost on loopback counts toward an explicit limit, even one equal to the default",
  async (reason, limits, args) => {
    const run = await createProject().runBatch({
      config: { models: { local: { context_window: 1e9 } } },
      task: { model: "local", limits },
      args,
      script: [{ shell: "true", tokens: 30_000_000 }],
    });
    expect(run.readResult().reason).toBe(reason);
  },
);
