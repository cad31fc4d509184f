// Applies `--only` and `--shard` to tasks and to their `for_each` items.

import { InvalidInputError } from "../lib/errors.ts";
import { computeSha256 } from "../lib/hash.ts";
import type { Task } from "../task/task.ts";

export interface TaskSelection {
  /** Globs over task ids. */
  only?: string[] | undefined;
  /** `i/n`, counted from 1. */
  shard?: string | undefined;
}

/** Selecting a task also selects its needs. `createItemSelector` filters `for_each` items once they are listed. */
export async function selectTasks(tasks: Task[], { only, shard }: TaskSelection): Promise<Task[]> {
  const matching = only?.length ? await selectByGlobs(tasks, only) : tasks;
  return shard === undefined ? matching : selectShard(matching, parseShard(shard));
}

/** `tasks` is the result of `selectTasks`. A `for_each` task that another task needs keeps all its items. */
export async function createItemSelector(tasks: Task[], { only, shard }: TaskSelection) {
  const matches = only?.length ? await createGlobMatcher(only) : () => true;
  const needed = collectNeededIds(tasks);
  return (template: Task, items: Task[]): Task[] => {
    const matching = needed.has(template.id) || matches(template.id) ? items : items.filter(({ id }) => matches(id));
    if (shard === undefined || !isInEveryShard(template, needed)) return matching;
    // Hashes the id, because each machine lists the items itself and the lists may differ.
    const { index, count } = parseShard(shard);
    return matching.filter(({ id }) => Number.parseInt(computeSha256(id, 8), 16) % count === index);
  };
}

const createGlobMatcher = async (globs: string[]): Promise<(id: string) => boolean> => {
  const matches = (await import("picomatch")).default(globs);
  return (id) => matches(id);
};

const collectNeededIds = (tasks: Task[]) => new Set(tasks.flatMap(({ needs }) => needs));

const isInEveryShard = ({ id, forEach, needs }: Task, needed: Set<string>) =>
  !!forEach && needs.length === 0 && !needed.has(id);

/** Compares the glob's literal prefix, because the item ids are not known yet. */
function canMatchItems(glob: string, { id, forEach }: Task): boolean {
  const [literalPrefix = ""] = glob.split(/[*?[{(!@+\\]/);
  return (
    !!forEach && (literalPrefix.startsWith(`${id}-`) || (literalPrefix !== glob && `${id}-`.startsWith(literalPrefix)))
  );
}

async function selectByGlobs(tasks: Task[], globs: string[]): Promise<Task[]> {
  const selected = new Set<Task>();
  for (const glob of globs) {
    const matches = glob ? await createGlobMatcher([glob]) : () => false;
    const found = tasks.filter((task) => matches(task.id) || canMatchItems(glob, task));
    if (found.length === 0) throw new InvalidInputError(`--only "${glob}" matches no task. --dry-run lists their ids.`);
    for (const task of found) selected.add(task);
  }
  const byId = new Map(tasks.map((task) => [task.id, task]));
  for (const { needs } of selected) for (const need of needs.flatMap((id) => byId.get(id) ?? [])) selected.add(need);
  return tasks.filter((task) => selected.has(task));
}

/** `index` counts from 0. */
function parseShard(shard: string): { index: number; count: number } {
  const [number = 0, count = 0] = /^(\d+)\/(\d+)$/.exec(shard.trim())?.slice(1).map(Number) ?? [];
  if (number < 1 || number > count) {
    throw new InvalidInputError(`The shard "${shard}" is not i/n with i from 1 to n. The first of four is 1/4.`);
  }
  return { index: number - 1, count };
}

/** Assigns tasks round-robin in id order, so that machines agree regardless of the order of their task files. */
function selectShard(tasks: Task[], { index, count }: ReturnType<typeof parseShard>): Task[] {
  const needed = collectNeededIds(tasks);
  const groups = groupByNeeds(tasks.filter((task) => !isInEveryShard(task, needed)));
  const assignedIds = new Set(
    groups.filter((_, groupIndex) => groupIndex % count === index).flatMap((group) => [...group]),
  );
  return tasks.filter((task) => assignedIds.has(task.id) || isInEveryShard(task, needed));
}

/** Returns the connected components of the `needs` graph, ordered by their lowest id. */
function groupByNeeds(tasks: Task[]): Set<string>[] {
  const neighbours = new Map(tasks.map(({ id, needs }) => [id, [...needs]]));
  for (const { id, needs } of tasks) for (const need of needs) neighbours.get(need)?.push(id);
  const groups: Set<string>[] = [];
  for (const first of [...neighbours.keys()].sort()) {
    if (!neighbours.has(first)) continue;
    const group = new Set([first]);
    for (const id of group) {
      for (const other of neighbours.get(id) ?? []) group.add(other);
      neighbours.delete(id);
    }
    groups.push(group);
  }
  return groups;
}
