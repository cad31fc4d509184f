// A batch's reads from GitHub for `for_each`. Most batches do not load this module.

import { createGitHubApi, readAuthFromEnv } from "../github/client.ts";
import { collectItemContext } from "../github/context/item-context.ts";
import { readItemState } from "../github/item-revision.ts";
import { listGitHubItems } from "../github/list-items.ts";
import { createOpenPullLister, getFirstBranchName, toPull } from "../github/pulls.ts";
import { findSearchRepository, toItemTarget, toRepository } from "../github/target.ts";
import { getErrorMessage, ignoreError } from "../lib/errors.ts";
import { collectHostSecrets } from "../lib/secrets.ts";
import { createTemporaryDirectory } from "../lib/temporary-directory.ts";
import { computeJobKey, readPullState } from "../publish/pull-state.ts";
import { listUnlistedIssues } from "../publish/unlisted-issues.ts";
import {
  formatGitHubSource,
  type GitHubItem,
  type GitHubSource,
  type ItemList,
  isUnlisted,
} from "../task/github-items.ts";
import { getListBranch } from "../task/items.ts";
import { getTaskSecrets } from "../task/secrets.ts";
import type { Task } from "../task/task.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { HostOptions } from "./options.ts";

export type ItemReader = ReturnType<typeof createItemReader>;

const PERMISSION_HINTS = {
  dependabot: "Dependabot alerts must be enabled, and the token needs `vulnerability-alerts: read`.",
  code_scanning: "Code scanning must have run, and the token needs `security-events: read`.",
  search: "Check the search, and that the token can read its repositories.",
};

export function createItemReader({ env, secrets: hostSecrets = [], githubEvent }: HostOptions) {
  const auth = readAuthFromEnv(env);
  if (!auth.token) throw new TaskTermination("for_each_failed", "This `for_each` reads from GitHub. Set GITHUB_TOKEN.");
  const api = createGitHubApi(auth);
  const listOpenPulls = createOpenPullLister(api);

  async function listItems(template: Task, source: GitHubSource, numbers?: number[]): Promise<ItemList> {
    try {
      const defaultRepository =
        githubEvent?.findTarget(template)?.repository ?? (await findSearchRepository(template.repo, auth));
      const request = { api, auth, source, defaultRepository, numbers };
      const { items, isComplete } = await listGitHubItems(request);
      if (items.length === 0 && !isComplete) throw new Error("GitHub's search timed out");
      const options = { listBranch: getListBranch(template), listOpenPulls, listedItems: items };
      items.push(...((await listUnlistedIssues(request, options).catch(ignoreError)) ?? []));
      const lines = items.filter((item) => !isOpenedByTask(item, template)).map((item) => JSON.stringify(item));
      return { lines, isComplete };
    } catch (error) {
      const cause = `Could not list ${formatGitHubSource(source)}: ${getErrorMessage(error)}.`;
      throw new TaskTermination("for_each_failed", `${cause} ${PERMISSION_HINTS[source.alerts ?? "search"]}`);
    }
  }

  /** Whether the item's task has an open pull request whose change passed. */
  async function hasPassingPull(task: Task, item: GitHubItem): Promise<boolean> {
    return (await listOpenPulls(toRepository(auth, item.repository))).some((pull) => {
      if (toPull(pull).fork || getFirstBranchName(pull.head.ref) !== task.publish.pullRequest?.branch) return false;
      const state = readPullState(pull);
      // A changed prompt starts new work, and may quote an edit to an issue that the search no longer selects.
      return state?.passed && (!isUnlisted(item) || state.job === computeJobKey(task));
    });
  }

  function readContext(task: Task, item: GitHubItem, checkout: string, cleanup: AsyncDisposableStack) {
    const target = toItemTarget(item, auth, githubEvent?.findTarget(task));
    return collectItemContext(task, item, target, {
      api,
      auth,
      secrets: getTaskSecrets(task, env, collectHostSecrets(env, hostSecrets)),
      checkout,
      tempDirectory: createTemporaryDirectory("context", cleanup),
      sections: githubEvent?.sharedSections,
    });
  }

  const readState = (task: Task, item: GitHubItem) => readItemState(api, auth, task, item);
  return { listItems, hasPassingPull, readContext, readState };
}

/** Otherwise each run would open a pull request on top of the one that the previous run opened. */
const isOpenedByTask = (item: GitHubItem, { publish: { pullRequest } }: Task) =>
  item.kind === "pull_request" && !item.fork && !!pullRequest && item.branch.startsWith(`${pullRequest.branch}-`);
