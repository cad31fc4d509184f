import yargs, { type Argv } from "yargs";
import { startDebugLog } from "../lib/debug.ts";
import { UnwritableDirectoryError } from "../lib/directories.ts";
import { InvalidInputError, ignoreError } from "../lib/errors.ts";
import { sanitizeLogText } from "../lib/text.ts";
import { RUNNER_VERSION } from "../lib/version.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { batchCommand } from "./commands/batch.ts";
import { doctorCommand } from "./commands/doctor.ts";
import { execCommand } from "./commands/exec.ts";
import { initCommand } from "./commands/init.ts";
import { reportCommand } from "./commands/report.ts";
import { resumeCommand } from "./commands/resume.ts";
import { trustCommand } from "./commands/trust.ts";
import { validateCommand } from "./commands/validate.ts";
import { verifyCommand } from "./commands/verify.ts";
import { expandStdinArgument } from "./stdin.ts";

const CRASH_EXIT_CODE = 4;

/** In help order. Commands that need the GitHub or Redis client are loaded lazily. */
const COMMANDS: Record<string, (parser: Argv) => Argv | Promise<Argv>> = {
  batch: (parser) => parser.command(batchCommand),
  exec: (parser) => parser.command(execCommand),
  verify: (parser) => parser.command(verifyCommand),
  resume: (parser) => parser.command(resumeCommand),
  report: (parser) => parser.command(reportCommand),
  publish: async (parser) => parser.command((await import("./commands/publish.ts")).publishCommand),
  status: async (parser) => parser.command((await import("./commands/status.ts")).statusCommand),
  stats: async (parser) => parser.command((await import("./commands/stats.ts")).statsCommand),
  worker: async (parser) => parser.command((await import("./commands/worker.ts")).workerCommand),
  validate: (parser) => parser.command(validateCommand),
  doctor: (parser) => parser.command(doctorCommand),
  init: (parser) => parser.command(initCommand),
  trust: (parser) => parser.command(trustCommand),
};

async function runCommand(args: string[]): Promise<void> {
  const parser = createParser(args);
  const matchingCommands = Object.entries(COMMANDS).filter(([name]) => name === args[0]);
  for (const [, registerCommand] of matchingCommands.length > 0 ? matchingCommands : Object.entries(COMMANDS))
    await registerCommand(parser);
  await parser.parseAsync();
}

const createParser = (args: string[]) =>
  yargs(args)
    .scriptName("runner")
    .locale("en")
    .usage("Runs coding-agent tasks unattended, in a sandbox.\n\nUsage: $0 <command>")
    .example("$0 batch tasks/*.yaml", "Run every task and write a patch and a report for each")
    .parserConfiguration({ "dot-notation": false, "greedy-arrays": false, "parse-positional-numbers": false })
    .demandCommand(1, "A command is required.")
    .recommendCommands()
    .strict()
    .version(RUNNER_VERSION)
    .alias("help", "h")
    // Yargs formats its help after every command, which is slow unless wrapping is disabled.
    .wrap(
      args.some((argument) => /^(-h|(--)?help)$/.test(argument)) ? Math.min(process.stdout.columns || 100, 120) : null,
    )
    .exitProcess(false)
    .fail((message, error) => {
      throw message ? createUsageError(message) : error;
    });

function createUsageError(yargsMessage: string): InvalidInputError {
  const message = yargsMessage.replace(
    /^Not enough non-option arguments.*/,
    "A file or directory argument is required.",
  );
  const takesPrompt = /^(exec|resume)$/.test(process.argv[2] ?? "");
  const hint = takesPrompt && message.startsWith("Unknown argument") ? "Quote a prompt that contains spaces. " : "";
  return new InvalidInputError(`${message}\n${hint}Add --help to see the usage and examples.`);
}

/** Prints `error` to stderr and returns its exit code. */
function reportError(error: unknown): number {
  if (
    error instanceof InvalidInputError ||
    error instanceof TaskTermination ||
    error instanceof UnwritableDirectoryError
  ) {
    process.stderr.write(sanitizeLogText(`${error.message}\n`));
    return error.exitCode;
  }
  const trace = error instanceof Error ? error.stack : error;
  process.stderr.write(`runner crashed. If the cause is not on this machine, please report it:\n${trace}\n`);
  return CRASH_EXIT_CODE;
}

/** Flushes stdout and stderr, then exits despite open handles. A cancelled run waits at most 500 ms for the flush. */
async function flushAndExit(): Promise<void> {
  if (Number(process.exitCode) > 128) setTimeout(() => process.exit(), 500);
  const unflushed = [process.stdout, process.stderr].filter((stream) => stream.writableLength > 0);
  await Promise.all(unflushed.map((stream) => new Promise((resolve) => stream.write("", resolve))));
  process.exit();
}

async function main(): Promise<void> {
  startDebugLog(process.env, process.stderr);
  // A closed pipe (EPIPE), as with `head`, must not abort the run.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", ignoreError);
  process.on("uncaughtException", (error) => {
    // While tasks run, a second listener terminates them and saves their work.
    if (process.listenerCount("uncaughtException") === 1) process.exit(reportError(error));
  });
  process.once("beforeExit", () => process.exit(reportError("The event loop drained before the command completed.")));
  try {
    await runCommand(expandStdinArgument(process.argv.slice(2)));
  } catch (error) {
    process.exitCode = reportError(error);
  }
  await flushAndExit();
}

void main();
