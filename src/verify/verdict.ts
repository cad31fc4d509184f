// Only this file decides that a patch is `verified`. A task with no patch is verified only for `checks_already_pass`.

import type { Failure } from "../checks/failure.ts";
import type { CheckRound } from "../checks/run-checks.ts";
import { wrapInBackticks } from "../lib/text.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import type { Audit, Evidence, Proof } from "../transcript/events.ts";
import { describeFlakyChecks, describeVerification } from "../transcript/proof.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { WorkspaceChanges } from "../workspace/diff/changes.ts";

export interface PatchVerdict extends CheckRound {
  changes: WorkspaceChanges;
  /** Undefined if the patch passes. */
  failure: Failure | undefined;
  /** `proof`, `evidence` and `audit` are computed in this order, each only if there is no failure yet. */
  proof?: Proof;
  evidence?: Evidence;
  audit?: Audit;
  /** Whether the patch adds lines to tests. It is computed with `proof`. */
  addsTests?: boolean;
  /** Set if the baseline fails, possibly because the dependencies or the build output are those of the patch. */
  isBaselineInconclusive?: boolean;
  /** The commands of the checks that both failed and passed on one tree. */
  flaky: string[];
}

/** The fields of a task's result that follow from a verdict. */
export interface VerdictSummary extends Pick<PatchVerdict, "proof" | "evidence" | "audit"> {
  verified: boolean;
  termination: TaskTermination;
}

export const isSufficientProof = (proof: Proof | undefined): boolean =>
  proof === "fail_to_pass" || proof === "pass_to_pass";

export function summarizeVerdict(verdict: PatchVerdict): VerdictSummary {
  const { failure, proof, evidence, audit, missingFromPatch, flaky } = verdict;
  if (failure) return { verified: false, evidence, audit, termination: addFailureDetail(failure.termination, verdict) };

  const isProofValid = missingFromPatch.length === 0 || proof === "changed_tests";
  const basis = isProofValid ? { proof, evidence } : {};
  const verified = isProofValid && isSufficientProof(proof) && audit?.objections !== null;
  const messages = [
    ...explainMissingProof(verdict),
    ...describeVerification({ ...basis, audit, flaky }, wrapInBackticks),
  ];
  return { ...basis, audit, verified, termination: new TaskTermination("completed", messages.join(" ")) };
}

function explainMissingProof({ runs, changes, missingFromPatch, isBaselineInconclusive }: PatchVerdict): string[] {
  const isEmpty = changes.parts.length === 0;
  if (runs.length === 0)
    return [`${isEmpty ? "Nothing changed, and no checks ran" : "The task has no checks"}, so nothing was verified.`];
  if (isEmpty) return ["Nothing changed, so there is nothing to verify. Every check passes."];
  if (isBaselineInconclusive)
    return [
      "The checks pass, but that proves nothing: the base and the change both ran with this checkout's git-ignored dependencies or build output, which may suit only one of them.",
      "To give each its own, install and build in `setup` (--setup).",
    ];
  if (missingFromPatch.length === 0) return [];
  return [
    `The checks pass only with what setup or an earlier check wrote to ${formatQuotedList(missingFromPatch)}, which the patch lacks. Add those changes to it, or git-ignore build output.`,
  ];
}

function addFailureDetail({ reason, message }: TaskTermination, { changes, flaky }: PatchVerdict): TaskTermination {
  const unchanged = reason === "checks_failed" && changes.parts.length === 0 && "Nothing changed.";
  return new TaskTermination(
    reason,
    [message, unchanged, describeFlakyChecks(flaky, wrapInBackticks)].filter(Boolean).join(" "),
  );
}
