// Confirms that a check fails on the starting tree because it needs Docker, by running it with a fake client and a fake
// daemon. Both are inside the sandbox, so no real daemon is contacted.

import { formatShellCommand } from "../lib/shell.ts";
import type { CheckContext } from "./context.ts";
import { hasDockerErrorInFailedTest, needsDockerDaemon } from "./docker.ts";
import stubsScript from "./docker-stubs.sh";
import { type RoundOptions, runCheckRound } from "./run-checks.ts";
import { type CheckRun, hasPassed } from "./run-command.ts";

const STUB_DIRECTORY = "/tmp/runner-stubs";
/** No common program exits with this code, so it shows that the client's failure became the check's. */
const STUB_EXIT_CODE = 113;
/** A check may wait forever for a container that the fake client did not start. */
const MIN_TIMEOUT_MS = 30_000;
const TIMEOUT_MULTIPLIER = 3;

/** `runs` are the results of the task's checks with `options`. Runs nothing unless `runs[index]` suggests Docker. */
export async function confirmDockerFailure(
  context: CheckContext,
  options: RoundOptions,
  runs: CheckRun[],
  index: number,
): Promise<boolean> {
  const run = runs[index];
  if (!run || hasPassed(run.check)) return false;
  const { check, reports } = run;
  const hasFailedTests = reports.some(({ failedTests }) => failedTests.size > 0);
  const isSuspected = hasFailedTests
    ? hasDockerErrorInFailedTest(check.output, reports)
    : needsDockerDaemon(check) || /\bdocker(-compose)? /.test(check.command);
  if (!isSuspected) return false;

  const precedingRuns = runs.slice(0, index + 1);
  const failing = await runWithStubs(context, options, precedingRuns, STUB_EXIT_CODE);
  if (!failing || hasPassed(failing.check) || !failing.calls) return false;
  if (hasFailedTests) return true;
  // A library that finds no daemon may have skipped tests, in a check that fails for another reason.
  if (!failing.calls.includes("client")) return needsDockerDaemon(check) && reports.every(({ skipped }) => !skipped);
  if (failing.check.exit_code === STUB_EXIT_CODE || failing.lastLine.endsWith(` ${STUB_EXIT_CODE}`)) return true;

  // The check has either replaced the client's exit code or ignored it. If it ignored it, a success changes nothing.
  if (!needsDockerDaemon(check)) return false;
  const passing = await runWithStubs(context, options, precedingRuns, 0);
  const removeNumbers = (line: string) => line.replace(/\d+/g, "");
  return (
    !!passing &&
    (passing.check.exit_code !== failing.check.exit_code ||
      removeNumbers(passing.lastLine) !== removeNumbers(failing.lastLine))
  );
}

/** Repeats `runs`, the last with the stubs. The earlier ones may build what it needs. Undefined if setup fails. */
async function runWithStubs(context: CheckContext, options: RoundOptions, runs: CheckRun[], exitCode: number) {
  const commands = runs.map(({ check }) => check.command);
  const stubArguments = [STUB_DIRECTORY, String(exitCode), process.execPath];
  const checks = [
    ...commands.slice(0, -1),
    formatShellCommand(["bash", "-c", stubsScript, "bash", ...stubArguments]),
    `export PATH=${STUB_DIRECTORY}:$PATH DOCKER_HOST=unix://${STUB_DIRECTORY}/docker.sock\n${commands.at(-1)}`,
    `sort -u ${STUB_DIRECTORY}/calls`,
  ];
  const { limits } = context.task;
  const longestMs = Math.max(...runs.map(({ check }) => check.duration_ms));
  const commandTimeMs = Math.min(limits.commandTimeMs, Math.max(MIN_TIMEOUT_MS, TIMEOUT_MULTIPLIER * longestMs));
  const task = { ...context.task, checks, limits: { ...limits, commandTimeMs } };
  const round = await runCheckRound({ ...context, task, emit() {} }, { ...options, isTrial: true });
  const [check, calls] = round.runs.slice(-2).map((run) => run.check);
  if (!check || !calls || !hasPassed(calls)) return undefined;
  return { check, calls: calls.output.trim(), lastLine: check.output.trim().split("\n").at(-1) ?? "" };
}
