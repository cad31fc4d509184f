import { getOrCreate } from "../../lib/maps.ts";

type LineNormalizer = (line: string) => string;

export const normalizeLoosely: LineNormalizer = (line) =>
  line
    .trim()
    .replace(/[\u2010-\u2015\u2212]/g, "-")
    .replace(/[\u2018-\u201b]/g, "'")
    .replace(/[\u201c-\u201f]/g, '"')
    .replace(/[\u00a0\u2002-\u200a\u202f\u205f\u3000]/g, " ");

/** From strict to loose. A strict match anywhere takes precedence over an earlier loose match. */
const NORMALIZERS: LineNormalizer[] = [
  (line) => line,
  (line) => line.trimEnd(),
  (line) => line.trim(),
  normalizeLoosely,
];

/** Returns the index of the first occurrence of `expectedLines` at or after `startIndex`. */
export type LineSearch = (expectedLines: readonly string[], startIndex: number) => number | undefined;

/**
 * `searchedLines` lists every line that will be searched for. Each normalizer indexes the file once, lazily, so the
 * file is not rescanned for each chunk.
 */
export function createSearch(lines: readonly string[], searchedLines: readonly string[]): LineSearch {
  const indexes = new Map<LineNormalizer, Map<string, number[]>>();
  return (expectedLines, startIndex) => {
    for (const normalize of NORMALIZERS) {
      const index = getOrCreate(indexes, normalize, () => indexLines(lines, searchedLines, normalize));
      const keys = expectedLines.map(normalize);
      // Only the positions of the least frequent line need checking.
      const { positions, offset } = keys
        .map((key, offset) => ({ positions: index.get(key) ?? [], offset }))
        .reduce((rarest, next) => (next.positions.length < rarest.positions.length ? next : rarest));
      for (let cursor = findLowerBound(positions, startIndex + offset); cursor < positions.length; cursor++) {
        const start = (positions[cursor] ?? 0) - offset;
        if (start + keys.length > lines.length) break;
        if (keys.every((key, step) => normalize(lines[start + step] ?? "") === key)) return start;
      }
    }
    return undefined;
  };
}

/** Maps the normalized text of each of `searchedLines` to its indexes in `lines`. */
export function indexLines(lines: readonly string[], searchedLines: readonly string[], normalize: LineNormalizer) {
  const index = new Map<string, number[]>(searchedLines.map((line) => [normalize(line), []]));
  for (let lineIndex = 0; lineIndex < lines.length; lineIndex++)
    index.get(normalize(lines[lineIndex] ?? ""))?.push(lineIndex);
  return index;
}

function findLowerBound(sorted: readonly number[], minimum: number): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((sorted[middle] ?? minimum) < minimum) low = middle + 1;
    else high = middle;
  }
  return low;
}
