// Keeps an open issue that has left its `for_each` search on the list while its task's pull request is open, so that
// the pull request still gets follow-ups.

import { ignoreStatus } from "../github/errors.ts";
import { readIssue } from "../github/issues.ts";
import { createIssueFields, type ListRequest, listPullRepositories } from "../github/list-items.ts";
import { getFirstBranchName, type OpenPullLister, toPull } from "../github/pulls.ts";
import { getFullName } from "../github/target.ts";
import type { GitHubItem } from "../task/github-items.ts";
import { getItemBranch } from "../task/items.ts";
import { readPullState } from "./pull-state.ts";

interface UnlistedIssueOptions {
  /** The `publish.pull_request.branch` of the `for_each` task. */
  listBranch: string | undefined;
  listOpenPulls: OpenPullLister;
  /** The items to omit. */
  listedItems?: GitHubItem[];
}

export async function listUnlistedIssues(
  request: ListRequest,
  { listBranch, listOpenPulls, listedItems = [] }: UnlistedIssueOptions,
): Promise<GitHubItem[]> {
  const { api, source } = request;
  // A list of numbers, as from `--issue`, selects exactly those issues.
  if (!listBranch || source.issues === null || Array.isArray(source.numbers)) return [];
  const items: GitHubItem[] = [];
  const listedBranches = new Set(listedItems.map((item) => getItemBranch(listBranch, JSON.stringify(item))));
  for (const repository of await listPullRepositories(request, listBranch)) {
    for (const pull of await listOpenPulls(repository)) {
      const branch = getFirstBranchName(pull.head.ref);
      const number = readPullState(pull)?.issue;
      if (!number || toPull(pull).fork || !branch.startsWith(listBranch) || listedBranches.has(branch)) continue;
      const issue = await readIssue(api, repository, number).catch(ignoreStatus(404, 410));
      if (issue?.state !== "open" || issue.pull_request) continue;
      const item = {
        kind: "issue",
        ...createIssueFields(request, getFullName(repository), issue),
        unlisted: true,
      } as const;
      // A pull request's author can edit its state, but only somebody with write access can create the item's branch.
      if (branch !== getItemBranch(listBranch, JSON.stringify(item))) continue;
      listedBranches.add(branch);
      items.push(item);
    }
  }
  return items;
}
