// Verifies the agent's work: its last message against the output schema, and its patch as `verifyPatch` does.

import type { OutputValidator } from "../agent/output-schema.ts";
import type { CheckContext } from "../checks/context.ts";
import { toFailure } from "../checks/failure.ts";
import type { TaskContext } from "../task/context.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { type Auditor, createAuditor } from "../verify/audit/audit.ts";
import type { PatchVerdict } from "../verify/verdict.ts";
import {
  applyAudit,
  previewVerdict,
  type VerdictPreview,
  VerificationHistory,
  verifyBeforeAudit,
} from "../verify/verify-patch.ts";
import { findPatchError, type PatchCheckpointer, type WorkspaceChanges } from "../workspace/diff/changes.ts";
import type { ModelAccess } from "./conversation.ts";
import type { WorkVerdict } from "./outcome.ts";
import type { AgentInput } from "./prompts.ts";
import type { PreparedTree } from "./setup.ts";
import type { TaskThread } from "./thread.ts";

/** Verifies the rounds and attempts of one task, which share check results and audits. */
export class WorkVerifier {
  readonly #tree: PreparedTree;
  readonly #input: AgentInput;
  readonly #history = new VerificationHistory();
  readonly #auditor: Auditor | undefined;
  #validateAnswer: OutputValidator | undefined;

  constructor(tree: PreparedTree, input: AgentInput, auditor: Auditor | undefined) {
    this.#tree = tree;
    this.#input = input;
    this.#auditor = auditor;
  }

  /** A verdict that passes is not final until `auditWork` has returned it. */
  async verifyWork(checkpointer: PatchCheckpointer, lastMessage: string): Promise<WorkVerdict> {
    const { session, transformPatch } = this.#tree;
    const { github, checkFeedback } = this.#input;
    const { output, error } = await this.#parseAnswer(lastMessage);
    // The read saves the patch, so it precedes the wait for the baseline, which may be long.
    const changes = await checkpointer.readCurrent();
    const accepted = !error && canBeQuestion(github) && acceptIfUnchanged(changes);
    if (accepted) return { ...accepted, output };
    await session.getBaseline()?.waitForFirstRound(session.context.signal);
    const verdict = await verifyBeforeAudit(session, changes, {
      history: this.#history,
      merge: github?.merge,
      otherFailures: error ? [toFailure(new TaskTermination("output_schema", error))] : [],
      transformPatch,
      // After a transform, the first prompt has feedback only if the transform's patch failed on its own.
      repairsTransform: !!transformPatch && !!checkFeedback,
    });
    return { ...verdict, output };
  }

  auditWork(verdict: WorkVerdict): Promise<WorkVerdict> {
    return applyAudit(this.#tree.session.context.task, verdict, this.#auditor);
  }

  /** Previews the verdict on the work so far. The patch is read first, which is a checkpoint. */
  async previewWork(checkpointer: PatchCheckpointer): Promise<VerdictPreview> {
    const { session, transformPatch } = this.#tree;
    const options = { history: this.#history, merge: this.#input.github?.merge, transformPatch };
    return previewVerdict(session, await checkpointer.read(), options);
  }

  async #parseAnswer(lastMessage: string): Promise<{ output: unknown; error?: string }> {
    const { outputSchema, review } = this.#input;
    if (!outputSchema) return { output: null };
    // Compiling the first schema takes 100 ms, which must not delay the first request.
    this.#validateAnswer ??= await (await import("../agent/output-schema.ts")).compileOutputValidator(
      review?.acceptedSchema ?? outputSchema,
    );
    const answer = this.#validateAnswer(lastMessage);
    if ("error" in answer) return { output: null, error: answer.error };
    return { output: review ? review.mergePreviousFindings(answer.output) : answer.output };
  }
}

/** A command in a comment that changes nothing was a question. The checks do not apply to its answer. */
export const canBeQuestion = (github: TaskContext | undefined): boolean => !!github?.isCommand && !github.merge;

/** Returns a passing verdict with no check runs if `changes` is empty and complete. */
export function acceptIfUnchanged(changes: WorkspaceChanges): PatchVerdict | undefined {
  if (changes.parts.length > 0 || findPatchError(changes)) return undefined;
  return { runs: [], missingFromPatch: [], changes, failure: undefined, flaky: [] };
}

/** Returns undefined if the task has no audit. */
export function createTaskAuditor(
  context: CheckContext,
  { provider, secrets, batchBudget }: ModelAccess,
  { saved, followUp }: TaskThread,
  github: TaskContext | undefined,
): Auditor | undefined {
  const { task } = context;
  const taskTexts = [
    task.instructions,
    ...task.transform.map((command) => `First, the runner ran: ${command}`),
    ...task.turns.map(({ prompt }) => prompt),
    ...(saved?.followUps ?? []),
    followUp,
    github?.summary,
  ].flatMap((text) => text || []);
  const audit = saved?.result.audit;
  // An objection stays valid after a resume, unless a new prompt changes the task.
  const previous = saved && audit?.objections?.length && !followUp ? { patch: saved.patch, audit } : undefined;
  return createAuditor({ ...context, provider, secrets, batchBudget }, taskTexts, previous);
}
