// The source files that a patch changes, their hunks, and the variants of the patch that experiments run.

import { isGeneratedFile } from "../../git/generated-files.ts";
import { findLanguage, findLineCommentMarker, type Language, maskSource, STRING_FILLER } from "../../lib/languages.ts";
import { createFullFilePatch, splitLinesKeepingEnds } from "../../patch/full-file-patch.ts";
import { SYMLINK_MODE } from "../../patch/modes.ts";
import { getSectionHeader } from "../../patch/parse.ts";
import type { ReadFiles } from "../../workspace/diff/starting-files.ts";
import { isImportLine } from "../proof/code-patterns.ts";
import { mayBeProgram } from "../proof/file-roles.ts";
import {
  buildFullDiff,
  type DiffVersion,
  type FullDiffLine,
  getOriginalText,
  getVersionText,
  joinDiffLines,
} from "../proof/full-diff.ts";
import { getFileMode } from "../proof/section-headers.ts";
import type { SplitFile } from "../proof/split-patch.ts";
import { createLineMutants, type LineMutant, type SourceText } from "./mutants.ts";

/** A text file in a programming language, with production code, tests or both. */
export interface ChangedSource {
  file: SplitFile;
  language: Language;
  diff: FullDiffLine[];
  before: SourceText;
  after: SourceText;
  /** The hunks that change production code, as opposed to tests, comments or whitespace. */
  hunks: Hunk[];
}

export interface Hunk {
  source: ChangedSource;
  /** The lines of `source.diff` that it adds or removes. */
  changedLines: FullDiffLine[];
  /** 1-based, in the patched file. For a deletion, the line that follows it. */
  line: number;
  endLine: number;
}

export type Mutant = LineMutant & { hunk: Hunk };

/** As in git's default diff, which has three lines of context. */
const MAX_HUNK_GAP = 6;
/** A larger new file is probably generated. Its text is not read, so that memory does not grow with it. */
const MAX_ADDED_FILE_BYTES = 1 << 20;

export async function readChangedSources(files: SplitFile[], read: ReadFiles): Promise<ChangedSource[]> {
  const candidates = files.filter(({ part }) => {
    const isText = part.file.additions !== null && getFileMode(part) !== SYMLINK_MODE;
    return isText && mayBeProgram(part.file.path);
  });
  const originals = await read(
    candidates.flatMap(({ part }) => (part.file.kind === "add" ? [] : (part.paths[0] ?? []))),
  );
  return candidates.flatMap((file) => {
    const original = getOriginalText(file.part, originals);
    return (original !== undefined && createChangedSource(file, original)) || [];
  });
}

export function createChangedSource(file: SplitFile, original: string): ChangedSource | undefined {
  const { part } = file;
  const isTooLarge = part.file.kind === "add" && part.bytes.length > MAX_ADDED_FILE_BYTES;
  const diff = isTooLarge ? [] : buildFullDiff(original, part);
  const language = findLanguage(part.file.path, diff.find((line) => "after" in line)?.text ?? original);
  if (!language) return undefined;
  const readVersion = (side: DiffVersion): SourceText => {
    const text = getVersionText(diff, side);
    return { lines: splitLinesKeepingEnds(text), masked: splitLinesKeepingEnds(maskSource(text, language)) };
  };
  const source: ChangedSource = {
    file,
    language,
    diff,
    before: readVersion("before"),
    after: readVersion("after"),
    hunks: [],
  };
  if (file.codePatch) source.hunks = listHunks(source).filter(changesCode);
  if (file.codePatch && isTooLarge) source.hunks = [{ source, changedLines: [], line: 1, endLine: 1 }];
  return source;
}

function listHunks(source: ChangedSource): Hunk[] {
  const { testLines = [] } = source.file;
  const testIndexes = {
    before: new Set(testLines.flatMap(({ before }) => before ?? [])),
    after: new Set(testLines.flatMap(({ after }) => after ?? [])),
  };
  const hunks: Hunk[] = [];
  let [gap, nextLine] = [Infinity, 1];
  for (const line of source.diff) {
    const side = "after" in line ? "after" : "before";
    const isUnchanged = "before" in line && "after" in line;
    if (isUnchanged || testIndexes[side].has(line[side] ?? -1)) gap++;
    else {
      const lastHunk = gap <= MAX_HUNK_GAP ? hunks.at(-1) : undefined;
      if (lastHunk) {
        lastHunk.changedLines.push(line);
        lastHunk.endLine = nextLine;
      } else hunks.push({ source, changedLines: [line], line: nextLine, endLine: nextLine });
      gap = 0;
    }
    if (side === "after") nextLine++;
  }
  return hunks;
}

/** Returns the 0-based indexes of the lines that `hunk` removes from "before", or adds to "after". */
export const listLineIndexes = ({ changedLines }: Hunk, side: DiffVersion): number[] =>
  changedLines.flatMap((line) => line[side] ?? []);

/** Returns the masked lines that `hunk` removes or adds, except blank lines and comments. */
export const listCodeLines = (hunk: Hunk, side: DiffVersion): string[] =>
  listLineIndexes(hunk, side)
    .map((index) => hunk.source[side].masked[index] ?? "")
    .filter((code) => code.trim());

/** Compares the whole range of `hunk`, since a line may move across unchanged ones or be enclosed in a comment. */
function changesCode({ source, changedLines }: Hunk): boolean {
  const { diff, language } = source;
  const [first, last] = [changedLines[0], changedLines.at(-1)];
  const range = first && last ? diff.slice(findDiffIndex(diff, first), findDiffIndex(diff, last) + 2) : [];
  function normalizeLine(side: DiffVersion, index: number): string {
    const [text = "", masked = ""] = [source[side].lines[index], source[side].masked[index]];
    const code = masked.trimEnd().replaceAll(STRING_FILLER, (_, offset) => text[offset] ?? "");
    return language.name === "python" ? code : code.trimStart();
  }
  const normalize = (side: DiffVersion) =>
    range.flatMap((line) => (side in line && normalizeLine(side, line[side] ?? 0)) || []).join("\n");
  return normalize("before") !== normalize("after");
}

/** A line's index in `diff` is at least its index in either version. */
const findDiffIndex = (diff: FullDiffLine[], line: FullDiffLine) => diff.indexOf(line, line.before ?? line.after);

/** Whether experiments on `hunk` can inform a reviewer. An import only supports other hunks. */
export const isSearchable = (hunk: Hunk): boolean =>
  !isGeneratedFile(hunk.source.file.part.file.path) &&
  ![...listCodeLines(hunk, "before"), ...listCodeLines(hunk, "after")].every(isImportLine);

/** Yields the mutants of each line that `hunk` adds, for the lines that have any. */
export function* iterateLineMutants(hunk: Hunk): Generator<Mutant[]> {
  const { before, after, language } = hunk.source;
  const removedLines = new Set(listLineIndexes(hunk, "before").map((index) => before.lines[index]?.trim()));
  const indexes = listLineIndexes(hunk, "after");
  // A line that only moved or was indented comes last.
  const isMoved = (index: number) => removedLines.has(after.lines[index]?.trim());
  for (const index of [...indexes.filter((index) => !isMoved(index)), ...indexes.filter(isMoved)]) {
    const mutants = createLineMutants(after, index, language.name);
    if (mutants.length > 0) yield mutants.map((mutant) => ({ ...mutant, hunk }));
  }
}

/** Replacements for the patches of some files. */
export type PatchVariant = Map<SplitFile, Buffer>;

/** Returns the patch that gives `source` the content `text`, instead of its patched content. */
export function createFilePatch({ file: { part }, before }: ChangedSource, text: string): Buffer {
  const [from = "", to = from] = part.paths;
  const original = part.file.kind === "add" ? undefined : before.lines.join("");
  const mode = getFileMode(part);
  const changesMode = /^old mode /m.test(getSectionHeader(part));
  const patch =
    from === to && !changesMode
      ? createFullFilePatch(to, original, text, mode)
      : createFullFilePatch(from, original, undefined, mode) + createFullFilePatch(to, undefined, text, mode);
  return Buffer.from(patch, "latin1");
}

/** Returns the patched text of `source` without `hunks`. */
function revertHunks({ diff }: ChangedSource, hunks: Hunk[]): string {
  const reverted = new Set(hunks.flatMap(({ changedLines }) => changedLines));
  return joinDiffLines(diff.filter((line) => (reverted.has(line) ? "before" : "after") in line));
}

export function createRevertVariant(hunks: Hunk[]): PatchVariant {
  const groups = [...Map.groupBy(hunks, ({ source }) => source)];
  return new Map(groups.map(([source, group]) => [source.file, createFilePatch(source, revertHunks(source, group))]));
}

/** With `keepsText`, the replaced line is appended as a comment, so that a test that searches the file still finds it. */
export function createMutantVariant({ hunk: { source }, lineIndex, text }: Mutant, keepsText = false): PatchVariant {
  const { lines } = source.after;
  const marker = keepsText && findLineCommentMarker(source.language);
  const comment = marker ? `\n${marker} ${lines[lineIndex]?.trim()}\n` : "";
  return new Map([[source.file, createFilePatch(source, lines.with(lineIndex, text).join("") + comment)]]);
}
