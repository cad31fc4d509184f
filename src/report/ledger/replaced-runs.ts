import path from "node:path";
import { listDirectory } from "../../lib/fs.ts";
import { RESUME_ARCHIVE_SUFFIX } from "../../transcript/files.ts";
import type { BatchTotals } from "../summary-schema.ts";
import { findArchives, readLedger } from "./runs.ts";
import { computeStats } from "./stats.ts";

/** Totals the runs that `batch --resume` replaced in the current batch. Those of previous batches are not read. */
export function computeReplacedRuns(outputDirectory: string): BatchTotals["replaced_runs"] {
  const directories = findArchives([outputDirectory]).flatMap((archive) => {
    const names = listDirectory(archive)
      .flatMap((entry) => (entry.isDirectory() ? entry.name : []))
      .sort();
    // Any other run that archives results starts a new batch.
    const batchStartIndex = names.findLastIndex((name) => !name.includes(`${RESUME_ARCHIVE_SUFFIX}-`));
    return names.slice(batchStartIndex + 1).map((name) => path.join(archive, name));
  });
  const ledger = readLedger(directories);
  const { runs, cost, known_cost } = computeStats(ledger.runs, [], 0).totals;
  return runs > 0 ? { runs, cost: ledger.errors.length > 0 ? null : cost, known_cost } : undefined;
}
