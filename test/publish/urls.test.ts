import { expect, test } from "@jest/globals";
import { createGitHubAuth } from "../../src/github/client.ts";
import { parseRepositoryName } from "../../src/github/target.ts";

test.each([
  [{}, "https://github.com", "https://api.github.com"],
  [{ GITHUB_API_URL: "https://git.example/api/v3/" }, "https://git.example", "https://git.example/api/v3"],
  [{ GITHUB_SERVER_URL: "https://git.example" }, "https://git.example", "https://git.example/api/v3"],
  [{ GITHUB_API_URL: "https://api.git.example/api/v3" }, "https://api.git.example", "https://api.git.example/api/v3"],
  [{ GITHUB_SERVER_URL: "https://acme.ghe.com" }, "https://acme.ghe.com", "https://api.acme.ghe.com"],
  [{ GITHUB_API_URL: "https://api.acme.ghe.com" }, "https://acme.ghe.com", "https://api.acme.ghe.com"],
])("derives the server and API URLs from %j", (env, serverUrl, apiUrl) => {
  expect(createGitHubAuth(env, "")).toMatchObject({ serverUrl, apiUrl });
});

test.each([
  ["https://github.com/acme/app.git", "acme/app"],
  ["https://user@github.com/acme/app.js/", "acme/app.js"],
  ["git@github.com:acme/app.git", "acme/app"],
  ["ssh://git@github.com:22/acme/app", "acme/app"],
  ["https://github.com.example/acme/app", undefined],
  ["/srv/acme/app.git", undefined],
])("parses the remote %s as %s", (remote, name) => {
  expect(parseRepositoryName(remote, "https://github.com")).toBe(name);
});
