import path from "node:path";
import { stringify } from "yaml";
import { tryLstat } from "../../lib/fs.ts";
import { asJsonObject } from "../../lib/json.ts";
import { CONFIG_NAMES } from "../../task/config/load.ts";
import { RUNNER_WORKFLOW } from "./ci/github.ts";
import { parseCiFile, toList, toText } from "./ci/job.ts";
import { isUserFile, writeGeneratedFile } from "./generated-file.ts";
import type { Plan } from "./plan.ts";
import type { TaskSettings } from "./settings.ts";
import { formatExclusions } from "./summary.ts";
import { buildCheckoutInputs, buildWorkflowServices, buildWorkflowSteps } from "./workflow.ts";

export const STARTER_TASK = "tasks/fix-tests.yaml";

export const findConfigName = (root: string): string | undefined =>
  CONFIG_NAMES.find((name) => tryLstat(path.join(root, name)));

/**
 * Writes the starter files under `root`. A file that the user wrote or edited is kept. With `isInTask`, the task gets
 * `settings`, because an existing config has no checks.
 */
export function writeStarterFiles(root: string, plan: Plan, settings: TaskSettings, { isInTask = false } = {}) {
  const configName = findConfigName(root) ?? "runner.yaml";
  // The user's own checks may need the tools in the existing workflow.
  const keepsChecks = isUserFile(path.join(root, configName)) && !isInTask;
  const contents = {
    [configName]: renderConfig(plan, settings),
    [STARTER_TASK]: renderTask(isInTask ? renderSettings(plan, settings) : "", settings),
    [RUNNER_WORKFLOW]: renderWorkflow(plan, settings),
  };
  return Object.entries(contents).map(([name, text]) => {
    const file = path.join(root, name);
    const isKept = keepsChecks ? !!tryLstat(file) : isUserFile(file);
    if (!isKept) writeGeneratedFile(file, text);
    return { name, isKept };
  });
}

/** Serializes every value that comes from the repository, so that it cannot inject YAML. */
const toYaml = (value: unknown, indent = "") =>
  stringify(value, { lineWidth: 0, aliasDuplicateObjects: false }).replace(/^(?=.)/gm, indent);

const toComments = (lines: string[], indent: string) => lines.map((line) => `${indent}# ${line}\n`).join("");

function renderSettings(plan: Plan, settings: TaskSettings, indent = ""): string {
  const keys =
    settings.checks.length > 0
      ? toYaml(settings, indent)
      : toComments(["Add the command that runs the tests, so that the runner can verify the work."], indent) +
        toYaml({ checks: [] }, indent);
  return keys + toComments(formatExclusions(plan), indent);
}

export const renderDefaults = (settings: TaskSettings): string => toYaml({ defaults: settings });

/** Returns the steps that the checks need and that the existing workflow does not have, or "" if it has all. */
export function renderMissingSteps(plan: Plan): string {
  const jobs = Object.values(asJsonObject(parseCiFile(plan.files.read(RUNNER_WORKFLOW))?.jobs));
  const getStepKey = (step: unknown) =>
    toText(asJsonObject(step).run) || toText(asJsonObject(step).uses).replace(/@.*/, "");
  const existingKeys = jobs.flatMap((job) => toList(asJsonObject(job).steps)).map(getStepKey);
  const steps = buildWorkflowSteps(plan).filter((step) => !existingKeys.includes(getStepKey(step)));
  return steps.length > 0 ? toYaml(steps) : "";
}

const renderTask = (settingsYaml: string, { checks }: TaskSettings) => `prompt: |
  Run the checks. Where one fails, find the cause and fix it with the smallest change that is right.
  Do not weaken, skip or delete a test. If a test itself is wrong, say so and give up.
${settingsYaml}# While the checks pass, the task ends with no model call.
${checks.length > 0 ? "" : "# "}run_if: checks_fail
publish:
  pull_request:
    title: Fix the failing checks
`;

const renderConfig = (
  plan: Plan,
  settings: TaskSettings,
) => `# The upper bounds for every task. A task that exceeds them is invalid.
policy:
  sandbox: workspace-write
  # The hosts that tasks may list.
${toYaml({ network: settings.setup?.network ?? [] }, "  ")}  commands:
    deny: [git push]
  limits:
    cost: 5

# Every task, and \`runner verify\`, starts from these keys.
defaults:
${renderSettings(plan, settings, "  ")}`;

function renderWorkflow(plan: Plan, settings: TaskSettings): string {
  const checkout = {
    uses: "actions/checkout@v7",
    with: { "persist-credentials": false, ...buildCheckoutInputs(plan) },
  };
  const steps = [checkout, ...buildWorkflowSteps(plan)];
  const secrets = (settings.setup?.env ?? []).filter((entry) => !entry.includes("="));
  const secretEnv = Object.fromEntries(secrets.map((name) => [name, `\${{ secrets.${name.toUpperCase()} }}`]));
  const env = secrets.length > 0 ? toYaml({ env: secretEnv }, "        ") : "";
  const services = buildWorkflowServices(plan);
  return `name: runner

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write
  # To follow up on the CI of its pull requests:
  actions: read
  checks: read
  statuses: read

concurrency: runner

jobs:
  tasks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
${services ? toYaml({ services }, "    ") : ""}    steps:
${toYaml(steps, "      ")}      # Specify the repository that contains your copy of the Action.
      - uses: OWNER/runner@main
${env}        with:
          tasks: ${STARTER_TASK}
          openai-api-key: \${{ secrets.OPENAI_API_KEY }}
`;
}
