/** Below every system's size limit for a command line and for a single argument. */
export const MAX_BATCH_BYTES = 100_000;

/** Splits `items`, in order, into batches with a total size of at most `limit`. A larger item gets its own batch. */
export function splitIntoBatches<Item>(
  items: Iterable<Item>,
  getSize: (item: Item) => number,
  limit = MAX_BATCH_BYTES,
): Item[][] {
  const batches: Item[][] = [];
  let batchSize = Number.POSITIVE_INFINITY;
  for (const item of items) {
    const itemSize = getSize(item);
    if (batchSize + itemSize > limit) {
      batches.push([]);
      batchSize = 0;
    }
    batches.at(-1)?.push(item);
    batchSize += itemSize;
  }
  return batches;
}
