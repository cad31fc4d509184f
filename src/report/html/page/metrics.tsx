import { formatCount } from "../../../lib/text.ts";
import { describeReplacedRuns, formatDollars, formatDuration, formatPercent, formatTokenCount } from "../../format.ts";
import type { BatchTotals } from "../../summary-schema.ts";
import type { OverviewRow } from "./blocks.ts";
import { InlineText, UnknownValue } from "./components.tsx";
import { sumCostSplits } from "./cost-split.ts";
import { formatLowerBound, getCostLabel } from "./rows.ts";

/** Costs below this are floating-point error. */
const COST_EPSILON = 1e-7;

/** Formats the sum of the non-null values, marked as a lower bound if any value is null. */
function formatPartialSum(values: (number | null)[], format: (sum: number) => string): string | undefined {
  const recordedValues = values.filter((value) => value !== null);
  if (recordedValues.length === 0) return undefined;
  return formatLowerBound(
    format(recordedValues.reduce((sum, value) => sum + value, 0)),
    recordedValues.length < values.length,
  );
}

/** Total duration, steps, tokens and cost of `rows`. */
export function Metrics({ rows, replacedRuns }: { rows: OverviewRow[]; replacedRuns: BatchTotals["replaced_runs"] }) {
  const totals = sumCostSplits(rows.map((row) => row.costSplit));
  const {
    freshTokens,
    cachedTokens,
    outputTokens,
    freshCost,
    cachedCost,
    outputCost,
    missingCostCount,
    missingUsageCount,
  } = totals;
  const categorizedCost = freshCost + cachedCost + outputCost;
  const uncategorizedCost = totals.recordedCost - categorizedCost;
  const inputTokens = freshTokens + cachedTokens;

  function formatCategory(count: number, cost: number, suffix = "") {
    if (missingUsageCount > 0 && inputTokens === 0) return [];
    const tokenLabel = formatLowerBound(formatTokenCount(count), missingUsageCount > 0);
    const costLabel = formatLowerBound(formatDollars(cost), missingCostCount > 0 || uncategorizedCost > COST_EPSILON);
    return categorizedCost > 0 ? [costLabel, `${tokenLabel} tokens${suffix}`] : [tokenLabel, `tokens${suffix}`];
  }
  const [durationsMs, steps] = [rows.map((row) => row.duration_ms), rows.map((row) => row.steps)];
  const metrics = {
    Time: [formatPartialSum(durationsMs, formatDuration), rows.length > 1 ? "all tasks" : ""],
    Steps: [formatPartialSum(steps, (sum) => sum.toLocaleString("en"))],
    Cost: [getCostLabel(totals), replacedRuns && "latest results"],
    "Fresh input": formatCategory(freshTokens, freshCost),
    "Cached input": formatCategory(
      cachedTokens,
      cachedCost,
      inputTokens > 0 ? `, ${formatPercent(cachedTokens / inputTokens)}` : "",
    ),
    Output: formatCategory(outputTokens, outputCost),
  };
  const unpricedTaskCount = rows.filter((row) => row.costSplit.missingCostCount > 0).length;
  const notes = [
    missingCostCount > 0 &&
      `The cost of some requests${rows.length > 1 ? `, in ${formatCount(unpricedTaskCount, "task")},` : ""} is not known.`,
    uncategorizedCost > COST_EPSILON &&
      `${categorizedCost > 0 ? `${formatDollars(uncategorizedCost)} of the` : "The"} cost could not be split.`,
  ].filter(Boolean);
  return (
    <>
      <dl class="figures card">
        {Object.entries(metrics).map(([name, [value, caption]]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>
              {value ?? <UnknownValue />} <small>{caption}</small>
            </dd>
          </div>
        ))}
      </dl>
      {replacedRuns && (
        <p class="facts cost-note">
          <InlineText text={describeReplacedRuns(replacedRuns)} />
        </p>
      )}
      {totals.recordedCost > 0 && notes.length > 0 && <p class="facts cost-note">{notes.join(" ")}</p>}
    </>
  );
}
