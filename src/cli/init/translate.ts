// Translates one CI job into checks. Each check carries the setup, tools and services that precede it in the job.

import path from "node:path";
import { TOOL_HOME_VARIABLES } from "../../sandbox/host/environment.ts";
import { translateAction } from "./ci/actions.ts";
import { readsArtifact } from "./ci/artifacts.ts";
import { type CiJob, type CiStep, createRunStep, type Service, type Variables } from "./ci/job.ts";
import { findStartedService } from "./ci/services.ts";
import { type Command, createCommand, formatCommand, isStaticCheck, isTestCommand } from "./command.ts";
import { type ExclusionReason, mayRejectPatch, REASONS } from "./exclusion-reasons.ts";
import { joinBuildSequences } from "./join-checks.ts";
import {
  ACTIVATE_VENV,
  adaptCheck,
  adaptInstall,
  adaptToMachine,
  CREATE_VENV,
  removePythonVersion,
  splitToxCommand,
  toPrefetchByRunning,
} from "./offline.ts";
import { LANGUAGES, type Project, type ProjectIndex } from "./project-index.ts";
import { INSTALL_SCRIPT, isInstallOnly, type Segment, splitScript } from "./script.ts";
import type { WorkflowStep } from "./toolchain.ts";
import { cmake } from "./toolchains/compiled.ts";
import { python } from "./toolchains/python.ts";

export interface PlannedCheck {
  command: Command;
  job: CiJob;
  isTest: boolean;
  /** The projects whose tools it runs. */
  projects: Project[];
  setup: Command[];
  provisioning: WorkflowStep[];
  services: Service[];
  /** Whether setup also runs it, to download what it needs. */
  runsInSetup: boolean;
}

/** A step, job or workflow that does not become part of the task. */
export interface Exclusion {
  job: CiJob;
  /** Empty for the whole job. */
  label: string;
  reason: ExclusionReason;
}

export interface JobTranslation {
  checks: PlannedCheck[];
  exclusions: Exclusion[];
  /** Whether a step that cannot be translated may run tests. */
  mayHideTests: boolean;
  /** The job's services and the steps that start them. */
  services: Service[];
  serviceSteps: WorkflowStep[];
}

/** Variables that only affect the appearance of logs, or that the sandbox or the machine sets. */
const IGNORED_VARIABLE =
  /COLOR|^(CI|PATH|HOME|TERM|UV_SYSTEM_PYTHON|UV_PYTHON|GOPROXY|PIP_DISABLE_PIP_VERSION_CHECK)$|^(?![A-Za-z_]\w*$)/;

export function translateJob(job: CiJob, index: ProjectIndex): JobTranslation {
  const translator = new JobTranslator(job, index);
  for (const step of job.steps) translator.addStep(step);
  return { ...translator.result, checks: joinBuildSequences(translator.result.checks) };
}

class JobTranslator {
  readonly result: JobTranslation;
  readonly #job: CiJob;
  readonly #index: ProjectIndex;
  /** Every script and variable in the job. */
  readonly #jobText: string;
  readonly #setup: Command[] = [];
  readonly #provisioning: WorkflowStep[] = [];
  readonly #serverLines: string[] = [];
  readonly #activation = new Set<string>();

  constructor(job: CiJob, index: ProjectIndex) {
    this.#job = job;
    this.#index = index;
    this.#jobText = job.steps.map(({ run, exclusionReason }) => (exclusionReason ? "" : run)).join("\n");
    const services = [...job.services];
    this.result = { checks: [], exclusions: [], mayHideTests: false, services, serviceSteps: [] };
  }

  addStep(step: CiStep): void {
    if (step.exclusionReason)
      this.#exclude(step.label, isInstallStep(step) ? REASONS.infrastructure : step.exclusionReason);
    else if (step.action) this.#addAction(step, step.action);
    else for (const segment of splitScript(step.run ?? "")) this.#addSegment(step, segment);
  }

  #exclude(label: string, reason: ExclusionReason): void {
    this.result.exclusions.push({ job: this.#job, label, reason });
    this.result.mayHideTests ||= mayRejectPatch(reason) && reason !== REASONS.otherCell && isTestCommand(label);
  }

  #addProvisioning(steps: WorkflowStep[], service?: Service): void {
    this.#provisioning.push(...steps);
    if (!service) return;
    this.result.services.push(service);
    this.result.serviceSteps.push(...steps);
  }

  #addAction(step: CiStep, action: NonNullable<CiStep["action"]>): void {
    const translation = translateAction(action);
    const addScript = (run: string) => {
      const directory = path.posix.join(action.inputs["working-directory"] ?? ".", ".");
      this.addStep(createRunStep(run, { directory, env: step.env }));
    };
    if (translation) {
      const { exclusionReason, provisioning, service, script } = translation;
      if (exclusionReason) this.#exclude(step.label, exclusionReason);
      if (provisioning) this.#addProvisioning(provisioning, service);
      if (script) addScript(script);
      return;
    }
    this.#exclude(step.label, REASONS.externalDefinition);
    const isWorkflow = action.uses.includes("/workflows/");
    this.result.mayHideTests ||= /test|\bci\b|build/i.test(`${step.label} ${this.#job.name}`);
    if (!isWorkflow) return;
    // A shared workflow is often told which of the project's scripts to run: `commands: [build, test]` or `lint: true`.
    const names = Object.entries(action.inputs).flatMap(([key, value]) => {
      if (value === "true") return key;
      return /command|script|task|target/i.test(key) ? (value.match(/[\w:.-]+/g) ?? []) : [];
    });
    for (const { findScript } of this.#index.findEnclosing("."))
      for (const script of names.flatMap((name) => findScript?.(name) ?? [])) addScript(script);
  }

  #addSegment(step: CiStep, segment: Segment): void {
    const { purpose, context, commands } = segment;
    const label = commands.join(" && ");
    const text = [...context, ...commands].join("\n");
    const isReferenced = (name: string) => /^\w+$/.test(name) && text.replaceAll("${", "$").includes(`$${name}`);
    const script = {
      run: text,
      ...(step.directory !== "." && { "working-directory": step.directory }),
      ...(Object.keys(step.env).some(isReferenced) && {
        env: Object.fromEntries(Object.entries(step.env).filter(([name]) => isReferenced(name))),
      }),
    };
    const unknownVariable = Object.keys(step.unknownEnv).find(isReferenced);
    const service =
      !text.includes("${{") && findStartedService(label, this.#index.rootFiles.openDirectory(step.directory));
    const unknownValue =
      unknownVariable && (purpose === "check" ? step.unknownEnv[unknownVariable] : REASONS.ciConfiguration);
    const reason = segment.exclusionReason ?? (unknownValue || findArtifactExclusion(step, purpose, text));
    if (step.isFromOtherCell && (purpose !== "check" || /test|cov|spec|unit|tox|nox/.test(label)))
      this.#exclude(label, purpose === "check" ? REASONS.otherCell : (reason ?? REASONS.infrastructure));
    else if (service) this.#addProvisioning([script], service);
    else if (reason) this.#exclude(label, isInstallOnly(label) ? REASONS.infrastructure : reason);
    else if (purpose === "output") this.#exclude(label, REASONS.output);
    else if (purpose === "provisioning") this.#addProvisioning([script]);
    else {
      const command = createStepCommand(step, segment);
      // After a check, a file operation may need the check's output.
      if (purpose === "check" && label.endsWith("&")) this.#startServer(command);
      else if (purpose === "check" || (purpose === "preparation" && this.result.checks.length > 0))
        this.#addChecks(command);
      else {
        if (INSTALL_SCRIPT.test(label))
          for (const project of this.#findProjects(command)) this.#addUsualSetup(project, command);
        this.#addSetup(command);
      }
    }
  }

  /** A step that starts a background process becomes the start of the job's next check. */
  #startServer(command: Command): void {
    this.#serverLines.push(`(${formatCommand(command)}\n)`);
  }

  #addSetup(command: Command): void {
    const hasOwnVenv =
      /\b(uv venv|uv sync|-m venv|virtualenv) /.test(`${this.#jobText.replaceAll("\n", " ")} `) &&
      /\buv pip |activate\b|bin\/(pip|python)/.test(command.lines.join("\n"));
    const { line, activation } = adaptInstall(command.lines.at(-1) ?? "", { hasOwnVenv });
    if (activation === ACTIVATE_VENV) this.#setup.push(createCommand(CREATE_VENV));
    if (activation) this.#activation.add(activation);
    // The job's check gets its own prefetch, for the same environments.
    if (/\btox .*--notest/.test(line)) return;
    // Such a script may also need root or another host. The checks show whether it installed enough.
    const lines = [...command.lines.slice(0, -1), INSTALL_SCRIPT.test(line) ? toPrefetchByRunning(line) : line];
    this.#setup.push({ ...command, lines, activation: [...this.#activation] });
  }

  #addChecks(command: Command): void {
    const [line = "", ...otherLines] = command.lines;
    if (otherLines.length > 0) this.#addCheck(command);
    else
      for (const part of splitToxCommand(line, this.#getContext(command)))
        this.#addCheck({ ...command, lines: [part] });
  }

  #getContext({ directory, env }: Command) {
    return { files: this.#index.rootFiles.openDirectory(directory), jobText: this.#jobText, env };
  }

  #addCheck(command: Command): void {
    const projects = this.#findProjects(command);
    for (const project of projects) this.#addUsualSetup(project, command);
    const activation = [...this.#activation];
    const context = this.#getContext(command);
    const prefetches: Command[] = [];
    const lines = command.lines.map((rawLine, lineIndex) => {
      const { line, prefetch } = adaptCheck(rawLine, context);
      const shellState = command.lines
        .slice(0, lineIndex)
        .filter((previous) => /^(cd|export|source|\.) /.test(previous));
      if (prefetch) prefetches.push({ ...command, activation, lines: [...shellState, prefetch] });
      return line;
    });
    this.result.checks.push({
      command: { ...command, lines, activation: [...activation, ...this.#serverLines.splice(0)] },
      job: this.#job,
      isTest: isTestCommand(command.lines.join("\n")),
      projects,
      setup: [...this.#setup, ...prefetches],
      provisioning: [...this.#provisioning],
      services: [...this.result.services],
      runsInSetup: prefetches.some((prefetch) => prefetch.lines.at(-1)?.endsWith("|| true")),
    });
  }

  /** A command that names no language's tool, such as `make test`, may need every project around it. */
  #findProjects(command: Command): Project[] {
    const text = command.lines.join("\n");
    const projects = this.#index.findEnclosing(command.directory);
    const isSpecific = LANGUAGES.some(({ programPattern }) => programPattern.test(text));
    const setupText = this.#setup.map((step) => formatCommand(step)).join("\n");
    return projects.filter(({ language, checks }) => {
      if (isSpecific) return language.programPattern.test(text);
      return language.programPattern.test(`${text}\n${setupText}`) || (checks.length > 0 && language !== cmake);
    });
  }

  /** CI may install the dependencies in an action, or let the tool download them when it runs. */
  #addUsualSetup(project: Project, check: Command): void {
    const { language, setup } = project;
    const getInstallDirectory = (owner?: Project) => (owner?.isWorkspaceMember ? "." : owner?.files.directory);
    const directory = getInstallDirectory(project);
    const isInstall = (command: Command) =>
      language.installPattern?.test(command.lines.join("\n")) &&
      getInstallDirectory(this.#index.findEnclosing(command.directory).find((other) => other.language === language)) ===
        directory;
    // Python's installers write to one environment, from any directory.
    if (language === python && this.#activation.has(ACTIVATE_VENV)) return;
    if ([...this.#setup, ...this.result.checks.map(({ command }) => command), check].some(isInstall)) return;
    for (const line of setup) this.#addSetup(createCommand(line, directory));
  }
}

function isInstallStep({ action, run = "" }: CiStep): boolean {
  if (!action) return isInstallOnly(run);
  const { provisioning, script, exclusionReason } = translateAction(action) ?? {};
  return exclusionReason === REASONS.infrastructure || (!!provisioning && !script);
}

function findArtifactExclusion({ artifacts = [], directory }: CiStep, purpose: Segment["purpose"], script: string) {
  const usedArtifacts = artifacts.filter((artifact) => readsArtifact(script, directory, artifact.directory));
  // Setup runs before the check that builds the artifact. The project's usual setup replaces such an install.
  if (purpose !== "check") return usedArtifacts.length > 0 ? REASONS.infrastructure : undefined;
  // Any command may read an artifact in the repository root, but tests and linters usually work without it.
  const mayReadRoot = !isTestCommand(script) && !isStaticCheck(script);
  const rootArtifacts = artifacts.filter((artifact) => mayReadRoot && artifact.directory === ".");
  return [...usedArtifacts, ...rootArtifacts].some(({ isBuilt }) => !isBuilt) ? REASONS.artifact : undefined;
}

function createStepCommand({ directory, env: stepEnv }: CiStep, segment: Segment): Command {
  const commands = segment.commands.map(adaptToMachine);
  const { context } = segment;
  const env: Variables = {};
  for (const [name, value] of Object.entries(stepEnv)) {
    // The sandbox selects the tools' home directories, in which setup stores its downloads.
    if (TOOL_HOME_VARIABLES.includes(name)) continue;
    if (IGNORED_VARIABLE.test(name) || value.includes("{{") || (!value && /^TOX/.test(name))) continue;
    env[name] = /^TOX_?ENV$/.test(name) ? removePythonVersion(value) : value;
  }
  // A leading `cd` selects the project, so it becomes the command's directory.
  const [, target] = /^cd (\w[\w./-]*|\.\/[\w./-]+)$/.exec(context[0] ?? "") ?? [];
  if (!target) return { lines: [...context, ...commands], directory, env, activation: [] };
  return {
    lines: [...context.slice(1), ...commands],
    directory: path.posix.join(directory, target).replace(/\/$/, ""),
    env,
    activation: [],
  };
}
