// Selects the git-ignored paths that a sandbox must not see.
//
// No scanner recognises a database of customer rows, so this is an allowlist: an ignored path is visible only if it is
// a dependency, build output, or source code without a credential. Anything unrecognised is hidden.

import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { listDirectory, readFirstBytes, tryLstat } from "../../lib/fs.ts";
import { isWithin } from "../../lib/paths.ts";
import { containsCredential, containsCredentialAssignment } from "../../lib/secrets.ts";
import { findCredentialFiles, isCredentialName } from "./credential-files.ts";

/** Builds a pattern from whitespace-separated alternatives, each of which must match a whole name. */
const compileNamePattern = (alternatives: TemplateStringsArray) =>
  new RegExp(`^(${alternatives.raw.join("").trim().split(/\s+/).join("|")})$`, "i");

const DEPENDENCY_DIRECTORY = compileNamePattern`
  node_modules bower_components jspm_packages \.yarn \.pnpm-store vendor _?deps third[_-]?party
  subprojects site-packages __pypackages__ \.eggs \.tox \.nox \.pixi \.bundle Pods Carthage vcpkg_installed
  \.terraform \.agents \.codex`;
const BUILD_DIRECTORY = compileNamePattern`
  [._]?(out|target|site|gen|install|installed) \.output (.*[._-])?(build|dist|generated)([._-].*)? bazel-.*
  s?bin obj lib(s|32|64)? include pkg packages esm? cjs Debug Release CMakeFiles \.libs \.deps autom4te\.cache
  extern(als?)? build-aux __pycache__ .*\.(egg|dist)-info \.(gradle|next|nuxt|svelte-kit|astro|angular|turbo|dart_tool|zig-cache)`;
/** Files that a tool writes at the top of a directory that it manages. */
const TOOL_MARKERS = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "meson-info"];
/** These also occur beside sources, so they count only in a wholly ignored directory that is not a clone. */
const PACKAGE_MARKERS = ["package.json", "CMakeCache.txt", "build.ninja", "config.status"];

/** Visible without being read. Instruction files are among them, as they are written for the model. */
const BUILD_PRODUCT = compileNamePattern`
  .*\.(o|obj|a|lo|la|lib|so(\.[\d.]+)?|dylib|dll|exe|pdb|gch|pch|gcno|mod|rlib|rmeta|wasm|node|class|jar|beam|hi)
  .*\.(py[cod]|whl|mo|d|pc|ninja|tsbuildinfo|(js|css|ts)\.map|lock|lockb|woff2?|ttf|desc|protoset)
  (package-lock|npm-shrinkwrap|compile_commands|\.pnp\.data)\.json pnpm-lock\.yaml go\.(sum|work|work\.sum)
  \.ninja_(deps|log) \.git(ignore|keep) stamp-h\d* (AGENTS|CLAUDE|GEMINI)(\.\w+)?\.md`;
/** Visible unless it contains a credential. */
const SOURCE_FILE = compileNamePattern`
  .*\.([ch](c|h|pp|xx)?|inc|inl|s|asm|mm?|f(90)?|go|rs|zig|swift|java|kts?|scala|cs|dart|py[ix]?|rb|php|p[lm]|lua)
  .*\.(exs?|erl|hs|mli?|[cm]?[jt]sx?|vue|svelte|s?css|less|proto|graphql|sh|mk|cmake|m4|in)
  (GNU)?Makefile CMakeCache\.txt .*[._-](example|sample|template|dist|defaults)
  (.*[._-])?(generated|gen|version|build[_-]?info|manifest|schema)\.json`;
/** Exports, dumps and logs. They are hidden in a build directory too. */
const DATA_FILE = compileNamePattern`
  .*\.([ct]sv|sql|dump|bak|jsonl|ndjson|parquet|avro|feather|xlsx?|ods|log|har|mbox|eml)(\.(gz|bz2|xz|zst|zip))?`;
/** Hidden in a build directory if it contains a credential. */
const CONFIG_FILE = compileNamePattern`.*\.(json|ya?ml|toml|ini|conf|cfg|properties|sh)`;
/** Source files that contain one machine's settings, such as local_settings.py and wp-config.php. */
const LOCAL_SETTINGS = /(^|[._-])(local|private|secrets?|credentials?|settings)[._-]|config\.php$/i;
/** Contains one module per environment, as in Django's settings/production.py. */
const SETTINGS_DIRECTORY = compileNamePattern`settings`;
const GENERATED_HEADER = /@generated|do not edit|auto-?generated|generated (automatically|by|from|file)/i;
const EXECUTABLE_MAGIC = "\x7fELF";
/** The whole of a stamp or version file. */
const VERSION_TEXT = /^(v?\d{1,4}(\.[\w+-]{1,30}){0,4})?$/;

const HEADER_LENGTH = 2048;
const MAX_SOURCE_BYTES = 256 << 10;
/** Bounds the start-up time. Above it, an unrecognised directory is hidden, and a build directory partly searched. */
const MAX_ENTRIES_PER_DIRECTORY = 10_000;

/**
 * Returns the paths to hide, sorted. All paths are relative to `root`, and directories in `ignoredPaths` end in a
 * slash. A directory with nothing visible in it is returned as one path. `listTrackedFiles` is called at most once.
 */
export function findPrivatePaths(root: string, ignoredPaths: string[], listTrackedFiles: () => string[]): string[] {
  const ignored = new Set(ignoredPaths.map((file) => file.replace(/\/$/, "")));
  const hasEntry = (directory: string, names: string[]) =>
    names.some((name) => tryLstat(path.join(root, directory, name)));
  const isDependencyDirectory = (directory: string) =>
    DEPENDENCY_DIRECTORY.test(path.basename(directory)) || hasEntry(directory, TOOL_MARKERS);
  const isManagedDirectory = (directory: string) =>
    isDependencyDirectory(directory) ||
    BUILD_DIRECTORY.test(path.basename(directory)) ||
    (hasEntry(directory, PACKAGE_MARKERS) && !hasEntry(directory, [".git"]));

  /** With a pattern such as `dist/*`, git lists a directory's entries in place of the directory. */
  const isManagedParent = (directory: string) =>
    directory !== "." &&
    isManagedDirectory(directory) &&
    listDirectory(path.join(root, directory)).every(
      ({ name }) => name.startsWith(".") || ignored.has(`${directory}/${name}`),
    );

  let trackedNames: Set<string> | undefined;
  /** A build copies tracked resources, such as test fixtures, to its output directory. */
  function hasTrackedName(file: string): boolean {
    trackedNames ??= new Set(listTrackedFiles().map((trackedFile) => path.basename(trackedFile)));
    return trackedNames.has(path.basename(file));
  }

  /** Searches breadth first. Directories in `listedPaths` end in a slash. */
  function inspectManagedPaths(listedPaths: string[]): string[] {
    const privatePaths = new Set(findCredentialFiles(root, listedPaths));
    const queue = [...listedPaths];
    for (const listedPath of queue) {
      const file = listedPath.replace(/\/$/, "");
      if (privatePaths.has(file)) continue;
      if (file === listedPath) {
        if (isPrivateData(path.join(root, file)) && !hasTrackedName(file)) privatePaths.add(file);
      } else if (queue.length < MAX_ENTRIES_PER_DIRECTORY && !isDependencyDirectory(file)) {
        for (const entry of listDirectory(path.join(root, file))) {
          if (entry.name === ".git" || entry.name.includes("\ufffd") || entry.isSymbolicLink()) continue;
          queue.push(`${file}/${entry.name}${entry.isDirectory() ? "/" : ""}`);
        }
      }
    }
    return [...privatePaths];
  }

  let remainingEntries = 0;
  function inspectPath(file: string, isDirectory: boolean): string[] {
    const name = path.basename(file);
    if (!isDirectory) return isCredentialName(name) || !isBuildFile(path.join(root, file)) ? [file] : [];
    if (isManagedDirectory(file)) return inspectManagedPaths([`${file}/`]);
    if (isCredentialName(name) || name === ".git") return [file];
    const entries = listDirectory(path.join(root, file));
    remainingEntries -= entries.length;
    // A name that is not UTF-8 cannot be addressed by a string path.
    if (remainingEntries < 0 || entries.some((entry) => entry.name.includes("\ufffd"))) return [file];
    const children = entries.map((entry) => inspectPath(`${file}/${entry.name}`, entry.isDirectory()));
    const isAllHidden = entries.every((entry, index) => children[index]?.[0] === `${file}/${entry.name}`);
    return entries.length > 0 && isAllHidden ? [file] : children.flat();
  }

  return [...Map.groupBy(ignoredPaths, (file) => path.dirname(file))]
    .flatMap(([parent, files]) => {
      if (parent !== "." && isDependencyDirectory(parent)) return findCredentialFiles(root, files);
      if (isManagedParent(parent)) return inspectManagedPaths(files);
      return files.flatMap((listedPath) => {
        const file = listedPath.replace(/\/$/, "");
        remainingEntries = MAX_ENTRIES_PER_DIRECTORY;
        const privatePaths = inspectPath(file, file !== listedPath);
        return remainingEntries < 0 ? [file] : privatePaths;
      });
    })
    .sort();
}

/** Returns the first `size` bytes of a regular file. */
function readText(file: string, size: number): string | undefined {
  const stats = tryLstat(file);
  if (!stats?.isFile()) return undefined;
  return runIgnoringErrors(() => readFirstBytes(file, Math.min(size, stats.size)).toString("latin1"));
}

function isPrivateData(file: string): boolean {
  const name = path.basename(file);
  if (DATA_FILE.test(name)) return true;
  const text = CONFIG_FILE.test(name) && readText(file, MAX_SOURCE_BYTES);
  return !!text && (containsCredential(text, { isGenerated: true }) || containsCredentialAssignment(text));
}

function isBuildFile(file: string): boolean {
  const name = path.basename(file);
  if (BUILD_PRODUCT.test(name)) return true;
  const stats = tryLstat(file);
  // A symlink has no content. Its target is classified separately, or is outside the sandbox.
  if (!stats?.isFile()) return stats?.isSymbolicLink() ?? false;
  const header = readText(file, HEADER_LENGTH);
  if (header === undefined) return false;
  if (header.startsWith(EXECUTABLE_MAGIC)) return !/^core(\.|$)/.test(name) || (stats.mode & 0o100) !== 0;
  if (VERSION_TEXT.test(header.trim())) return true;
  if (!SOURCE_FILE.test(name) && !header.startsWith("#!")) return false;
  const isGenerated = GENERATED_HEADER.test(header);
  const isSettings = LOCAL_SETTINGS.test(name) || SETTINGS_DIRECTORY.test(path.basename(path.dirname(file)));
  if (isSettings && !isGenerated) return false;
  const text = readText(file, MAX_SOURCE_BYTES);
  return text !== undefined && !containsCredential(text, { isGenerated });
}

/** Replaces each hidden directory that contains a path of `readablePaths` by its other entries. Paths are absolute. */
export function excludeReadablePaths(hiddenPaths: string[], readablePaths: string[]): string[] {
  return hiddenPaths.flatMap((file) => {
    if (readablePaths.some((readable) => isWithin(file, readable))) return [];
    if (!readablePaths.some((readable) => isWithin(readable, file))) return [file];
    const children = listDirectory(file).map(({ name }) => path.join(file, name));
    return excludeReadablePaths(children, readablePaths);
  });
}
