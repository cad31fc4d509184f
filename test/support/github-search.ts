// The fake GitHub's searches and security alerts, with the limits that GitHub documents.
import { type ApiCall, HttpError, PAST_TIMESTAMP } from "./github-routes.ts";
import type { startGitHub } from "./github-server.ts";

type FakeGitHub = Awaited<ReturnType<typeof startGitHub>>;
type Qualifiers = Record<string, (value: string) => boolean>;

const MAX_RESULTS = 1000;

/** Evaluates `AND`, `OR` and parentheses. An unknown qualifier is an error, so that a test cannot rely on one. */
function matchesQuery(query: string, text: string, qualifiers: Qualifiers): boolean {
  const tokens: string[] = query.match(/[()]|(?:"[^"]*"|[^\s()"])+/g) ?? [];
  function evaluateTerm(token: string): boolean {
    if (token === "(") return evaluateGroup();
    const [, minus, name = "", value = ""] = /^(-?)(\w+):(.*)/.exec(token.replaceAll('"', "")) ?? [];
    if (!name) return token === "AND" || text.includes(token.replaceAll('"', ""));
    if (name === "sort") return true;
    if (!qualifiers[name]) throw new HttpError(422, `The fake has no qualifier ${name}`);
    return qualifiers[name](value) !== Boolean(minus);
  }
  function evaluateGroup(): boolean {
    const alternatives = [true];
    for (let token = tokens.shift(); token && token !== ")"; token = tokens.shift()) {
      if (token === "OR") alternatives.push(true);
      else if (!evaluateTerm(token)) alternatives[alternatives.length - 1] = false;
    }
    return alternatives.includes(true);
  }
  return evaluateGroup();
}

/** Replaces the fake's lenient issue search, and adds the other routes. Returns their state. */
export function addSearchRoutes(github: FakeGitHub) {
  const state = {
    repositories: [{ name: "acme/app" }] as { name: string; archived?: boolean; topics?: string[] }[],
    dependabotAlerts: [] as any[],
    codeScanningAlerts: [] as any[],
    /** If set, a search times out after this many results. */
    timeoutAfter: undefined as number | undefined,
  };
  const { routes, serverUrl } = github;

  function paginateResults(
    { query }: ApiCall,
    matches: object[],
    serialize: (match: any) => object,
  ): [number, unknown] {
    const [page, pageSize] = [Number(query.page ?? 1), Math.min(100, Number(query.per_page ?? 30))];
    if ((page - 1) * pageSize >= MAX_RESULTS) throw new HttpError(422, "Only the first 1000 results are available");
    const found = matches.slice(0, state.timeoutAfter);
    const items = found.slice((page - 1) * pageSize, page * pageSize).map(serialize);
    return [200, { total_count: found.length, incomplete_results: state.timeoutAfter !== undefined, items }];
  }

  function createScopeQualifiers(repository: string): Qualifiers {
    const isOwner = (owner: string) => repository.startsWith(`${owner}/`);
    const { archived = false } = state.repositories.find(({ name }) => name === repository) ?? {};
    return { repo: (name) => name === repository, org: isOwner, user: isOwner, archived: (is) => is === `${archived}` };
  }

  routes["GET /search/issues"] = (call) => {
    const { q = "", advanced_search } = call.query;
    if (!/\bis:(issue|pull-request)\b/.test(q)) throw new HttpError(422, "Query must include a type");
    if (/[()]/.test(q.replace(/"[^"]*"/g, "")) && advanced_search !== "true")
      throw new HttpError(422, "Validation Failed");
    const matches = [...github.issues, ...github.pulls].filter((issue) =>
      matchesQuery(q, `${issue.title} ${issue.body}`, {
        ...createScopeQualifiers(issue.repo),
        is: (value) => [issue.state, issue.head ? "pull-request" : "issue"].includes(value),
        created(range) {
          const [start = "", end = ""] = range.split("..");
          const { created_at = PAST_TIMESTAMP } = issue;
          return start <= created_at && created_at <= end;
        },
        head: (prefix) => issue.head?.startsWith(prefix) ?? false,
        label: (name) => issue.labels?.includes(name) ?? false,
      }),
    );
    const serialize = ({ repo, number, updated_at = PAST_TIMESTAMP }: any) => {
      const [owner, name] = repo.split("/");
      const params = { owner, repo: name, issue_number: `${number}` };
      const [, issue] = routes["GET /repos/{owner}/{repo}/issues/{issue_number}"]!({ ...call, params });
      return { ...(issue as object), updated_at };
    };
    return paginateResults(call, matches, serialize);
  };

  routes["GET /search/repositories"] = (call) => {
    const matches = state.repositories.filter(({ name, topics = [] }) =>
      matchesQuery(call.query.q ?? "", name, {
        ...createScopeQualifiers(name),
        topic: (topic) => topics.includes(topic),
      }),
    );
    const serialize = ({ name: full_name, archived = false }: any) => ({
      ...{ full_name, name: full_name.split("/")[1], archived, disabled: false },
      ...{ html_url: `${serverUrl}/${full_name}`, description: null },
    });
    return paginateResults(call, matches, serialize);
  };

  function listAlerts(alerts: any[], scope: string, { query }: ApiCall) {
    if (!github.scopes.includes(scope)) throw new HttpError(403, "Resource not accessible by integration");
    return alerts.filter((alert) => [undefined, alert.state].includes(query.state));
  }

  routes["GET /repos/{owner}/{repo}/code-scanning/alerts"] = (call) => [
    200,
    listAlerts(state.codeScanningAlerts, "security-events", call),
  ];

  routes["GET /repos/{owner}/{repo}/dependabot/alerts"] = (call) => {
    const { query, params } = call;
    if (query.page) throw new HttpError(400, "Pagination using the `page` parameter is not supported");
    const alerts = listAlerts(state.dependabotAlerts, "vulnerability-alerts", call);
    const start = query.after ? Number(atob(query.after)) : 0;
    const end = start + Math.min(100, Number(query.per_page ?? 30));
    const nextQuery = new URLSearchParams({ ...query, after: btoa(`${end}`) });
    const nextUrl = `${github.apiUrl}/repos/${params.owner}/${params.repo}/dependabot/alerts?${nextQuery}`;
    return [200, alerts.slice(start, end), end < alerts.length ? { link: `<${nextUrl}>; rel="next"` } : {}];
  };

  function addDependabotAlert(name: string) {
    const number = state.dependabotAlerts.length + 1;
    const dependency = { ecosystem: "npm", name };
    state.dependabotAlerts.push({
      ...{ number, state: "open", html_url: `${serverUrl}/acme/app/security/dependabot/${number}` },
      dependency: { package: dependency, manifest_path: "package-lock.json" },
      security_advisory: {
        ghsa_id: "GHSA-abcd",
        severity: "high",
        summary: `A flaw in ${name}`,
        description: "ADVICE",
      },
      security_vulnerability: {
        ...{ package: dependency, severity: "high", vulnerable_version_range: "< 2.0.1" },
        first_patched_version: { identifier: "2.0.1" },
      },
    });
    return state.dependabotAlerts.at(-1);
  }

  function addCodeScanningAlert(path: string) {
    const number = state.codeScanningAlerts.length + 1;
    state.codeScanningAlerts.push({
      ...{ number, state: "open", html_url: `${serverUrl}/acme/app/security/code-scanning/${number}` },
      rule: { id: "js/zipslip", severity: "error", security_severity_level: "high", description: "Path traversal" },
      most_recent_instance: { message: { text: "UNSANITIZED-PATH" }, location: { path, start_line: 1 } },
    });
    return state.codeScanningAlerts.at(-1);
  }

  return Object.assign(state, { addDependabotAlert, addCodeScanningAlert });
}
