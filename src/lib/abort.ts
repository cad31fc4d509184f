import { setMaxListeners } from "node:events";

/** Calls `listener` when `signal` aborts, or immediately if it already has. Returns a function that removes it. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  // Every task of a batch listens to the same signals.
  setMaxListeners(0, signal);
  if (signal.aborted) listener();
  else signal.addEventListener("abort", listener, { once: true });
  return () => signal.removeEventListener("abort", listener);
}

/** Waits for `work`, but rejects with the abort reason if `signal` aborts first. Does not cancel `work`. */
export function raceWithSignal<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const removeListener = onAbort(signal, () => reject(signal.reason));
    void work.then(resolve, reject).finally(removeListener);
  });
}

/** Runs `work` with a signal that aborts when `signal` does, or with `reason` after `timeoutMs`. */
export async function runWithTimeout<Result>(
  { timeoutMs, signal, reason }: { timeoutMs: number; signal?: AbortSignal | undefined; reason?: unknown },
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const timeout = new AbortController();
  using _timer = setTimeout(() => timeout.abort(reason), timeoutMs);
  return await work(signal ? AbortSignal.any([signal, timeout.signal]) : timeout.signal);
}
