// A pull request's review threads. REST provides their comments; only GraphQL can read and set the resolved state.

import { type GitHubApi, listIfAvailable, postOnce } from "./client.ts";
import { filterRunnerPosts, formatMarker, type GitHubPost } from "./comments.ts";
import type { Repository } from "./target.ts";

export interface ReviewThread {
  /** Id of the first comment. */
  id: number;
  /** Undefined where GraphQL cannot be reached. */
  nodeId: string | undefined;
  isResolved: boolean;
  resolvedBy: string | undefined;
  path: string;
  /** Null if the line is no longer in the diff. */
  line: number | null;
  hunk: string;
  firstPost: GitHubPost;
  replies: GitHubPost[];
  /** The node ids of the comments that a maintainer has hidden. */
  hiddenNodeIds: string[];
}

interface ThreadNode {
  id: string;
  isResolved: boolean;
  resolvedBy: { login: string } | null;
  comments: { nodes: { id: string; isMinimized: boolean }[] };
}

interface ThreadPage {
  repository: { pullRequest: { reviewThreads: { nodes: ThreadNode[]; pageInfo: PageInfo } } };
}

type PageInfo = { hasNextPage: boolean; endCursor: string | null };

const THREADS_QUERY = `query ($owner: String!, $repo: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $repo) { pullRequest(number: $number) { reviewThreads(first: 100, after: $after) {
    nodes { id isResolved resolvedBy { login } comments(first: 100) { nodes { id isMinimized } } }
    pageInfo { hasNextPage endCursor }
  } } }
}`;

const RESOLVE_THREAD_MUTATION =
  "mutation ($id: ID!) { resolveReviewThread(input: { threadId: $id }) { thread { id } } }";

export const listReviewComments = (api: GitHubApi, { name }: Repository, pull_number: number) =>
  api.paginate(api.rest.pulls.listReviewComments, { ...name, pull_number, per_page: 100 });

export async function listThreads(api: GitHubApi, repository: Repository, number: number): Promise<ReviewThread[]> {
  const comments = await listIfAvailable(listReviewComments(api, repository, number));
  if (comments.length === 0) return [];
  const nodes = await listIfAvailable(listThreadNodes(api, repository, number));
  const nodesByCommentId = new Map(nodes.map((node) => [node.comments.nodes[0]?.id, node]));
  const threads = new Map<number, ReviewThread>();
  for (const comment of comments) {
    const { id, in_reply_to_id, node_id, path, line = null, diff_hunk: hunk } = comment;
    const node = nodesByCommentId.get(node_id);
    const state = { nodeId: node?.id, isResolved: node?.isResolved ?? false, resolvedBy: node?.resolvedBy?.login };
    const hiddenNodeIds =
      node?.comments.nodes.flatMap((commentNode) => (commentNode.isMinimized ? commentNode.id : [])) ?? [];
    const thread = in_reply_to_id && threads.get(in_reply_to_id);
    if (thread) thread.replies.push(comment);
    else threads.set(id, { id, ...state, path, line, hunk, firstPost: comment, replies: [], hiddenNodeIds });
  }
  return [...threads.values()];
}

async function listThreadNodes(api: GitHubApi, { name }: Repository, number: number): Promise<ThreadNode[]> {
  const nodes: ThreadNode[] = [];
  for (let page: PageInfo = { hasNextPage: true, endCursor: null }; page.hasNextPage;) {
    const { repository }: ThreadPage = await api.graphql(THREADS_QUERY, { ...name, number, after: page.endCursor });
    nodes.push(...repository.pullRequest.reviewThreads.nodes);
    page = repository.pullRequest.reviewThreads.pageInfo;
  }
  return nodes;
}

export async function resolveThread(api: GitHubApi, { nodeId: id }: ReviewThread): Promise<void> {
  if (!id) throw new Error("The review thread has no node id: GitHub's GraphQL API did not list it");
  await api.graphql(RESOLVE_THREAD_MUTATION, { id });
}

export interface ThreadReply {
  thread: number;
  key: string;
  text: string;
}

/** Creates or updates the reply with this key, and returns its URL. */
export async function upsertReply(
  api: GitHubApi,
  repository: Repository,
  pull_number: number,
  { thread, key, text }: ThreadReply,
) {
  const { name } = repository;
  const body = formatMarker(key) + text;
  async function updateExisting() {
    const comments = await listIfAvailable(listReviewComments(api, repository, pull_number));
    const [existing] = await filterRunnerPosts(api, comments, key);
    return existing && (await api.rest.pulls.updateReviewComment({ ...name, comment_id: existing.id, body })).data;
  }
  const createReply = () =>
    api.rest.pulls.createReplyForReviewComment({ ...name, pull_number, comment_id: thread, body });
  return ((await updateExisting()) ?? (await postOnce(createReply, updateExisting))).html_url;
}
