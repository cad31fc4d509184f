import fs from "node:fs";
import path from "node:path";
import type { Arguments, CommandModule, InferredOptionTypes } from "yargs";
import { runBatch } from "../../batch/run-batch.ts";
import { findRepositoryRoot } from "../../git/location.ts";
import { describeWriteError } from "../../lib/directories.ts";
import { getErrorMessage, InvalidInputError } from "../../lib/errors.ts";
import { tryStat } from "../../lib/fs.ts";
import type { Config } from "../../task/config/config.ts";
import { loadConfig } from "../../task/config/load.ts";
import { loadTasksFromSpec } from "../../task/load-tasks.ts";
import type { Task } from "../../task/task.ts";
import { SANDBOX_MODES } from "../../task/values.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import {
  addDirectoryFlag,
  configFlag,
  createBooleanFlag,
  createListFlag,
  createStringFlag,
  jsonFlag,
  outFlag,
  proofFlags,
} from "../flags.ts";
import {
  addWritableDirectories,
  finishSingleTask,
  getPromptArgument,
  readPrompt,
  resolveDirectory,
} from "../single-task.ts";
import { createHostOptions } from "../terminal.ts";

const flags = {
  model: { ...createStringFlag("The model"), alias: "m" },
  sandbox: {
    ...createStringFlag("The sandbox mode for commands (default: workspace-write)"),
    alias: "s",
    choices: SANDBOX_MODES,
  },
  cd: { ...createStringFlag("The working directory"), alias: "C" },
  check: createListFlag("A command that must pass at the end; failures are returned to the agent"),
  "change-tests": createBooleanFlag("Allow the task to change existing tests and the checks themselves"),
  ...proofFlags,
  image: { ...createListFlag("An image to attach to the prompt"), alias: "i" },
  "output-schema": createStringFlag("A JSON Schema file that the final message must match"),
  "output-last-message": { ...createStringFlag("Also write the final message to this file"), alias: "o" },
  "add-dir": addDirectoryFlag,
  "skip-git-repo-check": createBooleanFlag("Run in a directory that is not in a git repository"),
  json: jsonFlag,
  out: outFlag,
  config: configFlag,
} as const;

type ExecFlags = InferredOptionTypes<typeof flags> & { prompt: string | undefined };

export const execCommand: CommandModule<object, ExecFlags> = {
  command: "exec [prompt]",
  describe: "Run one prompt and apply its changes to the checkout",
  builder: (yargs) =>
    yargs
      .positional("prompt", { describe: "The prompt; read from stdin if omitted or -", type: "string" })
      .nargs("prompt", 1)
      .options(flags)
      .example('$0 exec --check "npm test" "Fix the failing test"', "Work until the check passes")
      .example("git diff | $0 exec -s read-only -", "Ask about piped text"),
  handler: runExecCommand,
};

async function runExecCommand(argv: Arguments<ExecFlags>): Promise<void> {
  const config = loadConfig({ file: argv.config, cwd: process.cwd(), env: process.env });
  const task = await createTaskFromFlags(argv, config);
  const messageFile = argv["output-last-message"];
  if (messageFile) assertWritable(messageFile);
  const host = createHostOptions(config, { json: argv.json, verbose: !argv.json });
  const outcome = await runBatch([task], host, { out: argv.out, apply: "work" });
  finishSingleTask(outcome, argv.json);
  try {
    if (messageFile) fs.writeFileSync(messageFile, outcome.results[0]?.message ?? "");
  } catch (error) {
    throw new TaskTermination(
      "output_error",
      `The final message cannot be written to ${messageFile}: ${describeWriteError(error)}.`,
    );
  }
}

async function createTaskFromFlags(argv: Arguments<ExecFlags>, config: Config): Promise<Task> {
  const directory = resolveDirectory(argv.cd ?? ".", "--cd");
  const root = findRepositoryRoot(directory) ?? (argv["skip-git-repo-check"] ? directory : undefined);
  if (!root) {
    throw new InvalidInputError(
      `${directory} is not in a git repository, so changes could not be undone. Pass --skip-git-repo-check to run there anyway.`,
    );
  }
  const rawPrompt = getPromptArgument(argv);
  if (rawPrompt === undefined && process.stdin.isTTY)
    throw new InvalidInputError('A prompt is required. Example: runner exec "Fix the tests"');
  const spec = {
    name: "exec",
    prompt: await readPrompt(rawPrompt ?? "-"),
    repo: root,
    cwd: path.relative(root, directory) || ".",
    model: argv.model,
    checks: argv.check,
    require: argv.require,
    mutations: argv.mutations,
    changes: argv["change-tests"] ? { tests: true } : undefined,
    images: argv.image?.flatMap((list) => (fs.existsSync(list) ? list : list.split(","))),
    output_schema: argv["output-schema"],
    sandbox: argv.sandbox && { mode: argv.sandbox },
  };
  const definedKeys = Object.fromEntries(Object.entries(spec).filter(([, value]) => value !== undefined));
  const [task, secondTask] = await loadTasksFromSpec(definedKeys, { config, cwd: process.cwd() });
  if (!task || secondTask)
    throw new InvalidInputError("exec runs one task. Remove `matrix` from the config's defaults.");

  return addWritableDirectories({ ...task, ref: null }, argv["add-dir"], root);
}

/** Fails before the first model request, so that an unwritable `file` costs nothing. */
function assertWritable(file: string): void {
  try {
    if (tryStat(file)?.isDirectory()) throw new Error("it is a directory");
    fs.accessSync(fs.existsSync(file) ? file : path.dirname(file), fs.constants.W_OK);
  } catch (error) {
    throw new InvalidInputError(
      `The final message cannot be written to ${file} (${getErrorMessage(error)}). Pass a writable path to -o.`,
    );
  }
}
