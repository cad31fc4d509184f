// Each follow-up posts one comment on its pull request. The comment's marker records what the follow-up was paid for.

import * as z from "zod";
import { type GitHubApi, getAuthenticatedLogin } from "../github/client.ts";
import { listComments, parseMarker } from "../github/comments.ts";
import type { ListedPull } from "../github/pulls.ts";
import { hasWriteAccess } from "../github/repository.ts";
import type { Repository } from "../github/target.ts";
import type { TaskResult } from "../transcript/events.ts";

const recordSchema = z.object({
  /** Its position among consecutive follow-ups that did not help, from 1. */
  follow_up: z.coerce.number().int().positive(),
  /** `interrupted`: an error ended the run or its push, so the feedback is not handled. */
  outcome: z.enum(["pushed", "unchanged", "failed", "interrupted"]),
  /** The keys of the CI failures and reviews that it received. */
  feedback: z.string().transform((keys) => keys.split(",")),
  /** The head of the pull request afterwards. */
  commit: z.hex(),
  /** The `computeEditsKey` of its patch, and of the transform's patch that it was based on. */
  patch: z.hex().optional(),
  transform: z.hex().optional(),
});

export type FollowUpRecord = z.infer<typeof recordSchema>;

export const formatRecordFields = (record: FollowUpRecord): string[] =>
  Object.entries(record).flatMap(([name, value]) => (value ? `${name}=${value}` : []));

/**
 * Returns the records, oldest first. Anybody can copy a marker, so a comment counts only if the publisher wrote it. A
 * read-only job may have another account's token, and then knows the publisher as the pull request's author.
 */
export async function listFollowUpRecords(
  api: GitHubApi,
  repository: Repository,
  { number, user: author }: ListedPull,
): Promise<FollowUpRecord[]> {
  const candidates = (await listComments(api, repository, number)).flatMap((comment) => {
    const fields = parseMarker(comment).map((field) => field.split("="));
    const record = recordSchema.safeParse(Object.fromEntries(fields)).data;
    return record ? { record, login: comment.user?.login } : [];
  });
  if (candidates.length === 0) return [];
  const logins = new Set<string | undefined>([await getAuthenticatedLogin(api)]);
  // Anybody who can read a repository can open a pull request from one of its branches.
  if (author && !logins.has(author.login))
    if (author.type === "Bot" || (await hasWriteAccess(api, repository, author.login))) logins.add(author.login);
  return candidates.flatMap(({ record, login }) => (logins.has(login) ? record : []));
}

export const isFollowUp = (result: TaskResult): boolean => result.pull_feedback?.follow_up !== undefined;

/** Whether the run wrote no title, description or commit message to replace those of its open pull request. */
export const preservesPullText = (result: TaskResult): boolean =>
  result.patch_from === "earlier_patch" || (isFollowUp(result) && !result.proposals?.change);
