// Merges the planned checks' requirements into the task keys `setup`, `sandbox` and `checks`.

import type { Env } from "../../lib/env.ts";
import { deduplicateBy } from "../../lib/maps.ts";
import { type Service, type Variables, WORKSPACE_VARIABLE } from "./ci/job.ts";
import { type Command, formatCommand } from "./command.ts";
import { findMirror, type Mirror } from "./mirrors.ts";
import type { Plan } from "./plan.ts";
import { findCaptures, stripComments } from "./project-files.ts";
import type { PackageRegistry } from "./toolchain.ts";
import { GO_REGISTRY } from "./toolchains/compiled.ts";
import { NPM_REGISTRY, node } from "./toolchains/node.ts";
import { PIP_REGISTRY, UV_REGISTRY } from "./toolchains/python.ts";
import type { PlannedCheck } from "./translate.ts";

/** Setup commands with the same key are run once. */
function getSetupKey(command: Command): string {
  const text = command.lines.join("\n");
  // A second install of a Node.js project would replace the first.
  if (node.installPattern?.test(text) && !/--(prefix|cwd|dir|filter)|cd /.test(text))
    return `node ${command.directory}`;
  const isInstall = /\b(install|sync|fetch|download)\b/.test(text);
  return formatCommand(isInstall ? { ...command, env: {}, activation: [] } : command);
}

export function listSetupCommands({ checks }: Plan): Command[] {
  const projects = checks.flatMap((check) => check.projects);
  // A job may try another package manager, which does not read the project's lock file.
  const usesProjectTool = ({ lines, directory }: Command) =>
    projects.some(({ name, files }) => files.directory === directory && lines.at(-1)?.split(" ")[0] === name);
  const commandsByKey = Map.groupBy(
    checks.flatMap(({ setup }) => setup),
    getSetupKey,
  );
  return [...commandsByKey.values()].flatMap((commands) => commands.find(usesProjectTool) ?? commands.slice(0, 1));
}

/** Lists the services, without those whose ports a previous one has. */
export function listServices({ checks }: Plan): Service[] {
  const services: Service[] = [];
  for (const service of checks.flatMap((check) => check.services)) {
    const isConflict = ({ name, ports }: Service) =>
      name === service.name || ports.some((port) => service.ports.includes(port));
    if (!services.some(isConflict)) services.push(service);
  }
  return services;
}

/** The sandbox cannot forward a privileged port. */
export const listServicePorts = (services: Service[]): number[] =>
  services.flatMap(({ ports }) => ports).filter((port) => port >= 1024 && port <= 65535);

/** Lists the registries of the projects, and of the tools that setup installs. */
export function listRegistries(plan: Plan): PackageRegistry[] {
  const setupText = listSetupCommands(plan)
    .flatMap(({ lines }) => lines)
    .join("\n");
  if (!setupText) return [];
  const hookConfig = stripComments(plan.files.read(".pre-commit-config.yaml"));
  const toolRegistries: [RegExp, PackageRegistry][] = [
    [/(?<!uv )\b(pip3?|pipx|tox|nox|hatch|pdm|pipenv|pre-commit)\b/, PIP_REGISTRY],
    [/\buvx?\b/, UV_REGISTRY],
    [/\bgo (install|run) /, GO_REGISTRY],
    [/pre-commit install/, { lockedHosts: findCaptures(hookConfig, /repo: *["']?https:\/\/([\w.-]+)\//g) }],
  ];
  const projects = plan.checks.flatMap((check) => check.projects);
  // A Node.js project's own registry settings take precedence.
  if (!projects.some(({ language, registry }) => language === node && registry))
    toolRegistries.push([node.programPattern, NPM_REGISTRY]);
  const used = toolRegistries.flatMap(([pattern, registry]) => (pattern.test(setupText) ? registry : []));
  return [...new Set([...projects.flatMap(({ registry }) => registry ?? []), ...used])];
}

export function listMirrors(plan: Plan, env: Env): Mirror[] {
  const mirrors = listRegistries(plan).flatMap(({ mirror }) => (mirror && findMirror(mirror, env)) ?? []);
  return deduplicateBy(mirrors, ({ variable }) => variable);
}

/** Returns the variables that every check has. CI systems set `CI`, without which some test runners start in watch mode. */
function findSharedEnv({ checks }: Plan): Variables {
  const entries = Object.entries(checks[0]?.command.env ?? {}).filter(
    ([name, value]) =>
      !value.includes(WORKSPACE_VARIABLE) && checks.every(({ command }) => command.env[name] === value),
  );
  const isInSetup = ([name, value]: [string, string]) =>
    checks.every(({ setup }) => setup.every(({ env }) => Object.keys(env).length === 0 || env[name] === value));
  // NODE_ENV=production would make an install skip the development dependencies.
  return { CI: "true", ...Object.fromEntries(entries.filter(isInSetup).filter(([name]) => name !== "NODE_ENV")) };
}

/** Returns undefined unless the inputs of every setup command are known. */
function findSetupInputs(plan: Plan, setup: Command[]): string[] | undefined {
  const projects = plan.checks.flatMap((check) => check.projects);
  const inputs = setup.map(({ lines, directory }) =>
    projects
      .filter(({ files }) => files.directory === directory)
      .map((project) => project.findSetupInputs?.(lines.join("\n")))
      .find((globs) => globs),
  );
  return inputs.every((globs) => !!globs) ? [...new Set(inputs.flat())] : undefined;
}

/** Maps each text in `setup.run` to the checks that need it. A command that configures a mirror is not included. */
export function mapSetupDependents(plan: Plan): Map<string, PlannedCheck[]> {
  const sharedEnv = findSharedEnv(plan);
  return new Map(
    listSetupCommands(plan).map((command) => [
      formatCommand(command, sharedEnv),
      plan.checks.filter(({ setup }) => setup.some((step) => getSetupKey(step) === getSetupKey(command))),
    ]),
  );
}

export type TaskSettings = ReturnType<typeof buildSettings>;

/** Returns the keys that the written files and the trial share. */
export function buildSettings(plan: Plan, hosts: string[], env: Env) {
  // A generated config file would expose a secret to the agent.
  const mirrors = listMirrors(plan, env).filter(({ isSecret, command }) => !(isSecret && command));
  const sharedEnv = findSharedEnv(plan);
  const setup = listSetupCommands(plan);
  const omitIfEmpty = <Item>(list: Item[]) => (list.length > 0 ? list : undefined);
  const setupKeys = {
    run: [
      ...mirrors.flatMap(({ command }) => command ?? []),
      ...setup.map((command) => formatCommand(command, sharedEnv)),
    ],
    network: omitIfEmpty(hosts),
    env: omitIfEmpty(mirrors.map(({ isSecret, variable, url }) => (isSecret ? variable : `${variable}=${url}`))),
    inputs: findSetupInputs(plan, setup),
  };
  return {
    setup: setup.length > 0 ? setupKeys : undefined,
    sandbox: {
      env: Object.entries(sharedEnv).map((entry) => entry.join("=")),
      services: omitIfEmpty(listServicePorts(listServices(plan))),
    },
    checks: plan.checks.map(({ command }) => formatCommand(command, sharedEnv)),
  };
}
