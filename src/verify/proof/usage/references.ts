// Finds the files that a text refers to, in any language: by path, by import, or by a name that needs no import.

import path from "node:path";
import type { GitPath } from "../../../lib/git-paths.ts";
import { appendToList } from "../../../lib/maps.ts";
import { listCaptures } from "../../../lib/regexp.ts";
import { getStem, IMPORT_STATEMENT, listGlobalNames, listWords } from "../code-patterns.ts";
import { classifyPath } from "../file-roles.ts";

const { basename, dirname, extname, join } = path.posix;

export interface References {
  /** The files that it imports, or whose definitions it uses. */
  modules: Set<GitPath>;
  /** The files that it names in any other way, as to read or run them. */
  paths: Set<GitPath>;
  /** The last component of each path that may be a directory. */
  directoryNames: Set<string>;
}

const QUOTED = /["'<]([^"'<>\n]+)[>"']/g;
const PATH_TOKEN = /(["'`]?)([\w.@/*\x80-\xff-]+)/g;
const INDEX_FILE = /(^|\/)(index|__init__|mod)\.\w+$/;
/** A name that more files have identifies none of them. */
const MAX_CANDIDATES = 50;

export const isIndexFile = (file: GitPath): boolean => INDEX_FILE.test(file);

/** Languages that can import each other's files have the same family. */
const getLanguageFamily = (file: GitPath) =>
  extname(file)
    .replace(/^\.([cm]?[jt]sx?|vue|svelte)$/, ".js")
    .replace(/^\.([ch](pp|c|xx|h)?)$/, ".c")
    .replace(/^\.(kt|scala|groovy)$/, ".java");

const getModulePath = (file: GitPath) => (isIndexFile(file) ? dirname(file) : file.replace(/\.\w+$/, ""));

/** Indexes `file` under "/<name>" and under every suffix of `name`. */
function addSuffixes(index: Map<string, GitPath[]>, name: string, file: GitPath): void {
  appendToList(index, `/${name}`, file);
  for (let start = 0; start >= 0; start = name.indexOf("/", start) + 1 || -1)
    appendToList(index, name.slice(start), file);
}

/** Lists the names by which other files can use `file` without an import. */
function listImplicitNames(file: GitPath, code: string): string[] {
  if (/^\.(go|c)$/.test(getLanguageFamily(file))) return listGlobalNames(code);
  if (!/^\.(java|cs|swift|php|rb|exs?)$/.test(getLanguageFamily(file))) return [];
  return [getStem(file).replace(/(?:^|_)([a-z])/g, (_, letter) => letter.toUpperCase())];
}

/** Returns the modules that an import statement may name, with "/" between their components. */
function listSpecifiers(statement: string): string[] {
  const quoted = listCaptures(statement, QUOTED);
  if (quoted.length > 0) return quoted;
  const [keyword, first = "", ...others] = statement.replace(/^\s*pub\S* /, "").match(/[\w./:\\-]+/g) ?? [];
  if (keyword === "source" || keyword === ".") return [first];
  const toPath = (name: string) =>
    name.replace(/^(\.*)(.*)/, (_, dots, rest) => {
      const parents = dots && `./${"../".repeat(dots.length - 1)}`;
      return parents + rest.replace(/\.|::|\\/g, "/");
    });
  const names = keyword === "from" ? others.slice(1).map((name) => `${toPath(first)}/${name}`) : others.map(toPath);
  return [toPath(first), ...names];
}

export class ReferenceIndex {
  readonly #byPath = new Map<string, GitPath[]>();
  readonly #byModule = new Map<string, GitPath[]>();
  readonly #byName = new Map<string, GitPath[]>();

  /** `files` maps each possible target to its code. */
  constructor(files: Map<GitPath, string>) {
    for (const [file, code] of files) {
      addSuffixes(this.#byPath, file, file);
      addSuffixes(this.#byModule, getModulePath(file), file);
      for (const name of new Set(listImplicitNames(file, code))) appendToList(this.#byName, name, file);
    }
  }

  /** A test (`isTest`) may have changed its search path, so its references may be less exact. */
  findReferences(from: GitPath, code: string, isTest: boolean): References {
    const words = new Set(listWords(code));
    const isNeighbor = (file: GitPath) => dirname(file) === dirname(from);
    const mayBeGuessed = (file: GitPath) => isTest || classifyPath(file) === "code";

    // Production code does not search a test directory, where a stub may have the name of a dependency.
    const isOnSearchPath = (file: GitPath, suffix: string) =>
      isTest || classifyPath(`${file.slice(0, Math.max(file.lastIndexOf(suffix), 0))}x`) === "code";

    /** Chooses among files that match only a suffix of `name`. */
    function selectMatches(matches: GitPath[] = [], name: string): GitPath[] {
      if (matches.length > MAX_CANDIDATES) return [];
      if (name.includes("/")) return matches.filter((file) => isOnSearchPath(file, name));
      const isDirectoryNamed = (file: GitPath) =>
        listWords(basename(dirname(file))).every((word) => words.has(word)) && mayBeGuessed(file);
      const likely = matches.filter((file) => isNeighbor(file) || isDirectoryNamed(file));
      return likely.length === 0 && isTest ? matches : likely;
    }

    const resolvePath = (name: string): GitPath[] => {
      const exact = this.#byPath.get(`/${join(dirname(from), name)}`) ?? this.#byPath.get(`/${name}`);
      // The leading components may be a variable, or be outside of the tree.
      const components = exact ? [] : name.split("/").slice(-8);
      const suffix = components
        .map((_, index) => components.slice(index).join("/"))
        .find((key) => this.#byPath.has(key));
      return exact ?? (suffix ? selectMatches(this.#byPath.get(suffix), suffix) : []);
    };

    const resolveModule = (specifier: string): GitPath[] => {
      const findModules = (key: string) =>
        (this.#byModule.get(key) ?? [])
          .slice(0, MAX_CANDIDATES)
          .filter((file) => getLanguageFamily(file) === getLanguageFamily(from));
      if (specifier.startsWith(".")) return findModules(`/${getModulePath(join(dirname(from), specifier, "."))}`);
      const name = specifier.replace(/^[@~#]\//, "");
      if (name.includes("/") || isTest) return findModules(name).filter((file) => isOnSearchPath(file, name));
      return [dirname(from), getModulePath(from), ".", "src", "lib"].flatMap((root) =>
        findModules(`/${join(root, name)}`),
      );
    };

    const resolveName = (name: string): GitPath[] => {
      const definers = (this.#byName.get(name) ?? [])
        .slice(0, MAX_CANDIDATES)
        .filter((file) => getLanguageFamily(file) === getLanguageFamily(from) && mayBeGuessed(file));
      if (definers.includes(from)) return [];
      if (definers.some(isNeighbor)) return definers.filter(isNeighbor);
      // Another Go package is used through its directory's name.
      const isVisible = (file: GitPath) =>
        /^[A-Z]/.test(name) && listWords(basename(dirname(file))).every((word) => words.has(word));
      return from.endsWith(".go") ? definers.filter(isVisible) : definers;
    };

    const modules = new Set([...words].flatMap(resolveName));
    for (const specifier of (code.match(IMPORT_STATEMENT) ?? []).flatMap(listSpecifiers)) {
      const files = /\w\.\w+$/.test(specifier) ? resolvePath(specifier) : [];
      for (const file of files.length > 0 ? files : resolveModule(specifier)) modules.add(file);
    }

    const [paths, directoryNames] = [new Set<GitPath>(), new Set<string>()];
    for (const [, quote, token = ""] of code.replace(IMPORT_STATEMENT, "").matchAll(PATH_TOKEN)) {
      const isLiteral = !!quote || token.includes("/");
      if (!isLiteral && !this.#byPath.has(token)) continue;
      const files = isLiteral || token.includes(".") ? resolvePath(token) : [];
      // A plugin or a handler is named as a module, in a string.
      const isModuleName = files.length === 0 && /^\.\.?\/|^\w+(\.\w+)+$/.test(token);
      const moduleFiles = isModuleName
        ? resolveModule(token.replace(/^\w.*/, (name) => name.replaceAll(".", "/")))
        : [];
      for (const file of [...files, ...moduleFiles]) paths.add(file);
      if (files.length === 0) directoryNames.add(basename(token.replace(/\/[^/]*\*.*/, "")));
    }
    // A header leads to the implementation of what it declares.
    if (/\.h\w{0,2}$/.test(from)) {
      const implementations = this.#byModule.get(getStem(from))?.slice(0, MAX_CANDIDATES) ?? [];
      for (const file of implementations)
        if (/\.c(c|pp|xx)?$/.test(file) && classifyPath(file) === classifyPath(from)) modules.add(file);
    }
    modules.delete(from);
    paths.delete(from);
    return { modules, paths, directoryNames };
  }
}
