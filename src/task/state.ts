// The storage of what a task keeps between runs.

import type { Task } from "./task.ts";

/** The name of a directory in the CLI's state directory, and under `refs/runner/` in the Action. */
export type StateKind = "failures" | "items" | "memory";

export type StateOwner = Pick<Task, "id" | "repo" | "ref">;

/** Stores one JSON value of one kind for each task. A value that is read is untrusted. */
export interface StateStore {
  read(owner: StateOwner): Promise<unknown>;
  /** An undefined `value` deletes the task's value. */
  write(owner: StateOwner, value: unknown): Promise<void>;
  /** Discards cached values, so that the next read returns the current ones. */
  invalidate?(): void;
}

const MAX_UPDATE_ATTEMPTS = 5;

/** Calls `update` with the stored value, and again after an error, since a write may conflict with a concurrent run's. */
export async function updateState<Result>(
  store: StateStore,
  owner: StateOwner,
  update: (stored: unknown, write: (value: unknown) => Promise<void>) => Promise<Result>,
): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await update(await store.read(owner), (value) => store.write(owner, value));
    } catch (error) {
      if (attempt === MAX_UPDATE_ATTEMPTS) throw error;
      store.invalidate?.();
    }
  }
}
