// Builds the context of an item of a `for_each` over GitHub.

import { getErrorMessage } from "../../lib/errors.ts";
import { joinParagraphs } from "../../lib/text.ts";
import { wrapUntrusted } from "../../lib/untrusted.ts";
import type { TaskContext } from "../../task/context.ts";
import type { GitHubItem } from "../../task/github-items.ts";
import type { Task } from "../../task/task.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { computeItemKey } from "../comments.ts";
import { readIssue } from "../issues.ts";
import { listAssignees } from "../people.ts";
import type { GitHubTarget } from "../target.ts";
import type { ContextSection } from "./posts.ts";
import { type EventSubject, readSubjectPosts } from "./subject.ts";
import { buildSubjectContext, type SubjectContext } from "./subject-context.ts";
import { type ContextRequest, collectContext } from "./task-context.ts";

export async function collectItemContext(
  task: Task,
  item: GitHubItem,
  target: GitHubTarget,
  request: ContextRequest,
): Promise<TaskContext> {
  const { sections = [], ...subjectContext } = await readItemSections(task, item, target, request).catch((error) => {
    throw new TaskTermination("github_error", `Could not read ${item.url}: ${getErrorMessage(error)}`);
  });
  const context = await collectContext(task, {
    ...request,
    sections: [...sections, ...(request.sections ?? [])],
    repository: target.repository,
    subjectNumber: target.number,
  });
  return { ...context, ...subjectContext };
}

async function readItemSections(
  task: Task,
  item: GitHubItem,
  target: GitHubTarget,
  { api, auth, checkout }: ContextRequest,
): Promise<SubjectContext> {
  if (item.kind === "repository") return {};
  if (item.kind === "alert") return { sections: [buildAlertSection(item)] };
  const issue = await readIssue(api, target.repository, item.number);
  const subject: EventSubject = {
    kind: item.kind === "issue" ? "issue" : "pull request",
    number: item.number,
    title: issue.title,
    body: issue.body ?? "",
    author: item.author,
    labels: item.labels,
    assignees: listAssignees(issue),
    // The item's revision covers every post so far, so the model must receive them all.
    triggeredAtMs: Infinity,
  };
  const posts = await readSubjectPosts(api, target.repository, subject);
  // A result that lacks part of the discussion would still count as done.
  if (posts.failedListings.length > 0) throw new Error(`its ${posts.failedListings.join(" and ")} are unavailable.`);
  const reviewKey = computeItemKey(task.id);
  return buildSubjectContext(task, { api, auth, target, subject, posts, pullCheckout: checkout, reviewKey });
}

function buildAlertSection(alert: GitHubItem<"alert">): ContextSection {
  const facts = {
    Severity: alert.severity,
    [alert.package ? "Advisory" : "Rule"]: alert.rule,
    File: alert.line ? `${alert.path}:${alert.line}` : alert.path,
    Package: alert.package && `${alert.package} (${alert.ecosystem})`,
    "Vulnerable versions": alert.vulnerable_versions,
    "First patched version": alert.package && (alert.patched_version || "none"),
  };
  const factLines = Object.entries(facts).flatMap(([name, value]) => (value ? `${name}: ${value}` : []));
  const details = wrapUntrusted("alert", joinParagraphs(alert.title, factLines.join("\n"), alert.body));
  // On GitHub, "#1" would link to an issue.
  return {
    summary: `This run is for the security alert ${alert.url}. Refer to it by that URL.\n${details}`,
    files: {},
  };
}
