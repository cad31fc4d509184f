// Decides which patches go to each checkout, and writes them under the checkout's lock.

import os from "node:os";
import path from "node:path";
import { isGitUrl } from "../../git/location.ts";
import { assertWritable, isDiskFull } from "../../lib/directories.ts";
import type { Env } from "../../lib/env.ts";
import { getErrorMessage, InvalidInputError, runIgnoringErrors } from "../../lib/errors.ts";
import { tryStat } from "../../lib/fs.ts";
import { getOrCreate } from "../../lib/maps.ts";
import { createUnwritableTempError } from "../../lib/temporary-directory.ts";
import type { PatchState } from "../../run/job.ts";
import type { Runner } from "../../run/runner.ts";
import { findRuleViolations } from "../../task/change-rules.ts";
import type { Config } from "../../task/config/config.ts";
import { hasItemsElsewhere } from "../../task/item-repo.ts";
import { sortByDependencies } from "../../task/needs.ts";
import type { Task } from "../../task/task.ts";
import type { TaskResult } from "../../transcript/events.ts";
import { getTaskFiles } from "../../transcript/files.ts";
import { maskTask } from "../../transcript/mask.ts";
import {
  getTerminationRules,
  TaskTermination,
  type TerminationFields,
  toTermination,
} from "../../transcript/termination.ts";
import type { OutputDirectory } from "../output-directory.ts";
import { readOverlappingTasks, recordAppliedChecks } from "./applied-checks.ts";
import { getAppliedRecordFile, isInCheckout, recordTreeTransition } from "./applied-records.ts";
import { getCheckoutRoot, lockCheckout } from "./checkout-lock.ts";
import { listPatchPaths, openPatchCombiner, readPatchParts } from "./combine-patches.ts";
import { exportCombination, requireWritableParents } from "./export-files.ts";
import { readCheckoutVersions } from "./file-version.ts";
import {
  type Candidate,
  type Candidates,
  createConflictError,
  findRejectedPatches,
  hasChecksToRun,
  isSinglePatchOnTree,
  listVerifiedTasks,
} from "./select-patches.ts";
import { ConcurrentEditError, RollbackError, runTransaction } from "./transaction.ts";

/** `passed` applies the patches of tasks that passed. `work` also applies those of tasks that failed. */
export type ApplyMode = "passed" | "work";

export interface ApplyOptions {
  mode: ApplyMode;
  out: OutputDirectory;
  env: Env;
  config: Config;
  runner: Runner;
  /** Aborted with a `TaskTermination` on cancellation. No transaction starts after that. */
  signal: AbortSignal;
  /** Also aborts at the batch's time limit. It ends the checks and the wait for a lock, but prevents no write. */
  deadlineSignal: AbortSignal;
  /** By task id, for the tasks that this run executed. */
  patchStates: ReadonlyMap<string, PatchState>;
  log(message: string): void;
}

export interface ApplyOutcome {
  /** The ids of the tasks whose patches changed a file. */
  applied: string[];
  /** The tasks whose patches were rejected, with terminations that give the reason. */
  rejected: { task: Task; termination: TerminationFields }[];
  /** Why nothing was written to a checkout, if its lock or its checks were not available. */
  termination?: TaskTermination;
}

interface TaskWithResult {
  task: Task;
  result: TaskResult;
}

interface WriteOutcome {
  written: Candidate[];
  rejected: Map<Candidate, TaskTermination>;
}

const MAX_ATTEMPTS = 3;

const shouldApply = (mode: ApplyMode, { status, reason }: TaskResult): boolean =>
  mode === "passed" ? status === "passed" : status !== "not_run" && !getTerminationRules(reason).withholdsPatch;

export function requireLocalCheckouts(tasks: Task[]): void {
  const task = tasks.find((task) => isGitUrl(task.repo) || hasItemsElsewhere(task));
  if (task)
    throw new InvalidInputError(
      `The \`repo\` of ${task.id}${task.forEach ? "'s items" : ""} is a URL, so it has no checkout to apply to. Run it without apply.`,
    );
}

/** Applies patches in the tasks' order, each after those that it was made on. Each checkout is one transaction. */
export async function applyPatches(
  tasks: Task[],
  results: ReadonlyMap<string, TaskResult>,
  options: ApplyOptions,
): Promise<ApplyOutcome> {
  const { mode, out, deadlineSignal, log } = options;
  const completed = sortForApply(tasks, results).flatMap((task) => {
    const result = results.get(task.id);
    return result?.changes && shouldApply(mode, result) ? [{ task, result }] : [];
  });
  const outcome: ApplyOutcome = { applied: [], rejected: [] };
  const groups = Map.groupBy(completed, ({ task }) => getCheckoutRoot(task));
  for (const [root, group] of groups) {
    try {
      options.signal.throwIfAborted();
      const groupTasks = group.map(({ task }) => task);
      using _lock = await lockCheckout(root, groupTasks, { out: out.path, signal: deadlineSignal, log });
      const candidates = await collectCandidates(root, group, outcome.rejected, options);
      if (candidates.pending.length === 0) continue;
      const { written, rejected } = await applyWithRetries(root, candidates, options);
      for (const { task, parts } of written) if (parts.length > 0) outcome.applied.push(task.id);
      for (const [candidate, termination] of rejected)
        outcome.rejected.push({ task: candidate.task, termination: addOverlapHint(candidate, termination, written) });
    } catch (error) {
      const cause =
        isDiskFull(error) && !(error instanceof TaskTermination) ? findTemporaryDirectoryError() : undefined;
      const termination = toTermination(options.signal.aborted ? options.signal.reason : (cause ?? error), "git_error");
      if (termination.exitCode >= (outcome.termination?.exitCode ?? 0)) outcome.termination = termination;
      const checkout = groups.size > 1 ? root : "the checkout";
      log(`No patch was written to ${checkout}. Each is in its task's output directory. ${termination.message}`);
    }
  }
  return outcome;
}

function findTemporaryDirectoryError(): Error | undefined {
  try {
    assertWritable(os.tmpdir());
    return undefined;
  } catch (error) {
    return createUnwritableTempError(error);
  }
}

/** Appends to `rejected` each task whose patch must not be written, whatever the other patches are. */
async function collectCandidates(
  root: string,
  group: TaskWithResult[],
  rejected: ApplyOutcome["rejected"],
  { out, env, config, patchStates }: ApplyOptions,
): Promise<Candidates> {
  const appliedById = new Map<string, Promise<boolean>>();
  const isApplied = (task: Task, id: string) =>
    getOrCreate(appliedById, id, () => isInCheckout(task, path.join(out.path, id), env));

  const candidates: Candidates = { pending: [], applied: [], overlapping: [] };
  for (const { task, result } of group) {
    const directory = path.join(out.path, task.id);
    const missingNeeds: string[] = [];
    for (const { id } of result.needs ?? []) if (!(await isApplied(task, id))) missingNeeds.push(id);
    const wasApplied = !patchStates.has(task.id) && (await isApplied(task, task.id));
    try {
      const files = getTaskFiles(directory);
      const parts = readPatchParts(files.patch);
      const transformParts = tryStat(files.transformPatch) ? readPatchParts(files.transformPatch) : [];
      const transformPatch =
        transformParts.length > 0 ? { result, parts: transformParts, missingNeeds: [] } : undefined;
      const candidate = { task, result, directory, parts, missingNeeds, transformPatch };
      const termination = wasApplied ? undefined : await findRejectionReason(root, candidate, patchStates.get(task.id));
      if (termination) rejected.push({ task, termination });
      else candidates[wasApplied ? "applied" : "pending"].push(candidate);
    } catch (error) {
      rejected.push({
        task,
        termination: createConflictError({ result, directory }, getErrorMessage(error)).resultFields,
      });
    }
  }
  const startMs = candidates.pending.reduce(
    (earliest, { result }) => Math.min(earliest, Date.parse(result.started_at ?? "") || earliest),
    Infinity,
  );
  return { ...candidates, overlapping: readOverlappingTasks({ root, out: out.path, env }, startMs, config) };
}

async function findRejectionReason(root: string, { task, result, parts }: Candidate, state: PatchState | undefined) {
  const { status, reason, exit_code } = result;
  const withholdPatch = (cause: string): TerminationFields => {
    const detail = `${result.detail}\nIts patch was not written to the checkout. ${cause}`;
    return exit_code === 0
      ? new TaskTermination("change_rules", detail).resultFields
      : { status, reason, exit_code, detail };
  };
  if (result.partial_patch || (state && state !== "complete")) return withholdPatch("The patch may be incomplete.");
  const files = parts.map(({ file }) => file);
  const violations = files.length > 0 ? await findRuleViolations(task.changes, files) : [];
  if (violations.length > 0) return withholdPatch(violations.join(" "));
  requireWritableParents(root, parts);
  return undefined;
}

async function applyWithRetries(root: string, candidates: Candidates, options: ApplyOptions): Promise<WriteOutcome> {
  const temporaryDirectoryError = findTemporaryDirectoryError();
  if (temporaryDirectoryError) throw temporaryDirectoryError;
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const outcome = await attemptApply(root, candidates, options);
    if (outcome) return outcome;
  }
  throw new TaskTermination("apply_failed", `${root} kept changing while the patches were merged and checked.`);
}

/** Merges, checks and writes. Returns undefined, with nothing written, if the checkout changed meanwhile. */
async function attemptApply(
  root: string,
  candidates: Candidates,
  options: ApplyOptions,
): Promise<WriteOutcome | undefined> {
  const { out, env, runner, signal, deadlineSignal, log } = options;
  const { pending } = candidates;
  const readFingerprint = () => runner.computeFreshFingerprint(root, out.path);
  const patchParts = pending.flatMap(({ parts, transformPatch }) => [parts, transformPatch?.parts ?? []]);
  // The transaction verifies these versions, which detects any edit to a patched file from here on.
  const versions = readCheckoutVersions(root, listPatchPaths(patchParts.flat()));
  await using combiner = await openPatchCombiner(root, patchParts, { env, signal });

  // Only a later `--resume` of the other tasks reads the fingerprints.
  const recordsFingerprints = out.listTaskIds().length > 1;
  const fingerprint = recordsFingerprints || hasChecksToRun(candidates) ? await readFingerprint() : undefined;
  let rejected = new Map<Candidate, TaskTermination>();
  if (fingerprint && hasChecksToRun(candidates) && !isSinglePatchOnTree(candidates, fingerprint)) {
    log("Running the checks on the checkout with the patches, before any is written.");
    using resources = new DisposableStack();
    const checks = await runner.openChecks({ checkout: root, out: out.path, signal: deadlineSignal });
    resources.defer(() => checks.close());
    rejected = await findRejectedPatches(candidates, { combiner, checks, fingerprint });
    if ((await readFingerprint()) !== fingerprint) return undefined;
  }

  const combination = await combiner.combine(pending.filter((candidate) => !rejected.has(candidate)));
  for (const [candidate, cause] of combination.conflicts)
    rejected.set(candidate, createConflictError(candidate, cause));
  if (combination.merged.length === 0) return { written: [], rejected };
  using exported = await exportCombination(combination, { root, combiner, applied: candidates.applied, versions });
  signal.throwIfAborted();
  const verifiedTasks = listVerifiedTasks(combination.merged).map((task) => maskTask(task, runner.getSecrets(task)));
  // An unwritable cache must not prevent the write.
  runIgnoringErrors(() => recordAppliedChecks({ root, out: out.path, env }, verifiedTasks));
  try {
    runTransaction(root, exported.updates, log);
  } catch (error) {
    if (error instanceof ConcurrentEditError) return undefined;
    for (const candidate of combination.merged) rejected.set(candidate, createWriteError(root, candidate, error));
    return { written: [], rejected };
  }
  if (recordsFingerprints && fingerprint) await recordTreeTransition(out.path, fingerprint, readFingerprint());
  return { written: combination.merged, rejected };
}

function createWriteError(root: string, { result, directory }: Candidate, error: unknown): TaskTermination {
  const consequence =
    error instanceof RollbackError
      ? `${root} is partly written. The next run on it restores the original files`
      : `no patch was written to ${root}`;
  // A record is staged in the output directory, as `.applied.<id>.new`. Every other file is staged in the checkout.
  const isRecordWrite = getErrorMessage(error).includes(`${getAppliedRecordFile("/")}.`);
  const failedDirectory = isRecordWrite ? path.dirname(directory) : root;
  return new TaskTermination(
    "apply_failed",
    [
      `The task ended as ${result.status} (${result.reason}), but a write failed, so ${consequence}.`,
      isDiskFull(error)
        ? `The disk that holds ${failedDirectory} is full. Free disk space there.`
        : getErrorMessage(error),
      `The patch is in ${getTaskFiles(directory).patch}.`,
    ].join("\n"),
  );
}

/** Sorts by the results' `needs`, which name the `for_each` items where a task names only their template. */
function sortForApply(tasks: Task[], results: ReadonlyMap<string, TaskResult>): Task[] {
  const listNeedIds = (task: Task) => results.get(task.id)?.needs?.map(({ id }) => id) ?? [];
  return sortByDependencies(tasks.map((task) => ({ id: task.id, needs: listNeedIds(task), task }))).map(
    ({ task }) => task,
  );
}

/** The termination of a rejected patch's task, with a hint if another task's patch changes one of its files. */
function addOverlapHint(
  { task, result }: Candidate,
  { resultFields: termination }: TaskTermination,
  written: Candidate[],
): TerminationFields {
  const paths = new Set(result.changes?.files.map((file) => file.path));
  const hasOverlap = (candidate: Candidate) =>
    !result.needs?.some(({ id }) => id === candidate.task.id) &&
    candidate.result.changes?.files.some((file) => paths.has(file.path));
  const otherId = written.find(hasOverlap)?.task.id;
  if (!otherId) return termination;
  const hint = task.item
    ? "Items start from the same tree. Run the batch again, or make them separate tasks ordered by `needs`."
    : `To have it start from that patch, give it \`needs: ${otherId}\`.`;
  return { ...termination, detail: `${termination.detail}\n${otherId} changes some of the same files. ${hint}` };
}
