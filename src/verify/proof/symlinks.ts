// The starting tree's symlinks. A check may access a file through a different path than the one in the patch.

import fs from "node:fs";
import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { tryLstat } from "../../lib/fs.ts";
import { type GitPath, toGitPath, toHostPath } from "../../lib/git-paths.ts";
import { appendToList, getOrCreate } from "../../lib/maps.ts";
import { listParentDirectories } from "../../lib/paths.ts";
import { SYMLINK_MODE } from "../../patch/modes.ts";
import type { ReadFiles } from "../../workspace/diff/starting-files.ts";
import type { CheckoutSnapshot } from "../../workspace/snapshot/checkout.ts";
import { type FileListing, iterateEntriesUnder, listFilesUnder } from "../../workspace/snapshot/listing.ts";
import { toAbsoluteGitPath, toStartLayerPath } from "../../workspace/snapshot/start-layer.ts";

/** The Linux limit on symlinks per path resolution. */
const MAX_HOPS = 40;
const MAX_ALIASES = 1000;

/** An alternative path to a file through symlinks. The first of `links` is a prefix of `name`. */
export interface PathAlias {
  name: GitPath;
  links: GitPath[];
}

/** Lists the ancestors of `file`, outermost first, and then `file`. */
const listPathPrefixes = (file: GitPath) => [...listParentDirectories(file), file];

export class SymlinkIndex {
  readonly #files: FileListing;
  readonly #targets: Map<GitPath, GitPath>;
  readonly #byTarget = new Map<GitPath, GitPath[]>();

  /** `targets` maps each symlink to its target, relative to the root of the tree. */
  constructor(files: FileListing = "", targets = new Map<GitPath, GitPath>()) {
    this.#files = files;
    this.#targets = targets;
    for (const [link, target] of targets) {
      // A symlink to its own ancestor would give all code an alias in a test directory.
      if (!link.startsWith(`${target}/`)) appendToList(this.#byTarget, target, link);
    }
  }

  has(file: GitPath): boolean {
    return this.#targets.has(file);
  }

  /** Returns `file` with all symlinks resolved. */
  resolve(file: GitPath, hops = MAX_HOPS): GitPath {
    const link =
      hops > 0 && this.#targets.size > 0 && listPathPrefixes(file).find((prefix) => this.#targets.has(prefix));
    return link
      ? this.resolve(path.posix.join(this.#targets.get(link) ?? "", file.slice(link.length)), hops - 1)
      : file;
  }

  listAliases(file: GitPath): PathAlias[] {
    const aliases: PathAlias[] = [{ name: file, links: [] }];
    // An array iterator also yields elements that are appended during iteration.
    for (const { name, links } of this.#targets.size > 0 ? aliases : []) {
      if (aliases.length > MAX_ALIASES) break;
      for (const prefix of listPathPrefixes(name)) {
        const unused = (this.#byTarget.get(prefix) ?? []).filter((link) => !links.includes(link));
        for (const link of unused) aliases.push({ name: link + name.slice(prefix.length), links: [link, ...links] });
      }
    }
    return aliases.slice(1);
  }

  /** Lists the paths that `file` resolves to or contains, each by its real path and by its path under `file`. */
  listTargetPaths(file: GitPath): GitPath[] {
    const target = this.resolve(file);
    return [
      target,
      ...listFilesUnder(this.#files, target).flatMap((realFile) => [realFile, file + realFile.slice(target.length)]),
    ];
  }

  /** Wraps `read` so that it follows symlinks, as a command does. */
  wrapReader(read: ReadFiles): ReadFiles {
    return async (files) => {
      const texts = await read([...new Set(files.map((file) => this.resolve(file)))]);
      const pairs = files.map((file) => [file, texts.get(this.resolve(file))] as const);
      return new Map(pairs.filter((pair): pair is [GitPath, string] => pair[1] !== undefined));
    };
  }
}

type CheckoutFiles = Pick<CheckoutSnapshot, "root" | "folder" | "files">;

function readLinks({ root, folder: directory, files }: CheckoutFiles): SymlinkIndex {
  const targets = new Map<GitPath, GitPath>();
  for (const [file, entry] of iterateEntriesUnder(files, "")) {
    if (entry.kind === "stored" && entry.mode !== SYMLINK_MODE) continue;
    // The start layer has the original symlink if the user has changed it.
    const startLayerPath = toStartLayerPath(directory, toAbsoluteGitPath(root, file));
    const linkPath = tryLstat(startLayerPath) ? startLayerPath : toHostPath(root, file);
    const target = tryLstat(linkPath)?.isSymbolicLink() && runIgnoringErrors(() => fs.readlinkSync(linkPath, "latin1"));
    if (target)
      targets.set(
        file,
        path.relative(toGitPath(root), path.resolve(toAbsoluteGitPath(root, file), "..", target)) || ".",
      );
  }
  return new SymlinkIndex(files, targets);
}

const indexByCheckout = new WeakMap<CheckoutFiles, SymlinkIndex>();

/** Memoized per snapshot, so the tasks of a batch read the symlinks once. */
export function getStartingSymlinks(checkout: CheckoutFiles): SymlinkIndex {
  return getOrCreate(indexByCheckout, checkout, () => readLinks(checkout));
}
