import type { Env } from "../lib/env.ts";

/** Derives a missing URL from the other. On GitHub Enterprise Server, the API is at `/api/v3` on the same host. */
export function getGitHubUrls(env: Env): { apiUrl: string; serverUrl: string } {
  const [api, server] = [env.GITHUB_API_URL, env.GITHUB_SERVER_URL].map((url) => url?.replace(/\/+$/, ""));
  const serverUrl = server || api?.replace(/\/api\/v3$|(?<=:\/\/)api\.(?!.*\/api\/v3$)/, "") || "https://github.com";
  const isGitHubHosted = /^https:\/\/(github\.com|[\w-]+\.ghe\.com)$/.test(serverUrl);
  const apiUrl = api || (isGitHubHosted ? serverUrl.replace("://", "://api.") : `${serverUrl}/api/v3`);
  return { apiUrl, serverUrl };
}

/** Returns "" if neither variable is set. */
export const getGitHubToken = (env: Env): string => env.GITHUB_TOKEN?.trim() || env.GH_TOKEN?.trim() || "";
