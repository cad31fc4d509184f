// The issue or pull request that triggered the run, as of the event.

import { ignoreError } from "../../lib/errors.ts";
import { formatCount, joinParagraphs, stripControlCharacters } from "../../lib/text.ts";
import { truncateMiddleBytes, truncateToLastBytes } from "../../lib/truncate.ts";
import { wrapUntrusted } from "../../lib/untrusted.ts";
import type { GitHubApi } from "../client.ts";
import { compareByUpdateTime, type GitHubPost, listComments } from "../comments.ts";
import { isBot } from "../people.ts";
import { listReviews } from "../reviews.ts";
import type { Repository } from "../target.ts";
import { listThreads, type ReviewThread } from "../threads.ts";
import { extractVisibleText, stripInvisibleCharacters, wrapUntrustedMarkdown } from "../visible-text.ts";
import { type ContextSection, formatLatestPosts, formatPost, isMember, takeWithinLength } from "./posts.ts";

/** Built from the event payload, so later edits do not affect it. */
export interface EventSubject {
  kind: "issue" | "pull request" | "discussion";
  number: number;
  /** Undefined if the payload omits it. It is not fetched, since it may have been edited after the event. */
  title: string | undefined;
  body: string | undefined;
  author: string | undefined;
  labels: string[];
  assignees?: string[];
  /** Event time in epoch milliseconds. Posts created or edited later are excluded. */
  triggeredAtMs: number;
  /** The comment or review that triggered the event. */
  comment?: GitHubPost & { path?: string; line?: number | null; diff_hunk?: string; in_reply_to_id?: number };
}

/** The subject's comments, reviews and review threads. */
export interface SubjectPosts {
  /** Unfiltered, for finding the runner's comments. */
  allComments: GitHubPost[];
  /** The comments and reviews that the model may see, oldest first. */
  posts: GitHubPost[];
  /** Undefined if they could not be read. */
  threads: ReviewThread[] | undefined;
  isVisible(post: GitHubPost): boolean;
  /** Names of the listings that failed. */
  failedListings: string[];
}

interface PostDetailsResponse {
  repository: { issueOrPullRequest: Partial<Record<"comments" | "reviews", { nodes: PostDetails[] }>> };
}

type PostDetails = { id: string; isMinimized: boolean; lastEditedAt: string | null };

/** REST reports neither whether a post is minimized nor when a review was edited. */
const POST_DETAILS_QUERY = `query ($owner: String!, $repo: String!, $number: Int!) {
  repository(owner: $owner, name: $repo) { issueOrPullRequest(number: $number) {
    ... on Issue { comments(last: 100) { nodes { id isMinimized lastEditedAt } } }
    ... on PullRequest {
      comments(last: 100) { nodes { id isMinimized lastEditedAt } }
      reviews(last: 100) { nodes { id isMinimized lastEditedAt } }
    }
  } }
}`;

const MAX_POSTS = 100;
const SIZE_LIMITS = { description: 8000, post: 1500, posts: 4000, threads: 8000, hunk: 600 };

export async function readSubjectPosts(
  api: GitHubApi,
  repository: Repository,
  subject: EventSubject,
): Promise<SubjectPosts> {
  const { kind, number, triggeredAtMs } = subject;
  const failedListings: string[] = [];
  const readListing = <Item>(
    listingName: string,
    applies: boolean,
    list: (...args: [GitHubApi, Repository, number]) => Promise<Item[]>,
  ) =>
    applies
      ? list(api, repository, number).catch((error) => ignoreError(error) ?? void failedListings.push(listingName))
      : [];
  const [comments = [], reviews = [], threads] = await Promise.all([
    readListing("comments", kind !== "discussion", listComments),
    readListing("reviews", kind === "pull request", listReviews),
    readListing("review threads", kind === "pull request", listThreads),
  ]);
  const details = comments.length + reviews.length > 0 ? await readPostDetails(api, repository, number) : undefined;

  const isAfterEvent = (time: string | null | undefined) => Date.parse(time ?? "") > triggeredAtMs;
  const hiddenInThreads = new Set(threads?.flatMap(({ hiddenNodeIds }) => hiddenNodeIds));
  const isVisible = (post: GitHubPost) =>
    !isAfterEvent(post.updated_at) && !hiddenInThreads.has(post.node_id) && !details?.get(post.node_id)?.isMinimized;
  const submitted = reviews.flatMap((review) => {
    const reviewDetails = details?.get(review.node_id);
    const isUnedited = reviewDetails ? !isAfterEvent(reviewDetails.lastEditedAt) : isMember(review);
    return review.submitted_at && isUnedited ? { ...review, updated_at: review.submitted_at } : [];
  });
  const posts = [...comments, ...submitted]
    .filter((post) => post.body && isVisible(post) && post.id !== subject.comment?.id)
    .sort(compareByUpdateTime)
    .slice(-MAX_POSTS);
  return { allComments: comments, posts, threads, isVisible, failedListings };
}

export async function readPostDetails(api: GitHubApi, { name }: Repository, number: number) {
  const response = await api.graphql<PostDetailsResponse>(POST_DETAILS_QUERY, { ...name, number }).catch(ignoreError);
  const { comments, reviews } = response?.repository.issueOrPullRequest ?? {};
  return new Map([...(comments?.nodes ?? []), ...(reviews?.nodes ?? [])].map((node) => [node.id, node]));
}

/** Omits the description from the summary if the task's `prompt` already contains it. */
export function buildDescriptionSection(
  { title, body, author, labels, assignees = [] }: EventSubject,
  prompt: string,
): ContextSection {
  if (title === undefined)
    return { summary: "Its description may have changed since the event, so it is left out.", files: {} };
  const [heading, text] = [stripInvisibleCharacters(title), extractVisibleText(body ?? "")];
  const isInPrompt = text && prompt.includes(wrapUntrustedMarkdown("body", body));
  const metadata = [
    author && `${author} opened it.`,
    labels.length > 0 && `Its labels: ${JSON.stringify(labels)}.`,
    assignees.length > 0 && `Its assignees: ${assignees.join(", ")}.`,
  ];
  const excerpt = joinParagraphs(heading, !isInPrompt && truncateMiddleBytes(text, SIZE_LIMITS.description));
  return {
    summary: `${[...metadata, "Its title and description:"].filter(Boolean).join(" ")}\n${wrapUntrusted("description", excerpt)}`,
    files: { "description.md": wrapUntrusted("description", joinParagraphs(heading, text)) },
  };
}

export function buildPostsSection({ posts, failedListings }: SubjectPosts): ContextSection {
  const humanPosts = posts.filter(({ user }) => !isBot(user?.login)).slice(-10);
  const latest = formatLatestPosts(humanPosts, SIZE_LIMITS);
  const fullText = joinParagraphs(...posts.map((post) => formatPost(post)));
  const count = formatCount(posts.length, "comment");
  const formatIntroduction = (directory: string) =>
    joinParagraphs(...latest) === fullText
      ? `It has ${count}:`
      : `${directory}/discussion.md has ${count}.${latest.length > 0 ? " The latest by people:" : ""}`;
  const formatSummary = (directory: string) =>
    joinParagraphs(
      failedListings.length > 0 && `Its ${failedListings.join(" and ")} could not be read.`,
      !!fullText && formatIntroduction(directory),
      ...latest,
    );
  return { summary: formatSummary, files: fullText ? { "discussion.md": fullText } : {} };
}

export const listOpenThreads = ({ threads = [], isVisible }: SubjectPosts): ReviewThread[] =>
  threads.filter(({ isResolved, firstPost }) => !isResolved && isVisible(firstPost));

/** Covers open threads, except `excludedThreadIds`. The thread of the triggering comment comes first. */
export function buildThreadsSection(
  { comment }: EventSubject,
  posts: SubjectPosts,
  excludedThreadIds: number[],
): ContextSection {
  const formatThread = ({ id, path, line, hunk, firstPost, replies }: ReviewThread, maxBytes?: number) =>
    [
      `Thread ${id}:\n${formatCodeLocation(path, line, hunk)}`,
      ...[firstPost, ...replies]
        .filter((post) => posts.isVisible(post) && post.id !== comment?.id)
        .map((post) => formatPost(post, maxBytes)),
    ].join("\n");
  const triggerThread = posts.threads?.find(({ id }) => id === (comment?.in_reply_to_id ?? comment?.id));
  const triggerLocation = triggerThread
    ? formatThread(triggerThread, SIZE_LIMITS.post)
    : comment?.path && formatCodeLocation(comment.path, comment.line, comment.diff_hunk);
  const unresolvedThreads = listOpenThreads(posts);
  const otherThreads = unresolvedThreads.filter(
    (thread) => thread !== triggerThread && !excludedThreadIds.includes(thread.id),
  );
  const includedThreads = takeWithinLength(
    otherThreads.slice(0, 30).map((thread) => formatThread(thread, SIZE_LIMITS.post)),
    SIZE_LIMITS.threads,
  );
  const formatOverflowNote = (directory: string) =>
    otherThreads.length > includedThreads.length
      ? ` The first ${includedThreads.length} follow, and ${directory}/threads.md has all.`
      : "";
  const formatSummary = (directory: string) =>
    joinParagraphs(
      triggerLocation && `The comment that started this run is on these lines. ${triggerLocation}`,
      otherThreads.length > 0 &&
        `It has ${formatCount(otherThreads.length, "open review thread")}.${formatOverflowNote(directory)} Readers do not see their numbers, so in a message name one by its file and line.`,
      ...includedThreads,
    );
  return {
    summary: formatSummary,
    files:
      unresolvedThreads.length > 0
        ? { "threads.md": joinParagraphs(...unresolvedThreads.map((thread) => formatThread(thread))) }
        : {},
  };
}

/** GitHub's hunk ends with the line that the comment is on. */
const formatCodeLocation = (path: string, line: number | null | undefined, hunk = "") =>
  wrapUntrusted(
    "code",
    stripControlCharacters(
      `${path}:${line ?? "(since changed)"}\n${truncateToLastBytes(hunk, SIZE_LIMITS.hunk)}`,
    ).trim(),
  );
