// A full-context diff: both versions of a file in one list of lines, from which mixed versions can be built.

import { splitLinesKeepingEnds } from "../../patch/full-file-patch.ts";
import { parseDiffLineNumbers } from "../../patch/hunks.ts";
import { iterateLines, type PatchedFile } from "../../patch/parse.ts";

/** `before` and `after` are the line's 0-based indexes in the versions that contain it. */
export interface FullDiffLine {
  text: string;
  before?: number;
  after?: number;
}

export type DiffVersion = "before" | "after";
export type TestLinePredicate = (line: FullDiffLine, side: DiffVersion) => boolean;

/** Returns the starting text of the file of `part`: empty for a new file, and undefined if it is not in `texts`. */
export const getOriginalText = ({ file, paths }: PatchedFile, texts: ReadonlyMap<string, string>) =>
  file.kind === "add" ? "" : texts.get(paths[0] ?? "");

/** Expands the hunks of `part` with the remaining lines of `original`. */
export function buildFullDiff(original: string, part: PatchedFile): FullDiffLine[] {
  const oldLines = splitLinesKeepingEnds(original);
  const lines: FullDiffLine[] = [];
  let [before, after] = [0, 0];
  const copyUnchangedLines = (end: number) => {
    while (before < end) lines.push({ text: oldLines[before] ?? "", before: before++, after: after++ });
  };
  for (const { kind, line, old: lineNumber = 0 } of parseDiffLineNumbers(iterateLines(part.bytes))) {
    if (kind === "same" || kind === "removed") copyUnchangedLines(kind === "same" ? lineNumber : lineNumber - 1);
    if (kind === "removed") lines.push({ text: oldLines[before] ?? "", before: before++ });
    if (kind === "added") lines.push({ text: `${line.slice(1)}\n`, after: after++ });
    const last = lines.at(-1);
    if (line.startsWith("\\") && last) last.text = last.text.replace(/\n$/, "");
  }
  copyUnchangedLines(oldLines.length);
  return lines;
}

export const getVersionText = (lines: FullDiffLine[], side: DiffVersion): string =>
  lines.flatMap((line) => (side in line ? line.text : [])).join("");

/** Joins lines of both versions. A line that was the last of its version may need a terminator. */
export const joinDiffLines = (lines: FullDiffLine[]): string =>
  lines.map(({ text }, index) => (index < lines.length - 1 && /[^\n]$/.test(text) ? `${text}\n` : text)).join("");

/** Keeps each line only in the versions in which it is a test. */
export const filterTestLines = (lines: FullDiffLine[], isTest: TestLinePredicate): FullDiffLine[] =>
  lines.flatMap((line) => {
    const sides = (["before", "after"] as const).filter((side) => isTest(line, side));
    return sides.length > 0 ? { text: line.text, ...Object.fromEntries(sides.map((side) => [side, line[side]])) } : [];
  });

/** Lists the contiguous blocks of test lines on `side`. */
function listTestBlocks(lines: FullDiffLine[], side: DiffVersion, isTest: TestLinePredicate): FullDiffLine[][] {
  const blocks: FullDiffLine[][] = [];
  let isInBlock = false;
  for (const line of lines.filter((candidate) => side in candidate)) {
    if (isTest(line, side) && !isInBlock) blocks.push([]);
    isInBlock = isTest(line, side);
    if (isInBlock) blocks.at(-1)?.push(line);
  }
  return blocks;
}

/** Maps each Rust doc comment line on `side` to the item that it documents, such as "fn parse". */
function mapDocumentedItems(
  lines: FullDiffLine[],
  side: DiffVersion,
): Map<FullDiffLine | undefined, string | undefined> {
  const items = new Map<FullDiffLine | undefined, string | undefined>();
  let item: string | undefined;
  for (const line of lines.filter((candidate) => side in candidate).reverse()) {
    if (/^\s*\/\/\//.test(line.text)) items.set(line, item);
    else if (!/^\s*#\[/.test(line.text)) item = /\b(fn|struct|enum|trait|type|mod) \w+/.exec(line.text)?.[0];
  }
  return items;
}

/** Combines one version's code with the other's tests. Test blocks stay intact, as git may mispair their braces. */
export function combineCodeAndTests(
  lines: FullDiffLine[],
  codeSide: DiffVersion,
  testSide: DiffVersion,
  isTest: TestLinePredicate,
): string {
  const [blocks, replacedBlocks] = [listTestBlocks(lines, testSide, isTest), listTestBlocks(lines, codeSide, isTest)];
  // A doctest runs only above an item, and git may pair its lines with another's, so it is located by item name.
  const [items, replacedItems] = [mapDocumentedItems(lines, testSide), mapDocumentedItems(lines, codeSide)];
  const anchorsByItem = new Map(replacedBlocks.map(([first]) => [replacedItems.get(first), first]));
  anchorsByItem.delete(undefined);
  const findAnchor = (block: FullDiffLine[], index: number) =>
    blocks.length === replacedBlocks.length
      ? replacedBlocks[index]?.[0]
      : (anchorsByItem.get(items.get(block[0])) ?? block.find((line) => isTest(line, codeSide)) ?? block[0]);
  const blocksByAnchor = new Map<FullDiffLine | undefined, FullDiffLine[]>();
  for (const [index, block] of blocks.entries()) {
    const anchor = findAnchor(block, index);
    blocksByAnchor.set(anchor, [...(blocksByAnchor.get(anchor) ?? []), ...block]);
  }

  const combined: FullDiffLine[][] = [];
  // A block that follows changed code is deferred until the end of that code's new version.
  const pendingBlocks: FullDiffLine[][] = [];
  let followsChangedCode = false;
  for (const line of lines) {
    if (codeSide in line && testSide in line) followsChangedCode = false;
    const block = blocksByAnchor.get(line);
    if (block) pendingBlocks.push(block);
    if (!followsChangedCode || isTest(line, codeSide)) combined.push(pendingBlocks.splice(0).flat());
    if (codeSide in line && !isTest(line, codeSide)) combined.push([line]);
    if (!(codeSide in line) && !isTest(line, testSide)) followsChangedCode = true;
  }
  return joinDiffLines([...combined, ...pendingBlocks].flat());
}
