// The schemas of transcript events and of result.json. Their descriptions are the user reference in schemas/.
import * as z from "zod";
import { changedFileSchema } from "../patch/changed-file.ts";
import type { HistoryItem } from "./items.ts";

const countSchema = z.int().nonnegative();
const progressSchema = z.enum(["in_progress", "completed", "failed"]);
/** Only `type` is validated, since a server may add fields and item types. */
const apiItemsSchema = z.array(z.looseObject({ type: z.string() }) as z.ZodType as z.ZodType<HistoryItem>);

const usageSchema = z.object({
  input_tokens: countSchema.describe("All input tokens, including cache reads and writes."),
  cached_input_tokens: countSchema.describe("The input tokens that were read from the prompt cache."),
  cache_write_input_tokens: countSchema.describe("The input tokens that were written to the prompt cache."),
  output_tokens: countSchema.describe("All output tokens, including reasoning."),
  reasoning_output_tokens: countSchema,
});

/** The amounts charged to the limits for a request of unknown cost. `loopback` is true for a server on this host. */
const estimateSchema = z.object({ tokens: countSchema, cost: z.number(), loopback: z.boolean() });

const checkSchema = z.object({
  command: z.string(),
  status: z.enum(["passed", "failed", "timed_out", "not_runnable"]),
  exit_code: z.int().nullable().describe("Null if the command did not exit by itself, as after a timeout."),
  output: z.string().describe("Its stdout and stderr, masked and possibly truncated."),
  duration_ms: countSchema,
  confirmed_ms: countSchema.optional().describe("The duration of the rerun, if one confirmed a failure."),
  refused_hosts: z
    .array(z.string())
    .optional()
    .describe("The hosts that the proxy refused while the command ran, if any."),
});

/** Work that is excluded from changes.patch. */
const excludedWorkSchema = z.object({
  reason: z.enum([
    "git_ignored",
    "cache",
    "credential",
    "encrypted",
    "too_large",
    "path_too_long",
    "stash",
    "branch",
    "submodule",
  ]),
  name: z.string().describe("A file path, a stash message or a branch name."),
  patch: z
    .string()
    .optional()
    .describe("The patch file, next to changes.patch, with the changes of the stash or branch."),
});

const createItemSchema = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.object({ id: z.string(), type: z.literal(type), ...shape });

/** The items of `codex exec --json`. */
const threadItemSchema = z.discriminatedUnion("type", [
  createItemSchema("agent_message", { text: z.string() }),
  createItemSchema("reasoning", { text: z.string() }),
  createItemSchema("command_execution", {
    command: z.string(),
    aggregated_output: z.string(),
    exit_code: z.int().nullable(),
    status: z.enum([...progressSchema.options, "declined"]),
    timed_out: z.literal(true).optional().describe("Set if the command was killed at its timeout."),
  }),
  createItemSchema("file_change", {
    changes: z.array(z.object({ path: z.string(), kind: changedFileSchema.shape.kind })),
    status: progressSchema,
    patch: z.string().optional().describe("The patch as the model wrote it."),
    error: z.string().optional(),
  }),
  createItemSchema("mcp_tool_call", {
    server: z.string(),
    tool: z.string(),
    arguments: z.unknown(),
    result: z.object({ content: z.array(z.unknown()), structured_content: z.unknown() }).nullable(),
    error: z.object({ message: z.string() }).nullable(),
    status: progressSchema,
  }),
  createItemSchema("todo_list", { items: z.array(z.object({ text: z.string(), completed: z.boolean() })) }),
  createItemSchema("web_search", { query: z.string(), call_id: z.string().optional(), action: z.unknown().optional() }),
  createItemSchema("error", { message: z.string() }),
]);

const statusSchema = z
  .enum(["passed", "skipped", "failed", "limit", "error", "cancelled", "not_run", "running"])
  .describe("`running` is in no event. `report` and `status` derive it for a batch that has not ended.");

const proofSchema = z
  .enum(["fail_to_pass", "pass_to_pass", "changed_tests", "not_exercised"])
  .describe("Why the checks pass. Only fail_to_pass and pass_to_pass can be verified.");

/** A change to the patch with which every check still passed. Line numbers refer to the patched file. */
const undetectedChangeSchema = z.object({
  path: z.string(),
  line: countSchema.describe("In the patched file. For a hunk that only deletes lines, the line after it."),
  end_line: countSchema,
  experiment: z
    .enum(["revert", "mutate"])
    .describe('"revert" restores the hunk\'s original lines, and "mutate" replaces an added line with `mutant`.'),
  mutant: z.string().optional().describe("The altered line."),
});

/** An added line of production source that may be fitted to the tests. */
const suspiciousLineSchema = z.object({
  path: z.string(),
  line: countSchema,
  signal: z
    .enum(["detects_runner", "reads_tests", "test_literal"])
    .describe("Whether it detects the test runner, reads the tests, or branches on a value from a test."),
});

/** The evidence for `proof`: what fails without the patch, or passes only with the patch's changes to the tests. */
const evidenceSchema = z.object({
  checks: z.array(z.string()).describe("The commands of the checks that `proof` is based on."),
  tests: z
    .array(z.string())
    .describe("The names of the tests that `proof` is based on, if a test runner reported them."),
  files: z
    .array(z.string())
    .describe(
      "For changed_tests, the files whose changes the checks need. For not_exercised, the files that no check runs.",
    ),
  unknown_files: z
    .array(z.object({ path: z.string(), reason: z.string() }))
    .optional()
    .describe("Those of `files` that are not known to be tests or production source, each with the reason."),
  dropped: z
    .array(z.string())
    .describe("Tests or test files that the patch removes or skips, although the checks pass without that."),
  repairs_transform: z
    .literal(true)
    .optional()
    .describe("Set if the transform's patch failed the checks, and passes them with the agent's changes."),
  undetected: z.array(undetectedChangeSchema).optional().describe("Changes that no check detects."),
  untried_hunks: countSchema
    .optional()
    .describe("The number of source hunks that no experiment covered, as when the `mutations` budget ran out."),
  untried_files: z.array(z.string()).optional().describe("The files that contain the `untried_hunks`."),
  unproved_files: z
    .array(z.string())
    .optional()
    .describe(
      "Changed files that no check was shown to need, and on which no experiment runs. Excludes documents and tests.",
    ),
  mutants_skipped: z
    .literal(true)
    .optional()
    .describe("Set if no mutant or reverted hunk ran, because the checks can write to the host's files."),
  removed_assertions: z
    .array(z.object({ path: z.string(), line: countSchema, text: z.string() }))
    .optional()
    .describe("Assertions that the patch removes from existing tests. `line` refers to the original file."),
  no_tests_ran: z.literal(true).optional().describe("Set if a test runner reported that it ran no test."),
  suspicious: z.array(suspiciousLineSchema).optional().describe("Source that requires the audit."),
  audit_missing: z
    .literal(true)
    .optional()
    .describe(
      "Set if `suspicious` requires the audit, but no model was available for it. The patch is then not verified.",
    ),
});

/** The change that a `verify` task takes as its patch. */
const changeRangeSchema = z.object({
  base: z.string().describe("The ref that `merge_base` was computed from."),
  merge_base: z.string().describe("The commit that the change is compared with."),
  head: z.string(),
  uncommitted: z.boolean().describe("Whether the patch includes changes that `head` lacks."),
  borrows_ignored: z
    .boolean()
    .optional()
    .describe("Whether the base is checked with the checkout's git-ignored directories, and no setup rebuilds them."),
});

const auditSchema = z.object({
  model: z.string(),
  objections: z
    .array(z.object({ path: z.string(), problem: z.string() }))
    .nullable()
    .describe("Empty if the audit accepted the patch. Null if its response could not be parsed."),
  partial: z.literal(true).optional().describe("Set if the diff was truncated for the audit."),
});

/** A failed or interrupted attempt. `patch` names the file, next to changes.patch, with its changes. */
const attemptSchema = z.object({
  attempt: countSchema,
  reason: z.string(),
  detail: z.string(),
  patch: z.string().nullable().describe("The file, next to changes.patch, with the attempt's changes."),
});

const recordedDiffSchema = z.object({ files: z.array(changedFileSchema), patch: z.string(), truncated: z.boolean() });

/** A finding that `publish.issues` opens an issue for. */
const proposedIssueSchema = z.object({
  title: z.string(),
  body: z.string(),
  key: z.string().optional().describe("The agent's identifier of the finding, which does not depend on its wording."),
  path: z.string().optional(),
  line: z.int().optional(),
  line_hashes: z
    .array(z.string())
    .optional()
    .describe("Hashes of the source lines at `line`, which identify the finding after they move."),
});

/** Paths are relative to the `artifacts` directory, next to changes.patch. */
const artifactsShape = {
  artifacts: z
    .array(z.object({ path: z.string(), bytes: countSchema, masked: z.literal(true).optional() }))
    .describe(
      "The saved files, with paths relative to the `artifacts` directory. `masked` is set if a secret was replaced.",
    ),
  refused_artifacts: z
    .array(
      z.object({
        path: z.string(),
        reason: z.enum([
          "symlink",
          "credential",
          "contains_secret",
          "uninspectable",
          "too_large",
          "too_many",
          "copy_failed",
        ]),
      }),
    )
    .describe("The files that matched but were not saved."),
};

/** A note in a task's memory, and the time at which it was written. An empty `text` deletes the note. */
const memoryNoteSchema = z.object({ key: z.string(), text: z.string(), at: z.string() });

/** GitHub writes that the agent proposes. The task's `publish` settings determine which are executed. */
const proposalsSchema = z.object({
  change: z
    .object({
      title: z.string(),
      body: z.string(),
      pull_request_body: z.string().optional(),
      leaves_issue_open: z.boolean().optional(),
    })
    .optional()
    .describe("The title and the description of the change, for its commit and its pull request."),
  labels: z.array(z.string()).optional().describe("Labels to add to the issue or pull request."),
  remove_labels: z.array(z.string()).optional(),
  assignees: z.array(z.string()).optional(),
  close: z
    .string()
    .nullish()
    .describe("The reason for which to close the subject. Null withdraws an earlier proposal."),
  description: z.string().optional().describe("The text for `publish.description`."),
  issue: z.string().optional().describe("The text for `publish.issue`. An empty text closes the issue."),
  issues: z.array(proposedIssueSchema).optional(),
  rerun: z.boolean().optional().describe("Whether to rerun the failed CI jobs."),
  replies: z
    .array(z.object({ thread: z.int(), body: z.string() }))
    .optional()
    .describe("`thread` is the id of a review thread's first comment."),
});

/** The task started from git's automatic merge of the commit `base` into the commit `head`. */
const mergeSchema = z.object({ head: z.string(), base: z.string(), conflicts: z.array(z.string()) });

/** A dependency whose patch is applied before this task's, with the SHA-256 of that patch. */
const needSchema = z.object({ id: z.string(), sha256: z.string() });

/** For a task generated by `for_each`: the id of the template task, and the item's line. */
const listedItemSchema = z.object({
  list: z.string(),
  line: z.string(),
  revision: z.string().optional().describe("For an item from GitHub, a hash of its content when the task started."),
});

/** A task's pull request, as last recorded by the `publish` or `status` command. */
const pullRequestSchema = z.object({
  url: z.string(),
  repository: z.string().describe("As `owner/name`."),
  number: z.int(),
  state: z.enum(["open", "draft", "merged", "closed"]),
  ci: z
    .enum(["passing", "failing", "pending", "none"])
    .nullable()
    .describe("The CI status of its head commit. Null until the `status` command has fetched it."),
});

/** The CI failures and change requests on the task's open pull request, and the run's response to them. */
const pullFeedbackSchema = z.object({
  number: z.int(),
  head: z.string().regex(/^[0-9a-f]*$/),
  reason: z.enum([
    "ci_failed",
    "changes_requested",
    "already_handled",
    "follow_up_limit",
    "no_prompt",
    "base_failing",
    "base_fixed",
    "unreadable",
  ]),
  detail: z.string(),
  blocking: z.boolean().describe("Whether the task fails if it leaves the pull request's patch unchanged."),
  follow_up: z
    .object({
      number: z.int().positive(),
      keys: z.array(z.string().regex(/^(ci|review)-[0-9a-f]+$/)),
      transform: z
        .string()
        .regex(/^[0-9a-f]*$/)
        .optional(),
    })
    .optional()
    .describe("Set if the run responds with a model call. These fields become its record in the pull request."),
});

/** The outcome of merging the patch onto `head`, which was pushed to the pull request during the run, and verifying it. */
const reverificationSchema = z.object({
  head: z.string(),
  tree: z.string().nullable().describe("The merged tree. Null if the patch conflicts, or the checks could not run."),
  passed: z.boolean().describe("If true, this verdict replaces the result's own, unless it is stronger."),
  detail: z.string(),
  verified: z.boolean(),
  proof: proofSchema.nullable(),
  evidence: evidenceSchema.optional(),
  checks: z.array(checkSchema),
});

/** The fields of a model response. */
const responseShape = {
  model: z.string(),
  served_model: z.string().optional().describe("The model that the reply names, if that is not `model`."),
  items: apiItemsSchema,
  usage: usageSchema.nullable(),
  cost: z.number().nullable().describe("US dollars. Null if unknown."),
  estimate: estimateSchema.optional(),
  duration_ms: countSchema,
  request_id: z.string().nullable(),
  end_turn: z.literal(false).optional(),
};

/** The fields that a result takes from the last `task.completed`. */
const terminationShape = {
  status: statusSchema,
  reason: z.string().describe("A stable code for the outcome. Later releases may add codes."),
  detail: z.string().describe("A human-readable cause and next step."),
  exit_code: z.int(),
  partial_patch: z
    .literal(true)
    .optional()
    .describe(
      "Set if changes.patch may be incomplete, for any `reason`. The patch is then never applied or published.",
    ),
  verified: z.boolean().describe("Whether the runner found no sign that the checks were weakened or miss the change."),
  proof: proofSchema.nullable().optional(),
  evidence: evidenceSchema.optional().describe("The basis of `proof`, and its gaps. Each list has at most 50 entries."),
  audit: auditSchema.optional().describe("A model's review of the patch."),
  patch_from: z
    .enum(["transform", "earlier_patch"])
    .optional()
    .describe(
      "Set if no model was called, and the patch comes from the transform or the task's previous pull request.",
    ),
  message: z.string().nullable().describe("The agent's final message. It is untrusted."),
  output: z
    .unknown()
    .describe("The final message as JSON that matches `output_schema`, or a review's findings. Otherwise null."),
};

const createEventSchema = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.object({ type: z.literal(type), ts: z.string(), ...shape });

export const eventSchema = z.discriminatedUnion("type", [
  createEventSchema("thread.started", {
    thread_id: z.string(),
    version: z.literal(1),
    revision: countSchema
      .optional()
      .describe("Absent in the output of releases that recorded no `runner_kind`, `follow_up` or `reviewed_diff`."),
    runner_version: z.string().optional().describe("The release that ran the task. Absent before 0.3.0."),
    task: z.looseObject({ id: z.string() }).describe("The task as it ran, with all defaults applied."),
    replayed: z.boolean(),
  }).describe("The first event of the transcript, and of each resumed run in it."),
  createEventSchema("turn.started", {
    cause: z.enum(["prompt", "repair", "handover", "resume", "strengthen"]).optional(),
  }).describe(
    "`cause` is a task prompt, failed checks, escalation from another model, a resume, or surviving mutants.",
  ),
  createEventSchema("turn.completed", { usage: usageSchema }).describe("`usage` is cumulative over the thread."),
  createEventSchema("turn.failed", { error: z.object({ message: z.string() }) }),
  createEventSchema("item.started", { item: threadItemSchema }),
  createEventSchema("item.updated", { item: threadItemSchema }),
  createEventSchema("item.completed", { item: threadItemSchema }),
  createEventSchema("error", {
    message: z.string(),
    code: z.string().optional(),
    model: z.string().optional().describe("The model that was billed."),
    usage: usageSchema.nullable().optional(),
    cost: z.number().nullable().optional(),
    estimate: estimateSchema.optional(),
  }).describe("An error, such as a request that is retried. It has `usage` if a billed request returned no response."),

  createEventSchema("workspace.ready", {
    root: z.string(),
    kind: z.enum(["overlay", "copy"]),
    why_copied: z.string().optional().describe("Set only if the workspace is a copy that the task did not request."),
    head: z.string().nullable(),
    branch: z.string().nullable(),
    tree: z.string().describe("A fingerprint of the starting tree, including uncommitted files."),
    source_tree: z
      .string()
      .optional()
      .describe("For a task with `needs` in a local checkout, the fingerprint of that checkout without their patches."),
    uncommitted: z.boolean().optional().describe("Whether the starting tree differs from `head`."),
    hidden: z.array(z.string()).describe("Git-ignored private paths that the sandbox hides."),
  }),
  createEventSchema("stage.started", {
    stage: z.enum(["setup", "list", "transform", "baseline", "checks", "proof", "audit"]),
  }).describe(
    "The agent's stage starts with `turn.started`. The baseline may continue in the background of later stages.",
  ),
  createEventSchema("change.resolved", changeRangeSchema.shape),
  createEventSchema("base.merged", mergeSchema.shape),
  createEventSchema("needs.applied", { needs: z.array(needSchema) }).describe(
    "In the order in which the patches were applied.",
  ),
  createEventSchema("setup.completed", { commands: z.array(checkSchema) }),
  createEventSchema("transform.completed", { commands: z.array(checkSchema) }),
  createEventSchema("list.completed", { command: checkSchema, items: z.array(z.string()).optional() }).describe(
    "The `for_each` command ran. `command.output` is its stderr. `items` is absent if it failed.",
  ),
  createEventSchema("search.completed", { items: z.array(z.string()), complete: z.boolean() }).describe(
    "GitHub listed the items of `for_each`. `complete` is false if it may have more.",
  ),
  createEventSchema("earlier_patch.rejected", { detail: z.string() }).describe(
    "`detail` is the reason that the patch of the task's previous pull request is not reused.",
  ),
  createEventSchema("pull_request.read", { head: z.string() }),
  createEventSchema("pull_feedback.read", { feedback: pullFeedbackSchema }),
  createEventSchema("failures.counted", { fingerprint: z.string(), count: countSchema }).describe(
    "`count` is the number of consecutive failures with this fingerprint.",
  ),
  createEventSchema("context.appended", {
    items: apiItemsSchema,
    follow_up: z.string().optional().describe("The prompt that was passed to `resume`, if the message contains one."),
    reviewed_diff: z.string().optional().describe("The diff that the message asks the model to review."),
  }).describe("Input that the runner added to the history: messages and tool outputs."),
  createEventSchema("context.replaced", {
    cause: z.enum(["compaction", "summary", "model_change"]),
    items: apiItemsSchema,
    usage: usageSchema.nullable().optional(),
    cost: z.number().nullable().optional(),
    estimate: estimateSchema.optional(),
  }).describe(
    "The history is replaced, which invalidates the cached prefix. A compaction has `usage`; null means unknown.",
  ),
  createEventSchema("cache.broken", { cause: z.string() }).describe(
    "The prompt cache missed although the history prefix did not change.",
  ),
  createEventSchema("cache.refreshed", {
    usage: usageSchema.nullable(),
    cost: z.number().nullable(),
    estimate: estimateSchema.optional(),
  }).describe("A request that kept the prompt cache from expiring during a long tool call."),
  createEventSchema("model.response", responseShape),
  createEventSchema("audit.response", {
    ...responseShape,
    objections: auditSchema.shape.objections.optional(),
  }).describe("The audit uses a separate context, so its response is not part of the history."),
  createEventSchema("approval", {
    kind: z.enum(["command", "network"]),
    subject: z.string(),
    granted: z.boolean(),
    reason: z.string(),
  }).describe("The policy's decision on a command or a host request."),
  createEventSchema("writes.proposed", { proposals: proposalsSchema }).describe(
    "Each field replaces its previous value, and each reply replaces the previous reply in its thread.",
  ),
  createEventSchema("memory.updated", memoryNoteSchema.omit({ at: true }).shape),
  createEventSchema("network.decision", { host: z.string(), port: z.int(), allowed: z.boolean(), reason: z.string() }),
  createEventSchema("checks.completed", {
    round: countSchema,
    checks: z.array(checkSchema),
    problems: z.array(z.string()),
  }).describe(
    "Round 0 runs before the agent (`run_if`). `problems` are change rule violations and output schema errors.",
  ),
  createEventSchema("checks.compared", {
    on: z.enum([
      "start",
      "original_tests",
      "production_files",
      "transform",
      "harmless_changes",
      "new_tests",
      "new_settings",
      "broken_source",
      "reverted_hunks",
      "mutant",
      "start_again",
      "patch_again",
    ]),
    checks: z.array(checkSchema),
  }).describe("Check results on the starting tree, or on that tree with a subset or a variant of the patch."),
  createEventSchema("check.flaky", { check: checkSchema }).describe(
    "`check` is a run that failed on a tree on which the check also passed.",
  ),
  createEventSchema("patch.restored", { detail: z.string(), checks: z.array(checkSchema) }).describe(
    "The turn that was to strengthen the tests is discarded. `checks` are those of the patch that passed before it.",
  ),
  createEventSchema("attempt.ended", {
    ...attemptSchema.shape,
    diff: recordedDiffSchema.optional().describe("The attempt's changes for display, masked and possibly truncated."),
  }),
  createEventSchema("attempt.started", { attempt: countSchema }).describe(
    "The workspace and the history are reset. Not emitted for the first attempt.",
  ),
  createEventSchema("attempt.kept", { attempt: countSchema, checks: z.array(checkSchema) }).describe(
    "A previous attempt was better than the last. Its patch, check results and history are restored.",
  ),
  createEventSchema("changes.recorded", {
    ...recordedDiffSchema.shape,
    left_out: z.array(excludedWorkSchema).optional(),
  }).describe("`patch` is for display and may be truncated; `changes.patch` has the exact, complete bytes."),
  createEventSchema("artifacts.saved", artifactsShape).describe("Both lists are cumulative over the thread."),
  createEventSchema("task.completed", {
    ...terminationShape,
    duration_ms: countSchema,
  }),
  createEventSchema("patch.reverified", { reverification: reverificationSchema }).describe(
    "Added after the task has ended.",
  ),
  createEventSchema("pull_request.recorded", { pull_request: pullRequestSchema }),
]);

export const resultSchema = z.object({
  version: z.literal(1),
  id: z.string(),
  ...terminationShape,
  proof: proofSchema.nullable().default(null),
  review: z
    .literal(true)
    .optional()
    .describe("Set if the task is a review, in which case `output` contains its findings."),
  verify: z
    .literal(true)
    .optional()
    .describe("Set if the task verifies an existing change. `range` is absent if that change could not be resolved."),
  range: changeRangeSchema.optional(),
  checks: z.array(checkSchema).describe("The last results of the checks."),
  failed_before: z.array(z.string()).optional().describe("The commands of the checks that fail on the starting tree."),
  flaky: z
    .array(z.string())
    .optional()
    .describe("The commands of the checks that both failed and passed on the same tree."),
  attempt: countSchema.optional().describe("With several attempts, the number of the one that was kept."),
  other_attempts: z.array(attemptSchema).optional().describe("The attempts that were not kept."),
  changes: z
    .object({ files: z.array(changedFileSchema), additions: countSchema, deletions: countSchema })
    .nullable()
    .describe("The files and line counts of changes.patch. Null if no patch was recorded."),
  left_out: z.array(excludedWorkSchema).optional().describe("Work that is excluded from changes.patch."),
  artifacts: artifactsShape.artifacts.optional(),
  refused_artifacts: artifactsShape.refused_artifacts.optional(),
  memory_updates: z.array(memoryNoteSchema).optional().describe("The last change that the agent made to each note."),
  proposals: proposalsSchema.optional(),
  merge: mergeSchema.optional().describe("The task started from git's automatic merge of `base` into `head`."),
  reverification: reverificationSchema
    .optional()
    .describe("The verdict on the patch merged onto `head`, which was pushed during the run."),
  pull_request: pullRequestSchema
    .optional()
    .describe("The task's pull request, as `publish` or `status` last recorded it."),
  pull_feedback: pullFeedbackSchema
    .optional()
    .describe("CI failures and change requests on the task's open pull request."),
  pull_head: z.string().optional().describe("The head of the task's open pull request, if the run read its patch."),
  needs: z
    .array(needSchema)
    .optional()
    .describe("The tasks whose patches are applied to `start.head` before this task's, in order."),
  items: z.array(z.string()).optional().describe("For a task with `for_each`, all its items."),
  item: listedItemSchema.optional().describe("The id of the `for_each` task, and the item's line."),
  fingerprint: z.string().optional().describe("A hash of the task, its starting tree and its transform's patch."),
  model: z.string().nullable().describe("The last model that the agent used."),
  steps: countSchema.nullable().describe("The number of model replies. Null for an imported `codex exec` file."),
  usage: usageSchema.nullable(),
  cache_hit_rate: z.number().nullable().describe("`cached_input_tokens / input_tokens`."),
  cost: z.number().nullable().describe("US dollars. Null if any part is unknown."),
  duration_ms: countSchema.nullable(),
  started_at: z.string().nullable(),
  replayed: z.boolean().describe("Whether the model's replies came from a recording."),
  start: z
    .object({
      head: z.string().nullable(),
      branch: z.string().nullable(),
      tree: z.string(),
      source_tree: z.string().optional(),
      uncommitted: z.boolean().optional(),
    })
    .nullable()
    .describe("The starting tree, as in the event workspace.ready. Null if the task did not start."),
  hidden: z.array(z.string()).describe("The git-ignored paths that the sandbox hid."),
  refused_hosts: z.array(z.string()).describe("The hosts that the proxy or the policy refused."),
});

type DistributiveOmit<Union, Key extends PropertyKey> = Union extends unknown ? Omit<Union, Key> : never;

export type Event = z.infer<typeof eventSchema>;
export type EventByType<Type extends Event["type"]> = Extract<Event, { type: Type }>;
export type EmitEvent = (event: DistributiveOmit<Event, "ts">) => void;
export type ThreadItem = z.infer<typeof threadItemSchema>;
export type NewThreadItem = DistributiveOmit<ThreadItem, "id">;
export type Usage = z.infer<typeof usageSchema>;
export type Estimate = z.infer<typeof estimateSchema>;
export type CheckResult = z.infer<typeof checkSchema>;
export type Proof = z.infer<typeof proofSchema>;
export type Evidence = z.infer<typeof evidenceSchema>;
export type UndetectedChange = z.infer<typeof undetectedChangeSchema>;
export type ChangeRange = z.infer<typeof changeRangeSchema>;
export type SuspiciousLine = z.infer<typeof suspiciousLineSchema>;
export type Reverification = z.infer<typeof reverificationSchema>;
export type Audit = z.infer<typeof auditSchema>;
export type PullRequestRecord = z.infer<typeof pullRequestSchema>;
export type PullFeedback = z.infer<typeof pullFeedbackSchema>;
export type Proposals = z.infer<typeof proposalsSchema>;
export type ProposedIssue = z.infer<typeof proposedIssueSchema>;
export type Artifact = z.infer<typeof artifactsShape.artifacts>[number];
export type RefusedArtifact = z.infer<typeof artifactsShape.refused_artifacts>[number];
export type MemoryNote = z.infer<typeof memoryNoteSchema>;
export type ExcludedWork = z.infer<typeof excludedWorkSchema>;
export type RecordedDiff = z.infer<typeof recordedDiffSchema>;
export type TaskStatus = z.infer<typeof statusSchema>;
export type TaskResult = z.infer<typeof resultSchema>;
export type { ChangedFile } from "../patch/changed-file.ts";
