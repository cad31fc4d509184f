// The caller's side of one task: enqueues it and writes the workers' output to the task's directory.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Queue } from "bullmq";
import type { Redis } from "ioredis";
import type { TaskHooks, TaskRequest } from "../batch/scheduler.ts";
import { raceWithSignal } from "../lib/abort.ts";
import { deferIgnoringErrors } from "../lib/dispose.ts";
import { ignoreError } from "../lib/errors.ts";
import { parseJson } from "../lib/json.ts";
import type { TaskResult } from "../transcript/events.ts";
import { TaskTermination, toTermination } from "../transcript/termination.ts";
import type { CallerLease } from "./lease.ts";
import { type ReceivedPatches, receivePatches } from "./patch-transfer.ts";
import {
  createQueueError,
  LOCK_TTL_MS,
  POLL_INTERVAL_MS,
  RETENTION_SECONDS,
  redisKeys,
  serializeJob,
  workLocationSchema,
} from "./protocol.ts";
import type { RemoteTranscript } from "./remote-transcript.ts";
import type { QueueWatcher } from "./watch.ts";

/** A task is reassigned when its worker has not renewed the job lock for this long. */
const TAKEOVER_TIMEOUT_MS = 15_000;

/** Added to the task's time limit, to allow for fetching the repository. */
const FETCH_ALLOWANCE_MS = 30 * 60_000;

/** BullMQ limits how often a job stalls, but not how often a worker requeues it. */
const MAX_ATTEMPTS = 100;

/** State shared by all tasks of one caller. */
interface CallerContext {
  url: string;
  redis: Redis;
  queue: Queue;
  lease: CallerLease;
  watcher: QueueWatcher;
}

interface RemoteTask {
  request: TaskRequest;
  directory: string;
  transcript: RemoteTranscript;
  hooks: TaskHooks;
}

export async function runRemoteTask(
  { url, redis, queue, lease, watcher }: CallerContext,
  { request, directory, transcript, hooks }: RemoteTask,
): Promise<TaskResult> {
  const { task } = request;
  const id = randomUUID();
  let attempt = { number: 0, cursor: 0, deadlineMs: Infinity };
  let isStopSent = false;
  const mustSendStop = () => hooks.signal.aborted && !isStopSent;
  const mustDequeue = () => !attempt.number && !hooks.canStart();

  const awaitRedis = <T>(command: Promise<T>) =>
    raceWithSignal(
      command.catch((error) => Promise.reject(createQueueError(url, error))),
      hooks.deadline,
    );

  function updateLease() {
    isStopSent = hooks.signal.aborted;
    return awaitRedis(lease.setJob(id, isStopSent ? toTermination(hooks.signal.reason) : undefined));
  }

  /** `queue.getJob` would also fetch the task, with its prompts and images. */
  async function readJob() {
    const fields = ["timestamp", "ats", "progress", "finishedOn", "failedReason"];
    const [createdAt, attempts, progress, finishedOn, failedReason] = await awaitRedis(
      redis.hmget(queue.toKey(id), ...fields),
    );
    if (!createdAt)
      throw new TaskTermination(
        "queue_error",
        "The queue lost the task. Enable Redis persistence and disable eviction.",
      );
    const workLocation = progress ? workLocationSchema.safeParse(parseJson(progress)).data : undefined;
    return { attempts: Number(attempts), workLocation, isFinished: Boolean(finishedOn), failedReason };
  }

  async function releaseStaleLock() {
    const lockKey = `${queue.toKey(id)}:lock`;
    const ttlMs = await awaitRedis(redis.pttl(lockKey));
    if (ttlMs > 0 && LOCK_TTL_MS - ttlMs > TAKEOVER_TIMEOUT_MS && watcher.outages.hasMinimumUptime(TAKEOVER_TIMEOUT_MS))
      await awaitRedis(redis.del(lockKey));
  }

  /** Appends the current attempt's new lines to the transcript. */
  async function drainEvents(): Promise<void> {
    const entries = await awaitRedis(
      redis.xrange(redisKeys.getEventsKey(id, attempt.number), attempt.cursor + 1, "+", "COUNT", 200),
    );
    for (const [, [, line = ""]] of entries) transcript.appendLine(line);
    const lastEntry = entries.at(-1);
    if (!lastEntry) return;
    attempt.cursor = Number.parseInt(lastEntry[0], 10);
    return drainEvents();
  }

  /** Calls `savePatches` with the attempt's patches, then acknowledges them so the worker can delete its copy. */
  function receiveAttemptPatches<Result>(
    savePatches: (patches: ReceivedPatches | undefined) => Result,
  ): Promise<Result> {
    const getField = (field: string) => awaitRedis(redis.hgetBuffer(redisKeys.getPatchKey(id, attempt.number), field));
    return receivePatches(getField, directory, (patches) => {
      const result = savePatches(patches);
      // The patches are saved even if the acknowledgement fails.
      if (patches)
        void redis
          .set(redisKeys.getAcknowledgementKey(id, attempt.number), "", "EX", RETENTION_SECONDS)
          .catch(ignoreError);
      return result;
    });
  }

  /** Several attempts may have started since the last poll, each with its own cost and patches. */
  async function advanceToAttempt(number: number): Promise<void> {
    if (number > MAX_ATTEMPTS)
      throw new TaskTermination(
        "worker_error",
        `The task exceeded ${MAX_ATTEMPTS} attempts. Check why the workers exit.`,
      );
    while (attempt.number < number) {
      if (attempt.number) {
        await drainEvents();
        await receiveAttemptPatches((patches) => transcript.archiveAttempt(attempt.number, patches));
      }
      attempt = {
        number: attempt.number + 1,
        cursor: 0,
        deadlineMs: Date.now() + task.limits.timeMs + FETCH_ALLOWANCE_MS,
      };
    }
  }

  /** Handles the job's current state. Returns the result if the job has finished. */
  async function pollJob(): Promise<TaskResult | undefined> {
    if (mustSendStop()) await updateLease();
    const { attempts, workLocation, isFinished, failedReason } = await readJob();
    if (workLocation)
      hooks.setWorkLocation(
        `The patch was not received. Any saved work is in ${workLocation.folder} on ${workLocation.host}. Run \`runner resume\` there.`,
      );
    await advanceToAttempt(attempts);
    if (attempt.number) await drainEvents();
    if (isFinished && !failedReason) return receiveAttemptPatches(transcript.finish);
    if (isFinished) throw new TaskTermination("worker_error", `The worker did not deliver the task: ${failedReason}`);
    // Removal fails if a worker has just locked the job, which then runs normally.
    if (mustDequeue() && (await awaitRedis(queue.remove(id))))
      throw new Error("The task was removed from the queue before it started.");
    if (Date.now() > attempt.deadlineMs)
      throw new TaskTermination("worker_error", "The worker exceeded the task's time limit. Restart the worker.");
    if (attempt.number) await releaseStaleLock();
    if (watcher.hasNoWorker())
      throw new TaskTermination(
        "queue_error",
        "No worker is on the queue. Start one with `runner worker --queue URL`.",
      );
    return undefined;
  }

  function removeFromRedis() {
    // Another attempt may have started since the last poll.
    const attemptNumbers = Array.from({ length: attempt.number + 1 }, (_, index) => index + 1);
    const attemptKeys = attemptNumbers.flatMap((number) => [
      redisKeys.getEventsKey(id, number),
      redisKeys.getPatchKey(id, number),
    ]);
    // Keys that are not deleted here expire later.
    return Promise.race([
      Promise.allSettled([lease.removeJob(id), redis.del(attemptKeys), queue.remove(id)]),
      sleep(POLL_INTERVAL_MS),
    ]);
  }

  await using cleanup = new AsyncDisposableStack();
  deferIgnoringErrors(cleanup, removeFromRedis);
  deferIgnoringErrors(cleanup, transcript.close);
  await updateLease();
  const retention = { age: RETENTION_SECONDS };
  const data = serializeJob(lease.caller, request);
  await awaitRedis(queue.add(task.id, data, { jobId: id, removeOnComplete: retention, removeOnFail: retention }));
  const subscription = watcher.watchJob(id, {
    getStreamCursor: () =>
      attempt.number ? { key: redisKeys.getEventsKey(id, attempt.number), cursor: attempt.cursor } : undefined,
    hasPendingCommand: () => mustSendStop() || mustDequeue(),
  });
  cleanup.defer(() => void subscription.stop());
  for (;;) {
    await awaitRedis(subscription.waitForChange());
    const result = await pollJob();
    if (result) return result;
  }
}
