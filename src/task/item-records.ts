// Records the GitHub items whose results were published, so that an item is not paid for again until it changes.

import * as z from "zod";
import { computeSha256 } from "../lib/hash.ts";
import type { StateOwner } from "./state.ts";
import type { Task } from "./task.ts";

/** Twice the length of a list, so that an item that leaves the list for a run keeps its record. */
const MAX_RECORDS = 2000;

const createRecordSchema = () =>
  z.object({
    /** The id of the item's task. */
    id: z.string(),
    /** See `computeTemplateHash` and `readItemState`. */
    template: z.string(),
    revision: z.string(),
    /** The hash of the item's last line. While that is the same, the revision need not be read. */
    line: z.string(),
    /** For a pull request, the head that the task ran on, and the commit that it then pushed. */
    heads: z.array(z.string()),
    /** The `started_at` of the run. */
    at: z.string(),
  });

export type ItemRecord = z.output<ReturnType<typeof createRecordSchema>>;
export type GitHubItemOrigin = NonNullable<NonNullable<Task["item"]>["github"]>;

export const hashItemText = (text: string): string => computeSha256(text, 12);

/** The field of a comment's marker that has the done keys of its run, separated by commas. */
export const DONE_FIELD = "done=";

/** Identifies a finished run in the item's comment, for a publisher that cannot write the records that a batch reads. */
export const computeDoneKey = (taskId: string, template: string, revision: string, head: string | undefined): string =>
  hashItemText(JSON.stringify([taskId, template, revision, head]));

/** Corrupt state, or that of an unknown version, has no records. */
export function parseItemRecords(stored: unknown): Map<string, ItemRecord> {
  const { data } = z.object({ version: z.literal(1), items: z.array(createRecordSchema()) }).safeParse(stored);
  return new Map(data?.items.map((record) => [record.id, record]));
}

/** Keeps the records that were set last. */
export const serializeItemRecords = (records: Map<string, ItemRecord>) => ({
  version: 1,
  items: [...records.values()].slice(-MAX_RECORDS),
});

/** One value of the state store has the records of all the items of the `for_each` task `list`. */
export const getRecordOwner = (list: string, { repo, ref }: GitHubItemOrigin): StateOwner => ({ id: list, repo, ref });

/**
 * Hashes what a `for_each` task does with an item. It omits the search, what the Action derives from its checkout, and
 * empty values, so that a key that a later release adds does not change the hash.
 */
export function computeTemplateHash({
  forEach: _search,
  repo: _repo,
  dependentBranches: _branches,
  review,
  verify,
  ...settings
}: Task): string {
  const omitEmpty = (_key: string, value: unknown) =>
    value === null || value === false || (Array.isArray(value) && value.length === 0) ? undefined : value;
  return hashItemText(JSON.stringify([settings, review && { ...review, base: null }, !!verify], omitEmpty));
}
