import { spawnSync } from "node:child_process";
import { History } from "../../src/agent/history.ts";
import type { Agent } from "../../src/agent/loop.ts";
import { createStallDetector } from "../../src/agent/stall-detector.ts";
import { TaskPrompts } from "../../src/agent/task-prompts.ts";
import type { Model } from "../../src/model/model.ts";
import { createApplyPatchTool } from "../../src/tools/apply-patch/tool.ts";
import { callTool } from "../../src/tools/call.ts";
import { createGiveUpTool } from "../../src/tools/give-up.ts";
import { createShellTool } from "../../src/tools/shell.ts";
import { createMessage, getContentText, type HistoryItem, isToolOutput } from "../../src/transcript/items.ts";
import { createCallItems, createScriptedModel } from "../support/scripted-model.ts";
import { createToolContext } from "../support/tool-context.ts";

export const createPermissionsItem = (text: string): HistoryItem => ({
  ...createMessage("developer", text),
  runner_kind: "permissions",
});
export const createEnvironmentItem = (text: string): HistoryItem => ({
  ...createMessage("user", text),
  runner_kind: "environment",
});
export const INITIAL_ITEMS = [
  createPermissionsItem("No network."),
  createMessage("user", "Project rules."),
  createEnvironmentItem("In /."),
];
export const PROMPT = createMessage("user", "Fix the build.");

export const createShellCall = (command: string) => createCallItems("shell", { command });
export const listToolOutputs = (items: HistoryItem[]) =>
  items.filter(isToolOutput).map(({ output }) => getContentText(output));

export function addPrompt(history: History, prompt: HistoryItem) {
  history.append(prompt);
  history.prompts.add(prompt);
}

/** Creates an agent at the start of its first turn. It uses the real tools, and runs commands on the host. */
export function createTestAgent(model: Model, overrides: Partial<Agent> = {}) {
  const { context, events } = createToolContext();
  context.sandbox.run = async (command) => {
    const { status, stdout } = spawnSync("bash", ["--norc", "-c", command], { encoding: "utf8" });
    return { exitCode: status, timedOut: false, output: stdout };
  };
  const policy: any = { approval: "never", commands: { allow: [], deny: [] } };
  const tools = [
    createShellTool({ policy, commandTimeMs: 10_000, applyPatch: createApplyPatchTool() }),
    createGiveUpTool(),
  ];
  const history = new History([...INITIAL_ITEMS], new TaskPrompts(), context.emit);
  addPrompt(history, PROMPT);
  const recorded: unknown[] = [];
  const costs: unknown[] = [];

  const agent: Agent = {
    history,
    model,
    createSummarizer: () => createScriptedModel([]),
    getPlan: () => undefined,
    signal: context.signal,
    callTool: (call) => callTool(tools, call, context),
    beginStep: () => [],
    chargeReply: ({ cost }) => void costs.push(cost),
    stallDetector: createStallDetector(
      async () => "no change",
      async () => false,
    ),
    toolNames: ["shell", "apply_patch"],
    hasOutputSchema: false,
    canWrite: () => true,
    hasChanges: async () => false,
    getPermissionsMessage: () => INITIAL_ITEMS[0]!,
    awaitWhileIdle: (request) => request,
    emit: context.emit,
    recordItem: (item) => void recorded.push(item),
    ...overrides,
  };
  const filterEvents = (type: string) => events.filter((event) => event.type === type);
  return { agent, history, filterEvents, recorded, costs };
}
