// The protocol between a caller and its workers. BullMQ locks each job to one worker, and only that one can finish it.

import { Redis } from "ioredis";
import * as z from "zod";
import type { TaskRequest } from "../batch/scheduler.ts";
import { getErrorMessage, InvalidInputError } from "../lib/errors.ts";
import { REUSE_POLICIES } from "../task/context.ts";
import { failureRecordSchema } from "../task/failures.ts";
import { taskMemorySchema } from "../task/memory.ts";
import { TaskTermination } from "../transcript/termination.ts";

export const QUEUE_NAME = "runner";
export const POLL_INTERVAL_MS = 200;

/** Expiry of unclaimed jobs, events and patches. */
export const RETENTION_SECONDS = 3600;

/**
 * BullMQ reassigns a job when its lock expires, which a Redis outage must not cause. So the lock is long-lived, and
 * the caller deletes one that its worker has stopped renewing.
 */
export const LOCK_TTL_MS = 30 * 60_000;

export const redisKeys = {
  /** Heartbeat key, refreshed by every worker. */
  workers: "runner:workers",
  /** A caller's active jobs. See lease.ts. */
  getLeaseKey: (caller: string) => `runner:lease:${caller}`,
  /** A stream of transcript lines. The entry id is the line number, so a duplicate is rejected. */
  getEventsKey: (jobId: string, attempt: number) => `runner:events:${jobId}:${attempt}`,
  /** The attempt's patches, in chunks. */
  getPatchKey: (jobId: string, attempt: number) => `runner:patch:${jobId}:${attempt}`,
  /** The caller sets this once the patches are on its disk. Until then the worker keeps its copy. */
  getAcknowledgementKey: (jobId: string, attempt: number) => `runner:received:${jobId}:${attempt}`,
};

const JOB_VERSION = 5;
export const jobSchema = z.object({
  version: z.literal(JOB_VERSION),
  caller: z.string(),
  task: z.looseObject({ id: z.string() }),
  /** Each patch is in base64. */
  needs: z.array(z.object({ id: z.string(), patch: z.string(), isByModel: z.boolean() })),
  failures: z.object({ last: failureRecordSchema.optional(), retry: z.boolean() }).optional(),
  memory: taskMemorySchema.optional(),
  reusePolicy: z.enum(REUSE_POLICIES).optional(),
});

const MAX_NEEDS_MIB = 32;

export function serializeJob(
  caller: string,
  { task, needs = [], failures, memory, reusePolicy }: TaskRequest,
): z.input<typeof jobSchema> {
  if (needs.reduce((sum, { patch }) => sum + patch.length, 0) > MAX_NEEDS_MIB << 20) {
    const message = `The patches of the task's \`needs\` exceed the queue limit of ${MAX_NEEDS_MIB} MiB.`;
    throw new TaskTermination("worker_error", `${message} Run it without --queue.`);
  }
  const encoded = needs.map(({ id, patch, isByModel }) => ({ id, isByModel, patch: patch.toString("base64") }));
  return { version: JOB_VERSION, caller, task, needs: encoded, failures, memory, reusePolicy };
}

/** A job's `progress` value: the worker's host name and the task's directory (`folder`) on it. */
export const workLocationSchema = z.object({ host: z.string().max(255), folder: z.string().max(4096) });

/** Throws if the first connection fails. In a later outage, commands wait, up to `commandTimeout` ms if set. */
export async function connectRedis(url: string, commandTimeout?: number): Promise<Redis> {
  if (!/^rediss?:\/\/[^/]/.test(url) || !URL.canParse(url)) {
    throw new InvalidInputError(
      "--queue takes a Redis URL, such as redis://host:6379 or rediss://user:password@host/2.",
    );
  }
  const redis = new Redis(url, { lazyConnect: true, maxRetriesPerRequest: null, commandTimeout });
  try {
    const info = await new Promise<string>((resolve, reject) => {
      const connected = redis.on("error", reject).connect();
      connected.then(() => redis.info("cluster")).then(resolve, reject);
      setTimeout(reject, 10_000, new Error("no response within 10 s")).unref();
    });
    if (!/^cluster_enabled:1/m.test(info)) return redis;
  } catch (error) {
    // A cluster rejects a URL that selects a database before `INFO` can be sent.
    if (!getErrorMessage(error).includes("not allowed in cluster mode")) {
      redis.disconnect();
      throw createQueueError(url, error);
    }
  }
  redis.disconnect();
  throw new InvalidInputError(
    `${new URL(url).host} is a Redis Cluster, which the queue does not support. Set --queue to a server with cluster mode disabled.`,
  );
}

export const createQueueError = (url: string, error: unknown) =>
  new TaskTermination(
    "queue_error",
    `The queue at ${new URL(url).host} failed: ${getErrorMessage(error)}. Check that Redis is up and that the --queue URL is correct.`,
  );
