// Searching and reading one repository's issues and pull requests, for `context: tracker`.

import { raceWithSignal } from "../../lib/abort.ts";
import { getErrorMessage } from "../../lib/errors.ts";
import { formatCount, joinParagraphs } from "../../lib/text.ts";
import { truncateMiddleBytes, truncateWithEllipsis } from "../../lib/truncate.ts";
import { wrapUntrusted } from "../../lib/untrusted.ts";
import type { IssueTracker } from "../../task/context.ts";
import type { GitHubApi } from "../client.ts";
import { listComments } from "../comments.ts";
import { getFullName, type Repository } from "../target.ts";
import { extractVisibleText, stripInvisibleCharacters } from "../visible-text.ts";
import { formatLatestPosts } from "./posts.ts";
import { readPostDetails } from "./subject.ts";

type Issue = Awaited<ReturnType<GitHubApi["rest"]["issues"]["get"]>>["data"];
type IssueSummary = Pick<Issue, "number" | "title" | "body" | "state" | "labels" | "updated_at"> & {
  pull_request?: { merged_at?: string | null };
};

/** A job's token may make 1,000 requests an hour, and publishing needs some of them. */
const MAX_CALLS = 100;
const PAGE_SIZE = 20;
const SIZE_LIMITS = { description: 10_000, post: 3000, posts: 16_000 };
const SCOPE_QUALIFIER = /(?<![\w-])-?(repo|org|user|owner):("[^"]*"|[^\s)]*)/gi;
const TYPE_QUALIFIER = /(?<![\w-])(is|type):(issue|pr|pull-request)\b/i;

/** `subjectNumber` is excluded from results, since the agent receives that issue as of the event. */
export function openTracker(api: GitHubApi, repository: Repository, subjectNumber: number | undefined): IssueTracker {
  let callCount = 0;
  // The token may have access to other repositories, which a search or a transferred issue could return.
  const isInRepository = ({ repository_url }: { repository_url: string }) =>
    repository_url.toLowerCase().endsWith(`/repos/${getFullName(repository).toLowerCase()}`);

  async function runRequest(sendRequest: () => Promise<string>, signal: AbortSignal): Promise<string> {
    if (++callCount > MAX_CALLS) return `A task may ask the tracker ${MAX_CALLS} times. Go on with what you have.`;
    return raceWithSignal(
      sendRequest().catch((error: unknown) => `GitHub refused: ${getErrorMessage(error)}`),
      signal,
    );
  }

  async function searchIssues(query: string): Promise<string> {
    const scopedQuery = `repo:${getFullName(repository)} ${query.replace(SCOPE_QUALIFIER, "").trim()}`;
    // Some tokens may search for only one kind at a time.
    const queries = TYPE_QUALIFIER.test(query)
      ? [scopedQuery]
      : [`${scopedQuery} is:issue`, `${scopedQuery} is:pull-request`];
    const pages = await Promise.all(
      queries.map((q) => api.rest.search.issuesAndPullRequests({ q, per_page: PAGE_SIZE })),
    );
    const issues = pages
      .flatMap(({ data }) => data.items)
      .filter((item) => isInRepository(item) && item.number !== subjectNumber);
    if (issues.length === 0) return "Nothing matches. Every word must match, so try fewer.";
    const hasMore = pages.some(({ data }) => data.total_count > data.items.length && data.items.every(isInRepository));
    const lines = issues.map(
      (item) =>
        `${formatHeading(item)}\n  ${truncateWithEllipsis(extractVisibleText(item.body ?? "").replace(/\s+/g, " "), 200)}`,
    );
    return `${wrapUntrusted("search", lines.join("\n"))}${hasMore ? "\nThere are more. Narrow the search to see them." : ""}`;
  }

  async function readIssue(number: number): Promise<string> {
    if (number === subjectNumber)
      return "That is the one that this run is for. Its text is in the prompt and the context directory.";
    const { data: issue } = await api.rest.issues.get({ ...repository.name, issue_number: number });
    if (!isInRepository(issue)) return `#${number} has been moved to another repository.`;
    const allComments = issue.comments > 0 ? await listComments(api, repository, number) : [];
    const details = allComments.length > 0 ? await readPostDetails(api, repository, number) : undefined;
    const comments = allComments.filter(({ node_id }) => !details?.get(node_id)?.isMinimized);
    const latest = formatLatestPosts(comments.slice(-50), SIZE_LIMITS);
    const description = joinParagraphs(
      formatHeading(issue),
      truncateMiddleBytes(extractVisibleText(issue.body ?? ""), SIZE_LIMITS.description),
    );
    const countText = `It has ${formatCount(comments.length, "comment")}${latest.length < comments.length ? ". The latest follow" : ""}.`;
    return joinParagraphs(wrapUntrusted("description", description), countText, ...latest);
  }

  return {
    search: (query, signal) => runRequest(() => searchIssues(query), signal),
    read: (number, signal) => runRequest(() => readIssue(number), signal),
  };
}

function formatHeading({ number, title, state, labels, updated_at, pull_request }: IssueSummary): string {
  const kind = `${pull_request?.merged_at ? "merged" : state} ${pull_request ? "pull request" : "issue"}`;
  const labelNames = labels.map((label) => (typeof label === "string" ? label : label.name));
  return `#${number} (${[kind, `updated ${updated_at.slice(0, 10)}`, ...labelNames].join(", ")}) ${stripInvisibleCharacters(title)}`;
}
