// The input and output of the planners.

import type { GitHubApi, GitHubAuth } from "../github/client.ts";
import type { ListedPull } from "../github/pulls.ts";
import type { GitHubTarget } from "../github/target.ts";
import type { Secrets } from "../lib/secrets.ts";
import type { RunLinks } from "../report/markdown/fragments.ts";
import type { Task } from "../task/task.ts";
import type { PullRequestRecord } from "../transcript/events.ts";
import type { Finding } from "../transcript/findings.ts";
import type { PlannedBranch, RepositoryAccess } from "./branch.ts";
import type { FindingDecision, FindingsFacts } from "./decide-findings.ts";
import type { PublishNote } from "./notes.ts";
import type { PublishReason } from "./reasons.ts";
import type { TaskOutput } from "./task-output.ts";

export interface Publisher {
  api: GitHubApi;
  auth: GitHubAuth;
  /** The host's secrets. Each `TaskOutput` also has those of its task. */
  secrets: Secrets;
  links: RunLinks;
}

export interface PlanRequest {
  /** `target` is undefined if the task's repository is not on GitHub. */
  tasks: {
    taskOutput: TaskOutput;
    target: GitHubTarget | undefined;
    reviewKey: string;
    /** Set for a task that has a comment of its own, on `target`. */
    commentKey?: string | undefined;
  }[];
  /** `key` identifies the comment across runs. */
  comment: { target: GitHubTarget | undefined; key: string };
  /** Set for a dry run that cannot read from GitHub. `pullNumber` then replaces `target.pull`. */
  offline?: { pullNumber: number | undefined };
}

/** The input of each planner. Planners do not modify it. */
export interface PlanContext extends Publisher, RepositoryAccess {
  taskOutput: TaskOutput;
  /** Identifies the task's review across runs. */
  reviewKey: string;
  /** True for a dry run that cannot read from GitHub. */
  isOffline: boolean;
  /** The number of the target's pull request. Unlike `target.pull`, it is also set offline. */
  pullNumber: number | undefined;
  /** The logins and teams whose mentions stay live in the agent's text. */
  mentions?: string[] | undefined;
  /** The output of every task in the plan. */
  allOutputs: TaskOutput[];
  /** Lists the open pull requests of the target's repository, once for the whole plan. */
  listOpenPulls(): Promise<ListedPull[]>;
  /** Lists the branch keys of the open pull requests, in all repositories, that share the `max_open` of `task`. */
  listGroupBranches(task: Task): Promise<string[]>;
  /** Decides which findings get an issue, once for all the tasks that share the context's `publish.issues.max`. */
  decideGroupFindings(context: PlanContext, max: number): Promise<FindingsPlan>;
}

export interface FindingsPlan {
  facts: FindingsFacts;
  /** By task id. */
  decisions: Map<string, FindingDecision[]>;
}

/** One write to GitHub. `--dry-run` prints `action` and `details` and does not call `execute`. */
export interface PlannedWrite {
  /** For example, "push to #7". */
  action: string;
  reason: PublishReason;
  /** Paragraphs that describe the content. */
  details: string[];
  /** If true, the write is skipped after an error, since it refers to changes that may be unpublished. */
  requiresPublishedChanges?: boolean;
  /** If true, the write is executed after the task's comment, and only if nothing has failed. */
  isAfterComment?: boolean;
  execute(): Promise<{ note: PublishNote; extraNotes?: PublishNote[]; pull?: PullRequestRecord | undefined }>;
}

export interface TaskPlan {
  taskOutput: TaskOutput;
  /** These never reject: a failure is returned as a note. */
  writes: (PlannedWrite & { target: GitHubTarget })[];
  /** Warnings, and the reasons why something is not published. */
  notes: PublishNote[];
  /** A review's findings, renumbered for the pull request's head where possible. */
  findings: Finding[];
  /** The encoded review state that the comment's marker stores for the next review. */
  reviewRecord?: string;
  /** See `PlanContext`. */
  mentions?: string[];
  /** The task's pull request, unless a write returns a newer record. */
  pull?: PullRequestRecord | undefined;
  /** The branch that has the task's changes once the plan is executed. */
  plannedBranch?: PlannedBranch;
}

/** What one planner adds to a `TaskPlan`. */
export interface PlanPart extends Partial<Omit<TaskPlan, "writes">> {
  writes?: PlannedWrite[];
  /** Set if `plannedBranch` is that of the task's own pull request. `start` is the commit that the checks ran on. */
  publishedPull?: { openNumber: number | undefined; base: string; start: string };
}

export interface CommentPlan {
  action: string;
  reason: PublishReason;
  target: GitHubTarget;
  key: string;
  /** The comment that this one replaces. Set only if it was read. */
  previousBody?: string | undefined;
}

export interface Plan {
  tasks: TaskPlan[];
  /** Each with the tasks that it reports. */
  comments: (CommentPlan & { tasks: TaskPlan[] })[];
}
