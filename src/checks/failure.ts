import { truncateMiddleBytes } from "../lib/truncate.ts";
import type { CheckResult } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { describeExit, hasPassed } from "./run-command.ts";

const MAX_FEEDBACK_BYTES = 24_000;

/** A reason to reject a patch or an answer. */
export interface Failure {
  /** The task's termination if the failure is not repaired. */
  termination: TaskTermination;
  /** The text that is sent to the agent. */
  feedback: string;
  /** Whether the agent cannot repair it. */
  isFinal?: boolean;
}

export const toFailure = (termination: TaskTermination): Failure => ({ termination, feedback: termination.message });

/** Joins the feedback of all `failures`. The termination is that of the first final failure, or else of the first. */
export function combineFailures(failures: Failure[]): Failure | undefined {
  const first = failures.find(({ isFinal }) => isFinal) ?? failures[0];
  return first && { ...first, feedback: failures.map(({ feedback }) => feedback).join("\n\n") };
}

/** Returns the program that the command invokes and that is not installed. `inScripts` includes scripts it runs. */
export function findMissingProgram({ status, output }: CheckResult, { inScripts = false } = {}): string | undefined {
  const pattern = inScripts
    ? /: ([^\s/:]+): (?:command )?not found$/m
    : /^(?:\S*\/)?bash: line \d+: (\S+): command not found$/m;
  return status === "not_runnable" ? pattern.exec(output)?.[1] : undefined;
}

/** Returns undefined if all `checks` pass. `failedBefore` has the commands that fail in the baseline. */
export function findCheckFailure(checks: CheckResult[], failedBefore: string[] = []): Failure | undefined {
  const failed = checks.filter((check) => !hasPassed(check));
  if (failed.length === 0) return undefined;
  const describeCheck = (check: CheckResult) =>
    `\`${check.command}\` ${describeExit(check)}${failedBefore.includes(check.command) ? ", and already failed on the starting tree" : ""}`;
  const summary = `${failed.map(describeCheck).join("; ")}.`;
  const hint = "Install what it needs in `setup`, or list its directory in sandbox.read.";
  const termination = failed.every(({ status }) => status === "not_runnable")
    ? new TaskTermination("check_not_runnable", `${summary} ${hint}`)
    : new TaskTermination("checks_failed", summary);
  const reports = failed.map((check) => {
    const output = check.output.trim();
    return `The check ${describeCheck(check)}:\n${truncateMiddleBytes(output, MAX_FEEDBACK_BYTES / failed.length) || "[It printed nothing.]"}`;
  });
  return { termination, feedback: reports.join("\n\n"), isFinal: failed.every((check) => findMissingProgram(check)) };
}
