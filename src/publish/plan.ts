// Decides what to write to GitHub. It reads from GitHub and builds commits in scratch repositories, but writes nothing.
//
// To add a kind of write, add a `Planner` to `listPlanners` and put its API calls in `src/github/`.

import { createOpenPullLister, type OpenPullLister } from "../github/pulls.ts";
import type { Repository } from "../github/target.ts";
import { getOrCreate } from "../lib/maps.ts";
import { getGitHubItem } from "../task/github-items.ts";
import { sortByDependencies } from "../task/needs.ts";
import { parseReview } from "../transcript/findings.ts";
import { createLazyScratchGit, type PlannedBranch } from "./branch.ts";
import { createFailureNote } from "./notes.ts";
import { planAnnotations } from "./plan-annotations.ts";
import { planAssignees } from "./plan-assignees.ts";
import { planChanges } from "./plan-changes.ts";
import { planCloseSubject } from "./plan-close-subject.ts";
import { planClosing } from "./plan-closing.ts";
import { createFindingsDecider, planFindings } from "./plan-findings.ts";
import { planFollowUp } from "./plan-follow-up.ts";
import { planIssue } from "./plan-issue.ts";
import { planComments } from "./plan-item-comments.ts";
import { planLabels } from "./plan-labels.ts";
import { planMentions } from "./plan-mentions.ts";
import { planDescription, planReplies, planRerun } from "./plan-proposals.ts";
import { planReview } from "./plan-review.ts";
import type { Plan, PlanContext, PlanPart, PlanRequest, Publisher, TaskPlan } from "./plan-types.ts";
import { createGroupBranchLister } from "./pull-limits.ts";
import { routeChanges } from "./route.ts";
import { allowsProposals, type TaskOutput } from "./task-output.ts";

/** `plan` is what the preceding planners have planned for the task. */
type Planner = (context: PlanContext, plan: TaskPlan) => PlanPart | Promise<PlanPart>;

/** The plan's commits exist until `resources` is disposed. */
export async function createPublishPlan(
  publisher: Publisher,
  request: PlanRequest,
  resources: AsyncDisposableStack,
): Promise<Plan> {
  const { offline } = request;
  const allOutputs = request.tasks.map(({ taskOutput }) => taskOutput);
  const nodes = request.tasks.map((task) => ({
    ...task,
    id: task.taskOutput.task.id,
    needs: task.taskOutput.result.needs?.map(({ id }) => id) ?? [],
  }));
  const listOpenPulls = createOpenPullLister(publisher.api);
  const listGroupBranches = createGroupBranchLister(publisher.auth, request.tasks, listOpenPulls);
  const decideGroupFindings = createFindingsDecider(publisher.api, allOutputs);
  const sharedByUrl = new Map<string, SharedAccess>();
  const plannedBranches: PlannedBranch[] = [];
  const tasks: TaskPlan[] = [];
  for (const { taskOutput, target, reviewKey } of sortByDependencies(nodes)) {
    if (!target) {
      tasks.push(planWithoutTarget(taskOutput, publisher.auth.serverUrl));
      continue;
    }
    const { repository } = target;
    const shared = getOrCreate(sharedByUrl, repository.url, () =>
      createSharedAccess(publisher, repository, listOpenPulls, resources),
    );
    const plan = await planTask({
      ...publisher,
      ...shared,
      allOutputs,
      listGroupBranches,
      decideGroupFindings,
      taskOutput,
      target,
      plannedBranches,
      reviewKey,
      isOffline: Boolean(offline),
      pullNumber: offline ? getOfflinePullNumber(taskOutput, offline) : target.pull?.number,
    });
    tasks.push(plan);
    if (plan.plannedBranch) plannedBranches.push(plan.plannedBranch);
  }
  return { tasks, comments: await planComments(publisher.api, tasks, request) };
}

type SharedAccess = Pick<PlanContext, "getScratchGit" | "listOpenPulls">;

/** One task's commit may be the parent of another's, so the tasks of a repository share one scratch repository. */
function createSharedAccess(
  { auth }: Publisher,
  repository: Repository,
  listOpenPulls: OpenPullLister,
  resources: AsyncDisposableStack,
): SharedAccess {
  return {
    getScratchGit: createLazyScratchGit(auth, repository.checkout, resources),
    listOpenPulls: () => listOpenPulls(repository),
  };
}

function getOfflinePullNumber({ task }: TaskOutput, { pullNumber }: NonNullable<PlanRequest["offline"]>) {
  const item = getGitHubItem(task);
  if (!item) return pullNumber;
  return item.kind === "pull_request" ? item.number : undefined;
}

const createEmptyPlan = (taskOutput: TaskOutput): TaskPlan => ({
  taskOutput,
  writes: [],
  notes: [],
  findings: parseReview(taskOutput.result)?.findings ?? [],
});

function planWithoutTarget(taskOutput: TaskOutput, serverUrl: string): TaskPlan {
  const plan = createEmptyPlan(taskOutput);
  if (routeChanges(taskOutput, undefined).kind === "none") return plan;
  const text = `${taskOutput.task.repo} is not a repository on ${serverUrl}, so its changes cannot be published.`;
  return { ...plan, notes: [{ level: "error", text }] };
}

/** The keys complete the error message "Could not ...". The writes are executed in this order. */
function listPlanners(taskOutput: TaskOutput): Record<string, Planner> {
  return {
    ...(allowsProposals(taskOutput) && { "resolve the mentions": planMentions }),
    "post the review": planReview,
    "annotate the undetected changes": planAnnotations,
    "publish the changes": planChanges,
    "report the follow-up": planFollowUp,
    "close the pull request": planClosing,
    ...(allowsProposals(taskOutput) && {
      "change the labels": planLabels,
      "add the assignees": planAssignees,
      "close the subject": planCloseSubject,
      "write the description": planDescription,
      "reply in the review threads": planReplies,
      "rerun the failed jobs": planRerun,
      "open the issues": planFindings,
    }),
    "write the issue": planIssue,
  };
}

/** An error in a planner or a write becomes a note, so that the other writes are still executed. */
async function planTask(context: PlanContext): Promise<TaskPlan> {
  const { taskOutput, target } = context;
  let plan = createEmptyPlan(taskOutput);
  for (const [operation, planner] of Object.entries(listPlanners(taskOutput))) {
    const toNote = (error: unknown) => createFailureNote(operation, error, target, taskOutput.secrets);
    const part = await Promise.try(planner, { ...context, mentions: plan.mentions }, plan).catch(
      (error): PlanPart => ({ notes: [toNote(error)] }),
    );
    const writes = (part.writes ?? []).map((write) => ({
      ...write,
      target,
      execute: () => write.execute().catch((error) => ({ note: toNote(error) })),
    }));
    plan = { ...plan, ...part, writes: [...plan.writes, ...writes], notes: [...plan.notes, ...(part.notes ?? [])] };
  }
  return plan;
}
