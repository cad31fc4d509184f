// Adds auto-merge to the writes that publish a change. It is disabled before the push, and enabled after the last write.
// GitHub keeps it on when an account with write access pushes, so this also applies to tasks without `auto_merge`.

import assert from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type AutoMergeStatus,
  disableAutoMerge,
  enableAutoMerge,
  findAutoMergeMethod,
  isMergeableError,
  readAutoMergeStatus,
} from "../github/auto-merge.ts";
import { getAuthenticatedLogin } from "../github/client.ts";
import { ignorePermissionError } from "../github/errors.ts";
import { isBot, stripBotSuffix } from "../github/people.ts";
import { editPull, readPullData } from "../github/pulls.ts";
import { listChangeRequests } from "../github/reviews.ts";
import type { PullRequestSettings } from "../github/target.ts";
import { isDeferred } from "../transcript/termination.ts";
import { isOnBranch, type PlannedBranch } from "./branch.ts";
import {
  type AutoMergeDecision,
  type AutoMergeFacts,
  type AutoMergeRecord,
  type Blocker,
  type ChangeFacts,
  decideAutoMerge,
  findBlocker,
  readAutoMergeRecord,
  writeAutoMergeRecord,
} from "./decide-auto-merge.ts";
import { createFailureWarning, createLogNotice, createNotice, createWarning, type PublishNote } from "./notes.ts";
import { toPreviewWrite } from "./offline-preview.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { isSuperseded } from "./pull-state.ts";
import { resolveFinalId } from "./push.ts";
import type { Route } from "./route.ts";
import { findTaskPull } from "./task-pull.ts";

interface LoadedAutoMerge extends AutoMergeFacts {
  /** Undefined for a pull request that the plan opens or reopens. */
  number: number | undefined;
  status: AutoMergeStatus | undefined;
}

/** GitHub updates a pull request's head shortly after a push. */
const HEAD_POLL_COUNT = 5;
const HEAD_POLL_INTERVAL_MS = 1000;

/** `part` has the writes that publish the task's change by `route`. */
export async function addAutoMerge(context: PlanContext, route: Route, part: PlanPart): Promise<PlanPart> {
  if (context.isOffline) return previewAutoMerge(context, route, part);
  const facts = await loadAutoMerge(context, route, part);
  if (!facts) return part;
  const decision = decideAutoMerge(facts);
  const { writes = [], notes = [], plannedBranch } = part;
  if (decision.action === "disable" && facts.number && facts.status) {
    const disableWrite = createDisableWrite(context, facts.number, facts.status, decision);
    return { ...part, writes: chainWrites(() => [disableWrite, ...writes]) };
  }
  if (decision.action === "enable" && plannedBranch) {
    const createWrites = (getNumber: () => number | undefined) => [
      ...writes,
      createEnableWrite(context, facts, plannedBranch, () => getNumber() ?? facts.number),
    ];
    return { ...part, writes: chainWrites(createWrites) };
  }
  if (decision.action === "skip" && facts.level && plannedBranch)
    return { ...part, notes: [...notes, describeSkip(decision)] };
  if (decision.reason === "set_by_user" && facts.status?.enabledBy && facts.isPushed) {
    const text = `${facts.status.enabledBy} turned on auto-merge, so it stays on for the new commit.`;
    return { ...part, notes: [...notes, { ...createNotice(text), reason: decision.reason }] };
  }
  return part;
}

/** Returns undefined if the run can have no effect on auto-merge. */
async function loadAutoMerge(context: PlanContext, route: Route, part: PlanPart): Promise<LoadedAutoMerge | undefined> {
  const { api, target, taskOutput } = context;
  const settings = route.kind === "push" ? null : taskOutput.task.publish.pullRequest;
  const change = describeChange(context, settings, part);
  if (!part.plannedBranch) return settings?.autoMerge ? loadUnpublished(context, settings, change) : undefined;
  const number = part.publishedPull ? part.publishedPull.openNumber : target.pull?.number;
  if (!settings?.autoMerge || !part.publishedPull) {
    const isOn = number && change.isPushed && (await hasAutoMerge(context, number));
    return isOn ? loadStatus(context, change, number) : undefined;
  }
  const { base, start } = part.publishedPull;
  return {
    ...(await loadStatus(context, change, number)),
    hasOtherCommits: !(await isOnBranch(await context.getScratchGit(), target.repository.url, start, base)),
    hasChangeRequest: !!number && (await listChangeRequests(api, target.repository, number)).length > 0,
    mergeMethod: await findAutoMergeMethod(api, target.repository, base),
  };
}

const describeChange = (
  { taskOutput: { task, result } }: PlanContext,
  settings: PullRequestSettings | null,
  { plannedBranch }: PlanPart,
): ChangeFacts => ({
  level: settings?.autoMerge ?? null,
  mutations: task.mutations,
  result,
  hasOtherCommits: false,
  hasChangeRequest: false,
  isPushed: Boolean(plannedBranch?.push),
  isDraft: Boolean(settings?.draft),
});

/** A run that publishes no change affects auto-merge only if it fails, or finds a user's commit. */
async function loadUnpublished(context: PlanContext, settings: PullRequestSettings, change: ChangeFacts) {
  const { taskOutput, target } = context;
  const { task, result } = taskOutput;
  if (task.forEach || isDeferred(result)) return undefined;
  const { open, hasForeignTip } = await findTaskPull(context, task, settings);
  if (!open?.auto_merge) return undefined;
  const hasFailed = result.status === "failed" && !target.command && !isSuperseded(taskOutput, open);
  if (!hasForeignTip && !hasFailed) return undefined;
  const facts = { ...change, hasOtherCommits: hasForeignTip, result: { ...result, verified: false } };
  return loadStatus(context, facts, open.number);
}

/** A token that only pushes may be unable to read pull requests. */
async function hasAutoMerge({ api, target }: PlanContext, number: number): Promise<boolean> {
  return Boolean((await readPullData(api, target.repository, number).catch(ignorePermissionError))?.auto_merge);
}

async function loadStatus(
  { api, target }: PlanContext,
  change: ChangeFacts,
  number: number | undefined,
): Promise<LoadedAutoMerge> {
  const status = number ? await readAutoMergeStatus(api, target.repository, number) : undefined;
  const login = await getAuthenticatedLogin(api);
  return {
    ...change,
    number,
    status,
    isDraft: status?.isDraft ?? change.isDraft,
    record: status && readAutoMergeRecord(status.body),
    botLogin: isBot(login) ? stripBotSuffix(login) : undefined,
    mergeMethod: undefined,
  };
}

/** Skips each write after one that fails. `getNumber` returns the pull request's number, once a write has reported it. */
function chainWrites(createWrites: (getNumber: () => number | undefined) => PlannedWrite[]): PlannedWrite[] {
  let number: number | undefined;
  let hasFailed = false;
  return createWrites(() => number).map((write) => ({
    ...write,
    async execute() {
      if (hasFailed) return { note: createLogNotice(`Did not ${write.action}, as the previous write failed.`) };
      try {
        const outcome = await write.execute();
        number = outcome.pull?.number ?? number;
        return outcome;
      } catch (error) {
        hasFailed = true;
        throw error;
      }
    },
  }));
}

const saveRecord = ({ api, target }: PlanContext, number: number, record: AutoMergeRecord) =>
  editPull(api, target.repository, number, (body) => ({ body: writeAutoMergeRecord(body, record) }));

const createDisableWrite = (
  context: PlanContext,
  number: number,
  status: AutoMergeStatus,
  { reason, message }: Blocker,
): PlannedWrite => ({
  action: `turn off auto-merge for #${number}`,
  reason,
  details: [`It is turned off because ${message}.`],
  async execute() {
    await disableAutoMerge(context.api, status.id);
    await saveRecord(context, number, { disable_count: status.disableCount + 1 });
    return { note: createNotice(`Turned off auto-merge: ${message}.`) };
  },
});

const createEnableWrite = (
  context: PlanContext,
  facts: LoadedAutoMerge,
  { branch, tip }: PlannedBranch,
  getNumber: () => number | undefined,
): PlannedWrite => ({
  action: `turn on auto-merge for ${branch}`,
  reason: "qualified",
  details: [`Method: ${facts.mergeMethod}`],
  async execute() {
    const number = getNumber();
    assert(number, "Auto-merge requires a pull request.");
    try {
      return { note: await enableForCommit(context, facts, number, await resolveFinalId(tip)) };
    } catch (error) {
      if (isMergeableError(error))
        return {
          note: createWarning("Auto-merge is off: GitHub allows it only while a required check or review is pending."),
        };
      return { note: createFailureWarning("turn on auto-merge", error, context) };
    }
  },
});

/** Decides again, since the plan has no status of a reopened pull request, and a user may have acted meanwhile. */
async function enableForCommit(context: PlanContext, planned: AutoMergeFacts, number: number, commit: string) {
  let facts = await loadStatus(context, planned, number);
  for (let pollCount = 0; facts.status?.head !== commit && pollCount < HEAD_POLL_COUNT; pollCount++) {
    await sleep(HEAD_POLL_INTERVAL_MS);
    facts = await loadStatus(context, planned, number);
  }
  const decision = decideAutoMerge({ ...facts, mergeMethod: planned.mergeMethod });
  if (decision.action === "skip") return describeSkip(decision);
  if (decision.action !== "enable" || !facts.status) return createLogNotice("Auto-merge is already on.");

  const { id, disableCount: disable_count } = facts.status;
  // The record is saved first, so that a killed run cannot leave auto-merge on with no record.
  await saveRecord(context, number, { login: stripBotSuffix(await getAuthenticatedLogin(context.api)), disable_count });
  try {
    await enableAutoMerge(context.api, id, commit, decision.mergeMethod);
  } catch (error) {
    // Only a GraphQL error shows that the mutation had no effect.
    if (error instanceof Error && "errors" in error) await saveRecord(context, number, { disable_count });
    throw error;
  }
  return createNotice(`Turned on auto-merge for ${commit.slice(0, 7)}.`);
}

function describeSkip({ reason, message }: Extract<AutoMergeDecision, { action: "skip" }>): PublishNote {
  const createNote = reason === "auto_merge_not_allowed" ? createWarning : createNotice;
  return { ...createNote(`Auto-merge is off: ${message}.`), reason };
}

function previewAutoMerge(context: PlanContext, route: Route, part: PlanPart): PlanPart {
  if (route.kind !== "pull request" || !route.settings.autoMerge || !part.writes) return part;
  const blocker = findBlocker(describeChange(context, route.settings, part));
  if (blocker) return { ...part, notes: [...(part.notes ?? []), describeSkip({ action: "skip", ...blocker })] };
  const unknowns = ["Whether the repository allows auto-merge, and whether somebody has turned it on or off."];
  const preview = toPreviewWrite({ action: "turn on auto-merge", reason: "qualified", details: [], unknowns });
  return { ...part, writes: [...part.writes, preview] };
}
