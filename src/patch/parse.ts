// Parses git's patch format. A patch from a sandbox is untrusted, so anything ambiguous is rejected.

import { fromGitPath, type GitPath } from "../lib/git-paths.ts";
import { computeSha256 } from "../lib/hash.ts";
import type { ChangedFile } from "./changed-file.ts";
import { parseHunkHeader } from "./hunks.ts";
import { unquotePath } from "./quoted-path.ts";

/** One `diff --git` section of a patch. */
export interface PatchPart {
  /** The file's path, preceded by its old path for a rename. */
  paths: GitPath[];
  /** A slice of the patch's buffer. */
  bytes: Buffer;
}

export interface PatchedFile extends PatchPart {
  file: ChangedFile;
  /** `bytes` decoded as latin1. Each access makes a copy, so prefer `bytes` where the file may be very large. */
  readonly text: string;
}

const NEWLINE = 0x0a;
const BINARY_MARKER = "\nGIT binary patch\n";
const BLOCK_BYTES = 1 << 16;
/** Exceeds the length of a header line with the longest paths and every byte escaped. */
const MAX_HEADER_LINE_BYTES = 1 << 16;

/** Yields slices of about `BLOCK_BYTES` that end at a line boundary. */
export function* iterateLineBlocks(bytes: Buffer): Generator<Buffer> {
  for (let start = 0; start < bytes.length;) {
    const end = bytes.indexOf(NEWLINE, start + BLOCK_BYTES) + 1 || bytes.length;
    yield bytes.subarray(start, end);
    start = end;
  }
}

/**
 * Yields the lines of `bytes`, which must end in a newline, decoded as latin1 one block at a time. A line longer than
 * `requiredLength` may be truncated, but not below that length.
 */
export function* iterateLines(bytes: Buffer, requiredLength = Infinity): Generator<string, undefined> {
  for (const block of iterateLineBlocks(bytes))
    yield* block.toString("latin1", 0, Math.min(block.length - 1, BLOCK_BYTES + requiredLength)).split("\n");
}

const unquoteGitPath = (name: string): GitPath => unquotePath(name, (bytes) => Buffer.from(bytes).toString("latin1"));

function throwMalformed(): never {
  throw new Error("Malformed patch: expected the output of `git diff --binary`.");
}

const HEADER_PATTERN =
  /^(old mode|new mode|new file mode|deleted file mode|similarity index|rename from|rename to|index|---|\+\+\+) (.*)$/;

function parseFile(bytes: Buffer): PatchedFile {
  // A minified file is one very long line, of which only the sign is required here.
  const lines = iterateLines(bytes, MAX_HEADER_LINE_BYTES);
  const firstLine = lines.next().value ?? "";
  const headers = new Map<string, string>();
  let line = lines.next().value;
  for (let match = HEADER_PATTERN.exec(line ?? ""); match; match = HEADER_PATTERN.exec(line ?? "")) {
    if (headers.has(match[1] ?? "") || match.input.length >= MAX_HEADER_LINE_BYTES) throwMalformed();
    headers.set(match[1] ?? "", unquoteGitPath(match[2] ?? ""));
    line = lines.next().value;
  }
  // Unless the file is renamed, the first line names it twice.
  const names =
    firstLine.startsWith("diff --git ") && firstLine.length < MAX_HEADER_LINE_BYTES
      ? firstLine.slice(11)
      : throwMalformed();
  const nameLength = (names.length - 1) / 2;
  const oldPath = headers.get("rename from") ?? unquoteGitPath(names.slice(0, nameLength)).slice(2);
  const newPath = headers.get("rename to") ?? unquoteGitPath(names.slice(nameLength + 1)).slice(2);
  const kind = headers.has("new file mode") ? "add" : headers.has("deleted file mode") ? "delete" : "update";
  const isRenamed = headers.has("rename from") && headers.has("rename to");
  const matchesHeader = (header: string, name: string) => (headers.get(header) ?? name) === name;
  if (!newPath || (oldPath !== newPath && !isRenamed)) throwMalformed();
  if (
    !matchesHeader("---", kind === "add" ? "/dev/null" : `a/${oldPath}`) ||
    !matchesHeader("+++", kind === "delete" ? "/dev/null" : `b/${newPath}`)
  )
    throwMalformed();

  const counts = line === "GIT binary patch" ? validateBinaryData(lines) : countLines(line, lines);
  const file: ChangedFile = {
    path: fromGitPath(newPath),
    kind,
    old_path: isRenamed ? fromGitPath(oldPath) : null,
    ...counts,
  };
  return createPatchedFile(file, isRenamed ? [oldPath, newPath] : [newPath], bytes);
}

const createPatchedFile = (file: ChangedFile, paths: GitPath[], bytes: Buffer): PatchedFile => ({
  file,
  paths,
  bytes,
  get text() {
    return bytes.toString("latin1");
  },
});

/** Returns `part` with `file.line_endings` set. Spreading `part` would evaluate its `text` getter. */
export function setLineEndings(part: PatchedFile, line_endings: string | undefined): PatchedFile {
  return line_endings ? createPatchedFile({ ...part.file, line_endings }, part.paths, part.bytes) : part;
}

function validateBinaryData(data: Iterable<string>) {
  for (const line of data) if (!/^((literal|delta) \d+|\S*)$/.test(line)) throwMalformed();
  return { additions: null, deletions: null };
}

function countLines(firstLine: string | undefined, rest: Iterator<string, undefined>) {
  let [additions, deletions, oldRemaining, newRemaining] = [0, 0, 0, 0];
  for (let line = firstLine; line !== undefined; line = rest.next().value) {
    if (line.startsWith("\\")) continue;
    if (oldRemaining === 0 && newRemaining === 0) {
      const hunk = parseHunkHeader(line) ?? throwMalformed();
      [oldRemaining, newRemaining] = [hunk.oldCount, hunk.newCount];
      continue;
    }
    if (line[0] === "+") additions++;
    else oldRemaining--;
    if (line[0] === "-") deletions++;
    else newRemaining--;
    if (oldRemaining < 0 || newRemaining < 0) throwMalformed();
  }
  return oldRemaining || newRemaining ? throwMalformed() : { additions, deletions };
}

/** Returns at most the first `maxLength` characters of a section, without binary data. */
export function readSectionText({ bytes }: PatchPart, maxLength = Infinity): string {
  const prefix = bytes.subarray(0, maxLength);
  const markerOffset = prefix.indexOf(BINARY_MARKER);
  return prefix.toString("latin1", 0, markerOffset < 0 ? prefix.length : markerOffset + BINARY_MARKER.length);
}

/** Returns the lines before the hunks or binary data: paths, modes and object ids. */
export const getSectionHeader = (part: PatchPart): string =>
  readSectionText(part, part.bytes.indexOf("\n@@ ") + 1 || Infinity);

/** Returns a binary file's data lines. The first is `literal <size>` or `delta <size>`. */
export const getBinaryData = ({ bytes }: PatchedFile): Buffer =>
  bytes.subarray(bytes.indexOf(BINARY_MARKER) + BINARY_MARKER.length);

/** Splits `patch` before each `diff --git` line, without validating it. */
export function splitSections(patch: Buffer): Buffer[] {
  const sections: Buffer[] = [];
  for (let start = 0; start < patch.length;) {
    const end = patch.indexOf("\ndiff --git ", start) + 1 || patch.length;
    sections.push(patch.subarray(start, end));
    start = end;
  }
  return sections;
}

export function parseGitPatch(patch: Buffer): PatchedFile[] {
  if (patch.length > 0 && patch.at(-1) !== NEWLINE) throwMalformed();
  return splitSections(patch).map(parseFile);
}

/** Returns a predicate that tests whether a section is byte-identical to one of `parts`. */
export function createSectionMatcher(parts: readonly PatchedFile[]): (part: PatchedFile) => boolean {
  const hashes = new Set(parts.map(({ bytes }) => computeSha256(bytes)));
  return ({ bytes }) => hashes.has(computeSha256(bytes));
}

/** Whether the file is deleted or renamed. */
export const removesPath = ({ file }: PatchedFile): boolean => file.kind === "delete" || !!file.old_path;

/** The file's path before any rename. */
export const getOldPath = ({ file }: PatchedFile): string => file.old_path ?? file.path;
