import fs from "node:fs";
import { afterEach, expect, test } from "@jest/globals";
import { createGitHubApi } from "../../src/github/client.ts";
import { listGitHubItems } from "../../src/github/list-items.ts";
import { toRepository } from "../../src/github/target.ts";
import type { GitHubSource } from "../../src/task/github-items.ts";
import { HttpError } from "../support/github-routes.ts";
import { addSearchRoutes } from "../support/github-search.ts";
import { startGitHub, TOKEN } from "../support/github-server.ts";

const cleanups: (() => void)[] = [];
afterEach(() => {
  for (const cleanup of cleanups.splice(0)) cleanup();
});

async function startSearchableGitHub() {
  const directory = fs.mkdtempDisposableSync("/var/tmp/runner-test-");
  const github = await startGitHub(directory.path);
  cleanups.push(github.close, directory.remove);
  const search = addSearchRoutes(github);
  const auth = { apiUrl: github.apiUrl, serverUrl: github.serverUrl, token: TOKEN, env: {} };

  function addIssues(count: number, fields: object = {}) {
    for (let index = 0; index < count; index++)
      github.issues.push({ repo: "acme/app", number: github.issues.length + 1, state: "open", ...fields });
  }

  async function listItems(keys: Partial<GitHubSource>) {
    const source = {
      issues: null,
      pullRequests: null,
      repositories: null,
      alerts: null,
      numbers: null,
      max: null,
      ...keys,
    };
    const list = await listGitHubItems({
      api: createGitHubApi(auth),
      auth,
      source,
      defaultRepository: toRepository(auth, "acme/app"),
    });
    return { ...list, ids: list.items.map(({ id }) => id) };
  }
  return { github, search, addIssues, listItems };
}

test.each([
  ["label:bug", ["1"]],
  ["", ["1", "2"]],
  ["label:bug is:closed", ["3"]],
  ["label:bug OR label:docs", ["1", "2"]],
  ['"repo:acme/lib"', []],
  ["label:bug -repo:acme/lib", ["1"]],
  ["label:bug repo:acme/lib", ["acme/lib#4"]],
  ["label:bug repo:acme/app repo:acme/lib", ["acme/app#1", "acme/lib#4"]],
  ["label:bug org:acme", ["acme/app#1", "acme/lib#4"]],
  ["org:acme archived:true", ["acme/old#5"]],
  ["repo:acme/lib OR label:bug", ["acme/lib#4"]],
])("the issue search %j lists only the items in its scope", async (issues, expectedIds) => {
  const { search, addIssues, listItems } = await startSearchableGitHub();
  search.repositories.push({ name: "acme/old", archived: true });
  addIssues(1, { labels: ["bug"] });
  addIssues(1, { labels: ["docs"] });
  addIssues(1, { labels: ["bug"], state: "closed" });
  for (const repo of ["acme/lib", "acme/old", "them/app"]) addIssues(1, { labels: ["bug"], repo });
  expect(await listItems({ issues })).toMatchObject({ ids: expectedIds, isComplete: true });
});

test.each([
  { issueCount: 200, expectedCount: 200, isComplete: true },
  { issueCount: 1000, expectedCount: 1000, isComplete: true },
  { issueCount: 1001, expectedCount: 1000, isComplete: false },
])("a search with $issueCount results lists $expectedCount", async ({ issueCount, expectedCount, isComplete }) => {
  const { github, addIssues, listItems } = await startSearchableGitHub();
  addIssues(issueCount);
  expect(await listItems({ issues: "" })).toMatchObject({ ids: { length: expectedCount }, isComplete });
  expect(github.calls).toHaveLength(expectedCount / 100);
});

test("a search that times out is incomplete", async () => {
  const { search, addIssues, listItems } = await startSearchableGitHub();
  addIssues(3);
  search.timeoutAfter = 2;
  expect(await listItems({ issues: "" })).toMatchObject({ ids: ["1", "2"], isComplete: false });
});

test("a search is incomplete if a result leaves it between two pages", async () => {
  const { github, addIssues, listItems } = await startSearchableGitHub();
  addIssues(150);
  const searchIssues = github.routes["GET /search/issues"]!;
  github.routes["GET /search/issues"] = (call) => {
    if (call.query.page === "2") github.issues[0].state = "closed";
    return searchIssues(call);
  };
  expect(await listItems({ issues: "" })).toMatchObject({ isComplete: false });
});

test("a search continues after a rate limit", async () => {
  const { github, addIssues, listItems } = await startSearchableGitHub();
  addIssues(1);
  github.faults.push({ route: /search/, error: new HttpError(403, "rate limit", { "retry-after": "0" }) });
  expect(await listItems({ issues: "" })).toMatchObject({ ids: ["1"] });
});

test("a repository search covers the owner's repositories that are not archived", async () => {
  const { github, search, listItems } = await startSearchableGitHub();
  const topics = ["node"];
  search.repositories.push({ name: "acme/lib", topics }, { name: "acme/old", topics, archived: true });
  search.repositories.push({ name: "them/app", topics });
  expect(await listItems({ repositories: "topic:node" })).toMatchObject({
    items: [{ id: "acme/lib", name: "lib", clone_url: `${github.serverUrl}/acme/lib.git` }],
  });
});

test("user:@me is the token's owner", async () => {
  const { github, listItems } = await startSearchableGitHub();
  github.viewer = { login: "acme", type: "User" };
  expect(await listItems({ repositories: "user:@me" })).toMatchObject({ ids: ["acme/app"] });
});

test("follows the cursor through the open Dependabot alerts", async () => {
  const { github, search, listItems } = await startSearchableGitHub();
  github.scopes.push("vulnerability-alerts");
  for (let index = 0; index < 205; index++) search.addDependabotAlert(`package-${index}`);
  search.dependabotAlerts[0].state = "fixed";
  const { items } = await listItems({ alerts: "dependabot" });
  expect(items).toHaveLength(204);
  expect(items.at(-1)).toMatchObject({ number: 205, package: "package-204", patched_version: "2.0.1" });
});

test("lists a code scanning alert with its rule and location", async () => {
  const { github, search, listItems } = await startSearchableGitHub();
  github.scopes.push("security-events");
  search.addCodeScanningAlert("a.js");
  expect(await listItems({ alerts: "code_scanning" })).toMatchObject({
    items: [{ rule: "js/zipslip", severity: "high", path: "a.js", line: 1, body: "UNSANITIZED-PATH" }],
  });
});
