import pMap from "p-map";
import { type GitHubApi, listIfAvailable, postOnce } from "./client.ts";
import { filterRunnerPosts } from "./comments.ts";
import { isHttpError } from "./errors.ts";
import { hasWriteAccess } from "./repository.ts";
import type { Repository } from "./target.ts";

export interface NewReview {
  key: string;
  commit: string;
  body: string;
  comments: { path: string; line: number; start_line?: number; side: string; start_side?: string; body: string }[];
  /** Fallback body that includes every finding, used if GitHub rejects `comments`. */
  fullBody: string;
  /** Ids of the runner's existing reviews. */
  existingIds: number[];
}

export const listReviews = (api: GitHubApi, { name }: Repository, pull_number: number) =>
  api.paginate(api.rest.pulls.listReviews, { ...name, pull_number, per_page: 100 });

/** Lists the change requests of users with write access that are neither dismissed nor followed by an approval. */
export async function listChangeRequests(api: GitHubApi, repository: Repository, number: number) {
  // A review that only comments leaves its author's verdict as it was.
  const verdicts = (await listReviews(api, repository, number)).filter(({ state }) =>
    ["APPROVED", "CHANGES_REQUESTED", "DISMISSED"].includes(state),
  );
  const latestByLogin = new Map(verdicts.map((review) => [review.user?.login, review]));
  const requests = await pMap(
    latestByLogin,
    async ([login, review]) =>
      login && review.state === "CHANGES_REQUESTED" && (await hasWriteAccess(api, repository, login)) ? [review] : [],
    { concurrency: 4 },
  );
  return requests.flat();
}

/** Lists the runner's reviews, matching `key` if provided. */
export const listRunnerReviews = async (api: GitHubApi, repository: Repository, number: number, key?: string) =>
  filterRunnerPosts(api, await listIfAvailable(listReviews(api, repository, number)), key);

/** Returns the review's URL. */
export async function postReview(api: GitHubApi, repository: Repository, pull_number: number, review: NewReview) {
  const pull = { ...repository.name, pull_number, commit_id: review.commit };
  const submitReview = (body: string, comments: NewReview["comments"]) =>
    postOnce(
      () => api.rest.pulls.createReview({ ...pull, event: "COMMENT", body, comments }),
      async () => {
        const runnerReviews = await listRunnerReviews(api, repository, pull_number, review.key);
        return runnerReviews.find(
          (candidate) => !review.existingIds.includes(candidate.id) && candidate.commit_id === review.commit,
        );
      },
    );
  try {
    return (await submitReview(review.body, review.comments)).html_url;
  } catch (error) {
    // One invalid line number fails the entire review, and the response does not identify it.
    if (isHttpError(error, 422) && review.comments.length > 0)
      return (await submitReview(review.fullBody, [])).html_url;
    throw error;
  }
}
