// Formats numbers and statuses for the terminal, JUnit and HTML reports.

import { formatCount } from "../lib/text.ts";
import type { ChangeRange, CheckResult, ExcludedWork, TaskResult, TaskStatus } from "../transcript/events.ts";
import type { BatchTotals } from "./summary-schema.ts";

export type Tone = "plain" | "good" | "warn" | "bad";

/** Ordered by display priority, most severe first. */
export const STATUS_TONES = {
  error: "bad",
  failed: "bad",
  limit: "warn",
  cancelled: "warn",
  not_run: "warn",
  running: "plain",
  passed: "good",
  skipped: "plain",
} as const satisfies Record<TaskStatus, Tone>;

export const STATUSES = Object.keys(STATUS_TONES) as TaskStatus[];

export const formatIdentifier = (identifier: string): string => identifier.replaceAll("_", " ");

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 9950) return `${(ms / 1000).toFixed(1)}s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes === 0) return `${seconds}s`;
  return minutes < 60 ? `${minutes}m ${seconds % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export function formatDollars(cost: number): string {
  if (cost > 0 && cost < 0.0001) return "<$0.0001";
  return `$${cost.toFixed(cost > 0 && cost < 0.01 ? 4 : 2)}`;
}

export function formatTokenCount(count: number): string {
  if (count < 1000) return String(Math.round(count));
  return count < 999_950 ? `${+(count / 1000).toFixed(1)}k` : `${+(count / 1e6).toFixed(1)}M`;
}

export const formatPercent = (fraction: number): string => `${Math.round(fraction * 100)}%`;

export const formatCost = (cost: number | null): string => (cost === null ? "cost unknown" : formatDollars(cost));

export function describeReplacedRuns({ runs, cost, known_cost }: NonNullable<BatchTotals["replaced_runs"]>): string {
  const partialCost = known_cost > 0 ? `at least ${formatDollars(known_cost)}` : "an unknown amount";
  return `The totals exclude ${formatCount(runs, "run")} that \`--resume\` replaced, which cost ${cost === null ? partialCost : formatDollars(cost)}.`;
}

/** Appended to a truncated patch. */
export const PATCH_TRUNCATION_NOTE = "[… changes.patch has the rest]";

const EXCLUSION_REASONS: Record<ExcludedWork["reason"], string> = {
  git_ignored: "git ignores it",
  cache: "it is in a tool's cache",
  credential: "git ignores it, and it may hold credentials",
  encrypted: "git keeps it encrypted",
  too_large: "it is too large",
  path_too_long: "its path is too long",
  stash: "a stash",
  branch: "another branch",
  submodule: "a patch cannot add, remove or move a submodule",
};
const MAX_EXCLUSION_LINES = 10;

/** Returns one line per change excluded from the patch. Names are untrusted, so each is passed through `quote`. */
export function formatExclusionLines(
  exclusions: readonly ExcludedWork[] = [],
  quote = (name: string) => name,
): string[] {
  const lines = exclusions
    .slice(0, MAX_EXCLUSION_LINES)
    .map(
      ({ reason, name, patch }) =>
        `${quote(name)} (${EXCLUSION_REASONS[reason]}${patch ? `, saved as ${quote(patch)}` : ""})`,
    );
  return exclusions.length > lines.length
    ? [...lines, `… and ${exclusions.length - lines.length} more, in result.json`]
    : lines;
}

type VerificationFields = Pick<TaskResult, "status" | "verified" | "review" | "replayed">;

/** False for a review, which has no changes to verify. */
export const isUnverifiedPass = ({ status, verified, review }: VerificationFields): boolean =>
  status === "passed" && !verified && !review;

/** Returns the label of a check in `result.checks`. A pass that the proof discounts does not get the tone `good`. */
export function getCheckLabel(
  { command, status }: CheckResult,
  result: Pick<TaskResult, "status" | "reason" | "proof" | "evidence">,
): { text: string; tone: Tone } {
  const { reason, proof, evidence } = result;
  if (status !== "passed") return { text: formatIdentifier(status), tone: "bad" };
  if (evidence?.checks.includes(command)) {
    if (reason === "checks_weakened") return { text: "weakened", tone: "bad" };
    if (proof === "changed_tests") return { text: "passed only with changed tests", tone: "warn" };
    // A task that did not pass has no `proof`. Only `changed_tests` and `not_exercised` list `files`.
    if (proof === "not_exercised" || (result.status !== "passed" && evidence.files.length > 0))
      return { text: "passed, but proves nothing", tone: "warn" };
  }
  return { text: "passed", tone: "good" };
}

const hasOnlyTimeouts = ({ reason, checks }: TaskResult) =>
  reason === "checks_failed" &&
  checks.some(({ status }) => status === "timed_out") &&
  checks.every(({ status }) => status === "timed_out" || status === "passed");

/** Returns `reason` in words, and distinguishes a check that timed out from one that found a failure. */
export const getReasonLabel = (result: TaskResult): string =>
  hasOnlyTimeouts(result) ? "checks timed out" : formatIdentifier(result.reason);

/** Returns a short label for the evidence behind a passed result. */
export function getProofLabel({ verified, proof, changes }: TaskResult): string | undefined {
  if (verified) return proof === "fail_to_pass" ? "verified, fail to pass" : "verified";
  if (proof === "changed_tests" || proof === "not_exercised") return formatIdentifier(proof);
  return changes?.files.length === 0 ? "nothing changed" : undefined;
}

const STATUS_HEADINGS: Record<Exclude<TaskStatus, "passed">, string> = {
  skipped: "There was nothing to do",
  failed: "This did not succeed",
  limit: "This was stopped at a limit, unfinished",
  error: "This could not be run",
  cancelled: "This was cancelled",
  not_run: "This was not run",
  running: "This is still running",
};

/** States the verdict on a change, for a reader who may not know the runner's terminology. */
export function getVerdictHeading(result: TaskResult): string {
  const { status, reason, verified, proof, evidence } = result;
  if (reason === "checks_failed") return hasOnlyTimeouts(result) ? "The checks time out" : "The checks fail";
  if (reason === "checks_weakened") return "This change hides a failing check";
  if (reason === "proof_too_weak") return "The checks pass, but the proof is weaker than required";
  if (status !== "passed") return STATUS_HEADINGS[status];
  if (verified) return "Verified: the checks pass with this change";
  // With no `checks` in its evidence, the negative control had no time to run.
  if (proof === "not_exercised" && evidence?.checks.length)
    return "Not verified: the checks do not exercise this change";
  return proof === "changed_tests" ? "This change needs its own edits to the tests" : "This change is not verified";
}

/** Returns, for example, "since main (1a2b3c4d), with uncommitted changes". */
export function formatChangeRange({ base, merge_base, uncommitted }: ChangeRange): string {
  const commit = merge_base.slice(0, 8);
  return `since ${base === merge_base ? commit : `${base} (${commit})`}${uncommitted ? ", with uncommitted changes" : ""}`;
}

/** Returns the warnings that must accompany a result. */
export const listCaveats = (result: VerificationFields): string[] => [
  ...(isUnverifiedPass(result) ? ["not verified"] : []),
  ...(result.replayed ? ["replies replayed"] : []),
];
