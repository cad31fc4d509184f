// Calls `verifyPatch` directly, with the real sandbox and git, and with no task run, agent or model.
import path from "node:path";
import { expect, test } from "@jest/globals";
import { CheckSession } from "../../src/checks/session.ts";
import { SetupPool } from "../../src/checks/setup-pool.ts";
import { collectHostSecrets } from "../../src/lib/secrets.ts";
import { createTaskBudget } from "../../src/model/budget.ts";
import { parseGitPatch } from "../../src/patch/parse.ts";
import { loadConfig } from "../../src/task/config/load.ts";
import { loadTasksFromSpec } from "../../src/task/load-tasks.ts";
import type { EmitEvent } from "../../src/transcript/events.ts";
import { summarizeVerdict } from "../../src/verify/verdict.ts";
import { previewVerdict, VerificationHistory, type VerifyOptions, verifyPatch } from "../../src/verify/verify-patch.ts";
import { NO_CHANGES } from "../../src/workspace/diff/changes.ts";
import { SharedScratch } from "../../src/workspace/scratch/shared-scratch.ts";
import { CLI, commitFiles, type Files, git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

const FAILING_FILES = { "src/value.txt": "1\n", "test/value.test.sh": "grep -x 2 src/value.txt\n" };
const FIX = { "src/value.txt": "2\n" };

/** Opens a session on `FAILING_FILES` plus `uncommittedFiles`. `verify` takes the files that a patch writes. */
async function openSession(taskKeys: object = {}, uncommittedFiles: Files = {}) {
  const { root, repo, out, env } = createProject(FAILING_FILES);
  writeFiles(repo, uncommittedFiles);
  const config = loadConfig({ cwd: repo, env });
  const spec = { name: "job", prompt: "Unused.", checks: "sh test/value.test.sh", ...taskKeys };
  const [task] = await loadTasksFromSpec(spec, { cwd: repo, config });

  const cleanup = new AsyncDisposableStack();
  const getSecrets = () => collectHostSecrets(env);
  const scratch = new SharedScratch({ env, bundleDir: path.dirname(CLI), getSecrets });
  cleanup.defer(() => scratch.close());
  const setups = new SetupPool(scratch);
  cleanup.defer(() => setups.close());
  const events: Parameters<EmitEvent>[0][] = [];
  const abortController = new AbortController();
  const session = await CheckSession.openStandalone(
    { scratch, setups, env, getSecrets },
    {
      task: task!,
      checkout: repo,
      out,
      signal: abortController.signal,
      emit: (event) => void events.push(event),
      budget: createTaskBudget(task!.limits),
      onLimitExceeded: (termination) => abortController.abort(termination),
    },
  );
  cleanup.use(session);

  const clone = path.join(root, "clone");
  commitFiles(clone, { ...FAILING_FILES, ...uncommittedFiles });
  function createChanges(files: Files) {
    writeFiles(clone, files);
    git(clone, "add", "-A");
    const patch = Buffer.from(`${git(clone, "diff", "--cached", "--full-index")}\n`);
    git(clone, "reset", "--hard");
    return { ...NO_CHANGES, patch, parts: parseGitPatch(patch) };
  }
  const verify = async (files: Files, options?: VerifyOptions) =>
    summarizeVerdict(await verifyPatch(session, createChanges(files), options));
  const previewFiles = (files: Files) =>
    previewVerdict(session, createChanges(files), { history: new VerificationHistory(), merge: undefined });
  return { verify, preview: previewFiles, events, [Symbol.asyncDispose]: () => cleanup.disposeAsync() };
}

test("verifies a patch that fixes a failing check", async () => {
  await using session = await openSession();
  expect(await session.verify(FIX)).toMatchObject({ verified: true, proof: "fail_to_pass" });
});

test("runs the checks with a patch while the baseline is still running", async () => {
  await using session = await openSession({ checks: "sh test/value.test.sh || sleep infinity" });
  expect(await session.preview(FIX)).toMatchObject({ runs: [{ check: { status: "passed" } }] });
});

test("rejects a patch with which a check fails", async () => {
  await using session = await openSession();
  const summary = await session.verify({ "src/value.txt": "3\n" });
  expect(summary).toMatchObject({ verified: false, termination: { reason: "checks_failed" } });
});

test("rejects a patch that weakens a test with uncommitted changes", async () => {
  await using session = await openSession({}, { "test/value.test.sh": "grep -x 22 src/value.txt\n" });
  const summary = await session.verify({ "test/value.test.sh": "true\n" });
  expect(summary).toMatchObject({ verified: false, termination: { reason: "checks_weakened" } });
});

test("rejects a passing patch that breaks a change rule", async () => {
  await using session = await openSession({ changes: { deny: "src/**" } });
  expect(await session.verify(FIX)).toMatchObject({ verified: false, termination: { reason: "change_rules" } });
});

test("rejects a passing patch to which the auditor objects", async () => {
  await using session = await openSession();
  const auditWithObjection = async () => ({
    model: "auditor",
    objections: [{ path: "src/value.txt", problem: "Hard-coded." }],
  });
  expect(await session.verify(FIX, { auditor: auditWithObjection })).toMatchObject({
    verified: false,
    termination: { reason: "audit_failed" },
  });
});

test("runs the baseline once for successive patches", async () => {
  await using session = await openSession();
  expect(session.events).toEqual([]);
  const history = new VerificationHistory();
  await session.verify({ "src/value.txt": "3\n" }, { history });
  await session.verify(FIX, { history });
  expect(session.events.filter(({ type }) => type.startsWith("checks."))).toMatchObject([
    { type: "checks.compared", on: "start" },
    { type: "checks.completed", round: 1, checks: [{ status: "failed" }] },
    { type: "checks.completed", round: 2, checks: [{ status: "passed" }] },
  ]);
});
