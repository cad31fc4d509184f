import fs from "node:fs";
import path from "node:path";
import { getErrorMessage, InvalidInputError } from "../../lib/errors.ts";
import { asJsonObject, asString, type JsonObject } from "../../lib/json.ts";
import { toSafeId } from "../../task/ids.ts";
import { getTaskFiles } from "../../transcript/files.ts";
import { findTaskDirectories, type JsonLine, readJsonLines } from "../../transcript/read.ts";
import { findStartEvent, type ImportedTranscript, requireSupportedVersion } from "./parse.ts";

/** One task's transcript, from a task directory or a standalone file. */
export interface TranscriptSource extends ImportedTranscript {
  /** Real path of the task directory or standalone file. */
  sourcePath: string;
  /** Null for a standalone file. */
  directory: string | null;
  threadId: string | undefined;
  /** Ranks copies of a thread: bytes for a directory and lines for a file, so the copy that has the patch wins. */
  size: number;
}

/** Finds the transcripts in `inputPath`: a file, a task directory, or any directory, searched recursively. */
export function findTranscriptSources(inputPath: string): TranscriptSource[] {
  let sources: TranscriptSource[];
  try {
    const sourcePath = fs.realpathSync(inputPath);
    const directory = path.dirname(sourcePath);
    if (fs.statSync(sourcePath).isDirectory()) sources = findTaskDirectories(sourcePath).map(readDirectorySource);
    else
      sources =
        sourcePath === getTaskFiles(directory).transcript
          ? [readDirectorySource(directory)]
          : readFileSources(sourcePath);
  } catch (error) {
    if (error instanceof InvalidInputError) throw error;
    throw new InvalidInputError(
      `${inputPath} cannot be read (${getErrorMessage(error)}). Specify an output directory or a transcript.`,
    );
  }
  if (sources.length > 0) return sources;
  throw new InvalidInputError(
    `${inputPath} contains no transcript. Specify an output directory (unzipped), a transcript.jsonl, or the output of \`codex exec --json\` in UTF-8.`,
  );
}

/** Reads the task id and thread id from an unvalidated `thread.started` event. */
function readIdentity(
  startEvent: JsonObject | undefined,
  file: string,
  defaultId: string,
): Pick<TranscriptSource, "id" | "threadId"> {
  requireSupportedVersion(startEvent, file);
  const id = toSafeId(asString(asJsonObject(startEvent?.task).id) || defaultId);
  return { id, threadId: asString(startEvent?.thread_id) || undefined };
}

function readDirectorySource(directory: string): TranscriptSource {
  const file = getTaskFiles(directory).transcript;
  const readLines = () => readJsonLines(file);
  const identity = readIdentity(findStartEvent(readLines()), file, path.basename(directory));
  return { ...identity, sourcePath: directory, directory, size: fs.statSync(file).size, readLines };
}

/** Output of `runner batch --json` contains several tasks, so lines are grouped by `task_id`. */
function readFileSources(file: string): TranscriptSource[] {
  const linesByTask = new Map<unknown, JsonLine[]>();
  let taskId: unknown;
  for (const line of readJsonLines(file)) {
    taskId = asJsonObject(line.value).task_id ?? taskId;
    if (!linesByTask.has(taskId)) linesByTask.set(taskId, []);
    linesByTask.get(taskId)?.push(line);
  }
  return [...linesByTask.values()].flatMap((lines) => {
    const startEvent = findStartEvent(lines);
    if (!startEvent) return [];
    const identity = readIdentity(startEvent, file, path.parse(file).name);
    return [{ ...identity, sourcePath: file, directory: null, size: lines.length, readLines: () => lines }];
  });
}
