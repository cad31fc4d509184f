// The worker's side of one job: validates it against the worker's policy and runs it.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Job } from "bullmq";
import type { Redis } from "ioredis";
import type { HostOptions } from "../batch/options.ts";
import { createDefaultOutputPath } from "../batch/output-directory.ts";
import { validateModelPairings } from "../batch/provider.ts";
import { runWorkerTask } from "../batch/run-worker-task.ts";
import type { SharedRunner } from "../batch/shared-runner.ts";
import { isGitUrl } from "../git/location.ts";
import { ignoreError } from "../lib/errors.ts";
import { tryStat } from "../lib/fs.ts";
import type { JsonObject } from "../lib/json.ts";
import type { Config } from "../task/config/config.ts";
import { isSameTask, restoreTask } from "../task/restore.ts";
import type { Task } from "../task/task.ts";
import { getTaskFiles, listExtraPatches } from "../transcript/files.ts";
import { createLeaseReader, type LeaseReader } from "./lease.ts";
import type { OutageMonitor } from "./outages.ts";
import { sendPatches } from "./patch-transfer.ts";
import { jobSchema, POLL_INTERVAL_MS, RETENTION_SECONDS, redisKeys } from "./protocol.ts";

/** State shared by all jobs of one worker. */
export interface WorkerContext {
  redis: Redis;
  outages: OutageMonitor;
  sharedRunner: SharedRunner;
  log(message: string): void;
}

/**
 * Runs the job, streaming its events and then sending its patches. Throws if the worker rejects the job. Returns
 * undefined if `options.signal` aborts before the job starts.
 */
export async function runJob(job: Job, context: WorkerContext, options: HostOptions & { signal: AbortSignal }) {
  const { redis, outages, sharedRunner, log } = context;
  await using cleanup = new AsyncDisposableStack();
  const { data } = jobSchema.safeParse(job.data);
  if (!data) throw new Error("Unsupported job format. Run the same version of runner on the caller and the worker.");
  const { caller, needs, failures, memory, reusePolicy } = data;
  const task = validateTask(data.task, options.config);
  validateModelPairings([task], options.config);
  const [id, attempt] = [String(job.id), job.attemptsStarted];
  const lease = createLeaseReader(redis, outages, caller, id);
  await lease.waitForRenewal(options.signal);
  if (options.signal.aborted) return undefined;
  const leaseAbortController = new AbortController();
  cleanup.defer(() => leaseAbortController.abort());
  void lease.watchForTermination(leaseAbortController);

  const streamKey = redisKeys.getEventsKey(id, attempt);
  let lineCount = 0;
  let lastWrite: Promise<unknown> = Promise.resolve();
  function onLine(_taskId: string, line: string) {
    const pipeline = redis.pipeline().xadd(streamKey, ++lineCount, "line", line).expire(streamKey, RETENTION_SECONDS);
    lastWrite = pipeline.exec().catch(ignoreError);
  }

  // The task directory is the only copy of the work until the caller receives it, so it must outlive this process.
  const outputDirectory = createDefaultOutputPath(options.env);
  const directory = path.join(outputDirectory, task.id);
  await job.updateProgress({ host: os.hostname(), folder: directory });
  const signal = AbortSignal.any([options.signal, leaseAbortController.signal]);
  const decodedNeeds = needs.map((need) => ({ ...need, patch: Buffer.from(need.patch, "base64") }));
  const request = { task, failures, memory, reusePolicy, needs: decodedNeeds };
  const { result, hasUnsavedWork } = await runWorkerTask(
    request,
    { ...options, onLine },
    { sharedRunner, out: outputDirectory, signal },
  );

  const artifactPaths = result.artifacts?.map((artifact) => artifact.path) ?? [];
  const hasWork =
    hasUnsavedWork ||
    artifactPaths.length > 0 ||
    Boolean(tryStat(getTaskFiles(directory).patch)?.size) ||
    listExtraPatches(directory).length > 0;
  const logKeptDirectory = () =>
    log(`kept      ${task.id}: the caller may not have received the work saved in ${directory}`);
  try {
    await lastWrite;
    await sendPatches(redis, redisKeys.getPatchKey(id, attempt), directory, artifactPaths);
  } catch (error) {
    logKeptDirectory();
    throw error;
  }
  const removeOutputDirectory = () => fs.promises.rm(outputDirectory, { recursive: true });
  if (!hasWork) await removeOutputDirectory().catch(ignoreError);
  else if (hasUnsavedWork || options.signal.aborted) logKeptDirectory();
  else
    void waitForAcknowledgement(redis, redisKeys.getAcknowledgementKey(id, attempt), lease)
      .then((isAcknowledged) => (isAcknowledged ? removeOutputDirectory() : logKeptDirectory()))
      .catch(ignoreError);
  return result;
}

/** Waits until the caller acknowledges the attempt's patches (true) or its lease expires (false). */
async function waitForAcknowledgement(redis: Redis, acknowledgementKey: string, lease: LeaseReader): Promise<boolean> {
  for (; ; await sleep(POLL_INTERVAL_MS)) {
    // The caller acknowledges before it releases its lease, so read the lease first.
    const isExpired = await lease.isExpired();
    if (await redis.del(acknowledgementKey)) return true;
    if (isExpired) return false;
  }
}

/** Restores a job's task, and throws if it exceeds this worker's policy. Limits are clamped instead. */
function validateTask(requestedTask: JsonObject, config: Config): Task {
  const task = restoreTask(requestedTask, config);
  if (!isGitUrl(task.repo)) throw new Error("The task's `repo` is a local path. A queued task requires a git URL.");
  const restrictedKeys = Object.entries(task)
    .filter(([key, allowed]) => key !== "limits" && !isSameTask(requestedTask, { ...requestedTask, [key]: allowed }))
    .map(([key]) => key.replace("mcpServers", "mcp_servers"));
  if (restrictedKeys.length === 0) return task;
  const keyList = restrictedKeys.join(", ");
  throw new Error(`The task exceeds this worker's policy in: ${keyList}. Restrict the task or relax the policy.`);
}
