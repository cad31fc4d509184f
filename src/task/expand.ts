// Expands one task file document into tasks: applies the matrix, merges defaults and overrides, reads referenced files.
import { InvalidInputError } from "../lib/errors.ts";
import { isJsonObject, type JsonObject } from "../lib/json.ts";
import { type AttachedTask, attachFiles, type TaskLayer } from "./attach-files.ts";
import type { Config, Policy } from "./config/config.ts";
import { HOST_ACCESS_KEY_PATHS, listAccessEntries } from "./config/trust.ts";
import { type Diagnostics, type ErrorReporter, getValueAt, type KeyPath } from "./diagnostics.ts";
import { computeMatrixIds } from "./ids.ts";
import { removeAgentKeys, removeVerificationDefaults } from "./inherited-keys.ts";
import { replaceItemPlaceholders } from "./item-fields.ts";
import { filterValidKeys, removeIgnoredKeys, toFileKey } from "./keys.ts";
import { estimateTaskCount, expandMatrix } from "./matrix.ts";
import { type EventText, expandKeys, listReferencedMatrixKeys, type PlaceholderScope } from "./placeholders.ts";
import { clampLimits, enforcePolicy, getStricterMode } from "./policy.ts";
import { type FileLocations, MIB, type TaskSource } from "./referenced-files.ts";
import { completeTask, DEFAULT_TASK_COST_LIMIT, taskFileSchema } from "./schema.ts";
import { hasPrompt, type SandboxMode, type Task, type Turn } from "./task.ts";
import { createBooleanSchema } from "./values.ts";

export interface ExpandOptions extends FileLocations {
  config: Config;
  event?: EventText | undefined;
  overrides: TaskSource | undefined;
  diagnostics: Diagnostics;
  /** Called with the size of each expanded string, as it is produced. */
  onSize(characters: number): void;
}

const MAX_EXPANDED_MIB = 128;
const NO_EVENT: EventText = { title: "", body: "", comment: "" };

/** Lists the sources of a document's keys in increasing precedence. */
const listSources = (documentSource: TaskSource, { config, overrides }: ExpandOptions): TaskSource[] =>
  [config.defaults, documentSource, overrides].filter((source) => source !== undefined);

const findMatrixSource = (documentSource: TaskSource, options: ExpandOptions): TaskSource =>
  listSources(documentSource, options).findLast(({ data }) => data.matrix !== undefined) ?? documentSource;

/** Cheaply estimates the output of `expandTask`: the maximum task count, and the size before placeholder expansion. */
export function estimateTasks(documentSource: TaskSource, options: ExpandOptions): { count: number; size: number } {
  const count = estimateTaskCount(findMatrixSource(documentSource, options).data.matrix);
  const sizePerTask = JSON.stringify({ ...documentSource.data, matrix: undefined }).length;
  return { count, size: Math.min(count * sizePerTask, MAX_EXPANDED_MIB * MIB) };
}

/** Returns one task for each row of the document's matrix. */
export function expandTask(documentSource: TaskSource, defaultName: string, options: ExpandOptions): Task[] {
  const { config, diagnostics } = options;
  const sources = listSources(documentSource, options);
  const countSize = createSizeCounter(options);

  const matrixSource = findMatrixSource(documentSource, options);
  const reportMatrixError = diagnostics.createReporter(matrixSource);
  const { matrix = {} } = taskFileSchema.parse(
    filterValidKeys(taskFileSchema, { matrix: matrixSource.data.matrix }, reportMatrixError),
  );
  const rows = expandMatrix(matrix, reportMatrixError).map((row) => {
    const validatedLayers = sources.map((source) => {
      // A command-line prompt is often piped text, whose event placeholders must stay literal.
      const event = options.event ?? (source.trusted ? undefined : NO_EVENT);
      return validateLayer(source, { matrix: row, event, countSize }, diagnostics);
    });
    let layers = removeAgentKeys(validatedLayers, config.defaults, diagnostics);
    let { keys, parsedTask } = mergeLayers(layers);
    const readOnlyLayers = config.defaults && removeVerificationDefaults(layers, parsedTask);
    if (readOnlyLayers) {
      layers = readOnlyLayers;
      ({ keys, parsedTask } = mergeLayers(layers));
    }
    // The item placeholder is removed, since each item appends its own suffix to the id.
    const name =
      parsedTask.forEach && parsedTask.name ? replaceItemPlaceholders(parsedTask.name, () => "") : parsedTask.name;
    return { name: name ?? defaultName, matrix: row, layers, keys, parsedTask };
  });

  const rawName = sources.findLast(({ data }) => data.name !== undefined)?.data.name;
  const ids = computeMatrixIds(rows, listReferencedMatrixKeys(String(rawName)));
  const matrixFields = Object.keys(matrix).length > 0 && { matrixName: String(rawName ?? defaultName) };
  return rows.map(({ layers, keys, parsedTask }, index) => {
    const reportError = diagnostics.createReporter({
      locate: (keyPath) => (findKeySource(layers, keyPath) ?? documentSource).locate(keyPath),
    });
    const attached = clampDefaults(attachFiles(parsedTask, layers, options, diagnostics), keys, config.policy);
    const { name: _name, matrix: _matrix, ...fields } = attached;
    // A mode from a CLI flag or an Action input applies to every turn.
    const isModeForced = layers.some(
      (layer) => layer.source === options.overrides && getValueAt(layer.keys, ["sandbox", "mode"]),
    );
    const turns = resolveTurns(attached, isModeForced ? attached.sandbox.mode : undefined, reportError);
    const isCostTyped =
      fields.limits.cost === DEFAULT_TASK_COST_LIMIT && getValueAt(keys, ["limits", "cost"]) !== undefined;
    const id = ids[index] ?? defaultName;
    const task = completeTask({
      id,
      ...fields,
      turns,
      item: null,
      ...matrixFields,
      ...(isCostTyped && { isCostTyped }),
    });
    // Invalid keys have been dropped, which would cause false conflicts.
    if (layers.every((layer) => layer.isValid)) reportConflicts(task, reportError);
    if (!documentSource.isTrackedWithConfig) reportMissingConsent(task, layers, config, reportError);
    return enforcePolicy(task, config, reportError);
  });
}

function createSizeCounter({ onSize }: ExpandOptions): PlaceholderScope["countSize"] {
  let total = 0;
  return (characters) => {
    total += characters;
    onSize(characters);
    if (total <= MAX_EXPANDED_MIB * MIB) return;
    throw new InvalidInputError(`the task expands to over ${MAX_EXPANDED_MIB} MiB. Shorten it, or split its matrix.`);
  };
}

function validateLayer(source: TaskSource, scope: PlaceholderScope, diagnostics: Diagnostics): TaskLayer {
  const reportError = diagnostics.createReporter(source);
  const { matrix: _matrix, ...rawKeys } = removeIgnoredKeys(source.data);
  const keys = filterValidKeys(taskFileSchema, expandKeys(rawKeys, scope, reportError), reportError);
  const isValid = Object.keys(keys).length === Object.keys(rawKeys).length;
  if (keys.turns && (keys.prompt ?? keys.prompt_file)) {
    reportError(["turns"], "cannot be combined with prompt or prompt_file. Make the prompt the first turn.");
  }
  // Normalize shorthands, so that `sandbox: read-only` merges with a default `sandbox.network`.
  if (keys.sandbox && !isJsonObject(keys.sandbox)) keys.sandbox = { mode: keys.sandbox };
  if (keys.setup && !isJsonObject(keys.setup)) keys.setup = { run: keys.setup };
  if (isJsonObject(keys.publish) && keys.publish.labels && !isJsonObject(keys.publish.labels))
    keys.publish = { ...keys.publish, labels: { add: keys.publish.labels } };
  return { source, scope, keys, isValid };
}

function mergeLayers(layers: TaskLayer[]) {
  const keys = layers.map((layer) => layer.keys).reduce(mergeTaskKeys);
  return { keys, parsedTask: taskFileSchema.parse(keys) };
}

/** Deep-merges `override` into `base`. Lists, prompts, `output_schema` and MCP servers are replaced, not merged. */
function mergeTaskKeys(base: JsonObject, override: JsonObject): JsonObject {
  const { prompt: _prompt, prompt_file: _file, turns: _turns, ...keysExceptPrompts } = base;
  return mergeDeep((override.prompt ?? override.prompt_file ?? override.turns) ? keysExceptPrompts : base, override);
}

function mergeDeep(base: JsonObject, override: JsonObject, parent = ""): JsonObject {
  const merged = { ...base };
  for (const [key, value] of Object.entries(override)) {
    if (value === undefined) continue;
    const baseValue = merged[key];
    if (!isJsonObject(baseValue) || key === "output_schema" || parent === "mcp_servers") merged[key] = value;
    else if (isJsonObject(value)) merged[key] = mergeDeep(baseValue, value, key);
    // `pull_request: true` keeps the nested keys from the defaults.
    else if (!createBooleanSchema().safeParse(value).data) merged[key] = value;
  }
  return merged;
}

/** Finds the source of the effective value at `keyPath`. Lists are not merged, so a trailing index is ignored. */
function findKeySource(layers: TaskLayer[], keyPath: KeyPath): TaskSource | undefined {
  if (keyPath.length === 0) return undefined;
  const key = typeof keyPath.at(-1) === "number" ? keyPath.slice(0, -1) : keyPath;
  const effectiveLayer = layers.findLast(({ keys }) => getValueAt(keys, key) !== undefined);
  return effectiveLayer?.source ?? findKeySource(layers, key.slice(0, -1));
}

/** Reports the host variables and ports that `task` inherits from `defaults` without the user's consent. */
function reportMissingConsent(task: Task, layers: TaskLayer[], { defaults }: Config, reportError: ErrorReporter): void {
  if (!defaults || defaults.hasConsent) return;
  for (const keyPath of HOST_ACCESS_KEY_PATHS) {
    const entries = listAccessEntries(task, keyPath);
    if (entries.length === 0 || findKeySource(layers, keyPath) !== defaults) continue;
    const kind = keyPath.includes("env") ? "environment variable" : "port";
    reportError(
      keyPath,
      `requests your ${kind}${entries.length > 1 ? "s" : ""} ${entries.join(", ")}. If you trust this file, run \`runner trust\` once.`,
    );
  }
}

/** Clamps built-in defaults to the policy's ceilings. Explicit values are left for `enforcePolicy` to report. */
function clampDefaults(task: AttachedTask, keys: JsonObject, policy: Policy): AttachedTask {
  const isDefault = (...keyPath: string[]) => getValueAt(keys, keyPath) === undefined;
  const ceilings = Object.entries(policy.limits).filter(([field]) => isDefault("limits", toFileKey(field)));
  const { mode } = task.sandbox;
  return {
    ...task,
    sandbox: { ...task.sandbox, mode: isDefault("sandbox", "mode") ? getStricterMode(mode, policy.sandbox) : mode },
    limits: clampLimits(task.limits, Object.fromEntries(ceilings), () => {}),
  };
}

/** A turn inherits `cwd` and `mode` from the previous turn unless it sets them. */
function resolveTurns(task: AttachedTask, forcedMode: SandboxMode | undefined, reportError: ErrorReporter): Turn[] {
  const maxMode = task.review ? "read-only" : forcedMode;
  let { cwd } = task;
  let { mode } = task.sandbox;
  if (task.turns.length === 0 && (task.verify || task.transform.length > 0))
    return [{ prompt: "", cwd, mode, images: [] }];
  return task.turns.map((turn, index) => {
    const prompt = turn.prompt?.trim() ?? "";
    if (!prompt) reportError(["turns", index], "the turn's prompt is missing or empty. Set prompt or prompt_file.");
    cwd = turn.cwd ?? cwd;
    mode = turn.sandbox?.mode ?? mode;
    return { prompt, cwd, mode: getStricterMode(mode, maxMode ?? mode), images: turn.images ?? [] };
  });
}

/** Reports keys that are valid individually but incompatible with each other. */
function reportConflicts(task: Task, reportError: ErrorReporter): void {
  if (task.turns.length === 0) reportError([], "the task has no prompt. Add prompt, prompt_file or turns.");
  if (task.runIf === "checks_fail" && task.checks.length === 0) {
    reportError(["run_if"], "checks_fail requires at least one check. Add checks.");
  }
  if (task.verify && task.checks.length === 0) {
    reportError(["verify"], "requires at least one check. Add checks, or pass --check to `runner verify`.");
  }
  if (task.review && task.outputSchema) {
    reportError(["output_schema"], "cannot be combined with review, whose output is its findings. Remove this key.");
  }
  const hasTransform = task.transform.length > 0;
  if (hasTransform && task.review)
    reportError(
      ["transform"],
      "cannot be combined with review. Move it to a separate task, and list that task in needs.",
    );
  if (hasTransform && task.outputSchema && !hasPrompt(task)) {
    reportError(["output_schema"], "requires a prompt. Add a prompt, or remove this key.");
  }
  const cannotChangeFiles =
    !hasTransform && task.turns.length > 0 && task.turns.every((turn) => turn.mode === "read-only");
  if (task.require && (cannotChangeFiles || task.checks.length === 0)) {
    const cause = cannotChangeFiles
      ? "a read-only task has no patch to verify"
      : "a task with no checks verifies nothing";
    const hint = cannotChangeFiles ? "Set this to null." : "Add checks, or set this to null.";
    reportError(["require"], `${cause}. ${hint}`);
  }
  if (task.changes.required && cannotChangeFiles) {
    reportError(
      ["changes", "required"],
      "a read-only task cannot change a file. Set this to false, or use sandbox: workspace-write.",
    );
  }
}
