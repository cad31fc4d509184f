// Revises a plan from the result of its trial: what cannot run in the sandbox is excluded, with the evidence.

import { needsDockerDaemon } from "../../checks/docker.ts";
import { findMissingProgram } from "../../checks/failure.ts";
import { NETWORK_ERROR } from "../../checks/network-errors.ts";
import { describeExit, hasPassed } from "../../checks/run-command.ts";
import type { TrialRun } from "../../checks/task-trial.ts";
import { toSingleLine } from "../../lib/text.ts";
import type { CheckResult } from "../../transcript/events.ts";
import { countFailures, hasRunTests } from "../../verify/proof/compare-runs.ts";
import { formatCommand } from "./command.ts";
import {
  createMissingProgramReason,
  createUncheckedReason,
  type ExclusionReason,
  REASONS,
} from "./exclusion-reasons.ts";
import { joinChecks } from "./join-checks.ts";
import { toPrefetchByRunning } from "./offline.ts";
import { addFallbacks, coversTests, type Plan, toExclusion } from "./plan.ts";
import { listRegistries, listSetupCommands, mapSetupDependents } from "./settings.ts";
import type { PlannedCheck } from "./translate.ts";

const MAX_EVIDENCE_LENGTH = 120;

/** Returns why the command of `failed` cannot work in the sandbox with any patch, if its result shows that. */
function findObstacle(failed: CheckResult): ExclusionReason | undefined {
  if (needsDockerDaemon(failed)) return REASONS.docker;
  const program = findMissingProgram({ ...failed, status: "not_runnable" }, { inScripts: true });
  if (program && (failed.status === "not_runnable" || /\b127\b/.test(failed.output)))
    return createMissingProgramReason(program);
  const subcommand = /^error: no such command: `([\w-]+)`/m.exec(failed.output)?.[1];
  if (subcommand) return createMissingProgramReason(`cargo-${subcommand}`);
  if (failed.status === "timed_out") return REASONS.timeout;
  return failed.status === "not_runnable"
    ? createUncheckedReason(`It cannot start: ${findErrorLine(failed)}`)
    : undefined;
}

function findErrorLine(failed: CheckResult): string {
  const lines = failed.output
    .split(/[\r\n]/)
    .map(toSingleLine)
    .filter((line) => /\w/.test(line));
  const findLine = (pattern: RegExp) => lines.find((text) => pattern.test(text) && !/^([>$+]|warning)/i.test(text));
  const line = findLine(/\b(\w*error|fatal)\b(?![-=])/i) ?? findLine(/\bfailed\b/i) ?? lines.at(-1);
  // The line is written to runner.yaml, and a URL may be private or contain a credential.
  return line?.replace(/\b[a-z][\w+]*:\/\/\S+/gi, "<URL>").slice(0, MAX_EVIDENCE_LENGTH) ?? describeExit(failed);
}

/** Removes the checks that have a reason, and adds the usual test command of each project that loses its tests. */
function excludeChecks(plan: Plan, reasons: Map<PlannedCheck, ExclusionReason>): Plan {
  const checks = plan.checks.filter((check) => !reasons.has(check));
  const exclusions = [...reasons].map(([check, reason]) => toExclusion(check, reason));
  const fallbacks = plan.fallbacks.filter((fallback) => {
    const isCovering = (check: PlannedCheck) => coversTests(check, fallback);
    return plan.checks.some(isCovering) && !checks.some(isCovering);
  });
  return addFallbacks({ ...plan, checks, exclusions: [...exclusions, ...plan.exclusions] }, fallbacks);
}

/** Excludes the checks in `missingPrograms`, including fallbacks that replace them. */
export function reviseForMissingPrograms(plan: Plan, missingPrograms: Map<PlannedCheck, string>): Plan {
  const reasons = [...missingPrograms]
    .filter(([check]) => plan.checks.includes(check))
    .map(([check, program]) => [check, createMissingProgramReason(program)] as const);
  return reasons.length > 0 ? reviseForMissingPrograms(excludeChecks(plan, new Map(reasons)), missingPrograms) : plan;
}

function describeSetupFailure(failed: CheckResult): ExclusionReason {
  const hosts = failed.refused_hosts ?? [];
  if (hosts.length > 0)
    return createUncheckedReason(
      `Its setup was refused a host. Run \`runner init --allow-host ${hosts.join(" --allow-host ")}\`.`,
    );
  return (
    findObstacle(failed) ?? createUncheckedReason(`Its setup \`${failed.command}\` fails: ${findErrorLine(failed)}`)
  );
}

/** Excludes the checks that need a failed command in `setup`. Returns undefined if that excludes none. */
export function reviseForSetupFailures(plan: Plan, setup: CheckResult[]): Plan | undefined {
  const dependents = mapSetupDependents(plan);
  const reasons = new Map<PlannedCheck, ExclusionReason>();
  for (const failed of setup.filter((result) => !hasPassed(result)))
    for (const check of dependents.get(failed.command) ?? [])
      if (!reasons.has(check)) reasons.set(check, describeSetupFailure(failed));
  return reasons.size > 0 ? excludeChecks(plan, reasons) : undefined;
}

export interface CheckOutcome {
  check: PlannedCheck;
  run: TrialRun;
  /** Whether it failed while one of its services was not listening, so that the failure shows nothing. */
  lacksService: boolean;
}

export function listOutcomes({ checks }: Plan, runs: TrialRun[], closedPorts: number[]): CheckOutcome[] {
  return checks.flatMap((check, index) => {
    const run = runs[index];
    if (!run) return [];
    const hasClosedPort = check.services.some(({ ports }) => ports.some((port) => closedPorts.includes(port)));
    const mayConnect = check.isTest || hasRunTests(run) || /connect|\bEOF\b/i.test(run.check.output);
    return { check, run, lacksService: hasClosedPort && mayConnect && !hasPassed(run.check) };
  });
}

const countTests = ({ reports }: TrialRun) => reports.reduce((sum, { ran }) => sum + (ran ?? 0), 0);

const runsTests = ({ check, run }: CheckOutcome) => check.isTest || hasRunTests(run);

/** Returns the reason to exclude a check, given the outcomes of all. */
function findExclusionReason(outcome: CheckOutcome, outcomes: CheckOutcome[], plan: Plan): ExclusionReason | undefined {
  const { check, run } = outcome;
  if (hasPassed(run.check)) {
    const isCompared = plan.checks.some(
      (other) => other.job === check.job && /\bgit (diff|status)/.test(other.command.lines.join()),
    );
    const isRewrite =
      run.changedFiles.length > 0 && !runsTests(outcome) && !isCompared && !/\bbuild\b/.test(run.check.command);
    return isRewrite
      ? createUncheckedReason(`It modifies ${run.changedFiles[0]}. Add it to \`checks\` in a mode that only reports.`)
      : undefined;
  }
  const obstacle = findObstacle(run.check);
  if (obstacle || outcome.lacksService) return obstacle;
  const needsNetwork = NETWORK_ERROR.test(run.check.output);
  const text = `It fails before any change (${findErrorLine(run.check)}). Fix that, and run \`runner init\` again.`;
  const reason: ExclusionReason = needsNetwork ? REASONS.network : { text, impact: "failing" };
  if (!runsTests(outcome)) return reason;
  const otherTests = outcomes.filter(
    (other) => other !== outcome && runsTests(other) && other.check.command.directory === check.command.directory,
  );
  // Failing tests are what the starter task fixes, so they stay unless a suite of a similar size passes in another check.
  if (countFailures(run) > 0 && !needsNetwork)
    return otherTests.some((other) => hasPassed(other.run.check) && 2 * countTests(other.run) >= countTests(run))
      ? reason
      : undefined;
  const hasWorkingTests = otherTests.some(
    (other) =>
      hasPassed(other.run.check) || (countFailures(other.run) > 0 && !NETWORK_ERROR.test(other.run.check.output)),
  );
  const hasFallback = plan.fallbacks.some(
    (fallback) => coversTests(check, fallback) && formatCommand(fallback.command) !== formatCommand(check.command),
  );
  return hasWorkingTests || (hasFallback && countFailures(run) === 0) ? reason : undefined;
}

/** Adds a run of the check to setup, where it has the network, unless setup runs it already. */
function addPrefetch(check: PlannedCheck): PlannedCheck | undefined {
  const { lines } = check.command;
  const prefetch = {
    ...check.command,
    lines: [
      toPrefetchByRunning(lines.length > 1 || /[\n;]/.test(lines.join()) ? `(${lines.join("\n")}\n)` : lines.join()),
    ],
  };
  return check.runsInSetup ? undefined : { ...check, runsInSetup: true, setup: [...check.setup, prefetch] };
}

/** Joins a check with the job's previous checks whose new files it needs, since a later check may not depend on those. */
function joinDependentChecks(outcomes: CheckOutcome[]): PlannedCheck[] {
  const groups: CheckOutcome[][] = [];
  for (const outcome of outcomes) {
    const isProducer = ({ check, run }: CheckOutcome) => check.job === outcome.check.job && run.addedFiles.length > 0;
    const start = outcome.run.needsUncommittedFiles ? groups.findIndex((group) => group.some(isProducer)) : -1;
    groups.push([...(start < 0 ? [] : groups.splice(start).flat()), outcome]);
  }
  return groups.flatMap((group) => joinChecks(group.map(({ check }) => check)));
}

/** Returns the revised plan, and whether the trial's result still holds for its remaining checks. */
export function reviseForChecks(plan: Plan, outcomes: CheckOutcome[]): { plan: Plan; needsRerun: boolean } {
  const hasRegistry = listRegistries(plan).length > 0;
  const prefetching = outcomes.map(({ check, run, lacksService }) => {
    const mayDownload =
      !hasPassed(run.check) && !lacksService && countFailures(run) === 0 && NETWORK_ERROR.test(run.check.output);
    return (hasRegistry && mayDownload && addPrefetch(check)) || check;
  });
  const reasons = new Map<PlannedCheck, ExclusionReason>();
  for (const [index, outcome] of outcomes.entries()) {
    // The checks that follow one in its job may have failed because it did.
    const isPending = prefetching
      .slice(0, index + 1)
      .some((check) => check.job === outcome.check.job && !plan.checks.includes(check));
    const reason = isPending ? undefined : findExclusionReason(outcome, outcomes, plan);
    if (reason) reasons.set(outcome.check, reason);
  }
  let revised = excludeChecks({ ...plan, checks: prefetching }, reasons);
  const kept = outcomes.filter(({ check }) => !reasons.has(check));
  // A check such as `nox -s types` only looks like the tests, so it cannot replace those that were left out.
  if (plan.mayLackTests && kept.every(({ run }) => hasPassed(run.check) && !hasRunTests(run)))
    revised = addFallbacks(revised, revised.fallbacks);
  const hasNewChecks = () => revised.checks.some((check) => !plan.checks.includes(check));
  if (!hasNewChecks()) revised = { ...revised, checks: joinDependentChecks(kept) };
  // A remaining check may have relied on what an excluded one wrote, or on its setup.
  const hasLostInputs =
    outcomes.some(({ check, run }) => reasons.has(check) && run.changedFiles.length + run.addedFiles.length > 0) ||
    listSetupCommands(revised).length < listSetupCommands(plan).length;
  return { plan: revised, needsRerun: hasNewChecks() || hasLostInputs };
}
