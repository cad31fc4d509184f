// Expands a job's matrix, and selects one cell for each task in it.

import { isDeepStrictEqual } from "node:util";
import { asArray, asJsonObject, type JsonObject } from "../../../lib/json.ts";

/** GitHub's limit. */
const MAX_CELL_COUNT = 256;

export function expandMatrix({ include, exclude, ...axes }: JsonObject): JsonObject[] {
  const matchesCell = (entries: [string, unknown][], cell: JsonObject) =>
    entries.every(([key, value]) => isDeepStrictEqual(cell[key], value));
  let product: JsonObject[] = [{}];
  for (const [key, values] of Object.entries(axes)) {
    // An axis that another job computes has one unknown value.
    const items = Array.isArray(values) ? values : [undefined];
    product = product.flatMap((cell) => items.map((value) => ({ ...cell, [key]: value }))).slice(0, MAX_CELL_COUNT);
  }
  const isExcluded = (cell: JsonObject) =>
    asArray(exclude).some((entry) => matchesCell(Object.entries(asJsonObject(entry)), cell));
  const cells = Object.keys(axes).length > 0 ? product.filter((cell) => !isExcluded(cell)) : [];
  const addedCells: JsonObject[] = [];
  for (const entry of asArray(include).map(asJsonObject)) {
    const axisEntries = Object.entries(entry).filter(([key]) => key in axes);
    const matching = cells.filter((cell) => matchesCell(axisEntries, cell));
    for (const cell of matching) Object.assign(cell, entry);
    if (matching.length === 0) addedCells.push(entry);
  }
  return cells.length + addedCells.length > 0 ? [...cells, ...addedCells] : [{}];
}

/** Keys that select where or with which tools a job runs, and not what it runs. */
const PLATFORM_KEY =
  /^(os|runner|runs.on|platform|arch|target|cc|cxx|toolchain|rust|node|py|python|go|java|jdk|std|container|image|name)$|version|compiler|build.?type|^(config|configuration|experimental)$/i;
const SHARD_KEY = /shard|group|split|chunk|partition|index/i;
const VERSION_TOKEN = /\b(pypy|py)[-\d.]*t?\b|\b(stable|beta|nightly|latest)\b|\d[\d.]*(t\b|x\b)?|[^a-z]/gi;

/** Returns a key that is equal for cells that differ only in platform or versions. `scripts` has the steps' text. */
export function computeTaskKey(cell: JsonObject, scripts: string): string {
  const parts = Object.entries(cell).flatMap(([key, value]) => {
    if (!scripts.includes(`matrix.${key}`) || PLATFORM_KEY.test(key)) return [];
    const text = JSON.stringify(value) ?? "";
    const task = SHARD_KEY.test(key) ? text : text.replace(VERSION_TOKEN, "");
    return task ? `${key}=${task}` : [];
  });
  return parts.sort().join();
}

/** Ranks cells with the same tool versions: the plainest cell on a native target comes first. */
export function computeCellPenalty(cell: JsonObject): number {
  const isCrossCompiled = /aarch64|\barm|i[356]86|wasm|musl|powerpc|s390|riscv|mips|mingw|android|\bx86"/;
  const text = JSON.stringify(Object.values(cell));
  const isUnstable = /nightly|beta|pypy|minim|lowest|oldest/.test(text);
  return (isCrossCompiled.test(text) ? 100_000 : 0) + (isUnstable ? 1000 : 0) + Object.keys(cell).length / 100;
}
