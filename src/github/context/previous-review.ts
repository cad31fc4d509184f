// Loads the findings and the commit of previous reviews, as input to a new review.

import type { Git } from "../../git/client.ts";
import { tryCleanMerge } from "../../git/merge.ts";
import { fetchRefs } from "../../git/remote.ts";
import { ignoreError } from "../../lib/errors.ts";
import type { PreviousFinding, PreviousReview } from "../../task/context.ts";
import { matchFindings } from "../../transcript/findings.ts";
import type { GitHubApi } from "../client.ts";
import { findLastReviewRecord, listThreadedFindings } from "../previous-findings.ts";
import type { Repository } from "../target.ts";
import { formatPost } from "./posts.ts";
import type { SubjectPosts } from "./subject.ts";

export interface ReviewSource {
  api: GitHubApi;
  repository: Repository;
  key: string;
  /** Runs in the checkout under review. */
  git: Git;
  /** The commit that the change is compared with. Undefined forces a full review. */
  base: string | undefined;
}

const MAX_REPLIES = 3;
const MAX_REPLY_BYTES = 1000;

export async function readPreviousReview(source: ReviewSource, posts: SubjectPosts): Promise<PreviousReview> {
  const { api, key, git } = source;
  const { threads, allComments, isVisible } = posts;
  // Without the open findings, an incremental review could pass a change that still has them.
  if (!threads) return { since: undefined, findings: [] };
  const threaded = await listThreadedFindings(source, threads, async () => ({ git, commit: "HEAD" }));
  const record = await findLastReviewRecord(api, allComments, key);
  const severityByThread = new Map(record?.threads);
  const findings: PreviousFinding[] = threaded.map(({ thread, ...finding }) => {
    const replies = thread.replies.filter(isVisible).slice(-MAX_REPLIES);
    // A dismissal applies only to the severity displayed in the thread.
    const severity = finding.state === "dismissed" ? undefined : severityByThread.get(finding.id);
    return {
      ...finding,
      ...(severity && { severity, isFromThisTask: true }),
      replies: replies.map((post) => formatPost(post, MAX_REPLY_BYTES)).join("\n"),
    };
  });
  // Findings recorded without a thread may have received one since, if their lines were in the diff.
  const recordedFindings = record?.findings ?? [];
  const matchedFindings = matchFindings(
    recordedFindings,
    threaded.filter(({ id }) => !severityByThread.has(id)),
  );
  for (const [index, finding] of recordedFindings.entries()) {
    if (!matchedFindings.has(finding))
      findings.push({ ...finding, id: index + 1, state: "open", isFromThisTask: true, replies: "" });
  }
  return { since: record?.commit && (await computeReviewedTree(source, record.commit).catch(ignoreError)), findings };
}

/** Merges the last reviewed commit with the current base, so that a merge or rebase does not count as a change. */
async function computeReviewedTree(
  { git, repository, base }: ReviewSource,
  commit: string,
): Promise<string | undefined> {
  if (!base) return undefined;
  if (!(await git.tryRun(["merge-base", commit, base]))) {
    const isShallow = (await git.run(["rev-parse", "--is-shallow-repository"])) === "true";
    await fetchRefs(git, repository.url, [commit, base], ["--no-tags", ...(isShallow ? ["--depth=64"] : [])]);
  }
  return tryCleanMerge(git, commit, base);
}
