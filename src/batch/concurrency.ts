// Computes the maximum number of concurrent tasks.

import { tryReadFile } from "../lib/fs.ts";
import type { Task } from "../task/task.ts";

/** Tasks mostly wait for the model. Their builds queue for the CPU, and a rate limit pauses them all. */
export const DEFAULT_CONCURRENCY = 32;
export const DEFAULT_REMOTE_CONCURRENCY = 100;

/** File descriptor estimates. A task's are for its transcript, its request and its git commands. */
const [FILES_FOR_RUNNER, FILES_PER_SANDBOX, FILES_PER_TASK] = [128, 10, 6];

/** Lowers `requested` to fit this process's limit on open files, with a warning if that delays a task. */
export function computeLocalConcurrency(
  tasks: Task[],
  requested: number | undefined,
  warn: (text: string) => void,
): number {
  const maxOpenFiles = Number(/^Max open files +(\d+)/m.exec(tryReadFile("/proc/self/limits") ?? "")?.[1] ?? Infinity);
  const sandboxCount = tasks.reduce((max, { mcpServers }) => Math.max(max, 1 + Object.keys(mcpServers).length), 1);
  const filesPerTask = FILES_PER_TASK + FILES_PER_SANDBOX * sandboxCount;
  const maxTasks = Math.max(1, Math.floor((maxOpenFiles - FILES_FOR_RUNNER) / filesPerTask));
  const concurrency = requested ?? DEFAULT_CONCURRENCY;
  if (maxTasks < Math.min(concurrency, tasks.some(({ forEach }) => forEach) ? Infinity : tasks.length))
    warn(`The open file limit lowers the concurrency to ${maxTasks}. Raise the limit with \`ulimit -n\`.\n`);
  return Math.min(concurrency, maxTasks);
}
