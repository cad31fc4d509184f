// Reads the configuration of GitLab CI, CircleCI and Travis CI.

import { asArray, asJsonObject, isJsonObject, type JsonObject } from "../../../lib/json.ts";
import { getValueAt } from "../../../task/diagnostics.ts";
import { REASONS } from "../exclusion-reasons.ts";
import type { ProjectFiles } from "../project-files.ts";
import {
  type CiJob,
  type CiStep,
  createExcludedJob,
  createRunStep,
  parseCiFile,
  toList,
  toText,
  toVariables,
  type Variables,
} from "./job.ts";
import { createService, replaceServiceHosts } from "./services.ts";

/** Limits the nesting of `extends` and of commands, which may refer to themselves. */
const MAX_DEPTH = 5;

export function readOtherJobs(files: ProjectFiles): CiJob[] {
  const readers = {
    ".gitlab-ci.yml": readGitLabJobs,
    ".circleci/config.yml": readCircleCiJobs,
    ".travis.yml": readTravisJobs,
  };
  return Object.entries(readers).flatMap(([file, readJobs]) => {
    if (!files.has(file)) return [];
    const config = parseCiFile(files.read(file));
    return config ? readJobs(file, config) : createExcludedJob(file, "", REASONS.invalidYaml);
  });
}

/** Returns a step for each of `lines`, which run in one shell. So a line such as `cd web` is repeated in later steps. */
function createShellSteps(lines: string[], variables: Variables): CiStep[] {
  const changesShell = (line: string) => /^(cd|export|source|\.) [^\n;&|]*$|^\w+=\S*$/.test(line);
  const entries = Object.entries(variables);
  const env = Object.fromEntries(entries.filter(([, value]) => !value.includes("$")));
  const unknownEntries = entries.filter(([name]) => !(name in env));
  const unknownEnv = Object.fromEntries(unknownEntries.map(([name]) => [name, REASONS.ciValue]));
  return lines.flatMap((line, index) => {
    const script = [...lines.slice(0, index).filter(changesShell), line].join("\n");
    return line && !changesShell(line) ? createRunStep(script, { label: line, env, unknownEnv }) : [];
  });
}

const createImageService = (image: string, env: unknown, alias = "") =>
  createService(alias || image.replace(/^.*\/|[:@].*$/g, ""), { image, env });

function readGitLabJobs(file: string, config: JsonObject): CiJob[] {
  const resolveExtends = (job: JsonObject, depth: number): JsonObject => {
    const parents = toList(depth < MAX_DEPTH ? job.extends : []).map((name) => asJsonObject(config[toText(name)]));
    const layers = [...parents.map((parent) => resolveExtends(parent, depth + 1)), job];
    return Object.assign({}, ...layers, { variables: Object.assign({}, ...layers.map(({ variables }) => variables)) });
  };
  // `!reference [.job, script]` is parsed as a plain list.
  const listLines = (script: unknown, depth = 0): string[] => {
    if (!Array.isArray(script) || depth > MAX_DEPTH) return [toText(script).trim()];
    const referenced = script.length > 1 && getValueAt(config, script.map(toText));
    return toList(referenced || script).flatMap((item) => listLines(item, depth + 1));
  };
  const included = config.include ? [createExcludedJob(file, "include", REASONS.externalDefinition)] : [];
  const jobs = Object.entries(config).flatMap(([name, definition]) => {
    const job = { ...config, ...asJsonObject(config.default), ...resolveExtends(asJsonObject(definition), 0) };
    if (name.startsWith(".") || !job.script) return [];
    if (job.allow_failure === true) return createExcludedJob(file, name, REASONS.optional);
    if (job.environment) return createExcludedJob(file, name, REASONS.publishing);
    if (job.when === "manual" || (job.only && toList(job.only).every((ref) => /^(tags|schedules)$/.test(toText(ref)))))
      return createExcludedJob(file, name, REASONS.otherEvent);
    const variables = { ...toVariables(config.variables), ...toVariables(job.variables) };
    const services = asArray(job.services).flatMap((service) => {
      const { name: image = service, alias } = asJsonObject(service);
      return createImageService(toText(image), variables, toText(alias));
    });
    const lines = [...listLines(job.before_script), ...listLines(job.script)];
    return {
      file,
      name,
      steps: createShellSteps(lines, replaceServiceHosts(variables, services)),
      services,
      versions: {},
    };
  });
  return [...included, ...jobs];
}

function readCircleCiJobs(file: string, config: JsonObject): CiJob[] {
  const readSteps = (steps: unknown, env: Variables, depth: number): CiStep[] =>
    asArray(steps).flatMap((step) => {
      const [name = "", parameters] = isJsonObject(step) ? (Object.entries(step)[0] ?? []) : [toText(step)];
      const commandSteps = depth < MAX_DEPTH && getValueAt(config, ["commands", name, "steps"]);
      if (commandSteps) return readSteps(commandSteps, env, depth + 1);
      const { command = parameters, environment, working_directory } = asJsonObject(parameters);
      const script = toText(command).trim();
      if (name !== "run")
        return { label: name, action: { uses: name, inputs: {} }, directory: ".", env, unknownEnv: {} };
      return createRunStep(script, {
        env: { ...env, ...toVariables(environment) },
        directory: toText(working_directory).replace(/^~\/[^/]+\/?/, "") || ".",
        exclusionReason: /<< *(parameters|pipeline)\./.test(script) ? REASONS.ciValue : undefined,
      });
    });
  return Object.entries(asJsonObject(config.jobs)).map(([name, definition]) => {
    const job = asJsonObject(definition);
    if (job.macos) return createExcludedJob(file, name, REASONS.otherPlatform);
    const [primary, ...containers] = asArray(job.docker).map(asJsonObject);
    const services = containers.flatMap(({ image, environment }) => createImageService(toText(image), environment));
    const env = { ...toVariables(primary?.environment), ...toVariables(job.environment) };
    return { file, name, steps: readSteps(job.steps, env, 0), services, versions: {} };
  });
}

function readTravisJobs(file: string, config: JsonObject): CiJob[] {
  const included = asArray(asJsonObject(config.jobs ?? config.matrix).include).map(asJsonObject);
  return [{}, ...included.filter(({ script }) => script)].map((overrides: JsonObject, index) => {
    const job = { ...config, ...overrides };
    const name = toText(overrides.name ?? overrides.stage) || (index > 0 ? `job ${index}` : "script");
    if (/^(osx|windows)$/.test(toText(overrides.os))) return createExcludedJob(file, name, REASONS.otherPlatform);
    const lines = [job.before_install, job.install, job.before_script, job.script].flatMap(toList).map(toText);
    const assignments = [...toList(asJsonObject(config.env).global), toList(job.env)[0]].map(toText).join(" ");
    const matches = assignments.matchAll(/(\w+)=(?:"([^"]*)"|'([^']*)'|(\S*))/g);
    const variables = Object.fromEntries(matches.map(([, key, ...values]) => [key, values.join("")]));
    const services = toList(job.services).flatMap((service) =>
      service === "docker" || service === "xvfb"
        ? []
        : createImageService(toText(service).replace(/(?<=postgres)ql|(?<=mongo)db|-server/, ""), {}),
    );
    // These two values are Travis's way to disable a phase.
    const steps = createShellSteps(
      lines.filter((line) => !/^(skip|true)$/.test(line)),
      variables,
    );
    return { file, name, steps, services, versions: {} };
  });
}
