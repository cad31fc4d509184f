import path from "node:path";
import { findRepositoryRoot } from "../git/location.ts";
import { equalsIgnoringCase } from "../lib/text.ts";
import type { GitHubItem } from "../task/github-items.ts";
import type { Task } from "../task/task.ts";
import { type GitHubAuth, openGit } from "./client.ts";

export interface Repository {
  /** In the form of the REST API's parameters. */
  name: { owner: string; repo: string };
  /** The git remote URL. */
  url: string;
  /** A local clone whose objects are reused instead of fetched. */
  checkout?: string;
}

export interface Pull {
  number: number;
  closed: boolean;
  base: string;
  branch: string;
  head: string;
  fork: boolean;
  /** GitHub's test merge of `head` into `base`, which a `pull_request` job checks out. */
  merge?: string;
}

/** The comment, review or issue that requested the run. */
export interface TriggerCommand {
  /** The GitHub event name. */
  event: string;
  id: number;
  nodeId: string;
  /** Id of the enclosing review thread. */
  thread?: number | undefined;
  /** The visible text of the request. */
  request: string;
}

/** The destination for results. Derived from the event, the command line or a search, never from the results. */
export interface GitHubTarget {
  repository: Repository;
  /** The issue or pull request to comment on. */
  number?: number;
  isIssue?: boolean;
  pull?: Pull;
  discussion?: { number: number; nodeId: string };
  /** The workflow run that triggered this one. */
  run?: { id: number; attempt: number };
  /** Set if a user requested the run. */
  command?: TriggerCommand;
  /** The branch that the work started from. */
  branch?: string;
  /** Set if the event payload includes it. */
  defaultBranch?: string;
  /** Whether GitHub makes the token read-only, regardless of the workflow's `permissions`. */
  readOnly?: boolean;
  /** Whether changes must be added to the task's open pull request instead of replacing it, as for issue commands. */
  addsToPull?: boolean;
}

/** Returns the number of the target issue, pull request or discussion. */
export const getSubjectNumber = ({ number, discussion }: GitHubTarget): number | undefined =>
  number ?? discussion?.number;

export type PullRequestSettings = NonNullable<Task["publish"]["pullRequest"]>;

/** One task may run for many issues and base branches, so the default branch name gets a `subject` suffix. */
export function getPullRequestBranch({ id, item }: Task, { branch }: PullRequestSettings, subject?: string | number) {
  // The id of a GitHub item's task already identifies its subject.
  const needsSuffix = subject && branch === `runner/${id}` && !item?.github;
  return needsSuffix ? `${branch}-${subject}` : branch;
}

/** `fullName` is `owner/repo`. */
export function toRepository({ serverUrl }: GitHubAuth, fullName: string): Repository {
  const [owner = "", repo = ""] = fullName.split("/");
  return { name: { owner, repo }, url: `${serverUrl}/${fullName}.git` };
}

/**
 * Returns the target of a GitHub item's task. `runTarget` is the target that the task would have without its item. It
 * supplies the branch and the checkout if it is in the item's repository.
 */
export function toItemTarget(item: GitHubItem, auth: GitHubAuth, runTarget: GitHubTarget | undefined): GitHubTarget {
  const isSameRepository = runTarget && equalsIgnoringCase(getFullName(runTarget.repository), item.repository);
  const { repository = toRepository(auth, item.repository), branch, defaultBranch } = isSameRepository ? runTarget : {};
  const target = { repository, branch, defaultBranch };
  if (item.kind === "issue") return { ...target, number: item.number, isIssue: true };
  if (item.kind !== "pull_request") return target;
  const { number, closed, base, head, fork } = item;
  const pull = closed ? undefined : { number, closed, base, branch: item.branch, head, fork };
  return { ...target, number, pull, branch: pull?.branch ?? base };
}

export const getFullName = ({ name }: Repository): string => `${name.owner}/${name.repo}`;

/** The `owner/repo` of an HTTPS or SSH remote, if it is on this server. */
export function parseRepositoryName(remote: string, serverUrl: string): string | undefined {
  const url = URL.parse(remote.replace(/^([\w.-]+@[\w.-]+):\/?/, "ssh://$1/"));
  if (url?.hostname !== new URL(serverUrl).hostname) return undefined;
  return /^\/([\w.-]+\/[\w.-]+?)(\.git)?\/?$/.exec(url.pathname)?.[1];
}

/**
 * Resolves a git URL or a checkout's `origin` to a GitHub repository. `explicitName` (`owner/repo`) overrides the
 * name, in which case an origin on another host, such as a mirror, remains the git remote.
 */
export async function findRepository(
  source: string,
  auth: GitHubAuth,
  explicitName?: string,
): Promise<Repository | undefined> {
  const checkout = path.isAbsolute(source) ? findRepositoryRoot(source) : undefined;
  const remote = checkout ? await openGit(checkout, auth).tryRun(["config", "remote.origin.url"]) : source;
  const remoteName = remote && parseRepositoryName(remote, auth.serverUrl);
  const [owner, repo] = (explicitName ?? remoteName)?.split("/") ?? [];
  if (!owner || !repo) return undefined;
  const url = checkout && remote && !remoteName ? remote : `${auth.serverUrl}/${owner}/${repo}.git`;
  return { name: { owner, repo }, url, checkout };
}

/** Returns the repository that a `for_each` task in `repo` searches by default. A job may have no checkout. */
export const findSearchRepository = async (repo: string, auth: GitHubAuth): Promise<Repository | undefined> =>
  (await findRepository(repo, auth)) ?? findRepository(repo, auth, auth.env.GITHUB_REPOSITORY);

/** Splits a request into sentences, excluding quoted text. */
export const splitRequestSentences = ({ request }: TriggerCommand): string[] =>
  request
    .replace(/<(untrusted_\w+)\b[^<>]*>.*?(<\/\1>|$)/gs, "")
    .split(/(?<=[.!?])\s+|\n/)
    .map((sentence) => sentence.trim())
    .filter(Boolean);

export const getRunUrl = ({ serverUrl }: GitHubAuth, repository: Repository, id: number): string =>
  `${serverUrl}/${getFullName(repository)}/actions/runs/${id}`;
