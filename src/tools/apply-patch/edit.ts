import { describeMismatch } from "./nearest.ts";
import { type Chunk, type ChunkLine, PatchError } from "./parse.ts";
import { createSearch } from "./search.ts";

const BOM = "\xef\xbb\xbf";
const LINE_ENDING = /\r\n|\r|\n/;

/** A chunk's lines, and the index of the file's line at which they start. */
interface LocatedChunk {
  start: number;
  lines: ChunkLine[];
}

const getOldLines = (lines: readonly ChunkLine[]) => lines.filter(({ sign }) => sign !== "+").map(({ text }) => text);

/** Applies chunks to a file. Lines are matched as the model read them, in UTF-8, and copied as bytes. */
export function editFile(name: string, before: Buffer, chunks: readonly Chunk[]): Buffer {
  const bytes = before.toString("latin1");
  if (/^(\xff\xfe|\xfe\xff)/.test(bytes)) {
    throw new PatchError(`${name} is UTF-16. Edit it with a command, for example through iconv.`);
  }
  const bom = bytes.startsWith(BOM) ? BOM : "";
  const lines = before.toString("utf8", bom.length).split(LINE_ENDING);
  if (lines.at(-1) === "") lines.pop();
  // The model may have copied the BOM as part of the first line.
  const chunksWithoutBom = bom ? chunks.map(stripBom) : chunks;
  return Buffer.from(
    bom + spliceChunks(bytes.slice(bom.length), locateChunks(name, lines, chunksWithoutBom)),
    "latin1",
  );
}

const stripBom = (chunk: Chunk): Chunk => ({
  ...chunk,
  lines: chunk.lines.map(({ sign, text }) => ({ sign, text: text.replace(/^\ufeff/, "") })),
});

function locateChunks(name: string, file: readonly string[], chunks: readonly Chunk[]): LocatedChunk[] {
  const searchedLines = chunks.flatMap((chunk) => [...chunk.anchors, ...getOldLines(chunk.lines)]);
  const search = createSearch(file, searchedLines);
  let cursor = 0;

  const locatedChunks = chunks.map((chunk, chunkIndex): LocatedChunk => {
    const createMismatchError = (part: string, expectedLines: string[], from: number) =>
      new PatchError(
        `${part} ${chunkIndex + 1} does not match ${name}. ${describeMismatch(file, expectedLines, from)}`,
      );
    const getSearchStart = (expectedLines: string[]) =>
      chunk.atEnd ? Math.max(cursor, file.length - expectedLines.length) : cursor;

    for (const anchor of chunk.anchors) {
      const index = search([anchor], cursor) ?? findUniquePrefixMatch(anchor, file, cursor);
      if (index === undefined) throw createMismatchError('The "@@" line of chunk', [anchor], cursor);
      cursor = index + 1;
    }
    for (const lines of listChunkVariants(chunk.lines)) {
      const expectedLines = getOldLines(lines);
      if (expectedLines.length === 0)
        return { lines, start: chunk.anchors.length > 0 && !chunk.atEnd ? cursor : file.length };
      const start = search(expectedLines, getSearchStart(expectedLines));
      if (start === undefined) continue;
      cursor = start + expectedLines.length;
      return { lines, start };
    }
    const expectedLines = getOldLines(chunk.lines);
    throw createMismatchError("Chunk", expectedLines, getSearchStart(expectedLines));
  });
  // A chunk that only appends may come before others.
  return locatedChunks.sort((a, b) => a.start - b.start);
}

/** Models abbreviate anchors, as in `class Cart` or `func total`. A prefix is accepted if exactly one line matches. */
function findUniquePrefixMatch(anchor: string, file: readonly string[], from: number): number | undefined {
  const prefix = anchor.trim();
  const splitsWord = (line: string) => /^[\p{L}\p{N}_$]{2}/u.test(line.slice(prefix.length - 1));
  const matchesPrefix = (line: string, index: number) =>
    index >= from && line.trimStart().startsWith(prefix) && !splitsWord(line.trimStart());
  const first = file.findIndex(matchesPrefix);
  return first >= 0 && first === file.findLastIndex(matchesPrefix) ? first : undefined;
}

/** Returns the chunk as written, then without a trailing empty old line, which models write for the final newline. */
function listChunkVariants(lines: ChunkLine[]): ChunkLine[][] {
  const lastOld = lines.findLastIndex(({ sign }) => sign !== "+");
  if (lines[lastOld]?.text !== "") return [lines];
  const lastNew = lines.findLastIndex(({ sign }) => sign !== "-");
  return [lines, lines.filter(({ text }, index) => index !== lastOld && (index !== lastNew || text !== ""))];
}

/** `bytes` and the result are latin1 strings: one character per byte. */
function spliceChunks(bytes: string, locatedChunks: readonly LocatedChunk[]): string {
  const lineEnding = /\r?\n/.exec(bytes)?.[0] ?? (bytes.includes("\r") ? "\r" : "\n");
  const isFinalNewlineMissing = /^[^\r\n]$/.test(bytes.slice(-1));
  const source = isFinalNewlineMissing ? bytes + lineEnding : bytes;
  const lineEndingPattern = new RegExp(LINE_ENDING, "g");
  let line = 0;
  const consumeLines = (end: number) => {
    const from = lineEndingPattern.lastIndex;
    for (; line < end; line++) lineEndingPattern.test(source);
    return source.slice(from, lineEndingPattern.lastIndex);
  };

  let result = "";
  for (const { start, lines } of locatedChunks) {
    result += consumeLines(start);
    for (const { sign, text } of lines) {
      if (sign === "+") result += Buffer.from(text).toString("latin1") + lineEnding;
      else if (sign === " ") result += consumeLines(line + 1);
      else consumeLines(line + 1);
    }
  }
  result += source.slice(lineEndingPattern.lastIndex);
  return isFinalNewlineMissing ? result.slice(0, result.endsWith("\r\n") ? -2 : -1) : result;
}
