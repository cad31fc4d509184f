import type { ChangedFile } from "../transcript/events.ts";
import type { ChangeRules } from "./task.ts";

const MAX_LISTED_NAMES = 20;

type ChangedPaths = Pick<ChangedFile, "path" | "old_path">;

/** A renamed file has both its old and its new path. */
export const getTouchedPaths = ({ path, old_path }: ChangedPaths): string[] => (old_path ? [old_path, path] : [path]);

/** Returns one message for each rule that `files` violates. Both the agent and the user read the messages. */
export async function findRuleViolations(rules: ChangeRules, files: readonly ChangedPaths[]): Promise<string[]> {
  if (files.length === 0) return rules.required ? ["The task requires a change, but no file was changed."] : [];
  const violations: string[] = [];
  const paths = files.flatMap(getTouchedPaths);
  if (rules.deny.length > 0) {
    const denied = paths.filter(await createGlobMatcher(rules.deny));
    if (denied.length > 0)
      violations.push(`changes.deny protects ${formatQuotedList(rules.deny)}. Restore ${formatQuotedList(denied)}.`);
  }
  if (rules.allow) {
    const isAllowed = await createGlobMatcher(rules.allow);
    const disallowedPaths = paths.filter((path) => !isAllowed(path));
    const allowed = rules.allow.length > 0 ? `only ${formatQuotedList(rules.allow)}` : "no change";
    if (disallowedPaths.length > 0)
      violations.push(`changes.allow permits ${allowed}. Restore ${formatQuotedList(disallowedPaths)}.`);
  }
  if (rules.maxFiles !== null && files.length > rules.maxFiles) {
    violations.push(`changes.max_files is ${rules.maxFiles}, but ${files.length} changed. Make a smaller change.`);
  }
  return violations;
}

/** A glob that matches a directory also matches its contents. A leading `!` negates a glob. */
export async function createGlobMatcher(globs: readonly string[]): Promise<(path: string) => boolean> {
  const { default: picomatch } = await import("picomatch");
  const createMatcher = (patterns: string[]) => {
    const rootedGlobs = patterns.map(normalizeGlob);
    const isMatch = picomatch([...rootedGlobs, ...rootedGlobs.map((glob) => `${glob}/**`)], { dot: true });
    // A file name may contain a line terminator, which `*` does not match.
    return (path: string) => isMatch(path.replace(/[\n\r\u2028\u2029]/g, "_"));
  };
  const negatedGlobs = globs.filter((glob) => glob.startsWith("!"));
  const positiveGlobs = globs.filter((glob) => !glob.startsWith("!"));
  const isIncluded = createMatcher(positiveGlobs.length === 0 && negatedGlobs.length > 0 ? ["**"] : positiveGlobs);
  const isExcluded = createMatcher(negatedGlobs.map((glob) => glob.slice(1)));
  return (path) => isIncluded(path) && !isExcluded(path);
}

/** Makes `glob` root-relative. Parentheses are literal, as in the directory `app/(shop)`, and not a group. */
const normalizeGlob = (glob: string): string =>
  glob
    .replace(/^\.?\/|\/$/g, "")
    .replace(/(?<!\\)[()]/g, "\\$&")
    .replace(/^\.?$/, "**");

export function formatQuotedList(names: readonly string[]): string {
  const quotedNames = names.slice(0, MAX_LISTED_NAMES).map((name) => JSON.stringify(name));
  return (
    quotedNames.join(", ") + (names.length > MAX_LISTED_NAMES ? ` and ${names.length - MAX_LISTED_NAMES} more` : "")
  );
}
