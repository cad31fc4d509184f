// Evaluates the trial run of a plan, and suggests fixes.

import { DOCKER_HINT, needsDockerDaemon } from "../../checks/docker.ts";
import { findMissingProgram } from "../../checks/failure.ts";
import { NETWORK_ERROR } from "../../checks/network-errors.ts";
import { describeExit, hasPassed } from "../../checks/run-command.ts";
import { formatShellCommand } from "../../lib/shell.ts";
import { formatCount } from "../../lib/text.ts";
import type { CheckResult } from "../../transcript/events.ts";
import { countFailures, hasRunTests } from "../../verify/proof/compare-runs.ts";
import { mayRejectPatch } from "./exclusion-reasons.ts";
import type { Plan } from "./plan.ts";
import type { CheckOutcome } from "./revise.ts";
import { listServices, mapSetupDependents } from "./settings.ts";
import { formatLabel } from "./summary.ts";
import type { PlannedCheck } from "./translate.ts";
import type { Trial } from "./trial.ts";
import { listVersionMismatches } from "./versions.ts";

export interface TrialReport {
  exitCode: 0 | 1 | 4;
  lines: string[];
  /** Set when a rerun with a flag is the fix, so that no task is written that cannot work. */
  skipWrite?: boolean;
}

const MAX_OUTPUT_LINES = 15;

const HINTS: [RegExp, string][] = [
  [
    /\b(E40[13]|401\b.{0,200}(Unauthorized|Error)|403\b.{0,200}Forbidden|ENEEDAUTH)\b/i,
    "A registry requires a credential. Read it from an environment variable in setup, and list that in setup.env.",
  ],
  [
    /ECONNREFUSED|Connection refused/i,
    "The command needs a server. Start it in the check, or list a local server's port in sandbox.services.",
  ],
  [
    /lock ?file.{0,200}(out of date|outdated|not up to date|not compatible|needs to be updated|frozen)|are in sync|changed significantly/i,
    "The lock file does not match the manifest or the tool's version. Update and commit it, or install the matching version.",
  ],
  [/No module named|Cannot find (module|package)/, "A package or a build step is missing. Add it to setup.run."],
  [/No tests were found|no tests ran|No tests found/i, "No tests were found. Specify the command that runs them."],
];

function getHints(failed: CheckResult, isSetup: boolean): string[] {
  if (needsDockerDaemon(failed)) return [DOCKER_HINT];
  const program = findMissingProgram(failed, { inScripts: true });
  if (program) return [`\`${program}\` is not installed, or not on PATH. Install it here, or in setup.run.`];
  if (failed.status === "timed_out") return ["Raise limits.command_time, or specify a faster command."];
  if (failed.exit_code === 126) return ["Make the script executable with `chmod +x`, and commit that."];
  const networkHint = isSetup
    ? "A program ignored HTTPS_PROXY, the sandbox's only network route. If it is a package's install script that the tests do not need, add --ignore-scripts."
    : "Checks have no network access. Download the dependencies in setup, or add the host to sandbox.network.";
  const [, hint] =
    [...HINTS, [NETWORK_ERROR, networkHint] as const].find(([pattern]) => pattern.test(failed.output)) ?? [];
  return hint ? [hint] : [];
}

function formatOutputTail(heading: string, { output }: CheckResult): string[] {
  // Drop stack frames, which would displace the error message from the displayed lines.
  const lines = output.split(/[\r\n]/).filter((line) => line.trim() && !/^(npm error)?\s+at /.test(line));
  return [`${heading}:`, ...lines.slice(-MAX_OUTPUT_LINES).map((line) => `  | ${line}`)];
}

/** `allowedHosts` are the `--allow-host` values. */
export function evaluateTrial(trial: Trial, allowedHosts: string[]): TrialReport {
  const { setup, refusedHosts } = trial.result;
  const outcomes = trial.outcomes.filter(({ lacksService }) => !lacksService);
  const failures = outcomes.filter(({ run }) => !hasPassed(run.check));
  const failure = failures.find(({ check }) => check.isTest) ?? failures[0];
  const failedRun = failure?.run;
  // A setup command that prefetches by running the check never fails, so only the check reveals missing dependencies.
  const isMissingPackages = failedRun && !hasRunTests(failedRun) && NETWORK_ERROR.test(failedRun.check.output);
  const setupFailures = setup.filter(
    (step) => !hasPassed(step) || (isMissingPackages && step.command.endsWith("|| true")),
  );
  const dependents = mapSetupDependents(trial.plan);
  const findTest = ({ command }: CheckResult) => dependents.get(command)?.find(({ isTest }) => isTest);
  const failedSetup = setupFailures.find(findTest) ?? setupFailures[0];
  if (failedSetup) {
    const versionHints = formatVersionHints(failedSetup, findTest(failedSetup), trial.plan);
    return reportSetupFailure(failedSetup, refusedHosts, allowedHosts, versionHints);
  }
  const report = failure ? reportCheckFailure(failure, trial.plan) : reportSuccess(outcomes, trial);
  const otherFailures = failures
    .filter(({ run }) => run !== failedRun)
    .map(({ run }) => `The check \`${formatLabel(run.check.command)}\` also ${describeExit(run.check)}.`);
  const blockedHostNotes =
    refusedHosts.length > 0 ? [`Setup completed although access to ${refusedHosts.join(", ")} was blocked.`] : [];
  return { ...report, lines: [...report.lines, ...otherFailures, ...formatServiceNotes(trial), ...blockedHostNotes] };
}

function formatServiceNotes({ plan, outcomes, closedPorts }: Trial): string[] {
  const untried = outcomes
    .filter(({ lacksService }) => lacksService)
    .map(({ run }) => `\`${formatLabel(run.check.command)}\``);
  const notes = listServices(plan).flatMap(({ name, ports, startCommand }) => {
    const closed = ports.filter((port) => closedPorts.includes(port));
    if (closed.length === 0) return [];
    const hint = startCommand ? [`  ${formatLabel(startCommand)}`] : [];
    return [
      `Nothing listens on port ${closed.join(", ")} for ${formatLabel(name)}. The workflow starts it. Start it here before you run a task${startCommand ? ":" : "."}`,
      ...hint,
    ];
  });
  return untried.length > 0 ? [`Not tried, because a service is not running: ${untried.join(", ")}.`, ...notes] : notes;
}

function reportSetupFailure(
  failed: CheckResult,
  refused: string[],
  allowedHosts: string[],
  versionHints: string[],
): TrialReport {
  const outcome = hasPassed(failed) ? "did not fetch all dependencies of the check" : describeExit(failed);
  const lines = formatOutputTail(`Setup \`${failed.command}\` ${outcome}`, failed);
  if (refused.length === 0)
    return { exitCode: 4, lines: [...lines, ...getHints(failed, true), ...versionHints, formatFixHint("setup")] };
  const flags = [...new Set([...allowedHosts, ...refused])].flatMap((host) => ["--allow-host", host]);
  const hint = [
    `Access to ${refused.join(", ")} was blocked, so no files were written. To allow it, run:`,
    `  runner init ${formatShellCommand(flags)}`,
    "With --allow-host '*' the trial may reach any public host, and the task lists only the hosts that were used.",
  ];
  return { exitCode: 4, lines: [...lines, ...hint], skipWrite: true };
}

const formatFixHint = (key: string) =>
  `The task does not work yet. Fix the error, or change \`${key}\` in the written files.`;

const BUILD_ERROR =
  /compil(e|er|ing|ation)\b.{0,40}(error|fail)|(error|not) compil|build failed|SyntaxError|ImportError|EBADENGINE|Unsupported ?(class|engine)|requires (a different )?(go|python|rustc|java)/i;

/** Returns a hint if `failed` is a build error, and `check` is meant for other tool versions than this machine's. */
function formatVersionHints(failed: CheckResult, check: PlannedCheck | undefined, { hostVersions }: Plan): string[] {
  if (!check || !BUILD_ERROR.test(failed.output)) return [];
  const versions = Object.assign({}, ...check.projects.map((project) => project.declaredVersions), check.job.versions);
  return listVersionMismatches(versions, hostVersions).map(
    (mismatch) =>
      `The project does not build here, and it names ${mismatch}. Put that version first on PATH, and run \`runner init\` again.`,
  );
}

function reportCheckFailure({ run, check: plannedCheck }: CheckOutcome, plan: Plan): TrialReport {
  const { check } = run;
  const lines = [
    ...formatOutputTail(`The check \`${check.command}\` ${describeExit(check)}`, check),
    ...getHints(check, false),
  ];
  if (check.status === "not_runnable" || needsDockerDaemon(check))
    return { exitCode: 4, lines: [...lines, formatFixHint("checks")] };
  const versionHints = hasRunTests(run) ? [] : formatVersionHints(check, plannedCheck, plan);
  if (versionHints.length > 0) return { exitCode: 4, lines: [...lines, ...versionHints] };
  const summary = countFailures(run) > 0 ? `The check runs, with ${formatCount(countFailures(run), "failure")}. ` : "";
  const explanation = "If it fails outside the sandbox too, the task will try to fix it.";
  return {
    exitCode: 1,
    lines: [...lines, `${summary}${explanation} If not, change \`setup\` or \`checks\` in the written files.`],
  };
}

function reportSuccess(outcomes: CheckOutcome[], trial: Trial): TrialReport {
  const checkCount = trial.outcomes.length;
  const runs = outcomes.map(({ run }) => run);
  const reasons = trial.plan.exclusions.map(({ reason }) => reason);
  const failingCount = reasons.filter(({ impact }) => impact === "failing").length;
  const exitCode = failingCount > 0 ? 1 : 0;
  if (runs.length === 0) return { exitCode, lines: [] };
  // Without -v, `go test` reports packages, not individual tests.
  const countedReports = runs.flatMap(({ reports }) => reports).filter(({ runner }) => runner !== "go");
  const testCount = countedReports.reduce((sum, { ran }) => sum + (ran ?? 0), 0);
  const lines = [
    `The ${runs.length < checkCount ? "other " : ""}checks pass${testCount > 0 ? `, with ${formatCount(testCount, "test")}` : ""}.`,
  ];
  if (runs.length === checkCount && !runs.some(hasRunTests))
    lines.push("Their output contains no test count. Make sure that they fail when a test fails.");
  for (const { check } of runs.filter(({ needsUncommittedFiles }) => needsUncommittedFiles)) {
    lines.push(
      `\`${formatLabel(check.command)}\` depends on files that setup or a previous check wrote. Commit or git-ignore them, or no patch will be verified.`,
    );
  }
  if (failingCount > 0)
    lines.push(`Left out for failing before any change: ${formatCount(failingCount, "CI step")}, listed above.`);
  else if (reasons.some(mayRejectPatch)) lines.push("They do not cover all of CI: see the steps left out above.");
  return { exitCode, lines };
}
