import path from "node:path";
import type { Env } from "../lib/env.ts";
import type { JsonObject } from "../lib/json.ts";
import { isWithin } from "../lib/paths.ts";
import { formatCount } from "../lib/text.ts";
import type { Config } from "./config/config.ts";
import { type ConfigOptions, readConfig } from "./config/load.ts";
import { findEquallyTrustedFiles } from "./config/trust.ts";
import { Diagnostics, formatLocation, getFileStart, type KeyPath } from "./diagnostics.ts";
import { type ExpandOptions, estimateTasks, expandTask } from "./expand.ts";
import { findTaskFiles } from "./find-files.ts";
import { getDefaultName } from "./ids.ts";
import { addDependentBranches, validateDependencies } from "./needs.ts";
import type { EventText } from "./placeholders.ts";
import {
  assertInTrustedCopy,
  decodeText,
  type FileLocations,
  MIB,
  readInputText,
  type TaskSource,
  toTrustedCopyPath,
} from "./referenced-files.ts";
import type { Task } from "./task.ts";
import { validateItemPlaceholders } from "./validate-items.ts";
import { parseDocuments } from "./yaml/read.ts";

export interface LoadOptions extends FileLocations {
  config: Config;
  /** The environment for git. */
  env?: Env | undefined;
  event?: EventText | undefined;
  /** Task keys that override those of the files. Their paths are relative to `cwd`. */
  overrides?: JsonObject | undefined;
  /** The content of an additional task file, read from standard input. */
  stdin?: Buffer | undefined;
  /** If set, a `verify` task uses the merge base's version of each defining file that its change edits. */
  onBaseVersion?: ((name: string) => void) | undefined;
}

/** Totals across all the task files of a run. */
const MAX_TASKS = 50_000;
const MAX_EXPANDED_GIB = 1;

/** One document, with the default name of its task. */
interface NamedSource {
  source: TaskSource;
  name: string;
  /** The absolute path of its task file. */
  file?: string;
}

/** Loads files, directories and globs. Throws one `InvalidInputError` with `diagnostics` and the errors of every file. */
export async function loadTasks(patterns: readonly string[], options: LoadOptions, diagnostics = new Diagnostics()) {
  const { stdin } = options;
  const files = findTaskFiles(patterns, options, diagnostics);
  const trackedFiles = await findEquallyTrustedFiles(files, options.config, options.env ?? {});
  // Lazy, so that no further file is read once a limit is exceeded.
  function* iterateSources() {
    for (const file of files) {
      for (const { source, name } of readFileSources(file, options, diagnostics))
        yield { source: { ...source, isTrackedWithConfig: trackedFiles.has(file) }, name, file };
    }
    if (stdin) yield* parseSources(path.join(options.cwd, "stdin"), "stdin", () => decodeText(stdin), diagnostics);
  }
  return expandSources(iterateSources(), options, diagnostics);
}

/** Runs `loadConfig` and then `loadTasks`, and throws the diagnostics of both as one error. */
export async function loadConfigAndTasks(
  patterns: readonly string[],
  options: ConfigOptions & Pick<LoadOptions, "event" | "stdin" | "onBaseVersion">,
) {
  const diagnostics = new Diagnostics();
  const config = readConfig(options, diagnostics);
  return { config, tasks: await loadTasks(patterns, { ...options, config }, diagnostics) };
}

/** Like `loadTasks`, for task keys from CLI flags or Action inputs. Their paths are relative to `cwd`. */
export const loadTasksFromSpec = (spec: JsonObject, options: LoadOptions): Promise<Task[]> =>
  expandSources([{ source: createOperatorSource(spec, options), name: "task" }], options, new Diagnostics());

const createOperatorSource = (data: JsonObject, locations: FileLocations): TaskSource => ({
  data,
  directory: toTrustedCopyPath(locations.cwd, locations),
  trusted: true,
  locate: () => ({ source: "options" }),
});

function readFileSources(file: string, locations: FileLocations, diagnostics: Diagnostics): NamedSource[] {
  const root = locations.trustedCopy?.files ?? locations.cwd;
  const name = isWithin(file, root) ? path.relative(root, file) : file;
  const readContent = () => {
    assertInTrustedCopy(file, locations);
    return readInputText(file);
  };
  return parseSources(file, name, readContent, diagnostics);
}

/** `name` identifies the file in diagnostics. */
function parseSources(file: string, name: string, readContent: () => string, diagnostics: Diagnostics): NamedSource[] {
  const documents = diagnostics.captureErrors(getFileStart(name), () =>
    parseDocuments(readContent(), { name }, diagnostics),
  );
  if (documents?.length === 0) diagnostics.add(getFileStart(name), "the file is empty. A task needs a prompt.");
  return (documents ?? []).map((document, index, allDocuments) => ({
    source: { ...document, directory: path.dirname(file), trusted: false },
    name: getDefaultName(file, index, allDocuments.length),
  }));
}

/** Collects `sources`, and throws at the first whose estimate exceeds a run limit, before any task is expanded. */
function collectWithinLimits(sources: Iterable<NamedSource>, options: ExpandOptions): NamedSource[] {
  const collected: NamedSource[] = [];
  const total = { count: 0, size: 0 };
  for (const namedSource of sources) {
    const { count, size } = estimateTasks(namedSource.source, options);
    total.count += count;
    total.size += size;
    assertRunLimits(total, namedSource.source, options.diagnostics);
    collected.push(namedSource);
  }
  return collected;
}

function assertRunLimits(
  { count, size }: { count: number; size: number },
  lastSource: TaskSource,
  diagnostics: Diagnostics,
): void {
  const excess =
    (count > MAX_TASKS && `has over ${formatCount(MAX_TASKS, "task")}`) ||
    (size > MAX_EXPANDED_GIB * 1024 * MIB && `expands to over ${MAX_EXPANDED_GIB} GiB`);
  if (!excess) return;
  diagnostics.add(
    lastSource.locate([]),
    `with this document, the run ${excess}, which is the limit. Split the files over several runs.`,
  );
  throw diagnostics.toError();
}

async function expandSources(
  sources: Iterable<NamedSource>,
  loadOptions: LoadOptions,
  diagnostics: Diagnostics,
): Promise<Task[]> {
  const expandedTotals = { count: 0, size: 0 };
  const overrides = loadOptions.overrides && createOperatorSource(loadOptions.overrides, loadOptions);
  const options: ExpandOptions = {
    ...loadOptions,
    overrides,
    diagnostics,
    onSize: (characters) => (expandedTotals.size += characters),
  };
  const loadedTasks = collectWithinLimits(sources, options).flatMap((namedSource) => {
    const { source, name } = namedSource;
    const tasks = diagnostics.captureErrors(source.locate([]), () => expandTask(source, name, options)) ?? [];
    expandedTotals.count += tasks.length;
    // The estimate excludes placeholders, defaults and referenced files.
    assertRunLimits(expandedTotals, source, diagnostics);
    if (diagnostics.isFull) throw diagnostics.toError();
    return tasks.map((task) => ({ ...namedSource, task }));
  });
  const { env = {}, onBaseVersion } = loadOptions;
  for (const loadedTask of loadedTasks) {
    if (!loadedTask.task.verify || !onBaseVersion) continue;
    diagnostics.throwIfAny();
    const { redefineAtMergeBase } = await import("./base-definition.ts");
    loadedTask.task = await redefineAtMergeBase(loadedTask, { ...options, env, onBaseVersion });
  }
  reportDuplicates(loadedTasks, diagnostics);
  await validateOutputSchemas(loadedTasks, diagnostics);
  for (const { task, source } of loadedTasks) {
    if (task.forEach) validateItemPlaceholders(task, diagnostics.createReporter(source));
  }
  const tasks = loadedTasks.map(({ task }) => task);
  const reporters = new Map(loadedTasks.map(({ task, source }) => [task.id, diagnostics.createReporter(source)]));
  validateDependencies(tasks, (id, keyPath, message) => reporters.get(id)?.(keyPath, message));
  diagnostics.throwIfAny();
  return addDependentBranches(tasks);
}

export interface LoadedTask extends NamedSource {
  task: Task;
}

/** Ignores case, since an output directory may be extracted on a case-insensitive file system. */
function reportDuplicates(loadedTasks: LoadedTask[], diagnostics: Diagnostics): void {
  const owners = new Map<string, TaskSource>();
  const claimName = (label: string, source: TaskSource, keyPath: KeyPath, hint: string): boolean => {
    const owner = owners.get(label.toLowerCase());
    if (owner)
      diagnostics.add(
        source.locate(keyPath),
        `duplicate ${label}, also at ${formatLocation(owner.locate(keyPath))}. ${hint}`,
      );
    else owners.set(label.toLowerCase(), source);
    return !owner;
  };
  for (const { task, source } of loadedTasks) {
    const isNew = claimName(`task id "${task.id}"`, source, ["name"], "Rename one of the tasks.");
    if (!isNew || !task.publish.pullRequest) continue;
    const label = `pull request branch "${task.publish.pullRequest.branch}" in ${task.repo}`;
    claimName(
      label,
      source,
      ["publish", "pull_request", "branch"],
      "Use a different branch for each task, or omit branch.",
    );
  }
}

async function validateOutputSchemas(loadedTasks: LoadedTask[], diagnostics: Diagnostics): Promise<void> {
  if (!loadedTasks.some(({ task }) => task.outputSchema)) return;
  const compileSchema = (await import("./json-schema.ts")).createSchemaCompiler();
  const validSchemas = new Set<string>();
  for (const { task, source } of loadedTasks) {
    const schema = task.outputSchema;
    const text = JSON.stringify(schema);
    if (!schema || validSchemas.has(text)) continue;
    if (diagnostics.captureErrors(source.locate(["output_schema"]), () => compileSchema(schema)))
      validSchemas.add(text);
  }
}
