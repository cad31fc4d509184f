// Explains why a change that is not a test or a setting is still not known to be a change to production code.

import path from "node:path";
import { isLockFile } from "../../../git/generated-files.ts";
import type { GitPath } from "../../../lib/git-paths.ts";
import { type PatchedFile, parseGitPatch } from "../../../patch/parse.ts";
import {
  checksResult,
  declaresTests,
  getStem,
  hasTestTerm,
  listFunctions,
  listWords,
  usesTestFramework,
} from "../code-patterns.ts";
import { isManifest } from "../file-roles.ts";
import { buildFullDiff, type FullDiffLine } from "../full-diff.ts";
import { isMakefile } from "../makefile.ts";
import type { SplitFile } from "../split-patch.ts";
import type { FileUsage } from "./file-usage.ts";

interface ChangedLine {
  text: string;
  isAdded: boolean;
  /** The lines that enclose it, outermost first: less indented lines, and the header of an INI or TOML section. */
  headers: string[];
}

const SELF_TEST = /self[_-]?(test|check)/i;
const MAIN_BLOCK = /\bmain\b|__main__|\bargv\b/;
const DEPENDENCIES = /depend|(?<!-)requires?\b|overrides|resolutions/i;
const DEPENDENCY_LIST = /requirements|Gemfile|Pipfile|gemspec|mix\.exs|pnpm-/;
/** These settings decide which code is built, and with which runtime checks. */
const BUILD_SELECTION = /(?<![a-z])(ignore|exclude|filter|disable|replace|alias|imports|paths|profile|build_type)/i;
const MACRO = /(?<=(?:^|[\s"'(])-D)\w+/g;
const SETTING_WORD = /[^\s,(){}[\]:"]+/g;
const MAX_HEADERS = 20;

function listChangesWithHeaders(lines: FullDiffLine[]): ChangedLine[] {
  const changed: ChangedLine[] = [];
  let enclosing: { text: string; indent: number }[] = [];
  for (const { text, before, after } of lines) {
    // A brace on its own line belongs to the previous line.
    if (/^\s*(\{?\s*$|\/[/*]|\*|# )/.test(text)) continue;
    const indent = /^\[[^,]*\]\s*$/.test(text) ? -1 : text.search(/\S/);
    enclosing = enclosing.filter((header) => header.indent < indent).slice(0, MAX_HEADERS);
    if (before === undefined || after === undefined)
      changed.push({ text, isAdded: before === undefined, headers: enclosing.map((header) => header.text) });
    enclosing.push({ text, indent });
  }
  return changed;
}

const isDependency = ({ text, headers }: ChangedLine) => [text, ...headers].some((line) => DEPENDENCIES.test(line));

/** Returns the name that a line defines or assigns, or its key. */
const findDefinedName = (line: string) =>
  listFunctions(line)[0] ??
  /^(?:#define (\w+)|[^=:(]{0,80}?(\w+)["'\]]*(?:\[\w*\])* *[=:])/.exec(line)?.slice(1).find(Boolean);

/** Lists the words that only one version of the changed lines has. */
function listChangedWords(lines: ChangedLine[]): Set<string> {
  const collectWords = (isAdded: boolean) =>
    new Set(lines.flatMap((line) => (line.isAdded === isAdded && line.text.match(SETTING_WORD)) || []));
  return collectWords(true).symmetricDifference(collectWords(false));
}

/** Whether `part` may change which packages are installed. `readOriginal` reads a file of the starting tree. */
export function changesDependencies(part: PatchedFile, readOriginal: (file: GitPath) => string | undefined): boolean {
  const [from = "", to = from] = part.paths;
  if (isLockFile(to)) return true;
  if (!isManifest(to)) return false;
  const original = part.file.kind === "add" ? "" : readOriginal(from);
  if (original === undefined || DEPENDENCY_LIST.test(to)) return true;
  return listChangesWithHeaders(buildFullDiff(original, part)).some(isDependency);
}

function findTestSetting(file: GitPath, lines: ChangedLine[], usage: FileUsage, newNames: Set<string>) {
  const settings = lines.filter((line) => !isDependency(line));
  // Listing a new file changes no existing test.
  const words = [...listChangedWords(settings)].filter((word) => !newNames.has(getStem(word.replace(/["']/g, ""))));
  if (words.length === 0) return undefined;
  const changedWords = new Set(words);
  const changedSettings = settings.filter(({ text }) =>
    text.match(SETTING_WORD)?.some((word) => changedWords.has(word)),
  );
  // A recipe's compile command builds the code too, whatever its target.
  const contexts = changedSettings.flatMap(({ text, headers }) => [
    findDefinedName(text) ?? "",
    ...(isMakefile(file) ? [] : headers),
  ]);
  const macros = words.flatMap((word) => word.match(MACRO) ?? []);
  // A key that test code reads is a parameter of the tests. The package's version is published, whoever reads it.
  const readerWords = usage.collectTestReaderWords(file);
  const keys = changedSettings
    .filter(({ text }) => findDefinedName(text) !== "version")
    .flatMap(({ text, headers }) => [text, ...headers])
    .flatMap((line) => findDefinedName(line) ?? /^\[.*\b(\w+)\]/.exec(line)?.[1] ?? []);
  return (
    keys.find((key) => readerWords.has(key)) ??
    [...words, ...contexts].find((text) => hasTestTerm(text) || BUILD_SELECTION.test(text)) ??
    macros.find((name) => !usage.countInProduction(name) && usage.isHelperName(name))
  );
}

/** Whether `line` is a top-level definition that users of the package cannot reach, by its language's convention. */
function definesPrivateName(file: GitPath, line: string): boolean {
  if (file.endsWith(".go")) return /^(func|var|const) (?!main\b|init\b)[a-z]/.test(line);
  return file.endsWith(".rs") ? /^(fn (?!main\b)|const |static )/.test(line) : /^(def |class )?_[a-zA-Z]/.test(line);
}

function findTestOnlyName({ kind, part }: SplitFile, lines: ChangedLine[], usage: FileUsage): string | undefined {
  const isSource = kind === "source";
  const listNames = ({ text, headers }: ChangedLine) => [...headers, text].slice(0, isSource ? 2 : undefined);
  // In source, a name's definition is one occurrence. A new name has none.
  const isUnused = (name: string) => (isSource ? usage.countInProduction(name) === 1 : !usage.countInProduction(name));
  return [...new Set(lines.flatMap(listNames))]
    .flatMap((line) => {
      const name = findDefinedName(line);
      return name && (hasTestTerm(name) || (isSource && definesPrivateName(part.file.path, line))) ? name : [];
    })
    .find((name) => isUnused(name) && usage.isHelperName(name));
}

function changesSelfTest(file: GitPath, lines: ChangedLine[], usage: FileUsage): boolean {
  const text = usage.texts.get(file) ?? "";
  const hasAssertions = checksResult(text);
  const isCheck = hasAssertions && (usage.isRunByCheck(file) || (declaresTests(text) && usesTestFramework(text)));
  const isOnlyExtended = lines.every((line) => !line.isAdded || checksResult(line.text));
  return lines.some(({ text: line, isAdded, headers }) => {
    if (isAdded && isOnlyExtended) return false;
    const scopes = [...headers, line];
    if (scopes.some((scope) => SELF_TEST.test(scope))) return true;
    if (checksResult(line) && !isAdded && (isCheck || headers.some((header) => MAIN_BLOCK.test(header)))) return true;
    const [outermost = ""] = scopes;
    return (
      isCheck && (MAIN_BLOCK.test(outermost) || hasTestTerm(outermost) || listFunctions(outermost).every(hasTestTerm))
    );
  });
}

function explainUnknownFile(file: GitPath, usage: FileUsage): string {
  if (usage.isRunByCheck(file)) return "a check runs it and takes its exit code as the result";
  return usage.isUsedByTests(file) ? "only tests or checks use it" : "no production source refers to it";
}

/** Returns a function that gives the reason for one of `files`, or undefined if its code changes are production changes. */
export function createUnknownChangeExplainer(files: SplitFile[], usage: FileUsage) {
  const newNames = new Set(files.flatMap(({ part }) => (part.file.kind === "add" ? getStem(part.file.path) : [])));

  return (splitFile: SplitFile): string | undefined => {
    const { part, kind, codePatch, role } = splitFile;
    const [from = "", to = from] = part.paths;
    if (!codePatch || isLockFile(to)) return undefined;
    const isKnown = (file: GitPath) => kind === "manifest" || usage.isProduction(file);
    // A renamed file is used under one name at a time.
    const isRenamed = from !== to && (isKnown(from) || role === "test" || (isKnown(to) && !usage.isUsedByTests(from)));
    if (!isKnown(from) && !isRenamed) return explainUnknownFile(from, usage);

    const addsOrRemovesPackage =
      kind === "manifest" && part.file.kind !== "update" && usage.hasTestsBelow(path.posix.dirname(to));
    if (addsOrRemovesPackage) return "it may change which of the existing tests run";

    const [original, [codePart]] = [usage.texts.get(from), parseGitPatch(codePatch)];
    if (original === undefined || codePart?.file.kind !== "update") return undefined;
    const lines = listChangesWithHeaders(
      codePatch === part.bytes ? buildFullDiff(original, part) : diffByLine(original, codePart),
    );
    if (kind === "manifest") {
      const setting = findTestSetting(to, lines, usage, newNames);
      return setting && `its change may affect how the tests run (${listWords(setting).slice(0, 5).join(" ")})`;
    }
    if (kind === "source" && changesSelfTest(from, lines, usage)) return "the change is to its self-test";
    const name = findTestOnlyName(splitFile, lines, usage);
    return name && `the change is to ${name}, which only tests use`;
  };
}

/** A split file's patch replaces the whole file, so the lines that both versions have are marked as unchanged. */
function diffByLine(original: string, part: PatchedFile): FullDiffLine[] {
  const lines = buildFullDiff(original, part);
  const normalize = ({ text }: FullDiffLine) => text.trim().replace(/,$/, "");
  const collectTexts = (side: string) => new Set(lines.filter((line) => side in line).map(normalize));
  const common = collectTexts("before").intersection(collectTexts("after"));
  return lines.map((line) => (common.has(normalize(line)) ? { ...line, before: 0, after: 0 } : line));
}
