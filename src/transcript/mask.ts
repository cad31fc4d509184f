// Masks secrets in events and results, and keeps them schema-valid even if a password is a word such as "passed".
//
// The tables below list the structural fields. Any unlisted field is masked as text, so a new field cannot leak a
// secret. List each new enum or object field here, or test/transcript/mask.e2e.test.ts fails.

import { isJsonObject } from "../lib/json.ts";
import { listTokens, maskJson, maskLikelyTokens, type Secrets } from "../lib/secrets.ts";
import type { Event, TaskResult } from "./events.ts";
import { createReviewSchema } from "./findings.ts";
import { isTerminationReason } from "./termination.ts";

/**
 * How to mask a value, or each element of an array.
 * - A function maps a string to its output. It preserves structural values: enums, ids and timestamps.
 * - An object applies to an object whose keys and numbers are preserved. `*` is the rule for any unlisted key.
 * - With no rule, the value is free-form JSON, in which keys and numbers are masked too.
 */
type MaskRule = TextRule | FieldRules;
type TextRule = (text: string, masker: Masker) => string;
type FieldRules = { [key: string]: MaskRule };

/** Has `maskKnown` if `mask` also masks unknown credentials by their format. */
type Masker = Pick<Secrets, "mask"> & { maskKnown?: Secrets["mask"] };

const keepText: TextRule = (text) => text;
/** For free-form JSON that may be a bare number, which would otherwise be preserved. */
const maskFreeForm: TextRule = (text, masker) => masker.mask(text);
/** For a value that is applied, replayed or opened later. A token in it may be a test fixture, which a mask would corrupt. */
const keepTokens: TextRule = (text, { mask, maskKnown = mask }) => maskKnown(text);
const keepIfMatches =
  (pattern: RegExp): TextRule =>
  (text, masker) =>
    pattern.test(text) ? text : masker.mask(text);
const maskReason: TextRule = (text, masker) => (isTerminationReason(text) ? text : masker.mask(text));
/** The model or an MCP server may have generated the name. The API rejects a name that contains `*`. */
const maskToolName: TextRule = (text, masker) =>
  /^(apply_patch|update_plan|view_image|give_up|request_network|propose|remember|search_tracker|read_tracker)$/.test(
    text,
  )
    ? text
    : masker.mask(text).replaceAll("*", "_");

const CHECK = { status: keepText };
const CHANGED_FILE = { path: keepTokens, kind: keepText, line_endings: keepIfMatches(/^(\d+ (cr)?lf,?)+$/) };
const RECORDED_DIFF = { files: CHANGED_FILE, patch: keepTokens };
const EXCLUDED_WORK = { reason: keepText, patch: keepIfMatches(/^(stash|branch)-[0-9a-f]{12}\.patch$/) };
const START = { head: keepText, branch: keepText, tree: keepText, source_tree: keepText };
const AUDIT = { model: keepText, objections: {} };
const TERMINATION = {
  status: keepText,
  reason: maskReason,
  proof: keepText,
  evidence: {
    undetected: { experiment: keepText },
    removed_assertions: {},
    unknown_files: {},
    suspicious: { signal: keepText },
  },
  audit: AUDIT,
  patch_from: keepText,
  output: maskFreeForm,
};
const ATTEMPT = { reason: maskReason, patch: keepIfMatches(/^attempt-[0-9a-f]{12}\.patch$/) };
const REVIEW = { findings: { path: keepTokens, severity: keepText, suggestion: keepTokens }, withdrawn: {} };
const PROPOSALS = {
  change: {},
  close: keepIfMatches(/^(completed|not_planned|duplicate)$/),
  replies: {},
  issues: { line_hashes: keepIfMatches(/^[0-9a-f]{12}$/) },
};
const ARTIFACTS = { artifacts: { path: keepTokens }, refused_artifacts: { reason: keepText } };
const maskHash = keepIfMatches(/^[0-9a-f]{32,64}$/);
const PULL_REQUEST = { state: keepText, ci: keepText };
const PULL_FEEDBACK = {
  head: maskHash,
  reason: keepText,
  follow_up: { keys: keepIfMatches(/^(ci|review)-[0-9a-f]+$/), transform: maskHash },
};
const MERGE = { head: keepText, base: maskHash };
const REVERIFICATION = { ...TERMINATION, head: maskHash, tree: maskHash, checks: CHECK };
const CHANGE_RANGE = { merge_base: maskHash, head: maskHash };
const NEED = { id: keepText, sha256: maskHash };
const LISTED_ITEM = { revision: keepIfMatches(/^[0-9a-f]{12}$/), list: keepIfMatches(/^[\p{L}\p{M}\p{N}_.-]+$/u) };

/** The default rule in a task. It preserves keys, numbers and words like `read-only`, so new keys need no entry. */
const maskSetting: TextRule = keepIfMatches(/^[a-z][a-z_-]*$/);
const createSettingsRules = (explicitRules: FieldRules): FieldRules => ({ "*": maskSetting, ...explicitRules });

/** Preserves names that masking would make invalid, so that the task can be resumed and published. */
const TASK = createSettingsRules({
  id: keepText,
  turns: { mode: keepText, cwd: keepText },
  ref: keepText,
  needs: keepText,
  item: { ...LISTED_ITEM, github: createSettingsRules({ template: keepText }) },
  cwd: keepText,
  models: keepText,
  audit: keepText,
  setup: createSettingsRules({ network: keepText }),
  review: createSettingsRules({ base: keepText }),
  verify: createSettingsRules({ base: keepText }),
  sandbox: createSettingsRules({ network: keepText }),
  // A header or an argument may be a password, even if it is one word.
  mcpServers: { "*": { network: keepText } },
  publish: createSettingsRules({ pullRequest: createSettingsRules({ branch: keepText, base: keepText }) }),
});

const CONTENT_PART = { type: keepText, image_url: keepTokens, annotations: { type: keepText } };

/** The preserved fields are set by the server, not the model, and are sent back when a thread is resumed. */
const API_ITEM = {
  type: keepText,
  id: keepText,
  call_id: keepText,
  role: keepText,
  status: keepText,
  phase: keepText,
  runner_kind: keepIfMatches(/^(permissions|environment)$/),
  name: maskToolName,
  arguments: keepTokens,
  input: keepTokens,
  // LiteLLM and Ollama put the model's reasoning here as plain text.
  encrypted_content: keepIfMatches(/^[\w+/=-]*$/),
  content: CONTENT_PART,
  summary: CONTENT_PART,
  output: CONTENT_PART,
  action: { type: keepText },
};

const RESPONSE = { model: keepText, items: API_ITEM, usage: {}, estimate: {}, request_id: keepText };

const THREAD_ITEM = {
  type: keepText,
  id: keepText,
  call_id: keepText,
  status: keepText,
  changes: CHANGED_FILE,
  items: {},
  arguments: maskFreeForm,
  action: maskFreeForm,
  result: { structured_content: maskFreeForm },
  error: {},
};

const EVENTS: Record<Event["type"], FieldRules> = {
  "thread.started": { thread_id: keepText, runner_version: keepText, task: TASK },
  "turn.started": { cause: keepText },
  "turn.completed": { usage: {} },
  "turn.failed": { error: {} },
  "item.started": { item: THREAD_ITEM },
  "item.updated": { item: THREAD_ITEM },
  "item.completed": { item: THREAD_ITEM },
  // `code` may come from a server, so it is preserved only if it looks like an error code.
  error: { code: keepIfMatches(/^[a-z_]+$/), model: keepText, usage: {}, estimate: {} },
  "workspace.ready": { kind: keepText, ...START },
  "stage.started": { stage: keepText },
  "change.resolved": CHANGE_RANGE,
  "base.merged": MERGE,
  "needs.applied": { needs: NEED },
  "setup.completed": { commands: CHECK },
  "transform.completed": { commands: CHECK },
  "search.completed": { items: keepTokens },
  "list.completed": { command: CHECK, items: keepTokens },
  "earlier_patch.rejected": {},
  "pull_request.read": { head: maskHash },
  "pull_feedback.read": { feedback: PULL_FEEDBACK },
  "failures.counted": { fingerprint: maskHash },
  "context.appended": { items: API_ITEM },
  "context.replaced": { cause: keepText, items: API_ITEM, usage: {}, estimate: {} },
  "cache.broken": {},
  "cache.refreshed": { usage: {}, estimate: {} },
  "model.response": RESPONSE,
  "audit.response": { ...RESPONSE, objections: {} },
  approval: { kind: keepText },
  "writes.proposed": { proposals: PROPOSALS },
  "memory.updated": {},
  "network.decision": {},
  "checks.completed": { checks: CHECK },
  "checks.compared": { on: keepText, checks: CHECK },
  "check.flaky": { check: CHECK },
  "patch.restored": { checks: CHECK },
  "attempt.ended": { ...ATTEMPT, diff: RECORDED_DIFF },
  "attempt.started": {},
  "attempt.kept": { checks: CHECK },
  "changes.recorded": { ...RECORDED_DIFF, left_out: EXCLUDED_WORK },
  "artifacts.saved": ARTIFACTS,
  "task.completed": TERMINATION,
  "patch.reverified": { reverification: REVERIFICATION },
  "pull_request.recorded": { pull_request: PULL_REQUEST },
};

const RESULT = {
  ...TERMINATION,
  id: keepText,
  checks: CHECK,
  other_attempts: ATTEMPT,
  changes: { files: CHANGED_FILE },
  left_out: EXCLUDED_WORK,
  ...ARTIFACTS,
  memory_updates: { at: keepIfMatches(/^\d{4}-\d\d-\d\dT[\d:.]{12}Z$/) },
  proposals: PROPOSALS,
  merge: MERGE,
  reverification: REVERIFICATION,
  range: CHANGE_RANGE,
  pull_request: PULL_REQUEST,
  pull_feedback: PULL_FEEDBACK,
  pull_head: maskHash,
  needs: NEED,
  item: LISTED_ITEM,
  fingerprint: maskHash,
  usage: {},
  started_at: keepText,
  start: START,
};

function applyMaskRule<Value>(value: Value, rule: MaskRule | undefined, masker: Masker): Value;
function applyMaskRule(value: unknown, rule: MaskRule | undefined, masker: Masker): unknown {
  if (Array.isArray(value)) return value.map((element) => applyMaskRule(element, rule, masker));
  if (rule === maskSetting && isJsonObject(value)) return applyMaskRule(value, createSettingsRules({}), masker);
  if (typeof rule === "function" && typeof value === "string") return rule(value, masker);
  if (typeof rule !== "object" || !isJsonObject(value)) return maskJson(value, masker.mask);
  const fields = Object.entries(value).map(([key, field]) => {
    const fieldRule = Object.hasOwn(rule, key) ? rule[key] : rule["*"];
    return [
      key,
      typeof field === "number" && fieldRule !== maskFreeForm ? field : applyMaskRule(field, fieldRule, masker),
    ];
  });
  return Object.fromEntries(fields);
}

/** Preserves the keys and severities of a review's `output`, provided that it matches the review schema. */
function maskTermination<Value extends { output: unknown }>(
  value: Value,
  rule: FieldRules,
  isReview: boolean,
  masker: Masker,
) {
  const output = isReview && createReviewSchema().safeParse(value.output).data;
  return output
    ? applyMaskRule({ ...value, output }, { ...rule, output: REVIEW }, masker)
    : applyMaskRule(value, rule, masker);
}

/** `isReview` is true if `event` belongs to a review task. */
export function maskEvent(event: Event, masker: Masker, isReview = false): Event {
  const rule = { type: keepText, ts: keepText, ...EVENTS[event.type] };
  return event.type === "task.completed"
    ? maskTermination(event, rule, isReview, masker)
    : applyMaskRule(event, rule, masker);
}

/**
 * Returns a function that masks the events of one thread, in order. It also masks tokens that it recognises only by their
 * format, except those in the user's prompts and commands, which `resume` needs. `json` is the serialized event.
 */
export function createEventMasker(secrets: Secrets) {
  const userTokens = new Set<string>();
  const masker = { maskKnown: secrets.mask, mask: (text: string) => maskLikelyTokens(secrets.mask(text), userTokens) };
  return (json: string, event: Event, isReview: boolean | undefined): Event => {
    const isStart = event.type === "thread.started";
    const userText = isStart ? json : event.type === "context.appended" && event.follow_up;
    for (const token of listTokens(userText || "")) userTokens.add(token);
    if (!secrets.isFoundInJson(json) && listTokens(json).length === 0) return event;
    return maskEvent(JSON.parse(json), isStart ? secrets : masker, isReview);
  };
}

/** For a result read from a file and validated by `resultSchema`. A result folded from events is already masked. */
export const maskResult = (result: TaskResult, secrets: Secrets): TaskResult =>
  maskTermination(result, RESULT, result.review ?? false, secrets);

/** Masks `task` as it is stored in a transcript. */
export const maskTask = <Task extends { id: string }>(task: Task, secrets: Secrets): Task =>
  applyMaskRule(task, TASK, secrets);

/** Masks a tool output for the model. `output` is a string or a list of content parts. */
export const maskToolOutput = <Output>(output: Output, secrets: Secrets): Output =>
  applyMaskRule(output, CONTENT_PART, secrets);
