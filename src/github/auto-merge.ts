// Reads, enables and disables GitHub's auto-merge. Nothing here merges a pull request directly.

import { ignoreError } from "../lib/errors.ts";
import { type GitHubApi, listIfAvailable } from "./client.ts";
import { stripBotSuffix } from "./people.ts";
import type { Repository } from "./target.ts";

/** In order of preference. A squash suits a single commit, and satisfies rules for a linear history or signatures. */
const MERGE_METHODS = ["squash", "rebase", "merge"] as const;

export type MergeMethod = (typeof MERGE_METHODS)[number];

export interface AutoMergeStatus {
  /** The pull request's node id. */
  id: string;
  body: string;
  head: string;
  isDraft: boolean;
  /** GitHub rejects every push to a queued pull request. */
  isQueued: boolean;
  /** The login of the account that enabled auto-merge, without a `[bot]` suffix. Undefined if it is off. */
  enabledBy: string | undefined;
  /** How often auto-merge was disabled, or the pull request was removed from the merge queue. */
  disableCount: number;
}

interface StatusResponse {
  repository: {
    pullRequest: {
      id: string;
      body: string;
      headRefOid: string;
      isDraft: boolean;
      isInMergeQueue: boolean;
      autoMergeRequest: { enabledBy: { login: string } | null } | null;
      timelineItems: { nodes: unknown[] };
    };
  };
}

// The connection's `totalCount` ignores `itemTypes`.
const STATUS_QUERY = `query($owner: String!, $repo: String!, $number: Int!) {
  repository(owner: $owner, name: $repo) {
    pullRequest(number: $number) {
      id body headRefOid isDraft isInMergeQueue
      autoMergeRequest { enabledBy { login } }
      timelineItems(last: 100, itemTypes: [AUTO_MERGE_DISABLED_EVENT, REMOVED_FROM_MERGE_QUEUE_EVENT]) {
        nodes { __typename }
      }
    }
  }
}`;

const SETTINGS_QUERY = `query($owner: String!, $repo: String!) {
  repository(owner: $owner, name: $repo) {
    autoMergeAllowed squash: squashMergeAllowed rebase: rebaseMergeAllowed merge: mergeCommitAllowed
  }
}`;

const ENABLE_MUTATION = `mutation($id: ID!, $head: GitObjectID!, $mergeMethod: PullRequestMergeMethod!) {
  enablePullRequestAutoMerge(input: { pullRequestId: $id, expectedHeadOid: $head, mergeMethod: $mergeMethod }) {
    clientMutationId
  }
}`;

const DISABLE_MUTATION = `mutation($id: ID!) {
  disablePullRequestAutoMerge(input: { pullRequestId: $id }) { clientMutationId }
}`;

export async function readAutoMergeStatus(
  api: GitHubApi,
  { name }: Repository,
  number: number,
): Promise<AutoMergeStatus> {
  const pull = (await api.graphql<StatusResponse>(STATUS_QUERY, { ...name, number })).repository.pullRequest;
  return {
    id: pull.id,
    body: pull.body,
    head: pull.headRefOid,
    isDraft: pull.isDraft,
    isQueued: pull.isInMergeQueue,
    enabledBy: pull.autoMergeRequest ? stripBotSuffix(pull.autoMergeRequest.enabledBy?.login ?? "ghost") : undefined,
    disableCount: pull.timelineItems.nodes.length,
  };
}

/** False if the status is unreadable, as with a token that can only push. GitHub then rejects the push itself. */
export const isInMergeQueue = async (api: GitHubApi, repository: Repository, number: number): Promise<boolean> =>
  (await readAutoMergeStatus(api, repository, number).catch(ignoreError))?.isQueued ?? false;

/** Returns a method that the repository and the rulesets of `branch` allow, or undefined if auto-merge is not allowed. */
export async function findAutoMergeMethod(api: GitHubApi, { name }: Repository, branch: string) {
  type Response = { repository: Record<MergeMethod | "autoMergeAllowed", boolean> };
  const { repository: settings } = await api.graphql<Response>(SETTINGS_QUERY, name);
  if (!settings.autoMergeAllowed) return undefined;
  const rules = await listIfAvailable(api.paginate(api.rest.repos.getBranchRules, { ...name, branch, per_page: 100 }));
  const isAllowedByRules = (method: MergeMethod) =>
    rules.every(
      (rule) => rule.type !== "pull_request" || (rule.parameters?.allowed_merge_methods?.includes(method) ?? true),
    );
  return MERGE_METHODS.find((method) => settings[method] && isAllowedByRules(method));
}

/** Fails unless the pull request's head is the commit `head`. A merge queue ignores `mergeMethod`. */
export async function enableAutoMerge(
  api: GitHubApi,
  id: string,
  head: string,
  mergeMethod: MergeMethod,
): Promise<void> {
  await api.graphql(ENABLE_MUTATION, { id, head, mergeMethod: mergeMethod.toUpperCase() });
}

export async function disableAutoMerge(api: GitHubApi, id: string): Promise<void> {
  await api.graphql(DISABLE_MUTATION, { id });
}

/** GitHub rejects auto-merge for a pull request that no required check or review blocks. */
export const isMergeableError = (error: unknown): boolean =>
  error instanceof Error &&
  /in (clean|unstable|has_hooks) status|Protected branch rules not configured/i.test(error.message);
