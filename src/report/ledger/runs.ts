// Reads every run in a set of directories, including those in `.earlier/`, and counts each one once.
//
// A result.json is not sufficient: it sums a thread's runs and models, has no thread id, and a killed run writes none.

import fs from "node:fs";
import path from "node:path";
import { getErrorMessage } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { asArray, asJsonObject, asString, parseJson } from "../../lib/json.ts";
import { type Event, type EventByType, eventSchema } from "../../transcript/events.ts";
import { ARCHIVE_DIRECTORY, getTaskFiles } from "../../transcript/files.ts";
import { isRunnerJsonFile, readJsonLines } from "../../transcript/read.ts";
import { getSpend } from "../../transcript/result.ts";
import { requireSupportedVersion } from "../import/parse.ts";

export interface ModelCost {
  /** In US dollars. */
  knownCost: number;
  /** Set if a request has no known cost, or the transcript has lost events. */
  isPartial: boolean;
}

/** The part of a thread from one `thread.started` event to the next. */
export interface TaskRun {
  /** Equal for all copies of the run. Two continuations of one thread have different keys. */
  key: string;
  directory: string;
  taskId: string;
  /** For an item, the id of its `for_each` task. Otherwise `taskId`. */
  templateId: string;
  /** The task's `repo`: a URL, or a path on the machine that ran it. */
  repo: string;
  /** The task's `publish.pull_request`, if it has one. */
  pullSettings: { branch: string; draft: boolean } | undefined;
  startedAtMs: number;
  /** Undefined if the run was killed or is still running. */
  completion: Pick<EventByType<"task.completed">, "status" | "reason" | "patch_from"> | undefined;
  hasPatch: boolean;
  /** The model that wrote the patch. Null if the thread has no reply from the agent's model. */
  authorModel: string | null;
  /** The key is null only if a damaged or edited transcript names no model. */
  costByModel: Map<string | null, ModelCost>;
  pullRecords: EventByType<"pull_request.recorded">[];
  /** These rank the copies of a run. */
  eventCount: number;
  isDamaged: boolean;
}

/** A directory or transcript that could not be read completely. The field names are public. */
interface LedgerError {
  path: string;
  message: string;
}

export interface Ledger {
  /** Oldest first. */
  runs: TaskRun[];
  errors: LedgerError[];
}

/** The other events contain most of a transcript's bytes, and are not parsed. */
const EVENT_TYPES: ReadonlySet<string> = new Set<Event["type"]>([
  "thread.started",
  "model.response",
  "audit.response",
  "error",
  "cache.refreshed",
  "context.replaced",
  "attempt.ended",
  "attempt.kept",
  "changes.recorded",
  "task.completed",
  "pull_request.recorded",
]);

/** `directories` may overlap, and may contain copies of a run. */
export function readLedger(directories: readonly string[]): Ledger {
  const errors: LedgerError[] = [];
  const runsByKey = new Map<string, TaskRun>();
  const visited = new Set<string>();

  function visitDirectory(directory: string): void {
    if (visited.has(directory)) return;
    visited.add(directory);
    const reportError = (message: string) => void errors.push({ path: directory, message });
    try {
      const files = getTaskFiles(directory);
      // Symlinks are not followed, since those in an artifact are untrusted.
      if (tryLstat(files.transcript)?.isFile()) {
        for (const run of readRuns(directory, reportError))
          runsByKey.set(run.key, mergeCopies(run, runsByKey.get(run.key)));
      } else if (isRunnerJsonFile(files.result)) reportError("transcript.jsonl is missing or is not a regular file.");
      else for (const name of listSearchedDirectories(directory)) visitDirectory(path.join(directory, name));
    } catch (error) {
      reportError(getErrorMessage(error));
    }
  }

  for (const directory of directories) visitDirectory(directory);
  return { runs: [...runsByKey.values()].sort((a, b) => a.startedAtMs - b.startedAtMs), errors };
}

/** Returns the directories that contain the previous runs of `outputDirectories`. */
export const findArchives = (outputDirectories: readonly string[]): string[] =>
  [...new Set(outputDirectories)]
    .map((directory) => path.join(directory, ARCHIVE_DIRECTORY))
    .filter((archive) => tryLstat(archive)?.isDirectory());

const listSearchedDirectories = (directory: string) =>
  fs
    .readdirSync(directory, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => name)
    .filter((name) => name === ARCHIVE_DIRECTORY || !(name.startsWith(".") || name === "node_modules"));

/** Keeps the copy with the most events, and the pull request records of both: each copy may have been published. */
function mergeCopies(run: TaskRun, other: TaskRun | undefined): TaskRun {
  if (!other) return run;
  const records = new Map([...other.pullRecords, ...run.pullRecords].map((record) => [JSON.stringify(record), record]));
  const rank = run.eventCount - other.eventCount || Number(other.isDamaged) - Number(run.isDamaged);
  return { ...(rank > 0 ? run : other), pullRecords: [...records.values()] };
}

/** Calls `reportError` once if events are lost. The cost of a run that lost any is partial. */
function readRuns(directory: string, reportError: (message: string) => void): TaskRun[] {
  const files = getTaskFiles(directory);
  const thread = new ThreadReader(directory);
  let errorMessage: string | undefined;
  function recordDataLoss(message: string) {
    errorMessage ??= message;
    thread.markDamaged();
  }

  let invalidLineNumber: number | undefined;
  for (const { number, value } of readJsonLines(files.transcript, EVENT_TYPES)) {
    if (invalidLineNumber) recordDataLoss(`Line ${invalidLineNumber} of transcript.jsonl is malformed.`);
    const fields = asJsonObject(value);
    if (fields.type === "thread.started") {
      requireSupportedVersion(fields, "transcript.jsonl");
      if (fields.version === undefined) throw new Error("The output of `codex exec` records no time or cost.");
    }
    const isIgnored = typeof fields.type === "string" && !EVENT_TYPES.has(fields.type);
    const event = isIgnored ? undefined : eventSchema.safeParse(value).data;
    if (event) thread.addEvent(event);
    invalidLineNumber = event || isIgnored ? undefined : number;
  }

  const lastRun = thread.runs.at(-1);
  // A killed run may end in the middle of a line, or before its first. It has then written no result for its steps.
  if (!lastRun?.completion && readResultSteps(files.result) > thread.stepCount)
    recordDataLoss("transcript.jsonl is truncated: result.json has more steps.");
  else if (!lastRun && tryLstat(files.transcript)?.size)
    errorMessage = "transcript.jsonl has no valid `thread.started` event.";
  if (errorMessage) reportError(errorMessage);
  return thread.runs;
}

const readResultSteps = (file: string): number =>
  tryLstat(file)?.isFile() ? Number(asJsonObject(parseJson(fs.readFileSync(file, "utf8"))).steps) : 0;

/** Splits a thread's events into runs, and assigns each request's cost to a model. */
class ThreadReader {
  readonly runs: TaskRun[] = [];
  stepCount = 0;
  readonly #directory: string;
  readonly #modelByAttempt = new Map<number, string | null>();
  /** The agent's latest model, which compactions and cache refreshes also use. */
  #currentModel: string | null = null;

  constructor(directory: string) {
    this.#directory = directory;
  }

  addEvent(event: Event): void {
    if (event.type === "thread.started") this.#startRun(event);
    const run = this.runs.at(-1);
    if (!run) return;
    if (event.type === "pull_request.recorded") return void run.pullRecords.push(event);
    run.eventCount++;
    if (event.type === "model.response" || event.type === "audit.response") this.stepCount++;
    if (event.type === "model.response") run.authorModel = this.#currentModel = event.model;
    if (event.type === "attempt.ended") this.#modelByAttempt.set(event.attempt, run.authorModel);
    if (event.type === "attempt.kept") run.authorModel = this.#modelByAttempt.get(event.attempt) ?? run.authorModel;
    if (event.type === "changes.recorded") run.hasPatch = event.files.length > 0;
    // A batch may append another termination, as when it cannot start the thread's next run.
    if (event.type === "task.completed")
      run.completion ??= { status: event.status, reason: event.reason, patch_from: event.patch_from };
    const spend = getSpend(event);
    if (spend) this.#addCost(spend.cost, "model" in event ? event.model : undefined);
  }

  /** Records that the current run has lost events, which may have had a cost. */
  markDamaged(): void {
    const run = this.runs.at(-1);
    if (run) run.isDamaged = true;
    this.#addCost(null);
  }

  /** Adds to the current run. A null `cost` is unknown. */
  #addCost(cost: number | null, model = this.#currentModel): void {
    const costByModel = this.runs.at(-1)?.costByModel;
    const { knownCost = 0, isPartial = false } = costByModel?.get(model) ?? {};
    costByModel?.set(model, { knownCost: knownCost + (cost ?? 0), isPartial: isPartial || cost === null });
  }

  #startRun({ thread_id, ts, task }: EventByType<"thread.started">): void {
    const startedAtMs = Date.parse(ts);
    if (Number.isNaN(startedAtMs)) throw new Error("A `thread.started` event in transcript.jsonl has an invalid `ts`.");
    const { branch, draft } = asJsonObject(asJsonObject(task.publish).pullRequest);
    this.#currentModel ??= asString(asArray(task.models)[0]) || null;
    this.runs.push({
      key: JSON.stringify([task.id, thread_id, ts]),
      directory: this.#directory,
      taskId: task.id,
      templateId: asString(asJsonObject(task.item).list) || task.id,
      repo: asString(task.repo),
      pullSettings: typeof branch === "string" ? { branch, draft: draft === true } : undefined,
      startedAtMs,
      completion: undefined,
      hasPatch: false,
      authorModel: this.runs.at(-1)?.authorModel ?? null,
      costByModel: new Map(),
      pullRecords: [],
      eventCount: 0,
      isDamaged: false,
    });
  }
}
