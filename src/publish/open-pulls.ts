// Reads what the limits on opening a pull request depend on, before a task starts.

import { createGitHubApi, type GitHubApi, type GitHubAuth, openGit, readAuthFromEnv } from "../github/client.ts";
import { createOpenPullLister, getFirstBranchName, type ListedPull, type OpenPullLister } from "../github/pulls.ts";
import { findRepository, type GitHubTarget, getPullRequestBranch, toItemTarget } from "../github/target.ts";
import type { Env } from "../lib/env.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import { getGitHubItem } from "../task/github-items.ts";
import type { Task } from "../task/task.ts";
import { createLazyScratchGit } from "./branch.ts";
import { findClosingPullUrl, getBranchKey, listGroupBranches, selectLocalPulls } from "./pull-limits.ts";
import { resolveBase } from "./task-pull.ts";

export interface OpenPullFacts {
  /** The branch keys of the open pull requests in its repository that count toward the task's `max_open`. */
  groupBranches: string[];
  /** The branch key of the task's own open pull request. */
  taskBranch: string | undefined;
  /** The URL of another open pull request that closes the task's issue. */
  closingPullUrl?: string | undefined;
  /** Set if the lookup of `closingPullUrl` failed, so that such a pull request may exist. */
  closingPullError?: string;
}

/** Lists each repository's pull requests only once. */
export class OpenPullReader {
  readonly #auth: GitHubAuth;
  readonly #api: GitHubApi;
  readonly #targetsBySource = new Map<string, Promise<GitHubTarget | undefined>>();
  readonly #listOpenPulls: OpenPullLister;

  constructor(env: Env) {
    this.#auth = readAuthFromEnv(env);
    this.#api = createGitHubApi(this.#auth);
    this.#listOpenPulls = createOpenPullLister(this.#api);
  }

  /** `eventTarget` is that of the event. Returns undefined if the task's repository is not on GitHub. */
  async read(task: Task, eventTarget: GitHubTarget | undefined, needs: Task[]): Promise<OpenPullFacts | undefined> {
    const runTarget = eventTarget ?? (await this.#findDefaultTarget(task.repo));
    const item = getGitHubItem(task);
    const target = item ? toItemTarget(item, this.#auth, runTarget) : runTarget;
    if (!target) return undefined;
    const pulls = selectLocalPulls(await this.#listOpenPulls(target.repository));
    const taskBranch = await this.#findTaskBranch(task, target, pulls);
    const facts = {
      groupBranches: listGroupBranches(task, target.repository, pulls),
      taskBranch: taskBranch && getBranchKey(target.repository, taskBranch),
    };
    if (taskBranch) return facts;
    try {
      return { ...facts, closingPullUrl: await findClosingPullUrl(this.#api, target, task, needs) };
    } catch (error) {
      return { ...facts, closingPullError: getErrorMessage(error) };
    }
  }

  #findDefaultTarget(source: string): Promise<GitHubTarget | undefined> {
    return getOrCreate(this.#targetsBySource, source, () => readCheckoutTarget(source, this.#auth));
  }

  async #findTaskBranch(task: Task, target: GitHubTarget, pulls: ListedPull[]): Promise<string | undefined> {
    const settings = task.publish.pullRequest;
    const branches = pulls.map(({ head }) => head.ref);
    // The exact name may depend on the base, which takes further requests.
    if (!settings || !branches.some((branch) => branch.startsWith(settings.branch))) return undefined;
    await using resources = new AsyncDisposableStack();
    const getScratchGit = createLazyScratchGit(this.#auth, undefined, resources);
    const { subject } = await resolveBase(
      { api: this.#api, target, getScratchGit, plannedBranches: [] },
      task,
      settings,
    );
    const firstBranch = getPullRequestBranch(task, settings, subject);
    return branches.find((branch) => branch === firstBranch || getFirstBranchName(branch) === firstBranch);
  }
}

async function readCheckoutTarget(source: string, auth: GitHubAuth): Promise<GitHubTarget | undefined> {
  const repository = await findRepository(source, auth);
  if (!repository?.checkout) return repository && { repository };
  return { repository, branch: await openGit(repository.checkout, auth).tryRun(["symbolic-ref", "--short", "HEAD"]) };
}
