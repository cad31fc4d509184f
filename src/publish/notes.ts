// Messages about the outcome of publishing. An error names the setting to change.

import { getRateLimitDelaySeconds, isHttpError } from "../github/errors.ts";
import type { GitHubTarget } from "../github/target.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { Secrets } from "../lib/secrets.ts";
import { truncateMiddleForDisplay } from "../lib/truncate.ts";
import { sanitizeMarkdown } from "../report/markdown/escape.ts";
import { type PublishReason, PublishRefusal } from "./reasons.ts";
import type { TaskOutput } from "./task-output.ts";

export interface PublishNote {
  /** An error fails the command. */
  level: "notice" | "warning" | "error";
  text: string;
  /** Set if the note reports a decision not to write. */
  reason?: PublishReason | undefined;
  /** If true, the comment omits the note, since the page already shows the same information. */
  isLogOnly?: boolean;
}

export const createNotice = (text: string): PublishNote => ({ level: "notice", text });

export const createWarning = (text: string): PublishNote => ({ level: "warning", text });

export const createLogNotice = (text: string): PublishNote => ({ ...createNotice(text), isLogOnly: true });

export const skipWrite = (text: string, reason: PublishReason) => ({ notes: [{ ...createNotice(text), reason }] });

export const EMPTY_PATCH_MESSAGE = "The patch changes nothing.";

export const hasError = (notes: PublishNote[]): boolean => notes.some(({ level }) => level === "error");

const POSTPONING_REASONS: (PublishReason | undefined)[] = [
  "need_unpublished",
  "too_many_pull_requests",
  "issue_has_pull_request",
  "in_merge_queue",
];

/** Whether the task's patch was not published for a temporary reason, so that a later run must produce it again. */
export const isChangePostponed = (notes: PublishNote[]): boolean =>
  notes.some(({ reason }) => POSTPONING_REASONS.includes(reason));

export const prefixTaskId = ({ task }: TaskOutput, note: PublishNote): PublishNote => ({
  ...note,
  text: `${task.id}: ${note.text}`,
});

export const renderNote = ({ level, text }: PublishNote): string =>
  sanitizeMarkdown(level === "notice" ? text : `**${level === "error" ? "Error" : "Warning"}:** ${text}`);

/** `operation` completes the sentence "Could not ...". */
export function createFailureNote(
  operation: string,
  error: unknown,
  target: GitHubTarget,
  secrets: Secrets,
): PublishNote {
  const { level, text } = describeError(error, target);
  const reason = error instanceof PublishRefusal ? error.reason : undefined;
  return { level, reason, text: `Could not ${operation}. ${truncateMiddleForDisplay(secrets.mask(text), 1500)}` };
}

/** For an optional write, whose failure must not fail the command. */
export const createFailureWarning = (
  operation: string,
  error: unknown,
  { target, taskOutput }: { target: GitHubTarget; taskOutput: TaskOutput },
): PublishNote => ({ ...createFailureNote(operation, error, target, taskOutput.secrets), level: "warning" });

function describeError(error: unknown, target: GitHubTarget): PublishNote {
  const message = getErrorMessage(error).replace(/ - https:\/\/docs\.github\.com\S*/, "");
  const createError = (hint: string): PublishNote => ({
    level: "error",
    text: `GitHub responded: ${message.replace(/\.$/, "")}. ${hint}`,
  });
  if (!isHttpError(error)) return { level: "error", text: message };
  if (getRateLimitDelaySeconds(error) !== undefined)
    return createError("Publish the output again after the rate limit resets.");
  if (error.status === 401) return createError("The token is invalid or has expired.");
  if (/not permitted to create/.test(message)) {
    return createError(
      'Turn on "Allow GitHub Actions to create and approve pull requests" in Settings > Actions > General.',
    );
  }
  if (error.status === 403 && target.readOnly)
    return createWarning("The token of a fork's pull request is read-only. The job summary has the result.");
  if (!isHttpError(error, 403, 404)) return createError("The output is kept, so it can be published again.");
  const permissions = listRequiredPermissions(error.request?.url ?? "", target)
    .map((kind) => `\`${kind}: write\``)
    .join(" and ");
  return createError(`Grant the token ${permissions} on this repository (in a workflow, under \`permissions:\`).`);
}

function listRequiredPermissions(url: string, { pull, discussion }: GitHubTarget): string[] {
  if (/\/actions\/runs\/\d+\//.test(url)) return ["actions"];
  if (discussion && url.endsWith("/graphql")) return ["discussions"];
  // A pull request's comments and labels use the issue API's URLs.
  const isIssueResource = /\/issues(\/\d+)?(\?|$)/.test(url);
  return isIssueResource || (url.includes("/issues/") && !pull) ? ["issues", "pull-requests"] : ["pull-requests"];
}
