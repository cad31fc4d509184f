// Runs the settings of a plan once in the sandbox, within the policy of the config.

import type { TrialSetup } from "../../checks/setup.ts";
import { runTaskTrial, type TaskTrialResult } from "../../checks/task-trial.ts";
import type { Env } from "../../lib/env.ts";
import { InvalidInputError } from "../../lib/errors.ts";
import { collectHostSecrets } from "../../lib/secrets.ts";
import type { Config } from "../../task/config/config.ts";
import { loadTasksFromSpec } from "../../task/load-tasks.ts";
import type { Plan } from "./plan.ts";
import { listMirrors, mapSetupDependents, type TaskSettings } from "./settings.ts";

export interface TrialOptions {
  root: string;
  config: Config;
  env: Env;
  signal: AbortSignal;
  /** The `--allow-host` values, which may contain wildcards. */
  allowedHosts: string[];
  log(line: string): void;
}

/** Lists the commands that are worth running after each one fails, so that one trial finds every setup failure. */
function mapIndependentSetup(plan: Plan): Record<string, string[]> {
  // A prefetch that ends with `|| true` cannot fail, and may take as long as the tests.
  const entries = [...mapSetupDependents(plan)].filter(([command]) => !command.endsWith("|| true"));
  return Object.fromEntries(
    entries.map(([failedCommand, lostChecks]) => [
      failedCommand,
      entries.filter(([, checks]) => checks.some((check) => !lostChecks.includes(check))).map(([command]) => command),
    ]),
  );
}

export async function executeSettings(
  settings: TaskSettings,
  plan: Plan,
  { root, config, env, signal }: TrialOptions,
): Promise<TaskTrialResult> {
  // Explicit empty lists, so that the trial inherits no command or access from an existing config's defaults.
  const { run = [], network = [], env: setupEnv = [] } = settings.setup ?? {};
  const sandbox = { ...settings.sandbox, services: settings.sandbox.services ?? [] };
  const spec = {
    prompt: "None is sent.",
    repo: root,
    setup: { run, network, env: setupEnv },
    sandbox,
    checks: settings.checks,
  };
  const [task] = await loadTasksFromSpec(spec, { config, cwd: root }).catch((error) => {
    if (!(error instanceof InvalidInputError)) throw error;
    throw new InvalidInputError(`The config does not allow the task, so no files were written.\n${error.message}`);
  });
  if (!task) throw new InvalidInputError("The config's defaults expand to no task for the trial run. Pass --no-trial.");
  const secretMirrors = listMirrors(plan, env).filter(({ isSecret }) => isSecret);
  const secretEnv = Object.fromEntries(secretMirrors.map(({ variable, url }) => [variable, url]));
  const setup: TrialSetup = { ...task.setup, independentCommands: mapIndependentSetup(plan) };
  return runTaskTrial(
    { ...task, setup },
    {
      env: { ...env, ...secretEnv },
      secrets: collectHostSecrets(env, Object.values(secretEnv)),
      signal,
    },
  );
}
