// Plans closing the target's issue or pull request, for a reason in the trusted task's `publish.close`.

import { closeIssue, readIssue } from "../github/issues.ts";
import { isBot } from "../github/people.ts";
import { editPull, listEvents } from "../github/pulls.ts";
import type { Task } from "../task/task.ts";
import { createLogNotice, createNotice, createWarning, skipWrite } from "./notes.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";

type CloseReason = Task["publish"]["close"][number];

export interface CloseSubjectFacts {
  allowed: CloseReason[];
  proposed: string;
  subject: { number: number; isPull: boolean; isClosed: boolean; wasReopenedByUser: boolean } | undefined;
}

export type CloseSubjectDecision =
  | { action: "skip"; reason: "not_allowed" | "no_subject" | "up_to_date" | "set_by_user" }
  | { action: "close"; reason: "proposed"; number: number; isPull: boolean; closeReason: CloseReason };

export function decideCloseSubject({ allowed, proposed, subject }: CloseSubjectFacts): CloseSubjectDecision {
  const closeReason = allowed.find((candidate) => candidate === proposed);
  if (!closeReason) return { action: "skip", reason: "not_allowed" };
  if (!subject) return { action: "skip", reason: "no_subject" };
  if (subject.isClosed) return { action: "skip", reason: "up_to_date" };
  if (subject.wasReopenedByUser) return { action: "skip", reason: "set_by_user" };
  return { action: "close", reason: "proposed", number: subject.number, isPull: subject.isPull, closeReason };
}

async function loadSubject(context: PlanContext): Promise<CloseSubjectFacts["subject"]> {
  const { api, target, isOffline, pullNumber } = context;
  const { number, repository } = target;
  if (!number) return undefined;
  if (isOffline) return { number, isPull: Boolean(pullNumber), isClosed: false, wasReopenedByUser: false };
  const { pull_request, state } = await readIssue(api, repository, number);
  const wasReopenedByUser = (await listEvents(api, repository, number)).some(
    ({ event, actor }) => event === "reopened" && !isBot(actor?.login),
  );
  return { number, isPull: Boolean(pull_request), isClosed: state === "closed", wasReopenedByUser };
}

export async function planCloseSubject(context: PlanContext): Promise<PlanPart> {
  const { api, taskOutput, target } = context;
  const proposed = taskOutput.result.proposals?.close;
  if (!proposed) return {};
  const subject = await loadSubject(context);
  const decision = decideCloseSubject({ allowed: taskOutput.task.publish.close, proposed, subject });
  const { reason } = decision;
  if (decision.action === "skip") {
    if (reason === "no_subject") return skipWrite("There is no issue or pull request to close.", reason);
    if (reason === "set_by_user") return skipWrite(`#${target.number} stays open, because a user reopened it.`, reason);
    const note =
      reason === "up_to_date"
        ? createLogNotice(`#${target.number} is already closed.`)
        : createWarning("`publish.close` does not allow the proposed reason.");
    return { notes: [{ ...note, reason }] };
  }
  const { number, isPull, closeReason } = decision;
  const write: PlannedWrite = {
    action: `close #${number}`,
    reason,
    details: [`As ${closeReason}, after the comment.`],
    isAfterComment: true,
    async execute() {
      if (isPull) await editPull(api, target.repository, number, () => ({ state: "closed" }));
      else await closeIssue(api, target.repository, number, closeReason);
      return { note: createNotice(`Closed #${number} as ${closeReason}.`) };
    },
  };
  return { writes: [write] };
}
