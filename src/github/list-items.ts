// Lists the items of a `for_each` over GitHub.

import { deduplicateBy } from "../lib/maps.ts";
import { joinParagraphs } from "../lib/text.ts";
import { truncateMiddleBytes } from "../lib/truncate.ts";
import {
  type GitHubItem,
  type GitHubSource,
  getItemKind,
  getSearchText,
  isCrossRepository,
} from "../task/github-items.ts";
import { isInScope, parseSearchQuery } from "../task/search-query.ts";
import { type GitHubApi, type GitHubAuth, getAuthenticatedLogin } from "./client.ts";
import { ignoreStatus } from "./errors.ts";
import { readIssue } from "./issues.ts";
import { createOpenPullLister, type PullData, readPullData, toPull } from "./pulls.ts";
import { buildSearchRequests, MAX_SEARCH_RESULTS, searchAllPages } from "./search.ts";
import { getFullName, type Repository, toRepository } from "./target.ts";
import { extractVisibleText, stripInvisibleCharacters } from "./visible-text.ts";

export interface GitHubItemList {
  items: GitHubItem[];
  /** False if GitHub timed out, or has more items than it returned. */
  isComplete: boolean;
}

export interface ListRequest {
  api: GitHubApi;
  auth: GitHubAuth;
  source: GitHubSource;
  /** The repository of the `for_each` task. It is the scope unless the search has its own. */
  defaultRepository: Repository | undefined;
  /** For a `numbers` command: the untrusted numbers to select from the search. */
  numbers?: number[] | undefined;
}

/** The context has the entire description of an issue. */
const MAX_BODY_BYTES = 4000;
const CURRENT_USER_SCOPE = /(?<=\b(?:user|owner):)@me\b/g;

export async function listGitHubItems(request: ListRequest): Promise<GitHubItemList> {
  const { source } = request;
  const list = source.alerts ? listAlerts : source.repositories === null ? searchIssues : searchRepositories;
  const { items, isComplete } = await list(request);
  const uniqueItems = deduplicateBy(items, ({ id }) => id);
  return {
    items: uniqueItems.slice(0, MAX_SEARCH_RESULTS),
    isComplete: isComplete && uniqueItems.length <= MAX_SEARCH_RESULTS,
  };
}

function requireDefaultRepository({ defaultRepository, auth }: ListRequest): Repository {
  if (defaultRepository) return defaultRepository;
  throw new Error(`The task's repository is not on ${auth.serverUrl}. Set \`repo\`, or add repo: or org: to a search`);
}

/** The clone URL is never taken from a response, so git receives the token only for the configured server. */
const createRepositoryFields = ({ auth }: ListRequest, repository: string) => ({
  repository,
  clone_url: toRepository(auth, repository).url,
});

const createTextFields = (title: string, body: string | null | undefined) => ({
  title: stripInvisibleCharacters(title),
  body: truncateMiddleBytes(extractVisibleText(body ?? ""), MAX_BODY_BYTES),
});

async function planSearch(request: ListRequest) {
  const kind = getItemKind(request.source);
  const text = getSearchText(request.source);
  // The results are compared with the scope, which requires the login.
  const login = text.match(CURRENT_USER_SCOPE) && (await getAuthenticatedLogin(request.api));
  const query = parseSearchQuery(login ? text.replace(CURRENT_USER_SCOPE, login) : text);
  const getDefaultScope = (defaultRepository: Repository) =>
    kind === "repository" ? `user:${defaultRepository.name.owner}` : `repo:${getFullName(defaultRepository)}`;
  const scopes = query.scopes.length > 0 ? query.scopes : [getDefaultScope(requireDefaultRepository(request))];
  return { kind, query, scopes, searches: buildSearchRequests(kind, query, scopes) };
}

async function searchRepositories(request: ListRequest): Promise<GitHubItemList> {
  const { scopes, searches } = await planSearch(request);
  const { results, isComplete } = await searchAllPages(searches, ({ q, page, per_page }) =>
    request.api.rest.search.repos({ q, page, per_page }),
  );
  const items = results
    .filter(({ full_name, disabled }) => !disabled && isInScope(full_name, scopes))
    .map(
      ({ full_name, name, html_url, description }): GitHubItem => ({
        kind: "repository",
        id: full_name,
        url: html_url,
        ...createRepositoryFields(request, full_name),
        name,
        description: stripInvisibleCharacters(description ?? ""),
      }),
    );
  return { items, isComplete };
}

type SearchPlan = Awaited<ReturnType<typeof planSearch>>;

const runIssueSearches = (api: GitHubApi, searches: SearchPlan["searches"]) =>
  searchAllPages(searches, (parameters) => api.rest.search.issuesAndPullRequests({ ...parameters }));

/** Reads the numbers that the trusted task lists, in any state. */
async function readListedIssues(request: ListRequest, { kind }: SearchPlan, numbers: number[]) {
  const results = [];
  for (const number of numbers) {
    const issue = await readIssue(request.api, requireDefaultRepository(request), number);
    if (Boolean(issue.pull_request) !== (kind === "pull_request"))
      throw new Error(`#${number} is ${issue.pull_request ? "a pull request" : "an issue"}`);
    results.push(issue);
  }
  return { results, isComplete: true };
}

/** Returns the results of the search that have one of `request.numbers`. */
async function searchNumbers(request: ListRequest, { kind, query, scopes, searches }: SearchPlan) {
  const { api } = request;
  const numbers = new Set(request.numbers);
  if (numbers.size === 0) return { results: [], isComplete: true };
  const search = await runIssueSearches(api, searches);
  const results = search.results.filter(({ number }) => numbers.has(number));
  // A second `created:` could replace the task's own.
  if (search.isComplete || query.tokens.some((token) => /^-?created:/i.test(token))) return { ...search, results };

  // A search has no qualifier for a number, so one beyond the first 1,000 results is found by its creation time.
  let isComplete = true;
  for (const number of numbers.difference(new Set(results.map((result) => result.number)))) {
    const issue = await readIssue(api, requireDefaultRepository(request), number).catch(ignoreStatus(404, 410));
    if (!issue) continue;
    const qualifier = `created:${issue.created_at}..${issue.created_at}`;
    const narrowed = await runIssueSearches(api, buildSearchRequests(kind, query, scopes, qualifier));
    results.push(...narrowed.results.filter((result) => result.number === number));
    isComplete &&= narrowed.isComplete;
  }
  return { results, isComplete };
}

function findIssues(request: ListRequest, plan: SearchPlan) {
  const { numbers } = request.source;
  if (Array.isArray(numbers)) return readListedIssues(request, plan, numbers);
  return numbers ? searchNumbers(request, plan) : runIssueSearches(request.api, plan.searches);
}

type IssueData = Awaited<ReturnType<typeof findIssues>>["results"][number];

const getRepositoryName = ({ repository_url }: IssueData) => repository_url.split("/").slice(-2).join("/");

export const createIssueFields = (request: ListRequest, repository: string, issue: IssueData) => ({
  id: isCrossRepository(request.source) ? `${repository}#${issue.number}` : `${issue.number}`,
  url: issue.html_url,
  ...createRepositoryFields(request, repository),
  number: issue.number,
  ...createTextFields(issue.title, issue.body),
  author: issue.user?.login ?? "",
  labels: issue.labels.flatMap((label) => (typeof label === "string" ? label : (label.name ?? []))),
  comments: issue.comments,
  updated_at: issue.updated_at,
});

/** Lists the repositories in the search's scope that may have an open pull request whose branch starts with `prefix`. */
export async function listPullRepositories(request: ListRequest, prefix: string): Promise<Repository[]> {
  if (!isCrossRepository(request.source)) return [requireDefaultRepository(request)];
  const { scopes } = await planSearch(request);
  const searches = buildSearchRequests("pull_request", parseSearchQuery(`head:${prefix}`), scopes);
  const names = new Set((await runIssueSearches(request.api, searches)).results.map(getRepositoryName));
  return [...names].filter((name) => isInScope(name, scopes)).map((name) => toRepository(request.auth, name));
}

async function searchIssues(request: ListRequest): Promise<GitHubItemList> {
  const { api, auth } = request;
  const plan = await planSearch(request);
  const { kind, scopes } = plan;
  const { results, isComplete } = await findIssues(request, plan);
  const readPull = createPullReader(api);
  const items: GitHubItem[] = [];
  for (const result of results) {
    const { number, pull_request } = result;
    const repository = getRepositoryName(result);
    // An `OR` in the query can match results that have none of the added qualifiers.
    if (!isInScope(repository, scopes) || Boolean(pull_request) !== (kind === "pull_request")) continue;
    const fields = createIssueFields(request, repository, result);
    if (pull_request) {
      const { branch, base, head, fork, closed } = toPull(await readPull(toRepository(auth, repository), number));
      items.push({ kind: "pull_request", ...fields, branch, base, head, fork, closed });
    } else items.push({ kind: "issue", ...fields });
  }
  return { items, isComplete };
}

/** A search result has no head or base. One listing has those of 100 open pull requests. */
function createPullReader(api: GitHubApi) {
  const listOpenPulls = createOpenPullLister(api);
  return async (repository: Repository, number: number): Promise<PullData> => {
    const openPulls = await listOpenPulls(repository);
    return openPulls.find((pull) => pull.number === number) ?? readPullData(api, repository, number);
  };
}

type AlertDetails = Omit<GitHubItem<"alert">, "kind" | "id" | "repository" | "clone_url">;

async function listAlerts(request: ListRequest): Promise<GitHubItemList> {
  const defaultRepository = requireDefaultRepository(request);
  const list = request.source.alerts === "dependabot" ? listDependabotAlerts : listCodeScanningAlerts;
  const items = (await list(request.api, defaultRepository)).map(
    (alert): GitHubItem => ({
      kind: "alert",
      id: `${alert.number}`,
      ...createRepositoryFields(request, getFullName(defaultRepository)),
      ...alert,
    }),
  );
  return { items, isComplete: true };
}

/** This endpoint has no `page` parameter. `paginate` follows the cursor in the Link header. */
async function listDependabotAlerts(api: GitHubApi, { name }: Repository): Promise<AlertDetails[]> {
  const alerts = await api.paginate(api.rest.dependabot.listAlertsForRepo, { ...name, state: "open", per_page: 100 });
  return alerts.map(({ number, html_url, dependency, security_advisory: advisory, security_vulnerability }) => ({
    url: html_url,
    number,
    ...createTextFields(advisory.summary, advisory.description),
    severity: advisory.severity,
    rule: advisory.ghsa_id,
    path: dependency.manifest_path ?? "",
    line: 0,
    package: security_vulnerability.package.name,
    ecosystem: security_vulnerability.package.ecosystem,
    vulnerable_versions: security_vulnerability.vulnerable_version_range,
    patched_version: security_vulnerability.first_patched_version?.identifier ?? "",
  }));
}

async function listCodeScanningAlerts(api: GitHubApi, { name }: Repository): Promise<AlertDetails[]> {
  const alerts = await api.paginate(api.rest.codeScanning.listAlertsForRepo, { ...name, state: "open", per_page: 100 });
  return alerts.map(({ number, html_url, rule, most_recent_instance: { message, location } }) => ({
    url: html_url,
    number,
    ...createTextFields(rule.description ?? rule.name ?? "", joinParagraphs(message?.text, rule.full_description)),
    severity: rule.security_severity_level ?? rule.severity ?? "",
    rule: rule.id ?? "",
    path: location?.path ?? "",
    line: location?.start_line ?? 0,
    package: "",
    ecosystem: "",
    vulnerable_versions: "",
    patched_version: "",
  }));
}
