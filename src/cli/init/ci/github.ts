// Reads GitHub workflows. Each job is evaluated as for a pull request on Linux, with local workflows and actions inlined.

import path from "node:path";
import { asArray, asJsonObject, isJsonObject, type JsonObject } from "../../../lib/json.ts";
import { getValueAt } from "../../../task/diagnostics.ts";
import { type ExclusionReason, REASONS } from "../exclusion-reasons.ts";
import type { ProjectFiles } from "../project-files.ts";
import { isInstallOnly } from "../script.ts";
import { computeTotalDistance, isTool, type ToolVersions } from "../versions.ts";
import { inlineArtifactProducers } from "./artifacts.ts";
import {
  describeUnknownValue,
  type ExpressionContext,
  evaluateCondition,
  expandExpressions,
  expandValue,
} from "./expressions.ts";
import {
  type CiJob,
  type CiStep,
  createExcludedJob,
  findActionInputs,
  parseCiFile,
  toList,
  toRelativePath,
  toText,
  toVariables,
  WORKSPACE_VARIABLE,
} from "./job.ts";
import { computeCellPenalty, computeTaskKey, expandMatrix } from "./matrix.ts";
import { createService, replaceServiceHosts } from "./services.ts";

const WORKFLOWS_DIRECTORY = ".github/workflows";
/** The workflow that `init` writes. */
export const RUNNER_WORKFLOW = `${WORKFLOWS_DIRECTORY}/runner.yml`;
/** Limits the nesting of workflows and actions, which may call themselves. */
const MAX_CALL_DEPTH = 4;
/** Limits the jobs and actions that one workflow expands to, since nested matrices and calls multiply. */
const MAX_EXPANSION_COUNT = 2000;
const PULL_REQUEST_EVENT = { event_name: "pull_request", ref: "refs/pull/1/merge" };
const PUSH_EVENT = { event_name: "push", ref: "refs/heads/topic" };

/** The state of one workflow or action while it is read. */
interface Scope {
  files: ProjectFiles;
  hostVersions: ToolVersions;
  context: ExpressionContext;
  depth: number;
  /** Shared by all the scopes of a top-level workflow. */
  expansions: { count: number };
  /** The `path` input of the job's checkout, normalized. */
  checkoutDirectory: string;
}

const canExpandCall = ({ depth, expansions }: Scope) =>
  depth < MAX_CALL_DEPTH && expansions.count < MAX_EXPANSION_COUNT;

export function readGitHubJobs(files: ProjectFiles, hostVersions: ToolVersions): CiJob[] {
  const names = files.listNames(WORKFLOWS_DIRECTORY).filter((name) => /\.ya?ml$/.test(name));
  return names.sort().flatMap((name) => {
    const file = `${WORKFLOWS_DIRECTORY}/${name}`;
    const workflow = parseCiFile(files.read(file));
    if (!workflow) return createExcludedJob(file, "", REASONS.invalidYaml);
    const events = isJsonObject(workflow.on) ? Object.keys(workflow.on) : toList(workflow.on);
    const pushFilters = asJsonObject(asJsonObject(workflow.on).push);
    const isTagsOnly = pushFilters.tags && !pushFilters.branches && !pushFilters["branches-ignore"];
    const isPullRequest = events.includes("pull_request") || events.includes("merge_group");
    if (!isPullRequest && (!events.includes("push") || isTagsOnly)) {
      const isListedElsewhere = events.includes("workflow_call") || file === RUNNER_WORKFLOW;
      return isListedElsewhere ? [] : createExcludedJob(file, "", REASONS.otherEvent);
    }
    const github = {
      ...(isPullRequest ? PULL_REQUEST_EVENT : PUSH_EVENT),
      ref_type: "branch",
      sha: "HEAD",
      event: { label: { name: "" }, pull_request: { labels: [], draft: false } },
      workspace: WORKSPACE_VARIABLE,
    };
    const context = { github, runner: { os: "Linux", arch: "X64", temp: "/tmp", debug: "" }, inputs: {}, env: {} };
    const scope = { files, hostVersions, context, depth: 0, expansions: { count: 0 }, checkoutDirectory: "." };
    return inlineArtifactProducers(readWorkflow(file, workflow, scope));
  });
}

const readWorkflow = (file: string, workflow: JsonObject, scope: Scope): CiJob[] =>
  Object.entries(asJsonObject(workflow.jobs)).flatMap(([name, job]) =>
    readMatrixJob({ file, name, workflow, job: asJsonObject(job) }, scope),
  );

interface JobSource {
  file: string;
  name: string;
  workflow: JsonObject;
  job: JsonObject;
}

/** Returns one job for each task in the matrix, from the Linux cell that is nearest to this machine. */
function readMatrixJob(source: JobSource, scope: Scope): CiJob[] {
  const { job } = source;
  const matrix = expandValue(getValueAt(job, ["strategy", "matrix"]) ?? {}, scope.context);
  const scripts = JSON.stringify([
    job.env,
    job.defaults,
    job.with,
    // Cells that differ only in what they install run the same checks.
    listSteps(job)
      .filter(({ run }) => !isInstallOnly(toText(run)))
      .map((step) => ({
        ...asJsonObject(step),
        if: "",
        name: "",
        uses: "",
        with: getCommandInputs(step),
      })),
  ]);
  const candidates = (isJsonObject(matrix) ? expandMatrix(matrix) : [undefined])
    .map((cell) => {
      const jobs = readJob(source, { ...scope, context: { ...scope.context, matrix: cell } });
      const distance = computeTotalDistance({ ...findCellVersions(cell), ...jobs[0]?.versions }, scope.hostVersions);
      return { jobs, taskKey: computeTaskKey(cell ?? {}, scripts), rank: distance + computeCellPenalty(cell ?? {}) };
    })
    .map((candidate, index) => ({ ...candidate, index }))
    .sort((a, b) => a.rank - b.rank);
  const usable = candidates.filter(({ jobs }) => jobs.some(({ exclusionReason }) => !exclusionReason));
  if (usable.length === 0) return candidates[0]?.jobs ?? [];
  const groups = Map.groupBy(usable, ({ taskKey }) => taskKey)
    .values()
    .toArray();
  const selected = groups.flatMap((group) => group.slice(0, 1)).sort((a, b) => a.index - b.index);
  const selectedJobs = selected.flatMap(({ jobs }) => jobs);
  if (!job.uses)
    addStepsFromOtherCells(
      selectedJobs,
      usable.flatMap(({ jobs }) => jobs),
    );
  return selectedJobs;
}

/** Steps in a `parallel` group become consecutive, so steps that only wait for or cancel them are not needed. */
const listSteps = (job: JsonObject) =>
  asArray(job.steps)
    .flatMap((step) => asJsonObject(step).parallel ?? step)
    .map(asJsonObject)
    .filter(({ run, uses }) => run || uses);

/** Returns the repository path of a local action or workflow, which starts with `./` or `$/`. */
const findLocalPath = (uses: unknown) =>
  /^[.$]\//.test(toText(uses)) ? path.posix.join(".", toText(uses).slice(2)) : undefined;

/** Returns the inputs of an action that select what it runs. */
function getCommandInputs(step: unknown) {
  const { uses, with: inputs } = asJsonObject(step);
  return findLocalPath(uses) ? inputs : [asJsonObject(inputs).command, asJsonObject(inputs).args];
}

/** Finds versions that no setup action receives, as in `tox -e py312`. */
function findCellVersions(cell: JsonObject | undefined): ToolVersions {
  const entries = Object.entries(toVariables(cell)).flatMap(([key, value]) => {
    const tool = /^(py|pypy)3/.test(value) ? "python" : key.replace(/[-_]?version$/i, "");
    return isTool(tool) ? [[tool, value]] : [];
  });
  return Object.fromEntries(entries);
}

/** A step such as lint often runs in one cell only, which may not be a selected one. */
function addStepsFromOtherCells(selectedJobs: CiJob[], allJobs: CiJob[]): void {
  const steps = selectedJobs[0]?.steps ?? [];
  const findActiveStep = (jobs: CiJob[], index: number) =>
    jobs
      .filter((job) => job.steps.length === steps.length)
      .map((job) => job.steps[index])
      .find((step) => step && step.exclusionReason !== REASONS.falseCondition);
  for (const index of steps.keys()) {
    const step = !findActiveStep(selectedJobs, index) && findActiveStep(allJobs, index);
    if (step) steps[index] = { ...step, isFromOtherCell: true };
  }
}

function readJob({ file, name, workflow, job }: JobSource, outerScope: Scope): CiJob[] {
  const context = addVariables(addVariables(outerScope.context, workflow.env), job.env);
  const scope = { ...outerScope, context };
  scope.expansions.count++;
  const exclusionReason = findJobExclusion(job, context);
  if (exclusionReason) return [createExcludedJob(file, name, exclusionReason)];

  const calledFile = findLocalPath(job.uses);
  const called = calledFile && canExpandCall(scope) && parseCiFile(scope.files.read(calledFile));
  if (called) {
    const inputs = resolveInputs(getValueAt(called, ["on", "workflow_call", "inputs"]), job.with, context);
    return readWorkflow(calledFile, called, {
      ...scope,
      context: { ...context, inputs, env: {} },
      depth: scope.depth + 1,
    });
  }

  const definitions = Object.entries(asJsonObject(expandValue(job.services, context)));
  const services = definitions.flatMap(([serviceName, definition]) => createService(serviceName, definition));
  const servicePorts = services.map(({ name, container }) => {
    const ports = container?.ports.map((mapping) => mapping.split(":").reverse()) ?? [];
    return [name, { ports: Object.fromEntries(ports) }];
  });
  const runDefaults = Object.assign({}, ...[workflow, job].map((parent) => getValueAt(parent, ["defaults", "run"])));
  // A workflow in another repository is as opaque as an action.
  const rawSteps = job.uses ? [{ uses: job.uses, with: job.with }] : listSteps(job);
  const stepScope = { ...scope, context: { ...context, job: { services: Object.fromEntries(servicePorts) } } };
  const steps = readSteps(rawSteps, runDefaults, stepScope).map((step) =>
    job.container ? { ...step, env: replaceServiceHosts(step.env, services) } : step,
  );
  return [{ file, name, steps, services, versions: findVersions(steps) }];
}

function findJobExclusion(job: JsonObject, context: ExpressionContext): ExclusionReason | undefined {
  const runner = JSON.stringify(expandValue(job["runs-on"] ?? "", context)).replace(/\$\{\{.*?\}\}/g, "");
  if (/windows|macos|-arm\b/i.test(runner)) return REASONS.otherPlatform;
  const pushContext = { ...context, github: { ...asJsonObject(context.github), ...PUSH_EVENT } };
  if ([context, pushContext].every((event) => evaluateCondition(job.if, event) === false))
    return REASONS.falseCondition;
  if (evaluateCondition(job["continue-on-error"], context)) return REASONS.optional;
  return job.environment ? REASONS.publishing : undefined;
}

/** Adds `variables` to the `env` context. An unknown value keeps its expression. */
function addVariables(context: ExpressionContext, variables: unknown): ExpressionContext {
  const added = Object.entries(asJsonObject(variables)).map(([name, value]) => [
    name,
    expandExpressions(value, context),
  ]);
  return { ...context, env: { ...asJsonObject(context.env), ...Object.fromEntries(added) } };
}

function resolveInputs(declarations: unknown, values: unknown, context: ExpressionContext): JsonObject {
  const defaults = Object.entries(asJsonObject(declarations)).map(([name, input]) => [
    name,
    asJsonObject(input).default ?? "",
  ]);
  return asJsonObject(expandValue({ ...Object.fromEntries(defaults), ...asJsonObject(values) }, context));
}

/** Matches a line that writes a constant to a step's outputs or the job's environment. */
const CONSTANT_EXPORT =
  /^echo (["']?)([\w-]+)=((?:[^"'`$\\;|&]|\$\{GITHUB_WORKSPACE\})*?)\1 *>> *"?\$\{?GITHUB_(ENV|OUTPUT)\}?"?$/;

function readSteps(rawSteps: unknown[], runDefaults: JsonObject, scope: Scope): CiStep[] {
  const outputs: JsonObject = {};
  let context: ExpressionContext = { ...scope.context, steps: outputs };
  let { checkoutDirectory } = scope;
  const stepsText = JSON.stringify(rawSteps);
  return rawSteps.map(asJsonObject).flatMap((rawStep) => {
    const stepScope = { ...scope, checkoutDirectory, context: addVariables(context, rawStep.env) };
    // A later step that reads the outcome of an optional step usually fails the job for it.
    const isOutcomeRead = stepsText.includes(`steps.${toText(rawStep.id)}.outcome`);
    const overrides = isOutcomeRead ? { "continue-on-error": false } : {};
    const step = readStep({ ...(rawStep.run ? runDefaults : {}), ...rawStep, ...overrides }, stepScope);
    const checkout = findActionInputs(step, "actions/checkout");
    if (checkout && !checkout.repository) checkoutDirectory = toRelativePath(checkout.path ?? ".");
    if (step.exclusionReason) return step;

    const exported = step.run?.split("\n").map((line) => CONSTANT_EXPORT.exec(line.trim()));
    if (!exported?.every((match) => !!match)) return readCompositeAction(rawStep, stepScope) ?? step;
    const collectValues = (target: string) =>
      Object.fromEntries(exported.filter((match) => match[4] === target).map((match) => [match[2], match[3]]));
    outputs[toText(rawStep.id)] = { outputs: collectValues("OUTPUT") };
    context = addVariables(context, collectValues("ENV"));
    return { ...step, exclusionReason: REASONS.ciConfiguration };
  });
}

function readStep(rawStep: JsonObject, { context, checkoutDirectory }: Scope): CiStep {
  // `checkoutDirectory` may contain an unknown expression, which cancels out in a path that starts with it.
  const rebasePaths = (text: string) =>
    text.replaceAll(`${WORKSPACE_VARIABLE}/${checkoutDirectory}`, WORKSPACE_VARIABLE);
  const expandText = (value: unknown) => expandExpressions(value, context).trim();
  const [uses, shell] = [toText(rawStep.uses), expandText(rawStep.shell)];
  const workingDirectory = toRelativePath(expandText(rawStep["working-directory"]));
  const isSubdirectory = checkoutDirectory !== ".";
  const isInWorkspace = workingDirectory === ".";
  const directory = isInWorkspace ? "." : path.posix.relative(`/${checkoutDirectory}`, `/${workingDirectory}`) || ".";
  const rawRun = expandText(rawStep.run);
  const enterCheckout = new RegExp(`^cd (\\./)?${RegExp.escape(checkoutDirectory)}(?=[\\s/;]|$)`, "gm");
  const run = isSubdirectory ? rebasePaths(rawRun).replace(enterCheckout, "cd .") : rawRun;
  const variables = Object.entries(toVariables(context.env)).map(
    ([name, value]) => [name, isSubdirectory ? rebasePaths(value) : value] as const,
  );
  const findExclusion = () => {
    if (evaluateCondition(rawStep.if, context) === false) return REASONS.falseCondition;
    if (evaluateCondition(rawStep["continue-on-error"], context)) return REASONS.optional;
    if (shell && !/^(\S*\/)?(ba)?sh\b/.test(shell)) return REASONS.otherShell;
    return describeUnknownValue(directory);
  };
  return {
    label: run || uses.replace(/@.*/, ""),
    ...(uses ? { action: { uses, inputs: toVariables(expandInputs(rawStep.with, expandText)) } } : { run }),
    directory,
    env: Object.fromEntries(variables.filter(([, value]) => !describeUnknownValue(value))),
    unknownEnv: Object.fromEntries(
      variables.flatMap(([name, value]) => {
        const reason = describeUnknownValue(value);
        return reason ? [[name, reason]] : [];
      }),
    ),
    exclusionReason: findExclusion(),
  };
}

const expandInputs = (inputs: unknown, expandText: (value: unknown) => string) =>
  Object.fromEntries(Object.entries(asJsonObject(inputs)).map(([name, value]) => [name, expandText(value)]));

/** Returns the steps of the local composite action that `rawStep` uses, if it uses one. */
function readCompositeAction(rawStep: JsonObject, scope: Scope): CiStep[] | undefined {
  const { files, context, depth } = scope;
  const directory = findLocalPath(rawStep.uses);
  if (!directory || !canExpandCall(scope)) return undefined;
  scope.expansions.count++;
  const action = parseCiFile(files.read(`${directory}/action.yml`) || files.read(`${directory}/action.yaml`));
  const steps = getValueAt(action, ["runs", "steps"]);
  if (!Array.isArray(steps)) return undefined;
  const github = { ...asJsonObject(context.github), action_path: path.posix.join(WORKSPACE_VARIABLE, directory) };
  const inputs = resolveInputs(action?.inputs, rawStep.with, context);
  return readSteps(steps, {}, { ...scope, context: { ...context, github, inputs }, depth: depth + 1 });
}

/** Returns the Rust toolchain that an action installs, if it is such an action. */
export function findRustToolchain({ uses, inputs }: NonNullable<CiStep["action"]>): string | undefined {
  if (!/rust-toolchain@|^actions-rs\/toolchain@|\/setup-rust(-action)?@/.test(uses)) return undefined;
  const toolchain = inputs.toolchain ?? inputs["rust-version"] ?? uses.replace(/.*@/, "");
  return /^(nightly|beta|\d+\.\d+)[\w.-]*$/.test(toolchain) ? toolchain : "stable";
}

function findVersions(steps: CiStep[]): ToolVersions {
  const entries = steps.flatMap(({ action, exclusionReason }) => {
    if (!action || exclusionReason) return [];
    const inputs = Object.entries({ ...action.inputs, "rust-version": findRustToolchain(action) ?? "" });
    return inputs
      .map(([key, value]) => [/^(\w+)-version$/.exec(key)?.[1] ?? "", value.split("\n").at(-1) ?? ""] as const)
      .filter(([tool, version]) => isTool(tool) && /^[\w.*/^~>=-]+$/.test(version));
  });
  return Object.fromEntries(entries);
}
