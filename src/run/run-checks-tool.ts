// The `run_checks` tool, which shows the agent the verdict of the checks before it finishes.

import * as z from "zod";
import { isPassingRun } from "../checks/confirmed-runs.ts";
import { joinParagraphs } from "../lib/text.ts";
import { truncateToSummary } from "../lib/truncate.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import { defineTool, type Tool } from "../tools/tool.ts";
import type { VerdictPreview } from "../verify/verify-patch.ts";

/** Shared by the checks that pass. A test runner prints its summary last. */
const MAX_PASSING_OUTPUT_BYTES = 1000;

/** The specification names no check, so that the tasks of a batch share it in their cached prefix. */
export const createRunChecksTool = (previewWork: () => Promise<VerdictPreview>): Tool =>
  defineTool({
    name: "run_checks",
    description:
      "Runs the task's checks and change rules on a fresh copy with only the setup and your patch. The same patch gets the same result, also when you finish.",
    input: z.object({}),
    async run(input, { startItem }) {
      const call = { server: "runner", tool: "run_checks", arguments: input, result: null, error: null };
      const completeItem = startItem({ type: "mcp_tool_call", ...call, status: "in_progress" });
      const preview = await previewWork();
      const text = formatPreview(preview);
      const result = { content: [{ type: "text", text }], structured_content: null };
      completeItem({ status: preview.failure ? "failed" : "completed", result });
      return text;
    },
  });

function formatPreview({ runs, missingFromPatch, failure }: VerdictPreview): string {
  const passed = runs.filter(isPassingRun).map(({ check }) => {
    const summary = truncateToSummary(check.output, MAX_PASSING_OUTPUT_BYTES / runs.length);
    return `The check \`${check.command}\` passed${summary ? `:\n${summary}` : "."}`;
  });
  const missingNote =
    missingFromPatch.length > 0 &&
    `The checks pass only with what setup or an earlier check wrote to ${formatQuotedList(missingFromPatch)}, which your patch lacks.`;
  return joinParagraphs(
    failure ? "The patch does not pass." : "The patch passes the checks and the change rules.",
    ...passed,
    failure?.feedback,
    missingNote || undefined,
  );
}
