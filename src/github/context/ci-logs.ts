// Fetches the logs of failed GitHub Actions steps, for `context: ci` and for follow-ups.

import path from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import type { ReadableStream } from "node:stream/web";
import pMap from "p-map";
import { ignoreError } from "../../lib/errors.ts";
import { maskTokens } from "../../lib/secrets.ts";
import { formatCount, joinParagraphs, stripControlCharacters } from "../../lib/text.ts";
import { truncateWithEllipsis } from "../../lib/truncate.ts";
import { wrapUntrusted } from "../../lib/untrusted.ts";
import { FAILED_CONCLUSIONS, listFailedJobs, listLatestRuns, type WorkflowJob } from "../ci.ts";
import type { GitHubApi } from "../client.ts";
import { isHttpError } from "../errors.ts";
import type { Repository } from "../target.ts";
import { extractLogExcerpt } from "./log-excerpt.ts";
import { type ContextSection, takeWithinLength } from "./posts.ts";

/** One workflow run, or the latest run of each workflow on one commit. */
export type CiSource = { run: number } | { commit: string };

type WorkflowStep = NonNullable<WorkflowJob["steps"]>[number];

const MAX_JOBS = 20;
const KEPT_LINES = { first: 1000, last: 10_000 };
const MAX_LINE_LENGTH = 2000;
const MAX_EXCERPT_LENGTH = { job: 5000, all: 12_000 };
const TIMESTAMP = /^\ufeff?(\d{4}-\d\d-\d\dT[\d:.]+Z) ?/;

/** `mask` redacts the host's secrets. It runs before truncation, which could otherwise split a secret. */
export async function buildCiSection(
  api: GitHubApi,
  repository: Repository,
  source: CiSource,
  mask: (text: string) => string,
): Promise<ContextSection> {
  const runIds = "run" in source ? [source.run] : await listUnsuccessfulRuns(api, repository, source.commit);
  const jobs = (await pMap(runIds, (run) => listFailedJobs(api, repository, run), { concurrency: 4 })).flat();
  if (jobs.length === 0) return { summary: "No job of GitHub Actions has failed on this commit.", files: {} };
  return buildJobsSection(api, repository, jobs, mask);
}

export async function buildJobsSection(
  api: GitHubApi,
  repository: Repository,
  jobs: WorkflowJob[],
  mask: (text: string) => string,
): Promise<ContextSection> {
  const readJobLog = async (job: WorkflowJob) => {
    const step = job.steps?.find(({ conclusion }) => FAILED_CONCLUSIONS.includes(conclusion ?? ""));
    const heading = stripControlCharacters([job.workflow_name, job.name, step?.name].filter(Boolean).join(" / "));
    const lines = await extractStepLines(await streamLogLines(api, repository, job), step, mask);
    return { job, file: `ci/job-${job.id}.log`, heading, lines };
  };
  const logs = await pMap(jobs.slice(0, MAX_JOBS), readJobLog, { concurrency: 4 });
  const jobLines = logs.map(({ job, file, heading }) => {
    const labels = [`commit ${job.head_sha}`, `attempt ${job.run_attempt ?? 1}`, job.html_url];
    return `${path.basename(file)}: ${heading} (${labels.filter(Boolean).join(", ")})`;
  });
  // Matrix jobs often fail identically except for timings and versions, so deduplicate without digits.
  const excerpts = new Map<string, string>();
  let completeLogCount = 0;
  for (const { file, lines } of logs) {
    const text = extractLogExcerpt(lines, MAX_EXCERPT_LENGTH.job);
    if (text === lines.join("\n")) completeLogCount++;
    const deduplicationKey = text.replace(/\d+/g, "");
    if (!excerpts.has(deduplicationKey))
      excerpts.set(deduplicationKey, `From ${path.basename(file)}:\n${wrapUntrusted("log", text)}`);
  }
  const includedExcerpts = takeWithinLength(excerpts.values(), MAX_EXCERPT_LENGTH.all);
  const isComplete = completeLogCount === logs.length && includedExcerpts.length === logs.length;
  const formatIntroduction = (directory: string) =>
    `In CI, ${formatCount(jobs.length, "job")} failed. The failed steps' logs ${isComplete ? "follow" : `are in ${directory}/ci, and parts of those that differ follow`}.`;
  return {
    summary: (directory) =>
      joinParagraphs(
        `${formatIntroduction(directory)}\n${wrapUntrusted("jobs", jobLines.join("\n"))}`,
        ...includedExcerpts,
      ),
    files: Object.fromEntries(logs.map(({ file, lines }) => [file, `${lines.join("\n")}\n`])),
  };
}

/** Includes runs in progress, since the current job may be investigating another job of the same run. */
async function listUnsuccessfulRuns(api: GitHubApi, repository: Repository, commit: string): Promise<number[]> {
  const runs = await listLatestRuns(api, repository, commit);
  return runs.flatMap(({ id, conclusion }) => (/^(success|skipped)$/.test(`${conclusion}`) ? [] : id));
}

/** Streams the log, which may be hundreds of megabytes. */
async function streamLogLines(
  api: GitHubApi,
  { name }: Repository,
  { id }: WorkflowJob,
): Promise<AsyncIterable<string> | string[]> {
  try {
    const request = { parseSuccessResponseBody: false };
    const { data } = await api.rest.actions.downloadJobLogsForWorkflowRun({ ...name, job_id: id, request });
    return createInterface({ input: Readable.fromWeb(data as ReadableStream), crlfDelay: Infinity });
  } catch (error) {
    if (!isHttpError(error, 404, 410)) throw error;
    ignoreError(error);
    return ["[GitHub no longer has this log, or does not have it yet.]"];
  }
}

type StepTimes = Pick<WorkflowStep, "started_at" | "completed_at">;

/** Returns one step's lines, masked. Step times are in whole seconds, so `##[...]` markers refine the bounds. */
export async function extractStepLines(
  log: AsyncIterable<string> | string[],
  step: StepTimes | undefined,
  mask: (text: string) => string,
): Promise<string[]> {
  const [startMs, endMs] = [Date.parse(step?.started_at ?? ""), Date.parse(step?.completed_at ?? "") + 1000];
  let lines: string[] = [];
  let [timeMs, hasFailed] = [Number.NaN, false];
  const dropMiddle = () => lines.splice(KEPT_LINES.first, lines.length - KEPT_LINES.first - KEPT_LINES.last, "[...]");
  for await (const line of log) {
    const [prefix = "", timestamp] = TIMESTAMP.exec(line) ?? [];
    if (timestamp) timeMs = Date.parse(timestamp);
    if (timeMs < startMs || timeMs >= endMs) continue;
    const text = line.slice(prefix.length);
    if (text.startsWith("##[group]Run ") && !hasFailed) lines = [];
    hasFailed ||= text.startsWith("##[error]");
    lines.push(text);
    if (lines.length > KEPT_LINES.first + 2 * KEPT_LINES.last) dropMiddle();
  }
  const end = lines.findLastIndex((text) => text.startsWith("##[error]")) + 1 || lines.length;
  // GitHub masks a job's own secrets, but not a token that a step fetched or created.
  return lines
    .slice(0, end)
    .filter((text) => !text.startsWith("##[endgroup]"))
    .map((text) => truncateWithEllipsis(maskTokens(mask(stripControlCharacters(text))), MAX_LINE_LENGTH));
}
