import fs from "node:fs";
import path from "node:path";
import type { BatchOutcome } from "../batch/finish-batch.ts";
import { InvalidInputError } from "../lib/errors.ts";
import { tryStat } from "../lib/fs.ts";
import { isWithin } from "../lib/paths.ts";
import { formatCount } from "../lib/text.ts";
import { createColorizer, supportsColor } from "../report/terminal/color.ts";
import { formatFailure } from "../report/terminal/summary.ts";
import type { Task } from "../task/task.ts";
import { getTaskFiles } from "../transcript/files.ts";
import { readStdin } from "./stdin.ts";
import { formatMessageOutput } from "./terminal.ts";

const MAX_PROMPT_BYTES = 10 << 20;
const PROMPT_TOO_LONG_MESSAGE = "The prompt exceeds 10 MiB. Move the content to a file and refer to its path.";

/** A prompt that starts with a dash follows `--`, so yargs puts it in `_`. */
export const getPromptArgument = ({ prompt, _: [, ...rest] }: { prompt: string | undefined; _: (string | number)[] }) =>
  [prompt ?? [], rest].flat().join(" ") || prompt;

/** Returns `rawPrompt`, or the content of stdin if it is `-`. */
export async function readPrompt(rawPrompt: string): Promise<string> {
  const prompt =
    rawPrompt === "-"
      ? new TextDecoder().decode(await readStdin(MAX_PROMPT_BYTES, PROMPT_TOO_LONG_MESSAGE))
      : rawPrompt;
  if (!prompt.trim()) throw new InvalidInputError("The prompt is empty. Pass it as an argument or on stdin.");
  return prompt;
}

export function resolveDirectory(rawPath: string, flag: string): string {
  if (tryStat(rawPath)?.isDirectory()) return fs.realpathSync(rawPath);
  throw new InvalidInputError(`${flag} ${rawPath}: no such directory. Create it, or correct the path.`);
}

/** Applies the `--add-dir` values in `rawPaths` to `task`, whose repository is at `root`. */
export function addWritableDirectories(task: Task, rawPaths: string[] | undefined, root: string | undefined): Task {
  // A directory inside the repository is already writable, and its changes belong in the patch.
  const writablePaths = (rawPaths ?? [])
    .map((rawPath) => resolveDirectory(rawPath, "--add-dir"))
    .filter((directory) => !(root && isWithin(directory, root)));
  if (writablePaths.length > 0 && task.sandbox.mode === "read-only") {
    throw new InvalidInputError(
      "--add-dir conflicts with a read-only sandbox. Remove --add-dir, or run exec with --sandbox workspace-write.",
    );
  }
  return { ...task, sandbox: { ...task.sandbox, write: writablePaths } };
}

/** Sets the exit code of a single-task command. Prints the final message to stdout and the output paths to stderr. */
export function finishSingleTask({ results: [result], out, applied, exitCode }: BatchOutcome, json = false): void {
  process.exitCode = exitCode;
  if (!result) return;
  const { stdout, stderr } = process;
  const paint = createColorizer(supportsColor(stderr, process.env));
  const directory = path.join(out, result.id);
  const { patch } = getTaskFiles(directory);
  const fileCountText = formatCount(result.changes?.files.length ?? 0, "file");
  stderr.write(result.exit_code ? formatFailure(result, directory, paint) : paint("plain", `Output: ${directory}\n`));
  if (applied.length > 0) stderr.write(`Changed ${fileCountText} in the checkout.\n`);
  else if (tryStat(patch)?.size) {
    // The detail of `apply_failed` already describes the checkout's state, which may be a failed rollback.
    const state = result.reason === "apply_failed" ? "" : "The checkout is unchanged. ";
    stderr.write(paint("plain", `${state}The changes to ${fileCountText} are in ${patch}\n`));
  }
  if (!json && result.message) stdout.write(`${formatMessageOutput(result.message, result.output)}\n`);
}
