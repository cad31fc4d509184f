// Notifies a caller of which jobs to poll, using one timer. Redis traffic is independent of the number of waiting jobs.
//
// Reads BullMQ's event stream directly: `QueueEvents` needs a second connection, and stops permanently at an event
// whose data is not JSON. An event only triggers a poll; the job's hash is the source of truth.

import type { Queue } from "bullmq";
import type { Redis } from "ioredis";
import { ignoreError } from "../lib/errors.ts";
import type { CallerLease } from "./lease.ts";
import { watchOutages } from "./outages.ts";
import { redisKeys } from "./protocol.ts";

/** Interval for renewing the lease and for polling jobs that have had no event. */
const SWEEP_INTERVAL_MS = 1000;
const EVENT_BATCH_SIZE = 2000;
/** Maximum jobs with missed events to wake per sweep, so that the sweep does not delay lease renewal. */
const MAX_MISSED_JOBS_PER_SWEEP = 100;
/** Events that require no action from the caller. */
const IGNORED_EVENTS = new Set(["added", "waiting"]);

/** The job state that the watcher reads. */
export interface WatchedJob {
  /** The job's transcript stream and last read entry id. Undefined until a worker starts the job. */
  getStreamCursor(): { key: string; cursor: number } | undefined;
  /** Whether the caller has a stop request or a removal to send. */
  hasPendingCommand(): boolean;
}

interface WatchEntry extends WatchedJob {
  isDue: boolean;
  waiter?: { resolve(): void; reject(error: unknown): void };
}

export function watchQueue(redis: Redis, queue: Queue, lease: CallerLease, workerTimeoutMs: number) {
  /** In insertion order, which is the order in which workers start them. */
  const jobs = new Map<string, WatchEntry>();
  const eventsKey = queue.toKey("events");
  // Requested before any job is added, so no job's event precedes it. On failure, the stream is read from the start.
  const initialEventId = redis.xrevrange(eventsKey, "+", "-", "COUNT", 1).then(([newest]) => newest?.[0], ignoreError);
  let lastEventId: string | undefined;
  let lastSweepMs = -Infinity;
  let workerSeenMs = performance.now();
  let hasNoWorker = false;

  function wakeJob(job: WatchEntry | undefined): void {
    if (!job) return;
    job.isDue = true;
    job.waiter?.resolve();
  }

  async function readEvents(): Promise<void> {
    const response = await redis.xread(
      "COUNT",
      EVENT_BATCH_SIZE,
      "STREAMS",
      eventsKey,
      lastEventId ?? (await initialEventId) ?? "0",
    );
    for (const [id, fields] of response?.[0]?.[1] ?? []) {
      const getField = (name: string) => fields[fields.indexOf(name) + 1] ?? "";
      if (!IGNORED_EVENTS.has(getField("event"))) wakeJob(jobs.get(getField("jobId")));
      lastEventId = id;
    }
  }

  async function findNewLines(): Promise<void> {
    const streams = new Map<string, { job: WatchEntry; cursor: number }>();
    for (const job of jobs.values()) {
      const stream = !job.isDue && job.waiter && job.getStreamCursor();
      if (stream) streams.set(stream.key, { job, cursor: stream.cursor });
    }
    if (streams.size === 0) return;
    const cursors = [...streams.values()].map(({ cursor }) => cursor);
    const response = await redis.xread("COUNT", 1, "STREAMS", ...streams.keys(), ...cursors);
    for (const [key] of response ?? []) wakeJob(streams.get(key)?.job);
  }

  /** BullMQ trims its events, and Redis may lose them. Stops at the first waiting job, since the queue is FIFO. */
  async function findMissedJobs(): Promise<void> {
    let missedCount = 0;
    for (const [id, job] of jobs) {
      if (job.getStreamCursor()) continue;
      const [createdAt, attempts] = await redis.hmget(queue.toKey(id), "timestamp", "ats");
      if (createdAt && !Number(attempts)) return;
      wakeJob(job);
      if (++missedCount === MAX_MISSED_JOBS_PER_SWEEP) return;
    }
  }

  async function sweepJobs(): Promise<void> {
    lastSweepMs = performance.now();
    const [hasWorker] = await Promise.all([redis.exists(redisKeys.workers), lease.renew(), findMissedJobs()]);
    if (hasWorker) workerSeenMs = performance.now();
    hasNoWorker = performance.now() - workerSeenMs >= workerTimeoutMs && outages.hasMinimumUptime(workerTimeoutMs);
    for (const job of jobs.values()) if (hasNoWorker || job.getStreamCursor()) wakeJob(job);
  }

  async function pollQueue(): Promise<void> {
    for (const job of jobs.values()) if (job.hasPendingCommand()) wakeJob(job);
    try {
      await Promise.all([
        readEvents(),
        findNewLines(),
        performance.now() - lastSweepMs >= SWEEP_INTERVAL_MS && sweepJobs(),
      ]);
    } catch (error) {
      for (const job of jobs.values()) job.waiter?.reject(error);
    }
  }

  const outages = watchOutages(pollQueue);
  return {
    outages,
    hasNoWorker: () => hasNoWorker,
    /** Watches a queued job. `waitForChange` resolves when the job needs a poll, and rejects if Redis fails. */
    watchJob(id: string, watched: WatchedJob) {
      // Events before this call were ignored, so the first poll is due immediately.
      const job: WatchEntry = { ...watched, isDue: true };
      jobs.set(id, job);
      return {
        async waitForChange(): Promise<void> {
          if (!job.isDue) await new Promise<void>((resolve, reject) => (job.waiter = { resolve, reject }));
          [job.isDue, job.waiter] = [false, undefined];
        },
        stop: () => jobs.delete(id),
      };
    },
  };
}

export type QueueWatcher = ReturnType<typeof watchQueue>;
