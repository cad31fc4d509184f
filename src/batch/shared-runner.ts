// Lets a worker's tasks share checkouts, setups and baselines, as the tasks of one batch do.

import { CpuQueue } from "../lib/cpu-queue.ts";
import { ignoreError } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import { ResourcePool } from "../lib/resource-pool.ts";
import { createRunner, type Runner, type RunnerOptions } from "../run/runner.ts";
import { type Checkout, type CloneCache, openCloneCache } from "./clone-cache.ts";

/** Limits reuse, because an unpinned setup may install newer packages later. */
const MAX_AGE_MS = 10 * 60_000;
const MAX_IDLE_MS = 30_000;
const MAX_CHECKOUTS = 16;

/** A runner and checkouts that a task uses until it calls `release`. */
export interface RunnerLease extends Pick<CloneCache, "checkOut"> {
  runner: Runner;
  /** With unsaved work, the scratch space is released as soon as possible, so that `runner resume` can recover it. */
  release(hasUnsavedWork: boolean): Promise<void>;
}

interface Generation {
  runner: Runner;
  checkouts: Map<string, Promise<Checkout>>;
  closeController: AbortController;
  startedAtMs: number;
}

export class SharedRunner {
  readonly #options: RunnerOptions;
  readonly #generations = new ResourcePool<Generation>({
    isReusable: ({ startedAtMs, checkouts }) =>
      Date.now() - startedAtMs <= MAX_AGE_MS && checkouts.size < MAX_CHECKOUTS,
    idleTimeoutMs: MAX_IDLE_MS,
    dispose: (generation) => closeGeneration(generation).catch(ignoreError),
  });

  constructor(options: RunnerOptions) {
    // Generations overlap while the tasks of an old one finish, so they share one CPU queue.
    this.#options = { ...options, outlivesBatches: true, cpuQueue: new CpuQueue() };
  }

  acquire(): RunnerLease {
    const lease = this.#generations.acquire("current", () => ({
      runner: createRunner(this.#options),
      checkouts: new Map(),
      closeController: new AbortController(),
      startedAtMs: Date.now(),
    }));
    return {
      runner: lease.resource.runner,
      checkOut: (repo, commit) => this.#checkOut(lease.resource, repo, commit),
      async release(hasUnsavedWork) {
        if (hasUnsavedWork) lease.invalidate();
        await lease[Symbol.asyncDispose]();
      },
    };
  }

  /** Removes the shared resources once the tasks that use them have ended. */
  close(): Promise<void> {
    return this.#generations.clear();
  }

  async #checkOut({ checkouts, closeController }: Generation, ...[repo, commit]: Parameters<RunnerLease["checkOut"]>) {
    const key = JSON.stringify([repo, commit]);
    const pendingCheckout = getOrCreate(checkouts, key, () =>
      openCloneCache(this.#options.env, closeController.signal).then((cache) => cache.checkOut(repo, commit)),
    );
    pendingCheckout.catch(() => checkouts.delete(key));
    return { path: (await pendingCheckout).path, async remove() {} };
  }
}

async function closeGeneration({ runner, checkouts, closeController }: Generation): Promise<void> {
  closeController.abort();
  await runner.close();
  const removeIfUnused = (checkout: Checkout) =>
    runner.isCheckoutRequired(checkout.path) ? undefined : checkout.remove();
  await Promise.allSettled([...checkouts.values()].map((checkout) => checkout.then(removeIfUnused)));
}
