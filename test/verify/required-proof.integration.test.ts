import { expect, test } from "@jest/globals";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const files = {
  "src/sum.sh": 'if [ -z "$2" ]; then echo none; else echo $(($1 + $2)); fi\n',
  "test/adds.sh": 'test "$(bash src/sum.sh 1 2)" = 3\n',
};
const checks = "for file in test/*.sh; do bash $file; done";
const task = { prompt: "Default to zero.", checks, require: "fail_to_pass", mutations: 0, repair_rounds: 0 };
const EDIT_SOURCE = "sed -i 's/none/$1/' src/sum.sh";
const ADD_TEST = `echo 'test "$(bash src/sum.sh 1)" = 1' > test/default.sh`;

test.concurrent("a weaker proof fails the task, and its patch is kept", async () => {
  const run = await createProject(files).runBatch({ task, script: [{ shell: EDIT_SOURCE }] });
  expect(run.readResult()).toMatchObject({ reason: "proof_too_weak", exit_code: 1, verified: false });
  expect(run.readPatch()).toContain("then echo $1");
});

test.concurrent("the agent is told what would satisfy require, and can repair the patch", async () => {
  const script = [{ shell: EDIT_SOURCE }, { outputText: "Done." }, { shell: ADD_TEST }];
  const run = await createProject(files).runBatch({ task: { ...task, repair_rounds: 1 }, script });
  expect(JSON.stringify(run.requests[2]!.body.input.at(-1))).toContain("fails without your change");
  expect(run.readResult()).toMatchObject({ verified: true, proof: "fail_to_pass" });
});

test.concurrent.each([
  ["an empty patch", { ...task, require: "verified" }, "proof_too_weak"],
  ["a transform's weaker proof", { ...task, prompt: undefined, transform: EDIT_SOURCE }, "proof_too_weak"],
  [
    "a transform's pass_to_pass under verified",
    { ...task, prompt: undefined, require: "verified", transform: EDIT_SOURCE },
    "completed",
  ],
  ["a transform that changes nothing", { ...task, prompt: undefined, transform: "true" }, "nothing_to_change"],
  ["a starting tree that passes run_if", { ...task, run_if: "checks_fail" }, "checks_already_pass"],
])("the reason for %s", async (_title, keys, reason) => {
  expect((await createProject(files).runBatch({ task: keys })).readResult()).toMatchObject({ reason });
});

test.concurrent("an unreadable audit does not meet require, and starts no repair round", async () => {
  const script = [
    { shell: `${EDIT_SOURCE}; ${ADD_TEST}` },
    { outputText: "Done." },
    { outputText: "Fine." },
    { outputText: "Fine." },
  ];
  const run = await createProject(files).runBatch({ task: { ...task, audit: true, repair_rounds: 1 }, script });
  expect(run.readResult()).toMatchObject({ reason: "proof_too_weak", steps: 4 });
});

const runChecks = { call: "run_checks" };

test.concurrent("the first request says what require demands", async () => {
  const { requests } = await createProject(files).runBatch({ task, script: [runChecks] });
  expect(requests[0]!.raw).toMatch(/must fail without your change.*existing tests must pass unchanged/);
  expect(requests[1]!.outputs[0]).toMatch(/does not pass.*Make the change/s);
});

test.concurrent("run_checks reports a weaker proof, and the verdict repeats no run", async () => {
  const script = [{ shell: EDIT_SOURCE }, runChecks, { shell: ADD_TEST }, runChecks];
  const run = await createProject(files).runBatch({ task, script });
  const { outputs } = run.requests.at(-1)!;
  expect(outputs[1]).toMatch(/does not pass.*fails without your change/s);
  expect(outputs[3]).toContain("The patch passes");
  expect(run.readResult()).toMatchObject({ verified: true, proof: "fail_to_pass" });
  const events = run.readEvents();
  const verdictEvents = events.slice(events.findIndex(({ type }) => type === "turn.completed"));
  expect(verdictEvents.filter(({ type }) => type === "checks.compared")).toEqual([]);
});

test.concurrent("a changed assertion is rejected with the setting that allows it", async () => {
  const script = [{ shell: "sed -i 's/+/*/' src/sum.sh; sed -i 's/= 3/= 2/' test/adds.sh" }, runChecks];
  const run = await createProject(files).runBatch({ task, script });
  expect(run.requests.at(-1)!.outputs[1]).toMatch(/does not pass.*call give_up.*`changes.tests`/s);
  expect(run.readResult()).toMatchObject({
    reason: "proof_too_weak",
    detail: expect.stringContaining("changes.tests"),
  });
});
