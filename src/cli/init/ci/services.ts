// Finds the servers that a CI job starts, and their ports.

import { asJsonObject } from "../../../lib/json.ts";
import { formatShellCommand } from "../../../lib/shell.ts";
import { findCaptures, type ProjectFiles } from "../project-files.ts";
import { parseCiFile, type Service, toList, toText, toVariables, type Variables } from "./job.ts";

/** For a job that publishes no port, because it runs in a container and connects by the service's name. */
const DEFAULT_PORTS = Object.entries({
  "redis|valkey": 6379,
  "postgres|postgis|pgvector|timescale": 5432,
  "mysql|mariadb": 3306,
  mongo: 27017,
  memcached: 11211,
  rabbitmq: 5672,
  "elasticsearch|opensearch": 9200,
});

export const findDefaultPort = (name: string): number | undefined =>
  DEFAULT_PORTS.find(([pattern]) => new RegExp(pattern, "i").test(name))?.[1];

/** Parses `[ADDRESS:][HOST:]CONTAINER[/PROTOCOL]`. A random host port becomes the container's. */
function parsePortMappings(mappings: unknown[]) {
  return mappings.flatMap((mapping) => {
    const [, hostPort, containerPort] = /(?:(?:^|:)(\d+):)?(\d+)(?:\/tcp)?$/.exec(toText(mapping)) ?? [];
    return containerPort ? { hostPort: Number(hostPort ?? containerPort), containerPort } : [];
  });
}

/** `definition` has the keys of a service in a GitHub workflow. */
export function createService(name: string, definition: unknown): Service[] {
  const { image: rawImage = definition, env: rawEnv, ports: rawPorts, options: rawOptions } = asJsonObject(definition);
  const isLiteral = (text: string) => !text.includes("${{");
  const image = toText(rawImage);
  if (!image || !isLiteral(image)) return [];
  const mappings = parsePortMappings(toList(rawPorts ?? findDefaultPort(image)?.toString()));
  const ports = mappings.map(({ hostPort, containerPort }) => `${hostPort}:${containerPort}`);
  const env = Object.fromEntries(Object.entries(toVariables(rawEnv)).filter((entry) => entry.every(isLiteral)));
  const flags = [
    ...ports.flatMap((mapping) => ["-p", `127.0.0.1:${mapping}`]),
    ...Object.entries(env).flatMap((entry) => ["-e", entry.join("=")]),
  ];
  return [
    {
      name: name.replace(/^(?![a-z_])|[^\w-]/gi, "_"),
      ports: mappings.map(({ hostPort }) => hostPort),
      container: { image, env, ports, options: [toText(rawOptions).trim()].find(isLiteral) ?? "" },
      startCommand: formatShellCommand(["docker", "run", "--rm", "-d", ...flags, image]),
    },
  ];
}

const COMPOSE_FILES = ["compose", "docker-compose"].flatMap((name) =>
  [".yml", ".yaml", ".override.yml", ".override.yaml"].map((extension) => name + extension),
);

/** Returns the service that `command` starts in the background with Docker or the system's service manager. */
export function findStartedService(command: string, files: ProjectFiles): Service | undefined {
  const toService = (name: string, ports: number[]) =>
    ports.length > 0 ? { name, ports: [...new Set(ports)], startCommand: command } : undefined;
  const toHostPorts = (mappings: unknown[]) => parsePortMappings(mappings).map(({ hostPort }) => hostPort);
  const unit = /^sudo (?:systemctl start (\S+)|service (\S+) start)/.exec(command)?.slice(1).join("");
  if (unit) return toService(unit, [findDefaultPort(unit) ?? []].flat());
  if (!/ (-d|--detach|--wait)\b/.test(command)) return undefined;
  if (/^docker run /.test(command))
    return toService("A container", toHostPorts(findCaptures(command, / (?:-p|--publish)[ =](\S+)/g)));
  if (!/^docker[ -]compose .*\bup\b/.test(command)) return undefined;
  const explicitFiles = findCaptures(command, / (?:-f|--file)[ =](\S+)/g);
  const services = (explicitFiles.length > 0 ? explicitFiles : COMPOSE_FILES).flatMap((file) =>
    Object.entries(asJsonObject(parseCiFile(files.read(file))?.services)),
  );
  const named = services.filter(([name]) => command.split(" ").includes(name));
  const mappings = (named.length > 0 ? named : services).flatMap(([, service]) => toList(asJsonObject(service).ports));
  return toService("Docker Compose", toHostPorts(mappings));
}

/** A job in a container reaches a service by its name. The sandbox reaches it on the loopback interface. */
export function replaceServiceHosts(env: Variables, services: Service[]): Variables {
  const toLoopback = (host: string) => (services.some(({ name }) => name === host) ? "127.0.0.1" : host);
  const replaceHost = (name: string, value: string) =>
    /HOST|ADDR|SERVER/i.test(name) && !value.includes("/")
      ? value.replace(/^[\w-]+(?=:|$)/, toLoopback)
      : value.replace(/(?<=@|:\/\/)[\w-]+(?=:\d+(\/|$)|\/|$)/, toLoopback);
  return Object.fromEntries(Object.entries(env).map(([name, value]) => [name, replaceHost(name, value)]));
}
