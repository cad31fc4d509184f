// Reads the output of the trusted tasks from untrusted directories.

import fs from "node:fs";
import path from "node:path";
import { createItemSelector } from "../batch/select.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { PublishNote } from "../publish/notes.ts";
import { readTaskOutput, type TaskOutput } from "../publish/task-output.ts";
import { createItemTasks } from "../task/items.ts";
import type { Task } from "../task/task.ts";
import { getTaskFiles } from "../transcript/files.ts";
import type { ActionInvocation } from "./invocation.ts";

/** A `for_each` task is followed by its item tasks. Missing or corrupt output adds an error to `notes`. */
export async function findTaskOutputs(
  { env, secrets, inputs }: ActionInvocation,
  tasks: Task[],
  directories: string[],
  notes: PublishNote[],
): Promise<TaskOutput[]> {
  const selectItems = await createItemSelector(tasks, inputs);

  function readTaskOutputs(task: Task): TaskOutput[] {
    try {
      const taskDirectories = directories
        .map((out) => path.join(out, task.id))
        .filter((taskDirectory) => fs.existsSync(getTaskFiles(taskDirectory).result));
      if (taskDirectories.length === 0) throw new Error("no output found. See the log of the job that ran the task.");
      if (taskDirectories.length > 1 && !task.forEach)
        throw new Error(
          "several steps ran the task. Set a distinct `comment-key` on each pair of `run` and `publish` steps.",
        );
      const outputs = taskDirectories.map((directory) => readTaskOutput(directory, task, env, secrets));
      return task.forEach ? expandItemOutputs(task, outputs) : outputs;
    } catch (error) {
      notes.push({ level: "error", text: `${task.id}: ${getErrorMessage(error)}` });
      return [];
    }
  }

  /** Each shard evaluates `for_each` separately. An item counts as removed only if no shard lists it. */
  function expandItemOutputs(template: Task, listOutputs: TaskOutput[]): TaskOutput[] {
    const items = new Map(
      listOutputs.flatMap(({ result }) => createItemTasks(template, result) ?? []).map((item) => [item.id, item]),
    );
    const lines = [...items.values()].flatMap(({ item }) => item?.line ?? []);
    const listOutput =
      listOutputs.find(({ result }) => result.exit_code !== 0) ??
      listOutputs.find(({ result }) => result.items?.length) ??
      listOutputs[0];
    const mergedOutputs = listOutput
      ? [{ ...listOutput, result: { ...listOutput.result, items: listOutput.result.items && lines } }]
      : [];
    return [...mergedOutputs, ...selectItems(template, [...items.values()]).flatMap(readTaskOutputs)];
  }

  return tasks.flatMap(readTaskOutputs);
}
