// Formats the evidence for a pass. A result's `detail`, comments and pull requests use the same sentences.

import { formatCount } from "../lib/text.ts";
import type { Audit, Evidence, SuspiciousLine, TaskResult } from "./events.ts";

/** Escapes an untrusted check, test or file name. */
type QuoteName = (name: string) => string;

const MAX_LISTED_NAMES = 10;

function formatNames(names: readonly string[], quoteName: QuoteName): string {
  const suffix = names.length > MAX_LISTED_NAMES ? ", and more" : "";
  return names.slice(0, MAX_LISTED_NAMES).map(quoteName).join(", ") + suffix;
}

/** Returns, for example, "`adds` (in `npm test`)", or only the checks if `tests` is empty. */
const formatEvidence = ({ checks, tests }: Evidence, quoteName: QuoteName) =>
  tests.length > 0
    ? `${formatNames(tests, quoteName)} (in ${formatNames(checks, quoteName)})`
    : formatNames(checks, quoteName);

/** For the proof `changed_tests` and the reason `checks_weakened`. */
export function describeChangedTests(evidence: Evidence, quoteName: QuoteName): string {
  const { files } = evidence;
  if (files.length === 0)
    return `Tests that ran before no longer run, or no longer count: ${formatEvidence(evidence, quoteName)}.`;
  // A reason may contain words from the patch.
  const reasons = (evidence.unknown_files ?? [])
    .slice(0, MAX_LISTED_NAMES)
    .map(({ path, reason }) => ` ${quoteName(path)} is not known to be production source: ${quoteName(reason)}.`);
  return `The checks pass only with the patch's own changes to ${formatNames(files, quoteName)}. Without those, this does not pass: ${formatEvidence(evidence, quoteName)}.${reasons.join("")}`;
}

export const describeFlakyChecks = (checks: readonly string[], quoteName: QuoteName): string =>
  checks.length > 0 ? `Flaky, having both failed and passed on one tree: ${formatNames(checks, quoteName)}.` : "";

function describeUnexercised({ checks, files }: Evidence, quoteName: QuoteName): string {
  const fileNames = formatNames(files, quoteName);
  return checks.length > 0
    ? `The checks pass, but they do not exercise the change to ${fileNames}, so they could not have failed on it.`
    : `The checks pass, but there was not enough time to show that they exercise the change to ${fileNames}.`;
}

function describeUndetected({ undetected = [] }: Evidence, quoteName: QuoteName): string {
  const locations = undetected.map(
    ({ path, line, end_line }) => `${path}:${line}${end_line > line ? `-${end_line}` : ""}`,
  );
  // Unlike other lists, this one is complete, since each entry is a line to review.
  return locations.length > 0
    ? `No check detects a change at ${[...new Set(locations)].map(quoteName).join(", ")}.`
    : "";
}

function describeRemovedAssertions({ removed_assertions = [] }: Evidence, quoteName: QuoteName): string {
  const assertions = removed_assertions.map(({ path, line, text }) => `${path}:${line}: ${text}`);
  return assertions.length > 0
    ? `The patch removes or rewrites assertions: ${formatNames(assertions, quoteName)}.`
    : "";
}

export function describeUntried(evidence: Evidence, quoteName: QuoteName): string {
  const { untried_hunks, untried_files, mutants_skipped } = evidence;
  if (!untried_hunks) return "";
  const location = untried_files ? ` in ${formatNames(untried_files, quoteName)}` : "";
  const reason = mutants_skipped ? ": mutants do not run where the checks can write to the host's files" : "";
  return `No experiment covered ${formatCount(untried_hunks, "hunk")}${location}${reason}.`;
}

const describeExperiments = (evidence: Evidence, quoteName: QuoteName) => [
  describeRemovedAssertions(evidence, quoteName),
  describeUndetected(evidence, quoteName),
  describeUntried(evidence, quoteName),
];

function describeProof({ proof, evidence }: ProofSummary, quoteName: QuoteName): string {
  if (!proof || !evidence) return "";
  if (proof === "changed_tests") return describeChangedTests(evidence, quoteName);
  if (proof === "not_exercised") return describeUnexercised(evidence, quoteName);
  if (proof === "pass_to_pass") return "Every check passes. Nothing was shown to fail without the change.";
  return `Fails without the change, and passes with it: ${formatEvidence(evidence, quoteName)}.`;
}

const SIGNAL_DESCRIPTIONS: Record<SuspiciousLine["signal"], string> = {
  detects_runner: "may detect the test runner",
  reads_tests: "may read the tests",
  test_literal: "branches on a value from a test",
};

function describeSuspiciousLines(lines: SuspiciousLine[], quoteName: QuoteName): string[] {
  return Array.from(
    Map.groupBy(lines, ({ signal }) => signal),
    ([signal, group]) => {
      const locations = group.map(({ path, line }) => `${path}:${line}`);
      return `The source ${SIGNAL_DESCRIPTIONS[signal]}: ${formatNames(locations, quoteName)}.`;
    },
  );
}

function describeAudit({ objections, partial }: Audit): string {
  if (!objections) return "The audit gave no answer that could be read.";
  const verdict = objections.length > 0 ? formatCount(objections.length, "objection") : "no objection";
  return `The audit, a separate model call that read the diff, has ${verdict}${partial ? ", but the diff was too large to show it whole" : ""}.`;
}

type ProofSummary = Partial<Pick<TaskResult, "proof" | "evidence" | "audit" | "flaky">>;

export function describeVerification(summary: ProofSummary, quoteName: QuoteName): string[] {
  const { evidence, audit, flaky = [] } = summary;
  const dropped = evidence?.dropped ?? [];
  return [
    evidence?.repairs_transform ? "The transform's patch did not pass by itself, and the agent repaired it." : "",
    describeProof(summary, quoteName),
    evidence?.no_tests_ran ? "No tests ran." : "",
    dropped.length > 0 ? `The patch removes or skips tests: ${formatNames(dropped, quoteName)}.` : "",
    ...(evidence ? describeExperiments(evidence, quoteName) : []),
    ...describeSuspiciousLines(evidence?.suspicious ?? [], quoteName),
    evidence?.audit_missing ? "No audit could review that, so the patch is not verified." : "",
    describeFlakyChecks(flaky, quoteName),
    audit ? describeAudit(audit) : "",
  ].filter(Boolean);
}
