import { expect, test } from "@jest/globals";
import { runWithRepairs } from "../../src/run/repairs.ts";
import { TaskTermination } from "../../src/transcript/termination.ts";

const changes = { parts: [{ file: { path: "src/a.js" } }] };
const passingResult = { changes, output: null, failure: undefined };
const createFailingResult = (feedback: string, overrides = {}) => ({
  ...passingResult,
  failure: { termination: new TaskTermination("checks_failed", feedback), feedback, ...overrides },
});

/** Each turn returns the next of `answers`, and each verification the next of `verdicts`. An `Error` is thrown. */
async function runAttempt({
  models = ["small"],
  repairRounds = 2,
  prompts = ["Fix it."],
  answers = [],
  verdicts,
}: any) {
  const turns: { model: string; cause: string; text: string }[] = [];
  const verified: string[] = [];
  const takeNext = (list: unknown[], fallback?: unknown): any => {
    const value = list.shift() ?? fallback;
    if (value instanceof Error) throw value;
    return value;
  };
  const outcome = await runWithRepairs({
    models,
    repairRounds,
    prompts: prompts.map((text: string) => ({ cause: "prompt", text })),
    conversation: {
      useModel:
        async (model) =>
        async ({ cause = "prompt", text }) => {
          turns.push({ model, cause, text });
          return takeNext(answers, `Answer ${turns.length}.`);
        },
    },
    completeVerdict: async (passing) => passing,
    async verify(message) {
      verified.push(message);
      return takeNext(verdicts);
    },
  });
  return { ...outcome, turns, verified, order: turns.map(({ model, cause }) => `${model} ${cause}`) };
}

test("the patch is verified once, after the last prompt", async () => {
  const run = await runAttempt({ prompts: ["Plan.", "Build."], verdicts: [passingResult] });
  expect(run.verified).toEqual(["Answer 2."]);
  expect(run.verdict).toBe(passingResult);
  expect(run.message).toBe("Answer 2.");
});

test("a failure is sent to the model until a repair passes", async () => {
  const run = await runAttempt({ verdicts: [createFailingResult("test 7 fails"), passingResult] });
  expect(run.order).toEqual(["small prompt", "small repair"]);
  expect(run.turns[1]!.text).toContain("test 7 fails");
  expect(run.verdict).toBe(passingResult);
});

test("the last repair round is announced, and its failure is the result", async () => {
  const run = await runAttempt({
    verdicts: [createFailingResult("a"), createFailingResult("b"), createFailingResult("c")],
  });
  expect(run.turns.map(({ text }) => text.includes("last round"))).toEqual([false, false, true]);
  expect(run.verdict?.failure?.feedback).toBe("c");
});

test("the next model receives the changed files, the last message and the failure, with its own repair rounds", async () => {
  const verdicts = [createFailingResult("a"), createFailingResult("still b"), createFailingResult("c"), passingResult];
  const run = await runAttempt({ models: ["small", "large"], repairRounds: 1, verdicts });
  expect(run.order).toEqual(["small prompt", "small repair", "large handover", "large repair"]);
  for (const part of ["src/a.js", "Answer 2.", "still b"]) expect(run.turns[2]!.text).toContain(part);
});

test("give_up escalates to the next model, which also receives the remaining prompts", async () => {
  const answers = [new TaskTermination("gave_up", "Too hard.")];
  const options = { models: ["small", "large"], prompts: ["Plan.", "Build."] };
  const run = await runAttempt({ ...options, answers, verdicts: [createFailingResult("a"), passingResult] });
  expect(run.order).toEqual(["small prompt", "large handover", "large prompt"]);
  expect(run.turns[1]!.text).toContain("Too hard.");
});

test("give_up never passes, even if the checks pass", async () => {
  const gaveUp = new TaskTermination("gave_up", "Too hard.");
  const run = await runAttempt({ models: ["small", "large"], answers: [gaveUp], verdicts: [passingResult] });
  expect(run).toMatchObject({ interruptedBy: gaveUp, message: "Too hard." });
  expect(run.verdict).toBeUndefined();
});

test("a limit in a repair round ends the task without a verification result or escalation", async () => {
  const limit = new TaskTermination("cost_limit", "Spent.");
  const run = await runAttempt({
    models: ["small", "large"],
    answers: ["First.", limit],
    verdicts: [createFailingResult("a")],
  });
  expect(run).toMatchObject({ interruptedBy: limit, message: "First.", order: ["small prompt", "small repair"] });
  expect(run.verdict).toBeUndefined();
});

test("a final failure starts no repair round", async () => {
  const run = await runAttempt({
    models: ["small", "large"],
    verdicts: [createFailingResult("no such program", { isFinal: true })],
  });
  expect(run.order).toEqual(["small prompt"]);
  expect(run.verdict?.failure?.feedback).toBe("no such program");
});
