import path from "node:path";
import { listDirectory, tryLstat } from "../lib/fs.ts";

export interface Setting {
  scope: string;
  /** The path of the config file, as git prints it. */
  origin: string;
  key: string;
  value: string;
}

export const LIST_SETTINGS_ARGS = ["config", "--list", "-z", "--show-scope", "--show-origin"];

export function parseSettings(listing: Buffer): Setting[] {
  return [...listing.toString().matchAll(/([^\0]*)\0(?:file:)?([^\0]*)\0([^\0\n]*)(?:\n([^\0]*))?\0/g)].map(
    ([, scope = "", origin = "", key = "", value = "true"]) => ({ scope, origin, key, value }),
  );
}

export const getSetting = (settings: Setting[], key: string) =>
  settings.findLast((setting) => setting.key === key)?.value;
export const isFalseSetting = (value: string | undefined): boolean => /^(false|no|off|0)$/i.test(value ?? "");

/** An allowlist, because any key may contain a credential. */
const SAFE_KEY_PATTERN = new RegExp(
  `^(${[
    "core.(repositoryformatversion|filemode|bare|worktree|autocrlf|eol|symlinks|ignorecase|precomposeunicode)",
    "core.sparsecheckout(cone)?|index.sparse|extensions.[a-z]+|user.(name|email)|init.defaultbranch",
    "(remote|submodule).[^:@]+.(url|fetch|active|promisor|partialclonefilter)|branch.[^:@]+.(remote|merge)",
  ]
    .join("|")
    .replaceAll(/\.(?![^[]*])/g, "\\.")})$`,
);

/** Matches what `git lfs install` writes. Without it, git reports LFS files as modified and checks out pointers. */
const isLfsFilter = ({ key, value }: Pick<Setting, "key" | "value">) =>
  /^filter\.lfs\.(clean|smudge|process)$/.test(key) &&
  /^git[- ]lfs (clean|smudge|filter-process)( --skip| --| %f)*$/.test(value);

const quoteValue = (text: string) => `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;

/** Formats a config file with only the settings that git requires, and with credentials removed from URLs. */
export function formatSafeConfig(settings: Pick<Setting, "key" | "value">[]): string {
  const lines = settings
    .filter((setting) => SAFE_KEY_PATTERN.test(setting.key) || isLfsFilter(setting))
    .map(({ key, value }) => {
      const [section, ...rest] = key.split(".");
      const name = rest.pop();
      const sanitizedValue = value.replace(/^([\w+.:-]+:\/\/)(?:.*@)?([^?#]*).*$/s, "$1$2");
      return `[${section}${rest.length ? ` ${quoteValue(rest.join("."))}` : ""}]\n\t${name} = ${quoteValue(sanitizedValue)}\n`;
    });
  return lines.join("");
}

/** Lists the config files of `gitDir`, its worktrees and its submodules. */
export function listConfigFiles(gitDir: string): string[] {
  const listNestedConfigFiles = (directory: string) =>
    listDirectory(directory).flatMap((entry) =>
      entry.isDirectory() ? listConfigFiles(path.join(directory, entry.name)) : [],
    );
  if (!tryLstat(path.join(gitDir, "HEAD"))) return listNestedConfigFiles(gitDir);
  const filterExisting = (names: string[]) =>
    names.map((name) => path.join(gitDir, name)).filter((file) => tryLstat(file));
  return [
    ...filterExisting(["config", "config.worktree"]),
    ...filterExisting(["modules", "worktrees"]).flatMap(listNestedConfigFiles),
  ];
}
