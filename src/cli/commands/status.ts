import path from "node:path";
import pMap from "p-map";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { findRunningBatches, readRunningSince } from "../../batch/running-marker.ts";
import { readCiState } from "../../github/ci.ts";
import { createGitHubApi, type GitHubApi, type GitHubAuth, readAuthFromEnv } from "../../github/client.ts";
import { listBranchPulls, readPullData, toPullRequestRecord } from "../../github/pulls.ts";
import { findRepository } from "../../github/target.ts";
import { getErrorMessage, InvalidInputError, ignoreError } from "../../lib/errors.ts";
import { collectHostSecrets } from "../../lib/secrets.ts";
import { recordPullRequests } from "../../publish/record.ts";
import { formatIdentifier } from "../../report/format.ts";
import { mayHaveUnrecordedPull } from "../../report/ledger/pulls.ts";
import { findArchives, readLedger, type TaskRun } from "../../report/ledger/runs.ts";
import { formatTable } from "../../report/terminal/table.ts";
import { getValueAt } from "../../task/diagnostics.ts";
import type { Proof, PullRequestRecord } from "../../transcript/events.ts";
import { findTaskDirectories, readTranscript, type SavedTranscript } from "../../transcript/read.ts";
import { isReported } from "../../transcript/result.ts";
import { createBooleanFlag, repoFlag } from "../flags.ts";
import { escapeJsonOutput } from "../terminal.ts";

const flags = { repo: repoFlag, json: createBooleanFlag("Print one JSON array, with an object for each task") };

type StatusFlags = InferredOptionTypes<typeof flags> & { directories: string[] };

type LastResult = Pick<NonNullable<TaskRun["completion"]>, "status" | "reason">;

/** These reasons say nothing about an item's work. */
const isSkippedItem = (reason: string | null) => reason === "item_unchanged" || reason === "item_deferred";

/** The field names are public: `--json` prints these objects. */
interface StatusRow {
  id: string;
  folder: string;
  status: string | null;
  reason: string | null;
  /** For an item that was skipped, the result of its last run in `.earlier/`. */
  last_result?: LastResult | undefined;
  proof: Proof | null;
  /** The number of changes that no check detects. */
  undetected_count: number;
  pull_request: PullRequestRecord | null;
  /** The reason that the other fields may be missing or stale. */
  error?: string;
}

interface RowSource {
  directory: string;
  /** See `foldEvents`. */
  runningSince?: string | undefined;
  /** Set if `directory` is in `.earlier/`, as that of an item is once its pull request is merged. */
  isArchived?: true;
  /** The last pull request that the task recorded in `.earlier/`. */
  previousPull?: PullRequestRecord | undefined;
  lastResult?: LastResult | undefined;
}

export const statusCommand: CommandModule<object, StatusFlags> = {
  command: "status <directories..>",
  describe: "Show each task's pull request and its CI, with GITHUB_TOKEN",
  builder: (yargs) =>
    yargs
      .positional("directories", { describe: "Output directories", type: "string", array: true, demandOption: true })
      .options(flags)
      .example("$0 status results", "Show which pull requests are merged, closed or failing"),
  async handler({ directories: inputDirectories, repo, json }) {
    const sources: RowSource[] = [];
    for (const directory of inputDirectories) sources.push(...(await findRowSources(directory)));
    const auth = readAuthFromEnv(process.env);
    if (!auth.token)
      throw new InvalidInputError("GITHUB_TOKEN is not set. Set it to a token that may read pull requests and checks.");
    const api = createGitHubApi(auth);
    const rows = (await pMap(sources, (source) => readRow(api, auth, source, repo), { concurrency: 8 })).flat();
    // The directory may be read-only, which does not affect the output.
    await recordRows(rows).catch(ignoreError);
    process.stdout.write(json ? escapeJsonOutput(`${JSON.stringify(rows, null, 2)}\n`) : formatRows(rows));
    process.exitCode = rows.some(({ error }) => error) ? 4 : 0;
  },
};

/** Lists the tasks in `inputDirectory`, and those with a pull request that are now only in `.earlier/`. */
async function findRowSources(inputDirectory: string): Promise<RowSource[]> {
  const taskDirectories = findTaskDirectories(inputDirectory);
  const startTimes = await findRunningBatches(taskDirectories);
  const sources = new Map<string, RowSource>(
    taskDirectories.map((directory) => [
      path.normalize(directory),
      { directory, runningSince: startTimes.get(directory) },
    ]),
  );
  const parents = taskDirectories.filter((directory) => directory !== inputDirectory).map(path.dirname);
  for (const outputDirectory of new Set([path.join(inputDirectory, "."), ...parents])) {
    // The runs are oldest first, so a task's last pull request is kept.
    for (const run of readLedger(findArchives([outputDirectory])).runs) {
      const key = path.join(outputDirectory, path.basename(run.directory));
      const source = sources.get(key);
      const { completion } = run;
      if (source && completion && completion.status !== "not_run" && !isSkippedItem(completion.reason))
        source.lastResult = { status: completion.status, reason: completion.reason };
      const record = run.pullRecords.at(-1)?.pull_request;
      if (!record && !mayHaveUnrecordedPull(run)) continue;
      const previousPull = record ?? source?.previousPull;
      const isCurrent = source && !source.isArchived;
      sources.set(key, { ...(isCurrent ? source : { directory: run.directory, isArchived: true }), previousPull });
    }
  }
  if (sources.size > 0 || (await readRunningSince(inputDirectory))) return [...sources.values()];
  throw new InvalidInputError(
    `${inputDirectory} contains no task output. Pass the --out directory of \`runner batch\`.`,
  );
}

/** Writes nothing where a batch is running, which it tests only now: one may have started since the rows were read. */
async function recordRows(rows: StatusRow[]): Promise<void> {
  const startTimes = await findRunningBatches(rows.map(({ folder: directory }) => directory));
  const records = rows.flatMap(({ folder: directory, pull_request, error }) =>
    pull_request && !error && !startTimes.get(directory) ? [[directory, pull_request] as const] : [],
  );
  await recordPullRequests(new Map(records));
}

async function readRow(
  api: GitHubApi,
  auth: GitHubAuth,
  { directory, runningSince, isArchived, previousPull, lastResult }: RowSource,
  repo: string | undefined,
): Promise<StatusRow[]> {
  let row: StatusRow = {
    id: directory,
    folder: directory,
    status: null,
    reason: null,
    proof: null,
    undetected_count: 0,
    pull_request: null,
  };
  try {
    const transcript = readTranscript(directory, undefined, runningSince);
    const { id, status, reason, proof, evidence, pull_request = previousPull ?? null } = transcript.result;
    if (!isReported(transcript.result)) return [];
    row = {
      id,
      folder: directory,
      status,
      reason,
      last_result: isSkippedItem(reason) ? lastResult : undefined,
      proof,
      undetected_count: evidence?.undetected?.length ?? 0,
      pull_request,
    };
    // These rows accumulate, so one that cannot change costs no request.
    if (isArchived && pull_request?.state === "merged" && pull_request.ci && pull_request.ci !== "pending")
      return [row];
    const match = await findPull(api, auth, transcript, repo, previousPull);
    if (!match) return isArchived ? [] : [row];
    const { repository, pull } = match;
    const ci = await readCiState(api, repository, pull.head.sha);
    return [{ ...row, pull_request: { ...toPullRequestRecord(repository, pull), ci } }];
  } catch (error) {
    return [{ ...row, error: collectHostSecrets(auth.env).mask(getErrorMessage(error)) }];
  }
}

/** Uses the recorded pull request, or searches by branch: an artifact is uploaded before publishing records one. */
async function findPull(
  api: GitHubApi,
  auth: GitHubAuth,
  { task, result }: SavedTranscript,
  repo: string | undefined,
  previousPull: PullRequestRecord | undefined,
) {
  const recorded = result.pull_request ?? previousPull;
  const branch = result.pull_request ? undefined : getValueAt(task, ["publish", "pullRequest", "branch"]);
  if (!recorded && typeof branch !== "string") return undefined;
  const repositoryName = recorded?.repository ?? repo;
  const repository = await findRepository(repositoryName ? "" : `${task?.repo}`, auth, repositoryName);
  if (!repository) throw new Error("Cannot determine the task's repository. Pass --repo OWNER/NAME.");
  // The branch may have a newer pull request than the one that a previous run recorded.
  const pulls = typeof branch === "string" ? (await listBranchPulls(api, repository, branch)).pulls : [];
  // An old artifact belongs to the first one that was not closed before its run. `pulls` is newest first.
  const startedAtMs = Date.parse(result.started_at ?? "");
  const concurrentPull = pulls.findLast(({ closed_at }) => closed_at && Date.parse(closed_at) > startedAtMs);
  const pull = concurrentPull ?? pulls[0] ?? (recorded && (await readPullData(api, repository, recorded.number)));
  return pull && { repository, pull };
}

const formatResult = ({ status, reason }: Pick<StatusRow, "status" | "reason">) =>
  formatIdentifier((status === "passed" ? status : reason) ?? "unknown");

function formatRows(rows: StatusRow[]): string {
  return formatTable([
    ["Task", "Result", "Proof", "Pull request", "CI", ""],
    ...rows.map(({ id, last_result, proof, undetected_count, pull_request: pull, error, ...result }) => [
      id,
      last_result ? `${formatResult(last_result)} (${formatResult(result)})` : formatResult(result),
      [proof && formatIdentifier(proof), undetected_count && `${undetected_count} undetected`]
        .filter(Boolean)
        .join(", "),
      pull?.state ?? "none",
      pull?.ci ?? "",
      [pull?.url, error].filter(Boolean).join(" "),
    ]),
  ]);
}
