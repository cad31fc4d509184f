// The optional inputs of a task that are read only if its agent runs.

import { Git } from "../git/client.ts";
import { getGitHubToken } from "../git/github-server.ts";
import { readPullRequestTemplates } from "../git/pull-request-templates.ts";
import { ignoreError } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import type { TaskSource } from "../run/job.ts";
import type { Task } from "../task/task.ts";
import type { HostOptions } from "./options.ts";
import type { createRepositoryReader } from "./repository-reader.ts";

const cachedReaders = new WeakMap<HostOptions, ReturnType<typeof createRepositoryReader>>();

/** The tasks of a batch share one reader, and so its cached responses. */
async function getReader(host: HostOptions) {
  const { createRepositoryReader } = await import("./repository-reader.ts");
  return getOrCreate(cachedReaders, host, () => createRepositoryReader(host));
}

/** The agent spends nothing on findings that have an issue. Without a token, the publisher still opens no duplicate. */
export function createFiledFindingsLoader(task: Task, host: HostOptions) {
  if (!task.publish.issues || host.replay || !getGitHubToken(host.env)) return undefined;
  return async () => (await getReader(host)).readFiledFindings(task);
}

/** Returns a function that reads the pull request templates for the agent, if it writes a pull request's description. */
export function createTemplateLoader(task: Task, { checkout, stack }: TaskSource, host: HostOptions) {
  const { env, githubEvent } = host;
  const { pullRequest, push } = task.publish;
  const target = githubEvent?.findTarget(task);
  if (pullRequest?.body !== null || (push && target?.pull)) return undefined;
  const trustedCheckout = githubEvent?.findTrustedCheckout(task);
  // A partial trusted checkout has no HEAD. In a stack, HEAD has what a model wrote for a need.
  const commit = trustedCheckout ? "FETCH_HEAD" : (stack?.head ?? "HEAD");

  return async () => {
    const git = new Git(trustedCheckout ?? checkout, { env });
    const templates = (await readPullRequestTemplates(git, commit).catch(ignoreError)) ?? [];
    return templates.length > 0 || host.replay || !getGitHubToken(env)
      ? templates
      : (await getReader(host)).readDefaultTemplates(task);
  };
}
