// A tree's files, kept as the sorted text of `git ls-files -z -s -v` and searched in place. Parsing it would cost
// every task the size of the repository.
import type { GitPath } from "../../lib/git-paths.ts";

/** Records of the form `H <entry> 0<TAB><path><NUL>`, where an entry is a formatted `ListingEntry`. */
export type FileListing = string;

export type ListingEntry =
  | { kind: "stored"; mode: string; objectId: string }
  /** An untracked file whose content is not recorded until a task changes it. */
  | { kind: "deferred"; statSignature: string };

/** Parses `<mode> <object id>`, as git prints it, or `deferred <stat signature>`. */
function parseListingEntry(text: string): ListingEntry {
  const separatorIndex = text.indexOf(" ");
  const [tag, value] = [text.slice(0, separatorIndex), text.slice(separatorIndex + 1)];
  return tag === "deferred" ? { kind: tag, statSignature: value } : { kind: "stored", mode: tag, objectId: value };
}

export const formatListingEntry = (entry: ListingEntry): string =>
  entry.kind === "stored" ? `${entry.mode} ${entry.objectId}` : `deferred ${entry.statSignature}`;

const readPathAt = (listing: FileListing, start: number) =>
  listing.slice(listing.indexOf("\t", start) + 1, listing.indexOf("\0", start));
const readEntryAt = (listing: FileListing, start: number) =>
  parseListingEntry(listing.slice(start + 2, listing.indexOf("\t", start) - 2));
const getNextOffset = (listing: FileListing, start: number) => listing.indexOf("\0", start) + 1;

/** Returns the offset of the first record whose path does not sort before `file`. */
function findOffset(listing: FileListing, file: GitPath): number {
  let [low, high] = [0, listing.length];
  while (low < high) {
    const start = listing.lastIndexOf("\0", ((low + high) >> 1) - 1) + 1;
    if (readPathAt(listing, start) < file) low = getNextOffset(listing, start);
    else high = start;
  }
  return low;
}

/** Returns the offset after the last record in `directory`. "0" is the character after "/". */
const findDirectoryEnd = (listing: FileListing, directory: GitPath) =>
  directory ? findOffset(listing, `${directory}0`) : listing.length;
const findDirectoryStart = (listing: FileListing, directory: GitPath) =>
  directory ? findOffset(listing, `${directory}/`) : 0;

export function findEntry(listing: FileListing, file: GitPath): ListingEntry | undefined {
  const start = findOffset(listing, file);
  return start < listing.length && readPathAt(listing, start) === file ? readEntryAt(listing, start) : undefined;
}

/** Yields every file below `directory` with its entry. "" is the root. */
export function* iterateEntriesUnder(listing: FileListing, directory: GitPath): Generator<[GitPath, ListingEntry]> {
  for (
    let offset = findDirectoryStart(listing, directory), end = findDirectoryEnd(listing, directory);
    offset < end;
    offset = getNextOffset(listing, offset)
  ) {
    yield [readPathAt(listing, offset), readEntryAt(listing, offset)];
  }
}

export const listFilesUnder = (listing: FileListing, directory: GitPath): GitPath[] =>
  Array.from(iterateEntriesUnder(listing, directory), ([file]) => file);

export const listDeferredFiles = (listing: FileListing): GitPath[] =>
  Array.from(listing.matchAll(/(?<![^\0])H deferred /g), ({ index }) => readPathAt(listing, index));

export function countFilesUnder(listing: FileListing, directory: GitPath): number {
  let count = 0;
  for (
    let offset = findDirectoryStart(listing, directory), end = findDirectoryEnd(listing, directory);
    offset < end;
    offset = getNextOffset(listing, offset)
  )
    count++;
  return count;
}

/** Yields the direct children of `directory`, each with its first file (for a file, itself). */
export function* iterateChildren(
  listing: FileListing,
  directory: GitPath,
): Generator<{ child: GitPath; first: GitPath }> {
  for (let offset = findDirectoryStart(listing, directory), end = findDirectoryEnd(listing, directory); offset < end;) {
    const first = readPathAt(listing, offset);
    const slash = first.indexOf("/", directory.length + 1);
    const child = slash < 0 ? first : first.slice(0, slash);
    yield { child, first };
    offset = slash < 0 ? getNextOffset(listing, offset) : findDirectoryEnd(listing, child);
  }
}

/** Returns `listing` with `changes` applied. An undefined entry removes the path. */
export function updateEntries(listing: FileListing, changes: Map<GitPath, ListingEntry | undefined>): FileListing {
  const parts: string[] = [];
  let copiedOffset = 0;
  for (const file of [...changes.keys()].sort()) {
    const entry = changes.get(file);
    parts.push(
      listing.slice(copiedOffset, findOffset(listing, file)),
      entry ? `H ${formatListingEntry(entry)} 0\t${file}\0` : "",
    );
    // An unmerged path has several records.
    copiedOffset = findOffset(listing, `${file}\0`);
  }
  return parts.join("") + listing.slice(copiedOffset);
}
