import path from "node:path";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { watchSignals } from "../../batch/signals.ts";
import { findRepositoryRoot } from "../../git/location.ts";
import { InvalidInputError } from "../../lib/errors.ts";
import { sanitizeLogText } from "../../lib/text.ts";
import { loadConfig } from "../../task/config/load.ts";
import { listConfigAccess, trustConfig } from "../../task/config/trust.ts";
import { getValueAt } from "../../task/diagnostics.ts";
import { createHostSchema } from "../../task/values.ts";
import { toTermination } from "../../transcript/termination.ts";
import { configFlag, createBooleanFlag, createListFlag } from "../flags.ts";
import { RUNNER_WORKFLOW } from "../init/ci/github.ts";
import { parseCiFile, toList } from "../init/ci/job.ts";
import { isUserFile } from "../init/generated-file.ts";
import { listStaticHosts } from "../init/hosts.ts";
import { createPlan, type Plan } from "../init/plan.ts";
import { readTextOrEmpty } from "../init/project-files.ts";
import { buildSettings, listMirrors, listRegistries } from "../init/settings.ts";
import { formatExclusions, formatPlan } from "../init/summary.ts";
import { runTrial } from "../init/trial.ts";
import { evaluateTrial, type TrialReport } from "../init/trial-report.ts";
import { readHostVersions } from "../init/versions.ts";
import { findConfigName, renderDefaults, renderMissingSteps, STARTER_TASK, writeStarterFiles } from "../init/write.ts";

const flags = {
  "allow-host": createListFlag(
    "An additional host that setup may reach; '*' allows any public host that the trial uses",
  ),
  trial: createBooleanFlag("Run setup and the checks in the sandbox; --no-trial only writes the files"),
  config: configFlag,
} as const;

type InitFlags = InferredOptionTypes<typeof flags>;

export const initCommand: CommandModule<object, InitFlags> = {
  command: "init",
  describe: "Write runner.yaml with the checks that CI runs, a starter task and a workflow",
  builder: (yargs) =>
    yargs
      .options(flags)
      .example("$0 init", "Translate CI into checks, try them, and write the missing files")
      .example("$0 init --allow-host github.com", "Also allow setup to connect to github.com"),
  handler: runInitCommand,
};

const printLines = (...lines: string[]) =>
  process.stdout.write(sanitizeLogText(lines.map((line) => `${line}\n`).join("")));

const printParagraphs = (...paragraphs: string[][]) =>
  printLines(...paragraphs.flatMap((lines) => (lines.length > 0 ? [...lines, ""] : [])));

async function runInitCommand(argv: InitFlags): Promise<void> {
  const root = findRepositoryRoot(process.cwd());
  if (!root) throw new InvalidInputError("The current directory is not in a git repository. Run `git init` first.");
  const allowedHosts = (argv["allow-host"] ?? []).map(parseHost);
  const toRelativePath = (name: string) => path.relative(process.cwd(), path.join(root, name));
  const { env } = process;
  const configName = findUserConfigName(root);
  const initialPlan = createPlan(root, await readHostVersions(env));
  const shouldRunTrial = argv.trial !== false && initialPlan.checks.length > 0;
  const trial = shouldRunTrial ? await runAndEvaluateTrial(initialPlan, root, allowedHosts, argv.config) : undefined;
  process.exitCode = trial?.exitCode ?? 0;
  const plan = trial?.plan ?? initialPlan;
  const hosts = trial?.hosts ?? listStaticHosts(plan, allowedHosts, env);
  const settings = buildSettings(plan, hosts, env);
  const hasChecks = plan.checks.length > 0;
  printParagraphs(
    hasChecks ? formatPlan(plan, settings) : ["No test command was found. Add yours under `checks`."],
    formatExclusions(plan),
    trial?.lines ?? (hasChecks ? ["The trial run was skipped, so a check may not work in the sandbox."] : []),
  );
  if (trial?.skipWrite) return;

  const isInTask = !!configName && !hasDefaultChecks(root, configName);
  const files = writeStarterFiles(root, plan, settings, { isInTask });
  const missingSteps = renderMissingSteps(plan).trimEnd();
  printParagraphs(
    [...formatNotes(plan, hosts, !!trial), ...(configName ? [] : trustWrittenConfig(root))],
    configName && hasChecks
      ? [
          `${configName} was not changed. To give these checks to every task, put this in it:`,
          renderDefaults(settings).trimEnd(),
        ]
      : [],
    missingSteps ? [`${RUNNER_WORKFLOW} was not changed. The checks may need these steps in it:`, missingSteps] : [],
    files.map(({ name, isKept }) =>
      isKept ? `kept   ${toRelativePath(name)} (already exists)` : `wrote  ${toRelativePath(name)}`,
    ),
  );
  if (trial?.exitCode === 4) return;
  printLines(
    `Next: set OPENAI_API_KEY, and run \`runner batch ${STARTER_TASK}\` in the repository's root.`,
    "On GitHub: add OPENAI_API_KEY as a secret, and set `uses` in the workflow's last step to your copy of the Action.",
  );
}

/** Returns undefined if the config is missing, or is the unedited output of a previous run. */
function findUserConfigName(root: string): string | undefined {
  const name = findConfigName(root);
  return name && isUserFile(path.join(root, name)) ? name : undefined;
}

/** Records the consent that `runner trust` would, so that the config's services and variables work with no flag. */
function trustWrittenConfig(root: string): string[] {
  const config = loadConfig({ cwd: root, env: process.env });
  const access = listConfigAccess(config);
  if (access.every((entry) => entry.includes(".network: "))) return [];
  trustConfig(config, process.env);
  return [`Tasks in this clone may now use ${access.join(", ")}. In another clone, run \`runner trust\`.`];
}

const hasDefaultChecks = (root: string, configName: string) =>
  toList(getValueAt(parseCiFile(readTextOrEmpty(path.join(root, configName))), ["defaults", "checks"])).length > 0;

function parseHost(rawHost: string): string {
  const { data, error } = createHostSchema().safeParse(rawHost);
  if (error) throw new InvalidInputError(`--allow-host "${rawHost}": ${error.issues[0]?.message}.`);
  return data;
}

async function runAndEvaluateTrial(
  plan: Plan,
  root: string,
  allowedHosts: string[],
  file: string | undefined,
): Promise<TrialReport & { plan?: Plan; hosts?: string[] }> {
  const { env } = process;
  const ignoresRepositoryFile = !findUserConfigName(root);
  const config = loadConfig({ file: file && path.resolve(file), cwd: root, env, ignoresRepositoryFile });
  await using cleanup = new AsyncDisposableStack();
  const logLine = (line: string) => process.stderr.write(sanitizeLogText(`${line}\n`));
  try {
    const trial = await runTrial(plan, {
      root,
      config,
      env,
      allowedHosts,
      log: logLine,
      signal: watchSignals(cleanup),
    });
    return { ...evaluateTrial(trial, allowedHosts), plan: trial.plan, hosts: trial.hosts };
  } catch (error) {
    if (error instanceof InvalidInputError || toTermination(error).status === "cancelled") throw error;
    const hint = "No files were written. Fix the error, or pass --no-trial to skip the trial run.";
    return {
      exitCode: 4,
      lines: [`The trial run could not be completed. ${toTermination(error).message}`, hint],
      skipWrite: true,
    };
  }
}

function formatNotes(plan: Plan, hosts: string[], didRunTrial: boolean): string[] {
  const mayMissHosts = listRegistries(plan).length > 0 && (hosts.length === 0 || !didRunTrial);
  const secretMirrors = listMirrors(plan, process.env).filter(({ isSecret }) => isSecret);
  return [
    ...(mayMissHosts ? ["The registry's hosts may be missing. Add them to setup.network and to policy.network."] : []),
    ...secretMirrors.map(({ variable, command }) => {
      const hint = command
        ? "Add a setup command that writes the tool's config file."
        : `Set ${variable} to it for each run, and as a secret on GitHub.`;
      return `The URL of your mirror (${variable}) may contain a credential, so it was not copied. ${hint}`;
    }),
  ];
}
