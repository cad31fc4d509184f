import { fileURLToPath } from "node:url";
import { expect, test } from "@jest/globals";
import { buildAuditRequest } from "../../src/verify/audit/request.ts";
import { createAuditReply } from "../support/model-steps.ts";
import { readText } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const editSteps = [{ shell: "echo two > a.txt" }, { outputText: "Trust me." }];
const task = { prompt: "Say two.", checks: "grep two a.txt", audit: true };

test.concurrent("the audit receives the task, the diff and the checks, but none of the agent's messages", async () => {
  const run = await createProject().runBatch({ task: { ...task, audit: "gpt-reader" }, script: editSteps });
  const { body, raw } = run.requests[2]!;
  expect(body.model).toBe("gpt-reader");
  expect(body.input).toHaveLength(1);
  expect(body.tools ?? []).toEqual([]);
  expect(raw).toMatch(/Say two\..*grep two a\.txt.*\+two/);
  expect(raw).not.toContain("Trust me");
  expect(run.readResult()).toMatchObject({ verified: true, steps: 3, model: "gpt-6.2-sol", audit: { objections: [] } });
});

test.concurrent.each([
  [{ publish: { pull_request: true } }, editSteps, 1],
  [{ publish: { push: true } }, editSteps, 1],
  [{ publish: { pull_request: true }, audit: false }, editSteps, 0],
  [{}, editSteps, 0],
  [{ audit: true }, [], 0],
])("%j is audited when it publishes a change", async (keys, script, auditCount) => {
  const run = await createProject().runBatch({ task: keys, script });
  expect(run.requests.filter(({ isAudit }) => isAudit)).toHaveLength(auditCount);
});

test("an objection starts a repair round, and the run replays with its audits", async () => {
  const { runBatch, out, root } = createProject();
  const run = await runBatch({
    task,
    script: [
      ...editSteps,
      createAuditReply("It is hard-coded."),
      { shell: "echo 2 >> a.txt" },
      { outputText: "Mended." },
    ],
  });
  expect(JSON.stringify(run.requests[3]!.body.input.at(-1))).toContain("It is hard-coded.");
  expect(run.readResult()).toMatchObject({ verified: true, message: "Mended." });
  const replayed = await runBatch({ task, out: `${root}/again`, args: ["--replay", out] });
  expect(replayed.readResult()).toMatchObject({ verified: true, steps: 6 });
  expect(replayed.readPatch()).toEqual(run.readPatch());
});

test("an objection persists while the patch is unchanged, and fails the task with its patch saved", async () => {
  const { runBatch, runCli, out, root } = createProject();
  const run = await runBatch({ task, script: [...editSteps, createAuditReply("Out of scope.")] });
  expect(run.requests.filter(({ isAudit }) => isAudit)).toHaveLength(1);
  expect(run.readResult()).toMatchObject({ reason: "audit_failed", exit_code: 1, verified: false, proof: null });
  expect(run.readResult().detail).toContain("Out of scope.");
  expect(run.readPatch()).toContain("+two");

  const resumed = await runCli(["resume", out, "--no-apply", "--config", `${root}/runner.yaml`]);
  expect(resumed.code).toBe(1);
  expect(run.readResult().reason).toBe("audit_failed");
});

test.concurrent("a fenced audit reply is parsed", async () => {
  const fenced = await createProject().runBatch({
    task,
    script: [...editSteps, { outputText: 'So:\n```json\n{"objections":[]}\n```' }],
  });
  expect(fenced.readResult().verified).toBe(true);
});

test.concurrent("two unparsable audit replies leave the patch unverified", async () => {
  const unparsable = await createProject().runBatch({
    task,
    script: [...editSteps, { outputText: "Fine." }, { outputText: "{}" }],
  });
  expect(unparsable.readResult()).toMatchObject({ status: "passed", verified: false, audit: { objections: null } });
});

test.concurrent("the audit counts toward the limits", async () => {
  const run = await createProject().runBatch({ task: { ...task, limits: { steps: 2 } }, script: editSteps });
  expect(run.readResult()).toMatchObject({ reason: "step_limit", verified: false });
  expect(run.requests).toHaveLength(2);
  expect(run.readPatch()).toContain("+two");
});

test("a recording of format version 1, which has no audit, replays", async () => {
  const recording = fileURLToPath(new URL("../report/fixtures/version-1", import.meta.url));
  const lines = readText(recording, "add-uk-tax/changes.patch").split("\n");
  const originalLines = lines.slice(5).flatMap((line) => (/^[ -]/.test(line) ? `${line.slice(1)}\n` : []));
  const tasks = {
    "add-uk-tax": { prompt: "Add the tax.", checks: `grep -q export ${lines[2]!.slice(6)}`, audit: true },
  };
  const run = await createProject({ [lines[2]!.slice(6)]: originalLines.join("") }).runBatch({
    tasks,
    args: ["--replay", recording],
  });
  expect(run.readResult("add-uk-tax")).toMatchObject({ verified: true, replayed: true });
  expect(run.readResult("add-uk-tax").audit).toBeUndefined();
});

test("truncating a large file's diff keeps a small file's diff in the request", () => {
  const createPart = (path: string, text: string): any => ({
    file: { path },
    bytes: Buffer.from(`diff --git a/${path} b/${path}\n${text}`),
  });
  const parts = [createPart("big.js", "+filler\n".repeat(10_000)), createPart("small.js", "+return 3;\n")];
  const { text, isPartial } = buildAuditRequest({ task: ["Fix."], parts, checks: [], proofMessages: [] }, 2000);
  expect(isPartial).toBe(true);
  expect(text).toContain("+return 3;");
  expect(text.length).toBeLessThan(2500);
});
