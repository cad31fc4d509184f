// Detects the user's package mirror. Config files are not mounted in the sandbox, so the URL is passed in a variable.

import path from "node:path";
import type { Env } from "../../lib/env.ts";
import { collectHostSecrets } from "../../lib/secrets.ts";
import { getSection, readTextOrEmpty, stripComments } from "./project-files.ts";

export interface MirrorSettings {
  /** The environment variables that set the mirror, in descending precedence. */
  variables: [string, ...string[]];
  /** Finds the mirror URL in the tool's config files. `read` concatenates files, resolving paths against HOME. */
  findInFiles(read: (...files: string[]) => string, env: Env): string | undefined;
  /** For a tool that reads no such variable: a setup command that writes the URL to the tool's config file. */
  command?: string;
}

const getConfigPath = (env: Env, name: string) => path.join(env.XDG_CONFIG_HOME || ".config", name);

const findSetting = (text: string, key: string) =>
  new RegExp(String.raw`^[ \t]*(?:${key})[ \t]*[=: ][ \t]*["']?([^\s"'{][^\s"']*)`, "m").exec(stripComments(text))?.[1];

export const NPM_MIRROR: MirrorSettings = {
  variables: ["npm_config_registry", "NPM_CONFIG_REGISTRY"],
  findInFiles: (read, env) => findSetting(read(env.NPM_CONFIG_USERCONFIG || ".npmrc"), "registry"),
};

export const YARN_1_MIRROR: MirrorSettings = {
  variables: ["YARN_REGISTRY"],
  findInFiles: (read, env) => findSetting(read(".yarnrc"), "registry") ?? NPM_MIRROR.findInFiles(read, env),
};

export const BUN_MIRROR: MirrorSettings = {
  ...NPM_MIRROR,
  findInFiles: (read, env) =>
    findSetting(getSection(read(".bunfig.toml"), "install"), "registry") ?? NPM_MIRROR.findInFiles(read, env),
};

export const YARN_MIRROR: MirrorSettings = {
  variables: ["YARN_NPM_REGISTRY_SERVER"],
  findInFiles: (read) => /^npmRegistryServer: *["']?([^\s"']+)/m.exec(read(".yarnrc.yml"))?.[1],
};

export const PIP_MIRROR: MirrorSettings = {
  variables: ["PIP_INDEX_URL"],
  findInFiles(read, env) {
    const files = [env.PIP_CONFIG_FILE ?? "", getConfigPath(env, "pip/pip.conf"), ".pip/pip.conf", "/etc/pip.conf"];
    return findSetting(read(...files), "index[-_]url");
  },
};

export const UV_MIRROR: MirrorSettings = {
  variables: ["UV_DEFAULT_INDEX", "UV_INDEX_URL"],
  findInFiles(read, env) {
    const text = read(getConfigPath(env, "uv/uv.toml"), "/etc/uv/uv.toml");
    const index = text.split(/^(?=\[)/m).find((part) => findSetting(part, "default") === "true");
    return findSetting(index ?? "", "url") ?? findSetting(text, "index-url");
  },
};

export const GO_MIRROR: MirrorSettings = {
  variables: ["GOPROXY"],
  findInFiles: (read, env) => findSetting(read(getConfigPath(env, "go/env")), "GOPROXY"),
};

export const CARGO_MIRROR: MirrorSettings = {
  variables: ["CARGO_MIRROR"],
  findInFiles(read, env) {
    const text = read(...["config.toml", "config"].map((name) => path.join(env.CARGO_HOME || ".cargo", name)));
    const name = findSetting(getSection(text, "source.crates-io"), "replace-with");
    return findSetting(getSection(text, `source.${name}`) || getSection(text, `registries.${name}`), "registry|index");
  },
  command: `home=\${CARGO_HOME:-~/.cargo}; mkdir -p "$home"
printf '[source.crates-io]\\nreplace-with = "mirror"\\n[source.mirror]\\nregistry = "%s"\\n' "$CARGO_MIRROR" > "$home/config.toml"`,
};

export const MAVEN_MIRROR: MirrorSettings = {
  variables: ["MAVEN_MIRROR"],
  findInFiles(read) {
    const mirrors = read(".m2/settings.xml")
      .replace(/<!--.*?-->/gs, "")
      .match(/<mirror>.*?<\/mirror>/gs);
    const centralMirror = mirrors?.find((mirror) => /<mirrorOf>\s*(\*|external:\*|central)\s*[,<]/.test(mirror));
    return /<url>\s*([^\s<]+)/.exec(centralMirror ?? "")?.[1];
  },
  // Java reads the home directory from the passwd entry, not from HOME.
  command: `home=$(getent passwd "$UID" | cut -d: -f6)/.m2; mkdir -p "$home"
echo "<settings><mirrors><mirror><id>mirror</id><mirrorOf>central</mirrorOf><url>$MAVEN_MIRROR</url></mirror></mirrors></settings>" > "$home/settings.xml"`,
};

export interface Mirror {
  variable: string;
  url: string;
  /** Whether `url` may contain a credential. If so, only the variable's name is written to the task. */
  isSecret: boolean;
  command: string | undefined;
}

/** Matches a URL with userinfo, a query string, or a path segment that resembles a token. */
const CREDENTIAL_PATTERN = /[^\w.:/+,|-]|[^/]\/(?=[\w.-]*[\dA-Z])[\w.-]{12,}/;

export function findMirror({ variables, findInFiles, command }: MirrorSettings, env: Env): Mirror | undefined {
  const read = (...files: string[]) =>
    files.map((file) => readTextOrEmpty(path.resolve(env.HOME ?? "/", file))).join("\n");
  const variable = variables.find((name) => env[name]) ?? variables[0];
  const url = env[variable] || findInFiles(read, env);
  if (!url?.includes("://")) return undefined;
  return { variable, url, isSecret: CREDENTIAL_PATTERN.test(url) || collectHostSecrets(env).isFoundIn(url), command };
}
