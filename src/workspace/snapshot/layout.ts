import { fromGitPath, toGitPath } from "../../lib/git-paths.ts";
import { countFilesUnder, type FileListing, iterateChildren, listFilesUnder } from "./listing.ts";

const MAX_ENTRIES = 40;
const MAX_FILES_FOR_FULL_LIST = 30;

/** Lists the files of `cwd` for the first prompt, to save a tool call. A large directory shows only its top level. */
export function describeLayout(listing: FileListing, cwd: string): string {
  const directory = toGitPath(cwd);
  const topLevel = Array.from(iterateChildren(listing, directory), ({ child, first }) => {
    const count = child === first ? 1 : countFilesUnder(listing, child);
    return { text: child === first ? child : `${child}/ (${count})`, count };
  });
  const isSmall = topLevel.reduce((sum, { count }) => sum + count, 0) <= MAX_FILES_FOR_FULL_LIST;
  const entries = isSmall
    ? listFilesUnder(listing, directory)
    : topLevel.sort((a, b) => b.count - a.count).map(({ text }) => text);
  const displayed = entries
    .slice(0, MAX_ENTRIES)
    .map((entry) => fromGitPath(entry.slice(directory ? directory.length + 1 : 0)));
  return [...displayed, ...(entries.length > MAX_ENTRIES ? [`and ${entries.length - MAX_ENTRIES} more`] : [])].join(
    ", ",
  );
}
