// Classifies a patch's changes by reading the starting tree. It runs no checks.

import type { CheckContext } from "../../checks/context.ts";
import type { CheckRun } from "../../checks/run-command.ts";
import type { PatchedFile } from "../../patch/parse.ts";
import type { SuspiciousLine } from "../../transcript/events.ts";
import type { WorkspaceConfig } from "../../workspace/config.ts";
import {
  createCachedStartingFileReader,
  createStartingFileReader,
  type ReadFiles,
} from "../../workspace/diff/starting-files.ts";
import { getFilePermissions } from "../../workspace/permissions.ts";
import { type ChangedSource, readChangedSources } from "../experiments/changed-sources.ts";
import { findSuspiciousLines } from "../suspicious-code.ts";
import { type CheckCommands, resolveCheckCommands } from "./check-commands.ts";
import { listFailingTestFiles } from "./compare-runs.ts";
import { type SplitFile, splitPatch } from "./split-patch.ts";
import { getStartingSymlinks } from "./symlinks.ts";
import { analyzeFileUsage, type FileUsage } from "./usage/file-usage.ts";
import { SEARCH_LIMITS } from "./usage/nearby-files.ts";

export interface AnalysisInput {
  workspaceConfig: WorkspaceConfig;
  parts: PatchedFile[];
  baselineRuns: CheckRun[];
  /** The files that have merge conflicts in the starting tree. */
  conflicts: string[];
}

export interface PatchAnalysis {
  commands: CheckCommands;
  usage: FileUsage;
  files: SplitFile[];
  sources: ChangedSource[];
  suspicious: SuspiciousLine[];
}

export async function analyzePatch(
  { task, workspaces }: CheckContext,
  { workspaceConfig, parts, baselineRuns, conflicts }: AnalysisInput,
): Promise<PatchAnalysis> {
  using cleanup = new DisposableStack();
  // This workspace only provides an object directory for reading the starting tree. Its sandbox never starts.
  const workspace = cleanup.adopt(workspaces.open(workspaceConfig, "nothing", getFilePermissions(task)), (workspace) =>
    workspaces.discard(workspace),
  );
  const { checkout } = workspace.config;
  const links = getStartingSymlinks(checkout);
  const patchedPaths = parts.flatMap(({ paths }) => paths);
  const commands = await resolveCheckCommands(
    task,
    patchedPaths,
    links.wrapReader(createCachedStartingFileReader(workspace)),
  );
  const usage = await analyzeFileUsage(
    parts,
    commands,
    checkout.files,
    createStartingFileReader(workspace, SEARCH_LIMITS),
  );

  // The usage analysis has read every changed file and the tests near it, except those that exceed its limits.
  const readFiles: ReadFiles = async (names) => {
    const texts = await createStartingFileReader(workspace)(names.filter((name) => !usage.texts.has(name)));
    return new Map(
      names.flatMap((name) => {
        const text = usage.texts.get(name) ?? texts.get(name);
        return text === undefined ? [] : [[name, text]];
      }),
    );
  };
  const testFiles = [...new Set(baselineRuns.flatMap(listFailingTestFiles))];
  const files = await splitPatch(parts, commands, usage, readFiles, { conflicts, testFiles, links });
  const sources = await readChangedSources(files, readFiles);
  const suspicious = await findSuspiciousLines({ files, baselineRuns, trackedFiles: checkout.files, readFiles });
  return { commands, usage, files, sources, suspicious };
}
