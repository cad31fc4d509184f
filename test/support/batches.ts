import type { ModelRequest } from "./model-server.ts";

/** Creates a task for each id. Its prompt contains `THREAD-<id>`, so each has a separate thread in the model server. */
export const createTasks = (...ids: string[]) => Object.fromEntries(ids.map((id) => [id, { prompt: `THREAD-${id}` }]));

export const listThreads = (run: { requests: ModelRequest[] }) =>
  [...new Set(run.requests.map((request) => request.thread))].sort();

export const getStatuses = (run: { readSummary(): any }) =>
  Object.fromEntries(run.readSummary().tasks.map((task: any) => [task.id, task.status]));

/** A promise that never settles. As a step's `delay`, it blocks the reply forever. */
export const NEVER = new Promise<never>(() => {});
