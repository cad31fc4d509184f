import path from "node:path";
import { getErrorMessage } from "../lib/errors.ts";
import { writeFileAtomically } from "../lib/fs.ts";
import { REPORT_FILES } from "../transcript/files.ts";
import { readTranscript } from "../transcript/read.ts";
import { createEmptyResult } from "../transcript/result.ts";
import { buildPage, type ReadableTask } from "./html/page-data.ts";
import { renderJunitChunks } from "./junit.ts";
import { computeReplacedRuns } from "./ledger/replaced-runs.ts";
import { buildSarif } from "./sarif.ts";
import type { BatchSummary } from "./summary-schema.ts";
import { computeTotals } from "./totals.ts";

/** Writes summary.json, report.html, junit.xml and any SARIF file from the transcripts in `taskDirectories`. */
export async function writeReports(outputDirectory: string, taskDirectories: readonly string[]): Promise<BatchSummary> {
  return writeTaskReports(outputDirectory, taskDirectories.map(createDirectoryReader));
}

export function writeTaskReports(outputDirectory: string, tasks: readonly ReadableTask[]): BatchSummary {
  const page = buildPage(outputDirectory, tasks);
  const replacedRuns = computeReplacedRuns(outputDirectory);
  const totals = { ...computeTotals(page.results), ...(replacedRuns && { replaced_runs: replacedRuns }) };
  const summary: BatchSummary = { version: 1, tasks: page.results, totals };
  writeFileAtomically(path.join(outputDirectory, REPORT_FILES.html), page.renderChunks(summary.totals));
  writeFileAtomically(path.join(outputDirectory, REPORT_FILES.junit), renderJunitChunks(summary));
  const sarif = buildSarif(summary.tasks);
  if (sarif) writeFileAtomically(path.join(outputDirectory, REPORT_FILES.sarif), `${JSON.stringify(sarif, null, 2)}\n`);
  writeFileAtomically(path.join(outputDirectory, REPORT_FILES.summary), `${JSON.stringify(summary, null, 2)}\n`);
  return summary;
}

/** A missing or corrupt transcript becomes an error result for that task; other tasks are still reported. */
const createDirectoryReader = (directory: string): ReadableTask => ({
  directory,
  read(onEvent) {
    try {
      return readTranscript(directory, onEvent).result;
    } catch (error) {
      const detail = `The task's transcript cannot be read. Run the task again. ${getErrorMessage(error)}`;
      return { ...createEmptyResult(path.basename(directory)), detail, steps: null, usage: null, cost: null };
    }
  },
});
