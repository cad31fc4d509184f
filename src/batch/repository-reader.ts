// A batch's reads of a task's repository on GitHub. Most batches do not load this module.

import { createGitHubApi, readAuthFromEnv } from "../github/client.ts";
import { createFindingIssueReader } from "../github/finding-issues.ts";
import { readOwnerTemplates } from "../github/pull-request-templates.ts";
import { findRepository } from "../github/target.ts";
import type { Task } from "../task/task.ts";
import type { HostOptions } from "./options.ts";

export function createRepositoryReader({ env, githubEvent }: HostOptions) {
  const auth = readAuthFromEnv(env);
  const api = createGitHubApi(auth);
  const readIssues = createFindingIssueReader(api);
  const findTaskRepository = async (task: Task) =>
    githubEvent?.findTarget(task)?.repository ?? findRepository(task.repo, auth);
  return {
    async readFiledFindings(task: Task) {
      const repository = await findTaskRepository(task);
      return repository ? readIssues(repository, task) : [];
    },
    async readDefaultTemplates(task: Task) {
      const repository = await findTaskRepository(task);
      return repository ? readOwnerTemplates(api, repository) : [];
    },
  };
}
