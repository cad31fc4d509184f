// Plans `publish.issues`: one issue for each finding that has none yet.

import type { GitHubApi } from "../github/client.ts";
import { hashKey, MAX_BODY_LENGTH, parseMarker } from "../github/comments.ts";
import {
  computeFindingsKey,
  createFindingIssueReader,
  type FindingIssue,
  formatFindingField,
  parseFindingIssue,
} from "../github/finding-issues.ts";
import { createIssue, listLatestRunnerIssues } from "../github/issues.ts";
import { getFullName } from "../github/target.ts";
import { getOrCreate } from "../lib/maps.ts";
import { formatCount, joinParagraphs } from "../lib/text.ts";
import { renderInlineCode } from "../report/markdown/escape.ts";
import { renderFooter } from "../report/markdown/fragments.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import { FindingIndex, formatAlreadyFiled, identifyFinding, MAX_FINDING_COUNT } from "../task/filed-findings.ts";
import type { ProposedIssue } from "../transcript/events.ts";
import { formatNameLists, sanitizeTitle } from "./change-text.ts";
import { decideFindings, type FindingsFacts } from "./decide-findings.ts";
import { createLogNotice, createNotice, createWarning, type PublishNote } from "./notes.ts";
import { addFixedAssignees } from "./plan-assignees.ts";
import { renderProposal } from "./plan-proposals.ts";
import type { FindingsPlan, PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { allowsProposals, getStartCommit, type TaskOutput } from "./task-output.ts";

const MAX_FINDING_BYTES = MAX_BODY_LENGTH / 2;
const MAX_FIELD_LENGTH = 500;

/** The result is untrusted, so this bounds the fields that go into a marker. */
function listFindings(taskOutput: TaskOutput): ProposedIssue[] {
  const findings = (allowsProposals(taskOutput) && taskOutput.result.proposals?.issues) || [];
  return findings.slice(0, MAX_FINDING_COUNT).map((finding) => ({
    ...finding,
    key: finding.key?.slice(0, MAX_FIELD_LENGTH),
    path: finding.path?.slice(0, MAX_FIELD_LENGTH) || undefined,
    line_hashes: finding.line_hashes?.filter((hash) => /^[\da-f]{12}$/.test(hash)),
  }));
}

/** A resumed thread has the same start time, but more steps. */
const computeOutputKey = ({ task, result }: TaskOutput) => hashKey(task.id, result.started_at, result.steps);

const getGroupKey = ({ task }: TaskOutput) => `${computeFindingsKey(task)} ${task.repo}`;

/** The items of one task share their cap and their issues in a repository, so they are decided together, and once. */
export function createFindingsDecider(api: GitHubApi, allOutputs: TaskOutput[]): PlanContext["decideGroupFindings"] {
  const readIssues = createFindingIssueReader(api);
  const groupPlans = new Map<string, Promise<FindingsPlan>>();
  return ({ taskOutput, target, isOffline }, max) => {
    const groupKey = getGroupKey(taskOutput);
    return getOrCreate(groupPlans, groupKey, async () => {
      const outputs = allOutputs
        .filter((other) => other.task.repo === taskOutput.task.repo && getGroupKey(other) === groupKey)
        .map((other) => ({ taskId: other.task.id, outputKey: computeOutputKey(other), findings: listFindings(other) }));
      // An offline dry run cannot tell which findings have an issue.
      const facts = { max, outputs, filed: isOffline ? [] : await readIssues(target.repository, taskOutput.task) };
      return { facts, decisions: decideFindings(facts) };
    });
  };
}

export async function planFindings(context: PlanContext): Promise<PlanPart> {
  const { task } = context.taskOutput;
  const settings = task.publish.issues;
  if (!settings || listFindings(context.taskOutput).length === 0) return {};
  const { facts, decisions } = await context.decideGroupFindings(context, settings.max);
  const writes: PlannedWrite[] = [];
  const notes: PublishNote[] = [];
  const deferredTitles: string[] = [];
  for (const decision of decisions.get(task.id) ?? []) {
    const { finding, reason } = decision;
    const title = formatTitle(finding, context);
    if (decision.action === "open") writes.push(createIssueWrite(context, finding, settings, facts));
    else if (decision.reason === "max_issues") deferredTitles.push(title);
    else {
      const text =
        decision.reason === "already_filed"
          ? formatAlreadyFiled(title, decision.number)
          : `${JSON.stringify(title)} is also a finding of ${decision.taskId}.`;
      notes.push({ ...createLogNotice(text), reason });
    }
  }
  if (deferredTitles.length > 0) {
    const text =
      `\`publish.issues.max\` is ${settings.max}, so no issue is opened for ${formatCount(deferredTitles.length, "finding")}: ` +
      `${formatQuotedList(deferredTitles)}. The full text is in \`proposals.issues\` in result.json.`;
    notes.push({ ...createWarning(text), reason: "max_issues" });
  }
  return { writes, notes };
}

const formatTitle = ({ title }: ProposedIssue, context: PlanContext) =>
  sanitizeTitle(title, context) || "Untitled finding";

function createIssueWrite(
  context: PlanContext,
  finding: ProposedIssue,
  { labels, assignees }: { labels: string[]; assignees: string[] },
  facts: FindingsFacts,
): PlannedWrite {
  const { api, taskOutput, target, links, isOffline } = context;
  const title = formatTitle(finding, context);
  const body = renderProposal(finding.body, context, MAX_FINDING_BYTES);
  const text = joinParagraphs(renderLocation(context, finding), body, renderFooter([], links));
  const key = computeFindingsKey(taskOutput.task);
  const field = formatFindingField(finding, computeOutputKey(taskOutput));

  /** Finds an issue that was opened since the plan was made: by a concurrent run, or by a request that failed. */
  async function findNewIssue() {
    const issues = await listLatestRunnerIssues(api, target.repository, key);
    const isUnplanned = ({ number, outputKey }: FindingIssue) =>
      !facts.filed.some((filed) => filed.number === number) &&
      !facts.outputs.some((output) => output.outputKey === outputKey);
    const identity = identifyFinding(finding);
    const index = new FindingIndex(issues.map(parseFindingIssue).filter(isUnplanned));
    const match = index.matchFindings([identity]).get(identity);
    return issues.find((issue) => issue.number === match?.number || parseMarker(issue)[1] === field);
  }

  return {
    action: isOffline ? "open an issue, unless its finding has one" : "open an issue",
    reason: "proposed",
    details: [title, ...formatNameLists({ labels, assignees }), text],
    async execute() {
      const existing = await findNewIssue();
      if (existing) return { note: createLogNotice(formatAlreadyFiled(title, existing.number)) };
      const issue = { key, markerFields: [field], title, labels, text };
      const { html_url, number } = await createIssue(api, target.repository, issue, findNewIssue);
      return {
        note: createNotice(`Opened ${html_url}`),
        extraNotes: await addFixedAssignees(context, number, assignees),
      };
    },
  };
}

/** Links to the starting commit, provided that the line numbers are that commit's. */
function renderLocation({ auth, taskOutput, target }: PlanContext, { path, line }: ProposedIssue): string {
  if (!path) return "";
  const label = renderInlineCode(line ? `${path}:${line}` : path);
  const { result, patchBytes } = taskOutput;
  const commit = getStartCommit(taskOutput);
  const segments = path.toWellFormed().split("/");
  const isModified = result.start?.uncommitted || result.needs?.length || patchBytes > 0;
  if (!commit || isModified || segments.includes("..")) return label;
  const encodedPath = segments.map(encodeURIComponent).join("/").replaceAll("(", "%28").replaceAll(")", "%29");
  const url = `${auth.serverUrl}/${getFullName(target.repository)}/blob/${commit}/${encodedPath}`;
  return `[${label}](${url}${line ? `#L${line}` : ""})`;
}
