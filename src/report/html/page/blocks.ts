// Reads the JSON blocks that page-data.ts embeds.
import { stripControlCharacters } from "../../../lib/text.ts";
import type { SavedOverview, SavedRow, TaskData } from "../types.ts";
import { type CostSplit, createCostSplitter } from "./cost-split.ts";
import { decodeUrlComponent } from "./route.ts";

export type OverviewRow = SavedRow & {
  costSplit: CostSplit;
  /** False if the file is truncated before the end of the task's block. */
  hasData: boolean;
  /** The absolute path of the task's directory. Undefined if the page is no longer in the output directory. */
  localDirectory: string | undefined;
};
export type Overview = Pick<SavedOverview, "totals"> & { rows: OverviewRow[] };

/** Keys of code and paths, which stay verbatim. Their invisible characters are escaped when rendered. */
const VERBATIM_KEYS = new Set([
  "diff",
  "text",
  "suggestion",
  "path",
  "old_path",
  "location",
  "directory",
  "outputDirectory",
  "download",
]);

/** Strips escape codes from all other strings, so that search matches the displayed text. */
const readJsonBlock = (id: string) =>
  JSON.parse(document.getElementById(id)?.textContent ?? "", (key, value) =>
    typeof value === "string" && !VERBATIM_KEYS.has(key) ? stripControlCharacters(value) : value,
  );

/** Every block is followed by another, or by the end marker. */
export const isBlockComplete = (id: string): boolean => Boolean(document.getElementById(id)?.nextElementSibling);

/** Computes the cost breakdown in the browser, which keeps that work out of the run. */
export function readOverview(): Overview {
  const { rows, totals, outputDirectory }: SavedOverview = readJsonBlock("overview");
  const splitCost = createCostSplitter(rows.flatMap(({ billedRequests }) => billedRequests));
  const isInOutputDirectory =
    location.protocol === "file:" && decodeUrlComponent(new URL(".", location.href).pathname) === `${outputDirectory}/`;
  function toOverviewRow(row: SavedRow): OverviewRow {
    const hasData = isBlockComplete(`task-${row.index}`);
    return {
      ...row,
      costSplit: splitCost(row.billedRequests),
      hasData,
      hasDownload: row.hasDownload && hasData,
      localDirectory: isInOutputDirectory ? `${outputDirectory}${row.directory && `/${row.directory}`}` : undefined,
    };
  }
  return { totals, rows: rows.map(toOverviewRow) };
}

export const readTaskData = ({ index }: OverviewRow): TaskData => readJsonBlock(`task-${index}`);
