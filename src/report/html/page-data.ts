// Builds report.html: the prebuilt page, a JSON block for the overview, one for each task, and an end marker.
// In that order, a truncated file still lists its tasks.

import fs from "node:fs";
import path from "node:path";
import { stripControlCharacters } from "../../lib/text.ts";
import { truncateWithEllipsis } from "../../lib/truncate.ts";
import type { Event, TaskResult } from "../../transcript/events.ts";
import { getTaskFiles } from "../../transcript/files.ts";
import { isReported } from "../../transcript/result.ts";
import { getProofLabel, getReasonLabel } from "../format.ts";
import type { BatchTotals } from "../summary-schema.ts";
import { createSizeBudget, MAX_PAGE_LENGTH, truncateTaskData } from "./size-budget.ts";
import { createTaskCollector } from "./task-data.ts";
import type { SavedOverview, SavedRow, TaskData } from "./types.ts";

export interface ReadableTask {
  directory: string;
  /** Passes each event to `onEvent` and returns the result. May be called twice. */
  read(onEvent: (event: Event) => void): TaskResult;
}

const MAX_DETAIL_LENGTH = 200;

/** Escapes `<` so that no string in the JSON can close the script element. */
const renderJsonBlock = (id: string, data: SavedOverview | TaskData) =>
  `<script type="application/json" id="${id}">${JSON.stringify(data).replaceAll("<", "\\u003c")}</script>\n`;

function collectTaskData({ directory, read }: ReadableTask) {
  const { addEvent, buildTaskData } = createTaskCollector();
  const result = read(addEvent);
  return { result, ...buildTaskData(result, getTaskFiles(directory).patch) };
}

/**
 * Returns the tasks' results and a generator of the page's chunks. Truncation needs the sizes of all tasks, so there
 * are two passes: tasks within `MAX_PAGE_LENGTH` stay in memory, and the rest are read again.
 */
export function buildPage(outputDirectory: string, tasks: readonly ReadableTask[]) {
  const budget = createSizeBudget();
  let totalLength = 0;
  const reportedTasks = tasks.flatMap((task) => {
    const { data, ...collected } = collectTaskData(task);
    if (!isReported(collected.result)) return [];
    totalLength += budget.measureTask(data);
    const [downloadLength, findings] = [data.download?.length ?? 0, listFindingTexts(data)];
    return [
      { ...collected, task, downloadLength, findings, cachedData: totalLength <= MAX_PAGE_LENGTH ? data : undefined },
    ];
  });

  function* renderChunks(totals: BatchTotals) {
    // scripts/bundle-page.mjs builds this file from page/.
    yield fs.readFileSync(path.join(import.meta.dirname, "report-page.html"));
    const limits = budget.computeLimits();
    const rows = reportedTasks.map(
      ({ task, result, patch, billedRequests, downloadLength, findings }, index): SavedRow => ({
        ...toRowFields(result),
        index,
        directory: path.relative(outputDirectory, task.directory),
        patch,
        hasDownload: downloadLength > 0 && downloadLength <= limits.download,
        findings,
        billedRequests,
      }),
    );
    yield renderJsonBlock("overview", { rows, totals, outputDirectory: path.resolve(outputDirectory) });
    for (const [index, { task, cachedData }] of reportedTasks.entries()) {
      const data = cachedData ?? collectTaskData(task).data;
      truncateTaskData(limits, data);
      yield renderJsonBlock(`task-${index}`, data);
    }
    yield '<template id="end"></template>\n';
  }

  return { results: reportedTasks.map(({ result }) => result), renderChunks };
}

const listFindingTexts = ({ review, result }: TaskData): string[] =>
  [
    ...(review?.findings ?? []).map(({ location, title, body }) => `${location}: ${title}. ${body}`),
    ...(result.proposals?.issues ?? []).map(({ path, title, body }) => `${path ? `${path}: ` : ""}${title}. ${body}`),
  ].map(toSingleLine);

const toSingleLine = (text: string) => stripControlCharacters(text).replace(/\s+/g, " ");

function toRowFields(result: TaskResult) {
  const { id, status, reason, verified, review, replayed, patch_from, pull_request, steps, duration_ms } = result;
  return {
    id,
    status,
    reason,
    verified,
    review,
    replayed,
    patch_from,
    pull_request,
    steps,
    duration_ms,
    detail: truncateWithEllipsis(toSingleLine(result.detail), MAX_DETAIL_LENGTH),
    reasonLabel: getReasonLabel(result),
    proofLabel: getProofLabel(result),
    attemptCount: 1 + (result.other_attempts?.length ?? 0),
    isUncommitted: Boolean(result.start?.uncommitted),
    changes: result.changes && { ...result.changes, files: result.changes.files.length },
    paths: result.changes?.files.flatMap(({ path, old_path }) => (old_path ? [path, old_path] : path)) ?? [],
  };
}
