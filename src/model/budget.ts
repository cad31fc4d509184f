// Tracks time, steps, tokens and cost against their limits. Each task and each batch has a budget.

import { formatCount } from "../lib/text.ts";
import { DEFAULT_TASK_COST_LIMIT } from "../task/schema.ts";
import type { EmitEvent, Estimate, Usage } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { addUsage, NO_USAGE } from "../transcript/usage.ts";
import type { ReplyCost } from "./model.ts";

/** An omitted limit means unlimited. Cost is in US dollars. */
export interface BudgetLimits {
  timeMs?: number;
  steps?: number;
  tokens?: number;
  cost?: number | undefined;
  /** The cost limit if `cost` is omitted. Estimates for a loopback model, which is likely free, are exempt from it. */
  defaultCost?: number | undefined;
}

/** A batch's default cost limit, in US dollars. */
export const DEFAULT_BATCH_COST_LIMIT = 50;

export const formatSeconds = (ms: number): string => `${Math.round(ms / 1000)} seconds`;

const LIMIT_KINDS = {
  steps: { field: "steps", noun: "step", format: (count: number) => formatCount(count, "step") },
  cost: { field: "cost", noun: "cost", format: (cost: number) => `$${Number(cost.toFixed(4))}` },
  tokens: { field: "tokens", noun: "token", format: (count: number) => formatCount(count, "token") },
  time: { field: "timeMs", noun: "time", format: formatSeconds },
} as const;

/** The names in the task's `limits` and the batch's `--max-*` flags. */
export type LimitName = keyof typeof LIMIT_KINDS;

/** Creates the termination for a limit that is reached. `amount` is the formatted limit. */
type CreateTermination = (limit: {
  name: LimitName;
  noun: (typeof LIMIT_KINDS)[LimitName]["noun"];
  amount: string;
}) => TaskTermination;

/** Sums the time spent in waits, including those in progress. Time during which waits overlap counts once. */
class WaitTimer {
  readonly #waits = new Set<{ clock(): number; lastReadMs: number }>();
  #waitedMs = 0;

  async measure<Result>(pending: Promise<Result>, clock = () => performance.now()): Promise<Result> {
    this.#updateTotal();
    const wait = { clock, lastReadMs: clock() };
    this.#waits.add(wait);
    try {
      return await pending;
    } finally {
      this.#updateTotal();
      this.#waits.delete(wait);
    }
  }

  getTotalMs = (): number => {
    this.#updateTotal();
    return this.#waitedMs;
  };

  #updateTotal(): void {
    let longestMs = 0;
    for (const wait of this.#waits) {
      const nowMs = wait.clock();
      longestMs = Math.max(longestMs, nowMs - wait.lastReadMs);
      wait.lastReadMs = nowMs;
    }
    this.#waitedMs += longestMs;
  }
}

/** A time limit's message mentions rate limits only if they took at least this fraction of the time. */
const MIN_RATE_LIMITED_FRACTION = 0.1;
const WARNING_FRACTION = 0.8;
const MIN_TIMER_MS = 20;

export class Budget {
  /** The reported usage. A resumed thread starts with that of its previous runs. */
  usage: Usage = NO_USAGE;
  readonly rateLimited = new WaitTimer();
  readonly #limits: BudgetLimits;
  readonly #createTermination: CreateTermination;
  readonly #startedAt = performance.now();
  readonly #spent = { steps: 0, tokens: 0, cost: 0 };
  readonly #queued = new WaitTimer();
  #hasEstimates = false;
  readonly #warned = new Set<LimitName>();

  constructor(limits: BudgetLimits, createTermination: CreateTermination) {
    this.#limits = limits;
    this.#createTermination = createTermination;
  }

  getUsed(name: LimitName): number {
    return name === "time" ? this.getElapsedMs() - this.#queued.getTotalMs() : this.#spent[name];
  }

  getElapsedMs(): number {
    return performance.now() - this.#startedAt;
  }

  /** Pauses the clock until `wait` settles. With `otherBudget`, pauses it only while that budget is queued. */
  pauseDuring<Result>(wait: Promise<Result>, otherBudget?: Budget): Promise<Result> {
    return this.#queued.measure(wait, otherBudget ? otherBudget.#queued.getTotalMs : undefined);
  }

  getRemaining(name: LimitName): number {
    return this.#getLimit(name) - this.getUsed(name);
  }

  /** 1 if nothing is used, and 0 at the limit. */
  getRemainingFraction(name: LimitName): number {
    return 1 - this.getUsed(name) / this.#getLimit(name);
  }

  /** Records one request. */
  spend({ usage, cost, estimate }: ReplyCost): void {
    const estimatedCost = this.isEstimateCounted(estimate) ? estimate.cost : 0;
    this.#hasEstimates ||= estimatedCost > 0;
    this.#spent.tokens += usage ? usage.input_tokens + usage.output_tokens : (estimate?.tokens ?? 0);
    this.#spent.cost += cost ?? estimatedCost;
    this.usage = addUsage(this.usage, usage) ?? this.usage;
  }

  /** Whether an estimate counts toward the cost limit. */
  isEstimateCounted(estimate: Estimate | undefined): estimate is Estimate {
    const { cost, defaultCost } = this.#limits;
    return !!estimate?.cost && (cost !== undefined || (defaultCost !== undefined && !estimate.loopback));
  }

  /** A step is counted when it starts, so that concurrent tasks cannot exceed a shared limit. */
  countStep(): void {
    this.#spent.steps++;
  }

  /** Returns the termination for the first of `names` that is exhausted. */
  findReachedLimit(...names: LimitName[]): TaskTermination | undefined {
    const name = names.find((candidate) => this.getUsed(candidate) >= this.#getLimit(candidate));
    return name && this.#createLimitTermination(name);
  }

  /** Calls `terminate` when the time limit is reached. Returns a function that cancels the timer. */
  onTimeout(terminate: (termination: TaskTermination) => void): () => void {
    // The clock may have been paused since the timer was set.
    const checkTime = () => {
      if (this.getRemaining("time") <= 0) terminate(this.#createLimitTermination("time"));
      else timer = setTimeout(checkTime, Math.max(MIN_TIMER_MS, this.getRemaining("time")));
    };
    let timer = this.#limits.timeMs ? setTimeout(checkTime, this.getRemaining("time")) : undefined;
    return () => clearTimeout(timer);
  }

  /** Formats the remainder of a limit that is nearly exhausted. Each limit is reported once. */
  takeWarning(): string | undefined {
    for (const name of Object.keys(LIMIT_KINDS) as LimitName[]) {
      const [usedAmount, limit] = [this.getUsed(name), this.#getLimit(name)];
      const isLow = usedAmount >= WARNING_FRACTION * limit || (name === "steps" && usedAmount >= limit - 1);
      if (!isLow || usedAmount === 0 || this.#warned.has(name)) continue;
      this.#warned.add(name);
      return LIMIT_KINDS[name].format(this.getRemaining(name));
    }
    return undefined;
  }

  #getLimit(name: LimitName): number {
    return (
      this.#limits[LIMIT_KINDS[name].field] ?? (name === "cost" ? this.#limits.defaultCost : undefined) ?? Infinity
    );
  }

  #createLimitTermination(name: LimitName): TaskTermination {
    return this.#createTermination({
      name,
      noun: LIMIT_KINDS[name].noun,
      amount: LIMIT_KINDS[name].format(this.#getLimit(name)) + this.#explainLimit(name),
    });
  }

  #explainLimit(name: LimitName): string {
    if (name === "cost" && this.#hasEstimates)
      return ", by an estimate, since a model's usage or price (models.<name>.price in the config) is unknown";
    const waitedMs = this.rateLimited.getTotalMs();
    const isSignificant = name === "time" && waitedMs >= MIN_RATE_LIMITED_FRACTION * this.#getLimit(name);
    return isSignificant ? `, after ${formatSeconds(waitedMs)} of waiting on the provider's rate limits` : "";
  }
}

/** Adapts the budgets of a task and its batch for model requests. */
export function createRequestBudget({
  budget,
  batchBudget,
  emit,
}: Record<"budget" | "batchBudget", Budget> & { emit: EmitEvent }) {
  const budgets = [budget, batchBudget];
  const warnings = new Set<string>();
  return {
    enforce() {
      const termination = budget.findReachedLimit("cost", "tokens", "time");
      if (termination) throw termination;
    },
    /** The batch records it from the transcript's event, which may come from another machine. */
    spend(replyCost: ReplyCost) {
      budget.spend(replyCost);
      const { estimate, estimateWarning: message } = replyCost;
      if (!message || warnings.has(message)) return;
      if (!budgets.some((candidate) => candidate.isEstimateCounted(estimate))) return;
      warnings.add(message);
      emit({ type: "error", code: "estimated_cost", message });
    },
    getRemainingTime: () => ({
      ms: Math.min(...budgets.map((candidate) => candidate.getRemaining("time"))),
      fraction: Math.min(...budgets.map((candidate) => candidate.getRemainingFraction("time"))),
    }),
    trackRateLimitWait: (wait: Promise<void>) => budget.rateLimited.measure(wait),
    /** Throws if a limit is reached. Retries and compactions do not count as steps. */
    beginStep() {
      const termination =
        budget.findReachedLimit("steps", "cost", "tokens", "time") ?? batchBudget.findReachedLimit("steps");
      if (termination) throw termination;
      budget.countStep();
      batchBudget.countStep();
    },
  };
}

/**
 * Reserves as much of each limit as the task has used so far, if at least as much again remains. Returns a function that
 * throws once only the reserve is left.
 */
export function reserveBudget(budget: Budget, batchBudget: Budget): (() => void) | undefined {
  const getRemaining = (name: LimitName) => Math.min(budget.getRemaining(name), batchBudget.getRemaining(name));
  const reserves = (Object.keys(LIMIT_KINDS) as LimitName[]).map((name) => ({ name, amount: budget.getUsed(name) }));
  if (reserves.some(({ name, amount }) => getRemaining(name) < 2 * amount)) return undefined;
  return () => {
    const reached = reserves.find(({ name, amount }) => getRemaining(name) <= amount);
    const noun = reached && LIMIT_KINDS[reached.name].noun;
    if (noun) throw new TaskTermination(`${noun}_limit`, `The rest of the ${noun} limit is reserved for the audit.`);
  };
}

/** `isCostExplicit` distinguishes a cost limit that was set to the default value from the default. */
export function createTaskBudget(limits: BudgetLimits, isCostExplicit = false): Budget {
  const cost = limits.cost === DEFAULT_TASK_COST_LIMIT && !isCostExplicit ? undefined : limits.cost;
  return new Budget({ ...limits, cost, defaultCost: limits.cost }, ({ name, noun, amount }) => {
    const hint = `\`runner resume\` continues it, or raise limits.${name}.`;
    return new TaskTermination(`${noun}_limit`, `The task reached its limit of ${amount}. ${hint}`);
  });
}

/** `formatHint` explains how to continue, which depends on whether a flag or an input set the limit. */
export const createBatchBudget = (limits: BudgetLimits, formatHint: (name: LimitName) => string): Budget =>
  new Budget(
    limits,
    ({ name, noun, amount }) =>
      new TaskTermination(
        `batch_${noun}_limit`,
        `The batch reached its ${noun} limit of ${amount}. ${formatHint(name)}`,
      ),
  );
