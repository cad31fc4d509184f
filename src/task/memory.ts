// A task's `memory`: notes, by key. A run changes only the notes that it names, so concurrent runs do not conflict.

import * as z from "zod";
import type { MemoryNote } from "../transcript/events.ts";
import { getGitHubItem } from "./github-items.ts";
import { type StateOwner, type StateStore, updateState } from "./state.ts";
import type { Task } from "./task.ts";

export const MAX_MEMORY_BYTES = 8000;
export const MAX_NOTE_COUNT = 100;
export const MAX_NOTE_KEY_LENGTH = 100;

/** The memory that a run starts with. */
export interface TaskMemory {
  notes: MemoryNote[];
  isWritable: boolean;
}

const noteSchema = z.object({
  key: z.string().min(1).max(MAX_NOTE_KEY_LENGTH),
  text: z.string(),
  at: z.iso.datetime(),
});

export const taskMemorySchema = z.object({ notes: z.array(noteSchema), isWritable: z.boolean() });

const recordSchema = z.object({ version: z.literal(1), notes: z.array(noteSchema) });

/** The items of one task share their memory in each repository, whichever ref they start from. */
export const getMemoryOwner = ({ id, item, repo }: Task): StateOwner => ({ id: item?.list ?? id, repo, ref: null });

/** A fork's code must not direct later runs. A pull request's ref does not show whether it is a fork's. */
export function mayRunForkCode(task: Task): boolean {
  const item = getGitHubItem(task);
  return item?.kind === "pull_request" ? item.fork : /^(refs\/)?(pull|merge-requests)\//.test(task.ref ?? "");
}

export const countNoteBytes = (notes: readonly Omit<MemoryNote, "at">[]): number =>
  notes.reduce((sum, { key, text }) => sum + Buffer.byteLength(key + text), 0);

/** Returns the notes, oldest first. If they exceed the limits, the oldest are evicted. `updates` are untrusted. */
export function applyMemoryUpdates(current: readonly MemoryNote[], updates: readonly MemoryNote[]) {
  const notesByKey = new Map(current.map((note) => [note.key, note]));
  for (const update of updates) {
    if (!noteSchema.safeParse(update).success || countNoteBytes([update]) > MAX_MEMORY_BYTES) continue;
    // Runs may finish, or be published again, in any order.
    const at = new Date(Math.min(Date.parse(update.at), Date.now())).toISOString();
    if (at >= (notesByKey.get(update.key)?.at ?? "")) notesByKey.set(update.key, { ...update, at });
  }
  const notes = [...notesByKey.values()].filter(({ text }) => text).sort((a, b) => a.at.localeCompare(b.at));
  let totalBytes = countNoteBytes(notes);
  let evictedCount = 0;
  for (; totalBytes > MAX_MEMORY_BYTES || notes.length - evictedCount > MAX_NOTE_COUNT; evictedCount++)
    totalBytes -= countNoteBytes(notes.slice(evictedCount, evictedCount + 1));
  return { notes: notes.slice(evictedCount), evictedKeys: notes.slice(0, evictedCount).map(({ key }) => key) };
}

/** A corrupt record is treated as empty. */
const parseMemory = (stored: unknown) => applyMemoryUpdates([], recordSchema.safeParse(stored).data?.notes ?? []).notes;

export const readMemory = async (store: StateStore, task: Task): Promise<MemoryNote[]> =>
  parseMemory(await store.read(getMemoryOwner(task)));

/** Returns a warning if notes were evicted. */
export async function updateMemory(store: StateStore, task: Task, updates: readonly MemoryNote[]) {
  const owner = getMemoryOwner(task);
  const evictedKeys = await updateState(store, owner, async (stored, write) => {
    const current = parseMemory(stored);
    const { notes, evictedKeys } = applyMemoryUpdates(current, updates);
    if (JSON.stringify(notes) !== JSON.stringify(current))
      await write(notes.length > 0 ? { version: 1, notes } : undefined);
    return evictedKeys;
  });
  if (evictedKeys.length === 0) return undefined;
  return `The memory of ${owner.id} is full, so its oldest notes were deleted: ${JSON.stringify(evictedKeys)}.`;
}
