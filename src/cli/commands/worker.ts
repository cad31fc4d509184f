import os from "node:os";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { openProvider, requireApiKeys } from "../../batch/provider.ts";
import { SharedRunner } from "../../batch/shared-runner.ts";
import { watchSignals } from "../../batch/signals.ts";
import { deferIgnoringErrors } from "../../lib/dispose.ts";
import { sanitizeLogText } from "../../lib/text.ts";
import { serveQueue } from "../../queue/worker.ts";
import { loadConfig } from "../../task/config/load.ts";
import { configFlag, createConcurrencyFlag, createStringFlag } from "../flags.ts";
import { createHostOptions } from "../terminal.ts";

const flags = {
  queue: { ...createStringFlag("The Redis URL passed to `runner batch --queue`"), demandOption: true },
  config: configFlag,
  concurrency: createConcurrencyFlag("2 per core, from 4 to 16"),
} as const;

/** Lower than the batch default, so that one worker does not claim tasks while other workers have idle cores. */
const getDefaultConcurrency = () => Math.min(16, Math.max(4, 2 * os.availableParallelism()));

export const workerCommand: CommandModule<object, InferredOptionTypes<typeof flags>> = {
  command: "worker",
  describe: "Run tasks from a queue, with this machine's API key and policy",
  builder: (yargs) =>
    yargs.options(flags).example("$0 worker --queue redis://queue.internal:6379", "Serve batches until stopped"),
  handler: async (argv) => {
    await using cleanup = new AsyncDisposableStack();
    const options = createHostOptions(loadConfig({ file: argv.config, cwd: process.cwd(), env: process.env }), {});
    requireApiKeys(options);
    // All jobs share the provider, so that they back off together on a rate limit.
    const provider = await openProvider({ ...options, unattended: true });
    deferIgnoringErrors(cleanup, () => provider.close());
    const sharedRunner = new SharedRunner({ config: options.config, provider, env: options.env, secrets: [] });
    deferIgnoringErrors(cleanup, () => sharedRunner.close());
    const logMessage = (message: string) => process.stderr.write(`${sanitizeLogText(message)}\n`);
    const termination = await serveQueue({
      url: argv.queue,
      concurrency: argv.concurrency ?? getDefaultConcurrency(),
      host: { ...options, progress: { ...options.progress, live: false } },
      sharedRunner,
      signal: watchSignals(cleanup),
      log: logMessage,
    });
    logMessage(
      termination.status === "cancelled"
        ? "Stopped. Unfinished tasks were returned to the queue."
        : termination.message,
    );
    process.exitCode = termination.exitCode;
  },
};
