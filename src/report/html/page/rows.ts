// Labels, filters and sort order of the overview's rows.
import { formatCount } from "../../../lib/text.ts";
import {
  formatDollars,
  formatDuration,
  formatIdentifier,
  isUnverifiedPass,
  listCaveats,
  STATUS_TONES,
  STATUSES,
  type Tone,
} from "../../format.ts";
import type { OverviewRow } from "./blocks.ts";
import type { CostSplit } from "./cost-split.ts";
import { getParam } from "./route.ts";

export const didNotPass = ({ status }: OverviewRow): boolean => status !== "passed" && status !== "skipped";

/** A pass with unverified changes needs review, so it gets the warning tone. */
export const getRowTone = (row: OverviewRow): Tone =>
  isUnverifiedPass(row) && row.changes?.files !== 0 ? "warn" : STATUS_TONES[row.status];

const PATCH_SOURCES = { transform: "patch from the transform", earlier_patch: "patch from its earlier pull request" };

/** Returns the tags displayed next to a task's status. */
export function getRowTags(row: OverviewRow): { text: string; tone: Tone }[] {
  const { reason, proofLabel, patch_from, attemptCount } = row;
  const tags: [string | false | undefined, Tone][] = [
    // The `reason` of a task that did not run describes the batch, not the task.
    [reason !== "completed" && row.status !== "not_run" && row.reasonLabel, "plain"],
    // Omit the proof label unless the task passed, so that it cannot be read as verifying a patch.
    [row.status === "passed" && proofLabel, row.verified ? "good" : getRowTone(row) === "warn" ? "warn" : "plain"],
    ...listCaveats(row).map((caveat): [string, Tone] => [caveat, "warn"]),
    [row.isUncommitted && "started with uncommitted changes", "warn"],
    [patch_from && PATCH_SOURCES[patch_from], "plain"],
    [attemptCount > 1 && formatCount(attemptCount, "attempt"), "plain"],
  ];
  return tags.flatMap(([text, tone]) => (text ? [{ text, tone }] : []));
}

/** Prefixes a partial sum with "≥". */
export const formatLowerBound = (sum: string, isPartial: boolean): string => (isPartial ? `≥ ${sum}` : sum);

/** Returns undefined if the cost is entirely unknown. */
export function getCostLabel({ recordedCost, missingCostCount }: CostSplit): string | undefined {
  return missingCostCount > 0 && recordedCost === 0
    ? undefined
    : formatLowerBound(formatDollars(recordedCost), missingCostCount > 0);
}

export const formatRowMetrics = ({ steps, duration_ms, costSplit }: OverviewRow) => ({
  Steps: steps?.toString(),
  Time: duration_ms === null ? undefined : formatDuration(duration_ms),
  Cost: getCostLabel(costSplit),
});

/** Maps each overview column to its sort key. */
export const COLUMNS: Record<string, (row: OverviewRow) => string | number | null> = {
  Status: (row) => STATUSES.indexOf(row.status) + (getRowTone(row) === "good" ? 0.5 : 0),
  Task: (row) => row.id,
  Changes: (row) => row.changes && row.changes.additions + row.changes.deletions,
  Steps: (row) => row.steps,
  Time: (row) => row.duration_ms,
  Cost: (row) => (getCostLabel(row.costSplit) ? row.costSplit.recordedCost : null),
};

export interface RowFilter {
  /** Value of the `show` URL parameter. */
  name: string;
  label: string;
  /** Set only for a single-status filter. */
  tone?: Tone;
  matches(row: OverviewRow): boolean;
}

export const ALL_FILTER: RowFilter = { name: "all", label: "All", matches: () => true };
const NOT_PASSED_FILTER: RowFilter = { name: "not-passed", label: "Did not pass", matches: didNotPass };

export const FILTERS: RowFilter[] = [
  NOT_PASSED_FILTER,
  { name: "not-verified", label: "Not verified", matches: isUnverifiedPass },
  { name: "verified", label: "Verified", matches: (row) => row.status === "passed" && row.verified },
  { name: "pull-request", label: "Pull requests", matches: (row) => Boolean(row.pull_request) },
  ALL_FILTER,
  ...STATUSES.map((name) => ({
    name,
    label: formatIdentifier(name),
    tone: STATUS_TONES[name],
    matches: (row: OverviewRow) => row.status === name,
  })),
];

/** Defaults to the tasks that did not pass, if there are any. */
export const getActiveFilter = (rows: OverviewRow[]): RowFilter =>
  FILTERS.find(({ name }) => name === getParam("show")) ?? (rows.some(didNotPass) ? NOT_PASSED_FILTER : ALL_FILTER);

/** The `sort` URL parameter is a column name, prefixed with `-` for descending order. */
export function getActiveSort(): { column: string; isDescending: boolean } {
  const column = getParam("sort").replace(/^-/, "");
  return { column: Object.hasOwn(COLUMNS, column) ? column : "Status", isDescending: getParam("sort").startsWith("-") };
}

export function sortRows(rows: OverviewRow[]): OverviewRow[] {
  const { column, isDescending } = getActiveSort();
  const collator = new Intl.Collator("en", { numeric: true });
  const getSortKey = (row: OverviewRow) => COLUMNS[column]?.(row) ?? null;
  return rows.toSorted((first, second) => {
    const [a, b] = [getSortKey(first), getSortKey(second)];
    // Null values sort last in both directions.
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const order = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(`${a}`, `${b}`);
    return isDescending ? -order : order;
  });
}
