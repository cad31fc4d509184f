// Decides which findings of a task, or of all its items, get an issue.

import type { FindingIssue } from "../github/finding-issues.ts";
import { type FindingIdentity, FindingIndex, identifyFinding, isRepeatedFinding } from "../task/filed-findings.ts";
import type { ProposedIssue } from "../transcript/events.ts";

export interface FindingsFacts {
  /** The task's `publish.issues.max`. */
  max: number;
  /** Each task's findings, most important first. `outputKey` identifies that run of the task. */
  outputs: { taskId: string; outputKey: string; findings: ProposedIssue[] }[];
  filed: FindingIssue[];
}

export type FindingDecision = { finding: ProposedIssue } & (
  | { action: "open"; reason: "proposed" }
  | { action: "skip"; reason: "already_filed"; number: number }
  | { action: "skip"; reason: "duplicate"; taskId: string }
  | { action: "skip"; reason: "max_issues" }
);

type IndexedFinding = FindingIssue | (FindingIdentity & { taskId: string });

/** Returns the decisions by task id. */
export function decideFindings({ max, outputs, filed }: FindingsFacts): Map<string, FindingDecision[]> {
  const index = new FindingIndex<IndexedFinding>(filed);
  const outputKeys = new Set(outputs.map(({ outputKey }) => outputKey));
  // Publishing the same output again must not open the next `max` issues.
  let remainingCount = max - filed.filter(({ outputKey }) => outputKeys.has(outputKey)).length;

  function decideTaskFindings(taskId: string, findings: ProposedIssue[]): FindingDecision[] {
    const identities = findings.map((finding) => ({ ...identifyFinding(finding), finding, taskId }));
    const distinct = identities.filter(
      (identity, position) => !identities.slice(0, position).some((other) => isRepeatedFinding(other, identity)),
    );
    const matches = index.matchFindings(distinct);
    return distinct.map((identity): FindingDecision => {
      const { finding } = identity;
      const match = matches.get(identity);
      if (match && "number" in match) return { finding, action: "skip", reason: "already_filed", number: match.number };
      if (match) return { finding, action: "skip", reason: "duplicate", taskId: match.taskId };
      index.add(identity);
      return remainingCount-- > 0
        ? { finding, action: "open", reason: "proposed" }
        : { finding, action: "skip", reason: "max_issues" };
    });
  }

  return new Map(outputs.map(({ taskId, findings }) => [taskId, decideTaskFindings(taskId, findings)]));
}
