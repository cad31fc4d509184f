// The task's `require`: a pass with a weaker proof is a failure.

import type { Failure } from "../checks/failure.ts";
import { joinParagraphs } from "../lib/text.ts";
import type { Task } from "../task/task.ts";
import type { Proof } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { CHANGE_TESTS_HINT, RESTORE_TESTS_PROMPT } from "./proof/prove.ts";
import { formatUndetectedChanges } from "./undetected-changes.ts";
import { type PatchVerdict, summarizeVerdict } from "./verdict.ts";

const FAILING_TEST_HINT =
  "Add a test that the checks run, that asserts on the changed behaviour, and that fails without your change to the source.";

const HINTS: Record<Proof, string | undefined> = {
  fail_to_pass: undefined,
  pass_to_pass: FAILING_TEST_HINT,
  not_exercised: `The checks must run the source that you changed. ${FAILING_TEST_HINT}`,
  changed_tests: RESTORE_TESTS_PROMPT,
};

/** Returns undefined if `verdict`, which must have no failure, meets the task's `require`. */
export function findWeakProofFailure({ require: required, changes }: Task, verdict: PatchVerdict): Failure | undefined {
  if (!required) return undefined;
  const { verified, proof, termination } = summarizeVerdict(verdict);
  if (verified && (required === "verified" || proof === required)) return undefined;

  const actual = verified ? `The proof is ${proof}` : `The patch is not verified${proof ? ` (${proof})` : ""}`;
  const message = `${actual}, but the task has \`require: ${required}\`. ${termination.message}`;
  const hint = verdict.changes.parts.length === 0 ? "Make the change that the task asks for." : proof && HINTS[proof];
  const detail = proof === "changed_tests" && !changes.tests ? `${message} ${CHANGE_TESTS_HINT}` : message;
  return {
    termination: new TaskTermination("proof_too_weak", detail),
    feedback: joinParagraphs(message, hint, formatUndetectedChanges(verdict.evidence?.undetected ?? [])),
    // No change to the patch makes the audit's reply readable.
    isFinal: verdict.audit?.objections === null,
  };
}
