// Hashes the parts of an item that only a person changes.

import { createSimpleGit } from "../git/remote.ts";
import { createTemporaryDirectory } from "../lib/temporary-directory.ts";
import { includesIgnoringCase } from "../lib/text.ts";
import type { GitHubItem } from "../task/github-items.ts";
import { DONE_FIELD, hashItemText } from "../task/item-records.ts";
import type { Task } from "../task/task.ts";
import { type GitHubApi, type GitHubAuth, openGit } from "./client.ts";
import {
  filterRunnerPosts,
  type GitHubPost,
  listComments,
  parseListField,
  parseMarker,
  removeBlocks,
} from "./comments.ts";
import { readIssue } from "./issues.ts";
import { isBot } from "./people.ts";
import { listEvents } from "./pulls.ts";
import { listReviews } from "./reviews.ts";
import { type Repository, toRepository } from "./target.ts";
import { listReviewComments } from "./threads.ts";

type IssueEvent = Awaited<ReturnType<typeof listEvents>>[number];

export interface ItemState {
  /** It omits a pull request's head, because the runner may push to that. */
  revision: string;
  /** From the runner's comments on the item. See `computeDoneKey`. */
  doneKeys: string[];
}

const hashParts = (parts: unknown) => hashItemText(JSON.stringify(parts));

export async function readItemState(
  api: GitHubApi,
  auth: GitHubAuth,
  task: Task,
  item: GitHubItem,
): Promise<ItemState> {
  // An edit elsewhere in the file moves an alert's line.
  if (item.kind === "alert") return { revision: hashParts({ ...item, line: undefined }), doneKeys: [] };
  const repository = toRepository(auth, item.repository);
  if (item.kind === "repository")
    return { revision: hashParts(await readRemoteRef(auth, repository.url, task.ref ?? "HEAD")), doneKeys: [] };

  const { number } = item;
  const issue = await readIssue(api, repository, number);
  const comments = issue.comments > 0 ? await listComments(api, repository, number) : [];
  const reviewPosts = item.kind === "pull_request" ? await listReviewPosts(api, repository, number) : [];
  const events = await listEvents(api, repository, number);
  const revision = hashParts([
    [issue.title, removeBlocks(issue.body ?? ""), item.kind === "pull_request" && item.base],
    [...comments, ...reviewPosts].filter(isPostByPerson).map(({ id, body }) => [id, body]),
    events.filter((event) => isChangeByPerson(event, task)).map(({ id }) => id),
  ]);
  const runnerComments = await filterRunnerPosts(api, comments);
  return { revision, doneKeys: runnerComments.flatMap((comment) => parseListField(comment, DONE_FIELD)) };
}

async function listReviewPosts(api: GitHubApi, repository: Repository, pull_number: number): Promise<GitHubPost[]> {
  const reviews = await listReviews(api, repository, pull_number);
  const comments = await listReviewComments(api, repository, pull_number);
  return [...reviews.filter(({ submitted_at }) => submitted_at), ...comments];
}

/** The API's `pushed_at` would also change when the runner pushes its branch. */
async function readRemoteRef(auth: GitHubAuth, url: string, ref: string): Promise<string> {
  await using cleanup = new AsyncDisposableStack();
  const git = openGit(createTemporaryDirectory("revision", cleanup), auth);
  return await createSimpleGit(git).listRemote(["--", url, ref.replace(/^origin\//, "")]);
}

/** With a personal token, only the marker identifies the runner's post. Each reply also creates an empty review. */
const isPostByPerson = (post: GitHubPost) => post.body && !isBot(post.user?.login) && parseMarker(post).length === 0;

/** With a personal token the runner's labels have a person as their actor, so those that the task may write are omitted. */
function isChangeByPerson(event: IssueEvent, { publish: { labels } }: Task): boolean {
  if (isBot(event.actor?.login)) return false;
  if (!("label" in event)) return ["reopened", "ready_for_review"].includes(event.event);
  const writableLabels = event.event === "labeled" ? labels.add : labels.remove;
  return !includesIgnoringCase(writableLabels, event.label.name);
}
