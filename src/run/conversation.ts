// Connects the agent's loop to one attempt's history, tools, budget and models.

import { createMissingOutputs, History } from "../agent/history.ts";
import type { ItemLog } from "../agent/item-log.ts";
import { type Agent, runTurn } from "../agent/loop.ts";
import baseInstructions from "../agent/prompt/instructions.md";
import { formatBudgetWarning, PROPOSALS_DROPPED, PROPOSALS_KEPT } from "../agent/prompt/messages.ts";
import { createStallDetector } from "../agent/stall-detector.ts";
import { TaskPrompts } from "../agent/task-prompts.ts";
import { listFailedCommands } from "../checks/confirmed-runs.ts";
import type { CheckSession } from "../checks/session.ts";
import { ignoreError, runIgnoringErrors } from "../lib/errors.ts";
import { createMaskingStream, type Secrets } from "../lib/secrets.ts";
import { joinParagraphs } from "../lib/text.ts";
import { extractJson } from "../model/answer.ts";
import { type Budget, createRequestBudget } from "../model/budget.ts";
import type { ModelProvider, ModelSettings } from "../model/model.ts";
import { parseGitPatch } from "../patch/parse.ts";
import type { Config } from "../task/config/config.ts";
import { callTool } from "../tools/call.ts";
import { readImage } from "../tools/image.ts";
import { createPlan } from "../tools/plan.ts";
import type { Tool, ToolContext } from "../tools/tool.ts";
import type { EmitEvent, NewThreadItem } from "../transcript/events.ts";
import { createMessage, type ToolCall } from "../transcript/items.ts";
import { maskToolOutput } from "../transcript/mask.ts";
import { toTermination } from "../transcript/termination.ts";
import { recordIntent } from "../workspace/diff/intent.ts";
import { inheritShelvedWork } from "../workspace/diff/shelved-work.ts";
import { createAgentSandbox, hasBackgroundProcess } from "./agent-sandbox.ts";
import type { AgentWorkspace } from "./agent-workspace.ts";
import { getBaselineNote } from "./baseline.ts";
import { ExclusionNotes } from "./exclusion-notes.ts";
import { getTerminationCause } from "./outcome.ts";
import { PromptEnvironment } from "./prompt-environment.ts";
import { type AgentInput, getCurrentTurn, type TurnPrompt } from "./prompts.ts";
import type { ResumeState } from "./resume-state.ts";
import { createBuiltInTools } from "./tools.ts";

export interface Conversation {
  /** Continues the history with `model`. The returned function runs one turn and resolves to the answer. */
  useModel(model: string): Promise<(prompt: TurnPrompt) => Promise<string>>;
}

/** What a task needs to call a model. */
export interface ModelAccess {
  config: Config;
  provider: ModelProvider;
  secrets: Secrets;
  batchBudget: Budget;
  onDelta: ((text: string) => void) | undefined;
}

interface ConversationOptions {
  access: ModelAccess;
  input: AgentInput;
  /** The tools that follow the built-in ones: `run_checks`, and the GitHub and MCP tools. */
  extraTools: Tool[];
  /** The task's output directory. */
  directory: string;
  items: ItemLog;
  /** Set if the attempt was started by a previous run. */
  saved: ResumeState | undefined;
}

export function openConversation(
  session: CheckSession,
  { workspace, checkpointer }: AgentWorkspace,
  { access, input, extraTools, directory, items, saved }: ConversationOptions,
): Conversation {
  const { task, emit, signal, budget: taskBudget } = session.context;
  const { config, provider, secrets, batchBudget, onDelta } = access;
  const { github, outputSchema } = input;
  const firstTurn = getCurrentTurn(task, saved);
  const warn = (message: string) => items.recordItem({ type: "error", message });
  const environment = new PromptEnvironment({ task, config, secrets, warn }, workspace, firstTurn);
  const history = new History(saved?.history ?? [], saved?.prompts ?? new TaskPrompts(), emit);
  const plan = createPlan(emit, items.createId, saved?.plan);
  const tools = [
    ...createBuiltInTools(task, config.policy, plan.tool, (host) => environment.allowHost(host)),
    ...extraTools,
  ];
  const budget = createRequestBudget({ budget: taskBudget, batchBudget, emit });
  const sandbox = createAgentSandbox(session, workspace);
  let hasReportedBaseline = input.hasReportedBaseline;
  let hasProposed = false;
  let emitProposal: EmitEvent = emit;
  let onTurnStep: TurnPrompt["onStep"];
  let isRepairing = false;
  const deltas = onDelta && createMaskingStream(secrets, onDelta);
  const notes = new ExclusionNotes(workspace);
  let { mode } = firstTurn;
  let lastModel = saved?.result.model;
  let inheritedPatches: string[] | undefined;

  /** Returns the agent's note about files that are excluded from the patch. Errors are ignored. */
  const takeExclusionNote = async () =>
    signal.aborted ? "" : ((await notes.takeNote(checkpointer.excluded).catch(ignoreError)) ?? "");

  const startItem: ToolContext["startItem"] = (item) => {
    const started: NewThreadItem = item;
    if (started.type === "file_change") notes.onPatchStart(started.changes.map(({ path }) => path));
    return items.startItem(item);
  };
  const emitToolEvent: EmitEvent = (event) => (event.type === "writes.proposed" ? emitProposal(event) : emit(event));

  async function runToolCall(call: ToolCall) {
    hasProposed ||= call.name === "propose";
    await checkpointer.prepareForTool();
    const [cwd, startedAtMs] = [environment.getCwd(), Date.now()];
    const output = await callTool(tools, call, { sandbox, cwd, signal, emit: emitToolEvent, startItem });
    runIgnoringErrors(() => notes.onCallEnd(call, cwd, startedAtMs));
    return maskToolOutput(typeof output === "string" ? output + (await takeExclusionNote()) : output, secrets);
  }

  /** Whether the patch is empty, and verification will return it to the model for that reason. */
  async function needsRepairWithoutChange() {
    if (task.repairRounds === 0 || github?.isCommand || (await checkpointer.hasChanges())) return false;
    if (task.changes.required) return true;
    return listFailedCommands((await session.getBaseline()?.waitForResult(signal))?.runs ?? []).length > 0;
  }

  function beginStep() {
    onTurnStep?.();
    const remainingBudget = taskBudget.takeWarning();
    budget.beginStep();
    const note = hasReportedBaseline ? undefined : getBaselineNote(session, github);
    hasReportedBaseline ||= !!note;
    return [note && secrets.mask(note), remainingBudget && formatBudgetWarning(remainingBudget)];
  }

  function createAgent(model: string): Agent {
    const settings: ModelSettings = {
      taskId: task.id,
      model,
      effort: task.effort,
      tier: task.tier,
      instructions: config.context.baseInstructions ?? baseInstructions,
      tools: tools.map(({ spec }) => spec),
      webSearch: task.webSearch,
      outputSchema,
      preamble: history.getPreamble(),
      budget,
      emit,
      onDelta: deltas?.push,
    };
    return {
      model: provider.open(settings),
      createSummarizer: () => provider.open({ ...settings, tools: [], webSearch: false, outputSchema: null }),
      history,
      chargeReply: budget.spend,
      beginStep,
      signal,
      emit,
      recordItem: items.recordItem,
      getPlan: plan.format,
      getPermissionsMessage: () => environment.createPermissionsMessage(),
      stallDetector: createStallDetector(
        () => checkpointer.computeDigest(),
        () => hasBackgroundProcess(workspace),
      ),
      toolNames: tools.map(({ spec }) => spec.name),
      hasOutputSchema: !!outputSchema,
      canWrite: () => mode !== "read-only",
      mayBeQuestion: github?.isCommand,
      hasChanges: () => checkpointer.hasChanges(),
      isDefinitelyUnfinished: async () => isRepairing || (await needsRepairWithoutChange()),
      awaitWhileIdle: (request) => checkpointer.checkpointDuring(request).finally(deltas?.flush),
      callTool: runToolCall,
    };
  }

  async function runPrompt(
    agent: Agent,
    { cause, text, images = [], turn, metadata = {}, onProposal = emit, onStep }: TurnPrompt,
  ): Promise<string> {
    // A kill or `give_up` may have left tool calls without outputs.
    for (const output of createMissingOutputs(history.items)) history.append(output);
    if (turn) await environment.enterTurn(turn, history);
    mode = turn?.mode ?? mode;
    const pendingImages = images.map((image) => (image.startsWith("data:") ? image : readImage(image, workspace)));
    const urls = await Promise.all(pendingImages).catch((error) =>
      Promise.reject(toTermination(error, "setup_failed")),
    );
    const inherited = inheritedPatches?.splice(0).join(", ");
    const stashNote = inherited
      ? `\n\nYour stashes and other branches are gone. Their work is in ${inherited}, for \`git apply\`.`
      : "";
    const wasRejected = cause === "repair" || cause === "handover";
    const proposalsNote = hasProposed && (wasRejected ? PROPOSALS_DROPPED : cause === "strengthen" && PROPOSALS_KEPT);
    isRepairing = wasRejected;
    emitProposal = onProposal;
    onTurnStep = onStep;
    if (wasRejected) hasProposed = false;
    // Only the operator's text can invoke a skill, not a diff or GitHub context.
    const request = turn ? joinParagraphs(task.instructions, turn.prompt, metadata.follow_up) : "";
    const reviewedDirectories = (cause === "prompt" && input.review?.directories) || [];
    const instructions = await environment.readPromptInstructions(request, reviewedDirectories);
    const prompt = createMessage(
      "user",
      secrets.mask(joinParagraphs(text, instructions, proposalsNote) + stashNote + (await takeExclusionNote())),
      urls,
    );
    // The failure's feedback already lists the checks that failed on the baseline.
    if (wasRejected) hasReportedBaseline = true;
    checkpointer.wasInterrupted = false;
    emit({ type: "turn.started", cause });
    history.appendWithMetadata([prompt], metadata);
    if (cause === "prompt" || cause === "resume") history.prompts.add(prompt);
    try {
      const answer = await runTurn(agent).finally(plan.endTurn);
      history.prompts.markAnswered();
      emit({ type: "turn.completed", usage: taskBudget.usage });
      // Scripts read the last message, so it is the JSON alone.
      return (outputSchema && extractJson(answer)) || answer;
    } catch (error) {
      const termination = getTerminationCause(error, signal);
      checkpointer.wasInterrupted = termination.status !== "failed";
      emit({ type: "turn.failed", error: { message: termination.message } });
      throw error;
    }
  }

  return {
    async useModel(model) {
      if (saved && !inheritedPatches) {
        recordIntent(
          workspace,
          "kept",
          parseGitPatch(saved.patch).flatMap(({ paths }) => paths),
        );
        inheritedPatches = await inheritShelvedWork(workspace, directory);
      }
      if (history.items.length === 0) history.append(...(await environment.createOpeningMessages(tools)));
      // One model cannot read another's reasoning.
      if (lastModel && lastModel !== model) history.replace([], { cause: "model_change" });
      lastModel = model;
      const agent = createAgent(model);
      return (prompt) => runPrompt(agent, prompt);
    },
  };
}
