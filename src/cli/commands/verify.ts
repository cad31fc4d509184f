import fs from "node:fs";
import path from "node:path";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { runBatch } from "../../batch/run-batch.ts";
import { findRepositoryRoot } from "../../git/location.ts";
import { InvalidInputError } from "../../lib/errors.ts";
import { supportsColor } from "../../report/terminal/color.ts";
import { formatSummary } from "../../report/terminal/summary.ts";
import type { Config } from "../../task/config/config.ts";
import { loadConfig } from "../../task/config/load.ts";
import { loadTasks, loadTasksFromSpec } from "../../task/load-tasks.ts";
import type { Task } from "../../task/task.ts";
import {
  configFlag,
  createBooleanFlag,
  createListFlag,
  createStringFlag,
  jsonFlag,
  outFlag,
  proofFlags,
} from "../flags.ts";
import { createHostOptions, printBaseVersion } from "../terminal.ts";

const flags = {
  base: createStringFlag("The ref to compare with; REF...HEAD omits uncommitted changes (default: the default branch)"),
  head: createStringFlag("Verify this ref in a fresh checkout (default: the working tree)"),
  check: createListFlag("A command that must pass with the change"),
  setup: createListFlag("A command that installs dependencies, for the base and again for the change"),
  "setup-network": createListFlag("A host that setup may reach"),
  "setup-env": createListFlag("An environment variable for setup, as NAME or NAME=value"),
  ...proofFlags,
  "change-tests": createBooleanFlag("Allow the change to edit failing tests, and the checks in runner.yaml"),
  json: jsonFlag,
  out: outFlag,
  config: configFlag,
} as const;

type VerifyFlags = InferredOptionTypes<typeof flags> & { task: string | undefined };

export const verifyCommand: CommandModule<object, VerifyFlags> = {
  command: "verify [task]",
  describe: "Test whether the checks detect a branch's change; needs no API key",
  builder: (yargs) =>
    yargs
      .positional("task", { describe: "A task file to take setup and checks from", type: "string" })
      .options(flags)
      .example('$0 verify --check "npm test"', "Verify the change since the default branch")
      .example("$0 verify --base main --require verified", "Use the config's checks, and fail unless verified"),
  async handler(argv) {
    const { json, out } = argv;
    const config = loadConfig({ file: argv.config, cwd: process.cwd(), env: process.env });
    const tasks = await loadVerifyTasks(argv, config);
    const outcome = await runBatch(tasks, createHostOptions(config, { json, includeTaskId: tasks.length > 1 }), {
      out,
    });
    const stream = json ? process.stderr : process.stdout;
    stream.write(formatSummary(outcome.results, outcome.out, supportsColor(stream, process.env)));
    process.exitCode = outcome.exitCode;
  },
};

function loadVerifyTasks(argv: VerifyFlags, config: Config): Promise<Task[]> {
  const cwd = fs.realpathSync(process.cwd());
  // The round trip removes the flags that are undefined.
  const overrides = JSON.parse(
    JSON.stringify({
      verify: { base: argv.base },
      ref: argv.head,
      checks: argv.check,
      setup: { run: argv.setup, network: argv["setup-network"], env: argv["setup-env"] },
      require: argv.require,
      mutations: argv.mutations,
      changes: { tests: argv["change-tests"] },
    }),
  );
  const options = { config, cwd, env: process.env, onBaseVersion: argv["change-tests"] ? undefined : printBaseVersion };
  if (argv.task) return loadTasks([argv.task], { ...options, overrides });
  const root = findRepositoryRoot(cwd);
  if (!root) throw new InvalidInputError(`${cwd} is not in a git repository, so there is no change to verify.`);
  const spec = { name: "verify", repo: root, ...(cwd !== root && { cwd: path.relative(root, cwd) }) };
  return loadTasksFromSpec({ ...spec, ...overrides }, options);
}
