// Detects a final message from a model that intended to continue, so that the task does not pass with no work done.

import { getCallInput, type ToolCall } from "../transcript/items.ts";
import { TaskTermination } from "../transcript/termination.ts";

export interface AnswerContext {
  toolNames: string[];
  /** If true, schema validation already rejects a tool call or a patch written as the answer. */
  hasOutputSchema: boolean;
  canWrite(): boolean;
  /** Whether the request may be a question, whose answer may contain a diff. */
  mayBeQuestion?: boolean | undefined;
  hasChanges(): Promise<boolean>;
  /** Whether verification will reject the work as it is. */
  isDefinitelyUnfinished?(): Promise<boolean>;
}

const MAX_NUDGES = 2;

const NUDGES = {
  call: "Your message has a tool call written as text, so nothing ran. Make it a real call. If it was only an example, give your answer again, and end it with a sentence.",
  patch:
    "Your message has a patch, but text changes no file. Apply it with apply_patch. If the task is only to show it, give your answer again, and end it with a sentence.",
  plan: "Your plan has open steps, and you have done nothing since you wrote it. Carry on with it. If the task needs no more, update the plan to say so, and give your answer again.",
  empty: "Your message holds only your thinking. Go on with a tool call, or give your answer.",
};

/** Tool call syntax of open models' chat templates. A server that fails to parse a call leaves it in the text. */
const CALL_MARKUP =
  /<tool_call>|<function=|<function_call>\s*\{|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>|\bto=functions\.|tool▁calls?▁begin/;
const APPLY_PATCH_HEADER = /^\*\*\* (Add|Update|Delete) File: /m;
const DIFF = /^--- \S.*\n\+\+\+ \S|^```(diff|patch)$/m;
const ENDS_IN_CODE = /([}\]>)]|```|End Patch)\s*$/;

function containsToolCall(text: string, toolNames: string[]): boolean {
  // Tool names match [\w-]+, so they need no escaping. The JSON is not parsed, since it is often malformed.
  const name = `(functions\\.)?(${toolNames.join("|")})`;
  const namePattern = `"(name|tool|function)":\\s*"${name}"`;
  const argumentsPattern = `"(arguments|parameters|input|args)":`;
  const callPattern = new RegExp(
    `${namePattern},\\s*${argumentsPattern}|\\},\\s*${namePattern}\\s*\\}|^${name}\\((\\{|\\w+=)`,
    "m",
  );
  const textWithoutInlineCode = text.replace(/(?<!`)`[^`\n]+`(?!`)(?=[^\w\n]{0,200}\w)/g, "");
  return CALL_MARKUP.test(textWithoutInlineCode) || callPattern.test(textWithoutInlineCode);
}

const isOpenPlan = (call: ToolCall | undefined) =>
  call?.name === "update_plan" && /"(pending|in_progress)"/.test(getCallInput(call));

/** Creates the validator for one turn. It returns a nudge for an invalid `answer`, and may throw after `MAX_NUDGES`. */
export function createAnswerValidator(context: AnswerContext) {
  let nudgeCount = 0;

  async function classifyInvalidAnswer(
    answer: string,
    lastCall: ToolCall | undefined,
  ): Promise<keyof typeof NUDGES | undefined> {
    if (!answer.trim()) return "empty";
    if (!context.hasOutputSchema) {
      if (containsToolCall(answer, context.toolNames)) return "call";
      const hasDiff = !context.mayBeQuestion && DIFF.test(answer);
      const isUnapplied = async () => APPLY_PATCH_HEADER.test(answer) || (hasDiff && !(await context.hasChanges()));
      if (context.canWrite() && (await isUnapplied())) return "patch";
    }
    return isOpenPlan(lastCall) ? "plan" : undefined;
  }

  return async (answer: string, lastCall: ToolCall | undefined): Promise<string | undefined> => {
    const errorKind = await classifyInvalidAnswer(answer, lastCall);
    if (!errorKind) return undefined;
    if (nudgeCount++ < MAX_NUDGES) return NUDGES[errorKind];
    // A plan, or an example followed by prose, may be the requested answer.
    const isNoAnswer = errorKind === "empty" || (errorKind !== "plan" && ENDS_IN_CODE.test(answer));
    if (!isNoAnswer || (await context.hasChanges())) return undefined;
    const hint = "Check that the server parses this model's tool calls and reasoning, or try another model.";
    const responseDescription = errorKind === "empty" ? "only reasoning" : `a ${errorKind} as text`;
    throw new TaskTermination(
      "no_progress",
      `The model repeatedly responded with ${responseDescription}, and changed no file. ${hint}`,
    );
  };
}
