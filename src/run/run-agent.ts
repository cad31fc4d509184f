// The last stage: connects the attempts to their workspaces, conversations and verifier.

import { isReadOnly } from "../task/task.ts";
import { listReviewFindings, toProposedIssues } from "../tools/findings.ts";
import type { Tool } from "../tools/tool.ts";
import { parseReview } from "../transcript/findings.ts";
import { type AgentWorkspace, getCurrentTurnPermissions, openAgentWorkspace } from "./agent-workspace.ts";
import { type AttemptStart, Attempts } from "./attempts.ts";
import { type ModelAccess, openConversation } from "./conversation.ts";
import type { TaskOutcome } from "./outcome.ts";
import { type AgentInput, listPendingPrompts } from "./prompts.ts";
import { runWithRepairs } from "./repairs.ts";
import { createRunChecksTool } from "./run-checks-tool.ts";
import type { PreparedTree } from "./setup.ts";
import { TestStrengthener } from "./strengthen-tests.ts";
import type { TaskThread } from "./thread.ts";
import { createTaskAuditor, WorkVerifier } from "./verify-work.ts";

interface AgentOptions {
  access: ModelAccess;
  input: AgentInput;
  /** The GitHub and MCP tools. */
  externalTools: Tool[];
  firstWorkspace: AgentWorkspace;
  onAttemptStart(attempt: AgentWorkspace): void;
}

export function runAgent(tree: PreparedTree, thread: TaskThread, options: AgentOptions): Promise<TaskOutcome> {
  const { access, input, externalTools, firstWorkspace, onAttemptStart } = options;
  const { session, transformPatch } = tree;
  const { context } = session;
  const { task } = context;
  const { directory, items, followUp } = thread;
  const verifier = new WorkVerifier(tree, input, createTaskAuditor(context, access, thread, input.github));

  /** A review proposes its findings through its answer, not through a tool. */
  async function verifyWork({ workspace, checkpointer }: AgentWorkspace, message: string) {
    const verdict = await verifier.verifyWork(checkpointer, message);
    const review = task.review && task.publish.issues && parseReview({ review: true, output: verdict.output });
    const issues = review && (await toProposedIssues(listReviewFindings(review), workspace));
    if (issues) context.emit({ type: "writes.proposed", proposals: { issues } });
    return verdict;
  }

  function runAttempt(workspace: AgentWorkspace, { saved, hasOtherAttempts, previousAttemptsNote }: AttemptStart) {
    const hasRunChecksTool = task.checks.length > 0 && !isReadOnly(task);
    const extraTools = [
      ...(hasRunChecksTool ? [createRunChecksTool(() => verifier.previewWork(workspace.checkpointer))] : []),
      ...externalTools,
    ];
    const strengthener = new TestStrengthener(context, workspace.checkpointer, {
      audit: (verdict) => verifier.auditWork(verdict),
      batchBudget: access.batchBudget,
      hasPreviousObjection: !!thread.saved?.result.audit?.objections?.length,
    });
    return runWithRepairs({
      // A resumed attempt continues with the model that it had reached.
      models: task.models.slice(Math.max(0, task.models.indexOf(saved?.result.model ?? ""))),
      repairRounds: task.repairRounds,
      prompts: listPendingPrompts(task, input, { saved, followUp, transformPatch, previousAttemptsNote }),
      conversation: openConversation(session, workspace, { access, input, extraTools, directory, items, saved }),
      verify: (message) => verifyWork(workspace, message),
      completeVerdict: (passing, extraTurn) => strengthener.completeVerdict(passing, extraTurn),
      hasOtherAttempts,
    });
  }

  return new Attempts(context, thread, {
    firstWorkspace,
    openWorkspace: () => openAgentWorkspace(tree, getCurrentTurnPermissions(task, access.config.policy), directory),
    runAttempt,
    onAttemptStart,
    review: input.review,
  }).run();
}
