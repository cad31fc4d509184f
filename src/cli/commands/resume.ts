import fs from "node:fs";
import path from "node:path";
import type { Arguments, CommandModule, InferredOptionTypes } from "yargs";
import { wasAppliedToCheckout } from "../../batch/apply/applied-records.ts";
import { resumeThread } from "../../batch/resume-thread.ts";
import { Git } from "../../git/client.ts";
import { findRepositoryRoot, isGitUrl } from "../../git/location.ts";
import { isObjectId } from "../../git/trees.ts";
import { getErrorMessage, InvalidInputError } from "../../lib/errors.ts";
import { resolveRealPath } from "../../lib/fs.ts";
import { sanitizeLogText } from "../../lib/text.ts";
import { loadConfig } from "../../task/config/load.ts";
import { getValueAt } from "../../task/diagnostics.ts";
import { findMaskedCommand, findMaskedServer } from "../../task/masked-commands.ts";
import { restoreTask } from "../../task/restore.ts";
import type { Task } from "../../task/task.ts";
import { findTaskDirectories, readTranscript, type SavedTranscript } from "../../transcript/read.ts";
import { addDirectoryFlag, configFlag, createBooleanFlag, jsonFlag } from "../flags.ts";
import { addWritableDirectories, finishSingleTask, getPromptArgument, readPrompt } from "../single-task.ts";
import { createHostOptions } from "../terminal.ts";

const flags = {
  apply: createBooleanFlag("Apply the changes to the checkout (default: only if the previous changes were applied)"),
  "add-dir": addDirectoryFlag,
  json: jsonFlag,
  config: configFlag,
} as const;

type ResumeFlags = InferredOptionTypes<typeof flags> & { directory: string; prompt: string | undefined };

export const resumeCommand: CommandModule<object, ResumeFlags> = {
  command: "resume <directory> [prompt]",
  describe: "Resume a task's conversation, with its previous changes",
  builder: (yargs) =>
    yargs
      .positional("directory", { describe: "The task's output directory", type: "string", demandOption: true })
      .positional("prompt", { describe: "A follow-up prompt; - reads stdin", type: "string" })
      .nargs("prompt", 1)
      .options(flags)
      .example("$0 resume results/fix-tests", "Resume an interrupted task")
      .example('$0 resume results/fix-tests "Add a changelog entry too"', "Send a follow-up prompt"),
  handler: runResumeCommand,
};

async function runResumeCommand(argv: Arguments<ResumeFlags>): Promise<void> {
  const config = loadConfig({ file: argv.config, cwd: process.cwd(), env: process.env });
  const directory = resolveTaskDirectory(argv.directory);
  const transcript = readResumableTranscript(directory);
  const restored = restoreTask(transcript.task, config);
  if (restored.verify)
    throw new InvalidInputError(
      `${restored.id} verifies a change with no agent, so it has no thread to resume. Run it again.`,
    );
  assertNoMaskedSecrets(restored, directory);
  const { start } = transcript.result;
  const head = start?.head ?? null;
  if (head !== null && !isObjectId(head))
    throw createCorruptTranscriptError(directory, "its starting commit is not a commit id");
  const repo = await selectRepository(restored, head);
  const root = isGitUrl(repo) ? undefined : (findRepositoryRoot(repo) ?? repo);
  const task = addWritableDirectories({ ...restored, id: path.basename(directory), repo }, argv["add-dir"], root);
  warnOfDroppedDirectories(transcript, task);
  const rawPrompt = getPromptArgument(argv);
  if (rawPrompt === undefined && transcript.result.patch_from && transcript.result.status === "passed") {
    throw new InvalidInputError(`${task.id} passed with no model call, so it has no thread to resume. Pass a prompt.`);
  }
  const outcome = await resumeThread(task, createHostOptions(config, { json: argv.json, verbose: !argv.json }), {
    directory,
    prompt: rawPrompt === undefined ? null : await readPrompt(rawPrompt),
    start,
    apply: (argv.apply ?? wasAppliedToCheckout(task, directory)) ? "work" : undefined,
  });
  finishSingleTask(outcome, argv.json);
}

/** A transcript is untrusted, so it cannot make a host directory writable. */
function warnOfDroppedDirectories(transcript: SavedTranscript, task: Task): void {
  const saved = getValueAt(transcript.task, ["sandbox", "write"]);
  const dropped = Array.isArray(saved) ? saved.filter((directory) => !task.sandbox.write.includes(directory)) : [];
  if (dropped.length === 0) return;
  const message = `The previous run could write to ${dropped.join(", ")}. This one cannot, unless you pass --add-dir again.`;
  process.stderr.write(sanitizeLogText(`${message}\n`));
}

function assertNoMaskedSecrets(task: Task, directory: string): void {
  const hint = `Run \`runner batch <task files> --out ${path.dirname(directory)} --resume\`, which reads the task's file.`;
  const command = findMaskedCommand(task, directory);
  if (command !== undefined) {
    throw new InvalidInputError(
      `The saved task has \`${command}\` in its commands or env, where *** may be a masked secret, so the result could differ. ${hint}`,
    );
  }
  const serverName = findMaskedServer(task);
  if (serverName !== undefined) {
    throw new InvalidInputError(
      `The saved task has *** instead of a literal secret in mcp_servers.${serverName}. ${hint} ` +
        `To make a task resumable, write the secret as \${NAME}.`,
    );
  }
}

/** Accepts a task directory, a file in it, or an output directory that contains exactly one task. */
function resolveTaskDirectory(rawPath: string): string {
  if (!fs.existsSync(rawPath))
    throw new InvalidInputError(`${rawPath} does not exist. Pass a task's output directory.`);
  const resolvedPath = resolveRealPath(rawPath);
  const directory = fs.statSync(resolvedPath).isDirectory() ? resolvedPath : path.dirname(resolvedPath);
  const [firstDirectory, secondDirectory] = findTaskDirectories(directory, 1);
  if (firstDirectory && !secondDirectory) return firstDirectory;
  throw new InvalidInputError(
    firstDirectory
      ? `${rawPath} contains several tasks. Specify one, such as ${path.join(rawPath, path.basename(firstDirectory))}, or use \`runner batch --resume\`.`
      : `${rawPath} contains no transcript.jsonl. Pass a task's output directory.`,
  );
}

const createCorruptTranscriptError = (directory: string, reason: string) =>
  new InvalidInputError(`The transcript in ${directory} cannot be resumed: ${reason}. Run the task again.`);

function readResumableTranscript(directory: string): SavedTranscript {
  try {
    const transcript = readTranscript(directory);
    if (!transcript.task) throw new Error("it contains no task definition");
    return transcript;
  } catch (error) {
    throw createCorruptTranscriptError(directory, getErrorMessage(error));
  }
}

/** Prefers the current repository if the saved `repo` is missing, or if the current one contains commit `head`. */
async function selectRepository({ repo }: Task, head: string | null): Promise<string> {
  if (isGitUrl(repo)) return repo;
  const current = findRepositoryRoot(process.cwd());
  if (!fs.existsSync(repo)) {
    if (!current)
      throw new InvalidInputError(`The task ran in ${repo}, which does not exist. Resume it from a clone of it.`);
    return current;
  }
  if (!current || !head || current === findRepositoryRoot(resolveRealPath(repo))) return repo;
  const hasStartCommit = (await new Git(current, { env: process.env }).tryRun(["cat-file", "-e", head])) !== undefined;
  return hasStartCommit ? current : repo;
}
