// A caller's lease is one Redis hash, so one command renews it for any number of jobs. It has one field per active
// job. The value is empty, or the JSON termination reason if the job must stop.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import * as z from "zod";
import { isTerminationReason, TaskTermination, toTermination } from "../transcript/termination.ts";
import type { OutageMonitor } from "./outages.ts";
import { POLL_INTERVAL_MS, redisKeys } from "./protocol.ts";

/** Workers abort a caller's tasks when its lease has not been renewed for this long. */
const LEASE_TTL_MS = 60_000;
/** Workers start a task only if its caller's lease was renewed this recently. */
const MAX_LEASE_AGE_MS = 10_000;

/** An atomic script, so that a caller killed between the two commands cannot leave a lease with no expiry. */
const SET_FIELD_SCRIPT = `redis.call("HSET", KEYS[1], ARGV[1], ARGV[2]) redis.call("PEXPIRE", KEYS[1], ${LEASE_TTL_MS})`;

const terminationSchema = z.object({ reason: z.string(), detail: z.string() });

/** The caller's side. */
export function createLease(redis: Redis) {
  const caller = randomUUID();
  const key = redisKeys.getLeaseKey(caller);
  const fields = new Map<string, string>();
  const writeField = (jobId: string, value: string) => redis.eval(SET_FIELD_SCRIPT, 1, key, jobId, value);
  return {
    caller,
    /** Marks the job as active, or requests that it stop with `termination`. */
    setJob(jobId: string, termination?: TaskTermination) {
      const value = termination ? JSON.stringify({ reason: termination.reason, detail: termination.message }) : "";
      fields.set(jobId, value);
      return writeField(jobId, value);
    },
    removeJob(jobId: string) {
      fields.delete(jobId);
      return redis.hdel(key, jobId);
    },
    async renew(): Promise<void> {
      const expectedCount = fields.size;
      const [actualCount] = await Promise.all([redis.hlen(key), redis.pexpire(key, LEASE_TTL_MS)]);
      // The lease expired during an outage, and may since have been recreated with only the newest jobs.
      if (actualCount < expectedCount) await Promise.all([...fields].map(([jobId, value]) => writeField(jobId, value)));
    },
  };
}

export type CallerLease = ReturnType<typeof createLease>;

const createCallerExitTermination = () =>
  new TaskTermination("interrupted", "The batch that queued the task has exited.");

/** A worker's side, for one job. */
export function createLeaseReader(redis: Redis, outages: OutageMonitor, caller: string, jobId: string) {
  const key = redisKeys.getLeaseKey(caller);
  const readField = () => redis.hget(key, jobId);
  /** After an outage, the caller has `LEASE_TTL_MS` to rewrite its lease. */
  const indicatesExpiry = (value: string | null) => value === null && outages.hasMinimumUptime(LEASE_TTL_MS);
  return {
    isExpired: async () => indicatesExpiry(await readField()),

    /** Waits until the lease has been renewed recently, or `signal` aborts. Throws if the lease has expired. */
    async waitForRenewal(signal: AbortSignal): Promise<void> {
      for (; !signal.aborted; await sleep(POLL_INTERVAL_MS)) {
        const [value, ttlMs] = await Promise.all([readField(), redis.pttl(key)]);
        if (indicatesExpiry(value)) throw createCallerExitTermination();
        if (value !== null && LEASE_TTL_MS - ttlMs < MAX_LEASE_AGE_MS) return;
      }
    },

    /** Aborts `abortController` when the caller requests a stop or its lease expires. */
    async watchForTermination(abortController: AbortController): Promise<void> {
      try {
        for (; !abortController.signal.aborted; await sleep(POLL_INTERVAL_MS)) {
          const value = await readField();
          if (!value && !indicatesExpiry(value)) continue;
          const requested = value ? terminationSchema.parse(JSON.parse(value)) : undefined;
          abortController.abort(
            requested && isTerminationReason(requested.reason)
              ? new TaskTermination(requested.reason, requested.detail)
              : createCallerExitTermination(),
          );
        }
      } catch (error) {
        abortController.abort(toTermination(error, "worker_error"));
      }
    },
  };
}

export type LeaseReader = ReturnType<typeof createLeaseReader>;
