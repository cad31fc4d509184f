// Classifies the errors of GitHub's API.

interface HttpError extends Error {
  status: number;
  request?: { url: string };
  response?: { headers: Record<string, string | undefined> };
}

export const isHttpError = (error: unknown, ...statuses: number[]): error is HttpError =>
  error instanceof Error && "status" in error && (statuses.length === 0 || statuses.includes(Number(error.status)));

/** Returns the seconds to wait if `error` is a rate limit (status 403 or 429), and otherwise undefined. */
export function getRateLimitDelaySeconds(error: unknown): number | undefined {
  if (!isHttpError(error, 403, 429)) return undefined;
  const headers = error.response?.headers ?? {};
  if (headers["retry-after"]) return Number(headers["retry-after"]);
  if (headers["x-ratelimit-remaining"] === "0") return Number(headers["x-ratelimit-reset"]) - Date.now() / 1000 + 1;
  return error.status === 429 || /rate limit/i.test(error.message) ? 60 : undefined;
}

/** Returns a rejection handler that resolves to undefined for `statuses`, and rethrows any other error. */
export const ignoreStatus =
  (...statuses: number[]) =>
  (error: unknown) =>
    isHttpError(error, ...statuses) ? undefined : Promise.reject(error);

/** Like `ignoreStatus`, for a permission that the token lacks. GitHub also uses 403 for a rate limit. */
export const ignorePermissionError = (error: unknown) =>
  isHttpError(error, 403, 404) && getRateLimitDelaySeconds(error) === undefined ? undefined : Promise.reject(error);

/** The `type` or `extensions.code` of a GraphQL error for a token that lacks access, or a server that lacks a field. */
const UNAVAILABLE_CODE = /^(FORBIDDEN|INSUFFICIENT_SCOPES|NOT_FOUND|undefinedField|argumentNotAccepted)$/;
type GraphqlError = { type?: string; extensions?: { code?: string } };

/** Like `ignorePermissionError`, and also for a GraphQL query that no retry with this token and server can answer. */
export function ignoreUnavailableError(error: { errors?: GraphqlError[] }) {
  const codes = error.errors?.map(({ type, extensions }) => type ?? extensions?.code ?? "");
  return codes?.every((code) => UNAVAILABLE_CODE.test(code)) ? undefined : ignorePermissionError(error);
}
