// Infers a model's token prices from its responses. A transcript records token counts and cost but not prices, and
// the current price list may differ from the one that the run used. Cost is linear in the token counts, so a few
// responses form a system of linear equations for the prices.

export interface CostSample {
  /** A count for each kind of token. */
  tokens: number[];
  cost: number;
}

/** Long contexts and service tiers have separate price lists. */
const MAX_PRICE_LISTS = 4;
/** A response with an extra fee, such as a web search, yields wrong prices, so several offsets are tried. */
const MAX_START_OFFSETS = 12;
const TOLERANCE = 1e-9;

export function matchesPrices({ tokens, cost }: CostSample, prices: number[]): boolean {
  const computed = tokens.reduce((sum, count, kind) => sum + count * (prices[kind] ?? 0), 0);
  return Math.abs(computed - cost) <= cost * TOLERANCE;
}

/** Returns the price lists that `samples` confirm. The cost of a sample that matches none cannot be split. */
export function inferPriceLists(samples: readonly CostSample[]): number[][] {
  const priceLists: number[][] = [];
  // Deduplicate, since identical samples do not confirm each other.
  let unmatchedSamples = [...new Map(samples.map((sample) => [`${sample.tokens} ${sample.cost}`, sample])).values()];
  const getStride = () => Math.ceil(unmatchedSamples.length / MAX_START_OFFSETS);
  for (let start = 0; start < unmatchedSamples.length && priceLists.length < MAX_PRICE_LISTS; start += getStride()) {
    const prices = findConfirmedPrices([...unmatchedSamples.slice(start), ...unmatchedSamples.slice(0, start)]);
    if (!prices) continue;
    priceLists.push(prices);
    unmatchedSamples = unmatchedSamples.filter((sample) => !matchesPrices(sample, prices));
    start = -getStride();
  }
  return priceLists;
}

/** Any `kindCount` independent samples have a solution. Accept it only if it survives removing any one of them. */
function findConfirmedPrices(samples: CostSample[]): number[] | undefined {
  const kindCount = samples[0]?.tokens.filter((_, kind) => samples.some(({ tokens }) => tokens[kind])).length ?? 0;
  const { prices, usedSamples } = solvePrices(samples, kindCount);
  if (usedSamples.length < kindCount || prices.some((price) => price < 0)) return undefined;
  const matchingSamples = samples.filter((sample) => matchesPrices(sample, prices));
  const excludeSample = (excluded: CostSample) => matchingSamples.filter((sample) => sample !== excluded);
  return kindCount > 0 &&
    usedSamples.every((excluded) => solvePrices(excludeSample(excluded), kindCount).usedSamples.length === kindCount)
    ? prices
    : undefined;
}

/** Gauss-Jordan elimination on the first `kindCount` linearly independent samples. */
function solvePrices(samples: CostSample[], kindCount: number) {
  const pivots: { kind: number; row: number[]; sample: CostSample }[] = [];
  const eliminatePivot = (row: number[], pivot: { kind: number; row: number[] }) =>
    row.map((value, index) => value - (row[pivot.kind] ?? 0) * (pivot.row[index] ?? 0));
  for (const sample of samples) {
    if (pivots.length === kindCount) break;
    const residual = pivots.reduce(eliminatePivot, [...sample.tokens, sample.cost]);
    const magnitudes = residual.slice(0, -1).map(Math.abs);
    const kind = magnitudes.indexOf(Math.max(...magnitudes));
    // The residual of a dependent sample is rounding error, far below one token.
    if ((magnitudes[kind] ?? 0) < 1e-4) continue;
    const pivot = { kind, sample, row: residual.map((value) => value / (residual[kind] ?? 1)) };
    for (const previousPivot of pivots) previousPivot.row = eliminatePivot(previousPivot.row, pivot);
    pivots.push(pivot);
  }
  const prices = (samples[0]?.tokens ?? []).map(
    (_, kind) => pivots.find((pivot) => pivot.kind === kind)?.row.at(-1) ?? 0,
  );
  // A zero price also comes out as rounding error.
  return {
    prices: prices.map((price) => (Math.abs(price) < 1e-15 ? 0 : price)),
    usedSamples: pivots.map((pivot) => pivot.sample),
  };
}
