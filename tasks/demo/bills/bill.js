import { split } from "./split.js";

/** What each guest owes, in cents: their own order, and a part of the tip in proportion to it. */
export function settle(orders, tip) {
  const tips = split(tip, Object.values(orders));
  return Object.fromEntries(Object.entries(orders).map(([guest, cents], index) => [guest, cents + tips[index]]));
}
