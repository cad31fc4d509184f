// How feedback on a task's open pull request changes the agent's input and the task's outcome.

import { joinParagraphs } from "../lib/text.ts";
import { formatQuotedList } from "../task/change-rules.ts";
import type { PreviousPull, PullContext, TaskContext } from "../task/context.ts";
import type { PullFeedback } from "../transcript/events.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { WorkspaceChanges } from "../workspace/diff/changes.ts";
import type { TaskOutcome } from "./outcome.ts";

export interface OpenPull extends Pick<PreviousPull, "loadContext"> {
  feedback: PullFeedback;
  /** Its patch on the starting tree. Undefined if that conflicts or is outdated. */
  changes: WorkspaceChanges | undefined;
}

const formatStartingPatchNote = ({ parts }: WorkspaceChanges) =>
  `The pull request's patch is already in your files, uncommitted: ${formatQuotedList(parts.map(({ file }) => file.path))}. ` +
  "Continue from it. Your final patch replaces the pull request's commit.";

const RESTART_NOTE = "The pull request's patch is outdated, and is not in your files. Your patch replaces it.";

const CI_REQUEST =
  "Fix the causes of its CI failures, which the checks here may not reproduce, and do not weaken CI or the tests.";

const REVIEW_REQUEST =
  "Make the changes that its reviewers requested, as far as they concern this task, or say why one is mistaken.";

const REPLY_REQUEST = "Your last message is posted in the pull request: say what you did about the feedback.";

/** Adds the pull request's context to the task's own. */
export function addPullContext(
  github: TaskContext | undefined,
  { summary, threads, hasCiFailures, hasChangeRequests }: PullContext,
  { feedback, changes }: OpenPull,
): TaskContext {
  const { follow_up } = feedback;
  const startingPatch = follow_up && changes;
  return {
    ...github,
    summary: joinParagraphs(
      github?.summary,
      summary,
      "# The open pull request",
      startingPatch ? formatStartingPatchNote(startingPatch) : RESTART_NOTE,
      hasCiFailures && CI_REQUEST,
      hasChangeRequests && REVIEW_REQUEST,
      follow_up && REPLY_REQUEST,
    ),
    ...(follow_up && { threads, isPullFollowUp: true }),
  };
}

/** A task fails if its patch leaves the pull request blocked, even though it passes the task's checks. */
export function applyPullFeedback(outcome: TaskOutcome, pull: OpenPull | undefined): TaskOutcome {
  const { termination, changes } = outcome;
  if (!pull || termination.status !== "passed" || !changes) return outcome;
  const { detail, blocking, follow_up } = pull.feedback;
  const failTask = (...sentences: string[]): TaskOutcome => ({
    ...outcome,
    verified: false,
    termination: new TaskTermination("pull_request_blocked", sentences.join(" ")),
  });
  // An empty patch would close the pull request, and a later run would pay to open it again.
  if (follow_up && changes.parts.length === 0) return failTask(detail, "The follow-up reverted the entire change.");
  const isUnchanged = pull.changes?.patch.equals(changes.patch);
  if (blocking && isUnchanged)
    return failTask(detail, outcome.patch_from ? "No model was called." : "The agent changed nothing.");
  const note = follow_up ? `This run is a follow-up. ${detail}` : detail;
  return { ...outcome, termination: new TaskTermination(termination.reason, `${termination.message} ${note}`) };
}
