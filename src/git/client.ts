// Runs git on the host with the user's configuration, but without prompts, hooks or background processes.

import { annotateIfDiskFull } from "../lib/directories.ts";
import { type Env, filterEnv, getHostSearchPath } from "../lib/env.ts";
import { ignoreError } from "../lib/errors.ts";
import { runProcess } from "../lib/process.ts";
import { getGitHubToken, getGitHubUrls } from "./github-server.ts";

export interface GitOptions {
  /** The host's environment. Its GitHub token is sent only to the GitHub server that issued it. */
  env: Env;
  signal?: AbortSignal | undefined;
}

interface GitOverrides {
  /** `key=value` pairs for `git -c`. */
  settings?: readonly string[];
  variables?: Env;
}

const TIMEOUT_MS = 10 * 60_000;

/** Other `GIT_` variables are removed. Inside a hook, for example, they would redirect commands to its repository. */
const INHERITED_VARIABLE_PATTERN = /^(?!GIT_)|^GIT_(SSL_|SSH|HTTP_|PROXY_|ALLOW_PROTOCOL|LFS_|CONFIG_|EXEC_PATH)/;

const DEFAULT_VARIABLES = {
  LC_ALL: "C",
  GIT_LITERAL_PATHSPECS: "1",
  GIT_TERMINAL_PROMPT: "0",
  GIT_ASKPASS: "",
  GCM_INTERACTIVE: "never",
  SSH_ASKPASS: "false",
  SSH_ASKPASS_REQUIRE: "force",
};

const DEFAULT_SETTINGS = [
  "core.hooksPath=/dev/null",
  "core.fsmonitor=false",
  "core.protectHFS=true",
  "core.protectNTFS=true",
  "checkout.workers=0",
  "gc.autoDetach=false",
  "maintenance.auto=false",
  // These abort a stalled transfer even if the runner has been killed.
  "http.lowSpeedLimit=1",
  "http.lowSpeedTime=180",
];

/** Runs git commands in one directory. Network commands are in `remote.ts`. */
export class Git {
  readonly directory: string;
  readonly signal: AbortSignal | undefined;
  readonly settings: readonly string[];
  readonly variables: Env;
  readonly #options: GitOptions;

  constructor(directory: string, options: GitOptions, { settings = [], variables }: GitOverrides = {}) {
    const { env } = options;
    this.#options = options;
    this.directory = directory;
    this.signal = options.signal;
    this.settings = [...new Set([...DEFAULT_SETTINGS, ...getCredentialSettings(env), ...settings])];
    const inherited = filterEnv(env, (name) => INHERITED_VARIABLE_PATTERN.test(name));
    const GITHUB_TOKEN = getGitHubToken(env) || undefined;
    this.variables = {
      ...inherited,
      ...DEFAULT_VARIABLES,
      GITHUB_TOKEN,
      PATH: getHostSearchPath(env, directory),
      ...variables,
    };
  }

  /** Returns a copy with additional settings or environment variables. */
  with({ settings = [], variables }: GitOverrides): Git {
    return new Git(this.directory, this.#options, {
      settings: [...this.settings, ...settings],
      variables: { ...this.variables, ...variables },
    });
  }

  /** Resolves to git's stdout, or rejects with its stderr. */
  runBinary(args: readonly string[], input?: string | Uint8Array, allowedExitCodes?: number[]): Promise<Buffer> {
    const flags = this.settings.flatMap((setting) => ["-c", setting]);
    const { directory: cwd, variables: env, signal } = this;
    const options = { cwd, env, input, signal, allowedExitCodes, timeout: TIMEOUT_MS };
    return runProcess("git", [...flags, ...args], options).catch((error: unknown) => {
      throw signal?.aborted ? error : annotateIfDiskFull(error, cwd);
    });
  }

  /** Resolves to git's stdout as UTF-8, without the final newline. */
  async run(args: readonly string[], input?: string | Uint8Array): Promise<string> {
    return (await this.runBinary(args, input)).toString().replace(/\n$/, "");
  }

  /** Resolves to git's stdout if the exit code is 0 or in `allowedExitCodes`. */
  async runWithExitCodes(allowedExitCodes: number[], args: readonly string[]): Promise<string> {
    return `${await this.runBinary(args, undefined, allowedExitCodes)}`;
  }

  /** Like `run`, but resolves to undefined if git fails. */
  tryRun(args: readonly string[]): Promise<string | undefined> {
    return this.run(args).catch(ignoreError);
  }
}

/** The empty value resets the helper list, so that the user's credential helpers do not store the token. */
function getCredentialSettings(env: Env): string[] {
  const server = getGitHubUrls(env).serverUrl;
  if (!getGitHubToken(env) || !URL.canParse(server)) return [];
  const key = `credential.${new URL(server).origin}.helper`;
  return [`${key}=`, `${key}=!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f`];
}
