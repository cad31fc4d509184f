// Skips a task before it starts if its pull request could not be opened. It runs in the batch's process, so it also
// covers workers. Without a token or a response from GitHub, every task runs, and only the publisher applies the limits.

import pMap from "p-map";
import { raceWithSignal } from "../lib/abort.ts";
import { ignoreError } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import type { OpenPullFacts, OpenPullReader } from "../publish/open-pulls.ts";
import { getGitHubItem } from "../task/github-items.ts";
import { formatOpenLimit, getGroupName, hasSeveralPulls } from "../task/pull-group.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { isDeferred, isPatchWithheld, TaskTermination, type TerminationFields } from "../transcript/termination.ts";
import type { CompletedTask } from "./needs.ts";
import { countListSlots, countShardSlots, PullRequestSlots } from "./pull-request-slots.ts";
import { createLookup, findTaskRejectionUrl } from "./pull-requests.ts";
import type { BatchPlan } from "./resume.ts";
import type { Scheduler, TaskRequest } from "./scheduler.ts";
import type { BatchSession } from "./session.ts";

interface Admission {
  skipReason?: TerminationFields;
  /** Set if the task must take one of these. */
  slots?: PullRequestSlots;
}

const LOOKUP_CONCURRENCY = 8;

const getMaxOpen = ({ publish }: Task) => publish.pullRequest?.maxOpen ?? Infinity;

export class PullRequestGate {
  readonly #session: BatchSession;
  /** The tasks of all shards, and the items that have been listed. */
  readonly #allTasks: Task[];
  /** Undefined unless the batch is one of several shards. */
  readonly #shardIds: Set<string> | undefined;
  readonly #factsByTask = new Map<Task, Promise<OpenPullFacts | undefined>>();
  readonly #slotsByKey = new Map<string, Promise<PullRequestSlots>>();
  #reader: Promise<OpenPullReader> | undefined;

  /** For a shard, `unshardedTasks` has the tasks of all shards. */
  constructor(session: BatchSession, tasks: Task[], unshardedTasks: Task[] | undefined) {
    this.#session = session;
    this.#allTasks = [...(unshardedTasks ?? tasks)];
    this.#shardIds = unshardedTasks && new Set(tasks.map(({ id }) => id));
  }

  /** `selected` has those of a list's `items` that this batch runs. */
  addItems(items: Task[], selected: Task[]): void {
    this.#allTasks.push(...items);
    for (const { id } of selected) this.#shardIds?.add(id);
  }

  /** Reads GitHub, and returns a replacement for `run` that applies the limits to the requests of `plan`. */
  async applyLimits({ kept, requests }: BatchPlan, needs: CompletedTask[], run: Scheduler["run"]) {
    const tasks = [...kept, ...requests].map(({ task }) => task);
    const admit = async (task: Task) => [task, await this.#admit(task, needs)] as const;
    const lookups = pMap(tasks, admit, { concurrency: LOOKUP_CONCURRENCY, signal: this.#session.signal });
    // A cancelled batch starts no task.
    const admissions = new Map(await lookups.catch(ignoreError));
    for (const completed of kept) {
      const slots = admissions.get(completed.task)?.slots;
      slots?.take();
      slots?.settle(await this.#usesSlot(completed));
    }
    // Work that is already paid for is continued.
    for (const { task, resume } of requests) if (resume) admissions.get(task)?.slots?.take();

    return (request: TaskRequest) => {
      const admission = admissions.get(request.task);
      if (admission?.slots) return this.#runWithSlot(request, admission.slots, run);
      return run(request, request.resume ? undefined : admission?.skipReason);
    };
  }

  async #runWithSlot(request: TaskRequest, slots: PullRequestSlots, run: Scheduler["run"]): Promise<TaskResult> {
    const { task } = request;
    const runAndSettle = async () => {
      const result = await run(request);
      slots.settle(await this.#usesSlot({ task, result }));
      return result;
    };
    if (request.resume) return runAndSettle();
    const detail = `${formatOpenLimit(getMaxOpen(task))}, so it was not started. Merge or close one, and run it again.`;
    const skip = () => run(request, new TaskTermination("too_many_pull_requests", detail).resultFields);
    return new Promise((resolve) => slots.request((isGranted) => resolve(isGranted ? runAndSettle() : skip())));
  }

  async #admit(task: Task, needs: CompletedTask[]): Promise<Admission> {
    const deferredNeeds = needs.filter(({ result }) => isDeferred(result));
    const isLimited = this.#isLimited(task);
    const facts = isLimited || deferredNeeds.length > 0 ? await this.#readFacts(task, needs) : undefined;
    // An open pull request was made without the patch of a need that has not run yet.
    const blockingNeed = deferredNeeds.find(({ result }) => !facts?.taskBranch || result.reason === "need_held_back");
    if (blockingNeed) {
      const detail = `It needs ${blockingNeed.task.id}, which was skipped as ${blockingNeed.result.reason}.`;
      return { skipReason: new TaskTermination("need_held_back", detail).resultFields };
    }
    if (!isLimited || !facts || facts.taskBranch) return {};
    if (facts.closingPullError !== undefined) {
      const summary = "Could not list the pull requests that close the issue, so the task was not started.";
      return { skipReason: new TaskTermination("github_error", `${summary} ${facts.closingPullError}`).resultFields };
    }
    if (!facts.closingPullUrl) return { slots: await this.#getSlots(task, needs) };
    const detail = `${facts.closingPullUrl} already closes the issue, so the task was not started.`;
    return { skipReason: new TaskTermination("issue_has_pull_request", detail).resultFields };
  }

  #isLimited(task: Task): boolean {
    const lookup =
      task.publish.pullRequest && !task.forEach && !this.#session.host.replay && createLookup(task, this.#session.host);
    if (!lookup) return false;
    const { command, number, discussion } = lookup.target ?? {};
    const item = getGitHubItem(task);
    const pull = item?.kind === "pull_request" ? item : lookup.target?.pull;
    const opensPull = pull?.fork ? task.publish.pullRequest?.base : !(pull && task.publish.push);
    return !command && Boolean(opensPull) && hasSeveralPulls(task, number ?? discussion?.number);
  }

  #readFacts(task: Task, needs: CompletedTask[]): Promise<OpenPullFacts | undefined> {
    const read = async () => {
      const lookup = createLookup(task, this.#session.host);
      if (!lookup) return undefined;
      this.#reader ??= import("../publish/open-pulls.ts").then(({ OpenPullReader }) => new OpenPullReader(lookup.env));
      return (await this.#reader).read(
        task,
        lookup.target,
        needs.map((need) => need.task),
      );
    };
    return getOrCreate(this.#factsByTask, task, () => read().catch(ignoreError));
  }

  #getSlots(task: Task, needs: CompletedTask[]): Promise<PullRequestSlots> {
    const key = JSON.stringify([getGroupName(task), this.#shardIds && task.item?.list]);
    return getOrCreate(this.#slotsByKey, key, () =>
      this.#countSlots(task, needs).then((count) => new PullRequestSlots(count)),
    );
  }

  async #countSlots(task: Task, needs: CompletedTask[]): Promise<number> {
    const group = this.#allTasks.filter((other) => getGroupName(other) === getGroupName(task));
    const siblings = await pMap(
      group.filter((other) => !other.forEach && other.item?.list === task.item?.list),
      async (sibling) => ({ id: sibling.id, ...(await this.#readFacts(sibling, needs)) }),
      { concurrency: LOOKUP_CONCURRENCY },
    );
    // A user may have deleted the state that names a pull request's group.
    const openBranches = new Set(
      siblings.flatMap(({ groupBranches = [], taskBranch }) => groupBranches.concat(taskBranch ?? [])),
    );
    const freeCount = Math.max(0, getMaxOpen(task) - openBranches.size);
    if (!this.#shardIds) return freeCount;

    const seed = this.#session.env.GITHUB_RUN_ID ?? new Date().toISOString().slice(0, "YYYY-MM-DD".length);
    const listIds = group.flatMap(({ id, forEach }) => (forEach ? id : []));
    return countShardSlots({
      freeCount: task.item && listIds.length > 1 ? countListSlots(freeCount, task.item.list, listIds, seed) : freeCount,
      candidateIds: siblings.flatMap(({ id, taskBranch, closingPullUrl }) => (taskBranch || closingPullUrl ? [] : id)),
      shardIds: this.#shardIds,
      seed,
    });
  }

  /** Whether publishing the result of a task with no open pull request opens one. */
  async #usesSlot(completed: CompletedTask): Promise<boolean> {
    const { task, result } = completed;
    const isPublished = result.status === "passed" || (task.publish.pullRequest?.draft && !isPatchWithheld(result));
    if (!isPublished || !result.changes?.files.length || result.patch_from === "earlier_patch") return false;
    const { host, out, signal } = this.#session;
    return !(await raceWithSignal(findTaskRejectionUrl(completed, out.path, host), signal).catch(ignoreError));
  }
}
