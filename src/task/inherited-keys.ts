// Removes the keys that do not apply to a task: a `verify` task has no agent, and a read-only task has no patch.

import { isJsonObject, type JsonObject } from "../lib/json.ts";
import type { TaskLayer } from "./attach-files.ts";
import { type Diagnostics, getValueAt } from "./diagnostics.ts";
import type { TaskSource } from "./referenced-files.ts";
import type { ParsedTaskFile } from "./schema.ts";
import { createBooleanSchema } from "./values.ts";

const UNSUPPORTED_KEY_PATHS = [
  ...["prompt", "prompt_file", "turns", "images", "output_schema", "context", "mcp_servers", "audit", "review"],
  ...["transform", "needs", "merge", "run_if", "artifacts", "memory"],
  ...["pull_request", "push", "labels", "description", "rerun", "issue", "issues"].map((key) => `publish.${key}`),
  ...["assignees", "mentions", "close"].map((key) => `publish.${key}`),
].map((key) => key.split("."));

/** A `verify` task may set these, but does not inherit values that were written for an agent. */
const UNINHERITED_KEY_PATHS = [
  ["for_each"],
  ...["required", "allow", "deny", "max_files"].map((key) => ["changes", key]),
];

const isEnabled = (value: unknown) => value != null && createBooleanSchema().safeParse(value).data !== false;

/**
 * Removes the unsupported keys from the layers of a `verify` task. A key is an error in the layer that sets `verify`
 * and in later ones. In earlier layers, such as the config's `defaults`, it is ignored.
 */
export function removeAgentKeys(
  layers: TaskLayer[],
  defaults: TaskSource | undefined,
  diagnostics: Diagnostics,
): TaskLayer[] {
  const verifyIndex = layers.findLastIndex(({ keys }) => keys.verify !== undefined);
  if (!isEnabled(layers[verifyIndex]?.keys.verify)) return layers;
  return layers.map((layer, index) => {
    const isInherited = index < verifyIndex;
    const reportError = diagnostics.createReporter(layer.source);
    for (const keyPath of isInherited ? [] : UNSUPPORTED_KEY_PATHS) {
      if (isEnabled(getValueAt(layer.keys, keyPath)))
        reportError(keyPath, "cannot be combined with verify, which runs no agent and changes no file. Remove it.");
    }
    // `audit: false` also accepts suspicious source, which would otherwise be unverified.
    const unsupported = UNSUPPORTED_KEY_PATHS.filter(([key]) => key !== "audit" || isEnabled(layer.keys.audit));
    const removedKeyPaths = [...unsupported, ...(isInherited ? UNINHERITED_KEY_PATHS : [])];
    // A default `ref` is where agents start, and would replace the change.
    if (isInherited && layer.source === defaults) removedKeyPaths.push(["ref"]);
    return { ...layer, keys: removedKeyPaths.reduce(omitKeyPath, layer.keys) };
  });
}

/**
 * Removes the checks, and the setup for them, from the config's `defaults` (the first layer) if a later layer makes
 * `task` read-only. They would delay it, and fail it for a fault that it cannot repair. Otherwise returns undefined.
 */
export function removeVerificationDefaults(layers: TaskLayer[], task: ParsedTaskFile): TaskLayer[] | undefined {
  const [defaults, ...taskLayers] = layers;
  const setsKey = (...keyPath: string[]) => taskLayers.some(({ keys }) => getValueAt(keys, keyPath) !== undefined);
  const isMadeReadOnly = ["review", "turns"].some((key) => setsKey(key)) || setsKey("sandbox", "mode");
  // A turn with no mode inherits that of the previous turn.
  const [firstMode, ...laterModes] = task.turns?.map((turn) => turn.sandbox?.mode) ?? [];
  const hasOnlyReadOnlyTurns = [firstMode ?? task.sandbox.mode, ...laterModes].every(
    (mode) => !mode || mode === "read-only",
  );
  const isReadOnly = (task.review || hasOnlyReadOnlyTurns) && !task.verify && task.transform.length === 0;
  if (!defaults || !isMadeReadOnly || !isReadOnly || task.runIf === "checks_fail") return undefined;

  const needsSetup =
    setsKey("setup") ||
    (setsKey("checks") && task.checks.length > 0) ||
    task.forEach ||
    Object.keys(task.mcpServers).length > 0;
  const removedKeyPaths = [["checks"], ["require"], ["changes", "required"], ...(needsSetup ? [] : [["setup"]])];
  return [{ ...defaults, keys: removedKeyPaths.reduce(omitKeyPath, defaults.keys) }, ...taskLayers];
}

function omitKeyPath(keys: JsonObject, [key = "", ...nestedPath]: string[]): JsonObject {
  const { [key]: value, ...otherKeys } = keys;
  if (nestedPath.length === 0) return otherKeys;
  return isJsonObject(value) ? { ...keys, [key]: omitKeyPath(value, nestedPath) } : keys;
}
