// Builds the job of the generated workflow: the services, and the steps that install the checks' tools.

import { listCheckoutInputs, WORKSPACE_VARIABLE } from "./ci/job.ts";
import { formatCommand } from "./command.ts";
import type { Plan } from "./plan.ts";
import { LANGUAGES } from "./project-index.ts";
import { listServices } from "./settings.ts";
import type { WorkflowStep } from "./toolchain.ts";

export function buildWorkflowServices(plan: Plan) {
  const entries = listServices(plan).flatMap(({ name, container }) => {
    const nonEmptyKeys = Object.entries(container ?? {}).filter(([, value]) => Object.keys(value).length > 0);
    return container ? [[name, Object.fromEntries(nonEmptyKeys)]] : [];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** Returns the inputs with which CI's jobs check out more than one commit's files. */
export function buildCheckoutInputs({ checks }: Plan): Record<string, string> {
  const inputs = checks.flatMap(({ job }) => listCheckoutInputs(job)).flatMap(Object.entries);
  return Object.fromEntries(
    inputs.filter((entry) => /^((submodules|lfs)=(true|recursive)|fetch-depth=0)$/.test(entry.join("="))),
  );
}

export function buildWorkflowSteps({ checks, files }: Plan): WorkflowStep[] {
  const projects = checks.flatMap((check) => check.projects);
  const versions = Object.assign({}, ...checks.map(({ job }) => job.versions).reverse());
  const commands = checks.flatMap(({ command, setup }) => [command, ...setup]).map((command) => formatCommand(command));
  const languageSteps = LANGUAGES.flatMap((language) => {
    const project = projects.find((candidate) => candidate.language === language);
    const isUsed = project || commands.some((command) => language.programPattern.test(command));
    return (isUsed && language.createWorkflowStep?.(project?.files ?? files, versions)) || [];
  });
  const provisioning = checks.flatMap(({ job, provisioning: steps }) =>
    // The jobs become one, so only the first may select the default toolchain.
    steps.filter((step) => job === checks[0]?.job || !("run" in step && /^rustup (default|override)/.test(step.run))),
  );
  const bootstrapSteps = projects.flatMap(({ bootstrap }) =>
    bootstrap && !provisioning.some((step) => bootstrap.pattern.test(JSON.stringify(step)))
      ? { run: bootstrap.run }
      : [],
  );
  const stepsByKey = Map.groupBy([...languageSteps, ...bootstrapSteps, ...provisioning], (step) =>
    // An action that installs a language or a package manager runs once, even if jobs request different versions.
    "uses" in step && /setup/.test(step.uses) ? step.uses.replace(/@.*/, "") : JSON.stringify(step),
  );
  return (
    stepsByKey
      .values()
      .flatMap((steps) => steps.slice(0, 1))
      .map(resolveWorkspace)
      // GitHub would evaluate the expression with this workflow's secrets and write permissions.
      .filter((step) => !JSON.stringify(step).includes("${{"))
      .toArray()
  );
}

/** No shell expands the variable in an action's inputs, and actions run in the workspace. */
function resolveWorkspace(step: WorkflowStep): WorkflowStep {
  if (!("uses" in step) || !step.with) return step;
  const inputs = Object.entries(step.with).map(([name, value]) => [name, value.replaceAll(WORKSPACE_VARIABLE, ".")]);
  return { ...step, with: Object.fromEntries(inputs) };
}
