import fs from "node:fs";
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job, WaitingError, Worker } from "bullmq";
import type { HostOptions } from "../batch/options.ts";
import { createDefaultOutputPath } from "../batch/output-directory.ts";
import { findBatchTermination } from "../batch/scheduler.ts";
import type { SharedRunner } from "../batch/shared-runner.ts";
import { onAbort } from "../lib/abort.ts";
import { ensureWritableDirectory, UnwritableDirectoryError } from "../lib/directories.ts";
import { type Env, getRunnerCacheDirectory } from "../lib/env.ts";
import { ignoreError } from "../lib/errors.ts";
import { type TaskTermination, toTermination } from "../transcript/termination.ts";
import { ensureScratchRoot } from "../workspace/scratch/run-directories.ts";
import { runJob } from "./job.ts";
import { watchOutages } from "./outages.ts";
import { connectRedis, LOCK_TTL_MS, QUEUE_NAME, redisKeys } from "./protocol.ts";

export interface WorkerOptions {
  url: string;
  concurrency: number;
  /** Options for running each job. */
  host: HostOptions;
  sharedRunner: SharedRunner;
  /** Aborting it with a `TaskTermination` requeues the running tasks. */
  signal: AbortSignal;
  log(message: string): void;
}

/** A job is reassigned after its caller deletes its lock, at most twice. */
const STALLED_JOB_OPTIONS = {
  lockDuration: LOCK_TTL_MS,
  lockRenewTime: 4000,
  stalledInterval: 2000,
  maxStalledCount: 2,
};
const HEARTBEAT_INTERVAL_MS = 2000;
const SHUTDOWN_TIMEOUT_MS = 6000;

const waitForAbort = (signal: AbortSignal) => new Promise<void>((resolve) => onAbort(signal, resolve));

/** Each job needs a new state directory. A worker that cannot create one would fail every job in the queue. */
const requireStateDirectory = (env: Env) => fs.rmdirSync(createDefaultOutputPath(env));

/** Called only after a job errors. At startup, scratch space may be full of stale files that the first job deletes. */
function requireWorkDirectories(env: Env): void {
  const directories = {
    RUNNER_SCRATCH: ensureScratchRoot(env),
    XDG_CACHE_HOME: getRunnerCacheDirectory(env),
    TMPDIR: os.tmpdir(),
  };
  for (const [setting, directory] of Object.entries(directories)) {
    try {
      ensureWritableDirectory(directory, 0o700);
    } catch (error) {
      throw new UnwritableDirectoryError(directory, error, setting);
    }
  }
}

/** Runs jobs until a signal, an invalid API key, an exhausted quota or a full disk stops it. Returns the cause. */
export async function serveQueue({
  url,
  concurrency,
  host,
  sharedRunner,
  signal,
  log,
}: WorkerOptions): Promise<TaskTermination> {
  requireStateDirectory(host.env);
  const redis = await connectRedis(url);
  const outages = watchOutages(() => redis.ping());
  const shutdownController = new AbortController();

  /** Stops the worker if `requireDirectories` throws. */
  function canServe(requireDirectories: (env: Env) => void): boolean {
    try {
      requireDirectories(host.env);
      return true;
    } catch (error) {
      shutdownController.abort(toTermination(error, "worker_error"));
      return false;
    }
  }

  async function requeueJob(job: Job, token?: string): Promise<never> {
    await job.moveToWait(token);
    throw new WaitingError();
  }

  async function processJob(job: Job, token?: string, lockLostSignal?: AbortSignal) {
    if (!canServe(requireStateDirectory)) return requeueJob(job, token);
    const jobSignal = AbortSignal.any(lockLostSignal ? [signal, lockLostSignal] : [signal]);
    const result = await runJob(job, { redis, outages, sharedRunner, log }, { ...host, signal: jobSignal });
    const termination = result && findBatchTermination(result);
    if (termination) shutdownController.abort(termination);
    else if (result?.status === "error") canServe(requireWorkDirectories);
    const wasInterrupted = !result || (signal.aborted && result.reason === toTermination(signal.reason).reason);
    if (wasInterrupted) await requeueJob(job, token);
  }

  const worker = new Worker(QUEUE_NAME, processJob, { connection: redis, concurrency, ...STALLED_JOB_OPTIONS });
  worker.on("lockRenewalFailed", (ids) => {
    for (const id of ids) worker.cancelJob(id, "The task was reassigned to another worker.");
  });
  worker.on("failed", (job, error) => log(`refused   ${job?.name}: ${error.message}`));
  let lastError = "";
  worker.on("error", ({ message }) => {
    if (message !== lastError) log(`queue: ${message}`);
    lastError = message;
  });

  const sendHeartbeat = () =>
    redis.status === "ready" && redis.set(redisKeys.workers, "", "PX", 3 * HEARTBEAT_INTERVAL_MS).catch(ignoreError);
  const heartbeat = setInterval(sendHeartbeat, HEARTBEAT_INTERVAL_MS);
  await sendHeartbeat();
  log(`Waiting for tasks on ${new URL(url).host}, ${concurrency} at a time.`);

  await Promise.race([waitForAbort(signal), waitForAbort(shutdownController.signal)]);
  await Promise.race([worker.close(), waitForAbort(signal).then(() => sleep(SHUTDOWN_TIMEOUT_MS))]);
  clearInterval(heartbeat);
  outages.stop();
  redis.disconnect();
  return toTermination(signal.aborted ? signal.reason : shutdownController.signal.reason);
}
