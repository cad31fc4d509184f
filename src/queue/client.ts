import path from "node:path";
import { Queue } from "bullmq";
import type { RemoteRunner, TaskHooks } from "../batch/scheduler.ts";
import { ignoreError } from "../lib/errors.ts";
import type { Secrets } from "../lib/secrets.ts";
import type { Task } from "../task/task.ts";
import { type HistoryItem, isToolCall } from "../transcript/items.ts";
import { createLease } from "./lease.ts";
import { connectRedis, QUEUE_NAME } from "./protocol.ts";
import { runRemoteTask } from "./remote-task.ts";
import { openRemoteTranscript } from "./remote-transcript.ts";
import { watchQueue } from "./watch.ts";

/** Timeouts for Redis to respond, and for a worker to appear while Redis is up. */
const TIMEOUTS = { redisMs: 10 * 60_000, workerMs: 30_000 };

export async function connectQueue(
  url: string,
  getSecrets: (task: Task) => Secrets,
  { redisMs, workerMs } = TIMEOUTS,
): Promise<RemoteRunner> {
  const redis = await connectRedis(url, redisMs);
  const queue = new Queue(QUEUE_NAME, { connection: redis }).on("error", ignoreError);
  const lease = createLease(redis);
  const watcher = watchQueue(redis, queue, lease, workerMs);

  return {
    async run(request, outputDirectory, hooks) {
      const { task } = request;
      const directory = path.join(outputDirectory, task.id);
      const transcript = openRemoteTranscript(task, directory, getSecrets(task), (event, line) => {
        hooks.onEvent(event, line);
        if (event.type === "model.response" || event.type === "audit.response") countStep(event, hooks);
      });
      return runRemoteTask({ url, redis, queue, lease, watcher }, { request, directory, transcript, hooks });
    },
    close() {
      watcher.outages.stop();
      redis.disconnect();
    },
  };
}

/** Workers cannot check the batch's step limit, so the caller does. A tool call at the limit stops the batch. */
function countStep({ items }: { items: HistoryItem[] }, { batchBudget, stopBatch }: TaskHooks): void {
  batchBudget.countStep();
  const termination = batchBudget.findReachedLimit("steps");
  if (termination && items.some(isToolCall)) stopBatch(termination);
}
