// One attempt: runs the prompts, then repair rounds, then the next model, until the work passes.

import { formatEscalation, formatRepairRequest } from "../agent/prompt/messages.ts";
import { getTerminationRules, TaskTermination } from "../transcript/termination.ts";
import type { Conversation } from "./conversation.ts";
import type { WorkVerdict } from "./outcome.ts";
import type { TurnPrompt } from "./prompts.ts";
import type { ExtraTurn } from "./strengthen-tests.ts";

export interface AttemptOptions {
  /** Each model continues from the previous one if the work still fails. */
  models: readonly string[];
  /** The maximum number of repair rounds for each model. */
  repairRounds: number;
  prompts: readonly TurnPrompt[];
  conversation: Conversation;
  /** Verifies the work, except for the audit. */
  verify(lastMessage: string): Promise<WorkVerdict>;
  /** Audits work that has passed `verify`. It may improve the work in `extraTurn`, which uses no repair round. */
  completeVerdict(passing: WorkVerdict, extraTurn?: ExtraTurn): Promise<WorkVerdict>;
  /** If set, work is verified even after `give_up`, so that it can be ranked against the other attempts. */
  hasOtherAttempts?: boolean;
}

export interface AttemptResult {
  /** The agent's last message, if any. */
  message: string | undefined;
  /** The verdict on the current work. */
  verdict?: WorkVerdict;
  /** What ended the attempt without a verdict: a limit, an error or `give_up`. */
  interruptedBy?: unknown;
  /** The last verdict before the interruption. The agent may have changed the work since. */
  lastVerdict?: WorkVerdict | undefined;
}

const MAX_LISTED_FILES = 50;

export const listChangedFiles = ({ changes }: WorkVerdict): string[] =>
  changes.parts.slice(0, MAX_LISTED_FILES).map(({ file }) => file.path);

/** Never rejects: an error is returned in the result. */
export async function runWithRepairs(options: AttemptOptions): Promise<AttemptResult> {
  const { models, repairRounds, conversation } = options;
  let lastVerdict: WorkVerdict | undefined;
  async function verifyWork(lastMessage: string, runTurn?: ExtraTurn["runTurn"]): Promise<WorkVerdict> {
    // The answer to the task stays the last message after an extra turn.
    const verify = () => options.verify(lastMessage);
    lastVerdict = await verify();
    return lastVerdict.failure ? lastVerdict : options.completeVerdict(lastVerdict, runTurn && { runTurn, verify });
  }
  const pendingPrompts = [...options.prompts];
  let message: string | undefined;

  async function runModel(model: string): Promise<WorkVerdict> {
    const runTurn = await conversation.useModel(model);
    for (let remainingRounds = repairRounds; ; remainingRounds--) {
      for (let prompt = pendingPrompts.shift(); prompt; prompt = pendingPrompts.shift())
        message = await runTurn(prompt);
      const verdict = await verifyWork(message ?? "", runTurn);
      if (!verdict.failure || verdict.failure.isFinal || remainingRounds === 0) return verdict;
      pendingPrompts.push({
        cause: "repair",
        text: formatRepairRequest(verdict.failure.feedback, remainingRounds - 1),
      });
    }
  }

  /** After `give_up` or a stall, returns the failing verdict for the next model or attempt. Otherwise rethrows. */
  async function verifyAfterError(error: unknown, hasNextModel: boolean): Promise<WorkVerdict> {
    if (!(error instanceof TaskTermination)) throw error;
    if (error.reason === "gave_up") message = error.message;
    const canEscalate =
      (hasNextModel || options.hasOtherAttempts) && (error.reason === "gave_up" || error.reason === "no_progress");
    const verdict = canEscalate ? await verifyWork(message ?? "") : undefined;
    if (!verdict?.failure) throw error;
    const endsByVerdict = hasNextModel || getTerminationRules(verdict.failure.termination.reason).withholdsPatch;
    return endsByVerdict ? verdict : { ...verdict, failure: { ...verdict.failure, termination: error } };
  }

  try {
    for (const [modelIndex, model] of models.entries()) {
      const hasNextModel = modelIndex < models.length - 1;
      const verdict = await runModel(model).catch((error) => verifyAfterError(error, hasNextModel));
      if (!verdict.failure || verdict.failure.isFinal || !hasNextModel) return { message, verdict };
      pendingPrompts.unshift({
        cause: "handover",
        text: formatEscalation(message ?? null, listChangedFiles(verdict), verdict.failure.feedback),
      });
    }
    throw new Error("`models` is empty.");
  } catch (error) {
    return { message, interruptedBy: error, lastVerdict };
  }
}
