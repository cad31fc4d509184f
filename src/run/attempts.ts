// Runs up to `task.attempts` attempts, each from the starting tree, and keeps the best.

import path from "node:path";
import { formatPreviousAttempts } from "../agent/prompt/messages.ts";
import { isPassingRun } from "../checks/confirmed-runs.ts";
import type { CheckContext } from "../checks/context.ts";
import { toFailure } from "../checks/failure.ts";
import { ignoreError } from "../lib/errors.ts";
import { writeFileAtomically } from "../lib/fs.ts";
import { computeSha256 } from "../lib/hash.ts";
import { truncateMiddleBytes } from "../lib/truncate.ts";
import { createSectionMatcher, getOldPath } from "../patch/parse.ts";
import type { PreparedReview } from "../review/review.ts";
import { getTerminationRules, TaskTermination } from "../transcript/termination.ts";
import { countFailures } from "../verify/proof/compare-runs.ts";
import { toRecordedDiff, type WorkspaceChanges } from "../workspace/diff/changes.ts";
import type { AgentWorkspace } from "./agent-workspace.ts";
import { readFinalChanges } from "./finish.ts";
import {
  createOutcome,
  createVerdictOutcome,
  getTerminationCause,
  type TaskOutcome,
  type WorkVerdict,
} from "./outcome.ts";
import { type AttemptResult, listChangedFiles } from "./repairs.ts";
import type { ResumeState } from "./resume-state.ts";
import type { TaskThread } from "./thread.ts";

export interface AttemptStart {
  /** Set if the attempt was started by a previous run. */
  saved?: ResumeState | undefined;
  hasOtherAttempts: boolean;
  /** Describes the failed attempts to the model. */
  previousAttemptsNote?: string;
}

interface AttemptsOptions {
  firstWorkspace: AgentWorkspace;
  openWorkspace(): Promise<AgentWorkspace>;
  runAttempt(workspace: AgentWorkspace, start: AttemptStart): Promise<AttemptResult>;
  onAttemptStart(attempt: AgentWorkspace): void;
  review: PreparedReview | undefined;
}

interface FailedAttempt {
  number: number;
  message: string | null;
  verdict: WorkVerdict;
  workspace: AgentWorkspace["workspace"];
}

const MAX_ATTEMPTS_IN_NOTE = 3;
const MAX_NOTE_FIELD_BYTES = 1500;

export class Attempts {
  readonly #context: CheckContext;
  readonly #thread: TaskThread;
  readonly #options: AttemptsOptions;
  readonly #failed: FailedAttempt[] = [];
  #current: AgentWorkspace;
  /** The number of the current attempt, from 1. */
  #number: number;
  /** It can exceed `#number`, because a resumed thread may continue an attempt that was not its last. */
  #startedCount: number;

  constructor(context: CheckContext, thread: TaskThread, options: AttemptsOptions) {
    this.#context = context;
    this.#thread = thread;
    this.#options = options;
    this.#current = options.firstWorkspace;
    this.#number = thread.saved?.result.attempt ?? 1;
    this.#startedCount = thread.saved?.startedAttemptCount ?? 1;
  }

  async run(): Promise<TaskOutcome> {
    const { task, signal } = this.#context;
    const { saved, followUp } = this.#thread;
    const { runAttempt, onAttemptStart, review } = this.#options;
    // A follow-up prompt refers to the current work, so that work is never discarded.
    const maxAttempts = followUp || saved?.followUps.length ? 1 : task.attempts;
    onAttemptStart(this.#current);
    let attempt = await runAttempt(this.#current, { saved, hasOtherAttempts: maxAttempts > 1 });
    while (attempt.verdict?.failure && !attempt.verdict.failure.isFinal && this.#startedCount < maxAttempts) {
      const { verdict, message = null } = attempt;
      this.#saveAttempt(attempt.verdict.failure.termination, verdict.changes);
      this.#failed.push({ number: this.#number, message, verdict, workspace: this.#current.workspace });
      attempt = await this.#runNextAttempt().catch(
        (error): AttemptResult => ({ message: undefined, interruptedBy: error }),
      );
    }
    if (!attempt.verdict) attempt = await this.#retainWeakenedVerdict(attempt);
    const message = attempt.message ?? (this.#failed.length === 0 ? saved?.result.message : null) ?? null;
    const outcome = attempt.verdict
      ? createVerdictOutcome(attempt.verdict, message, review)
      : { ...createOutcome(getTerminationCause(attempt.interruptedBy, signal)), message };
    return (await this.#keepBestAttempt(attempt.verdict, outcome.termination)) ?? outcome;
  }

  async #runNextAttempt(): Promise<AttemptResult> {
    const { task, workspaces, emit } = this.#context;
    const { openWorkspace, runAttempt, onAttemptStart } = this.#options;
    const previous = this.#current;
    this.#current = await openWorkspace();
    onAttemptStart(this.#current);
    // The previous attempt may yet be kept, with its artifacts.
    if (task.artifacts.length > 0) await previous.workspace.kill();
    else workspaces.discard(previous.workspace);
    this.#number = ++this.#startedCount;
    emit({ type: "attempt.started", attempt: this.#number });
    const previousAttemptsNote = formatPreviousAttempts(
      this.#failed.slice(-MAX_ATTEMPTS_IN_NOTE).map(({ message, verdict }) => ({
        files: listChangedFiles(verdict),
        message: truncateMiddleBytes(message ?? "", MAX_NOTE_FIELD_BYTES),
        failure: truncateMiddleBytes(verdict.failure?.feedback ?? "", MAX_NOTE_FIELD_BYTES),
      })),
    );
    return runAttempt(this.#current, { hasOtherAttempts: true, previousAttemptsNote });
  }

  /** Keeps a `checks_weakened` verdict after `give_up` or a limit, so that the patch stays withheld. */
  async #retainWeakenedVerdict(attempt: AttemptResult): Promise<AttemptResult> {
    const { lastVerdict: verdict, interruptedBy } = attempt;
    const termination = getTerminationCause(interruptedBy, this.#context.signal);
    if (
      verdict?.failure?.termination.reason !== "checks_weakened" ||
      getTerminationRules(termination.reason).withholdsPatch
    )
      return attempt;
    const files = verdict.evidence?.files ?? [];
    const violatingParts = verdict.changes.parts.filter(
      (part) => files.length === 0 || files.includes(getOldPath(part)),
    );
    const changes = await this.#readCurrentChanges();
    if (!changes || !violatingParts.some(createSectionMatcher(changes.parts))) return attempt;
    const detail = `${verdict.failure.termination.message} The task then ended: ${termination.message}`;
    return {
      ...attempt,
      verdict: { ...verdict, changes, failure: toFailure(new TaskTermination("checks_weakened", detail)) },
    };
  }

  #readCurrentChanges(): Promise<WorkspaceChanges | undefined> {
    return readFinalChanges(this.#context.workspaces, this.#current.checkpointer).catch(ignoreError);
  }

  /** Writes the current attempt's patch next to changes.patch. */
  #saveAttempt({ reason, message: detail }: TaskTermination, { patch, parts }: WorkspaceChanges): void {
    const fileName = patch.length > 0 ? `attempt-${computeSha256(patch, 12)}.patch` : null;
    if (fileName) writeFileAtomically(path.join(this.#thread.directory, fileName), patch);
    this.#context.emit({
      type: "attempt.ended",
      attempt: this.#number,
      reason,
      detail,
      patch: fileName,
      diff: toRecordedDiff(parts),
    });
  }

  /** Returns the outcome of the best failed attempt if it outranks `last`, which is undefined after an interruption. */
  async #keepBestAttempt(
    last: WorkVerdict | undefined,
    termination: TaskTermination,
  ): Promise<TaskOutcome | undefined> {
    const [best] = this.#failed.toSorted((a, b) => computePenalty(a.verdict) - computePenalty(b.verdict));
    if (!best || (last && computePenalty(last) <= computePenalty(best.verdict))) return undefined;
    // Work without a verdict is kept if it can be resumed, or if no other attempt has a usable patch.
    if (
      !last &&
      (getTerminationRules(termination.reason).resumable || computePenalty(best.verdict) >= UNUSABLE_PENALTY)
    )
      return undefined;
    if (best.number !== this.#number) {
      const changes = last?.changes ?? (await this.#readCurrentChanges());
      if (!changes) return undefined;
      this.#saveAttempt(termination, changes);
    }
    const checks = best.verdict.runs.map(({ check }) => check);
    this.#context.emit({ type: "attempt.kept", attempt: best.number, checks });
    const outcome = createVerdictOutcome(best.verdict, best.message);
    const { reason, message } = last ? outcome.termination : termination;
    return {
      ...outcome,
      keptWorkspace: best.workspace,
      termination: new TaskTermination(reason, `${message} Attempt ${best.number} came closest, and is kept.`),
    };
  }
}

/** A failing test counts 1. A failing check outweighs any number of tests, and an unusable patch any checks. */
const [CHECK_PENALTY, UNUSABLE_PENALTY] = [1e6, 1e12];

/** Ranks work by its failing checks, and then by their failing tests. Zero means that it passes. */
function computePenalty({ failure, changes, runs }: WorkVerdict): number {
  if (!failure) return 0;
  if (changes.parts.length === 0) return UNUSABLE_PENALTY;
  if (getTerminationRules(failure.termination.reason).withholdsPatch) return 2 * UNUSABLE_PENALTY;
  // A check that reports no failing test may have failed to build.
  const failedRuns = runs.filter((run) => !isPassingRun(run));
  return failedRuns.reduce((sum, run) => sum + CHECK_PENALTY + (countFailures(run) || CHECK_PENALTY / 2), 1);
}
