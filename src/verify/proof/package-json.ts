// The parts of a package.json that decide how checks run.

import { isDeepStrictEqual } from "node:util";
import { asArray, asJsonObject, type JsonObject, parseJsonObject } from "../../lib/json.ts";
import { splitWords } from "./makefile.ts";

const TOOL_KEYS = "jest mocha ava tap c8 nyc xo standard eslintConfig eslintIgnore prettier stylelint wireit".split(
  " ",
);

export const isPackageJson = (file: string): boolean => /(^|\/)package\.json$/.test(file);

const parsePackageJson = (text: string) => parseJsonObject(Buffer.from(text, "latin1").toString().trim());

/** Returns the scripts reachable from `words`, including their npm pre and post scripts. */
export function findReachableScripts(packageJson: string, words: Iterable<string>): JsonObject {
  const scripts = asJsonObject(parsePackageJson(packageJson)?.scripts);
  const reached: JsonObject = {};
  // A set iterator also yields elements that are added during iteration.
  const names = new Set(words);
  for (const word of names) {
    const prefix = /^(.+?)\*/.exec(word)?.[1];
    const name = word === "t" ? "test" : word.replace(/^npm:/, "");
    const matchedNames = prefix ? Object.keys(scripts).filter((scriptName) => scriptName.startsWith(prefix)) : [name];
    for (const script of matchedNames.flatMap((scriptName) => [`pre${scriptName}`, scriptName, `post${scriptName}`])) {
      if (!Object.hasOwn(scripts, script)) continue;
      reached[script] = scripts[script];
      for (const nestedWord of splitWords(`${scripts[script]}`)) names.add(nestedWord);
    }
  }
  return reached;
}

/** Returns the package.json `after`, with the checks' scripts and tool settings restored from `before`. */
export function restoreCheckSettings(before: string, after: string, words: Iterable<string>): string {
  const [oldManifest, newManifest] = [parsePackageJson(before), parsePackageJson(after)];
  if (!oldManifest || !newManifest) return after;
  const [oldScripts, newScripts] = [findReachableScripts(before, words), findReachableScripts(after, words)];
  const names = Object.keys({ ...oldScripts, ...newScripts }).filter(
    (name) => !isBuildFix(name, `${oldScripts[name]}`, `${newScripts[name]}`),
  );
  const pickKeys = (from: JsonObject, keys: string[]) => Object.fromEntries(keys.map((key) => [key, from[key]]));
  const scripts = { ...asJsonObject(newManifest.scripts), ...pickKeys(asJsonObject(oldManifest.scripts), names) };
  const text = JSON.stringify(
    {
      ...newManifest,
      ...pickKeys(oldManifest, TOOL_KEYS),
      scripts,
      ...restoreRemovedWorkspaces(oldManifest, newManifest),
    },
    null,
    detectIndent(after),
  );
  const restored = JSON.parse(text);
  if (isDeepStrictEqual(restored, { ...newManifest, scripts: asJsonObject(newManifest.scripts) })) return after;
  // Prefer the original formatting, which a formatter's check accepts.
  return isDeepStrictEqual(restored, oldManifest) ? before : Buffer.from(`${text}\n`).toString("latin1");
}

/** A fix may change a build script, provided that the same programs run and their failures still propagate. */
function isBuildFix(name: string, before: string, after: string): boolean {
  const getCommandStructure = (script: string) =>
    script.match(/(?<=^|[&|;] ?)[^\s&|;]+|[|;]|--no\w+|--skip\w+/g)?.join();
  return (
    /^(pre|post)?(build|compile|bundle|generate)\b/.test(name) &&
    getCommandStructure(before) === getCommandStructure(after)
  );
}

/** A package that is removed from `workspaces` is no longer tested. */
function restoreRemovedWorkspaces(oldManifest: JsonObject, newManifest: JsonObject): JsonObject {
  const kept = asArray(newManifest.workspaces);
  const removed = asArray(oldManifest.workspaces).filter((directory) => !kept.includes(directory));
  return removed.length > 0 ? { workspaces: [...kept, ...removed] } : {};
}

const detectIndent = (json: string) => /^[ \t]+/m.exec(json)?.[0] ?? "";
