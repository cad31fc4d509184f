import { setMaxListeners } from "node:events";
import { isGitUrl, locateRepository } from "../git/location.ts";
import { raceWithSignal, runWithTimeout } from "../lib/abort.ts";
import { getLocalErrorMessage, isDiskFull, UnwritableDirectoryError } from "../lib/directories.ts";
import { type Env, getRunnerCacheDirectory } from "../lib/env.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import { type Lease, ResourcePool } from "../lib/resource-pool.ts";
import type { TaskSource } from "../run/job.ts";
import { getGitHubItem } from "../task/github-items.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { Checkout, CloneCache } from "./clone-cache.ts";
import { checkOutMergeBase } from "./merge-base-checkout.ts";
import type { TaskRequest } from "./scheduler.ts";
import { StackBuilder } from "./stack.ts";

/** Provides the directories that tasks start from. Tasks with the same repository, ref and needs share one. */
export interface Checkouts {
  /** Returns the commit that a task with a URL or a `ref` starts from. */
  resolveCommit(task: Task, signal: AbortSignal): Promise<string>;
  /** Reserves the task's checkout. A private checkout is removed when its last reservation ends. */
  reserve(request: TaskRequest): void;
  runInCheckout<T>(
    request: TaskRequest,
    signal: AbortSignal,
    run: (checkout: string, contents: CheckoutContents) => Promise<T>,
  ): Promise<T>;
  close(): Promise<void>;
}

/** Whether the task starts from a work tree's current files, and not from a commit. */
export const usesWorkTree = (task: Task): boolean => !isGitUrl(task.repo) && task.ref === null;

function isOnForkHead(task: Task): boolean {
  const item = getGitHubItem(task);
  return item?.kind === "pull_request" && item.fork && task.ref === item.head;
}

const formatRepository = ({ repo, ref }: Task) => (ref === null ? repo : `${repo} at ${ref}`);

const computeCheckoutKey = ({ task, needs = [] }: TaskRequest) =>
  JSON.stringify([formatRepository(task), needs.map(({ id }) => id), task.verify]);

type CheckoutContents = Omit<TaskSource, "checkout">;
type PreparedCheckout = Checkout & CheckoutContents;

/** The first task that runs creates the checkout. */
interface CheckoutSlot {
  checkout?: Promise<PreparedCheckout>;
}

interface CheckoutsOptions {
  /** The batch's output directory. */
  out: string;
  /** The commit that a resumed thread started from. It overrides the task's `ref`. */
  pinnedStart?: TaskResult["start"];
  /** Whether a private checkout must be kept, because unsaved work depends on it. */
  isCheckoutRequired?(checkout: string): boolean;
  /** Returns the `start.tree` that a task would have if it started from `checkout` now. */
  computeFingerprint(checkout: string): Promise<string>;
  /** Creates checkouts that outlive the batch. */
  checkOut?: CloneCache["checkOut"] | undefined;
}

export function openCheckouts(env: Env, options: CheckoutsOptions): Checkouts {
  const { pinnedStart, isCheckoutRequired } = options;
  const removeIfUnused = (checkout: Checkout) => (isCheckoutRequired?.(checkout.path) ? undefined : checkout.remove());
  const closeController = new AbortController();
  setMaxListeners(0, closeController.signal);
  const pool = new ResourcePool<CheckoutSlot>({
    maxIdleCount: 0,
    dispose: ({ checkout }) => checkout?.then(removeIfUnused),
  });
  /** By task id, from the time when a task is expected until it has ended. */
  const leases = new Map<string, Lease<CheckoutSlot>>();

  function ensureLease(request: TaskRequest): Lease<CheckoutSlot> {
    return getOrCreate(leases, request.task.id, () => pool.acquire(computeCheckoutKey(request), () => ({})));
  }

  let cachePromise: Promise<CloneCache> | undefined;
  const getCloneCache = () =>
    (cachePromise ??= import("./clone-cache.ts").then(({ openCloneCache }) =>
      openCloneCache(env, closeController.signal),
    ));

  let stackBuilder: StackBuilder | undefined;

  async function createCheckout({ task, needs = [] }: TaskRequest): Promise<PreparedCheckout> {
    const cache = await getCloneCache();
    const { resolve, checkOut } = cache;
    const source = usesWorkTree(task) ? locateRepository(task.repo) : undefined;
    if (task.verify)
      return checkOutMergeBase(task, cache, { source, out: options.out, env, signal: closeController.signal });
    const pinned = source ? undefined : pinnedStart;
    const resolved = await resolve(task.repo, pinned?.head ?? task.ref);
    const commit = { ...resolved, ...(pinned && { branch: pinned.branch }), isUntrusted: isOnForkHead(task) };
    if (needs.length === 0) return (options.checkOut ?? checkOut)(task.repo, commit);

    stackBuilder ??= new StackBuilder({ env, signal: closeController.signal });
    const checkout = await checkOut(task.repo, commit);
    try {
      const sourceTree = source && (await options.computeFingerprint(task.repo));
      const stack = await stackBuilder.stackPatches(checkout.path, needs, {
        source,
        out: options.out,
        branch: commit.branch,
      });
      return { ...checkout, stack: { ...stack, sourceTree } };
    } catch (error) {
      await checkout.remove();
      throw error;
    }
  }

  return {
    async resolveCommit(task, signal) {
      const commit = getCloneCache().then(({ resolve }) => resolve(task.repo, task.ref));
      return (await waitForCheckout(commit, task, signal, env)).sha;
    },
    reserve: (request) => void ensureLease(request),
    async runInCheckout(request, signal, run) {
      const { task } = request;
      if (usesWorkTree(task) && !request.needs?.length && !task.verify) return run(task.repo, {});
      const lease = ensureLease(request);
      lease.resource.checkout ??= createCheckout(request);
      // If this throws, git may still be running, so the lease is left for `close` to release.
      const checkout = await waitForCheckout(lease.resource.checkout, task, signal, env);
      try {
        return await run(checkout.path, checkout);
      } finally {
        // A stopped batch writes its reports first.
        if (!signal.aborted) {
          leases.delete(task.id);
          await lease[Symbol.asyncDispose]();
        }
      }
    },
    async close() {
      closeController.abort();
      await Promise.allSettled(leases.values().map((lease) => lease[Symbol.asyncDispose]()));
      stackBuilder?.[Symbol.dispose]();
    },
  };
}

/** Waits for `operation` for at most `limits.time`. It does not abort it, because other tasks may share it. */
async function waitForCheckout<T>(operation: Promise<T>, task: Task, signal: AbortSignal, env: Env): Promise<T> {
  const reason = new Error(`The checkout timed out after ${task.limits.timeMs} ms (the task's \`limits.time\`).`);
  try {
    return await runWithTimeout({ timeoutMs: task.limits.timeMs, signal, reason }, (combinedSignal) =>
      raceWithSignal(operation, combinedSignal),
    );
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof TaskTermination) throw error;
    const terminationReason = isDiskFull(error) ? "disk_full" : "git_error";
    throw new TaskTermination(
      terminationReason,
      `Could not check out ${formatRepository(task)}.\n${formatCheckoutError(error, task, env)}`,
    );
  }
}

function formatCheckoutError(error: unknown, task: Task, env: Env): string {
  if (error instanceof UnwritableDirectoryError) return error.message;
  // Git does not always report the errno of a failed write.
  const isWriteError = isDiskFull(error) || /(failed|unable) to write/.test(getLocalErrorMessage(error));
  if (isWriteError) return new UnwritableDirectoryError(getRunnerCacheDirectory(env), error, "XDG_CACHE_HOME").message;
  return getErrorMessage(error).trim() + formatCheckoutHint(task);
}

function formatCheckoutHint(task: Task): string {
  if (isGitUrl(task.repo)) return "\nCheck `repo` and `ref`, and that git can fetch it with no prompt.";
  return usesWorkTree(task) ? "\nA task with `needs` or `verify` must be in a git repository that has a commit." : "";
}
