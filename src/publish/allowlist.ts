// Resolves an allowlist of people, from GitHub's data and never from the task's output.

import { readIssue } from "../github/issues.ts";
import { isAssignable, listAssignees, listCodeOwners } from "../github/people.ts";
import { deduplicateBy } from "../lib/maps.ts";
import { includesIgnoringCase } from "../lib/text.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import { isRelation, MAX_PEOPLE } from "../task/people.ts";
import { createWarning, type PublishNote } from "./notes.ts";
import type { PlanContext } from "./plan-types.ts";

/** `repository.assignable` costs one request for each name. */
const MAX_LOOKUPS = 30;

/** Returns the names that `allowlist` allows, which for `repository.assignable` are only those among `proposed`. */
export async function resolveAllowlist(context: PlanContext, allowlist: string[], proposed: string[]) {
  const { api, target, isOffline } = context;
  const { repository, number, pull } = target;
  // A dry run that cannot read from GitHub assumes that a relation holds.
  if (isOffline) return allowlist.some(isRelation) ? proposed : allowlist;
  const allowed = allowlist.filter((entry) => !isRelation(entry));
  if (number && allowlist.some((entry) => entry.startsWith("subject."))) {
    const issue = await readIssue(api, repository, number);
    if (allowlist.includes("subject.author") && issue.user) allowed.push(issue.user.login);
    if (allowlist.includes("subject.assignees")) allowed.push(...listAssignees(issue));
  }
  const owners = allowlist.includes("repository.codeowners") ? await listCodeOwners(api, repository, pull?.base) : [];
  const resolved = [...allowed, ...new Set(owners)];
  if (!allowlist.includes("repository.assignable")) return resolved;
  const remainingLogins = proposed.filter((name) => /^[\w-]+$/.test(name) && !includesIgnoringCase(resolved, name));
  for (const login of remainingLogins.slice(0, MAX_LOOKUPS))
    if (await isAssignable(api, repository, login)) resolved.push(login);
  return resolved;
}

export const deduplicateNames = (names: string[]): string[] => deduplicateBy(names, (name) => name.toLowerCase());

/** Selects the first `MAX_PEOPLE` of `proposed` that are `allowed`. */
export function selectPeople(allowed: string[], proposed: string[]): { selected: string[]; disallowed: string[] } {
  const names = deduplicateNames(proposed);
  const selected = names.filter((name) => includesIgnoringCase(allowed, name)).slice(0, MAX_PEOPLE);
  return { selected, disallowed: names.filter((name) => !selected.includes(name)) };
}

export function warnOfDisallowed(key: "assignees" | "mentions", disallowed: string[]): PublishNote[] {
  const text = `\`publish.${key}\` allows at most ${MAX_PEOPLE} of its names, and not ${formatQuotedList(disallowed)}.`;
  return disallowed.length > 0 ? [{ ...createWarning(text), reason: "not_allowed" }] : [];
}
