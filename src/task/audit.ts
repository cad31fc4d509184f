import { shouldPublishChange, type Task } from "./task.ts";

/** Returns undefined if the audit is disabled. Defaults to the last of `models`, which is the most capable. */
export function getAuditModel(task: Task): string | undefined {
  const { audit, models } = task;
  if (typeof audit === "string") return audit;
  const isPublished = shouldPublishChange(task) || task.dependentBranches !== undefined;
  return (audit ?? isPublished) ? models.at(-1) : undefined;
}
