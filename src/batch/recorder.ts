import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { getErrorMessage } from "../lib/errors.ts";
import type { Secrets } from "../lib/secrets.ts";
import { emitThreadStarted } from "../run/thread.ts";
import type { Task } from "../task/task.ts";
import type { Event, TaskResult } from "../transcript/events.ts";
import { getTaskFiles, writeResult } from "../transcript/files.ts";
import { readTranscript } from "../transcript/read.ts";
import { createEmptyResult } from "../transcript/result.ts";
import { TaskTermination, type TerminationFields } from "../transcript/termination.ts";
import { openTranscript } from "../transcript/writer.ts";

/** Records a termination that the batch decided. It appends to the task's transcript, or creates one. */
export type Recorder = (task: Task, termination: TerminationFields) => TaskResult;

export function createRecorder(
  out: string,
  getSecrets: (task: Task) => Secrets,
  onEvent: (id: string, event: Event, line: string) => void,
): Recorder {
  function writeTermination(task: Task, termination: TerminationFields): TaskResult {
    const directory = path.join(out, task.id);
    const files = getTaskFiles(directory);
    const saved = fs.existsSync(files.transcript) ? readTranscript(directory) : undefined;
    const previousResult = saved?.task && saved.result;
    const { emit, getResult, close } = openTranscript(files.transcript, {
      secrets: getSecrets(task),
      append: previousResult,
      onEvent: (event, line) => onEvent(task.id, event, line),
    });
    if (!previousResult) emitThreadStarted(emit, task, randomUUID(), false);
    const { verified, message, output } = getResult();
    emit({ type: "task.completed", ...termination, verified, message, output, duration_ms: 0 });
    close();
    fs.appendFileSync(files.patch, "");
    writeResult(directory, getResult());
    return getResult();
  }

  return (task, termination) => {
    try {
      return writeTermination(task, termination);
    } catch (error) {
      // A full disk must not prevent the other tasks from completing.
      const detail = getSecrets(task).mask(
        `${termination.detail} The result could not be written: ${getErrorMessage(error)}.`,
      );
      return { ...createEmptyResult(task.id), ...new TaskTermination("output_error", detail).resultFields };
    }
  };
}
