// After a pass, gives the agent one turn to make its new tests detect the surviving mutants, and audits the
// patch that is kept.

import type { CheckContext } from "../checks/context.ts";
import { joinParagraphs } from "../lib/text.ts";
import { type Budget, reserveBudget } from "../model/budget.ts";
import { createSectionMatcher } from "../patch/parse.ts";
import { getAuditModel } from "../task/audit.ts";
import type { EmitEvent } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { formatUndetectedChanges } from "../verify/undetected-changes.ts";
import { summarizeVerdict } from "../verify/verdict.ts";
import type { PatchCheckpointer } from "../workspace/diff/changes.ts";
import { getTerminationCause, type WorkVerdict } from "./outcome.ts";
import type { TurnPrompt } from "./prompts.ts";

export interface ExtraTurn {
  runTurn(prompt: TurnPrompt): Promise<unknown>;
  /** Verifies the work, except for the audit. */
  verify(): Promise<WorkVerdict>;
}

interface StrengthenerOptions {
  audit(verdict: WorkVerdict): Promise<WorkVerdict>;
  batchBudget: Budget;
  /** Whether the audit of a previous run of the thread objected. */
  hasPreviousObjection: boolean;
}

const INTRODUCTION = "Your work passed the checks, but your tests do not detect all of it.";
const REQUEST =
  "Where such a change breaks behaviour that the task asks for, add a test or an assertion that fails with it. " +
  "Ignore the others, and do not remove or rewrite working code to shorten the list. Then finish again.";
const DISCARDED_TURN_NOTE =
  "The audit did not see the changes of your last turn. They are in the workspace, but were not accepted:";

/** Completes the verdicts of one attempt, which gets at most one extra turn. */
export class TestStrengthener {
  readonly #context: CheckContext;
  readonly #checkpointer: PatchCheckpointer;
  readonly #options: StrengthenerOptions;
  #hasRunTurn = false;

  constructor(context: CheckContext, checkpointer: PatchCheckpointer, options: StrengthenerOptions) {
    this.#context = context;
    this.#checkpointer = checkpointer;
    this.#options = options;
  }

  /** Returns the audited verdict on the strengthened patch if that is at least as good, and otherwise on `passing`. */
  async completeVerdict(passing: WorkVerdict, extraTurn: ExtraTurn | undefined): Promise<WorkVerdict> {
    const { task, budget } = this.#context;
    const { audit, batchBudget, hasPreviousObjection } = this.#options;
    const hasWeakTests = passing.addsTests && passing.evidence?.undetected?.length;
    if (!extraTurn || !hasWeakTests || this.#hasRunTurn || task.turns.at(-1)?.mode === "read-only")
      return audit(passing);

    // The audit waits for the final patch, unless the turn could evade it or leave no budget for it.
    const mayDeferAudit = getAuditModel(task) && !passing.evidence?.suspicious && !hasPreviousObjection;
    const enforceReserve = mayDeferAudit ? reserveBudget(budget, batchBudget) : undefined;
    const audited = enforceReserve ? undefined : await audit(passing);
    if (audited?.failure) return audited;

    this.#hasRunTurn = true;
    this.#checkpointer.passingChanges = passing.changes;
    const result = await this.#runTurn(audited ?? passing, extraTurn, enforceReserve);
    const isDiscarded = result instanceof TaskTermination;
    const verdict = isDiscarded || !result ? (audited ?? (await audit(passing))) : result;
    this.#checkpointer.passingChanges = verdict.failure ? undefined : verdict.changes;
    if (!isDiscarded || !verdict.failure) return verdict;
    const feedback = joinParagraphs(verdict.failure.feedback, `${DISCARDED_TURN_NOTE} ${result.message}`);
    return { ...verdict, failure: { ...verdict.failure, feedback } };
  }

  /** Resolves to the audited verdict on a new patch, to the reason for discarding it, or to undefined if there is none. */
  async #runTurn(
    passing: WorkVerdict,
    { runTurn, verify }: ExtraTurn,
    onStep: TurnPrompt["onStep"],
  ): Promise<WorkVerdict | TaskTermination | undefined> {
    const { signal, emit } = this.#context;
    // The turn's proposals describe its patch, so they are recorded only if that is kept.
    const proposalEvents: Parameters<EmitEvent>[0][] = [];
    try {
      await runTurn({
        cause: "strengthen",
        text: joinParagraphs(INTRODUCTION, formatUndetectedChanges(passing.evidence?.undetected ?? []), REQUEST),
        onProposal: (event) => void proposalEvents.push(event),
        onStep,
      });
      const isUnchanged = (await this.#checkpointer.readCurrent()).patch.equals(passing.changes.patch);
      const verdict = isUnchanged ? undefined : await this.#auditImprovement(await verify(), passing);
      for (const event of proposalEvents) emit(event);
      return verdict;
    } catch (error) {
      const termination = getTerminationCause(error, signal);
      emit({ type: "patch.restored", detail: termination.message, checks: passing.runs.map(({ check }) => check) });
      if (termination.status === "cancelled") throw termination;
      return termination;
    }
  }

  /** Throws if `verdict` is worse than `passing`. */
  async #auditImprovement(verdict: WorkVerdict, passing: WorkVerdict): Promise<WorkVerdict> {
    const isWorse = (candidate: WorkVerdict) => candidate.failure || isWeaker(candidate, passing);
    const audited = isWorse(verdict) ? verdict : await this.#options.audit(verdict);
    // An objection that also applies to `passing` stands, since a second audit could pass it by chance.
    if (!isWorse(audited) || (!passing.audit && objectsToSharedWork(audited, passing))) return audited;
    throw summarizeVerdict(audited).termination;
  }
}

/** Whether the audit of `verdict` objects to anything but the files that differ from the patch of `passing`. */
function objectsToSharedWork({ audit, changes }: WorkVerdict, passing: WorkVerdict): boolean {
  const isShared = createSectionMatcher(passing.changes.parts);
  const changedPaths = new Set(changes.parts.flatMap((part) => (isShared(part) ? [] : part.file.path)));
  return !!audit?.objections?.some(({ path }) => !changedPaths.has(path));
}

function isWeaker(verdict: WorkVerdict, other: WorkVerdict): boolean {
  const otherDefects = countDefects(other);
  return countDefects(verdict).some((count, index) => count > (otherDefects[index] ?? 0));
}

function countDefects(verdict: WorkVerdict): number[] {
  const { verified, proof, evidence } = summarizeVerdict(verdict);
  const lists = [evidence?.undetected, evidence?.dropped, evidence?.removed_assertions];
  return [
    Number(!verified),
    Number(proof !== "fail_to_pass"),
    Number(proof === "changed_tests"),
    ...lists.map((list) => list?.length ?? 0),
  ];
}
