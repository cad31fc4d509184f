import * as z from "zod";
import { TaskTermination } from "../transcript/termination.ts";
import { defineTool, type Tool } from "./tool.ts";

export const createGiveUpTool = (): Tool =>
  defineTool({
    name: "give_up",
    description:
      "Ends the task as not done. Your changes so far are kept. `reason` is your last message: say what stands in the way and what would remove it.",
    input: z.object({ reason: z.string() }),
    run({ reason }, { startItem }) {
      startItem({ type: "agent_message", text: reason })({});
      throw new TaskTermination("gave_up", reason);
    },
  });
