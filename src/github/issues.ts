import { type GitHubApi, getAuthenticatedLogin, postOnce } from "./client.ts";
import {
  filterRunnerPosts,
  formatMarker,
  type GitHubPost,
  type NewComment,
  parseMarker,
  stripMarker,
} from "./comments.ts";
import { isHttpError } from "./errors.ts";
import type { Repository } from "./target.ts";

export interface NewIssue extends NewComment {
  title: string;
  labels: string[];
}

export interface RunnerIssue extends GitHubPost {
  number: number;
  title: string;
  state: string;
  html_url: string;
}

/** The listing, unlike a search, includes an issue as soon as it is opened. It is newest first. */
const createListQuery = async (api: GitHubApi, { name }: Repository, state: "open" | "all") => ({
  ...name,
  state,
  creator: await getAuthenticatedLogin(api),
  per_page: 100,
});

const excludePulls = <Issue extends { pull_request?: unknown }>(issues: Issue[]) =>
  issues.filter((issue) => !issue.pull_request);

/** Lists the token owner's issues with a marker, matching `key` if provided. */
export async function listRunnerIssues(
  api: GitHubApi,
  repository: Repository,
  { state = "open", key }: { state?: "open" | "all"; key?: string } = {},
): Promise<RunnerIssue[]> {
  const issues = await api.paginate(api.rest.issues.listForRepo, await createListQuery(api, repository, state));
  return filterRunnerPosts(api, excludePulls(issues), key);
}

/** Like `listRunnerIssues`, for the first page of open and closed issues. */
export async function listLatestRunnerIssues(
  api: GitHubApi,
  repository: Repository,
  key: string,
): Promise<RunnerIssue[]> {
  const { data: issues } = await api.rest.issues.listForRepo(await createListQuery(api, repository, "all"));
  return filterRunnerPosts(api, excludePulls(issues), key);
}

const formatBody = ({ key, markerFields = [], text }: NewIssue) => formatMarker(key, ...markerFields) + text;

/** `findExisting` finds the issue if a request that failed has created it. */
export async function createIssue(
  api: GitHubApi,
  { name }: Repository,
  issue: NewIssue,
  findExisting: () => Promise<RunnerIssue | undefined>,
): Promise<RunnerIssue> {
  const request = { ...name, title: issue.title, body: formatBody(issue), labels: issue.labels };
  return postOnce(() => api.rest.issues.create(request), findExisting);
}

/** Creates the issue, or replaces the body of issue `number`. */
export async function upsertIssue(api: GitHubApi, repository: Repository, number: number | undefined, issue: NewIssue) {
  const findExisting = async () => (await listRunnerIssues(api, repository, { key: issue.key }))[0];
  if (!number) return createIssue(api, repository, issue, findExisting);
  const request = { ...repository.name, issue_number: number, body: formatBody(issue) };
  return (await api.rest.issues.update(request)).data;
}

/** Replaces the fields after the key in an issue's marker, and preserves the rest of its current body. */
export async function editMarkerFields(
  api: GitHubApi,
  { name }: Repository,
  issue_number: number,
  edit: (fields: string[]) => string[],
): Promise<void> {
  const { data: issue } = await api.rest.issues.get({ ...name, issue_number });
  const [key, ...fields] = parseMarker(issue);
  if (!key) return;
  const body = formatMarker(key, ...edit(fields)) + stripMarker(issue.body ?? "");
  await api.rest.issues.update({ ...name, issue_number, body });
}

/** Works for issues and pull requests. */
export const readIssue = async (api: GitHubApi, { name }: Repository, issue_number: number) =>
  (await api.rest.issues.get({ ...name, issue_number })).data;

export async function closeIssue(
  api: GitHubApi,
  { name }: Repository,
  issue_number: number,
  state_reason: "completed" | "not_planned" | "duplicate" = "completed",
): Promise<void> {
  await api.rest.issues.update({ ...name, issue_number, state: "closed", state_reason });
}

/** Works for issues and pull requests. The marker prevents the comment from being parsed as a command. */
export async function postClosingComment(
  api: GitHubApi,
  { name }: Repository,
  issue_number: number,
  text: string,
): Promise<void> {
  await api.rest.issues.createComment({ ...name, issue_number, body: formatMarker("closed") + text });
}

/** Works for issues and pull requests. */
export async function addLabels(api: GitHubApi, { name }: Repository, issue_number: number, labels: string[]) {
  await api.rest.issues.addLabels({ ...name, issue_number, labels });
}

export async function listLabelNames(api: GitHubApi, { name }: Repository, issue_number: number): Promise<string[]> {
  const labels = await api.paginate(api.rest.issues.listLabelsOnIssue, { ...name, issue_number, per_page: 100 });
  return labels.map((label) => label.name);
}

export async function removeLabel(api: GitHubApi, { name }: Repository, issue_number: number, label: string) {
  try {
    await api.rest.issues.removeLabel({ ...name, issue_number, name: label });
  } catch (error) {
    // GitHub responds with 404 if the label is already removed, but also if the token has no write access.
    const isRemoved = isHttpError(error, 404) && /label does not exist/i.test(error.message);
    if (!isRemoved) throw error;
  }
}
