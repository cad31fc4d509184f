// A model may end its turn with an announcement of what it is about to do. No wording identifies that in every language,
// so an answer that no work supports is questioned once.

import type { AnswerContext } from "./answer-validator.ts";

export const CONFIRMATION_REQUEST = `A message without a tool call ends your turn, and you have changed no file in it. \
If work remains, do it now. If your last message was your complete answer, reply with only the word DONE.`;

/** A remark after the requested word must not replace the answer that it confirms. */
export const isConfirmation = (answer: string): boolean => /^\W*(DONE\b|[Dd]one\W*$)/.test(answer);

/** Only the start is segmented, which suffices to find a second word. */
const hasSeveralWords = (text: string) =>
  [...new Intl.Segmenter("en", { granularity: "word" }).segment(text.slice(0, 200))].filter(
    ({ isWordLike }) => isWordLike,
  ).length > 1;

/** `hasCalledTool` covers the current turn. */
export async function needsConfirmation(answer: string, hasCalledTool: boolean, context: AnswerContext) {
  if (context.hasOutputSchema || (hasCalledTool && !context.canWrite())) return false;
  if (hasCalledTool && (await context.hasChanges())) return false;
  // One word is a result, such as "42". If the task is known to be unfinished, verification says more than this would.
  return hasSeveralWords(answer) && !(await context.isDefinitelyUnfinished?.());
}
