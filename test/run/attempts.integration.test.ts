import { expect, test } from "@jest/globals";
import { waitUntil } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const task = { checks: ["test -f one", "test -f two"], repair_rounds: 0, attempts: 3 };
const createAttemptSteps = (shell: string) => [{ shell }, { outputText: `I ran ${shell}.` }];
const listChangedPaths = (result: any) => result.changes.files.map(({ path }: any) => path);

test("the next attempt starts from the post-setup baseline with a new context and a summary, until one passes", async () => {
  const { runBatch, root, out } = createProject();
  const taskWithSetup = { ...task, setup: "touch /tmp/installed" };
  const run = await runBatch({
    task: taskWithSetup,
    script: [...createAttemptSteps("touch wrong /tmp/junk"), ...createAttemptSteps("ls . /tmp; touch one two")],
  });
  expect(run.requests).toHaveLength(4);
  expect(run.requests[2]!.outputs).toEqual([]);
  expect(run.requests[2]!.raw).toMatch(/Do the work.*tried before.*changed wrong.*I ran touch wrong.*test -f one/);
  expect(run.requests[3]!.outputs[0]).toMatch(/^(?!.*(wrong|junk)).*installed/s);
  const result = run.readResult();
  expect(result).toMatchObject({ verified: true, attempt: 2, steps: 4 });
  expect(listChangedPaths(result)).toEqual(["one", "two"]);
  expect(run.readFile(result.other_attempts[0].patch)).toContain("b/wrong");

  const replayed = await runBatch({ task: taskWithSetup, out: `${root}/again`, args: ["--replay", out] });
  expect(replayed.readPatch()).toBe(run.readPatch());
});

test.concurrent("each attempt tries every model, and give_up ends only that attempt", async () => {
  const giveUp = { call: "give_up", args: { reason: "Too hard." } };
  const run = await createProject().runBatch({
    task: { ...task, model: ["small", "large"], attempts: 2 },
    script: Array(4).fill(giveUp),
  });
  expect(run.requests.map(({ body }) => body.model)).toEqual(["small", "large", "small", "large"]);
  expect(run.readResult().reason).toBe("gave_up");
});

test("if no attempt passes, the best attempt is the result and the one that resume continues", async () => {
  const { runBatch, runCli, out, root } = createProject();
  const run = await runBatch({
    task,
    script: [
      ...createAttemptSteps("touch far"),
      ...createAttemptSteps("touch one"),
      ...createAttemptSteps("touch away"),
    ],
  });
  const result = run.readResult();
  expect(result).toMatchObject({ reason: "checks_failed", attempt: 2, message: "I ran touch one." });
  expect(listChangedPaths(result)).toEqual(["one"]);
  expect(result.checks.map(({ status }: any) => status)).toEqual(["passed", "failed"]);
  expect(result.other_attempts.map(({ patch }: any) => /b\/(\w+)/.exec(run.readFile(patch))![1])).toEqual([
    "far",
    "away",
  ]);

  const resumed = await runCli(["resume", out, "--no-apply", "--config", `${root}/runner.yaml`], {
    script: createAttemptSteps("touch two"),
  });
  expect(resumed.requests[0]!.raw).not.toContain("touch away");
  expect(resumed.code).toBe(0);
  expect(listChangedPaths(run.readResult())).toEqual(["one", "two"]);
});

test.concurrent("attempts share the limits, and reaching a limit loses no attempt's patch", async () => {
  const script = [...createAttemptSteps("touch one"), { shell: "touch begun" }];
  const run = await createProject().runBatch({ task: { ...task, limits: { steps: 3 } }, script });
  const result = run.readResult();
  expect(result).toMatchObject({ reason: "step_limit", attempt: 1 });
  expect(listChangedPaths(result)).toEqual(["one"]);
  expect(run.readFile(result.other_attempts[0].patch)).toContain("b/begun");
});

test("a batch killed in its second attempt resumes in that attempt", async () => {
  const { runBatch } = createProject();
  await runBatch({
    task,
    script: [...createAttemptSteps("touch far"), { shell: "touch begun" }, { fault: "stall" }],
    whileRunning: (child, model) => waitUntil(() => model.requests.length === 4).then(() => child.kill("SIGKILL")),
  });
  const run = await runBatch({
    task,
    args: ["--resume"],
    script: [{ outputText: "Stuck." }, ...createAttemptSteps("touch one two")],
  });
  expect(run.requests[0]!.raw).toContain("touch begun");
  expect(run.readResult().attempt).toBe(3);
  expect(listChangedPaths(run.readResult())).toEqual(["one", "two"]);
  expect(run.readFile(run.readResult().other_attempts[1].patch)).toContain("b/begun");
});
