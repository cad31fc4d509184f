import type { Env } from "../../lib/env.ts";

/** Variables that name where a toolchain is installed. */
const TOOLCHAIN_VARIABLES = [
  ...["JAVA_HOME", "M2_HOME", "MAVEN_HOME", "GRADLE_HOME", "GOROOT", "DOTNET_ROOT", "ANDROID_HOME", "VIRTUAL_ENV"],
  ...["CONDA_PREFIX", "NVM_DIR", "PYENV_ROOT", "RUSTUP_HOME", "RBENV_ROOT", "ASDF_DATA_DIR", "VOLTA_HOME", "GEM_HOME"],
  ...["ASDF_DIR", "MISE_DATA_DIR", "PIPX_HOME", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR", "MAMBA_ROOT_PREFIX"],
  ...["HOMEBREW_PREFIX", "PLAYWRIGHT_BROWSERS_PATH", "RUNNER_TOOL_CACHE"],
];

/** GitHub's runners also name each version, as in JAVA_HOME_21_X64. */
export const listToolchainVariables = (env: Env): string[] => [
  ...TOOLCHAIN_VARIABLES,
  ...Object.keys(env).filter((name) => /^(JAVA_HOME|GOROOT)_\d/.test(name)),
];

/** Variables that relocate a directory that a tool writes to. */
export const TOOL_HOME_VARIABLES = [
  ...["XDG_CACHE_HOME", "XDG_DATA_HOME", "GOPATH", "GOMODCACHE", "GOCACHE", "CARGO_HOME", "GRADLE_USER_HOME"],
  ...["PIP_CACHE_DIR", "UV_CACHE_DIR", "PNPM_HOME", "COREPACK_HOME", "YARN_CACHE_FOLDER", "npm_config_cache"],
  ...["PRE_COMMIT_HOME", "CCACHE_DIR", "SCCACHE_DIR", "GOLANGCI_LINT_CACHE", "DENO_DIR", "POETRY_CACHE_DIR"],
  ...["XDG_STATE_HOME", "MISE_STATE_DIR"],
];

/** Variables that name the certificates to trust. */
export const CERTIFICATE_VARIABLES = [
  ...["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"],
  ...["PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE"],
];

/**
 * Non-secret variables that can affect test results. LC_* variables are listed individually, because that prefix is
 * used to pass other data through ssh. NODE_OPTIONS and JAVA_TOOL_OPTIONS are excluded: they can contain passwords.
 */
const JOB_SETTINGS = [
  ...["CI", "TZ", "SOURCE_DATE_EPOCH", "TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE"],
  ...["LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"],
  ...["LC_ADDRESS", "LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_NAME", "LC_PAPER", "LC_TELEPHONE"],
  ...["NODE_ENV", "RAILS_ENV", "PYTHONHASHSEED", "PYTHONUTF8", "PYTHONIOENCODING", "PYTHONWARNINGS"],
  ...["CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CGO_ENABLED", "RUSTFLAGS", "RUSTDOCFLAGS"],
];

/** GitHub job metadata. Test suites skip tests or become stricter when GITHUB_ACTIONS is set. */
const GITHUB_JOB = [
  ...["GITHUB_ACTIONS", "GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_REPOSITORY_OWNER", "GITHUB_RUN_ID"],
  ...["GITHUB_SHA", "GITHUB_REF", "GITHUB_REF_NAME", "GITHUB_BASE_REF", "GITHUB_HEAD_REF", "RUNNER_OS", "RUNNER_ARCH"],
];

/** Programs expect these paths when GITHUB_ACTIONS is set. The real files would let a command control later steps. */
export const createGitHubStubVariables = (root: string): Record<string, string> => ({
  GITHUB_WORKSPACE: root,
  RUNNER_TEMP: "/tmp",
  GITHUB_ENV: "/dev/null",
  GITHUB_OUTPUT: "/dev/null",
  GITHUB_PATH: "/dev/null",
  GITHUB_STATE: "/dev/null",
  GITHUB_STEP_SUMMARY: "/dev/null",
});

const ALLOWED_VARIABLES = [
  ...JOB_SETTINGS,
  ...GITHUB_JOB,
  ...TOOL_HOME_VARIABLES,
  ...CERTIFICATE_VARIABLES,
  ...["USER", "LOGNAME", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "GEM_PATH"],
  ...["GOFLAGS", "GOTOOLCHAIN", "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "PYTHONDONTWRITEBYTECODE"],
  "MISE_TRUSTED_CONFIG_PATHS",
];

/** Disables interactive prompts. Commands also have no terminal and an empty stdin, regardless of TERM. */
const NON_INTERACTIVE = {
  PAGER: "cat",
  GIT_PAGER: "cat",
  GIT_EDITOR: "true",
  GIT_TERMINAL_PROMPT: "0",
  DEBIAN_FRONTEND: "noninteractive",
  COREPACK_ENABLE_DOWNLOAD_PROMPT: "0",
  npm_config_update_notifier: "false",
};

export const getHomeDirectory = (env: Env): string =>
  env.HOME && env.HOME !== "/" ? env.HOME.replace(/\/+$/, "") : "/home/runner";

/** Parses `NAME=value` entries. For a duplicate name, the last one wins. */
export function parseAssignedVariables(entries: readonly string[]): Record<string, string> {
  const assignments = entries.map((entry) => /^([^=]+)=(.*)$/s.exec(entry));
  return Object.fromEntries(assignments.flatMap((match) => (match ? [match.slice(1)] : [])));
}

/** Applies the host allowlist, then the task's `entries`: `NAME` inherits a host variable, `NAME=value` sets one. */
export function buildCommandEnvironment(env: Env, entries: readonly string[]): Record<string, string> {
  const names = [
    ...ALLOWED_VARIABLES,
    ...listToolchainVariables(env),
    ...entries.filter((entry) => !entry.includes("=")),
  ];
  const inherited = names.flatMap((name) => (env[name] === undefined ? [] : [[name, env[name]]]));
  return {
    ...NON_INTERACTIVE,
    PATH: env.PATH ?? "/usr/local/bin:/usr/bin:/bin",
    HOME: getHomeDirectory(env),
    SHELL: "/bin/bash",
    ...Object.fromEntries(inherited),
    ...parseAssignedVariables(entries),
  };
}

/** Without a network, makes package managers use their caches instead of failing or retrying for a minute. */
export const OFFLINE_VARIABLES = {
  CARGO_NET_OFFLINE: "true",
  UV_OFFLINE: "1",
  PIP_RETRIES: "0",
  npm_config_fetch_retries: "0",
};

/** Points package managers at a proxy on loopback. */
export function buildProxyVariables(port: number): Record<string, string> {
  const url = `http://127.0.0.1:${port}`;
  const local = "localhost,127.0.0.1,::1";
  return {
    HTTP_PROXY: url,
    HTTPS_PROXY: url,
    NO_PROXY: local,
    http_proxy: url,
    https_proxy: url,
    no_proxy: local,
    NODE_USE_ENV_PROXY: "1",
    YARN_HTTPS_PROXY: url,
  };
}

/** Java ignores HTTP_PROXY, so the proxy is appended to the options in `baseEnv`. */
export function buildJavaProxyVariables(port: number, baseEnv: Record<string, string>): Record<string, string> {
  const java = ["http", "https"].map((scheme) => `-D${scheme}.proxyHost=127.0.0.1 -D${scheme}.proxyPort=${port}`);
  // Maven 3.9 reads the first property, and later versions the second.
  const maven = ["connector.http", "transport.apache"].map((prefix) => `-Daether.${prefix}.useSystemProperties=true`);
  return {
    MAVEN_OPTS: [baseEnv.MAVEN_OPTS, ...java, ...maven].join(" ").trim(),
    GRADLE_OPTS: [baseEnv.GRADLE_OPTS, ...java].join(" ").trim(),
  };
}
