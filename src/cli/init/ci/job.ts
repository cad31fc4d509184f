// A CI job in a form that does not depend on the CI system.

import path from "node:path";
import { parseDocument, visit } from "yaml";
import { runIgnoringErrors } from "../../../lib/errors.ts";
import { asJsonObject, type JsonObject } from "../../../lib/json.ts";
import type { ExclusionReason } from "../exclusion-reasons.ts";
import type { ToolVersions } from "../versions.ts";

export type Variables = Record<string, string>;

/** Stands for the repository root in scripts and variables. */
export const WORKSPACE_VARIABLE = `\${GITHUB_WORKSPACE}`;

export interface CiStep {
  /** The script, or the action's name. */
  label: string;
  run?: string;
  action?: { uses: string; inputs: Variables };
  /** Relative to the repository root, which is ".". */
  directory: string;
  env: Variables;
  /** The variables whose values are known only in CI, such as secrets, with the reason. */
  unknownEnv: Record<string, ExclusionReason>;
  exclusionReason?: ExclusionReason | undefined;
  /** Whether the step's condition holds only in a matrix cell that was not selected. */
  isFromOtherCell?: boolean;
  /** The artifacts that the job downloads before this step. `isBuilt` means that the producer's steps were inlined. */
  artifacts?: { directory: string; isBuilt: boolean }[];
}

export interface Service {
  name: string;
  /** The host's ports. */
  ports: number[];
  /** Undefined if a step starts the service. */
  container?: { image: string; env: Variables; ports: string[]; options: string };
  /** Starts the service on a developer's machine. */
  startCommand: string;
}

export interface CiJob {
  file: string;
  name: string;
  steps: CiStep[];
  services: Service[];
  versions: ToolVersions;
  exclusionReason?: ExclusionReason | undefined;
}

export const createRunStep = (run: string, overrides: Partial<CiStep> = {}): CiStep => ({
  label: run,
  run,
  directory: ".",
  env: {},
  unknownEnv: {},
  ...overrides,
});

export const createExcludedJob = (file: string, name: string, exclusionReason: ExclusionReason): CiJob => ({
  file,
  name,
  steps: [],
  services: [],
  versions: {},
  exclusionReason,
});

/** Returns the inputs of `step` if it runs the action `name`. */
export const findActionInputs = ({ action, exclusionReason }: CiStep, name: string): Variables | undefined =>
  !exclusionReason && action?.uses.startsWith(`${name}@`) ? action.inputs : undefined;

export const listCheckoutInputs = ({ steps }: CiJob): Variables[] =>
  steps.map((step) => findActionInputs(step, "actions/checkout")).filter((inputs) => !!inputs);

/** Normalizes a path in CI's workspace. The workspace itself is ".". */
export const toRelativePath = (name: string): string =>
  path.posix.join(".", name.trim().replace(WORKSPACE_VARIABLE, "."), ".");

/** Parses numbers as strings, so that Python 3.10 does not become 3.1. Returns undefined for invalid YAML. */
export function parseCiFile(text: string): JsonObject | undefined {
  const document = parseDocument(text, { merge: true, logLevel: "error", uniqueKeys: false });
  visit(document, {
    Scalar(_key, node) {
      if (typeof node.value === "number") node.value = node.source;
    },
  });
  return document.errors.length > 0 ? undefined : runIgnoringErrors(() => asJsonObject(document.toJS()));
}

/** Returns "" for anything but a string or a boolean. */
export const toText = (value: unknown): string => (/^(string|boolean)$/.test(typeof value) ? String(value) : "");

export const toVariables = (value: unknown): Variables =>
  Object.fromEntries(Object.entries(asJsonObject(value)).map(([name, rawValue]) => [name, toText(rawValue)]));

/** Wraps a single value in a list. */
export const toList = (value: unknown): unknown[] => [value ?? []].flat();
