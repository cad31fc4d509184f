// Parses a command in a comment, and replies when the command cannot be executed.

import { context } from "@actions/github";
import { postAnswer } from "../github/answer.ts";
import { hashKey, parseMarker } from "../github/comments.ts";
import { isBot } from "../github/people.ts";
import { type GitHubTarget, splitRequestSentences, type TriggerCommand } from "../github/target.ts";
import { getErrorMessage, ignoreError } from "../lib/errors.ts";
import { joinParagraphs } from "../lib/text.ts";
import { truncateMiddleForDisplay } from "../lib/truncate.ts";
import { sanitizeMarkdown } from "../report/markdown/escape.ts";
import { renderFooter } from "../report/markdown/fragments.ts";
import { getEventComment, getEventPayload } from "./event.ts";
import { type ActionInputs, hasNoTaskInput } from "./inputs.ts";
import { type ActionInvocation, getInvocationUrl } from "./invocation.ts";

const MAX_REASON_LENGTH = 2000;

/** Returns undefined if the event is not a comment. A new issue counts as a comment if the inputs specify no task. */
export async function readCommand(inputs: ActionInputs): Promise<TriggerCommand | "ignored" | undefined> {
  const isNewIssue = context.eventName === "issues" && getEventPayload().action === "opened" && hasNoTaskInput(inputs);
  const post = isNewIssue ? getEventPayload().issue : getEventComment();
  if (!post) return undefined;
  // The runner's replies may quote a command.
  if (getEventPayload().action === "deleted" || parseMarker(post).length > 0) return "ignored";
  const request = await parseRequest(post.body ?? "", inputs.command);
  if (request === undefined) return "ignored";
  const isInThread = context.eventName === "pull_request_review_comment";
  const thread = isInThread ? (getEventComment()?.in_reply_to_id ?? post.id) : undefined;
  return { event: context.eventName, id: post.id, nodeId: post.node_id, thread, request };
}

/** Returns the visible text of `body` without a leading `command`, or undefined if no unquoted text has `command`. */
export async function parseRequest(body: string, command = ""): Promise<string | undefined> {
  if (!body.toLowerCase().includes(command.toLowerCase())) return undefined;
  const { extractUnquotedText, wrapQuotations } = await import("../github/visible-text.ts");
  if (!command) return wrapQuotations(body);
  const commandPattern = String.raw`${RegExp.escape(command)}(?![\w/-]|\.\w)`;
  if (!new RegExp(String.raw`(?<![^\s(*_])${commandPattern}`, "i").test(extractUnquotedText(body))) return undefined;
  return wrapQuotations(body).replace(new RegExp(String.raw`^${commandPattern}[:,]?\s*`, "i"), "");
}

const COURTESY_PREFIX = /^(?:(?:hey|hi|ok|now|also|then|please|(?:can|could|would) you|[/@][\w-]+)\b[,:]? *)*/;
const RESOLVE_CONFLICTS_PATTERN =
  /^(?:resolve|fix|solve) (?:the |these |those |all |any )*(?:conflicts|merge conflicts?)\b/;
const MERGE_BRANCH_PATTERN =
  /^(?:merge(?: in)?|rebase(?: on(?:to)?)?|(?:update|sync)(?: this)? with) (?:the )?`?(?:origin\/)?([\w./-]*\w)/;

/** Returns whether a sentence of the request is an instruction to resolve the conflicts or to merge the base. */
export function isMergeRequested({ command, pull }: GitHubTarget): boolean {
  if (!command || !pull) return false;
  const isMergeInstruction = (clause: string) =>
    RESOLVE_CONFLICTS_PATTERN.test(clause) ||
    ["base", pull.base.toLowerCase()].includes(MERGE_BRANCH_PATTERN.exec(clause)?.[1] ?? "");
  return splitRequestSentences(command).some((sentence) => {
    const [firstClause = "", ...otherClauses] = sentence
      .toLowerCase()
      .split(/,? and /)
      .map((clause) => clause.replace(COURTESY_PREFIX, ""));
    return (
      isMergeInstruction(firstClause) ||
      (!/\?|\b(not|never|whether|if)\b|n['’]t\b/i.test(sentence) && otherClauses.some(isMergeInstruction))
    );
  });
}

/** Posts `error` as a reply, except to a bot, which could start a reply loop. The error is always in the job log. */
export async function postErrorReply(
  invocation: ActionInvocation,
  target: GitHubTarget,
  error: unknown,
): Promise<void> {
  if (isBot(context.actor)) return;
  const reason = sanitizeMarkdown(
    truncateMiddleForDisplay(invocation.secrets.mask(getErrorMessage(error)), MAX_REASON_LENGTH),
  );
  const text = joinParagraphs(
    "### ❌ The command could not be run",
    reason,
    renderFooter([], { run: getInvocationUrl(invocation) }),
  );
  await postAnswer(invocation.api, target, { key: hashKey("refusal", target.command?.id), text }).catch(ignoreError);
}
