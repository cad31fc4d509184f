// Runs the plan in the sandbox until only what works there remains.

import { once } from "node:events";
import net from "node:net";
import { hasPassed } from "../../checks/run-command.ts";
import type { TaskTrialResult } from "../../checks/task-trial.ts";
import { formatCount } from "../../lib/text.ts";
import { getHomeDirectory } from "../../sandbox/host/environment.ts";
import { executeSettings, type TrialOptions } from "./execute-settings.ts";
import { discoverHosts, isWildcard } from "./hosts.ts";
import { findMissingPrograms } from "./missing-programs.ts";
import type { Plan } from "./plan.ts";
import {
  type CheckOutcome,
  listOutcomes,
  reviseForChecks,
  reviseForMissingPrograms,
  reviseForSetupFailures,
} from "./revise.ts";
import { buildSettings, listServicePorts, listServices } from "./settings.ts";
import { formatLabel } from "./summary.ts";

export interface Trial {
  /** The plan to write. */
  plan: Plan;
  hosts: string[];
  /** The last run of the plan's commands. */
  result: TaskTrialResult;
  /** One for each of the plan's checks, unless setup failed. */
  outcomes: CheckOutcome[];
  /** The services' ports on which nothing was listening. */
  closedPorts: number[];
}

/** Variables that relocate a package cache. The user's caches would hide the hosts and downloads that a new machine needs. */
const CACHE_VARIABLES = [
  ...["npm_config_cache", "pnpm_config_store_dir", "YARN_CACHE_FOLDER", "BUN_INSTALL_CACHE_DIR", "GOMODCACHE"],
  ...["PIP_CACHE_DIR", "UV_CACHE_DIR", "POETRY_CACHE_DIR", "PRE_COMMIT_HOME", "GRADLE_USER_HOME"],
];

/** The loop ends because each revision excludes or joins checks, or adds a prefetch or a fallback, which happens once. */
export async function runTrial(initialPlan: Plan, options: TrialOptions): Promise<Trial> {
  const { allowedHosts, env, log } = options;
  const probedHosts = new Map<string, string[]>();
  const ports = listServicePorts(
    listServices({ ...initialPlan, checks: [...initialPlan.checks, ...initialPlan.fallbacks] }),
  );
  const closedPorts = await listClosedPorts(ports);
  let trialWithCiTests: Trial | undefined;
  // A task without its tests would verify nothing, so the user gets CI's commands and their error.
  const hasTests = ({ checks }: Plan) => checks.some(({ isTest }) => isTest);
  const isUsable = (plan: Plan) => plan.checks.length > 0 && (hasTests(plan) || !hasTests(initialPlan));
  const missingPrograms = await findMissingPrograms([...initialPlan.checks, ...initialPlan.fallbacks], env);
  const runnablePlan = reviseForMissingPrograms(initialPlan, missingPrograms);
  for (let plan = isUsable(runnablePlan) ? runnablePlan : initialPlan; ;) {
    const hosts = await discoverHosts(plan, probedHosts, options);
    const network = [...hosts, ...allowedHosts.filter(isWildcard)];
    const settings = buildSettings(plan, network, env);
    const access = [
      ...(settings.setup ? network : []),
      ...(settings.sandbox.services ?? []).map((port) => `port ${port}`),
    ];
    log(
      `Running setup and ${formatCount(plan.checks.length, "check")} in the sandbox${access.length > 0 ? `, with ${access.join(", ")}` : ""}.`,
    );
    const cacheEnv = CACHE_VARIABLES.map((name) => `${name}=${getHomeDirectory(env)}/.runner-trial/${name}`);
    const result = await executeSettings(
      { ...settings, sandbox: { ...settings.sandbox, env: [...cacheEnv, ...settings.sandbox.env] } },
      plan,
      options,
    );
    const outcomes = listOutcomes(plan, result.runs, closedPorts);
    const trial = { plan, hosts: [...new Set([...hosts, ...result.allowedHosts])], result, outcomes, closedPorts };
    if (plan.checks.some(({ isTest, job }) => isTest && job.file)) trialWithCiTests = trial;

    const revision = result.setup.every(hasPassed)
      ? reviseForChecks(plan, outcomes)
      : { plan: reviseForSetupFailures(plan, result.setup), needsRerun: true };
    const revised = revision.plan;
    if (!revised || !isUsable(revised)) return trialWithCiTests ?? trial;
    if (!revision.needsRerun)
      return { ...trial, plan: revised, outcomes: outcomes.filter(({ check }) => revised.checks.includes(check)) };
    for (const { label, reason } of revised.exclusions.filter((exclusion) => !plan.exclusions.includes(exclusion)))
      log(`Leaving out \`${formatLabel(label)}\`. ${reason.text}`);
    for (const { command } of revised.checks.filter(
      (check) =>
        check.runsInSetup &&
        plan.checks.some((previous) => previous.command === check.command && !previous.runsInSetup),
    ))
      log(`Adding \`${formatLabel(command.lines.join("\n"))}\` to setup, where it can download what it needs.`);
    plan = revised;
  }
}

async function listClosedPorts(ports: number[]): Promise<number[]> {
  const closedPorts: number[] = [];
  for (const port of ports) {
    const socket = net.connect({ host: "localhost", port });
    await once(socket, "connect", { signal: AbortSignal.timeout(5000) }).catch(() => closedPorts.push(port));
    socket.destroy();
  }
  return closedPorts;
}
