import path from "node:path";
import { listDirectory, writeFileAtomically } from "../lib/fs.ts";
import type { TaskResult } from "./events.ts";

/** The report files at the root of an output directory. */
export const REPORT_FILES = {
  summary: "summary.json",
  html: "report.html",
  junit: "junit.xml",
  sarif: "findings.sarif",
} as const;

/** The subdirectory of an output directory to which previous results are moved. */
export const ARCHIVE_DIRECTORY = ".earlier";
/** Follows the time in the name of a subdirectory of `ARCHIVE_DIRECTORY` that `batch --resume` created. */
export const RESUME_ARCHIVE_SUFFIX = "_resume";

/** Returns the paths of the files in a task's output `directory`. */
export const getTaskFiles = (directory: string) => ({
  transcript: path.join(directory, "transcript.jsonl"),
  result: path.join(directory, "result.json"),
  patch: path.join(directory, "changes.patch"),
  transformPatch: path.join(directory, "transform.patch"),
  message: path.join(directory, "message.md"),
  artifacts: path.join(directory, "artifacts"),
});

export const isExtraPatchName = (name: string): boolean => /^(stash|branch|attempt)-[0-9a-f]{12}\.patch$/.test(name);

/** Lists the patch files next to changes.patch: the agent's stashes, other branches and other attempts. */
export const listExtraPatches = (directory: string): string[] =>
  listDirectory(directory).flatMap((entry) => (entry.isFile() && isExtraPatchName(entry.name) ? [entry.name] : []));

export function writeResult(directory: string, result: TaskResult): void {
  const files = getTaskFiles(directory);
  writeFileAtomically(files.message, result.message ? `${result.message}\n` : "");
  writeFileAtomically(files.result, `${JSON.stringify(result, null, 2)}\n`);
}
