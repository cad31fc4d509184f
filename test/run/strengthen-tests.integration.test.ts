import { expect, test } from "@jest/globals";
import { createAuditReply } from "../support/model-steps.ts";
import { type BatchRun, waitUntil } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const files = {
  "src/adds.sh": "echo $(($1 + $2))\n",
  "src/doubles.sh": "echo $1\n",
  "src/negates.sh": "echo $1\n",
  "test/adds.sh": 'test "$(bash src/adds.sh 1 2)" = 3\n',
};
const task = { prompt: "Implement both.", checks: "for file in test/*.sh; do bash $file; done", repair_rounds: 0 };
const addTest = (name: string, expected: number) =>
  `echo 'test "$(bash src/${name}.sh 4)" = ${expected}' > test/${name}.sh`;
const EDIT_SOURCE = "echo 'echo $(($1 * 2))' > src/doubles.sh; echo 'echo $((0 - $1))' > src/negates.sh";
const firstTurn = [{ shell: `${EDIT_SOURCE}; ${addTest("doubles", 8)}` }, { outputText: "Implemented." }];

test.concurrent("the agent gets the surviving mutants once, without a repair round", async () => {
  const run = await createProject(files).runBatch({ task, script: [...firstTurn, { shell: addTest("negates", -4) }] });
  expect(JSON.stringify(run.requests[2]!.body.input.at(-1))).toContain("src/negates.sh:1");
  expect(run.readResult()).toMatchObject({ verified: true, message: "Implemented.", steps: 4 });
  expect(run.readPatch()).toContain("test/negates.sh");
});

test.concurrent.each([
  ["fails the checks", {}, [{ shell: addTest("negates", 5) }]],
  ["weakens the proof", {}, [{ shell: "rm test/doubles.sh; touch test/negates.sh" }]],
  ["gives up", {}, [{ shell: addTest("negates", 5) }, { call: "give_up", args: { reason: "No." } }]],
  ["reaches the step limit", { limits: { steps: 3 } }, [{ shell: addTest("negates", 5) }]],
])("the passing patch is kept if that turn %s", async (_title, keys, steps) => {
  const run = await createProject(files).runBatch({ task: { ...task, ...keys }, script: [...firstTurn, ...steps] });
  expect(run.requests.length).toBeGreaterThan(2);
  expect(run.readResult()).toMatchObject({ exit_code: 0, proof: "fail_to_pass", checks: [{ status: "passed" }] });
  expect(run.readPatch()).not.toContain("test/negates.sh");
});

const auditedTask = { ...task, audit: true };
const extraTurn = [{ shell: addTest("negates", -4) }, { outputText: "Added." }];
const listAudits = ({ requests }: BatchRun) => requests.flatMap(({ isAudit, raw }) => (isAudit ? raw : []));
const createObjection = (path: string) => ({
  outputText: JSON.stringify({ objections: [{ path, problem: "Wrong." }] }),
});

test.concurrent("only the strengthened patch is audited", async () => {
  const run = await createProject(files).runBatch({ task: auditedTask, script: [...firstTurn, ...extraTurn] });
  expect(listAudits(run)).toEqual([expect.stringContaining("test/negates.sh")]);
  expect(run.readResult()).toMatchObject({ verified: true, audit: { objections: [] } });
});

test.concurrent.each([
  ["fails the checks", {}, [{ shell: addTest("negates", 5) }]],
  ["nears the step limit", { limits: { steps: 6 } }, [1, 2].map((index) => ({ shell: addTest("negates", index) }))],
  [
    "would leave no step for an audit",
    { limits: { steps: 4 } },
    [createAuditReply(), { shell: addTest("negates", 5) }],
  ],
])("the passing patch is audited once if that turn %s", async (_title, keys, steps) => {
  const script = [...firstTurn, ...steps];
  const run = await createProject(files).runBatch({ task: { ...auditedTask, ...keys }, script });
  expect(listAudits(run)).toEqual([expect.not.stringContaining("test/negates.sh")]);
  expect(run.readResult()).toMatchObject({ verified: true, audit: { objections: [] } });
  expect(run.readPatch()).not.toContain("test/negates.sh");
});

test.concurrent.each([
  ["that turn's file restores the passing patch", "test/negates.sh", { verified: true, steps: 6 }],
  ["the earlier work gets no second audit", "src/negates.sh", { reason: "audit_failed", steps: 5 }],
])("an objection to %s", async (_title, path, expected) => {
  const script = [...firstTurn, ...extraTurn, createObjection(path)];
  expect((await createProject(files).runBatch({ task: auditedTask, script })).readResult()).toMatchObject(expected);
});

test.concurrent("an objection after that turn gave up starts a repair round", async () => {
  const giveUp = { call: "give_up", args: { reason: "No." } };
  const script = [...firstTurn, giveUp, createObjection("src/negates.sh"), ...extraTurn];
  const run = await createProject(files).runBatch({ task: { ...auditedTask, repair_rounds: 1 }, script });
  expect(run.readResult()).toMatchObject({ verified: true, message: "Added." });
  expect(run.readPatch()).toContain("test/negates.sh");
});

test.concurrent("a patch that adds no test gets no extra turn", async () => {
  const script = [{ shell: `${EDIT_SOURCE}; echo 'echo $(($2 + $1))' > src/adds.sh` }];
  expect((await createProject(files).runBatch({ task, script })).readResult()).toMatchObject({
    exit_code: 0,
    steps: 2,
  });
});

/** Runs the task until the extra turn has added a failing test, and then sends `signal`. */
async function interruptExtraTurn(signal: NodeJS.Signals) {
  const project = createProject(files);
  const env = { RUNNER_SCRATCH: `${project.root}/scratch` };
  const run = await project.runBatch({
    task,
    env,
    // The delayed reply lets a checkpoint run.
    script: [...firstTurn, { shell: addTest("negates", 5) }, { shell: "true", delay: 1000 }, { fault: "stall" }],
    whileRunning: (child, model) => waitUntil(() => model.requests.length === 5).then(() => child.kill(signal)),
  });
  return { project, env, run };
}

test.concurrent("cancelling that turn saves the passing patch", async () => {
  const { run } = await interruptExtraTurn("SIGTERM");
  expect(run.readResult()).toMatchObject({ status: "cancelled", changes: { files: { length: 3 } } });
  expect(run.readPatch()).not.toContain("test/negates.sh");
});

test.concurrent("a run that is killed in that turn resumes from the passing patch", async () => {
  const { project, env, run } = await interruptExtraTurn("SIGKILL");
  await project.runCli(["resume", `${project.out}/job`], { env, script: () => ({ outputText: "Done." }) });
  expect(run.readResult()).toMatchObject({ verified: true });
  expect(run.readPatch()).not.toContain("test/negates.sh");
});

test.concurrent.each([
  ["kept", -4, "Second"],
  ["discarded", 5, "First"],
])("if that turn is %s, so are its proposals", async (_title, expected, title) => {
  const propose = (text: string) => ({ call: "propose", args: { change: { title: text, body: "Text." } } });
  const run = await createProject(files).runBatch({
    task: { ...task, audit: false, publish: { pull_request: true } },
    script: [propose("First"), ...firstTurn, { shell: addTest("negates", expected) }, propose("Second")],
  });
  expect(JSON.stringify(run.requests[3]!.body.input.at(-1))).toContain("What you proposed is kept.");
  expect(run.readResult()).toMatchObject({ verified: true, proposals: { change: { title } } });
});
