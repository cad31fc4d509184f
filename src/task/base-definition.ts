// The change that a `verify` task verifies must not choose its own checks. If it edits the config or the task file,
// their versions at the merge base define the task.

import path from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Env } from "../lib/env.ts";
import { InvalidInputError } from "../lib/errors.ts";
import { isJsonObject } from "../lib/json.ts";
import { type BaseVersion, createBaseVersionReader } from "./base-versions.ts";
import type { ConfigDefaults } from "./config/config.ts";
import { CONFIG_NAMES, selectDefaults } from "./config/load.ts";
import { listAccess } from "./config/trust.ts";
import { Diagnostics } from "./diagnostics.ts";
import { type ExpandOptions, expandTask } from "./expand.ts";
import { getDefaultName } from "./ids.ts";
import type { LoadedTask } from "./load-tasks.ts";
import type { Task } from "./task.ts";
import { parseDocuments } from "./yaml/read.ts";

interface RedefineOptions extends ExpandOptions {
  env: Env;
  onBaseVersion(name: string): void;
}

/** Throws if the merge base does not define the task, or if it requests more access there. */
export async function redefineAtMergeBase(loadedTask: LoadedTask, options: RedefineOptions): Promise<Task> {
  const { task, file } = loadedTask;
  const { config, cwd, env } = options;
  const readBaseVersion = await createBaseVersionReader(task, env);
  if (!readBaseVersion) return task;
  // A file that the change adds replaces no checks, so it is used if the user has named it.
  async function readNamedFile(namedFile: string | undefined) {
    const version = namedFile ? await readBaseVersion?.([namedFile]) : undefined;
    return version?.text === undefined ? undefined : version;
  }
  const configVersion = config.explicitFile
    ? await readNamedFile(config.explicitFile)
    : await readBaseVersion(CONFIG_NAMES.map((name) => path.join(cwd, name)));
  const taskVersion = await readNamedFile(file);
  const names = [configVersion, taskVersion].flatMap((version) => version?.name ?? []).join(" and ");
  if (!names) return task;

  const baseTask = expandBaseTask(loadedTask, { configVersion, taskVersion }, options);
  if (isDeepStrictEqual(baseTask, task)) return task;
  if (configVersion && configVersion.text === undefined) {
    throw new InvalidInputError(
      `The change adds ${configVersion.name}, and would choose its own checks. If you trust that file, pass --config ${path.basename(configVersion.name)}.`,
    );
  }
  const differences = baseTask ? listUnsafeDifferences(baseTask, task) : [];
  if (!baseTask || differences.length > 0) {
    const cause = baseTask ? `has ${differences.join(", ")}` : `defines no valid task ${task.id}`;
    throw new InvalidInputError(
      `The change edits ${names}, and the merge base's version ${cause}. To use the change's own checks, review them and run \`runner verify --change-tests\`.`,
    );
  }
  options.onBaseVersion(names);
  return baseTask;
}

/** Returns undefined if the versions are invalid, or do not define the task. */
function expandBaseTask(
  { task, source, name, file = "" }: LoadedTask,
  { configVersion, taskVersion }: Record<"configVersion" | "taskVersion", BaseVersion | undefined>,
  options: ExpandOptions,
): Task | undefined {
  const diagnostics = new Diagnostics();
  const parseVersion = (version: BaseVersion) => parseDocuments(version.text ?? "", version, diagnostics) ?? [];
  function parseDefaults(version: BaseVersion): ConfigDefaults | undefined {
    const [document] = parseVersion(version);
    if (!document || !isJsonObject(document.data.defaults)) return undefined;
    const directory = options.config.explicitFile ? path.dirname(options.config.explicitFile) : options.cwd;
    // The caller accepts only the access that the current version has consent for.
    return { ...selectDefaults(document, document.data.defaults), directory, trusted: false, hasConsent: true };
  }
  const config = { ...options.config, ...(configVersion && { defaults: parseDefaults(configVersion) }) };
  const baseOptions = { ...options, config, diagnostics };
  const tasks = taskVersion
    ? parseVersion(taskVersion).flatMap((document, index, documents) =>
        expandTask({ ...source, ...document }, getDefaultName(file, index, documents.length), baseOptions),
      )
    : expandTask(source, name, baseOptions);
  return diagnostics.isEmpty ? tasks.find(({ id, verify }) => id === task.id && verify) : undefined;
}

/** Lists what `baseTask` requests or verifies and `task` does not. The user has seen only the files of `task`. */
function listUnsafeDifferences(baseTask: Task, task: Task): string[] {
  const listSettings = (subject: Task) => [
    ...listAccess(subject),
    ...subject.sandbox.read.map((file) => `sandbox.read: ${file}`),
    ...(subject.sandbox.mode === "danger-full-access" ? ["sandbox.mode: danger-full-access"] : []),
    `repo: ${subject.repo}`,
    `ref: ${subject.ref}`,
    `verify.base: ${subject.verify?.base}`,
  ];
  return [...new Set(listSettings(baseTask)).difference(new Set(listSettings(task)))];
}
