import { expect, test } from "@jest/globals";
import { type StateStore, updateState } from "../../src/task/state.ts";

const OWNER = { id: "task", repo: "/repo", ref: null };

/** A cached counter that another run increments before each of the first `conflictCount` writes. */
function createContendedStore(conflictCount: number) {
  const state = { value: 0, writeCount: 0 };
  let cachedValue: number | undefined;
  const store: StateStore = {
    read: async () => (cachedValue ??= state.value),
    async write(_owner, value) {
      if (++state.writeCount <= conflictCount) state.value++;
      if (cachedValue !== state.value) throw new Error("stale value");
      state.value = Number(value);
    },
    invalidate() {
      cachedValue = undefined;
    },
  };
  return { store, state };
}

const addTen = (store: StateStore) => updateState(store, OWNER, (stored, write) => write(Number(stored) + 10));

test("a conflicting update is repeated on the current value", async () => {
  const { store, state } = createContendedStore(2);
  await addTen(store);
  expect(state).toEqual({ value: 12, writeCount: 3 });
});

test("an update that always conflicts fails after five attempts", async () => {
  const { store, state } = createContendedStore(Infinity);
  await expect(addTen(store)).rejects.toThrow("stale value");
  expect(state.writeCount).toBe(5);
});
