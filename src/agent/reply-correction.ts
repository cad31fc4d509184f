// An empty or truncated reply would recur for the same request, so the next request tells the model what was wrong.

import type { ModelReply } from "../model/model.ts";
import { TaskTermination } from "../transcript/termination.ts";

/** The number of consecutive unusable replies that get a correction. */
export const MAX_CORRECTIONS = 2;

const EMPTY_REPLY_CORRECTION = "Your last reply was empty. Continue with a tool call, or give your answer.";
const TRUNCATED_REPLY_CORRECTION = `Your last reply reached the output limit and was discarded, so none of its calls ran. \
Keep the next one shorter: think less, and write a large file or patch in several calls.`;

export const isTruncated = ({ items, endsTurn }: ModelReply): boolean => items.length === 0 && endsTurn === false;

/** Returns the message to send after `reply`, which has no items. */
export const getCorrection = (reply: ModelReply): string =>
  isTruncated(reply) ? TRUNCATED_REPLY_CORRECTION : EMPTY_REPLY_CORRECTION;

export function createUnusableReplyError(reply: ModelReply, model: string): TaskTermination {
  const [defect, hint] = isTruncated(reply)
    ? ["reached the output limit", `Raise models.${model}.max_output, or lower the task's effort.`]
    : ["were empty", "Check that the server parses this model's tool calls and reasoning, or try another model."];
  return new TaskTermination(
    "provider_error",
    `${MAX_CORRECTIONS + 1} consecutive replies of ${model} ${defect}. ${hint}`,
  );
}
