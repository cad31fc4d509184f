import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { type AutoMergeFacts, decideAutoMerge } from "../../src/publish/decide-auto-merge.ts";
import type { Evidence } from "../../src/transcript/events.ts";

const EVIDENCE: Evidence = { checks: ["npm test"], tests: [], files: [], dropped: [] };
const AUDIT = { model: "m", objections: [] };

type Overrides = Partial<Omit<AutoMergeFacts, "result"> & AutoMergeFacts["result"]>;

function decide(overrides: Overrides): string {
  const result = { verified: true, proof: "fail_to_pass", evidence: EVIDENCE, audit: AUDIT, replayed: false } as const;
  const { action, reason } = decideAutoMerge({
    level: "fail_to_pass",
    mutations: 6,
    hasOtherCommits: false,
    hasChangeRequest: false,
    isPushed: true,
    isDraft: false,
    status: undefined,
    record: undefined,
    botLogin: "bot",
    mergeMethod: "squash",
    ...overrides,
    result: { ...result, ...overrides },
  });
  return `${action} ${reason}`;
}

const createResultWithEvidence = (fields: Partial<Evidence>) => ({ evidence: { ...EVIDENCE, ...fields } });
const createStatus = (enabledBy: string | undefined, disableCount = 0) => ({
  enabledBy,
  disableCount,
  isQueued: false,
});
const enabledByRunner = { status: createStatus("bot"), record: { login: "bot", disable_count: 0 } };
const reused = { audit: undefined, patch_from: "earlier_patch" } as const;
const undetected = createResultWithEvidence({
  undetected: [{ path: "a", line: 1, end_line: 1, experiment: "revert" }],
});

const BLOCKERS: [string, Overrides, string][] = [
  ["an unverified change", { verified: false }, "weak_proof"],
  ["a proof below the level", { proof: "pass_to_pass" }, "weak_proof"],
  ["an undetected change", undetected, "undetected_change"],
  ["`mutations: 0`", { mutations: 0 }, "incomplete_evidence"],
  ["untried hunks", createResultWithEvidence({ untried_hunks: 1 }), "incomplete_evidence"],
  ["a file that no check needs", createResultWithEvidence({ unproved_files: ["Dockerfile"] }), "incomplete_evidence"],
  ["a change request", { hasChangeRequest: true }, "changes_requested"],
  ["skipped mutants", createResultWithEvidence({ mutants_skipped: true }), "incomplete_evidence"],
  ["no evidence", { evidence: undefined }, "incomplete_evidence"],
  ["a run of no tests", createResultWithEvidence({ no_tests_ran: true }), "incomplete_evidence"],
  ["a dropped test", createResultWithEvidence({ dropped: ["t"] }), "incomplete_evidence"],
  [
    "a removed assertion",
    createResultWithEvidence({ removed_assertions: [{ path: "t", line: 1, text: "" }] }),
    "incomplete_evidence",
  ],
  ["a flaky check", { flaky: ["npm test"] }, "incomplete_evidence"],
  ["no audit", { audit: undefined }, "not_audited"],
  ["an unreadable audit", { audit: { ...AUDIT, objections: null } }, "not_audited"],
  ["an objection", { audit: { ...AUDIT, objections: [{ path: "a", problem: "" }] } }, "not_audited"],
  ["an audit of a truncated diff", { audit: { ...AUDIT, partial: true } }, "not_audited"],
  ["a replayed audit", { replayed: true }, "not_audited"],
  ["a reused patch that is pushed again", reused, "not_audited"],
  ["a draft", { isDraft: true }, "draft"],
  ["a stack", { needs: [{ id: "a", sha256: "" }] }, "unverified_commits"],
  ["a previous command's commit", { hasOtherCommits: true }, "unverified_commits"],
  ["a task without `auto_merge`", { level: null }, "unverified_commits"],
];

test.each(BLOCKERS)("does not enable auto-merge for %s", (_name, overrides, reason) => {
  expect(decide(overrides)).toBe(`skip ${reason}`);
});

test.each(BLOCKERS)("disables its auto-merge for %s", (_name, overrides, reason) => {
  expect(decide({ ...enabledByRunner, ...overrides })).toBe(`disable ${reason}`);
});

test.each<[string, Overrides, string]>([
  ["a change that qualifies", {}, "enable qualified"],
  ["pass_to_pass at the level `verified`", { level: "verified", proof: "pass_to_pass" }, "enable qualified"],
  ["a repository that does not allow it", { mergeMethod: undefined }, "skip auto_merge_not_allowed"],
  ["a later commit that qualifies", enabledByRunner, "keep qualified"],
  ["a reused patch with no push", { ...enabledByRunner, ...reused, isPushed: false }, "keep qualified"],
  ["a reused patch that never qualified", { ...reused, isPushed: false }, "skip not_audited"],
  [
    "a reused patch whose proof has weakened",
    { ...enabledByRunner, ...reused, ...undetected, isPushed: false },
    "disable undetected_change",
  ],
  [
    "what the runner disabled",
    { status: createStatus(undefined, 1), record: { disable_count: 1 } },
    "enable qualified",
  ],
  ["what a user disabled", { ...enabledByRunner, status: createStatus(undefined, 1) }, "skip set_by_user"],
  ["a deleted record", { status: createStatus("bot"), verified: false }, "disable weak_proof"],
  ["another workflow's auto-merge", { status: createStatus("bot"), level: null }, "keep set_by_user"],
  [
    "what the owner of a personal token enabled after the runner disabled it",
    { status: createStatus("me", 1), record: { disable_count: 1 }, botLogin: undefined, verified: false },
    "keep set_by_user",
  ],
  ["a queued pull request", { status: { ...createStatus(undefined), isQueued: true } }, "keep in_merge_queue"],
])("decides on %s", (_name, overrides, expected) => {
  expect(decide(overrides)).toBe(expected);
});

const blockersArbitrary = fc
  .subarray(BLOCKERS)
  .map((blockers): Overrides => Object.assign({}, ...blockers.map(([, overrides]) => overrides)));

test("never undoes what a user enabled or disabled", async () => {
  const userActions = fc.constantFrom(createStatus("me"), createStatus("me", 1), createStatus(undefined, 1));
  const records = fc.constantFrom(undefined, enabledByRunner.record);
  await fc.assert(
    fc.property(blockersArbitrary, userActions, records, (overrides, status, record) => {
      expect(decide({ ...overrides, status, record })).toMatch(/^(keep|skip) /);
    }),
    { seed: 1 },
  );
});
