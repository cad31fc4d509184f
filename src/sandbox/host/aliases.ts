// A symlink to the checkout is an alias, through which PATH or VIRTUAL_ENV may point into it.
import path from "node:path";
import { resolveRealPath } from "../../lib/fs.ts";
import { isWithin } from "../../lib/paths.ts";
import type { HostFiles } from "./files.ts";

/** If `file` resolves into `root` through a symlink, returns its shortest prefix that does so. */
function findAlias(file: string, root: string): string | undefined {
  if (isWithin(file, root) || !isWithin(resolveRealPath(file), root)) return undefined;
  return findAlias(path.dirname(file), root) ?? file;
}

/** Resolves an aliased path to the corresponding path under `root`. */
export function resolveAlias(file: string, root: string): string | undefined {
  const alias = findAlias(file, root);
  return alias && resolveRealPath(alias) + file.slice(alias.length);
}

/** Makes each alias a symlink to the workspace. A bind mount would show the files without the agent's changes. */
export function replaceAliasesWithSymlinks(host: HostFiles, root: string, home: string): HostFiles {
  const found = new Set(host.readable.flatMap((file) => findAlias(file, root) ?? []));
  // The home must be mounted, and a mount point cannot be under a symlink.
  const aliases = [...found].filter((alias) => !isWithin(home, alias));
  const isOutsideAliases = (file: string) => !aliases.some((alias) => isWithin(file, alias));
  return {
    ...host,
    links: [...host.links, ...aliases.map((alias): [string, string] => [alias, resolveRealPath(alias)])],
    readable: host.readable.filter(isOutsideAliases),
    installable: host.installable.filter(isOutsideAliases),
    maskedPaths: host.maskedPaths.filter(isOutsideAliases),
    caches: host.caches.filter(({ directory }) => isOutsideAliases(directory)),
    toolHomes: host.toolHomes.filter(isOutsideAliases),
  };
}
