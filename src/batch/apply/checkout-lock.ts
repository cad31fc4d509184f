// Serializes the writers of a checkout, and recovers the transaction of one that was killed.

import { setTimeout as sleep } from "node:timers/promises";
import { findRepositoryAtRoot, findRepositoryRoot, isGitUrl } from "../../git/location.ts";
import { runWithTimeout } from "../../lib/abort.ts";
import { getErrorMessage } from "../../lib/errors.ts";
import type { Task } from "../../task/task.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { tryLock, type Unlock, waitForLock } from "../lock.ts";
import { findTransactionRoot, hasJournal } from "./journal.ts";
import { recoverTransaction } from "./transaction.ts";

export interface CheckoutLockOptions {
  /** The output directory, which this process has already locked. */
  out: string;
  signal: AbortSignal;
  log(message: string): void;
}

const POLL_INTERVAL_MS = 100;

export const getCheckoutRoot = (task: Task): string => findRepositoryRoot(task.repo) ?? task.repo;

const getLockDirectory = (root: string) => findRepositoryAtRoot(root)?.gitDir ?? root;

/** If the lock directory is `out`, this process already holds its lock, and a second one would deadlock. */
const tryLockRoot = async (root: string, out: string): Promise<Unlock | undefined> =>
  getLockDirectory(root) === out ? () => {} : tryLock(getLockDirectory(root));

function waitWithTimeout<Result>(
  root: string,
  tasks: Task[],
  signal: AbortSignal,
  wait: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const timeoutMs = tasks.reduce((longest, { limits }) => Math.max(longest, limits.timeMs), 0);
  const reason = new TaskTermination(
    "time_limit",
    `Another run held the lock on ${root} for longer than limits.time (${timeoutMs} ms).`,
  );
  return runWithTimeout({ timeoutMs, signal, reason }, (combinedSignal) =>
    wait(combinedSignal).catch((error) => {
      throw combinedSignal.aborted ? combinedSignal.reason : error;
    }),
  );
}

function recoverOrThrow(root: string, { log }: CheckoutLockOptions): void {
  try {
    recoverTransaction(root, log);
  } catch (error) {
    const message = `Cannot recover an interrupted write to ${root}, which may be partly written: ${getErrorMessage(error)}`;
    throw new TaskTermination("apply_failed", message);
  }
}

/** Locks the checkout of `tasks`, waiting for at most their longest `limits.time`. No transaction is then pending. */
export async function lockCheckout(checkout: string, tasks: Task[], options: CheckoutLockOptions): Promise<Disposable> {
  const root = findTransactionRoot(checkout);
  let unlock = await tryLockRoot(root, options.out);
  if (!unlock) {
    options.log(`Waiting for another run that is applying patches to ${root}.`);
    unlock = await waitWithTimeout(root, tasks, options.signal, (signal) =>
      waitForLock(getLockDirectory(root), signal),
    );
  }
  using resources = new DisposableStack();
  resources.defer(unlock);
  recoverOrThrow(root, options);
  return resources.move();
}

/** Resolves when no local checkout of `tasks` is partly written. It takes no lock on a checkout without a journal. */
export async function recoverCheckouts(tasks: Task[], options: CheckoutLockOptions): Promise<void> {
  const localTasks = tasks.filter((task) => !isGitUrl(task.repo));
  for (const [root, rootTasks] of Map.groupBy(localTasks, (task) => findTransactionRoot(getCheckoutRoot(task)))) {
    if (!hasJournal(root)) continue;
    await waitWithTimeout(root, rootTasks, options.signal, async (signal) => {
      // Polls, because the lock's next holder may run checks for a long time after the journal is deleted.
      while (hasJournal(root)) {
        const unlock = await tryLockRoot(root, options.out);
        if (unlock) {
          using _lock = { [Symbol.dispose]: unlock };
          return recoverOrThrow(root, options);
        }
        await sleep(POLL_INTERVAL_MS, undefined, { signal });
      }
    });
  }
}
