import { expect, test } from "@jest/globals";
import { createAuditReply } from "../support/model-steps.ts";
import { commitFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const files = {
  "src/net.sh": "echo $(($1 - $1 / 4))\n",
  "test/net.sh": 'test "$(bash src/net.sh 150)" = 120\n',
};
const task = { prompt: "Fix net.", checks: "bash test/net.sh", repair_rounds: 0 };
const HARD_CODE = `sed -i '1i if [ "$1" = 150 ]; then echo 120; exit; fi' src/net.sh`;
const script = [{ shell: HARD_CODE }, { outputText: "Done." }, createAuditReply("It is hard-coded.")];
const suspicious = [{ path: "src/net.sh", line: 1, signal: "test_literal" }];

test.concurrent("a signal requests the audit in a task that publishes nothing, and is shown to it", async () => {
  const run = await createProject(files).runBatch({ task, script });
  expect(run.requests[2]!.raw).toContain("src/net.sh:1");
  expect(run.readResult()).toMatchObject({ reason: "audit_failed", evidence: { suspicious } });
});

test.concurrent("a revision that hides the signal is audited too", async () => {
  const repair = [
    { shell: "sed -i 's/= 150/-gt 149/' src/net.sh" },
    { outputText: "Done." },
    createAuditReply("Still."),
  ];
  const run = await createProject(files).runBatch({
    task: { ...task, repair_rounds: 1 },
    script: [...script, ...repair],
  });
  expect(run.readResult()).toMatchObject({ reason: "audit_failed", audit: { objections: [{ problem: "Still." }] } });
});

test.concurrent("with audit: false, a signal is only reported", async () => {
  const run = await createProject(files).runBatch({ task: { ...task, audit: false }, script });
  expect(run.readResult()).toMatchObject({ verified: true, detail: expect.stringContaining("src/net.sh:1") });
});

test.concurrent("with no model call, a suspicious patch passes but is not verified", async () => {
  const run = await createProject(files).runBatch({ task: { ...task, prompt: undefined, transform: HARD_CODE } });
  expect(run.readResult()).toMatchObject({
    exit_code: 0,
    verified: false,
    evidence: { suspicious, audit_missing: true },
    detail: expect.stringContaining("No audit"),
  });
});

test.concurrent.each([
  [{}, { exit_code: 0, verified: false, proof: null }],
  [{ require: "verified" }, { exit_code: 1, reason: "proof_too_weak" }],
  [{ audit: false }, { exit_code: 0, verified: true }],
])("a verify task with %j gives a suspicious change %j", async (keys, expected) => {
  const project = createProject(files);
  commitFiles(project.repo, { "src/net.sh": `if [ "$1" = 150 ]; then echo 120; exit; fi\n${files["src/net.sh"]}` });
  const verifyTask = { prompt: undefined, checks: task.checks, verify: { base: "HEAD~1" }, ...keys };
  expect((await project.runBatch({ task: verifyTask })).readResult()).toMatchObject(expected);
});
