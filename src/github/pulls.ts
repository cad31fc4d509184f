import { getOrCreate } from "../lib/maps.ts";
import type { PullRequestRecord } from "../transcript/events.ts";
import { type GitHubApi, postOnce } from "./client.ts";
import { ignoreStatus } from "./errors.ts";
import { getFullName, type Pull, type Repository } from "./target.ts";

/** A pull request from the REST API or an event payload. */
export interface PullData {
  number: number;
  state?: string;
  base: { ref: string; repo?: { full_name: string } };
  head: { ref: string; sha: string; repo: { full_name: string; pushed_at?: string | null } | null };
  merge_commit_sha?: string | null;
}

export interface NewPull {
  head: string;
  base: string;
  title: string;
  body: string;
  draft: boolean;
}

const EVENT_TOLERANCE_MS = 10_000;

export const toPull = ({ number, state, base, head, merge_commit_sha }: PullData): Pull => ({
  number,
  closed: state === "closed",
  base: base.ref,
  branch: head.ref,
  head: head.sha,
  fork: head.repo?.full_name !== base.repo?.full_name,
  merge: merge_commit_sha ?? undefined,
});

export const readPullData = async (api: GitHubApi, { name }: Repository, pull_number: number) =>
  (await api.rest.pulls.get({ ...name, pull_number })).data;

export const readPull = async (api: GitHubApi, repository: Repository, number: number): Promise<Pull> =>
  toPull(await readPullData(api, repository, number));

export const listPullFiles = (api: GitHubApi, { name }: Repository, pull_number: number) =>
  api.paginate(api.rest.pulls.listFiles, { ...name, pull_number, per_page: 100 });

export type ListedPull = Awaited<ReturnType<GitHubApi["rest"]["pulls"]["list"]>>["data"][number];

/** Includes closed pull requests, even if the branch has been deleted. */
const listPullsByHead = (api: GitHubApi, { name }: Repository, branch: string) =>
  api.paginate(api.rest.pulls.list, { ...name, head: `${name.owner}:${branch}`, state: "all", per_page: 100 });

export type OpenPullLister = (repository: Repository) => Promise<ListedPull[]>;

/** Returns a function that lists each repository's open pull requests only once. */
export function createOpenPullLister(api: GitHubApi): OpenPullLister {
  const listingsByUrl = new Map<string, Promise<ListedPull[]>>();
  return ({ url, name }) => {
    return getOrCreate(listingsByUrl, url, () =>
      api.paginate(api.rest.pulls.list, { ...name, state: "open", per_page: 100 }),
    );
  };
}

const findOpenPull = async (api: GitHubApi, repository: Repository, branch: string) =>
  (await listPullsByHead(api, repository, branch)).find((pull) => pull.state === "open");

/** A branch that must not be overwritten gets a successor: `runner/fix`, then `runner/fix--2`, and so on. */
const getNthBranchName = (firstBranch: string, number: number) =>
  number === 1 ? firstBranch : `${firstBranch}--${number}`;

export const getFirstBranchName = (branch: string): string => branch.replace(/--\d+$/, "");

/** Lists the pull requests of a branch and its successors, newest first. `branch` is the last name that has any. */
export async function listBranchPulls(api: GitHubApi, repository: Repository, firstBranch: string) {
  const pulls: ListedPull[] = [];
  let branchCount = 0;
  while (!pulls.some(({ state }) => state === "open")) {
    const listing = listPullsByHead(api, repository, getNthBranchName(firstBranch, branchCount + 1));
    const branchPulls = (await listing.catch(ignoreStatus(404))) ?? [];
    if (branchPulls.length === 0) break;
    pulls.push(...branchPulls);
    branchCount++;
  }
  const lastNumber = Math.max(1, branchCount);
  return {
    branch: getNthBranchName(firstBranch, lastNumber),
    next: getNthBranchName(firstBranch, lastNumber + 1),
    pulls: pulls.sort((a, b) => b.number - a.number),
  };
}

export const listEvents = (api: GitHubApi, { name }: Repository, issue_number: number) =>
  api.paginate(api.rest.issues.listEvents, { ...name, issue_number, per_page: 100 });

export const countReopens = async (api: GitHubApi, repository: Repository, number: number): Promise<number> =>
  (await listEvents(api, repository, number)).filter(({ event }) => event === "reopened").length;

/** GitHub closes a pull request when its base branch is deleted, as when its parent in a stack is merged. */
export async function wasClosedByBaseDeletion(
  api: GitHubApi,
  repository: Repository,
  number: number,
): Promise<boolean> {
  const events = await listEvents(api, repository, number);
  const getEventTimeMs = (kind: string) => Date.parse(events.findLast(({ event }) => event === kind)?.created_at ?? "");
  return Math.abs(getEventTimeMs("base_ref_deleted") - getEventTimeMs("closed")) <= EVENT_TOLERANCE_MS;
}

type PullChanges = Partial<Pick<NewPull, "title" | "body" | "base"> & { state: "open" | "closed" }>;

/** Reads the body immediately before the update, to avoid overwriting a concurrent edit. */
export async function editPull(
  api: GitHubApi,
  repository: Repository,
  number: number,
  computeChanges: (body: string) => PullChanges,
) {
  const body = (await readPullData(api, repository, number)).body ?? "";
  const changes = computeChanges(body);
  if (Object.keys(changes).length > 1 || changes.body !== body)
    await api.rest.pulls.update({ ...repository.name, pull_number: number, ...changes });
}

type PullStateFields = Pick<ListedPull, "number" | "html_url" | "state" | "draft" | "merged_at">;

export function toPullRequestRecord(
  repository: Repository,
  { number, html_url, state, draft, merged_at }: PullStateFields,
): PullRequestRecord {
  const closedState = merged_at ? "merged" : "closed";
  return {
    url: html_url,
    repository: getFullName(repository),
    number,
    state: state === "open" ? (draft ? "draft" : "open") : closedState,
    ci: null,
  };
}

export const createPull = (api: GitHubApi, repository: Repository, pull: NewPull) =>
  postOnce(
    () => api.rest.pulls.create({ ...repository.name, ...pull }),
    () => findOpenPull(api, repository, pull.head),
  );

/** A name with a slash, such as `acme/platform`, is a team. */
export async function requestReviews(api: GitHubApi, { name }: Repository, pull_number: number, names: string[]) {
  const logins = names.map((login) => login.replace(/^@/, ""));
  const reviewers = logins.filter((login) => !login.includes("/"));
  const team_reviewers = logins.flatMap((login) => login.split("/")[1] ?? []);
  await api.rest.pulls.requestReviewers({ ...name, pull_number, reviewers, team_reviewers });
}
