// Replies where a run was requested: on an issue, a pull request, a review thread or a discussion.

import type { GitHubApi } from "./client.ts";
import { formatMarker, type NewComment, upsertComment } from "./comments.ts";
import type { GitHubTarget } from "./target.ts";
import { upsertReply } from "./threads.ts";

const ADD_REACTION_MUTATION =
  "mutation ($id: ID!) { addReaction(input: { subjectId: $id, content: EYES }) { reaction { id } } }";

const PARENT_COMMENT_QUERY = "query ($id: ID!) { node(id: $id) { ... on DiscussionComment { replyTo { id } } } }";

const ADD_COMMENT_MUTATION = `mutation ($id: ID!, $replyTo: ID, $body: String!) {
  addDiscussionComment(input: { discussionId: $id, replyToId: $replyTo, body: $body }) { comment { url } }
}`;

/** Returns a description such as "Comment on #7", or undefined if the target has nothing to reply to. */
export function describeAnswerAction({ number, discussion, command }: GitHubTarget): string | undefined {
  if (discussion) return `Comment on discussion #${discussion.number}`;
  return number ? `${command?.thread ? "Reply in a review thread" : "Comment"} on #${number}` : undefined;
}

/** Returns the URL of the posted comment. */
export async function postAnswer(api: GitHubApi, target: GitHubTarget, comment: NewComment): Promise<string> {
  const { repository, number, discussion, command } = target;
  if (discussion) return postDiscussionComment(api, discussion.nodeId, command?.nodeId, comment);
  if (!number) throw new Error("Cannot post the answer: the target has no issue or pull request number.");
  if (command?.thread) return upsertReply(api, repository, number, { ...comment, thread: command.thread });
  return upsertComment(api, repository, number, comment);
}

async function postDiscussionComment(
  api: GitHubApi,
  id: string,
  commentNodeId: string | undefined,
  { key, text }: NewComment,
) {
  // Discussion replies cannot be nested, so a reply to a reply is posted under its parent.
  const parentResponse = commentNodeId
    ? await api.graphql<{ node: { replyTo?: { id: string } | null } }>(PARENT_COMMENT_QUERY, { id: commentNodeId })
    : undefined;
  const variables = { id, replyTo: parentResponse?.node.replyTo?.id ?? commentNodeId, body: formatMarker(key) + text };
  const response = await api.graphql<{ addDiscussionComment: { comment: { url: string } } }>(
    ADD_COMMENT_MUTATION,
    variables,
  );
  return response.addDiscussionComment.comment.url;
}

/** Adds a 👀 reaction to the command. REST is used for issue and review comments, and GraphQL for the rest. */
export async function acknowledgeCommand(api: GitHubApi, { repository, command }: GitHubTarget): Promise<void> {
  if (!command) return;
  const reaction = { ...repository.name, comment_id: command.id, content: "eyes" as const };
  if (command.event === "issue_comment") await api.rest.reactions.createForIssueComment(reaction);
  else if (command.thread) await api.rest.reactions.createForPullRequestReviewComment(reaction);
  else await api.graphql(ADD_REACTION_MUTATION, { id: command.nodeId });
}
