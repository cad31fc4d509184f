// Authorizes the actors of an event, and keeps secrets from fork code.

import { context } from "@actions/github";
import { isBot } from "../github/people.ts";
import { toPull } from "../github/pulls.ts";
import { hasWriteAccess } from "../github/repository.ts";
import { getFullName } from "../github/target.ts";
import { getErrorMessage, InvalidInputError } from "../lib/errors.ts";
import { getGitHubSource } from "../task/github-items.ts";
import { findExposedAccess } from "../task/secrets.ts";
import type { Task } from "../task/task.ts";
import { getEventComment, getEventPayload, type Trigger } from "./event.ts";
import type { ActionInvocation } from "./invocation.ts";

const normalizeLogin = (login: string) => login.toLowerCase().replace(/^@|\[bot\]$/g, "");

/** A workflow needs write access to open or update such a pull request, and a user must approve the resulting run. */
function isSameRepositoryPull(): boolean {
  const { pull_request } = getEventPayload();
  return context.eventName === "pull_request" && pull_request !== undefined && !toPull(pull_request).fork;
}

/** Throws unless the actor and the comment's author are both authorized. They differ when a comment is edited. */
export async function requireAllowedActors({ api, repository, inputs }: ActionInvocation): Promise<void> {
  // A schedule has no real actor: GitHub reports the user who last changed it.
  // Adding to a merge queue requires write access, whichever actor GitHub reports.
  if (["schedule", "merge_group"].includes(context.eventName)) return;
  for (const login of new Set([context.actor, getEventComment()?.user?.login ?? context.actor])) {
    const allowlist = isBot(login) ? inputs.allowBots : inputs.allowUsers;
    if (allowlist.some((entry) => entry === "*" || normalizeLogin(entry) === normalizeLogin(login))) continue;
    if (login === "github-actions[bot]" && isSameRepositoryPull()) continue;
    if (isBot(login))
      throw new InvalidInputError(`${login} is a bot, so nothing ran. To authorize it, add it to \`allow-bots\`.`);
    const canWrite = await hasWriteAccess(api, repository, login).catch((error: unknown) => {
      throw new Error(
        `Could not determine whether ${login} has write access: ${getErrorMessage(error)}. Check \`github-token\`.`,
      );
    });
    if (canWrite) continue;
    throw new InvalidInputError(
      `${login} has no write access to ${getFullName(repository)}, so nothing ran. To authorize them, add them to \`allow-users\`.`,
    );
  }
}

/**
 * Whether any actor may start `task`. It calls no model, and GitHub already runs the code of a `pull_request` event.
 * Setup may have secrets, because it receives them only on the base.
 */
export const isOpenToAnyActor = (invocation: ActionInvocation, task: Task): boolean =>
  context.eventName === "pull_request" && !!task.verify && !findExposedAccess(task, invocation.env, task.sandbox.env);

/** Fork code runs in setup and checks, where it could exfiltrate any secret in the environment. */
export function assertNoSecretsForFork(invocation: ActionInvocation, task: Task): void {
  const exposed = findExposedAccess(task, invocation.env);
  if (!exposed) return;
  throw new InvalidInputError(
    `${task.id} would give ${exposed} to a fork's code. Use a task without that access for forks.`,
  );
}

/** The checkout and the actor of such an event concern its own subject, and not the items of a search. */
export function assertNoSearchForSubject({ subject, fork }: Trigger, tasks: Task[]): void {
  const searchTask = (subject || fork) && tasks.find(getGitHubSource);
  if (!searchTask) return;
  throw new InvalidInputError(
    `${searchTask.id} lists its items on GitHub, so it cannot run for an issue, a pull request or a fork. Use \`schedule\` or \`workflow_dispatch\`.`,
  );
}
