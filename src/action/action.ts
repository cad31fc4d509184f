// Runs one invocation of the Action, from reading its event to setting its outputs.

import fs from "node:fs";
import path from "node:path";
import { notice } from "@actions/core";
import { context } from "@actions/github";
import { createMissingIdentityError, listTaskProviders } from "../batch/provider.ts";
import { selectTasks } from "../batch/select.ts";
import { acknowledgeCommand } from "../github/answer.ts";
import type { GitHubTarget } from "../github/target.ts";
import { InvalidInputError, ignoreError } from "../lib/errors.ts";
import type { Config } from "../task/config/config.ts";
import { listHeaderVariables } from "../task/header-variables.ts";
import { hasPrompt } from "../task/task.ts";
import { postErrorReply, readCommand } from "./command.ts";
import { getEventTarget, readTrigger } from "./event.ts";
import { collectOutput, finishInvocation } from "./finish.ts";
import { findIdentityIssuer } from "./identity.ts";
import type { ActionInvocation } from "./invocation.ts";
import { addToSummary, setExitStatus } from "./log.ts";
import { runTasks } from "./run.ts";
import { computeInvocationKeys, type RunPlan } from "./run-plan.ts";
import { needsSandboxRepair } from "./sandbox-repair.ts";
import { addSubjectToPayload } from "./subject.ts";
import { loadActionConfig, loadActionTasks } from "./tasks.ts";
import { assertNoSearchForSubject, isOpenToAnyActor, requireAllowedActors } from "./trust.ts";
import { openTrustedCheckout } from "./trusted-checkout.ts";

const NO_SECRETS_MESSAGE =
  "GitHub withholds secrets from pull requests by forks and Dependabot, so there is no API key. " +
  "A fork's job gets no OIDC token either. To run on such a pull request, use a comment command.";

export async function runAction(invocation: ActionInvocation): Promise<void> {
  const command = await readCommand(invocation.inputs);
  if (command === "ignored")
    return skipRun(`The event is not a new comment that contains \`${invocation.inputs.command}\`.`);
  await addSubjectToPayload(invocation);
  const target = getEventTarget(invocation.repository, command);
  try {
    await handleEvent(invocation, target);
  } catch (error) {
    if (command) await postErrorReply(invocation, target, error);
    throw error;
  }
}

async function handleEvent(invocation: ActionInvocation, target: GitHubTarget): Promise<void> {
  const { inputs, api, repository } = invocation;
  const shouldRunTasks = inputs.mode !== "publish";

  // Start these early so that they run concurrently with reading the trigger.
  const actorError = requireAllowedActors(invocation).catch((error: unknown) => error);
  if (shouldRunTasks) void actorError.then((error) => error || acknowledgeCommand(api, target).catch(ignoreError));
  const needsRepair = needsSandboxRepair(invocation);
  const trigger = await readTrigger(api, target);

  // Select the trusted ref, from which the config and the tasks are loaded.
  const trustedRef = trigger.trustedRef ?? (repository.checkout ? undefined : context.sha);
  const trustedCheckout = trustedRef ? await openTrustedCheckout(invocation, trustedRef) : undefined;
  const config = await loadActionConfig(invocation, trustedCheckout);
  // `openai-api-key` is never sent to Anthropic.
  const apiKey =
    (config.provider.api === "anthropic" ? undefined : inputs.apiKey) ?? invocation.env[config.provider.apiKeyEnv];
  const identityIssuer = findIdentityIssuer();
  const hasCredentials =
    apiKey || (config.provider.workloadIdentity ? identityIssuer : hasKeyInHeader(config, invocation));
  const isKeyMissing = shouldRunTasks && !hasCredentials;
  // For an unauthorized user's fork, the `run` job was skipped, so skip the `publish` job too.
  const skipsAgentTasks = trigger.areSecretsWithheld && (isKeyMissing || (!shouldRunTasks && !!(await actorError)));
  const allTasks = await loadActionTasks(invocation, config, trustedCheckout, trigger.target).catch(
    async (error: unknown) => {
      // A `verify` task may gate a merge, so its error must not become a skip. Any task file may define one, and a pull
      // request can make that fail to load, as by deleting its `repo` directory.
      if (inputs.overrides.verify || (skipsAgentTasks && inputs.tasks.length > 0)) throw error;
      if (skipsAgentTasks) return [];
      throw (await actorError) ?? error;
    },
  );
  const runnableTasks = skipsAgentTasks ? allTasks.filter((task) => task.verify) : allTasks;
  if (skipsAgentTasks && runnableTasks.length === 0) return skipRun(NO_SECRETS_MESSAGE);
  if (!runnableTasks.every((task) => isOpenToAnyActor(invocation, task)) && (await actorError)) throw await actorError;
  if (
    isKeyMissing &&
    runnableTasks.some((task) => hasPrompt(task) && listTaskProviders([task], config).includes(config.provider))
  )
    throw createMissingKeyError(config);
  const tasks = await selectTasks(runnableTasks, inputs);
  if (tasks.length === 0) return skipRun("This shard contains no tasks.");
  assertNoSearchForSubject(trigger, tasks);
  const keys = computeInvocationKeys(invocation, allTasks, trigger.subject?.number);
  const runPlan: RunPlan = { trigger, config, tasks, allTasks, trustedCheckout, keys };

  const localOutput = shouldRunTasks
    ? await runTasks(invocation, runPlan, { apiKey, identityIssuer, needsRepair })
    : undefined;

  const output = localOutput ?? (await collectOutput(invocation, keys));
  // Without a key, the `run` job ran only the `verify` tasks.
  const hasAgentOutput = tasks.some(
    ({ id, verify }) => !verify && output.directories.some((directory) => fs.existsSync(path.join(directory, id))),
  );
  const wereAgentTasksSkipped = !localOutput && trigger.areSecretsWithheld && !hasAgentOutput;
  const finishedTasks = wereAgentTasksSkipped ? tasks.filter((task) => task.verify) : tasks;
  if (finishedTasks.length === 0) return skipRun(NO_SECRETS_MESSAGE);
  await finishInvocation(invocation, { ...runPlan, tasks: finishedTasks }, output);
}

async function skipRun(reason: string): Promise<void> {
  notice(`Skipped. ${reason}`);
  setExitStatus(0, true);
  await addToSummary(`### ⏭️ Skipped\n\n${reason}`);
}

/** Azure and some gateways take their key in a header. */
const hasKeyInHeader = ({ provider }: Config, { env }: ActionInvocation) =>
  Object.values(provider.headers).some((value) => env[listHeaderVariables({ value })[0] ?? ""]);

function createMissingKeyError({ provider }: Config): InvalidInputError {
  if (provider.workloadIdentity) return createMissingIdentityError(provider);
  return new InvalidInputError(
    provider.api === "anthropic"
      ? `There is no API key. Add it to the repository's secrets, and set ${provider.apiKeyEnv} in the step's \`env\`.`
      : `There is no API key: \`openai-api-key\` and ${provider.apiKeyEnv} are empty. Add the key to the repository's ` +
          "secrets and pass it as `openai-api-key`. For a server that needs no key, pass `none`.",
  );
}
