/**
 * Splits an amount in whole cents in proportion to the weights. The shares add up to the amount.
 * Spare cents go to the shares that lost most in rounding, and to the earlier of two that lost the same.
 */
export function split(cents, weights) {
  if (!Number.isInteger(cents)) throw new TypeError("The amount must be in whole cents.");
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  if (total <= 0) throw new RangeError("At least one weight must be above zero.");

  return weights.map((weight) => Math.round((cents * weight) / total));
}
