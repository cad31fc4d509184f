// Reads a commit's CI results: workflow runs, the check runs of other apps, and commit statuses.

import pMap from "p-map";
import { deduplicateBy } from "../lib/maps.ts";
import { joinParagraphs } from "../lib/text.ts";
import type { PullRequestRecord } from "../transcript/events.ts";
import type { GitHubApi } from "./client.ts";
import { ignorePermissionError } from "./errors.ts";
import type { Repository } from "./target.ts";

export type WorkflowJob = Awaited<ReturnType<typeof listFailedJobs>>[number];

export interface CiFailure {
  /** Identifies the job, check run or status across commits. */
  id: string;
  name: string;
  /** Set for a job of GitHub Actions, which has a log. */
  job?: WorkflowJob;
  /** What a check run or a status reports. */
  report?: string;
  /** Set for a check run that has annotations. */
  annotatedRunId?: number;
}

/** The latest run of one workflow or check, or the latest status of one context. A cancelled run has none. */
export interface CiResult {
  /** Identifies the workflow, check or context across commits. */
  id: string;
  isPending: boolean;
  failures: CiFailure[];
}

export interface CommitCi {
  results: CiResult[];
  /** The token permissions without which some results could not be read. */
  missingPermissions: string[];
}

export const FAILED_CONCLUSIONS = ["failure", "timed_out", "startup_failure"];
const PASSED_CONCLUSIONS = ["success", "neutral"];

export async function readCommitCi(api: GitHubApi, repository: Repository, commit: string): Promise<CommitCi> {
  const missingPermissions: string[] = [];
  async function readSource(permission: string, listing: Promise<CiResult[]>): Promise<CiResult[]> {
    const results = await listing.catch(ignorePermissionError);
    if (!results) missingPermissions.push(permission);
    return results ?? [];
  }
  const runs = await readSource("actions", listWorkflowResults(api, repository, commit));
  // Each job is also a check run, which is the only source if the token cannot read workflow runs.
  const includesJobs = missingPermissions.length > 0;
  const checks = await readSource("checks", listCheckResults(api, repository, commit, includesJobs));
  const statuses = await readSource("statuses", listStatusResults(api, repository, commit));
  return { results: [...runs, ...checks, ...statuses], missingPermissions };
}

/** Returns the element with the highest `id` for each key. The others are superseded. */
const selectLatest = <Run extends { id: number }>(runs: Run[], getKey: (run: Run) => string): Run[] =>
  deduplicateBy(
    runs.toSorted((a, b) => a.id - b.id),
    getKey,
  );

/** Returns the latest run of each workflow for each event. */
export async function listLatestRuns(api: GitHubApi, { name }: Repository, head_sha: string) {
  const runs = await api.paginate(api.rest.actions.listWorkflowRunsForRepo, { ...name, head_sha, per_page: 100 });
  return selectLatest(runs, (run) => `${run.workflow_id} ${run.event}`);
}

export async function listFailedJobs(api: GitHubApi, { name }: Repository, run_id: number) {
  const jobs = await api.paginate(api.rest.actions.listJobsForWorkflowRun, { ...name, run_id, per_page: 100 });
  return jobs.filter(({ conclusion }) => FAILED_CONCLUSIONS.includes(conclusion ?? ""));
}

/** A null `conclusion` is pending. Returns no result for a run that was cancelled, skipped or is awaiting approval. */
function toResults(id: string, conclusion: string | null, failures: CiFailure[]): CiResult[] {
  if (conclusion && FAILED_CONCLUSIONS.includes(conclusion)) return [{ id, isPending: false, failures }];
  return !conclusion || PASSED_CONCLUSIONS.includes(conclusion) ? [{ id, isPending: !conclusion, failures: [] }] : [];
}

async function listWorkflowResults(api: GitHubApi, repository: Repository, commit: string): Promise<CiResult[]> {
  const results = await pMap(
    await listLatestRuns(api, repository, commit),
    async (run) => {
      const id = `workflow ${run.workflow_id}`;
      const hasFailed = FAILED_CONCLUSIONS.includes(run.conclusion ?? "");
      const failures = (hasFailed ? await listFailedJobs(api, repository, run.id) : []).map((job) => ({
        id: `${id} ${job.name}`,
        name: [job.workflow_name, job.name].filter(Boolean).join(" / "),
        job,
      }));
      const startupFailure = { id, name: run.name ?? id, report: "The workflow failed before any job did." };
      return toResults(id, run.conclusion, failures.length > 0 ? failures : [startupFailure]);
    },
    { concurrency: 4 },
  );
  return results.flat();
}

async function listCheckResults(api: GitHubApi, { name }: Repository, ref: string, includesJobs: boolean) {
  const runs = await api.paginate(api.rest.checks.listForRef, { ...name, ref, per_page: 100 });
  const getCheckId = (run: (typeof runs)[number]) => `check ${run.app?.slug} ${run.name}`;
  const includedRuns = runs.filter(({ app }) => includesJobs || app?.slug !== "github-actions");
  return selectLatest(includedRuns, getCheckId).flatMap((run) => {
    const { title, summary, text, annotations_count } = run.output ?? {};
    const id = getCheckId(run);
    const report = joinParagraphs(title, summary, text, run.details_url);
    const failure = { id, name: run.name, report, ...(annotations_count > 0 && { annotatedRunId: run.id }) };
    return toResults(id, run.conclusion, [failure]);
  });
}

const STATUS_CONCLUSIONS: Record<string, string> = { success: "success", failure: "failure", error: "failure" };

/** The combined status has only the latest status of each context. */
async function listStatusResults(api: GitHubApi, { name }: Repository, ref: string): Promise<CiResult[]> {
  const { data } = await api.rest.repos.getCombinedStatusForRef({ ...name, ref, per_page: 100 });
  return data.statuses.flatMap(({ context, state, description, target_url }) => {
    const id = `status ${context}`;
    const failure = { id, name: context, report: joinParagraphs(description, target_url) };
    return toResults(id, STATUS_CONCLUSIONS[state] ?? null, [failure]);
  });
}

/** Combines a commit's check runs and statuses into one state. It needs no access to workflow runs. */
export async function readCiState(api: GitHubApi, { name }: Repository, ref: string): Promise<PullRequestRecord["ci"]> {
  const [runs, { data: combined }] = await Promise.all([
    api.paginate(api.rest.checks.listForRef, { ...name, ref, per_page: 100 }),
    api.rest.repos.getCombinedStatusForRef({ ...name, ref }),
  ]);
  // With no status at all, the combined state is "pending".
  const statusConclusions = combined.total_count > 0 ? [STATUS_CONCLUSIONS[combined.state] ?? null] : [];
  return summarizeConclusions([...runs.map(({ conclusion }) => conclusion), ...statusConclusions]);
}

/** A null conclusion is pending. As for follow-ups, a cancelled or skipped run has no result. */
export function summarizeConclusions(conclusions: (string | null)[]): PullRequestRecord["ci"] {
  const includesAny = (values: string[]) => conclusions.some((conclusion) => values.includes(conclusion ?? "pending"));
  if (includesAny(FAILED_CONCLUSIONS)) return "failing";
  if (includesAny(["pending", "action_required"])) return "pending";
  return includesAny(PASSED_CONCLUSIONS) ? "passing" : "none";
}

export const listAnnotations = async (api: GitHubApi, { name }: Repository, check_run_id: number) =>
  (await api.rest.checks.listAnnotations({ ...name, check_run_id, per_page: 100 })).data;
