import fs from "node:fs";
import path from "node:path";
import { findRepositoryRoot, isGitUrl } from "../git/location.ts";
import { describeWriteError, ensureWritableDirectory } from "../lib/directories.ts";
import { type Env, getRunnerStateDirectory } from "../lib/env.ts";
import { InvalidInputError } from "../lib/errors.ts";
import { resolveRealPath } from "../lib/fs.ts";
import type { Task } from "../task/task.ts";
import { ARCHIVE_DIRECTORY, REPORT_FILES, RESUME_ARCHIVE_SUFFIX } from "../transcript/files.ts";
import { isRunnerJsonFile, isRunnerTaskDirectory } from "../transcript/read.ts";
import { tryLock, type Unlock } from "./lock.ts";

const REPORT_NAMES: string[] = Object.values(REPORT_FILES);

/** An output directory that this run has locked. */
export interface OutputDirectory {
  path: string;
  /** The directory for the reports: `path`, or the task's directory if `path` is not a batch's output. */
  reportsPath: string;
  /** The ids of the tasks that have results in it. */
  listTaskIds(): string[];
  /** Moves these tasks' results, and the reports that describe them, to `.earlier/<time>/`. */
  archiveResults(ids: string[]): void;
  unlock(): void;
}

/** A task from `runner report` has no repository. */
type OutputTask = Pick<Task, "id"> & Partial<Pick<Task, "repo">>;

/** Creates a new output directory under the user's state directory. */
export function createDefaultOutputPath(env: Env): string {
  const runs = path.join(getRunnerStateDirectory(env), "runs");
  requireWritable(runs, "Fix the cause, or set XDG_STATE_HOME to a writable directory.");
  return createTimestampedDirectory(runs);
}

export async function lockOutputDirectory(
  requestedPath: string,
  tasks: OutputTask[],
  { isResume = false } = {},
): Promise<OutputDirectory> {
  requireWritable(requestedPath, "Fix the cause, or pass another --out.");
  const out = fs.realpathSync(requestedPath);
  const repos = [...new Set(tasks.flatMap((task) => task.repo ?? []))].filter((repo) => !isGitUrl(repo));
  if (repos.some((repo) => resolveRealPath(findRepositoryRoot(repo) ?? repo) === out)) {
    throw new InvalidInputError(
      `${out} is the root of a task's repository. Set --out to a subdirectory or to another directory.`,
    );
  }
  const unlock = await lockOrThrow(out);
  const names = fs.readdirSync(out);
  const conflictingEntry = findConflictingEntry(out, names, tasks);
  if (conflictingEntry) {
    unlock();
    throw new InvalidInputError(
      `${path.join(out, conflictingEntry)} would be overwritten, and is not runner's output. Pass another --out.`,
    );
  }
  // Only an empty directory is hidden from git, because a user's files must stay in `git status`.
  if (names.length === 0) hideFromGit(out);
  return createOutputDirectory(out, unlock, isResume ? RESUME_ARCHIVE_SUFFIX : "");
}

/** Locks the batch output that contains a task's directory. A directory that was copied out gets its own reports. */
export async function lockTaskDirectory(directory: string): Promise<OutputDirectory> {
  requireWritable(directory, "Fix the cause, or resume a copy in a writable location.");
  const out = path.dirname(directory);
  const isBatchEntry = (name: string) => name.startsWith(".") || isRunnerTaskDirectory(path.join(out, name));
  const inBatch =
    hasRunnerSummary(out) || (!fs.existsSync(path.join(out, ".git")) && fs.readdirSync(out).every(isBatchEntry));
  if (inBatch) return createOutputDirectory(out, await lockOrThrow(out));
  hideFromGit(directory);
  return {
    ...createOutputDirectory(out, await lockOrThrow(out)),
    reportsPath: directory,
    listTaskIds: () => [path.basename(directory)],
  };
}

function hideFromGit(directory: string): void {
  const file = path.join(directory, ".gitignore");
  if (!fs.existsSync(file)) fs.writeFileSync(file, "*\n");
}

async function lockOrThrow(out: string): Promise<Unlock> {
  const unlock = await tryLock(out);
  if (!unlock) throw new InvalidInputError(`Another run is using ${out}. Wait for it to end, or pass another --out.`);
  return unlock;
}

function createOutputDirectory(out: string, unlock: Unlock, archiveSuffix = ""): OutputDirectory {
  let archivePath: string | undefined;
  return {
    path: out,
    reportsPath: out,
    unlock,
    listTaskIds: () => fs.readdirSync(out).filter((name) => isRunnerTaskDirectory(path.join(out, name))),
    archiveResults(ids) {
      for (const name of [...ids, ...REPORT_NAMES].filter((entry) => fs.existsSync(path.join(out, entry)))) {
        archivePath ??= createTimestampedDirectory(path.join(out, ARCHIVE_DIRECTORY), archiveSuffix);
        fs.renameSync(path.join(out, name), path.join(archivePath, name));
      }
    },
  };
}

/** Returns the first entry that this run would overwrite and that runner did not write. */
function findConflictingEntry(out: string, names: string[], tasks: OutputTask[]): string | undefined {
  const ids = new Set(tasks.map((task) => task.id));
  const isTaskOutput = (name: string) => isRunnerTaskDirectory(path.join(out, name));
  const conflict = names.find(
    (name) => ids.has(name) && !isTaskOutput(name) && !isEmptyDirectory(path.join(out, name)),
  );
  if (conflict || names.some(isTaskOutput) || hasRunnerSummary(out)) return conflict;
  return names.find((name) => REPORT_NAMES.includes(name));
}

const hasRunnerSummary = (out: string) => isRunnerJsonFile(path.join(out, REPORT_FILES.summary));

const isEmptyDirectory = (file: string) => fs.lstatSync(file).isDirectory() && fs.readdirSync(file).length === 0;

/** Creates a directory in `parent`, with a name that sorts by time. */
function createTimestampedDirectory(parent: string, suffix = ""): string {
  fs.mkdirSync(parent, { recursive: true });
  return fs.mkdtempSync(path.join(parent, `${new Date().toISOString().replace(/:|\.\d+/g, "")}${suffix}-`));
}

/** Creates `directory` if needed, and detects a full disk before any model call or change to saved results. */
function requireWritable(directory: string, hint: string): void {
  try {
    ensureWritableDirectory(directory);
  } catch (error) {
    throw new InvalidInputError(`Results cannot be written to ${directory}: ${describeWriteError(error)}. ${hint}`);
  }
}
