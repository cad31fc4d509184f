import path from "node:path";
import { computeSha256 } from "../lib/hash.ts";
import { isJsonObject, type JsonObject } from "../lib/json.ts";
import { truncateToFirstBytes } from "../lib/truncate.ts";

const MAX_ID_BYTES = 100;

/** Makes `name` safe as a directory name and a branch name component. It cannot collide with a batch output file. */
export function toSafeId(name: string): string {
  const slug = name
    .normalize()
    .replace(/[^\w.-]+/g, (unsafeCharacters) =>
      /^[ -~]+$/.test(unsafeCharacters) ? "-" : unsafeCharacters.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-"),
    )
    .replace(/[.-]{2,}/g, (run) => (run.includes(".") ? "-" : run))
    .replace(/^[.-]+|(?<![.-])[.-]+$/g, "")
    .replace(/\.(?=(json|html|xml|sarif|lock|tmp)$)/i, "-");
  if (slug && Buffer.byteLength(slug) <= MAX_ID_BYTES) return slug;
  const prefix = truncateToFirstBytes(slug, MAX_ID_BYTES - 9);
  return toSafeId(`${prefix}-${computeSha256(name, 8)}`);
}

/** A repository URL is labelled by its owner and name; an object, by its `name` or else its first value. */
function getMatrixLabel(value: unknown): string {
  if (typeof value === "object") {
    return getMatrixLabel((isJsonObject(value) && value.name) || (Object.values(value ?? {})[0] ?? ""));
  }
  const text = String(value);
  if (!/^(\w+:\/\/|[\w.-]+@[\w.-]+:)/.test(text)) return text;
  return text
    .replace(/(\.git)?\/?$/, "")
    .replace(/^.*@/, "")
    .split(/[/:]/)
    .slice(-2)
    .join("-");
}

/**
 * Computes the id of each matrix row: its name, then the values of the keys not in `keysInName`. Ids depend on values
 * and not on row order, so editing the matrix does not rename the directories and branches of other rows.
 */
export function computeMatrixIds(rows: { name: string; matrix: JsonObject }[], keysInName: string[]): string[] {
  const baseIds = rows.map(({ name, matrix }) => {
    const labels = Object.entries(matrix).flatMap(([key, value]) =>
      keysInName.includes(key) ? [] : getMatrixLabel(value),
    );
    return toSafeId([name, ...labels].join("-"));
  });
  const counts = new Map<string, number>();
  for (const id of baseIds) counts.set(id.toLowerCase(), (counts.get(id.toLowerCase()) ?? 0) + 1);
  return baseIds.map((id, index) =>
    counts.get(id.toLowerCase()) === 1
      ? id
      : toSafeId(`${id}-${computeSha256(JSON.stringify(rows[index]?.matrix), 8)}`),
  );
}

/** Returns the name of a task with no `name` key, which is the document at `index` of `file`. */
export const getDefaultName = (file: string, index: number, documentCount: number): string =>
  `${path.parse(file).name}${documentCount > 1 ? `-${index + 1}` : ""}`;
