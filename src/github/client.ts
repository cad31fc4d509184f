import { setTimeout as sleep } from "node:timers/promises";
import { getOctokit } from "@actions/github";
import { Git } from "../git/client.ts";
import { getGitHubToken, getGitHubUrls } from "../git/github-server.ts";
import { findRepositoryAtRoot } from "../git/location.ts";
import { initRepository } from "../git/remote.ts";
import { runWithTimeout } from "../lib/abort.ts";
import type { Env } from "../lib/env.ts";
import { ignoreError } from "../lib/errors.ts";
import { getRateLimitDelaySeconds, ignoreUnavailableError, isHttpError } from "./errors.ts";
import { stripBotSuffix } from "./people.ts";
import { createWritePacer, isWriteRequest } from "./write-pacer.ts";

/** GitHub's base URLs and access token. */
export interface GitHubAuth {
  apiUrl: string;
  serverUrl: string;
  token: string;
  /** The host's environment, for git. */
  env: Env;
}

export type GitHubApi = ReturnType<typeof getOctokit>;

const MAX_RETRIES = 3;
/** Later versions remove `merge_commit_sha`, and the default for unversioned requests will change. */
const API_VERSION = "2022-11-28";
const REQUEST_TIMEOUT_MS = 30_000;
/** Also covers a body that the caller streams after the request has resolved, such as a job log. */
const DOWNLOAD_TIMEOUT_MS = 10 * 60_000;
const PROBE_TIMEOUT_MS = 3000;
const MAX_RETRY_DELAY_SECONDS = 300;

export const createGitHubAuth = (env: Env, token: string): GitHubAuth => ({ ...getGitHubUrls(env), token, env });

export const readAuthFromEnv = (env: Env): GitHubAuth => createGitHubAuth(env, getGitHubToken(env));

/** Returns a git client that uses `token`. LFS files stay pointers, since publishing does not need their content. */
export function openGit(directory: string, { env, token }: GitHubAuth): Git {
  // In a container job another user owns the checkout, and git rejects it unless GIT_DIR is explicit.
  const repository = findRepositoryAtRoot(directory);
  const variables = {
    GIT_LFS_SKIP_SMUDGE: "1",
    ...(repository && { GIT_DIR: repository.gitDir, GIT_WORK_TREE: repository.root }),
  };
  return new Git(directory, { env: { ...env, GITHUB_TOKEN: token } }, { variables });
}

/** Creates an empty repository that borrows objects from the checkout at `reference`, if provided. */
export async function createScratchRepository(directory: string, auth: GitHubAuth, reference?: string): Promise<Git> {
  const git = openGit(directory, auth);
  await initRepository(git, reference ? openGit(reference, auth) : undefined);
  return git;
}

const isServerError = (error: unknown) => isHttpError(error) && error.status >= 500;

/** Resolves to an empty list if the token or the server does not support `listing`. A transient failure is rethrown. */
export const listIfAvailable = async <Item>(listing: Promise<Item[]>): Promise<Item[]> =>
  (await listing.catch((error) => ignoreUnavailableError(error) ?? ignoreError(error))) ?? [];

/** Sends a non-idempotent POST. After a 5xx it may have succeeded, so `findExisting` runs before the retry. */
export async function postOnce<Created, Existing>(
  post: () => Promise<{ data: Created }>,
  findExisting: () => Promise<Existing | undefined>,
) {
  try {
    return (await post()).data;
  } catch (error) {
    if (!isServerError(error)) throw error;
    return (await findExisting()) ?? (await post()).data;
  }
}

/** `log` receives a message before a long wait for a rate limit. */
export function createGitHubApi({ token, apiUrl }: GitHubAuth, log?: (message: string) => void): GitHubApi {
  const waitBeforeWrite = createWritePacer(log);
  const api = getOctokit(token, { baseUrl: apiUrl });
  api.hook.wrap("request", async (request, options) => {
    options.headers["x-github-api-version"] = API_VERSION;
    const reason = new Error(`GitHub did not respond within ${REQUEST_TIMEOUT_MS / 1000} seconds`);
    for (let retryCount = 0; ; retryCount++) {
      if (isWriteRequest(options)) await waitBeforeWrite();
      try {
        const timeout = { timeoutMs: REQUEST_TIMEOUT_MS, signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS), reason };
        return await runWithTimeout(timeout, async (signal) => {
          options.request = { ...options.request, signal };
          return request(options);
        });
      } catch (error) {
        // `postOnce` retries a POST that writes.
        const isRetryable = isServerError(error) && !(options.method === "POST" && isWriteRequest(options));
        const delaySeconds = isRetryable ? retryCount ** 2 : getRateLimitDelaySeconds(error);
        if (retryCount === MAX_RETRIES || delaySeconds === undefined || !(delaySeconds <= MAX_RETRY_DELAY_SECONDS))
          throw error;
        await sleep(Math.max(0, delaySeconds * 1000));
      }
    }
  });
  return api;
}

/** Whether GitHub responds, with any status, to one request within `PROBE_TIMEOUT_MS`. */
export async function isGitHubReachable(
  { token, apiUrl }: GitHubAuth,
  name: { owner: string; repo: string },
): Promise<boolean> {
  try {
    const request = { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) };
    await getOctokit(token, { baseUrl: apiUrl }).rest.repos.get({ ...name, request });
    return true;
  } catch (error) {
    ignoreError(error);
    return isHttpError(error) && error.response !== undefined;
  }
}

const loginCache = new WeakMap<GitHubApi, string>();

/** Returns the login of the token's owner, cached per client. */
export async function getAuthenticatedLogin(api: GitHubApi): Promise<string> {
  const login = loginCache.get(api) ?? (await fetchLogin(api));
  loginCache.set(api, login);
  return login;
}

/** An app installation token cannot call `GET /user`, but can query `viewer` through GraphQL. */
async function fetchLogin(api: GitHubApi): Promise<string> {
  try {
    return (await api.rest.users.getAuthenticated()).data.login;
  } catch (error) {
    if (!isHttpError(error, 403, 404)) throw error;
    const response = await api.graphql<{ viewer?: { login: string } }>("{ viewer { login } }").catch(ignoreError);
    return `${stripBotSuffix(response?.viewer?.login ?? "github-actions")}[bot]`;
  }
}
