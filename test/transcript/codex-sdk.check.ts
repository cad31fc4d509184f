// Compiled by scripts/check-codex-types.sh, to verify that the standard events match those of `codex exec --json`.
import type * as Codex from "@openai/codex-sdk";
import type { Event, ThreadItem } from "../../src/transcript/events.ts";

/** Corrections where the SDK's types differ from the actual output of `codex exec --json`. */
interface WireOverrides {
  command_execution: { exit_code: number | null; status: Codex.CommandExecutionItem["status"] | "declined" };
  file_change: { status: Codex.FileChangeItem["status"] | "in_progress" };
  mcp_tool_call: {
    result: NonNullable<Codex.McpToolCallItem["result"]> | null;
    error: NonNullable<Codex.McpToolCallItem["error"]> | null;
  };
}

type Corrected<Item> = Item extends { type: infer Type extends keyof WireOverrides }
  ? Omit<Item, keyof WireOverrides[Type]> & WireOverrides[Type]
  : Item;
type WithCorrectedItem<ThreadEvent> = ThreadEvent extends { item: infer Item }
  ? Omit<ThreadEvent, "item"> & { item: Corrected<Item> }
  : ThreadEvent;
type StandardEvent = Extract<Event, { type: Codex.ThreadEvent["type"] }>;

export const assertEventCompatible = (event: StandardEvent): WithCorrectedItem<Codex.ThreadEvent> => event;
export const assertEventTypeSupported = (type: Codex.ThreadEvent["type"]): Event["type"] => type;
export const assertItemTypeSupported = (type: Codex.ThreadItem["type"]): ThreadItem["type"] => type;
