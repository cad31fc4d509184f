// Plans the label changes that the agent proposes, within the trusted task's `publish.labels`.

import { addLabels, listLabelNames, removeLabel } from "../github/issues.ts";
import { includesIgnoringCase } from "../lib/text.ts";
import { renderInlineCode } from "../report/markdown/escape.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import type { Task } from "../task/task.ts";
import { createLogNotice, createNotice, createWarning, type PublishNote } from "./notes.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { isSearchResult } from "./task-output.ts";

type LabelChanges = Task["publish"]["labels"];

export interface LabelFacts {
  allowed: LabelChanges;
  proposed: LabelChanges;
  /** The target's issue or pull request. */
  number: number | undefined;
  /** Its labels. Undefined in an offline dry run. */
  current: string[] | undefined;
}

export type LabelDecision = { disallowed: string[] } & (
  | { action: "skip"; reason: "not_allowed" | "no_subject" | "up_to_date" }
  | ({ action: "label"; reason: "proposed"; number: number } & LabelChanges)
);

/** Returns the `allowed` labels that are `proposed`, once each and in the task's spelling. */
const selectAllowed = (allowed: string[], proposed: string[]) =>
  allowed.filter(
    (label, index) => includesIgnoringCase(proposed, label) && !includesIgnoringCase(allowed.slice(0, index), label),
  );

/** A label that is proposed for both changes is kept, so that one label of a group can replace the others. */
export function decideLabels({ allowed, proposed, number, current }: LabelFacts): LabelDecision {
  const disallowed = [
    ...proposed.add.filter((label) => !includesIgnoringCase(allowed.add, label)),
    ...proposed.remove.filter((label) => !includesIgnoringCase(allowed.remove, label)),
  ];
  const requested = selectAllowed(allowed.add, proposed.add);
  const excluded = selectAllowed(allowed.remove, proposed.remove).filter(
    (label) => !includesIgnoringCase(requested, label),
  );
  if (requested.length + excluded.length === 0) return { action: "skip", reason: "not_allowed", disallowed };
  if (!number) return { action: "skip", reason: "no_subject", disallowed };
  const add = requested.filter((label) => !includesIgnoringCase(current ?? [], label));
  const remove = current?.filter((label) => includesIgnoringCase(excluded, label)) ?? excluded;
  if (add.length + remove.length === 0) return { action: "skip", reason: "up_to_date", disallowed };
  return { action: "label", reason: "proposed", number, add, remove, disallowed };
}

export async function planLabels(context: PlanContext): Promise<PlanPart> {
  const { api, taskOutput, target, isOffline } = context;
  const { labels: add = [], remove_labels: remove = [] } = taskOutput.result.proposals ?? {};
  if (add.length + remove.length === 0) return {};
  const { number, repository } = target;
  const current = number && !isOffline ? await listLabelNames(api, repository, number) : undefined;
  const decision = decideLabels({
    allowed: taskOutput.task.publish.labels,
    proposed: { add, remove },
    number,
    current,
  });

  const { disallowed, reason } = decision;
  const warning = createWarning(`\`publish.labels\` does not allow ${formatQuotedList([...new Set(disallowed)])}.`);
  const notes: PublishNote[] = disallowed.length > 0 ? [{ ...warning, reason: "not_allowed" }] : [];
  if (decision.action === "label") return { writes: [createLabelWrite(context, decision)], notes };
  if (reason === "no_subject") notes.push({ ...createNotice("There is no issue or pull request to label."), reason });
  if (reason === "up_to_date") notes.push({ ...createLogNotice(`The labels of #${number} are up to date.`), reason });
  return { notes };
}

function createLabelWrite(
  { api, target: { repository }, taskOutput }: PlanContext,
  { number, add, remove, reason }: Extract<LabelDecision, { action: "label" }>,
): PlannedWrite {
  const formatChange = (verb: string, labels: string[]) =>
    labels.length > 0
      ? `${verb} the ${labels.length === 1 ? "label" : "labels"} ${labels.map(renderInlineCode).join(", ")}.`
      : [];
  return {
    action: `label #${number}`,
    reason,
    details: [formatChange("Add", add), formatChange("Remove", remove)].flat(),
    isAfterComment: isSearchResult(taskOutput),
    async execute() {
      // If the addition fails, a label such as `needs-triage` remains, and selects the issue for the next run.
      if (add.length > 0) await addLabels(api, repository, number, add);
      for (const label of remove) await removeLabel(api, repository, number, label);
      return { note: createLogNotice([formatChange("Added", add), formatChange("Removed", remove)].flat().join(" ")) };
    },
  };
}
