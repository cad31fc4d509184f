// Runs the checks on one tree, and repeats each failure to distinguish a failing check from a flaky one.

import type { CheckContext } from "./context.ts";
import { type Round, type RoundOptions, runCheckRound, shouldRepeat } from "./run-checks.ts";
import { type CheckRun, hasPassed } from "./run-command.ts";

/** A check's result on one tree. A flaky check counts as passed. */
export interface ConfirmedRun extends CheckRun {
  /** The run that failed, if the check then passed on the same tree. */
  flakyRun?: CheckRun;
  /** The reports of the run that confirmed the failure. */
  confirmingReports?: CheckRun["reports"];
}

/** Whether the check failed twice. After a timeout or a failed setup, it may have run only once. */
export const isConfirmed = ({ check }: CheckRun): boolean => check.confirmed_ms !== undefined;

export const isPassingRun = ({ check }: CheckRun): boolean => hasPassed(check);

/** Resolves to one result for each of the task's checks. A second run confirms each failure. */
export async function runChecksWithConfirmation(context: CheckContext, options: RoundOptions): Promise<ConfirmedRun[]> {
  const firstRound = await runCheckRound(context, { ...options, isTrial: true, maxRepeatMs: Infinity });
  return confirmFailures(context, options, firstRound);
}

/** Runs the checks in a new workspace, up to the last failure of `firstRound` that a repeat has not confirmed. */
export async function confirmFailures(
  context: CheckContext,
  options: RoundOptions,
  firstRound: Round,
): Promise<ConfirmedRun[]> {
  if (firstRound.setupFailed) return listRunsByCheck(context, firstRound);
  const lastIndex = firstRound.runs.findLastIndex(({ check }, index) => {
    const repeat = firstRound.repeats[index];
    // In the same workspace, a formatter, for example, passes because of its first run.
    return repeat ? isPassingRun(repeat) : shouldRepeat(context, check);
  });
  const task = { ...context.task, checks: context.task.checks.slice(0, lastIndex + 1) };
  const freshRound =
    lastIndex < 0 ? undefined : await runCheckRound({ ...context, task }, { ...options, isTrial: true });
  return firstRound.runs.map((firstRun, index) => {
    const secondRun = (freshRound?.setupFailed ? undefined : freshRound?.runs[index]) ?? firstRound.repeats[index];
    if (isPassingRun(firstRun) || !secondRun) return firstRun;
    if (isPassingRun(secondRun) && !freshRound?.setupFailed) return { ...secondRun, flakyRun: firstRun };
    const check = { ...firstRun.check, confirmed_ms: secondRun.check.duration_ms };
    return { ...firstRun, check, confirmingReports: secondRun.reports };
  });
}

/** Returns one run for each of the task's checks. If setup failed, each has that failure. */
export function listRunsByCheck({ task }: CheckContext, { runs, setupFailed }: Round): CheckRun[] {
  const [failedSetup] = setupFailed ? runs : [];
  return failedSetup
    ? task.checks.map((command) => ({ ...failedSetup, check: { ...failedSetup.check, command } }))
    : runs;
}

export const listFailedCommands = (runs: CheckRun[]): string[] =>
  runs.filter((run) => !isPassingRun(run)).map(({ check }) => check.command);

export const listFlakyCommands = (runs: ConfirmedRun[]): string[] =>
  runs.filter(({ flakyRun }) => flakyRun).map(({ check }) => check.command);

export function emitFlakyChecks({ emit }: CheckContext, runs: ConfirmedRun[]): void {
  for (const { flakyRun } of runs) if (flakyRun) emit({ type: "check.flaky", check: flakyRun.check });
}
