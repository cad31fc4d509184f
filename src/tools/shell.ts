import path from "node:path";
import * as z from "zod";
import { formatShellCommand } from "../lib/shell.ts";
import { copyUpDirectories, isRenameError } from "../sandbox/copy-up.ts";
import type { CommandResult } from "../sandbox/sandbox.ts";
import type { Policy } from "../task/config/config.ts";
import { extractPatchFromCommand } from "./apply-patch/from-shell.ts";
import { evaluateCommandPolicy } from "./command-rules/policy.ts";
import { listWorkingDirectories, scanCommand } from "./command-rules/scan.ts";
import { defineTool, type Tool, type ToolContext } from "./tool.ts";

export interface ShellOptions {
  policy: Policy;
  /** The default and maximum command timeout. */
  commandTimeMs: number;
  applyPatch: Tool;
}

/** The model has no clock, so the output reports the duration of a command that takes at least this long. */
const SLOW_COMMAND_MS = 30_000;

/** Some models send an argv array. */
const toCommandLine = (rawCommand: unknown) =>
  Array.isArray(rawCommand) ? formatShellCommand(rawCommand.map(String)) : rawCommand;

const inputSchema = z.object({
  command: z.preprocess(toCommandLine, z.string()),
  workdir: z.string().optional(),
  timeout_ms: z.number().positive().optional(),
});

export const createShellTool = ({ policy, commandTimeMs, applyPatch }: ShellOptions): Tool =>
  defineTool({
    name: "shell",
    description:
      "Runs a bash command and returns its exit code and output. Each call is a new shell, with no stdin or terminal, " +
      "in the working directory or `workdir`. Start a server in the background, with its output sent to a file. " +
      "Give `timeout_ms` to a command that may hang, such as a test of broken code. " +
      "Of a long output you get both ends, and the name of a file that holds it all.",
    input: inputSchema,
    async run({ command, workdir, timeout_ms }, context) {
      const cwd = path.resolve(context.cwd, workdir ?? "");
      const embeddedPatch = extractPatchFromCommand(command);
      if (embeddedPatch)
        return applyPatch.call(
          { input: embeddedPatch.patch },
          { ...context, cwd: path.resolve(cwd, embeddedPatch.dir ?? "") },
        );

      const completeItem = context.startItem({
        type: "command_execution",
        command,
        aggregated_output: "",
        exit_code: null,
        status: "in_progress",
      });
      const refusal = findPolicyRefusal(command, policy, context);
      if (refusal) {
        completeItem({ aggregated_output: refusal, status: "declined" });
        return refusal;
      }
      const timeoutMs = Math.min(timeout_ms ?? commandTimeMs, commandTimeMs);
      const moves = findGitMoves(command);
      if (moves.length > 0)
        await copyUpDirectories(context.sandbox, moves.join(" "), listWorkingDirectories(command, cwd));
      const startedAt = performance.now();
      const result = await context.sandbox.run(command, { cwd, timeoutMs, signal: context.signal });
      completeItem({
        aggregated_output: result.output,
        exit_code: result.exitCode,
        status: result.exitCode === 0 ? "completed" : "failed",
        ...(result.timedOut && { timed_out: true }),
      });
      return `${formatStatusLine(result, timeoutMs, performance.now() - startedAt)}\n${result.output}${await recoverFromRenameError(result, command, cwd, context)}`;
    },
  });

function findPolicyRefusal(command: string, policy: Policy, { emit }: ToolContext): string | undefined {
  if (policy.approval !== "untrusted" && policy.commands.deny.length === 0) return undefined;
  const { granted, reason } = evaluateCommandPolicy(command, policy);
  if (!granted || policy.approval === "untrusted")
    emit({ type: "approval", kind: "command", subject: command, granted, reason });
  return granted ? undefined : `Nothing was run. ${reason}`;
}

/** Returns the command line of each `git mv` call in `command`. */
function findGitMoves(command: string): string[] {
  if (!command.includes("mv")) return [];
  return scanCommand(command)
    .calls.map(({ words }) => words.map(({ text }) => text))
    .filter(([program, subcommand]) => program === "git" && subcommand === "mv")
    .map(formatShellCommand);
}

function formatStatusLine({ exitCode, timedOut }: CommandResult, timeoutMs: number, durationMs: number): string {
  if (timedOut) return `Timed out after ${timeoutMs} ms, and was killed. Output so far:`;
  if (exitCode === null) return "Interrupted. Output so far:";
  return `Exit code: ${exitCode}${durationMs < SLOW_COMMAND_MS ? "" : `, after ${Math.round(durationMs / 1000)} seconds`}`;
}

/** Does not rerun the command, since it may already have had side effects. */
async function recoverFromRenameError(
  { output }: CommandResult,
  command: string,
  cwd: string,
  { sandbox }: ToolContext,
): Promise<string> {
  const errors = output.split("\n").filter(isRenameError);
  if (errors.length === 0) return "";
  await copyUpDirectories(sandbox, errors.join(" "), listWorkingDirectories(command, cwd));
  return "\n[The sandbox could not rename a directory or link a git object, which is no fault of the code. It now can if the error names it: try again. Otherwise use `mv`. The checks are not affected.]";
}
