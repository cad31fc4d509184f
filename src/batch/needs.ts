// The patches that a task with `needs` starts from.

import fs from "node:fs";
import path from "node:path";
import { isGitUrl } from "../git/location.ts";
import type { Env } from "../lib/env.ts";
import { InvalidInputError, runIgnoringErrors } from "../lib/errors.ts";
import { computeSha256 } from "../lib/hash.ts";
import { getOrCreate } from "../lib/maps.ts";
import type { NeededPatch } from "../run/job.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { getTaskFiles } from "../transcript/files.ts";
import { readTranscript } from "../transcript/read.ts";
import { isInCheckout } from "./apply/applied-records.ts";
import { getCheckoutRoot } from "./apply/checkout-lock.ts";
import { usesWorkTree } from "./checkouts.ts";

export interface CompletedTask {
  task: Task;
  result: TaskResult;
}

/** A patch that a task starts from, with the result that produced it. */
export interface ResolvedNeed extends NeededPatch {
  result: TaskResult;
  /** A previous `--apply` wrote it to the checkout, so the starting tree contains it. */
  isInCheckout: boolean;
}

/** Every later task of a chain needs the same patch, which is read and compared with the checkout only once. */
const cachedNeeds = new WeakMap<TaskResult, Promise<ResolvedNeed>>();

const computeSourceKey = (task: Task) => `${task.ref} ${isGitUrl(task.repo) ? task.repo : getCheckoutRoot(task)}`;

/** Returns the patches that `task` starts from. A prerequisite on another repository or ref only affects the order. */
export function resolveNeeds(
  task: Task,
  prerequisites: CompletedTask[],
  out: string,
  env: Env,
): Promise<ResolvedNeed[]> {
  // The patch of a `verify` task is already in the starting tree.
  const hasPatch = ({ status, verify, changes }: TaskResult) => status === "passed" && !verify && changes?.files.length;
  const applicable = prerequisites.filter(
    (prerequisite) => hasPatch(prerequisite.result) && computeSourceKey(prerequisite.task) === computeSourceKey(task),
  );
  return Promise.all(
    applicable.map(({ result }) => getOrCreate(cachedNeeds, result, () => readNeed(task, result, out, env))),
  );
}

async function readNeed(task: Task, result: TaskResult, out: string, env: Env): Promise<ResolvedNeed> {
  const directory = path.join(out, result.id);
  return {
    id: result.id,
    result,
    patch: fs.readFileSync(getTaskFiles(directory).patch),
    isByModel: result.patch_from !== "transform",
    isInCheckout: usesWorkTree(task) && (await isInCheckout(task, directory, env)),
  };
}

/** Whether a saved result is based on exactly `needs`. A need that started after it has been rerun. */
export function isBasedOnNeeds({ needs: saved = [], started_at }: TaskResult, needs: ResolvedNeed[]): boolean {
  const isSaved = ({ id, patch, result }: ResolvedNeed) =>
    saved.some((savedNeed) => savedNeed.id === id && savedNeed.sha256 === computeSha256(patch)) &&
    (result.started_at ?? "") <= (started_at ?? "");
  const isStillNeeded = ({ id }: { id: string }) => needs.some((need) => need.id === id && isSaved(need));
  return saved.every(isStillNeeded) && needs.every((need) => need.isInCheckout || isSaved(need));
}

/** Reads the patches that a saved thread started from, from the sibling directories in `out`. */
export async function readThreadNeeds(task: Task, out: string, env: Env): Promise<ResolvedNeed[]> {
  if (task.needs.length === 0) return [];
  const readResult = (id: string) => runIgnoringErrors(() => readTranscript(path.join(out, path.basename(id))).result);
  const hint = `Run \`runner batch <task files> --out ${out} --resume --retry\`.`;
  const threadResult = readResult(task.id);
  if (!threadResult?.start)
    throw new InvalidInputError(`${task.id} never started, and needs ${task.needs.join(", ")}. ${hint}`);
  const needs: ResolvedNeed[] = [];
  for (const saved of threadResult.needs ?? []) {
    const result = readResult(saved.id);
    const need = result && (await readNeed(task, result, out, env));
    if (!need || (!need.isInCheckout && computeSha256(need.patch) !== saved.sha256)) {
      throw new InvalidInputError(
        `${task.id} started from the patch of ${saved.id}, which has changed or was deleted. ${hint}`,
      );
    }
    needs.push(need);
  }
  return needs;
}
