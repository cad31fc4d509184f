// Recognizes, in a command's output, that it could not reach a Docker daemon.

import { combinePatterns } from "../lib/regexp.ts";
import type { CheckResult } from "../transcript/events.ts";
import type { TestReport } from "./reporters/report.ts";
import { hasPassed } from "./run-command.ts";

export const DOCKER_HINT =
  "The sandbox has no Docker daemon. Start the container before the run, or as a workflow's `services:` entry, " +
  "list its port in sandbox.services, and use a command that only connects to that port.";

/** What the Docker client, its libraries and Testcontainers print, or a shell or runtime that cannot run the client. */
const DOCKER_ERROR = combinePatterns(
  /[Cc]onnect to (the )?[Dd]ocker|[Dd]ocker (daemon )?is not running|\bdocker\.sock\b/,
  /valid Docker environment|working container runtime|rootless Docker not found|fetching server API version/,
  /\bdocker(-compose)?"?:? ((command |executable file )?not found|No such file|ENOENT)|directory: 'docker'/,
  /is not a docker command|unknown command: docker|Usage: +docker |\bCommand\b.{0,12}\bdocker\b/,
);

/** Excludes a count of zero in a summary. */
const MENTIONS_SKIP = /(?<!\b0 )\bskip(?!ped:? 0)/i;
/** A test runner prints a test's result within this many lines after the test's own output. */
const RESULT_LINE_COUNT = 2;

/** Lists the indexes of the `lines` that have a Docker error, except the reasons for a skip. */
const listErrorIndexes = (lines: string[]): number[] =>
  [...lines.keys()].filter(
    (index) =>
      DOCKER_ERROR.test(lines[index] ?? "") &&
      !lines.slice(index, index + RESULT_LINE_COUNT + 1).some((line) => MENTIONS_SKIP.test(line)),
  );

/** Whether the command failed, and reported a Docker error. A test may merely print one: see `confirmDockerFailure`. */
export const needsDockerDaemon = (result: CheckResult): boolean =>
  !hasPassed(result) && listErrorIndexes(result.output.split("\n")).length > 0;

/** Whether `output` has a Docker error that belongs to a failed test, and not to a skipped or passed one. */
export function hasDockerErrorInFailedTest(output: string, reports: TestReport[]): boolean {
  const lines = output.split("\n");
  const errorIndexes = listErrorIndexes(lines);
  // Matching every test name with every line is slow for a large suite.
  if (errorIndexes.length === 0) return false;
  const listNames = (key: "failedTests" | "passedTests" | "skippedTests") =>
    reports.flatMap((report) => [...report[key]]).map(toShortName);
  const failedNames = new Set(listNames("failedTests"));
  const names = [...new Set([...failedNames, ...listNames("passedTests"), ...listNames("skippedTests")])]
    .filter(Boolean)
    .sort((a, b) => b.length - a.length);
  const lineNames = lines.map((line) => names.find((name) => line.includes(name)));
  return errorIndexes.some((index) => {
    const nextName = lineNames.slice(index, index + RESULT_LINE_COUNT + 1).find(Boolean);
    const previousName = lineNames.slice(0, index + 1).findLast(Boolean);
    return failedNames.has(previousName ?? "") && (!nextName || failedNames.has(nextName));
  });
}

/** A failure's heading may omit the test's file, class or suite. */
const toShortName = (name: string): string => name.split(/::| [›>] |(?<=^\S*)[.#](?=\w+\S*$)/).at(-1) ?? name;
