import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { createItemSelector, selectTasks } from "../../src/batch/select.ts";

const createTasks = (ids: string[]) => ids.map((id) => ({ id, needs: [] }) as any);

test("shards partition the tasks evenly, regardless of input order", async () => {
  const ids = fc.uniqueArray(fc.string({ minLength: 1 }), { maxLength: 40 });
  const property = fc.property(ids, fc.integer({ min: 1, max: 7 }), async (ids, shardCount) => {
    const shards = await Promise.all(
      Array.from({ length: shardCount }, (_, index) =>
        selectTasks(createTasks(index % 2 ? ids : ids.toReversed()), { shard: `${index + 1}/${shardCount}` }),
      ),
    );
    expect(shards.flatMap((shard) => shard.map((task) => task.id)).sort()).toEqual(ids.toSorted());
    for (const shard of shards) expect(shard.length).toBeLessThanOrEqual(Math.ceil(ids.length / shardCount));
  });
  await fc.assert(property, { seed: 1 });
});

test.each(["0/2", "3/2", "1", "1/0", "a/b", "1/2/3"])("the shard %s is rejected", async (shard) => {
  await expect(selectTasks(createTasks(["a"]), { shard })).rejects.toThrow("i/n");
});

test("a glob that matches no task is rejected", async () => {
  await expect(selectTasks(createTasks(["a", "b"]), { only: ["a", "c*"] })).rejects.toThrow('"c*" matches no task');
});

const graph = [
  { id: "base", needs: [] },
  { id: "middle", needs: ["base"] },
  { id: "top", needs: ["middle", "rules"] },
  { id: "rules", needs: [], forEach: "ls" },
  { id: "lint", needs: [], forEach: "ls" },
  { id: "other", needs: [] },
] as any[];
const listIds = (tasks: { id: string }[]) => tasks.map(({ id }) => id);

test("--only includes prerequisites, and filters the items of a for_each task that has no dependents", async () => {
  const selection = { only: ["top", "lint-a*"] };
  const tasks = await selectTasks(graph, selection);
  expect(listIds(tasks)).toEqual(["base", "middle", "top", "rules", "lint"]);
  const selectItems = await createItemSelector(tasks, selection);
  expect(listIds(selectItems(graph[4], createTasks(["lint-a-1", "lint-b-2"])))).toEqual(["lint-a-1"]);
  expect(listIds(selectItems(graph[3], createTasks(["rules-x"])))).toEqual(["rules-x"]);
});

test("shards keep tasks with their prerequisites, and partition the items of other for_each tasks", async () => {
  const items = createTasks(Array.from({ length: 20 }, (_, index) => `lint-${index}`));
  const partitions: string[][] = [];
  for (const [shard, expected] of Object.entries({
    "1/2": ["base", "middle", "top", "rules", "lint"],
    "2/2": ["lint", "other"],
  })) {
    const tasks = await selectTasks(graph, { shard });
    expect(listIds(tasks)).toEqual(expected);
    partitions.push(listIds((await createItemSelector(tasks, { shard }))(graph[4], items)));
  }
  expect(partitions.flat().sort()).toEqual(listIds(items).sort());
  expect(partitions.every((partition) => partition.length > 0)).toBe(true);
});
