// Divides the starting tree, the patch and the check commands into units of code, and resolves their references.

import path from "node:path";
import type { GitPath } from "../../../lib/git-paths.ts";
import { parseJsonObject } from "../../../lib/json.ts";
import { stripComments } from "../../../lib/languages.ts";
import { splitLinesKeepingEnds } from "../../../patch/full-file-patch.ts";
import type { PatchedFile } from "../../../patch/parse.ts";
import type { CheckCommands } from "../check-commands.ts";
import { declaresTests } from "../code-patterns.ts";
import { classifyPath, getFileKind } from "../file-roles.ts";
import { buildFullDiff, getOriginalText, getVersionText } from "../full-diff.ts";
import { isPackageJson } from "../package-json.ts";
import { findTestLines, mayHaveTestParts } from "../test-parts.ts";
import { ReferenceIndex, type References } from "./references.ts";

/**
 * source: a source file without its inline tests. inline_tests: those tests. check: a check's command and scripts.
 * entry_points: what a manifest exports. build: the rest of a manifest. settings: configuration of the checks.
 */
type UnitType = "source" | "inline_tests" | "check" | "entry_points" | "build" | "settings";

interface UnitText {
  type: UnitType;
  /** Empty for a check. */
  file: GitPath;
  code: string;
}

export interface CodeUnit extends UnitText, References {
  /** `modules` and `paths`. */
  targets: Set<GitPath>;
}

/** A larger section is a bundle or other generated code. */
const MAX_SECTION_BYTES = 1 << 20;

/** Matches a library in CMake, Meson or automake, and a Python project's commands. */
const EXPORTED_TARGET = /\b(?:add_|shared_|static_)?library *\([^)]*|^lib\w+_SOURCES.*|^\[[\w.]*\bscripts\][^[]*/gm;

/** Replaces the module and binary names that a command runs with their possible paths, as `run=PATH`. */
function expandProgramNames(text: string): string {
  const formatPaths = (...files: string[]) => files.map((file) => ` run=${path.posix.normalize(file)}`).join("");
  return text
    .replace(/(?<=python[\d.]{0,5}) -m ([\w.]+)/g, (_, name) =>
      formatPaths(...[".py", "/__main__.py"].map((suffix) => name.replaceAll(".", "/") + suffix)),
    )
    .replace(/(?<=go run) (\S+)/g, (_, name) => formatPaths(name.endsWith(".go") ? name : `${name}/main.go`))
    .replace(/ --(bin|example)[ =]([\w-]+)/g, (_, type, name) =>
      formatPaths(`${type === "bin" ? type : "examples"}/${name}.rs`),
    );
}

/** Whether the check `unit` runs `file` by a module or binary name. */
export const runsByName = ({ code }: CodeUnit, file: GitPath): boolean =>
  [...code.matchAll(/ run=(\S+)/g)].some(([, name]) => `/${file}`.endsWith(`/${name}`));

function splitPackageJson(text: string): Partial<Record<UnitType, string>> {
  const { main, module, bin, exports, browser, scripts: _, files, ...settings } = parseJsonObject(text) ?? {};
  return {
    entry_points: JSON.stringify([main ?? "./index.js", module, bin, exports, browser]),
    build: JSON.stringify([files]),
    settings: JSON.stringify(settings),
  };
}

function splitByType(file: GitPath, text: string, commands: CheckCommands): Partial<Record<UnitType, string>> {
  if (classifyPath(file) === "setting") return { settings: text };
  if (isPackageJson(file)) return splitPackageJson(text);
  const kind = getFileKind(file);
  if (kind !== "source" && kind !== "manifest" && !text.startsWith("#!")) return {};
  const mayBeSplit = mayHaveTestParts(file, Buffer.from(text, "latin1"));
  const testLines = mayBeSplit ? findTestLines(file, text, commands) : new Set<number>();
  const lines = testLines.size > 0 ? splitLinesKeepingEnds(text) : [text];
  const joinLines = (isTest: boolean) => lines.filter((_, index) => testLines.has(index) === isTest).join("");
  const [code, tests] = [joinLines(false), joinLines(true)];
  if (kind === "manifest")
    return { entry_points: code.match(EXPORTED_TARGET)?.join("\n") ?? "", build: code, settings: tests };
  return { source: code, ...(tests ? { inline_tests: tests } : {}) };
}

const listUnitTexts = (file: GitPath, text: string, commands: CheckCommands): UnitText[] =>
  Object.entries(splitByType(file, text, commands)).map(([type, code]) => ({
    type: type as UnitType,
    file,
    code: stripComments(file, code),
  }));

/** `texts` has files of the starting tree. The checks' units come first, in the task's order. */
export function buildCodeUnits(texts: Map<GitPath, string>, parts: PatchedFile[], commands: CheckCommands): CodeUnit[] {
  const starting = [
    ...commands.checks.map(({ text }): UnitText => ({ type: "check", file: "", code: expandProgramNames(text) })),
    ...[...texts].flatMap(([file, text]) => listUnitTexts(file, text, commands)),
  ];
  const patched = parts.flatMap((part) => {
    const [from = "", to = from] = part.paths;
    const original = getOriginalText(part, texts);
    if (original === undefined || part.file.kind === "delete" || part.bytes.length > MAX_SECTION_BYTES) return [];
    return listUnitTexts(to, getVersionText(buildFullDiff(original, part), "after"), commands);
  });

  const codeByFile = new Map([...texts.keys(), ...parts.flatMap(({ paths }) => paths)].map((file) => [file, ""]));
  for (const { type, file, code } of [...starting, ...patched]) {
    if (type === "source") codeByFile.set(file, codeByFile.get(file) + code);
  }
  const index = new ReferenceIndex(codeByFile);
  function resolveUnit(unit: UnitText): CodeUnit {
    const { type, file, code } = unit;
    const isTest = type !== "source" || classifyPath(file) === "test" || declaresTests(code);
    const references = index.findReferences(file, code, isTest);
    return { ...unit, ...references, targets: references.modules.union(references.paths) };
  }

  const startingUnits = starting.map(resolveUnit);
  // A patch must not turn a test's helper into production code by importing it, or by adding a test for it.
  const used = new Set(startingUnits.flatMap(({ targets }) => [...targets]).filter((file) => texts.has(file)));
  const patchedUnits = patched.map(resolveUnit).map((unit) => ({
    ...unit,
    targets: new Set([...unit.targets].filter((file) => !used.has(file))),
    directoryNames: texts.has(unit.file) ? new Set<string>() : unit.directoryNames,
  }));
  return [...startingUnits, ...patchedUnits];
}
