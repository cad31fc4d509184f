import { getFullName } from "../github/target.ts";
import { joinParagraphs } from "../lib/text.ts";
import type { RunLinks } from "../report/markdown/fragments.ts";
import type { PublishNote } from "./notes.ts";
import { buildComment } from "./plan-comment.ts";
import type { Plan, TaskPlan } from "./plan-types.ts";

/** Formats a plan for `--dry-run`. */
export function formatPlan({ tasks, comments }: Plan, links: RunLinks): string {
  const sections = tasks.flatMap(({ taskOutput, writes }) =>
    writes.map((write) => formatSection({ ...write, action: `${taskOutput.task.id}: ${write.action}` })),
  );
  for (const comment of comments)
    sections.push(formatSection({ ...comment, details: [buildComment(comment.tasks, comment, links).text] }));
  return sections.join("");
}

/** Appends the code of a decision not to write, for `--dry-run`. */
export const appendReason = (note: PublishNote): PublishNote =>
  note.reason ? { ...note, text: `${note.text} [${note.reason}]` } : note;

const formatSection = ({ action, reason, target, details }: Omit<TaskPlan["writes"][number], "execute">) =>
  `=== ${action} in ${getFullName(target.repository)} [${reason}]\n${joinParagraphs(...details)}\n\n`;
