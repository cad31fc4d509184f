// Task types, all inferred from schema.ts.
import type { SEVERITIES } from "../transcript/findings.ts";
import type { completeTask } from "./schema.ts";
import type { SANDBOX_MODES } from "./values.ts";

/** A task with defaults applied, placeholders expanded and referenced files read. Plain JSON, with no secrets. */
export type Task = ReturnType<typeof completeTask>;

export const hasPrompt = ({ turns }: Task): boolean => turns.some(({ prompt }) => prompt);

/** Whether every turn is read-only. A transform can still change files. */
export const isReadOnly = ({ turns }: Task): boolean => turns.every(({ mode }) => mode === "read-only");

/** Whether any command of the task runs without a sandbox. */
export const isUnconfined = ({ sandbox, turns }: Task): boolean =>
  [sandbox, ...turns].some(({ mode }) => mode === "danger-full-access");

export type Turn = Task["turns"][number];
export type TaskLimits = Task["limits"];
export type ChangeRules = Task["changes"];
export type McpServer = Task["mcpServers"][string];
export type SandboxMode = (typeof SANDBOX_MODES)[number];
export type Severity = (typeof SEVERITIES)[number];
export type JsonSchema = Record<string, unknown>;

export const shouldPublishChange = ({ publish }: Task): boolean => publish.push || publish.pullRequest !== null;

/** Whether the final message is a report for an issue. In a task that changes files, it describes the change. */
export const isMessageReport = (task: Task): boolean => task.checks.length === 0 && !shouldPublishChange(task);
