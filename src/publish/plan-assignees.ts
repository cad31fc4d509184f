// Plans the assignees that the agent proposes, within the trusted task's `publish.assignees`.

import { readIssue } from "../github/issues.ts";
import { addAssignees, listAssignees } from "../github/people.ts";
import { listEvents } from "../github/pulls.ts";
import { includesIgnoringCase } from "../lib/text.ts";
import { resolveAllowlist, selectPeople, warnOfDisallowed } from "./allowlist.ts";
import { formatNameLists } from "./change-text.ts";
import { createFailureWarning, createLogNotice, createWarning, type PublishNote } from "./notes.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { isSearchResult } from "./task-output.ts";

export interface AssigneeFacts {
  allowed: string[];
  proposed: string[];
  /** The target's issue or pull request. */
  number: number | undefined;
  current: string[];
  /** The logins that have ever been unassigned from it. */
  unassigned: string[];
}

export type AssigneeDecision = { disallowed: string[] } & (
  | { action: "skip"; reason: "not_allowed" | "no_subject" | "up_to_date" | "set_by_user" }
  | { action: "assign"; reason: "proposed"; number: number; logins: string[] }
);

export function decideAssignees({ allowed, proposed, number, current, unassigned }: AssigneeFacts): AssigneeDecision {
  if (!number) return { action: "skip", reason: "no_subject", disallowed: [] };
  // `repository.codeowners` includes teams, which cannot be assigned.
  const allowedLogins = allowed.filter((name) => !name.includes("/"));
  const { selected, disallowed } = selectPeople(allowedLogins, proposed);
  if (selected.length === 0) return { action: "skip", reason: "not_allowed", disallowed };
  const missing = selected.filter((login) => !includesIgnoringCase(current, login));
  if (missing.length === 0) return { action: "skip", reason: "up_to_date", disallowed };
  const logins = missing.filter((login) => !includesIgnoringCase(unassigned, login));
  if (logins.length === 0) return { action: "skip", reason: "set_by_user", disallowed };
  return { action: "assign", reason: "proposed", number, logins, disallowed };
}

async function loadAssignees(context: PlanContext, proposed: string[]): Promise<AssigneeFacts> {
  const { api, taskOutput, target, isOffline } = context;
  const { number, repository } = target;
  const allowed = await resolveAllowlist(context, taskOutput.task.publish.assignees, proposed);
  if (!number || isOffline) return { allowed, proposed, number, current: [], unassigned: [] };
  const current = listAssignees(await readIssue(api, repository, number));
  const unassigned = (await listEvents(api, repository, number)).flatMap((event) =>
    event.event === "unassigned" && "assignee" in event ? (event.assignee?.login ?? []) : [],
  );
  return { allowed, proposed, number, current, unassigned };
}

const SKIP_MESSAGES = {
  no_subject: "There is no issue or pull request to assign.",
  up_to_date: "The assignees are up to date.",
  set_by_user: "A user who was unassigned is not assigned again.",
};

export async function planAssignees(context: PlanContext): Promise<PlanPart> {
  const proposed = context.taskOutput.result.proposals?.assignees?.map((login) => login.replace(/^@/, "")) ?? [];
  if (proposed.length === 0) return {};
  const decision = decideAssignees(await loadAssignees(context, proposed));
  const notes = warnOfDisallowed("assignees", decision.disallowed);
  if (decision.action === "skip") {
    const { reason } = decision;
    if (reason !== "not_allowed") notes.push({ ...createLogNotice(SKIP_MESSAGES[reason]), reason });
    return { notes };
  }
  const { number, logins, reason } = decision;
  const write: PlannedWrite = {
    action: `assign #${number}`,
    reason,
    details: formatNameLists({ assignees: logins }),
    isAfterComment: isSearchResult(context.taskOutput),
    execute: async () => ({ note: await assignUsers(context, number, logins) }),
  };
  return { writes: [write], notes };
}

async function assignUsers({ api, target }: PlanContext, number: number, logins: string[]): Promise<PublishNote> {
  const ignored = await addAssignees(api, target.repository, number, logins);
  return ignored.length > 0
    ? createWarning(`GitHub did not assign #${number} to ${ignored.join(", ")}. Check their access to the repository.`)
    : createLogNotice(`Assigned #${number} to ${logins.join(", ")}.`);
}

/** Assigns a new issue or pull request of the task to its fixed `logins`. Returns a failure as a warning. */
export async function addFixedAssignees(context: PlanContext, number: number, logins: string[]) {
  if (logins.length === 0) return [];
  return [
    await assignUsers(context, number, logins).catch((error) =>
      createFailureWarning("add the assignees", error, context),
    ),
  ];
}
