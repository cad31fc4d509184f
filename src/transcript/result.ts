import { asJsonObject } from "../lib/json.ts";
import type { CheckResult, Event, Proposals, Reverification, TaskResult } from "./events.ts";
import { TaskTermination } from "./termination.ts";
import { addCost, addUsage, computeCacheHitRate, NO_USAGE } from "./usage.ts";

const getInterruptedFields = () => ({
  ...new TaskTermination("interrupted", "The run was interrupted before it ended. `runner resume` continues it.")
    .resultFields,
  verified: false,
  proof: null,
});

export const createEmptyResult = (id: string): TaskResult => ({
  version: 1,
  id,
  ...getInterruptedFields(),
  message: null,
  output: null,
  checks: [],
  changes: null,
  model: null,
  steps: 0,
  usage: NO_USAGE,
  cache_hit_rate: null,
  cost: 0,
  duration_ms: null,
  started_at: null,
  replayed: false,
  start: null,
  hidden: [],
  refused_hosts: [],
});

/** The reducer that builds every result, during a run or from a transcript. Does not mutate `result`. */
export function applyEvent(result: TaskResult, event: Event): TaskResult {
  switch (event.type) {
    case "thread.started": {
      const started_at = result.started_at ?? event.ts;
      const {
        partial_patch: _partial,
        evidence: _evidence,
        audit: _audit,
        patch_from: _from,
        reverification: _reverification,
        ...retainedFields
      } = result;
      // The proposals of a run that passed are already published.
      const initialFields = result.status === "passed" ? removeProposals(retainedFields) : retainedFields;
      const started = {
        ...initialFields,
        ...getInterruptedFields(),
        id: event.task.id,
        started_at,
        replayed: event.replayed,
      };
      const { list, line, revision } = asJsonObject(event.task.item);
      const item = typeof list === "string" &&
        typeof line === "string" && { list, line, ...(typeof revision === "string" && { revision }) };
      return {
        ...started,
        ...(event.task.review ? { review: true } : {}),
        ...(event.task.verify ? { verify: true } : {}),
        ...(item && { item }),
      };
    }
    case "workspace.ready": {
      const { head, branch, tree, source_tree, uncommitted, hidden } = event;
      return {
        ...result,
        hidden,
        start: { head, branch, tree, ...(source_tree && { source_tree }), ...(uncommitted && { uncommitted }) },
      };
    }
    case "turn.started":
      // The proposals describe work that was rejected.
      return event.cause === "repair" || event.cause === "handover" ? removeProposals(result) : result;
    case "change.resolved": {
      const { type: _type, ts: _ts, ...range } = event;
      return { ...result, range };
    }
    case "base.merged":
      return { ...result, merge: { head: event.head, base: event.base, conflicts: event.conflicts } };
    case "patch.reverified": {
      const { reverification } = event;
      // The result describes both the saved patch and the merged one that is pushed, so it has the weaker verdict.
      if (!reverification.passed || isStrongerVerdict(reverification, result)) return { ...result, reverification };
      return applyReverification({ ...result, reverification }, reverification);
    }
    case "pull_request.recorded":
      return { ...result, pull_request: event.pull_request };
    case "pull_request.read":
      return { ...result, pull_head: event.head };
    case "pull_feedback.read":
      return { ...result, pull_feedback: event.feedback };
    case "needs.applied":
      return { ...result, needs: event.needs };
    case "search.completed":
    case "list.completed":
      return event.items ? { ...result, items: event.items } : result;
    case "failures.counted":
      return { ...result, fingerprint: event.fingerprint };
    case "writes.proposed":
      return { ...result, proposals: mergeProposals(result.proposals, event.proposals) };
    case "memory.updated": {
      const { key, text, ts: at } = event;
      const otherUpdates = result.memory_updates?.filter((update) => update.key !== key) ?? [];
      return { ...result, memory_updates: [...otherUpdates, { key, text, at }] };
    }
    case "artifacts.saved":
      return { ...result, artifacts: event.artifacts, refused_artifacts: event.refused_artifacts };
    case "model.response":
      return { ...addSpend(result, event), model: event.model, steps: (result.steps ?? 0) + 1 };
    case "audit.response":
      return { ...addSpend(result, event), steps: (result.steps ?? 0) + 1 };
    case "error":
    case "cache.refreshed":
    case "context.replaced":
      return addSpend(result, event);
    case "network.decision":
      return event.allowed ? result : addRefusedHost(result, event.host);
    case "approval":
      return event.granted || event.kind !== "network" ? result : addRefusedHost(result, event.subject);
    case "checks.completed":
      return { ...(event.round === 0 ? applyBaselineChecks(result, event.checks) : result), checks: event.checks };
    case "checks.compared":
      return event.on === "start" ? applyBaselineChecks(result, event.checks) : result;
    case "check.flaky":
      return { ...result, flaky: [...new Set([...(result.flaky ?? []), event.check.command])] };
    case "patch.restored":
      return { ...result, checks: event.checks };
    case "attempt.ended": {
      const { type: _type, ts: _ts, diff: _diff, ...attempt } = event;
      return { ...result, other_attempts: [...(result.other_attempts ?? []), attempt] };
    }
    case "attempt.started":
      return { ...removeProposals(result), attempt: event.attempt, checks: [] };
    case "attempt.kept": {
      const other_attempts = result.other_attempts?.filter(({ attempt }) => attempt !== event.attempt) ?? [];
      return { ...removeProposals(result), attempt: event.attempt, other_attempts, checks: event.checks };
    }
    case "changes.recorded": {
      const { files, left_out } = event;
      const { left_out: _previous, ...rest } = result;
      const sumLines = (key: "additions" | "deletions") => files.reduce((sum, file) => sum + (file[key] ?? 0), 0);
      const changes = { files, additions: sumLines("additions"), deletions: sumLines("deletions") };
      return { ...rest, changes, ...(left_out && { left_out }) };
    }
    case "task.completed": {
      const { type: _type, ts: _ts, ...terminationFields } = event;
      return {
        ...result,
        ...terminationFields,
        proof: terminationFields.proof ?? result.proof,
        duration_ms: (result.duration_ms ?? 0) + event.duration_ms,
      };
    }
    default:
      return result;
  }
}

const rankVerdict = ({ verified, proof }: Pick<TaskResult, "verified" | "proof">) =>
  verified ? (proof === "fail_to_pass" ? 2 : 1) : 0;

export const isStrongerVerdict = (verdict: Pick<TaskResult, "verified" | "proof">, other: TaskResult): boolean =>
  rankVerdict(verdict) > rankVerdict(other);

/** Replaces the verdict of `result` with that of the checks on the merged patch. */
export function applyReverification(result: TaskResult, reverification: Reverification): TaskResult {
  const { verified, proof, evidence, checks, detail } = reverification;
  const { failed_before: _failedBefore, flaky: _flaky, evidence: _evidence, ...retainedFields } = result;
  return { ...retainedFields, verified, proof, ...(evidence && { evidence }), checks, detail };
}

/** A `for_each` task that produced items is not reported or counted; its item tasks are. */
export const isReported = ({ reason }: TaskResult): boolean => reason !== "listed";

const removeProposals = ({ proposals: _proposals, ...result }: TaskResult): TaskResult => result;

function mergeProposals(previous: Proposals | undefined, next: Proposals): Proposals {
  const byThread = new Map(
    [...(previous?.replies ?? []), ...(next.replies ?? [])].map((reply) => [reply.thread, reply]),
  );
  return { ...previous, ...next, ...(byThread.size > 0 && { replies: [...byThread.values()] }) };
}

function applyBaselineChecks(result: TaskResult, checks: CheckResult[]): TaskResult {
  const failed_before = checks.filter(({ status }) => status !== "passed").map(({ command }) => command);
  return { ...result, failed_before };
}

/** Returns the usage and cost of the request that `event` records, or undefined if it records none. */
export function getSpend(event: Event): Pick<TaskResult, "usage" | "cost"> | undefined {
  // The usage of a turn is cumulative, and its requests have their own events.
  if (event.type === "turn.completed" || !("usage" in event) || event.usage === undefined) return undefined;
  return { usage: event.usage, cost: event.cost ?? null };
}

function addSpend(result: TaskResult, event: Event): TaskResult {
  const spend = getSpend(event);
  if (!spend) return result;
  const usage = addUsage(result.usage, spend.usage);
  return { ...result, usage, cache_hit_rate: computeCacheHitRate(usage), cost: addCost(result.cost, spend.cost) };
}

const addRefusedHost = (result: TaskResult, host: string): TaskResult =>
  result.refused_hosts.includes(host) ? result : { ...result, refused_hosts: [...result.refused_hosts, host] };
