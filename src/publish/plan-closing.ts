// Closes the task's obsolete pull requests, except those that a user has added commits to or reopened.

import { getAuthenticatedLogin } from "../github/client.ts";
import { postClosingComment } from "../github/issues.ts";
import { countReopens, editPull, getFirstBranchName, type ListedPull, toPullRequestRecord } from "../github/pulls.ts";
import { getPullRequestBranch, type PullRequestSettings } from "../github/target.ts";
import { joinParagraphs } from "../lib/text.ts";
import { renderFooter } from "../report/markdown/fragments.ts";
import { getGitHubSource } from "../task/github-items.ts";
import { createItemTasks } from "../task/items.ts";
import { isOnBranch, readTip } from "./branch.ts";
import { getParentCommit } from "./build-commit.ts";
import { type ClosingFacts, decideClosing, decideItemPull, isEmptyOrHasPassedItem } from "./decide-closing.ts";
import { createLogNotice, createNotice } from "./notes.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { computeListKey, createPullState, type PullState, readPullState, writePullState } from "./pull-state.ts";
import type { PublishReason } from "./reasons.ts";
import { getStartTime } from "./task-output.ts";
import { findTaskPull, resolveBase } from "./task-pull.ts";

/** The termination reasons for which an empty patch means that the pull request is obsolete, with their messages. */
const CLOSE_MESSAGES: Record<string, string> = {
  checks_already_pass: "The checks now pass without this change",
  nothing_to_change: "The task now has nothing to change",
  completed: "The task now has nothing to change",
};
const UNLISTED_MESSAGE = "This is no longer on the task's list";

export async function planClosing(context: PlanContext): Promise<PlanPart> {
  const { taskOutput, target } = context;
  const { task, result, patchBytes } = taskOutput;
  const settings = task.publish.pullRequest;
  if (context.isOffline) return {};
  // A question also yields an empty patch, and a run with uncommitted files proves nothing about the base.
  if (!settings || target.number || target.command || result.start?.uncommitted || result.replayed) return {};
  if (task.forEach) return planUnlistedPulls(context, settings);
  const message = patchBytes === 0 && Object.hasOwn(CLOSE_MESSAGES, result.reason) && CLOSE_MESSAGES[result.reason];
  if (!message) return {};
  const { open, hasForeignTip, base } = await findTaskPull(context, task, settings);
  if (!open) return {};
  const { action, reason } = decideClosing({
    state: readPullState(open),
    startedAt: getStartTime(taskOutput),
    hasForeignTip,
    isStartOnBase: await isStartOnBranch(context, base),
  });
  return action === "close"
    ? { writes: [createCloseWrite(context, open, reason, message)] }
    : { pull: toPullRequestRecord(target.repository, open) };
}

async function planUnlistedPulls(context: PlanContext, settings: PullRequestSettings): Promise<PlanPart> {
  const writes = (await loadItemPulls(context, settings)).flatMap(({ pull, listing, closing }) => {
    const { action, reason } = decideItemPull(listing, closing);
    if (action === "skip") return [];
    if (action === "close") return createCloseWrite(context, pull, reason, UNLISTED_MESSAGE);
    return createListingWrite(context, pull, reason === "unlisted" ? listing.startedAt : undefined);
  });
  return { writes };
}

/** Returns the open pull requests that the token's owner opened for the items of a `for_each` task. */
async function loadItemPulls(context: PlanContext, settings: PullRequestSettings) {
  const { api, taskOutput, target } = context;
  const items = createItemTasks(taskOutput.task, taskOutput.result);
  if (!items) return [];
  const itemPulls = (await context.listOpenPulls()).filter(
    (pull) => readPullState(pull)?.list === computeListKey(taskOutput.task.id),
  );
  if (itemPulls.length === 0) return [];
  const { base, subject, scope } = await resolveBase(context, taskOutput.task, settings);
  const listedBranches = new Set(
    items.flatMap((item) =>
      item.publish.pullRequest ? getPullRequestBranch(item, item.publish.pullRequest, subject) : [],
    ),
  );
  const isListed = (pull: ListedPull) => listedBranches.has(getFirstBranchName(pull.head.ref));
  const isListReliable = itemPulls.some(isListed) || isEmptyOrHasPassedItem(items, context.allOutputs);
  const startedAt = getStartTime(taskOutput);

  async function loadClosing(pull: ListedPull, state: PullState): Promise<ClosingFacts | undefined> {
    const owner = (await readTip(await context.getScratchGit(), target.repository.url, pull.head.ref))?.owner;
    // State from earlier releases has no `base`. There, the commit's owner ends in the subject, if it has one.
    const isInScope = state.base
      ? state.base === scope.base && state.issue === scope.issue
      : subject
        ? owner?.endsWith(` (${subject})`)
        : !owner?.endsWith(")");
    if (!isInScope) return undefined;
    return {
      state,
      startedAt,
      hasForeignTip: owner === undefined,
      // A list from GitHub does not depend on a checkout.
      isStartOnBase: !!getGitHubSource(taskOutput.task) || (await isStartOnBranch(context, base)),
    };
  }

  const login = await getAuthenticatedLogin(api);
  const loaded = [];
  for (const pull of itemPulls) {
    const state = readPullState(pull);
    if (!state || pull.user?.login !== login) continue;
    const listing = { isListed: isListed(pull), isListReliable, unlistedAt: state.unlisted_at, startedAt };
    const mayClose = !listing.isListed && isListReliable;
    loaded.push({ pull, listing, closing: mayClose ? await loadClosing(pull, state) : undefined });
  }
  return loaded;
}

const createListingWrite = (
  { api, target }: PlanContext,
  pull: ListedPull,
  unlistedAt: string | undefined,
): PlannedWrite => ({
  action: `record this run in pull request #${pull.number}`,
  reason: unlistedAt ? "unlisted" : "relisted",
  details: [
    unlistedAt
      ? `${UNLISTED_MESSAGE}. It is closed if the next run also omits it.`
      : "This is on the task's list again.",
  ],
  async execute() {
    await editPull(api, target.repository, pull.number, (body) => {
      const state = readPullState({ body });
      return { body: state ? writePullState(body, { ...state, unlisted_at: unlistedAt }) : body };
    });
    return {
      note: createLogNotice(
        `Recorded in ${pull.html_url} that its item is ${unlistedAt ? "not listed" : "listed again"}`,
      ),
    };
  },
});

const isStartOnBranch = async ({ taskOutput, target, getScratchGit }: PlanContext, branch: string) =>
  isOnBranch(await getScratchGit(), target.repository.url, getParentCommit(taskOutput, undefined), branch);

const createCloseWrite = (
  { api, taskOutput, target: { repository }, links }: PlanContext,
  pull: ListedPull,
  reason: PublishReason,
  message: string,
): PlannedWrite => ({
  action: `close pull request #${pull.number}`,
  reason,
  details: [`${message}.`],
  async execute() {
    const reopen_count = await countReopens(api, repository, pull.number);
    const state = { ...(readPullState(pull) ?? createPullState(taskOutput)), obsolete: true as const, reopen_count };
    await editPull(api, repository, pull.number, (body) => ({ state: "closed", body: writePullState(body, state) }));
    const text = joinParagraphs(
      `${message}, so this is closed. If it is needed again, ${taskOutput.task.forEach || taskOutput.task.item ? "it will be reopened" : "a new one will be opened"}.`,
      renderFooter([], links),
    );
    await postClosingComment(api, repository, pull.number, text);
    const closed = taskOutput.task.forEach ? undefined : toPullRequestRecord(repository, { ...pull, state: "closed" });
    return { note: createNotice(`Closed ${pull.html_url}`), pull: closed };
  },
});
