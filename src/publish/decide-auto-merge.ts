// Decides whether a pull request may merge without a person. Missing evidence counts as evidence against it.

import * as z from "zod";
import type { AutoMergeStatus, MergeMethod } from "../github/auto-merge.ts";
import { readJsonBlock, upsertJsonBlock } from "../github/comments.ts";
import { renderInlineCode } from "../report/markdown/escape.ts";
import type { TaskResult } from "../transcript/events.ts";

/** What the runner last did to auto-merge. It is stored in a hidden block of the pull request's body. */
const recordSchema = z.object({
  /** The account with which the runner enabled it. Absent after the runner disabled it. */
  login: z.string().optional(),
  /** The `disableCount` that the runner accounts for. A higher count means that somebody else disabled auto-merge. */
  disable_count: z.int(),
});

export type AutoMergeRecord = z.infer<typeof recordSchema>;

export const readAutoMergeRecord = (body: string): AutoMergeRecord | undefined =>
  recordSchema.safeParse(readJsonBlock(body, "auto-merge")).data;

export const writeAutoMergeRecord = (body: string, record: AutoMergeRecord): string =>
  upsertJsonBlock(body, "auto-merge", record);

export interface ChangeFacts {
  /** The task's `auto_merge` and `mutations`. */
  level: "verified" | "fail_to_pass" | null;
  mutations: number;
  /** The result, as it applies to the published commit. */
  result: Pick<TaskResult, "verified" | "proof" | "evidence" | "audit" | "flaky" | "needs" | "patch_from" | "replayed">;
  /** Whether the pull request has commits that are not this run's change, such as a user's or a previous command's. */
  hasOtherCommits: boolean;
  /** GitHub merges despite a change request, unless the base branch requires reviews. */
  hasChangeRequest: boolean;
  isPushed: boolean;
  isDraft: boolean;
}

export interface AutoMergeFacts extends ChangeFacts {
  /** Undefined for a pull request that the plan opens. */
  status: Pick<AutoMergeStatus, "isQueued" | "enabledBy" | "disableCount"> | undefined;
  record: AutoMergeRecord | undefined;
  /** The token's login, if it is an app's. A user's token is indistinguishable from the user. */
  botLogin: string | undefined;
  /** Undefined if the repository does not allow auto-merge. */
  mergeMethod: MergeMethod | undefined;
}

export interface Blocker {
  reason:
    | "unverified_commits"
    | "weak_proof"
    | "undetected_change"
    | "incomplete_evidence"
    | "not_audited"
    | "draft"
    | "changes_requested";
  /** Completes the sentence "Auto-merge is off: ...". */
  message: string;
}

export type AutoMergeDecision =
  | { action: "enable"; reason: "qualified"; mergeMethod: MergeMethod }
  | { action: "keep"; reason: "qualified" | "set_by_user" | "in_merge_queue" }
  | ({ action: "disable" } & Blocker)
  | { action: "skip"; reason: Blocker["reason"] | "set_by_user" | "auto_merge_not_allowed"; message: string };

export function decideAutoMerge(facts: AutoMergeFacts): AutoMergeDecision {
  const { status, record, mergeMethod } = facts;
  if (status?.isQueued) return { action: "keep", reason: "in_merge_queue" };
  const wasDisabledByUser = (status?.disableCount ?? 0) > (record?.disable_count ?? 0);
  const blocker = findBlocker(facts);

  if (status?.enabledBy) {
    // A user may have deleted the record while editing the body.
    const isEnabledByRunner = record
      ? status.enabledBy === record.login && !wasDisabledByUser
      : facts.level !== null && status.enabledBy === facts.botLogin;
    if (!isEnabledByRunner) return { action: "keep", reason: "set_by_user" };
    // A reused patch is not audited again, but the commit that was audited is still the head.
    const hasPreviousAudit =
      blocker?.reason === "not_audited" && facts.result.patch_from === "earlier_patch" && !facts.isPushed;
    return blocker && !hasPreviousAudit ? { action: "disable", ...blocker } : { action: "keep", reason: "qualified" };
  }

  if (blocker) return { action: "skip", ...blocker };
  if (wasDisabledByUser) return { action: "skip", reason: "set_by_user", message: "somebody turned it off" };
  if (mergeMethod) return { action: "enable", reason: "qualified", mergeMethod };
  const message = 'the repository does not allow it. Turn on "Allow auto-merge" in Settings > General';
  return { action: "skip", reason: "auto_merge_not_allowed", message };
}

/** Returns the first condition for auto-merge that the change does not meet. The audit is the last condition. */
export function findBlocker(facts: ChangeFacts): Blocker | undefined {
  const { level, mutations, result, hasOtherCommits, hasChangeRequest, isDraft } = facts;
  const { verified, proof, evidence, audit } = result;
  const createBlocker = (reason: Blocker["reason"], message: string) => ({ reason, message });
  if (!level || hasOtherCommits) return createBlocker("unverified_commits", "the proof does not cover every commit");
  if (!verified) return createBlocker("weak_proof", "the change is not verified");
  if (level === "fail_to_pass" && proof !== level)
    return createBlocker("weak_proof", `the proof is ${proof}, not ${level}`);
  if (result.needs?.length) return createBlocker("unverified_commits", "the change depends on those of its `needs`");
  if (isDraft) return createBlocker("draft", "the pull request is a draft");
  if (hasChangeRequest) return createBlocker("changes_requested", "a reviewer has requested changes");
  if (evidence?.undetected?.length) return createBlocker("undetected_change", "no check detects a part of the change");
  const [unprovedFile] = evidence?.unproved_files ?? [];
  if (unprovedFile !== undefined)
    return createBlocker(
      "incomplete_evidence",
      `no check was shown to need the change to ${renderInlineCode(unprovedFile)}`,
    );
  if (mutations === 0) return createBlocker("incomplete_evidence", "the task has `mutations: 0`");
  if (!evidence || evidence.untried_hunks || evidence.mutants_skipped)
    return createBlocker("incomplete_evidence", "no experiment covered a part of the change");
  if (result.flaky?.length) return createBlocker("incomplete_evidence", "a check is flaky");
  if (evidence.no_tests_ran) return createBlocker("incomplete_evidence", "no test ran");
  if (evidence.dropped.length > 0 || evidence.removed_assertions?.length)
    return createBlocker("incomplete_evidence", "the change removes tests or assertions");
  // A replayed audit is the recorded reply about another run's patch.
  if (!audit || result.replayed) return createBlocker("not_audited", "this run did not audit the change");
  if (audit.partial || audit.objections?.length !== 0)
    return createBlocker("not_audited", "the audit did not accept the whole change");
  return undefined;
}
