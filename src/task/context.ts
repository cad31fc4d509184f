// Data that the host fetches from GitHub for a task. The agent receives text, files and tools, but never the token.

import type { PullFeedback } from "../transcript/events.ts";
import type { Finding } from "../transcript/findings.ts";

export interface TaskContext {
  /** A short summary, appended to the prompt. Text from GitHub is marked as untrusted. */
  summary: string;
  /** `data:` URLs of the screenshots that `summary` describes. */
  images?: string[];
  /** A host directory with the full data, readable by commands. */
  directory?: string | undefined;
  /** The kind of object that triggered the run. */
  subject?: "issue" | "pull request" | "discussion" | undefined;
  /** The ids of the review threads that the agent may reply in. */
  threads?: number[];
  /** Set if the task is a comment command, which may be a question. */
  isCommand?: boolean;
  /** Set if the run responds to feedback on the task's own pull request. */
  isPullFollowUp?: boolean;
  tracker?: IssueTracker | undefined;
  previousReview?: PreviousReview | undefined;
  merge?: BaseMerge | undefined;
}

/**
 * Whether the patch of a task's previous pull request may replace a model call.
 *
 * - `reuse`: yes, if the task is unchanged.
 * - `outdated`: no, as with a changed task, because a person has changed the task's item.
 * - `if_amended`: only if a model call would undo a follow-up. An event on an issue asks for new work.
 * - `retry`: no, and the limits on follow-ups do not apply.
 */
export const REUSE_POLICIES = ["reuse", "outdated", "if_amended", "retry"] as const;
export type ReusePolicy = (typeof REUSE_POLICIES)[number];

/** The task's open pull request, or else a closed one whose patch may still be its result. */
export interface PreviousPull {
  /** Its head commit, if it is open. */
  head?: string;
  /** Its patch, rebased onto the checkout. Undefined if that conflicts. */
  patch: Buffer | undefined;
  /** Whether `patch` is the result of the same task, and needs no model call if it passes. */
  isReusable: boolean;
  /** Whether its commit's parent is the checkout's commit. */
  isOnSameBase?: boolean;
  feedback?: PullFeedback | undefined;
  /** Set if a follow-up has changed it. `transformKey` is the `computeEditsKey` of the transform that it builds on. */
  amendment?: { transformKey: string | undefined } | undefined;
  /** Downloads its logs and review threads. Set if it has CI failures or change requests. */
  loadContext?: (() => Promise<PullContext>) | undefined;
}

export interface PullContext extends Required<Pick<TaskContext, "summary" | "threads">> {
  hasCiFailures: boolean;
  /** Whether it has a change request or an open review thread. */
  hasChangeRequests: boolean;
}

/** Queries the repository's issues and pull requests. Both methods return text for the model, also on an API error. */
export interface IssueTracker {
  search(query: string, signal: AbortSignal): Promise<string>;
  read(number: number, signal: AbortSignal): Promise<string>;
}

export interface PreviousReview {
  /** The tree that was already reviewed. Undefined if the entire change must be reviewed. */
  since: string | undefined;
  findings: PreviousFinding[];
}

/** A finding of a previous review that the runner has not resolved. */
export interface PreviousFinding extends Pick<Finding, "path" | "severity" | "title"> {
  id: number;
  /** The current line number. Null if the code has changed. */
  line: number | null;
  /** False if another workflow or task reported it. */
  isFromThisTask: boolean;
  /** `dismissed`: resolved by a user. `outdated`: open, but the code has changed since. */
  state: "open" | "outdated" | "dismissed";
  /** User replies, marked as untrusted. */
  replies: string;
}

/** The checkout is git's automatic merge of `base` into `head`, with conflict markers in `conflicts`. */
export interface BaseMerge {
  head: string;
  base: string;
  conflicts: string[];
}
