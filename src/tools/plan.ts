import * as z from "zod";
import type { EmitEvent } from "../transcript/events.ts";
import { defineTool } from "./tool.ts";

export type PlanItems = { text: string; completed: boolean }[];

/** Creates the plan state and its tool. The transcript gets one item for each turn in which the plan changes. */
export function createPlan(emit: EmitEvent, createId: () => string, items: PlanItems = []) {
  let id: string | undefined;
  const tool = defineTool({
    name: "update_plan",
    description: "Records your plan. Send the whole list each time, with one step in progress.",
    input: z.object({
      plan: z.array(z.object({ step: z.string(), status: z.enum(["pending", "in_progress", "completed"]) })),
      explanation: z.string().optional(),
    }),
    run({ plan }) {
      items = plan.map(({ step, status }) => ({ text: step, completed: status === "completed" }));
      const type = id ? "item.updated" : "item.started";
      id ??= createId();
      emit({ type, item: { id, type: "todo_list", items } });
      return "Plan updated.";
    },
  });
  return {
    tool,
    format: () => items.map(({ text, completed }) => `- [${completed ? "x" : " "}] ${text}`).join("\n") || undefined,
    endTurn() {
      if (id) emit({ type: "item.completed", item: { id, type: "todo_list", items } });
      id = undefined;
    },
  };
}
