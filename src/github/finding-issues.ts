// The issues of `publish.issues`. Each one's marker has its finding's identity, so people may change anything else.

import { getOrCreate } from "../lib/maps.ts";
import { type FiledFinding, hashFindingName, identifyFinding } from "../task/filed-findings.ts";
import type { Task } from "../task/task.ts";
import type { ProposedIssue } from "../transcript/events.ts";
import type { GitHubApi } from "./client.ts";
import { hashKey, parseMarker } from "./comments.ts";
import type { RunnerIssue } from "./issues.ts";
import { listRunnerIssues } from "./issues.ts";
import { getFullName, type Repository } from "./target.ts";

export interface FindingIssue extends FiledFinding {
  /** Identifies the task output that the issue was opened from. */
  outputKey: string;
}

/** The items of one task share a key. */
export const computeFindingsKey = ({ id, item }: Task): string => hashKey("finding", item?.list ?? id);

/** Returns the marker's only field. URL encoding leaves no space, mention or end of comment in it. */
export function formatFindingField(finding: ProposedIssue, outputKey: string): string {
  const { path = "", line = "", nameHashes, lineHashes } = identifyFinding(finding);
  const hashes = { names: nameHashes.join("."), lines: lineHashes.join(".") };
  return `${new URLSearchParams({ output: outputKey, key: finding.key ?? "", path, line: `${line}`, ...hashes })}`;
}

export function parseFindingIssue(issue: RunnerIssue): FindingIssue {
  const fields = new URLSearchParams(parseMarker(issue)[1]);
  const readHashes = (name: string) => fields.get(name)?.split(".").filter(Boolean) ?? [];
  return {
    number: issue.number,
    title: issue.title,
    isOpen: issue.state === "open",
    outputKey: fields.get("output") ?? "",
    key: fields.get("key") || undefined,
    path: fields.get("path") || undefined,
    line: Number(fields.get("line")) || undefined,
    // The model is shown the current title, which a person may have changed.
    nameHashes: [...readHashes("names"), hashFindingName(issue.title)],
    lineHashes: readHashes("lines"),
  };
}

/** Returns a function that lists a task's issues, newest first. It reads each repository once. */
export function createFindingIssueReader(api: GitHubApi) {
  const issuesByRepository = new Map<string, Promise<Map<string | undefined, FindingIssue[]>>>();

  async function readIssuesByKey(repository: Repository) {
    const issues = await listRunnerIssues(api, repository, { state: "all" });
    const groups = Map.groupBy(issues, (issue) => parseMarker(issue)[0]);
    return new Map(groups.entries().map(([key, group]) => [key, group.map(parseFindingIssue)]));
  }

  return async (repository: Repository, task: Task): Promise<FindingIssue[]> => {
    const issuesByKey = getOrCreate(issuesByRepository, getFullName(repository), () => readIssuesByKey(repository));
    return (await issuesByKey).get(computeFindingsKey(task)) ?? [];
  };
}
