// Splits a patch into its changes to the code, and its changes to the tests and their settings.

import { isLockFile } from "../../git/generated-files.ts";
import type { GitPath } from "../../lib/git-paths.ts";
import { isSourceFile } from "../../lib/languages.ts";
import { hasAddedLine, listChangedLines } from "../../patch/changed-lines.ts";
import { createFullFilePatch, splitLinesKeepingEnds } from "../../patch/full-file-patch.ts";
import { SYMLINK_MODE } from "../../patch/modes.ts";
import { getOldPath, type PatchedFile } from "../../patch/parse.ts";
import type { ReadFiles } from "../../workspace/diff/starting-files.ts";
import { hasBuildRules, loosensBuild } from "./build-rules.ts";
import type { CheckCommands } from "./check-commands.ts";
import { mayDisableTests, neutralizeEarlyExits } from "./early-exits.ts";
import { classifyPath, type FileKind, type FileRole, getFileKind, isManifest } from "./file-roles.ts";
import {
  buildFullDiff,
  combineCodeAndTests,
  type DiffVersion,
  type FullDiffLine,
  filterTestLines,
  getOriginalText,
  getVersionText,
  type TestLinePredicate,
} from "./full-diff.ts";
import { isPackageJson, restoreCheckSettings } from "./package-json.ts";
import { getFileMode } from "./section-headers.ts";
import { createSymlinkClassifier } from "./symlink-roles.ts";
import { SymlinkIndex } from "./symlinks.ts";
import { findTestLines, mayHaveTestParts } from "./test-parts.ts";
import type { FileUsage } from "./usage/file-usage.ts";
import { createUnknownChangeExplainer } from "./usage/unknown-changes.ts";

export interface SplitFile {
  part: PatchedFile;
  /** The role of the file's non-code changes, or "code" if there are none. */
  role: FileRole;
  /** The type of the file that `codePatch` changes. */
  kind: FileKind;
  /** The file's patch with only the code changes, and with only the non-code changes. Undefined if empty. */
  codePatch: Buffer | undefined;
  testPatch: Buffer | undefined;
  /** The lines that the non-code changes remove and add. */
  removed: string[];
  added: string[];
  /** Whether the code now exits with 0 at load time, or replaces an assertion function. */
  disablesTests?: boolean;
  /** Whether it is a build file that became less strict. */
  loosensBuild?: boolean;
  /** Whether it is a test or setting only by its path or through a symlink, and could also be the code under test. */
  mayBeCode?: boolean;
  /** The reason that `codePatch` is not known to be a change to production code, its data or its build. */
  unknownReason?: string | undefined;
  /** Both versions of its tests, if it is an existing source file. */
  testLines?: FullDiffLine[];
}

/** A tsconfig.json also configures the build, so it counts as a setting only if one of these options changes. */
const TYPE_OPTION_CHANGE =
  /^[+-].*"(strict\w*|no[A-Z]\w+|allowUn\w+|exactOptional\w+|useUnknown\w+|checkJs|skipLibCheck|exclude|include|files)"|^[+-][ \t]*"[^":]*",?\r?$/m;

/** Files in which some sections or keys configure the checks. */
const SECTIONED_CONFIG = /(pyproject\.toml|setup\.cfg|\.npmrc|pnpm-workspace\.yaml)$/;

interface SplitOptions {
  /** The files that a merge left for the agent to resolve. */
  conflicts?: string[];
  /** Files that contain a failing test, whatever their names. Paths are relative to the test runner's directory. */
  testFiles?: string[];
  links?: SymlinkIndex;
}

export async function splitPatch(
  parts: PatchedFile[],
  commands: CheckCommands,
  usage: FileUsage,
  read: ReadFiles,
  { conflicts = [], testFiles = [], links = new SymlinkIndex() }: SplitOptions = {},
): Promise<SplitFile[]> {
  const hasFailingTest = (file: GitPath) => testFiles.some((candidate) => `/${file}`.endsWith(`/${candidate}`));
  function getRoleByName(file: GitPath, isNew = false): FileRole {
    const role = classifyPath(file, { isNew });
    if (role === "setting") return role;
    if (hasFailingTest(file)) return "test";
    if (role === "test") return usage.isProduction(file) ? "code" : role;
    if (commands.scripts.has(file) && !usage.isProduction(file)) return "setting";
    return usage.isTest(file) ? "test" : "code";
  }
  const isTestOnlyByPath = (file: GitPath) =>
    getRoleByName(file) === "test" && !hasFailingTest(file) && !usage.hasTestEvidence(file);
  function getDirectRole(part: PatchedFile, file: GitPath): FileRole {
    if (/(^|\/)tsconfig[\w.-]*\.json$/.test(file) && TYPE_OPTION_CHANGE.test(part.text)) return "setting";
    // A manifest with conflict markers has no original settings to restore.
    if (conflicts.includes(part.file.path) && isManifest(file) && !isLockFile(file)) return "setting";
    // After a rename, the file's settings are no longer read.
    if (SECTIONED_CONFIG.test(file) && !SECTIONED_CONFIG.test(part.file.path)) return "setting";
    return getRoleByName(file, part.file.kind === "add" || file !== part.paths[0]);
  }
  const classifyThroughSymlinks = createSymlinkClassifier(parts, links, getRoleByName);
  const getLinkedRole = (part: PatchedFile, file: GitPath) =>
    getDirectRole(part, file) === "code" ? classifyThroughSymlinks(file) : undefined;
  const getRole = (part: PatchedFile, file: GitPath) => getLinkedRole(part, file)?.role ?? getDirectRole(part, file);
  const listRoles = (part: PatchedFile) => [...new Set(part.paths.map((file) => getRole(part, file)))];
  function needsText(part: PatchedFile): boolean {
    const [roles, file] = [listRoles(part), part.paths.at(-1) ?? ""];
    if (part.file.additions === null || getFileMode(part) === SYMLINK_MODE) return false;
    if (!roles.includes("code")) return roles.includes("test") && part.file.kind === "update" && isSourceFile(file);
    if (roles.length > 1 || isPackageJson(file) || hasBuildRules(file)) return true;
    return (
      mayHaveTestParts(file, part.file.kind === "add" ? part.bytes : undefined) || hasAddedLine(part, mayDisableTests)
    );
  }
  const partsToRead = new Set(parts.filter(needsText));
  const originals = await read([...partsToRead].map(({ paths }) => paths[0] ?? ""));

  function splitFile(part: PatchedFile): SplitFile {
    const [from = "", to = from] = part.paths;
    const original = getOriginalText(part, originals);
    const roles = listRoles(part);
    const role = roles.find((candidate) => candidate !== "code") ?? "code";
    if (!partsToRead.has(part) || original === undefined) return createUnsplitFile(part, role);
    const lines = buildFullDiff(original, part);
    if (!roles.includes("code")) return { ...createUnsplitFile(part, role), testLines: lines };
    // Code that moved into the tests, such as a helper, stays at the path that the original tests import.
    if (roles.length > 1 && getRole(part, from) === "code") return createUnsplitFile(part, getRole(part, to));
    if (roles.length > 1) return splitRename(part, lines, getRole(part, from));
    if (part.file.kind === "update" && loosensBuild(to, original, getVersionText(lines, "after")))
      return { ...createUnsplitFile(part, "setting"), loosensBuild: true };
    return isPackageJson(to) ? splitPackageJson(part, lines, commands) : splitLines(part, lines, commands);
  }
  const files = parts.map((part) => ({
    ...splitFile(part),
    mayBeCode:
      part.paths.some((file) => getLinkedRole(part, file)?.mayBeCode) ||
      (part.file.kind !== "add" && isTestOnlyByPath(getOldPath(part))),
  }));
  const explainUnknownChange = createUnknownChangeExplainer(files, usage);
  return files.map((file) => ({ ...file, unknownReason: explainUnknownChange(file) }));
}

/** Concatenates the patches that `selectPatch` returns for `files`. */
export const joinPatches = (files: SplitFile[], selectPatch: (file: SplitFile) => Buffer | undefined): Buffer =>
  Buffer.concat(files.flatMap((file) => selectPatch(file) ?? []));

const toPatchBuffer = (text: string) => (text ? Buffer.from(text, "latin1") : undefined);

function createUnsplitFile(part: PatchedFile, role: FileRole): SplitFile {
  const kind = getFileKind(part.file.path);
  if (role === "code") return { part, role, kind, codePatch: part.bytes, testPatch: undefined, removed: [], added: [] };
  const [removed, added] = [listChangedLines(part, "-"), listChangedLines(part, "+")];
  return { part, role, kind, codePatch: undefined, testPatch: part.bytes, removed, added };
}

function getFileVersions(part: PatchedFile, lines: FullDiffLine[]) {
  const { kind } = part.file;
  const [from = "", to = from] = part.paths;
  const before = kind === "add" ? undefined : getVersionText(lines, "before");
  const after = kind === "delete" ? undefined : getVersionText(lines, "after");
  const mode = getFileMode(part);
  const createDeletion = () => createFullFilePatch(from, before, undefined, mode);
  const createAddition = (text: string | undefined) => createFullFilePatch(to, undefined, text, mode);
  return {
    before,
    after,
    createDeletion,
    createAddition,
    /** These return a patch that writes `text` at the file's old path or new path. */
    writeAtOldPath: (text: string) => toPatchBuffer(createFullFilePatch(from, before, text, mode)),
    writeAtNewPath: (text: string) =>
      toPatchBuffer(
        from === to ? createFullFilePatch(to, before, text, mode) : createDeletion() + createAddition(text),
      ),
  };
}

/** Splits a rename from test to code into the deletion of the test and the addition of the code. */
function splitRename(part: PatchedFile, lines: FullDiffLine[], role: FileRole): SplitFile {
  const { before = "", after = "", createDeletion, createAddition } = getFileVersions(part, lines);
  return {
    part,
    role,
    kind: getFileKind(part.file.path),
    codePatch: toPatchBuffer(createAddition(after)),
    testPatch: toPatchBuffer(createDeletion()),
    removed: splitLinesKeepingEnds(before),
    added: [],
  };
}

function splitPackageJson(part: PatchedFile, lines: FullDiffLine[], { words }: CheckCommands): SplitFile {
  const { before, after, writeAtNewPath } = getFileVersions(part, lines);
  const restored = before && after && restoreCheckSettings(before, after, words);
  if (!restored || restored === after) return createUnsplitFile(part, "code");
  return { ...createUnsplitFile(part, "setting"), codePatch: writeAtNewPath(restored) };
}

function splitLines(part: PatchedFile, lines: FullDiffLine[], commands: CheckCommands): SplitFile {
  const { before, after, writeAtOldPath, writeAtNewPath } = getFileVersions(part, lines);
  const file = part.paths.at(-1) ?? "";
  // A build file that is added or deleted with its module cannot be split.
  if (isManifest(file) && !SECTIONED_CONFIG.test(file) && part.file.kind !== "update")
    return createUnsplitFile(part, "code");
  const tests = {
    before: findTestLines(file, before ?? "", commands),
    after: findTestLines(file, after ?? "", commands),
  };
  const isTest: TestLinePredicate = (line, side) => tests[side].has(line[side] ?? -1);
  const listChangedTestLines = (side: DiffVersion, otherSide: DiffVersion) =>
    lines.filter((line) => isTest(line, side) && !isTest(line, otherSide)).map(({ text }) => text);
  const [removed, added] = [listChangedTestLines("before", "after"), listChangedTestLines("after", "before")];
  const neutralizedLines = neutralizeEarlyExits(
    lines,
    isTest,
    commands.programs.has(file) || !!before?.startsWith("#!"),
  );
  const disablesTests = neutralizedLines.some((line, index) => line !== lines[index]);
  if (removed.length + added.length === 0 && !disablesTests) return createUnsplitFile(part, "code");

  return {
    part,
    role: isManifest(file) || disablesTests ? "setting" : "test",
    kind: getFileKind(file),
    // Tests cannot be restored into a deleted source file, or run in one that does not exist yet.
    codePatch:
      after === undefined && !isManifest(file)
        ? part.bytes
        : writeAtNewPath(combineCodeAndTests(neutralizedLines, "after", "before", isTest)),
    testPatch:
      part.file.kind !== "update" && !isManifest(file)
        ? undefined
        : writeAtOldPath(combineCodeAndTests(lines, "before", "after", isTest)),
    removed,
    added,
    disablesTests,
    testLines: filterTestLines(lines, isTest),
  };
}
