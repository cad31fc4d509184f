// Finds the patches that merge and pass the checks together, on the checkout as it is now.

import type { CheckoutChecks } from "../../checks/checkout-checks.ts";
import type { Task } from "../../task/task.ts";
import { getTaskFiles } from "../../transcript/files.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import type { Combination, PatchCombiner, TaskPatch } from "./combine-patches.ts";

export interface Candidate extends TaskPatch {
  task: Task;
  /** The task's output directory. */
  directory: string;
  /** The part of the patch that the task's transform made, if any. */
  transformPatch: TaskPatch | undefined;
}

export interface Candidates {
  pending: Candidate[];
  /** Those that a previous run of the batch applied. Their checks must still pass. */
  applied: Candidate[];
  /** The verified tasks that other runs applied after these started. Their checks must still pass too. */
  overlapping: Task[];
}

export interface CheckOptions {
  combiner: PatchCombiner;
  checks: CheckoutChecks;
  /** The checkout's fingerprint. */
  fingerprint: string;
}

/** `failure` describes the check that fails with the merged patches. */
type RunTrial = (patches: Candidate[]) => Promise<Combination<Candidate> & { failure: string | undefined }>;

const hasChanges = ({ parts }: Candidate) => parts.length > 0;
/** Only checks that passed with the task's own patch can validate a combination. Others may fail regardless. */
const hasPassedChecks = ({ result }: Candidate) => result.verified || result.proof !== null;
const formatIds = (candidates: Candidate[]) => candidates.map(({ task }) => task.id).join(", ");

export const createConflictError = ({ result, directory }: Pick<Candidate, "result" | "directory">, cause: string) =>
  new TaskTermination(
    "apply_failed",
    [
      `The task ended as ${result.status} (${result.reason}), but its patch does not apply to the checkout, so none of it was written.`,
      cause,
      `Commit what is in the checkout and run \`git apply --3way ${getTaskFiles(directory).patch}\`, or run the task again.`,
    ].join("\n"),
  );

export const listVerifiedTasks = (candidates: Candidate[]): Task[] =>
  candidates.filter((candidate) => hasChanges(candidate) && hasPassedChecks(candidate)).map(({ task }) => task);

export const hasChecksToRun = ({ pending, applied, overlapping }: Candidates): boolean =>
  pending.some(hasChanges) && (overlapping.length > 0 || listVerifiedTasks([...pending, ...applied]).length > 0);

/** Whether the only patch was made on the tree `fingerprint`, so that its task's verdict is still valid. */
export function isSinglePatchOnTree({ pending, applied, overlapping }: Candidates, fingerprint: string): boolean {
  const [first, second] = pending.filter(hasChanges);
  return !second && !applied.some(hasChanges) && overlapping.length === 0 && first?.result.start?.tree === fingerprint;
}

/** Returns the transform patches that depend on no model output. Setup may receive its secrets for those. */
function listTransformPatches(patches: Candidate[]): TaskPatch[] {
  const transformIds = new Set(
    patches.flatMap(({ task, result }) => (result.patch_from === "transform" ? task.id : [])),
  );
  return patches
    .filter(({ result }) => result.needs?.every(({ id }) => transformIds.has(id)) ?? true)
    .flatMap(({ transformPatch }) => transformPatch ?? []);
}

/** Returns the error of each pending patch that conflicts, or that fails a check with those accepted before it. */
export function findRejectedPatches(
  candidates: Candidates,
  options: CheckOptions,
): Promise<Map<Candidate, TaskTermination>> {
  const { combiner, checks, fingerprint } = options;
  const applied = candidates.applied.filter(hasChanges);

  async function findCheckFailure(combination: Combination<Candidate>): Promise<string | undefined> {
    const { merged } = combination;
    const [first, second] = merged;
    if (!first) return undefined;
    const isAlreadyVerified = !second && hasPassedChecks(first) && first.result.start?.tree === fingerprint;
    const tasks = listVerifiedTasks([...applied, ...merged]);
    const transforms = await combiner.combine(listTransformPatches(merged));
    const hasTransforms = transforms.merged.length > 0 && transforms.conflicts.size === 0;
    const transformed = hasTransforms ? await combiner.computeChanges(transforms) : undefined;
    const changes = await combiner.computeChanges(combination);
    const failure = await checks.findFailure(
      tasks,
      { ...changes, transformed },
      isAlreadyVerified ? first.task : undefined,
    );
    return failure ?? findOverlapFailure(combination);
  }

  let passingOverlapping: Task[] | undefined;

  /** Ignores a task whose checks fail without the patches too, as when this run lacks one of its variables. */
  async function findOverlapFailure(combination: Combination<Candidate>): Promise<string | undefined> {
    const tasks = passingOverlapping ?? candidates.overlapping;
    if (tasks.length === 0) return undefined;
    const failure = await checks.findFailure(tasks, await combiner.computeChanges(combination));
    if (!failure || passingOverlapping) return failure && `Another run applied its patches meanwhile. ${failure}`;
    passingOverlapping = [];
    const noChanges = await combiner.computeChanges(await combiner.combine([]));
    for (const task of tasks) if (!(await checks.findFailure([task], noChanges))) passingOverlapping.push(task);
    return findOverlapFailure(combination);
  }

  const failures = new Map<string, string | undefined>();
  return bisectPatches(candidates.pending.filter(hasChanges), applied, async (patches) => {
    const combination = await combiner.combine(patches);
    const key = formatIds(combination.merged);
    if (!failures.has(key)) failures.set(key, await findCheckFailure(combination));
    return { ...combination, failure: failures.get(key) };
  });
}

/** Tries all patches at once, and bisects a set that fails a check. A conflict requires no further trial. */
async function bisectPatches(pending: Candidate[], applied: Candidate[], runTrial: RunTrial) {
  let accepted: Candidate[] = [];
  const rejected = new Map<Candidate, TaskTermination>();

  async function acceptPatches(patches: Candidate[]): Promise<void> {
    const [first, second] = patches;
    if (!first) return;
    const { merged, conflicts, failure } = await runTrial([...accepted, ...patches]);
    if (!failure) {
      accepted = merged;
      for (const [candidate, cause] of conflicts) rejected.set(candidate, createConflictError(candidate, cause));
    } else if (second) {
      await acceptPatches(patches.slice(0, patches.length >> 1));
      await acceptPatches(patches.slice(patches.length >> 1));
    } else rejected.set(first, await explainFailure(first, failure));
  }

  /** Searches for the earliest of the accepted patches with which `candidate` fails. */
  async function explainFailure(candidate: Candidate, failureWithAll: string): Promise<TaskTermination> {
    let [low, high, failure] = [0, accepted.length, failureWithAll];
    while (low < high) {
      const middle = (low + high) >> 1;
      const trial = await runTrial([...accepted.slice(0, middle), candidate]);
      if (trial.failure && trial.conflicts.size === 0) [high, failure] = [middle, trial.failure];
      else low = middle + 1;
    }
    const other = accepted[high - 1];
    const appliedSuffix = applied.length > 0 ? `, which has the changes of ${formatIds(applied)}` : "";
    const context = other
      ? `together with the patch of ${other.task.id}${high > 1 ? " and those before it" : ""}`
      : `on the checkout as it is now${appliedSuffix}`;
    return new TaskTermination(
      "apply_failed",
      [
        `The task ended as ${candidate.result.status}, but its patch fails ${context}, so none of it was written.`,
        failure,
        `The patch is in ${getTaskFiles(candidate.directory).patch}. Run the task again on the checkout as it is now.`,
      ].join("\n"),
    );
  }

  await acceptPatches(pending);
  return rejected;
}
