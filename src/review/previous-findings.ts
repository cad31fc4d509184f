// A finding of a previous review stays open until its code changes, or the model or a person withdraws it.

import { wrapUntrusted } from "../lib/untrusted.ts";
import type { PreviousFinding } from "../task/context.ts";
import { compareSeverityDescending, type Finding, matchFindings, type Review } from "../transcript/findings.ts";

const MAX_LISTED_FINDINGS = 100;

const HEADINGS_BY_STATE: [PreviousFinding["state"], string][] = [
  [
    "open",
    "These earlier findings are open. Report again, under the same title, each that still holds. Put each that is " +
      "fixed, or was wrong, in `withdrawn`. One that you leave out stays open.",
  ],
  [
    "outdated",
    "The code of these earlier findings has changed. Report again, under the same title, each that still holds. " +
      "One that you leave out counts as fixed.",
  ],
  ["dismissed", "A maintainer has resolved these earlier findings. Do not report them again."],
];

export function formatPreviousFindings(previousFindings: PreviousFinding[]): string[] {
  const listed = previousFindings.toSorted(compareSeverityDescending).slice(0, MAX_LISTED_FINDINGS);
  const formatEntry = ({ id, path, line, severity, title, replies }: PreviousFinding) =>
    `Finding ${id}, ${severity}:\n${wrapUntrusted("finding", `${path}${line ? `:${line}` : ""} ${title}`)}\n${replies}`.trim();
  return HEADINGS_BY_STATE.flatMap(([state, heading]) => {
    const entries = listed.filter((finding) => finding.state === state).map(formatEntry);
    return entries.length > 0 ? [heading, ...entries].join("\n") : [];
  });
}

/** Removes dismissed findings from `answer`, and adds this task's open findings that it does not mention. */
export function mergeFindings(answer: Review, previousFindings: PreviousFinding[]): Review {
  const matches = matchFindings(answer.findings, previousFindings);
  const mentioned = new Set([
    ...[...matches.values()].map(({ id }) => id),
    ...(answer.withdrawn ?? []).map(({ id }) => id),
  ]);
  const stillOpen = previousFindings.filter(
    ({ id, state, isFromThisTask }) => isFromThisTask && state === "open" && !mentioned.has(id),
  );
  const reported = answer.findings.filter((finding) => matches.get(finding)?.state !== "dismissed");
  return { ...answer, findings: [...reported, ...stillOpen.map(toFinding)].sort(compareSeverityDescending) };
}

function toFinding({ path, line, severity, title }: PreviousFinding): Finding {
  const body = "An earlier review found this, and nobody has withdrawn it.";
  return { path, line: line ?? 1, end_line: null, severity, title, body, suggestion: null };
}
