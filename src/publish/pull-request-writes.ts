// The writes that open, reopen and update a task's pull request.

import { isDeepStrictEqual } from "node:util";
import { addLabels } from "../github/issues.ts";
import { createPull, editPull, type ListedPull, requestReviews, toPullRequestRecord } from "../github/pulls.ts";
import type { PullRequestSettings } from "../github/target.ts";
import { formatChangeTitle, formatNameLists, formatPullRequestBody } from "./change-text.ts";
import { preservesPullText } from "./follow-up-records.ts";
import { createFailureWarning, createLogNotice, createNotice, type PublishNote, skipWrite } from "./notes.ts";
import { addFixedAssignees } from "./plan-assignees.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import {
  computeTitleKey,
  createPullState,
  isSuperseded,
  type PullScope,
  readPullState,
  writePullState,
} from "./pull-state.ts";
import type { PublishReason } from "./reasons.ts";
import { formatChangedFiles } from "./task-output.ts";

/** The intended state of a pull request. */
export interface PullChange {
  branch: string;
  base: string;
  scope: PullScope;
  /** Undefined if `branch` is up to date. */
  push: (() => Promise<void>) | undefined;
  warnings: PublishNote[];
  /** The repository's pull request templates. */
  templates: readonly string[];
}

export function planOpening(context: PlanContext, change: PullChange, settings: PullRequestSettings): PlanPart {
  const { api, taskOutput, target } = context;
  const { branch, base, scope, push } = change;
  const title = formatChangeTitle(context);
  const body = writePullState(formatPullRequestBody(context, change), {
    ...createPullState(taskOutput, scope),
    title: computeTitleKey(title),
  });
  const write: PlannedWrite = {
    action: `open a ${settings.draft ? "draft " : ""}pull request from ${branch}`,
    reason: "new_change",
    details: [title, `Base: ${base}`, ...formatNameLists(settings), formatPushedFiles(context, change), body],
    async execute() {
      await push?.();
      const pull = await createPull(api, target.repository, { head: branch, base, title, body, draft: settings.draft });
      const extraNotes = [
        ...(await addLabelsAndReviewers(context, settings, pull.number)),
        ...(await addFixedAssignees(context, pull.number, settings.assignees)),
      ];
      return {
        note: createNotice(`Opened ${pull.html_url}`),
        extraNotes,
        pull: toPullRequestRecord(target.repository, pull),
      };
    },
  };
  return { writes: [write] };
}

/** GitHub cannot reopen a pull request whose branch was force-pushed while it was closed, so the update comes second. */
export function planReopening(
  context: PlanContext,
  change: PullChange,
  closed: ListedPull,
  isUpToDate: boolean,
): PlanPart {
  const { api, taskOutput, target } = context;
  const reopened = { ...closed, state: "open" };
  const {
    obsolete: _obsolete,
    unlisted_at: _unlistedAt,
    ...state
  } = readPullState(closed) ?? createPullState(taskOutput, change.scope);
  const write: PlannedWrite = {
    action: `reopen pull request #${closed.number}`,
    reason: "needed_again",
    details: [],
    async execute() {
      await editPull(api, target.repository, closed.number, (body) => ({
        state: "open",
        body: writePullState(body, state),
      }));
      return {
        note: createNotice(`Reopened ${closed.html_url}`),
        pull: toPullRequestRecord(target.repository, reopened),
      };
    },
  };
  return { writes: [write, ...((isUpToDate ? planUnchanged : planUpdate)(context, change, reopened).writes ?? [])] };
}

export function planUpdate(context: PlanContext, change: PullChange, open: ListedPull): PlanPart {
  const { api, taskOutput, target } = context;
  const { branch, base, scope, push } = change;
  const pull = toPullRequestRecord(target.repository, open);
  const storedState = readPullState(open);
  const preservesText = target.addsToPull || preservesPullText(taskOutput.result);
  const storedTitleKey = storedState?.title ?? computeTitleKey(`Apply ${taskOutput.task.id}`);
  const isTitleEdited = storedTitleKey !== computeTitleKey(open.title);
  const title = preservesText || isTitleEdited ? open.title : formatChangeTitle(context);
  const state = {
    ...createPullState(taskOutput, scope),
    title: title === open.title ? storedTitleKey : computeTitleKey(title),
  };
  const computeFields = (currentBody: string) => ({
    body: writePullState(formatPullRequestBody(context, change, currentBody, preservesText), state),
    ...(title !== open.title && { title }),
    // GitHub rejects even an unchanged `base` for a pull request in a stack.
    ...(base !== open.base.ref && { base }),
  });
  const fields = computeFields(open.body ?? "");
  const write: PlannedWrite = {
    action: `update pull request #${open.number} from ${branch}`,
    reason: "outdated",
    details: [fields.title ?? "", `Base: ${base}`, formatPushedFiles(context, change), fields.body],
    async execute() {
      await push?.();
      await editPull(api, target.repository, open.number, computeFields);
      return { note: createNotice(`Updated ${open.html_url}`), pull };
    },
  };
  return { writes: [write] };
}

export const planUnchanged = (context: PlanContext, { scope }: PullChange, open: ListedPull): PlanPart => ({
  ...skipWrite(`${open.html_url} is up to date.`, "up_to_date"),
  writes: planStateUpdate(context, open, scope, "up_to_date"),
  pull: toPullRequestRecord(context.target.repository, open),
});

/** Records this run in the closed pull request, so that the next run calls no model to produce the same change. */
export const planRejected = (context: PlanContext, closed: ListedPull, scope: PullScope): PlanPart => ({
  ...skipWrite(`These same changes were closed in ${closed.html_url}`, "rejected"),
  writes: planStateUpdate(context, closed, scope, "rejected"),
  pull: toPullRequestRecord(context.target.repository, closed),
});

/** Returns no write if only the state's timestamp would change, or if the state is from a later run. */
function planStateUpdate(
  { api, taskOutput, target }: PlanContext,
  pull: ListedPull,
  scope: PullScope,
  reason: PublishReason,
): PlannedWrite[] {
  const storedState = readPullState(pull);
  const state = { ...createPullState(taskOutput, scope), ...(storedState?.title && { title: storedState.title }) };
  if (isDeepStrictEqual({ ...storedState, at: state.at }, state) || isSuperseded(taskOutput, pull)) return [];
  const write: PlannedWrite = {
    action: `record this run in pull request #${pull.number}`,
    reason,
    details: [],
    async execute() {
      await editPull(api, target.repository, pull.number, (body) => ({ body: writePullState(body, state) }));
      return { note: createLogNotice(`Recorded this run in ${pull.html_url}`) };
    },
  };
  return [write];
}

const formatPushedFiles = ({ taskOutput }: PlanContext, { push }: PullChange) =>
  push ? formatChangedFiles(taskOutput) : "The branch has these changes, so nothing is pushed.";

/** For a new pull request only, so that nothing a user removed is added again. Returns each failure as a warning. */
async function addLabelsAndReviewers(
  context: PlanContext,
  { labels, reviewers }: PullRequestSettings,
  pullNumber: number,
): Promise<PublishNote[]> {
  const { api, target } = context;
  const warnings: PublishNote[] = [];
  const warnOnError = (operation: string) => (error: unknown) =>
    warnings.push(createFailureWarning(operation, error, context));
  if (labels.length > 0)
    await addLabels(api, target.repository, pullNumber, labels).catch(warnOnError("add the labels"));
  if (reviewers.length > 0)
    await requestReviews(api, target.repository, pullNumber, reviewers).catch(warnOnError("ask for reviews"));
  return warnings;
}
