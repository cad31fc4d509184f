// Splits cost into uncached input, cached input and output.

import type { BilledRequest } from "../types.ts";
import { type CostSample, inferPriceLists, matchesPrices } from "./prices.ts";

const EMPTY_COST_SPLIT = {
  freshTokens: 0,
  cachedTokens: 0,
  outputTokens: 0,
  /** Sum of the recorded costs. The next three fields are the portion that could be split. */
  recordedCost: 0,
  freshCost: 0,
  cachedCost: 0,
  outputCost: 0,
  /** Numbers of requests with no cost, and with no token usage. */
  missingCostCount: 0,
  missingUsageCount: 0,
};

export type CostSplit = typeof EMPTY_COST_SPLIT;

export function sumCostSplits(parts: readonly Partial<CostSplit>[]): CostSplit {
  const sum = { ...EMPTY_COST_SPLIT };
  for (const part of parts) for (const key of Object.keys(part) as (keyof CostSplit)[]) sum[key] += part[key] ?? 0;
  return sum;
}

/** Returns a function that splits one task's cost. Prices are inferred from all tasks, as one may have too few. */
export function createCostSplitter(
  allRequests: readonly BilledRequest[],
): (requests: readonly BilledRequest[]) => CostSplit {
  const samplesByModel = new Map<string, CostSample[]>();
  for (const { model, tokens, cost } of allRequests) {
    if (!samplesByModel.has(model)) samplesByModel.set(model, []);
    if (tokens && cost) samplesByModel.get(model)?.push({ tokens, cost });
  }
  const priceLists = new Map([...samplesByModel].map(([model, samples]) => [model, inferPriceLists(samples)]));
  return (requests) =>
    sumCostSplits(requests.map((request) => splitRequestCost(request, priceLists.get(request.model) ?? [])));
}

function splitRequestCost({ tokens, cost }: BilledRequest, priceLists: number[][]): Partial<CostSplit> {
  const costFields = cost === null ? { missingCostCount: 1 } : { recordedCost: cost };
  if (!tokens) return { ...costFields, missingUsageCount: 1 };
  const [plainTokens, cacheWriteTokens, cacheReadTokens, outputTokens] = tokens;
  const prices = cost ? priceLists.find((list) => matchesPrices({ tokens, cost }, list)) : undefined;
  const [plainPrice = 0, writePrice = 0, readPrice = 0, outputPrice = 0] = prices ?? [];
  return {
    ...costFields,
    freshTokens: plainTokens + cacheWriteTokens,
    cachedTokens: cacheReadTokens,
    outputTokens,
    freshCost: plainTokens * plainPrice + cacheWriteTokens * writePrice,
    cachedCost: cacheReadTokens * readPrice,
    outputCost: outputTokens * outputPrice,
  };
}
