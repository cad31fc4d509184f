import type { CommandModule, InferredOptionTypes } from "yargs";
import { DEFAULT_CONCURRENCY } from "../../batch/concurrency.ts";
import { createLocalFailureStore } from "../../batch/failure-store.ts";
import { createLocalStateStore } from "../../batch/local-state.ts";
import { DEFAULT_BATCH_COST_LIMIT } from "../../batch/options.ts";
import { runBatch } from "../../batch/run-batch.ts";
import { selectTasks } from "../../batch/select.ts";
import { InvalidInputError } from "../../lib/errors.ts";
import { formatCount } from "../../lib/text.ts";
import { supportsColor } from "../../report/terminal/color.ts";
import { formatSummary } from "../../report/terminal/summary.ts";
import { loadConfigAndTasks } from "../../task/load-tasks.ts";
import { assignSubject } from "../../task/subject.ts";
import { createDurationSchema, createIntegerSchema } from "../../task/values.ts";
import { formatDryRunJson, formatDryRunText } from "../dry-run.ts";
import {
  configFlag,
  createBooleanFlag,
  createConcurrencyFlag,
  createListFlag,
  createNumberFlag,
  createSchemaFlag,
  createStringFlag,
  jsonFlag,
  outFlag,
  tasksArgument,
} from "../flags.ts";
import { readTaskArguments } from "../stdin.ts";
import { createHostOptions, escapeJsonOutput, printBaseVersion } from "../terminal.ts";

const flags = {
  out: outFlag,
  config: configFlag,
  concurrency: createConcurrencyFlag(DEFAULT_CONCURRENCY),
  only: createListFlag("Run only the tasks whose id matches this glob"),
  shard: createStringFlag("Run one shard of the tasks, such as 2/4"),
  pr: createNumberFlag("pr", "Run the tasks for this pull request, on its head", { isInteger: true }),
  issue: { ...createNumberFlag("issue", "Run the tasks for this issue", { isInteger: true }), conflicts: "pr" },
  resume: createBooleanFlag("Resume the batch in --out: keep finished tasks and run the rest"),
  retry: createBooleanFlag("Run unchanged items and tasks that keep failing; with --resume, rerun failed tasks"),
  "fail-fast": createBooleanFlag("Start no new tasks after a task does not pass"),
  "max-cost": createNumberFlag("max-cost", "Stop the batch when it has cost this many US dollars (default: 50)", {
    isInteger: false,
  }),
  "max-time": createSchemaFlag("max-time", "Stop the batch after this duration, such as 2h", createDurationSchema),
  "max-steps": createSchemaFlag("max-steps", "Stop the batch after this many model responses", () =>
    createIntegerSchema(1),
  ),
  "max-tokens": createSchemaFlag("max-tokens", "Stop the batch when it has used this many tokens", () =>
    createIntegerSchema(1),
  ),
  apply: createBooleanFlag("Apply the patches of passed tasks to the checkout after all tasks finish"),
  replay: createStringFlag("Replay the model responses in this output directory; needs no API key"),
  "dry-run": createBooleanFlag("Show the expanded tasks and their permissions without running them"),
  json: jsonFlag,
  queue: createStringFlag("Run the tasks on workers, through the queue at this Redis URL"),
};

export const batchCommand: CommandModule<object, InferredOptionTypes<typeof flags> & { tasks: string[] }> = {
  command: "batch <tasks..>",
  describe: "Run task files concurrently",
  builder: (yargs) =>
    yargs
      .positional("tasks", tasksArgument)
      .options(flags)
      .conflicts("queue", "replay")
      .example("$0 batch tasks/*.yaml", "Run every task")
      .example("$0 batch tasks --only 'fix-*' --apply", "Run matching tasks and apply their patches to the checkout")
      .example("$0 batch tasks --out results --resume", "Resume an interrupted batch"),
  async handler(argv) {
    const { out, concurrency, failFast, resume, replay, queue, json } = argv;
    if (resume && !out)
      throw new InvalidInputError("--resume needs --out, the output directory of the batch to resume.");
    const { patterns, stdin } = await readTaskArguments(argv.tasks);
    const options = { file: argv.config, cwd: process.cwd(), env: process.env, stdin, onBaseVersion: printBaseVersion };
    const { config, tasks: loadedTasks } = await loadConfigAndTasks(patterns, options);
    const allTasks = loadedTasks.map((task) => assignSubject(task, argv));
    const tasks = await selectTasks(allTasks, argv);
    if (argv.dryRun) {
      process.stdout.write(json ? escapeJsonOutput(formatDryRunJson(tasks)) : formatDryRunText(tasks));
      return;
    }

    const hostOptions = createHostOptions(config, {
      json,
      includeTaskId: allTasks.length > 1 || allTasks.some(({ forEach }) => forEach),
    });
    const host = { ...hostOptions, unattended: true, replay };
    const outcome = await runBatch(tasks, host, {
      out,
      concurrency,
      failFast,
      resume,
      retry: argv.retry,
      failureStore: createLocalFailureStore(process.env),
      // A subject that the user chose runs even if it is unchanged.
      itemStore: (argv.pr ?? argv.issue) ? undefined : createLocalStateStore(process.env, "items"),
      selection: { only: argv.only, shard: argv.shard },
      allTasks,
      connectRemote:
        queue === undefined
          ? undefined
          : async (getSecrets) => (await import("../../queue/client.ts")).connectQueue(queue, getSecrets),
      limits: {
        cost: argv.maxCost,
        defaultCost: DEFAULT_BATCH_COST_LIMIT,
        timeMs: argv.maxTime,
        steps: argv.maxSteps,
        tokens: argv.maxTokens,
      },
      apply: argv.apply ? "passed" : undefined,
    });
    const stream = json ? process.stderr : process.stdout;
    stream.write(formatSummary(outcome.results, outcome.out, supportsColor(stream, process.env)));
    if (argv.apply)
      stream.write(`Applied the changes of ${formatCount(outcome.applied.length, "task")} to the checkout.\n`);
    process.exitCode = outcome.exitCode;
  },
};
