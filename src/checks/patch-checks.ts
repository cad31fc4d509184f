// Runs a session's checks with a patch, unless the result is stored. Asking again gives the same answer.

import { randomUUID } from "node:crypto";
import { computeSha256 } from "../lib/hash.ts";
import { parseGitPatch } from "../patch/parse.ts";
import { ScriptError } from "../sandbox/sandbox.ts";
import type { EmitEvent } from "../transcript/events.ts";
import { needsBuildOutput } from "../workspace/build-output.ts";
import type { Baseline } from "./baseline.ts";
import { type ConfirmedRun, isPassingRun, listRunsByCheck, runChecksWithConfirmation } from "./confirmed-runs.ts";
import { type CheckContext, sharesHostState } from "./context.ts";
import { FlakyChecks } from "./flaky-checks.ts";
import type { ResultStore } from "./result-store.ts";
import { type CheckRound, type ParsedPatch, type RoundOptions, runCheckRound, runChecks } from "./run-checks.ts";
import { hasPassed } from "./run-command.ts";
import type { CheckSession } from "./session.ts";
import type { SetupResult } from "./setup.ts";

/** Where a session's results are stored. */
export interface ResultScope {
  store: ResultStore<StoredRound>;
  sessionId: string;
  /** Undefined if no other session has the same setup. */
  sharedSetupId: string | undefined;
}

interface TimedRound extends CheckRound {
  runs: ConfirmedRun[];
  /** Includes setup, but not the wait for a CPU slot. */
  durationMs: number;
}

export interface StoredRound extends TimedRound {
  /** The timeout of each command. */
  timeoutMs: number;
  /** What the run emitted: setup's results and the proxy's decisions. */
  events: Parameters<EmitEvent>[0][];
  /** The sessions that have received `events`. */
  sessionIds: Set<string>;
}

export interface TrialSettings {
  /** A subset of the task's checks. Defaults to all. */
  checks?: string[];
  /** The timeout of each command, at most `limits.command_time`. */
  timeoutMs: number;
  /** Whether a second run confirms each failure. Defaults to true. */
  confirmsFailures?: boolean;
  /** Whether the checks run even if a result is stored. The new result is not stored. */
  isFresh?: boolean;
}

interface PatchChecksOptions {
  /** Supplies build output and the known flaky checks. Results that were computed without it are not shared. */
  baseline?: Baseline | undefined;
  flaky?: FlakyChecks;
  /** Defaults to the session's. */
  emit?: EmitEvent;
  /** Whether no command has run since setup, except transforms and checks. See `SetupResult.isValidFor`. */
  isSetupFresh?: boolean | undefined;
}

/** Who may reuse a result, narrowest first. */
const REUSE_SCOPES = ["verification", "session", "process"] as const;
type ReuseScope = (typeof REUSE_SCOPES)[number];

interface RunRequest {
  kind: "round" | "trial" | "confirmed trial";
  changes: ParsedPatch;
  checks: string[];
  timeoutMs: number;
}

type RunRound = (context: CheckContext, options: RoundOptions) => Promise<Omit<TimedRound, "durationMs">>;

/** The runs of one verification: the round that decides whether a patch passes, and the proof's trials. */
export class PatchChecks {
  readonly flaky: FlakyChecks;
  readonly #session: CheckSession;
  readonly #context: CheckContext;
  readonly #baseline: Baseline | undefined;
  readonly #setup: SetupResult | undefined;
  /** The prefix of each scope's keys. A scope that the task may not use has that of a narrower one. */
  readonly #scopeIds: Record<ReuseScope, string>;

  constructor(session: CheckSession, options: PatchChecksOptions = {}) {
    const { context, setup, results } = session;
    const { baseline, flaky = new FlakyChecks(), emit = context.emit, isSetupFresh } = options;
    this.flaky = flaky;
    this.#session = session;
    this.#context = { ...context, emit };
    this.#baseline = baseline;
    this.#setup = setup && { ...setup, isValidFor: (parts) => setup.isValidFor(parts, isSetupFresh) };

    const verificationId = randomUUID();
    // The agent can change the host's state without changing its patch.
    const sessionId = sharesHostState(context.task) ? undefined : results.sessionId;
    // One task's network error must not fail another task, and a round's artifacts are deleted when its task ends.
    const isShareable = sessionId && context.task.sandbox.network.length === 0 && context.task.artifacts.length === 0;
    const sharedSetupId = isShareable ? results.sharedSetupId : undefined;
    this.#scopeIds = {
      verification: verificationId,
      session: sessionId ?? verificationId,
      process: sharedSetupId ?? sessionId ?? verificationId,
    };
  }

  /** Resolves to the baseline's confirmed runs, or to none if there is no baseline. */
  async waitForBaseline(): Promise<ConfirmedRun[]> {
    const { signal, emit } = this.#context;
    const { runs = [] } = (await this.#baseline?.waitForResult(signal)) ?? {};
    this.flaky.recordRuns(emit, Buffer.alloc(0), runs);
    return runs;
  }

  /** Runs `checks` as CI would, and a second time if all those that fail are known to be flaky. */
  async runRound(changes: ParsedPatch, checks = this.#context.task.checks): Promise<TimedRound> {
    const { task, emit } = this.#context;
    const request = { kind: "round", changes, checks, timeoutMs: task.limits.commandTimeMs } as const;
    const { runs, missingFromPatch, artifacts, durationMs } = await this.#getOrRun(
      request,
      async (context, options) => {
        const round = await runChecks(context, options);
        const failed = round.runs.filter((run) => !isPassingRun(run));
        if (failed.length === 0) return round;
        await this.waitForBaseline();
        this.flaky.recordRuns(emit, changes.patch, round.runs);
        return failed.every(({ check }) => this.flaky.commands.has(check.command))
          ? runChecks(context, options)
          : round;
      },
    );
    this.flaky.recordRuns(emit, changes.patch, runs);
    return { runs, missingFromPatch, artifacts, durationMs };
  }

  /**
   * Resolves to one run for each check, with a variant of the patch. Exceeding a resource limit fails the check, not
   * the task. `onNewResult` is called unless the session has already seen the result.
   */
  async runTrial(
    patch: Buffer,
    settings: TrialSettings,
    onNewResult?: (runs: ConfirmedRun[]) => void,
  ): Promise<ConfirmedRun[]> {
    const { task, emit, signal } = this.#context;
    const { checks = task.checks, timeoutMs, confirmsFailures = true, isFresh } = settings;
    const hasAllChecks = checks.length === task.checks.length;
    if (patch.length === 0 && hasAllChecks && this.#baseline) return this.waitForBaseline();
    const changes = { patch, parts: parseGitPatch(patch) };
    const passingRound = this.#session.results.store.findResult({
      keys: this.#listKeys({ kind: "round", changes, checks, timeoutMs }),
      isUsable: ({ runs }) => runs.every(isPassingRun),
    });
    if (passingRound && !isFresh) return passingRound.runs;

    const runOnce = async (context: CheckContext, options: RoundOptions) =>
      listRunsByCheck(context, await runCheckRound(context, { ...options, isTrial: true, acceptsWarmFailure: true }));
    const runRound: RunRound = async (context, options) => {
      const runs = await (confirmsFailures ? runChecksWithConfirmation : runOnce)(context, options).catch((error) => {
        // A part of a patch may not apply alone, as when a file replaces a directory of tests.
        if (!(error instanceof ScriptError) || signal.aborted) throw error;
        const failure = { status: "failed", exit_code: null, output: error.message, duration_ms: 0 } as const;
        return checks.map((command): ConfirmedRun => ({ check: { command, ...failure }, reports: [] }));
      });
      return { runs, missingFromPatch: [] };
    };
    const request = { kind: confirmsFailures ? "confirmed trial" : "trial", changes, checks, timeoutMs } as const;
    const { runs } = await (isFresh
      ? this.#runAndRecord(request, runRound)
      : this.#getOrRun(request, runRound, onNewResult));
    if (isFresh) onNewResult?.(runs);
    // With fewer checks or a shorter timeout, a different result is no evidence of flakiness.
    if (hasAllChecks && !runs.some(hasTimedOut)) this.flaky.recordRuns(emit, patch, runs);
    return runs;
  }

  async #getOrRun(
    request: RunRequest,
    runRound: RunRound,
    onNewResult?: (runs: ConfirmedRun[]) => void,
  ): Promise<StoredRound> {
    const { store, sessionId } = this.#session.results;
    let isNewRun = false;
    const round = await store.getOrRun(this.#context, {
      keys: this.#listKeys(request),
      isUsable: ({ runs, timeoutMs }) => timeoutMs >= request.timeoutMs || !runs.some(hasTimedOut),
      run: async () => {
        isNewRun = true;
        const result = await this.#runAndRecord(request, runRound);
        return { key: this.#computeKey(request, selectReuseScope(result, !!this.#baseline)), result };
      },
    });
    if (round.sessionIds.has(sessionId)) return round;
    round.sessionIds.add(sessionId);
    if (!isNewRun) for (const event of round.events) this.#context.emit(event);
    onNewResult?.(round.runs);
    return round;
  }

  #listKeys(request: RunRequest): string[] {
    return REUSE_SCOPES.map((scope) => this.#computeKey(request, scope));
  }

  /** `sharedSetupId` and `sessionId` stand for the starting tree, setup, `cwd`, the sandbox and the limits. */
  #computeKey({ kind, changes, checks }: RunRequest, scope: ReuseScope): string {
    const { secrets, contextDirectory } = this.#session.workspaceConfig;
    const reusesSetup = this.#setup?.isValidFor(changes.parts);
    // The output is masked with the task's secrets.
    const inputs = [kind, computeSha256(changes.patch), checks, reusesSetup, contextDirectory, secrets.values];
    return `${this.#scopeIds[scope]} ${computeSha256(JSON.stringify(inputs))}`;
  }

  async #runAndRecord({ changes, checks, timeoutMs }: RunRequest, runRound: RunRound): Promise<StoredRound> {
    const { task, budget, signal } = this.#context;
    const { workspaceConfig } = this.#session;
    const events: StoredRound["events"] = [];
    const recordEvents =
      (emit: EmitEvent): EmitEvent =>
      (event) => {
        events.push(event);
        emit(event);
      };
    const waitsForBaseline = sharesHostState(task) || needsBuildOutput(workspaceConfig.checkout);
    const { buildOutput } =
      (waitsForBaseline ? await this.#baseline?.waitForFirstRound(signal) : this.#baseline?.firstRound) ?? {};
    const startMs = budget.getUsed("time");
    const round = await runRound(
      {
        ...this.#context,
        task: { ...task, checks, limits: { ...task.limits, commandTimeMs: timeoutMs } },
        emit: recordEvents(this.#context.emit),
      },
      {
        workspaceConfig: { ...workspaceConfig, emit: recordEvents(workspaceConfig.emit) },
        setup: this.#setup,
        changes,
        buildOutput,
      },
    );
    return { ...round, durationMs: budget.getUsed("time") - startMs, timeoutMs, events, sessionIds: new Set() };
  }
}

const hasTimedOut = ({ check }: ConfirmedRun) => check.status === "timed_out";

function selectReuseScope({ runs, events }: StoredRound, hasBaseline: boolean): ReuseScope {
  // No check ran, and a download may succeed the next time.
  const hasFailedSetup = events.some((event) => event.type === "setup.completed" && !event.commands.every(hasPassed));
  if (hasFailedSetup) return "verification";
  // A timeout or a kill may be due to load. The task keeps that answer, but other tasks run the checks themselves.
  const wasKilled = runs.some(({ check }) => check.exit_code === null);
  return wasKilled || !hasBaseline ? "session" : "process";
}
