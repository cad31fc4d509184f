/** `Map.prototype.getOrInsertComputed`, which the Action's Node 24 does not have. */
export function getOrCreate<Key, Value>(
  values: { get(key: Key): Value | undefined; set(key: Key, value: Value): unknown },
  key: Key,
  createValue: () => NoInfer<Value>,
): Value {
  const value = values.get(key) ?? createValue();
  values.set(key, value);
  return value;
}

export function appendToList<Key, Value>(lists: Map<Key, Value[]>, key: Key, value: Value): void {
  getOrCreate(lists, key, () => []).push(value);
}

/** Keeps the last element with each key, at the index of the first. */
export const deduplicateBy = <Item>(items: readonly Item[], getKey: (item: Item) => unknown): Item[] => [
  ...new Map(items.map((item) => [getKey(item), item])).values(),
];
