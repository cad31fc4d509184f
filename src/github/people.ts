// Logins, assignees and code owners.

import { includesIgnoringCase } from "../lib/text.ts";
import type { GitHubApi } from "./client.ts";
import { ignoreStatus } from "./errors.ts";
import type { Repository } from "./target.ts";

/** GitHub uses the first of these files that exists. */
const CODE_OWNERS_PATHS = [".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS"];

/** REST names an app `name[bot]`, and GraphQL `name`. */
export const isBot = (login: string | undefined): boolean => !!login?.endsWith("[bot]");

export const stripBotSuffix = (login: string): string => login.replace(/\[bot\]$/, "");

export const listAssignees = ({ assignees }: { assignees?: { login: string }[] | null }): string[] =>
  assignees?.map(({ login }) => login) ?? [];

export const isAssignable = async (api: GitHubApi, { name }: Repository, assignee: string): Promise<boolean> =>
  Boolean(await api.rest.issues.checkUserCanBeAssigned({ ...name, assignee }).catch(ignoreStatus(404)));

/** Returns the logins that were not assigned, for which GitHub reports no error. */
export async function addAssignees(api: GitHubApi, { name }: Repository, issue_number: number, assignees: string[]) {
  const { data: issue } = await api.rest.issues.addAssignees({ ...name, issue_number, assignees });
  return assignees.filter((login) => !includesIgnoringCase(listAssignees(issue), login));
}

/** Lists the users and teams that own any path. `branch` defaults to the repository's default branch. */
export async function listCodeOwners(api: GitHubApi, { name }: Repository, branch: string | undefined) {
  for (const path of CODE_OWNERS_PATHS) {
    const ref = branch && `refs/heads/${branch}`;
    const response = await api.rest.repos.getContent({ ...name, path, ref }).catch(ignoreStatus(404));
    if (!response || !("content" in response.data)) continue;
    const rules = Buffer.from(response.data.content, "base64").toString().replace(/#.*/g, "");
    // A line's first word is a path, even if it starts with "@".
    return rules.split("\n").flatMap((rule) => rule.trim().match(/(?<=\s@)\S+/g) ?? []);
  }
  return [];
}
