// The run from which a pull request was created. It is stored in a hidden block of the body, which outlives the branch.

import * as z from "zod";
import { hashKey, readJsonBlock, upsertJsonBlock } from "../github/comments.ts";
import { getGroupName } from "../task/pull-group.ts";
import type { Task } from "../task/task.ts";
import { getStartCommit, getStartTime, type TaskOutput } from "./task-output.ts";

const stateSchema = z.object({
  version: z.literal(1),
  /** See `computeJobKey`. */
  job: z.string(),
  /** The start commit and start time of the task's last run. */
  start: z.hex(),
  at: z.iso.datetime(),
  /** Whether the change passed, its audit included. */
  passed: z.boolean(),
  /** The hash of the title that the runner last set, to detect edits by users. */
  title: z.string().optional(),
  /** For an item, the hash of the id of its `for_each` task. */
  list: z.string().optional(),
  /** The hash of the name of the tasks that share its `max_open`. Absent in older state. */
  group: z.string().optional(),
  /** The branch that the task ran on. In a stack, the pull request's own base differs. Absent in older state. */
  base: z.string().optional(),
  /** The issue or discussion that the task ran for. */
  issue: z.int().optional(),
  /** The start time of the first run whose list lacked the item, until a list has it again. */
  unlisted_at: z.iso.datetime().optional(),
  /** Set if the runner closed the pull request, which is not a rejection. */
  obsolete: z.literal(true).optional(),
  /** The reopen count when the runner closed it. A higher count means that a user closed it last. */
  reopen_count: z.int().optional(),
});

export type PullState = z.infer<typeof stateSchema>;

/** Hashes the task's prompts, instructions and transform. */
export const computeJobKey = ({ turns, instructions, transform }: Task): string =>
  hashKey(
    turns.map(({ prompt }) => prompt),
    instructions,
    transform,
  );

export const computeTitleKey = (title: string): string => hashKey("title", title.trim());

export const computeListKey = (id: string): string => hashKey("list", id);

export const computeGroupKey = (task: Task): string => hashKey("group", getGroupName(task));

/** Returns undefined if the state block is missing or invalid. */
export const readPullState = ({ body }: { body?: string | null }): PullState | undefined =>
  stateSchema.safeParse(readJsonBlock(body ?? "", "state")).data;

export const writePullState = (body: string, state: PullState): string => upsertJsonBlock(body, "state", state);

/** One task may run for several bases and issues, with a pull request for each. */
export type PullScope = Pick<PullState, "base" | "issue">;

export function createPullState(taskOutput: TaskOutput, scope: PullScope = {}): PullState {
  const { task, result } = taskOutput;
  return {
    version: 1,
    job: computeJobKey(task),
    start: getStartCommit(taskOutput) ?? "",
    at: getStartTime(taskOutput),
    passed: result.status === "passed" && result.audit?.objections !== null,
    group: computeGroupKey(task),
    ...(task.item && { list: computeListKey(task.item.list) }),
    ...scope,
  };
}

/** Whether a run that began later than this one has been published. */
export const isSuperseded = (taskOutput: TaskOutput, pull: { body?: string | null }): boolean =>
  (readPullState(pull)?.at ?? "") > getStartTime(taskOutput);
