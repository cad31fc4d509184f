// Classifies paths whose names indicate code, but that are tests or settings through symlinks.

import path from "node:path";
import type { GitPath } from "../../lib/git-paths.ts";
import { isSourceFile } from "../../lib/languages.ts";
import { SYMLINK_MODE } from "../../patch/modes.ts";
import type { PatchedFile } from "../../patch/parse.ts";
import { classifyDirectory, classifyPath, type FileRole, isInCodeDirectory, isManifest } from "./file-roles.ts";
import { getFileMode } from "./section-headers.ts";
import type { PathAlias, SymlinkIndex } from "./symlinks.ts";

export interface LinkedRole {
  role: FileRole;
  /** Whether it could also be the code under test. `tests/a.json` may link to a golden file, or to product data. */
  mayBeCode: boolean;
}

const getBaseName = path.posix.basename;

/** `getRoleByName` classifies a path without considering symlinks. */
export function createSymlinkClassifier(
  parts: PatchedFile[],
  links: SymlinkIndex,
  getRoleByName: (name: GitPath) => FileRole,
) {
  // Git represents a change between file and symlink as two patch sections, which must get the same role.
  const isLink = (part: PatchedFile) => getFileMode(part) === SYMLINK_MODE || links.has(part.paths[0] ?? "");
  const changedLinks = new Set(parts.filter(isLink).flatMap(({ paths }) => paths));

  function classifyAlias(file: GitPath, { name, links: [link = ""] }: PathAlias): LinkedRole {
    // A manifest can be split into settings and code only under its standard name.
    if (isManifest(name) && getBaseName(name) !== getBaseName(file)) return { role: "setting", mayBeCode: true };
    const mayBeCode =
      classifyDirectory(path.posix.dirname(link)) !== "code" && classifyPath(getBaseName(name)) === "code";
    const isCode = mayBeCode && isSourceFile(file) && isInCodeDirectory(file);
    return { role: isCode ? "code" : getRoleByName(name), mayBeCode };
  }

  /** A symlink has the roles of everything that it pointed to, or of the file or directory that it replaces. */
  function classifySymlink(name: GitPath): LinkedRole[] {
    const getTargetRole = (candidate: GitPath) => (isManifest(candidate) ? "setting" : getRoleByName(candidate));
    return [
      { role: classifyDirectory(name), mayBeCode: false },
      ...[name, ...links.listTargetPaths(name)].map((candidate) => ({
        role: getTargetRole(candidate),
        mayBeCode: true,
      })),
    ];
  }

  return (file: GitPath): LinkedRole | undefined => {
    const aliases = links.listAliases(file);
    const names = changedLinks.has(file) ? [file, ...aliases.map(({ name }) => name)] : [];
    const candidateRoles = [...aliases.map((alias) => classifyAlias(file, alias)), ...names.flatMap(classifySymlink)];
    const roles = candidateRoles.filter(({ role }) => role !== "code");
    return roles.find(({ mayBeCode }) => !mayBeCode) ?? roles[0];
  };
}
