/** Returns `BASE_REF` for `BASE...HEAD`, and a plain ref unchanged. */
export const getRangeBase = (range: string): string => range.replace(/\.\.\.HEAD$/, "");

/** If no base is given, the first of these that exists is the base. */
export const DEFAULT_BASE_REFS = ["origin/HEAD", "origin/main", "origin/master", "main", "master"];

/** Lists the refs to try as the base. `range` is `BASE`, `BASE...HEAD` or unset. */
export const listBaseCandidates = (range: string | null | undefined): string[] =>
  range ? [getRangeBase(range)] : DEFAULT_BASE_REFS;
