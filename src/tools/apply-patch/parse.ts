/** The patch cannot be applied. The message gives the model the reason and a hint. */
export class PatchError extends Error {}

export interface ChunkLine {
  sign: " " | "-" | "+";
  text: string;
}

export interface Chunk {
  /** Lines to locate, in order, before searching for `lines`. */
  anchors: string[];
  lines: ChunkLine[];
  atEnd: boolean;
}

export type PatchOperation =
  | { kind: "add"; path: string; text: string }
  | { kind: "delete"; path: string }
  | { kind: "update"; path: string; moveTo: string | null; chunks: Chunk[] };

interface PatchLine {
  number: number;
  text: string;
}

const FILE_HEADER = /^\*\*\* (Add|Delete|Update) File:(.*)$/s;
const MOVE_PREFIX = "*** Move to:";
const EXPECTED_HEADERS = '"*** Add File: <path>", "*** Delete File: <path>" or "*** Update File: <path>"';

const createLineError = (line: PatchLine, hint: string) =>
  new PatchError(`Line ${line.number} of the patch, ${JSON.stringify(line.text.slice(0, 200))}: ${hint}.`);

const isBlank = (line: PatchLine) => line.text.trim() === "";

export function parsePatch(patch: string): PatchOperation[] {
  const sections: { header: PatchLine; kind: string; path: string; body: PatchLine[] }[] = [];
  for (const line of extractPatchLines(patch)) {
    const current = sections.at(-1);
    // In an update, an indented header is a line of context.
    const [, kind, path = ""] = FILE_HEADER.exec(current?.kind === "Update" ? line.text : line.text.trim()) ?? [];
    if (kind) sections.push({ header: line, kind, path: parsePath(path, line), body: [] });
    else if (current) current.body.push(line);
    else if (!isBlank(line) && !line.text.startsWith("*** Environment ID:"))
      throw createLineError(line, `expected ${EXPECTED_HEADERS}`);
  }
  if (sections.length === 0) throw new PatchError(`The patch is empty. Start each file with ${EXPECTED_HEADERS}.`);

  return sections.map(({ header, kind, path, body }) => {
    if (kind === "Update") return parseUpdate(header, path, body);
    const lines = body.slice(0, body.findLastIndex((line) => !isBlank(line)) + 1);
    if (kind === "Delete") {
      if (lines[0]) throw createLineError(lines[0], `a deletion has no body, so expected ${EXPECTED_HEADERS}`);
      return { kind: "delete", path };
    }
    const invalidLine = lines.find((line) => !line.text.startsWith("+"));
    if (invalidLine) throw createLineError(invalidLine, 'start every line of a new file with "+", empty ones too');
    return { kind: "add", path, text: lines.map((line) => `${line.text.slice(1)}\n`).join("") };
  });
}

function extractPatchLines(patch: string): PatchLine[] {
  const rawLines = patch.trim().split(/\r?\n/);
  let lines = rawLines.map((text, index) => ({ number: index + 1, text }));
  const hereDocument = /^(?:apply_patch\s*)?<<\s*(['"]?)(\w+)\1\s*$/.exec(rawLines[0] ?? "");
  if (hereDocument && rawLines.at(-1)?.trim() === hereDocument[2]) lines = lines.slice(1, -1);
  if (lines[0]?.text.trim() !== "*** Begin Patch") {
    throw new PatchError('The first line must be "*** Begin Patch", with no fence or other text around the patch.');
  }
  if (lines.at(-1)?.text.trim() !== "*** End Patch") throw new PatchError('The last line must be "*** End Patch".');
  return lines.slice(1, -1);
}

function parsePath(rawPath: string, line: PatchLine): string {
  const path = rawPath.trim();
  if (path === "" || path.endsWith("/") || path.includes("\0")) throw createLineError(line, "give the path of a file");
  return path;
}

function parseUpdate(header: PatchLine, path: string, body: PatchLine[]): PatchOperation {
  const chunks: Chunk[] = [];
  let moveTo: string | null = null;
  let chunkStartLine = header;
  const startChunk = (line: PatchLine): Chunk => {
    const chunk = { anchors: [], lines: [], atEnd: false };
    chunks.push(chunk);
    chunkStartLine = line;
    return chunk;
  };

  for (const line of body) {
    const { text } = line;
    const chunk = chunks.at(-1);
    const sign = text[0] ?? " ";
    if (!chunk && moveTo === null && text.startsWith(MOVE_PREFIX)) {
      moveTo = parsePath(text.slice(MOVE_PREFIX.length), line);
    } else if (text.startsWith("@@")) {
      if (/^@@ -\d+(,\d+)? \+\d+(,\d+)? @@/.test(text)) throw createLineError(line, 'write "@@" without line numbers');
      const anchor = text.slice(2).replace(/^ /, "");
      const isNestedAnchor = chunk?.lines.length === 0;
      if (isNestedAnchor && chunk.anchors.length === 0)
        throw createLineError(chunkStartLine, "this chunk has no lines");
      const { anchors } = isNestedAnchor ? chunk : startChunk(line);
      if (anchor.trim() !== "") anchors.push(anchor);
    } else if (chunk && text.trimEnd() === "*** End of File") {
      chunk.atEnd = true;
    } else if (text === "" && (!chunk || chunk.atEnd)) {
      // A blank line between sections is not a context line.
    } else if (chunk?.atEnd) {
      throw createLineError(line, 'after "*** End of File", expected "@@" or the next file');
    } else if (sign === " " || sign === "-" || sign === "+") {
      (chunk ?? startChunk(line)).lines.push({ sign, text: text.slice(1) });
    } else {
      throw createLineError(line, 'start every line of a chunk with " " (context), "-" (remove) or "+" (add)');
    }
  }
  const isMoveOnly = moveTo !== null && chunks.length === 0;
  if (!isMoveOnly && !chunks.at(-1)?.lines.length) throw createLineError(chunkStartLine, "no lines follow");
  return { kind: "update", path, moveTo, chunks };
}
