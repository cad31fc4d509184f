// Reads from GitHub the pull requests that a ledger's runs have published.

import path from "node:path";
import { createGitHubApi, type GitHubAuth } from "../github/client.ts";
import { type PullQuery, type PullQueryResult, queryPulls } from "../github/pull-history.ts";
import { getFirstBranchName } from "../github/pulls.ts";
import { findRepository, getFullName } from "../github/target.ts";
import {
  getPullKey,
  hasStartedBefore,
  type LedgerPull,
  listRecordedPulls,
  mayHaveUnrecordedPull,
  type PullHistory,
} from "../report/ledger/pulls.ts";
import type { TaskRun } from "../report/ledger/runs.ts";

type FetchedPull = PullQueryResult["pulls"][number];

interface FetchOptions {
  sinceMs: number;
  /** The repository, as `owner/name`, of the tasks that ran in a local checkout. */
  explicitRepository: string | undefined;
}

export interface LedgerPulls {
  pulls: LedgerPull[];
  /** The runs that may have published a pull request that could not be looked up. */
  unresolvedRuns: TaskRun[];
  errors: string[];
}

const STATES = { OPEN: "open", MERGED: "merged", CLOSED: "closed" } as const;
/** The range of a GraphQL `Int`. One number outside it would make the whole request invalid. */
const isValidNumber = (number: number) => number > 0 && number < 2 ** 31;

/** `runs` are sorted, oldest first. A pull request that cannot be read keeps its recorded state. */
export async function fetchLedgerPulls(
  auth: GitHubAuth,
  runs: readonly TaskRun[],
  { sinceMs, explicitRepository }: FetchOptions,
): Promise<LedgerPulls> {
  const recordedPulls = listRecordedPulls(runs);
  const unrecordedRuns = runs.filter(mayHaveUnrecordedPull);
  const repositoryByRepo = await resolveRepositories(auth, unrecordedRuns, runs, explicitRepository);
  const runsByRepository = Map.groupBy(unrecordedRuns, ({ repo }) => repositoryByRepo.get(repo));

  const queries: PullQuery[] = [];
  // A pull request that was merged before the period cannot change.
  const relevantPulls = recordedPulls.filter(
    ({ state, closedAtMs = 0 }) => state !== "merged" || closedAtMs >= sinceMs,
  );
  for (const [repository, pulls] of Map.groupBy(relevantPulls, (pull) => pull.repository))
    queries.push({ repository, numbers: pulls.map(({ number }) => number).filter(isValidNumber) });
  // The branch may have a suffix that the transcript lacks, so it cannot be queried by name.
  for (const [repository, [firstRun]] of runsByRepository)
    if (repository && firstRun) queries.push({ repository, updatedSinceMs: Math.max(sinceMs, firstRun.startedAtMs) });
  const { pulls: fetchedPulls, errors } = await queryPulls(createGitHubApi(auth), queries);

  const pullsByKey = new Map(recordedPulls.map((pull) => [getPullKey(pull), pull]));
  const runsByBranch = Map.groupBy(unrecordedRuns, ({ repo, pullSettings }) =>
    getBranchKey(repositoryByRepo.get(repo), pullSettings?.branch),
  );
  for (const [key, fetched] of new Map(fetchedPulls.map((pull) => [getPullKey(pull), pull]))) {
    const history = toPullHistory(fetched);
    const publishingRuns = findRunsByBranch(fetched, runsByBranch).filter((run) =>
      hasStartedBefore(run, history.closedAtMs ?? Infinity),
    );
    const pullRuns = [...(pullsByKey.get(key)?.runs ?? []), ...publishingRuns];
    if (pullRuns.length > 0) pullsByKey.set(key, { ...history, runs: pullRuns });
  }
  return { pulls: [...pullsByKey.values()], unresolvedRuns: runsByRepository.get(undefined) ?? [], errors };
}

/** Maps the `repo` of each of `runs` to its `owner/name`, or to undefined if that is unknown. */
async function resolveRepositories(
  auth: GitHubAuth,
  runs: readonly TaskRun[],
  allRuns: readonly TaskRun[],
  explicitRepository: string | undefined,
): Promise<Map<string, string | undefined>> {
  const recordedNames = new Map(
    allRuns.flatMap(({ repo, pullRecords }) => pullRecords.map((record) => [repo, record.pull_request.repository])),
  );
  const names = new Map<string, string | undefined>();
  for (const repo of new Set(runs.map((run) => run.repo))) {
    const repository = await findRepository(repo, auth, path.isAbsolute(repo) ? explicitRepository : undefined);
    const fallback = explicitRepository ?? recordedNames.get(repo) ?? auth.env.GITHUB_REPOSITORY;
    names.set(repo, repository ? getFullName(repository) : fallback || undefined);
  }
  return names;
}

const getBranchKey = (repository = "", branch = "") => `${repository.toLowerCase()} ${branch}`;

/** Inverts `getPullRequestBranch`: a default branch name may end with the number of an issue, or with the base. */
function findRunsByBranch(pull: FetchedPull, runsByBranch: ReadonlyMap<string, TaskRun[]>): TaskRun[] {
  if (pull.isCrossRepository) return [];
  const branch = getFirstBranchName(pull.headRefName);
  const findRuns = (name: string) => runsByBranch.get(getBranchKey(pull.repository, name));
  const suffix = branch.endsWith(`-${pull.baseRefName}`) ? `-${pull.baseRefName}` : /-\d+$/.exec(branch)?.[0];
  const defaultBranch = branch.slice(0, branch.length - (suffix?.length ?? 0));
  return (
    findRuns(branch) ?? findRuns(defaultBranch)?.filter(({ taskId }) => defaultBranch === `runner/${taskId}`) ?? []
  );
}

const toPullHistory = ({ repository, number, state, createdAt, closedAt }: FetchedPull): PullHistory => ({
  repository,
  number,
  state: STATES[state],
  openedAtMs: Date.parse(createdAt),
  closedAtMs: state === "OPEN" ? undefined : Date.parse(closedAt ?? createdAt),
});
